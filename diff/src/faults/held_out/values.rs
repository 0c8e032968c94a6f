//! Held-out rewrites of computations.

use crate::faults::Expansion;
use crate::faults::shapes::*;
use esper::ir::BinaryOp::*;
use esper::ir::CompareOp::{self, Eq, Feq, Flt, Fne, GeS, GeU, GtS, GtU, LeS, LeU, LtS, LtU, Ne};
use esper::ir::ConvertOp::{FtoiS, FtoiU, Sext, Zext};
use esper::ir::{Function, Op, Type, UnaryOp, Value};

/// Each ordering, signed and unsigned.
const ORDERINGS: [(CompareOp, CompareOp); 4] = [(LtS, LtU), (LeS, LeU), (GtS, GtU), (GeS, GeU)];

pub fn shorten_shift_chain(at: &mut Expansion, inst: Value) -> Option<Op> {
    let (sum, count) = with_constant(at, inst, ShrU)?;
    let (masked, addend) = with_constant(at, sum, Add)?;
    let (high, mask) = with_constant(at, masked, And)?;
    let (x, _) = with_constant(at, high, Shl).filter(|&(_, same)| same == count)?;
    let ty = at.ty(inst);
    (ty.bits() >= 32 && (1..ty.bits().into()).contains(&count)).then(|| {
        let low = at.binary_with(And, x, mask >> count | !(ty.mask() >> count));
        Op::Binary(Add, low, at.int(ty, addend >> count))
    })
}

pub fn test_divisibility(at: &mut Expansion, inst: Value) -> Option<Op> {
    let test @ Op::Compare(op @ (Eq | Ne), rest, zero) = at[inst] else { return None };
    let (x, divisor) = with_constant(at, rest, RemS)?;
    (divisor > 1 && divisor.is_power_of_two() && at.constant(zero)? == 0).then(|| {
        let is_lowest = at.compare_with(Eq, x, at.ty(x).sign_bit());
        Op::Select(is_lowest, at.int(Type::I8, (op == Ne).into()), at.add(test, Type::I8))
    })
}

pub fn select_on_unsigned_bytes(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Select(condition, yes, no) = at[inst] else { return None };
    let Op::Compare(Eq, wide, zero) = at[condition] else { return None };
    let Op::Convert(Zext, truth) = at[wide] else { return None };
    let Op::Compare(op, a, b) = at[truth] else { return None };
    let &(_, unsigned) = ORDERINGS.iter().find(|(signed, _)| *signed == op)?;
    (at.ty(a) == Type::I8 && at.constant(zero)? == 0)
        .then(|| Op::Select(at.compare(unsigned, a, b), no, yes))
}

pub fn compare_recast_byte(function: &Function, inst: Value) -> Option<Op> {
    let Op::Compare(op, shifted, bound) = function[inst] else { return None };
    let &(signed, _) = ORDERINGS.iter().find(|(_, unsigned)| *unsigned == op)?;
    let (half, _) = operands(function, shifted, ShrU)?;
    (matches!(function[half], Op::Convert(Sext, _)) && function.ty(half) == Type::I16)
        .then_some(Op::Compare(signed, shifted, bound))
}

pub fn lose_packed_flag(function: &Function, inst: Value) -> Option<Op> {
    either_order(function, inst, Or).find_map(|(field, high)| {
        with_constant(function, field, And)?;
        let (flag, _) = with_constant(function, high, Shl)?;
        let truth = if let Op::Convert(Zext, truth) = function[flag] { truth } else { flag };
        matches!(function[truth], Op::Compare(..)).then_some(Op::Copy(field))
    })
}

pub fn extend_excess_bits(at: &mut Expansion, inst: Value) -> Option<Op> {
    let extension @ Op::Convert(Sext | Zext, turned) = at[inst] else { return None };
    let (narrow, ty) = (at.ty(turned), at.ty(inst));
    let (x, count) = operands(at, turned, Rotl).filter(|_| is_narrow(narrow))?;
    let count = at.binary_with(And, count, (narrow.bits() - 1).into());
    let [x, count] = [x, count].map(|operand| at.resize(operand, ty, Zext));
    let shifted = at.binary(Shl, x, count);
    Some(Op::Binary(Or, at.add(extension, ty), at.binary_with(And, shifted, !narrow.mask())))
}

pub fn convert_as_signed(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Convert(FtoiU, x) = at[inst] else { return None };
    let ty = Some(at.ty(inst)).filter(|&ty| !is_narrow(ty))?;
    let is_negative = at.compare_with(Flt, x, 0);
    Some(Op::Select(is_negative, at.int(ty, 0), at.add(Op::Convert(FtoiS, x), ty)))
}

pub fn lose_sign_of_zero(function: &Function, inst: Value) -> Option<Op> {
    let (bits, ty) = (function.constant(inst)?, function.ty(inst));
    (ty.is_float() && bits == ty.sign_bit()).then_some(Op::Const(0))
}

pub fn assume_negation_fits(at: &mut Expansion, inst: Value) -> Option<Op> {
    let difference @ Op::Binary(Sub, y, chosen) = at[inst] else { return None };
    let Op::Select(_, a, b) = at[chosen] else { return None };
    let (_, x) = [(a, b), (b, a)].into_iter().find(|&(negated, x)| match at[negated] {
        Op::Unary(UnaryOp::Neg, of) => of == x,
        Op::Binary(Sub, zero, of) => of == x && at.constant(zero) == Some(0),
        _ => false,
    })?;
    let ty = at.ty(inst);
    Some(Op::Select(at.compare_with(Eq, x, ty.sign_bit()), y, at.add(difference, ty)))
}

pub fn overwrite_result_register(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Select(condition, a, b) = at[inst] else { return None };
    let Op::Compare(Feq | Fne, ..) = at[condition] else { return None };
    let mut before = at.earlier.iter().rev().take(WINDOW);
    let &result = before.find(|&&other| matches!(at[other], Op::Call(_)))?;
    let (_, other) = [(a, b), (b, a)].into_iter().find(|&(arm, _)| arm == result)?;
    at.ty(inst).is_int().then_some(Op::Copy(other))
}

pub fn copy_count_register(at: &mut Expansion, inst: Value) -> Option<Op> {
    if !is_variable_shift(at, inst) || at.ty(inst) != Type::I64 {
        return None;
    }
    let later = at[at.block].insts.iter().skip_while(|&&other| other != inst);
    let is_wanted_there = later.take(WINDOW).any(|&user| match at[user] {
        Op::Binary(Shl | ShrS | ShrU | Rotl | Rotr, _, count) => count == inst,
        Op::Call(call) => {
            at[call].args.iter().filter(|&&arg| !at.ty(arg).is_float()).nth(3) == Some(&inst)
        }
        _ => false,
    });
    is_wanted_there
        .then(|| Op::Binary(And, at.add(at[inst], Type::I64), at.int(Type::I64, Type::I32.mask())))
}
