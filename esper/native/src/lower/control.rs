//! Terminators, edges and block parameters.

use super::Lowering;
use crate::isa::{Action, Isa, Operands};
use crate::layout::Part;
use crate::machine::{self, Bank, Role, Span, VReg};
use crate::switch::Case;
use esper_ir::{Block, Edge, Terminator, Type, Value, abi};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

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
            Terminator::Invoke(call, [ref returned, ref unwound]) => match part {
                Part::Whole => {
                    let callee = self.pass_arguments(call);
                    self.finish(Action::Invoke(callee));
                    for landing in [Part::Returned, Part::Unwound] {
                        self.connect(from, self.out.layout.position(block, landing));
                    }
                }
                Part::Returned => {
                    let results = self.leading_params(returned);
                    self.receive_results(call, &results, Action::Receive);
                    self.jump(from, returned, &results);
                }
                Part::Unwound => {
                    let received = self.leading_params(unwound);
                    self.receive_exception(&received);
                    self.jump(from, unwound, &received);
                }
            },
            Terminator::Throw(code, data) => {
                self.call_runtime(abi::THROW, &[code, data]);
                self.finish(Action::Trap);
            }
            Terminator::Resume(exception) => {
                self.call_runtime(abi::RESUME, &[exception]);
                self.finish(Action::Trap);
            }
        }
    }

    /// A new register for each parameter that comes before the arguments of `edge`, if it is used.
    fn leading_params(&mut self, edge: &Edge) -> SmallVec<[Option<VReg>; 4]> {
        let params = &self.function[edge.block].params;
        let leading = params[..params.len() - edge.args.len()].iter();
        leading
            .map(|&param| self.is_used(param).then(|| self.temp(Bank::of(self.ty(param)))))
            .collect()
    }

    /// Defines the exception, and asks the runtime for its code and its data.
    fn receive_exception(&mut self, received: &[Option<VReg>]) {
        let exception = received[0].unwrap_or_else(|| self.int_temp());
        self.out.body.fixed(exception, Role::Write, self.context.convention.result(Type::Ptr));
        self.finish(Action::Receive);
        for (name, &part) in
            [abi::EXCEPTION_CODE, abi::EXCEPTION_DATA].into_iter().zip(&received[1..])
        {
            if part.is_some() {
                self.call_helper(name, &[exception], part);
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
