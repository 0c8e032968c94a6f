//! What makes two findings the same bug.

use crate::hash;
use crate::worker::protocol::Clue;
use esper::ir::Unit;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// A reduced unit with more operations than this fails for its bulk, not for any one of them.
const TELLING_OPERATIONS: usize = 6;

/// Every reduced unit is apt to have these.
const SCAFFOLDING: &[&str] =
    &["ldi", "ldf", "addr", "slot", "halloc", "nop", "jmp", "ret", "trap", "unreachable"];

/// The rule of a finding with no clue whose reduction ran out of time.
const NOT_REDUCED: &str = "not reduced";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub blame: String,
    pub rule: String,
    /// The operations that the bug seems to need. Empty if the rule is exact by itself.
    pub operations: BTreeSet<String>,
}

pub fn operations(unit: &Unit) -> BTreeSet<&'static str> {
    let mut names = BTreeSet::new();
    for (_, function) in unit.functions() {
        names.extend(function.insts().map(|inst| function.op_name(inst)));
        names.extend(function.blocks.values().map(|block| block.terminator.name()));
    }
    names
}

impl Signature {
    pub fn exact(blame: &str, rule: &str) -> Signature {
        Signature { blame: blame.into(), rule: rule.into(), ..Signature::default() }
    }

    /// `backend` is blamed unless the clue names a pass.
    pub fn new(backend: &str, clue: &Clue, reduced: &Unit, is_fully_reduced: bool) -> Signature {
        let mut operations = operations(reduced);
        operations.retain(|name| !SCAFFOLDING.contains(name));
        let is_telling = operations.len() <= TELLING_OPERATIONS;
        let exact = Signature::exact;
        let rule = match clue {
            Clue::Pass { pass, rule } => return exact(pass, rule),
            Clue::Variant(rule) => return exact("variant", rule),
            Clue::Message(gist) => return exact(backend, gist),
            Clue::Operation(name) if is_telling || !is_fully_reduced => {
                return exact(backend, name);
            }
            _ if !is_fully_reduced => NOT_REDUCED.to_owned(),
            _ if !is_telling => "many operations together".to_owned(),
            _ if operations.is_empty() => "constants, addresses and jumps".to_owned(),
            _ => operations.iter().copied().collect::<Vec<_>>().join(" "),
        };
        let operations = operations.into_iter().map(str::to_owned).collect();
        Signature { blame: backend.to_owned(), rule, operations }
    }

    pub fn text(&self) -> String {
        format!("{}: {}", self.blame, self.rule)
    }

    pub fn id(&self) -> String {
        format!("{:06x}", hash::stable(&[self.text().as_bytes()]) >> 40)
    }

    /// A signature covers only those that are at least as vague.
    pub fn vagueness(&self) -> (bool, usize) {
        (self.rule == NOT_REDUCED, self.operations.len())
    }

    /// Whether a finding with the signature `other` is a repeat of this one. Reduction can leave a
    /// few more operations in one unit than in another.
    pub fn covers(&self, other: &Signature) -> bool {
        let is_needed = |operations: &BTreeSet<String>| match self.operations.len() {
            0 => operations.contains(self.rule.as_str()),
            _ => self.operations.is_subset(operations),
        };
        self.blame == other.blame
            && (self.rule == other.rule
                || other.rule == NOT_REDUCED
                || is_needed(&other.operations))
    }
}
