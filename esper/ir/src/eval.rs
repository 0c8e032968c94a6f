//! What each operation computes. The VM and the passes share this one definition.
//!
//! Operands and results are bit patterns, zero-extended from their type. Where a NaN's sign and
//! payload are unspecified, the result is [`nan`], so that folding is the same on every host.

use crate::{BinaryOp, CompareOp, ConvertOp, OverflowOp, Type, UnaryOp};

/// The positive, quiet NaN with no payload.
#[inline]
pub const fn nan(ty: Type) -> u64 {
    if matches!(ty, Type::F32) { 0x7fc0_0000 } else { 0x7ff8_0000_0000_0000 }
}

#[inline]
pub fn is_nan(ty: Type, bits: u64) -> bool {
    ty.is_float() && to_f64(ty, bits).is_nan()
}

/// The exact value of a float of either type.
#[inline]
pub fn to_f64(ty: Type, bits: u64) -> f64 {
    if ty == Type::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

/// `value` rounded to the float type `ty`.
#[inline]
pub fn from_f64(ty: Type, value: f64) -> u64 {
    if value.is_nan() { nan(ty) } else { round(ty, value) }
}

/// Computing an `f32` sum, product, quotient or root in `f64` and rounding it here is exact, because
/// `f64` has more than twice the precision.
#[inline]
fn round(ty: Type, value: f64) -> u64 {
    if ty == Type::F32 { (value as f32).to_bits().into() } else { value.to_bits() }
}

#[inline]
pub fn unary(op: UnaryOp, ty: Type, a: u64) -> u64 {
    let unused = 64 - ty.bits();
    let float = |f: fn(f64) -> f64| from_f64(ty, f(to_f64(ty, a)));
    match op {
        UnaryOp::Neg => a.wrapping_neg() & ty.mask(),
        UnaryOp::Not => a ^ ty.mask(),
        UnaryOp::Clz => (a.leading_zeros() - unused).into(),
        UnaryOp::Ctz => a.trailing_zeros().min(ty.bits()).into(),
        UnaryOp::Popcnt => a.count_ones().into(),
        UnaryOp::Bswap => a.swap_bytes() >> unused,
        UnaryOp::Bitrev => a.reverse_bits() >> unused,
        UnaryOp::Fneg => a ^ ty.sign_bit(),
        UnaryOp::Fabs => a & !ty.sign_bit(),
        UnaryOp::Fsqrt => float(f64::sqrt),
        UnaryOp::Ffloor => float(f64::floor),
        UnaryOp::Fceil => float(f64::ceil),
        UnaryOp::Ftrunc => float(f64::trunc),
        UnaryOp::Fnearest => float(f64::round_ties_even),
    }
}

/// The result, or `None` if the operation traps.
#[inline]
pub fn binary(op: BinaryOp, ty: Type, a: u64, b: u64) -> Option<u64> {
    let bits = binary_with_any_nan(op, ty, a, b)?;
    Some(if op.makes_unspecified_nan() && is_nan(ty, bits) { nan(ty) } else { bits })
}

/// [`binary`], but an unspecified NaN is whichever one the host makes, which takes no test.
#[inline]
pub fn binary_with_any_nan(op: BinaryOp, ty: Type, a: u64, b: u64) -> Option<u64> {
    let width = ty.bits();
    let (signed_a, signed_b) = (ty.signed(a), ty.signed(b));
    let count = b as u32 & (width - 1);
    let rest = count.wrapping_neg() & (width - 1);
    let float = |f: fn(f64, f64) -> f64| round(ty, f(to_f64(ty, a), to_f64(ty, b)));
    let bits = match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Sub => a.wrapping_sub(b),
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::MulhS => ((i128::from(signed_a) * i128::from(signed_b)) >> width) as u64,
        BinaryOp::MulhU => ((u128::from(a) * u128::from(b)) >> width) as u64,
        BinaryOp::DivS if a == ty.sign_bit() && signed_b == -1 => return None,
        BinaryOp::DivS => signed_a.checked_div(signed_b)? as u64,
        BinaryOp::DivU => a.checked_div(b)?,
        BinaryOp::RemS if signed_b == -1 => 0,
        BinaryOp::RemS => signed_a.checked_rem(signed_b)? as u64,
        BinaryOp::RemU => a.checked_rem(b)?,
        BinaryOp::Shl => a << count,
        BinaryOp::ShrS => (signed_a >> count) as u64,
        BinaryOp::ShrU => a >> count,
        // The optimiser does not see a 32-bit rotation in the general form.
        BinaryOp::Rotl if ty == Type::I32 => (a as u32).rotate_left(count).into(),
        BinaryOp::Rotl => a << count | a >> rest,
        BinaryOp::Rotr => a >> count | a << rest,
        BinaryOp::Fadd => float(|x, y| x + y),
        BinaryOp::Fsub => float(|x, y| x - y),
        BinaryOp::Fmul => float(|x, y| x * y),
        BinaryOp::Fdiv => float(|x, y| x / y),
        BinaryOp::Fmin | BinaryOp::Fmax if is_nan(ty, a) || is_nan(ty, b) => nan(ty),
        BinaryOp::Fmin => float(|x, y| std::cmp::min_by(x, y, f64::total_cmp)),
        BinaryOp::Fmax => float(|x, y| std::cmp::max_by(x, y, f64::total_cmp)),
        BinaryOp::Fcopysign => a & !ty.sign_bit() | b & ty.sign_bit(),
    };
    Some(bits & ty.mask())
}

#[inline]
pub fn compare(op: CompareOp, ty: Type, a: u64, b: u64) -> bool {
    match op {
        CompareOp::Eq => a == b,
        CompareOp::Ne => a != b,
        CompareOp::LtS => ty.signed(a) < ty.signed(b),
        CompareOp::LtU => a < b,
        CompareOp::LeS => ty.signed(a) <= ty.signed(b),
        CompareOp::LeU => a <= b,
        CompareOp::GtS => ty.signed(a) > ty.signed(b),
        CompareOp::GtU => a > b,
        CompareOp::GeS => ty.signed(a) >= ty.signed(b),
        CompareOp::GeU => a >= b,
        CompareOp::Feq => to_f64(ty, a) == to_f64(ty, b),
        CompareOp::Fne => to_f64(ty, a) != to_f64(ty, b),
        CompareOp::Flt => to_f64(ty, a) < to_f64(ty, b),
        CompareOp::Fle => to_f64(ty, a) <= to_f64(ty, b),
        CompareOp::Fgt => to_f64(ty, a) > to_f64(ty, b),
        CompareOp::Fge => to_f64(ty, a) >= to_f64(ty, b),
    }
}

/// The wrapped result, and whether it differs from the true one.
#[inline]
pub fn overflow(op: OverflowOp, ty: Type, a: u64, b: u64) -> (u64, bool) {
    let widen = |bits: u64| if op.is_signed() { i128::from(ty.signed(bits)) } else { bits.into() };
    // Only the largest unsigned products wrap 128 bits, and then they turn negative.
    let exact = match op {
        OverflowOp::AddS | OverflowOp::AddU => widen(a) + widen(b),
        OverflowOp::SubS | OverflowOp::SubU => widen(a) - widen(b),
        OverflowOp::MulS | OverflowOp::MulU => widen(a).wrapping_mul(widen(b)),
    };
    let wrapped = exact as u64 & ty.mask();
    (wrapped, widen(wrapped) != exact)
}

/// Converts `a`. `ptoi` and `itop` keep all 64 bits; a caller with narrower pointers masks them.
#[inline]
pub fn convert(op: ConvertOp, from: Type, to: Type, a: u64) -> u64 {
    let bits = convert_with_any_nan(op, from, to, a);
    if op.makes_unspecified_nan() && is_nan(to, bits) { nan(to) } else { bits }
}

/// [`convert`], but with the host's NaN, as in [`binary_with_any_nan`].
#[inline]
pub fn convert_with_any_nan(op: ConvertOp, from: Type, to: Type, a: u64) -> u64 {
    let signed_max = (to.mask() >> 1) as i64;
    let bits = match op {
        ConvertOp::Sext => from.signed(a) as u64,
        ConvertOp::Zext | ConvertOp::Trunc | ConvertOp::Bitcast => a,
        ConvertOp::Ptoi | ConvertOp::Itop => a,
        // A 64-bit integer must not round twice on its way to `f32`.
        ConvertOp::ItofS if to == Type::F32 => (from.signed(a) as f32).to_bits().into(),
        ConvertOp::ItofU if to == Type::F32 => (a as f32).to_bits().into(),
        ConvertOp::ItofS => (from.signed(a) as f64).to_bits(),
        ConvertOp::ItofU => (a as f64).to_bits(),
        ConvertOp::Fconv => round(to, to_f64(from, a)),
        ConvertOp::FtoiS => (to_f64(from, a) as i64).clamp(!signed_max, signed_max) as u64,
        ConvertOp::FtoiU => (to_f64(from, a) as u64).min(to.mask()),
    };
    bits & to.mask()
}
