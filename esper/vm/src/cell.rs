//! A value as the checked VM sees it: its bits, and a mark on each byte that says how far those
//! bits can be trusted. Memory keeps the same marks, so loads and stores lose nothing.

use crate::{Interrupt, Reason, memory::ObjectId};
use esper_ir::{Code, Type, eval};

/// The mark of one byte. Zero means that the byte is the same in every implementation.
pub(crate) mod mark {
    pub const UNINITIALISED: u8 = 0x80;
    /// Computed from an address.
    pub const FROM_ADDRESS: u8 = 0x40;
    /// Computed from the sign or payload of an unspecified NaN.
    pub const FROM_NAN: u8 = 0x20;
    /// The byte at `POSITION` of an address.
    pub const OF_ADDRESS: u8 = 0x10;
    /// The byte at `POSITION` of an unspecified NaN.
    pub const OF_NAN: u8 = 0x08;
    pub const POSITION: u8 = 0x07;

    pub const TAINT: u8 = FROM_ADDRESS | FROM_NAN;
    /// A byte with one of these belongs to an [`Origin`](super::Origin).
    pub const PART: u8 = OF_ADDRESS | OF_NAN;

    /// What is left of a mark when its byte is parted from its origin.
    pub const fn parted(mark: u8) -> u8 {
        mark & (UNINITIALISED | TAINT) | (mark & PART) << 2
    }
}

/// `mark` in each of eight bytes.
#[inline]
pub(crate) const fn each(mark: u8) -> u64 {
    u64::from_ne_bytes([mark; 8])
}

/// The low `width` bytes.
#[inline]
pub(crate) const fn low_bytes(width: u32) -> u64 {
    u64::MAX >> (64 - 8 * width)
}

/// The marks of a whole address or NaN.
#[inline]
const fn whole(part: u8, width: u32) -> u64 {
    (each(part) | 0x0706_0504_0302_0100) & low_bytes(width)
}

/// The address or NaN that a byte is part of. Bytes fit together only if their origins are equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    pub object: ObjectId,
    /// All bits of an address; the step that made a NaN, and its width.
    identity: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cell {
    pub bits: u64,
    pub marks: u64,
    /// Shared by all bytes that are marked as a part, and meaningless if none is.
    pub origin: Origin,
}

impl Cell {
    #[inline]
    pub fn known(bits: u64) -> Cell {
        Cell { bits, ..Cell::default() }
    }

    #[inline]
    pub fn tainted(bits: u64, ty: Type, taint: u8) -> Cell {
        Cell { bits, marks: each(taint) & ty.mask(), ..Cell::default() }
    }

    #[inline]
    pub fn address(object: ObjectId, bits: u64, width: u32) -> Cell {
        let origin = Origin { object, identity: bits };
        Cell { bits, marks: whole(mark::OF_ADDRESS, width), origin }
    }

    pub fn any_nan(ty: Type, step: u64) -> Cell {
        let origin = Origin { identity: step << 4 | u64::from(ty.bytes()), ..Origin::default() };
        Cell { bits: eval::nan(ty), marks: whole(mark::OF_NAN, ty.bytes()), origin }
    }

    /// The same address, moved to `bits` by a distance with this taint.
    #[inline]
    pub fn moved(self, bits: u64, width: u32, taint: u8) -> Cell {
        let marks = (self.marks | each(taint)) & low_bytes(width);
        Cell { bits, marks, origin: Origin { identity: bits, ..self.origin } }
    }

    /// Whether these `width` bytes are one address, perhaps moved by an unspecified distance.
    #[inline]
    pub fn is_address(&self, width: u32) -> bool {
        self.marks & !each(mark::TAINT) == whole(mark::OF_ADDRESS, width)
    }

    #[inline]
    pub fn is_exact_address(&self, width: u32) -> bool {
        self.marks == whole(mark::OF_ADDRESS, width)
    }

    #[inline]
    pub fn is_any_nan(&self, ty: Type) -> bool {
        self.marks == whole(mark::OF_NAN, ty.bytes())
            && ty.is_float()
            && self.origin.identity & 15 == u64::from(ty.bytes())
    }

    #[inline]
    pub fn is_uninitialised(&self) -> bool {
        self.marks & each(mark::UNINITIALISED) != 0
    }

    /// The marks of all bytes together.
    pub fn any_mark(&self) -> u8 {
        self.marks.to_le_bytes().into_iter().fold(0, |all, mark| all | mark)
    }

    /// The taint that a computation takes on from reading these bits.
    #[inline]
    pub fn taint(&self) -> Result<u8, Interrupt> {
        if self.marks == 0 { Ok(0) } else { taint_of(self.any_mark()) }
    }

    /// Like [`taint`](Self::taint), for a computation that treats all NaNs alike.
    #[inline]
    pub fn taint_as_number(&self, ty: Type) -> Result<u8, Interrupt> {
        if self.is_any_nan(ty) { Ok(0) } else { self.taint() }
    }
}

/// The taint from reading bytes with these marks, which must be initialised.
pub(crate) fn taint_of(marks: u8) -> Result<u8, Interrupt> {
    if marks & mark::UNINITIALISED != 0 {
        return Err(Code::ExecUninitialised.says("this uses uninitialised memory").into());
    }
    Ok(mark::parted(marks))
}

pub(crate) fn reason_for(taint: u8) -> Option<Reason> {
    match taint & mark::TAINT {
        0 => None,
        mark::FROM_NAN => Some(Reason::NanBits),
        _ => Some(Reason::Address),
    }
}
