//! The peephole rules, one a line: `name [for op in ops]: pattern [if guard] => replacement`.
//!
//! [`Term`] and [`Facts`] say what the names mean. Commutative operations match both ways round, and
//! the first rule that fits is used. The tests try every rule by themselves.
//!
//! Beyond giving the same bits, a rule must not hide an address's object (only `add` and `sub` keep
//! it), compute on what was merely moved (it may be uninitialised), or lose a trap.

use super::pattern::Head::{FirstField, Free, Index, MemMove, MemSet, Object, Select};
use super::pattern::{Facts, Formula, Head, Rule, Term};
use esper_ir::{BinaryOp::*, CompareOp::*, ConvertOp::*, UnaryOp::*};
use esper_ir::{CompareOp, Type, eval};
use std::sync::Arc;

macro_rules! formula {
    ([$($fact:ident)*] $body:expr) => {
        Arc::new(move |&Facts { $($fact),* }: &Facts| {
            let _ = ($($fact),*);
            $body
        })
    };
}

#[rustfmt::skip]
macro_rules! term {
    ($facts:tt x) => { Term::Variable(0) };
    ($facts:tt y) => { Term::Variable(1) };
    ($facts:tt z) => { Term::Variable(2) };
    ($facts:tt a) => { Term::Constant(0) };
    ($facts:tt b) => { Term::Constant(1) };
    ($facts:tt ONES) => { Term::Literal(-1) };
    ($facts:tt NOTHING) => { Term::Nothing };
    ($facts:tt $number:literal) => { Term::Literal($number) };
    ($facts:tt { $bits:expr }) => { Term::Computed(formula!($facts $bits)) };
    ($facts:tt ($head:ident $($operand:tt)*)) => {
        Term::Node(Head::from($head), Arc::new([$(term!($facts $operand)),*]))
    };
}

macro_rules! rules {
    ($facts:tt $(
        $name:ident $([for $ops:pat in $list:expr])?: $pattern:tt $(if $guard:expr)? => $replacement:tt,
    )*) => {
        pub(super) fn rules() -> Vec<Rule> {
            let mut rules = Vec::new();
            let mut add = |name, pattern, guard, replacement| {
                rules.push(Rule { name, pattern, guard, replacement });
            };
            $($(for $ops in $list)? {
                let guard = None $(.or(Some(formula!($facts $guard) as Formula<bool>)))?;
                add(stringify!($name), term!($facts $pattern), guard, term!($facts $replacement));
            })*
            rules
        }
    };
}

rules! {
    [a b ty bits ones sign from to alike]

    identity_zero [for op in [Add, Sub, Or, Xor, Shl, ShrS, ShrU, Rotl, Rotr]]: (op x 0) => x,
    identity_one [for op in [Mul, DivS, DivU]]: (op x 1) => x,
    absorb_zero [for op in [Mul, And, MulhS, MulhU]]: (op x 0) => 0,
    idempotent [for op in [And, Or]]: (op x x) => x,
    cancel_self [for op in [Sub, Xor]]: (op x x) => 0,
    involution [for op in [Neg, Not, Bswap, Bitrev, Fneg]]: (op (op x)) => x,

    add_constants: (Add (Add x a) b) => (Add x {a + b}),
    add_to_constant_difference: (Add (Sub a x) b) => (Sub {a + b} x),
    add_negation: (Add x (Neg y)) => (Sub x y),
    add_back: (Add (Sub x y) y) => x,
    add_complement_and_one: (Add (Not x) 1) => (Neg x),
    combine_with_complement [for op in [Add, Or, Xor]]: (op x (Not x)) => ONES,
    add_and_to_or: (Add (And x y) (Or x y)) => (Add x y),
    sub_constant: (Sub x a) => (Add x {-a}),
    sub_from_zero: (Sub 0 x) => (Neg x),
    sub_from_ones: (Sub ONES x) => (Not x),
    sub_negation: (Sub x (Neg y)) => (Add x y),
    sub_back: (Sub (Add x y) y) => x,
    sub_own_sum: (Sub x (Add x y)) => (Neg y),
    sub_own_difference: (Sub x (Sub x y)) => y,
    sub_minuend: (Sub (Sub x y) x) => (Neg y),
    sub_common_addend: (Sub (Add x y) (Add x z)) => (Sub y z),
    sub_sum_from_constant: (Sub a (Add x b)) => (Sub {a - b} x),
    sub_and_from_or: (Sub (Or x y) (And x y)) => (Xor x y),
    neg_difference: (Neg (Sub x y)) => (Sub y x),
    neg_complement: (Neg (Not x)) => (Add x 1),
    mul_minus_one: (Mul x ONES) => (Neg x),
    mul_constants: (Mul (Mul x a) b) => (Mul x {a.wrapping_mul(b)}),
    mul_shifted: (Mul (Shl x a) b) if a < bits => (Mul x {b << a}),
    mul_negation: (Mul (Neg x) a) => (Mul x {-a}),
    mul_negations: (Mul (Neg x) (Neg y)) => (Mul x y),
    mul_by_power: (Mul x (Shl 1 y)) => (Shl x y),
    div_by_power: (DivU x (Shl 1 y)) => (ShrU x y),
    high_half_of_one: (MulhU x 1) => 0,
    rem_one [for op in [RemS, RemU]]: (op x 1) => 0,

    and_ones: (And x ONES) => x,
    or_ones: (Or x ONES) => ONES,
    xor_ones: (Xor x ONES) => (Not x),
    and_constants: (And (And x a) b) => (And x {a & b}),
    or_constants: (Or (Or x a) b) => (Or x {a | b}),
    xor_constants: (Xor (Xor x a) b) => (Xor x {a ^ b}),
    and_complement: (And x (Not x)) => 0,
    absorption [for (outer, inner) in [(And, Or), (Or, And)]]: (outer x (inner x y)) => x,
    repeated_operand [for op in [And, Or]]: (op x (op x y)) => (op x y),
    xor_back: (Xor (Xor x y) y) => x,
    xor_complements: (Xor (Not x) (Not y)) => (Xor x y),
    xor_complement: (Xor (Not x) a) => (Xor x {!a}),
    xor_and_with_or: (Xor (And x y) (Or x y)) => (Xor x y),
    or_masks: (Or (And x a) (And x b)) => (And x {a | b}),
    mask_off_set_bits [for op in [Or, Xor]]: (And (op x a) b) if a & b == 0 => (And x b),
    mask_only_set_bits: (And (Or x a) b) if a & b == b => b,
    mask_after_shift_right: (And (ShrU x a) b) if a < bits && ones >> a & !b == 0 => (ShrU x a),
    mask_after_shift_left: (And (Shl x a) b) if a < bits && ones << a & ones & !b == 0 => (Shl x a),
    mask_after_zext: (And (Zext x) a) if a & ones == ones => (Zext x),
    mask_after_sext: (And (Sext x) a) if a == ones => (Zext x),
    mask_after_test [for op in tests()]: (And (op x y) a) if a & 1 == 1 => (op x y),
    not_negation: (Not (Neg x)) => (Add x ONES),
    not_decrement: (Not (Add x ONES)) => (Neg x),
    bswap_byte: (Bswap x) if bits == 8 => x,
    count_permuted [for op in [Bswap, Bitrev]]: (Popcnt (op x)) => (Popcnt x),
    count_reversed [for (op, other) in [(Clz, Ctz), (Ctz, Clz)]]: (op (Bitrev x)) => (other x),

    shift_of_zero [for op in SHIFTS]: (op 0 x) => 0,
    shift_of_ones [for op in [ShrS, Rotl, Rotr]]: (op ONES x) => ONES,
    wrap_count [for op in SHIFTS]: (op x a) if a >= bits => (op x {a % bits}),
    masked_count [for op in SHIFTS]: (op x (And y a)) if a % bits == bits - 1 => (op x y),
    shift_twice [for op in [Shl, ShrS, ShrU]]: (op (op x a) b) if a + b < bits => (op x {a + b}),
    shift_everything_out [for op in [Shl, ShrU]]: (op (op x a) b) if a % bits + b % bits >= bits => 0,
    shift_to_sign: (ShrS (ShrS x a) b) if a % bits + b % bits >= bits => (ShrS x {bits - 1}),
    clear_high_bits: (ShrU (Shl x a) a) if a < bits => (And x {ones >> a}),
    clear_low_bits [for op in [ShrS, ShrU]]: (Shl (op x a) a) if a < bits => (And x {ones << a}),
    sign_bit_of_shifted: (ShrU (ShrS x a) b) if b == bits - 1 => (ShrU x b),
    shift_out_zext: (ShrU (Zext x) a) if a >= bits && a < to.bits().into() => 0,
    rotate_left_instead: (Rotr x a) => (Rotl x {-a & (bits - 1)}),
    rotate_twice: (Rotl (Rotl x a) b) => (Rotl x {(a + b) % bits}),
    rotate_back [for (op, other) in [(Rotl, Rotr), (Rotr, Rotl)]]: (op (other x y) y) => x,
    rotate_from_shifts [for op in [Or, Xor, Add]]: (op (Shl x a) (ShrU x b)) if a.min(b) > 0 && a + b == bits => (Rotl x a),
    variable_rotate_from_shifts: (Or (Shl x y) (ShrU x (Neg y))) => (Rotl x y),

    extend_twice [for op in [Sext, Zext, Trunc]]: (op (op x)) => (op x),
    sext_of_zext: (Sext (Zext x)) => (Zext x),
    trunc_to_original [for op in [Sext, Zext]]: (Trunc (op x)) if to == ty => x,
    trunc_below_original [for op in [Sext, Zext]]: (Trunc (op x)) if to < ty => (Trunc x),
    trunc_above_original [for op in [Sext, Zext]]: (Trunc (op x)) if to > ty => (op x),
    // With 4-byte pointers, an `i32` can hold a whole address.
    zext_of_trunc: (Zext (Trunc x)) if to == ty && from != Type::I32 => (And x {from.mask().into()}),
    trunc_of_masked: (Trunc (And x a)) if !(a as u64) & to.mask() == 0 => (Trunc x),
    itof_of_zext [for op in [ItofS, ItofU]]: (op (Zext x)) => (ItofU x),
    itof_of_sext: (ItofS (Sext x)) => (ItofS x),
    bitcast_back: (Bitcast (Bitcast x)) => x,
    pointer_back: (Itop (Ptoi x)) => x,

    test_self_true [for op in [Eq, LeS, LeU, GeS, GeU]]: (op x x) => 1,
    test_self_false [for op in [Ne, LtS, LtU, GtS, GtU, Flt, Fgt]]: (op x x) => 0,
    below_lowest [for op in [LtU, LtS]]: (op x a) if a == lowest(op, sign) => 0,
    at_least_lowest [for op in [GeU, GeS]]: (op x a) if a == lowest(op, sign) => 1,
    above_highest [for op in [GtU, GtS]]: (op x a) if a == lowest(op, sign) ^ ones => 0,
    at_most_highest [for op in [LeU, LeS]]: (op x a) if a == lowest(op, sign) ^ ones => 1,
    order_with_zero [for (op, test) in [(LeU, Eq), (GtU, Ne)]]: (op x 0) => (test x 0),
    order_with_one [for (op, test) in [(LtU, Eq), (GeU, Ne)]]: (op x 1) => (test x 0),
    test_difference [for (op, inner) in pairs([Eq, Ne], [Sub, Xor])]: (op (inner x y) 0) => (op x y),
    test_sum [for op in [Eq, Ne]]: (op (Add x a) b) => (op x {b - a}),
    test_xor [for op in [Eq, Ne]]: (op (Xor x a) b) => (op x {a ^ b}),
    test_negation [for op in [Eq, Ne]]: (op (Neg x) a) => (op x {-a}),
    test_complement [for op in [Eq, Ne]]: (op (Not x) a) => (op x {!a}),
    test_own_sum [for op in [Eq, Ne]]: (op (Add x y) x) => (op y 0),
    test_masked_out [for op in [Eq, Ne]]: (op (And x a) b) if b & !a != 0 => {(op == Ne).into()},
    test_zext [for op in UNSIGNED]: (op (Zext x) a) if a <= ones => (op x a),
    test_zexts [for op in UNSIGNED]: (op (Zext x) (Zext y)) if alike => (op x y),
    test_sext [for op in SIGNED]: (op (Sext x) a) if from.signed(a as u64) == ty.signed(a as u64) => (op x a),
    test_sexts [for op in SIGNED]: (op (Sext x) (Sext y)) if alike => (op x y),
    test_is_true [for op in tests()]: (Ne (op x y) 0) => (op x y),
    test_is_one [for op in tests()]: (Eq (op x y) 1) => (op x y),
    test_is_false [for (op, not) in negations()]: (Eq (op x y) 0) => (not x y),
    test_flipped [for (op, not) in negations()]: (Xor (op x y) 1) => (not x y),
    object_is_not_null [for op in [Eq, Ne]]: (op (Object) 0) => {(op == Ne).into()},

    select_same: (Select x y y) => y,
    select_never: (Select 0 x y) => y,
    select_always: (Select a x y) if a != 0 => x,
    select_by_nonzero: (Select (Ne x 0) y z) if ty.is_int() => (Select x y z),
    select_by_zero: (Select (Eq x 0) y z) if ty.is_int() => (Select x z y),
    select_by_extended [for op in [Sext, Zext]]: (Select (op x) y z) => (Select x y z),
    select_flag: (Select x 1 0) if to == Type::I8 => (Ne x 0),
    select_wide_test [for op in tests()]: (Select (op x y) 1 0) if to.is_int() && to != Type::I8 => (Zext (op x y)),
    select_again_yes: (Select x (Select x y z) z) => (Select x y z),
    select_again_no: (Select x y (Select x y z)) => (Select x y z),

    fabs_of_sign_change [for op in [Fneg, Fabs]]: (Fabs (op x)) => (Fabs x),
    fabs_of_copysign: (Fabs (Fcopysign x y)) => (Fabs x),
    copysign_self: (Fcopysign x x) => x,
    copysign_positive: (Fcopysign x a) if a & sign == 0 => (Fabs x),
    copysign_of_sign_change [for op in [Fneg, Fabs]]: (Fcopysign (op x) y) => (Fcopysign x y),
    fadd_negation: (Fadd x (Fneg y)) => (Fsub x y),
    fsub_negation: (Fsub x (Fneg y)) => (Fadd x y),
    float_negations [for op in [Fmul, Fdiv]]: (op (Fneg x) (Fneg y)) => (op x y),
    fmul_two: (Fmul x a) if eval::to_f64(ty, a as u64) == 2.0 => (Fadd x x),
    fdiv_power_of_two: (Fdiv x a) if inverse(ty, a).is_some() => (Fmul x {inverse(ty, a).unwrap_or(0)}),
    round_twice [for (op, first) in pairs(ROUNDINGS, ROUNDINGS)]: (op (first x)) => (first x),
    test_negations [for op in [Feq, Fne, Flt, Fle, Fgt, Fge]]: (op (Fneg x) (Fneg y)) => (op y x),

    index_zero: (Index x 0) => x,
    first_field: (FirstField x) => x,
    empty_range [for op in [MemMove, MemSet]]: (op x y 0) => NOTHING,
    move_onto_itself: (MemMove x x y) => NOTHING,
    free_null: (Free 0) => NOTHING,
}

const SHIFTS: [esper_ir::BinaryOp; 5] = [Shl, ShrS, ShrU, Rotl, Rotr];
const ROUNDINGS: [esper_ir::UnaryOp; 4] = [Ffloor, Fceil, Ftrunc, Fnearest];
const UNSIGNED: [CompareOp; 6] = [Eq, Ne, LtU, LeU, GtU, GeU];
const SIGNED: [CompareOp; 6] = [Eq, Ne, LtS, LeS, GtS, GeS];

fn tests() -> impl Iterator<Item = CompareOp> {
    CompareOp::ALL.iter().copied()
}

fn negations() -> impl Iterator<Item = (CompareOp, CompareOp)> {
    tests().filter_map(|op| Some((op, op.negated()?)))
}

fn pairs<A: Copy, B: Copy, const N: usize>(a: [A; N], b: [B; N]) -> impl Iterator<Item = (A, B)> {
    a.into_iter().flat_map(move |a| b.map(|b| (a, b)))
}

/// The lowest number in the order that `op` uses.
fn lowest(op: CompareOp, sign: i128) -> i128 {
    if op.is_signed() { sign } else { 0 }
}

/// The exact inverse of a float, which only a power of two has.
fn inverse(ty: Type, bits: i128) -> Option<i128> {
    let number = eval::to_f64(ty, bits as u64);
    let inverse = eval::from_f64(ty, 1.0 / number);
    let is_power =
        number.is_normal() && number.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 1;
    (is_power && eval::to_f64(ty, inverse) * number == 1.0).then_some(inverse.into())
}
