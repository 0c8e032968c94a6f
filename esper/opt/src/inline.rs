//! Puts the bodies of small functions in the place of calls to them, callees first.
//!
//! The function itself stays, for other callers and for the linker to drop.

use crate::Trace;
use crate::analysis::call_graph::CallGraph;
use crate::analysis::cost::is_immediate;
use esper_ir::entity::{EntityRef, SecondaryMap};
use esper_ir::{
    Block, CallRef, Callee, Decls, Edge, Function, Linkage, Op, Symbol, Terminator, Unit, Value,
    Values, limits,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

const CALL: &str = "small_callee";
const INVOKE: &str = "small_invoked_callee";

/// The most instructions in a callee that will cost something.
const LARGEST_COST: usize = 20;
/// The most instructions, results, parameters and operands together. So each call adds a bounded
/// amount, and a unit grows in proportion to its size.
const LARGEST_SIZE: usize = 400;
/// How many bytes of slots one function may gain. A recursive one gains none.
const FRAME_GROWTH: u64 = 512;

pub(crate) fn rules() -> Vec<&'static str> {
    vec![CALL, INVOKE]
}

pub(crate) fn run(unit: &mut Unit, trace: &mut Trace) {
    let graph = CallGraph::new(unit);
    let mut candidates = SecondaryMap::<Symbol, Option<Candidate>>::new();
    for &(symbol, is_recursive) in &graph.bottom_up {
        let mut function = unit.bodies[symbol].take().expect("the graph has defined functions");
        if graph.callees[symbol].iter().any(|&callee| candidates[callee].is_some()) {
            let room = limits::FRAME_SIZE - frame_size(&unit.decls, &function);
            let room = if is_recursive { 0 } else { room.min(FRAME_GROWTH) };
            let (slots, order) = (Vec::new(), Vec::new());
            Caller {
                unit,
                candidates: &candidates,
                trace,
                function: &mut function,
                room,
                slots,
                order,
            }
            .run();
        }
        if !is_recursive && unit.decls[symbol].linkage != Linkage::Weak {
            candidates[symbol] = Candidate::of(&unit.decls, &function);
        }
        unit.bodies[symbol] = Some(function);
    }
}

/// A function that is small enough.
#[derive(Clone, Copy)]
struct Candidate {
    frame_size: u64,
    /// It has a `throw` or a `resume`, and neither can reach a pad of its own function.
    throws: bool,
}

impl Candidate {
    fn of(decls: &Decls, function: &Function) -> Option<Candidate> {
        if function.blocks.len() > LARGEST_COST {
            return None;
        }
        let mut size: usize = function.blocks.values().map(|block| block.params.len()).sum();
        function.insts().for_each(|inst| size += 1 + function.results(inst).len());
        function.each_use(|_| size += 1);
        let costs = |&inst: &Value| match function[inst] {
            // `mem2reg` will most likely remove these.
            Op::Load(address) | Op::Store(address, _) => !matches!(function[address], Op::Slot(_)),
            op => !is_immediate(op) && !matches!(op, Op::Slot(_) | Op::Copy(_) | Op::Nop),
        };
        let mut endings = function.blocks.values().map(|block| &block.terminator);
        let edges: usize = endings.clone().map(|ending| ending.edges().len()).sum();
        let cost = function.insts().filter(costs).count() + edges;
        (cost <= LARGEST_COST && size <= LARGEST_SIZE).then(|| Candidate {
            frame_size: frame_size(decls, function),
            throws: endings
                .any(|ending| matches!(ending, Terminator::Throw(..) | Terminator::Resume(_))),
        })
    }
}

fn frame_size(decls: &Decls, function: &Function) -> u64 {
    let size = |&inst: &Value| match function[inst] {
        Op::Slot(ty) => decls.types.layout_with(ty, 8).size.next_multiple_of(8),
        _ => 0,
    };
    function[Block::ENTRY].insts.iter().map(size).sum()
}

struct Caller<'a> {
    unit: &'a Unit,
    candidates: &'a SecondaryMap<Symbol, Option<Candidate>>,
    trace: &'a mut Trace,
    function: &'a mut Function,
    /// The bytes of slots that it may still gain.
    room: u64,
    /// The slots that must move to the first block. A callee's outlive their call now, which no
    /// defined run can tell.
    slots: Vec<Value>,
    /// The blocks so far, with each callee's in the place of its call.
    order: Vec<Block>,
}

impl<'a> Caller<'a> {
    fn run(mut self) {
        for block in self.function.blocks.keys() {
            self.order.push(block);
            let data = &mut self.function[block];
            let insts = std::mem::take(&mut data.insts);
            let (ending, loc) = (std::mem::take(&mut data.terminator), data.terminator_loc);
            let mut current = block;
            for inst in insts {
                if let Op::Call(call) = self.function[inst]
                    && let Some(callee) = self.accept(call, CALL)
                {
                    let returns = self.copy_body(callee, call, current, None);
                    current = self.receive_results(inst, &returns);
                } else if current != block && matches!(self.function[inst], Op::Slot(_)) {
                    self.slots.push(inst);
                } else {
                    self.function[current].insts.push(inst);
                }
            }
            if let Terminator::Invoke(call, [next, pad]) = &ending
                && let Some(callee) = self.accept(*call, INVOKE)
            {
                let returns = self.copy_body(callee, *call, current, Some(pad));
                returns.iter().for_each(|&from| self.return_to(from, next));
            } else {
                let data = &mut self.function[current];
                (data.terminator, data.terminator_loc) = (ending, loc);
            }
        }
        self.function[Block::ENTRY].insts.splice(..0, self.slots);
        self.function.reorder_blocks(&self.order);
    }

    /// The body to put in the place of `call`, if that is to be done.
    fn accept(&mut self, call: CallRef, rule: &'static str) -> Option<&'a Function> {
        let Callee::Direct(callee) = self.function[call].callee else { return None };
        let candidate = self.candidates[callee].filter(|it| !(it.throws && rule == INVOKE))?;
        let room = self.room.checked_sub(candidate.frame_size)?;
        self.trace.allows(rule).then(|| self.room = room)?;
        self.unit.body(callee)
    }

    fn add_block(&mut self) -> Block {
        let block = self.function.add_block(&[]);
        self.order.push(block);
        block
    }

    /// Copies `callee`, with its first block at the end of `start`, and returns the blocks that still
    /// end in its `ret`. With a `pad`, its calls unwind there.
    fn copy_body(
        &mut self,
        callee: &Function,
        call: CallRef,
        start: Block,
        pad: Option<&Edge>,
    ) -> Vec<Block> {
        let values = self.copy_values(callee, call);
        let copy_of = |value: Value| values[&value];
        let mut blocks = vec![start];
        blocks.extend(callee.blocks.keys().skip(1).map(|_| self.function.add_block(&[])));
        let mut returns = Vec::new();
        for ((original, data), mut block) in callee.blocks.iter().zip(blocks.iter().copied()) {
            if block != start {
                self.order.push(block);
                self.function[block].params = data.params.iter().copied().map(copy_of).collect();
                callee
                    .block_name(original)
                    .into_iter()
                    .for_each(|name| self.function.set_block_name(block, name));
            }
            for inst in data.insts.iter().copied().map(copy_of) {
                self.function.map_operands(inst, copy_of);
                match (self.function[inst], pad) {
                    (Op::Slot(_), _) => self.slots.push(inst),
                    (Op::Call(call), Some(pad)) => {
                        let next = self.add_block();
                        self.function[block].terminator =
                            Terminator::Invoke(call, [next.into(), pad.clone()]);
                        self.function[block].terminator_loc = self.function.loc(inst);
                        self.results_become_params(inst, next);
                        block = next;
                    }
                    _ => self.function[block].insts.push(inst),
                }
            }
            let mut ending = data.terminator.clone();
            ending.edges_mut().iter_mut().for_each(|edge| edge.block = blocks[edge.block.index()]);
            match &mut ending {
                Terminator::Invoke(call, _) => {
                    *call = self.function.calls.push(callee[*call].clone())
                }
                Terminator::Return(_) => returns.push(block),
                _ => {}
            }
            let copy = &mut self.function[block];
            (copy.terminator, copy.terminator_loc) = (ending, data.terminator_loc);
            self.function.map_terminator_uses(block, copy_of);
        }
        returns
    }

    /// For each value of `callee`, its copy, which is in no block yet and has the old operands.
    fn copy_values(&mut self, callee: &Function, call: CallRef) -> FxHashMap<Value, Value> {
        let function = &mut *self.function;
        // Not a dense table: a callee that passes made small may still have many values.
        let mut values = FxHashMap::default();
        let params = callee.blocks.values().skip(1).flat_map(|block| &block.params).copied();
        for original in params.chain(callee.insts()) {
            let op = match callee[original] {
                Op::Call(call) => Op::Call(function.calls.push(callee[call].clone())),
                op => op,
            };
            let types: SmallVec<[_; 8]> =
                callee.results(original).map(|result| callee.ty(result)).collect();
            let copy = function.create(op, &types);
            function.set_loc(copy, callee.loc(original));
            for offset in 0..types.len().max(1) {
                let [original, copy] =
                    [original, copy].map(|first| Value::new(first.index() + offset));
                values.insert(original, copy);
                callee
                    .value_name(original)
                    .into_iter()
                    .for_each(|name| function.set_value_name(copy, name));
            }
        }
        values.extend(callee.params().iter().copied().zip(function[call].args.iter().copied()));
        values
    }

    /// Gives the results of the call `inst` their values. Returns the block in which to go on.
    fn receive_results(&mut self, inst: Value, returns: &[Block]) -> Block {
        if let [block] = *returns {
            // Later passes see through a copy, but not through a parameter.
            let returned = self.take_returned(block);
            for (result, value) in self.function.results(inst).zip(returned) {
                self.function[result] = Op::Copy(value);
                self.function[block].insts.push(result);
            }
            return block;
        }
        let next = self.add_block();
        self.results_become_params(inst, next);
        returns.iter().for_each(|&from| self.return_to(from, &next.into()));
        next
    }

    fn results_become_params(&mut self, inst: Value, block: Block) {
        for result in self.function.results(inst) {
            self.function[result] = Op::Param;
            self.function[block].params.push(result);
        }
    }

    fn take_returned(&mut self, block: Block) -> Values {
        match std::mem::take(&mut self.function[block].terminator) {
            Terminator::Return(values) => values,
            _ => unreachable!("this block ends in a return"),
        }
    }

    fn return_to(&mut self, from: Block, next: &Edge) {
        let mut args = self.take_returned(from);
        args.extend_from_slice(&next.args);
        self.function[from].terminator = Terminator::Jump(Edge { block: next.block, args });
    }
}
