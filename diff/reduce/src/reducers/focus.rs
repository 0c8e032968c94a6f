//! Edits that find the first wrong value and show it directly, so that all else can go.

use super::Narrowing;
use super::functions::enter;
use crate::draft::{Draft, Edit, edit};
use crate::view::View;
use esper_gen::Run;
use esper_ir::entity::SecondaryMap;
use esper_ir::{
    Block, Call, Callee, ConvertOp, Function, Linkage, Op, Signature, Symbol, Terminator, Type,
    Value, abi,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many levels of operands an extracted expression has.
const EXPRESSION_DEPTH: u32 = 3;
/// How many different inputs of an expression become runs.
const EXPRESSION_RUNS: usize = 8;

/// Each probe costs as much as the program, so the first one has every value.
pub(super) const PRINTING: Narrowing = Narrowing { hide: silence, first: usize::MAX };
/// Each probe costs only as much as its expressions, and the likeliest come first.
pub(super) const EXTRACTING: Narrowing = Narrowing { hide: forget_runs, first: 4 };

/// Takes away what a run prints and returns.
fn silence(draft: &mut Draft) {
    let decls = &draft.program.unit.decls;
    let externs = decls.symbols().iter().filter(|(_, decl)| decl.linkage == Linkage::Extern);
    let externs: FxHashSet<Symbol> = externs.map(|(symbol, _)| symbol).collect();
    for (_, body) in draft.program.unit.functions_mut().1 {
        for inst in body.insts().collect::<Vec<_>>() {
            if let Op::Call(call) = body[inst]
                && matches!(body[call].callee, Callee::Direct(f) if externs.contains(&f))
                && body.result_type(inst).is_none()
            {
                body[inst] = Op::Nop;
            }
        }
    }
    let entries: FxHashSet<Symbol> = draft.program.runs.iter().map(|run| run.entry).collect();
    for f in entries {
        for block in draft.body(f).blocks.keys() {
            if let Terminator::Return(_) = draft.body(f)[block].terminator {
                draft.body(f)[block].terminator = draft.return_zeroes(f);
            }
        }
    }
}

/// The values that were computed and can always be compared, earliest first.
fn observable(view: &View) -> impl Iterator<Item = (Symbol, &Function, Value)> {
    view.computed().into_iter().filter(|&(f, body, value)| {
        let seen = view.seen(f, value);
        seen.time != 0 && !seen.is_ever_unknown && body.ty(value) != Type::Ptr
    })
}

pub(super) fn print_values(view: &View) -> Vec<Edit> {
    observable(view).map(|(f, _, value)| edit(move |draft| print(draft, f, value))).collect()
}

fn print(draft: &mut Draft, f: Symbol, value: Value) {
    let decls = &mut draft.program.unit.decls;
    let printer = decls.find(abi::PRINT_I64).unwrap_or_else(|| {
        let signature = Signature::new(&[Type::I64], &[]);
        decls
            .declare_function(abi::PRINT_I64, Linkage::Extern, signature)
            .expect("the name is free")
    });
    let (mut number, int) = (value, draft.body(f).ty(value).as_int());
    for (op, to) in [(ConvertOp::Bitcast, int), (ConvertOp::Zext, Type::I64)] {
        if draft.body(f).ty(number) != to {
            number = draft.body(f).create(Op::Convert(op, number), &[to]);
            draft.insert_after(f, value, number);
        }
    }
    let body = draft.body(f);
    let call = body.calls.push(Call { callee: printer.into(), args: [number][..].into() });
    let inst = body.create(Op::Call(call), &[]);
    draft.insert_after(f, value, inst);
}

/// Ends the run with a trap just after it prints, earliest first. That works at any depth of calls.
pub(super) fn stop_after_output(view: &View) -> Vec<Edit> {
    let mut places = Vec::new();
    for (f, body, block) in view.blocks() {
        let mut time = 0;
        for (position, &inst) in body[block].insts.iter().enumerate() {
            time = time.max(view.seen(f, inst).time);
            if view.calls_extern(body, inst) && position < view.executed(f, block) {
                body.each_operand(inst, |arg| time = time.max(view.seen(f, arg).time));
                places.push((time, f, block, position));
            }
        }
    }
    places.sort_unstable();
    let stop = |(_, f, block, position): (usize, _, _, usize)| {
        edit(move |draft| cut(draft.body(f), block, position + 1, Terminator::Trap))
    };
    places.into_iter().map(stop).collect()
}

fn cut(body: &mut Function, block: Block, length: usize, ending: Terminator) {
    body[block].insts.truncate(length);
    body[block].terminator = ending;
}

/// Makes a function return one value as soon as it has it, and makes that function the entry.
pub(super) fn return_early(view: &View) -> Vec<Edit> {
    let mut places = FxHashMap::default();
    for (f, body, block) in view.blocks() {
        places.extend(body[block].params.iter().map(|&param| ((f, param), (block, 0))));
        for (position, &inst) in body[block].insts.iter().enumerate() {
            places.extend(body.results(inst).map(|result| ((f, result), (block, position + 1))));
        }
    }
    let mut edits = Vec::new();
    for (f, body, value) in observable(view) {
        let Some(enter) = enter(view, f, body) else { continue };
        let (ty, (block, length)) = (body.ty(value), places[&(f, value)]);
        edits.push(edit(move |draft| {
            enter(draft);
            draft.change_signature(f, |signature| signature.results = [ty][..].into());
            let body = draft.body(f);
            let endings = body.blocks.values_mut().map(|block| &mut block.terminator);
            endings
                .filter(|e| matches!(e, Terminator::Return(_)))
                .for_each(|e| *e = Terminator::Trap);
            cut(body, block, length, Terminator::Return([value][..].into()));
        }));
    }
    edits
}

/// Leaves nothing but what the following edits add.
fn forget_runs(draft: &mut Draft) {
    draft.program.runs.clear();
    draft.program.unit.bodies.clear();
    draft.dropped_symbols.extend(draft.program.unit.decls.symbols().keys());
}

/// An expression as a function of its own.
struct Extract {
    function: Function,
    /// The values of the original that are its parameters.
    leaves: Vec<Value>,
    copies: FxHashMap<Value, Value>,
    inputs: Vec<Vec<u64>>,
}

fn is_arithmetic(body: &Function, value: Value) -> bool {
    let mut has_pointer = body.result_type(value) == Some(Type::Ptr);
    body.each_operand(value, |operand| has_pointer |= body.ty(operand) == Type::Ptr);
    use Op::*;
    !has_pointer
        && matches!(
            body[value],
            Unary(..)
                | Binary(..)
                | Compare(..)
                | Overflow(..)
                | Convert(..)
                | Select(..)
                | Copy(_)
        )
}

impl Extract {
    fn new(body: &Function, root: Value) -> Extract {
        let (function, copies) = (Function::new(&[]), FxHashMap::default());
        let mut extract = Extract { function, leaves: Vec::new(), copies, inputs: Vec::new() };
        let copy = extract.copy(body, root, EXPRESSION_DEPTH);
        let results = extract.function.results(copy).collect();
        extract.function[Block::ENTRY].terminator = Terminator::Return(results);
        extract
    }

    fn copy(&mut self, body: &Function, value: Value, depth: u32) -> Value {
        if let Some(&copy) = self.copies.get(&value) {
            return copy;
        }
        let copy = if body.constant(value).is_some() || depth > 0 && is_arithmetic(body, value) {
            body.each_operand(value, |operand| _ = self.copy(body, operand, depth - 1));
            let types: Vec<Type> = body.results(value).map(|result| body.ty(result)).collect();
            let copy = self.function.append(Block::ENTRY, body[value], &types);
            self.function.map_operands(copy, |operand| self.copies[&operand]);
            copy
        } else {
            self.leaves.push(value);
            self.function.add_param(Block::ENTRY, body.ty(value))
        };
        self.copies.insert(value, copy);
        copy
    }
}

/// What externs are given, before the conversions that [`print`] adds as well as after.
fn printed_values(view: &View) -> FxHashSet<(Symbol, Value)> {
    let mut printed = FxHashSet::default();
    for (f, body, inst) in view.insts().filter(|&(_, body, inst)| view.calls_extern(body, inst)) {
        let before =
            |&value: &Value| if let Op::Convert(_, from) = body[value] { Some(from) } else { None };
        body.each_operand(inst, |arg| {
            printed
                .extend(std::iter::successors(Some(arg), before).take(3).map(|value| (f, value)));
        });
    }
    printed
}

/// Makes a function of an arithmetic expression, and runs of the inputs that the VM saw it get.
pub(super) fn extract_expressions(view: &View) -> Vec<Edit> {
    let mut roots: Vec<_> =
        observable(view).filter(|&(_, body, v)| is_arithmetic(body, v)).collect();
    let printed = printed_values(view);
    roots.sort_by_key(|&(f, _, value)| !printed.contains(&(f, value)));
    let mut extracts: FxHashMap<_, _> =
        roots.iter().map(|&(f, body, value)| ((f, value), Extract::new(body, value))).collect();
    let mut current = SecondaryMap::<Symbol, SecondaryMap<Value, Option<u64>>>::new();
    for &(f, value, bits) in &view.history().log {
        current[f][value] = bits;
        if let Some(Extract { leaves, inputs, .. }) = extracts.get_mut(&(f, value))
            && inputs.len() < EXPRESSION_RUNS
            && let Some(input) = leaves.iter().map(|&leaf| current[f][leaf]).collect()
            && !inputs.contains(&input)
        {
            inputs.push(input);
        }
    }
    let add = |Extract { function, inputs, .. }| {
        edit(move |draft| {
            let types =
                |values: &[Value]| values.iter().map(|&v| function.ty(v)).collect::<Vec<_>>();
            let Terminator::Return(results) = &function[Block::ENTRY].terminator else { return };
            let signature = Signature::new(&types(function.params()), &types(results));
            let unit = &mut draft.program.unit;
            let name = unit.decls.unused_name("expression");
            let entry = unit.decls.declare_function(&name, Linkage::Export, signature);
            let entry = entry.expect("the name is free");
            unit.define(entry, function.clone());
            draft.program.runs.extend(inputs.iter().map(|args| Run { entry, args: args.clone() }));
        })
    };
    let in_order = roots.iter().filter_map(|&(f, _, value)| extracts.remove(&(f, value)));
    in_order.filter(|extract| !extract.inputs.is_empty()).map(add).collect()
}
