//! Checks the rules of `peephole` and `strength` one by one: on every `i8` operand and constant, and
//! on the boundary values of wider types.

mod columns;
pub(crate) mod samples;

use crate::{Pass, peephole, strength};
use columns::Columns;
use esper_ir::{Block, Diagnostics, Function, Linkage, Signature, Terminator, Type, Unit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// A rule with three or more unknowns gets only the boundary values of `i8`.
    Quick,
    /// Every `i8` for every unknown.
    Full,
}

/// What the check found out about one rule.
#[derive(Clone, Debug)]
pub struct RuleCheck {
    pub rule: &'static str,
    /// The rule is about addresses or memory, so it has no numbers to try. Only runs can check it.
    pub is_about_memory: bool,
    /// How many choices of types, constants and operands were compared; 0 if it never fired.
    pub cases: u64,
    pub counterexample: Option<Counterexample>,
}

impl RuleCheck {
    /// Whether the rule is wrong, or could have fired and never did.
    pub fn has_failed(&self) -> bool {
        self.counterexample.is_some() || (self.cases == 0 && !self.is_about_memory)
    }
}

/// A function `$f` that a rule breaks.
#[derive(Clone, Debug)]
pub struct Counterexample {
    pub before: Unit,
    pub after: Unit,
    /// What goes wrong, as in `$f(0x80) gave 0x1, and now gives a trap`.
    pub problem: String,
}

/// Checks one of the [rules](Pass::rules) of `pass`. `None` if the pass has no table of rules.
pub fn check_rule(pass: &Pass, rule: &'static str, depth: Depth) -> Option<RuleCheck> {
    let try_rule = match pass.name {
        "peephole" => peephole::check::try_rule,
        "strength" => strength::check::try_rule,
        _ => return None,
    };
    let mut checker = Checker::new(rule, depth);
    try_rule(&mut checker);
    Some(checker.found)
}

/// Few enough for the columns to stay in the cache.
const ROWS_AT_ONCE: usize = 512;

pub(crate) struct Checker {
    pub depth: Depth,
    pub found: RuleCheck,
    expected: Columns,
    actual: Columns,
}

impl Checker {
    pub fn new(rule: &'static str, depth: Depth) -> Checker {
        let found = RuleCheck { rule, is_about_memory: false, cases: 0, counterexample: None };
        Checker { depth, found, expected: Columns::default(), actual: Columns::default() }
    }

    /// Whether `after`, which the rule made, verifies.
    pub fn verifies(&mut self, before: &Function, after: &Function) -> bool {
        let result = verify(after);
        result.map_err(|errors| self.refute(before, after, errors.to_string())).is_ok()
    }

    /// Compares the two on `inputs`, which has a column for each parameter.
    pub fn compare(&mut self, before: &Function, after: &Function, inputs: &[Vec<u64>]) {
        let count = inputs.first().map_or(1, Vec::len);
        self.found.cases += count as u64;
        for start in (0..count).step_by(ROWS_AT_ONCE) {
            let rows = start..count.min(start + ROWS_AT_ONCE);
            self.expected.evaluate(before, inputs, rows.clone());
            self.actual.evaluate(after, inputs, rows.clone());
            let (expected, actual) = (&self.expected, &self.actual);
            if expected.results() == actual.results() && expected.traps == actual.traps {
                continue;
            }
            let outcome = |columns: &Columns, row| match columns.traps.contains(&row) {
                true => "a trap".to_owned(),
                false => format!("{:#x}", columns.results()[row]),
            };
            let mut outcomes =
                (0..rows.len()).map(|row| (row, outcome(expected, row), outcome(actual, row)));
            if let Some((row, old, new)) = outcomes.find(|(_, old, new)| old != new) {
                let args: Vec<_> =
                    inputs.iter().map(|of| format!("{:#x}", of[start + row])).collect();
                let problem = format!("$f({}) gave {old}, and now gives {new}", args.join(", "));
                return self.refute(before, after, problem);
            }
        }
    }

    fn refute(&mut self, before: &Function, after: &Function, problem: String) {
        let found = || Counterexample { before: unit_of(before), after: unit_of(after), problem };
        self.found.counterexample.get_or_insert_with(found);
    }
}

/// Verifies a function of one block that returns one value.
pub(crate) fn verify(function: &Function) -> Result<(), Diagnostics> {
    esper_ir::verify(&unit_of(function))
}

fn unit_of(function: &Function) -> Unit {
    let types =
        |values: &[_]| values.iter().map(|&value| function.ty(value)).collect::<Vec<Type>>();
    let results = match &function[Block::ENTRY].terminator {
        Terminator::Return(values) => types(values),
        _ => Vec::new(),
    };
    let signature = Signature::new(&types(function.params()), &results);
    let mut unit = Unit::new("rule");
    let symbol = unit.decls.declare_function("f", Linkage::Export, signature);
    unit.define(symbol.expect("the unit is empty"), function.clone());
    unit
}
