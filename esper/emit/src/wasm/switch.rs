//! Multi-way branches: a binary search down to jump tables and single tests.

use super::code::Code;
use esper_ir::{BinaryOp, CompareOp, Type};
use wasm_encoder::BlockType;
use wasm_encoder::Instruction::{Br, BrIf, BrTable, End, I32WrapI64, If};

/// Browsers refuse a `br_table` of more than 65,520 entries.
const LARGEST_TABLE: u64 = 1 << 15;
const MOST_SINGLE_TESTS: usize = 3;
const ENTRIES_PER_CASE: u64 = 4;

/// An open scope, by the number of scopes around it.
#[derive(Clone, Copy, Default)]
pub struct Label(u32);

impl Code {
    /// The label of the scope that is opened next.
    pub fn next_label(&self) -> Label {
        Label(self.depth)
    }

    /// What a branch from here calls `label`.
    pub fn distance(&self, label: Label) -> u32 {
        self.depth - 1 - label.0
    }

    /// Branches on the `ty` in `local`. The `cases` are in ascending order.
    pub fn switch(&mut self, ty: Type, local: u32, cases: &[(i64, Label)], default: Label) {
        if cases.len() <= MOST_SINGLE_TESTS {
            for &(case, label) in cases {
                let distance = self.distance(label);
                self.get(local).raw(ty, case as u64).compare(ty, CompareOp::Eq).put(BrIf(distance));
            }
            self.put(Br(self.distance(default)));
            return;
        }
        let span = cases[cases.len() - 1].0.abs_diff(cases[0].0);
        if span < LARGEST_TABLE.min(cases.len() as u64 * ENTRIES_PER_CASE) {
            return self.jump_table(ty, local, cases, span, default);
        }
        let (lower, upper) = cases.split_at(cases.len() / 2);
        self.get(local).raw(ty, upper[0].0 as u64).compare(ty, CompareOp::LtS);
        self.put(If(BlockType::Empty)).switch(ty, local, lower, default);
        self.put(End).switch(ty, local, upper, default);
    }

    fn jump_table(
        &mut self,
        ty: Type,
        local: u32,
        cases: &[(i64, Label)],
        span: u64,
        default: Label,
    ) {
        let (lowest, default) = (cases[0].0, self.distance(default));
        let mut table = vec![default; span as usize + 1];
        for &(case, label) in cases {
            table[case.abs_diff(lowest) as usize] = self.distance(label);
        }
        self.get(local).with(ty, BinaryOp::Sub, lowest as u64);
        if ty == Type::I64 {
            self.raw(ty, span).compare(ty, CompareOp::GtU).put(BrIf(default));
            self.get(local).with(ty, BinaryOp::Sub, lowest as u64).put(I32WrapI64);
        }
        self.put(BrTable(table.into(), default));
    }
}
