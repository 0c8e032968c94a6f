//! The unwind tables describe the functions that are linked, and keep what those need.

use super::draft::{Draft, PROGBITS, Place, Scope, Shelf, by_format, flags};
use super::image::Image;
use super::write::put;
use super::{Bench, build, objects, refuses, same};
use anyhow::{Context, Result, ensure};
use esper::ir::{Code, Format};
use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, Pointer, UnwindSection};
use std::collections::BTreeMap;

const HAS_PADS: u64 = 1 << 30;

/// Which tables describe a function. Only Mach-O has compact records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Bare,
    Full,
    Compact,
    Both,
    /// A compact record that leaves it to the full one.
    Referred,
}

#[derive(Debug)]
struct Function {
    name: String,
    symbol: usize,
    form: Form,
    /// What its records say, which is 0 for some.
    length: u64,
    is_used: bool,
    /// Whether another object has the definition that wins.
    is_replaced: bool,
    personality: Option<usize>,
    /// The symbol of its landing-pad table, or on Windows of its unwind codes.
    pads: Option<usize>,
    encoding: u64,
}

impl Function {
    fn is_described(&self) -> bool {
        self.is_used && !self.is_replaced && self.length > 0 && self.form != Form::Bare
    }

    fn is_compact(&self) -> bool {
        matches!(self.form, Form::Compact | Form::Both)
    }

    fn pads(&self, image: &Image) -> Result<Option<u64>> {
        self.pads.map(|_| image.address(&format!("pads_{}", self.name))).transpose()
    }
}

fn personality(number: usize) -> String {
    format!("personality{number}")
}

pub fn describe(bench: &mut Bench) -> Result<()> {
    let (format, mut draft) = (bench.format, Draft::program(bench.target));
    // Some fill more than a page of Mach-O's index.
    let (count, personalities) = match bench.rng.u8(..16) {
        0 if format == Format::MachO => (1200, 3),
        1 | 2 => (60, 4),
        _ => (bench.rng.usize(1..12), 3),
    };
    let (mut functions, mut others) = (Vec::new(), Draft::new(bench.target));
    for number in 0..personalities {
        others.add(Shelf::Code, &personality(number), &[0x90; 16]);
    }
    for index in 0..count {
        let (name, is_replaced) = (format!("f{index}"), bench.one_in(6));
        let symbol = draft.add(Shelf::Code, &name, &[0x90; 32]);
        let forms = [Form::Bare, Form::Full, Form::Full, Form::Compact, Form::Both, Form::Referred];
        let form = bench.pick(&forms[..by_format(format, 3, 3, 6)]);
        let personality =
            (format != Format::Coff && !bench.one_in(3)).then(|| bench.rng.usize(..personalities));
        let has_pads = format == Format::Coff || personality.is_some() && !bench.one_in(4);
        let pads = has_pads.then(|| draft.add(Shelf::Constant, &format!("pads_{name}"), &[1; 16]));
        if is_replaced {
            draft.symbols[symbol].scope = Scope::Weak;
            others.add(Shelf::Code, &name, &[0x90; 16]);
        }
        let length =
            if format != Format::Coff && bench.one_in(8) { 0 } else { bench.rng.u64(1..=32) };
        let (is_used, encoding) = (!bench.one_in(4), bench.rng.u64(1 << 24..3 << 24));
        functions.push(Function {
            name,
            symbol,
            form,
            length,
            is_used,
            is_replaced,
            personality,
            pads,
            encoding,
        });
    }
    // It has the address of whatever comes next.
    let empty = draft.add_in(Shelf::Code.header(format), "Lempty", &[]);
    draft.symbols[empty].scope = Scope::Local;
    draft.keep(empty);
    let used: Vec<&str> = functions.iter().filter(|it| it.is_used).map(|it| &*it.name).collect();
    draft.use_all(&used);
    // Records need not be in the order of their functions.
    bench.rng.shuffle(&mut functions);
    match format {
        Format::Coff => add_entries(bench, &mut draft, &functions),
        _ => add_full(bench, &mut draft, &functions),
    }
    if format == Format::MachO {
        add_compact(bench, &mut draft, &functions);
    }

    let (files, options) = (objects(&[&draft, &others]), bench.executable());
    let described = || functions.iter().filter(|it| it.is_described());
    let is_listed =
        |number| described().any(|it| it.is_compact() && it.personality == Some(number));
    if (0..4).all(is_listed) {
        return refuses(&files, &options, Code::LinkUnsupported, &["3 personality routines"])
            .map(drop);
    }
    let image = build(&files, &options)?;
    for it in &functions {
        let has_pads = image.symbols.contains_key(&format!("pads_{}", it.name));
        same(
            "whether a function's table is kept",
            has_pads,
            it.is_described() && it.pads.is_some(),
        )?;
    }
    for number in 0..personalities {
        let is_needed = described().any(|it| it.personality == Some(number));
        same(
            "whether a personality routine is kept",
            image.symbols.contains_key(&personality(number)),
            is_needed,
        )?;
    }
    match format {
        Format::Coff => check_entries(&image, described()),
        Format::Elf => check_full(&image, ".eh_frame", described()).map(drop),
        _ => {
            let records =
                check_full(&image, "__eh_frame", described().filter(|it| !it.is_compact()))?;
            check_compact(&image, &functions, &records, draft.is_arm())
        }
    }
}

/// A relocation names a definition or its section.
fn either(bench: &mut Bench, draft: &mut Draft, symbol: usize) -> usize {
    if bench.rng.bool() { symbol } else { draft.unnamed(symbol) }
}

fn add_entries(bench: &mut Bench, draft: &mut Draft, functions: &[Function]) {
    let described: Vec<_> = functions.iter().filter(|it| it.form != Form::Bare).collect();
    for part in described.chunks(3) {
        let name = bench.pick(&[".pdata", ".pdata$f", ".pdata.startup"]);
        let section = draft.section((name, 0, flags::PE_READ), 4, &vec![0; 12 * part.len()]);
        let table = draft.symbol("", Scope::Local, Place::Unnamed(section, 0));
        for (at, it) in (0..).step_by(12).zip(part) {
            let function = either(bench, draft, it.symbol);
            draft.refer(table, at, 3, function, 0);
            draft.refer(table, at + 4, 3, function, it.length as i64);
            draft.refer(table, at + 8, 3, it.pads.expect("each has unwind codes"), 0);
        }
        bench.rng.shuffle(&mut draft.sections[section].relocations);
    }
}

fn check_entries<'a>(image: &Image, functions: impl Iterator<Item = &'a Function>) -> Result<()> {
    let mut expected = Vec::new();
    for it in functions {
        let start = image.address(&it.name)?;
        expected.push([start, start + it.length, it.pads(image)?.unwrap_or_default()]);
    }
    expected.sort();
    let entry =
        |table: &super::image::Section, at| [0, 4, 8].map(|it| image.base + table.read(at + it, 4));
    let found = image
        .section(".pdata")
        .map(|it| (0..it.size).step_by(12).map(|at| entry(it, at)).collect());
    same("the table of functions", found.unwrap_or_default(), expected)
}

/// Adds DWARF's table, with a common record for each personality routine.
fn add_full(bench: &mut Bench, draft: &mut Draft, functions: &[Function]) {
    let is_elf = bench.format == Format::Elf;
    let header = if is_elf {
        (".eh_frame", PROGBITS, flags::A)
    } else {
        ("__TEXT,__eh_frame", 0xb, 0x6800_0000)
    };
    let table = draft.add_in(header, ".Lfull", &[]);
    draft.symbols[table].scope = Scope::Local;
    let (mut out, mut commons) = (Vec::new(), BTreeMap::new());
    let align = bench.pick(&[1, 4]);
    let finish = |out: &mut Vec<u8>, start: usize| {
        out.resize(out.len().next_multiple_of(align), 0);
        let length = out.len() - start - 4;
        super::write::store(out, start as u64, 4, length as i64);
    };
    for it in functions.iter().filter(|it| !matches!(it.form, Form::Bare | Form::Compact)) {
        let (common, width, pads_width) = *commons.entry(it.personality).or_insert_with(|| {
            let [(own, width), (pads, pads_width)] =
                [(); 2].map(|()| bench.pick(&[(0x1b, 4), (0x1c, 8), (0x10, 8)]));
            let start = out.len();
            out.extend([0, 0, 0, 0, 0, 0, 0, 0, 1]);
            match it.personality {
                // Its pointer ends the record in some, with nothing to spare.
                Some(number) => {
                    let (encoding, is_last) = (if is_elf { 0x1b } else { 0x9b }, bench.rng.bool());
                    let [letters, before, after]: [&[u8]; 3] = match is_last {
                        true => [b"zLRP\0\x01\x78\x10\x07", &[pads, own, encoding], &[]],
                        false => [b"zPLR\0\x01\x78\x10\x07", &[encoding], &[pads, own]],
                    };
                    out.extend([letters, before].concat());
                    let symbol = draft.named(&personality(number));
                    let got = if draft.is_arm() { (0x75, 0) } else { (0x45, 4) };
                    let (kind, addend) = if is_elf { (draft.near(), 0) } else { got };
                    draft.refer(table, out.len() as u64, kind, symbol, addend);
                    out.extend([&[0; 4], after].concat());
                }
                None => out.extend(b"zR\0\x01\x78\x10\x01".iter().chain(&[own])),
            }
            finish(&mut out, start);
            (start, width, pads_width)
        });
        if bench.one_in(8) {
            out.extend([0; 4]);
        }
        let start = out.len();
        put(&mut out, &[(4, 0), (4, (start + 4 - common) as u64)]);
        point(bench, draft, table, &mut out, width, it.symbol);
        put(&mut out, &[(width, it.length), (1, it.personality.map_or(0, |_| pads_width as u64))]);
        match (it.personality, it.pads) {
            (Some(_), Some(pads)) => point(bench, draft, table, &mut out, pads_width, pads),
            (Some(_), None) => put(&mut out, &[(pads_width, 0)]),
            _ => {}
        }
        finish(&mut out, start);
    }
    let section = draft.section_of(table);
    (section.size, section.bytes) = (out.len() as u64, out);
}

/// Appends the distance to `symbol`, in one of the ways that assemblers have.
fn point(
    bench: &mut Bench,
    draft: &mut Draft,
    table: usize,
    out: &mut Vec<u8>,
    width: usize,
    symbol: usize,
) {
    let (at, is_arm, mut stored) = (out.len() as u64, draft.is_arm(), 0);
    let length = if width == 4 { 0x04 } else { 0x06 };
    if bench.format == Format::Elf {
        let kind = if width == 4 {
            draft.near()
        } else if is_arm {
            260
        } else {
            24
        };
        let symbol = either(bench, draft, symbol);
        draft.refer(table, at, kind, symbol, 0);
    } else if bench.rng.bool() {
        draft.refer(table, at, length | if is_arm { 0x10 } else { 0x50 }, table, 0);
        draft.refer(table, at, length, symbol, -(at as i64));
    } else {
        let (section, offset) = draft.place(symbol);
        stored = (draft.address(section) + offset)
            .wrapping_sub(draft.address(draft.place(table).0) + at);
    }
    put(out, &[(width, stored)]);
}

/// Gives the offset of each function's record.
fn check_full<'a>(
    image: &Image,
    name: &str,
    functions: impl Iterator<Item = &'a Function>,
) -> Result<BTreeMap<u64, u64>> {
    let (mut expected, mut found, mut records) = (Vec::new(), Vec::new(), BTreeMap::new());
    for it in functions {
        let routine = it.personality.map(|it| image.address(&personality(it))).transpose()?;
        expected.push((image.address(&it.name)?, it.length, routine, it.pads(image)?));
    }
    if let Ok(section) = image.section(name) {
        ensure!(section.align >= 8, "the unwind table is not aligned");
        let frames = EhFrame::new(&section.bytes, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.address);
        let mut entries = frames.entries(&bases);
        while let Some(entry) = entries.next()? {
            let CieOrFde::Fde(entry) = entry else { continue };
            let entry = entry.parse(EhFrame::cie_from_offset)?;
            let follow = |pointer| match pointer {
                Pointer::Direct(address) => Ok(address),
                Pointer::Indirect(slot) => image.read(slot, 8),
            };
            // A distance of 0 stands for none.
            let pads = entry.lsda().map(follow).transpose()?;
            let pads = pads.filter(|it| it.wrapping_sub(section.address) >= section.size);
            let routine = entry.personality().map(follow).transpose()?;
            found.push((entry.initial_address(), entry.len(), routine, pads));
            records.insert(entry.initial_address(), entry.offset() as u64);
        }
    }
    expected.sort();
    found.sort();
    same("the unwind table", found, expected).map(|()| records)
}

fn dwarf_mode(is_arm: bool) -> u64 {
    if is_arm { 3 << 24 } else { 4 << 24 }
}

fn add_compact(bench: &mut Bench, draft: &mut Draft, functions: &[Function]) {
    let table = draft.add_in(("__LD,__compact_unwind", 0, 0x200_0000), "Lcompact", &[]);
    let (mut out, pointer) = (Vec::new(), draft.pointer());
    draft.symbols[table].scope = Scope::Local;
    for it in functions.iter().filter(|it| !matches!(it.form, Form::Bare | Form::Full)) {
        let (at, function) = (out.len() as u64, either(bench, draft, it.symbol));
        draft.refer(table, at, pointer, function, 0);
        if let Some(number) = it.personality {
            let routine = draft.named(&personality(number));
            draft.refer(table, at + 16, pointer, routine, 0);
        }
        if let Some(pads) = it.pads {
            let pads = either(bench, draft, pads);
            draft.refer(table, at + 24, pointer, pads, 0);
        }
        let mode = if it.is_compact() { it.encoding } else { dwarf_mode(draft.is_arm()) };
        let encoding = mode | it.pads.map_or(0, |_| HAS_PADS);
        put(&mut out, &[(8, 0), (4, it.length), (4, encoding), (8, 0), (8, 0)]);
    }
    let section = draft.section_of(table);
    (section.size, section.bytes) = (out.len() as u64, out);
}

/// The inspection has found the pages in order, so this only reads their rows.
fn check_compact(
    image: &Image,
    functions: &[Function],
    records: &BTreeMap<u64, u64>,
    is_arm: bool,
) -> Result<()> {
    let section = image.section("__unwind_info")?;
    let word = |at: u64| section.read(at, 4);
    let pairs = |start: u64, end: u64| {
        (start..end).step_by(8).map(|at| (image.base + word(at), word(at + 4)))
    };
    let (index, last) = (word(20), word(20) + 12 * (word(24) - 1));
    let pads: BTreeMap<u64, u64> = pairs(word(index + 8), word(last + 8)).collect();
    let mut rows = BTreeMap::new();
    for page in (index..last).step_by(12).map(|entry| word(entry + 4)) {
        for (function, encoding) in pairs(page + 8, page + 8 + 8 * section.read(page + 6, 2)) {
            ensure!(rows.insert(function, encoding).is_none(), "a function has two rows");
        }
    }
    for it in functions.iter().filter(|it| it.is_used) {
        let start = image.address(&it.name)?;
        let row = *rows.get(&start).context("a function has no row")?;
        let slot =
            (row >> 28 & 3).checked_sub(1).map(|number| image.base + word(word(12) + 4 * number));
        let routine = slot.map(|slot| image.read(slot, 8)).transpose()?;
        let expected = match it.is_described() {
            false => (0, None, None),
            true if !it.is_compact() => (dwarf_mode(is_arm) | records[&start], None, None),
            true => {
                let routine =
                    it.personality.map(|it| image.address(&personality(it))).transpose()?;
                (it.encoding | it.pads.map_or(0, |_| HAS_PADS), routine, it.pads(image)?)
            }
        };
        same(
            "a row",
            (row & !(3 << 28), routine, pads.get(&start).map(|it| image.base + it)),
            expected,
        )?;
    }
    Ok(())
}
