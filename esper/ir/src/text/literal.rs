//! Constants as text.

use crate::{Code, Diagnostic, Type, eval};
use std::fmt;

/// A constant that prints as [`parse_literal`] reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Literal(pub Type, pub u64);

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Literal(ty, bits) = *self;
        match ty {
            Type::Ptr if bits == 0 => f.write_str("null"),
            Type::Ptr => write!(f, "{bits:#x}"),
            _ if ty.is_int() => write!(f, "{}", ty.signed(bits)),
            _ if bits == eval::nan(ty) => f.write_str("nan"),
            _ if eval::is_nan(ty, bits) => write!(f, "#{bits:x}"),
            Type::F32 => write!(f, "{:?}", f32::from_bits(bits as u32)),
            _ => write!(f, "{:?}", f64::from_bits(bits)),
        }
    }
}

/// The bits of the constant `text` of type `ty`.
pub fn parse_literal(ty: Type, text: &str) -> Result<u64, Diagnostic> {
    let bits = match ty {
        Type::Ptr => (text == "null").then_some(0),
        Type::F32 | Type::F64 => parse_float(ty, text),
        _ => parse_int(ty, text),
    };
    bits.ok_or_else(|| {
        Code::ParseBadLiteral.says(format!("'{text}' is not a constant of type {ty}"))
    })
}

/// Rust's own parser would take a `+` too.
fn digits(text: &str, radix: u32) -> Option<u64> {
    u64::from_str_radix(text, radix).ok().filter(|_| !text.starts_with('+'))
}

fn parse_int(ty: Type, text: &str) -> Option<u64> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let magnitude = match unsigned.strip_prefix("0x") {
        Some(hex) => digits(hex, 16)?,
        None => digits(unsigned, 10)?,
    };
    if unsigned.len() < text.len() {
        (magnitude <= ty.sign_bit()).then(|| magnitude.wrapping_neg() & ty.mask())
    } else {
        (magnitude <= ty.mask()).then_some(magnitude)
    }
}

fn parse_float(ty: Type, text: &str) -> Option<u64> {
    if let Some(hex) = text.strip_prefix('#') {
        return digits(hex, 16).filter(|&bits| bits <= ty.mask());
    }
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    if unsigned != "inf" && !unsigned.starts_with(|c: char| c.is_ascii_digit()) {
        return (text == "nan").then_some(eval::nan(ty));
    }
    match ty {
        Type::F32 => text.parse::<f32>().ok().map(|value| value.to_bits().into()),
        _ => text.parse::<f64>().ok().map(f64::to_bits),
    }
}

/// Two hex digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    let digits = |byte: &u8| [byte >> 4, byte & 15].map(|it| b"0123456789abcdef"[usize::from(it)]);
    String::from_utf8(bytes.iter().flat_map(digits).collect()).expect("digits are ASCII")
}

/// Bytes from two hex digits each.
pub fn parse_hex(hex: &str) -> Option<Vec<u8>> {
    // A table, since whether the next digit is a letter cannot be predicted.
    static DIGITS: [u8; 256] = {
        let (mut table, mut byte) = ([u8::MAX; 256], 0u8);
        while byte.is_ascii() {
            if let Some(digit) = (byte as char).to_digit(16) {
                table[byte as usize] = digit as u8;
            }
            byte += 1;
        }
        table
    };
    let digit = |byte: u8| DIGITS[usize::from(byte)];
    let (pairs, []) = hex.as_bytes().as_chunks() else { return None };
    let is_valid = hex.bytes().all(|byte| digit(byte) < 16);
    is_valid.then(|| pairs.iter().map(|&[high, low]| digit(high) << 4 | digit(low)).collect())
}
