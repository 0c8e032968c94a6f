//! What only Mach-O has.

use super::draft::{Draft, ENTRY, Place, Scope, Shelf};
use super::image::{Image, outside, text};
use super::write::store;
use super::{Bench, build, file, objects, refuses, same};
use anyhow::{Context, Result, ensure};
use esper::ir::{Code, Target};
use esper::link::Kind;
use object::read::macho::{LoadCommandVariant as Command, MachOFile64};
use object::read::{ExportTarget, NameOrOrdinal};
use object::{LittleEndian as LE, Object, macho};

/// Where a section is cut, by its literals and by its symbols.
pub fn atoms(bench: &mut Bench) -> Result<()> {
    let mut draft = Draft::program(bench.target);
    let (table, mut literals) = (draft.add(Shelf::Data, "table", &[0; 32]), Vec::new());
    draft.keep(table);
    let kinds =
        [("__literal4", 3, 4), ("__literal8", 4, 8), ("__literal16", 0xe, 16), ("__cstring", 2, 5)];
    for (at, (name, kind, size)) in (0..).step_by(8).zip(kinds) {
        let mut bytes = bench.marker(3 * size);
        bytes.iter_mut().skip(size - 1).step_by(size).for_each(|last| *last = 0);
        let section = draft.section((&format!("__TEXT,{name}"), kind, 0), 16, &bytes);
        let (start, inside) = (size * bench.rng.usize(..3), bench.rng.usize(..size));
        let symbol =
            draft.symbol("", Scope::Local, Place::Unnamed(section, (start + inside) as u64));
        draft.refer(table, at, draft.pointer(), symbol, 0);
        literals.push((
            at,
            name,
            bytes[start..][..size].to_vec(),
            inside as u64,
            1 << (start | 16).trailing_zeros(),
        ));
    }
    // The second symbol may start no atom, and the third is a label.
    let parts = [(); 3].map(|()| bench.marker(16));
    let first = draft.add_in(("__DATA,__own", 0, 0), "first", &parts.concat());
    let (section, is_inner) = (draft.place(first).0, bench.rng.bool());
    let second = draft.symbol("second", Scope::Local, Place::In(section, 16));
    draft.symbols[second].flags = if is_inner { macho::N_ALT_ENTRY.0 } else { 0 };
    let label = draft.symbol(bench.pick(&["ltmp0", "Ltmp0"]), Scope::Local, Place::In(section, 32));
    draft.symbol("end", Scope::Local, Place::In(section, 48));
    let kept = bench.rng.usize(..3);
    draft.keep([first, second, label][kept]);
    draft.is_split = !bench.one_in(4);

    let image = build(&objects(&[&draft]), &bench.executable())?;
    for (at, name, bytes, inside, align) in literals {
        let (section, pointer) =
            (image.section(name)?, image.read(image.address("table")? + at, 8)?);
        let kind = if name == "__cstring" { 2 } else { 0 };
        same(
            "a literal",
            (&section.bytes, pointer, section.align, section.kind),
            (&bytes, section.address + inside, align, (kind, 0)),
        )?;
    }
    let is_linked = |part: usize| part == kept || !draft.is_split || is_inner && part.max(kept) < 2;
    same("what stays of a section", parts.map(|it| image.contains(&it)), [0, 1, 2].map(is_linked))?;
    let symbols = ["second", "end"].map(|name| image.symbols.get(name).map(|it| it.flags));
    same(
        "a private symbol",
        symbols,
        [1, 2].map(|part| is_linked(part).then_some(macho::N_SECT.0)),
    )?;
    ensure!(!image.contains(b"tmp0\0"), "a label has a symbol");
    Ok(())
}

pub fn text_stub(name: &str, symbols: &[&str]) -> Vec<u8> {
    let (targets, symbols) = ("targets: [ x86_64-macos, arm64-macos ]", symbols.join(", "));
    format!("--- !tapi-tbd\n{targets}\ninstall-name: {name}\nexports:\n  - {targets}\n    symbols: [ {symbols} ]\n...\n").into()
}

/// A universal file of these processors, subtypes and contents.
fn universal(slices: &[(u32, u32, &[u8])]) -> Vec<u8> {
    let (mut words, mut rest) = (vec![macho::FAT_MAGIC, slices.len() as u32], Vec::new());
    for &(cpu, subtype, bytes) in slices {
        words.extend([cpu, subtype, 256 + rest.len() as u32, bytes.len() as u32, 3]);
        rest.extend_from_slice(bytes);
        rest.resize(rest.len().next_multiple_of(8), 0);
    }
    words.resize(64, 0);
    [words.into_iter().flat_map(u32::to_be_bytes).collect(), rest].concat()
}

/// Each form of a library offers `f` and `g`, and not `h`.
pub fn libraries(bench: &mut Bench) -> Result<()> {
    let is_arm = bench.target == Target::Arm64MacOs;
    let [cpu, other_cpu] = [is_arm, !is_arm]
        .map(|it| if it { macho::CPU_TYPE_ARM64 } else { macho::CPU_TYPE_X86_64 }.0);
    let [ours, theirs] =
        if is_arm { [bench.pick(&["arm64", "arm64e"]), "x86_64"] } else { ["x86_64", "arm64"] };
    let mut dylib = bench.library("/lib/own", &bench.functions(&["f", "g"]))?.1;
    let commands = MachOFile64::<LE>::parse(&*dylib)?.macho_load_commands()?.flatten();
    let places: Vec<_> = commands
        .map(|it| (it.cmd(), it.raw_data().as_ptr().addr() - dylib.as_ptr().addr()))
        .collect();
    let place = |kind| {
        places.iter().find(|it| it.0 == kind).map(|it| it.1).context("a load command is missing")
    };
    let (tables, version) =
        (place(macho::LC_DYLD_INFO_ONLY)?, place(macho::LC_BUILD_VERSION)? as u64);

    let (key, suffix) = bench.pick(&[("targets", "-macos"), ("archs", "")]);
    let list = bench.pick(&["symbols", "weak-symbols", "weak-def-symbols", "thread-local-symbols"]);
    let exports = bench.pick(&["exports", "reexports"]);
    let stub = |first: &str| {
        format!(
            "--- !tapi-tbd-v3\n{key}: [ {first}{suffix}, other ]\nuuids: [ [ a ], {{ target: b }} ]\ninstall-name: /lib/own\n\
             {exports}:\n  - {key}: [ {ours}{suffix}, {theirs}{suffix} ]\n    {list}: [ f ]\n    objc-classes: [ h ]\n  \
             - {key}: [ {theirs}{suffix}, {ours}-ios ]\n    symbols: [ h ]\nundefineds:\n  - {key}: [ {ours}{suffix} ]\n    symbols: [ h ]\n\
             --- !tapi-tbd-v3\ninstall-name: inner\nexports:\n  - {key}: [ {ours}{suffix} ]\n    symbols: [ g ]\n...\n"
        )
    };
    let (options, user) = (bench.executable(), bench.user_of(&["f", "g"]));
    let with =
        |user: &Draft, bytes: &[u8]| [file("0.o", user.bytes()), file("library", bytes.to_vec())];
    let mut foreign = dylib.clone();
    store(&mut foreign, version + 8, 4, macho::PLATFORM_IOS.0.into());
    for (bytes, code, words) in [
        (&foreign[..], Code::LinkWrongTarget, "another of Apple's systems"),
        (stub(theirs).as_bytes(), Code::LinkWrongTarget, "a text stub for other systems"),
        (&universal(&[(other_cpu, 0, &dylib)]), Code::LinkWrongTarget, "for other processors"),
        (b"--- !tapi-tbd\narchs: [ a ]\n", Code::LinkBadInput, "no install name"),
    ] {
        refuses(&with(&user, bytes), &options, code, &["library: ", words])?;
    }
    match bench.rng.u8(..5) {
        0 => dylib = stub(ours).into(),
        1 => dylib = universal(&[(other_cpu, 0, b"other"), (cpu, 8, b"newer"), (cpu, 3, &dylib)]),
        2 => {
            // Newer linkers give the tree of exports a command of its own.
            dylib.copy_within(tables + 40..tables + 48, tables + 8);
            store(&mut dylib, tables as u64, 4, macho::LC_DYLD_EXPORTS_TRIE.0.into());
        }
        3 => store(&mut dylib, version + 8, 4, macho::PLATFORM_MACCATALYST.0.into()),
        _ => store(&mut dylib, 12, 4, macho::MH_DYLIB_STUB.0.into()),
    }
    let image = build(&with(&user, &dylib), &options)?;
    same("a pointer", [image.root(0)?, image.root(1)?], ["f", "g"].map(outside))?;
    same("an import's library", image.imports.get("g").map(|it| &*it.0), Some("/lib/own"))?;
    refuses(&with(&bench.user_of(&["h"]), &dylib), &options, Code::LinkUndefined, &["'h'"])
        .map(drop)
}

/// What the options and the kind of output make of the header and the load commands.
pub fn commands(bench: &mut Bench) -> Result<()> {
    let (mut options, is_arm) = (bench.any_kind(), bench.target == Target::Arm64MacOs);
    let (is_library, stack) = (options.kind == Kind::SharedLibrary, bench.rng.u64(..1 << 30));
    let long = |bench: &mut Bench| "long/".repeat(bench.pick(&[0, 1, 1000]));
    let last = "x".repeat(bench.rng.usize(1..40));
    let (name, far) = (format!("@rpath/{}{last}", long(bench)), format!("/{}far", long(bench)));
    options.soname = bench.rng.bool().then_some(name);
    options.stack_size = bench.rng.bool().then_some(stack);
    let mut paths: Vec<String> =
        (0..bench.pick(&[0, 1, 100])).map(|index| format!("/{index}")).collect();
    paths.extend([far.clone(), "@loader_path/x".into()]);
    options.run_paths = [&paths[..], &["$ORIGIN/x".into()]].concat();
    let header = if is_library { "__mh_dylib_header" } else { "__mh_execute_header" };
    let mut draft = bench.user_of(&["___dso_handle", header, "f"]);
    draft.symbol("number", Scope::Global, Place::Absolute(77));
    let image =
        build(&[file("0.o", draft.bytes()), file("stub", text_stub(&far, &["f"]))], &options)?;
    same("the header's address", [image.root(0)?, image.root(1)?], [image.base; 2])?;

    let file = MachOFile64::<LE>::parse(&*image.file)?;
    let (mut own_name, mut run_paths, mut stack_size, mut oldest) = (None, Vec::new(), None, None);
    for command in file.macho_load_commands()? {
        let command = command?;
        match command.variant()? {
            Command::IdDylib(it) => own_name = Some(text(command.string(LE, it.dylib.name)?)),
            Command::Rpath(it) => run_paths.push(text(command.string(LE, it.path)?)),
            Command::EntryPoint(it) => stack_size = Some(it.stacksize.get(LE)),
            Command::BuildVersion(it, ..) => oldest = Some(it.minos.get(LE).0),
            _ => {}
        }
    }
    let (page, version) = if is_arm { (16 << 10, 0xb_0000) } else { (4 << 10, 0xa_0f00) };
    let stack = options.stack_size.unwrap_or(0).next_multiple_of(page);
    same(
        "its own name",
        own_name.as_deref(),
        is_library.then(|| options.soname.as_deref().unwrap_or("a.dylib")),
    )?;
    same("the list of run paths", run_paths, paths)?;
    same(
        "the stack or the oldest system",
        (stack_size, oldest),
        ((!is_library).then_some(stack), Some(version)),
    )?;
    let own_flag = if is_library { macho::MH_NO_REEXPORTED_DYLIBS } else { macho::MH_PIE };
    let flags = own_flag | macho::MH_NOUNDEFS | macho::MH_DYLDLINK | macho::MH_TWOLEVEL;
    same("the header's flags", file.macho_header().flags.get(LE).0, flags.0)?;
    // It follows the flag of an executable.
    let identifier = if options.soname.is_some() { &last } else { "a.out" };
    ensure!(
        image.contains(&[&[u8::from(!is_library)], identifier.as_bytes(), &[0]].concat()),
        "the signature has another identifier"
    );
    if is_library {
        let number = image.symbol("number")?;
        return same(
            "an absolute export",
            (number.address, number.flags, image.exports["number"]),
            (77, 3, 77),
        );
    }
    let symbol = image.symbol(header)?;
    same(
        "the header's symbol",
        (symbol.address, symbol.section, symbol.flags),
        (image.base, Some(0), 0xf),
    )?;
    same("the entry point", image.entry, image.address(ENTRY)?)
}

/// A descriptor holds an offset in the block, which starts with the variables that have values.
pub fn thread_locals(bench: &mut Bench) -> Result<()> {
    let (mut draft, mut names) = (Draft::program(bench.target), Vec::new());
    for index in 0..bench.rng.usize(1..4) {
        let (name, shelf) =
            (format!("t{index}"), bench.pick(&[Shelf::ThreadData, Shelf::ThreadZero]));
        let value = draft.add_in(shelf.header(bench.format), &format!("{name}$init"), &[1; 12]);
        let descriptor = draft.add_in(("__DATA,__thread_vars", 0x13, 0), &name, &[0; 24]);
        let align = 1 << bench.rng.u32(..8);
        (draft.section_of(value).align, draft.symbols[value].scope) = (align, Scope::Local);
        draft.section_of(descriptor).align = 1;
        draft.refer(descriptor, 16, draft.pointer(), value, 0);
        names.push((name, align));
    }
    draft.add(Shelf::Data, "odd", &[1; 3]);
    let image = build(&objects(&[&draft]), &bench.options(Kind::SharedLibrary))?;
    let block = image.section("__thread_data").or(image.section("__thread_bss"))?;
    for (name, align) in &names {
        let (descriptor, value) = (image.address(name)?, image.address(&format!("{name}$init"))?);
        same(
            "a descriptor",
            (descriptor % 8, image.read(descriptor + 16, 8)?),
            (0, value - block.address),
        )?;
        ensure!(block.align >= *align, "the block of thread-locals is not aligned");
    }
    same("the type of a section", image.section("__thread_vars")?.kind, (0x13, 0))?;
    same(
        "the list of exported thread-locals",
        thread_exports(&image)?,
        names.into_iter().map(|it| it.0).collect(),
    )
}

fn thread_exports(image: &Image) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for export in object::File::parse(&*image.file)?.exports()? {
        let export = export?;
        if let (ExportTarget::TlvDescriptor { .. }, NameOrOrdinal::Name(name)) =
            (export.target(), export.name())
        {
            names.push(text(name));
        }
    }
    names.sort();
    Ok(names)
}
