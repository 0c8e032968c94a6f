//! The notation of the table of forms, its expansion at compile time, and finding a form in it.

use crate::step::Step;
use rustc_hash::FxHashMap;

/// `dispatch.rs` has room for these.
const MOST_STEPS: usize = 9;
const MOST_FORMS: usize = 4096;

/// A run of steps that one handler performs.
#[derive(Clone, Copy)]
pub struct Form {
    pub steps: [Step; MOST_STEPS],
    pub length: usize,
}

impl Form {
    const EMPTY: Form = Form { steps: [Step::Jump; MOST_STEPS], length: 0 };

    pub const fn numbered(forms: &[Form], number: usize) -> Form {
        if number < forms.len() { forms[number] } else { Form::EMPTY }
    }
}

/// A set of runs of steps.
#[derive(Clone, Copy)]
pub enum Pattern {
    One(Step),
    /// A run from each of these, one after another.
    All(&'static [Pattern]),
    /// The runs of all of these.
    Any(&'static [Pattern]),
}

/// The step for each way to pick one item from each list.
macro_rules! each {
    ($step:ident $($list:tt)*) => { each!(@ $step () ($($list)*)) };
    (@ $step:ident ($($picked:expr,)*) ()) => { Pattern::One($step($($picked),*)) };
    (@ $step:ident $picked:tt ($list:tt $($rest:tt)*)) => { each!(@pick $step $picked $list ($($rest)*)) };
    (@pick $step:ident $picked:tt [$($item:ident)*] $rest:tt) => {
        Pattern::Any(&[$(each!(@add $step $picked $item $rest)),*])
    };
    (@add $step:ident ($($picked:tt)*) $item:ident $rest:tt) => { each!(@ $step ($($picked)* $item,) $rest) };
}
pub(crate) use each;

/// The patterns that are still to come in the form being made.
struct Rest<'a> {
    patterns: &'static [Pattern],
    then: Option<&'a Rest<'a>>,
}

pub struct Expansion {
    forms: [Form; MOST_FORMS],
    count: usize,
}

impl Expansion {
    pub const fn of(pattern: Pattern) -> Expansion {
        let mut expansion = Expansion { forms: [Form::EMPTY; MOST_FORMS], count: 0 };
        expansion.extend(Form::EMPTY, pattern, &Rest { patterns: &[], then: None });
        expansion
    }

    pub const fn forms(&self) -> &[Form] {
        self.forms.split_at(self.count).0
    }

    const fn extend(&mut self, mut form: Form, pattern: Pattern, rest: &Rest) {
        match pattern {
            Pattern::One(step) => {
                form.steps[form.length] = step;
                form.length += 1;
                self.finish(form, rest);
            }
            Pattern::All(patterns) => self.finish(form, &Rest { patterns, then: Some(rest) }),
            Pattern::Any(mut choices) => {
                while let [choice, others @ ..] = choices {
                    self.extend(form, *choice, rest);
                    choices = others;
                }
            }
        }
    }

    const fn finish(&mut self, form: Form, rest: &Rest) {
        match (rest.patterns, rest.then) {
            ([next, patterns @ ..], then) => self.extend(form, *next, &Rest { patterns, then }),
            ([], Some(then)) => self.finish(form, then),
            ([], None) => {
                self.forms[self.count] = form;
                self.count += 1;
            }
        }
    }
}

/// The forms as a tree of their steps.
pub struct Trie {
    /// Each step that some form has.
    letters: FxHashMap<Step, Letter>,
    branches: FxHashMap<(u16, Letter), Prefix>,
}

pub type Letter = u16;

/// The start of some forms. The default is the empty one.
#[derive(Clone, Copy, Default)]
pub struct Prefix {
    number: u16,
    /// The form that ends here.
    pub form: Option<u16>,
    pub is_continued: bool,
}

impl Trie {
    pub fn new(forms: &[Form]) -> Trie {
        let mut letters = FxHashMap::default();
        let mut branches = FxHashMap::with_capacity_and_hasher(forms.len(), Default::default());
        for (form, number) in forms.iter().zip(0..) {
            let mut parent = 0;
            for (index, &step) in form.steps[..form.length].iter().enumerate() {
                let fresh = letters.len() as Letter;
                let letter = *letters.entry(step).or_insert(fresh);
                let fresh = Prefix { number: branches.len() as u16 + 1, ..Prefix::default() };
                let prefix: &mut Prefix = branches.entry((parent, letter)).or_insert(fresh);
                if index + 1 == form.length {
                    assert!(prefix.form.replace(number).is_none(), "the table has a form twice");
                } else {
                    prefix.is_continued = true;
                }
                parent = prefix.number;
            }
        }
        Trie { letters, branches }
    }

    pub fn letter(&self, step: Step) -> Option<Letter> {
        self.letters.get(&step).copied()
    }

    #[inline]
    pub fn extend(&self, prefix: Prefix, letter: Letter) -> Option<Prefix> {
        self.branches.get(&(prefix.number, letter)).copied()
    }
}
