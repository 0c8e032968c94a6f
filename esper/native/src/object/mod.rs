//! A relocatable object, in terms that fit any container: one section for each definition.

pub mod call_sites;
mod dwarf;
mod eh_frame;
pub mod elf;
mod symbols;

pub use dwarf::Dwarf;
pub use eh_frame::{EhFrame, FrameRule, Handlers};
pub use symbols::Symbols;

use crate::lower::Context;
use esper_ir::{Global, Symbol, abi};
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
    Zeroed,
    Unwinding,
    CallSites,
    Debug(gimli::SectionId),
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
    /// Changes nothing, but keeps its target from being collected.
    Keep,
    Absolute64,
    Absolute32,
    Relative32,
    Call,
    /// The distance to the target's entry in the global offset table; on arm64, in pages.
    Got,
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

    /// Closes the definition of `symbol`. If it uses the runtime, it holds on to the ABI marker.
    pub fn define(
        &mut self,
        context: Context,
        symbol: Symbol,
        kind: SectionKind,
        align: u64,
    ) -> SectionId {
        let is_runtime = |reloc: &Reloc| matches!(reloc.target, Target::Symbol(symbol) if self.symbols[symbol].is_runtime);
        let first = self.open().1;
        if !self.relocs[first..].iter().any(is_runtime) {
            return self.close(kind, Owner::Defines(symbol), align);
        }
        // Some linkers look at no symbol behind a relocation that changes nothing, so the marker
        // gets a real one, in a section of its own.
        let marker = self.symbols.helper(abi::MARKER, context);
        let keep =
            Reloc { offset: 0, kind: RelocKind::Keep, target: Target::Symbol(marker), addend: 0 };
        self.relocs.insert(first, keep);
        let section = self.close(kind, Owner::Defines(symbol), align);
        self.relocs[first].target = Target::Section(self.pointer_to(marker));
        section
    }

    /// A section that holds the address of `symbol`. No section may be open.
    pub fn pointer_to(&mut self, symbol: Symbol) -> SectionId {
        if let Some(&(_, section)) = self.pointers.iter().find(|known| known.0 == symbol) {
            return section;
        }
        self.relocate(RelocKind::Absolute64, Target::Symbol(symbol), 0);
        self.bytes.extend_from_slice(&[0; 8]);
        let section = self.close(SectionKind::Relocated, Owner::Serves(symbol), 8);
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
        // C on x86-64 may assume that an array of 16 bytes or more is aligned to 16.
        let align = if image.size >= 16 { 16 } else { types.align_of(global.ty) };
        let section = self.define(context, symbol, kind, align);
        self.sections[section.0 as usize].size = image.size;
    }
}
