//! Wrong rewrites of branches and loops.

use super::Expansion;
use super::expressions::is_bitrev;
use esper::ir::entity::SecondaryMap;
use esper::ir::{Block, Cfg, ConvertOp, Dominators, Function, Op, Terminator, Type, Value};

pub fn swap_arguments(function: &mut Function, block: Block) -> bool {
    let edges = function[block].terminator.edges();
    let swappable = edges.iter().position(|edge| {
        edge.block <= block
            && matches!(edge.args[..], [.., a, b] if function.ty(a) == function.ty(b))
    });
    let Some(edge) = swappable else { return false };
    let args = &mut function[block].terminator.edges_mut()[edge].args;
    let last = args.len() - 1;
    args.swap(last - 1, last);
    true
}

pub fn lose_cases(function: &mut Function, block: Block) -> bool {
    let Terminator::Switch { value, .. } = function[block].terminator else { return false };
    let sign = function.ty(value).sign_bit();
    let Terminator::Switch { cases, edges, .. } = &mut function[block].terminator else {
        return false;
    };
    let negative = (0..cases.len()).filter(|&case| cases[case] >= sign);
    negative.map(|case| edges[case + 1] = edges[0].clone()).count() > 0
}

pub fn loop_for_ever(function: &mut Function, block: Block) -> bool {
    let has_bitrev = function[block].insts.iter().any(|&inst| is_bitrev(function, inst));
    if has_bitrev {
        let spin = function.add_block(&[]);
        function[spin].terminator = Terminator::Jump(spin.into());
        function[block].terminator = Terminator::Jump(spin.into());
    }
    has_bitrev
}

pub fn branch_on_wide_constant(function: &mut Function, block: Block) -> bool {
    let Terminator::Branch(condition, edges) = &function[block].terminator else { return false };
    let Op::Convert(ConvertOp::Trunc, wide) = function[*condition] else { return false };
    let Some(bits) = function.constant(wide) else { return false };
    function[block].terminator = Terminator::Jump(edges[usize::from(bits == 0)].clone());
    true
}

pub fn assign_in_sequence(function: &mut Function, block: Block) -> bool {
    let Terminator::Jump(edge) = &function[block].terminator else { return false };
    let (params, mut edge) = (&function[edge.block].params, edge.clone());
    let mut has_changed = false;
    for position in 0..edge.args.len() {
        // Long lists are left alone, so that this stays linear.
        let mut assigned = params[..position].iter().take(32);
        if let Some(earlier) = assigned.position(|&param| param == edge.args[position]) {
            edge.args[position] = edge.args[earlier];
            has_changed = true;
        }
    }
    function[block].terminator = Terminator::Jump(edge);
    has_changed
}

pub fn narrow_selector(function: &mut Function, block: Block) -> bool {
    let Terminator::Switch { value: wide, ref cases, .. } = function[block].terminator else {
        return false;
    };
    if function.ty(wide) != Type::I64 || cases.iter().any(|&case| case >= 1 << 31) {
        return false;
    }
    let narrow = function.append(block, Op::Convert(ConvertOp::Trunc, wide), &[Type::I32]);
    if let Terminator::Switch { value, .. } = &mut function[block].terminator {
        *value = narrow;
    }
    true
}

pub fn assume_call_does_not_return(function: &mut Function, block: Block) -> bool {
    let is_call = |&inst: &Value| matches!(function[inst], Op::Call(_));
    let is_hit = function[block].terminator == Terminator::Trap
        && function[block].insts.last().is_some_and(is_call);
    if is_hit {
        function[block].terminator = Terminator::Unreachable;
    }
    is_hit
}

pub fn hoist_division(function: &mut Function) -> bool {
    hoist(
        function,
        |function, _, inst| matches!(function[inst], Op::Binary(op, ..) if op.can_trap()),
    )
}

pub fn hoist_load(function: &mut Function) -> bool {
    hoist(function, |function, body, inst| {
        let Op::Load(address) = function[inst] else { return false };
        let mut others = body.iter().flat_map(|&block| &function[block].insts);
        others.all(|&other| match function[other] {
            Op::Store(to, _) => to != address,
            _ => !function.has_effect(other),
        })
    })
}

/// Loops of more blocks or instructions are left alone, so that hoisting stays linear.
const LONGEST_LOOP: usize = 200;

/// Moves each instruction that `is_safe` accepts before its loop, if its operands are there.
fn hoist(function: &mut Function, is_safe: fn(&Function, &[Block], Value) -> bool) -> bool {
    let cfg = Cfg::new(function);
    let (dominators, order) = (Dominators::new(&cfg), cfg.reverse_postorder());
    let mut homes = SecondaryMap::<Value, Option<Block>>::new();
    for (block, data) in &function.blocks {
        let results = data.insts.iter().flat_map(|&inst| function.results(inst));
        results.chain(data.params.iter().copied()).for_each(|value| homes[value] = Some(block));
    }
    let mut has_changed = false;
    for &header in order {
        let sources = cfg.predecessors(header).iter().map(|from| from.block);
        let latches = sources.filter(|&from| dominators.dominates(header, from));
        let Some(end) = latches.map(|latch| cfg.position(latch) as usize).max() else { continue };
        let Some(before) = dominators.parent(header) else { continue };
        let body = &order[cfg.position(header) as usize..=end];
        if body.len() > LONGEST_LOOP
            || body.iter().map(|&block| function[block].insts.len()).sum::<usize>() > LONGEST_LOOP
        {
            continue;
        }
        for &block in body.iter().filter(|&&block| dominators.dominates(header, block)) {
            for inst in function[block].insts.clone() {
                let mut is_invariant = true;
                function.each_operand(inst, |operand| {
                    is_invariant &=
                        homes[operand].is_some_and(|at| dominators.dominates(at, before))
                });
                let is_constant = function.constant(inst).is_some();
                if is_invariant && (is_constant || is_safe(function, body, inst)) {
                    function[block].insts.retain(|&other| other != inst);
                    function[before].insts.push(inst);
                    homes[inst] = Some(before);
                    has_changed = true;
                }
            }
        }
    }
    has_changed
}

pub fn keep_dead_arguments(function: &mut Function) -> bool {
    let dead_edge = |block: Block| match &function[block].terminator {
        Terminator::Branch(condition, edges) => {
            let dead = &edges[usize::from(function.constant(*condition)? != 0)];
            (!dead.args.is_empty()).then(|| (block, dead.clone()))
        }
        _ => None,
    };
    let dead_edges: Vec<_> = function.blocks.keys().filter_map(dead_edge).collect();
    if dead_edges.is_empty() {
        return false;
    }
    let cfg = Cfg::new(function);
    let (dominators, mut has_changed) = (Dominators::new(&cfg), false);
    for (block, dead) in dead_edges {
        let Some(other) = cfg.predecessors(dead.block).last() else { continue };
        let edge = &mut function[other.block].terminator.edges_mut()[other.edge as usize];
        if other.block != block
            && dominators.dominates(block, other.block)
            && edge.args.len() == dead.args.len()
        {
            *edge = dead;
            has_changed = true;
        }
    }
    has_changed
}

pub fn copy_before_branch(at: &mut Expansion, ending: &mut Terminator) -> Option<()> {
    let Terminator::Branch(condition, edges) = ending else { return None };
    let back = edges.iter().find(|edge| edge.block == at.block)?;
    let next = |value| {
        let position = at[at.block].params.iter().position(|&param| param == value);
        position.map_or(value, |position| back.args[position])
    };
    *condition = match at[*condition] {
        Op::Compare(op, a, b) if (next(a), next(b)) != (a, b) => {
            let (a, b) = (next(a), next(b));
            at.compare(op, a, b)
        }
        _ => Some(next(*condition)).filter(|next| next != condition)?,
    };
    Some(())
}
