//! Numbers at which operations and encodings change their behaviour.

use crate::dice::Dice;
use esper_ir::{Type, eval};

/// The widths of types and of immediate fields.
const EDGE_BITS: [u32; 16] = [7, 8, 7, 8, 15, 16, 31, 32, 31, 32, 63, 12, 24, 9, 53, 48];

#[rustfmt::skip]
const EDGE_FLOATS: [f64; 32] = [
    0.0, 0.0, 0.0, 1.0, 1.0, 2.0, 0.5, 0.5, 1.5, 2.5, 0.9, 0.1, 3.0, 127.0, 128.0, 256.0, 32768.0,
    65536.0, 8388608.0, 16777216.0, 2147483648.0, 2147483648.0, 3e9, 4294967296.0,
    4503599627370496.0, 9007199254740992.0, 9223372036854775808.0, 9223372036854775808.0, 1e19,
    18446744073709551616.0, f64::INFINITY, f32::MAX as f64,
];

pub(crate) const SPECIAL_FLOATS: [f64; 9] =
    [0.0, 0.0, -0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1.0, -1.0];

/// A few numbers that a unit's constants and inputs keep returning to, so that they meet.
pub(crate) struct Palette([u64; 4]);

impl Palette {
    pub fn draw(dice: &mut Dice) -> Palette {
        Palette([(); 4].map(|()| {
            dice.next_gene();
            let ty = dice.pick(&Type::INTS);
            ty.signed(integer(dice, ty)) as u64
        }))
    }

    pub fn constant(&self, dice: &Dice, ty: Type) -> u64 {
        match dice.below(10) {
            _ if ty.is_float() => float(dice, ty),
            0 => dice.pick(&self.0) & ty.mask(),
            1 => related(dice, ty, dice.pick(&self.0)),
            _ => integer(dice, ty),
        }
    }

    /// An argument of a run. More of them than of constants are noise, to keep values varied.
    pub fn input(&self, dice: &Dice, ty: Type) -> u64 {
        match dice.below(10) {
            0..3 if ty.is_float() => ordinary_float(dice, ty),
            0..3 => dice.bits() & ty.mask(),
            3 if ty.is_int() => extreme(dice, ty),
            _ => self.constant(dice, ty),
        }
    }
}

/// 0, 1, -1, or the lowest or highest signed number.
pub(crate) fn extreme(dice: &Dice, ty: Type) -> u64 {
    dice.pick(&[0, 1, ty.mask(), ty.sign_bit(), ty.sign_bit(), ty.sign_bit() - 1])
}

/// An extreme integer, or a float that needs a case of its own in most operations.
pub(crate) fn special(dice: &Dice, ty: Type) -> u64 {
    if ty.is_int() { extreme(dice, ty) } else { eval::from_f64(ty, dice.pick(&SPECIAL_FLOATS)) }
}

fn integer(dice: &Dice, ty: Type) -> u64 {
    let any_bit = || dice.below(ty.bits() as usize) as u32;
    let around = |bits: u64| bits.wrapping_add(dice.pick(&[0, 0, 1, u64::MAX, u64::MAX]));
    let either_sign = |bits: u64| if dice.chance(30) { bits.wrapping_neg() } else { bits };
    let bits = match dice.below(18) {
        0..3 => extreme(dice, ty),
        16 => dice.pick(&[0xff, 0xffff, 0xffff_ffff, 1 << 31, 1 << 32, 256, 4096]),
        17 => either_sign(1 << any_bit() | 1 << any_bit() | dice.between(0, 1)),
        3..6 => either_sign(dice.between(1, 17)),
        6..8 => around(either_sign(1 << any_bit())),
        8..10 => around(either_sign(1 << (dice.pick(&EDGE_BITS) % ty.bits()))),
        // A run of ones, which may wrap around.
        10 => (ty.mask() >> any_bit() << any_bit()) ^ dice.pick(&[0, u64::MAX]),
        // A repeating pattern.
        11 => {
            let period = dice.pick(&[2, 4, 8, 8, 16, 32]);
            let ones = (1u64 << period) - 1;
            let element =
                if dice.chance(50) { dice.bits() & ones } else { ones >> dice.below(period) };
            (u64::MAX / ones * element).rotate_left(any_bit())
        }
        // Halfwords that are empty, full or neither; or a small number, shifted.
        12 => (0..4).fold(0, |bits, _| bits << 16 | dice.pick(&[0, 0xffff, dice.bits() >> 48])),
        13 => either_sign(dice.pick(&[3, 5, 9, 7, 10, 25, dice.bits() >> 52]) << (any_bit() / 2)),
        14 => either_sign(dice.bits() >> dice.below(64)),
        _ => dice.bits(),
    };
    bits & ty.mask()
}

/// A number that has something to do with `other`.
pub(crate) fn related(dice: &Dice, ty: Type, other: u64) -> u64 {
    let bits = match dice.below(16) {
        0..3 => other,
        3 | 4 => other.wrapping_add(1),
        5 | 6 => other.wrapping_sub(1),
        7 => other ^ ty.sign_bit(),
        _ if ty.is_float() => float(dice, ty),
        8 => other.wrapping_neg(),
        9 => !other,
        10 => other.wrapping_mul(dice.between(2, 9)).wrapping_sub(dice.between(0, 1)),
        // The last multiple that fits, or the number before it.
        11 => {
            let limit = ty.mask() >> dice.below(2);
            (limit - limit % (other & ty.mask()).max(1)).wrapping_sub(dice.between(0, 1))
        }
        12 => other ^ 1 << (dice.pick(&EDGE_BITS) % ty.bits()),
        // Where adding `other` starts to overflow.
        13 | 14 => ty.sign_bit().wrapping_sub(other).wrapping_sub(dice.between(0, 1)),
        _ => dice.pick(&[other & dice.bits(), other | dice.bits(), other >> 1]),
    };
    bits & ty.mask()
}

/// A shift count: mostly within the width, sometimes at or past it.
pub(crate) fn count(dice: &Dice, ty: Type) -> u64 {
    let width = u64::from(ty.bits());
    match dice.below(16) {
        0..3 => dice.between(1, 4),
        3..5 => width - 1,
        5..8 => u64::from(dice.pick(&EDGE_BITS)) % width,
        8 => dice.pick(&[0, width, width + 1, 2 * width - 1, 32, 33, 64, ty.mask()]),
        9 => dice.bits() & ty.mask(),
        _ => dice.between(1, width - 1),
    }
}

fn float(dice: &Dice, ty: Type) -> u64 {
    let infinity = eval::from_f64(ty, f64::INFINITY);
    let least_normal = 1 << infinity.trailing_zeros();
    let edge = || eval::from_f64(ty, dice.pick(&EDGE_FLOATS));
    let magnitude = match dice.below(16) {
        0..7 => edge(),
        7 | 8 => edge().max(1) - 1 + 2 * dice.between(0, 1),
        9 => dice.pick(&[1, least_normal - 1, least_normal, infinity - 1, infinity]),
        10 => dice.pick(&[eval::nan(ty), infinity + 1, infinity | dice.bits()]),
        11 => dice.bits(),
        _ => ordinary_float(dice, ty),
    };
    (magnitude ^ if dice.chance(35) { ty.sign_bit() } else { 0 }) & ty.mask()
}

fn ordinary_float(dice: &Dice, ty: Type) -> u64 {
    let whole = (dice.bits() as i64 >> dice.between(24, 60)) as f64;
    eval::from_f64(ty, whole / dice.pick(&[1.0, 2.0, 2.0, 4.0, 3.0, 1000.0, 1048576.0]))
}
