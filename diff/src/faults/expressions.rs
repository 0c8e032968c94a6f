//! Wrong rewrites of computations.

use super::Expansion;
use esper::ir::BinaryOp::*;
use esper::ir::entity::SecondaryMap;
use esper::ir::{CompareOp, ConvertOp, Function, Op, Type, UnaryOp, Value, eval};
use std::hash::{BuildHasher, RandomState};

pub fn is_bitrev(function: &Function, inst: Value) -> bool {
    matches!(function[inst], Op::Unary(UnaryOp::Bitrev, _))
}

pub fn is_hashed_lower(one: Value, other: Value) -> bool {
    let key = RandomState::new();
    key.hash_one(one) < key.hash_one(other)
}

pub fn fold_compare_unsigned(function: &Function, inst: Value) -> Option<Op> {
    let Op::Compare(op, a, b) = function[inst] else { return None };
    let (x, y) = (function.constant(a)?, function.constant(b)?);
    let is_signed = matches!(op, CompareOp::LtS | CompareOp::LeS | CompareOp::GtS | CompareOp::GeS);
    (is_signed && function.ty(a) == Type::I32)
        .then(|| Op::Const(eval::compare(op, Type::I64, x, y).into()))
}

pub fn fold_with_upper_bits(function: &Function, inst: Value) -> Option<Op> {
    let Op::Binary(op @ (DivU | RemU | ShrU), a, b) = function[inst] else { return None };
    let (x, y) = (function.constant(a)?, function.constant(b)?);
    let y = if op == ShrU { y % 32 } else { y };
    let wide = eval::binary(op, Type::I64, Type::I32.signed(x) as u64, y)?;
    (function.ty(inst) == Type::I32).then_some(Op::Const(wide & Type::I32.mask()))
}

pub fn fold_negation_wide(function: &Function, inst: Value) -> Option<Op> {
    let Op::Convert(ConvertOp::Sext, negated) = function[inst] else { return None };
    let Op::Unary(UnaryOp::Neg, a) = function[negated] else { return None };
    Some(Op::Const(-function.ty(a).signed(function.constant(a)?) as u64 & function.ty(inst).mask()))
}

pub fn collapse_widened_product(function: &Function, inst: Value) -> Option<Op> {
    let Op::Convert(ConvertOp::Trunc, product) = function[inst] else { return None };
    let Op::Binary(Mul, wide, _) = function[product] else { return None };
    let Op::Convert(ConvertOp::Zext, narrow) = function[wide] else { return None };
    (function.ty(narrow) == function.ty(inst)).then_some(Op::Copy(narrow))
}

pub fn narrow_shift_count(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Binary(ShrU, wide, count) = at.function[inst] else { return None };
    let Op::Convert(ConvertOp::Zext, narrow) = at.function[wide] else { return None };
    let count = at.function.constant(count).filter(|_| at.function.ty(narrow) == Type::I32)?;
    Some(Op::Binary(ShrU, wide, at.add(Op::Const(count % 32), Type::I64)))
}

pub fn ceil_to_plain_zero(at: &mut Expansion, inst: Value) -> Option<Op> {
    let op @ Op::Unary(UnaryOp::Fceil, _) = at.function[inst] else { return None };
    let ty = at.function.ty(inst);
    Some(Op::Binary(Fadd, at.add(op, ty), at.add(Op::Const(0), ty)))
}

pub fn divide_by_shifting(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Binary(DivS, a, b) = at.function[inst] else { return None };
    let (ty, divisor) = (at.function.ty(inst), at.function.constant(b)?);
    (divisor.is_power_of_two() && divisor < ty.sign_bit())
        .then(|| Op::Binary(ShrS, a, at.add(Op::Const(divisor.ilog2().into()), ty)))
}

pub fn negate_lowest_quotient(at: &mut Expansion, inst: Value) -> Option<Op> {
    let op @ Op::Binary(DivS, _, b) = at.function[inst] else { return None };
    (at.function.constant(b)? == Type::I64.sign_bit())
        .then(|| Op::Unary(UnaryOp::Neg, at.add(op, Type::I64)))
}

fn use_counts(function: &Function) -> SecondaryMap<Value, u32> {
    let mut uses = SecondaryMap::new();
    function.each_use(|value| uses[value] += 1);
    uses
}

/// Makes a zero of each instruction that `pick` gives for some instruction.
fn zero_each(function: &mut Function, pick: impl Fn(&Function, Value) -> Option<Value>) -> bool {
    let picked: Vec<Value> = function.insts().filter_map(|inst| pick(function, inst)).collect();
    picked.iter().for_each(|&inst| function[inst] = Op::Const(0));
    !picked.is_empty()
}

pub fn drop_division_times_zero(function: &mut Function) -> bool {
    let uses = use_counts(function);
    zero_each(function, |function, inst| {
        let Op::Binary(Mul, quotient, zero) = function[inst] else { return None };
        let is_division = matches!(function[quotient], Op::Binary(op, ..) if op.can_trap());
        (is_division && uses[quotient] == 1 && function.constant(zero)? == 0).then_some(quotient)
    })
}

pub fn drop_unused_overflow(function: &mut Function) -> bool {
    let uses = use_counts(function);
    zero_each(function, |function, inst| {
        let Op::Binary(DivS, _, b) = function[inst] else { return None };
        (uses[inst] == 0 && function.constant(b)? == function.ty(b).mask()).then_some(inst)
    })
}

/// It is right, but quadratic.
pub fn replace_copies_one_by_one(function: &mut Function) -> bool {
    let mut has_changed = false;
    for inst in function.insts().collect::<Vec<_>>() {
        if let Op::Copy(original) = function[inst] {
            function.map_uses(|value| if value == inst { original } else { value });
            has_changed = true;
        }
    }
    has_changed
}
