//! What becomes of each kind of section.

use super::draft::{Draft, Header, NOBITS, PROGBITS, Place, Scope, by_format, flags::*};
use super::image::Access::{self, Read, Run, Write};
use super::{Bench, build, objects, refuses, same};
use Fate::*;
use anyhow::{Context, Result, ensure};
use esper::ir::{Code, Format};
use object::{Object, ObjectSection};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// It goes into this section of the output, if something refers to it.
    Into(&'static str, Access),
    /// It does so in any case.
    Root(&'static str, Access),
    Dropped,
    Refused(&'static str),
}

#[rustfmt::skip]
const ELF: &[(Header, Fate)] = &[
    ((".text.f", PROGBITS, AX), Into(".text", Run)),
    ((".gnu.linkonce.t.f", PROGBITS, AX), Into(".text", Run)),
    ((".textual", PROGBITS, AX), Into(".textual", Run)),
    ((".init", PROGBITS, AX), Root(".init", Run)),
    ((".fini", PROGBITS, AX), Root(".fini", Run)),
    ((".rodata.str", PROGBITS, A | 0x30), Into(".rodata", Read)),
    ((".rodata.kept", PROGBITS, A | 1 << 21), Root(".rodata", Read)),
    ((".gcc_except_table.f", PROGBITS, A), Into(".gcc_except_table", Read)),
    ((".debug_loaded", PROGBITS, A), Into(".debug_loaded", Read)),
    ((".note.GNU-stack", PROGBITS, 0), Dropped),
    ((".data.rel.ro.local", PROGBITS, AW), Into(".data.rel.ro", Read)),
    ((".data.rel", PROGBITS, AW), Into(".data", Write)),
    (("own", PROGBITS, AW), Into("own", Write)),
    (("own_constants", PROGBITS, A), Into("own_constants", Read)),
    (("own_zeroes", NOBITS, AW), Into("own_zeroes", Write)),
    ((".bss.x", NOBITS, AW), Into(".bss", Write)),
    ((".tdata.x", PROGBITS, AWT), Into(".tdata", Read)),
    (("thread", PROGBITS, AWT), Into(".tdata", Read)),
    ((".tbss.x", NOBITS, AWT), Into(".tbss", Read)),
    (("starts", 14, AW), Root(".init_array", Read)),
    ((".init_array.7", PROGBITS, AW), Root(".init_array", Read)),
    (("ends", 15, AW), Root(".fini_array", Read)),
    ((".fini_array.7", PROGBITS, AW), Root(".fini_array", Read)),
    (("early", 16, AW), Root(".preinit_array", Read)),
    ((".preinit_array", PROGBITS, AW), Root(".preinit_array", Read)),
    ((".comment", PROGBITS, 0), Dropped),
    ((".debug_other", 7, 0), Dropped),
    ((".note.kept", 7, A | 1 << 21), Dropped),
    ((".sframe", PROGBITS, A | 1 << 21), Dropped),
    ((".excluded", PROGBITS, A | 1 << 21 | 1 << 31), Dropped),
    ((".rel.text", 9, 0), Refused("this form of relocation table")),
    ((".debug_info", PROGBITS, 0x800), Refused("compression")),
    ((".zdebug_info", PROGBITS, 0), Refused("compression")),
    ((".note.GNU-stack", PROGBITS, 4), Refused("an executable stack")),
    ((".smc", PROGBITS, AW | AX), Refused("writable code")),
    ((".empty", NOBITS, AX), Refused("code without contents")),
    ((".ctors", PROGBITS, AW), Refused("the old form")),
    ((".dtors.5", PROGBITS, AW), Refused("the old form")),
    ((".hash", 5, A), Refused("this type of section")),
];

#[rustfmt::skip]
const COFF: &[(Header, Fate)] = &[
    ((".text$f", 0, PE_CODE), Into(".text", Run)),
    ((".text.startup", 0, 0x4000_0020), Into(".text", Run)),
    ((".textual", 0, 0x6000_0000), Into(".textual", Run)),
    (("code$a", 0, PE_CODE), Root("code", Run)),
    ((".rdata$zzz", 0, PE_READ), Into(".rdata", Read)),
    ((".xdata", 0, PE_READ), Into(".rdata", Read)),
    ((".gcc_except_table", 0, PE_READ), Into(".rdata", Read)),
    (("constants", 0, PE_READ), Into("constant", Read)),
    (("table$m", 0, PE_READ), Root("table", Read)),
    (("table$n", 0, PE_READ | PE_COMDAT), Into("table", Read)),
    ((".data$x", 0, PE_WRITE), Into(".data", Write)),
    ((".bss", 0, PE_ZERO), Into(".data", Write)),
    (("own", 0, PE_WRITE), Into("own", Write)),
    (("zeroes", 0, PE_ZERO), Into("zeroes", Write)),
    ((".tls$", 0, PE_READ), Root(".tls", Write)),
    ((".ctors.65434", 0, PE_WRITE), Root(".rdata", Read)),
    (("removed$a", 0, PE_READ | 0x800), Dropped),
    (("remark$a", 0, PE_READ | 0x200), Dropped),
    ((".debug$S", 0, PE_READ), Dropped),
    ((".debug_frame", 0, PE_READ), Dropped),
    ((".gfids$y", 0, PE_READ), Dropped),
    ((".gnu.lto_f", 0, PE_READ | 0x800), Refused("-flto")),
    ((".smc", 0, PE_CODE | PE_WRITE), Refused("writable code")),
    ((".empty", 0, PE_CODE | 0x80), Refused("code without contents")),
    ((".rsrc$01", 0, PE_READ), Refused("resources")),
    ((".idata$2", 0, PE_WRITE), Refused("a table that the linker makes")),
    ((".zdebug_info", 0, PE_READ), Refused("compression")),
    ((".dtors", 0, PE_WRITE), Refused("without MinGW's start-up code")),
    ((".CRT$XCU", 0, PE_READ), Refused("without MinGW's start-up code")),
];

#[rustfmt::skip]
const MACHO: &[(Header, Fate)] = &[
    (("__TEXT,__text", 0, 0), Into("__text", Run)),
    (("__TEXT,__pure", 0, 0x8000_0000), Into("__pure", Run)),
    (("__TEXT,__some", 0xb, 0x400), Into("__some", Run)),
    (("__TEXT,__gcc_except_tab", 0, 0), Into("__gcc_except_tab", Read)),
    (("__TEXT,__kept", 0, 0x1000_0000), Root("__kept", Read)),
    (("__DATA,__support", 0, 0x800_0000), Root("__support", Write)),
    (("__DATA_CONST,__own", 0, 0), Into("__own", Read)),
    (("__DATA,__const", 0, 0), Into("__const", Read)),
    (("__DATA,__data", 0, 0), Into("__data", Write)),
    (("__DATA,__cstring", 0, 0), Into("__cstring", Write)),
    (("__DATA,__common", 1, 0), Into("__bss", Write)),
    (("__DATA,__thread_own", 0x11, 0), Into("__thread_data", Write)),
    (("__DATA,__thread_bss", 0x12, 0), Into("__thread_bss", Write)),
    (("__DATA,__starts", 9, 0), Root("__mod_init_func", Read)),
    (("__DATA,__ends", 0xa, 0), Root("__mod_term_func", Read)),
    (("__LLVM,__bitcode", 0, 0x1000_0000), Dropped),
    (("__DATA,__llvm_addrsig", 0, 0x1000_0000), Dropped),
    (("__DATA,__objc_data", 0, 0), Refused("Objective-C and Swift")),
    (("__TEXT,__swift5_types", 0, 0), Refused("Objective-C and Swift")),
    (("__DATA,__code", 0, MAC_CODE), Refused("code outside __TEXT")),
    (("__OWN,__own", 0, 0), Refused("a segment of its own")),
    (("__DATA,__la_symbol_ptr", 7, 0), Refused("this type of section")),
];

fn table(format: Format) -> &'static [(Header<'static>, Fate)] {
    by_format(format, ELF, COFF, MACHO)
}

/// Some of the kinds at once, each twice with a reference and once without.
pub fn place(bench: &mut Bench) -> Result<()> {
    let (mut draft, mut added, rarity) =
        (Draft::program(bench.target), Vec::new(), bench.pick(&[1, 2, 8]));
    let most_aligned = by_format(bench.format, 17, 12, if draft.is_arm() { 14 } else { 12 });
    for &(header, fate) in table(bench.format) {
        if matches!(fate, Refused(_)) || !bench.one_in(rarity) {
            continue;
        }
        for is_used in [true, false, true].into_iter().filter(|&it| !it || fate != Dropped) {
            let (name, size) = (format!("part{}", added.len()), 8 * bench.rng.usize(2..12));
            let align = 1 << if bench.one_in(24) { most_aligned } else { bench.rng.u32(..7) };
            let bytes = bench.marker(size);
            let symbol = draft.add_in(header, &name, &bytes);
            draft.section_of(symbol).align = align;
            if bench.format == Format::Elf && header.2 & AWT == AWT {
                draft.symbols[symbol].kind = object::elf::STT_TLS.0;
            }
            if is_used {
                draft.keep(symbol);
            }
            added.push((name, header, fate, is_used, align, bytes));
        }
    }
    let image = build(&objects(&[&draft]), &bench.executable())?;
    let mut extents = Vec::new();
    for (name, header, fate, is_used, align, bytes) in &added {
        let mut check = || {
            let ((Root(home, access), _) | (Into(home, access), true)) = (*fate, is_used) else {
                ensure!(
                    !image.symbols.contains_key(name) && !image.contains(bytes),
                    "it is linked"
                );
                return Ok(());
            };
            let symbol = image.symbol(name)?;
            let section = &image.sections[symbol.section.context("it is in no section")?];
            same("its place", (&*section.name, section.access), (home, access))?;
            let (offset, size) = (symbol.address - section.address, bytes.len() as u64);
            let is_stored = draft.stores(*header);
            ensure!(
                symbol.address.is_multiple_of(*align) && offset + size <= section.size,
                "it is misplaced"
            );
            let is_same =
                |(at, &byte)| section.read(at, 1) == if is_stored { u64::from(byte) } else { 0 };
            ensure!((offset..).zip(bytes).all(is_same), "it has other contents");
            if bench.format != Format::Coff {
                ensure!(section.align >= *align, "its section is not aligned for it");
                ensure!(
                    section.bytes.is_empty() != is_stored,
                    "it takes room in the file, or none"
                );
            }
            extents.extend((home != ".tbss").then_some((symbol.address, size)));
            Ok(())
        };
        check().map_err(|error| anyhow::anyhow!("{error:#}\nof {header:x?}"))?;
    }
    extents.sort();
    for [(start, size), (next, _)] in extents.array_windows() {
        ensure!(start + size <= *next, "two sections overlap");
        let (end, section) = (start + size, image.section_at(*start)?);
        if section.access == Run && end < *next && *next < section.address + section.size {
            same("a gap in code", image.read(end, 1)?, if draft.is_arm() { 0 } else { 0xcc })?;
        }
    }
    mixed(bench)
}

/// Sections of one name and several kinds, and many zeroes.
fn mixed(bench: &mut Bench) -> Result<()> {
    let mut draft = Draft::program(bench.target);
    let zeroes = draft.add(super::draft::Shelf::Zero, "zeroes", &[]);
    draft.section_of(zeroes).size = 1 << 24;
    draft.keep(zeroes);
    let mut kinds =
        by_format(bench.format, &[A, AW, AX][..], &[PE_READ, PE_WRITE, PE_CODE], &[]).to_vec();
    let numbered: Vec<u64> = kinds.clone();
    bench.rng.shuffle(&mut kinds);
    kinds.truncate(2);
    for (name, &flags) in ["one", "other"].into_iter().zip(&kinds) {
        let symbol = draft.add_in(("mixed", PROGBITS, flags), name, &[1; 8]);
        draft.keep(symbol);
    }
    let (files, options) = (objects(&[&draft]), bench.executable());
    if numbered.last().is_some_and(|code| kinds.contains(code)) {
        return refuses(
            &files,
            &options,
            Code::LinkUnsupported,
            &["0.o", "code and data", "mixed"],
        )
        .map(drop);
    }
    let image = build(&files, &options)?;
    ensure!(image.file.len() < 1 << 20, "zeroes take room in the file");
    if !kinds.is_empty() {
        let sections = object::File::parse(&*image.file)?;
        let count = sections.sections().filter(|it| it.name() == Ok("mixed")).count();
        same(
            "a section of constants and data",
            (count, image.section("mixed")?.access),
            (1, Write),
        )?;
    }
    Ok(())
}

pub fn refuse(bench: &mut Bench) -> Result<()> {
    let options = bench.executable();
    for &(header, fate) in table(bench.format) {
        let mut draft = Draft::program(bench.target);
        let section = draft.section(header, 8, &[1; 16]);
        match fate {
            Refused(words) => {
                let words = ["0.o", header.0, words];
                refuses(&objects(&[&draft]), &options, Code::LinkUnsupported, &words)?;
            }
            Dropped => {
                draft.symbol("inside", Scope::Local, Place::In(section, 0));
                draft.use_all(&["inside"]);
                let words = ["'inside' is in a section that is left out", "'roots' in 0.o"];
                refuses(&objects(&[&draft]), &options, Code::LinkUndefined, &words)?;
            }
            _ => {}
        }
    }
    Ok(())
}
