//! Words, numbers and single signs. `#` starts a comment.

use esper::ir::Loc;

pub struct Lexer<'a> {
    /// The last is the next.
    tokens: Vec<(&'a str, Loc)>,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, source: u32) -> Lexer<'a> {
        let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
        let mut tokens = Vec::new();
        for (line, whole) in (1..).zip(text.lines()) {
            let mut rest = whole.trim_start();
            while let Some(first) = rest.chars().next().filter(|&c| c != '#') {
                let word = rest.find(|c| !is_in_word(c)).unwrap_or(rest.len());
                let (token, after) = rest.split_at(word.max(first.len_utf8()));
                let column = (whole.len() - rest.len() + 1) as u32;
                tokens.push((token, Loc { source, line, column }));
                rest = after.trim_start();
            }
        }
        tokens.reverse();
        Lexer { tokens }
    }

    /// Empty at the end.
    pub fn peek(&self) -> &'a str {
        self.tokens.last().map_or("", |token| token.0)
    }

    pub fn loc(&self) -> Loc {
        self.tokens.last().map_or(Loc::NONE, |token| token.1)
    }

    pub fn take(&mut self) -> &'a str {
        self.tokens.pop().map_or("", |token| token.0)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.tokens.pop_if(|next| next.0 == token).is_some()
    }
}
