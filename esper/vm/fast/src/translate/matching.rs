//! The shapes that fold into the node that uses them.

use super::node::{Address, Comparison, Operand};
use super::pinned::loaded_global;
use super::select::Selection;
use crate::step::{Mode, UNGUARDED};
use esper_ir::entity::EntityRef;
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Op, Symbol, Type, Value};

/// How many instructions one shape may look through.
const DEEPEST: usize = 4;

impl Selection<'_> {
    fn definition(&self, operand: Operand) -> Option<(Op, Type)> {
        let Operand::Value(value) = operand else { return None };
        Some((self.body.function[value], self.body.function.ty(value)))
    }

    /// For a user that ignores the bits above the type of `value`.
    pub fn low_bits(&self, value: Value) -> Operand {
        match self.body.function[value] {
            Op::Convert(ConvertOp::Trunc, whole) => self.body.operand(whole),
            _ => self.body.operand(value),
        }
    }

    /// An `i64` or a `ptr` as the sum of an operand and a constant.
    fn split_offset(&self, mut operand: Operand) -> (Operand, u64) {
        let mut offset = 0u64;
        for _ in 0..DEEPEST {
            let Some((rest, more)) = self.constant_step(operand) else { break };
            (operand, offset) = (rest, offset.wrapping_add(more));
        }
        match operand {
            Operand::Constant(bits) => (Operand::Constant(0), offset.wrapping_add(bits)),
            _ => (operand, offset),
        }
    }

    /// What `operand` is a constant distance from, and that distance.
    pub fn constant_step(&self, operand: Operand) -> Option<(Operand, u64)> {
        let (from, distance) = match self.definition(operand)? {
            (Op::Field(ty, base, field), _) => (base, self.types.offset_of(ty, field)),
            (Op::Index(ty, base, index), _) => {
                let count = self.body.function.ty(index).signed(self.constant(index)?);
                (base, (count as u64).wrapping_mul(self.types.size_of(ty)))
            }
            (Op::Binary(BinaryOp::Add, a, b), Type::I64) => (a, self.constant(b)?),
            _ => return None,
        };
        Some((self.body.operand(from), distance))
    }

    fn constant(&self, value: Value) -> Option<u64> {
        if let Operand::Constant(bits) = self.body.operand(value) { Some(bits) } else { None }
    }

    /// Whether `operand` is what `global` holds at a point with this horizon.
    fn is_current(&self, operand: Operand, global: Symbol, horizon: u32) -> bool {
        matches!(operand, Operand::Value(value)
            if loaded_global(self.body.function, value) == Some(global)
                && self.horizons.numbers[value.index()] >= horizon)
    }

    /// The address that `access` loads from or stores to.
    pub fn address(&self, pointer: Value, access: Value) -> Address {
        let (index, offset) = self.split_offset(self.body.operand(pointer));
        let plain = Address { mode: Mode::Pointer, index, offset, reach: UNGUARDED };
        self.based(plain, access).unwrap_or(plain)
    }

    fn based(&self, plain: Address, access: Value) -> Option<Address> {
        let (base, index) = match self.definition(plain.index)?.0 {
            Op::Index(ty, base, index)
                if self.types.size_of(ty) == 1 && self.body.function.ty(index) == Type::I64 =>
            {
                (self.body.operand(base), self.body.operand(index))
            }
            _ => (plain.index, Operand::Constant(0)),
        };
        let (pinned, (base, before)) = (self.pinned?, self.split_offset(base));
        let (index, after) = self.split_offset(index);
        let offset = plain.offset.wrapping_add(before).wrapping_add(after);
        let is_pinned = self.is_current(base, pinned.base, self.horizons.before[access.index()]);
        (is_pinned && u32::try_from(offset).is_ok()).then_some(Address {
            mode: Mode::Sandbox,
            index,
            offset,
            reach: UNGUARDED,
        })
    }

    pub fn comparison(&self, op: CompareOp, a: Value, b: Value) -> Comparison {
        let ty = self.body.function.ty(a);
        let test = Comparison { op, ty, a: self.body.operand(a), b: self.body.operand(b) };
        if matches!(test.a, Operand::Constant(_)) { test.swapped() } else { test }
    }

    /// A comparison, and what it gives when `value` is not zero.
    pub fn condition(&self, value: Value) -> (Comparison, bool) {
        let (ty, a) = (self.body.function.ty(value), self.body.operand(value));
        let mut test = Comparison { op: CompareOp::Ne, ty, a, b: Operand::Constant(0) };
        let mut holds = true;
        for _ in 0..DEEPEST {
            let tests_zero = matches!(test.op, CompareOp::Eq | CompareOp::Ne);
            let Some((Op::Compare(op, a, b), _)) = self.definition(test.a) else { break };
            if !tests_zero || test.b != Operand::Constant(0) {
                break;
            }
            holds ^= test.op == CompareOp::Eq;
            test = self.comparison(op, a, b);
        }
        (test, holds)
    }

    /// The index and the reach of a guard that traps when `test` gives `traps_on`.
    pub fn guard(
        &self,
        test: Comparison,
        traps_on: bool,
        horizon: impl Fn() -> u32,
    ) -> Option<(Operand, u32)> {
        let limit = self.pinned?.limit;
        let test = if self.is_current(test.b, limit, horizon()) { test } else { test.swapped() };
        let op = if traps_on { test.op } else { test.op.negated()? };
        if op != CompareOp::GtU || !self.is_current(test.b, limit, horizon()) {
            return None;
        }
        let (index, reach) = self.split_offset(test.a);
        Some((index, reach.try_into().ok().filter(|&reach| reach != UNGUARDED)?))
    }
}
