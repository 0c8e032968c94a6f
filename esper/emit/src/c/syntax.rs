//! C's spelling of types, identifiers and literals.

use crate::names::{identifier, list};
use crate::program::Program;
use esper_ir::entity::SecondaryMap;
use esper_ir::{Signature, Symbol, Type};
use rustc_hash::FxHashSet;
use std::fmt::{self, Display, Write};

/// The type that holds a value. Narrow integers are signed, as the calling convention wants, and
/// no sum or product of two overflows the `int` that they are promoted to. Wide ones are unsigned,
/// so that they wrap.
pub fn natural(ty: Type) -> &'static str {
    if matches!(ty, Type::I32 | Type::I64) { unsigned(ty) } else { ty.name() }
}

pub fn is_narrow(ty: Type) -> bool {
    matches!(ty, Type::I8 | Type::I16)
}

/// The unsigned integer as wide as `ty`.
pub fn unsigned(ty: Type) -> &'static str {
    word(ty.bytes().into())
}

pub fn word(bytes: u64) -> &'static str {
    ["u8", "u16", "u32", "u64"][bytes.ilog2() as usize]
}

pub fn result_type(signature: &Signature) -> &'static str {
    if let [ty] = signature.results[..] { natural(ty) } else { "void" }
}

pub fn param_types(signature: &Signature) -> impl Display {
    let results = (signature.results.len() > 1).then_some("ptr");
    let fixed = results.into_iter().chain(signature.params.iter().map(|&ty| natural(ty)));
    let last = match (fixed.clone().next(), signature.is_variadic) {
        (None, false) => Some("void"),
        (Some(_), true) => Some("..."),
        (None, true) => Some("ESP_ANY"),
        (Some(_), false) => None,
    };
    list(fixed.chain(last))
}

/// An integer or pointer constant of its [`natural`] type.
pub fn integer(ty: Type, bits: u64) -> impl Display {
    fmt::from_fn(move |f| {
        let suffix = match ty {
            Type::Ptr => return write!(f, "(ptr){bits}"),
            Type::I32 => "u",
            Type::I64 => "ull",
            _ => "",
        };
        match ty.signed(bits) {
            small @ -0xffff..=0xffff => write!(f, "{small}{suffix}"),
            _ => write!(f, "{bits:#x}{suffix}"),
        }
    })
}

/// A string literal. Question marks are escaped because of trigraphs.
pub fn string(bytes: &[u8]) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        bytes.iter().try_for_each(|&byte| match byte {
            b'\n' => f.write_str("\\n"),
            b'"' | b'\\' | b'?' => write!(f, "\\{}", byte as char),
            b' '..=b'~' => f.write_char(byte as char),
            _ => write!(f, "\\{byte:03o}"),
        })?;
        f.write_char('"')
    })
}

/// Whether a variable or label with this name would clash with the language, a predefined macro,
/// or a name of the file's own.
pub fn is_reserved(name: &str) -> bool {
    const WORDS: &str = "alignas alignof asm auto bool break case char const constexpr continue \
        default defined do double else enum extern false float for goto if inline int long nullptr \
        register restrict return short signed sizeof static static_assert struct switch \
        thread_local true typedef typeof typeof_unqual union unsigned void volatile while \
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 ptr main raise memcpy memmove memset \
        linux unix WIN32 WIN64 WINNT";
    const PREFIXES: [&str; 6] = ["f_", "g_", "esp_", "ESP_", "mem_", "TARGET_"];
    static SET: std::sync::LazyLock<FxHashSet<&str>> =
        std::sync::LazyLock::new(|| WORDS.split(' ').collect());
    SET.contains(name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// What C calls each symbol: its name after `f_` or `g_`, which keeps it from being a keyword or
/// one of the hundreds of functions that compilers know. An assembler label restores the name.
pub struct Identifiers(SecondaryMap<Symbol, String>);

impl Identifiers {
    pub fn new(program: &Program) -> Identifiers {
        let mut identifiers = SecondaryMap::new();
        for (symbol, decl) in program.symbols() {
            let (letter, name) = (if decl.is_function() { 'f' } else { 'g' }, decl.name());
            // No name starts with a digit, so the number keeps `a.b` and `a_b` apart.
            identifiers[symbol] = match name.contains('.') {
                true => format!("{letter}_{}_{}", symbol.as_u32(), identifier(name)),
                false => format!("{letter}_{name}"),
            };
        }
        Identifiers(identifiers)
    }
}

impl std::ops::Index<Symbol> for Identifiers {
    type Output = String;

    fn index(&self, symbol: Symbol) -> &String {
        &self.0[symbol]
    }
}
