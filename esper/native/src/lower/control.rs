//! Terminators, edges and block parameters.

use super::Lowering;
use crate::isa::{Action, Isa, Operands};
use crate::layout::Part;
use crate::machine::{self, Role, Span, VReg};
use crate::switch::Case;
use esper_ir::{Block, Edge, Terminator, Value};
use rustc_hash::FxHashMap;

impl<I: Isa> Lowering<'_, I> {
    pub(super) fn declare_params(&mut self, block: Block, position: usize) {
        if block == Block::ENTRY {
            self.loc = esper_ir::Loc::NONE;
            return self.receive_params();
        }
        let first = self.out.body.params.len();
        for &param in &self.function[block].params {
            if self.is_used(param) {
                let vreg = self.reg(param);
                self.out.body.params.push(vreg);
            }
        }
        self.out.body.blocks[position].params = Span::new(first, self.out.body.params.len());
    }

    pub(super) fn lower_ending(&mut self, block: Block, part: Part) {
        let from = self.out.layout.position(block, part);
        match self.function[block].terminator {
            Terminator::Jump(ref edge) => self.jump(from, edge, &[]),
            Terminator::Branch(condition, ref edges) => {
                let test = I::test(self, condition);
                test.add_operands(&mut self.out.body);
                self.finish(Action::Branch(test));
                edges.iter().for_each(|edge| self.add_edge(from, edge, &[]));
            }
            Terminator::Switch { value, ref cases, ref edges } => {
                self.lower_switch(from, value, cases, edges);
            }
            Terminator::Return(ref values) => self.lower_return(values),
            Terminator::Trap | Terminator::Unreachable => self.finish(Action::Trap),
            Terminator::Invoke(..) | Terminator::Throw(..) | Terminator::Resume(_) => {
                unreachable!("refused earlier")
            }
        }
    }

    fn jump(&mut self, from: u32, edge: &Edge, received: &[Option<VReg>]) {
        self.finish(Action::Jump);
        self.add_edge(from, edge, received);
    }

    /// `received` has a register for each of the leading parameters that is used.
    fn add_edge(&mut self, from: u32, edge: &Edge, received: &[Option<VReg>]) {
        received.iter().flatten().for_each(|&vreg| self.out.body.read(vreg));
        let params = &self.function[edge.block].params[received.len()..];
        for (&param, &arg) in params.iter().zip(&edge.args) {
            if self.is_used(param) {
                let vreg = self.reg(arg);
                self.out.body.read(vreg);
            }
        }
        self.connect(from, self.out.layout.position(edge.block, Part::Whole));
    }

    fn connect(&mut self, from: u32, to: u32) {
        let args = self.out.body.take_operands();
        self.out.body.edges.push(machine::Edge { from, to, args });
    }

    fn lower_switch(&mut self, from: u32, value: Value, cases: &[u64], edges: &[Edge]) {
        let (value, temp) = (self.extended(value, false), self.int_temp());
        self.out.body.read(value);
        self.out.body.operand(temp, Role::WriteEarly);
        let first = self.out.cases.len();
        self.finish(Action::Switch { value, temp, cases: Span::new(first, first + cases.len()) });

        // Equal edges become one, so that they share their moves.
        let mut distinct = FxHashMap::default();
        for (index, edge) in edges.iter().enumerate() {
            let next = distinct.len() as u32;
            let number = *distinct.entry((edge.block, &edge.args)).or_insert(next);
            if number == next {
                self.add_edge(from, edge, &[]);
            }
            if let Some(case) = index.checked_sub(1) {
                self.out.cases.push(Case { bits: cases[case], edge: number });
            }
        }
        self.out.cases[first..].sort_unstable_by_key(|case| case.bits);
    }
}
