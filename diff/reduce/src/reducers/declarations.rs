//! Edits of names, places, globals and types.

use crate::draft::{Draft, Edit, edit};
use crate::view::View;
use esper_ir::{Init, Linkage, Loc, Op, Symbol, Terminator, Type, Value, eval};

/// `$f`, `$f1` and so on for functions; `$g`, `$g1` for globals.
pub(crate) fn tidy_name(is_function: bool, number: u32) -> String {
    let letter = if is_function { 'f' } else { 'g' };
    if number == 0 { letter.into() } else { format!("{letter}{number}") }
}

/// A name or a place can be what breaks a back end, so dropping them is tested like any edit.
pub(super) fn tidy(view: &View) -> Vec<Edit> {
    let mut edits = vec![edit(forget_places), edit(|draft| draft.drops_type_names = true)];
    edits.extend(view.functions().map(|(f, _)| edit(move |draft| draft.body(f).clear_names())));
    let symbols = view.program.unit.decls.symbols().iter().rev();
    for (symbol, _) in symbols.filter(|(_, decl)| decl.linkage != Linkage::Extern) {
        edits.push(edit(move |draft| {
            let decls = &mut draft.program.unit.decls;
            let is_function = decls[symbol].is_function();
            (0..).find(|&number| decls.rename(symbol, &tidy_name(is_function, number)).is_ok());
            if decls[symbol].linkage == Linkage::Weak {
                decls[symbol].linkage = Linkage::Export;
            }
        }));
    }
    edits
}

fn forget_places(draft: &mut Draft) {
    let unit = &mut draft.program.unit;
    unit.decls.sources.clear();
    unit.decls.symbols().keys().for_each(|symbol| unit.decls[symbol].loc = Loc::NONE);
    for (_, body) in unit.functions_mut().1 {
        body.insts().collect::<Vec<_>>().into_iter().for_each(|inst| body.set_loc(inst, Loc::NONE));
        body.blocks.values_mut().for_each(|block| block.terminator_loc = Loc::NONE);
    }
}

fn change_global(symbol: Symbol, change: impl Fn(&mut esper_ir::Global) + 'static) -> Edit {
    edit(move |draft| draft.program.unit.decls[symbol].global_mut().into_iter().for_each(&change))
}

/// Zeroes an initialiser, or one item of it.
pub(super) fn simplify_globals(view: &View) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (symbol, global) in view.program.unit.decls.globals() {
        if global.init != Init::Zero {
            edits.push(change_global(symbol, |global| global.init = Init::Zero));
        }
        let Init::List(items) = &global.init else { continue };
        for index in (0..items.len()).filter(|&index| items[index] != Init::Zero) {
            edits.push(change_global(symbol, move |global| {
                if let Init::List(items) = &mut global.init {
                    items[index] = Init::Zero;
                }
            }));
        }
    }
    edits
}

/// Gives a global, slot, `sizeof` or `index` the type of its first field or element.
pub(super) fn shrink_objects(view: &View) -> Vec<Edit> {
    let decls = &view.program.unit.decls;
    let mut edits = Vec::new();
    for (symbol, global) in decls.globals() {
        let Some(&part) = decls.types[global.ty].parts().first() else { continue };
        let init = match &global.init {
            Init::List(items) => items[0].clone(),
            Init::Bytes(bytes) => Init::Scalar(bytes[0].into()),
            _ => Init::Zero,
        };
        edits.push(change_global(symbol, move |global| {
            (global.ty, global.init) = (part, init.clone())
        }));
    }
    for (f, body, inst) in view.insts() {
        let mut op = body[inst];
        if let Op::Slot(ty) | Op::SizeOf(ty) | Op::Index(ty, ..) = &mut op
            && let Some(&part) = decls.types[*ty].parts().first()
        {
            *ty = part;
            edits.push(edit(move |draft| draft.body(f)[inst] = op));
        }
    }
    edits
}

/// Changes every value of one type to `i32` or `f64`.
pub(super) fn use_usual_types(_: &View) -> Vec<Edit> {
    let changes = [(Type::I64, Type::I32), (Type::I16, Type::I32), (Type::F32, Type::F64)];
    changes.into_iter().map(|(from, to)| edit(move |draft| retype(draft, from, to))).collect()
}

fn retype(draft: &mut Draft, from: Type, to: Type) {
    let convert = |bits: u64| match from.is_float() {
        true => eval::from_f64(to, eval::to_f64(from, bits)),
        false => from.signed(bits) as u64 & to.mask(),
    };
    let unit = &draft.program.unit;
    for run in &mut draft.program.runs {
        let args = run.args.iter_mut().zip(&unit.decls.signature(run.entry).params);
        args.filter(|&(_, &ty)| ty == from).for_each(|(bits, _)| *bits = convert(*bits));
    }
    for f in unit.functions().map(|(f, _)| f).collect::<Vec<_>>() {
        draft.change_signature(f, |signature| {
            let types = signature.params.iter_mut().chain(&mut signature.results);
            types.filter(|ty| **ty == from).for_each(|ty| *ty = to);
        });
        let body = draft.body(f);
        for block in body.blocks.keys() {
            if let Terminator::Switch { value, .. } = body[block].terminator
                && body.ty(value) == from
                && let Terminator::Switch { cases, .. } = &mut body[block].terminator
            {
                cases.iter_mut().for_each(|case| *case = convert(*case));
            }
        }
        for value in (0..body.value_count() as u32).map(Value::from_u32) {
            if body.result_type(value) == Some(from) {
                body.set_type(value, to);
                body[value] =
                    body.constant(value).map_or(body[value], |bits| Op::Const(convert(bits)));
            }
        }
    }
}
