//! Files that contradict their formats, or are of kinds that are refused, each with its diagnostic.

use super::draft::{Draft, PROGBITS, Place, Scope, Shelf, by_format, flags};
use super::write::{archive, store};
use super::{Bench, build, file, refuses};
use anyhow::Result;
use esper::ir::Code::{
    self, LinkBadInput as BAD, LinkUnsupported as NO, LinkWrongTarget as FOREIGN,
};
use esper::ir::Format;

/// The code, words of the message, and what is done to a program.
type Flaw = (Code, &'static str, fn(&mut Draft));

/// The same for the bytes of one: an offset, a width and a value.
type Patch = (Code, &'static str, u64, usize, i64);

/// Adds a section with these contents, and gives a symbol for it.
fn table(draft: &mut Draft, name: &str, bytes: &[u8]) -> usize {
    let flags = by_format(draft.target.format(), flags::A, flags::PE_READ, 0);
    let kind = by_format(draft.target.format(), PROGBITS, 0, 0);
    let section = draft.section((name, kind, flags), 4, bytes);
    draft.symbol("", Scope::Local, Place::Unnamed(section, 0))
}

fn relocated(draft: &mut Draft, name: &str, bytes: &[u8], at: u64, kind: u32) {
    let table = table(draft, name, bytes);
    draft.refer(table, at, kind, 0, 0);
}

fn odd_symbol(draft: &mut Draft, name: &str, place: Place, kind: u8, flags: u16) {
    let symbol = draft.symbol(name, Scope::Global, place);
    let symbol = &mut draft.symbols[symbol];
    (symbol.kind, symbol.flags, symbol.size) = (kind, flags, 8);
}

/// A common record of an unwind table, with this encoding of pointers, and a function's record.
fn frames(encoding: u8, distance: u8, length: u8) -> Vec<u8> {
    let common = [16, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, 16, 1, encoding, 0, 0, 0];
    let own = [length, 0, 0, 0, distance, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0];
    [&common, &own[..4 + usize::from(length.min(16))]].concat()
}

const EH: &str = "__TEXT,__eh_frame";

#[rustfmt::skip]
const ELF: &[Flaw] = &[
    (BAD, "lies outside its section", |it| it.refer(0, 13, it.near(), 0, 0)),
    (BAD, "lies outside its section", |it| it.refer(0, 9, it.pointer(), 0, 0)),
    (BAD, "a bad symbol, offset or type", |it| it.refer(0, 0, it.near(), 99, 0)),
    (BAD, "a bad symbol, offset or type", |it| it.refer(0, 1 << 32, it.near(), 0, 0)),
    (BAD, "a bad symbol, offset or type", |it| it.refer(0, 0, u32::MAX, 0, 0)),
    (NO, "relocation type 999 against '_start'", |it| it.refer(0, 0, 999, 0, 0)),
    (NO, "R_", |it| it.refer(0, 0, if it.is_arm() { 270 } else { 5 }, 0, 0)),
    (NO, "is not supported there", |it| { relocated(it, ".debug_x", &[0; 4], 0, if it.is_arm() { 311 } else { 9 }); it.sections[1].flags = 0 }),
    (BAD, "the alignment of .text is 24", |it| it.sections[0].align = 24),
    (NO, "an alignment above 2097152", |it| it.sections[0].align = 4 << 20),
    (BAD, "the alignment of odd is 3", |it| odd_symbol(it, "odd", Place::Common(3), 1, 0)),
    (NO, "'odd': section index 0xfff2", |it| odd_symbol(it, "odd", Place::Common(8), 6, 0)),
    (NO, "'odd': section index 0xff02", |it| odd_symbol(it, "odd", Place::In(0xff01, 0), 1, 0)),
    (NO, "'odd': section index 0x0", |it| _ = it.symbol("odd", Scope::Local, Place::Undefined)),
    (BAD, "'odd' is in no section", |it| odd_symbol(it, "odd", Place::In(50, 0), 1, 0)),
    (BAD, "'odd' has binding 5", |it| odd_symbol(it, "odd", Place::In(0, 0), 1, 0x40)),
    (NO, "'f@V1': defining a symbol version", |it| odd_symbol(it, "f@V1", Place::In(0, 0), 2, 0)),
    (NO, "-flto", |it| odd_symbol(it, "__gnu_lto_slim", Place::Common(1), 1, 0)),
    (BAD, "a group lists no section", |it| _ = [0; 2].map(|_| it.section((".group", 17, 0), 4, &[1, 0, 0, 0, 99, 0, 0, 0]))),
    (BAD, "has a bad length", |it| _ = table(it, ".eh_frame", &frames(0x1b, 24, 17))),
    (BAD, "has a bad length", |it| _ = table(it, ".eh_frame", &[&frames(0x1b, 24, 16)[..], &[3, 0, 0, 0, 0, 0, 0, 0]].concat())),
    (BAD, "has no common part", |it| relocated(it, ".eh_frame", &frames(0x1b, 20, 16), 28, it.near())),
    (NO, "nothing resolves the indirect function 'odd'", |it| { odd_symbol(it, "odd", Place::In(0, 0), 10, 0); it.use_all(&["odd"]) }),
];

#[rustfmt::skip]
const COFF: &[Flaw] = &[
    (BAD, "lies outside its section", |it| it.refer(0, 13, 4, 0, 0)),
    (BAD, "lies outside its section", |it| it.refer(0, 17, 0, 0, 0)),
    (BAD, "a symbol does not exist", |it| it.refer(0, 0, 4, 99, 0)),
    (BAD, "a symbol is in no section", |it| odd_symbol(it, "odd", Place::In(1, 0), 1, 0)),
    (NO, "IMAGE_REL_AMD64_SECREL7", |it| it.refer(0, 0, 12, 0, 0)),
    (NO, "relocation type 17", |it| it.refer(0, 0, 17, 0, 0)),
    (NO, "IMAGE_REL_AMD64_ADDR32 against '_start'", |it| it.refer(0, 0, 2, 0, 0)),
    (NO, "a COMDAT of the largest", |it| (it.sections[0].flags, it.sections[0].info) = (flags::PE_CODE | flags::PE_COMDAT, 6)),
    (BAD, "an entry of .pdata lacks an address", |it| relocated(it, ".pdata", &[0; 12], 0, 3)),
    (BAD, "an entry of .pdata lacks an address", |it| { relocated(it, ".pdata", &[0; 12], 0, 3); it.refer(1, 4, 3, 0, 1); it.refer(1, 8, 4, 0, 0) }),
    (BAD, "an entry of .pdata lacks an address", |it| { relocated(it, ".pdata", &[0; 12], 0, 3); it.refer(1, 4, 3, 0, 1); it.refer(1, 4, 3, 0, 0) }),
    (NO, "the directive /MERGE:a=b", |it| _ = table(it, ".drectve", b"/MERGE:a=b")),
    (NO, "the directive -export:a=b", |it| _ = table(it, ".drectve", b"-export:a=b")),
    (NO, "the directive -export:a,PRIVATE", |it| _ = table(it, ".drectve", b"-export:a,PRIVATE")),
    (BAD, "a common symbol's alignment", |it| _ = table(it, ".drectve", b"-aligncomm:a,17")),
    (Code::LinkUndefined, "'a' is not defined; wanted by an object that exports it", |it| _ = table(it, ".drectve", b"-export:a")),
    (BAD, "an import does not name its DLL", |it| _ = table(it, ".idata$7", &[0; 4])),
];

#[rustfmt::skip]
const MACHO: &[Flaw] = &[
    (BAD, "lies outside its section", |it| it.refer(0, 13, it.near(), 0, 0)),
    (BAD, "a symbol does not exist", |it| it.refer(0, 0, it.near(), 99, 0)),
    (BAD, "a symbol splits a relocation", |it| { it.refer(0, 4, it.near(), 0, 0); odd_symbol(it, "odd", Place::In(0, 7), 0, 0) }),
    (BAD, "nothing is at 0x11", |it| { let own = it.unnamed(0); it.refer(0, 0, 0x06, own, 17) }),
    (BAD, "a difference has no minuend", |it| it.refer(0, 0, if it.is_arm() { 0x16 } else { 0x56 }, 0, 0)),
    (BAD, "a difference has no minuend", |it| { it.refer(0, 0, if it.is_arm() { 0x16 } else { 0x56 }, 0, 0); it.refer(0, 0, 0x04, 0, 0) }),
    (BAD, "a difference has no minuend", |it| { let own = it.unnamed(0); it.refer(0, 0, if it.is_arm() { 0x16 } else { 0x56 }, own, 0); it.refer(0, 0, 0x06, 0, 0) }),
    (NO, "relocation type 0 in this form", |it| it.refer(0, 0, 0x07, 0, 0)),
    (NO, "relocation type 0 in this form", |it| it.refer(0, 0, 0x02, 0, 0)),
    (NO, "relocation type 2 in this form", |it| it.refer(0, 0, 0x24, 0, 0)),
    (NO, "relocation type 2 in this form", |it| it.refer(0, 0, 0x27, 0, 0)),
    (NO, "in this form", |it| { let own = it.unnamed(0); it.refer(0, 4, 0x35, own, 4) }),
    (NO, "a load from the GOT against '_start' from '_start' in 0.o is no load", |it| it.refer(0, 4, if it.is_arm() { 0x64 } else { 0x35 }, 0, 0)),
    (NO, "an alignment above", |it| it.sections[0].align = if it.is_arm() { 32 << 10 } else { 8 << 10 }),
    (NO, "'odd': an indirect symbol or a resolver", |it| odd_symbol(it, "odd", Place::Alias(0), 0, 0)),
    (NO, "'odd': an indirect symbol or a resolver", |it| odd_symbol(it, "odd", Place::In(0, 0), 0, 0x100)),
    (NO, "an entry point outside the executable", |it| it.symbols[0].place = Place::Absolute(8)),
    (BAD, "a compact unwind record has no function", |it| relocated(it, "__LD,__compact_unwind", &[1; 32], 16, 0x06)),
    (BAD, "has a bad length", |it| _ = table(it, EH, &frames(0x1b, 24, 17))),
    (BAD, "has no common part", |it| _ = table(it, EH, &frames(0x1b, 20, 16))),
    (BAD, "a record of __eh_frame is cut short", |it| _ = table(it, EH, &frames(0x1b, 24, 4))),
    (BAD, "a record of __eh_frame is cut short", |it| _ = table(it, EH, &frames(0x1b, 24, 8))),
    (NO, "pointer encoding 0xb", |it| _ = table(it, EH, &frames(0x0b, 24, 16))),
    (NO, "a personality routine that is not in the GOT", |it| relocated(it, EH, &frames(0x1b, 24, 16), 16, 0x04)),
    (NO, "a personality routine that is not in the GOT", |it| { relocated(it, EH, &[&frames(0x1b, 24, 16)[..], &frames(0x1b, 24, 16)].concat(), 57, if it.is_arm() { 0x75 } else { 0x45 }) }),
    (NO, "this relocation of a pointer", |it| relocated(it, EH, &frames(0x1b, 24, 16), 28, 0x04)),
];

#[rustfmt::skip]
const ELF_PATCHES: &[Patch] = &[
    (FOREIGN, "a 32-bit ELF file", 4, 1, 1), (FOREIGN, "a big-endian ELF file", 5, 1, 2),
    (FOREIGN, "ELF machine 243", 18, 2, 243), (BAD, "its ELF type is 4", 16, 2, 4),
    (BAD, "an executable", 16, 2, 2), (NO, "without a .dynamic section", 16, 2, 3),
];

#[rustfmt::skip]
const COFF_PATCHES: &[Patch] = &[
    (FOREIGN, "Windows machine 0x14c", 0, 8, 0x014c_0002_ffff_0000), (BAD, "section .text is cut short", 36, 4, 1 << 20),
];

#[rustfmt::skip]
const MACHO_PATCHES: &[Patch] = &[
    (FOREIGN, "Mach-O processor 0x12", 4, 4, 0x12), (NO, "arm64e", 8, 4, 0x8000_0002), (NO, "of type 8", 12, 4, 8),
    (BAD, "an executable", 12, 4, 2), (BAD, "no install name", 12, 4, 6), (BAD, "__TEXT,__text is cut short", 144, 8, 1 << 20),
    (NO, "JSON", 0, 1, b'{' as i64),
];

/// The starts of files, each with the format in which it is not foreign.
#[rustfmt::skip]
const STARTS: &[(&[u8], Option<Format>, Code, &str)] = &[
    (b"\x7fELF\x02\x01", Some(Format::Elf), FOREIGN, "an ELF file"),
    (b"\xcf\xfa\xed\xfe", Some(Format::MachO), FOREIGN, "a Mach-O file"),
    (b"\xca\xfe\xba\xbe", Some(Format::MachO), FOREIGN, "a Mach-O file"),
    (b"\x64\x86", Some(Format::Coff), FOREIGN, "a Windows file cannot"),
    (b"MZ", Some(Format::Coff), FOREIGN, "a Windows file cannot"),
    (b"\xce\xfa\xed\xfe", None, FOREIGN, "a 32-bit Mach-O file"),
    (b"\x4c\x01", None, FOREIGN, "a 32-bit Windows file"),
    (b"\x64\xaa", None, FOREIGN, "a Windows file for arm64"),
    (b"\0asm\x01", None, FOREIGN, "WebAssembly"),
    (b"BC\xc0\xde", None, NO, "-flto"),
    (b"\xde\xc0\x17\x0b", None, NO, "-flto"),
    (b"int main() {}", None, BAD, "no object"),
    (b"!<thin>\n", None, NO, "a thin archive"),
];

pub fn refuse(bench: &mut Bench) -> Result<()> {
    let (format, options, good) = (bench.format, bench.executable(), Draft::program(bench.target));
    let alone = |bytes, code, words: &str| refuses(&[file("0.o", bytes)], &options, code, &[words]);
    for &(code, words, damage) in by_format(format, ELF, COFF, MACHO) {
        let mut draft = good.clone();
        damage(&mut draft);
        alone(draft.bytes(), code, words)?;
    }
    for &(code, words, at, width, value) in
        by_format(format, ELF_PATCHES, COFF_PATCHES, MACHO_PATCHES)
    {
        let mut bytes = good.bytes();
        store(&mut bytes, at, width, value);
        alone(bytes, code, words)?;
    }
    for &(start, _, code, words) in STARTS.iter().filter(|it| it.1 != Some(format)) {
        alone(start.to_vec(), code, words)?;
    }
    for other in esper::link::TARGETS.into_iter().filter(|&other| other != bench.target) {
        let named = if other.format() == format { other } else { bench.target };
        let member = Draft::program(other).member("m.o");
        alone(member.1.clone(), FOREIGN, named.name())?;
        alone(archive(&[member]), FOREIGN, named.name())?;
    }
    cut(bench)?;
    archives(bench)
}

/// Each kind of file ends in something that is needed.
fn cut(bench: &mut Bench) -> Result<()> {
    let (mut draft, options) = (bench.user_of(&["a_long_name"]), bench.executable());
    let library = bench.library("lib.so", &bench.functions(&["a_long_name"]))?;
    draft.add(Shelf::Data, "another_long_name", &[1; 8]);
    let whole = [file("0.o", draft.bytes()), library];
    let program = build(&whole, &options)?.file;
    let mut files = whole.clone();
    files[1].1 = program;
    refuses(&files, &options, BAD, &["lib.so: an executable"])?;
    for index in 0..2 {
        let (mut files, mut end) = (whole.clone(), whole[index].1.len());
        // A DLL's symbols are not read.
        if (index, bench.format) == (1, Format::Coff) {
            end = object::read::pe::PeFile64::parse(&*files[1].1)?
                .section_table()
                .max_section_file_offset() as usize;
            files[1].1.truncate(end);
            build(&files, &options)?;
        }
        let length = if bench.rng.bool() { end - 1 } else { bench.rng.usize(end / 2..end) };
        files[index].1.truncate(length);
        refuses(&files, &options, BAD, &[&whole[index].0, "truncated"])?;
    }
    Ok(())
}

fn archives(bench: &mut Bench) -> Result<()> {
    let (user, options) = (file("0.o", bench.user_of(&["f"]).bytes()), bench.executable());
    let with = |bytes| [user.clone(), file("lib.a", bytes)];
    let (good, names) = (bench.functions(&["f"]).member("m.o"), vec!["f".to_owned()]);
    let text = ("notes".to_owned(), b"no object".to_vec(), Vec::new());
    let mut members = [good.clone(), text.clone()];
    bench.rng.shuffle(&mut members);
    build(&with(archive(&members)), &options)?;
    refuses(&with(archive(&[])), &options, Code::LinkUndefined, &["'f'"])?;
    refuses(
        &with(archive(&[(good.0.clone(), good.1.clone(), Vec::new())])),
        &options,
        NO,
        &["lib.a", "without an index"],
    )?;
    let library =
        ("m.so".to_owned(), bench.library("m.so", &bench.functions(&["f"]))?.1, names.clone());
    refuses(
        &with(archive(&[library])),
        &options,
        NO,
        &["lib.a(m.so): a shared library inside an archive"],
    )?;
    // The index lists a name that its member lacks.
    let liar = (good.0.clone(), bench.functions(&["g"]).bytes(), names);
    refuses(&with(archive(&[liar])), &options, Code::LinkUndefined, &["'f'"])?;

    let mut bytes = archive(&[good]);
    let end = bytes.len() as u32;
    bytes[72..76].copy_from_slice(&end.to_be_bytes());
    refuses(&with(bytes), &options, BAD, &["lib.a", "its index lists a member past its end"])
        .map(drop)
}
