//! Wrong calls and frames.

use super::Expansion;
use super::shapes::is_narrow;
use esper::ir::{Block, ConvertOp, Function, Op, Type, Value};

/// How many integer arguments the roomiest convention passes in registers.
const ARGUMENT_REGISTERS: usize = 8;

/// The slots that exist at this place, and their sizes. Only the entry's start is searched, so that
/// a function with many calls stays linear.
fn slots<'a>(at: &'a Expansion) -> impl Iterator<Item = (Value, u64)> + 'a {
    let entry = if at.block == Block::ENTRY { &at.earlier } else { &at[Block::ENTRY].insts };
    entry.iter().take(256).filter_map(|&inst| match at[inst] {
        Op::Slot(ty) => Some((inst, at.decls.types.size_of(ty))),
        _ => None,
    })
}

pub fn overwrite_second_result(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Call(call) = at[inst] else { return None };
    let [_, first, second, ..] = at[call].args[..] else { return None };
    let is_pair = matches!(at[first], Op::Call(_)) && at.results(first).eq([first, second]);
    (is_pair && at.ty(first) == at.ty(second)).then(|| {
        at.function[call].args[2] = first;
        Op::Call(call)
    })
}

pub fn overwrite_large_frame(at: &mut Expansion, inst: Value) -> Option<Op> {
    let call @ Op::Call(_) = at[inst] else { return None };
    let (slot, size) = slots(at).max_by_key(|&(_, size)| size)?;
    (slots(at).map(|(_, size)| size).sum::<u64>() > 4095).then(|| {
        let (junk, callee_frame) = (at.int(Type::I8, 0xa5), at.int(Type::I64, size.min(64)));
        at.add_with_results(Op::MemSet(slot, junk, callee_frame), &[]);
        call
    })
}

pub fn store_argument_wide(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Call(call) = at[inst] else { return None };
    let integers = at[call].args.iter().filter(|&&arg| !at.ty(arg).is_float());
    let &last = integers.skip(ARGUMENT_REGISTERS).last().filter(|&&arg| is_narrow(at.ty(arg)))?;
    let (slot, _) = slots(at).next()?;
    let sign = at.binary_with(esper::ir::BinaryOp::ShrS, last, u64::MAX);
    let byte = at.resize(sign, Type::I8, ConvertOp::Sext);
    at.add_with_results(Op::Store(slot, byte), &[]);
    Some(Op::Call(call))
}

pub fn trust_result_extension(function: &Function, inst: Value) -> Option<Op> {
    let Op::Convert(ConvertOp::Zext, result) = function[inst] else { return None };
    let is_only_result =
        matches!(function[result], Op::Call(_)) && function.results(result).len() == 1;
    (is_only_result && is_narrow(function.ty(result)))
        .then_some(Op::Convert(ConvertOp::Sext, result))
}
