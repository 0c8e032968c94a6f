//! The relocations of each target, as its ABI gives them. The linker's tables are not used.

use Base::*;
use Check::*;
use Means::*;
use esper::ir::Target;

/// What a relocation stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    Nothing,
    Address,
    /// Mach-O's pair: the address, less that of the holder.
    Difference,
    Call,
    Size,
    SectionNumber,
    /// The start of the GOT.
    Table,
    /// The address of a slot that holds the address.
    Slot,
    /// The same, or else the address itself, with the instruction changed to suit.
    Load,
    /// A thread-local's offset from the thread pointer, and that in its block.
    FromThread,
    InBlock,
    /// The address of slots for the initial-exec, general, local and descriptor models.
    Initial,
    General,
    Module,
    Descriptor,
}

impl Means {
    pub fn is_thread_local(self) -> bool {
        matches!(self, FromThread | InBlock | Initial | General | Module | Descriptor)
    }

    pub fn has_slot(self) -> bool {
        matches!(self, Slot | Load | Initial | General | Module | Descriptor)
    }
}

/// What it is measured from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Zero,
    /// So many bytes after the field's start.
    Here(u64),
    Pages,
    OwnPage,
    Got,
    GotPage,
    Header,
    Section,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Any,
    Signed,
    Unsigned,
    Either,
}

/// The bits `low..high` of the value go to bit `at` of `width` bytes, or are split as in `adr`.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub width: usize,
    pub low: u32,
    pub high: u32,
    at: Option<u32>,
    pub check: Check,
    /// Whether the bits below `low` must be zero.
    is_exact: bool,
    /// The instruction, where the linker reads it.
    pub code: Option<u32>,
}

impl Field {
    /// The least and the greatest value that it holds.
    pub fn range(self) -> Option<(i64, i64)> {
        let half = 1i64.checked_shl(self.high.checked_sub(1)?)?;
        match self.check {
            Any => None,
            Signed => Some((-half, half - 1)),
            Unsigned => Some((0, 2 * half - 1)),
            Either => Some((-half, 2 * half - 1)),
        }
    }

    /// What `old` becomes, if the value fits.
    pub fn fill(self, old: u64, value: u64) -> Option<u64> {
        let fits = self.range().is_none_or(|(low, high)| (low..=high).contains(&(value as i64)))
            && (!self.is_exact || value.is_multiple_of(1 << self.low));
        let ones = ((1u128 << (self.high - self.low)) - 1) as u64;
        let spread = |bits: u64| self.at.map_or((bits & 3) << 29 | bits >> 2 << 5, |at| bits << at);
        fits.then(|| old & !spread(ones) | spread(value >> self.low & ones))
    }

    const fn with(self, code: u32) -> Field {
        Field { code: Some(code), ..self }
    }
}

const fn bytes(width: usize, check: Check) -> Field {
    Field { width, low: 0, high: 8 * width as u32, at: Some(0), check, is_exact: false, code: None }
}

const fn bits(low: u32, high: u32, at: u32, check: Check) -> Field {
    Field { low, high, at: Some(at), ..bytes(4, check) }
}

const fn scaled(low: u32, high: u32, at: u32, check: Check) -> Field {
    Field { is_exact: true, ..bits(low, high, at, check) }
}

const fn adr(low: u32, check: Check) -> Field {
    Field { at: None, ..bits(low, low + 21, 0, check) }
}

/// The offset in a page, of an access to `1 << low` bytes.
pub const fn low12(low: u32) -> Field {
    scaled(low, 12, 10, Any)
}

const NONE: Field = bytes(0, Any);
const WORD: Field = bytes(8, Any);
const I32: Field = bytes(4, Signed);
const U32: Field = bytes(4, Unsigned);
const ADRP: Field = adr(12, Signed);
const IMM19: Field = scaled(2, 21, 5, Signed);
const IMM26: Field = scaled(2, 28, 0, Signed);
const HERE: Base = Here(0);

pub const ADD: u32 = 0x9100_0000;
const LDR: u32 = 0xf940_0000;

/// The numbers that share a rule.
pub type Row = (&'static [u32], Means, Base, Field);

#[rustfmt::skip]
const X64_ELF: &[Row] = &[
    (&[0, 35], Nothing, Zero, NONE),
    (&[1], Address, Zero, WORD), (&[10], Address, Zero, U32), (&[11], Address, Zero, I32),
    (&[12], Address, Zero, bytes(2, Either)), (&[14], Address, Zero, bytes(1, Either)),
    (&[24], Address, HERE, WORD), (&[2], Address, HERE, I32),
    (&[13], Address, HERE, bytes(2, Signed)), (&[15], Address, HERE, bytes(1, Signed)),
    (&[25], Address, Got, WORD),
    (&[4], Call, HERE, I32), (&[31], Call, Got, WORD),
    (&[32], Size, Zero, U32), (&[33], Size, Zero, WORD),
    (&[9, 43], Slot, HERE, I32), (&[41, 42], Load, HERE, I32), (&[28], Slot, HERE, WORD),
    (&[3], Slot, Got, I32), (&[27, 30], Slot, Got, WORD),
    (&[26], Table, HERE, I32), (&[29], Table, HERE, WORD),
    (&[23], FromThread, Zero, I32), (&[18], FromThread, Zero, WORD),
    (&[21], InBlock, Zero, I32), (&[17], InBlock, Zero, WORD),
    (&[22, 44, 50], Initial, HERE, I32), (&[19], General, HERE, I32), (&[20], Module, HERE, I32),
    (&[34, 45], Descriptor, HERE, I32),
];

#[rustfmt::skip]
const ARM64_ELF: &[Row] = &[
    (&[0, 569], Nothing, Zero, NONE),
    (&[257], Address, Zero, WORD), (&[258], Address, Zero, bytes(4, Either)), (&[259], Address, Zero, bytes(2, Either)),
    (&[260], Address, HERE, WORD), (&[261], Address, HERE, I32), (&[262], Address, HERE, bytes(2, Signed)),
    (&[263], Address, Zero, bits(0, 16, 5, Unsigned)), (&[264], Address, Zero, bits(0, 16, 5, Any)),
    (&[265], Address, Zero, bits(16, 32, 5, Unsigned)), (&[266], Address, Zero, bits(16, 32, 5, Any)),
    (&[267], Address, Zero, bits(32, 48, 5, Unsigned)), (&[268], Address, Zero, bits(32, 48, 5, Any)),
    (&[269], Address, Zero, bits(48, 64, 5, Any)),
    (&[273], Address, HERE, IMM19), (&[274], Address, HERE, adr(0, Signed)),
    (&[275], Address, Pages, ADRP), (&[276], Address, Pages, adr(12, Any)),
    (&[277, 278], Address, OwnPage, low12(0)), (&[284], Address, OwnPage, low12(1)), (&[285], Address, OwnPage, low12(2)),
    (&[286], Address, OwnPage, low12(3)), (&[299], Address, OwnPage, low12(4)),
    (&[282, 283], Call, HERE, IMM26), (&[280], Call, HERE, IMM19), (&[279], Call, HERE, scaled(2, 16, 5, Signed)),
    (&[314], Call, HERE, I32),
    (&[311], Slot, Pages, ADRP), (&[312], Slot, OwnPage, low12(3)), (&[309], Slot, HERE, IMM19),
    (&[313], Slot, GotPage, scaled(3, 15, 10, Unsigned)),
    (&[549], FromThread, Zero, bits(12, 24, 10, Unsigned)), (&[550], FromThread, Zero, bits(0, 12, 10, Unsigned)),
    (&[551, 553], FromThread, Zero, low12(0)), (&[555], FromThread, Zero, low12(1)), (&[557], FromThread, Zero, low12(2)),
    (&[559], FromThread, Zero, low12(3)), (&[571], FromThread, Zero, low12(4)),
    (&[528], InBlock, Zero, bits(12, 24, 10, Unsigned)), (&[529], InBlock, Zero, bits(0, 12, 10, Unsigned)),
    (&[530], InBlock, Zero, low12(0)), (&[1029], InBlock, Zero, WORD),
    (&[541], Initial, Pages, ADRP), (&[542], Initial, OwnPage, low12(3)), (&[543], Initial, HERE, IMM19),
    (&[513], General, Pages, ADRP), (&[514], General, OwnPage, low12(0)),
    (&[562], Descriptor, Pages, ADRP), (&[563], Descriptor, OwnPage, low12(3)), (&[564], Descriptor, OwnPage, low12(0)),
];

#[rustfmt::skip]
const X64_COFF: &[Row] = &[
    (&[0], Nothing, Header, NONE),
    (&[1], Address, Zero, WORD), (&[2], Address, Zero, U32), (&[3], Address, Header, U32),
    (&[4], Call, Here(4), I32), (&[4], Address, Here(4), I32), (&[5], Address, Here(5), I32), (&[6], Address, Here(6), I32),
    (&[7], Address, Here(7), I32), (&[8], Address, Here(8), I32), (&[9], Address, Here(9), I32),
    (&[10], SectionNumber, Zero, bytes(2, Unsigned)), (&[11], Address, Section, U32),
];

#[rustfmt::skip]
const X64_MACHO: &[Row] = &[
    (&[0x06], Address, Zero, WORD), (&[0x04], Address, Zero, U32),
    (&[0x56], Difference, Zero, WORD), (&[0x54], Difference, Zero, bytes(4, Any)),
    (&[0x15, 0x65, 0x75, 0x85], Address, Here(4), I32), (&[0x25], Call, Here(4), I32),
    (&[0x35, 0x95], Load, Here(4), I32), (&[0x45], Slot, Here(4), I32),
];

#[rustfmt::skip]
const ARM64_MACHO: &[Row] = &[
    (&[0x06], Address, Zero, WORD), (&[0x04], Address, Zero, U32),
    (&[0x16], Difference, Zero, WORD), (&[0x14], Difference, Zero, bytes(4, Any)),
    (&[0x25], Call, HERE, IMM26), (&[0x35], Address, Pages, ADRP),
    (&[0x44], Address, OwnPage, low12(0).with(ADD)),
    // ldrb, ldrsb, ldr b, strh, ldr w, ldr s, ldr x, ldr d, ldr q and str q.
    (&[0x44], Address, OwnPage, low12(0).with(0x3940_0000)), (&[0x44], Address, OwnPage, low12(0).with(0x3980_0000)),
    (&[0x44], Address, OwnPage, low12(0).with(0x3d40_0000)), (&[0x44], Address, OwnPage, low12(1).with(0x7900_0000)),
    (&[0x44], Address, OwnPage, low12(2).with(0xb940_0000)), (&[0x44], Address, OwnPage, low12(2).with(0xbd40_0000)),
    (&[0x44], Address, OwnPage, low12(3).with(LDR)), (&[0x44], Address, OwnPage, low12(3).with(0xfd40_0000)),
    (&[0x44], Address, OwnPage, low12(4).with(0x3dc0_0000)), (&[0x44], Address, OwnPage, low12(4).with(0x3d80_0000)),
    (&[0x55, 0x85], Load, Pages, ADRP), (&[0x64, 0x94], Load, OwnPage, low12(3).with(LDR)),
    (&[0x75], Slot, HERE, I32),
];

pub fn of(target: Target) -> &'static [Row] {
    match target {
        Target::X86_64Linux => X64_ELF,
        Target::Arm64Linux => ARM64_ELF,
        Target::X86_64Windows => X64_COFF,
        Target::X86_64MacOs => X64_MACHO,
        _ => ARM64_MACHO,
    }
}
