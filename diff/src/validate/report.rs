//! The verdict on a pass, and the figures behind it.

use super::messages::Answer;
use crate::report::table;
use indicatif::HumanCount;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

/// More lines than this of a unit or a difference are left to the files.
const SHOWN_LINES: usize = 60;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Valid,
    Invalid,
    /// It never changed a unit whose runs could be compared, so nothing is known of it.
    #[default]
    NotExercised,
}

/// What a validation found. `Display` gives the text that `esper-diff validate` prints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub pass: String,
    pub verdict: Verdict,
    pub seed: u64,
    pub files: u64,
    pub generated: u64,
    /// The generated units that were derived from one on which the pass fired.
    pub leaning: u64,
    /// A trial is one unit at one place in a pipeline.
    pub trials: u64,
    pub changed: u64,
    /// The runs of changed units that were compared.
    pub compared_runs: u64,
    pub rules: BTreeMap<String, Rule>,
    pub never_fired: Vec<String>,
    /// Whether [`Rule::cases`] has every `i8` for rules with three or more unknowns too.
    pub rules_checked_fully: bool,
    pub alone: Effect,
    /// `-O2` with the pass, against `-O2` without it.
    pub in_pipeline: Effect,
    pub growth: Vec<Growth>,
    /// The shapes for which there was no time.
    pub not_timed: Vec<String>,
    /// How many outputs each lane ran.
    pub lanes: BTreeMap<String, u64>,
    /// Trials that go wrong without the pass too, by what goes wrong.
    pub not_judged: BTreeMap<String, u64>,
    pub rejection: Option<Rejection>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Rule {
    pub fired: u64,
    /// In how many trials.
    pub trials: u64,
    /// On how many choices of types, constants and operands it was checked by itself, if it was.
    pub cases: Option<u64>,
}

/// Sums without and with the pass, over a sample of the units that it changed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Effect {
    pub units: u64,
    pub instructions: [u64; 2],
    pub steps: [u64; 2],
}

/// The time on the largest unit of one shape.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Growth {
    pub shape: String,
    pub instructions: u64,
    pub cpu_seconds: f64,
    /// Against a quarter of the size: 1 is linear, and 2 quadratic.
    pub exponent: f64,
}

/// Why a pass is not valid.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejection {
    /// As in a finding: `mismatch`, `crash`, `hang`, `invalid-ir`, `nondeterminism`, `slow`.
    pub kind: String,
    pub problem: String,
    pub details: String,
    /// The rule of the first wrong rewrite.
    pub rule: Option<String>,
    pub origin: String,
    /// The pipeline that it needs, with `*` for the pass.
    pub place: Option<String>,
    /// The reduced unit as the pass gets it, and as it goes wrong.
    pub before: String,
    pub after: Option<String>,
    pub folder: Option<PathBuf>,
}

impl Effect {
    /// From instructions and steps, without and with the pass.
    pub(super) fn of(without: [u64; 2], with: [u64; 2]) -> Effect {
        Effect { units: 1, instructions: [without[0], with[0]], steps: [without[1], with[1]] }
    }

    fn add(&mut self, more: Effect) {
        self.units += more.units;
        for side in 0..2 {
            self.instructions[side] += more.instructions[side];
            self.steps[side] += more.steps[side];
        }
    }
}

impl Report {
    pub fn is_valid(&self) -> bool {
        self.verdict == Verdict::Valid
    }

    /// Panics with the whole report unless the pass is valid.
    #[track_caller]
    pub fn assert_valid(&self) {
        assert!(self.is_valid(), "{self}");
    }

    /// The verdict in one line.
    pub fn headline(&self) -> String {
        let Report { pass, trials, changed, .. } = self;
        match &self.rejection {
            Some(rejection) => format!("{pass} is not valid: {}", rejection.problem),
            None if self.is_valid() => format!("{pass} is valid"),
            None if *changed == 0 => {
                format!(
                    "{pass} is not valid: not exercised, as it never changed a unit in {trials} trials"
                )
            }
            None => {
                format!("{pass} is not valid: not exercised, as no unit that it changed has a run")
            }
        }
    }

    pub(super) fn count(&mut self, answer: &Answer, is_alone: bool) {
        self.trials += 1;
        self.changed += u64::from(answer.has_changed);
        self.compared_runs += answer.compared_runs as u64;
        for (name, count) in &answer.rules {
            let rule = self.rules.entry(name.clone()).or_default();
            (rule.fired, rule.trials) = (rule.fired + count, rule.trials + 1);
        }
        if let Some(effect) = answer.effect {
            if is_alone { &mut self.alone } else { &mut self.in_pipeline }.add(effect);
        }
        if let Some(what) = &answer.foreign {
            *self.not_judged.entry(what.clone()).or_default() += 1;
        }
    }

    fn write_rules(&self, f: &mut Formatter) -> fmt::Result {
        let checked = self.rules.values().filter(|rule| rule.cases.is_some()).count();
        let mut rows =
            vec![row(["rule", "fired", "in trials", if checked > 0 { "cases" } else { "" }])];
        for (name, Rule { fired, trials, cases }) in &self.rules {
            let cases = cases.map(count).unwrap_or_default();
            rows.push(vec![name.clone(), count(*fired), count(*trials), cases]);
        }
        writeln!(f, "\n{}", table(&rows, 1..4))?;
        if checked > 0 {
            let (rules, cases) = (self.rules.len(), self.rules.values().filter_map(|r| r.cases));
            writeln!(
                f,
                "{checked} of {rules} rules were checked on every i8 and on wider boundary values: {} cases",
                count(cases.sum())
            )?;
            if !self.rules_checked_fully {
                writeln!(
                    f,
                    "in a run this short, three or more unknowns get only the boundaries of i8"
                )?;
            }
        }
        if !self.never_fired.is_empty() {
            writeln!(f, "never fired: {}", self.never_fired.join(", "))?;
        }
        Ok(())
    }

    fn write_effects(&self, f: &mut Formatter) -> fmt::Result {
        let change = |[without, with]: [u64; 2]| {
            format!("{:+.1}%", 100.0 * (with as f64 - without as f64) / without.max(1) as f64)
        };
        let mut rows = vec![row(["effect on changed units", "size", "executed steps", "sample"])];
        for (name, effect) in [("alone", self.alone), ("in -O2", self.in_pipeline)] {
            if effect.units > 0 {
                let (size, steps) = (change(effect.instructions), change(effect.steps));
                rows.push(vec![name.to_owned(), size, steps, count(effect.units)]);
            }
        }
        if rows.len() > 1 { writeln!(f, "\n{}", table(&rows, 1..4)) } else { Ok(()) }
    }

    fn write_growth(&self, f: &mut Formatter) -> fmt::Result {
        let mut rows = vec![row(["shape", "instructions", "CPU ms", "exponent"])];
        for Growth { shape, instructions, cpu_seconds, exponent } in &self.growth {
            let (time, exponent) = (format!("{:.1}", 1e3 * cpu_seconds), format!("{exponent:.1}"));
            rows.push(vec![shape.clone(), count(*instructions), time, exponent]);
        }
        if rows.len() > 1 {
            writeln!(f, "\n{}", table(&rows, 1..4))?;
        }
        if !self.not_timed.is_empty() {
            writeln!(f, "no time was left to measure growth on: {}", self.not_timed.join(", "))?;
        }
        Ok(())
    }
}

fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(str::to_owned).to_vec()
}

fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

/// What a command printed may hold anything, so control characters are escaped.
fn quote(f: &mut Formatter, title: &str, text: &str) -> fmt::Result {
    writeln!(f, "\n{title}:")?;
    for line in text.lines().take(SHOWN_LINES) {
        let shown = line.chars().take(200).map(|c| match c.is_control() {
            true => c.escape_default().to_string(),
            false => c.to_string(),
        });
        writeln!(f, "{}", format!("  | {}", shown.collect::<String>()).trim_end())?;
    }
    match text.lines().count().saturating_sub(SHOWN_LINES) {
        0 => Ok(()),
        more => writeln!(f, "  | ... and {more} more lines"),
    }
}

impl Display for Rejection {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        quote(f, "before the pass", &self.before)?;
        self.after.iter().try_for_each(|after| quote(f, "after it", after))?;
        quote(f, &format!("{}, from {}", self.kind, self.origin), &self.details)?;
        self.rule
            .iter()
            .try_for_each(|rule| writeln!(f, "the first wrong rewrite is by the rule {rule}"))?;
        self.place.iter().try_for_each(|place| writeln!(f, "it needs the pipeline {place}"))?;
        self.folder
            .iter()
            .try_for_each(|folder| writeln!(f, "it is stored in {}", folder.display()))
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let [files, generated, leaning, changed, trials, runs] = [
            self.files,
            self.generated,
            self.leaning,
            self.changed,
            self.trials,
            self.compared_runs,
        ]
        .map(count);
        let (seed, share) = (self.seed, 100.0 * self.changed as f64 / self.trials.max(1) as f64);
        writeln!(
            f,
            "{files} files and {generated} units of seed {seed}, {leaning} of them leaning toward the pass"
        )?;
        writeln!(
            f,
            "it fired in {changed} of {trials} trials ({share:.1}%); {runs} runs were compared"
        )?;
        for (what, trials) in &self.not_judged {
            writeln!(f, "{trials} trials were not judged: {what}")?;
        }
        if let Some(rejection) = &self.rejection {
            rejection.fmt(f)?;
        } else {
            let lanes = self.lanes.iter().map(|(lane, units)| format!("{lane} {}", count(*units)));
            if !self.lanes.is_empty() {
                writeln!(f, "outputs run in each lane: {}", lanes.collect::<Vec<_>>().join(", "))?;
            }
            if !self.rules.is_empty() {
                self.write_rules(f)?;
            }
            self.write_effects(f)?;
            self.write_growth(f)?;
        }
        write!(f, "\n{}", self.headline())
    }
}
