//! DWARF 5 debug information: one compile unit, its functions and its line table.

use super::{Object, Owner, Reloc, RelocKind, SectionId, SectionKind, Target};
use crate::assembler::Assembler;
use esper_ir::{Code, Decl, Diagnostic, Linkage, Loc, Unit};
use gimli::constants::*;
use gimli::write::{
    Address, AttributeValue, DwarfUnit, EndianVec, FileId, LineProgram, LineString, Range,
    RangeList, RelocateWriter, Relocation, RelocationTarget, Sections,
};
use gimli::{Encoding, Format, LineEncoding, LittleEndian};

const ENCODING: Encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 5 };

pub struct Dwarf {
    dwarf: DwarfUnit,
    /// By source of the unit.
    files: Vec<FileId>,
    ranges: Vec<Range>,
}

/// A string in DWARF ends at its first zero.
fn text(name: &str) -> Vec<u8> {
    name.replace('\0', "\u{fffd}").into_bytes()
}

impl Dwarf {
    pub fn new(unit: &Unit) -> Dwarf {
        let sources = &unit.decls.sources;
        let main = sources.iter().find(|source| !source.is_ir_text).or(sources.first());
        let name = text(main.map_or(&unit.name, |source| &source.name));
        // The same on every machine; debuggers look for relative names where they are started.
        let folder = text(".");

        let (in_folder, named) =
            (LineString::String(folder.clone()), LineString::String(name.clone()));
        let mut lines =
            LineProgram::new(ENCODING, LineEncoding::default(), in_folder, None, named, None);
        let directory = lines.default_directory();
        let names = sources.iter().map(|source| LineString::String(text(&source.name)));
        let files = names.map(|name| lines.add_file(name, directory, None)).collect();

        let mut dwarf = DwarfUnit::new(ENCODING);
        dwarf.unit.line_program = lines;
        let root = dwarf.unit.get_mut(dwarf.unit.root());
        let producer = concat!("esper ", env!("CARGO_PKG_VERSION"));
        root.set(DW_AT_producer, AttributeValue::String(text(producer)));
        // Debuggers know how to call and name the functions of this language.
        root.set(DW_AT_language, AttributeValue::Language(DW_LANG_C99));
        root.set(DW_AT_name, AttributeValue::String(name));
        root.set(DW_AT_comp_dir, AttributeValue::String(folder));
        Dwarf { dwarf, files, ranges: Vec::new() }
    }

    /// Describes the finished function in `asm`, which starts at `loc` in the source.
    pub fn add(&mut self, decl: &Decl, loc: Loc, asm: &Assembler, section: SectionId, size: u32) {
        let begin = Address::Symbol { symbol: section.0 as usize, addend: 0 };
        self.ranges.push(Range::StartLength { begin, length: size.into() });
        let file =
            |loc: Loc| self.files.get(loc.source as usize).copied().filter(|_| loc.is_known());

        let unit = &mut self.dwarf.unit;
        let entry = unit.add(unit.root(), DW_TAG_subprogram);
        let entry = unit.get_mut(entry);
        entry.set(DW_AT_name, AttributeValue::String(text(decl.name())));
        entry.set(DW_AT_external, AttributeValue::Flag(decl.linkage != Linkage::Private));
        entry.set(DW_AT_low_pc, AttributeValue::Address(begin));
        entry.set(DW_AT_high_pc, AttributeValue::Udata(size.into()));
        let Some(declared_in) = file(loc) else { return };
        entry.set(DW_AT_decl_file, AttributeValue::FileIndex(Some(declared_in)));
        entry.set(DW_AT_decl_line, AttributeValue::Udata(loc.line.into()));

        let lines = &mut unit.line_program;
        lines.begin_sequence(Some(begin));
        let rows = asm.lines.iter().map(|&(mark, loc)| (asm.offset(mark), loc));
        for (index, (offset, loc)) in [(0, loc)].into_iter().chain(rows).enumerate() {
            let row = lines.row();
            (row.address_offset, row.prologue_end) = (offset.into(), index == 1);
            (row.line, row.column) = (loc.line.into(), loc.column.into());
            row.file = file(loc).unwrap_or(declared_in);
            lines.generate_row();
        }
        lines.end_sequence(size.into());
    }

    pub fn finish(mut self, object: &mut Object) -> Result<(), Diagnostic> {
        if self.ranges.is_empty() {
            return Ok(());
        }
        let unit = &mut self.dwarf.unit;
        let ranges = unit.ranges.add(RangeList(self.ranges));
        let root = unit.get_mut(unit.root());
        root.set(DW_AT_low_pc, AttributeValue::Address(Address::Constant(0)));
        root.set(DW_AT_ranges, AttributeValue::RangeListRef(ranges));

        let mut sections = Sections::new(Written(EndianVec::new(LittleEndian), Vec::new()));
        let mut filled = Vec::new();
        self.dwarf
            .write(&mut sections)
            .and_then(|()| {
                sections.for_each(|id, written| {
                    filled.extend((!written.0.slice().is_empty()).then_some((id, written)));
                    Ok(())
                })
            })
            .map_err(|error| {
                Code::CodegenLimit.says(format!("cannot write debug information: {error}"))
            })?;

        let first = object.sections.len();
        for &(id, Written(bytes, relocations)) in &filled {
            object.bytes.extend_from_slice(bytes.slice());
            object.relocs.extend(relocations.iter().map(|relocation| {
                let section = match relocation.target {
                    RelocationTarget::Symbol(code) => code,
                    RelocationTarget::Section(id) => {
                        first + filled.iter().take_while(|other| other.0 != id).count()
                    }
                };
                Reloc {
                    offset: relocation.offset as u32,
                    kind: if relocation.size == 8 {
                        RelocKind::Absolute64
                    } else {
                        RelocKind::Absolute32
                    },
                    target: Target::Section(SectionId(section as u32)),
                    addend: relocation.addend,
                }
            }));
            object.close(SectionKind::Debug(id), Owner::Unit, 1);
        }
        Ok(())
    }
}

#[derive(Clone)]
struct Written(EndianVec<LittleEndian>, Vec<Relocation>);

impl RelocateWriter for Written {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.0
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.0
    }

    fn relocate(&mut self, relocation: Relocation) {
        self.1.push(relocation);
    }
}
