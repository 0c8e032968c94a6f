//! Held-out rewrites of branches, edges and calls.

use crate::faults::Expansion;
use crate::faults::flags::on_later_flags;
use crate::faults::shapes::*;
use esper::ir::BinaryOp::*;
use esper::ir::{Block, Callee, ConvertOp, Edge, Function, Linkage, Op, Terminator, Type, Value};

pub fn confuse_banks(at: &mut Expansion, ending: &mut Terminator) -> Option<()> {
    let edge = ending.edges_mut().iter_mut().find(|edge| edge.args.len() > REGISTERS + 4)?;
    let params = &at[edge.block].params;
    let last_moved = |ty| {
        let mut spilled = (REGISTERS..edge.args.len()).rev().take(WINDOW);
        spilled.find(|&place| {
            let arg = edge.args[place];
            at.ty(arg) == ty && arg != params[place] && params.contains(&arg)
        })
    };
    let (float, integer) = (last_moved(Type::F64)?, last_moved(Type::I64)?);
    edge.args[float] = at.add(Op::Convert(ConvertOp::Bitcast, edge.args[integer]), Type::F64);
    Some(())
}

/// Where `edge` leads, past a block that only makes constants and jumps.
fn past_constants<'a>(function: &'a Function, edge: &'a Edge) -> &'a Edge {
    let data = &function[edge.block];
    let is_bare =
        data.params.is_empty() && data.insts.iter().all(|&inst| function.constant(inst).is_some());
    match &data.terminator {
        Terminator::Jump(next) if is_bare => next,
        _ => edge,
    }
}

pub fn pass_selector_by_default(at: &mut Expansion, ending: &mut Terminator) -> Option<()> {
    let Terminator::Switch { value, cases, edges } = ending else { return None };
    let mut default = past_constants(at, &edges[0]).clone();
    let mirrors = |&place: &usize| {
        let passed = |edge: &Edge| {
            let edge = Some(past_constants(at, edge)).filter(|edge| edge.block == default.block)?;
            at.constant(edge.args[place])
        };
        at.ty(default.args[place]) == at.ty(*value)
            && passed(&edges[0]).is_some_and(|bits| cases.contains(&bits))
            && cases.iter().zip(&edges[1..]).all(|(&case, edge)| passed(edge) == Some(case))
    };
    let place = (0..default.args.len()).find(mirrors)?;
    for arg in &mut default.args {
        *arg = at.constant(*arg).map_or(*arg, |bits| at.int(at.ty(*arg), bits));
    }
    default.args[place] = *value;
    edges[0] = default;
    Some(())
}

pub fn cut_cases(at: &mut Expansion, ending: &mut Terminator) -> Option<()> {
    let Terminator::Switch { value, cases, edges } = ending else { return None };
    if at.ty(*value) != Type::I64 || cases.iter().all(|&case| as_immediate(case) == case) {
        return None;
    }
    let mut seen = rustc_hash::FxHashSet::default();
    let cut = cases.iter().map(|&case| as_immediate(case)).zip(edges.split_off(1));
    let (kept, their_edges): (Vec<_>, Vec<_>) = cut.filter(|(case, _)| seen.insert(*case)).unzip();
    *cases = kept;
    edges.extend(their_edges);
    Some(())
}

pub fn branch_on_flags_of_update(at: &mut Expansion, ending: &mut Terminator) -> Option<()> {
    let Terminator::Branch(condition, _) = ending else { return None };
    *condition = on_later_flags(at, *condition, |at, inst| {
        let Op::Store(address, new) = at[inst] else { return None };
        let mut olds =
            [Add, Sub, And, Or, Xor].into_iter().flat_map(|op| either_order(at, new, op));
        olds.any(|(old, _)| at[old] == Op::Load(address)).then_some(new)
    })?;
    Some(())
}

pub fn turn_operands_only(at: &mut Expansion, ending: &mut Terminator) -> Option<()> {
    let Terminator::Branch(condition, _) = ending else { return None };
    let Op::Compare(op, a, b) = at[*condition] else { return None };
    let is_turned = at.constant(a).is_some() && at.constant(b).is_none() && at.ty(a).is_int();
    (is_turned && !op.is_commutative() && at.uses(*condition) > 1)
        .then(|| *condition = at.compare(op, b, a))
}

pub fn exchange_results(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Call(call) = at[inst] else { return None };
    let Callee::Direct(callee) = at[call].callee else { return None };
    let other = at.results(inst).skip(2).filter(|&other| at.ty(other) == at.ty(inst)).last()?;
    (at.decls[callee].linkage != Linkage::Private).then(|| {
        at.function.map_uses(|value| match value {
            _ if value == inst => other,
            _ if value == other => inst,
            _ => value,
        });
        Op::Call(call)
    })
}

pub fn lose_float_in_pad(function: &mut Function, block: Block) -> bool {
    let Terminator::Invoke(_, [_, Edge { block: pad, .. }]) = function[block].terminator else {
        return false;
    };
    let (data, mut used) = (&function[pad], Vec::new());
    data.insts.iter().for_each(|&inst| function.each_operand(inst, |value| used.push(value)));
    function.each_terminator_use(pad, |value| used.push(value));
    let is_kept_across = |&value: &Value| {
        function.ty(value).is_float()
            && !matches!(function[value], Op::Const(_) | Op::Extra(_))
            && !data.params.contains(&value)
            && !data.insts.contains(&value)
    };
    let Some(lost) = used.into_iter().find(is_kept_across) else { return false };
    let zero = function.create(Op::Const(0), &[function.ty(lost)]);
    let replace = |value| if value == lost { zero } else { value };
    for inst in function[pad].insts.clone() {
        function.map_operands(inst, replace);
    }
    function.map_terminator_uses(pad, replace);
    function[pad].insts.insert(0, zero);
    true
}
