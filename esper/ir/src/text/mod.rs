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

/// Whether `name` can name a value.
pub fn is_value_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(is_name_byte)
}

/// Whether `name` has the form of a symbol, a label or a type.
pub fn is_name(name: &str) -> bool {
    is_value_name(name) && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}
