//! A relocatable object, in terms that fit any container: one section for each definition.

mod call_sites;
mod coff;
mod dwarf;
mod eh_frame;
mod elf;
mod macho;
mod seh;
mod symbols;
mod unwinding;

pub use dwarf::Dwarf;
pub use symbols::Symbols;
pub use unwinding::{FrameRule, Unwinding};

use crate::lower::Context;
use esper_ir::entity::EntityRef;
use esper_ir::{Code, Diagnostic, Format, Global, Symbol, abi};
use gimli::leb128::write::Leb128;
use std::ops::Range;

/// A constant that is all zero takes no room in the file once it is larger than this.
const LARGE_ZEROS: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SectionKind {
    Code,
    Data,
    ReadOnly,
    /// Read-only once its pointers are relocated.
    Relocated,
    /// Like that, but only the address of one symbol.
    Pointer,
    Zeroed,
    /// What an unwinder searches for a function.
    Unwinding,
    /// What it then finds there. On Windows, that starts with a description of the prologue.
    CallSites,
    Debug(gimli::SectionId),
    /// Options for the linker, in COFF.
    Directives,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SectionId(pub u32);

#[derive(Clone, Copy)]
pub enum Owner {
    /// The section is this symbol's definition.
    Defines(Symbol),
    /// It is named after this symbol.
    Serves(Symbol),
    Unit,
}

pub struct Section {
    pub kind: SectionKind,
    pub owner: Owner,
    pub align: u64,
    /// What lies past `bytes` is zero.
    pub size: u64,
    pub bytes: Range<usize>,
    pub relocs: Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RelocKind {
    /// Changes nothing, but keeps its target from being collected. Only ELF has it.
    Keep,
    Absolute64,
    Absolute32,
    Relative32,
    Relative64,
    /// On Windows, the distance from the start of the image.
    InImage,
    Call,
    /// The distance to the target's entry in the global offset table; on arm64, in pages.
    Got,
    /// That distance as 32 bits of data.
    GotData,
    /// On arm64, the distance to the target in pages, and then its offset in its page.
    Page,
    InPage,
    /// The same offset, for a load or a store whose size has this logarithm.
    Access(u8),
    /// On arm64, the offset of the target's table entry in its page.
    InGotPage,
}

#[derive(Clone, Copy)]
pub enum Target {
    Symbol(Symbol),
    Section(SectionId),
}

#[derive(Clone, Copy)]
pub struct Reloc {
    pub offset: u32,
    pub kind: RelocKind,
    pub target: Target,
    pub addend: i64,
}

/// Bytes and relocations are appended to the open section, which [`close`](Self::close) ends.
#[derive(Default)]
pub struct Object {
    pub symbols: Symbols,
    pub bytes: Vec<u8>,
    pub relocs: Vec<Reloc>,
    sections: Vec<Section>,
    /// For some symbols, a section that holds just their address.
    pointers: Vec<(Symbol, SectionId)>,
}

fn push_unsigned(bytes: &mut Vec<u8>, number: u32) {
    bytes.extend_from_slice(Leb128::unsigned(number.into()).bytes());
}

impl Object {
    /// Where the bytes and the relocations of the open section start.
    fn open(&self) -> (usize, usize) {
        self.sections.last().map_or((0, 0), |last| (last.bytes.end, last.relocs.end))
    }

    /// Relocates the bytes that come next.
    pub fn relocate(&mut self, kind: RelocKind, target: Target, addend: i64) {
        let offset = (self.bytes.len() - self.open().0) as u32;
        self.relocs.push(Reloc { offset, kind, target, addend });
    }

    pub fn close(&mut self, kind: SectionKind, owner: Owner, align: u64) -> SectionId {
        let (bytes, relocs) = self.open();
        let (bytes, relocs) = (bytes..self.bytes.len(), relocs..self.relocs.len());
        self.sections.push(Section { kind, owner, align, size: bytes.len() as u64, bytes, relocs });
        SectionId(self.sections.len() as u32 - 1)
    }

    /// Whether the open section refers to the runtime.
    fn uses_runtime(&self) -> bool {
        self.relocs[self.open().1..].iter().any(|reloc| {
            matches!(reloc.target, Target::Symbol(symbol) if self.symbols[symbol].is_runtime)
        })
    }

    /// Closes the definition of `symbol`. In ELF, it holds on to the ABI marker if it uses the runtime.
    pub fn define(
        &mut self,
        context: Context,
        symbol: Symbol,
        kind: SectionKind,
        align: u64,
    ) -> SectionId {
        if context.options.target.format() != Format::Elf || !self.uses_runtime() {
            return self.close(kind, Owner::Defines(symbol), align);
        }
        // Some linkers look at no symbol behind a relocation that changes nothing, so the marker
        // gets a real one, in a section of its own.
        let (first, marker) = (self.open().1, self.symbols.helper(abi::MARKER, context));
        let keep =
            Reloc { offset: 0, kind: RelocKind::Keep, target: Target::Symbol(marker), addend: 0 };
        self.relocs.insert(first, keep);
        let section = self.close(kind, Owner::Defines(symbol), align);
        self.relocs[first].target = Target::Section(self.pointer_to(marker));
        section
    }

    fn push_address(&mut self, symbol: Symbol) {
        self.relocate(RelocKind::Absolute64, Target::Symbol(symbol), 0);
        self.bytes.extend_from_slice(&[0; 8]);
    }

    /// A section that holds the address of `symbol`. No section may be open.
    pub fn pointer_to(&mut self, symbol: Symbol) -> SectionId {
        if let Some(&(_, section)) = self.pointers.iter().find(|known| known.0 == symbol) {
            return section;
        }
        self.push_address(symbol);
        let section = self.close(SectionKind::Pointer, Owner::Serves(symbol), 8);
        self.pointers.push((symbol, section));
        section
    }

    pub fn define_pool(&mut self) {
        if let Some(pool) = self.symbols.pool.take() {
            self.bytes.extend_from_slice(&pool.bytes);
            self.close(SectionKind::ReadOnly, Owner::Defines(pool.symbol), 8);
        }
    }

    pub fn define_global(&mut self, context: Context, symbol: Symbol, global: &Global) {
        let types = &context.decls.types;
        let image = global.image(types);
        let kind = match (global.is_const, image.pointers.is_empty()) {
            (is_const, _) if image.bytes.is_empty() && (!is_const || image.size > LARGE_ZEROS) => {
                SectionKind::Zeroed
            }
            (false, _) => SectionKind::Data,
            (true, true) => SectionKind::ReadOnly,
            (true, false) => SectionKind::Relocated,
        };
        self.bytes.extend_from_slice(&image.bytes);
        self.relocs.extend(image.pointers.iter().map(|pointer| Reloc {
            offset: pointer.offset as u32,
            kind: RelocKind::Absolute64,
            target: Target::Symbol(pointer.symbol),
            addend: pointer.addend,
        }));
        if context.options.target.format() != Format::Elf && self.uses_runtime() {
            // A pointer past the end holds on to the ABI marker.
            self.bytes.resize(self.open().0 + image.size as usize, 0);
            let marker = self.symbols.helper(abi::MARKER, context);
            self.push_address(marker);
        }
        // C on x86-64 may assume that an array of 16 bytes or more is aligned to 16.
        let align = if image.size >= 16 { 16 } else { types.align_of(global.ty) };
        let section = self.define(context, symbol, kind, align);
        let section = &mut self.sections[section.0 as usize];
        section.size = section.size.max(image.size);
    }

    /// By symbol, whether a relocation names it.
    fn referenced(&self) -> Vec<bool> {
        let mut referenced = vec![false; self.symbols.iter().len()];
        for reloc in &self.relocs {
            if let Target::Symbol(symbol) = reloc.target {
                referenced[symbol.index()] = true;
            }
        }
        referenced
    }

    /// Puts the object into the target's container.
    pub fn write(self, target: esper_ir::Target) -> Result<Vec<u8>, Diagnostic> {
        let written = match target.format() {
            Format::Coff => coff::write(self),
            Format::MachO => macho::write(&self, target),
            _ => Some(elf::write(&self, target.arch())),
        };
        let message = || format!("this unit is too large for one object file on {target}");
        written.ok_or_else(|| Code::CodegenLimit.says(message()))
    }
}

/// The largest offset from a symbol that an instruction can have.
#[inline]
pub fn max_addend(target: esper_ir::Target) -> i64 {
    if target == esper_ir::Target::Arm64MacOs { (1 << 23) - 1 } else { i32::MAX.into() }
}

/// Writes an addend where the linker looks for it, in a container whose relocations have none.
fn embed(place: &mut [u8], width: usize, addend: i64) {
    place[..width].copy_from_slice(&addend.to_le_bytes()[..width]);
}
