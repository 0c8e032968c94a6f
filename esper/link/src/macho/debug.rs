//! Where a debugger finds the DWARF.
//!
//! Apple's linker leaves it in the objects, and writes a map that says where their functions went.
//! An object that `esper compile` made is no file, so its DWARF goes into the image, where lldb
//! looks too. That works for one object only: its sections point into each other without relocations.

use crate::live::Live;
use crate::program::{Class, Definition, FileId, Program};
use esper_ir::entity::EntitySet;
use gimli::{EndianSlice, LittleEndian, SectionId};
use std::path::PathBuf;

#[derive(Default)]
pub struct Debug {
    pub is_embedded: bool,
    /// The objects of the map, each with the path of its source.
    pub mapped: Vec<(FileId, PathBuf)>,
}

/// The sections of one object.
type Sections<'a> = Vec<(&'a [u8], &'a [u8])>;

impl Debug {
    pub fn new(program: &Program, live: &Live) -> Debug {
        let mut files: Vec<(FileId, Sections)> = Vec::new();
        for (_, atom) in live.atoms_of(program).filter(|(_, atom)| atom.class == Class::Debug) {
            if files.last().is_none_or(|last| last.0 != atom.file) {
                files.push((atom.file, Vec::new()));
            }
            files.last_mut().unwrap().1.push((atom.name, atom.bytes));
        }
        if let [(file, _)] = files[..]
            && has_lines_by_function(program, file)
        {
            return Debug { is_embedded: true, mapped: Vec::new() };
        }
        let mapped = files.iter().filter_map(|(file, sections)| Some((*file, source(sections)?)));
        Debug { is_embedded: false, mapped: mapped.collect() }
    }
}

/// Whether the line table stays right when functions move. clang's runs on from one to the next.
fn has_lines_by_function(program: &Program, file: FileId) -> bool {
    let atoms = || program.atoms.iter().filter(|(_, atom)| atom.file == file);
    let mut placed = EntitySet::new();
    for (_, lines) in atoms().filter(|(_, atom)| atom.name == b"__debug_line") {
        for reference in program.references_of(lines) {
            if let Definition::Atom(atom, _) = program.symbols[reference.symbol].definition {
                placed.insert(atom);
            }
        }
    }
    atoms().all(|(id, atom)| atom.class != Class::Code || atom.size == 0 || placed.contains(id))
}

fn source(sections: &Sections) -> Option<PathBuf> {
    // A name starts with two underscores in place of the dot, and is cut to 16 bytes.
    let section = |id: SectionId| {
        let is_it =
            |name: &[u8]| name.iter().skip(2).eq(id.name().as_bytes().iter().skip(1).take(14));
        let bytes = sections.iter().find(|it| is_it(it.0)).map_or(&[][..], |it| it.1);
        Ok::<_, ()>(EndianSlice::new(bytes, LittleEndian))
    };
    let dwarf = gimli::Dwarf::load(section).ok()?;
    let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
    let path = [unit.comp_dir, unit.name]
        .into_iter()
        .flatten()
        .map(|it| it.to_string_lossy().into_owned());
    Some(path.collect())
}
