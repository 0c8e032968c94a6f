//! Edits of runs, calls and results.

use crate::compact::copy_blocks;
use crate::draft::{Draft, Edit, edit};
use crate::view::View;
use esper_gen::Run;
use esper_ir::{Block, Callee, Edge, Function, Linkage, Op, Symbol, Terminator, Type, Value};

/// One run stays, so that the result can be a test case, unless none is comparable.
pub(super) fn drop_runs(view: &View) -> Vec<Edit> {
    let least = usize::from(view.history().has_good_run);
    let drop = |index| {
        edit(move |draft| {
            if draft.program.runs.len() > least {
                draft.program.runs.remove(index);
            }
        })
    };
    (0..view.program.runs.len()).map(drop).collect()
}

/// Makes `f`, with the first arguments that it got, the only run.
pub(super) fn enter(
    view: &View,
    f: Symbol,
    body: &Function,
) -> Option<impl Fn(&mut Draft) + use<>> {
    let arg = |&param: &Value| (body.ty(param) != Type::Ptr).then(|| view.stand_in(f, body, param));
    let args: Vec<u64> = body.params().iter().map(arg).collect::<Option<_>>()?;
    Some(move |draft: &mut Draft| {
        draft.program.unit.decls[f].linkage = Linkage::Export;
        draft.program.runs = vec![Run { entry: f, args: args.clone() }];
    })
}

pub(super) fn enter_directly(view: &View) -> Vec<Edit> {
    let returns_pointer = |f| view.program.unit.decls.signature(f).results.contains(&Type::Ptr);
    let inner = view.functions().filter(|&(f, _)| !view.is_entry(f) && !returns_pointer(f));
    let replace_entry = |(f, body)| {
        let enter = enter(view, f, body)?;
        Some(edit(move |draft| {
            for run in std::mem::take(&mut draft.program.runs) {
                let mut is_used = false;
                draft.program.unit.each_reference(f, |used| is_used |= used == run.entry);
                if !is_used {
                    draft.drop_symbol(run.entry);
                }
            }
            enter(draft);
        }))
    };
    inner.filter_map(replace_entry).collect()
}

pub(super) fn drop_results(view: &View) -> Vec<Edit> {
    let addressed = view.program.unit.addressed_symbols();
    let mut edits = Vec::new();
    for (f, _) in view.functions().filter(|&(f, _)| !addressed.contains(f)) {
        let count = view.program.unit.decls.signature(f).results.len();
        edits.extend((0..count).map(|index| edit(move |draft| drop_result(draft, f, index))));
    }
    edits
}

fn drop_result(draft: &mut Draft, f: Symbol, index: usize) {
    draft.change_signature(f, |signature| _ = signature.results.remove(index));
    for block in draft.body(f).blocks.values_mut() {
        if let Terminator::Return(values) = &mut block.terminator {
            values.remove(index);
        }
    }
    let types = draft.program.unit.decls.signature(f).results.clone();
    for (caller, call) in draft.calls_of(f) {
        let body = draft.body(caller);
        let invoke = body.blocks.values().find_map(|block| match &block.terminator {
            Terminator::Invoke(invoked, [next, _]) if *invoked == call => Some(next.block),
            _ => None,
        });
        let Some(old) = body.insts().find(|&inst| body[inst] == Op::Call(call)) else {
            if let Some(next) = invoke.filter(|&next| index < body[next].params.len()) {
                let param = body[next].params.remove(index);
                draft.set_constant(caller, param, 0);
            }
            continue;
        };
        let new = body.create(Op::Call(call), &types);
        let mut results: Vec<Value> = body.results(old).collect();
        let kept = body.results(new);
        let insts = body.blocks.values_mut().flat_map(|block| &mut block.insts);
        insts.filter(|inst| **inst == old).for_each(|inst| *inst = new);
        draft.set_constant(caller, results.remove(index), 0);
        results.into_iter().zip(kept).for_each(|(old, new)| draft.replace(caller, old, new));
    }
}

/// Calls a function of the same signature by name, in place of a pointer.
pub(super) fn call_directly(view: &View) -> Vec<Edit> {
    let (addressed, decls) = (view.program.unit.addressed_symbols(), &view.program.unit.decls);
    let mut edits = Vec::new();
    for target in decls.symbols().keys().filter(|&symbol| addressed.contains(symbol)) {
        for (f, body) in view.functions() {
            for call in body.placed_calls() {
                if let Callee::Indirect(signature, _) = body[call].callee
                    && decls.sig_ref(target.into()) == Some(signature)
                {
                    edits.push(edit(move |draft| draft.body(f)[call].callee = target.into()));
                }
            }
        }
    }
    edits
}

pub(super) fn inline(view: &View) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (f, body, block) in view.blocks() {
        for (position, &inst) in body[block].insts.iter().enumerate() {
            if let Op::Call(call) = body[inst]
                && let Callee::Direct(callee) = body[call].callee
                && callee != f
                && view.program.unit.body(callee).is_some()
            {
                let args = body[call].args.clone();
                edits.push(edit(move |draft| {
                    inline_call(draft, (f, block, position), callee, &args)
                }));
            }
        }
    }
    edits
}

fn inline_call(draft: &mut Draft, place: (Symbol, Block, usize), callee: Symbol, args: &[Value]) {
    let (f, block, position) = place;
    let callee = draft.body(callee).clone();
    let body = draft.body(f);
    let results = body.results(body[block].insts[position]);
    let start = copy_blocks(&callee, body).expect("the callee is valid");
    let rest = body.add_block(&results.clone().map(|result| body.ty(result)).collect::<Vec<_>>());
    for data in body.blocks.values_mut().skip(start.as_u32() as usize) {
        if let Terminator::Return(values) = &data.terminator {
            data.terminator = Terminator::Jump(Edge::new(rest, values));
        }
    }
    let jump = Terminator::Jump(Edge::new(start, args));
    body[rest].insts = body[block].insts.drain(position..).skip(1).collect();
    body[rest].terminator = std::mem::replace(&mut body[block].terminator, jump);
    let is_slot = |&inst: &Value| matches!(body[inst], Op::Slot(_));
    let hoisted =
        [start, rest].map(|block| (block, body[block].insts.iter().copied().partition(is_slot)));
    for (block, (slots, others)) in hoisted {
        let slots: Vec<Value> = slots;
        body[Block::ENTRY].insts.splice(..0, slots);
        body[block].insts = others;
    }
    let params = body[rest].params.clone();
    results.zip(params).for_each(|(result, param)| draft.replace(f, result, param));
}
