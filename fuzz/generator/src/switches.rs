//! Switches of every shape that is lowered in its own way.

use crate::{constants, generator::Generator};
use esper_ir::{BinaryOp, ConvertOp, Edge, Terminator, Type, Value};
use smallvec::SmallVec;

/// A selector, its cases, and whether they are all the values that it can have.
struct Selection {
    value: Value,
    cases: Vec<u64>,
    is_exhaustive: bool,
}

impl Generator<'_> {
    pub fn switch(&mut self) {
        let ty = self.int_type();
        let mut selection =
            if self.dice.chance(65) { self.dense_cases(ty) } else { self.sparse_cases(ty) };
        selection.cases.iter_mut().for_each(|case| *case &= ty.mask());
        selection.cases.sort_unstable();
        selection.cases.dedup();
        if self.dice.chance(50) {
            self.dice.shuffle(&mut selection.cases);
        }
        if self.dice.chance(20) && selection.cases.len() <= 8 {
            self.switch_to_constants(selection);
        } else {
            self.switch_to_arms(selection);
        }
    }

    /// A range, perhaps with holes and outliers, that the selector lands in or just beside.
    fn dense_cases(&mut self, ty: Type) -> Selection {
        let span: u64 = self.dice.pick(&[2, 4, 4, 8, 8, 8, 16, 16, 32, 64, 256]);
        let low = match self.dice.below(4) {
            0 | 1 => 0,
            2 => constants::extreme(&self.dice, ty).wrapping_sub(self.dice.between(0, span)),
            _ => self.palette.constant(&self.dice, ty),
        };
        let mut value = if span <= 128 {
            self.bounded(ty, span)
        } else {
            let byte = self.existing(Type::I8);
            if ty == Type::I8 { byte } else { self.convert(ConvertOp::Zext, ty, byte) }
        };
        // High bits that a table index of the wrong width would lose.
        let has_high_bit = self.dice.chance(25);
        if has_high_bit {
            let source = self.existing(ty);
            let bit = self.dice.pick(&[ty.sign_bit(), 1 << (ty.bits() / 2)]);
            let high = self.binary_with(BinaryOp::And, source, bit);
            value = self.binary(BinaryOp::Xor, value, high);
        }
        if low != 0 {
            value = self.binary_with(BinaryOp::Add, value, low);
        }
        let is_exhaustive = !has_high_bit && self.dice.chance(20);
        let (trim, holes) = match is_exhaustive {
            true => ((0, 0), 0),
            false => (
                (self.dice.between(0, 1), self.dice.between(0, 1)),
                self.dice.pick(&[0, 0, 20, 50]),
            ),
        };
        let kept = (trim.0..span - trim.1).filter(|_| !self.dice.chance(holes));
        let mut cases: Vec<u64> = kept.map(|offset| low.wrapping_add(offset)).collect();
        if self.dice.chance(25) {
            let far = self.palette.constant(&self.dice, ty);
            cases.extend((0..self.dice.between(1, 6)).map(|offset| far.wrapping_add(offset)));
        }
        Selection { value, cases, is_exhaustive }
    }

    /// Values that the selector has, their near misses, and others.
    fn sparse_cases(&mut self, ty: Type) -> Selection {
        let value = self.operand(ty);
        let case = |_| match self.dice.below(5) {
            0..3 => self.sample(value),
            3 => constants::related(&self.dice, ty, self.sample(value)),
            _ => self.palette.constant(&self.dice, ty),
        };
        let count = self.dice.pick(&[0, 1, 2, 3, 5, 8, 12, 24]);
        Selection { value, cases: (0..count).map(case).collect(), is_exhaustive: false }
    }

    /// Every edge goes to one block with a constant, often its own case: a table in disguise.
    fn switch_to_constants(&mut self, Selection { value, cases, .. }: Selection) {
        let ty = self.ty(value);
        let next = self.new_block(&[ty]);
        let mirrors = self.dice.chance(50);
        let mut edges = Vec::with_capacity(cases.len() + 1);
        for &case in &cases {
            let arg = if mirrors { self.constant(ty, case) } else { self.some_constant(ty) };
            edges.push(Edge::new(next, &[arg]));
        }
        let shared = edges.last().filter(|_| self.dice.chance(50)).cloned();
        edges.insert(0, shared.unwrap_or_else(|| Edge::new(next, &[value])));
        self.terminate(Terminator::Switch { value, cases, edges });
        self.enter(next);
        self.define(self.params_of(next)[0]);
    }

    fn switch_to_arms(&mut self, Selection { value, cases, is_exhaustive }: Selection) {
        let join = self.start_join();
        let count = self.dice.between(2, 5).min(cases.len() as u64 + 1) as usize;
        let targets = (0..count).map(|_| match self.dice.chance(25) {
            true => self.direct_edge_to(join),
            false => self.edge_to_new_block(),
        });
        let targets: SmallVec<[Edge; 5]> = targets.collect();
        let mut edges = Vec::with_capacity(cases.len() + 1);
        let impossible = is_exhaustive.then(|| self.new_block(&[]));
        edges.push(impossible.map_or_else(|| targets[0].clone(), Edge::from));
        // Neighbouring cases often share a target, and so form a range.
        let (mut target, stickiness) = (0, self.dice.pick(&[0, 0, 60]));
        for index in 0..cases.len() {
            if index < count || !self.dice.chance(stickiness) {
                target = if index < count { (index + 1) % count } else { self.dice.below(count) };
            }
            edges.push(targets[target].clone());
        }
        self.terminate(Terminator::Switch { value, cases, edges });
        if let Some(block) = impossible {
            self.enter(block);
            self.terminate(Terminator::Unreachable);
        }
        for (index, edge) in targets.iter().enumerate().filter(|(_, edge)| edge.block != join.block)
        {
            // An arm may fall through into the next one.
            match targets.get(index + 1).filter(|_| self.dice.chance(15)) {
                Some(next) => {
                    self.enter(edge.block);
                    let scope = self.open(0.0);
                    self.print();
                    self.close(scope);
                    self.terminate(Terminator::Jump(next.clone()));
                }
                None => self.arm(edge.block, 0.7 / count as f32, 2, join),
            }
        }
        self.finish_join(join);
    }
}
