//! The sections of an output, and where each atom is in them.

use crate::program::{Atom, AtomId, Program};
use esper_ir::entity::SecondaryMap;
use esper_ir::{Code, Diagnostic};

const MEMORY_LIMIT: u64 = 1 << 40;
const FILE_LIMIT: u64 = 2 << 30;
const SPAN_LIMIT: u64 = (2 << 30) - (1 << 20);
const OFFSET_BITS: u32 = 48;

/// `Part` says what it is in its format. One without atoms is filled by the linker itself.
pub struct Section<'a, Part> {
    pub name: &'a [u8],
    pub part: Part,
    pub atoms: Vec<AtomId>,
    pub size: u64,
    pub align: u64,
    pub address: u64,
    /// In the file.
    pub offset: u64,
}

impl<'a, Part> Section<'a, Part> {
    pub fn new(name: &'a [u8], part: Part) -> Self {
        Section { name, part, atoms: Vec::new(), size: 0, align: 1, address: 0, offset: 0 }
    }

    /// Copies each atom into `file`, and has `relocate` finish it.
    pub fn write_atoms(
        &self,
        program: &Program,
        places: &Places,
        file: &mut [u8],
        mut relocate: impl FnMut(AtomId, &Atom, &mut [u8]),
    ) {
        for &id in &self.atoms {
            let atom = &program.atoms[id];
            let start = (self.offset + places.offset_of(id)) as usize;
            let bytes = &mut file[start..][..atom.bytes.len()];
            bytes.copy_from_slice(atom.bytes);
            relocate(id, atom, bytes);
        }
    }

    pub fn bytes_in<'f>(&self, file: &'f mut [u8]) -> &'f mut [u8] {
        &mut file[self.offset as usize..][..self.size as usize]
    }
}

#[derive(Default)]
pub struct Places {
    /// Of each live atom: the index of its section, above its offset there.
    places: SecondaryMap<AtomId, u64>,
    total: u64,
}

impl Places {
    pub fn new(program: &Program) -> Places {
        let mut places = Places::default();
        places.places.resize(program.atoms.len());
        places
    }

    /// Lines up the atoms of the section at `index`, which gives it its size and alignment.
    pub fn fill<Part>(
        &mut self,
        program: &Program,
        index: usize,
        section: &mut Section<Part>,
    ) -> Result<(), Diagnostic> {
        for &id in &section.atoms {
            let Atom { size, align, .. } = program.atoms[id];
            self.total = self.total.saturating_add(size).saturating_add(align.into());
            if self.total > MEMORY_LIMIT {
                let place = program.describe(id, 0);
                let message = format!("with {place} the image exceeds {MEMORY_LIMIT} bytes");
                return Err(Code::LinkOutOfRange.says(message));
            }
            let offset = section.size.next_multiple_of(align.into());
            self.set(id, index, offset);
            section.size = offset + size;
            section.align = section.align.max(align.into());
        }
        Ok(())
    }

    #[inline]
    pub fn set(&mut self, atom: AtomId, section: usize, offset: u64) {
        self.places[atom] = (section as u64) << OFFSET_BITS | offset;
    }

    #[inline]
    pub fn section_of(&self, atom: AtomId) -> usize {
        (self.places[atom] >> OFFSET_BITS) as usize
    }

    #[inline]
    pub fn offset_of(&self, atom: AtomId) -> u64 {
        self.places[atom] % (1 << OFFSET_BITS)
    }

    #[inline]
    pub fn address<Part>(&self, sections: &[Section<Part>], atom: AtomId) -> u64 {
        sections[self.section_of(atom)].address + self.offset_of(atom)
    }
}

pub fn check_count(sections: usize, limit: usize) -> Result<(), Diagnostic> {
    if sections > limit {
        let message = format!("the output would have more than {limit} sections");
        return Err(Code::LinkUnsupported.says(message));
    }
    Ok(())
}

pub fn check_file_size(size: u64) -> Result<(), Diagnostic> {
    if size > FILE_LIMIT {
        let message = format!("the output would take {size} bytes; the limit is {FILE_LIMIT}");
        return Err(Code::LinkOutOfRange.says(message));
    }
    Ok(())
}

/// For formats in which a signed offset of 32 bits must reach across the image.
pub fn check_span(size: u64) -> Result<(), Diagnostic> {
    if size > SPAN_LIMIT {
        let message = format!("the image would take {size} bytes; the limit is {SPAN_LIMIT}");
        return Err(Code::LinkOutOfRange.says(message));
    }
    Ok(())
}
