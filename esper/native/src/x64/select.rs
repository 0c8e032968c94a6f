//! Selects x86-64 instructions for memory, integer arithmetic and comparisons.
//!
//! Narrow integers are computed in 32 bits wherever the bits above them cannot matter.

use super::X64;
use super::encode::{self as op, Alu, Cond, Opcode, Shift, Single};
use super::inst::{Comparison, Count, Division, Inst, Src, Test};
use crate::isa::Isa;
use crate::lower::{Address, Base, Extension, Index, Lowering};
use crate::machine::VReg;
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Features, Op, OverflowOp, Type, UnaryOp, Value};

/// The width of the registers that compute `ty`.
pub fn computed_as(ty: Type) -> Type {
    if ty.bits() == 64 { Type::I64 } else { Type::I32 }
}

fn zero_extension(from: Type) -> Opcode {
    match from {
        Type::I8 => Opcode::escaped(0xb6).of_byte(),
        Type::I16 => Opcode::escaped(0xb7),
        _ => op::MOV.sized(from),
    }
}

fn sign_extension(from: Type, to: Type) -> Opcode {
    match from {
        Type::I8 => Opcode::escaped(0xbe).of_byte().sized(computed_as(to)),
        Type::I16 => Opcode::escaped(0xbf).sized(computed_as(to)),
        _ => op::MOVSXD,
    }
}

fn alu_of(op: BinaryOp) -> Option<Alu> {
    match op {
        BinaryOp::Add => Some(Alu::Add),
        BinaryOp::Sub => Some(Alu::Sub),
        BinaryOp::And => Some(Alu::And),
        BinaryOp::Or => Some(Alu::Or),
        BinaryOp::Xor => Some(Alu::Xor),
        _ => None,
    }
}

/// An unsigned product sets the carry as well as the overflow.
fn overflow_condition(op: OverflowOp) -> Cond {
    if op.is_signed() { Cond::OVERFLOW } else { Cond::BELOW }
}

impl Isa for X64 {
    const EXTENDS_INDICES: bool = false;
    const ADDS_THREE: bool = true;

    fn compute(l: &mut Lowering<X64>, inst: Value) {
        let (ty, dst) = (l.ty(inst), l.reg(inst));
        match l.function[inst] {
            Op::Unary(op, a) if ty.is_float() => l.float_unary(op, ty, dst, a),
            Op::Unary(op, a) => l.unary(op, ty, dst, a),
            Op::Binary(op, a, b) if ty.is_float() => l.float_binary(op, ty, dst, a, b),
            Op::Binary(op, a, b) => l.binary(op, ty, dst, a, b),
            Op::Compare(op, a, b) => {
                let test = l.compare(op, a, b);
                l.push(Inst::Set { test, dst });
            }
            Op::Overflow(op, a, b) => l.overflow(op, inst, a, b),
            Op::Convert(op @ (ConvertOp::Sext | ConvertOp::Zext), a) => {
                X64::extend(l, ty, dst, a, op == ConvertOp::Sext);
            }
            Op::Convert(op, a) => l.float_convert(op, ty, dst, a),
            Op::Select(condition, a, b) => {
                let (test, a, b) = (X64::test(l, condition), l.reg(a), l.reg(b));
                let ty = if ty.is_float() { ty } else { computed_as(ty) };
                l.push(Inst::Select { test, ty, dst, a, b });
            }
            _ => unreachable!("lowering handles the other operations"),
        }
    }

    fn test(l: &mut Lowering<X64>, condition: Value) -> Test {
        match l.fusable_compare(condition) {
            Op::Compare(op, a, b) => l.compare(op, a, b),
            _ => l.test_zero(condition, !Cond::EQUAL),
        }
    }

    fn test_overflow(op: OverflowOp, ty: Type) -> Option<Test> {
        let (a, b, cond) = (Src::Imm(0), Src::Imm(0), overflow_condition(op));
        Some(Test { how: Comparison::Sub, ty, a, b, cond })
    }

    fn is_short_float(bits: u64) -> bool {
        bits == 0
    }

    fn load(l: &mut Lowering<X64>, ty: Type, dst: VReg, address: Address) {
        let opcode = if ty.is_float() { op::MOVS.scalar(ty) } else { zero_extension(ty) };
        l.push(Inst::Make { opcode, dst, src: Src::Mem(address) });
    }

    fn store(l: &mut Lowering<X64>, pointer: Value, value: Value) {
        let (ty, address) = (l.ty(value), l.address(pointer));
        if let Op::Binary(op, a, b) = l.fusable(value)
            && let Some(op) = alu_of(op)
            && l.fusable_load(a).is_some_and(|loaded| l.root(loaded) == l.root(pointer))
        {
            let src = l.imm_or_value(b);
            return l.push(Inst::Modify { op, ty, address, src });
        }
        let src = l.imm_or_value(value);
        let ty = if matches!(src, Src::Imm(_)) { ty.as_int() } else { ty };
        l.push(Inst::Store { ty, address, src });
    }

    fn store_reg(l: &mut Lowering<X64>, ty: Type, address: Address, src: VReg) {
        l.push(Inst::Store { ty, address, src: Src::Value(src) });
    }

    fn load_address(l: &mut Lowering<X64>, dst: VReg, address: Address) {
        l.push(Inst::Make { opcode: op::LEA.wide(), dst, src: Src::Mem(address) });
    }

    fn extend(l: &mut Lowering<X64>, to: Type, dst: VReg, value: Value, is_signed: bool) {
        let (from, src) = (l.ty(value), l.mem_or_value(value));
        let opcode = if is_signed { sign_extension(from, to) } else { zero_extension(from) };
        l.push(Inst::Make { opcode, dst, src });
    }

    fn clear_upper(l: &mut Lowering<X64>, dst: VReg, src: VReg) {
        l.push(Inst::Make { opcode: op::MOV, dst, src: Src::Value(src) });
    }

    fn bits_of_float(l: &mut Lowering<X64>, src: VReg) -> VReg {
        l.push_int(|dst| Inst::Transfer { ty: Type::I64, dst, src })
    }

    fn multiply(l: &mut Lowering<X64>, src: VReg, factor: u64) -> VReg {
        let dst = l.int_temp();
        l.multiply_by(Type::I64, dst, src, factor as i32);
        dst
    }
}

impl Lowering<'_, X64> {
    pub(super) fn has(&self, feature: Features) -> bool {
        self.context.options.features.contains(feature)
    }

    fn imm(&self, value: Value) -> Option<i32> {
        self.signed_constant(value)?.try_into().ok()
    }

    fn imm_or_value(&mut self, value: Value) -> Src {
        self.imm(value).map_or_else(|| Src::Value(self.reg(value)), Src::Imm)
    }

    /// For an instruction that reads exactly the width of `value`.
    pub(super) fn mem_or_value(&mut self, value: Value) -> Src {
        match self.fusable_load(value) {
            Some(pointer) => Src::Mem(self.address(pointer)),
            None => Src::Value(self.reg(value)),
        }
    }

    /// For an instruction that reads `width`, which may be more than a load of `value` may touch.
    fn source(&mut self, value: Value, width: Type) -> Src {
        match self.imm(value) {
            Some(imm) => Src::Imm(imm),
            None if self.ty(value).bits() == width.bits() => self.mem_or_value(value),
            None => Src::Value(self.reg(value)),
        }
    }

    /// The operands of a commutative operation, with the one that needs no register second.
    pub(super) fn foldable_last(&self, a: Value, b: Value) -> (Value, Value) {
        let is_load = self.fusable_load(a).is_some() && !self.is_constant(b);
        if is_load { (b, a) } else { self.constant_last(a, b) }
    }

    fn binary(&mut self, op: BinaryOp, ty: Type, dst: VReg, a: Value, b: Value) {
        let (a, b) = if op.is_commutative() { self.foldable_last(a, b) } else { (a, b) };
        let wide = computed_as(ty);
        match op {
            BinaryOp::Add if self.add_with_lea(wide, dst, a, b) => {}
            BinaryOp::And if self.and_specially(wide, dst, a, b) => {}
            BinaryOp::Mul => match (self.reg(a), self.source(b, wide)) {
                (a, Src::Imm(factor)) => self.multiply_by(wide, dst, a, factor),
                (a, b) => self.push(Inst::Multiply { ty: wide, dst, a, b }),
            },
            BinaryOp::MulhS | BinaryOp::MulhU => {
                self.multiply_high(op == BinaryOp::MulhS, dst, a, b)
            }
            BinaryOp::DivS | BinaryOp::DivU | BinaryOp::RemS | BinaryOp::RemU => {
                let is_signed = matches!(op, BinaryOp::DivS | BinaryOp::RemS);
                let wants_remainder = matches!(op, BinaryOp::RemS | BinaryOp::RemU);
                let is_checked = matches!(self.signed_constant(b), None | Some(0 | -1));
                let how = Division { is_signed, wants_remainder, is_checked };
                let (a, b) = (self.promoted(a, is_signed), self.promoted(b, is_signed));
                self.push(Inst::Divide { how, ty, dst, a, b });
            }
            BinaryOp::Shl => self.shift(Shift::Shl, dst, a, b),
            BinaryOp::ShrS => self.shift(Shift::Sar, dst, a, b),
            BinaryOp::ShrU => self.shift(Shift::Shr, dst, a, b),
            BinaryOp::Rotl => self.shift(Shift::Rol, dst, a, b),
            BinaryOp::Rotr => self.shift(Shift::Ror, dst, a, b),
            _ => {
                let op = alu_of(op).expect("the other operations are on floats");
                let (a, b) = (self.reg(a), self.source(b, wide));
                self.push(Inst::Alu { op, ty: wide, dst, a, b });
            }
        }
    }

    /// Adds a scaled value in one instruction, if `a` or `b` is one.
    fn add_with_lea(&mut self, ty: Type, dst: VReg, a: Value, b: Value) -> bool {
        for (base, scaled) in [(a, b), (b, a)] {
            if let Op::Binary(BinaryOp::Shl, index, count) = self.fusable(scaled)
                && let Some(shift @ 1..=3) = self.constant(count)
                && !self.is_constant(base)
            {
                let (base, index) = (self.reg(base), self.reg(index));
                self.lea(ty, dst, base, index, shift as u8);
                return true;
            }
        }
        false
    }

    fn lea(&mut self, ty: Type, dst: VReg, base: VReg, reg: VReg, shift: u8) {
        let index = Some(Index { reg, shift, extension: Extension::None });
        let src = Src::Mem(Address { base: Base::Reg(base), index, offset: 0 });
        self.push(Inst::Make { opcode: op::LEA.sized(ty), dst, src });
    }

    /// Masks by extension, or with a complement, if that fits.
    fn and_specially(&mut self, ty: Type, dst: VReg, a: Value, b: Value) -> bool {
        let mask = self.constant(b);
        if let Some(kept) = Type::INTS[..3].iter().find(|kept| Some(kept.mask()) == mask) {
            let src = self.mem_or_value(a);
            self.push(Inst::Make { opcode: zero_extension(*kept), dst, src });
            return true;
        }
        if self.has(Features::BMI1) && mask.is_none() {
            for (kept, complement) in [(a, b), (b, a)] {
                if let Op::Unary(UnaryOp::Not, removed) = self.fusable(complement) {
                    let (a, b) = (self.reg(removed), Src::Value(self.reg(kept)));
                    self.push(Inst::AndNot { ty, dst, a, b });
                    return true;
                }
            }
        }
        false
    }

    fn multiply_by(&mut self, ty: Type, dst: VReg, a: VReg, factor: i32) {
        match factor {
            2 | 3 | 5 | 9 => self.lea(ty, dst, a, a, (factor - 1).ilog2() as u8),
            4.. if factor.count_ones() == 1 => {
                let count = Count::Imm(factor.ilog2() as u8);
                self.push(Inst::Shift { op: Shift::Shl, ty, dst, a, count });
            }
            _ => self.push(Inst::Multiply { ty, dst, a, b: Src::Imm(factor) }),
        }
    }

    fn multiply_high(&mut self, is_signed: bool, high: VReg, a: Value, b: Value) {
        let (ty, a, b) = (self.ty(a), self.extended(a, is_signed), self.extended(b, is_signed));
        let low = self.int_temp();
        if ty == Type::I64 {
            // A constant, which comes second, is best made straight in `rax`.
            let op = if is_signed { Single::Imul } else { Single::Mul };
            return self.push(Inst::WideMultiply {
                op,
                ty,
                wants_flag: false,
                low,
                high,
                a: b,
                b: a,
            });
        }
        self.push(Inst::Multiply { ty: Type::I64, dst: low, a, b: Src::Value(b) });
        let count = Count::Imm(ty.bits() as u8);
        self.push(Inst::Shift { op: Shift::Shr, ty: Type::I64, dst: high, a: low, count });
    }

    fn shift(&mut self, op: Shift, dst: VReg, value: Value, count: Value) {
        let (ty, a) = (self.ty(value), self.reg(value));
        let (mask, rotates) = (u64::from(ty.bits() - 1), matches!(op, Shift::Rol | Shift::Ror));
        if let Some(bits) = self.constant(count) {
            let ty = if op == Shift::Shl { computed_as(ty) } else { ty };
            let count = (bits & mask) as u8;
            return self.push(match count {
                0 => Inst::Make { opcode: op::MOV.sized(computed_as(ty)), dst, src: Src::Value(a) },
                _ => Inst::Shift { op, ty, dst, a, count: Count::Imm(count) },
            });
        }
        let mut count = self.shift_count(count);
        // The processor takes a count modulo 32 at the least.
        if ty.bits() < 32 && !rotates {
            count = self.alu(Alu::And, Type::I32, count, Src::Imm(mask as i32));
        }
        let is_free = self.has(Features::BMI2) && ty.bits() >= 32 && !rotates;
        let count = if is_free { Count::Anywhere(count) } else { Count::InCl(count) };
        self.push(Inst::Shift { op, ty, dst, a, count });
    }

    pub(super) fn alu(&mut self, op: Alu, ty: Type, a: VReg, b: Src) -> VReg {
        self.push_int(|dst| Inst::Alu { op, ty, dst, a, b })
    }

    fn overflow(&mut self, op: OverflowOp, inst: Value, a: Value, b: Value) {
        let (a, b) = if op.is_commutative() { self.constant_last(a, b) } else { (a, b) };
        let (ty, (dst, flag), a) = (self.ty(inst), self.overflow_results(inst), self.reg(a));
        let alu = alu_of(op.wrapping());
        if alu.is_none() && (!op.is_signed() || ty == Type::I8) {
            let (op, b) = (if op.is_signed() { Single::Imul } else { Single::Mul }, self.reg(b));
            let high = flag.unwrap_or_else(|| self.int_temp());
            return self.push(Inst::WideMultiply {
                op,
                ty,
                wants_flag: flag.is_some(),
                low: dst,
                high,
                a,
                b,
            });
        }
        let (cond, b) = (overflow_condition(op), self.source(b, ty));
        self.push(Inst::Overflow { op: alu, cond, ty, dst, flag, a, b });
    }

    fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Test {
        let ty = self.ty(a);
        if ty.is_float() {
            return self.compare_floats(op, a, b);
        }
        if let Some(test) = self.compare_sum(op, a, b) {
            return test;
        }
        let (op, a, b) =
            if self.foldable_last(a, b).0 == a { (op, a, b) } else { (op.swapped(), b, a) };
        let cond = match op {
            CompareOp::Eq => Cond::EQUAL,
            CompareOp::LtS => Cond::LESS,
            CompareOp::LtU => Cond::BELOW,
            CompareOp::GtS => Cond::GREATER,
            CompareOp::GtU => Cond::ABOVE,
            CompareOp::GeS => !Cond::LESS,
            CompareOp::GeU => !Cond::BELOW,
            CompareOp::LeS => !Cond::GREATER,
            CompareOp::LeU => !Cond::ABOVE,
            _ => !Cond::EQUAL,
        };
        let (a, b) = match self.source(b, ty) {
            Src::Imm(0) => return self.test_zero(a, cond),
            b @ Src::Imm(_) => (self.mem_or_value(a), b),
            b => (Src::Value(self.reg(a)), b),
        };
        Test { how: Comparison::Sub, ty, a, b, cond }
    }

    /// A bounds check: whether a value plus a constant is above a limit.
    fn compare_sum(&mut self, op: CompareOp, a: Value, b: Value) -> Option<Test> {
        let (sum, limit) = match op {
            CompareOp::GtU => (a, b),
            CompareOp::LtU => (b, a),
            _ => return None,
        };
        let (start, size) = self.end_of_range(sum).filter(|_| !self.is_constant(limit))?;
        let (how, cond) = match size {
            1 if self.is_short(start) => (Comparison::Sub, !Cond::BELOW),
            _ => (Comparison::Sum(size.try_into().ok()?), Cond::ABOVE),
        };
        let (a, b) = (Src::Value(self.reg(start)), self.mem_or_value(limit));
        Some(Test { how, ty: Type::I64, a, b, cond })
    }

    /// Compares `value` with zero. `test` sets the flags just as that subtraction would.
    fn test_zero(&mut self, value: Value, cond: Cond) -> Test {
        let ty = self.ty(value);
        let Op::Binary(BinaryOp::And, a, b) = self.fusable(value) else {
            return Test {
                how: Comparison::Sub,
                ty,
                a: self.mem_or_value(value),
                b: Src::Imm(0),
                cond,
            };
        };
        let (a, b) = self.foldable_last(a, b);
        let b = self.source(b, ty);
        let a = if let Src::Imm(_) = b { self.mem_or_value(a) } else { Src::Value(self.reg(a)) };
        Test { how: Comparison::And, ty, a, b, cond }
    }
}
