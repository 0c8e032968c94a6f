//! `__unwind_info`, the index that the unwinder searches by address, as `compact_unwind_encoding.h`
//! defines it. An entry holds for all code up to the next.

use super::frames::{ENCODING_FIELD, PADS_FIELD, PERSONALITY_FIELD};
use super::layout::Part;
use super::object::FRAMES;
use super::output::Linker;
use super::plan::{Numbered, Spot};
use crate::bytes::{Put, at};
use crate::live::Live;
use crate::program::{Atom, AtomId, Class, Program, Reference};
use crate::resolve::unsupported;
use esper_ir::Diagnostic;

const HEADER_SIZE: usize = 28;
const INDEX_ENTRY_SIZE: usize = 12;
const PAGE_HEADER_SIZE: usize = 8;
const ENTRY_SIZE: usize = 8;
const ENTRIES_PER_PAGE: usize = (4096 - PAGE_HEADER_SIZE) / ENTRY_SIZE;
const REGULAR_PAGE: u32 = 2;

const HAS_PADS: u32 = 1 << 30;
const PERSONALITY_SHIFT: u32 = 28;
const PERSONALITY_LIMIT: usize = 3;
/// Past this, the unwinder is given no hint, and searches `__eh_frame` itself.
const HINT_LIMIT: u64 = 1 << 24;

#[derive(Default)]
pub struct Table {
    /// Records, and code that has none, which must not pass for the function before it.
    entries: Vec<AtomId>,
    personalities: Numbered,
    pads: usize,
}

fn field<'p>(program: &'p Program, record: &Atom, offset: u32) -> Option<&'p Reference> {
    let is_compact = record.class == Class::Unwind && record.name != FRAMES;
    is_compact.then(|| program.references_of(record).iter().find(|it| it.offset == offset))?
}

impl Table {
    pub fn new(program: &Program, live: &Live) -> Result<Table, Diagnostic> {
        let mut table = Table::default();
        for (id, atom) in live.atoms_of(program) {
            let is_bare =
                atom.class == Class::Code && atom.first_follower.is_none() && atom.size > 0;
            if is_bare || atom.class == Class::Unwind {
                table.entries.push(id);
                table.pads += usize::from(field(program, atom, PADS_FIELD).is_some());
                field(program, atom, PERSONALITY_FIELD)
                    .map(|it| table.personalities.add(it.symbol));
            }
        }
        if table.personalities.symbols.len() > PERSONALITY_LIMIT {
            return Err(unsupported(format!(
                "using more than {PERSONALITY_LIMIT} personality routines"
            )));
        }
        Ok(table)
    }

    /// Where the index, the list of landing-pad tables and the pages start, and where these end.
    fn offsets(&self) -> [usize; 4] {
        let pages = self.entries.len().div_ceil(ENTRIES_PER_PAGE);
        let index = HEADER_SIZE + 4 * self.personalities.symbols.len();
        let pads = index + INDEX_ENTRY_SIZE * (pages + 1);
        let first_page = pads + ENTRY_SIZE * self.pads;
        [
            index,
            pads,
            first_page,
            first_page + PAGE_HEADER_SIZE * pages + ENTRY_SIZE * self.entries.len(),
        ]
    }

    pub fn size(&self) -> usize {
        if self.entries.is_empty() { 0 } else { self.offsets()[3] }
    }
}

/// Its addresses count from the start of the image.
struct Entry {
    function: u32,
    encoding: u32,
    pads: Option<u32>,
}

impl Linker<'_, '_> {
    fn in_image(&self, address: u64) -> u32 {
        address.wrapping_sub(self.layout.base) as u32
    }

    fn entry(&self, id: AtomId) -> Entry {
        let (program, atom) = (self.program, &self.program.atoms[id]);
        let target =
            |it: &Reference| self.in_image(self.address(it.symbol).wrapping_add_signed(it.addend));
        if atom.class == Class::Code {
            return Entry {
                function: self.in_image(self.layout.address(id)),
                encoding: 0,
                pads: None,
            };
        }
        let function = target(&program.references_of(atom)[0]);
        if atom.name == FRAMES {
            let hint =
                Some(self.layout.places.offset_of(id)).filter(|&it| it < HINT_LIMIT).unwrap_or(0);
            return Entry { function, encoding: self.machine.dwarf_mode | hint as u32, pads: None };
        }
        let personality = field(program, atom, PERSONALITY_FIELD);
        let personality =
            personality.map_or(0, |it| self.unwind.personalities.numbers[&it.symbol] + 1);
        let pads = field(program, atom, PADS_FIELD).map(target);
        let own =
            at(atom.bytes, ENCODING_FIELD).map_or(0, u32::from_le_bytes) % (1 << PERSONALITY_SHIFT);
        let encoding = own | personality << PERSONALITY_SHIFT | pads.map_or(0, |_| HAS_PADS);
        Entry { function, encoding, pads }
    }

    pub fn unwind_info(&self) -> Vec<u8> {
        let table = &self.unwind;
        let mut entries: Vec<Entry> = table.entries.iter().map(|&id| self.entry(id)).collect();
        entries.sort_by_key(|entry| entry.function);
        let pages = entries.chunks(ENTRIES_PER_PAGE);
        let [index, mut pads_at, mut page_at, size] = table.offsets();

        let mut out = Vec::with_capacity(size);
        // The version, and no common encodings.
        out.u32(1).u32(HEADER_SIZE as u32).u32(0);
        out.u32(HEADER_SIZE as u32).u32(table.personalities.symbols.len() as u32);
        out.u32(index as u32).u32(pages.len() as u32 + 1);
        for personality in &table.personalities.symbols {
            out.u32(self.in_image(self.spot(Spot::Slot(self.plan.slots.numbers[personality]))));
        }
        for page in pages.clone() {
            out.u32(page[0].function).u32(page_at as u32).u32(pads_at as u32);
            page_at += PAGE_HEADER_SIZE + ENTRY_SIZE * page.len();
            pads_at += ENTRY_SIZE * page.iter().filter(|entry| entry.pads.is_some()).count();
        }
        let code = self.layout.sections.iter().filter(|section| section.part == Part::Code);
        let end = code.map(|section| self.in_image(section.address + section.size)).max();
        out.u32(end.unwrap_or(0)).u32(0).u32(pads_at as u32);
        for entry in &entries {
            entry.pads.map(|pads| out.u32(entry.function).u32(pads));
        }
        for page in pages {
            out.u32(REGULAR_PAGE).u16(PAGE_HEADER_SIZE as u16).u16(page.len() as u16);
            page.iter().for_each(|entry| _ = out.u32(entry.function).u32(entry.encoding));
        }
        out
    }
}
