//! Edits of control flow.

use crate::draft::{Draft, Edit, edit};
use crate::view::View;
use esper_ir::{Block, Edge, Function, Op, Symbol, Terminator};

/// Makes `block` jump along one of its edges. An `invoke` becomes a call, or is left out on the way
/// to its pad.
fn take_edge(draft: &mut Draft, f: Symbol, block: Block, index: usize) {
    let terminator = draft.body(f)[block].terminator.clone();
    let mut edge = terminator.edges()[index].clone();
    if let Terminator::Invoke(call, _) = terminator {
        let body = draft.body(f);
        let params = &body[edge.block].params;
        let received = &params[..params.len() - edge.args.len()];
        let types: Vec<_> = received.iter().map(|&param| body.ty(param)).collect();
        if index == 0 {
            let inst = body.append(block, Op::Call(call), &types);
            edge.args.insert_many(0, body.results(inst));
        } else {
            edge.args.insert_many(0, types.into_iter().map(|ty| draft.constant(f, ty, 0)));
            let exception = draft.body(f)[edge.block].params[0];
            let body = &*draft.body(f);
            let catches: Vec<_> =
                body.insts().filter(|&i| body[i] == Op::Catch(exception)).collect();
            catches.into_iter().for_each(|inst| draft.remove(f, inst));
        }
    }
    draft.body(f)[block].terminator = Terminator::Jump(edge);
}

/// Takes out the edges to blocks that never ran, and what follows the point where a block stopped.
pub(super) fn avoid_unexecuted(view: &View) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (f, body, block) in view.blocks() {
        let (executed, edges) = (view.executed(f, block), body[block].terminator.edges());
        let taken: Vec<usize> =
            (0..edges.len()).filter(|&index| view.executed(f, edges[index].block) > 0).collect();
        let is_invoke = matches!(body[block].terminator, Terminator::Invoke(..));
        if executed <= body[block].insts.len() && (executed > 0 || block == Block::ENTRY) {
            edits.push(edit(move |draft| {
                draft.body(f)[block].insts.truncate(executed);
                draft.body(f)[block].terminator = Terminator::Trap;
            }));
        } else if executed == 0 || taken.len() == edges.len() {
            continue;
        } else if is_invoke && taken == [1] {
            edits.push(end_block(f, edges[0].block, |_, _| Terminator::Trap));
        } else if taken.len() <= 1 {
            let index = taken.first().copied().unwrap_or(0);
            edits.push(edit(move |draft| take_edge(draft, f, block, index)));
        } else {
            edits.push(edit(move |draft| keep_cases(draft.body(f), block, |e| taken.contains(&e))));
        }
    }
    edits
}

/// Keeps the edges of a switch whose positions pass `keep`. The first becomes the default.
fn keep_cases(body: &mut Function, block: Block, keep: impl Fn(usize) -> bool) {
    if let Terminator::Switch { cases, edges, .. } = &mut body[block].terminator {
        let kept: Vec<usize> = (0..edges.len()).filter(|&index| keep(index)).collect();
        *cases = kept[1..].iter().map(|&index| cases[index - 1]).collect();
        *edges = kept.iter().map(|&index| edges[index].clone()).collect();
    }
}

fn end_block(f: Symbol, block: Block, ending: fn(&mut Draft, Symbol) -> Terminator) -> Edit {
    edit(move |draft| {
        draft.body(f)[block].insts.clear();
        draft.body(f)[block].terminator = ending(draft, f);
    })
}

fn take_edges(view: &View, choose: fn(usize) -> usize) -> Vec<Edit> {
    let choices =
        view.blocks().map(|(f, body, block)| (f, block, body[block].terminator.edges().len()));
    let take = |(f, block, count)| edit(move |draft| take_edge(draft, f, block, choose(count)));
    choices.filter(|&(.., count)| count > 1).map(take).collect()
}

pub(super) fn take_first_edges(view: &View) -> Vec<Edit> {
    take_edges(view, |_| 0)
}

pub(super) fn take_last_edges(view: &View) -> Vec<Edit> {
    take_edges(view, |count| count - 1)
}

/// Returns from the start of a block, or from its end.
pub(super) fn end_blocks(view: &View) -> Vec<Edit> {
    let early = view.blocks().map(|(f, _, block)| end_block(f, block, Draft::return_zeroes));
    let late = view.blocks().map(|(f, _, block)| {
        edit(move |draft| draft.body(f)[block].terminator = draft.return_zeroes(f))
    });
    early.chain(late).collect()
}

pub(super) fn drop_cases(view: &View) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (f, body, block) in view.blocks() {
        if let Terminator::Switch { cases, .. } = &body[block].terminator {
            let drop = |case| edit(move |draft| keep_cases(draft.body(f), block, |e| e != case));
            edits.extend((1..=cases.len()).map(drop));
        }
    }
    edits
}

/// Leads an edge past a block that only jumps on.
pub(super) fn skip_empty(view: &View) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (f, body, block) in view.blocks() {
        for (index, edge) in body[block].terminator.edges().iter().enumerate() {
            let skipped = &body[edge.block];
            let Terminator::Jump(onward) = &skipped.terminator else { continue };
            if skipped.insts.is_empty() && skipped.params.len() == edge.args.len() {
                let passed = |&value| {
                    let position = skipped.params.iter().position(|&param| param == value);
                    position.map_or(value, |position| edge.args[position])
                };
                let edge =
                    Edge { block: onward.block, args: onward.args.iter().map(passed).collect() };
                edits.push(edit(move |d| {
                    d.body(f)[block].terminator.edges_mut()[index] = edge.clone()
                }));
            }
        }
    }
    edits
}
