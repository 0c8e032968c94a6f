//! What each value is likely to be at run time.
//!
//! The generator evaluates each operation on the first few runs as it goes. That lets it pick
//! constants that meet run-time values, conditions that go both ways, and operands that have not
//! collapsed. Loops, memory and repeated calls blur the picture, so validity never rests on it.

use crate::dice::scramble;
use esper_ir::{Type, eval};

/// How many runs are followed.
pub(crate) const SAMPLES: usize = 8;

/// A set of those runs, one bit each.
pub(crate) type RunSet = u8;

#[derive(Clone, Copy, Default)]
pub(crate) struct Samples {
    pub bits: [u64; SAMPLES],
    /// The runs whose `bits` were computed. The others are merely typical.
    pub known: RunSet,
    /// Whether the value may be a NaN with unspecified sign and payload. Unlike the rest, this is
    /// never an underestimate.
    pub is_loose: bool,
}

impl Samples {
    pub fn constant(bits: u64) -> Samples {
        Samples { bits: [bits; SAMPLES], known: RunSet::MAX, is_loose: false }
    }

    /// Stands in for a value that cannot be followed.
    pub fn guess(ty: Type, salt: usize) -> Samples {
        let noise = scramble(salt as u64);
        let mut bits = [0; SAMPLES];
        for (bits, run) in bits.iter_mut().zip(0..) {
            // Without the top bit of its exponent, a float is a number.
            *bits = noise.rotate_left(run * 7)
                & ty.mask()
                & if ty.is_float() { !(ty.sign_bit() >> 1) } else { u64::MAX };
        }
        Samples { bits, known: 0, is_loose: false }
    }

    pub fn loose_if(self, is_loose: bool) -> Samples {
        Samples { is_loose, ..self }
    }

    #[inline]
    pub fn map(&self, compute: impl Fn(u64) -> u64) -> Samples {
        self.zip(self, |bits, _| compute(bits))
    }

    #[inline]
    pub fn zip(&self, other: &Samples, compute: impl Fn(u64, u64) -> u64) -> Samples {
        let mut bits = self.bits;
        for (bits, &other) in bits.iter_mut().zip(&other.bits) {
            *bits = compute(*bits, other);
        }
        Samples { bits, known: self.known & other.known, is_loose: false }
    }

    /// Takes over what `other` has for `runs`.
    #[inline]
    pub fn blend(&mut self, other: &Samples, runs: RunSet) {
        for run in 0..SAMPLES {
            self.bits[run] = if runs >> run & 1 != 0 { other.bits[run] } else { self.bits[run] };
        }
        self.known = self.known & !runs | other.known & runs;
        self.is_loose |= other.is_loose;
    }

    #[inline]
    pub fn runs_where(&self, test: impl Fn(u64) -> bool) -> RunSet {
        (0..SAMPLES).fold(0, |runs, run| runs | RunSet::from(test(self.bits[run])) << run)
    }

    /// Whether the value differs enough from run to run to be worth computing with.
    #[inline]
    pub fn is_varied(&self, ty: Type) -> bool {
        let repeats = (0..SAMPLES).filter(|&run| self.bits[run] == self.bits[(run + 1) % SAMPLES]);
        repeats.count() < SAMPLES / 2
            && (ty.is_int() || self.runs_where(|bits| eval::is_nan(ty, bits)).count_ones() < 3)
    }
}
