//! Walks a function for a fault or a variant that replaces one instruction or terminator at a time.

use super::shapes::{self, WINDOW};
use esper::ir::entity::SecondaryMap;
use esper::ir::{
    BinaryOp, Block, CompareOp, ConvertOp, Decls, Function, Op, Terminator, Type, Value,
};
use std::cell::OnceCell;
use std::cmp::Ordering;

/// A place in a function, before which instructions can be added. It reads as the function.
pub struct Expansion<'a> {
    pub decls: &'a Decls,
    pub function: &'a mut Function,
    pub block: Block,
    /// The block's instructions before the place.
    pub earlier: Vec<Value>,
    uses: OnceCell<SecondaryMap<Value, u32>>,
    pressures: OnceCell<SecondaryMap<Value, usize>>,
}

impl std::ops::Deref for Expansion<'_> {
    type Target = Function;

    fn deref(&self) -> &Function {
        self.function
    }
}

impl<'a> Expansion<'a> {
    pub fn new(decls: &'a Decls, function: &'a mut Function) -> Expansion<'a> {
        let (uses, pressures) = Default::default();
        Expansion { decls, function, block: Block::ENTRY, earlier: Vec::new(), uses, pressures }
    }

    /// Offers each instruction for replacement, and says whether any was replaced.
    pub fn each_inst(&mut self, mut rewrite: impl FnMut(&mut Self, Value) -> Option<Op>) -> bool {
        let mut has_changed = false;
        for block in self.blocks.keys() {
            self.block = block;
            self.earlier.clear();
            for position in 0..self[block].insts.len() {
                let inst = self[block].insts[position];
                if let Some(op) = rewrite(self, inst) {
                    self.function[inst] = op;
                    has_changed = true;
                }
                self.earlier.push(inst);
            }
            std::mem::swap(&mut self.function[block].insts, &mut self.earlier);
        }
        has_changed
    }

    pub fn each_terminator(
        &mut self,
        mut rewrite: impl FnMut(&mut Self, &mut Terminator) -> Option<()>,
    ) -> bool {
        let mut has_changed = false;
        for block in self.blocks.keys() {
            self.block = block;
            self.earlier.clone_from(&self.function[block].insts);
            let mut ending = self[block].terminator.clone();
            if rewrite(self, &mut ending).is_some() {
                self.function[block].terminator = ending;
                std::mem::swap(&mut self.function[block].insts, &mut self.earlier);
                has_changed = true;
            }
        }
        has_changed
    }

    pub fn each_argument_list(
        &mut self,
        mut rewrite: impl FnMut(&mut Self, &mut [Value]) -> Option<()>,
    ) -> bool {
        let in_calls = self.each_inst(|at, inst| {
            let Op::Call(call) = at[inst] else { return None };
            let mut args = at[call].args.clone();
            rewrite(at, &mut args)?;
            at.function[call].args = args;
            Some(Op::Call(call))
        });
        let on_edges = self.each_terminator(|at, ending| {
            ending.edges_mut().iter_mut().filter_map(|edge| rewrite(at, &mut edge.args)).last()
        });
        in_calls || on_edges
    }

    /// The instructions between `inst` and the place, if it is shortly before in this block.
    pub fn since(&self, inst: Value) -> Option<&[Value]> {
        let distance = self.earlier.iter().rev().take(WINDOW).position(|&other| other == inst)?;
        Some(&self.earlier[self.earlier.len() - distance..])
    }

    pub fn uses(&self, value: Value) -> u32 {
        self.uses.get_or_init(|| shapes::use_counts(self))[value]
    }

    pub fn pressure(&self, inst: Value) -> usize {
        self.pressures.get_or_init(|| shapes::pressures(self))[inst]
    }

    pub fn add(&mut self, op: Op, ty: Type) -> Value {
        self.add_with_results(op, &[ty])
    }

    pub fn add_with_results(&mut self, op: Op, results: &[Type]) -> Value {
        *self.earlier.push_mut(self.function.create(op, results))
    }

    pub fn int(&mut self, ty: Type, bits: u64) -> Value {
        self.add(Op::Const(bits & ty.mask()), ty)
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.add(Op::Binary(op, a, b), self.ty(a))
    }

    pub fn binary_with(&mut self, op: BinaryOp, a: Value, bits: u64) -> Value {
        let b = self.int(self.ty(a), bits);
        self.binary(op, a, b)
    }

    pub fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Value {
        self.add(Op::Compare(op, a, b), Type::I8)
    }

    pub fn compare_with(&mut self, op: CompareOp, a: Value, bits: u64) -> Value {
        let b = self.int(self.ty(a), bits);
        self.compare(op, a, b)
    }

    /// The integer `value` at the width of `ty`, through `extension` if that is wider.
    pub fn resize(&mut self, value: Value, ty: Type, extension: ConvertOp) -> Value {
        match ty.bits().cmp(&self.ty(value).bits()) {
            Ordering::Less => self.add(Op::Convert(ConvertOp::Trunc, value), ty),
            Ordering::Equal => value,
            Ordering::Greater => self.add(Op::Convert(extension, value), ty),
        }
    }
}
