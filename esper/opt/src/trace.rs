//! The record of rewrites, and the fuel that limits them.

use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

type Name = &'static str;

/// Counts the rules that fire. Bisecting on `fuel` finds the one rewrite that breaks a unit.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// Only this many more rewrites happen.
    pub fuel: Option<u64>,
    pass: Name,
    last_rule: Option<Name>,
    rewrites: u64,
    /// Keyed by where the names lie, which is quicker than reading them.
    counts: FxHashMap<[usize; 3], (Name, Name, u64)>,
}

impl Trace {
    pub fn with_fuel(fuel: u64) -> Trace {
        Trace { fuel: Some(fuel), ..Trace::default() }
    }

    /// Says which pass the following rewrites belong to.
    pub fn start(&mut self, pass: Name) {
        self.pass = pass;
    }

    pub(crate) fn pass(&self) -> Name {
        self.pass
    }

    /// Asks to make one rewrite. After one refusal, all are refused.
    pub fn allows(&mut self, rule: Name) -> bool {
        match &mut self.fuel {
            Some(0) => return false,
            Some(fuel) => *fuel -= 1,
            None => {}
        }
        let key = [self.pass.as_ptr().addr(), rule.as_ptr().addr(), rule.len()];
        self.counts.entry(key).or_insert((self.pass, rule, 0)).2 += 1;
        self.last_rule = Some(rule);
        self.rewrites += 1;
        true
    }

    /// Each pass and rule that fired, and how often, in order of name.
    pub fn fired(&self) -> impl Iterator<Item = (Name, Name, u64)> + use<> {
        let mut totals = BTreeMap::new();
        for &(pass, rule, count) in self.counts.values() {
            *totals.entry((pass, rule)).or_insert(0) += count;
        }
        totals.into_iter().map(|((pass, rule), count)| (pass, rule, count))
    }

    pub fn last_rule(&self) -> Option<Name> {
        self.last_rule
    }

    /// How many rewrites have happened: the fuel that it takes to repeat them.
    pub fn rewrites(&self) -> u64 {
        self.rewrites
    }
}
