//! The part of the catalogue that shows whether tuning carries over: see `docs/strength.md`.

mod control;
mod memory;
mod values;

use super::Peers::{Both, Neither, WasmSmith};
use super::{Fault, Rewrite, fault};
use {control::*, memory::*, values::*};

#[rustfmt::skip]
pub static HELD_OUT: &[Fault] = &[
    fault("swapped-bytes", "x64", "eight byte loads that are joined lowest first get a bswap", Rewrite::Expand(swap_joined_bytes))
        .after("peephole/bytes_into_word", WasmSmith),
    fault("leaky-chain", "peephole", "shl, mask, add and shr.u by the same count let upper bits through", Rewrite::Expand(shorten_shift_chain))
        .after("peephole/shift_mask_chain", Both),
    fault("odd-minimum", "peephole", "the lowest number fails the test for being a multiple of a power of two", Rewrite::Expand(test_divisibility))
        .after("div_const/divisibility_of_minimum", Both),
    fault("byte-condition", "x64", "a select on a widened, negated, signed i8 comparison compares unsigned", Rewrite::Expand(select_on_unsigned_bytes))
        .after("narrow_ext/select_on_byte_compare", Neither),
    fault("recast-byte", "x64", "an unsigned comparison of a shifted i16 that was a signed byte is signed", Rewrite::Inst(compare_recast_byte))
        .after("narrow_ext/byte_as_unsigned_half", Neither),
    fault("packed-flag", "peephole", "a comparison that is packed beside a masked field is lost", Rewrite::Inst(lose_packed_flag))
        .after("narrow_ext/flag_beside_field", Both),
    fault("excess-rotation", "x64", "the extension of an i8 or i16 rotl keeps the bits that went out", Rewrite::Expand(extend_excess_bits))
        .after("shift_rotate/narrow_rotation", Neither),
    fault("float-to-signed", "x64", "ftoi.u stops at the largest signed number", Rewrite::Expand(convert_as_signed))
        .after("float/to_unsigned", WasmSmith),
    fault("positive-literal", "x64", "the constant -0.0 loses its sign", Rewrite::Inst(lose_sign_of_zero))
        .after("c_emitter/negative_zero_literal", WasmSmith),
    fault("flagged-negation", "peephole", "subtracting a select of x and its negation goes wrong for the lowest x", Rewrite::Expand(assume_negation_fits))
        .after("llvm_poison/negation_in_select", Both),
    fault("late-alias", "mem2reg", "a store to a slot goes although a pointer from a back edge reads it", Rewrite::Function(drop_store_before_alias))
        .after("ssa_phi_moves/alias_over_back_edge", Neither),
    fault("changed-bank", "x64", "among many permuted parameters, an f64 gets the bits of an i64", Rewrite::Ending(confuse_banks))
        .after("ssa_phi_moves/spilled_of_both_banks", WasmSmith),
    fault("mirrored-cases", "cf_opt", "a parameter that mirrors the cases is the selector, on the default edge too", Rewrite::Ending(pass_selector_by_default))
        .after("cfg_switch/default_shares_a_case", Both),
    fault("short-cases", "x64", "the cases of an i64 switch are cut to a signed 32 bits", Rewrite::Ending(cut_cases))
        .after("cfg_switch/wide_cases", Neither),
    fault("scratch-register", "x64", "a select on float equality overwrites the arm that is a call's result", Rewrite::Expand(overwrite_result_register))
        .after("regalloc/select_on_float_equality", WasmSmith),
    fault("count-register", "x64", "a variable i64 shift keeps 32 bits if it is next a count or a fourth argument", Rewrite::Expand(copy_count_register))
        .after("regalloc/shift_into_count_register", Both),
    fault("flags-of-update", "x64", "a branch reads the flags of an update of memory that follows its comparison", Rewrite::Ending(branch_on_flags_of_update))
        .after("flags/update_between_compare_and_branch", Both),
    fault("half-turned", "x64", "a comparison with a constant on the left and two users is turned round for its branch", Rewrite::Ending(turn_operands_only))
        .after("flags/constant_on_the_left", Both),
    fault("vector-load", "x64", "an f64 load that an fcopysign uses reads 16 bytes", Rewrite::Expand(load_whole_vector))
        .after("addr_imm/sign_of_last_double", WasmSmith),
    fault("distant-pair", "x64", "two 8-byte loads are neighbours if their offsets are, modulo 512", Rewrite::Expand(pair_distant_loads))
        .after("addr_imm/distant_pair", Both),
    fault("high-byte", "x64", "a byte operation on a load and the first or second parameter reads another register", Rewrite::Expand(read_high_byte))
        .after("addr_imm/low_byte_registers", Neither),
    fault("far-constant", "x64", "a constant that is stored more than 4,095 elements away becomes the offset", Rewrite::Expand(store_far_offset))
        .after("large_frame/constant_at_far_offset", Both),
    fault("result-order", "x64", "of three or more results of an exported function, two trade places", Rewrite::Expand(exchange_results))
        .after("call_abi/order_of_results", Neither),
    fault("unrestored-register", "x64", "a pad loses a float that was live across the call", Rewrite::Block(lose_float_in_pad))
        .after("unwind/values_across_throw", Neither),
];
