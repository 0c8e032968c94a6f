//! Reads the tokens of one line.

use super::{is_name_byte, parse_literal};
use crate::{Code, Diagnostic, Loc, Signature, Type};

/// Why the parser gave up on a declaration or a body.
pub(super) enum Stop {
    Error(Box<Diagnostic>),
    /// It depends on a declaration whose error is already reported.
    Quietly,
}

impl From<Diagnostic> for Stop {
    fn from(diagnostic: Diagnostic) -> Stop {
        Stop::Error(Box::new(diagnostic))
    }
}

pub(super) type Parsed<T = ()> = Result<T, Stop>;

/// A position in a line. It always rests on a token or at the end, never on a blank.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    line: &'a str,
    at: usize,
    number: u32,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(line: &'a str, number: u32) -> Cursor<'a> {
        let mut cursor = Cursor { line, at: 0, number };
        cursor.advance(0);
        cursor
    }

    fn rest(&self) -> &'a [u8] {
        &self.line.as_bytes()[self.at..]
    }

    #[inline]
    fn advance(&mut self, length: usize) -> &'a str {
        let token = &self.line[self.at..self.at + length];
        self.at += length;
        self.at += self.span(|byte| byte.is_ascii_whitespace());
        token
    }

    #[inline]
    fn span(&self, belongs: impl Fn(u8) -> bool) -> usize {
        self.rest().iter().position(|&byte| !belongs(byte)).unwrap_or(self.rest().len())
    }

    /// Only a comment or a string can hold more than ASCII, so bytes count as columns.
    pub fn loc(&self) -> Loc {
        Loc { source: 0, line: self.number, column: self.at as u32 + 1 }
    }

    pub fn is_at(&self, byte: u8) -> bool {
        self.rest().first() == Some(&byte)
    }

    pub fn is_at_end(&self) -> bool {
        self.rest().is_empty() || self.is_at(b';')
    }

    /// Whether this line of a body is a label.
    pub fn ends_in_colon(&self) -> bool {
        let code = &self.rest()[..self.span(|byte| byte != b';')];
        code.trim_ascii_end().ends_with(b":")
    }

    #[cold]
    pub fn unexpected<T>(&self, expected: &str) -> Parsed<T> {
        let rest = &self.line[self.at..];
        let found = match rest.chars().next() {
            None | Some(';') => "the end of the line".to_owned(),
            Some(first) => {
                let length = self.span(is_name_byte).clamp(first.len_utf8(), 40);
                format!("'{}'", rest[..length].escape_debug())
            }
        };
        Err(Code::ParseSyntax.at(self.loc(), format!("expected {expected}, found {found}")).into())
    }

    pub fn expect_end(&self) -> Parsed {
        if self.is_at_end() { Ok(()) } else { self.unexpected("the end of the line") }
    }

    #[inline]
    pub fn eat(&mut self, punctuation: &str) -> bool {
        let is_next = self.rest().starts_with(punctuation.as_bytes());
        if is_next {
            self.advance(punctuation.len());
        }
        is_next
    }

    #[inline]
    pub fn expect(&mut self, punctuation: &str) -> Parsed {
        if self.eat(punctuation) { Ok(()) } else { self.missing(punctuation) }
    }

    #[cold]
    fn missing(&self, token: &str) -> Parsed {
        self.unexpected(&format!("'{token}'"))
    }

    /// The run of name characters here; empty if there is none.
    #[inline]
    pub fn word(&mut self) -> &'a str {
        self.advance(self.span(is_name_byte))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.span(is_name_byte) == word.len() && self.eat(word)
    }

    pub fn expect_word(&mut self, word: &str) -> Parsed {
        if self.eat_word(word) { Ok(()) } else { self.missing(word) }
    }

    #[inline]
    pub fn name(&mut self, what: &str) -> Parsed<&'a str> {
        match self.rest() {
            [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => Ok(self.word()),
            _ => self.unexpected(what),
        }
    }

    /// The name after `%`.
    #[inline]
    pub fn value(&mut self) -> Parsed<&'a str> {
        self.after_sigil(b'%', "a %value")
    }

    /// The name after `$`.
    pub fn symbol(&mut self) -> Parsed<&'a str> {
        self.after_sigil(b'$', "a $symbol")
    }

    #[inline]
    fn after_sigil(&mut self, sigil: u8, what: &str) -> Parsed<&'a str> {
        match *self.rest() {
            [first, second, ..] if first == sigil && is_name_byte(second) => {
                self.at += 1;
                Ok(self.word())
            }
            _ => self.unexpected(what),
        }
    }

    #[inline]
    pub fn value_type(&mut self) -> Parsed<Type> {
        let loc = self.loc();
        let name = self.name("a type")?;
        Type::from_name(name).ok_or_else(|| {
            let types = "i8, i16, i32, i64, f32, f64 and ptr";
            Code::ParseBadType.at(loc, format!("'{name}' is not one of {types}")).into()
        })
    }

    pub fn literal(&mut self, ty: Type) -> Parsed<u64> {
        let loc = self.loc();
        match self.span(|byte| is_name_byte(byte) || b"+-#".contains(&byte)) {
            0 => self.unexpected("a constant"),
            length => placed(loc, parse_literal(ty, self.advance(length))),
        }
    }

    /// A count or an index, which has no sign.
    pub fn number<T: TryFrom<u64>>(&mut self) -> Parsed<T> {
        let start = *self;
        if !self.rest().first().is_some_and(u8::is_ascii_digit) {
            return self.unexpected("a number");
        }
        let number = placed(start.loc(), parse_literal(Type::I64, self.word()))?;
        let too_large = || Code::ParseBadLiteral.at(start.loc(), "this number is too large");
        Ok(T::try_from(number).map_err(|_| too_large())?)
    }

    /// A quoted string. Its escapes are `\\`, `\"` and `\u{hex}`; any other backslash is itself.
    pub fn string(&mut self) -> Parsed<String> {
        let start = *self;
        let Some(mut rest) = self.line[self.at..].strip_prefix('"') else {
            return self.unexpected("a string");
        };
        let mut text = String::new();
        loop {
            let Some(special) = rest.find(['"', '\\']) else {
                return Err(Code::ParseSyntax.at(start.loc(), "this string is not closed").into());
            };
            text.push_str(&rest[..special]);
            rest = &rest[special..];
            if let Some(after) = rest.strip_prefix('"') {
                self.advance(self.rest().len() - after.len());
                return Ok(text);
            }
            let (escaped, length) = escape(rest).unwrap_or(('\\', 1));
            text.push(escaped);
            rest = &rest[length..];
        }
    }

    /// Items separated by commas, up to `close`. The opening bracket is already read.
    pub fn list(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed) -> Parsed {
        if self.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if self.eat(close) {
                return Ok(());
            } else if !self.eat(",") {
                return self.unexpected(&format!("',' or '{close}'"));
            }
        }
    }

    /// `(T, %name: T, ...) -> T`. `names` receives each parameter's name, or where it is missing.
    pub fn signature(&mut self, mut names: impl FnMut(Cursor<'a>)) -> Parsed<Signature> {
        let mut signature = Signature::default();
        self.expect("(")?;
        self.list(")", |cursor| {
            if cursor.eat("...") {
                signature.is_variadic = true;
                return if cursor.is_at(b')') { Ok(()) } else { cursor.unexpected("')'") };
            }
            names(*cursor);
            if cursor.is_at(b'%') {
                cursor.value()?;
                cursor.expect(":")?;
            }
            cursor.value_type().map(|ty| signature.params.push(ty))
        })?;
        if self.eat("->") {
            let mut result =
                |cursor: &mut Self| cursor.value_type().map(|ty| signature.results.push(ty));
            if self.eat("(") { self.list(")", result) } else { result(self) }?;
        }
        Ok(signature)
    }
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
fn escape(text: &str) -> Option<(char, usize)> {
    if let Some(&quoted @ (b'\\' | b'"')) = text.as_bytes().get(1) {
        return Some((quoted.into(), 2));
    }
    let hex = text.strip_prefix("\\u{")?;
    let length = hex.bytes().take(7).position(|byte| byte == b'}')?;
    Some((char::from_u32(u32::from_str_radix(&hex[..length], 16).ok()?)?, length + 4))
}

/// Gives an error that has no place this one.
pub(super) fn placed<T>(loc: Loc, result: Result<T, Diagnostic>) -> Parsed<T> {
    result.map_err(|error| Diagnostic { loc, ..error }.into())
}
