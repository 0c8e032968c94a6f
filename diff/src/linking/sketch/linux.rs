//! What only ELF has.

use super::draft::{
    Draft, ENTRY, HIDDEN, NO_SYMBOL, NOBITS, PROGBITS, Place, Scope, Shelf, flags::*,
};
use super::image::{Access, Image, Section, outside, text};
use super::write::archive;
use super::{Bench, build, file, link, load, objects, refuses, same};
use anyhow::{Result, ensure};
use esper::ir::Code;
use esper::link::{DeclaredLibrary, Input, Kind, Options, Replacement};
use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, elf};

/// Two objects have a group each, and a section that follows the group's.
pub fn groups(bench: &mut Bench) -> Result<()> {
    let (is_comdat, by_section) = (!bench.one_in(4), bench.rng.bool());
    let keys = ["one", bench.pick(&["one", "other"])];
    let markers = [(); 2].map(|()| [(); 3].map(|()| bench.marker(16)));
    let mut drafts = [bench.user_of(&["user0", "user1"]), Draft::new(bench.target)];
    for (index, draft) in drafts.iter_mut().enumerate() {
        let ([own, follower, described], key) = (&markers[index], keys[index]);
        let name = format!(".data.{}", if by_section { key } else { "shared" });
        let member = draft.add_in((&name, PROGBITS, AW), key, own);
        let (section, user) =
            (draft.place(member).0, draft.add(Shelf::Data, &format!("user{index}"), &[0; 8]));
        draft.refer(user, 0, draft.pointer(), member, 0);
        let follower = draft.section(("follower", PROGBITS, A | 0x80), 1, follower);
        draft.sections[follower].leader = Some(section);
        let debug = draft.section((".debug_macro", PROGBITS, 0), 1, described);
        let words = [is_comdat.into(), section as u32 + 1, follower as u32 + 1, debug as u32 + 1];
        let group = draft.section((".group", 17, 0), 4, words.map(u32::to_le_bytes).as_flattened());
        draft.sections[group].info = if by_section { draft.unnamed(member) } else { member };
    }
    let (files, options) = (objects(&[&drafts[0], &drafts[1]]), bench.executable());
    if keys[0] == keys[1] && !is_comdat {
        return refuses(&files, &options, Code::LinkDuplicate, &["'one'"]).map(drop);
    }
    let (image, has_both) = (build(&files, &options)?, keys[0] != keys[1]);
    let found = markers.map(|markers| markers.map(|marker| image.contains(&marker)));
    same("what stays of two groups", found, [[true; 3], [has_both, has_both, true]])?;
    same("a pointer into a group", image.read(image.address("user1")?, 8)?, image.address(keys[1])?)
}

/// The symbols that the linker defines.
pub fn bounds(bench: &mut Bench) -> Result<()> {
    let arrays = ["__preinit_array", "__init_array", "__fini_array"];
    let mut names =
        vec!["__ehdr_start", "__executable_start", "__dso_handle", "_etext", "__etext", "_edata"];
    names.extend([
        "__bss_start",
        "_end",
        "__start_items",
        "__stop_items",
        "_GLOBAL_OFFSET_TABLE_",
        "__GNU_EH_FRAME_HDR",
    ]);
    let ends: Vec<String> =
        arrays.iter().flat_map(|it| [format!("{it}_start"), format!("{it}_end")]).collect();
    names.extend(ends.iter().map(String::as_str));
    let mut draft = bench.user_of(&names);
    let items =
        bench.pick(&[("items", PROGBITS, AW), ("items", PROGBITS, A), ("items", NOBITS, AW)]);
    for header in [items, items, ("unused", PROGBITS, AW), (".eh_frame", PROGBITS, A)] {
        draft.section(header, 8, &[0; 24]);
    }
    for (name, shelf) in
        [("data", Shelf::Data), ("zero", Shelf::Zero), ("thread", Shelf::ThreadZero)]
    {
        let symbol = draft.add(shelf, name, &[1; 40]);
        if bench.rng.bool() {
            draft.keep(symbol);
        }
    }
    for array in arrays.into_iter().filter(|_| !bench.one_in(4)) {
        draft.section((&format!(".{}", &array[2..]), PROGBITS, AW), 8, &[0; 16]);
    }
    draft.section((".debug_ranges", PROGBITS, 0), 1, &[0; 16]);
    draft.refer(0, 8, if draft.is_arm() { 311 } else { 9 }, 0, 0);
    let image = build(&objects(&[&draft]), &bench.executable())?;

    let end = |includes: &dyn Fn(&Section) -> bool| {
        let loaded =
            image.sections.iter().filter(|it| it.access != Access::Unloaded && it.name != ".tbss");
        loaded.filter(|it| includes(it)).map(|it| it.address + it.size).max().unwrap_or_default()
    };
    let span = |name: &str| {
        image.section(name).map_or([image.base; 2], |it| [it.address, it.address + it.size])
    };
    let (code, data) = (end(&|it| it.access == Access::Run), end(&|it| it.kind.0 != NOBITS));
    let mut expected =
        vec![image.base, image.base, image.base, code, code, data, data, end(&|_| true)];
    expected.extend(span("items").into_iter().chain([span(".got")[0], span(".eh_frame_hdr")[0]]));
    expected.extend(arrays.iter().flat_map(|array| span(&format!(".{}", &array[2..]))));
    for (index, (name, expected)) in names.iter().zip(expected).enumerate() {
        same(name, image.root(index)?, expected)?;
    }
    same(
        "the size of a set",
        (image.section("items")?.size, image.section("unused").is_ok()),
        (48, false),
    )?;

    // Only a plain section that C can name has bounds.
    for header in [(".items", PROGBITS, AW), ("items", PROGBITS, AWT)] {
        let name = format!("__start_{}", header.0);
        let mut draft = bench.user_of(&[&name]);
        draft.section(header, 8, &[0; 8]);
        refuses(&objects(&[&draft]), &bench.executable(), Code::LinkUndefined, &[&name])?;
    }
    let mut draft = Draft::program(bench.target);
    let (thread, base) =
        (draft.add(Shelf::ThreadData, "thread", &[1; 8]), draft.named("_TLS_MODULE_BASE_"));
    draft.keep(thread);
    draft.refer(0, 8, if draft.is_arm() { 1029 } else { 17 }, base, 5);
    let image = build(&objects(&[&draft]), &bench.executable())?;
    same("the base of the thread-locals", image.read(image.entry + 8, 8)?, 5)
}

/// Where an executable starts, and which runtime it gets.
pub fn start_up(bench: &mut Bench) -> Result<()> {
    let mut main = bench.functions(&["main"]);
    let helper = main.named("helper");
    main.keep(helper);
    let (work, is_live) = (bench.rng.usize(..5), !bench.one_in(3));
    let symbol = match work {
        0 => main.named("imported"),
        1 => main.add(Shelf::ThreadZero, "thread", &[0; 8]),
        2 => main.add_in((".init_array", 14, AW), "constructor", &[0; 8]),
        _ => main.add(Shelf::Code, "function", &[0x90; 16]),
    };
    if work == 3 {
        main.symbols[symbol].kind = elf::STT_GNU_IFUNC.0;
    }
    if is_live {
        main.keep(symbol);
    }
    let start = |name: &str| {
        let mut draft = bench.functions(&[name]);
        let main = draft.named("main");
        draft.keep(main);
        draft
    };
    // The program may bring one entry point of its own, or both. That is for imports alone.
    let (both, own) =
        ([start(ENTRY), start("dynamic")], if work == 3 { 0 } else { bench.rng.usize(..3) });
    let mut files = objects(&[&main, &both[0], &both[1]][..=own]);
    let markers = [(); 2].map(|()| bench.marker(16));
    let [old, new] = markers.clone().map(|marker| {
        let mut draft = Draft::new(bench.target);
        draft.add(Shelf::Code, "helper", &marker);
        archive(&[draft.member("helper.o")])
    });
    files.push(file("old.a", old));
    let at = files.len() - bench.rng.usize(..2);
    files.insert(
        at,
        file("start.a", archive(&[both[0].member("static.o"), both[1].member("dynamic.o")])),
    );
    let declared =
        vec![DeclaredLibrary { soname: "libc.so".into(), symbols: vec!["imported".into()] }];
    let options = Options { dynamic_entry: Some("dynamic".into()), declared, ..bench.executable() };
    let inputs: Vec<_> = files.iter().map(|(name, bytes)| Input { name, bytes }).collect();
    let archive = inputs.iter().copied().find(|it| it.name == "old.a").expect("it was added");
    let make = || Ok(Input { name: "new.a", bytes: &new });
    let image = load(
        esper::link::link_replacing(&inputs, &options, Some(Replacement { archive, make: &make })),
        bench.target,
    )?;

    let has_work = work < 4 && is_live || work == 2;
    let is_dynamic = has_work && (work == 0 || own != 1);
    let entry = if has_work && own != 1 { "dynamic" } else { ENTRY };
    same("whether it is dynamic", image.section(".interp").is_ok(), is_dynamic)?;
    same("the runtime", markers.map(|it| image.contains(&it)), [!is_dynamic, is_dynamic])?;
    same("the entry point", image.entry, image.address(entry)?)
}

fn values(image: &Image, tag: elf::DynamicTag) -> Result<Vec<u64>> {
    let table = image.section(".dynamic")?;
    let entries = (0..table.size).step_by(16).filter(|&at| table.read(at, 8) == tag.0 as u64);
    Ok(entries.map(|at| table.read(at + 8, 8)).collect())
}

fn strings(image: &Image, tag: elf::DynamicTag) -> Result<Vec<String>> {
    let table = &image.section(".dynstr")?.bytes;
    let string = |at: u64| table.get(at as usize..)?.split(|&byte| byte == 0).next().map(text);
    Ok(values(image, tag)?.into_iter().filter_map(string).collect())
}

/// What the loader is told of a file.
pub fn entries(bench: &mut Bench) -> Result<()> {
    let mut options = bench.any_kind();
    let is_library = options.kind == Kind::SharedLibrary;
    options.soname = bench.rng.bool().then(|| "libown.so.1".into());
    options.run_paths =
        ["$ORIGIN", "/opt/lib"][..bench.rng.usize(..3)].iter().map(|&it| it.into()).collect();
    options.declared = [
        ("liba.so", "plain f@A_1 g@A_2 old@A_1 unused"),
        ("libb.so", "f h@B_1"),
        ("libc.so", "idle"),
    ]
    .map(|(name, all)| DeclaredLibrary {
        soname: name.into(),
        symbols: all.split(' ').map(Into::into).collect(),
    })
    .into();
    let imports = [
        ("plain", "plain", ""),
        ("f", "f", "A_1"),
        ("g", "g", "A_2"),
        ("old@A_1", "old", "A_1"),
        ("h", "h", "B_1"),
    ];
    let imports: Vec<_> =
        imports.into_iter().filter(|it| it.0 == "plain" || bench.rng.bool()).collect();
    let mut names: Vec<&str> = imports.iter().map(|it| it.0).collect();
    let [has_handle, owns_handle, has_model] = [(); 3].map(|()| bench.rng.bool());
    names.extend(has_handle.then_some("__dso_handle"));
    let mut draft = bench.user_of(&names);
    let handle = draft.named("__dso_handle");
    if owns_handle {
        draft.add(Shelf::Data, "__dso_handle", &[0; 8]);
        draft.symbols[handle].visibility = HIDDEN;
    }
    let thread = draft.add(Shelf::ThreadData, "thread", &[1; 8]);
    let kinds = if draft.is_arm() { [513, 541] } else { [19, 22] };
    draft.refer(0, 8, kinds[usize::from(has_model)], thread, 0);
    let hooks = [("_init", ".init"), ("_fini", ".fini")].map(|(name, own)| {
        let section = bench.pick(&[own, ".text"]);
        let symbol = draft.add_in((section, PROGBITS, AX), name, &[0x90; 16]);
        draft.keep(symbol);
        (name, section == own)
    });
    let number =
        draft.symbol("number", bench.pick(&[Scope::Global, Scope::Weak]), Place::Absolute(77));
    draft.keep(number);
    draft.symbol(".Llabel", Scope::Local, Place::In(0, 0));
    let source = draft.symbol("source.c", Scope::Local, Place::In(0, 0));
    draft.symbols[source].kind = elf::STT_FILE.0;

    for name in ["unused", "idle"] {
        draft.add(Shelf::Code, name, &[0x90; 16]);
    }
    let image = build(&objects(&[&draft]), &options)?;
    let exported = ["unused", "idle"].map(|name| image.exports.contains_key(name));
    same("what stands in for a library's functions", exported, [true, is_library])?;
    let paths = Some(options.run_paths.join(":")).filter(|it| !it.is_empty());
    same(
        "its own name",
        strings(&image, elf::DT_SONAME)?,
        Vec::from_iter(options.soname.clone().filter(|_| is_library)),
    )?;
    same("its run path", strings(&image, elf::DT_RUNPATH)?, Vec::from_iter(paths))?;
    let needed = &["liba.so", "libb.so"][..1 + usize::from(names.contains(&"h"))];
    same("the list of libraries", strings(&image, elf::DT_NEEDED)?.join(" "), needed.join(" "))?;
    for ((name, is_hook), tag) in hooks.into_iter().zip([elf::DT_INIT, elf::DT_FINI]) {
        same(
            name,
            values(&image, tag)?,
            Vec::from_iter(is_hook.then_some(image.address(name)? - image.slide)),
        )?;
    }
    let flag = |is_set: bool, flag: u64| if is_set { flag } else { 0 };
    let flags = elf::DF_BIND_NOW.0 | flag(is_library && has_model, elf::DF_STATIC_TLS.0);
    let more = flag(is_library && has_handle && !owns_handle, elf::DF_1_NODELETE.0)
        | flag(!is_library, elf::DF_1_PIE.0);
    same(
        "a set of flags",
        [values(&image, elf::DT_FLAGS)?, values(&image, elf::DT_FLAGS_1)?],
        [vec![flags], vec![more | elf::DF_1_NOW.0]],
    )?;
    let found = image.symbol("number")?;
    same(
        "an absolute symbol",
        (found.address, found.section, found.is_weak),
        (77, None, draft.symbols[number].scope == Scope::Weak),
    )?;
    same("the entry point's symbol", image.symbol(ENTRY)?.kind, object::SymbolKind::Text)?;
    ensure!(!image.contains(b".Llabel") && !image.contains(b"source.c"), "a label has a symbol");

    let file = ElfFile64::<LE>::parse(&*image.file)?;
    let (table, versions) =
        (file.elf_dynamic_symbol_table(), file.elf_section_table().versions(LE, &*image.file)?);
    let versions = versions.unwrap_or_default();
    for (at, (_, name, version)) in imports.into_iter().enumerate() {
        same("a pointer", image.root(at)?, outside(name))?;
        for (index, symbol) in
            table.enumerate().filter(|it| table.symbol_name(LE, it.1) == Ok(name.as_bytes()))
        {
            let found = versions.version(versions.version_index(LE, index).index())?;
            let library = Some(if name == "h" { "libb.so" } else { "liba.so" })
                .filter(|_| !version.is_empty());
            let found = found.map(|it| (text(it.name()), it.file().map(text)));
            same("a version", found, library.map(|it| (version.to_owned(), Some(it.to_owned()))))?;
            same("an import's type", symbol.st_type().0, elf::STT_FUNC.0)?;
        }
    }
    left_to_loader(bench)
}

/// What a library cannot leave to the loader, and a library that has no name of its own.
fn left_to_loader(bench: &mut Bench) -> Result<()> {
    let options = bench.options(Kind::SharedLibrary);
    let (name, visibility) = bench.pick(&[("f@V1", 0), ("f", HIDDEN)]);
    let mut draft = bench.user_of(&[name]);
    draft.symbols[2].visibility = visibility;
    let unnamed =
        file("folder/libf.so", link(&objects(&[&bench.functions(&["f"])]), &options)?.bytes);
    refuses(
        &[file("0.o", draft.bytes()), unnamed.clone()],
        &options,
        Code::LinkUndefined,
        &[name],
    )?;
    let image = build(&[file("0.o", bench.user_of(&["f"]).bytes()), unnamed], &options)?;
    same("the list of libraries", image.libraries, vec!["libf.so".to_owned()])?;

    let mut draft = bench.user_of(&["f", "f"]);
    (draft.symbols[2].scope, draft.symbols[2].visibility) = (Scope::Weak, HIDDEN);
    let second = &mut draft.section_of(1).relocations[1];
    (second.symbol, second.addend) = (NO_SYMBOL, 9);
    let image = build(&objects(&[&draft]), &options)?;
    same("a pointer to nothing", [image.root(0)?, image.root(1)?], [0, 9])?;

    let mut draft = Draft::program(bench.target);
    draft.section((".preinit_array", 16, AW), 8, &[0; 8]);
    let words = ["section .preinit_array of 0.o is for executables only"];
    refuses(&objects(&[&draft]), &options, Code::LinkUnsupported, &words).map(drop)
}
