//! Writes out the x86-64 instructions for floats.

use super::SCRATCH;
use super::emit::rm;
use super::encode::{self as op, Alu, Cond, Encoder, Imm, Opcode, Rm, Shift, Single};
use super::inst::{Form, Inst};
use crate::emit::Emitter;
use crate::machine::Reg;
use esper_ir::{Type, eval};

pub fn emit(e: &mut Emitter, inst: &Inst) {
    match *inst {
        Inst::Float { opcode, form, dst, a, ref b } => {
            let (dst, a, b, mut x) = (e.reg(dst), e.reg(a), rm(e, b), Encoder(e.asm));
            let other = x.two_address(Type::F64, dst, a, b);
            let imm =
                if let Form::Mask(predicate) = form { Imm::byte(predicate) } else { Imm::NONE };
            x.op_imm(opcode, dst, other, imm);
        }
        Inst::FloatUnary { opcode, imm, dst, src } => {
            let (dst, src, mut x) = (e.reg(dst), e.reg(src), Encoder(e.asm));
            // The other lanes are kept, so the instruction would wait for whatever wrote them.
            if dst != src {
                x.op(op::XORPS, dst, dst);
            }
            x.op_imm(opcode, dst, src.into(), imm.map_or(Imm::NONE, Imm::byte));
        }
        Inst::MinMax { is_min, ty, dst, a, b } => {
            let (dst, a, b, mut x) = (e.reg(dst), e.reg(a), e.reg(b), Encoder(e.asm));
            let other = x.two_address(ty, dst, a, b.into());
            x.min_max(is_min, ty, dst, other);
        }
        Inst::Transfer { ty, dst, src } => {
            let (dst, src, mut x) = (e.reg(dst), e.reg(src), Encoder(e.asm));
            x.transfer(ty, dst, src);
        }
        Inst::UnsignedToFloat { ty, dst, src } => {
            let (dst, src, mut x) = (e.reg(dst), e.reg(src), Encoder(e.asm));
            x.unsigned_to_float(ty, dst, src);
        }
        Inst::FloatToInt { is_signed, from, to, dst, src } => {
            let (dst, src, mut x) = (e.reg(dst), e.reg(src), Encoder(e.asm));
            x.float_to_int(is_signed, from, to, [dst, src, e.context.convention.float_scratch]);
        }
        _ => unreachable!("the other instructions are on integers"),
    }
}

impl Encoder<'_> {
    /// `ucomiss` or `ucomisd`.
    pub fn order(&mut self, ty: Type, a: Reg, b: impl Into<Rm>) {
        self.op(Opcode::escaped(0x2e).prefixed(if ty == Type::F64 { 0x66 } else { 0 }), a, b);
    }

    /// Copies bits to the bank of `ty` from the other one.
    pub fn transfer(&mut self, ty: Type, dst: Reg, src: Reg) {
        if ty.is_float() {
            self.op(op::MOVD_TO_FLOAT.sized(ty), dst, src);
        } else {
            self.op(op::MOVD_FROM_FLOAT.sized(ty), src, dst);
        }
    }

    /// The processor's own minimum and maximum are right only for ordered, unequal operands.
    fn min_max(&mut self, is_min: bool, ty: Type, dst: Reg, other: Rm) {
        self.order(ty, dst, other);
        let unequal = self.skip(!Cond::EQUAL);
        let unordered = self.skip(Cond::PARITY);
        // Equal operands differ in the sign of zero at most.
        self.op(if is_min { op::ORPS } else { op::ANDPS }, dst, other);
        let after_equal = self.skip(Cond::ALWAYS);
        self.land(unordered);
        self.op(op::ADDS.scalar(ty), dst, other);
        let after_nan = self.skip(Cond::ALWAYS);
        self.land(unequal);
        self.op(if is_min { op::MINS } else { op::MAXS }.scalar(ty), dst, other);
        self.land(after_equal);
        self.land(after_nan);
    }

    fn unsigned_to_float(&mut self, ty: Type, dst: Reg, src: Reg) {
        let convert = op::CVTSI2S.scalar(ty).wide();
        self.op(op::XORPS, dst, dst);
        self.op(convert, dst, src);
        self.op(op::TEST.wide(), src, src);
        let done = self.skip(!Cond::SIGN);
        // Halve it, keeping the lost bit in the lowest one so that it still rounds correctly.
        self.mov(Type::I64, SCRATCH, src);
        self.shift(Shift::Shr, Type::I64, SCRATCH, 1);
        let even = self.skip(!Cond::BELOW);
        self.alu_imm(Alu::Or, Type::I64, SCRATCH, 1);
        self.land(even);
        self.op(convert, dst, SCRATCH);
        self.op(op::ADDS.scalar(ty), dst, dst);
        self.land(done);
    }

    /// The processor gives the lowest integer for everything that it cannot convert.
    fn float_to_int(&mut self, is_signed: bool, from: Type, to: Type, [dst, src, spare]: [Reg; 3]) {
        let convert = op::CVTTS2SI.scalar(from).sized(to);
        self.op(convert, dst, src);
        let fits = if is_signed {
            self.alu_imm(Alu::Cmp, to, dst, 1);
            self.skip(!Cond::OVERFLOW)
        } else {
            self.op(op::TEST.wide(), dst, dst);
            self.skip(!Cond::SIGN)
        };
        self.op(op::XORPS, spare, spare);
        self.order(from, src, spare);
        let is_zero = self.skip(if is_signed { Cond::PARITY } else { Cond::BELOW });
        let is_right = if is_signed {
            self.skip(Cond::BELOW)
        } else {
            self.mov_imm(SCRATCH, eval::from_f64(from, i64::MIN as f64));
            self.transfer(from, spare, SCRATCH);
            self.op(op::ADDS.scalar(from), spare, src);
            self.op(convert, dst, spare);
            // btc dst, 63: puts back what was subtracted, or turns a second failure into zero.
            self.group(Opcode::escaped(0xba).wide(), 7, dst, Imm::byte(63));
            self.skip(!Cond::BELOW)
        };
        self.single(Single::Not, to, dst, Imm::NONE);
        let is_highest = self.skip(Cond::ALWAYS);
        self.land(is_zero);
        self.zero(dst);
        [fits, is_right, is_highest].into_iter().for_each(|skip| self.land(skip));
    }
}
