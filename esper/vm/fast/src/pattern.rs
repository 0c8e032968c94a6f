//! The notation of the table of forms, its expansion at compile time, and finding a form in it.

use crate::step::Step;
use rustc_hash::FxHashMap;

/// `dispatch.rs` has room for these.
const MOST_STEPS: usize = 8;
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
    branches: FxHashMap<(u16, Step), Branch>,
}

#[derive(Clone, Copy)]
struct Branch {
    number: u16,
    /// The form that ends here.
    form: Option<u16>,
}

impl Trie {
    pub fn new(forms: &[Form]) -> Trie {
        let mut branches = FxHashMap::with_capacity_and_hasher(forms.len(), Default::default());
        for (number, form) in forms.iter().enumerate() {
            let mut parent = 0;
            for (index, &step) in form.steps[..form.length].iter().enumerate() {
                let fresh = Branch { number: branches.len() as u16 + 1, form: None };
                let branch = branches.entry((parent, step)).or_insert(fresh);
                if index + 1 == form.length {
                    branch.form = Some(number as u16);
                }
                parent = branch.number;
            }
        }
        Trie { branches }
    }

    /// The number and the length of each form that `steps` starts with.
    pub fn prefixes(&self, steps: &[Step]) -> impl Iterator<Item = (u16, usize)> {
        let mut parent = 0;
        let path = steps.iter().map_while(move |&step| {
            let branch = self.branches.get(&(parent, step))?;
            parent = branch.number;
            Some(branch.form)
        });
        path.zip(1..).filter_map(|(form, length)| Some((form?, length)))
    }
}
