//! Simplifies control flow: terminators first, from the last block back, then chains of blocks.
//!
//! An edge to a block that holds nothing but `unreachable` is never taken. A block that traps, or
//! does anything before its `unreachable`, is an effect and keeps its edges.

use crate::aliases::Aliases;
use crate::editor::{Editor, Reach, chosen_edge, constant, selector, source};
use esper_ir::entity::EntityRef;
use esper_ir::{Block, CompareOp, ConvertOp, Edge, Function, Op, Terminator, Value};

/// Every pass starts with this rule.
pub(crate) const DEAD_BLOCKS: &str = "dead_blocks";
const SKIP_BLOCK: &str = "skip_empty_block";
const SKIP_BRANCH: &str = "skip_decided_branch";
const MERGE: &str = "merge_blocks";

type Simplification = fn(&Function, &Terminator) -> Option<Terminator>;

const SIMPLIFICATIONS: [(&str, Simplification); 6] = [
    ("constant_selector", constant_selector),
    ("plain_condition", plain_condition),
    ("unreachable_arm", unreachable_arm),
    ("needless_cases", needless_cases),
    ("same_targets", same_targets),
    ("jump_to_unreachable", jump_to_unreachable),
];

pub(crate) fn rules() -> Vec<&'static str> {
    let simplifications = SIMPLIFICATIONS.iter().map(|&(name, _)| name);
    [DEAD_BLOCKS, SKIP_BLOCK, SKIP_BRANCH, MERGE].into_iter().chain(simplifications).collect()
}

pub(crate) fn run(editor: &mut Editor) {
    let before = editor.trace.rewrites();
    let skippable = skippable_blocks(editor.function);
    for position in (0..editor.function.blocks.len()).rev() {
        let block = editor.cfg.reverse_postorder()[position];
        skip_blocks(editor, block, &skippable);
        for (rule, simplify) in SIMPLIFICATIONS {
            while let Some(simpler) = simplify(editor.function, &editor.function[block].terminator)
                && editor.trace.allows(rule)
            {
                editor.function[block].terminator = simpler;
            }
        }
    }
    let aliases = merge_chains(editor);
    if editor.trace.rewrites() != before {
        editor.update_cfg();
        aliases.apply(editor.function);
    }
}

fn constant_selector(function: &Function, terminator: &Terminator) -> Option<Terminator> {
    let bits = constant(function, selector(terminator)?)?;
    Some(Terminator::Jump(chosen_edge(terminator, bits).clone()))
}

/// A branch tests for zero by itself.
fn plain_condition(function: &Function, terminator: &Terminator) -> Option<Terminator> {
    let Terminator::Branch(condition, [yes, no]) = terminator else { return None };
    let is_zero = |value| function.ty(value).is_int() && constant(function, value) == Some(0);
    let (value, [yes, no]) = match function[source(function, *condition)] {
        Op::Convert(ConvertOp::Sext | ConvertOp::Zext, value) => (value, [yes, no]),
        Op::Compare(CompareOp::Ne, value, zero) if is_zero(zero) => (value, [yes, no]),
        Op::Compare(CompareOp::Eq, value, zero) if is_zero(zero) => (value, [no, yes]),
        _ => return None,
    };
    Some(Terminator::Branch(value, [yes.clone(), no.clone()]))
}

fn is_empty(function: &Function, block: Block) -> bool {
    function[block].insts.iter().all(|&inst| function[inst] == Op::Nop)
}

fn is_never_taken(function: &Function, edge: &Edge) -> bool {
    matches!(function[edge.block].terminator, Terminator::Unreachable)
        && is_empty(function, edge.block)
}

fn unreachable_arm(function: &Function, terminator: &Terminator) -> Option<Terminator> {
    let Terminator::Branch(_, edges) = terminator else { return None };
    let never = edges.iter().position(|edge| is_never_taken(function, edge))?;
    Some(Terminator::Jump(edges[1 - never].clone()))
}

/// Drops the cases that are never taken or do what the default does. If the default is never taken,
/// another edge takes its place.
fn needless_cases(function: &Function, terminator: &Terminator) -> Option<Terminator> {
    let Terminator::Switch { value, cases, edges } = terminator else { return None };
    let default = edges.iter().find(|edge| !is_never_taken(function, edge)).unwrap_or(&edges[0]);
    let is_needed = |&(_, edge): &(_, &Edge)| edge != default && !is_never_taken(function, edge);
    let needed = cases.iter().copied().zip(&edges[1..]).filter(is_needed);
    (needed.clone().count() < cases.len()).then(|| Terminator::Switch {
        value: *value,
        cases: needed.clone().map(|(case, _)| case).collect(),
        edges: [default].into_iter().chain(needed.map(|(_, edge)| edge)).cloned().collect(),
    })
}

fn same_targets(_: &Function, terminator: &Terminator) -> Option<Terminator> {
    let (first, rest) = selector(terminator).and(terminator.edges().split_first())?;
    rest.iter().all(|edge| edge == first).then(|| Terminator::Jump(first.clone()))
}

fn jump_to_unreachable(function: &Function, terminator: &Terminator) -> Option<Terminator> {
    let Terminator::Jump(edge) = terminator else { return None };
    is_never_taken(function, edge).then_some(Terminator::Unreachable)
}

/// The empty blocks whose parameters only their own terminator uses.
struct Skippable {
    blocks: Vec<bool>,
    /// The block and position of each parameter of an empty block.
    homes: Vec<Option<(Block, u32)>>,
}

impl Skippable {
    fn home(&self, value: Value) -> Option<(Block, u32)> {
        *self.homes.get(value.index())?
    }

    fn note_use(&mut self, value: Value, user: Block) {
        if let Some((home, _)) = self.home(value).filter(|&(home, _)| home != user) {
            self.blocks[home.index()] = false;
        }
    }
}

fn skippable_blocks(function: &Function) -> Skippable {
    let mut skippable = Skippable { blocks: vec![false; function.blocks.len()], homes: Vec::new() };
    for (block, data) in function.blocks.iter().skip(1) {
        if matches!(data.terminator, Terminator::Jump(_) | Terminator::Branch(..))
            && is_empty(function, block)
        {
            skippable.blocks[block.index()] = true;
            for (index, param) in data.params.iter().enumerate() {
                skippable.homes.resize(function.value_count(), None);
                skippable.homes[param.index()] = Some((block, index as u32));
            }
        }
    }
    if !skippable.homes.is_empty() {
        for (block, data) in &function.blocks {
            for &inst in &data.insts {
                function.each_operand(inst, |value| skippable.note_use(value, block));
            }
            function.each_terminator_use(block, |value| skippable.note_use(value, block));
        }
    }
    skippable
}

/// Moves each edge of `block` one block on. Later blocks have had their turn, so that is enough for
/// a chain; and a ring of empty blocks stays a ring.
fn skip_blocks(editor: &mut Editor, block: Block, skippable: &Skippable) {
    let function = &mut *editor.function;
    for index in 0..function[block].terminator.edges().len() {
        let edge = &function[block].terminator.edges()[index];
        let target = &function[edge.block];
        // An edge on which an `invoke` passes values has fewer arguments than parameters.
        if !skippable.blocks[edge.block.index()] || edge.args.len() != target.params.len() {
            continue;
        }
        let passed = |value: Value| match skippable.home(value) {
            Some((home, position)) if home == edge.block => edge.args[position as usize],
            _ => value,
        };
        let (rule, onward) = match target.terminator {
            Terminator::Jump(ref onward) => (SKIP_BLOCK, onward),
            Terminator::Branch(condition, _) => match constant(function, passed(condition)) {
                Some(bits) => (SKIP_BRANCH, chosen_edge(&target.terminator, bits)),
                None => continue,
            },
            _ => continue,
        };
        if onward.block != edge.block && editor.trace.allows(rule) {
            let args = onward.args.iter().copied().map(passed).collect();
            function[block].terminator.edges_mut()[index] = Edge { block: onward.block, args };
        }
    }
}

/// Appends each block that only one jump leads to to the block of that jump. Returns what
/// their parameters stand for.
fn merge_chains(editor: &mut Editor) -> Aliases {
    let function = &mut *editor.function;
    let mut aliases = Aliases::default();
    let Reach { blocks, entries } = Reach::new(function);
    for block in blocks {
        while let Terminator::Jump(edge) = &function[block].terminator
            && entries[edge.block.index()] == 1
            && editor.trace.allows(MERGE)
        {
            for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                aliases.set(function, param, arg);
            }
            let next = edge.block;
            let next = std::mem::take(&mut function[next]);
            let data = &mut function[block];
            data.insts.extend(next.insts);
            (data.terminator, data.terminator_loc) = (next.terminator, next.terminator_loc);
        }
    }
    aliases
}
