//! Conditions that go both ways, that seldom hold, and that never do.

use crate::{
    buffers::Life,
    generator::Generator,
    samples::{RunSet, SAMPLES},
};
use esper_ir::{BinaryOp, CompareOp, Type, UnaryOp, Value};

impl Generator<'_> {
    /// A comparison whose operands are equal or adjacent in some run, more often than not.
    pub fn comparison(&mut self, ty: Type) -> Value {
        let op = self.compare_op(ty);
        let result = if self.dice.chance(40) {
            let a = self.operand(ty);
            self.compare_with(
                op,
                a,
                self.sample(a).wrapping_add(self.dice.pick(&[0, 0, 0, 1, u64::MAX])),
            )
        } else {
            let (a, b) = self.operand_pair(ty, false);
            self.compare(op, a, b)
        };
        self.body.conditions.push(result);
        result
    }

    /// A condition in any of the forms that a branch or a `select` may absorb.
    pub fn any_condition(&mut self) -> Value {
        let condition = match self.dice.below(20) {
            0..4 => self.comparison(self.number_type()),
            4 => {
                let ty = self.number_type();
                let (a, b) = (self.loaded(ty), self.filler(ty, Life::Scope));
                let (a, b) = if self.dice.chance(30) { (b, a) } else { (a, b) };
                self.compare(self.compare_op(ty), a, b)
            }
            5..11 => self.idiom_condition(),
            11 => self.overflow_flag(),
            12 | 13 if !self.body.conditions.is_empty() => self.dice.pick(&self.body.conditions),
            14 => {
                let (a, b) =
                    (self.comparison(self.number_type()), self.comparison(self.int_type()));
                self.binary(self.dice.pick(&[BinaryOp::And, BinaryOp::Or, BinaryOp::Xor]), a, b)
            }
            // Zero or not in its own bits only, whatever a register holds above them.
            15 | 16 => {
                let ty = self.dice.pick(&Type::INTS);
                let source = self.existing(Type::I64);
                let wide = self.binary_with(BinaryOp::Shl, source, (ty.bits() - 1).into());
                self.resize(wide, ty)
            }
            _ => self.bit_test(),
        };
        let condition = if self.dice.chance(20) { self.restated(condition) } else { condition };
        if self.dice.chance(self.mix.habits.sharing) {
            self.body.pending.push(condition);
        }
        condition
    }

    /// A truth value after the steps that a front end takes to widen, test or negate one.
    fn restated(&mut self, truth: Value) -> Value {
        let wide = self.dice.pick(&Type::INTS[self.ty(truth) as usize..]);
        let truth = self.resize(truth, wide);
        match self.dice.below(6) {
            0 => truth,
            1 => self.binary_with(self.dice.pick(&[BinaryOp::Xor, BinaryOp::And]), truth, 1),
            2 => self.compare_with(CompareOp::Ne, truth, 0),
            _ => self.compare_with(CompareOp::Eq, truth, 0),
        }
    }

    /// An integer that is zero in some runs and not in others, most likely.
    pub fn condition(&mut self) -> Value {
        let condition = self.any_condition();
        let taken = self.samples(condition).runs_where(|bits| bits != 0);
        if (taken == 0 || taken == RunSet::MAX) && self.dice.chance(90) {
            if self.body.pending.last() != Some(&condition) {
                self.body.pending.push(condition);
            }
            return self.bit_test();
        }
        condition
    }

    fn bit_test(&mut self) -> Value {
        let ty = self.int_type();
        let source = self.existing(ty);
        let samples = &self.samples(source).bits;
        let differing = samples[0] ^ samples[SAMPLES - 1] | samples[1] ^ samples[2];
        let start = self.dice.below(ty.bits() as usize) as u32;
        let bit = (start + differing.rotate_right(start).trailing_zeros()) % ty.bits();
        let masked = self.binary_with(BinaryOp::And, source, 1 << bit);
        match self.dice.below(3) {
            0 => masked,
            _ => self.compare_with(self.dice.pick(&[CompareOp::Eq, CompareOp::Ne]), masked, 0),
        }
    }

    /// The share of runs in which `condition` holds, kept away from none and all.
    pub fn likelihood(&self, condition: Value) -> f32 {
        let taken = self.samples(condition).runs_where(|bits| bits != 0).count_ones();
        (taken as f32 + 0.25) / (SAMPLES as f32 + 0.5)
    }

    /// An integer that is zero in about one run.
    pub fn seldom_zero(&mut self, ty: Type) -> Value {
        let source = self.existing(ty);
        let is_unique =
            |bits| self.samples(source).runs_where(|other| other == bits).count_ones() == 1;
        if let Some(bits) = self.known_sample(source).filter(|&bits| is_unique(bits)) {
            return self.binary_with(BinaryOp::Sub, source, bits);
        }
        let stirred = self.binary_with(BinaryOp::Mul, source, self.dice.bits() | 1);
        let stirred = self.binary_with(BinaryOp::Add, stirred, self.dice.bits());
        let kept = (self.crowd as u32).max(2).ilog2().min(ty.bits());
        self.binary_with(BinaryOp::ShrU, stirred, (ty.bits() - kept).into())
    }

    /// A condition, and the truth value that it has in every run.
    pub fn certainty(&mut self) -> (Value, bool) {
        use {BinaryOp::*, CompareOp::*};
        let ty = self.int_type();
        let (op, a, bits) = match self.dice.below(7) {
            0..3 if self.body.is_entry => self.fact_of_inputs(),
            0 | 3 => {
                let count = self.dice.between(2, 100);
                (LtU, self.bounded(ty, count), count)
            }
            1 | 4 => {
                let (a, bit) = (self.existing(ty), 1 << self.dice.below(ty.bits() as usize));
                (GeU, self.binary_with(Or, a, bit), bit)
            }
            // A square is 0 or 1 modulo 4.
            2 | 5 => {
                let a = self.existing(ty);
                let square = self.binary(Mul, a, a);
                (Eq, self.binary_with(And, square, 2), 0)
            }
            _ => {
                let a = self.existing(ty);
                let count = self.dice.pick(&[UnaryOp::Popcnt, UnaryOp::Clz, UnaryOp::Ctz]);
                (LeS, self.unary(count, a), ty.bits().into())
            }
        };
        match op.negated().filter(|_| self.dice.chance(50)) {
            Some(negated) => (self.compare_with(negated, a, bits), false),
            None => (self.compare_with(op, a, bits), true),
        }
    }

    /// A tight bound on a parameter of the entry, which holds on these inputs but not on all.
    fn fact_of_inputs(&self) -> (CompareOp, Value, u64) {
        let params = self.body.function.params();
        let integers = (0..params.len()).filter(|&index| self.ty(params[index]).is_int());
        let index = integers.cycle().nth(self.dice.below(8)).expect("the entry takes an i64");
        let (param, ty) = (params[index], self.ty(params[index]));
        let args = self.inputs.iter().map(|args| args[index]);
        let absent = self.palette.constant(&self.dice, ty);
        let (op, bound) = match self.dice.below(4) {
            0 | 1 if args.clone().all(|bits| bits != absent) => (CompareOp::Ne, Some(absent)),
            0 | 2 => (CompareOp::LeU, args.max()),
            _ => (CompareOp::GeS, args.min_by_key(|&bits| ty.signed(bits))),
        };
        (op, param, bound.expect("there are runs"))
    }
}
