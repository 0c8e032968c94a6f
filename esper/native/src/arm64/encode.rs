//! The words of arm64 instructions. A constant here has zero in its register fields.

use super::{ADDRESS_SCRATCH, Arm64, ZERO};
use crate::assembler::{Assembler, Jumps};
use crate::machine::Reg;
use crate::object::RelocKind;
use esper_ir::{Symbol, Type};

pub const ADD: u32 = 0x0b00_0000;
pub const SUB: u32 = 0x4b00_0000;
/// Makes an addition or a subtraction set the flags.
pub const FLAGS: u32 = 0x2000_0000;
pub const AND: u32 = 0x0a00_0000;
pub const ORR: u32 = 0x2a00_0000;
pub const EOR: u32 = 0x4a00_0000;
pub const ANDS: u32 = 0x6a00_0000;
/// Makes a logical operation complement its second operand.
pub const INVERTED: u32 = 0x0020_0000;
pub const MADD: u32 = 0x1b00_0000;
pub const MSUB: u32 = 0x1b00_8000;
pub const MUL: u32 = MADD | ra(ZERO);
pub const SMULH: u32 = 0x9b40_7c00;
pub const UMULH: u32 = 0x9bc0_7c00;
pub const UDIV: u32 = 0x1ac0_0800;
pub const SDIV: u32 = 0x1ac0_0c00;
/// With a [`Shift`] from bit 10.
pub const SHIFTV: u32 = 0x1ac0_2000;
pub const RBIT: u32 = 0x5ac0_0000;
pub const REV16: u32 = 0x5ac0_0400;
pub const REV32: u32 = 0x5ac0_0800;
pub const REV64: u32 = 0xdac0_0c00;
pub const CLZ: u32 = 0x5ac0_1000;
pub const CSEL: u32 = 0x1a80_0000;
pub const CSINC: u32 = 0x1a80_0400;
pub const MOVN: u32 = 0x1280_0000;
pub const MOVZ: u32 = 0x5280_0000;
pub const MOVK: u32 = 0x7280_0000;
pub const ADR: u32 = 0x1000_0000;
pub const ADRP: u32 = 0x9000_0000;

pub const FMUL: u32 = 0x1e20_0800;
pub const FDIV: u32 = 0x1e20_1800;
pub const FADD: u32 = 0x1e20_2800;
pub const FSUB: u32 = 0x1e20_3800;
pub const FMAX: u32 = 0x1e20_4800;
pub const FMIN: u32 = 0x1e20_5800;
pub const FMOV: u32 = 0x1e20_4000;
pub const FABS: u32 = 0x1e20_c000;
pub const FNEG: u32 = 0x1e21_4000;
pub const FSQRT: u32 = 0x1e21_c000;
pub const FCVT_WIDEN: u32 = 0x1e22_c000;
pub const FCVT_NARROW: u32 = 0x1e62_4000;
pub const FRINTN: u32 = 0x1e24_4000;
pub const FRINTP: u32 = 0x1e24_c000;
pub const FRINTM: u32 = 0x1e25_4000;
pub const FRINTZ: u32 = 0x1e25_c000;
pub const FCMP: u32 = 0x1e20_2000;
pub const FCMP_ZERO: u32 = 0x1e20_2008;
pub const FCSEL: u32 = 0x1e20_0c00;
pub const SCVTF: u32 = 0x1e22_0000;
pub const UCVTF: u32 = 0x1e23_0000;
pub const FCVTZS: u32 = 0x1e38_0000;
pub const FCVTZU: u32 = 0x1e39_0000;
pub const FMOV_TO_INT: u32 = 0x1e26_0000;
pub const FMOV_FROM_INT: u32 = 0x1e27_0000;
const FMOV_IMM: u32 = 0x1e20_1000;

/// These work on the low eight bytes of vector registers.
pub const CNT_8B: u32 = 0x0e20_5800;
pub const ADDV_8B: u32 = 0x0e31_b800;
pub const AND_8B: u32 = 0x0e20_1c00;
pub const ORR_8B: u32 = 0x0ea0_1c00;

pub const B: u32 = 0x1400_0000;
pub const BL: u32 = 0x9400_0000;
pub const BR: u32 = 0xd61f_0000;
pub const BLR: u32 = 0xd63f_0000;
pub const RET: u32 = 0xd65f_03c0;
const B_COND: u32 = 0x5400_0000;
pub const CBZ: u32 = 0x3400_0000;
const TBZ: u32 = 0x3600_0000;
/// Turns `cbz` into `cbnz`, and `tbz` into `tbnz`.
pub const NOT_ZERO: u32 = 0x0100_0000;
pub const UDF: u32 = 0;

pub const fn rd(reg: Reg) -> u32 {
    reg.0 as u32 % 32
}

pub const fn rn(reg: Reg) -> u32 {
    rd(reg) << 5
}

pub const fn ra(reg: Reg) -> u32 {
    rd(reg) << 10
}

pub const fn rm(reg: Reg) -> u32 {
    rd(reg) << 16
}

/// The bit that makes an instruction work on 64-bit integers.
pub const WIDE: u32 = 1 << 31;

/// [`WIDE`], if `ty` needs it.
pub fn sf(ty: Type) -> u32 {
    if ty.bits() == 64 { WIDE } else { 0 }
}

/// The bit that makes an instruction work on 64-bit floats, if `ty` needs it.
pub fn ftype(ty: Type) -> u32 {
    u32::from(ty.bits() == 64) << 22
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shift {
    Lsl,
    Lsr,
    Asr,
    Ror,
}

impl Shift {
    /// Shifts the second operand of an arithmetic or logical operation.
    pub fn by(self, count: u32) -> u32 {
        (self as u32) << 22 | count << 10
    }
}

/// The field that extends a register of this type.
pub fn extension(from: Type, is_signed: bool) -> u32 {
    (u32::from(is_signed) << 2 | from.bytes().ilog2()) << 13
}

/// Makes an addition or a subtraction extend its second operand, and lets its first be `sp`.
pub fn extended(from: Type, is_signed: bool) -> u32 {
    1 << 21 | extension(from, is_signed)
}

/// `sbfm` or `ubfm`: bits `0..=highest`, rotated right.
pub fn bitfield(ty: Type, is_signed: bool, rotation: u32, highest: u32) -> u32 {
    (if is_signed { 0x1300_0000 } else { 0x5300_0000 })
        | sf(ty)
        | ftype(ty)
        | rotation << 16
        | highest << 10
}

/// `extr`, which rotates right if both its operands are the same.
pub fn extract(ty: Type, count: u32) -> u32 {
    0x1380_0000 | sf(ty) | ftype(ty) | count << 10
}

/// The immediate form of an addition or a subtraction, which may turn into the other.
pub fn arithmetic_imm(op: u32, value: i64) -> Option<u32> {
    let (op, size) = (if value < 0 { op ^ (ADD ^ SUB) } else { op }, value.unsigned_abs());
    let field = match size {
        ..0x1000 => size,
        ..0x100_0000 if size % 0x1000 == 0 => 1 << 12 | size >> 12,
        _ => return None,
    };
    Some(op & !ADD | 0x1100_0000 | (field as u32) << 10)
}

/// The immediate form of a logical operation: a rotated run of ones, repeated.
pub fn logical_imm(op: u32, bits: u64) -> Option<u32> {
    let bits = if op & WIDE == 0 { (bits & 0xffff_ffff) * 0x1_0000_0001 } else { bits };
    if bits == 0 || bits == u64::MAX {
        return None;
    }
    // With a run of ones at the bottom and zeros at the top, those two make one period.
    let rotation = (bits & bits.wrapping_add(1)).trailing_zeros() % 64;
    let aligned = bits.rotate_right(rotation);
    let ones = aligned.trailing_ones();
    let period = ones + aligned.leading_zeros();
    let immr = rotation.wrapping_neg() & (period - 1);
    let imms = (period.wrapping_neg() << 1 | (ones - 1)) & 0x3f;
    let fields = u32::from(period == 64) << 22 | immr << 16 | imms << 10;
    (bits.rotate_right(period) == bits).then_some(op & !AND | 0x1200_0000 | fields)
}

/// The `fmov` that makes these bits, if there is one.
pub fn float_imm(bits: u64) -> Option<u32> {
    let (ty, fraction) = if bits >> 32 == 0 { (Type::F32, 19) } else { (Type::F64, 48) };
    // Below the sign, an exponent starts with `10..0` or `01..1`.
    let middle = ty.bits() - fraction - 7;
    let exponent = (bits & !ty.sign_bit()) >> (fraction + 6);
    let is_near_one = exponent == 1 << (middle - 1) || exponent == (1 << (middle - 1)) - 1;
    let imm = (bits >> (ty.bits() - 1) << 7 | bits >> fraction & 0x7f) as u32;
    (is_near_one && bits.trailing_zeros() >= fraction).then_some(FMOV_IMM | ftype(ty) | imm << 13)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cond(u32);

impl Cond {
    pub const EQ: Cond = Cond(0);
    pub const HS: Cond = Cond(2);
    pub const MI: Cond = Cond(4);
    pub const VS: Cond = Cond(6);
    pub const HI: Cond = Cond(8);
    pub const GE: Cond = Cond(10);
    pub const GT: Cond = Cond(12);

    /// As a field of a conditional select.
    pub fn field(self) -> u32 {
        self.0 << 12
    }

    pub fn jump(self) -> u32 {
        B_COND | self.0
    }
}

impl std::ops::Not for Cond {
    type Output = Cond;

    fn not(self) -> Cond {
        Cond(self.0 ^ 1)
    }
}

/// `tbz`, without its register.
pub fn jump_if_clear(bit: u32) -> u32 {
    TBZ | bit >> 5 << 31 | (bit % 32) << 19
}

/// A load or a store of one register, without its address mode.
#[derive(Clone, Copy)]
pub struct Access(u32);

impl Access {
    pub fn store(ty: Type) -> Access {
        Access(0x3800_0000 | ty.bytes().ilog2() << 30 | u32::from(ty.is_float()) << 26)
    }

    pub fn load(ty: Type) -> Access {
        Access(Access::store(ty).0 | 1 << 22)
    }

    pub fn load_signed(ty: Type, to: Type) -> Access {
        Access(Access::store(ty).0 | if to.bits() == 64 { 2 } else { 3 } << 22)
    }

    /// With an offset of zero, for the linker to fill in.
    pub fn unplaced(self) -> u32 {
        self.0 | 1 << 24
    }

    fn scale(self) -> u32 {
        self.0 >> 30
    }

    fn with_offset(self, offset: i32) -> Option<u32> {
        let scaled = offset >> self.scale();
        if scaled << self.scale() == offset && (0..0x1000).contains(&scaled) {
            return Some(self.unplaced() | (scaled as u32) << 10);
        }
        (-0x100..0x100).contains(&offset).then_some(self.0 | (offset as u32 & 0x1ff) << 12)
    }
}

/// An address with its registers: a base that may be `sp`, an index and an offset.
#[derive(Clone, Copy)]
pub struct Mem {
    pub base: Reg,
    /// With its [`extension`] and its shift.
    pub index: Option<(Reg, u32, u32)>,
    pub offset: i32,
}

impl Mem {
    pub fn at(base: Reg, offset: u32) -> Mem {
        Mem { base, index: None, offset: offset as i32 }
    }
}

pub struct Encoder<'a>(pub &'a mut Assembler);

impl Encoder<'_> {
    #[inline]
    pub fn word(&mut self, word: u32) {
        self.0.code.extend_from_slice(&word.to_le_bytes());
    }

    pub fn mov(&mut self, to: Reg, from: Reg) {
        self.word(ORR | WIDE | rd(to) | rn(ZERO) | rm(from));
    }

    pub fn mov_imm(&mut self, to: Reg, bits: u64) {
        let (wide, count) = if bits >> 32 == 0 { (0, 2) } else { (WIDE, 4) };
        let halves = || (0..count).map(|at| (at, u32::from((bits >> (16 * at)) as u16)));
        let others = |filler: u32| halves().filter(move |&(_, half)| half != filler);
        let (first, filler) =
            if others(0xffff).count() < others(0).count() { (MOVN, 0xffff) } else { (MOVZ, 0) };
        if others(filler).count() > 1
            && let Some(orr) = logical_imm(ORR | wide, bits)
        {
            return self.word(orr | rd(to) | rn(ZERO));
        }
        let mut rest = others(filler);
        let (at, half) = rest.next().unwrap_or((0, filler));
        self.word(first | wide | at << 21 | (half ^ filler) << 5 | rd(to));
        rest.for_each(|(at, half)| self.word(MOVK | wide | at << 21 | half << 5 | rd(to)));
    }

    /// `to = from op bits` on 64 bits, where `from` may be `sp`, and so may `to` if no flags are set.
    pub fn arithmetic(&mut self, op: u32, to: Reg, from: Reg, bits: i64) {
        let word = arithmetic_imm(op, bits).unwrap_or_else(|| {
            self.mov_imm(ADDRESS_SCRATCH, bits as u64);
            op | extended(Type::I64, false) | rm(ADDRESS_SCRATCH)
        });
        self.word(word | WIDE | rd(to) | rn(from));
    }

    pub fn load_address(&mut self, to: Reg, Mem { mut base, index, offset }: Mem) {
        let Some((index, extension, shift)) = index else {
            return self.arithmetic(ADD, to, base, offset.into());
        };
        if offset != 0 {
            self.arithmetic(ADD, ADDRESS_SCRATCH, base, offset.into());
            base = ADDRESS_SCRATCH;
        }
        self.word(ADD | WIDE | 1 << 21 | extension | shift << 10 | rd(to) | rn(base) | rm(index));
    }

    /// Reaches any address, in one instruction where there is a form for it.
    pub fn access(&mut self, access: Access, reg: Reg, mut mem: Mem) {
        let is_scalable = |&(_, _, shift): &(Reg, u32, u32)| shift == 0 || shift == access.scale();
        let word = match (mem.index, access.with_offset(mem.offset)) {
            (None, Some(word)) => word,
            (Some(index), word) if is_scalable(&index) && (mem.offset == 0 || word.is_none()) => {
                if mem.offset != 0 {
                    self.arithmetic(ADD, ADDRESS_SCRATCH, mem.base, mem.offset.into());
                    mem.base = ADDRESS_SCRATCH;
                }
                let (index, extension, shift) = index;
                access.0 | 0x0020_0800 | extension | u32::from(shift != 0) << 12 | rm(index)
            }
            (_, word) => {
                let offset = if word.is_some() { 0 } else { mem.offset };
                self.load_address(ADDRESS_SCRATCH, Mem { offset, ..mem });
                mem.base = ADDRESS_SCRATCH;
                word.unwrap_or(access.unplaced())
            }
        };
        self.word(word | rd(reg) | rn(mem.base));
    }

    /// Finds the page with one instruction, which `word` then takes in `Rn`.
    pub fn paged(
        &mut self,
        page: Reg,
        word: u32,
        kinds: [RelocKind; 2],
        symbol: Symbol,
        offset: i32,
    ) {
        for (kind, word) in kinds.into_iter().zip([ADRP | rd(page), word | rn(page)]) {
            self.0.relocate(kind, symbol, offset);
            self.word(word);
        }
    }

    pub fn local_address(&mut self, to: Reg, symbol: Symbol, offset: i32) {
        let add = arithmetic_imm(ADD | WIDE, 0).expect("0 is an immediate") | rd(to);
        self.paged(to, add, [RelocKind::Page, RelocKind::InPage], symbol, offset);
    }

    /// Reaches into a symbol that binds locally, whose address is a multiple of `align`.
    pub fn access_local(
        &mut self,
        access: Access,
        reg: Reg,
        symbol: Symbol,
        offset: i32,
        align: u64,
    ) {
        if (align | offset as u64).trailing_zeros() >= access.scale() {
            let kinds = [RelocKind::Page, RelocKind::Access(access.scale() as u8)];
            return self.paged(ADDRESS_SCRATCH, access.unplaced() | rd(reg), kinds, symbol, offset);
        }
        self.local_address(ADDRESS_SCRATCH, symbol, offset);
        self.access(access, reg, Mem::at(ADDRESS_SCRATCH, 0));
    }

    /// Jumps over the next `count` instructions.
    pub fn skip(&mut self, kind: u32, count: i64) {
        self.word(with_distance(kind, 4 + 4 * count));
    }
}

/// The bits that a jump has for its distance in instructions.
fn reach(kind: u32) -> u32 {
    match kind {
        B => 26,
        _ if kind & 0x7e00_0000 == TBZ => 14,
        _ => 19,
    }
}

fn with_distance(kind: u32, distance: i64) -> u32 {
    let field = (distance / 4) as u32 & ((1 << reach(kind)) - 1);
    kind | if kind == B { field } else { field << 5 }
}

impl Jumps for Arm64 {
    const ALWAYS: u32 = B;
    const REACH: u64 = 1 << 27;

    fn opposite(kind: u32) -> u32 {
        kind ^ if kind & 0xff00_0000 == B_COND { 1 } else { NOT_ZERO }
    }

    fn jump_size(kind: u32, distance: i64) -> u32 {
        let limit = 2 << reach(kind);
        if kind == B || (-limit..limit).contains(&distance) { 4 } else { 8 }
    }

    fn write_jump(out: &mut Vec<u8>, kind: u32, size: u32, distance: i64) {
        if size == 4 {
            return out.extend(with_distance(kind, distance).to_le_bytes());
        }
        out.extend(with_distance(Self::opposite(kind), 8).to_le_bytes());
        out.extend(with_distance(B, distance - 4).to_le_bytes());
    }
}
