//! The bytes of x86-64 instructions.

use super::X64;
use crate::assembler::{Assembler, Jumps};
use crate::machine::Reg;
use crate::object::RelocKind;
use esper_ir::{Symbol, Type};

/// From the low byte up: the opcode, the escape bytes' number, a prefix, and the flags below.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Opcode(u32);

const WIDE: u32 = 1 << 24;
/// The register in this field is a byte, so `spl` to `dil` need a REX prefix.
const BYTE_REG: u32 = 1 << 25;
const BYTE_RM: u32 = 1 << 26;

impl Opcode {
    pub const fn plain(byte: u8) -> Opcode {
        Opcode(byte as u32)
    }

    /// After `0f`.
    pub const fn escaped(byte: u8) -> Opcode {
        Opcode(0x100 | byte as u32)
    }

    /// After `0f 38`.
    const fn escaped_38(byte: u8) -> Opcode {
        Opcode(0x200 | byte as u32)
    }

    /// After `0f 3a`.
    pub const fn escaped_3a(byte: u8) -> Opcode {
        Opcode(0x300 | byte as u32)
    }

    pub const fn prefixed(self, prefix: u8) -> Opcode {
        Opcode(self.0 | (prefix as u32) << 16)
    }

    pub const fn wide(self) -> Opcode {
        Opcode(self.0 | WIDE)
    }

    pub const fn of_byte(self) -> Opcode {
        Opcode(self.0 | BYTE_RM)
    }

    /// The form for integers of this type. A byte form is always the even opcode just below.
    #[inline]
    pub fn sized(self, ty: Type) -> Opcode {
        match ty {
            Type::I8 => Opcode(self.0 & !1 | BYTE_REG | BYTE_RM),
            Type::I16 => self.prefixed(0x66),
            Type::I32 | Type::F32 => self,
            Type::I64 | Type::F64 | Type::Ptr => self.wide(),
        }
    }

    /// The form for one float of this type.
    pub fn scalar(self, ty: Type) -> Opcode {
        self.prefixed(if ty == Type::F32 { 0xf3 } else { 0xf2 })
    }
}

pub const MOV: Opcode = Opcode::plain(0x8b);
pub const MOV_STORE: Opcode = Opcode::plain(0x89);
pub const MOV_IMM: Opcode = Opcode::plain(0xc7);
pub const MOVSXD: Opcode = Opcode::plain(0x63).wide();
pub const LEA: Opcode = Opcode::plain(0x8d);
pub const TEST: Opcode = Opcode::plain(0x85);
pub const IMUL: Opcode = Opcode::escaped(0xaf);
pub const BSF: Opcode = Opcode::escaped(0xbc);
pub const BSR: Opcode = Opcode::escaped(0xbd);
pub const TZCNT: Opcode = BSF.prefixed(0xf3);
pub const LZCNT: Opcode = BSR.prefixed(0xf3);
pub const POPCNT: Opcode = Opcode::escaped(0xb8).prefixed(0xf3);
pub const ANDN: Opcode = Opcode::escaped_38(0xf2);
pub const SHIFTX: Opcode = Opcode::escaped_38(0xf7);
pub const RORX: Opcode = Opcode::escaped_3a(0xf0).prefixed(0xf2);

pub const MOVS: Opcode = Opcode::escaped(0x10);
pub const MOVS_STORE: Opcode = Opcode::escaped(0x11);
pub const MOVAPS: Opcode = Opcode::escaped(0x28);
pub const MOVAPS_STORE: Opcode = Opcode::escaped(0x29);
pub const MOVD_TO_FLOAT: Opcode = Opcode::escaped(0x6e).prefixed(0x66);
pub const MOVD_FROM_FLOAT: Opcode = Opcode::escaped(0x7e).prefixed(0x66);
pub const CVTSI2S: Opcode = Opcode::escaped(0x2a);
pub const CVTTS2SI: Opcode = Opcode::escaped(0x2c);
pub const SQRTS: Opcode = Opcode::escaped(0x51);
pub const ANDPS: Opcode = Opcode::escaped(0x54);
pub const ORPS: Opcode = Opcode::escaped(0x56);
pub const XORPS: Opcode = Opcode::escaped(0x57);
pub const ADDS: Opcode = Opcode::escaped(0x58);
pub const MULS: Opcode = Opcode::escaped(0x59);
pub const CVTS2S: Opcode = Opcode::escaped(0x5a);
pub const SUBS: Opcode = Opcode::escaped(0x5c);
pub const MINS: Opcode = Opcode::escaped(0x5d);
pub const DIVS: Opcode = Opcode::escaped(0x5e);
pub const MAXS: Opcode = Opcode::escaped(0x5f);
pub const CMPS: Opcode = Opcode::escaped(0xc2);

/// Predicates of [`CMPS`].
pub const EQUAL: u8 = 0;
pub const LESS: u8 = 1;

/// The operations that share the opcodes below `40` and those from `80` to `83`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alu {
    Add = 0,
    Or = 1,
    And = 4,
    Sub = 5,
    Xor = 6,
    Cmp = 7,
}

/// The operations of opcode `f7`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Single {
    Test = 0,
    Not = 2,
    Neg = 3,
    Mul = 4,
    Imul = 5,
    Div = 6,
    Idiv = 7,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shift {
    Rol = 0,
    Ror = 1,
    Shl = 4,
    Shr = 5,
    Sar = 7,
}

/// A condition code; also a kind of jump.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cond(pub u8);

impl Cond {
    pub const OVERFLOW: Cond = Cond(0);
    pub const BELOW: Cond = Cond(2);
    pub const EQUAL: Cond = Cond(4);
    pub const ABOVE: Cond = Cond(7);
    pub const SIGN: Cond = Cond(8);
    pub const PARITY: Cond = Cond(10);
    pub const LESS: Cond = Cond(12);
    pub const GREATER: Cond = Cond(15);
    pub const ALWAYS: Cond = Cond(16);
}

impl std::ops::Not for Cond {
    type Output = Cond;

    fn not(self) -> Cond {
        Cond(self.0 ^ 1)
    }
}

/// A register or memory operand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rm {
    Reg(Reg),
    /// Base, index with its shift, and offset.
    Mem(Reg, Option<(Reg, u8)>, i32),
    Symbol(RelocKind, Symbol, i32),
}

impl Rm {
    pub fn at(base: Reg, offset: i32) -> Rm {
        Rm::Mem(base, None, offset)
    }

    /// The X and B bits of a REX prefix.
    #[inline]
    fn extension(self) -> u8 {
        match self {
            Rm::Reg(base) | Rm::Mem(base, None, _) => base.number() >> 3,
            Rm::Mem(base, Some((index, _)), _) => base.number() >> 3 | index.number() >> 3 << 1,
            Rm::Symbol(..) => 0,
        }
    }
}

impl From<Reg> for Rm {
    fn from(reg: Reg) -> Rm {
        Rm::Reg(reg)
    }
}

/// An immediate and its length in bytes.
#[derive(Clone, Copy)]
pub struct Imm(i32, u8);

impl Imm {
    pub const NONE: Imm = Imm(0, 0);

    pub fn byte(value: u8) -> Imm {
        Imm(value.into(), 1)
    }

    pub fn of(ty: Type, value: i32) -> Imm {
        Imm(value, ty.bytes().min(4) as u8)
    }
}

/// Up to eight bytes: a whole instruction on registers, or else one half of an instruction.
#[derive(Default)]
struct Bytes {
    bits: u64,
    len: u8,
}

impl Bytes {
    /// `bits` must be zero above its `len` bytes, unless nothing follows.
    #[inline]
    fn push(&mut self, bits: u32, len: u8) {
        self.bits |= u64::from(bits) << (8 * self.len % 64);
        self.len += len;
    }
}

pub struct Encoder<'a>(pub &'a mut Assembler);

impl Encoder<'_> {
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.0.code.extend_from_slice(bytes);
    }

    #[inline]
    pub fn op(&mut self, opcode: Opcode, reg: Reg, rm: impl Into<Rm>) {
        self.op_imm(opcode, reg, rm.into(), Imm::NONE);
    }

    /// An instruction whose register field is more of its opcode.
    #[inline]
    pub fn group(&mut self, opcode: Opcode, digit: u8, rm: impl Into<Rm>, imm: Imm) {
        self.op_imm(Opcode(opcode.0 & !BYTE_REG), Reg(digit), rm.into(), imm);
    }

    pub fn op_imm(&mut self, Opcode(opcode): Opcode, reg: Reg, rm: Rm, imm: Imm) {
        let [byte, escape, prefix, _] = opcode.to_le_bytes();
        let rex = u8::from(opcode & WIDE != 0) << 3 | reg.number() >> 3 << 2 | rm.extension();
        let needs_rex = (rex != 0)
            | (opcode & BYTE_REG != 0) & (reg.0 >= 4)
            | (opcode & BYTE_RM != 0) & matches!(rm, Rm::Reg(Reg(4..)));
        let mut bytes = Bytes::default();
        bytes.push(prefix.into(), (prefix != 0).into());
        bytes.push(u32::from(0x40 | rex) * u32::from(needs_rex), needs_rex.into());
        let length = escape.min(2);
        bytes.push(
            [0, 0x0f, 0x380f, 0x3a0f][usize::from(escape & 3)] | u32::from(byte) << (8 * length),
            length + 1,
        );
        self.operands(bytes, reg, rm, imm);
    }

    /// An instruction with a VEX prefix, and so a `third` register.
    pub fn vex(&mut self, Opcode(opcode): Opcode, reg: Reg, third: Reg, rm: Rm, imm: Imm) {
        let [byte, escape, prefix, _] = opcode.to_le_bytes();
        let prefix = [0, 0x66, 0xf3, 0xf2].iter().position(|&known| known == prefix).unwrap_or(0);
        let high_bits = !(reg.number() >> 3 << 2 | rm.extension()) << 5 | escape;
        let rest = u8::from(opcode & WIDE != 0) << 7 | (!third.number() & 15) << 3 | prefix as u8;
        let mut bytes = Bytes::default();
        bytes.push(u32::from_le_bytes([0xc4, high_bits, rest, byte]), 4);
        self.operands(bytes, reg, rm, imm);
    }

    #[inline(always)]
    fn operands(&mut self, mut bytes: Bytes, reg: Reg, rm: Rm, imm: Imm) {
        let low = |reg: Reg| u32::from(reg.0 & 7);
        let field = low(reg) << 3;
        match rm {
            Rm::Reg(rm) => bytes.push(0xc0 | field | low(rm), 1),
            Rm::Mem(base, index, offset) => {
                // With no offset, the number of `rbp` and `r13` would mean no base.
                let (mode, offset, length) = match i8::try_from(offset) {
                    Ok(0) if low(base) != 5 => (0, 0, 0),
                    Ok(short) => (0x40, u32::from(short as u8), 1),
                    Err(_) => (0x80, offset as u32, 4),
                };
                // The number of `rsp` and `r12` announces an index byte, where it means no index.
                if index.is_some() || low(base) == 4 {
                    let index = index.map_or(4, |(reg, shift)| u32::from(shift) << 3 | low(reg));
                    bytes.push(mode | field | 4 | (index << 3 | low(base)) << 8, 2);
                } else {
                    bytes.push(mode | field | low(base), 1);
                }
                self.flush(std::mem::take(&mut bytes));
                bytes.push(offset, length);
            }
            Rm::Symbol(kind, symbol, offset) => {
                bytes.push(field | 5, 1);
                self.flush(std::mem::take(&mut bytes));
                self.0.relocate(kind, symbol, offset - 4 - i32::from(imm.1));
                bytes.push(0, 4);
            }
        }
        bytes.push(imm.0 as u32, imm.1);
        self.flush(bytes);
    }

    #[inline]
    fn flush(&mut self, bytes: Bytes) {
        let end = self.0.code.len() + usize::from(bytes.len);
        self.bytes(&bytes.bits.to_le_bytes());
        self.0.code.truncate(end);
    }

    /// An instruction with its register in the low bits of its last byte.
    pub fn short(&mut self, Opcode(opcode): Opcode, reg: Reg) {
        let rex = u8::from(opcode & WIDE != 0) << 3 | reg.0 >> 3;
        if rex != 0 {
            self.0.code.push(0x40 | rex);
        }
        if opcode & 0x100 != 0 {
            self.0.code.push(0x0f);
        }
        self.0.code.push(opcode as u8 | reg.0 & 7);
    }

    #[inline]
    pub fn alu(&mut self, op: Alu, ty: Type, dst: Reg, src: impl Into<Rm>) {
        self.op(Opcode::plain((op as u8) << 3 | 3).sized(ty), dst, src);
    }

    pub fn alu_into(&mut self, op: Alu, ty: Type, dst: Rm, src: Reg) {
        self.op(Opcode::plain((op as u8) << 3 | 1).sized(ty), src, dst);
    }

    pub fn alu_imm(&mut self, op: Alu, ty: Type, dst: impl Into<Rm>, value: i32) {
        let (opcode, imm) = match i8::try_from(value) {
            Ok(short) if ty != Type::I8 => (0x83, Imm::byte(short as u8)),
            _ => (0x81, Imm::of(ty, value)),
        };
        self.group(Opcode::plain(opcode).sized(ty), op as u8, dst, imm);
    }

    pub fn single(&mut self, op: Single, ty: Type, rm: impl Into<Rm>, imm: Imm) {
        self.group(Opcode::plain(0xf7).sized(ty), op as u8, rm, imm);
    }

    pub fn shift(&mut self, op: Shift, ty: Type, reg: Reg, count: u8) {
        let (opcode, imm) = if count == 1 { (0xd1, Imm::NONE) } else { (0xc1, Imm::byte(count)) };
        self.group(Opcode::plain(opcode).sized(ty), op as u8, reg, imm);
    }

    pub fn cmov(&mut self, cond: Cond, ty: Type, dst: Reg, src: impl Into<Rm>) {
        self.op(Opcode::escaped(0x40 | cond.0).sized(ty), dst, src);
    }

    /// Sets the low byte of `dst` to 0 or 1.
    pub fn set(&mut self, cond: Cond, dst: Reg) {
        self.group(Opcode::escaped(0x90 | cond.0).of_byte(), 0, dst, Imm::NONE);
    }

    /// Copies at least the bits of `ty`, unless they are there already.
    #[inline]
    pub fn mov(&mut self, ty: Type, dst: Reg, src: impl Into<Rm>) {
        match src.into() {
            Rm::Reg(src) if src == dst => {}
            Rm::Reg(src) if ty.is_float() => self.op(MOVAPS, dst, src),
            src if ty.is_float() => self.op(MOVS.scalar(ty), dst, src),
            src => self.op(MOV.sized(ty.max(Type::I32)), dst, src),
        }
    }

    /// Leaves the flags alone.
    pub fn mov_imm(&mut self, dst: Reg, bits: u64) {
        if let Ok(word) = u32::try_from(bits) {
            self.short(Opcode::plain(0xb8), dst);
            self.bytes(&word.to_le_bytes());
        } else if let Ok(word) = i32::try_from(bits as i64) {
            self.group(MOV_IMM.wide(), 0, dst, Imm::of(Type::I64, word));
        } else {
            self.short(Opcode::plain(0xb8).wide(), dst);
            self.bytes(&bits.to_le_bytes());
        }
    }

    /// Starts a jump over a few bytes, to be given to [`land`](Self::land).
    pub fn skip(&mut self, cond: Cond) -> usize {
        X64::write_jump(&mut self.0.code, cond.0.into(), 2, 2);
        self.0.code.len()
    }

    pub fn land(&mut self, skip: usize) {
        self.0.code[skip - 1] = (self.0.code.len() - skip) as u8;
    }

    pub fn trap(&mut self) {
        self.bytes(&[0x0f, 0x0b]);
    }

    pub fn trap_if(&mut self, cond: Cond) {
        let skip = self.skip(!cond);
        self.trap();
        self.land(skip);
    }
}

impl Jumps for X64 {
    const ALWAYS: u32 = Cond::ALWAYS.0 as u32;
    const REACH: u64 = i32::MAX as u64;

    fn opposite(kind: u32) -> u32 {
        kind ^ 1
    }

    fn jump_size(kind: u32, distance: i64) -> u32 {
        if i8::try_from(distance - 2).is_ok() { 2 } else { 5 + u32::from(kind != Self::ALWAYS) }
    }

    fn write_jump(out: &mut Vec<u8>, kind: u32, size: u32, distance: i64) {
        let [a, b, c, d] = ((distance - i64::from(size)) as i32).to_le_bytes();
        match size {
            2 => out.extend([if kind == Self::ALWAYS { 0xeb } else { 0x70 | kind as u8 }, a]),
            5 => out.extend([0xe9, a, b, c, d]),
            _ => out.extend([0x0f, 0x80 | kind as u8, a, b, c, d]),
        }
    }
}
