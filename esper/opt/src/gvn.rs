//! Value numbering: one walk down the dominator tree, which replaces what was computed, loaded,
//! stored or tested on the way there.

use crate::aliases::Aliases;
use crate::analysis::conditions::Conditions;
use crate::analysis::cost::{is_absorbed, is_call};
use crate::analysis::locations::Location;
use crate::analysis::scoped::Scoped;
use crate::const_fold::evaluate;
use crate::editor::{Editor, selector};
use esper_ir::entity::EntityRef;
use esper_ir::{Block, Op, Terminator, Type, Value};

const COPY: &str = "copied_value";
const COMPUTATION: &str = "repeated_computation";
const FOLD: &str = "known_operands";
const LOAD: &str = "repeated_load";
const FORWARD: &str = "load_of_stored_value";
const BRANCH: &str = "decided_branch";
const SELECT: &str = "decided_select";

/// How many instructions may lie between two accesses. It keeps the pass linear, and a value that
/// had to wait for longer would hardly stay in a register.
const REACH: usize = 200;

pub(crate) fn rules() -> Vec<&'static str> {
    vec![COPY, COMPUTATION, FOLD, LOAD, FORWARD, BRANCH, SELECT]
}

pub(crate) fn run(editor: &mut Editor) {
    let dominators = editor.dominators();
    let (values, blocks) = (editor.function.instruction_count(), editor.function.blocks.len());
    let mut walk = Walk {
        aliases: Aliases::default(),
        computations: Scoped::new(&dominators, values),
        accesses: Scoped::new(&dominators, values / 4),
        conditions: Conditions::new(editor.function, &dominators),
        calls: vec![0; blocks],
        searched_for: vec![None; blocks],
        work: Vec::new(),
        editor,
    };
    for &block in dominators.preorder() {
        let parent = dominators.parent(block).unwrap_or(block);
        walk.calls[block.index()] = walk.calls[parent.index()];
        walk.visit(block);
    }
}

/// A load or a store.
#[derive(Clone, Copy)]
struct Access {
    inst: Value,
    location: Location,
}

struct Walk<'w, 'a> {
    editor: &'w mut Editor<'a>,
    aliases: Aliases,
    /// Each with the number of calls before it.
    computations: Scoped<'w, (Value, u32)>,
    accesses: Scoped<'w, Access>,
    conditions: Conditions<'w>,
    /// How many calls each block and its dominators have made so far.
    calls: Vec<u32>,
    /// The last load for which each block was searched for writes.
    searched_for: Vec<Option<Value>>,
    work: Vec<Block>,
}

impl Walk<'_, '_> {
    fn visit(&mut self, block: Block) {
        let function = &*self.editor.function;
        if let [from] = self.editor.cfg.predecessors(block)
            && let Terminator::Branch(condition, _) = function[from.block].terminator
        {
            self.conditions.assume(function, block, condition, from.edge == 0);
        }
        let before = self.editor.trace.rewrites();
        for position in 0..function[block].insts.len() {
            let inst = self.editor.function[block].insts[position];
            self.editor.function.map_operands(inst, |operand| self.aliases.resolve(operand));
            if let Some((rule, earlier)) = self.find_earlier(block, position, inst)
                && self.editor.trace.allows(rule)
            {
                self.replace(inst, earlier);
            }
        }
        let function = &mut *self.editor.function;
        if self.editor.trace.rewrites() != before {
            function[block].insts.retain(|&inst| self.aliases.resolve(inst) == inst);
        }
        function.map_terminator_uses(block, |operand| self.aliases.resolve(operand));
        self.decide_branch(block);
    }

    fn replace(&mut self, inst: Value, earlier: Value) {
        let function = &mut *self.editor.function;
        for (offset, result) in function.results(inst).enumerate() {
            let earlier = Value::new(earlier.index() + offset);
            self.aliases.set(function, result, earlier);
            // Blocks that are searched before their turn still name it.
            function[result] = Op::Copy(earlier);
        }
    }

    /// Gives the branch a constant, for `cf_opt` to fold: the graph and its dominators stay.
    fn decide_branch(&mut self, block: Block) {
        let function = &mut *self.editor.function;
        if let Terminator::Branch(condition, _) = function[block].terminator
            && function.constant(condition).is_none()
            && let Some(holds) = self.conditions.decide(function, block, condition)
            && self.editor.trace.allows(BRANCH)
        {
            let answer = function.append(block, Op::Const(holds.into()), &[Type::I8]);
            function.set_loc(answer, function[block].terminator_loc);
            if let Terminator::Branch(condition, _) = &mut function[block].terminator {
                *condition = answer;
            }
        }
    }

    /// A rule, and a value that can stand for `inst` by it.
    #[inline]
    fn find_earlier(
        &mut self,
        block: Block,
        position: usize,
        inst: Value,
    ) -> Option<(&'static str, Value)> {
        let (decls, function) = (self.editor.decls, &*self.editor.function);
        match function[inst] {
            Op::Copy(original) => return Some((COPY, original)),
            Op::Load(address) => {
                let location = Location::new(decls, function, address, function.ty(inst));
                return self.find_access(block, position, Access { inst, location });
            }
            Op::Store(address, value) => {
                let location = Location::new(decls, function, address, function.ty(value));
                self.accesses.bucket(block, location).push(Access { inst, location });
                return None;
            }
            Op::Nop | Op::Slot(_) | Op::MemMove(..) | Op::MemSet(..) => return None,
            op if is_call(op) => {
                self.calls[block.index()] += 1;
                return None;
            }
            // Back ends fuse this one with its branch, and `conditions` knows its repeats.
            Op::Compare(..) if selector(&function[block].terminator) == Some(inst) => return None,
            Op::Select(condition, yes, no) => {
                if let Some(holds) = self.conditions.decide(function, block, condition) {
                    return Some((SELECT, if holds { yes } else { no }));
                }
            }
            _ => {
                // A load may have turned out to be a constant.
                if let Some(bits) = evaluate(function, inst, |operand| function.constant(operand))
                    && self.editor.trace.allows(FOLD)
                {
                    self.editor.function[inst] = Op::Const(bits);
                }
            }
        }
        self.find_computation(block, inst).map(|earlier| (COMPUTATION, earlier))
    }

    /// A repeated division goes too, since the first would have trapped.
    #[inline]
    fn find_computation(&mut self, block: Block, inst: Value) -> Option<Value> {
        let function = &*self.editor.function;
        let key = |inst: Value| (in_order(function[inst]), function.result_type(inst));
        let (wanted, calls) = (key(inst), self.calls[block.index()]);
        let bucket = self.computations.bucket(block, wanted);
        let found = bucket.items().find(|&&(earlier, _)| key(earlier) == wanted).copied();
        let pays =
            |&(_, then): &(Value, u32)| then == calls || !is_absorbed(function, function[inst]);
        let earlier = found.filter(pays).map(|(earlier, _)| earlier);
        if earlier.is_none() {
            bucket.push((inst, calls));
        }
        earlier
    }

    /// Only an access of the same type serves: a conversion would compute on bytes that may be
    /// uninitialised.
    fn find_access(
        &mut self,
        block: Block,
        position: usize,
        load: Access,
    ) -> Option<(&'static str, Value)> {
        let bucket = self.accesses.bucket(block, load.location);
        let last = bucket.items().find(|access| access.location == load.location).copied();
        match last {
            None => bucket.push(load),
            Some(last) if self.is_unchanged_since(last, block, position, load.inst) => {
                return Some(match self.editor.function[last.inst] {
                    Op::Store(_, value) => (FORWARD, value),
                    _ => (LOAD, last.inst),
                });
            }
            Some(_) => self.accesses.bucket(block, load.location).push(load),
        }
        None
    }

    /// Searches every path back from `load`, at `position` of `block`, to the access that dominates it.
    fn is_unchanged_since(
        &mut self,
        access: Access,
        block: Block,
        position: usize,
        load: Value,
    ) -> bool {
        let Editor { decls, function, cfg, .. } = &*self.editor;
        let mut reach = REACH;
        let mut next = (block, &function[block].insts[..position]);
        self.work.clear();
        loop {
            let (block, insts) = next;
            let mut is_path_done = false;
            for &inst in insts.iter().rev() {
                is_path_done = inst == access.inst;
                if is_path_done {
                    break;
                }
                if reach == 0 || access.location.may_be_written_by(decls, function, inst) {
                    return false;
                }
                reach -= 1;
            }
            for from in if is_path_done { &[] } else { cfg.predecessors(block) } {
                if reach == 0 || matches!(function[from.block].terminator, Terminator::Invoke(..)) {
                    return false;
                }
                reach -= 1;
                if self.searched_for[from.block.index()].replace(load) != Some(load) {
                    self.work.push(from.block);
                }
            }
            let Some(block) = self.work.pop() else { return true };
            next = (block, &function[block].insts);
        }
    }
}

/// One form for an operation and its mirror image.
#[inline]
fn in_order(op: Op) -> Op {
    match op {
        Op::Binary(op, a, b) if op.is_commutative() => Op::Binary(op, a.min(b), a.max(b)),
        Op::Compare(op, a, b) if b < a => Op::Compare(op.swapped(), b, a),
        op => op,
    }
}
