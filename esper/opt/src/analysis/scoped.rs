//! A hash table for a walk of the dominator tree, which shows only what dominating blocks put in.

use esper_ir::{Block, Dominators};
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

/// How many items one search looks at, which keeps the walk linear.
const SEARCHED: usize = 8;
const END: u32 = u32::MAX;

struct Entry<T> {
    item: T,
    block: Block,
    older: u32,
}

/// Blocks must come in the preorder of the tree.
pub struct Scoped<'a, T> {
    dominators: &'a Dominators,
    /// The newest entry of each bucket.
    buckets: Vec<u32>,
    entries: Vec<Entry<T>>,
}

/// Where the items with one key are, for the block in hand.
pub struct Bucket<'s, T> {
    block: Block,
    newest: &'s mut u32,
    entries: &'s mut Vec<Entry<T>>,
}

impl<'a, T> Scoped<'a, T> {
    pub fn new(dominators: &'a Dominators, expected: usize) -> Self {
        let buckets = vec![END; expected.next_power_of_two()];
        Scoped { dominators, buckets, entries: Vec::with_capacity(expected) }
    }

    #[inline]
    pub fn bucket(&mut self, block: Block, key: impl Hash) -> Bucket<'_, T> {
        let index = FxBuildHasher.hash_one(key) as usize & (self.buckets.len() - 1);
        let newest = &mut self.buckets[index];
        // The walk never comes back to a subtree that it has left.
        while let Some(entry) = self.entries.get(*newest as usize)
            && !self.dominators.dominates(entry.block, block)
        {
            *newest = entry.older;
        }
        Bucket { block, newest, entries: &mut self.entries }
    }
}

impl<T> Bucket<'_, T> {
    /// Newest first. Items with other keys may be among them.
    #[inline]
    pub fn items(&self) -> impl Iterator<Item = &T> {
        let at = |index: u32| self.entries.get(index as usize);
        let entries = std::iter::successors(at(*self.newest), move |entry| at(entry.older));
        entries.take(SEARCHED).map(|entry| &entry.item)
    }

    #[inline]
    pub fn push(self, item: T) {
        let older = std::mem::replace(self.newest, self.entries.len() as u32);
        self.entries.push(Entry { item, block: self.block, older });
    }
}
