//! Every fault that is not held out. A row with `after` is in the catalogue.

use super::Peers::{Both, Neither, WasmSmith};
use super::{Fault, Rewrite, fault};
use super::{calls::*, expressions::*, flags::*, flow::*, memory::*, narrow::*, registers::*};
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
        inst!(f v: Op::Convert(ConvertOp::ItofU, a) if f.ty(a) == Type::I64 => Op::Convert(ConvertOp::ItofS, a)))
        .after("float/from_unsigned", WasmSmith),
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

    fault("folded-compare", "const_fold", "a signed i32 comparison of two constants is unsigned", Rewrite::Inst(fold_compare_unsigned))
        .after("const_fold/signed_compare", Both),
    fault("stale-upper-bits", "const_fold", "an unsigned i32 division or shift of two constants sees the sign above", Rewrite::Inst(fold_with_upper_bits))
        .after("const_fold/stale_upper_bits", Both),
    fault("unwrapped-negation", "const_fold", "the neg of a constant is not wrapped before a sext", Rewrite::Inst(fold_negation_wide))
        .after("const_fold/negated_minimum", Neither),
    fault("negation-as-subtraction", "const_fold", "the fneg of the constant 0.0 is 0.0",
        inst!(f v: Op::Unary(UnaryOp::Fneg, a) if f.constant(a) == Some(0) => Op::Const(0)))
        .after("float/negated_zero", WasmSmith),
    fault("wide-branch", "const_fold", "a branch on a truncated constant tests all of its bits", Rewrite::Block(branch_on_wide_constant))
        .after("const_fold/branch_on_low_half", Both),
    fault("weak-constant", "const_fold", "a load from a weak global is folded", Rewrite::Expand(fold_weak_load)),
    fault("pointer-size", "const_fold", "a field's offset is folded for one pointer size", Rewrite::Expand(fold_field_offset)),
    fault("widened-product", "peephole", "widen, multiply and narrow gives back the original", Rewrite::Inst(collapse_widened_product))
        .after("peephole/widen_multiply_narrow", Both),
    fault("unmasked-count", "peephole", "an i8 or i16 shl by a constant past its width gives 0",
        inst!(f v: Op::Binary(Shl, _, b) if f.ty(v).bits() < 32 && f.constant(b).is_some_and(|count| count >= f.ty(v).bits().into()) => Op::Const(0)))
        .after("shift_rotate/narrow_count", Neither),
    fault("narrowed-shift", "peephole", "an i64 shr.u of a zext from i32 wraps its count at 32", Rewrite::Expand(narrow_shift_count))
        .after("shift_rotate/extend_then_shift", Both),
    fault("ordered-equality", "peephole", "a float equals itself, NaN included",
        inst!(f v: Op::Compare(CompareOp::Feq, a, b) if a == b => Op::Const(1)))
        .after("float/nan_equality", WasmSmith),
    fault("unsigned-zero", "peephole", "fceil loses the sign of a zero result", Rewrite::Expand(ceil_to_plain_zero))
        .after("float/ceiling_to_zero", WasmSmith),
    fault("product-with-zero", "peephole", "a division goes when it is multiplied by 0, trap and all", Rewrite::Function(drop_division_times_zero))
        .after("dce_traps/division_times_zero", WasmSmith),
    fault("widened-load", "peephole", "an i32 load that a popcnt uses reads 8 bytes", Rewrite::Expand(widen_counted_load)),
    fault("hashed-order", "peephole", "the operands of an i16 xor are ordered by a hash with a random key",
        inst!(f v: Op::Binary(Xor, a, b) if f.ty(v) == Type::I16 && is_hashed_lower(b, a) => Op::Binary(Xor, b, a))),
    fault("bare-shift", "strength", "div.s by a power of two rounds down", Rewrite::Expand(divide_by_shifting))
        .after("div_const/signed_halving", Both),
    fault("signed-divisor", "strength", "an i32 div.u by a constant with its top bit set gives 0",
        inst!(f v: Op::Binary(DivU, _, b) if f.ty(v) == Type::I32 && f.constant(b).is_some_and(|divisor| divisor >= 1 << 31) => Op::Const(0)))
        .after("div_const/unsigned_divisor", Both),
    fault("lowest-over-lowest", "strength", "an i64 div.s by the lowest number has the wrong sign", Rewrite::Expand(negate_lowest_quotient))
        .after("div_const/over_minimum", Both),
    fault("sequential-arguments", "copy_prop", "a jump backwards assigns its arguments one after another", Rewrite::Block(assign_in_sequence))
        .after("ssa_phi_moves/swapped_parameters", Both),
    fault("scan-per-copy", "copy_prop", "each copy is replaced by a walk over the whole function", Rewrite::Function(replace_copies_one_by_one)),
    fault("narrow-selector", "cf_opt", "an i64 switch with small cases looks at 32 bits", Rewrite::Block(narrow_selector))
        .after("cfg_switch/wide_table_index", Neither),
    fault("trap-as-unreachable", "cf_opt", "a trap after a call is taken to be unreachable", Rewrite::Block(assume_call_does_not_return)),
    fault("unused-overflow", "dce", "an unused div.s by -1 goes, and its trap with it", Rewrite::Function(drop_unused_overflow))
        .after("dce_traps/unused_division", WasmSmith),
    fault("cleared-slot", "dce", "a memset of a slot goes if a store to the slot is next", Rewrite::Block(drop_overwritten_memset)),
    fault("typed-alias", "gvn", "a store is taken not to change what a load of another type reads", Rewrite::Block(forward_past_other_types))
        .after("c_emitter/two_types_one_cell", Both),
    fault("derived-escape", "gvn", "a call is taken not to change a slot of which it gets only a part", Rewrite::Block(forward_past_calls))
        .after("ssa_phi_moves/derived_pointer_escapes", Neither),
    fault("hoisted-division", "licm", "a division that may trap moves out of its loop", Rewrite::Function(hoist_division))
        .after("dce_traps/division_times_zero", Both),
    fault("hoisted-load", "licm", "a load moves out of a loop that stores through another pointer", Rewrite::Function(hoist_load)),

    fault("folded-overflow", "const_fold", "div.s of the lowest constant by the constant -1 gives 0", Rewrite::Inst(fold_overflow_to_zero))
        .after("const_fold/minimum_over_minus_one", WasmSmith),
    fault("selected-remainder", "peephole", "a select of a rem.s by a power of two, or that plus the divisor, is a mask whatever it tests", Rewrite::Expand(mask_selected_remainder))
        .after("peephole/select_of_remainder", Both),
    fault("sum-into-select", "peephole", "a widened truth is -1 when its sum moves into a select on it", Rewrite::Expand(push_sum_into_select))
        .after("peephole/sum_into_select", Both),
    fault("merged-shift", "peephole", "a shl by a constant past its width gives 0 as the right operand of arithmetic", Rewrite::Expand(merge_unmasked_shift))
        .after("shift_rotate/shift_inside_sum", WasmSmith),
    fault("speculated-increment", "peephole", "a select with x plus a constant in one arm is taken to be above x", Rewrite::Inst(assume_selected_sum_grows))
        .after("llvm_poison/guarded_increment", Both),
    fault("dropped-narrowing", "strength", "an i16 rem.u of a mask with a truncated value sees upper bits", Rewrite::Expand(divide_unnarrowed_mask))
        .after("narrow_ext/truncated_mask", Neither),
    fault("dead-edge", "const_fold", "the arguments of an edge that a constant branch drops go to another edge into its target", Rewrite::Function(keep_dead_arguments))
        .after("cfg_switch/dead_edge_into_join", Both),
    fault("wide-count", "x64", "an i8 or i16 clz counts in 32 bits", Rewrite::Expand(count_in_32_bits))
        .after("narrow_ext/leading_sign_bits", Neither),
    fault("byte-division", "x64", "an i8 division of a truncated value sees the byte above it", Rewrite::Expand(divide_two_bytes))
        .after("narrow_ext/byte_division", Neither),
    fault("unordered-less", "x64", "flt and fle are true of a NaN", Rewrite::Expand(order_nan_lowest))
        .after("float/nan_order", WasmSmith),
    fault("zero-rotation", "x64", "an i64 rotation by a variable 0 gives 0", Rewrite::Expand(rotate_by_two_shifts))
        .after("llvm_poison/rotation_by_zero", WasmSmith),
    fault("lost-copy", "x64", "the branch of a one-block loop tests what a parameter is about to become", Rewrite::Ending(copy_before_branch))
        .after("ssa_phi_moves/lost_copy", Both),
    fault("narrow-exchange", "x64", "an i64 and a narrower parameter that trade places do so in 32 bits", Rewrite::Moves(exchange_in_32_bits))
        .after("ssa_phi_moves/exchange_of_two_widths", Both),
    fault("signed-reload", "x64", "the zext of an i32 sum that was spilled extends its sign", Rewrite::Expand(reload_with_sign))
        .after("regalloc/spilled_then_extended", Both),
    fault("shared-register", "x64", "at a crowded join, a value that lies elsewhere on another edge loses its place", Rewrite::Function(share_register_at_join))
        .after("regalloc/crowded_join", Both),
    fault("spilled-constant", "x64", "a constant for a spilled i64 parameter is cut to a signed 32 bits", Rewrite::Ending(cut_spilled_constant))
        .after("addr_imm/wide_constant_into_slot", Both),
    fault("flags-of-shift", "x64", "a select reads the flags of a variable shift that follows its comparison", Rewrite::Expand(select_on_flags_of_shift))
        .after("flags/shift_between_compare_and_use", Both),
    fault("overflow-in-sign", "x64", "a branch on the sign of a sum heeds its overflow", Rewrite::Ending(branch_on_true_sign))
        .after("flags/wrapped_sum_below_zero", Both),
    fault("repeated-load", "x64", "a comparison with two users loads its operand again for a select, after a store", Rewrite::Expand(reload_for_select))
        .after("addr_imm/loaded_compare_used_twice", Both),
    fault("long-scale", "x64", "a shl by 32 or more vanishes from an index", Rewrite::Inst(drop_long_scale))
        .after("addr_imm/long_shift_in_address", Neither),
    fault("over-read", "x64", "an i32 load that a popcnt uses reads 8 bytes, which shows only at the end of a mapping", Rewrite::Expand(widen_counted_load))
        .after("addr_imm/bits_of_last_word", WasmSmith),
    fault("forwarded-results", "x64", "two results that go on as the second and third arguments overwrite each other", Rewrite::Expand(overwrite_second_result))
        .after("ssa_phi_moves/results_as_arguments", WasmSmith),
    fault("short-frame", "x64", "a callee overwrites part of a frame of more than 4,095 bytes", Rewrite::Expand(overwrite_large_frame))
        .after("large_frame/frame_past_twelve_bits", Neither),
    fault("wide-stack-argument", "x64", "a narrow last argument on the stack spills into a slot of the caller", Rewrite::Expand(store_argument_wide))
        .after("call_abi/small_stack_arguments", Neither),
    fault("unextended-result", "x64", "the zext of a call's i8 or i16 result keeps what is above it", Rewrite::Inst(trust_result_extension))
        .after("call_abi/small_result", Neither),
];
