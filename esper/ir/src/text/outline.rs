//! Splits a file into its top-level items, so that an error in one costs only that one.

use super::cursor::{Cursor, Parsed};
use super::line_ranges;
use crate::Code;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keyword {
    Esper,
    Source,
    Type,
    Global,
    Func,
}

pub(super) struct Item<'a> {
    pub keyword: Keyword,
    /// The item's first line, after the keyword.
    pub head: Cursor<'a>,
    /// The lines up to the closing brace or the next item, without blanks and comments.
    lines: Vec<Line>,
    text: &'a str,
    pub closing_brace: Option<Cursor<'a>>,
}

/// A range of the text. It is far smaller than a cursor, and all lines are held at once.
struct Line {
    start: u32,
    end: u32,
    number: u32,
}

impl<'a> Item<'a> {
    pub fn lines(&self) -> impl ExactSizeIterator<Item = Cursor<'a>> + DoubleEndedIterator {
        self.lines.iter().map(|line| {
            Cursor::new(&self.text[line.start as usize..line.end as usize], line.number)
        })
    }

    /// For an item that has no body.
    pub fn expect_one_line(&self) -> Parsed {
        match self.lines().next().or(self.closing_brace) {
            Some(stray) => stray.unexpected(DECLARATION),
            None => Ok(()),
        }
    }

    pub fn expect_closed(&self) -> Parsed {
        let Some(mut brace) = self.closing_brace else {
            let last = self.lines().next_back().unwrap_or(self.head);
            return Err(Code::ParseSyntax.at(last.loc(), "expected '}' after this line").into());
        };
        brace.expect("}")?;
        brace.expect_end()
    }
}

pub(super) const DECLARATION: &str = "'func', 'global', 'type' or 'source'";

/// The items of `text`, and the first line of each stretch that belongs to none.
pub(super) fn outline(text: &str) -> (Vec<Item<'_>>, Vec<Cursor<'_>>) {
    let mut items: Vec<Item> = Vec::new();
    let mut strays = Vec::new();
    let mut is_skipping = false;
    for (line, number) in line_ranges(text.as_bytes()).zip(1..) {
        let (start, end) = (line.start as u32, line.end as u32);
        let cursor = Cursor::new(&text[line], number);
        if cursor.is_at_end() {
            continue;
        }
        if let Some((keyword, head)) = item_start(cursor) {
            items.push(Item { keyword, head, lines: Vec::new(), text, closing_brace: None });
            is_skipping = false;
            continue;
        }
        let has_body = |item: &&mut Item| item.keyword == Keyword::Func;
        match items.last_mut().filter(has_body).filter(|item| item.closing_brace.is_none()) {
            Some(item) if cursor.is_at(b'}') => item.closing_brace = Some(cursor),
            Some(item) => item.lines.push(Line { start, end, number }),
            None if is_skipping => {}
            None => {
                strays.push(cursor);
                is_skipping = true;
            }
        }
    }
    (items, strays)
}

#[inline]
fn item_start(mut cursor: Cursor) -> Option<(Keyword, Cursor)> {
    if cursor.is_at(b'%') {
        return None;
    }
    let keyword = match cursor.word() {
        "esper" => Keyword::Esper,
        "source" => Keyword::Source,
        "type" => Keyword::Type,
        "global" => Keyword::Global,
        "func" => Keyword::Func,
        _ => return None,
    };
    let is_label = cursor.is_at(b':') || (cursor.is_at(b'(') && cursor.ends_in_colon());
    (!is_label).then_some((keyword, cursor))
}
