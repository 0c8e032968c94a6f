//! Makes every result flow into the results or the output of a run.
//!
//! A result is pending until something uses it without losing any of its bits. When control leaves
//! a region, what is still pending there is merged into the values that the region hands on.

use crate::{buffers::Life, generator::Generator};
use esper_ir::{
    BinaryOp, Call, ConvertOp, Linkage, Op, Signature, Symbol, Type, Value, Values, abi,
};
use smallvec::{SmallVec, smallvec};

/// What the receiver of a list of values may assume.
#[derive(Clone, Copy)]
pub(crate) struct Promise {
    /// Pointers last this long.
    pub life: Life,
    pub exact_floats: bool,
}

impl Promise {
    /// For the parameters of a block.
    pub const LOCAL: Promise = Promise { life: Life::Frame, exact_floats: false };
}

/// One running total per integer type.
#[derive(Default)]
struct Sums {
    totals: [Option<Value>; 4],
    turn: usize,
}

impl Generator<'_> {
    /// Notes that all of `value` went into another result. Only the innermost scope's values are
    /// settled by that, since runs that skip this scope must observe the others too.
    pub fn spend(&mut self, value: Value) {
        let own = &self.body.pending[self.body.scope_start..];
        if let Some(position) = own.iter().position(|&pending| pending == value) {
            self.body.pending.remove(self.body.scope_start + position);
        }
    }

    /// Notes that part of `value` went into another result.
    pub fn spend_partly(&mut self, value: Value) {
        if self.dice.chance(self.mix.habits.trust) {
            self.spend(value);
        }
    }

    /// Merges the oldest pending values when too many wait.
    pub fn limit_backlog(&mut self) {
        let start = self.body.scope_start;
        let allowed = 4 + usize::from(self.mix.habits.backlog);
        let waiting = self.body.pending.len() - start;
        if waiting > allowed + 4 {
            let end = start + waiting - allowed / 2;
            let sum = self.sum_of(start, end);
            self.body.pending.drain(start..end);
            self.body.pending.insert(start, sum);
            self.offer(sum);
        }
    }

    fn add_to(&mut self, sums: &mut Sums, value: Value) {
        let value = if self.ty(value).is_float() {
            let exact = self.exact(value);
            self.convert(ConvertOp::Bitcast, self.ty(value).as_int(), exact)
        } else {
            value
        };
        // Taking turns makes the total depend on the order, so exchanged values show.
        sums.turn += 1;
        let op =
            [BinaryOp::Add, BinaryOp::Sub, BinaryOp::Xor][(sums.turn + self.depth as usize) % 3];
        let total = &mut sums.totals[self.ty(value) as usize];
        *total = Some(total.map_or(value, |total| self.binary(op, total, value)));
    }

    /// Moves the total of type `ty` into that of `i64`.
    fn widen(&mut self, sums: &mut Sums, ty: Type) {
        if let Some(total) = sums.totals[ty as usize].take() {
            let wide = self.resize(total, Type::I64);
            self.add_to(sums, wide);
        }
    }

    /// One `i64` that depends on every bit of these pending values.
    pub fn sum_of(&mut self, start: usize, end: usize) -> Value {
        let mut sums = Sums::default();
        for position in start..end {
            self.add_to(&mut sums, self.body.pending[position]);
        }
        for ty in [Type::I32, Type::I16, Type::I8] {
            self.widen(&mut sums, ty);
        }
        sums.totals[Type::I64 as usize].unwrap_or_else(|| self.existing(Type::I64))
    }

    /// Everything that is pending in this function, for a run that is about to stop.
    pub fn sum_of_all(&mut self) -> Value {
        self.sum_of(0, self.body.pending.len())
    }

    /// Values of these types that carry what is pending from `start` on, which stays pending for
    /// the paths that do not leave here. Unless nothing is pending, the types include an `i64`.
    pub fn gather(&mut self, start: usize, types: &[Type], promise: Promise) -> Values {
        let mut places: SmallVec<[Option<Value>; 16]> = smallvec![None; types.len()];
        let mut sums = Sums::default();
        let free_place = |places: &[Option<Value>], ty: Type| {
            (0..types.len()).find(|&place| types[place] == ty && places[place].is_none())
        };
        for position in (start..self.body.pending.len()).rev() {
            let value = self.body.pending[position];
            match free_place(&places, self.ty(value)) {
                Some(place) => places[place] = Some(value),
                None => self.add_to(&mut sums, value),
            }
        }
        for ty in Type::INTS {
            match types.iter().position(|&other| other == ty) {
                Some(place) if sums.totals[ty as usize].is_some() => {
                    if let Some(value) = places[place] {
                        self.add_to(&mut sums, value);
                    }
                    places[place] = sums.totals[ty as usize];
                }
                _ => self.widen(&mut sums, ty),
            }
        }
        let values = places.iter().zip(types).map(|(&place, &ty)| {
            let value = place.unwrap_or_else(|| self.filler(ty, promise.life));
            if promise.exact_floats { self.exact(value) } else { value }
        });
        values.collect()
    }

    /// Any value of type `ty` to pass on.
    pub fn filler(&mut self, ty: Type, life: Life) -> Value {
        match ty {
            Type::Ptr => self.window(life),
            _ if self.dice.chance(15) => self.some_constant(ty),
            _ => self.existing(ty),
        }
    }

    /// Prints what is pending, ahead of something that may stop the run.
    pub fn report(&mut self) {
        if !self.body.pending.is_empty() {
            let sum = self.sum_of_all();
            self.print_value(sum);
            if self.mix.habits.backlog == 0 {
                self.body.pending.truncate(self.body.scope_start);
            }
        }
    }

    pub fn print(&mut self) {
        let value = self.existing(Type::I64);
        if self.needs_invoke(false) {
            let call =
                Call { callee: self.print_function().into(), args: Values::from_slice(&[value]) };
            let call = self.body.function.calls.push(call);
            self.invoke(call, &[]);
        } else {
            self.print_value(value);
        }
    }

    fn print_function(&mut self) -> Symbol {
        self.runtime_function(abi::PRINT_I64, &[Type::I64])
    }

    pub fn print_value(&mut self, value: Value) {
        let print = self.print_function();
        self.call_for_effect(print, &[value]);
    }

    /// Writes a line of letters through `$esp_write`, so that the output stays text.
    pub fn write_text(&mut self) {
        let length = self.dice.between(1, 3);
        let text = self.slot(Type::I32.into());
        let source = self.existing(Type::I32);
        let nibbles = self.binary_with(BinaryOp::And, source, 0x0f_0f0f >> (24 - 8 * length));
        let letters = 0x61_6161 >> (24 - 8 * length) | u64::from(b'\n') << (8 * length);
        let line = self.binary_with(BinaryOp::Add, nibbles, letters);
        self.effect(Op::Store(text, line));
        let length = self.constant(Type::I64, if self.dice.chance(10) { 0 } else { length + 1 });
        let write = self.runtime_function(abi::WRITE, &[Type::Ptr, Type::I64]);
        self.call_for_effect(write, &[text, length]);
    }

    fn runtime_function(&mut self, name: &str, params: &[Type]) -> Symbol {
        let decls = &mut self.unit.decls;
        decls.find(name).unwrap_or_else(|| {
            let declared =
                decls.declare_function(name, Linkage::Extern, Signature::new(params, &[]));
            declared.expect("the name is free")
        })
    }

    pub fn call_for_effect(&mut self, callee: Symbol, args: &[Value]) {
        let call = self.body.function.calls.push(Call { callee: callee.into(), args: args.into() });
        self.effect(Op::Call(call));
    }
}
