//! How much there is to read in a program. Every accepted step lowers it, so reduction ends.

use crate::reducers::tidy_name;
use esper_gen::Program;
use esper_ir::{CallRef, Callee, Decl, Function, Init, Linkage, Op, Terminator, Type, Value, eval};

pub(crate) fn weight(program: &Program) -> usize {
    let decls = &program.unit.decls;
    let mut total = decls.sources.len();
    for (ty, def) in decls.types.iter() {
        total += 2 * def.parts().len() + usize::from(decls.types.name(ty).is_some());
    }
    for (symbol, decl) in decls.symbols() {
        total += 64 + name_weight(decl) + usize::from(decl.linkage == Linkage::Weak);
        total += decl.global().map_or(0, |global| init_weight(&global.init));
        total += program.unit.body(symbol).map_or(0, body_weight);
    }
    for run in &program.runs {
        let args = run.args.iter().zip(&decls.signature(run.entry).params);
        total += 32 + args.map(|(&bits, &ty)| bits_weight(ty, bits)).sum::<usize>();
    }
    total
}

fn name_weight(decl: &Decl) -> usize {
    let number = decl.name()[1..].parse().unwrap_or(0);
    if decl.name() == tidy_name(decl.is_function(), number) { number.min(15) as usize } else { 16 }
}

fn init_weight(init: &Init) -> usize {
    match init {
        Init::Zero => 0,
        Init::Scalar(_) | Init::Address(..) => 2,
        Init::List(items) => 1 + items.iter().map(init_weight).sum::<usize>(),
        Init::Bytes(bytes) => 1 + bytes.len(),
    }
}

/// From 0 to 9: zero, one, minus one, then by the length of the number.
fn bits_weight(ty: Type, bits: u64) -> usize {
    let number = if ty.is_float() { eval::to_f64(ty, bits) } else { ty.signed(bits) as f64 };
    match number {
        _ if bits == 0 => 0,
        1.0 => 1,
        -1.0 => 2,
        _ if number.fract() != 0.0 || number == 0.0 => 9,
        _ => 3 + ((number.abs() as u64).ilog2() as usize / 4).min(6),
    }
}

fn body_weight(body: &Function) -> usize {
    let value_weight = |value: Value| {
        let is_usual = matches!(body.ty(value), Type::I8 | Type::I32 | Type::F64 | Type::Ptr);
        2 + usize::from(!is_usual) + usize::from(body.value_name(value).is_some())
    };
    let call_weight = |call: CallRef| {
        let is_indirect = matches!(body[call].callee, Callee::Indirect(..));
        40 + body[call].args.len() + usize::from(is_indirect)
    };
    let mut total = 0;
    for (block, data) in &body.blocks {
        total += usize::from(body.block_name(block).is_some());
        total += data.params.iter().map(|&param| 2 + value_weight(param)).sum::<usize>();
        for &inst in &data.insts {
            total += body.results(inst).map(value_weight).sum::<usize>();
            total += usize::from(body.loc(inst).is_known());
            total += match body[inst] {
                Op::Const(bits) => 16 + bits_weight(body.ty(inst), bits),
                Op::Call(call) => call_weight(call),
                _ => 32,
            };
        }
        total += data.terminator.edges().iter().map(|edge| 16 + edge.args.len()).sum::<usize>();
        total += match data.terminator {
            Terminator::Return(ref values) => 24 + values.len(),
            Terminator::Invoke(call, _) => 24 + call_weight(call),
            _ => 32,
        };
    }
    total
}
