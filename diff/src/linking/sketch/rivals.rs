//! The rules for names that [`super::names`] has no model of, and their messages.

use super::draft::{Draft, ENTRY, Place, Scope, Shelf, by_format};
use super::image::outside;
use super::write::archive;
use super::{Bench, build, file, link, objects, refuses, same};
use anyhow::{Result, ensure};
use esper::ir::{Code, CodegenOptions, Format};
use esper::link::{Kind, Options};

/// What is said of names that nothing defines.
pub fn missing(bench: &mut Bench) -> Result<()> {
    let (options, undefined) = (bench.executable(), Code::LinkUndefined);
    let words = ["'_start' is not defined; wanted by the executable, as its entry point"];
    refuses(&objects(&[&bench.functions(&["f"])]), &options, undefined, &words)?;

    // A reference is in the last symbol that starts at or before it, if that reaches so far.
    let mut draft = Draft::program(bench.target);
    let holder = draft.add(Shelf::Data, "outer", &[0; 32]);
    let (section, lost) = (draft.place(holder).0, draft.named("lost"));
    let inner = draft.symbol("inner", Scope::Global, Place::In(section, 8));
    (draft.symbols[holder].size, draft.symbols[inner].size, draft.is_split) = (24, 8, false);
    let at = bench.rng.usize(..4);
    draft.keep(holder);
    draft.refer(holder, 8 * at as u64, draft.pointer(), lost, 0);
    let wanter = match (at, bench.format) {
        (0, _) | (2, Format::Elf) => "'outer' in 0.o",
        (3, Format::Elf) => "section .data of 0.o",
        _ => "'inner' in 0.o",
    };
    refuses(&objects(&[&draft]), &options, undefined, &[&format!("wanted by {wanter}")])?;

    let mut draft = Draft::program(bench.target);
    let kept = draft.add(Shelf::Data, "_kept", &[1; 8]);
    draft.keep(kept);
    let asking = |name: &str| Options { why_live: vec![name.into()], ..bench.executable() };
    refuses(&objects(&[&draft]), &asking("_kepd"), undefined, &["_kepd", "kept"])?;
    let answers = link(&objects(&[&draft]), &asking("_kept"))?.why_live;
    let end = if bench.format == Format::MachO { "always kept" } else { "the entry point" };
    ensure!(answers.concat().ends_with(end), "a reason for keeping a symbol is wrong\n{answers:?}");

    // Only a name that ends in a version is a marker, and only one with the same start its rival.
    for (wanted, offered, code) in [
        ("my_rt_abi_v12", "my_rt_abi_v3", Code::LinkAbiMismatch),
        ("my_rt_abi_v12", "other_rt_abi_v3", undefined),
        ("my_rt_abi_v12", "my_rt_abi_v", undefined),
        ("my_abi_v12", "my_abi_v3", undefined),
    ] {
        let files = objects(&[&bench.user_of(&[wanted]), &bench.functions(&[offered])]);
        refuses(&files, &options, code, &[wanted, "0.o"])?;
    }

    // A member that is taken for one name defines another a second time.
    let member = bench.functions(&["f", ENTRY]).member("m.o");
    let files = [file("0.o", bench.user_of(&["f"]).bytes()), file("lib.a", archive(&[member]))];
    refuses(&files, &options, Code::LinkDuplicate, &["in 0.o and in lib.a(m.o), taken for 'f'"])?;

    // Absolute symbols are duplicates only if they differ.
    let [mut one, mut other] = [Draft::program(bench.target), Draft::new(bench.target)];
    let (value, differs) = (bench.rng.u64(1..1000), bench.rng.bool());
    one.symbol("number", Scope::Global, Place::Absolute(value));
    one.use_all(&["number"]);
    other.symbol("number", Scope::Global, Place::Absolute(value + u64::from(differs)));
    let files = objects(&[&one, &other]);
    match differs {
        true => refuses(&files, &options, Code::LinkDuplicate, &["'number'"]).map(drop),
        false => same("an absolute symbol", build(&files, &options)?.root(0)?, value),
    }
}

/// A weak `memcpy` yields to a shared library's, unlike a strong one or another function.
pub fn stand_ins(bench: &mut Bench) -> Result<()> {
    let prefix = if bench.format == Format::MachO { "_" } else { "" };
    let names =
        ["memcpy", "memmove", "memset", "memcmp", "strlen"].map(|it| format!("{prefix}{it}"));
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let offered: Vec<&str> = names.iter().copied().filter(|_| !bench.one_in(4)).collect();
    let mut own = bench.functions(&names);
    own.symbols
        .iter_mut()
        .for_each(|it| it.scope = bench.pick(&[Scope::Weak, Scope::Weak, Scope::Global]));
    let mut files = objects(&[&bench.user_of(&names), &own]);
    files.push(bench.library("libc.so", &bench.functions(&[&offered[..], &["other"]].concat()))?);
    let image = build(&files, &bench.executable())?;
    for (index, it) in own.symbols.iter().enumerate() {
        let yields = it.scope == Scope::Weak && offered.contains(&&*it.name) && index < 4;
        let (pointer, name) = (image.root(index)?, &it.name);
        let expected = if yields { outside(name) } else { image.address(name)? };
        same("a pointer", image.behind_stub(pointer).unwrap_or(pointer), expected)?;
    }
    Ok(())
}

/// They say in their own way what is weak, and what is the only one.
pub fn own_objects(bench: &mut Bench) -> Result<()> {
    let text = "global weak $open: i64 = 1\nglobal $only: i64 = 2\nglobal private $unseen: i64 = 3";
    let mut unit = esper::ir::parse(text, "own.esp")?;
    unit.layout_for(bench.target);
    let own = file("own.o", esper::native::compile(&unit, &CodegenOptions::new(bench.target))?);
    let prefix = if bench.format == Format::MachO { "_" } else { "" };
    let [only, open] = ["only", "open"].map(|name| format!("{prefix}{name}"));
    let options = bench.options(Kind::SharedLibrary);
    let image = build(std::slice::from_ref(&own), &options)?;
    same("the list of exports", image.exports.keys().collect(), vec![&only, &open])?;
    let with = |name: &str| [own.clone(), file("rival.o", bench.functions(&[name]).bytes())];
    let image = build(&with(&open), &options)?;
    same("a weak definition that is replaced", image.read(image.address(&open)?, 1)?, 0x90)?;
    refuses(&with(&only), &options, Code::LinkDuplicate, &["own.o", "rival.o"]).map(drop)
}

/// What the linker or the system would define yields to an object, and is there without one.
pub fn last_resorts(bench: &mut Bench) -> Result<()> {
    let provided: &[&str] = by_format(
        bench.format,
        &["_end", "__dso_handle", "__init_array_start"],
        &["__chkstk", "__ImageBase", "__imp_f", "strlen"],
        &["___dso_handle", "_strlen"],
    );
    let files = objects(&[&bench.user_of(provided), &bench.functions(provided)]);
    let image = build(&files, &bench.executable())?;
    for (index, name) in provided.iter().enumerate() {
        same(name, image.read(image.root(index)?, 1)?, 0x90)?;
    }
    if bench.format == Format::Elf {
        return Ok(());
    }
    let all: Vec<&str> = esper::link::system_names(bench.target).collect();
    ensure!(all.contains(&"strlen"), "the system's names lack those of C");
    let prefix = if bench.format == Format::MachO { "_" } else { "" };
    let name = format!("{prefix}{}", bench.pick(&all));
    let image = build(&objects(&[&bench.user_of(&[&name])]), &bench.executable())?;
    let pointer = image.root(0)?;
    same("a function of the system", image.behind_stub(pointer).unwrap_or(pointer), outside(&name))
}
