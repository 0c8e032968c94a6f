//! Computes before a loop what would be the same on each trip.
//!
//! To run an instruction that the loop might not have reached can trap, read a bad address or
//! compute on an uninitialised value. So it moves only if none of that can happen, or if the first
//! trip is certain to reach it. In a loop that tests first, it moves under a guard, which is a copy
//! of that test.

use crate::aliases::Aliases;
use crate::analysis::cost::{is_absorbed, is_call, is_immediate};
use crate::analysis::locations::Location;
use crate::analysis::loops::{Loop, Loops};
use crate::editor::{Editor, source};
use esper_ir::entity::{EntityRef, SecondaryMap};
use esper_ir::{
    BinaryOp, Block, Dominators, Edge, Function, Op, Predecessor, Terminator, Type, UnaryOp, Value,
    Values,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

const COMPUTATION: &str = "invariant_computation";
const LOAD: &str = "invariant_load";
const GUARDED: &str = "invariant_after_test";

/// Each result that leaves a loop holds a register all through it.
const MOST_MOVED: usize = 8;
/// The most instructions that are copied for one result, and again for each loop around it.
const LARGEST_EXPRESSION: u32 = 32;
/// A loop with more writes is taken to write everything.
const MOST_WRITES: usize = 16;
/// The longest header that is copied as a guard.
const LONGEST_GUARD: usize = 12;

pub(crate) fn rules() -> Vec<&'static str> {
    vec![COMPUTATION, LOAD, GUARDED]
}

pub(crate) fn run(editor: &mut Editor) {
    let (function, cfg) = (&*editor.function, &editor.cfg);
    let goes_back = |block| {
        let last = cfg.predecessors(block).last();
        last.is_some_and(|from| cfg.position(from.block) >= cfg.position(block))
    };
    if !function.blocks.keys().any(goes_back) {
        return;
    }
    let dominators = editor.dominators();
    let loops = Loops::new(cfg, &dominators);
    let mut positions = SecondaryMap::with_capacity(function.value_count());
    let summaries = summarise(editor, &loops, &mut positions);
    let mut mover = Mover {
        anchors: function.blocks.keys().collect(),
        dominators: &dominators,
        positions,
        invariants: Vec::new(),
        aliases: Aliases::default(),
        editor,
    };
    for (the_loop, summary) in loops.all.iter().zip(&summaries) {
        mover.find_invariants(the_loop, summary);
        if mover.choose(summary) {
            mover.hoist(the_loop, summary);
        }
    }
    mover.finish();
}

/// What a loop does, its inner loops included.
#[derive(Clone, Default)]
struct Summary {
    calls: bool,
    /// At most one more than [`MOST_WRITES`].
    writes: SmallVec<[Value; 4]>,
    /// If the header does nothing but test whether to leave, the edge on which it stays.
    staying_edge: Option<usize>,
}

fn summarise(
    editor: &Editor,
    loops: &Loops,
    positions: &mut SecondaryMap<Value, u32>,
) -> Vec<Summary> {
    let function = &*editor.function;
    let mut summaries = vec![Summary::default(); loops.all.len()];
    for (number, the_loop) in loops.all.iter().enumerate() {
        let mut summary = std::mem::take(&mut summaries[number]);
        for &block in &the_loop.blocks {
            let (data, position) = (&function[block], editor.cfg.position(block));
            data.params.iter().for_each(|&param| positions[param] = position);
            for &inst in &data.insts {
                positions[inst] = position;
                match function[inst] {
                    Op::Store(..) | Op::MemMove(..) | Op::MemSet(..) => summary.writes.push(inst),
                    op => summary.calls |= is_call(op),
                }
            }
            summary.calls |= matches!(data.terminator, Terminator::Invoke(..));
        }
        summary.writes.truncate(MOST_WRITES + 1);
        let header = &function[the_loop.header];
        if let Terminator::Branch(_, edges) = &header.terminator
            && header.insts.len() <= LONGEST_GUARD
            && header
                .insts
                .iter()
                .all(|&inst| can_move(function[inst]) && !function.has_effect(inst))
        {
            summary.staying_edge = (0..2).find(|edge| loops.is_exit(number, edges[1 - edge].block));
        }
        if let Some(parent) = the_loop.parent {
            summaries[parent].calls |= summary.calls;
            summaries[parent].writes.extend_from_slice(&summary.writes);
        }
        summaries[number] = summary;
    }
    summaries
}

fn can_move(op: Op) -> bool {
    matches!(op, Op::Load(_) | Op::Copy(_) | Op::Select(..)) || is_immediate(op) || computes(op)
}

/// Whether it reads every bit of its operands, so that its result is initialised.
fn computes(op: Op) -> bool {
    matches!(
        op,
        Op::Unary(..)
            | Op::Binary(..)
            | Op::Compare(..)
            | Op::Convert(..)
            | Op::Field(..)
            | Op::Index(..)
    )
}

/// Whether it takes longer than to fetch its result from the stack after a call.
fn is_slow(op: Op) -> bool {
    match op {
        Op::Binary(op, ..) => op.can_trap() || op == BinaryOp::Fdiv,
        op => matches!(op, Op::Unary(UnaryOp::Fsqrt, _)),
    }
}

/// An instruction of the loop in hand that could run before it.
#[derive(Clone, Copy)]
struct Invariant {
    inst: Value,
    /// Itself and the invariants that it needs.
    size: u32,
    needs_guard: bool,
    /// The loop will use the result from outside.
    is_chosen: bool,
}

struct Mover<'m, 'a> {
    editor: &'m mut Editor<'a>,
    dominators: &'m Dominators,
    /// For a value in a loop, the place of its block in reverse postorder; else 0. An operand is
    /// from outside a loop if that comes before the header's. [`INVARIANT`] marks `invariants`.
    positions: SecondaryMap<Value, u32>,
    invariants: Vec<Invariant>,
    aliases: Aliases,
    /// For each block, itself, or for a new one the header that it goes before.
    anchors: Vec<Block>,
}

/// This bit and a place in `invariants` stand in for a position, while their loop is in hand.
const INVARIANT: u32 = 1 << 31;

impl Mover<'_, '_> {
    fn invariant(&self, value: Value) -> Option<usize> {
        self.positions[value].checked_sub(INVARIANT).map(|place| place as usize)
    }

    fn find_invariants(&mut self, the_loop: &Loop, summary: &Summary) {
        let (function, cfg) = (&*self.editor.function, &self.editor.cfg);
        let start = cfg.position(the_loop.header);
        // Loops that are still to come see these as inside them, or not at all.
        self.invariants.drain(..).for_each(|old| self.positions[old.inst] = INVARIANT - 1);
        let is_pad = |from: &Predecessor| {
            from.edge == 1 && matches!(function[from.block].terminator, Terminator::Invoke(..))
        };
        if cfg.predecessors(the_loop.header).iter().any(is_pad) {
            return;
        }
        // The next block that the first trip is certain to reach, if it passes the guard.
        let mut certain = Some(the_loop.header);
        let (mut is_past_guard, mut has_stored) = (false, false);
        for &block in &the_loop.blocks {
            if !self.dominators.dominates(block, the_loop.latch) {
                continue;
            }
            let mut is_certain = certain == Some(block);
            for &inst in &function[block].insts {
                let op = function[inst];
                let (mut is_invariant, mut needs_guard, mut size) = (can_move(op), false, 1);
                function.each_operand(inst, |operand| {
                    let operand =
                        if let Op::Extra(inst) = function[operand] { inst } else { operand };
                    match self.invariant(operand) {
                        Some(place) => {
                            needs_guard |= self.invariants[place].needs_guard;
                            size += self.invariants[place].size;
                            is_invariant &= size <= LARGEST_EXPRESSION;
                        }
                        None => is_invariant &= self.positions[operand] < start,
                    }
                });
                if is_invariant && !self.is_harmless(inst) {
                    is_invariant = is_certain && !(has_stored && function.has_effect(inst));
                    needs_guard |= is_past_guard;
                }
                if is_invariant && !self.reads_what_changes(inst, summary) {
                    self.positions[inst] = INVARIANT + self.invariants.len() as u32;
                    self.invariants.push(Invariant { inst, size, needs_guard, is_chosen: false });
                }
                // A division stays an effect, since it may not be chosen.
                match op {
                    Op::Store(..) => has_stored = true,
                    _ => is_certain &= !(is_call(op) || function.has_effect(inst)),
                }
            }
            certain = match (&function[block].terminator, summary.staying_edge) {
                (Terminator::Jump(edge), _) => Some(edge.block),
                (Terminator::Branch(_, edges), Some(edge)) if block == the_loop.header => {
                    is_past_guard = true;
                    Some(edges[edge].block)
                }
                _ => None,
            }
            .filter(|_| is_certain);
        }
    }

    /// Whether `inst` can run where the program would not have run it.
    fn is_harmless(&self, inst: Value) -> bool {
        let (decls, function) = (self.editor.decls, &*self.editor.function);
        match function[inst] {
            Op::Copy(_) => true,
            Op::Load(address) => Location::new(decls, function, address, function.ty(inst))
                .is_always_readable(decls, function),
            _ => {
                let mut is_initialised = true;
                function.each_operand(inst, |operand| {
                    let op = function[source(function, operand)];
                    is_initialised &= computes(op) || is_immediate(op) || matches!(op, Op::Slot(_));
                });
                is_initialised && !function.has_effect(inst)
            }
        }
    }

    fn reads_what_changes(&self, inst: Value, summary: &Summary) -> bool {
        let (decls, function) = (self.editor.decls, &*self.editor.function);
        let Op::Load(address) = function[inst] else { return false };
        let location = Location::new(decls, function, address, function.ty(inst));
        summary.calls
            || summary.writes.len() > MOST_WRITES
            || summary
                .writes
                .iter()
                .any(|&write| location.may_be_written_by(decls, function, write))
    }

    /// Picks the invariants that are worth a register. Returns whether there are any.
    fn choose(&mut self, summary: &Summary) -> bool {
        let function = &*self.editor.function;
        let pays = |invariant: &&mut Invariant| match function[invariant.inst] {
            op if summary.calls => is_slow(op),
            op => !is_immediate(op) && !is_absorbed(function, op),
        };
        for invariant in self.invariants.iter_mut().filter(pays).take(MOST_MOVED) {
            invariant.is_chosen = self.editor.trace.allows(match function[invariant.inst] {
                _ if invariant.needs_guard => GUARDED,
                Op::Load(_) => LOAD,
                _ => COMPUTATION,
            });
        }
        self.invariants.iter().any(|invariant| invariant.is_chosen)
    }

    /// The chosen invariants and all that they need, in order.
    fn needed(&self) -> Vec<Invariant> {
        let mut is_needed: Vec<bool> = self.invariants.iter().map(|it| it.is_chosen).collect();
        for (place, invariant) in self.invariants.iter().enumerate().rev() {
            if is_needed[place] {
                self.editor.function.each_operand(invariant.inst, |operand| {
                    self.invariant(operand).into_iter().for_each(|place| is_needed[place] = true);
                });
            }
        }
        self.invariants
            .iter()
            .zip(is_needed)
            .filter_map(|(&it, is_needed)| is_needed.then_some(it))
            .collect()
    }

    /// What the chosen need is copied, not moved: the loop keeps its own constants and addresses.
    fn hoist(&mut self, the_loop: &Loop, summary: &Summary) {
        let (needed, first_new) = (self.needed(), self.editor.function.value_count());
        let guard = summary.staying_edge.filter(|_| needed.iter().any(|it| it.needs_guard));
        let before = self.block_before(the_loop.header, guard.is_some());
        let mut copies = FxHashMap::default();
        let mut results = Vec::new();
        for it in needed.iter().filter(|it| !it.needs_guard) {
            let copy = copy_to(self.editor.function, before, it.inst, &mut copies);
            results.extend(it.is_chosen.then_some((it.inst, copy)));
        }
        if let Some(staying_edge) = guard {
            let [guarded, join] = self.add_guard(before, the_loop.header, staying_edge);
            let function = &mut *self.editor.function;
            for it in needed.iter().filter(|it| it.needs_guard) {
                let (copy, ty) =
                    (copy_to(function, guarded, it.inst, &mut copies), function.ty(it.inst));
                if it.is_chosen {
                    // If the guard fails, the loop ends before it uses this.
                    let unused = function.append(before, Op::Const(0), &[ty]);
                    function[before].terminator.edges_mut()[1 - staying_edge].args.push(unused);
                    function[guarded].terminator.edges_mut()[0].args.push(copy);
                    results.push((it.inst, function.add_param(join, ty)));
                }
            }
        }
        let function = &mut *self.editor.function;
        for (inst, result) in results {
            function[inst] = Op::Copy(result);
            self.aliases.set(function, inst, result);
        }
        let position = self.editor.cfg.position(the_loop.header);
        (first_new..function.value_count())
            .for_each(|new| self.positions[Value::new(new)] = position);
    }

    /// A block that every way into the loop passes, and that jumps to `header`.
    fn block_before(&mut self, header: Block, must_be_new: bool) -> Block {
        let sources = self.editor.cfg.predecessors(header).iter().copied();
        let entries: Vec<Predecessor> =
            sources.filter(|from| !self.dominators.dominates(header, from.block)).collect();
        if let [from] = entries[..]
            && !must_be_new
            && matches!(self.editor.function[from.block].terminator, Terminator::Jump(_))
        {
            return from.block;
        }
        let block = self.add_block(header);
        let function = &mut *self.editor.function;
        let types: Vec<Type> = function[header].params.iter().map(|&p| function.ty(p)).collect();
        let args: Values = types.iter().map(|&ty| function.add_param(block, ty)).collect();
        function[block].terminator = Terminator::Jump(Edge { block: header, args });
        for from in entries {
            function[from.block].terminator.edges_mut()[from.edge as usize].block = block;
        }
        block
    }

    /// Ends the new block `before` with the header's first test. Returns a block that runs only if
    /// the loop goes on after that test, and the block in which both ways meet again.
    fn add_guard(&mut self, before: Block, header: Block, staying_edge: usize) -> [Block; 2] {
        let [guarded, join] = [(); 2].map(|()| self.add_block(header));
        let function = &mut *self.editor.function;
        let params = function[header].params.iter().zip(&function[before].params);
        let mut copies = params.map(|(&param, &first)| (param, first)).collect();
        for inst in function[header].insts.clone() {
            copy_to(function, before, inst, &mut copies);
        }
        let Terminator::Branch(condition, _) = function[header].terminator else {
            unreachable!("only a branch has a staying edge")
        };
        let mut edges = [join, join].map(Edge::from);
        edges[staying_edge].block = guarded;
        let test = Terminator::Branch(*copies.get(&condition).unwrap_or(&condition), edges);
        function[join].terminator = std::mem::replace(&mut function[before].terminator, test);
        function[guarded].terminator = Terminator::Jump(join.into());
        [guarded, join]
    }

    fn add_block(&mut self, header: Block) -> Block {
        self.anchors.push(header);
        let function = &mut *self.editor.function;
        let block = function.add_block(&[]);
        function[block].terminator_loc = function[header].terminator_loc;
        block
    }

    fn finish(mut self) {
        if self.aliases.is_empty() {
            return;
        }
        let function = &mut *self.editor.function;
        for data in function.blocks.values_mut() {
            data.insts.retain(|&inst| self.aliases.resolve(inst) == inst);
        }
        self.aliases.apply(function);
        if function.blocks.len() > self.editor.cfg.reverse_postorder().len() {
            let mut order: Vec<Block> = function.blocks.keys().collect();
            order.sort_by_key(|&block| {
                (self.anchors[block.index()], self.anchors[block.index()] == block)
            });
            function.reorder_blocks(&order);
            self.editor.update_cfg();
        }
    }
}

/// Appends a copy of `inst` to `block`, on the `copies` of its operands, and adds it to those.
fn copy_to(
    function: &mut Function,
    block: Block,
    inst: Value,
    copies: &mut FxHashMap<Value, Value>,
) -> Value {
    let copy = function.append(block, function[inst], &[function.ty(inst)]);
    function.map_operands(copy, |operand| *copies.get(&operand).unwrap_or(&operand));
    function.set_loc(copy, function.loc(inst));
    if let Some(name) = function.value_name(inst).map(str::to_owned) {
        function.set_value_name(copy, &name);
    }
    copies.insert(inst, copy);
    copy
}
