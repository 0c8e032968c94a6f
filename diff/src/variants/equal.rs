//! Other ways to compute the same value.

use super::{Dice, each_inst};
use crate::faults::Expansion;
use esper::ir::BinaryOp::*;
use esper::ir::ConvertOp::{Bitcast, Sext, Trunc, Zext};
use esper::ir::UnaryOp::{Bswap, Neg, Not};
use esper::ir::{Block, CompareOp, Global, Init, Linkage, Op, Type, Unit, Value};
use fastrand::Rng;

/// So that frames, and with them the depth that a run can reach, stay about the same.
const MOST_SLOTS: usize = 8;

pub fn swap_operands(at: &mut Expansion, inst: Value, _: &mut Rng) -> Option<Op> {
    match at[inst] {
        Op::Binary(op, a, b) if op.is_commutative() => Some(Op::Binary(op, b, a)),
        Op::Overflow(op, a, b) if op.is_commutative() => Some(Op::Overflow(op, b, a)),
        Op::Compare(op, a, b) => Some(Op::Compare(op.swapped(), b, a)),
        _ => None,
    }
}

pub fn respell(at: &mut Expansion, inst: Value, _: &mut Rng) -> Option<Op> {
    let ty = at.result_type(inst)?;
    Some(match at[inst] {
        Op::Unary(Neg, a) => Op::Binary(Sub, at.int(ty, 0), a),
        Op::Unary(Not, a) => Op::Binary(Xor, a, at.int(ty, u64::MAX)),
        Op::Binary(Or, a, b) => {
            let [a, b] = [a, b].map(|operand| at.add(Op::Unary(Not, operand), ty));
            Op::Unary(Not, at.binary(And, a, b))
        }
        Op::Binary(Rotl, a, count) => Op::Binary(Rotr, a, at.add(Op::Unary(Neg, count), ty)),
        Op::Binary(op @ (RemS | RemU), a, b) if at.constant(b)? != ty.mask() => {
            let quotient = at.binary(if op == RemS { DivS } else { DivU }, a, b);
            Op::Binary(Sub, a, at.binary(Mul, quotient, b))
        }
        Op::Convert(Zext, a) => {
            Op::Binary(And, at.resize(a, ty, Sext), at.int(ty, at.ty(a).mask()))
        }
        Op::Compare(op, a, b) => Op::Binary(Xor, at.compare(op.negated()?, a, b), at.int(ty, 1)),
        Op::Select(condition, a, b) => {
            Op::Select(at.compare_with(CompareOp::Eq, condition, 0), b, a)
        }
        _ => return None,
    })
}

/// Sends a result through an operation and its inverse. One that may be uninitialised, or an
/// address, is left alone: computing with it could make the run undefined.
pub fn undo_and_redo(at: &mut Expansion, inst: Value, rng: &mut Rng) -> Option<Op> {
    let op = at[inst];
    let is_plain = matches!(op, Op::Unary(..) | Op::Compare(..))
        || matches!(op, Op::Binary(op, ..) if !matches!(op, Add | Sub));
    let ty = at.result_type(inst).filter(|ty| is_plain && ty.is_int())?;
    let value = at.add(op, ty);
    let key = rng.u64(..) >> rng.u8(..64);
    Some(match rng.u8(..5) {
        choice @ 0..3 => {
            let (there, back) = [(Add, Sub), (Xor, Xor), (Rotl, Rotr)][usize::from(choice)];
            Op::Binary(back, at.binary_with(there, value, key), at.int(ty, key))
        }
        3 if ty != Type::I64 => Op::Convert(Trunc, at.resize(value, Type::I64, Sext)),
        _ => {
            let op = [Neg, Not, Bswap][rng.usize(..3)];
            Op::Unary(op, at.add(Op::Unary(op, value), ty))
        }
    })
}

/// Computes constants from a weak global, whose contents no compiler may assume.
pub fn hide_constants(unit: &mut Unit, dice: &mut Dice) {
    let key = dice.rng.u64(..);
    let global = Global { ty: Type::I64.into(), is_const: false, init: Init::Scalar(key) };
    let name = unit.decls.unused_name("variant.key");
    let symbol = unit.decls.declare_global(&name, Linkage::Weak, global).expect("the name is free");
    each_inst(unit, dice, |at, inst, _| {
        let (bits, ty) = (at.constant(inst)?, Some(at.ty(inst)).filter(|&ty| ty != Type::Ptr)?);
        let address = at.add(Op::Addr(symbol), Type::Ptr);
        let loaded = at.add(Op::Load(address), ty.as_int());
        let hidden = Op::Binary(Xor, loaded, at.int(ty.as_int(), bits ^ key));
        Some(if ty.is_float() { Op::Convert(Bitcast, at.add(hidden, ty.as_int())) } else { hidden })
    });
}

/// Stores results and loads them again. Those of one type share a few slots.
pub fn through_slots(unit: &mut Unit, dice: &mut Dice) {
    let (decls, functions) = unit.functions_mut();
    for (_, function) in functions {
        let mut slots: Vec<(Type, Value)> = Vec::new();
        Expansion::new(decls, function).each_inst(|at, inst| {
            let is_movable = !matches!(at[inst], Op::Slot(_) | Op::Call(_) | Op::Overflow(..));
            let ty = at.result_type(inst).filter(|_| is_movable && dice.takes())?;
            if slots.len() < MOST_SLOTS {
                slots.push((ty, at.function.create(Op::Slot(ty.into()), &[Type::Ptr])));
            }
            let &(_, slot) = slots.iter().rfind(|slot| slot.0 == ty)?;
            let value = at.add(at[inst], ty);
            at.add_with_results(Op::Store(slot, value), &[]);
            Some(Op::Load(slot))
        });
        function[Block::ENTRY].insts.splice(..0, slots.into_iter().map(|slot| slot.1));
    }
}
