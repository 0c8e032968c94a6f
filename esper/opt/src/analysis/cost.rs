//! What an instruction costs in machine code, as far as the passes care.

use esper_ir::{BinaryOp, ConvertOp, Function, Op};

/// A number or an address that needs no register: back ends make it again where it is used.
#[inline]
pub fn is_immediate(op: Op) -> bool {
    matches!(op, Op::Const(_) | Op::Addr(_) | Op::SizeOf(_))
}

/// Whether an instruction mostly becomes part of its user, as an address mode or a condition does.
/// To hold its result in a register for long costs more than to compute it again.
#[inline]
pub fn is_absorbed(function: &Function, op: Op) -> bool {
    use ConvertOp::{Itop, Ptoi, Trunc, Zext};
    match op {
        Op::Copy(_) | Op::Field(..) | Op::Index(..) | Op::Compare(..) => true,
        Op::Convert(op, _) => matches!(op, Zext | Trunc | Ptoi | Itop),
        Op::Binary(BinaryOp::Add, _, addend) => function.constant(addend).is_some(),
        _ => false,
    }
}

/// Whether it calls a function, the runtime's included.
#[inline]
pub fn is_call(op: Op) -> bool {
    matches!(op, Op::Call(_) | Op::Halloc(_) | Op::Free(_) | Op::Catch(_))
}
