//! Every fault.

use super::expressions::*;
use super::flow::*;
use super::memory::*;
use super::{Fault, Rewrite};
use esper::ir::BinaryOp::*;
use esper::ir::{CompareOp, ConvertOp, Function, Op, Type, UnaryOp, Value};

/// `pattern if guard => replacement`, over the function `f` and the instruction `v`.
macro_rules! inst {
    ($f:ident $v:ident: $pattern:pat $(if $guard:expr)? => $replacement:expr) => {
        Rewrite::Inst(|$f, $v| match $f[$v] {
            $pattern $(if $guard)? => Some($replacement),
            _ => None,
        })
    };
}

const fn fault(
    name: &'static str,
    host: &'static str,
    about: &'static str,
    rewrite: Rewrite,
) -> Fault {
    Fault { name, host, about, rewrite }
}

fn is_constant(function: &Function, value: Value) -> bool {
    function.constant(value).is_some()
}

#[rustfmt::skip]
pub static FAULTS: &[Fault] = &[
    fault("signed-compare", "const_fold", "an i32 lt.s with a constant compares unsigned",
        inst!(f v: Op::Compare(CompareOp::LtS, a, b) if f.ty(a) == Type::I32 && is_constant(f, b) => Op::Compare(CompareOp::LtU, a, b))),
    fault("signed-remainder", "strength", "rem.s by a constant is unsigned",
        inst!(f v: Op::Binary(RemS, a, b) if is_constant(f, b) => Op::Binary(RemU, a, b))),
    fault("narrow-roundtrip", "peephole", "zext of a trunc gives back the original",
        Rewrite::Inst(|f, v| match f[v] {
            Op::Convert(ConvertOp::Zext, narrow) => match f[narrow] {
                Op::Convert(ConvertOp::Trunc, wide) if f.ty(wide) == f.ty(v) => Some(Op::Copy(wide)),
                _ => None,
            },
            _ => None,
        })),
    fault("swapped-arguments", "copy_prop", "a jump backwards swaps two arguments", Rewrite::Block(swap_arguments)),
    fault("lost-case", "cf_opt", "a switch loses its negative cases", Rewrite::Block(lose_cases)),
    fault("lost-store", "dce", "an i16 store through an index is dropped",
        inst!(f v: Op::Store(address, value) if f.ty(value) == Type::I16 && matches!(f[address], Op::Index(..)) => Op::Nop)),
    fault("narrow-shift", "x64", "an i16 shr.s shifts zeros in",
        inst!(f v: Op::Binary(ShrS, a, b) if f.ty(v) == Type::I16 => Op::Binary(ShrU, a, b))),
    fault("unsigned-to-float", "x64", "itof.u of an i64 is signed",
        inst!(f v: Op::Convert(ConvertOp::ItofU, a) if f.ty(a) == Type::I64 => Op::Convert(ConvertOp::ItofS, a))),
    fault("float-select", "x64", "an f64 select on a float comparison picks the other arm",
        inst!(f v: Op::Select(c, a, b) if f.ty(v) == Type::F64 && matches!(f[c], Op::Compare(_, x, _) if f.ty(x).is_float()) => Op::Select(c, b, a))),
    fault("narrow-rotate", "c", "an i8 rotl turns right",
        inst!(f v: Op::Binary(Rotl, a, b) if f.ty(v) == Type::I8 => Op::Binary(Rotr, a, b))),

    fault("wild-load", "x64", "a load through an index reads address 0", Rewrite::Block(load_from_null)),
    fault("endless-loop", "x64", "a block with a bitrev jumps to itself", Rewrite::Block(loop_for_ever)),
    fault("ill-typed", "peephole", "a bitrev becomes an fneg",
        inst!(f v: Op::Unary(UnaryOp::Bitrev, a) => Op::Unary(UnaryOp::Fneg, a))),
    fault("compiler-panic", "peephole", "panics on a bitrev",
        Rewrite::Inst(|f, v| is_bitrev(f, v).then(|| panic!("planted panic")))),
    fault("compiler-abort", "cf_opt", "aborts on a bitrev",
        Rewrite::Inst(|f, v| is_bitrev(f, v).then(|| std::process::abort()))),
    fault("compiler-hang", "dce", "never ends on a bitrev",
        Rewrite::Inst(|f, v| is_bitrev(f, v).then(|| loop { std::hint::spin_loop() }))),

    // Most of these are modelled on bugs of other compilers.
    fault("folded-compare", "const_fold", "a signed i32 comparison of two constants is unsigned", Rewrite::Inst(fold_compare_unsigned)),
    fault("stale-upper-bits", "const_fold", "an unsigned i32 division or shift of two constants sees the sign above", Rewrite::Inst(fold_with_upper_bits)),
    fault("unwrapped-negation", "const_fold", "the neg of a constant is not wrapped before a sext", Rewrite::Inst(fold_negation_wide)),
    fault("negation-as-subtraction", "const_fold", "the fneg of the constant 0.0 is 0.0",
        inst!(f v: Op::Unary(UnaryOp::Fneg, a) if f.constant(a) == Some(0) => Op::Const(0))),
    fault("wide-branch", "const_fold", "a branch on a truncated constant tests all of its bits", Rewrite::Block(branch_on_wide_constant)),
    fault("weak-constant", "const_fold", "a load from a weak global is folded", Rewrite::Expand(fold_weak_load)),
    fault("pointer-size", "const_fold", "a field's offset is folded for one pointer size", Rewrite::Expand(fold_field_offset)),
    fault("widened-product", "peephole", "widen, multiply and narrow gives back the original", Rewrite::Inst(collapse_widened_product)),
    fault("unmasked-count", "peephole", "an i8 or i16 shl by a constant past its width gives 0",
        inst!(f v: Op::Binary(Shl, _, b) if f.ty(v).bits() < 32 && f.constant(b).is_some_and(|count| count >= f.ty(v).bits().into()) => Op::Const(0))),
    fault("narrowed-shift", "peephole", "an i64 shr.u of a zext from i32 wraps its count at 32", Rewrite::Expand(narrow_shift_count)),
    fault("ordered-equality", "peephole", "a float equals itself, NaN included",
        inst!(f v: Op::Compare(CompareOp::Feq, a, b) if a == b => Op::Const(1))),
    fault("unsigned-zero", "peephole", "fceil loses the sign of a zero result", Rewrite::Expand(ceil_to_plain_zero)),
    fault("product-with-zero", "peephole", "a division goes when it is multiplied by 0, trap and all", Rewrite::Function(drop_division_times_zero)),
    fault("widened-load", "peephole", "an i32 load that a popcnt uses reads 8 bytes", Rewrite::Expand(widen_counted_load)),
    fault("hashed-order", "peephole", "the operands of an i16 xor are ordered by a hash with a random key",
        inst!(f v: Op::Binary(Xor, a, b) if f.ty(v) == Type::I16 && is_hashed_lower(b, a) => Op::Binary(Xor, b, a))),
    fault("bare-shift", "strength", "div.s by a power of two rounds down", Rewrite::Expand(divide_by_shifting)),
    fault("signed-divisor", "strength", "an i32 div.u by a constant with its top bit set gives 0",
        inst!(f v: Op::Binary(DivU, _, b) if f.ty(v) == Type::I32 && f.constant(b).is_some_and(|divisor| divisor >= 1 << 31) => Op::Const(0))),
    fault("lowest-over-lowest", "strength", "an i64 div.s by the lowest number has the wrong sign", Rewrite::Expand(negate_lowest_quotient)),
    fault("sequential-arguments", "copy_prop", "a jump backwards assigns its arguments one after another", Rewrite::Block(assign_in_sequence)),
    fault("scan-per-copy", "copy_prop", "each copy is replaced by a walk over the whole function", Rewrite::Function(replace_copies_one_by_one)),
    fault("narrow-selector", "cf_opt", "an i64 switch with small cases looks at 32 bits", Rewrite::Block(narrow_selector)),
    fault("trap-as-unreachable", "cf_opt", "a trap after a call is taken to be unreachable", Rewrite::Block(assume_call_does_not_return)),
    fault("unused-overflow", "dce", "an unused div.s by -1 goes, and its trap with it", Rewrite::Function(drop_unused_overflow)),
    fault("cleared-slot", "dce", "a memset of a slot goes if a store to the slot is next", Rewrite::Block(drop_overwritten_memset)),
    fault("typed-alias", "gvn", "a store is taken not to change what a load of another type reads", Rewrite::Block(forward_past_other_types)),
    fault("derived-escape", "gvn", "a call is taken not to change a slot of which it gets only a part", Rewrite::Block(forward_past_calls)),
    fault("hoisted-division", "licm", "a division that may trap moves out of its loop", Rewrite::Function(hoist_division)),
    fault("hoisted-load", "licm", "a load moves out of a loop that stores through another pointer", Rewrite::Function(hoist_load)),
];
