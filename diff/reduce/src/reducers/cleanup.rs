//! Edits that change no run. They follow other edits, so they may meet an invalid program.

use crate::draft::{Edit, edit};
use crate::view::View;
use esper_ir::entity::SecondaryMap;
use esper_ir::{Block, Cfg, Function, Op, Symbol, Terminator, Value};

pub(super) fn drop_unreachable_blocks(view: &View) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (f, body) in view.functions() {
        let cfg = Cfg::new(body);
        let unreachable = body.blocks.keys().filter(|&block| !cfg.is_reachable(block));
        edits.extend(unreachable.map(|block| edit(move |draft| draft.clear_block(f, block))));
    }
    edits
}

pub(super) fn drop_dead_values(view: &View) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (f, body) in view.functions() {
        let is_live = live_values(body);
        let values = body.blocks.values().flat_map(|block| block.params.iter().chain(&block.insts));
        let dead = values.copied().filter(|&value| !is_live[value]);
        edits.extend(dead.map(|value| edit(move |draft| draft.remove(f, value))));
    }
    edits
}

fn live_values(body: &Function) -> SecondaryMap<Value, bool> {
    let mut sources = SecondaryMap::<Value, esper_ir::Values>::with_capacity(body.value_count());
    let mut work = body.params().to_vec();
    work.extend(body.insts().filter(|&inst| body.has_effect(inst)));
    for (block, data) in &body.blocks {
        body.each_terminator_operand(block, |operand| work.push(operand));
        for edge in data.terminator.edges() {
            let mut args = edge.args.iter().rev();
            for &param in body[edge.block].params.iter().rev() {
                match args.next() {
                    Some(&arg) => sources[param].push(arg),
                    None => work.push(param),
                }
            }
        }
    }
    let mut is_live = SecondaryMap::with_capacity(body.value_count());
    while let Some(value) = work.pop() {
        if !std::mem::replace(&mut is_live[value], true) {
            work.extend(&sources[value]);
            work.extend(if let Op::Extra(inst) = body[value] { Some(inst) } else { None });
            body.each_operand(value, |operand| work.push(operand));
        }
    }
    is_live
}

pub(super) fn merge_blocks(view: &View) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (f, body) in view.functions() {
        let cfg = Cfg::new(body);
        let has_sole_successor = |&block: &Block| matches!(&body[block].terminator, Terminator::Jump(to) if cfg.predecessors(to.block).len() == 1);
        for block in cfg.reverse_postorder().iter().copied().filter(has_sole_successor) {
            edits.push(edit(move |draft| {
                let body = draft.body(f);
                let edge = body[block].terminator.edges()[0].clone();
                let next = std::mem::take(&mut body[edge.block]);
                body[block].insts.extend(next.insts);
                body[block].terminator = next.terminator;
                next.params.iter().zip(edge.args).for_each(|(&p, arg)| draft.replace(f, p, arg));
                draft.clear_block(f, edge.block);
            }));
        }
    }
    edits
}

pub(super) fn drop_unused_symbols(view: &View) -> Vec<Edit> {
    let unit = &view.program.unit;
    let mut is_used = SecondaryMap::<Symbol, bool>::new();
    let mut work: Vec<Symbol> = view.program.runs.iter().map(|run| run.entry).collect();
    while let Some(symbol) = work.pop() {
        if !std::mem::replace(&mut is_used[symbol], true) {
            unit.each_reference(symbol, |used| work.push(used));
        }
    }
    let drop = |symbol| edit(move |draft| draft.drop_symbol(symbol));
    unit.decls.symbols().keys().filter(|&symbol| !is_used[symbol]).map(drop).collect()
}

pub(super) fn drop_unused_parameters(view: &View) -> Vec<Edit> {
    let addressed = view.program.unit.addressed_symbols();
    let mut edits = Vec::new();
    for (f, body) in view.functions().filter(|&(f, _)| !addressed.contains(f)) {
        let mut is_used = SecondaryMap::<Value, bool>::with_capacity(body.value_count());
        body.each_use(|value| is_used[value] = true);
        for index in (0..body.params().len()).filter(|&index| !is_used[body.params()[index]]) {
            edits.push(edit(move |draft| {
                draft.body(f)[Block::ENTRY].params.remove(index);
                draft.change_signature(f, |signature| _ = signature.params.remove(index));
                for (caller, call) in draft.calls_of(f) {
                    draft.body(caller)[call].args.remove(index);
                }
                for run in draft.program.runs.iter_mut().filter(|run| run.entry == f) {
                    run.args.remove(index);
                }
            }));
        }
    }
    edits
}
