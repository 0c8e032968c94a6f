//! Turns the input bytes into decisions.
//!
//! The bytes are a row of four-byte genes. One gene seeds every decision of one statement, however
//! many that takes, so changing it leaves the meaning of the other genes alone.

use std::cell::Cell;

const STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

pub(crate) fn scramble(bits: u64) -> u64 {
    let bits = bits.wrapping_add(STRIDE);
    let product = u128::from(bits) * u128::from(bits ^ 0xd6e8_feb8_6659_fd93);
    product as u64 ^ (product >> 64) as u64
}

pub(crate) struct Dice<'a> {
    bytes: &'a [u8],
    position: usize,
    state: Cell<u64>,
}

/// The decisions of an enclosing statement, put aside while a nested one is made.
pub(crate) struct Suspended(u64);

impl<'a> Dice<'a> {
    pub fn new(bytes: &'a [u8]) -> Dice<'a> {
        Dice { bytes, position: 0, state: Cell::new(0) }
    }

    /// Bases the decisions that follow on the next gene. Past the end, its position stands in.
    pub fn next_gene(&mut self) -> Suspended {
        let gene = self.bytes.get(self.position..).and_then(|rest| rest.first_chunk());
        let gene = gene.map_or(self.position as u32, |&gene| u32::from_le_bytes(gene));
        self.position += 4;
        Suspended(self.state.replace(scramble(gene.into())))
    }

    pub fn resume(&self, suspended: Suspended) {
        self.state.set(suspended.0);
    }

    pub fn used(&self) -> usize {
        self.position.min(self.bytes.len())
    }

    pub fn is_exhausted(&self) -> bool {
        self.position >= self.bytes.len()
    }

    #[inline]
    pub fn bits(&self) -> u64 {
        scramble(self.state.replace(self.state.get().wrapping_add(STRIDE)))
    }

    /// A number in `0..count`. It scales with `count`, so a longer list gives a nearby choice.
    #[inline]
    pub fn below(&self, count: usize) -> usize {
        (((self.bits() >> 32) * count as u64) >> 32) as usize
    }

    /// A number in `low..=high`.
    #[inline]
    pub fn between(&self, low: u64, high: u64) -> u64 {
        low + self.below((high - low + 1) as usize) as u64
    }

    #[inline]
    pub fn chance(&self, percent: u8) -> bool {
        self.below(100) < percent.into()
    }

    #[inline]
    pub fn pick<T: Copy>(&self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    /// One of the items that pass `test`, if any does.
    pub fn find<'i, T>(&self, items: &'i [T], test: impl Fn(&T) -> bool) -> Option<&'i T> {
        let (before, after) = items.split_at(self.below(items.len()));
        // A bounded search keeps huge units linear.
        after.iter().chain(before).take(32).find(|item| test(item))
    }

    pub fn shuffle<T>(&self, items: &mut [T]) {
        for last in 1..items.len() {
            items.swap(last, self.below(last + 1));
        }
    }
}
