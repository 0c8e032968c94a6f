//! Edits that put something simpler in the place of a value.

use crate::draft::{Edit, edit};
use crate::view::{Seen, View};
use esper_ir::{Block, Function, Op, Symbol, Type, Value, eval};
use rustc_hash::FxHashMap;

/// Whether a constant can take the place of a value without changing any run.
fn is_steady(seen: Seen, ty: Type) -> bool {
    !seen.varies && !seen.is_ever_unknown && (ty != Type::Ptr || seen.bits.unwrap_or(0) == 0)
}

fn replace_by_constants(view: &View, steady: bool) -> Vec<Edit> {
    let chosen = |&(f, body, value): &(Symbol, &Function, Value)| {
        let (seen, ty) = (view.seen(f, value), body.ty(value));
        is_steady(seen, ty) == steady && (steady || ty != Type::Ptr)
    };
    let replace = |(f, body, value)| {
        let bits = view.stand_in(f, body, value);
        edit(move |draft| draft.set_constant(f, value, bits))
    };
    view.computed().into_iter().filter(chosen).map(replace).collect()
}

pub(super) fn replace_steady_by_constants(view: &View) -> Vec<Edit> {
    replace_by_constants(view, true)
}

pub(super) fn replace_others_by_constants(view: &View) -> Vec<Edit> {
    replace_by_constants(view, false)
}

/// Passes a value in from outside. Unlike a constant, that gives an optimiser nothing to fold.
pub(super) fn replace_by_parameters(view: &View) -> Vec<Edit> {
    let addressed = view.program.unit.addressed_symbols();
    let constants =
        view.insts().filter(|&(f, body, v)| body.constant(v).is_some() && view.is_entry(f));
    let mut edits = Vec::new();
    for (f, body, value) in constants.chain(view.computed()) {
        let (ty, bits) = (body.ty(value), view.stand_in(f, body, value));
        if addressed.contains(f) || ty == Type::Ptr || body.params().contains(&value) {
            continue;
        }
        edits.push(edit(move |draft| {
            let param = draft.body(f).add_param(Block::ENTRY, ty);
            draft.replace(f, value, param);
            if let Op::Binary(..) = draft.body(f)[value] {
                // A division would outlive its uses.
                draft.remove(f, value);
            }
            draft.change_signature(f, |signature| signature.params.push(ty));
            for (caller, call) in draft.calls_of(f) {
                let argument = draft.constant(caller, ty, bits);
                draft.body(caller)[call].args.push(argument);
            }
            let runs = draft.program.runs.iter_mut().filter(|run| run.entry == f);
            runs.for_each(|run| run.args.push(bits));
        }));
    }
    edits
}

/// Removes stores, calls and the like. Their results become constants.
pub(super) fn drop_effects(view: &View) -> Vec<Edit> {
    let drop = |(f, body, inst): (Symbol, &Function, Value)| {
        let stand_in = |result| (result, body.ty(result), view.stand_in(f, body, result));
        let results: Vec<_> = body.results(inst).map(stand_in).collect();
        edit(move |draft| {
            draft.remove(f, inst);
            for &(result, ty, bits) in &results {
                let constant = draft.constant(f, ty, bits);
                draft.replace(f, result, constant);
            }
        })
    };
    view.insts().filter(|&(_, body, inst)| body.has_effect(inst)).map(drop).collect()
}

fn forward(f: Symbol, body: &Function, value: Value, by: Value) -> Edit {
    let is_removable = body[value] != Op::Param && body.results(value).len() == 1;
    edit(move |draft| {
        draft.replace(f, value, by);
        if is_removable {
            draft.remove(f, value);
        }
    })
}

/// Replaces a result by an operand of its type, and a block parameter by an argument. Where an
/// instruction has none, as in a pair of conversions, an operand's operand will do.
fn forward_operands(view: &View, choose: fn(&[Value]) -> Option<&Value>) -> Vec<Edit> {
    let mut arguments = FxHashMap::<_, Vec<Value>>::default();
    for (f, body, block) in view.blocks() {
        for edge in body[block].terminator.edges() {
            for (&param, &arg) in body[edge.block].params.iter().rev().zip(edge.args.iter().rev()) {
                arguments.entry((f, param)).or_default().push(arg);
            }
        }
    }
    let mut edits = Vec::new();
    for (f, body, value) in view.computed() {
        let mut sources = arguments.remove(&(f, value)).unwrap_or_default();
        body.each_operand(value, |operand| sources.push(operand));
        let fits = |source: &Value| *source != value && body.ty(*source) == body.ty(value);
        if !sources.iter().any(fits) {
            for operand in sources.clone() {
                body.each_operand(operand, |further| sources.push(further));
            }
        }
        sources.retain(fits);
        edits.extend(choose(&sources).map(|&by| forward(f, body, value, by)));
    }
    edits
}

pub(super) fn forward_first_operands(view: &View) -> Vec<Edit> {
    forward_operands(view, <[Value]>::first)
}

pub(super) fn forward_last_operands(view: &View) -> Vec<Edit> {
    forward_operands(view, <[Value]>::last)
}

/// Replaces a load by the value of its type that the function stored last.
pub(super) fn forward_stores(view: &View) -> Vec<Edit> {
    let mut stored = FxHashMap::default();
    let mut edits = Vec::new();
    for (f, body, inst) in view.insts() {
        match body[inst] {
            Op::Store(_, value) => _ = stored.insert((f, body.ty(value)), value),
            Op::Load(_) => {
                edits.extend(stored.get(&(f, body.ty(inst))).map(|&by| forward(f, body, inst, by)));
            }
            _ => {}
        }
    }
    edits
}

/// Replaces a value by an earlier one that always had the same bits, or is the same instruction.
pub(super) fn share_equal(view: &View) -> Vec<Edit> {
    let params =
        view.functions().flat_map(|(f, body)| body.params().iter().map(move |&p| (f, body, p)));
    let mut first = FxHashMap::default();
    let mut edits = Vec::new();
    for (f, body, value) in params.chain(view.insts()) {
        let Some(ty) = body.result_type(value) else { continue };
        let seen = view.seen(f, value);
        let key = match seen.bits.filter(|_| is_steady(seen, ty)) {
            Some(bits) => Op::Const(bits),
            None => body[value],
        };
        let earlier = *first.entry((f, ty, key)).or_insert(value);
        if earlier != value {
            edits.push(forward(f, body, value, earlier));
        }
    }
    edits
}

pub(super) fn one(ty: Type, _: u64) -> u64 {
    if ty.is_float() { eval::from_f64(ty, 1.0) } else { 1 }
}

/// A number with fewer digits.
pub(super) fn shorter(ty: Type, bits: u64) -> u64 {
    if ty.is_float() {
        return eval::from_f64(ty, eval::to_f64(ty, bits).clamp(-2.0, 2.0).round());
    }
    let number = ty.signed(bits);
    (number >> (number.unsigned_abs().max(1).ilog2() / 2)) as u64 & ty.mask()
}

/// Changes constants, and the arguments of runs.
pub(super) fn simplify_numbers(view: &View, simpler: fn(Type, u64) -> u64) -> Vec<Edit> {
    let changed = |ty, bits| Some(simpler(ty, bits)).filter(|&new| new != bits && bits != 0);
    let mut edits = Vec::new();
    for (f, body, inst) in view.insts() {
        let simpler = body.constant(inst).and_then(|bits| changed(body.ty(inst), bits));
        edits.extend(simpler.map(|bits| edit(move |draft| draft.set_constant(f, inst, bits))));
    }
    for (number, run) in view.program.runs.iter().enumerate() {
        let types = &view.program.unit.decls.signature(run.entry).params;
        for (index, (&ty, &bits)) in types.iter().zip(&run.args).enumerate() {
            let set = |bits| edit(move |draft| draft.program.runs[number].args[index] = bits);
            edits.extend(changed(ty, bits).map(set));
        }
    }
    edits
}
