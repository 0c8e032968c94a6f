//! Wrong code for `i8` and `i16`, which a machine keeps in wider registers.

use super::Expansion;
use super::shapes::{either_order, is_narrow, operands};
use esper::ir::BinaryOp::*;
use esper::ir::ConvertOp::{Sext, Trunc, Zext};
use esper::ir::{Op, Type, UnaryOp, Value};

pub fn count_in_32_bits(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Unary(UnaryOp::Clz, a) = at[inst] else { return None };
    is_narrow(at.ty(a)).then(|| {
        let wide = at.resize(a, Type::I32, Zext);
        Op::Convert(Trunc, at.add(Op::Unary(UnaryOp::Clz, wide), Type::I32))
    })
}

pub fn divide_two_bytes(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Binary(op @ (DivS | DivU | RemS | RemU), a, b) = at[inst] else { return None };
    let Op::Convert(Trunc, wide) = at[a] else { return None };
    (at.ty(inst) == Type::I8).then(|| {
        let extension = if matches!(op, DivS | RemS) { Sext } else { Zext };
        let [a, b] = [wide, b].map(|operand| at.resize(operand, Type::I16, extension));
        Op::Convert(Trunc, at.binary(op, a, b))
    })
}

pub fn divide_unnarrowed_mask(at: &mut Expansion, inst: Value) -> Option<Op> {
    let (kept, divisor) = operands(at, inst, RemU).filter(|_| at.ty(inst) == Type::I16)?;
    let (x, mask) = either_order(at, kept, And).find_map(|(x, narrow)| match at[narrow] {
        Op::Convert(Trunc, mask) => Some((x, mask)),
        _ => None,
    })?;
    let [x, mask] = [x, mask].map(|operand| at.resize(operand, Type::I32, Sext));
    let (kept, divisor) = (at.binary(And, x, mask), at.resize(divisor, Type::I32, Zext));
    Some(Op::Convert(Trunc, at.binary(RemU, kept, divisor)))
}
