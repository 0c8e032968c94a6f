//! Wrong uses of a machine's condition flags.

use super::Expansion;
use super::shapes::{is_variable_shift, operands};
use esper::ir::BinaryOp::{Add, Xor};
use esper::ir::{CompareOp, Op, OverflowOp, Terminator, Type, Value};

/// What `condition` gives if an instruction since its comparison has set the flags from a value.
pub fn on_later_flags(
    at: &mut Expansion,
    condition: Value,
    sets_flags: fn(&Expansion, Value) -> Option<Value>,
) -> Option<Value> {
    let Op::Compare(op, a, _) = at[condition] else { return None };
    let last = at.since(condition)?.iter().rev().find_map(|&inst| sets_flags(at, inst))?;
    at.ty(a).is_int().then(|| at.compare_with(op, last, 0))
}

pub fn select_on_flags_of_shift(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Select(condition, a, b) = at[inst] else { return None };
    let flags =
        on_later_flags(at, condition, |at, inst| is_variable_shift(at, inst).then_some(inst));
    Some(Op::Select(flags?, a, b))
}

pub fn branch_on_true_sign(at: &mut Expansion, ending: &mut Terminator) -> Option<()> {
    let Terminator::Branch(condition, _) = ending else { return None };
    let Op::Compare(CompareOp::LtS | CompareOp::GeS, sum, zero) = at[*condition] else {
        return None;
    };
    let (a, b) = operands(at, sum, Add)?;
    let ty = Some(at.ty(sum)).filter(|ty| ty.bits() >= 32 && at.constant(zero) == Some(0))?;
    let checked = at.add_with_results(Op::Overflow(OverflowOp::AddS, a, b), &[ty, Type::I8]);
    let overflow = at.results(checked).last()?;
    *condition = at.binary(Xor, *condition, overflow);
    Some(())
}
