//! Writes the file: headers, sections, the symbol table, and the table of sections.

use super::dynamic::Entry;
use super::frames;
use super::layout::{Access, HEADER_SIZE, Part, SEGMENT_SIZE, Section};
use super::plan::Spot;
use super::relocate::Linker;
use super::symbols::{self, SYMBOL_SIZE};
use crate::bytes::{Put, Strings};
use crate::program::Class;
use crate::sections::check_file_size;
use esper_ir::{Code, Diagnostic, Diagnostics};
use object::elf::{self, SectionType};

const SECTION_HEADER_SIZE: u64 = 64;

#[derive(Default)]
struct SectionHeader {
    name: u32,
    kind: SectionType,
    flags: u64,
    address: u64,
    offset: u64,
    size: u64,
    link: u32,
    info: u32,
    align: u64,
    entry_size: u64,
}

pub fn write(linker: &Linker) -> Result<Vec<u8>, Diagnostics> {
    let layout = &linker.layout;
    let table = symbols::Table::new(linker);
    let (headers, names) = list_sections(linker, &table);
    let last = &headers[headers.len() - 1];
    let headers_at = (last.offset + last.size).next_multiple_of(8);
    let size = headers_at + SECTION_HEADER_SIZE * headers.len() as u64;
    check_file_size(size)?;

    let mut out = Vec::with_capacity(size as usize);
    put_file_headers(&mut out, linker, headers_at, headers.len() as u16);
    out.resize(layout.file_size.next_multiple_of(8) as usize, 0);
    let mut errors = Diagnostics::default();
    for section in layout.sections.iter().filter(|section| section.file_size() > 0) {
        if section.atoms.is_empty() {
            section.bytes_in(&mut out).copy_from_slice(&table_contents(linker, section)?);
        } else if section.part == Part::Code {
            section.bytes_in(&mut out).fill(linker.machine.filler);
        }
        section.write_atoms(linker.program, &layout.places, &mut out, |id, atom, bytes| {
            linker.relocate(id, atom, bytes, &mut errors);
        });
    }
    table.write(linker, &mut out);
    out.put(&names.0).resize(headers_at as usize, 0);
    for it in headers {
        out.u32(it.name).u32(it.kind.0).u64(it.flags).u64(it.address).u64(it.offset).u64(it.size);
        out.u32(it.link).u32(it.info).u64(it.align).u64(it.entry_size);
    }
    errors.or(out)
}

/// The sections of the layout, then the symbols, their names, and the names of the sections.
fn list_sections(linker: &Linker, table: &symbols::Table) -> (Vec<SectionHeader>, Strings) {
    let layout = &linker.layout;
    let mut names = Strings::default();
    let mut headers = vec![SectionHeader::default()];
    headers.extend(layout.sections.iter().map(|it| section_header(linker, it, names.add(it.name))));
    let symbols = SectionHeader {
        name: names.add(b".symtab"),
        kind: elf::SHT_SYMTAB,
        offset: layout.file_size.next_multiple_of(8),
        size: table.size(),
        link: headers.len() as u32 + 1,
        info: table.first_global(),
        align: 8,
        entry_size: SYMBOL_SIZE,
        ..SectionHeader::default()
    };
    let strings_after = |before: &SectionHeader, name, size| {
        let (kind, offset) = (elf::SHT_STRTAB, before.offset + before.size);
        SectionHeader { name, kind, offset, size, align: 1, ..SectionHeader::default() }
    };
    let symbol_names = strings_after(&symbols, names.add(b".strtab"), table.names_size);
    let section_names = strings_after(&symbol_names, names.add(b".shstrtab"), names.0.len() as u64);
    headers.extend([symbols, symbol_names, section_names]);
    (headers, names)
}

/// The contents of a section that the linker itself fills.
fn table_contents(linker: &Linker, section: &Section) -> Result<Vec<u8>, Diagnostic> {
    let Linker { program, plan, dynamic, layout, machine, .. } = linker;
    let mut out = Vec::with_capacity(section.size as usize);
    match section.part {
        Part::Interpreter => out.put(machine.interpreter.as_bytes()).push(0),
        Part::Hash => out.extend(&dynamic.hash),
        Part::DynamicSymbols => out = symbols::for_loader(linker),
        Part::DynamicStrings => out.extend(&dynamic.strings),
        Part::Versions => out.extend(&dynamic.versions),
        Part::NeededVersions => out.extend(&dynamic.needed_versions),
        Part::Plt => out = plt(linker)?,
        Part::Fixups | Part::StaticFixups => {
            for fixup in &plan.fixups {
                let symbol = fixup.symbol.map_or(0, |symbol| dynamic.index_of(symbol));
                out.u64(linker.spot(fixup.spot)).u32(fixup.kind.0).u32(symbol);
                out.u64(linker.value(fixup.addend));
            }
        }
        Part::FrameIndex => {
            let table = &layout.sections[layout.index(Part::Frames).expect("an index has a table")];
            let records =
                table.atoms.iter().filter(|&&id| program.atoms[id].class == Class::Unwind);
            let entries =
                records.map(|&id| (linker.described_by(&program.atoms[id]), layout.address(id)));
            out = frames::index(section.address, table.address, entries.collect());
        }
        Part::Dynamic => {
            for &(tag, entry) in &dynamic.entries {
                out.u64(tag.0 as u64).u64(match entry {
                    Entry::Number(number) => number,
                    Entry::Start(part) => layout.start(part),
                    Entry::Size(part) => {
                        layout.index(part).map_or(0, |it| layout.sections[it].size)
                    }
                    Entry::Symbol(symbol) => linker.address(symbol),
                });
            }
        }
        Part::Got => {
            out.extend(plan.got.iter().flat_map(|&word| linker.value(word).to_le_bytes()));
            out.resize(section.size as usize, 0);
        }
        _ => unreachable!("other sections are made of atoms"),
    }
    Ok(out)
}

fn plt(linker: &Linker) -> Result<Vec<u8>, Diagnostic> {
    let (code, relocations) = linker.machine.plt_entry;
    let mut out = code.repeat(linker.plan.plt.len());
    for (index, (entry, &word)) in out.chunks_mut(code.len()).zip(&linker.plan.plt).enumerate() {
        for &(offset, kind, addend) in relocations {
            let rule = (linker.machine.rule)(kind).expect("a PLT uses known relocations");
            let slot = linker.spot(Spot::Got(word)).wrapping_add_signed(addend);
            let here = linker.entry_address(index as u32) + offset as u64;
            let written = rule.field.write(&mut entry[offset..], linker.measure(rule, slot, here));
            written.map_err(|_| Code::LinkOutOfRange.says("the PLT cannot reach the GOT"))?;
        }
    }
    Ok(out)
}

fn put_file_headers(out: &mut Vec<u8>, linker: &Linker, sections_at: u64, sections: u16) {
    const IDENTITY: [u8; 16] = *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0";
    let kind = if linker.plan.image.moves() { elf::ET_DYN } else { elf::ET_EXEC };
    let entry = linker.live.entry.map_or(0, |entry| linker.address(entry));
    let segments = &linker.layout.segments;
    out.put(&IDENTITY).u16(kind.0).u16(linker.machine.number.0).u32(1);
    out.u64(entry).u64(HEADER_SIZE).u64(sections_at).u32(0).u16(HEADER_SIZE as u16);
    out.u16(SEGMENT_SIZE as u16).u16(segments.len() as u16);
    out.u16(SECTION_HEADER_SIZE as u16).u16(sections).u16(sections - 1);
    for it in segments {
        out.u32(it.kind.0).u32(it.flags).u64(it.offset).u64(it.address).u64(it.address);
        out.u64(it.file_size).u64(it.size).u64(it.align);
    }
}

fn section_header(linker: &Linker, section: &Section, name: u32) -> SectionHeader {
    let Section { part, address, offset, size, align, .. } = *section;
    let number = |part| linker.layout.index(part).map_or(0, |index| index as u32 + 1);
    let (link, info) = match part {
        Part::Hash | Part::Versions | Part::Fixups => (number(Part::DynamicSymbols), 0),
        Part::DynamicSymbols => (number(Part::DynamicStrings), 1),
        Part::NeededVersions => (number(Part::DynamicStrings), linker.dynamic.versioned_libraries),
        Part::Dynamic => (number(Part::DynamicStrings), 0),
        _ => (0, 0),
    };
    let loaded = elf::SHF_ALLOC.0 | if part.is_thread_local() { elf::SHF_TLS.0 } else { 0 };
    let flags = match part.access() {
        Access::Unloaded => 0,
        Access::Read => loaded,
        Access::Relocate if linker.plan.is_final => loaded,
        Access::Execute => loaded | elf::SHF_EXECINSTR.0,
        Access::Relocate | Access::Write => loaded | elf::SHF_WRITE.0,
    };
    let (kind, entry_size) = (part.kind(), part.entry_size());
    SectionHeader { name, kind, flags, address, offset, size, link, info, align, entry_size }
}
