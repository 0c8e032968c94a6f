//! Joins the reducer to a lane.

use super::signature::operations;
use crate::case::case_text;
use crate::clock::Clock;
use crate::outcome::Kind;
use crate::session::LaneInfo;
use crate::settings::Settings;
use crate::worker::Worker;
use crate::worker::protocol::{Batch, Choice, Clue, Failed, Order, Patience, Report};
use anyhow::Result;
use esper_gen::Program;

/// Runs `programs` in one lane with exactly these settings.
pub fn check(
    worker: &mut Worker,
    programs: &[&Program],
    lane: &str,
    settings: &Settings,
    patience: Patience,
    explain: bool,
) -> Result<Report> {
    let texts = programs.iter().map(|program| case_text(program, &Settings::default(), |_| None));
    let reference = worker.load(Batch::Written(texts.collect()))?;
    if lane == crate::lanes::table::REFERENCE {
        return Ok(reference);
    }
    let order = Order {
        lane: lane.to_owned(),
        choice: Choice::Exactly(settings.clone()),
        patience,
        explain,
    };
    let mut report = worker.run(&order)?;
    report.tally.cpu_seconds += reference.tally.cpu_seconds;
    Ok(report)
}

/// Whether the kind of failure is too little to keep a reduction from slipping to another bug. A
/// unit with a wrong operation may well crash of something else later on.
fn needs_clue(failed: &Failed) -> bool {
    match failed.clue {
        Clue::Pass { .. } | Clue::Variant(_) => true,
        Clue::Operation(_) => failed.failure.kind != Kind::Mismatch,
        Clue::Message(_) | Clue::None => false,
    }
}

/// Whether `other` shows the bug that `first` did. A wrong result is the plainest way to show one.
pub fn is_same(first: &Failed, other: &Failed) -> bool {
    let is_same_kind = other.failure.gist() == first.failure.gist();
    match needs_clue(first) {
        true => other.clue == first.clue && (is_same_kind || other.failure.kind == Kind::Mismatch),
        false => is_same_kind,
    }
}

/// Accepts the candidates that fail as `failed` did.
pub struct SameFailure<'a, 'w> {
    pub worker: &'a mut Worker<'w>,
    pub clock: &'a Clock,
    pub lane: &'a LaneInfo,
    pub failed: &'a Failed,
    pub on_improvement: &'a mut dyn FnMut(&Program),
    /// What workers have spent.
    pub cpu_seconds: f64,
    pub error: Option<anyhow::Error>,
}

impl SameFailure<'_, '_> {
    /// Without the blamed operation, a candidate could only fail for another bug.
    fn may_fail(&self, candidate: &Program) -> bool {
        match &self.failed.clue {
            // Passes can make an operation that the unit is not written with.
            Clue::Operation(name) if !self.lane.is_optimised => {
                operations(&candidate.unit).contains(name.as_str())
            }
            _ => true,
        }
    }
}

impl esper_reduce::Test for SameFailure<'_, '_> {
    fn batch_size(&self) -> usize {
        match self.failed.failure.kind {
            // Every candidate that still hangs has to be waited for.
            Kind::Hang => 1,
            _ if self.failed.failure.run().is_none() => 1,
            // Starting an outside program costs more than many candidates do.
            _ if !self.lane.tools.is_empty() => 64,
            _ => 4,
        }
    }

    fn first_failing(&mut self, candidates: &[Program]) -> Option<usize> {
        let (indices, programs): (Vec<usize>, Vec<&Program>) =
            candidates.iter().enumerate().filter(|(_, candidate)| self.may_fail(candidate)).unzip();
        if programs.is_empty() {
            return None;
        }
        let explain = needs_clue(self.failed);
        let report = check(
            self.worker,
            &programs,
            &self.lane.name,
            &self.failed.settings,
            Patience::Short,
            explain,
        );
        let report = report.map_err(|error| self.error = Some(error)).ok()?;
        self.cpu_seconds += report.tally.cpu_seconds;
        report
            .failures
            .iter()
            .filter(|failed| is_same(self.failed, failed))
            .map(|failed| indices[failed.member])
            .min()
    }

    fn improved(&mut self, best: &Program) {
        (self.on_improvement)(best);
    }

    fn should_stop(&self) -> bool {
        self.error.is_some() || self.clock.is_up()
    }
}
