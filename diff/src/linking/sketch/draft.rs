//! An object that is put together in memory, with any section, symbol and relocation of its format.

use esper::ir::{Arch, Format, Target};
use object::elf;

/// The usual kinds of sections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shelf {
    Code,
    Constant,
    /// Constants that hold addresses.
    Relocated,
    Data,
    Zero,
    ThreadData,
    ThreadZero,
}

/// A section's name, its type and its flags. In Mach-O the name is `SEGMENT,section`.
pub type Header<'a> = (&'a str, u32, u64);

/// The flags of sections, by what they are in each format.
pub mod flags {
    pub const A: u64 = 2;
    pub const AW: u64 = A | 1;
    pub const AX: u64 = A | 4;
    pub const AWT: u64 = AW | 0x400;

    pub const PE_CODE: u64 = 0x6000_0020;
    pub const PE_READ: u64 = 0x4000_0040;
    pub const PE_WRITE: u64 = 0xc000_0040;
    pub const PE_ZERO: u64 = 0xc000_0080;
    pub const PE_COMDAT: u64 = 0x1000;

    pub const MAC_CODE: u64 = 0x8000_0400;
}

pub const PROGBITS: u32 = elf::SHT_PROGBITS.0;
pub const NOBITS: u32 = elf::SHT_NOBITS.0;

impl Shelf {
    #[rustfmt::skip]
    pub fn header(self, format: Format) -> Header<'static> {
        use flags::*;
        let [elf, coff, macho] = match self {
            Shelf::Code => [(".text", PROGBITS, AX), (".text", 0, PE_CODE), ("__TEXT,__text", 0, MAC_CODE)],
            Shelf::Constant => [(".rodata", PROGBITS, A), (".rdata", 0, PE_READ), ("__TEXT,__const", 0, 0)],
            Shelf::Relocated => [(".data.rel.ro", PROGBITS, AW), (".rdata", 0, PE_READ), ("__DATA,__const", 0, 0)],
            Shelf::Data => [(".data", PROGBITS, AW), (".data", 0, PE_WRITE), ("__DATA,__data", 0, 0)],
            Shelf::Zero => [(".bss", NOBITS, AW), (".bss", 0, PE_ZERO), ("__DATA,__bss", 1, 0)],
            Shelf::ThreadData => [(".tdata", PROGBITS, AWT), (".tls$", 0, PE_WRITE), ("__DATA,__thread_data", 0x11, 0)],
            Shelf::ThreadZero => [(".tbss", NOBITS, AWT), (".tls$", 0, PE_WRITE), ("__DATA,__thread_bss", 0x12, 0)],
        };
        by_format(format, elf, coff, macho)
    }
}

pub fn by_format<T>(format: Format, elf: T, coff: T, macho: T) -> T {
    match format {
        Format::Coff => coff,
        Format::MachO => macho,
        _ => elf,
    }
}

#[derive(Clone, Default)]
pub struct Section {
    pub name: String,
    pub kind: u32,
    pub flags: u64,
    pub align: u64,
    pub size: u64,
    /// Empty if the section is of a kind that stores nothing.
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
    /// The section that it goes with.
    pub leader: Option<usize>,
    /// The signature of an ELF group, or the selection of a COMDAT.
    pub info: usize,
}

#[derive(Clone, Copy)]
pub struct Relocation {
    pub offset: u64,
    /// For Mach-O, the last byte of the entry: the type, the length, and whether it is relative.
    pub kind: u32,
    pub symbol: usize,
    pub addend: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Place {
    #[default]
    Undefined,
    In(usize, u64),
    /// The same, but relocations name the section.
    Unnamed(usize, u64),
    Absolute(u64),
    /// With this alignment, or 0 to leave that to the linker.
    Common(u64),
    /// COFF's: it stands for that symbol unless something defines it.
    Alias(usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    Local,
    #[default]
    Global,
    Weak,
}

#[derive(Clone, Default)]
pub struct Symbol {
    pub name: String,
    pub place: Place,
    pub scope: Scope,
    /// These two are ELF's numbers in each format.
    pub visibility: u8,
    pub kind: u8,
    pub size: u64,
    /// More bits for Mach-O's `n_desc`, or for ELF's `st_info`.
    pub flags: u16,
}

pub const HIDDEN: u8 = elf::STV_HIDDEN.0;
pub const PROTECTED: u8 = elf::STV_PROTECTED.0;
pub const FUNCTION: u8 = elf::STT_FUNC.0;
pub const VARIABLE: u8 = elf::STT_OBJECT.0;

/// ELF's symbol 0.
pub const NO_SYMBOL: usize = usize::MAX;

/// In every format. For Mach-O the linker's options lack the underscore.
pub const ENTRY: &str = "_start";

#[derive(Clone)]
pub struct Draft {
    pub target: Target,
    pub sections: Vec<Section>,
    pub symbols: Vec<Symbol>,
    /// Whether each symbol of a Mach-O object starts a part that can be dropped.
    pub is_split: bool,
}

impl Draft {
    pub fn new(target: Target) -> Draft {
        Draft { target, sections: Vec::new(), symbols: Vec::new(), is_split: true }
    }

    /// One whose first symbol is the entry point, with room for four relocations.
    pub fn program(target: Target) -> Draft {
        let mut draft = Draft::new(target);
        draft.add(Shelf::Code, ENTRY, &[0x90; 16]);
        draft
    }

    pub fn stores(&self, (_, kind, flags): Header) -> bool {
        by_format(
            self.target.format(),
            kind != NOBITS,
            flags & 0x80 == 0,
            ![1, 0x12].contains(&kind),
        )
    }

    pub fn section(&mut self, header: Header, align: u64, bytes: &[u8]) -> usize {
        let (name, kind, flags, size) = (header.0.into(), header.1, header.2, bytes.len() as u64);
        let bytes = if self.stores(header) { bytes.to_vec() } else { Vec::new() };
        self.sections.push(Section { name, kind, flags, align, size, bytes, ..Section::default() });
        self.sections.len() - 1
    }

    pub fn symbol(&mut self, name: &str, scope: Scope, place: Place) -> usize {
        self.symbols.push(Symbol { name: name.into(), scope, place, ..Symbol::default() });
        self.symbols.len() - 1
    }

    /// The symbol of this name, which is undefined if it is new.
    pub fn named(&mut self, name: &str) -> usize {
        let known = self.symbols.iter().position(|symbol| symbol.name == name);
        known.unwrap_or_else(|| self.symbol(name, Scope::Global, Place::Undefined))
    }

    /// A definition that has a section to itself.
    pub fn add_in(&mut self, header: Header, name: &str, bytes: &[u8]) -> usize {
        let section = self.section(header, 16, bytes);
        let symbol = self.named(name);
        let defined = &mut self.symbols[symbol];
        (defined.place, defined.size) = (Place::In(section, 0), bytes.len() as u64);
        symbol
    }

    /// A definition, aligned to 16, that can be dropped alone.
    pub fn add(&mut self, shelf: Shelf, name: &str, bytes: &[u8]) -> usize {
        let header = shelf.header(self.target.format());
        let symbol = self.add_in(header, name, bytes);
        self.symbols[symbol].kind = match shelf {
            Shelf::Code => FUNCTION,
            Shelf::ThreadData | Shelf::ThreadZero => elf::STT_TLS.0,
            _ => VARIABLE,
        };
        let first = self.sections.iter().position(|it| it.name == header.0).expect("it was added");
        if self.target.format() == Format::MachO && first + 1 < self.sections.len() {
            let own = self.sections.pop().expect("it was added");
            let shared = &mut self.sections[first];
            let offset = shared.size.next_multiple_of(16);
            if !own.bytes.is_empty() {
                shared.bytes.resize(offset as usize, 0);
                shared.bytes.extend(own.bytes);
            }
            shared.size = offset + own.size;
            self.symbols[symbol].place = Place::In(first, offset);
        }
        symbol
    }

    /// The section of a definition, and its offset there.
    pub fn place(&self, symbol: usize) -> (usize, u64) {
        match self.symbols[symbol].place {
            Place::In(section, offset) | Place::Unnamed(section, offset) => (section, offset),
            _ => unreachable!("it is asked only of definitions"),
        }
    }

    pub fn section_of(&mut self, symbol: usize) -> &mut Section {
        let section = self.place(symbol).0;
        &mut self.sections[section]
    }

    /// The place of a definition, for relocations that go by its section.
    pub fn unnamed(&mut self, symbol: usize) -> usize {
        let (section, offset) = self.place(symbol);
        self.symbol("", Scope::Local, Place::Unnamed(section, offset))
    }

    /// A relocation at offset `at` of the definition `holder`.
    pub fn refer(&mut self, holder: usize, at: u64, kind: u32, symbol: usize, addend: i64) {
        let offset = self.place(holder).1 + at;
        self.section_of(holder).relocations.push(Relocation { offset, kind, symbol, addend });
    }

    /// The relocation of a pointer.
    pub fn pointer(&self) -> u32 {
        by_format(self.target.format(), if self.is_arm() { 257 } else { 1 }, 1, 0x06)
    }

    /// One of 4 bytes that counts from its own place.
    pub fn near(&self) -> u32 {
        let [elf, macho] = if self.is_arm() { [261, 0x35] } else { [2, 0x15] };
        by_format(self.target.format(), elf, 4, macho)
    }

    pub fn is_arm(&self) -> bool {
        self.target.arch() == Arch::Arm64
    }

    /// Has the first symbol's definition keep that of `symbol`.
    pub fn keep(&mut self, symbol: usize) {
        match self.target.format() {
            Format::MachO => self.symbols[symbol].flags |= object::macho::N_NO_DEAD_STRIP.0,
            _ => self.refer(0, 0, 0, symbol, 0),
        }
    }

    /// Has the entry point refer to a local table `roots`, of pointers to these names.
    pub fn use_all(&mut self, names: &[&str]) {
        let roots = self.add(Shelf::Relocated, "roots", &vec![0; 8 * names.len().max(1)]);
        self.symbols[roots].scope = Scope::Local;
        self.refer(0, 4, self.near(), roots, 0);
        for (at, name) in (0..).step_by(8).zip(names) {
            let symbol = self.named(name);
            self.refer(roots, at, self.pointer(), symbol, 0);
        }
    }

    /// Where a section is among the addresses of a Mach-O object.
    pub fn address(&self, section: usize) -> u64 {
        let after = |end: u64, it: &Section| end.next_multiple_of(it.align) + it.size;
        let end = self.sections[..section].iter().fold(0, after);
        end.next_multiple_of(self.sections.get(section).map_or(1, |it| it.align))
    }
}
