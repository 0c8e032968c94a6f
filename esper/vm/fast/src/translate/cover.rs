//! Finds the cheapest forms that together perform a list of steps.

use crate::forms::FORMS;
use crate::pattern::{Letter, Prefix, Trie};
use crate::step::Step;
use std::sync::LazyLock;

/// What a dispatch costs, and a step without a form, where a step costs 1.
const FORM_COST: u32 = 8;
const RARE_COST: u32 = 40;

static TRIE: LazyLock<Trie> = LazyLock::new(|| Trie::new(FORMS));

/// What choosing needs to know of a step.
#[derive(Clone, Copy)]
pub struct Piece {
    letter: Option<Letter>,
    /// It does no harm, and no good.
    is_optional: bool,
    starts_form: bool,
}

impl Piece {
    pub fn new(step: Step, is_optional: bool, starts_form: bool) -> Piece {
        Piece { letter: TRIE.letter(step), is_optional, starts_form }
    }
}

/// The best way to start at some piece.
#[derive(Clone, Copy, Default)]
pub struct Choice {
    /// From there to the end.
    cost: u32,
    pub form: Option<u16>,
    /// The pieces that it passes, and a bit for each of those that it performs.
    pub length: u8,
    pub performed: u32,
}

/// For each piece, the first form of the cheapest cover from there to the end.
pub fn choose(pieces: &[Piece]) -> Vec<Choice> {
    let (mut choices, mut end) = (vec![Choice::default(); pieces.len() + 1], pieces.len());
    for (first, piece) in pieces.iter().enumerate().rev() {
        let after = &choices[first + 1..];
        let skipped = Choice { cost: after[0].cost, form: None, length: 1, performed: 0 };
        choices[first] = if piece.is_optional {
            skipped
        } else {
            let best = Choice { cost: skipped.cost + RARE_COST, performed: 1, ..skipped };
            let mut search = Search { trie: &TRIE, pieces: &pieces[first..end], after, best };
            search.from(0, Prefix::default(), 0);
            search.best
        };
        if piece.starts_form {
            end = first;
        }
    }
    choices
}

/// Tries every form that starts with the first of `pieces`.
struct Search<'a> {
    trie: &'a Trie,
    pieces: &'a [Piece],
    /// The best choice after each piece.
    after: &'a [Choice],
    best: Choice,
}

impl Search<'_> {
    /// No two optional pieces are adjacent, so this recurses at most as deep as a form is long.
    fn from(&mut self, mut index: usize, mut prefix: Prefix, mut performed: u32) {
        while let Some(&Piece { letter, is_optional, .. }) = self.pieces.get(index) {
            if is_optional {
                self.from(index + 1, prefix, performed);
            }
            let Some(longer) = letter.and_then(|letter| self.trie.extend(prefix, letter)) else {
                return;
            };
            (prefix, performed) = (longer, performed | 1 << index);
            let cost = self.after[index].cost + FORM_COST + performed.count_ones();
            index += 1;
            if prefix.form.is_some() && cost <= self.best.cost {
                self.best = Choice { cost, form: prefix.form, length: index as u8, performed };
            }
            if !prefix.is_continued {
                return;
            }
        }
    }
}
