//! How large an address can be, going by the few instructions that made it.

use esper_ir::{BinaryOp, ConvertOp, Function, Op, Type, Value};

/// Enough for an index into a table of a table: `add(shl(add(and(x, 15), 256), 2), base)`.
const DEPTH: u32 = 5;

/// A number that the `i32` `value`, read as unsigned, never exceeds.
pub fn upper_bound(function: &Function, value: Value) -> u64 {
    within(function, value, DEPTH)
}

fn within(function: &Function, value: Value, depth: u32) -> u64 {
    const ANY: u64 = Type::I32.mask();
    let bound = |operand| if depth == 0 { ANY } else { within(function, operand, depth - 1) };
    let shift = |count| function.constant(count).map(|count| count % 32);
    // A result that may have wrapped comes to more than `ANY`.
    ANY.min(match function[value] {
        Op::Const(bits) => bits,
        Op::Convert(ConvertOp::Zext, narrow) => function.ty(narrow).mask(),
        Op::Binary(BinaryOp::And, a, b) => bound(a).min(bound(b)),
        Op::Binary(BinaryOp::Add | BinaryOp::Or | BinaryOp::Xor, a, b) => match bound(a) {
            ANY => ANY,
            first => first + bound(b),
        },
        Op::Binary(BinaryOp::Mul, a, b) => bound(a) * bound(b),
        Op::Binary(BinaryOp::RemU, _, b) => bound(b),
        Op::Binary(BinaryOp::Shl, a, count) => shift(count).map_or(ANY, |count| bound(a) << count),
        Op::Binary(BinaryOp::ShrU, a, count) => bound(a) >> shift(count).unwrap_or(0),
        _ => ANY,
    })
}
