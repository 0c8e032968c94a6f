//! Statements that are one operation, drawn from the IR's operation table.

use crate::{buffers::Life, constants, generator::Generator, samples::Samples};
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Op, OverflowOp, Type, UnaryOp, Value, eval};

pub(crate) fn takes_count(op: BinaryOp) -> bool {
    use BinaryOp::*;
    matches!(op, Shl | ShrS | ShrU | Rotl | Rotr)
}

impl Generator<'_> {
    /// One of `operations` that takes `ty`.
    pub fn accepting<T: Copy>(&self, operations: &[T], accepts: impl Fn(T) -> bool) -> T {
        loop {
            let op = self.dice.pick(operations);
            if accepts(op) {
                return op;
            }
        }
    }

    pub fn binary_op(&self, ty: Type) -> BinaryOp {
        let favourite = self.dice.pick(&self.mix.favourite_operations);
        if self.dice.chance(self.mix.habits.few_operations) && favourite.operand_class().accepts(ty)
        {
            return favourite;
        }
        self.accepting(BinaryOp::ALL, |op| op.operand_class().accepts(ty))
    }

    pub fn unary_op(&self, ty: Type) -> UnaryOp {
        self.accepting(UnaryOp::ALL, |op| op.operand_class().accepts(ty))
    }

    pub fn compare_op(&self, ty: Type) -> CompareOp {
        self.accepting(CompareOp::ALL, |op| op.operand_class().accepts(ty))
    }

    pub fn operation(&mut self) {
        let ty = self.number_type();
        let result = match self.dice.below(10) {
            0 | 1 => {
                let a = self.operand_near(ty, 0);
                self.spend_partly(a);
                self.unary(self.unary_op(ty), a)
            }
            2 => self.comparison(ty),
            _ => {
                let op = self.binary_op(ty);
                let (a, b) = self.operand_pair(ty, takes_count(op));
                for operand in [a, b] {
                    match op {
                        BinaryOp::Add | BinaryOp::Sub | BinaryOp::Xor if a != b => {
                            self.spend(operand)
                        }
                        _ => self.spend_partly(operand),
                    }
                }
                if self.body.last_load.is_some() {
                    self.interfere(self.mix.habits.interference);
                }
                self.apply(op, a, b)
            }
        };
        self.define(result);
        if self.mix.habits.variables > 0 {
            self.assign_variable(result);
        }
    }

    /// Two operands that often have to do with one another.
    pub fn operand_pair(&mut self, ty: Type, second_is_count: bool) -> (Value, Value) {
        let bits = match second_is_count {
            true => constants::count(&self.dice, ty),
            false => self.palette.constant(&self.dice, ty),
        };
        let a = self.operand_near(ty, bits);
        match self.dice.below(20) {
            0..7 => (a, self.constant(ty, bits)),
            7 | 8 => (self.constant(ty, bits), a),
            9 if !second_is_count => {
                (a, self.constant(ty, constants::related(&self.dice, ty, self.sample(a))))
            }
            10 => (a, a),
            _ => (a, self.operand_near(ty, if second_is_count { bits } else { self.sample(a) })),
        }
    }

    /// The operation, with its operands changed as far as it takes to keep it from trapping or
    /// from reading a loose NaN's sign.
    pub fn apply(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        let (a, b) = match op {
            BinaryOp::Fcopysign => (a, self.exact(b)),
            _ if op.can_trap() => self.safe_division(op, a, b),
            _ => (a, b),
        };
        self.binary(op, a, b)
    }

    fn safe_division(&mut self, op: BinaryOp, a: Value, b: Value) -> (Value, Value) {
        let ty = self.ty(a);
        let b = match self.body.function.constant(b) {
            Some(0) => self.constant(ty, self.dice.between(2, 12)),
            Some(bits) if eval::binary(op, ty, ty.sign_bit(), bits).is_some() => return (a, b),
            Some(_) => b,
            None if self.is_single_bit(b) => b,
            None if self.dice.chance(50) => {
                self.binary_with(BinaryOp::Or, b, 1 << self.dice.below(3))
            }
            None => {
                let other = self.constant(ty, self.dice.pick(&[1, 3, ty.mask(), ty.sign_bit()]));
                self.select(b, b, other)
            }
        };
        match op {
            BinaryOp::DivS
                if self.body.function.constant(a).is_some_and(|a| a != ty.sign_bit()) =>
            {
                (a, b)
            }
            BinaryOp::DivS if self.dice.chance(50) => (self.binary_with(BinaryOp::Or, a, 1), b),
            BinaryOp::DivS => {
                let is_minus_one = self.compare_with(CompareOp::Eq, b, ty.mask());
                let other = self.constant(ty, ty.mask() - 1);
                (a, self.select(is_minus_one, other, b))
            }
            _ => (a, b),
        }
    }

    /// Whether `value` is 1 shifted left, which is never zero.
    fn is_single_bit(&self, value: Value) -> bool {
        let function = &self.body.function;
        matches!(function[value], Op::Binary(BinaryOp::Shl, one, _) if function.constant(one) == Some(1))
    }

    /// A conversion between numbers, and its result type.
    pub fn conversion_from(&self, from: Type) -> (ConvertOp, Type) {
        loop {
            let (op, to) = (self.dice.pick(ConvertOp::ALL), self.dice.pick(&Type::ALL[..6]));
            if op.converts(from, to) && (to.is_int() || self.mix.habits.floats > 0) {
                return (op, to);
            }
        }
    }

    pub fn conversion(&mut self) {
        let from = self.number_type();
        let (op, to) = self.conversion_from(from);
        // Where the result stops fitting, or an integer starts to round.
        let edge = match (from.is_float(), to.is_float()) {
            (true, false) => {
                eval::from_f64(from, to.sign_bit() as f64 * self.dice.pick(&[1.0, -1.0, 2.0]))
            }
            (false, true) => {
                let precision = if to == Type::F32 { 24 } else { 53 };
                let top = from.sign_bit() >> self.dice.below(3);
                top | top >> precision
            }
            _ => to.sign_bit() & from.mask(),
        };
        let a = if self.dice.chance(35) {
            self.steered_near(from, edge)
        } else {
            self.operand_near(from, edge)
        };
        self.spend_partly(a);
        let result = self.convert_safely(op, to, a);
        self.define(result);
    }

    pub fn convert_safely(&mut self, op: ConvertOp, to: Type, a: Value) -> Value {
        let a = if op == ConvertOp::Bitcast { self.exact(a) } else { a };
        self.convert(op, to, a)
    }

    pub fn overflow(&mut self) {
        let flag = self.overflow_flag();
        if self.dice.chance(90) {
            self.body.pending.push(flag);
            self.body.conditions.push(flag);
        }
    }

    /// The flag of a checked operation whose operands are often at the brink of overflowing.
    pub fn overflow_flag(&mut self) -> Value {
        let (op, ty) = (self.dice.pick(OverflowOp::ALL), self.int_type());
        let (a, mut b) = self.operand_pair(ty, false);
        if self.dice.chance(30) {
            let limit = if op.is_signed() { ty.sign_bit() } else { ty.mask() };
            let brink = match op.wrapping() {
                BinaryOp::Add => limit.wrapping_sub(self.sample(a)),
                BinaryOp::Sub => self.sample(a).wrapping_sub(limit),
                _ => limit / self.sample(a).max(1),
            };
            self.offer(b);
            b = self.constant(ty, brink.wrapping_add(self.dice.between(0, 2)).wrapping_sub(1));
        }
        let (wrapped, flag) = self.overflowing(op, a, b);
        if self.dice.chance(80) {
            self.define(wrapped);
        }
        flag
    }

    pub fn selection(&mut self) {
        let condition = self.any_condition();
        // Several on one condition share its flags.
        for _ in 0..self.dice.pick(&[1, 1, 1, 2, 3]) {
            self.interfere(self.mix.habits.interference);
            self.select_by(condition);
        }
    }

    pub fn select_by(&mut self, condition: Value) {
        let (a, b) = self.operand_pair(self.number_type(), false);
        let result = self.select(condition, a, b);
        self.define(result);
    }

    /// The instructions that compute nothing.
    pub fn oddment(&mut self) {
        match self.dice.below(5) {
            0 => self.effect(Op::Nop),
            2 => {
                let window = self.window(Life::Frame);
                let copy = self.pointer(Op::Copy(window));
                self.add_window(copy, Life::Frame);
            }
            1 => {
                let ty = self.memory_type();
                // A size that depends on the target would make the result depend on it too.
                if let Some(size) = self.unit.decls.types.portable_size(ty) {
                    let size = self.put(Op::SizeOf(ty), Type::I64, Samples::constant(size));
                    self.define(size);
                }
            }
            _ => {
                let original = self.operand(self.number_type());
                let copy = self.put(Op::Copy(original), self.ty(original), *self.samples(original));
                self.spend(original);
                self.define(copy);
            }
        }
    }
}
