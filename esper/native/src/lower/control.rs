//! Terminators, edges and block parameters.

use super::Lowering;
use crate::chains::Guard;
use crate::isa::{Action, Isa, Operands};
use crate::layout::Part;
use crate::machine::{self, Bank, Role, Span, VReg};
use crate::switch::Case;
use esper_ir::{Block, Edge, Loc, Op, Terminator, Type, Value, abi};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

impl<I: Isa> Lowering<'_, I> {
    pub(super) fn declare_params(&mut self, block: Block, position: usize) {
        if block == Block::ENTRY {
            self.loc = Loc::NONE;
            return self.in_order(Self::receive_params);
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
        let chains = &self.out.layout.chains;
        if let Some(guard) = chains.guard(self.function, chains.last(block)) {
            return self.jump(from, guard.onward, &[]);
        }
        match *chains.ending(self.function, block) {
            Terminator::Jump(ref edge) => self.jump(from, edge, &[]),
            Terminator::Branch(condition, ref edges) => {
                let (last, before) = (chains.last(block), self.out.body.insts.len());
                edges.iter().for_each(|edge| self.prepare_edge(edge));
                let test = match self.out.body.insts.len() == before {
                    true => self.test_at_end(last, condition),
                    false => I::test(self, condition),
                };
                test.add_operands(&mut self.out.body);
                self.finish(Action::Branch(test));
                self.add_edges(from, edges);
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

    /// Tests a condition right after the last instruction of `block`.
    #[inline]
    fn test_at_end(&mut self, block: Block, condition: Value) -> I::Test {
        if let Op::Extra(inst) = self.function[condition]
            && let Op::Overflow(op, ..) = self.function[inst]
            && self.function[block].insts.last() == Some(&inst)
            && self.is_used_once(condition)
            && let Some(test) = I::test_overflow(op, self.ty(inst))
        {
            // It must be computed, if only for its flags.
            self.reg(inst);
            return test;
        }
        I::test(self, condition)
    }

    #[inline]
    pub(super) fn lower_guard(&mut self, block: Block, guard: Guard) {
        let is_described = self.context.options.debug_info;
        let loc = if is_described { self.function[guard.trap].terminator_loc } else { Loc::NONE };
        if self.out.traps.last() != Some(&loc) {
            self.out.traps.push(loc);
        }
        let (test, trap) =
            (self.test_at_end(block, guard.condition), self.out.traps.len() as u32 - 1);
        test.add_operands(&mut self.out.body);
        self.finish(Action::Guard { test, passes_if: guard.traps_if_zero, trap });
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

    /// `received` has a register for each of the leading parameters that is used.
    fn jump(&mut self, from: u32, edge: &Edge, received: &[Option<VReg>]) {
        for (&param, &vreg) in self.function[edge.block].params.iter().zip(received) {
            let Some(mut vreg) = vreg else { continue };
            if self.ty(param) == Type::I32 {
                let raw = std::mem::replace(&mut vreg, self.int_temp());
                I::clear_upper(self, vreg, raw);
            }
            self.out.args.push(vreg);
        }
        self.prepare_edge(edge);
        self.finish(Action::Jump);
        self.add_edges(from, [edge]);
    }

    /// Gets the arguments ready, which may take instructions and so comes before the terminator.
    #[inline]
    fn prepare_edge(&mut self, edge: &Edge) {
        if edge.args.is_empty() {
            return;
        }
        let params = &self.function[edge.block].params;
        for (&param, &arg) in params[params.len() - edge.args.len()..].iter().zip(&edge.args) {
            if self.is_used(param) {
                let is_word = self.ty(param) == Type::I32;
                let vreg = if is_word { self.extended(arg, false) } else { self.reg(arg) };
                self.out.args.push(vreg);
            }
        }
    }

    /// Adds the edges that have been prepared.
    fn add_edges<'e>(&mut self, from: u32, edges: impl IntoIterator<Item = &'e Edge>) {
        let mut taken = 0;
        for edge in edges {
            for &param in &self.function[edge.block].params {
                if self.is_used(param) {
                    self.out.body.read(self.out.args[taken]);
                    taken += 1;
                }
            }
            self.connect(from, self.out.layout.position(edge.block, Part::Whole));
        }
        self.out.args.clear();
    }

    fn connect(&mut self, from: u32, to: u32) {
        let args = self.out.body.take_operands();
        self.out.body.edges.push(machine::Edge { from, to, args });
    }

    fn lower_switch(&mut self, from: u32, value: Value, cases: &[u64], edges: &[Edge]) {
        let first = self.out.cases.len();
        // Equal edges become one, so that they share their moves.
        let (mut numbers, mut distinct) = (FxHashMap::default(), Vec::new());
        for (index, edge) in edges.iter().enumerate() {
            let next = distinct.len() as u32;
            let number = *numbers.entry((edge.block, &edge.args)).or_insert(next);
            if number == next {
                self.prepare_edge(edge);
                distinct.push(edge);
            }
            if let Some(case) = index.checked_sub(1) {
                self.out.cases.push(Case { bits: cases[case], edge: number });
            }
        }
        self.out.cases[first..].sort_unstable_by_key(|case| case.bits);

        let (value, temp) = (self.extended(value, false), self.int_temp());
        self.out.body.read(value);
        self.out.body.operand(temp, Role::WriteEarly);
        self.finish(Action::Switch { value, temp, cases: Span::new(first, first + cases.len()) });
        self.add_edges(from, distinct);
    }
}
