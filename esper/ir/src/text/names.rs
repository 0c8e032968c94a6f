//! The names that the printer gives to values and blocks.

use super::{hash_name, is_name, is_value_name};
use crate::{Block, Function, Value};
use cranelift_entity::EntityRef;
use hashbrown::hash_table::{Entry, HashTable};
use rustc_hash::FxHashSet;

/// Distinct, valid names for the values and blocks of one function at a time: their own where they
/// have them, and otherwise numbers in order of appearance.
#[derive(Default)]
pub(super) struct Names {
    values: Spellings,
    blocks: Spellings,
}

impl Names {
    pub fn choose_for(&mut self, function: &Function) {
        let definitions = function.blocks.values().flat_map(|block| {
            let results = block.insts.iter().flat_map(|&inst| function.results(inst));
            block.params.iter().copied().chain(results)
        });
        let values = definitions.map(|value| {
            (value.index(), function.value_name(value).filter(|name| is_value_name(name)))
        });
        let blocks = function.blocks.keys().map(|block| {
            let name = function.block_name(block).filter(|name| is_name(name));
            (block.index(), name.or((block == Block::ENTRY).then_some("entry")))
        });
        self.values.choose(function.value_count(), "", 0, values);
        self.blocks.choose(function.blocks.len(), "b", 1, blocks);
    }

    /// Without its `%`.
    #[inline]
    pub fn value(&self, value: Value) -> &str {
        self.values.get(value.index())
    }

    pub fn block(&self, block: Block) -> &str {
        self.blocks.get(block.index())
    }
}

#[derive(Default)]
struct Spellings {
    text: String,
    ranges: Vec<(u32, u32)>,
    unnamed: Vec<usize>,
}

impl Spellings {
    /// What a unit that does not verify shows for something that it never defines.
    const UNDEFINED: &str = "?";

    fn choose<'a>(
        &mut self,
        count: usize,
        prefix: &str,
        first_number: u32,
        wanted: impl Iterator<Item = (usize, Option<&'a str>)>,
    ) {
        self.text.replace_range(.., Self::UNDEFINED);
        self.ranges.clear();
        self.ranges.resize(count, (0, Self::UNDEFINED.len() as u32));
        // It holds indices, so that it stays in the processor's cache.
        let mut taken = HashTable::<u32>::with_capacity(count);
        let mut unnamed = std::mem::take(&mut self.unnamed);
        wanted.for_each(|(index, name)| {
            let name_of = |&index: &u32| self.get(index as usize);
            if let Some(name) = name
                && let Entry::Vacant(entry) = taken.entry(
                    hash_name(name),
                    |it| name_of(it) == name,
                    |it| hash_name(name_of(it)),
                )
            {
                entry.insert(index as u32);
                self.set(index, "", name);
            } else {
                unnamed.push(index);
            }
        });
        if !unnamed.is_empty() {
            let number_of =
                |&index: &u32| self.get(index as usize).strip_prefix(prefix)?.parse().ok();
            let taken: FxHashSet<u32> = taken.iter().filter_map(number_of).collect();
            let numbers = (first_number..).filter(|number| !taken.contains(number));
            for (index, number) in unnamed.drain(..).zip(numbers) {
                self.set(index, prefix, itoa::Buffer::new().format(number));
            }
        }
        self.unnamed = unnamed;
    }

    #[inline]
    fn set(&mut self, index: usize, prefix: &str, name: &str) {
        let start = self.text.len() as u32;
        self.text.extend([prefix, name]);
        self.ranges[index] = (start, self.text.len() as u32);
    }

    #[inline]
    fn get(&self, index: usize) -> &str {
        let (start, end) = self.ranges[index];
        &self.text[start as usize..end as usize]
    }
}
