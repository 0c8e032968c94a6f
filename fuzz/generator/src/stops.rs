//! Places where a run traps, and places where no run comes.

use crate::{constants, generator::Generator};
use esper_ir::{BinaryOp, CompareOp, Op, OverflowOp, Signature, Symbol, Terminator, Type};

impl Generator<'_> {
    /// Whether the unit may have one more place at which runs stop, which this then counts.
    pub fn take_stop(&mut self) -> bool {
        let is_allowed = self.stops_left > 0 && self.crowd >= 8.0;
        self.stops_left -= u8::from(is_allowed);
        is_allowed
    }

    /// Lets `leave` end about one run, while the others go on.
    pub fn seldom(&mut self, leave: impl FnOnce(&mut Self)) {
        let value = self.seldom_zero(self.dice.pick(&[Type::I32, Type::I64]));
        let (condition, truth) = match self.dice.below(3) {
            0 => (value, false),
            1 => (self.compare_with(CompareOp::Ne, value, 0), false),
            _ => (self.compare_with(CompareOp::Eq, value, 0), true),
        };
        self.side_exit(condition, truth, 0.0, leave);
    }

    /// A run-time check that traps, itself or in a handler. Most never fail.
    pub fn check(&mut self) {
        let can_fail = self.take_stop();
        let fail = |g: &mut Self| {
            let uses_handler = g.dice.chance(50);
            if can_fail || uses_handler {
                let sum = if can_fail { g.sum_of_all() } else { g.existing(Type::I64) };
                if uses_handler {
                    let handler = g.trap_handler();
                    g.call_for_effect(handler, &[sum]);
                    return g.terminate(Terminator::Unreachable);
                }
                g.print_value(sum);
            }
            g.terminate(Terminator::Trap);
        };
        if can_fail {
            self.body.may_trap = true;
            self.seldom(fail);
        } else {
            let (condition, truth) = self.certainty();
            self.side_exit(condition, !truth, 0.0, fail);
        }
    }

    /// Arithmetic that traps at once if it overflows, which it does in at most about one run.
    pub fn checked_arithmetic(&mut self) {
        let ty = self.int_type();
        // No sum, difference or product of these overflows even an `i8`.
        let [mut a, b] = [(16, 8), (4, 2)].map(|(count, least)| {
            let some = self.bounded(ty, count);
            self.binary_with(BinaryOp::Add, some, least)
        });
        if self.dice.chance(40) && self.take_stop() {
            self.body.may_trap = true;
            self.report();
            let extreme = self.constant(ty, constants::extreme(&self.dice, ty));
            let is_usual = self.seldom_zero(Type::I32);
            a = self.select(is_usual, a, extreme);
        }
        let (result, flag) = self.overflowing(self.dice.pick(OverflowOp::ALL), a, b);
        let (condition, truth) = match self.dice.chance(70) {
            true => (flag, true),
            false => (self.compare_with(CompareOp::Eq, flag, 0), false),
        };
        self.side_exit(condition, truth, 0.0, |g| g.terminate(Terminator::Trap));
        self.define(result);
    }

    /// A function that prints its argument and traps.
    fn trap_handler(&mut self) -> Symbol {
        if let Some(handler) = self.trap_handler {
            return handler;
        }
        let signature = Signature::new(&[Type::I64], &[]);
        let handler = self.helper_function("fail", signature, |g, params| {
            g.print_value(params[0]);
            Terminator::Trap
        });
        *self.trap_handler.insert(handler)
    }

    /// A division that traps in about one run, and must do so even if nothing needs its result.
    pub fn risky_division(&mut self) {
        if !self.take_stop() {
            return self.operation();
        }
        self.body.may_trap = true;
        self.report();
        let ty = self.int_type();
        let zero = self.seldom_zero(ty);
        let op = self.accepting(BinaryOp::ALL, BinaryOp::can_trap);
        let result = match self.dice.below(6) {
            // The lowest number over -1, with either as a constant.
            0 => {
                let lowest = self.binary_with(BinaryOp::Xor, zero, ty.sign_bit());
                self.binary_with(
                    self.dice.pick(&[BinaryOp::DivS, BinaryOp::DivS, op]),
                    lowest,
                    ty.mask(),
                )
            }
            1 => {
                let lowest = self.constant(ty, ty.sign_bit());
                let minus_one = self.binary_with(BinaryOp::Xor, zero, ty.mask());
                self.binary(BinaryOp::DivS, lowest, minus_one)
            }
            2 => {
                let dividend = if self.dice.chance(50) { zero } else { self.constant(ty, 0) };
                self.binary(op, dividend, zero)
            }
            3 => {
                return self.side_exit(zero, false, 0.0, |g| {
                    let lowest = g.constant(ty, ty.sign_bit());
                    let divisor =
                        if op == BinaryOp::DivS { g.dice.pick(&[0, ty.mask()]) } else { 0 };
                    g.binary_with(op, lowest, divisor);
                    g.print();
                    g.terminate(Terminator::Trap);
                });
            }
            _ => {
                let dividend = self.operand(ty);
                self.binary(op, dividend, zero)
            }
        };
        match self.dice.below(3) {
            0 => {}
            1 => {
                let nothing =
                    self.binary_with(self.dice.pick(&[BinaryOp::Mul, BinaryOp::And]), result, 0);
                self.define(nothing);
            }
            _ => self.define(result),
        }
    }

    /// A bare `unreachable` on a path that no input takes.
    pub fn assumption(&mut self) {
        let (condition, truth) = self.certainty();
        self.side_exit(condition, !truth, 0.0, |g| {
            if g.dice.chance(15) {
                let end = g.new_block(&[]);
                g.jump(end, &[]);
                g.enter(end);
            }
            g.terminate(Terminator::Unreachable);
        });
    }

    /// Code that never runs, but must compile and must not disturb the rest.
    pub fn dead_end(&mut self) {
        match self.dice.below(5) {
            // A function that nothing calls.
            4 => {
                let signature = Signature::new(&[self.number_type()], &[]);
                self.helper_function("unused", signature, |g, _| match g.dice.chance(50) {
                    true => Terminator::Unreachable,
                    false => Terminator::Return(Default::default()),
                });
            }
            // A ring of empty blocks.
            0 => {
                let (condition, truth) = self.certainty();
                self.side_exit(condition, !truth, 0.0, |g| {
                    let first = g.block();
                    for _ in 0..g.dice.below(3) {
                        let next = g.new_block(&[]);
                        g.jump(next, &[]);
                        g.enter(next);
                    }
                    g.jump(first, &[]);
                });
            }
            // A block that nothing reaches, where even a value may depend on itself.
            1 => {
                let ty = self.int_type();
                let (live, next) = (self.existing(ty), self.new_block(&[ty]));
                self.jump(next, &[live]);
                let orphan = self.new_block(&[]);
                self.enter(orphan);
                let dead = self.binary(self.binary_op(ty), live, live);
                match self.dice.below(4) {
                    0 => self.body.function[dead] = Op::Binary(BinaryOp::Add, dead, live),
                    1 => self.body.function[dead] = Op::Copy(dead),
                    _ => {}
                }
                self.jump(next, &[dead]);
                self.enter(next);
                self.define(self.params_of(next)[0]);
            }
            // A branch on a constant, whose dead edge enters a join that is still live.
            _ => {
                let ty = self.int_type();
                let bits = self.dice.pick(&[0, 0, 1, ty.sign_bit(), 1 << (ty.bits() / 2)]);
                let wide = self.constant(self.dice.pick(&[ty, Type::I64]), bits | !ty.mask());
                let condition = self.resize(wide, ty);
                let join = self.start_join();
                let (dead, live) = (self.direct_edge_to(join), self.new_block(&[]));
                if bits == 0 {
                    self.branch(condition, dead, live)
                } else {
                    self.branch(condition, live, dead)
                }
                self.arm(live, 1.0, 1, join);
                self.finish_join(join);
            }
        }
    }
}
