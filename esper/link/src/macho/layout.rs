//! Gathers live atoms into sections and sections into segments, and gives each an address.

use super::object::{COMPACT_FRAMES, THREAD_VARIABLES};
use super::plan::Plan;
use super::{Machine, commands, unwind};
use crate::live::Live;
use crate::program::{Atom, AtomId, Class, Program};
use crate::sections::{self, Places};
use esper_ir::Diagnostic;
use object::macho;

/// An executable starts above the 4 GiB that no pointer cut to 32 bits may reach.
const EXECUTABLE_BASE: u64 = 1 << 32;
/// A symbol names its section in one byte.
const SECTION_LIMIT: usize = 255;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Text,
    /// Written by the loader, then read-only.
    Constant,
    Data,
    Debug,
}

macro_rules! parts {
    ($($part:ident $name:literal $group:ident $kind:ident,)*) => {
        /// The sections of the output, in order. Those with no name here keep their objects'.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Part { $($part,)* }

        impl Part {
            fn name(self) -> &'static str { match self { $(Part::$part => $name,)* } }
            pub fn group(self) -> Group { match self { $(Part::$part => Group::$group,)* } }
            pub fn kind(self) -> macho::SectionType { match self { $(Part::$part => macho::$kind,)* } }
        }
    };
}

parts! {
    Code "" Text S_REGULAR,
    Stubs "__stubs" Text S_SYMBOL_STUBS,
    Strings "__cstring" Text S_CSTRING_LITERALS,
    ReadOnly "" Text S_REGULAR,
    UnwindIndex "__unwind_info" Text S_REGULAR,
    Frames "__eh_frame" Text S_COALESCED,
    Got "__got" Constant S_NON_LAZY_SYMBOL_POINTERS,
    Constructors "__mod_init_func" Constant S_MOD_INIT_FUNC_POINTERS,
    Destructors "__mod_term_func" Constant S_MOD_TERM_FUNC_POINTERS,
    Relocated "" Constant S_REGULAR,
    Data "" Data S_REGULAR,
    ThreadVariables "__thread_vars" Data S_THREAD_LOCAL_VARIABLES,
    ThreadData "__thread_data" Data S_THREAD_LOCAL_REGULAR,
    ThreadZero "__thread_bss" Data S_THREAD_LOCAL_ZEROFILL,
    Zero "__bss" Data S_ZEROFILL,
    Debug "" Debug S_REGULAR,
}

impl Part {
    fn of(atom: &Atom) -> Part {
        match atom.class {
            Class::Code => Part::Code,
            Class::ReadOnly if atom.name == b"__cstring" => Part::Strings,
            Class::ReadOnly => Part::ReadOnly,
            Class::UnwindCommon | Class::Unwind => Part::Frames,
            Class::EarlyConstructors | Class::Constructors => Part::Constructors,
            Class::Destructors => Part::Destructors,
            Class::Relocated => Part::Relocated,
            Class::Data if atom.name == THREAD_VARIABLES => Part::ThreadVariables,
            Class::Data => Part::Data,
            Class::ThreadData => Part::ThreadData,
            Class::ThreadZero => Part::ThreadZero,
            Class::Zero => Part::Zero,
            Class::Debug => Part::Debug,
        }
    }

    pub fn is_stored(self) -> bool {
        !matches!(self, Part::ThreadZero | Part::Zero)
    }
}

pub type Section<'a> = sections::Section<'a, Part>;

#[derive(Clone, Copy)]
pub struct Segment {
    pub group: Group,
    pub address: u64,
    pub size: u64,
    pub offset: u64,
    pub file_size: u64,
}

#[derive(Default)]
pub struct Layout<'a> {
    pub base: u64,
    pub sections: Vec<Section<'a>>,
    /// Without `__PAGEZERO` before them and `__LINKEDIT` after.
    pub segments: Vec<Segment>,
    pub places: Places,
    /// Where `__LINKEDIT` starts, in memory and in the file.
    pub end: u64,
    pub file_size: u64,
}

impl<'a> Layout<'a> {
    pub fn new(
        program: &Program<'a>,
        live: &Live,
        plan: &Plan,
        unwind: &unwind::Table,
        machine: &Machine,
    ) -> Result<Layout<'a>, Diagnostic> {
        let mut sections = gather(program, live, plan)?;
        for (part, align, size) in [
            (Part::Stubs, 4, plan.stubs.symbols.len() * machine.stub.0.len()),
            (Part::UnwindIndex, 4, unwind.size()),
            (Part::Got, 8, plan.slots.symbols.len() * 8),
        ] {
            if size > 0 {
                sections.push(Section {
                    size: size as u64,
                    align,
                    ..Section::new(part.name().as_bytes(), part)
                });
            }
        }
        sections::check_count(sections.len(), SECTION_LIMIT)?;
        sections.sort_by_key(|section| section.part);
        let mut places = Places::new(program);
        for (index, section) in sections.iter_mut().enumerate() {
            places.fill(program, index, section)?;
            // An assembler says nothing of the alignment of these, and the system takes it for granted.
            if matches!(section.part, Part::Frames | Part::ThreadVariables) {
                section.align = section.align.max(8);
            }
        }
        // Each thread gets one block for both, aligned as the first.
        let is_thread_local =
            |it: &&mut Section| matches!(it.part, Part::ThreadData | Part::ThreadZero);
        let align = sections.iter_mut().filter(is_thread_local).map(|it| it.align).max();
        sections.iter_mut().filter(is_thread_local).for_each(|it| it.align = align.unwrap_or(1));

        let base = if plan.is_executable { EXECUTABLE_BASE } else { 0 };
        let mut layout = Layout { base, sections, places, ..Layout::default() };
        layout.place_sections(machine, commands::room(program, plan, &layout.sections));
        sections::check_span(layout.end - base)?;
        Ok(layout)
    }

    fn place_sections(&mut self, machine: &Machine, headers: u64) {
        self.end = self.base;
        for group in [Group::Text, Group::Constant, Group::Data, Group::Debug] {
            let (address, offset) = (self.end, self.file_size);
            let mut size = if group == Group::Text { headers } else { 0 };
            let mut stored = size;
            for section in self.sections.iter_mut().filter(|it| it.part.group() == group) {
                let start = size.next_multiple_of(section.align);
                section.address = address + start;
                size = (start + section.size).max(1);
                if section.part.is_stored() {
                    (section.offset, stored) = (offset + start, size);
                }
            }
            let [size, file_size] = [size, stored].map(|it| it.next_multiple_of(machine.page));
            if size > 0 {
                self.segments.push(Segment { group, address, size, offset, file_size });
                (self.end, self.file_size) = (address + size, offset + file_size);
            }
        }
    }

    pub fn find(&self, part: Part) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.part == part)
    }

    pub fn start(&self, part: Part) -> u64 {
        self.find(part).map_or(0, |section| section.address)
    }

    #[inline]
    pub fn address(&self, atom: AtomId) -> u64 {
        self.places.address(&self.sections, atom)
    }
}

fn gather<'a>(
    program: &Program<'a>,
    live: &Live,
    plan: &Plan,
) -> Result<Vec<Section<'a>>, Diagnostic> {
    let mut sections: Vec<Section> = Vec::new();
    let mut index = 0;
    for (id, atom) in live.atoms_of(program) {
        let is_left_out = match atom.class {
            Class::Debug => !plan.debug.is_embedded,
            class => class == Class::Unwind && atom.name == COMPACT_FRAMES,
        };
        if is_left_out {
            continue;
        }
        let part = Part::of(atom);
        let name = if part.name().is_empty() { atom.name } else { part.name().as_bytes() };
        let is_it = |section: &Section| section.part == part && section.name == name;
        if !sections.get(index).is_some_and(is_it) {
            index = sections.iter().position(is_it).unwrap_or_else(|| {
                sections.push(Section::new(name, part));
                sections.len() - 1
            });
            sections::check_count(sections.len(), SECTION_LIMIT)?;
        }
        sections[index].atoms.push(id);
    }
    Ok(sections)
}
