//! Each documented limit, from both sides.

use super::draft::{Draft, PROGBITS, Place, Scope, Shelf, by_format, flags};
use super::{Bench, File, build, file, link, objects, refuses, same};
use anyhow::{Context, Result, ensure};
use esper::ir::{Code, Diagnostics, Format, Target};
use esper::link::{Kind, Options};
use object::Object;

const MOST_ERRORS: usize = 20;
const MOST_SPAN: u64 = (2 << 30) - (1 << 20);

pub fn reach(bench: &mut Bench) -> Result<()> {
    errors(bench)?;
    memory(bench)?;
    let options = Options::new(Target::Wasm32, Kind::Executable);
    refuses(&[], &options, Code::LinkUnsupported, &["no linker for wasm32"])?;
    // These two take as long as all other sketches.
    let has_time = bench.one_in(12);
    match bench.format {
        Format::Elf => {
            file_size(bench)?;
            far_slot(bench)?;
            if has_time { sections(bench, 0xff00 - 4) } else { Ok(()) }
        }
        Format::Coff => {
            span(bench)?;
            sections(bench, 96)?;
            if has_time { exports(bench) } else { Ok(()) }
        }
        _ => {
            span(bench)?;
            sections(bench, 255)?;
            libraries(bench)
        }
    }
}

fn errors(bench: &mut Bench) -> Result<()> {
    let count = bench.rng.usize(MOST_ERRORS - 1..MOST_ERRORS + 3);
    let names: Vec<String> = (0..count).map(|index| format!("f{index}")).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let (program, functions) = (Draft::program(bench.target), bench.functions(&names));
    let repeated = |kind, addend| {
        let mut draft = program.clone();
        let table = draft.add(Shelf::Constant, "table", &vec![0; 4 * count]);
        draft.keep(table);
        (0..count as u64).for_each(|at| draft.refer(table, 4 * at, kind, 0, addend));
        objects(&[&draft])
    };
    let too_far = match (bench.format, program.is_arm()) {
        (Format::Elf, _) => repeated(program.near(), 1 << 40),
        (Format::MachO, true) => repeated(0x25, 2),
        _ => repeated(program.near(), i32::MIN.into()),
    };
    for (code, files) in [
        (Code::LinkDuplicate, objects(&[&program, &functions, &functions])),
        (Code::LinkUnsupported, repeated(by_format(bench.format, 999, 2, 0x04), 0)),
        (Code::LinkOutOfRange, too_far),
    ] {
        let errors = refuses(&files, &bench.executable(), code, &[])?;
        same("the number of errors", errors.len(), count.min(MOST_ERRORS))?;
    }
    Ok(())
}

/// A program with sections of so many zeroes.
fn zeroes(bench: &Bench, sizes: &[u64]) -> Draft {
    let mut draft = Draft::program(bench.target);
    for (index, &size) in sizes.iter().enumerate() {
        let symbol = draft.add_in(Shelf::Zero.header(bench.format), &format!("zeroes{index}"), &[]);
        (draft.section_of(symbol).size, draft.symbols[symbol].size) = (size, size);
        draft.keep(symbol);
    }
    draft
}

fn memory(bench: &mut Bench) -> Result<()> {
    let (options, sizes) = (bench.executable(), vec![1 << 31; 513]);
    // Mach-O has too few sections for that, and COFF too few bits for one.
    let sizes = if bench.format == Format::Coff { &sizes[..] } else { &[1 << 40] };
    let words = ["'zeroes", "the image exceeds 1099511627776 bytes"];
    refuses(&objects(&[&zeroes(bench, sizes)]), &options, Code::LinkOutOfRange, &words)?;
    if bench.format == Format::Elf {
        // Each section counts with its alignment.
        build(&objects(&[&zeroes(bench, &[(1 << 40) - 48])]), &options)?;
        refuses(
            &objects(&[&zeroes(bench, &[(1 << 40) - 47])]),
            &options,
            Code::LinkOutOfRange,
            &words,
        )?;
    }
    Ok(())
}

/// The size in "the image would take N bytes".
fn reported(errors: &Diagnostics) -> Result<u64> {
    let number = errors[0].message.split(' ').find_map(|word| word.parse().ok());
    number.with_context(|| format!("an error lacks the size\n{errors}"))
}

fn span(bench: &mut Bench) -> Result<()> {
    let (options, limit) = (bench.executable(), format!("the limit is {MOST_SPAN}"));
    let errors = refuses(
        &objects(&[&zeroes(bench, &[MOST_SPAN])]),
        &options,
        Code::LinkOutOfRange,
        &[&limit],
    )?;
    let size = (2 * MOST_SPAN).saturating_sub(reported(&errors)?);
    let image = build(&objects(&[&zeroes(bench, &[size])]), &options)?;
    same("the end of the largest image", image.address("zeroes0")? + size - image.base, MOST_SPAN)
}

/// Gaps between aligned sections make a large file of small objects.
fn file_size(bench: &mut Bench) -> Result<()> {
    const ALIGN: u64 = 2 << 20;
    let aligned = |count| {
        let mut draft = Draft::program(bench.target);
        (0..count)
            .for_each(|_| _ = draft.section((".data", PROGBITS, flags::AW | 1 << 21), ALIGN, &[1]));
        objects(&[&draft])
    };
    let (options, words) = (bench.executable(), ["the limit is 2147483648"]);
    let errors = refuses(&aligned(1024), &options, Code::LinkOutOfRange, &words)?;
    let small = link(&aligned(1), &options)?.bytes.len() as u64;
    same("the size of too large a file", reported(&errors)?, small + 1023 * ALIGN)
}

/// A load from the GOT must stay one if its symbol is out of reach.
fn far_slot(bench: &mut Bench) -> Result<()> {
    let sizes = bench.pick(&[&[1 << 31, 16][..], &[1 << 32, 16], &[1 << 30, 1 << 29, 1 << 29, 16]]);
    let mut draft = zeroes(bench, sizes);
    draft.sections[0].bytes[2..4].copy_from_slice(&[0x8b, 0x05]);
    draft.refer(0, 4, if draft.is_arm() { 311 } else { 42 }, sizes.len(), -4);
    build(&objects(&[&draft]), &bench.executable()).map(drop)
}

fn sections(bench: &mut Bench, most: usize) -> Result<()> {
    let named = |count: usize| -> Vec<File> {
        let mut drafts = vec![Draft::program(bench.target)];
        for index in 0..count {
            if index % by_format(bench.format, 30_000, 100, 100) == 0 {
                drafts.push(Draft::new(bench.target));
            }
            let (name, kind, flags) = match bench.format {
                Format::Elf => (format!("s{index}"), PROGBITS, flags::A | 1 << 21),
                Format::Coff => (format!("s{index}$a"), 0, flags::PE_READ),
                _ => (format!("__DATA,s{index}"), 0, 0x1000_0000),
            };
            drafts.last_mut().expect("there is one").section((&name, kind, flags), 1, &[1]);
        }
        objects(&drafts.iter().collect::<Vec<_>>())
    };
    // The code has one, and in Mach-O its unwind table. ELF's three for symbols and names are extra.
    let (room, extra) = (most - by_format(bench.format, 1, 1, 2), by_format(bench.format, 3, 0, 0));
    let (options, words) = (bench.executable(), format!("more than {most} sections"));
    refuses(&named(room + 1), &options, Code::LinkUnsupported, &[&words])?;
    let full = link(&named(room), &options)?.bytes;
    same("the number of sections", object::File::parse(&*full)?.sections().count(), most + extra)
}

fn exports(bench: &mut Bench) -> Result<()> {
    let (mut draft, options) = (bench.functions(&["f"]), bench.options(Kind::SharedLibrary));
    (1..u16::MAX)
        .for_each(|index| _ = draft.symbol(&format!("f{index}"), Scope::Global, Place::In(0, 0)));
    let mut files = objects(&[&draft]);
    ensure!(link(&files, &options).is_ok(), "a DLL with the most exports is refused");
    files.push(file("1.o", bench.functions(&["g"]).bytes()));
    refuses(&files, &options, Code::LinkOutOfRange, &["more than 65535 symbols"]).map(drop)
}

fn libraries(bench: &mut Bench) -> Result<()> {
    // libSystem is one more.
    let count = bench.pick(&[252, 253]);
    let names: Vec<String> = (0..count).map(|index| format!("f{index}")).collect();
    let user = bench.user_of(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let mut files = objects(&[&user]);
    files.extend(names.iter().map(|name| file(name, super::apple::text_stub(name, &[name]))));
    if count == 253 {
        return refuses(
            &files,
            &bench.executable(),
            Code::LinkUnsupported,
            &["more than 253 dylibs"],
        )
        .map(drop);
    }
    let image = build(&files, &bench.executable())?;
    ensure!(
        names.iter().all(|name| image.imports.get(name).is_some_and(|it| it.0 == *name)),
        "an import is from another library"
    );
    Ok(())
}
