//! One delicate value that fans out into several operations, so that each pairing comes often.

use crate::{constants, generator::Generator};
use esper_ir::{BinaryOp, ConvertOp, Type, UnaryOp, Value};

impl Generator<'_> {
    /// Operations on constants at the limits of their type, and some on their results in turn.
    pub fn folding(&mut self) {
        let ty = self.number_type();
        let [a, b] = [(); 2].map(|()| match self.dice.chance(70) {
            true => self.constant(ty, constants::special(&self.dice, ty)),
            false => self.some_constant(ty),
        });
        for _ in 0..self.dice.between(2, 5) {
            let mut result = self.any_use(a, b);
            if self.dice.chance(30) {
                result = self.any_use(result, result);
            }
            self.body.pending.push(result);
        }
    }

    /// A narrow value with other bits above it in its register, which an operation that does not
    /// mind them may pass on to several that do.
    pub fn dirty_bits(&mut self) {
        use BinaryOp::*;
        let ty = self.dice.pick(&[Type::I8, Type::I8, Type::I16, Type::I16, Type::I32]);
        let wide = self.existing(self.dice.pick(&Type::INTS[ty as usize + 1..]));
        let mut dirty = self.resize(wide, ty);
        let other = self.operand_near(ty, 0);
        dirty = match self.dice.below(8) {
            0 | 1 => dirty,
            2 => self.unary(self.dice.pick(&[UnaryOp::Neg, UnaryOp::Not]), dirty),
            3 => {
                let condition = self.any_condition();
                self.select(condition, dirty, other)
            }
            _ => {
                self.binary(self.dice.pick(&[And, And, Or, Xor, Add, Sub, Mul, Shl]), other, dirty)
            }
        };
        let partner = if self.dice.chance(50) { self.some_constant(ty) } else { self.existing(ty) };
        for _ in 0..self.dice.between(2, 4) {
            let result = match self.dice.below(8) {
                0..3 => {
                    let minds = [DivS, DivU, RemS, RemU, ShrS, ShrU, Rotl, Rotr, MulhS, MulhU];
                    self.apply(self.dice.pick(&minds), dirty, partner)
                }
                3 => self.select(dirty, other, partner),
                _ => self.any_use(dirty, partner),
            };
            self.define(result);
        }
    }

    /// Any operation on `a`, and perhaps on `b`, which has the same type.
    pub fn any_use(&mut self, a: Value, b: Value) -> Value {
        let ty = self.ty(a);
        let (first, second) = if self.dice.chance(30) { (b, a) } else { (a, b) };
        match self.dice.below(8) {
            0 | 1 => self.unary(self.unary_op(ty), a),
            2 | 3 => {
                let (op, to) = self.conversion_from(ty);
                self.convert_safely(op, to, a)
            }
            4 => self.compare(self.compare_op(ty), first, second),
            _ => self.apply(self.binary_op(ty), first, second),
        }
    }

    /// One condition with users of several kinds, and perhaps something in between.
    pub fn shared_condition(&mut self) {
        let condition = self.any_condition();
        for _ in 0..self.dice.between(2, 3) {
            self.interfere(50);
            match self.dice.below(5) {
                0 => self.decide(condition),
                1 if self.ty(condition) < Type::I64 => {
                    let wide = self.convert(ConvertOp::Zext, Type::I64, condition);
                    self.body.pending.push(wide);
                }
                _ => self.select_by(condition),
            }
        }
    }
}
