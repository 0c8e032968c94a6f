//! The relocations of x86-64 COFF.

use crate::explain;
use crate::field::{Field, Range};
use crate::program::{AtomId, Program, Reference};
use object::pe;

pub const ADDRESS: u32 = pe::IMAGE_REL_AMD64_ADDR64.0 as u32;
pub const FROM_IMAGE: u32 = pe::IMAGE_REL_AMD64_ADDR32NB.0 as u32;
pub const RELATIVE: u32 = pe::IMAGE_REL_AMD64_REL32.0 as u32;
/// The linker's own, for the address in `__imp_NAME`. If `NAME` is imported, the loader's slot
/// takes the place of that pointer.
pub const IMPORT_POINTER: u32 = 1 << 16;
/// The same for `.refptr.NAME`, but only if `NAME` is data: a function has one address, its thunk's.
pub const DATA_POINTER: u32 = 2 << 16;

/// What the address of a symbol is measured from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Base {
    Zero,
    Image,
    /// The place that is relocated. The instruction ends this many bytes later.
    Here(u8),
    /// The start of the symbol's section.
    Section,
    /// Not the address, but the number of that section.
    SectionNumber,
}

#[inline]
pub fn rule(kind: u32) -> Option<(Base, Field)> {
    let Ok(number) = u16::try_from(kind) else { return Some((Base::Zero, Field::WORD)) };
    Some(match pe::RelocationType(number) {
        pe::IMAGE_REL_AMD64_ABSOLUTE => (Base::Image, Field::NONE),
        pe::IMAGE_REL_AMD64_ADDR64 => (Base::Zero, Field::WORD),
        pe::IMAGE_REL_AMD64_ADDR32 => (Base::Zero, Field::U32),
        pe::IMAGE_REL_AMD64_ADDR32NB => (Base::Image, Field::U32),
        // REL32, and REL32_1 to REL32_5, whose numbers are those distances.
        pe::RelocationType(4..=9) => (Base::Here(number as u8), Field::I32),
        pe::IMAGE_REL_AMD64_SECTION => (Base::SectionNumber, Field::Bytes(2, Range::Unsigned)),
        pe::IMAGE_REL_AMD64_SECREL => (Base::Section, Field::U32),
        _ => return None,
    })
}

pub fn name(kind: u32) -> String {
    const NAMES: &str = "ABSOLUTE ADDR64 ADDR32 ADDR32NB REL32 REL32_1 REL32_2 REL32_3 REL32_4 \
        REL32_5 SECTION SECREL SECREL7 TOKEN SREL32 PAIR SSPAN32";
    let kind = if kind >= IMPORT_POINTER { ADDRESS } else { kind };
    let name = NAMES.split(' ').nth(kind as usize);
    name.map_or_else(|| format!("relocation type {kind}"), |name| format!("IMAGE_REL_AMD64_{name}"))
}

pub fn explain(program: &Program, atom: AtomId, reference: &Reference, problem: &str) -> String {
    explain::reference(program, atom, reference, &name(reference.kind), problem)
}
