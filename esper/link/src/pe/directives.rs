//! The options that an object gives the linker in its section `.drectve`.

use crate::bytes::until_zero;
use crate::program::text;
use crate::resolve::{corrupt, unsupported};
use esper_ir::Diagnostic;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub struct Directives<'a> {
    /// If there are any, the object exports nothing else.
    pub exports: Vec<&'a [u8]>,
    pub hidden: FxHashSet<&'a [u8]>,
    /// Of common symbols.
    pub alignments: FxHashMap<&'a [u8], u32>,
}

/// The words between separators that are outside quotes.
fn split(bytes: &[u8], is_separator: impl Fn(u8) -> bool) -> impl Iterator<Item = &[u8]> {
    let mut is_quoted = false;
    let words = bytes.split(move |&byte| {
        is_quoted ^= byte == b'"';
        !is_quoted && is_separator(byte)
    });
    words.filter(|word| !word.is_empty())
}

fn unquoted(word: &[u8]) -> &[u8] {
    word.strip_prefix(b"\"").and_then(|word| word.strip_suffix(b"\"")).unwrap_or(word)
}

impl<'a> Directives<'a> {
    pub fn read(&mut self, bytes: &'a [u8]) -> Result<(), Diagnostic> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        for word in split(until_zero(bytes), |byte| byte.is_ascii_whitespace()) {
            let colon = word.iter().position(|&byte| byte == b':').unwrap_or(word.len());
            let option = word[..colon].get(1..).unwrap_or_default().to_ascii_lowercase();
            let values = word.get(colon + 1..).unwrap_or_default();
            let values: Vec<_> = split(values, |byte| byte == b',').map(unquoted).collect();
            match (&option[..], &values[..]) {
                (b"export", &[name] | &[name, b"data" | b"DATA"]) if !name.contains(&b'=') => {
                    self.exports.push(name);
                }
                (b"exclude-symbols", names) => self.hidden.extend(names),
                (b"aligncomm", &[name, power]) => {
                    let power = text(power).parse().ok().filter(|&power: &u32| power <= 16);
                    let power = power.ok_or_else(|| corrupt("a common symbol's alignment"))?;
                    self.alignments.insert(name, 1 << power);
                }
                // What such a library would define is reported if it is missing.
                (b"defaultlib", _) => {}
                _ => return Err(unsupported(format!("the directive {}", text(word)))),
            }
        }
        Ok(())
    }
}
