//! Chooses operands, and bends them toward the values at which bugs show.

use crate::{constants, generator::Generator, samples::SAMPLES};
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Type, Value, eval};

impl Generator<'_> {
    /// Offers a result to later statements, and sees to it that it is observed.
    pub fn define(&mut self, value: Value) {
        self.body.pending.push(value);
        self.offer(value);
    }

    /// Lets later statements use a value, unless it has collapsed.
    pub fn offer(&mut self, value: Value) {
        let ty = self.ty(value);
        if self.samples(value).is_varied(ty) {
            self.body.pools[ty as usize].push(value);
        }
    }

    /// A value of any number type from those in reach: a recent one, or one of the first, which
    /// are nearest to the inputs.
    pub fn existing(&mut self, ty: Type) -> Value {
        let pool = &self.body.pools[ty as usize];
        let near = self.dice.below(pool.len().min(3));
        match self.dice.below(8) {
            _ if pool.is_empty() => self.derive(ty),
            0..3 => pool[pool.len() - 1 - near],
            3..5 => pool[near],
            _ => pool[pool.len() - 1 - self.dice.below(pool.len().min(40))],
        }
    }

    /// A new value of type `ty`, made from an integer of another type.
    fn derive(&mut self, ty: Type) -> Value {
        let pools = &self.body.pools[..Type::INTS.len()];
        let Some(pool) = pools.iter().rev().find(|pool| !pool.is_empty()) else {
            return self.load_from_buffer(ty);
        };
        let source = self.dice.pick(pool);
        let value = if ty.is_int() {
            self.resize(source, ty)
        } else {
            let whole = self.convert(ConvertOp::ItofS, ty, source);
            let scale = self.dice.pick(&[0.5, 0.25, 0.1, 1e-9]);
            self.binary_with(BinaryOp::Fmul, whole, eval::from_f64(ty, scale))
        };
        self.body.pools[ty as usize].push(value);
        value
    }

    /// An integer cut or extended to `ty`.
    pub fn resize(&mut self, value: Value, ty: Type) -> Value {
        let op = match self.ty(value).bits() {
            bits if bits == ty.bits() => return value,
            bits if bits > ty.bits() => ConvertOp::Trunc,
            _ => self.dice.pick(&[ConvertOp::Sext, ConvertOp::Zext]),
        };
        self.convert(op, ty, value)
    }

    /// An operand in any of the forms that instruction selection tells apart.
    pub fn operand(&mut self, ty: Type) -> Value {
        if let Some(loaded) = self.load_at_brink(ty) {
            return loaded;
        }
        if self.dice.chance(self.mix.habits.results) {
            return self.returned(ty);
        }
        let habits = &self.mix.habits;
        let point = self.dice.below(100) as u8;
        if point < habits.loads {
            self.loaded(ty)
        } else if point < habits.loads + habits.constants {
            self.some_constant(ty)
        } else if point < habits.loads + habits.constants + habits.resizing && ty.is_int() {
            let other = self.existing(self.accepting(&Type::INTS, |other| other != ty));
            self.resize(other, ty)
        } else {
            self.existing(ty)
        }
    }

    pub fn some_constant(&mut self, ty: Type) -> Value {
        let constant = self.constant(ty, self.palette.constant(&self.dice, ty));
        // A few constants are used again far from their definition.
        if self.dice.chance(3) && self.body.pools[ty as usize].len() > 3 {
            self.body.pools[ty as usize].push(constant);
        }
        constant
    }

    /// An operand that, as often as the unit likes, meets `bits` or another boundary at run time.
    pub fn operand_near(&mut self, ty: Type, bits: u64) -> Value {
        if self.body.brink.is_some() {
            self.operand(ty)
        } else if self.dice.chance(self.mix.habits.steering) {
            self.steered_near(ty, bits)
        } else if self.dice.chance(self.mix.habits.sweeps) {
            self.sweep(ty)
        } else {
            self.operand(ty)
        }
    }

    pub fn steered_near(&mut self, ty: Type, bits: u64) -> Value {
        let target = match self.dice.below(8) {
            0 | 1 => bits,
            2..6 => constants::related(&self.dice, ty, bits),
            6 if ty.is_int() => constants::extreme(&self.dice, ty),
            _ => self.palette.constant(&self.dice, ty),
        };
        let source = self.existing(ty.as_int());
        let steered = self.steer(source, target);
        let steered =
            if ty.is_int() { steered } else { self.convert(ConvertOp::Bitcast, ty, steered) };
        self.offer(steered);
        steered
    }

    /// Makes from `source` an integer that equals `target` in at least one run, most likely.
    fn steer(&mut self, source: Value, target: u64) -> Value {
        match self.known_sample(source).filter(|_| self.dice.chance(40)) {
            Some(bits) if self.dice.chance(50) => {
                self.binary_with(BinaryOp::Xor, source, bits ^ target)
            }
            Some(bits) => self.binary_with(BinaryOp::Add, source, target.wrapping_sub(bits)),
            None => {
                // From two below the target to one above it, with either sign bit.
                let sweep = self.sweep(self.ty(source));
                self.binary_with(BinaryOp::Add, sweep, target)
            }
        }
    }

    /// What `value` is in one of the runs that come here, if that is known.
    pub fn known_sample(&self, value: Value) -> Option<u64> {
        let samples = self.samples(value);
        let start = self.dice.below(SAMPLES);
        let runs = (samples.known & self.body.present).rotate_right(start as u32);
        (runs != 0).then(|| samples.bits[(start + runs.trailing_zeros() as usize) % SAMPLES])
    }

    /// What `value` is in some run, or failing that what it might be.
    pub fn sample(&self, value: Value) -> u64 {
        self.known_sample(value).unwrap_or_else(|| self.dice.pick(&self.samples(value).bits))
    }

    /// An integer that is in `0..count` whatever the inputs. `count` is from 1 to 128.
    pub fn bounded(&mut self, ty: Type, count: u64) -> Value {
        if ty > Type::I8 && self.dice.chance(20) {
            let narrow = self.bounded(self.dice.pick(&Type::INTS[..ty as usize]), count);
            return self.resize(narrow, ty);
        }
        let source = self.existing(ty);
        let bits = count.ilog2();
        match self.dice.below(8) {
            0 if bits > 0 => self.binary_with(BinaryOp::ShrU, source, (ty.bits() - bits).into()),
            1 => self.binary_with(BinaryOp::RemU, source, count),
            2 => {
                let is_inside = self.compare_with(CompareOp::LtU, source, count);
                let last = self.constant(ty, count - 1);
                self.select(is_inside, source, last)
            }
            _ => self.binary_with(BinaryOp::And, source, (1 << bits) - 1),
        }
    }

    /// `value`, or if it may be a loose NaN, a stand-in whose bits may be read.
    pub fn exact(&mut self, value: Value) -> Value {
        let (ty, samples) = (self.ty(value), self.samples(value));
        if !samples.is_loose {
            return value;
        }
        let is_safe_so_far =
            samples.known != 0 && samples.runs_where(|bits| eval::is_nan(ty, bits)) == 0;
        if is_safe_so_far && self.dice.chance(self.mix.habits.careless_nans) {
            return value;
        }
        let stand_in = self.constant(ty, eval::from_f64(ty, 1234.5));
        let exact = if self.dice.chance(50) {
            let is_number = self.compare(CompareOp::Feq, value, value);
            self.select(is_number, value, stand_in)
        } else {
            let is_nan = self.compare(CompareOp::Fne, value, value);
            self.select(is_nan, stand_in, value)
        };
        self.samples_mut(exact).is_loose = false;
        exact
    }
}
