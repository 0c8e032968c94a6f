//! The steps for edges, branches, switches and calls.

use super::Site;
use super::assemble::Label;
use super::frame::Frame;
use super::lower::{Held, Lowering, source};
use super::node::{Address, Comparison, Operand, Work, only_traps};
use crate::step::{Source, Step, Stop};
use esper_ir::entity::EntityRef;
use esper_ir::{Block, Call, Callee, CompareOp, Edge, Loc, Type, Value};

/// A switch tests this many cases one after another.
const TESTED_CASES: usize = 2;
/// The entries of a table that each case pays for.
const ENTRIES_PER_CASE: u64 = 16;

/// The moves of an edge, as code after the function's last region.
pub struct Stub<'a> {
    label: Label,
    edge: &'a Edge,
}

/// Orders moves between slots that are meant to happen all at once.
pub struct Moves {
    /// By slot: how many waiting moves read it, and the slot that one of them fills it from.
    slots: Vec<(u32, Option<u32>)>,
    destinations: Vec<u32>,
    scratch: u32,
}

impl Moves {
    pub fn new(frame: &Frame) -> Moves {
        let slots = vec![(0, None); frame.memory as usize / 8];
        Moves { slots, destinations: Vec::new(), scratch: frame.scratch }
    }

    fn at(&mut self, offset: u32) -> &mut (u32, Option<u32>) {
        &mut self.slots[offset as usize / 8]
    }

    fn add(&mut self, from: u32, to: u32) {
        if from != to {
            self.at(from).0 += 1;
            self.at(to).1 = Some(from);
            self.destinations.push(to);
        }
    }

    fn drain(&mut self, mut emit: impl FnMut(u32, u32)) {
        for index in 0..self.destinations.len() {
            let mut to = self.destinations[index];
            while let (0, Some(from)) = *self.at(to) {
                emit(from, to);
                self.at(to).1 = None;
                self.at(from).0 -= 1;
                to = from;
            }
        }
        // Only cycles are left.
        while let Some(first) = self.destinations.pop() {
            if self.at(first).1.is_some() {
                emit(first, self.scratch);
            }
            let mut to = first;
            while let (_, Some(from)) = *self.at(to) {
                emit(if from == first { self.scratch } else { from }, to);
                *self.at(to) = (0, None);
                to = from;
            }
        }
    }
}

impl<'a> Lowering<'a, '_> {
    pub fn control(&mut self, work: Work<'a>, result: Option<Value>) {
        match work {
            Work::Enter(block) => {
                self.code.bind(Label(block.as_u32()));
                (self.head, self.held) = (block, self.held_on_entry[block.index()]);
            }
            Work::Call(call, loc, edges) => self.call(call, loc, edges, result),
            Work::Jump(edge) => self.follow(edge),
            Work::Branch(test, edges) => self.branch(test, edges),
            Work::Switch(value, cases, edges) => {
                self.fetch(Type::I64, value);
                let default = self.target(&edges[0]);
                let labels = edges[1..].iter().map(|edge| self.target(edge));
                let mut cases: Vec<(u64, Label)> = cases.iter().copied().zip(labels).collect();
                cases.sort_unstable_by_key(|&(bits, _)| bits);
                self.search(value, &cases, default);
            }
            Work::Return(first) => {
                first.inspect(|&first| self.fetch(Type::I64, first));
                self.code.step(Step::Return);
            }
            _ => unreachable!("this node does not move control"),
        }
    }

    fn label_of(&self, block: Block) -> Label {
        if only_traps(self.body.function, block) { self.trap } else { Label(block.as_u32()) }
    }

    fn has_moves(&self, edge: &Edge) -> bool {
        self.body.assignments(edge).any(|(param, arg)| {
            !matches!(arg, Operand::Value(arg) if self.frame.offset(arg) == self.frame.offset(param))
        })
    }

    /// Gives the edge's arguments to their parameters.
    fn assign(&mut self, edge: &Edge) {
        let body = self.body;
        for (param, arg) in body.assignments(edge) {
            if let Operand::Value(arg) = arg {
                self.is_read[arg.index()] = true;
                self.moves.add(self.frame.offset(arg), self.frame.offset(param));
            }
        }
        self.moves.drain(|from, to| {
            self.code.step(Step::Move(Source::Slot));
            self.code.words([from, to]);
        });
        for (param, arg) in body.assignments(edge) {
            if let Operand::Constant(_) = arg {
                self.move_to(self.frame.offset(param), arg);
            }
        }
    }

    fn move_to(&mut self, offset: u32, operand: Operand) {
        self.code.step(Step::Move(source(Type::I64, operand)));
        self.operand(Type::I64, operand);
        self.code.words([offset]);
    }

    fn pass_accumulators(&mut self, block: Block) {
        if self.body.cfg.predecessors(block).len() == 1 {
            self.held_on_entry[block.index()] = self.held;
        }
    }

    fn jump(&mut self, label: Label) {
        self.code.step(Step::Jump);
        self.code.target(label);
    }

    fn go_to(&mut self, block: Block) {
        if self.next != Some(block) {
            self.jump(self.label_of(block));
        }
    }

    /// Takes `edge` from here.
    fn follow(&mut self, edge: &Edge) {
        self.assign(edge);
        self.pass_accumulators(edge.block);
        self.go_to(edge.block);
    }

    /// Where to jump to take `edge`, with the accumulators as they are now.
    fn target(&mut self, edge: &'a Edge) -> Label {
        self.pass_accumulators(edge.block);
        if !self.has_moves(edge) {
            self.assign(edge);
            return self.label_of(edge.block);
        }
        let label = self.code.label();
        self.stubs.push(Stub { label, edge });
        label
    }

    pub fn finish_stubs(&mut self) {
        for Stub { label, edge } in std::mem::take(&mut self.stubs) {
            self.code.bind(label);
            self.assign(edge);
            self.jump(self.label_of(edge.block));
        }
        self.code.bind(self.trap);
        self.code.step(Step::Stop(Stop::Trap));
    }

    fn branch(&mut self, test: Comparison, [yes, no]: [&'a Edge; 2]) {
        // How much an edge gains from being the one that does not need the branch to be taken.
        let gain = |edge: &Edge| match (
            self.has_moves(edge),
            self.body.goes_back(self.head, edge.block),
        ) {
            (true, true) => 4,
            _ if self.next == Some(edge.block) => 3,
            (true, false) => 2,
            (false, goes_back) => {
                u8::from(!goes_back && !only_traps(self.body.function, edge.block))
            }
        };
        let (taken, other) = if gain(yes) > gain(no) { (no, yes) } else { (yes, no) };
        match test.op.negated() {
            _ if std::ptr::eq(taken, yes) => self.compare(test, Step::BranchWithin, Step::BranchIf),
            Some(op) => self.compare(Comparison { op, ..test }, Step::BranchWithin, Step::BranchIf),
            None => self.compare(test, Step::BranchWithin, Step::BranchUnless),
        }
        let label = self.target(taken);
        self.code.target(label);
        self.follow(other);
    }

    /// `cases` is sorted. This recurses as deep as the logarithm of their number.
    fn search(&mut self, value: Operand, cases: &[(u64, Label)], default: Label) {
        match *cases {
            _ if cases.len() <= TESTED_CASES => {
                for &(bits, label) in cases {
                    self.branch_on_constant(CompareOp::Eq, value, bits, label);
                }
                self.jump(default);
            }
            [(low, _), .., (high, _)] if high - low < ENTRIES_PER_CASE * cases.len() as u64 => {
                self.code.step(Step::Table);
                self.code.wide(low);
                self.code.words([(high - low + 1) as u32]);
                let mut cases = cases.iter().peekable();
                for bits in low..=high {
                    self.code.target(
                        cases.next_if(|case| case.0 == bits).map_or(default, |case| case.1),
                    );
                }
                self.code.target(default);
            }
            _ => {
                let ((lower, upper), label) = (cases.split_at(cases.len() / 2), self.code.label());
                self.branch_on_constant(CompareOp::GeU, value, upper[0].0, label);
                self.search(value, lower, default);
                self.code.bind(label);
                self.search(value, upper, default);
            }
        }
    }

    fn branch_on_constant(&mut self, op: CompareOp, a: Operand, bits: u64, label: Label) {
        let test = Comparison { op, ty: Type::I64, a, b: Operand::Constant(bits) };
        self.compare(test, Step::BranchWithin, Step::BranchIf);
        self.code.target(label);
    }

    fn call(&mut self, call: &'a Call, loc: Loc, edges: &[Edge], result: Option<Value>) {
        for (&arg, offset) in call.args.iter().zip((self.frame.callee..).step_by(8)) {
            match self.body.operand(arg) {
                Operand::Value(arg) if self.frame.offset(arg) == offset => {
                    self.is_read[arg.index()] = true;
                }
                arg => self.move_to(offset, arg),
            }
        }
        match call.callee {
            Callee::Direct(symbol) => {
                self.code.step(Step::Call);
                self.code.wide(self.memory.addresses[symbol]);
            }
            Callee::Indirect(_, address) => {
                self.fetch(Type::Ptr, self.body.operand(address));
                self.code.step(Step::CallIndirect);
            }
        }
        let site = self.sites.len();
        let slot = result.map_or(self.frame.scratch, |result| self.frame.offset(result));
        self.code.words([self.frame.callee, slot, site as u32]);
        self.sites.push(Site { loc, pad: None, args: Some((self.body.function, &call.args)) });
        self.held = [result.map(Operand::Value), None, None];

        if let [returned, unwound] = edges {
            let pad = self.code.label();
            self.receive(returned);
            self.jump(self.label_of(returned.block));
            self.code.bind(pad);
            self.code.lead_to(pad);
            self.pads.push((site, pad));
            self.receive(unwound);
            self.go_to(unwound.block);
        }
    }

    /// Gives a block the arguments on an edge of an `invoke`, and what comes before them.
    fn receive(&mut self, edge: &Edge) {
        self.assign(edge);
        self.held = Held::default();
        let params = &self.body.function[edge.block].params;
        for (index, &param) in params[..params.len() - edge.args.len()].iter().enumerate() {
            if !self.body.is_needed[param.index()] {
                continue;
            }
            if index != 0 {
                self.load(Type::I64, Address::absolute(self.body.transfer + 8 * index as u64));
                self.held = Held::default();
            }
            self.code.step(Step::Put(Type::I64));
            self.code.words([self.frame.offset(param)]);
        }
    }
}
