//! Gathers live atoms into parts and parts into the image's sections, and gives each an address.
//! Addresses count from the start of the image.

use super::object::{family, is_usual};
use super::plan::Plan;
use super::{headers, tables};
use crate::Kind;
use crate::live::Live;
use crate::program::{AtomId, Class, Program, text};
use crate::resolve::unsupported;
use crate::sections::{self, Places};
use esper_ir::Diagnostic;
use object::pe;
use rustc_hash::FxHashMap;

pub const PAGE: u64 = 4 << 10;
pub const SECTOR: u64 = 512;
/// What the loader takes.
const SECTION_LIMIT: usize = 96;

/// In order. Neighbours of one name share a section of the image.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Code,
    Thunks,
    ReadOnly,
    Constructors,
    Destructors,
    Exports,
    Imports,
    Slots,
    Data,
    Zero,
    Functions,
    /// A section with a name of its own.
    NamedCode,
    NamedReadOnly,
    NamedData,
    BaseRelocations,
    Debug,
}

impl Part {
    fn name(self) -> &'static [u8] {
        match self {
            Part::Code | Part::Thunks => b".text",
            Part::Data | Part::Zero => b".data",
            Part::Functions => b".pdata",
            Part::BaseRelocations => b".reloc",
            _ => b".rdata",
        }
    }

    pub fn is_code(self) -> bool {
        matches!(self, Part::Code | Part::Thunks | Part::NamedCode)
    }

    fn flags(self) -> pe::SectionFlags {
        let data = pe::IMAGE_SCN_CNT_INITIALIZED_DATA;
        pe::IMAGE_SCN_MEM_READ
            | match self {
                _ if self.is_code() => pe::IMAGE_SCN_CNT_CODE | pe::IMAGE_SCN_MEM_EXECUTE,
                Part::Data | Part::Zero | Part::NamedData => data | pe::IMAGE_SCN_MEM_WRITE,
                Part::BaseRelocations | Part::Debug => data | pe::IMAGE_SCN_MEM_DISCARDABLE,
                _ => data,
            }
    }
}

pub type Piece<'a> = sections::Section<'a, Part>;

/// A section of the image.
pub struct Section<'a> {
    pub name: &'a [u8],
    pub flags: pe::SectionFlags,
    pub address: u64,
    pub size: u64,
    pub offset: u64,
    pub file_size: u64,
}

#[derive(Default)]
pub struct Layout<'a> {
    /// Where the image would like to be loaded.
    pub base: u64,
    pub pieces: Vec<Piece<'a>>,
    pub places: Places,
    pub sections: Vec<Section<'a>>,
    /// For each piece, the index of its section.
    section_of: Vec<usize>,
    pub base_relocations: Vec<u8>,
    pub headers_size: u64,
    pub image_size: u64,
    pub file_size: u64,
}

impl<'a> Layout<'a> {
    pub fn new(
        program: &Program<'a>,
        live: &Live,
        plan: &Plan,
        kind: Kind,
    ) -> Result<Layout<'a>, Diagnostic> {
        let mut pieces = gather(program, live, plan)?;
        for (part, size) in [
            (Part::Thunks, plan.thunks.len() * tables::THUNK_SIZE),
            (Part::Exports, tables::exports_size(program, plan)),
            (Part::Imports, tables::imports(program, plan, 0, 0).0.len()),
            (Part::Slots, (plan.slots.len() + plan.dlls.len()) * 8),
            // Its size follows from the addresses of what comes before.
            (Part::BaseRelocations, plan.addresses.len()),
        ] {
            if size > 0 {
                pieces.push(Piece { size: size as u64, align: 8, ..Piece::new(part.name(), part) });
            }
        }
        pieces.sort_by_key(|piece| piece.part);
        let count = pieces.chunk_by(share_section).count();
        sections::check_count(count, SECTION_LIMIT)?;

        let mut layout = Layout {
            base: if kind == Kind::Executable { 0x1_4000_0000 } else { 0x1_8000_0000 },
            headers_size: headers::size(count).next_multiple_of(SECTOR),
            places: Places::new(program),
            pieces,
            ..Layout::default()
        };
        layout.place_atoms(program, plan)?;
        layout.place_sections();
        if let Some(index) = layout.index(Part::BaseRelocations) {
            let address =
                |&(atom, offset): &(AtomId, u32)| (layout.address(atom) + u64::from(offset)) as u32;
            layout.base_relocations =
                tables::base_relocations(plan.addresses.iter().map(address).collect());
            layout.pieces[index].size = layout.base_relocations.len() as u64;
            layout.place_sections();
        }
        sections::check_span(layout.image_size)?;
        Ok(layout)
    }

    fn place_atoms(&mut self, program: &Program, plan: &Plan) -> Result<(), Diagnostic> {
        for (index, piece) in self.pieces.iter_mut().enumerate() {
            if matches!(piece.part, Part::Constructors | Part::Destructors)
                || piece.part > Part::Functions
            {
                piece.atoms.sort_by_key(|&atom| program.atoms[atom].name);
            }
            self.places.fill(program, index, piece)?;
        }
        if let Some(slots) = self.index(Part::Slots) {
            for (&pointer, import) in &plan.pointers {
                self.places.set(pointer, slots, u64::from(plan.slots[import]) * 8);
            }
        }
        Ok(())
    }

    /// The loader wants no gap between sections, and none that is empty.
    fn place_sections(&mut self) {
        (self.image_size, self.file_size) =
            (self.headers_size.next_multiple_of(PAGE), self.headers_size);
        self.sections.clear();
        self.section_of.clear();
        for pieces in self.pieces.chunk_by_mut(share_section) {
            let (address, offset) = (self.image_size, self.file_size);
            let (mut size, mut stored) = (0, 0);
            for piece in pieces.iter_mut() {
                piece.address = (address + size).next_multiple_of(piece.align);
                piece.offset = offset + (piece.address - address);
                size = piece.address - address + piece.size;
                if piece.part != Part::Zero {
                    stored = size;
                }
                self.section_of.push(self.sections.len());
            }
            let (name, flags, size) = (pieces[0].name, pieces[0].part.flags(), size.max(1));
            let file_size = stored.next_multiple_of(SECTOR);
            self.sections.push(Section { name, flags, address, size, offset, file_size });
            self.image_size += size.next_multiple_of(PAGE);
            self.file_size += file_size;
        }
    }

    fn index(&self, part: Part) -> Option<usize> {
        self.pieces.iter().position(|piece| piece.part == part)
    }

    /// The address and size of a part; zeroes if it is absent.
    pub fn span(&self, part: Part) -> (u64, u64) {
        self.index(part)
            .map_or((0, 0), |index| (self.pieces[index].address, self.pieces[index].size))
    }

    #[inline]
    pub fn address(&self, atom: AtomId) -> u64 {
        self.places.address(&self.pieces, atom)
    }

    /// The index in `sections`.
    #[inline]
    pub fn section_of(&self, atom: AtomId) -> usize {
        self.section_of[self.places.section_of(atom)]
    }
}

fn share_section(a: &Piece, b: &Piece) -> bool {
    a.name == b.name && a.part.flags() == b.part.flags()
}

fn gather<'a>(
    program: &Program<'a>,
    live: &Live,
    plan: &Plan,
) -> Result<Vec<Piece<'a>>, Diagnostic> {
    let mut pieces: Vec<Piece> = Vec::new();
    let mut usual = [None; Part::NamedCode as usize];
    let mut named = FxHashMap::default();
    for (id, atom) in live.atoms_of(program).filter(|(id, _)| !plan.pointers.contains_key(id)) {
        let name = family(atom.name);
        let is_named = !name.is_empty() && !is_usual(name);
        let part = match atom.class {
            Class::Debug => Part::Debug,
            Class::Unwind => Part::Functions,
            Class::Constructors => Part::Constructors,
            Class::Destructors => Part::Destructors,
            Class::Code if is_named => Part::NamedCode,
            Class::Code => Part::Code,
            Class::ReadOnly if is_named => Part::NamedReadOnly,
            Class::ReadOnly => Part::ReadOnly,
            _ if is_named => Part::NamedData,
            Class::Zero => Part::Zero,
            _ => Part::Data,
        };
        let mut add = |name| {
            pieces.push(Piece::new(name, part));
            pieces.len() - 1
        };
        let index = match usual.get_mut(part as usize) {
            Some(index) => *index.get_or_insert_with(|| add(part.name())),
            None => *named.entry((name, part == Part::Debug)).or_insert_with(|| add(name)),
        };
        let piece = &mut pieces[index];
        if piece.part.is_code() != part.is_code() {
            let file = &program.files[atom.file].name;
            return Err(unsupported(format!(
                "{file}: both code and data in section {}",
                text(name)
            )));
        }
        piece.part = piece.part.max(part);
        piece.atoms.push(id);
    }
    Ok(pieces)
}
