//! The names of one kind in a body, numbered as they first appear.

use super::{cursor::Parsed, hash_name};
use crate::{Code, Loc};
use cranelift_entity::EntityRef;
use hashbrown::HashTable;

pub(super) struct Scope<'a, T> {
    /// For each name, one more than its number. With the names in it, a huge function's table
    /// would be far larger than the processor's cache.
    numbers: HashTable<u32>,
    /// The same for `prefix` and a count, which is what programs write and needs no hashing.
    counted: Vec<u32>,
    prefix: Option<u8>,
    /// Each name, where it first appears, and its definition.
    entries: Vec<(&'a str, Loc, Option<T>)>,
}

impl<'a, T: EntityRef> Scope<'a, T> {
    /// For about `expected` names, in a body of this many `lines`.
    pub fn new(prefix: Option<u8>, expected: usize, lines: usize) -> Self {
        let numbers = HashTable::with_capacity(lines);
        Scope { numbers, counted: vec![0; lines], prefix, entries: Vec::with_capacity(expected) }
    }

    /// The count in `name`, if no other name spells the same one.
    #[inline]
    fn count_in(&self, name: &str) -> Option<usize> {
        let digits = match self.prefix {
            Some(prefix) => name.as_bytes().strip_prefix(&[prefix])?,
            None => name.as_bytes(),
        };
        match digits {
            [] | [b'0', _, ..] => None,
            _ => digits.iter().try_fold(0, |count: usize, digit| {
                let count = 10 * count + usize::from(digit.wrapping_sub(b'0'));
                (digit.is_ascii_digit() && count < self.counted.len()).then_some(count)
            }),
        }
    }

    #[inline]
    pub fn mention(&mut self, name: &'a str, loc: Loc) -> T {
        let number = match self.count_in(name) {
            Some(count) => &mut self.counted[count],
            None => {
                let name_of = |&number: &u32| self.entries[number as usize - 1].0;
                let is_it = |number: &u32| name_of(number) == name;
                let entry =
                    self.numbers.entry(hash_name(name), is_it, |number| hash_name(name_of(number)));
                entry.or_insert(0).into_mut()
            }
        };
        if *number == 0 {
            self.entries.push((name, loc, None));
            *number = self.entries.len() as u32;
        }
        T::new(*number as usize - 1)
    }

    #[inline]
    pub fn define(&mut self, name: &'a str, loc: Loc, definition: T) -> Parsed {
        let number = self.mention(name, loc).index();
        if self.entries[number].2.replace(definition).is_some() {
            return Err(Code::BuildDuplicate.at(loc, format!("'{name}' is defined twice")).into());
        }
        Ok(())
    }

    pub fn undefined(&self) -> impl Iterator<Item = (&'a str, Loc)> {
        self.entries.iter().filter(|entry| entry.2.is_none()).map(|entry| (entry.0, entry.1))
    }

    pub fn defined(&self) -> impl Iterator<Item = &'a str> {
        self.entries.iter().filter(|entry| entry.2.is_some()).map(|entry| entry.0)
    }

    pub fn name(&self, mentioned: T) -> &'a str {
        self.entries[mentioned.index()].0
    }

    #[inline]
    pub fn resolve(&self, mentioned: T) -> T {
        self.entries[mentioned.index()].2.expect("undefined names are reported first")
    }
}
