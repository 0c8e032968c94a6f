//! What the gate found for each program, and what that comes to.

use super::timing::{Sample, Timing};
use super::{Pair, Policy, Side};
use regex_lite::Regex;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// In the order in which reports list programs.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    NewlyFailing,
    Changed,
    RuntimeOnly,
    Allowed,
    NewlyPassing,
    FailingOnBoth,
    #[default]
    Identical,
}

impl Class {
    pub const ALL: [(Class, &str); 7] = [
        (Class::Identical, "identical"),
        (Class::RuntimeOnly, "runtime-only"),
        (Class::Allowed, "changed and allowed"),
        (Class::Changed, "changed"),
        (Class::FailingOnBoth, "failing on both sides"),
        (Class::NewlyFailing, "newly failing"),
        (Class::NewlyPassing, "newly passing"),
    ];
}

/// What fails the gate in any class.
#[derive(PartialEq, Serialize)]
#[serde(rename_all = "kebab-case", tag = "kind", content = "detail")]
pub enum Problem {
    Behaviour(String),
    Diagnostic(String),
    ForbiddenSymbol(String),
}

impl Problem {
    fn name(&self) -> &'static str {
        match self {
            Problem::Behaviour(_) => "with changed behaviour",
            Problem::Diagnostic(_) => "with a changed diagnostic code",
            Problem::ForbiddenSymbol(_) => "with a forbidden symbol",
        }
    }
}

pub struct Rules {
    pub allow: Option<Regex>,
    pub is_behaviour_only: bool,
    /// In percent.
    pub tolerance: f64,
    pub judges_time: bool,
    pub policy: Policy,
}

impl Rules {
    fn forbids(&self, class: Class) -> bool {
        class == Class::NewlyFailing
            || !self.is_behaviour_only && matches!(class, Class::Changed | Class::RuntimeOnly)
    }

    pub(super) fn objects_to(&self, row: &Row) -> bool {
        self.forbids(row.class) || !row.problems.is_empty()
    }
}

/// One program.
#[derive(Default, Serialize)]
pub struct Row {
    pub name: String,
    pub class: Class,
    pub fails_the_gate: bool,
    /// The outputs that differ.
    pub differs_in: Vec<String>,
    /// The first difference, or the compiler's complaint.
    pub detail: String,
    pub problems: Vec<Problem>,
    /// The runs that were compared, and why not if it differs and some were not.
    pub runs: u64,
    pub not_run: Option<String>,
    /// Of the linked file, or else of the object.
    pub size: Option<Pair<u64>>,
    /// By how many bytes each symbol in it has grown.
    pub symbols: BTreeMap<String, i64>,
    #[serde(skip)]
    pub time: Option<Sample>,
}

impl Row {
    pub(super) fn note(&mut self, problem: Option<Problem>) {
        let fresh = problem.filter(|problem| !self.problems.contains(problem));
        self.problems.extend(fresh);
    }
}

#[derive(Serialize)]
pub struct SymbolChange {
    pub name: String,
    pub programs: u64,
    pub bytes: i64,
}

/// The gate's `summary.json`.
#[derive(Serialize)]
pub struct Judgement {
    pub format: u32,
    pub passed: bool,
    /// Why it did not.
    pub reasons: Vec<String>,
    /// What was not checked.
    pub notes: Vec<String>,
    pub base: Side,
    pub candidate: Side,
    /// Of the generated units.
    pub seed: Option<u64>,
    pub classes: BTreeMap<Class, usize>,
    pub runs: u64,
    pub time: Option<Timing>,
    pub size: Pair<u64>,
    /// The largest change first.
    pub symbols: Vec<SymbolChange>,
    /// The worst first.
    pub programs: Vec<Row>,
}

impl Judgement {
    pub(super) fn new(
        sides: &Pair<Side>,
        rules: &Rules,
        mut rows: Vec<Row>,
        time: Option<Timing>,
    ) -> Judgement {
        let mut classes = BTreeMap::from(Class::ALL.map(|(class, _)| (class, 0)));
        let (mut problems, mut not_run) = (BTreeMap::new(), BTreeMap::new());
        let (mut symbols, mut size) = (BTreeMap::new(), [0; 2]);
        for row in &mut rows {
            row.fails_the_gate = rules.objects_to(row);
        }
        for row in &rows {
            *classes.entry(row.class).or_default() += 1;
            let kinds: BTreeSet<_> = row.problems.iter().map(Problem::name).collect();
            kinds.into_iter().for_each(|kind| *problems.entry(kind).or_insert(0) += 1);
            row.not_run.iter().for_each(|why| *not_run.entry(why).or_insert(0) += 1);
            row.size.iter().flatten().zip(&mut size).for_each(|(bytes, total)| *total += bytes);
            for (name, change) in &row.symbols {
                let (programs, bytes) = symbols.entry(name).or_insert((0, 0));
                (*programs, *bytes) = (*programs + 1, *bytes + change);
            }
        }

        let forbidden = Class::ALL.into_iter().filter(|&(class, _)| rules.forbids(class));
        let counts =
            problems.into_iter().chain(forbidden.map(|(class, name)| (name, classes[&class])));
        let mut reasons: Vec<String> = counts
            .filter(|count| count.1 > 0)
            .map(|(name, count)| format!("{count} {name}"))
            .collect();
        let mut notes: Vec<String> =
            not_run.into_iter().map(|(why, count)| format!("{count} not run: {why}")).collect();
        match &time {
            Some(time) if time.is_too_slow && rules.judges_time => {
                reasons.push("it compiles more slowly".into())
            }
            Some(_) if !rules.judges_time => {
                notes.push("compile time is not judged without --tolerance".into())
            }
            _ => {}
        }
        let unused = rules.policy.unused(rows.iter().map(|row| row.name.as_str()));
        notes.extend(
            unused.iter().map(|pattern| format!("no program matches '{pattern}' of gate.forbid")),
        );

        let change = |(name, (programs, bytes)): (&String, _)| SymbolChange {
            name: name.clone(),
            programs,
            bytes,
        };
        let mut symbols: Vec<_> = symbols.into_iter().map(change).collect();
        symbols.sort_by_key(|symbol| Reverse(symbol.bytes.abs()));
        rows.sort_by_key(|row| (row.problems.is_empty(), row.class));
        let [base, candidate] = sides.clone();
        Judgement {
            format: 1,
            passed: reasons.is_empty(),
            reasons,
            notes,
            base,
            candidate,
            seed: None,
            classes,
            runs: rows.iter().map(|row| row.runs).sum(),
            time,
            size,
            symbols,
            programs: rows,
        }
    }
}
