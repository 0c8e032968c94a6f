//! Selects arm64 instructions for floats.

use super::Arm64;
use super::encode::{self as op, Cond, ftype, sf};
use super::inst::{Inst, Test, Word};
use super::select::COMPARE;
use crate::lower::Lowering;
use crate::machine::{Bank, VReg};
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Type, UnaryOp, Value};

impl Lowering<'_, Arm64> {
    pub(super) fn float_unary(&mut self, op: UnaryOp, a: Value) -> Word {
        let bits = match op {
            UnaryOp::Fneg => op::FNEG,
            UnaryOp::Fabs => op::FABS,
            UnaryOp::Fsqrt => op::FSQRT,
            UnaryOp::Ffloor => op::FRINTM,
            UnaryOp::Fceil => op::FRINTP,
            UnaryOp::Ftrunc => op::FRINTZ,
            _ => op::FRINTN,
        };
        Word::unary(bits | ftype(self.ty(a)), self.reg(a))
    }

    pub(super) fn float_binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Word {
        let (ty, a, b) = (self.ty(a), self.reg(a), self.reg(b));
        let bits = match op {
            BinaryOp::Fadd => op::FADD,
            BinaryOp::Fsub => op::FSUB,
            BinaryOp::Fmul => op::FMUL,
            BinaryOp::Fdiv => op::FDIV,
            BinaryOp::Fmin => op::FMIN,
            BinaryOp::Fmax => op::FMAX,
            _ => {
                let mask = self.float_bits(ty.sign_bit());
                let sign = self.computed(Bank::Float, Word::binary(op::AND_8B, b, mask));
                let magnitude = self.computed(Bank::Float, Word::unary(op::FABS | ftype(ty), a));
                return Word::binary(op::ORR_8B, magnitude, sign);
            }
        };
        Word::binary(bits | ftype(ty), a, b)
    }

    pub(super) fn compare_floats(&mut self, op: CompareOp, a: Value, b: Value) -> Test {
        // A NaN sets C and V, and clears N and Z.
        let cond = match op {
            CompareOp::Feq => Cond::EQ,
            CompareOp::Fne => !Cond::EQ,
            CompareOp::Flt => Cond::MI,
            CompareOp::Fle => !Cond::HI,
            CompareOp::Fgt => Cond::GT,
            _ => Cond::GE,
        };
        let word = match self.constant(b) {
            Some(0) => Word::unary(op::FCMP_ZERO | ftype(self.ty(a)), self.reg(a)),
            _ => Word::binary(op::FCMP | ftype(self.ty(a)), self.reg(a), self.reg(b)),
        };
        Test { word, cond, shortcut: None }
    }

    pub(super) fn float_convert(&mut self, op: ConvertOp, to: Type, dst: VReg, value: Value) {
        let from = self.ty(value);
        let bits = match op {
            ConvertOp::ItofS => op::SCVTF | sf(from) | ftype(to),
            ConvertOp::ItofU => op::UCVTF | sf(from) | ftype(to),
            ConvertOp::FtoiS => op::FCVTZS | sf(to) | ftype(from),
            ConvertOp::FtoiU => op::FCVTZU | sf(to) | ftype(from),
            ConvertOp::Fconv if to == Type::F64 => op::FCVT_WIDEN,
            ConvertOp::Fconv => op::FCVT_NARROW,
            _ if to.is_float() => op::FMOV_FROM_INT | sf(to) | ftype(to),
            _ => op::FMOV_TO_INT | sf(to) | ftype(to),
        };
        let word = Word::unary(bits, self.promoted(value, op == ConvertOp::ItofS));
        if to.bits() >= 32 {
            return self.push(Inst::Compute { word, dst });
        }
        let wide = self.int(word);
        if op == ConvertOp::FtoiU {
            return self.limit(dst, wide, Cond::HI, to.mask());
        }
        let capped = self.int_temp();
        self.limit(capped, wide, Cond::GT, to.mask() >> 1);
        self.limit(dst, capped, !Cond::GE, !(to.mask() >> 1));
    }

    /// Replaces a 32-bit `value` by `bound` where it is beyond it.
    fn limit(&mut self, dst: VReg, value: VReg, beyond: Cond, bound: u64) {
        let bound = self.int_constant(bound);
        let test = Test { word: Word::binary(COMPARE, value, bound), cond: beyond, shortcut: None };
        self.push(Inst::Conditional { test, word: Word::binary(op::CSEL, bound, value), dst });
    }
}
