//! Loops around one instruction whose operands never change, but which it may be wrong to move out.

use crate::{buffers::Life, generator::Generator};
use esper_ir::{BinaryOp, CompareOp, Edge, Op, Signature, Terminator, Type, Value};

impl Generator<'_> {
    /// The instruction would trap, or read outside its object, in the runs whose loop never reaches
    /// it. Or it loads what the loop writes.
    pub fn invariant_loop(&mut self) {
        let (ty, trips) = (self.int_type(), self.trips().min(3));
        let allowed = self.bounded(ty, trips + 1);
        let mut alias = None;
        let invariant = match self.dice.below(4) {
            0 => Op::Binary(
                self.accepting(BinaryOp::ALL, BinaryOp::can_trap),
                self.existing(ty),
                allowed,
            ),
            1 => {
                let window = self.window(Life::Scope);
                let outside = match self.dice.chance(50) {
                    true => self.constant(Type::Ptr, 0),
                    false => self.offset(window, 1 << 24),
                };
                Op::Load(self.select(allowed, window, outside))
            }
            _ => {
                let buffer = self.buffer(true, Life::Scope);
                let address = self.address(buffer, ty.bytes().into());
                let other = self.dice.chance(50).then(|| self.address(buffer, ty.bytes().into()));
                alias = other.or(Some(address));
                Op::Load(address)
            }
        };
        let (first, present) = (self.existing(ty), self.body.present);
        let sum = self.repeated(trips + 1, |g| g.loop_around(invariant, first, allowed, alias));
        self.body.present = present;
        self.samples_mut(sum).known = 0;
        self.define(sum);
    }

    /// Folds `invariant` into a sum on each trip, in the runs in which `allowed` is not zero. Either
    /// that is the number of trips, or a branch inside the loop tests it.
    fn loop_around(
        &mut self,
        invariant: Op,
        first: Value,
        allowed: Value,
        alias: Option<Value>,
    ) -> Value {
        let (ty, is_guarded) = (self.ty(first), self.dice.chance(50));
        let count = if is_guarded { self.binary_with(BinaryOp::Add, allowed, 1) } else { allowed };
        let (header, latch) = (self.new_block(&[ty, ty]), self.new_block(&[ty]));
        let (work, exit) = (self.new_block(&[]), self.new_block(&[ty]));
        self.jump(header, &[count, first]);

        self.enter(header);
        let [left, sum] = self.params_of(header)[..] else { unreachable!("it has two parameters") };
        let goes_on = self.compare_with(CompareOp::Ne, left, 0);
        let body = if is_guarded { self.new_block(&[]) } else { work };
        self.branch(goes_on, body, Edge::new(exit, &[sum]));
        if is_guarded {
            self.enter(body);
            self.branch(allowed, work, Edge::new(latch, &[sum]));
        }

        self.enter(work);
        let value = self.opaque(invariant, ty);
        let stirred = self.binary_with(BinaryOp::Mul, sum, 3);
        let total = self.binary(BinaryOp::Add, stirred, value);
        if let Some(alias) = alias {
            match self.dice.chance(50) {
                true => self.twice(|g| g.write_somehow(alias, total)),
                false => self.write_somehow(alias, total),
            }
        }
        self.jump(latch, &[total]);

        self.enter(latch);
        let fewer = self.binary_with(BinaryOp::Sub, left, 1);
        self.jump(header, &[fewer, self.params_of(latch)[0]]);
        self.enter(exit);
        self.params_of(exit)[0]
    }

    /// An inner loop, whose effects the outer one must know of.
    fn twice(&mut self, write: impl FnOnce(&mut Self)) {
        let (two, inner) = (self.constant(Type::I8, 2), self.new_block(&[Type::I8]));
        self.jump(inner, &[two]);
        self.enter(inner);
        self.repeated(2, write);
        let fewer = self.binary_with(BinaryOp::Sub, self.params_of(inner)[0], 1);
        let after = self.new_block(&[]);
        self.branch(fewer, Edge::new(inner, &[fewer]), after);
        self.enter(after);
    }

    /// Changes the integer at `address` by a store, by a `memset` or in a callee.
    fn write_somehow(&mut self, address: Value, value: Value) {
        let ty = self.ty(value);
        match self.dice.below(5) {
            0 | 1 => self.effect(Op::Store(address, value)),
            2 => {
                let byte = self.resize(value, Type::I8);
                let length = self.constant(Type::I64, ty.bytes().into());
                self.effect(Op::MemSet(address, byte, length));
            }
            _ => {
                let signature = Signature::new(&[Type::Ptr, ty], &[]);
                let store = self.helper_function("store", signature, |g, params| {
                    g.effect(Op::Store(params[0], params[1]));
                    Terminator::Return(Default::default())
                });
                self.call_for_effect(store, &[address, value]);
            }
        }
    }
}
