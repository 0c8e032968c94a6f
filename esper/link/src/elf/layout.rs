//! Gathers live atoms into sections and sections into segments, and gives each an address.
//!
//! Segments follow each other in the file with no padding to pages, which keeps small programs
//! small; in memory each starts on a page of its own.

use super::dynamic::{Dynamic, FIXUP_SIZE};
use super::frames;
use super::machine::Machine;
use super::object::is_in_family;
use super::plan::{Image, Plan};
use super::symbols::SYMBOL_SIZE;
use crate::live::Live;
use crate::program::{Atom, AtomId, Class, Place, Program, text};
use crate::sections::{self, Places};
use esper_ir::{Code, Diagnostic};
use object::elf::{self, ProgramType, SectionType};
use rustc_hash::FxHashMap;

pub const HEADER_SIZE: u64 = 64;
pub const SEGMENT_SIZE: u64 = 56;

/// Where an image that does not move is loaded.
const FIXED_BASE: u64 = 0x40_0000;
/// Section numbers from here on have special meanings.
const SECTION_LIMIT: usize = 0xff00 - 4;

/// What may be done to a section's memory. Each is one segment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Execute,
    /// Written by the loader, then read-only.
    Relocate,
    Write,
    Unloaded,
}

macro_rules! parts {
    ($($part:ident $name:literal $kind:ident $access:ident $entry_size:expr,)*) => {
        /// The sections of the output, in order. A section with a name of its own follows its like.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Part { $($part,)* }

        impl Part {
            const COUNT: usize = [$($name),*].len();

            fn name(self) -> &'static str { match self { $(Part::$part => $name,)* } }
            pub fn kind(self) -> SectionType { match self { $(Part::$part => elf::$kind,)* } }
            pub fn access(self) -> Access { match self { $(Part::$part => Access::$access,)* } }
            pub fn entry_size(self) -> u64 { match self { $(Part::$part => $entry_size,)* } }
        }
    };
}

parts! {
    Interpreter ".interp" SHT_PROGBITS Read 0,
    Hash ".hash" SHT_HASH Read 4,
    DynamicSymbols ".dynsym" SHT_DYNSYM Read SYMBOL_SIZE,
    DynamicStrings ".dynstr" SHT_STRTAB Read 0,
    Versions ".gnu.version" SHT_GNU_VERSYM Read 2,
    NeededVersions ".gnu.version_r" SHT_GNU_VERNEED Read 0,
    Fixups ".rela.dyn" SHT_RELA Read FIXUP_SIZE,
    StaticFixups ".rela.plt" SHT_RELA Read FIXUP_SIZE,
    ReadOnly ".rodata" SHT_PROGBITS Read 0,
    FrameIndex ".eh_frame_hdr" SHT_PROGBITS Read 0,
    Frames ".eh_frame" SHT_PROGBITS Read 0,
    Plt ".plt" SHT_PROGBITS Execute 0,
    Code ".text" SHT_PROGBITS Execute 0,
    ThreadData ".tdata" SHT_PROGBITS Relocate 0,
    ThreadZero ".tbss" SHT_NOBITS Relocate 0,
    EarlyConstructors ".preinit_array" SHT_PREINIT_ARRAY Relocate 8,
    Constructors ".init_array" SHT_INIT_ARRAY Relocate 8,
    Destructors ".fini_array" SHT_FINI_ARRAY Relocate 8,
    Dynamic ".dynamic" SHT_DYNAMIC Relocate 16,
    Got ".got" SHT_PROGBITS Relocate 8,
    Relocated ".data.rel.ro" SHT_PROGBITS Relocate 0,
    Data ".data" SHT_PROGBITS Write 0,
    Copies ".dynbss" SHT_NOBITS Write 0,
    Zero ".bss" SHT_NOBITS Write 0,
    Debug ".debug" SHT_PROGBITS Unloaded 0,
}

impl Part {
    pub fn of(class: Class) -> Part {
        match class {
            Class::Zero => Part::Zero,
            Class::ReadOnly => Part::ReadOnly,
            Class::Code => Part::Code,
            Class::Relocated => Part::Relocated,
            Class::Data => Part::Data,
            Class::ThreadData => Part::ThreadData,
            Class::ThreadZero => Part::ThreadZero,
            Class::EarlyConstructors => Part::EarlyConstructors,
            Class::Constructors => Part::Constructors,
            Class::Destructors => Part::Destructors,
            Class::UnwindCommon | Class::Unwind => Part::Frames,
            Class::Debug => Part::Debug,
        }
    }

    pub fn is_thread_local(self) -> bool {
        matches!(self, Part::ThreadData | Part::ThreadZero)
    }
}

pub type Section<'a> = sections::Section<'a, Part>;

impl Section<'_> {
    pub fn file_size(&self) -> u64 {
        if self.part.kind() == elf::SHT_NOBITS { 0 } else { self.size }
    }

    /// Each thread gets its own zeroes, so those take no room in the image.
    fn image_size(&self) -> u64 {
        if self.part == Part::ThreadZero { 0 } else { self.size }
    }
}

#[derive(Clone, Copy)]
pub struct Segment {
    pub kind: ProgramType,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub file_size: u64,
    pub size: u64,
    pub align: u64,
}

impl Segment {
    fn over(kind: ProgramType, flags: u32, sections: &[&Section]) -> Option<Segment> {
        let Section { offset, address, .. } = **sections.first()?;
        let loaded = |it: &Section| if kind == elf::PT_TLS { it.size } else { it.image_size() };
        let sized = sections.iter().filter(|it| loaded(it) > 0);
        let size = sized.clone().map(|it| it.address + loaded(it) - address).max().unwrap_or(0);
        let stored = sized.filter(|it| it.file_size() > 0);
        let file_size = stored.map(|it| it.offset + it.size - offset).max().unwrap_or(0);
        let align = sections.iter().map(|it| it.align).max()?;
        Some(Segment { kind, flags, offset, address, file_size, size, align })
    }
}

#[derive(Default)]
pub struct Layout<'a> {
    pub base: u64,
    pub sections: Vec<Section<'a>>,
    pub segments: Vec<Segment>,
    pub places: Places,
    /// The index in `sections` of each part, by its usual name.
    parts: [Option<usize>; Part::COUNT],
    /// Where the sections end in the file.
    pub file_size: u64,
}

impl<'a> Layout<'a> {
    pub fn new(
        program: &Program<'a>,
        live: &Live,
        plan: &Plan,
        dynamic: &Dynamic,
        machine: &Machine,
    ) -> Result<Layout<'a>, Diagnostic> {
        let base = if plan.image.moves() { 0 } else { FIXED_BASE };
        let mut layout = Layout { base, sections: gather(program, live)?, ..Layout::default() };
        layout.add_tables(program, plan, dynamic, machine);
        layout.sections.sort_by_key(|it| (it.part, it.name != it.part.name().as_bytes()));
        sections::check_count(layout.sections.len(), SECTION_LIMIT)?;
        layout.place_atoms(program)?;
        // The headers come first, and how many there are does not depend on addresses.
        let headers = HEADER_SIZE + SEGMENT_SIZE * layout.segments(plan, machine, 0).len() as u64;
        layout.place_sections(machine, headers);
        layout.segments = layout.segments(plan, machine, headers);
        Ok(layout)
    }

    /// Adds the sections that the linker itself fills.
    fn add_tables(&mut self, program: &Program, plan: &Plan, dynamic: &Dynamic, machine: &Machine) {
        let frames = self.sections.iter().find(|section| section.part == Part::Frames);
        let is_function = |&&atom: &&AtomId| program.atoms[atom].class == Class::Unwind;
        let index =
            frames.map(|it| frames::index_size(it.atoms.iter().filter(is_function).count()));
        let size = |count: usize, part: Part| count as u64 * part.entry_size().max(1);
        let is_static = plan.image == Image::Static;
        let has_interpreter = matches!(plan.image, Image::Fixed | Image::Movable);
        for (part, align, count) in [
            (Part::Interpreter, 1, if has_interpreter { machine.interpreter.len() + 1 } else { 0 }),
            (Part::Hash, 4, dynamic.hash.len() / 4),
            (Part::DynamicSymbols, 8, dynamic.symbols.len() + usize::from(!is_static)),
            (Part::DynamicStrings, 1, dynamic.strings.len()),
            (Part::Versions, 2, dynamic.versions.len() / 2),
            (Part::NeededVersions, 4, dynamic.needed_versions.len()),
            (if is_static { Part::StaticFixups } else { Part::Fixups }, 8, plan.fixups.len()),
            (Part::FrameIndex, 4, index.unwrap_or(0) as usize),
            (Part::Plt, 8, plan.plt.len() * machine.plt_entry.0.len()),
            (Part::Dynamic, 8, dynamic.entries.len()),
            (Part::Got, 8, plan.got.len().max(plan.is_got_used.into())),
            (Part::Copies, plan.copies_align.into(), plan.copies_size as usize),
        ] {
            if count > 0 {
                let section = Section::new(part.name().as_bytes(), part);
                self.sections.push(Section { size: size(count, part), align, ..section });
            }
        }
    }

    fn place_atoms(&mut self, program: &Program) -> Result<(), Diagnostic> {
        self.places = Places::new(program);
        for (index, section) in self.sections.iter_mut().enumerate() {
            if section.name == section.part.name().as_bytes() {
                self.parts[section.part as usize] = Some(index);
            }
            if matches!(section.part, Part::Constructors | Part::Destructors) {
                section.atoms.sort_by_key(|&atom| priority(program.atoms[atom].name));
            }
            self.places.fill(program, index, section)?;
            if section.part == Part::Frames {
                section.size += frames::TERMINATOR_SIZE;
                section.align = 8;
            }
        }
        // The block of thread-locals is aligned as a whole.
        if let [Some(data), Some(zero)] =
            [Part::ThreadData, Part::ThreadZero].map(|it| self.index(it))
        {
            self.sections[data].align = self.sections[data].align.max(self.sections[zero].align);
        }
        Ok(())
    }

    fn place_sections(&mut self, machine: &Machine, headers: u64) {
        let (mut offset, mut address) = (headers, self.base + headers);
        for group in self.sections.chunk_by_mut(|a, b| a.part.access() == b.part.access()) {
            let access = group[0].part.access();
            if access != Access::Read {
                // An address and its offset in the file must agree within the segment's alignment.
                let align = group.iter().map(|section| section.align).fold(machine.page, u64::max);
                address = address.next_multiple_of(align) + offset % align;
            }
            let shift = address - offset;
            for section in group {
                let start = address.next_multiple_of(section.align);
                section.offset = start - shift;
                section.address = if access == Access::Unloaded { 0 } else { start };
                if section.part != Part::ThreadZero {
                    address = start + section.size;
                }
                if section.part.kind() != elf::SHT_NOBITS {
                    offset = address - shift;
                }
            }
        }
        self.file_size = offset;
    }

    fn segments(&self, plan: &Plan, machine: &Machine, headers: u64) -> Vec<Segment> {
        let [read, write, execute] = [elf::PF_R.0, elf::PF_W.0, elf::PF_X.0];
        let over = |kind, flags, includes: &dyn Fn(&Section) -> bool| {
            let sections: Vec<_> = self.sections.iter().filter(|it| includes(it)).collect();
            Segment::over(kind, flags, &sections)
        };
        let over_part = |kind, flags, part| over(kind, flags, &|it| it.part == part);
        let load = |access, flags| {
            let is_loaded =
                |it: &Section| it.part.access() == access && it.part != Part::ThreadZero;
            let segment = over(elf::PT_LOAD, flags, &is_loaded).filter(|it| it.size > 0)?;
            Some(Segment { align: segment.align.max(machine.page), ..segment })
        };
        let plain = |kind, flags, offset, size, align| {
            let address = if kind == elf::PT_GNU_STACK { 0 } else { self.base + offset };
            Segment { kind, flags, offset, address, file_size: size, size, align }
        };

        let constants = load(Access::Read, read);
        let end = constants.map_or(headers, |it| it.offset + it.size);
        let first =
            plain(elf::PT_LOAD, read, 0, end, constants.map_or(machine.page, |it| it.align));
        let mut relocated = load(Access::Relocate, if plan.is_final { read } else { read | write });
        // The loader protects whole pages only, so this segment runs to the end of its last.
        let protected = relocated.as_mut().filter(|_| !plan.is_final).map(|it| {
            it.size = (it.address + it.size).next_multiple_of(machine.page) - it.address;
            Segment { kind: elf::PT_GNU_RELRO, flags: read, align: 1, ..*it }
        });
        let interpreter = over_part(elf::PT_INTERP, read, Part::Interpreter);
        let table_size = headers.saturating_sub(HEADER_SIZE);
        let segments = [
            interpreter.map(|_| plain(elf::PT_PHDR, read, HEADER_SIZE, table_size, 8)),
            interpreter,
            Some(first),
            load(Access::Execute, read | execute),
            relocated,
            load(Access::Write, read | write),
            over_part(elf::PT_DYNAMIC, read | write, Part::Dynamic),
            over(elf::PT_TLS, read, &|it| it.part.is_thread_local()),
            protected,
            over_part(elf::PT_GNU_EH_FRAME, read, Part::FrameIndex),
            Some(plain(elf::PT_GNU_STACK, read | write, 0, 0, 16)),
        ];
        segments.into_iter().flatten().collect()
    }

    pub fn index(&self, part: Part) -> Option<usize> {
        self.parts[part as usize]
    }

    /// Where a part starts; one that is absent is empty, at the start of the image.
    pub fn start(&self, part: Part) -> u64 {
        self.index(part).map_or(self.base, |index| self.sections[index].address)
    }

    #[inline]
    pub fn section_of(&self, atom: AtomId) -> usize {
        self.places.section_of(atom)
    }

    #[inline]
    pub fn address(&self, atom: AtomId) -> u64 {
        self.places.address(&self.sections, atom)
    }

    pub fn thread_block(&self) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == elf::PT_TLS)
    }

    pub fn address_of(&self, place: Place) -> u64 {
        let loaded = || self.sections.iter().filter(|it| it.part != Part::Debug);
        let end_before = |part| {
            let ends = loaded().filter(|it| it.part < part).map(|it| it.address + it.image_size());
            ends.max()
        };
        let named = |name| loaded().find(|section| section.name == name);
        let address = match place {
            Place::ImageStart => None,
            Place::CodeEnd => end_before(Part::ThreadData),
            Place::DataEnd => end_before(Part::Copies),
            Place::ImageEnd => end_before(Part::Debug),
            Place::ThreadStart => self.thread_block().map(|block| block.address),
            Place::SectionStart(name) => named(name).map(|it| it.address),
            Place::SectionEnd(name) => named(name).map(|it| it.address + it.size),
        };
        address.unwrap_or(self.base)
    }
}

/// Sorts live atoms into sections. Those of a usual family share one; others keep their names.
fn gather<'a>(program: &Program<'a>, live: &Live) -> Result<Vec<Section<'a>>, Diagnostic> {
    let mut sections: Vec<Section> = Vec::new();
    let mut usual = [None; Part::COUNT];
    let mut named = FxHashMap::default();
    for (id, atom) in live.atoms_of(program) {
        let part = Part::of(atom.class);
        let mut add = |name| {
            sections.push(Section::new(name, part));
            sections.len() - 1
        };
        let index = match own_name(atom) {
            None => *usual[part as usize].get_or_insert_with(|| add(part.name().as_bytes())),
            Some(name) => *named.entry((name, part == Part::Debug)).or_insert_with(|| add(name)),
        };
        let section = &mut sections[index];
        if section.part != part {
            if section.part == Part::Code || part == Part::Code {
                let (name, file) = (text(section.name), &program.files[atom.file].name);
                let message = format!("{file}: section {name} would hold both code and data");
                return Err(Code::LinkUnsupported.says(message));
            }
            section.part = Part::Data;
        }
        section.atoms.push(id);
    }
    Ok(sections)
}

fn own_name<'a>(atom: &Atom<'a>) -> Option<&'a [u8]> {
    const USUAL: [&str; 6] = [".text", ".rodata", ".data", ".bss", ".gnu.linkonce", ".got"];
    const PADS: &str = ".gcc_except_table";
    let is_plain = atom.class <= Class::Data && !atom.name.is_empty();
    if atom.class == Class::Debug {
        Some(atom.name)
    } else if !is_plain || USUAL.iter().any(|family| is_in_family(atom.name, family)) {
        None
    } else {
        Some(if is_in_family(atom.name, PADS) { PADS.as_bytes() } else { atom.name })
    }
}

/// `.init_array.N` runs in order of `N`, and before `.init_array`.
fn priority(name: &[u8]) -> u32 {
    let number = name.rsplit(|&byte| byte == b'.').next().and_then(|it| str::from_utf8(it).ok());
    number.and_then(|number| number.parse().ok()).unwrap_or(u32::MAX)
}
