//! Selects arm64 instructions for memory and integers.
//!
//! Narrow integers are computed in 32 bits, and extended first where the bits above them matter.

use super::encode::{self as op, Access, Cond, Shift, WIDE, sf};
use super::inst::{Inst, Test, Word};
use super::{Arm64, ZERO};
use crate::isa::Isa;
use crate::lower::{Address, Lowering};
use crate::machine::{Bank, VReg};
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Op, OverflowOp, Type, UnaryOp, Value};

impl Isa for Arm64 {
    const EXTENDS_INDICES: bool = true;
    const ADDS_THREE: bool = false;

    fn compute(l: &mut Lowering<Arm64>, inst: Value) {
        let (ty, dst) = (l.ty(inst), l.reg(inst));
        let word = match l.function[inst] {
            Op::Unary(op, a) if ty.is_float() => l.float_unary(op, a),
            Op::Unary(op, a) => l.unary(op, a),
            Op::Binary(op, a, b) if ty.is_float() => l.float_binary(op, a, b),
            Op::Binary(op, a, b) => l.binary(op, a, b),
            Op::Compare(op, a, b) => {
                let test = l.compare(op, a, b);
                return l.set(dst, test);
            }
            Op::Overflow(op, a, b) => return l.overflow(op, inst, a, b),
            Op::Convert(op @ (ConvertOp::Sext | ConvertOp::Zext), a) => {
                return Arm64::extend(l, ty, dst, a, op == ConvertOp::Sext);
            }
            Op::Convert(op, a) => return l.float_convert(op, ty, dst, a),
            Op::Select(condition, a, b) => {
                let bits =
                    if ty.is_float() { op::FCSEL | op::ftype(ty) } else { op::CSEL | sf(ty) };
                let (test, word) =
                    (Arm64::test(l, condition), Word::binary(bits, l.reg(a), l.reg(b)));
                return l.push(Inst::Conditional { test, word, dst });
            }
            _ => unreachable!("lowering handles the other operations"),
        };
        l.push(Inst::Compute { word, dst });
    }

    fn test(l: &mut Lowering<Arm64>, condition: Value) -> Test {
        match l.fusable_compare(condition) {
            Op::Compare(op, a, b) => l.compare(op, a, b),
            _ => l.test_bits(condition, true),
        }
    }

    fn test_overflow(op: OverflowOp, ty: Type) -> Option<Test> {
        let cond = overflow_condition(op, ty)?;
        Some(Test { word: Word::new(op::UDF), cond, shortcut: Some(cond.jump()) })
    }

    fn is_short_float(bits: u64) -> bool {
        bits == 0 || op::float_imm(bits).is_some()
    }

    fn load(l: &mut Lowering<Arm64>, ty: Type, dst: VReg, address: Address) {
        l.push(Inst::Load { access: Access::load(ty), dst, address });
    }

    fn store(l: &mut Lowering<Arm64>, pointer: Value, value: Value) {
        let (ty, address) = (l.ty(value), l.address(pointer));
        let src = (l.constant(value) != Some(0)).then(|| l.reg(value));
        let access = Access::store(if src.is_some() { ty } else { ty.as_int() });
        l.push(Inst::Store { access, address, src });
    }

    fn store_reg(l: &mut Lowering<Arm64>, ty: Type, address: Address, src: VReg) {
        l.push(Inst::Store { access: Access::store(ty), address, src: Some(src) });
    }

    fn load_address(l: &mut Lowering<Arm64>, dst: VReg, address: Address) {
        l.push(Inst::LoadAddress { dst, address });
    }

    fn extend(l: &mut Lowering<Arm64>, to: Type, dst: VReg, value: Value, is_signed: bool) {
        let ty = l.ty(value);
        if let Some(pointer) = l.fusable_load(value).filter(|_| is_signed) {
            let address = l.address(pointer);
            return l.push(Inst::Load { access: Access::load_signed(ty, to), dst, address });
        }
        let word = Word::unary(op::bitfield(to, is_signed, 0, ty.bits() - 1), l.reg(value));
        l.push(Inst::Compute { word, dst });
    }

    fn clear_upper(l: &mut Lowering<Arm64>, dst: VReg, src: VReg) {
        l.push(Inst::Compute { word: Word::from_zero(op::ORR, src), dst });
    }

    fn bits_of_float(l: &mut Lowering<Arm64>, src: VReg) -> VReg {
        let word = Word::unary(op::FMOV_TO_INT | op::WIDE | op::ftype(Type::F64), src);
        l.push_int(|dst| Inst::Compute { word, dst })
    }

    fn multiply(l: &mut Lowering<Arm64>, src: VReg, factor: u64) -> VReg {
        let word = match factor.is_power_of_two() {
            true => Word::from_zero(op::ORR | WIDE | Shift::Lsl.by(factor.ilog2()), src),
            false => Word::binary(op::MUL | WIDE, src, l.int_constant(factor)),
        };
        l.int(word)
    }
}

impl Lowering<'_, Arm64> {
    pub(super) fn computed(&mut self, bank: Bank, word: Word) -> VReg {
        let dst = self.temp(bank);
        self.push(Inst::Compute { word, dst });
        dst
    }

    pub(super) fn int(&mut self, word: Word) -> VReg {
        self.computed(Bank::Int, word)
    }

    fn set(&mut self, dst: VReg, test: Test) {
        let word = Word::new(op::CSINC | op::rn(ZERO) | op::rm(ZERO));
        self.push(Inst::Conditional { test: Test { cond: !test.cond, ..test }, word, dst });
    }

    fn unary(&mut self, op: UnaryOp, value: Value) -> Word {
        let ty = self.ty(value);
        let (wide, unused) = (sf(ty), 32u32.saturating_sub(ty.bits()));
        match op {
            UnaryOp::Neg => Word::from_zero(op::SUB | wide, self.reg(value)),
            UnaryOp::Not => Word::from_zero(op::ORR | op::INVERTED | wide, self.reg(value)),
            UnaryOp::Clz => {
                let count = Word::unary(op::CLZ | wide, self.promoted(value, false));
                if unused == 0 {
                    return count;
                }
                let count = self.int(count);
                self.with_imm(op::SUB, count, unused.into())
            }
            UnaryOp::Ctz => {
                let mut src = self.reg(value);
                if unused > 0 {
                    let stopped = self.with_mask(op::ORR, src, 1 << ty.bits());
                    src = self.int(stopped);
                }
                Word::unary(op::CLZ | wide, self.int(Word::unary(op::RBIT | wide, src)))
            }
            UnaryOp::Popcnt => {
                let mut src = self.extended(value, false);
                for bits in
                    [op::FMOV_FROM_INT | WIDE | op::ftype(Type::F64), op::CNT_8B, op::ADDV_8B]
                {
                    src = self.computed(Bank::Float, Word::unary(bits, src));
                }
                Word::unary(op::FMOV_TO_INT, src)
            }
            UnaryOp::Bswap => {
                let forms = [op::bitfield(ty, false, 0, 7), op::REV16, op::REV32, op::REV64];
                Word::unary(forms[ty.bytes().ilog2() as usize], self.reg(value))
            }
            _ => {
                let reversed = Word::unary(op::RBIT | wide, self.reg(value));
                if unused == 0 {
                    return reversed;
                }
                Word::unary(op::bitfield(ty, false, unused, 31), self.int(reversed))
            }
        }
    }

    fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Word {
        let (ty, wide) = (self.ty(a), sf(self.ty(a)));
        let (a, b) = if op.is_commutative() { self.foldable_last(a, b) } else { (a, b) };
        match op {
            BinaryOp::Add | BinaryOp::Sub => {
                if let Op::Binary(BinaryOp::Mul, n, m) = self.fusable(b) {
                    let bits = if op == BinaryOp::Add { op::MADD } else { op::MSUB } | wide;
                    return Word::ternary(bits, self.reg(n), self.reg(m), self.reg(a));
                }
                let a = self.reg(a);
                self.arithmetic(if op == BinaryOp::Add { op::ADD } else { op::SUB } | wide, a, b)
            }
            BinaryOp::And => self.logical(op::AND | wide, a, b),
            BinaryOp::Or => self.logical(op::ORR | wide, a, b),
            BinaryOp::Xor => self.logical(op::EOR | wide, a, b),
            BinaryOp::Mul => Word::binary(op::MUL | wide, self.reg(a), self.reg(b)),
            BinaryOp::MulhS | BinaryOp::MulhU => {
                let is_signed = op == BinaryOp::MulhS;
                let (a, b) = (self.extended(a, is_signed), self.extended(b, is_signed));
                if ty == Type::I64 {
                    return Word::binary(if is_signed { op::SMULH } else { op::UMULH }, a, b);
                }
                let product = self.int(Word::binary(op::MUL | WIDE, a, b));
                Word::unary(op::bitfield(Type::I64, false, ty.bits(), 63), product)
            }
            BinaryOp::Shl => self.shift(Shift::Lsl, a, b),
            BinaryOp::ShrS => self.shift(Shift::Asr, a, b),
            BinaryOp::ShrU => self.shift(Shift::Lsr, a, b),
            BinaryOp::Rotl | BinaryOp::Rotr => self.rotate(op == BinaryOp::Rotl, a, b),
            _ => self.divide(op, a, b),
        }
    }

    /// The operands of a commutative operation, with the one that it can take over second.
    fn foldable_last(&self, a: Value, b: Value) -> (Value, Value) {
        let is_foldable = |value| {
            self.shifted(value).is_some()
                || self.extension_of(value).is_some()
                || matches!(
                    self.fusable(value),
                    Op::Binary(BinaryOp::Mul, ..) | Op::Unary(UnaryOp::Not, _)
                )
        };
        if !self.is_constant(b) && is_foldable(a) { (b, a) } else { self.constant_last(a, b) }
    }

    /// The operand and the fields of a shift that its one user can make on the way.
    fn shifted(&self, value: Value) -> Option<(Value, u32)> {
        let Op::Binary(op, source, count) = self.fusable(value) else { return None };
        let bits = self.ty(value).bits();
        let shift = match op {
            BinaryOp::Shl => Shift::Lsl,
            BinaryOp::ShrU if bits >= 32 => Shift::Lsr,
            BinaryOp::ShrS if bits >= 32 => Shift::Asr,
            _ => return None,
        };
        Some((source, shift.by(self.constant(count)? as u32 % bits)))
    }

    /// Likewise for an extension.
    fn extension_of(&self, value: Value) -> Option<(Value, u32)> {
        let Op::Convert(op @ (ConvertOp::Sext | ConvertOp::Zext), source) = self.fusable(value)
        else {
            return None;
        };
        Some((source, op::extended(self.ty(source), op == ConvertOp::Sext)))
    }

    fn arithmetic(&mut self, bits: u32, a: VReg, b: Value) -> Word {
        if let Some(imm) = self.signed_constant(b).and_then(|b| op::arithmetic_imm(bits, b)) {
            return Word::unary(imm, a);
        }
        let (b, form) = self.shifted(b).or_else(|| self.extension_of(b)).unwrap_or((b, 0));
        Word::binary(bits | form, a, self.reg(b))
    }

    fn logical(&mut self, bits: u32, a: Value, b: Value) -> Word {
        let a = self.reg(a);
        if let Some(imm) = self.constant(b).and_then(|b| op::logical_imm(bits, b)) {
            return Word::unary(imm, a);
        }
        let (b, form) = match self.fusable(b) {
            Op::Unary(UnaryOp::Not, b) => (b, op::INVERTED),
            _ => self.shifted(b).unwrap_or((b, 0)),
        };
        Word::binary(bits | form, a, self.reg(b))
    }

    fn with_imm(&mut self, bits: u32, a: VReg, value: i64) -> Word {
        let imm = op::arithmetic_imm(bits, value).map(|imm| Word::unary(imm, a));
        imm.unwrap_or_else(|| Word::binary(bits, a, self.int_constant(value as u64)))
    }

    fn with_mask(&mut self, bits: u32, a: VReg, mask: u64) -> Word {
        let imm = op::logical_imm(bits, mask).map(|imm| Word::unary(imm, a));
        imm.unwrap_or_else(|| Word::binary(bits, a, self.int_constant(mask)))
    }

    fn shift(&mut self, shift: Shift, value: Value, count: Value) -> Word {
        let (ty, is_signed) = (self.ty(value), shift == Shift::Asr);
        let (bits, width) = (ty.bits(), ty.bits().max(32));
        if let Some(count) = self.constant(count).map(|count| count as u32 % bits) {
            let form = match shift {
                Shift::Lsl => op::bitfield(ty, false, (width - count) % width, width - 1 - count),
                _ => op::bitfield(ty, is_signed, count, bits - 1),
            };
            return Word::unary(form, self.reg(value));
        }
        let value =
            if shift == Shift::Lsl { self.reg(value) } else { self.promoted(value, is_signed) };
        let mut count = self.shift_count(count);
        if bits < 32 {
            let masked = self.with_mask(op::AND, count, (bits - 1).into());
            count = self.int(masked);
        }
        Word::binary(op::SHIFTV | sf(ty) | (shift as u32) << 10, value, count)
    }

    fn rotate(&mut self, is_left: bool, value: Value, count: Value) -> Word {
        let ty = self.ty(value);
        let (width, mut src) = (ty.bits().max(32), self.promoted(value, false));
        if ty.bits() < 32 {
            // Repeated to fill 32 bits, it rotates just as it would at its own width.
            let ones = self.int_constant(Type::I32.mask() / ty.mask());
            src = self.int(Word::binary(op::MUL, src, ones));
        }
        if let Some(count) = self.constant(count) {
            let count = if is_left { count.wrapping_neg() } else { count } as u32 % width;
            return Word::binary(op::extract(ty, count), src, src);
        }
        let count = self.shift_count(count);
        let count = if is_left { self.int(Word::from_zero(op::SUB, count)) } else { count };
        Word::binary(op::SHIFTV | sf(ty) | (Shift::Ror as u32) << 10, src, count)
    }

    fn divide(&mut self, op: BinaryOp, a: Value, b: Value) -> Word {
        let (ty, known) = (self.ty(a), self.signed_constant(b));
        let is_signed = matches!(op, BinaryOp::DivS | BinaryOp::RemS);
        let (a, b) = (self.promoted(a, is_signed), self.promoted(b, is_signed));
        if matches!(known, None | Some(0 | -1)) {
            let dividend = (op == BinaryOp::DivS).then_some(a);
            self.push(Inst::CheckDivision { ty, dividend, divisor: b });
        }
        let quotient = Word::binary(if is_signed { op::SDIV } else { op::UDIV } | sf(ty), a, b);
        match op {
            BinaryOp::DivS | BinaryOp::DivU => quotient,
            _ => Word::ternary(op::MSUB | sf(ty), self.int(quotient), b, a),
        }
    }

    fn overflow(&mut self, op: OverflowOp, inst: Value, a: Value, b: Value) {
        let (ty, is_signed) = (self.ty(inst), op.is_signed());
        let (dst, flag) = self.overflow_results(inst);
        let bits = match op.wrapping() {
            BinaryOp::Add => op::ADD,
            BinaryOp::Sub => op::SUB,
            _ => op::MUL,
        };
        if let Some(cond) = overflow_condition(op, ty) {
            let a = self.reg(a);
            let word = self.arithmetic(bits | op::FLAGS | sf(ty), a, b);
            return self.push(Inst::Overflow { word, cond, dst, flag });
        }
        let (a, b) = (self.extended(a, is_signed), self.extended(b, is_signed));
        self.push(Inst::Compute { word: Word::binary(bits | WIDE, a, b), dst });
        let Some(flag) = flag else { return };
        // The exact result must be the extension of the wrapped one.
        let compare = COMPARE | WIDE;
        let word = match (ty, is_signed) {
            (Type::I64, true) => Word::binary(
                compare | Shift::Asr.by(63),
                self.int(Word::binary(op::SMULH, a, b)),
                dst,
            ),
            (Type::I64, false) => Word::from_zero(compare, self.int(Word::binary(op::UMULH, a, b))),
            _ => Word::binary(compare | op::extended(ty, is_signed), dst, dst),
        };
        self.set(flag, Test { word, cond: !Cond::EQ, shortcut: None });
    }

    fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Test {
        let ty = self.ty(a);
        if ty.is_float() {
            return self.compare_floats(op, a, b);
        }
        // A check of one byte needs no sum.
        let (op, a) = match self.end_of_range(a) {
            Some((start, 1)) if op == CompareOp::GtU && self.is_short(start) => {
                (CompareOp::GeU, start)
            }
            _ => (op, a),
        };
        let (op, a, b) = if self.is_constant(a) { (op.swapped(), b, a) } else { (op, a, b) };
        let cond = match (op, self.constant(b)) {
            (CompareOp::Eq | CompareOp::Ne, Some(0)) => {
                return self.test_bits(a, op == CompareOp::Ne);
            }
            (CompareOp::LtS | CompareOp::GeS, Some(0)) => {
                let a = self.reg(a);
                return self.test_mask(ty, a, ty.sign_bit(), op == CompareOp::LtS);
            }
            (CompareOp::Eq, _) => Cond::EQ,
            (CompareOp::GeS, _) => Cond::GE,
            (CompareOp::GeU, _) => Cond::HS,
            (CompareOp::GtS, _) => Cond::GT,
            (CompareOp::GtU, _) => Cond::HI,
            (CompareOp::LtS, _) => !Cond::GE,
            (CompareOp::LtU, _) => !Cond::HS,
            (CompareOp::LeS, _) => !Cond::GT,
            (CompareOp::LeU, _) => !Cond::HI,
            _ => !Cond::EQ,
        };
        let (is_signed, a) = (op.is_signed(), self.promoted(a, op.is_signed()));
        let word = match self.constant(b) {
            _ if ty.bits() >= 32 => self.arithmetic(COMPARE | sf(ty), a, b),
            Some(bits) => {
                self.with_imm(COMPARE, a, if is_signed { ty.signed(bits) } else { bits as i64 })
            }
            None => Word::binary(COMPARE | op::extended(ty, is_signed), a, self.reg(b)),
        };
        Test { word, cond, shortcut: None }
    }

    /// Whether any bit of `value` is set, or else whether none is.
    fn test_bits(&mut self, value: Value, is_any: bool) -> Test {
        let ty = self.ty(value);
        if let Op::Binary(BinaryOp::And, a, b) = self.fusable(value)
            && let (a, b) = self.constant_last(a, b)
            && let Some(mask) = self.constant(b)
        {
            let a = self.reg(a);
            return self.test_mask(ty, a, mask, is_any);
        }
        let reg = self.reg(value);
        if ty.bits() < 32 && !self.is_zero_extended(value) {
            return self.test_mask(ty, reg, ty.mask(), is_any);
        }
        zero_test(self.with_imm(COMPARE | sf(ty), reg, 0), Some(op::CBZ | sf(ty)), is_any)
    }

    fn test_mask(&mut self, ty: Type, reg: VReg, mask: u64, is_any: bool) -> Test {
        let word = self.with_mask(op::ANDS | sf(ty) | op::rd(ZERO), reg, mask);
        zero_test(word, mask.is_power_of_two().then(|| op::jump_if_clear(mask.ilog2())), is_any)
    }
}

pub const COMPARE: u32 = op::SUB | op::FLAGS | op::rd(ZERO);

/// What holds after an overflow, for the operations that have a form that sets the flags.
fn overflow_condition(op: OverflowOp, ty: Type) -> Option<Cond> {
    match op.wrapping() {
        _ if ty.bits() < 32 => None,
        BinaryOp::Add | BinaryOp::Sub if op.is_signed() => Some(Cond::VS),
        BinaryOp::Add => Some(Cond::HS),
        BinaryOp::Sub => Some(!Cond::HS),
        _ => None,
    }
}

fn zero_test(word: Word, jump_if_zero: Option<u32>, is_inverted: bool) -> Test {
    let (cond, inversion) = if is_inverted { (!Cond::EQ, op::NOT_ZERO) } else { (Cond::EQ, 0) };
    Test { word, cond, shortcut: jump_if_zero.map(|jump| jump | inversion) }
}
