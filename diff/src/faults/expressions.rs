//! Wrong rewrites of computations.

use super::Expansion;
use super::shapes::{either_order, operands, use_counts, with_constant};
use esper::ir::BinaryOp::*;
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

pub fn fold_overflow_to_zero(function: &Function, inst: Value) -> Option<Op> {
    let (a, divisor) = with_constant(function, inst, DivS)?;
    let ty = function.ty(inst);
    (function.constant(a)? == ty.sign_bit() && divisor == ty.mask()).then_some(Op::Const(0))
}

/// It would be right if the select tested the sign of the remainder itself.
pub fn mask_selected_remainder(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Select(condition, more, rest) = at[inst] else { return None };
    let Op::Compare(CompareOp::LtS, _, zero) = at[condition] else { return None };
    let (x, divisor) = operands(at, rest, RemS)?;
    let is_power = at.constant(divisor).is_some_and(u64::is_power_of_two)
        || operands(at, divisor, Shl).is_some_and(|(one, _)| at.constant(one) == Some(1));
    let is_sum = either_order(at, more, Add).any(|pair| pair == (rest, divisor));
    (is_power && is_sum && at.constant(zero)? == 0)
        .then(|| Op::Binary(And, x, at.binary_with(Sub, divisor, 1)))
}

pub fn push_sum_into_select(at: &mut Expansion, inst: Value) -> Option<Op> {
    let (truth, a, b) = either_order(at, inst, Add).find_map(|(one, chosen)| {
        let Op::Convert(ConvertOp::Zext, truth) = at[one] else { return None };
        let Op::Select(condition, a, b) = at[chosen] else { return None };
        (condition == truth && matches!(at[truth], Op::Compare(..))).then_some((truth, a, b))
    })?;
    Some(Op::Select(truth, at.binary_with(Sub, a, 1), b))
}

pub fn merge_unmasked_shift(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Binary(op @ (Add | Sub | And | Or | Xor), a, shifted) = at[inst] else { return None };
    let ((_, count), ty) = (with_constant(at, shifted, Shl)?, at.ty(inst));
    (ty.bits() >= 32 && count >= ty.bits().into()).then(|| Op::Binary(op, a, at.int(ty, 0)))
}

pub fn assume_selected_sum_grows(function: &Function, inst: Value) -> Option<Op> {
    let (Op::Compare(CompareOp::GtS, chosen, x) | Op::Compare(CompareOp::LtS, x, chosen)) =
        function[inst]
    else {
        return None;
    };
    let Op::Select(_, a, b) = function[chosen] else { return None };
    let mut sums = [a, b].into_iter().filter_map(|arm| with_constant(function, arm, Add));
    sums.any(|(from, step)| from == x && function.ty(x).signed(step) > 0).then_some(Op::Const(1))
}

pub fn order_nan_lowest(at: &mut Expansion, inst: Value) -> Option<Op> {
    let opposite = match at[inst] {
        Op::Compare(CompareOp::Flt, a, b) => at.compare(CompareOp::Fge, a, b),
        Op::Compare(CompareOp::Fle, a, b) => at.compare(CompareOp::Fgt, a, b),
        _ => return None,
    };
    Some(Op::Binary(Xor, opposite, at.int(Type::I8, 1)))
}

pub fn rotate_by_two_shifts(at: &mut Expansion, inst: Value) -> Option<Op> {
    let op @ Op::Binary(Rotl | Rotr, _, count) = at[inst] else { return None };
    (at.ty(inst) == Type::I64 && at.constant(count).is_none()).then(|| {
        Op::Select(at.binary_with(And, count, 63), at.add(op, Type::I64), at.int(Type::I64, 0))
    })
}
