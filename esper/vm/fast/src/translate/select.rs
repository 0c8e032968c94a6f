//! Makes the nodes of a function. It goes backwards, so that it meets each instruction after all
//! its users, and drops the ones that they have folded.

use super::Program;
use super::node::{Address, Body, Node, Operand, Work, only_traps};
use super::pinned::{Horizons, Pinned};
use crate::memory::Memory;
use crate::step::{Mode, Stop, UNGUARDED};
use esper_ir::entity::EntityRef;
use esper_ir::{
    BinaryOp, Block, Cfg, ConvertOp, Edge, Function, Loc, Op, Terminator, Type, Types, Value,
};

pub struct Selection<'a> {
    pub body: Body<'a>,
    pub types: &'a Types,
    pub pinned: Option<Pinned>,
    pub horizons: Horizons,
    counts_steps: bool,
    /// The node that counts the instructions being selected.
    charge: Option<usize>,
}

pub fn select<'a>(program: &Program<'a>, function: &'a Function, memory: &Memory) -> Body<'a> {
    let (cfg, types, pinned) = (Cfg::new(function), &program.unit.decls.types, program.pinned);
    let horizons = pinned.map(|pinned| Horizons::new(function, &cfg, pinned)).unwrap_or_default();
    let mut layout = cfg.reverse_postorder().to_vec();
    layout.retain(|&block| !only_traps(function, block));
    let body = Body {
        function,
        nodes: Vec::with_capacity(function.value_count() / 2),
        operands: resolve_operands(function, &cfg, types, memory),
        is_needed: vec![false; function.value_count()],
        heads: vec![Block::ENTRY; function.blocks.len()],
        slot_bytes: 0,
        transfer: memory.transfer,
        cfg,
    };
    let counts_steps = program.counts_steps;
    let mut selection = Selection { body, types, pinned, horizons, counts_steps, charge: None };
    for (position, &block) in layout.iter().enumerate().rev() {
        selection.terminator(block, layout.get(position + 1).copied());
        for &inst in function[block].insts.iter().rev() {
            selection.instruction(inst);
        }
        selection.push(Work::Enter(block), None);
    }

    let mut body = selection.body;
    body.nodes.reverse();
    for node in &body.nodes {
        if let Work::Enter(head) = node.work {
            body.heads[head.index()] = head;
        }
    }
    for pair in layout.windows(2) {
        if body.heads[pair[1].index()] != pair[1] {
            body.heads[pair[1].index()] = body.heads[pair[0].index()];
        }
    }
    body
}

/// Finds the instructions that need no step, because their bits are known or are another value's.
fn resolve_operands(
    function: &Function,
    cfg: &Cfg,
    types: &Types,
    memory: &Memory,
) -> Vec<Operand> {
    use ConvertOp::{Bitcast, Itop, Ptoi, Zext};
    let values = (0..function.value_count()).map(Value::new);
    let mut operands: Vec<Operand> = values.map(Operand::Value).collect();
    for &inst in cfg.reverse_postorder().iter().flat_map(|&block| &function[block].insts) {
        operands[inst.index()] = match function[inst] {
            Op::Const(bits) => Operand::Constant(bits),
            Op::Addr(symbol) => Operand::Constant(memory.addresses[symbol]),
            Op::SizeOf(ty) => Operand::Constant(types.size_of(ty)),
            Op::Copy(a) | Op::Convert(Zext | Bitcast | Ptoi | Itop, a) => operands[a.index()],
            _ => continue,
        };
    }
    operands
}

impl<'a> Selection<'a> {
    fn push(&mut self, work: Work<'a>, result: Option<Value>) {
        let body = &mut self.body;
        work.each_use(&body.operands, |used| body.is_needed[used.index()] = true);
        let result = result.filter(|result| body.is_needed[result.index()]);
        body.nodes.push(Node { work, result });
    }

    /// With a limit on steps, starts to count those that lead up to the node just pushed.
    fn charge(&mut self, loc: Loc) {
        if self.counts_steps {
            self.charge = Some(self.body.nodes.len());
            self.push(Work::Charge(0, loc), None);
        }
    }

    fn count_step(&mut self) {
        if let Some(charge) = self.charge
            && let Work::Charge(count, _) = &mut self.body.nodes[charge].work
        {
            *count += 1;
        }
    }

    fn transfer(&self, index: usize) -> Address {
        Address::absolute(self.body.transfer + 8 * index as u64)
    }

    /// Sends `values` to the slots for transfer, from the second on.
    fn send(&mut self, values: &[Value]) {
        for (index, &value) in values.iter().enumerate() {
            let bits = self.body.operand(value);
            self.push(Work::Store(Type::I64, self.transfer(index + 1), bits), None);
        }
    }

    fn instruction(&mut self, inst: Value) {
        let function = self.body.function;
        let operand = |value| self.body.operand(value);
        let ty = function.result_type(inst).unwrap_or(Type::I64);
        let work = match function[inst] {
            Op::Call(call) => {
                for (index, result) in function.results(inst).enumerate().skip(1) {
                    if self.body.is_needed[result.index()] {
                        self.push(Work::Load(Type::I64, self.transfer(index)), Some(result));
                    }
                }
                self.push(Work::Call(&function[call], function.loc(inst), &[]), Some(inst));
                self.charge(function.loc(inst));
                return self.count_step();
            }
            Op::Overflow(op, a, b) => {
                let (a, b, flag) = (operand(a), operand(b), Value::new(inst.index() + 1));
                if self.body.is_needed[flag.index()] {
                    self.push(Work::Overflows(op, ty, a, b), Some(flag));
                }
                Some(Work::Binary(op.wrapping(), ty, a, b))
            }
            // The checked VM counts an allocation that nothing uses, and so does this one.
            Op::Halloc(size) => Some(Work::Stop(Stop::Halloc, Some(operand(size)))),
            _ if self.body.is_needed[inst.index()] || function.has_effect(inst) => {
                self.work(inst, ty)
            }
            _ => None,
        };
        if let Some(work) = work {
            if self.pinned.is_some_and(|pinned| pinned.is_changed_by(function, inst)) {
                self.push(Work::Repin, None);
            }
            self.push(work, Some(inst));
        }
        self.count_step();
    }

    fn work(&mut self, inst: Value, ty: Type) -> Option<Work<'a>> {
        let function = self.body.function;
        let operand = |value| self.body.operand(value);
        Some(match function[inst] {
            Op::Unary(op, a) => Work::Unary(op, ty, operand(a)),
            Op::Binary(op, a, b) => Work::Binary(op, ty, operand(a), operand(b)),
            Op::Compare(op, a, b) => Work::Compare(self.comparison(op, a, b)),
            Op::Convert(ConvertOp::Trunc, a) => {
                Work::Binary(BinaryOp::And, Type::I64, operand(a), Operand::Constant(ty.mask()))
            }
            Op::Convert(op, a) => Work::Convert(op, function.ty(a), ty, self.low_bits(a)),
            Op::Select(condition, yes, no) => Work::Select([condition, yes, no].map(operand)),
            Op::Slot(contents) => {
                let offset = self.body.slot_bytes;
                self.body.slot_bytes += self.types.size_of(contents).next_multiple_of(8) as u32;
                Work::Slot(offset)
            }
            Op::Load(from) => Work::Load(ty, self.address(from, inst)),
            Op::Store(to, value) => {
                Work::Store(function.ty(value), self.address(to, inst), self.low_bits(value))
            }
            op @ (Op::Field(..) | Op::Index(..)) => {
                match (self.constant_step(Operand::Value(inst)), op) {
                    (Some((base, distance)), _) => {
                        Work::Binary(BinaryOp::Add, Type::I64, base, Operand::Constant(distance))
                    }
                    (None, Op::Index(element, base, index)) => {
                        let size = self.types.size_of(element) as u32;
                        Work::Index(operand(base), function.ty(index), operand(index), size)
                    }
                    _ => return None,
                }
            }
            Op::MemMove(to, from, length) => Work::MemMove([to, from, length].map(operand)),
            Op::MemSet(to, byte, length) => Work::MemSet([to, byte, length].map(operand)),
            Op::Free(pointer) => Work::Stop(Stop::Free, Some(operand(pointer))),
            Op::Catch(exception) => Work::Stop(Stop::Catch, Some(operand(exception))),
            _ => return None,
        })
    }

    fn terminator(&mut self, block: Block, next: Option<Block>) {
        let function = self.body.function;
        let loc = function[block].terminator_loc;
        let operand = |value| self.body.operand(value);
        let mut sent: &[Value] = &[];
        let thrown;
        let work = match function[block].terminator {
            Terminator::Jump(ref edge) => return self.jump(edge, next, loc),
            Terminator::Branch(condition, [ref yes, ref no]) => {
                let (test, holds) = self.condition(condition);
                let edges = if holds { [yes, no] } else { [no, yes] };
                let traps_on = only_traps(function, edges[0].block);
                let horizon = || self.horizons.at_end[block.index()];
                if only_traps(function, edges[usize::from(!traps_on)].block)
                    && let Some((index, reach)) = self.guard(test, traps_on, horizon)
                {
                    self.jump(edges[usize::from(traps_on)], next, loc);
                    return self.push_guard(index, reach);
                }
                Work::Branch(test, edges)
            }
            Terminator::Switch { value, ref cases, ref edges } => {
                Work::Switch(operand(value), cases, edges)
            }
            Terminator::Return(ref values) => {
                sent = values.get(1..).unwrap_or_default();
                Work::Return(values.first().copied().map(operand))
            }
            Terminator::Trap | Terminator::Unreachable => Work::Stop(Stop::Trap, None),
            Terminator::Invoke(call, ref edges) => Work::Call(&function[call], loc, edges),
            Terminator::Throw(code, data) => {
                thrown = [code, data];
                sent = &thrown;
                Work::Stop(Stop::Throw, None)
            }
            Terminator::Resume(exception) => Work::Stop(Stop::Resume, Some(operand(exception))),
        };
        self.push(work, None);
        self.send(sent);
        self.charge(loc);
        self.count_step();
    }

    /// Joins the next block to this one's region, if nothing else leads there.
    fn jump(&mut self, edge: &'a Edge, next: Option<Block>, loc: Loc) {
        let is_only_way = self.body.cfg.predecessors(edge.block).len() == 1;
        if next == Some(edge.block) && is_only_way && edge.args.is_empty() {
            self.body.nodes.pop();
        } else {
            self.push(Work::Jump(edge), None);
            self.charge(loc);
        }
        self.count_step();
    }

    /// Makes the guard a part of the access that comes next, if that has the same index.
    fn push_guard(&mut self, index: Operand, reach: u32) {
        match self.body.nodes.last_mut().map(|node| &mut node.work) {
            Some(Work::Load(_, address) | Work::Store(_, address, _))
                if (address.mode, address.reach) == (Mode::Sandbox, UNGUARDED)
                    && address.index == index =>
            {
                address.reach = reach;
            }
            _ => self.push(Work::Guard(index, reach), None),
        }
    }
}
