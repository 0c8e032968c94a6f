//! Values that go through the extremes of their type, a different one in each run.
//!
//! One sweep serves many operations, so each of them meets every extreme at no further cost.

use crate::{constants::SPECIAL_FLOATS, generator::Generator};
use esper_ir::{BinaryOp, Global, Init, Op, Symbol, Type, TypeDef, Value, eval};

const FLOAT_TABLE_BITS: u64 = 4;

impl Generator<'_> {
    /// One of two sweeps of this type, so that a pair of operands meets pairs of extremes.
    pub fn sweep(&mut self, ty: Type) -> Value {
        let mut known = self.body.sweeps.iter().copied().filter(|&sweep| self.ty(sweep) == ty);
        if let Some(sweep) = known.nth(self.dice.below(2)) {
            return sweep;
        }
        let source = self.existing(ty.as_int());
        let stirred = self.binary_with(BinaryOp::Mul, source, self.dice.bits() | 1);
        self.offer(stirred);
        let width = u64::from(ty.bits());
        let sweep = if ty.is_int() {
            // Rotating -4..=3 by one gives 0, 1, -1, -2, and the two lowest and two highest numbers.
            let small = self.binary_with(BinaryOp::ShrS, stirred, width - 3);
            self.binary_with(BinaryOp::Rotr, small, 1)
        } else {
            let index = self.binary_with(BinaryOp::ShrU, stirred, width - FLOAT_TABLE_BITS);
            let table = self.float_table(ty);
            let table = self.pointer(Op::Addr(table));
            let address = self.pointer(Op::Index(ty.into(), table, index));
            self.load(ty, address)
        };
        self.body.sweeps.push(sweep);
        sweep
    }

    fn float_table(&mut self, ty: Type) -> Symbol {
        let which = usize::from(ty == Type::F64);
        if let Some(table) = self.float_tables[which] {
            return table;
        }
        let bits = (0..1 << FLOAT_TABLE_BITS).map(|index| match SPECIAL_FLOATS.get(index) {
            Some(&number) => eval::from_f64(ty, number),
            None => self.palette.constant(&self.dice, ty),
        });
        let init = Init::List(bits.map(Init::Scalar).collect());
        let ty = self.intern(TypeDef::Array(ty.into(), 1 << FLOAT_TABLE_BITS));
        let table = self.declare_global("floats", Global { ty, is_const: true, init });
        *self.float_tables[which].insert(table)
    }
}
