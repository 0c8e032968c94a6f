//! The text form: parser, printer and literals.

mod body;
mod cursor;
mod file;
mod literal;
mod names;
mod outline;
mod parser;
mod print_body;
mod printer;
mod scope;

pub use file::{line_ranges, lines, read_file, read_path};
pub use literal::{Literal, hex, parse_hex, parse_literal};
pub use parser::{parse, parse_bytes};

use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

#[inline]
fn is_name_byte(byte: u8) -> bool {
    // One load, for the parser's hottest test.
    static TABLE: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'.';
            byte += 1;
        }
        table
    };
    TABLE[usize::from(byte)]
}

/// Names that differ only in their last digit, as those of neighbouring values mostly do, get
/// neighbouring places in a table. A huge function then misses the processor's cache far less often.
#[inline]
fn hash_name(name: &str) -> u64 {
    // A table goes by the low bits, and tells neighbours apart by the top seven.
    const STEP: u64 = 1 | 1 << 57;
    let bytes = name.as_bytes();
    let Some(last) = bytes.iter().rposition(u8::is_ascii_digit) else {
        return FxBuildHasher.hash_one(bytes);
    };
    let others = FxBuildHasher.hash_one((&bytes[..last], &bytes[last + 1..]));
    others.wrapping_add(STEP * u64::from(bytes[last] - b'0'))
}

/// Whether `name` can name a value.
pub fn is_value_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(is_name_byte)
}

/// Whether `name` has the form of a symbol, a label or a type.
pub fn is_name(name: &str) -> bool {
    is_value_name(name) && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}
