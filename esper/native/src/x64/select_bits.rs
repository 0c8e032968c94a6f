//! Selects x86-64 instructions for the unary integer operations, which mostly count and move bits.

use super::X64;
use super::encode::{self as op, Alu, Shift, Single};
use super::inst::{Count, Inst, Src};
use super::select::computed_as;
use crate::lower::Lowering;
use crate::machine::VReg;
use esper_ir::{Features, Type, UnaryOp, Value};

/// Each group of 1, 2 and 4 bits that is the lower of a pair.
const LOWER: [u64; 3] = [0x5555_5555_5555_5555, 0x3333_3333_3333_3333, 0x0f0f_0f0f_0f0f_0f0f];

impl Lowering<'_, X64> {
    pub(super) fn unary(&mut self, op: UnaryOp, ty: Type, dst: VReg, value: Value) {
        let (wide, bits) = (computed_as(ty), ty.bits() as i32);
        let counts = matches!(op, UnaryOp::Clz | UnaryOp::Popcnt);
        let a = if counts { self.promoted(value, false) } else { self.reg(value) };
        let make = |opcode: op::Opcode, dst, a| Inst::Make {
            opcode: opcode.sized(wide),
            dst,
            src: Src::Value(a),
        };
        let last = match op {
            UnaryOp::Neg => Inst::Single { op: Single::Neg, ty: wide, dst, a },
            UnaryOp::Not => Inst::Single { op: Single::Not, ty: wide, dst, a },
            UnaryOp::Clz if self.has(Features::LZCNT) && ty == wide => make(op::LZCNT, dst, a),
            UnaryOp::Clz if self.has(Features::LZCNT) => {
                let a = self.push_int(|dst| make(op::LZCNT, dst, a));
                Inst::Alu { op: Alu::Sub, ty: wide, dst, a, b: Src::Imm(32 - bits) }
            }
            UnaryOp::Clz => {
                let if_zero = (2 * bits - 1) as u8;
                let a =
                    self.push_int(|dst| Inst::Scan { opcode: op::BSR, ty: wide, dst, a, if_zero });
                Inst::Alu { op: Alu::Xor, ty: Type::I32, dst, a, b: Src::Imm(bits - 1) }
            }
            UnaryOp::Ctz if ty != wide => {
                make(op::BSF, dst, self.alu(Alu::Or, wide, a, Src::Imm(1 << bits)))
            }
            UnaryOp::Ctz if self.has(Features::BMI1) => make(op::TZCNT, dst, a),
            UnaryOp::Ctz => Inst::Scan { opcode: op::BSF, ty, dst, a, if_zero: bits as u8 },
            UnaryOp::Popcnt if self.has(Features::POPCNT) => make(op::POPCNT, dst, a),
            UnaryOp::Popcnt => self.count_ones(wide, dst, a),
            UnaryOp::Bswap => swap_bytes(ty, dst, a),
            UnaryOp::Bitrev => swap_bytes(ty, dst, self.reverse_within_bytes(wide, a)),
            _ => unreachable!("the other operations are on floats"),
        };
        self.push(last);
    }

    /// Adds neighbouring groups of bits, and then all bytes by a multiplication.
    fn count_ones(&mut self, ty: Type, dst: VReg, a: VReg) -> Inst {
        let [ones, twos, fours] = LOWER.map(|bits| self.pattern(ty, bits));
        let upper = self.upper_halves(ty, a, 1, ones);
        let pairs = self.alu(Alu::Sub, ty, a, Src::Value(upper));
        let upper = self.upper_halves(ty, pairs, 2, twos);
        let lower = self.alu(Alu::And, ty, pairs, twos);
        let nibbles = self.alu(Alu::Add, ty, lower, Src::Value(upper));
        let upper = self.shifted(Shift::Shr, ty, nibbles, 4);
        let sums = self.alu(Alu::Add, ty, nibbles, Src::Value(upper));
        let (a, b) = (self.alu(Alu::And, ty, sums, fours), self.pattern(ty, u64::MAX / 0xff));
        let a = self.push_int(|dst| Inst::Multiply { ty, dst, a, b });
        Inst::Shift { op: Shift::Shr, ty, dst, a, count: Count::Imm(ty.bits() as u8 - 8) }
    }

    fn reverse_within_bytes(&mut self, ty: Type, mut a: VReg) -> VReg {
        for (width, bits) in [1, 2, 4].into_iter().zip(LOWER) {
            let mask = self.pattern(ty, bits);
            let upper = self.upper_halves(ty, a, width, mask);
            let lower = self.alu(Alu::And, ty, a, mask);
            let lower = self.shifted(Shift::Shl, ty, lower, width);
            a = self.alu(Alu::Or, ty, lower, Src::Value(upper));
        }
        a
    }

    fn upper_halves(&mut self, ty: Type, a: VReg, width: u8, mask: Src) -> VReg {
        let shifted = self.shifted(Shift::Shr, ty, a, width);
        self.alu(Alu::And, ty, shifted, mask)
    }

    fn shifted(&mut self, op: Shift, ty: Type, a: VReg, count: u8) -> VReg {
        self.push_int(|dst| Inst::Shift { op, ty, dst, a, count: Count::Imm(count) })
    }

    fn pattern(&mut self, ty: Type, bits: u64) -> Src {
        if ty == Type::I64 { Src::Value(self.int_constant(bits)) } else { Src::Imm(bits as i32) }
    }
}

fn swap_bytes(ty: Type, dst: VReg, a: VReg) -> Inst {
    match ty {
        Type::I8 => Inst::Make { opcode: op::MOV, dst, src: Src::Value(a) },
        Type::I16 => Inst::Shift { op: Shift::Rol, ty, dst, a, count: Count::Imm(8) },
        _ => Inst::ByteSwap { ty, dst, a },
    }
}
