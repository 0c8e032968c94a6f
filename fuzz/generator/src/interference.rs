//! What comes between an instruction and its user, and so forbids a compiler to join the two.

use crate::{buffers::Life, compute::takes_count, generator::Generator};
use esper_ir::{BinaryOp, Op, OverflowOp, Type, UnaryOp, Value};

impl Generator<'_> {
    /// With this chance: changes what the statement has just loaded, or else the machine's flags or
    /// its registers.
    pub fn interfere(&mut self, percent: u8) {
        if !self.dice.chance(percent) {
            return;
        }
        if let Some((loaded, address)) = self.body.last_load.take() {
            return self.overwrite(loaded, address);
        }
        let ty = self.int_type();
        let (a, b) = (self.existing(ty), self.existing(ty));
        let result = match self.dice.below(10) {
            0 => return self.print_value_of(a),
            1 | 2 => self.binary(self.accepting(BinaryOp::ALL, takes_count), a, b),
            3 => self.overflowing(self.dice.pick(OverflowOp::ALL), a, b).0,
            // A machine may make a zero by an instruction that sets its flags.
            4 => {
                let zero = self.constant(ty, 0);
                self.select(a, b, zero)
            }
            5 | 6 => {
                let buffer = self.buffer(true, Life::Scope);
                let address = self.address(buffer, ty.bytes().into());
                return self.update(address, a);
            }
            _ => self.any_use(a, b),
        };
        self.body.pending.push(result);
    }

    /// Combines the integer at `address` with `other`, mostly in a way that one instruction can.
    pub fn update(&mut self, address: Value, other: Value) {
        use BinaryOp::*;
        let ty = self.ty(other);
        let op = self.dice.pick(&[Add, Add, Sub, And, Or, Xor, self.binary_op(ty)]);
        let old = self.load(ty, address);
        let new = self.apply(op, old, other);
        self.effect(Op::Store(address, new));
    }

    fn overwrite(&mut self, loaded: Value, address: Value) {
        let ty = self.ty(loaded).as_int();
        let other = match self.ty(loaded) == ty && self.dice.chance(50) {
            true => self.unary(UnaryOp::Not, loaded),
            false => self.existing(ty),
        };
        self.effect(Op::Store(address, other));
    }

    fn print_value_of(&mut self, integer: Value) {
        let wide = self.resize(integer, Type::I64);
        self.print_value(wide);
    }
}
