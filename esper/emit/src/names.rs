//! Names for values and blocks that are distinct, and valid in both C and LLVM.

use esper_ir::entity::EntityRef;
use esper_ir::{Block, Function, Value};
use rustc_hash::FxHashSet;
use std::fmt::{self, Display, Write};

/// LLVM cuts long names short, which could make two of them equal.
const LONGEST: usize = 200;

/// The unit's own name where that is possible; else `v7` or `b7`, followed by what remains of it.
pub struct Names<'a> {
    function: &'a Function,
    value_keeps_name: Vec<bool>,
    block_keeps_name: Vec<bool>,
}

impl<'a> Names<'a> {
    pub fn new(function: &'a Function, is_reserved: fn(&str) -> bool) -> Names<'a> {
        let mut taken = FxHashSet::default();
        let mut claim = |name: Option<&'a str>| {
            name.is_some_and(|name| is_plain(name) && !is_reserved(name) && taken.insert(name))
        };
        let values = (0..function.value_count()).map(Value::new);
        Names {
            function,
            value_keeps_name: values.map(|value| claim(function.value_name(value))).collect(),
            block_keeps_name: function
                .blocks
                .keys()
                .map(|b| claim(function.block_name(b)))
                .collect(),
        }
    }

    pub fn value(&self, value: Value) -> Name<'a> {
        let number = (!self.value_keeps_name[value.index()]).then_some(('v', value.index()));
        Name { number, text: self.function.value_name(value) }
    }

    pub fn block(&self, block: Block) -> Name<'a> {
        let number = (!self.block_keeps_name[block.index()]).then_some(('b', block.index()));
        Name { number, text: self.function.block_name(block) }
    }
}

#[derive(Clone, Copy)]
pub struct Name<'a> {
    number: Option<(char, usize)>,
    text: Option<&'a str>,
}

impl Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some((letter, number)) = self.number else {
            return f.write_str(self.text.unwrap_or_default());
        };
        write!(f, "{letter}{number}")?;
        match self.text.filter(|text| is_telling(text)) {
            Some(text) => write!(f, "_{}", identifier(&text[..text.floor_char_boundary(LONGEST)])),
            None => Ok(()),
        }
    }
}

/// Whether `name` says more to a reader than a number does.
pub fn is_telling(name: &str) -> bool {
    !name.trim_start_matches(['v', 'b']).bytes().all(|byte| byte.is_ascii_digit())
        || !name.ends_with(|c: char| c.is_ascii_digit())
}

/// `name` with an underscore for all but its ASCII letters and digits. A value or a block that
/// comes from the builder or an archive may have any text for a name.
pub fn identifier(name: &str) -> impl Display {
    fmt::from_fn(move |f| {
        name.chars().try_for_each(|c| f.write_char(if c.is_ascii_alphanumeric() { c } else { '_' }))
    })
}

fn is_plain(name: &str) -> bool {
    let looks_numbered = matches!(name.as_bytes(), [b'v' | b'b', b'0'..=b'9', ..]);
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && name.len() <= LONGEST
        && !looks_numbered
}

/// `items` with commas between them.
pub fn list<T: Display>(items: impl Iterator<Item = T> + Clone) -> impl Display {
    fmt::from_fn(move |f| {
        let mut numbered = items.clone().enumerate();
        numbered.try_for_each(|(at, item)| write!(f, "{}{item}", if at == 0 { "" } else { ", " }))
    })
}
