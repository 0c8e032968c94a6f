//! Turns one failure into a [`Finding`].

use super::shrink::{SameFailure, check, is_same};
use super::signature::Signature;
use super::{Finding, FindingEntry, LaneOutcome};
use crate::case::case_text;
use crate::cpu::thread_cpu_time;
use crate::imported::{IMPORTER, Original};
use crate::lanes::table::REFERENCE;
use crate::oracle::with_expectations;
use crate::outcome::{Evidence, Kind};
use crate::report::printable;
use crate::session::Session;
use crate::settings::Settings;
use crate::worker::protocol::{Batch, Clue, Failed, Patience};
use crate::worker::{Stopped, Worker};
use anyhow::Result;
use esper_gen::Program;
use std::collections::BTreeSet;
use std::time::Duration;

/// How long confirming and blaming may go on after the clock has stopped, so that nothing is lost.
const GRACE: Duration = Duration::from_secs(5);

/// A unit that failed in a lane.
#[derive(Clone)]
pub struct Sighting {
    pub program: Program,
    pub lane: String,
    pub failed: Failed,
    pub origin: Origin,
}

/// Where a unit came from.
#[derive(Clone, Default)]
pub struct Origin {
    pub name: String,
    pub imported: Option<Original>,
}

impl From<String> for Origin {
    fn from(name: String) -> Origin {
        Origin { name, imported: None }
    }
}

impl Sighting {
    /// As a test file that says how it failed.
    pub fn case(&self) -> String {
        let Sighting { program, lane, failed, origin } = self;
        let (kind, details) = (failed.failure.kind, failed.failure.details(lane));
        let story = format!("{kind}, from {}\n{details}", origin.name);
        let story: String = story.lines().take(40).map(|line| format!("; | {line}\n")).collect();
        let case = with_expectations(program, &failed.settings);
        format!("; lane: {lane}\n{}{case}", printable(&story))
    }

    /// A variant that has made a compiler fail becomes the unit, since reducing the original
    /// would give other variants.
    pub fn with_variant_made(mut self) -> Sighting {
        if !matches!(self.failed.clue, Clue::Variant(_))
            && let Some(variant) = self.failed.settings.variant.take()
        {
            self.program.unit = variant.of(&self.program);
            self.origin.name += &format!(", as its variant {variant}");
        }
        self
    }

    /// The module, if the VM differs from what wasmtime makes of it.
    fn misimported(&self) -> Option<&Original> {
        self.origin.imported.as_ref().filter(|_| self.lane == REFERENCE)
    }
}

pub struct Reduction {
    pub sighting: Sighting,
    pub is_complete: bool,
    pub cpu_seconds: f64,
}

pub struct Investigator<'a, 'w> {
    session: &'a Session,
    worker: &'a mut Worker<'w>,
    /// The first error since the failure was confirmed. It cuts the work short, and is for the
    /// caller to raise once what there is has been stored.
    pub breakdown: Option<anyhow::Error>,
}

impl<'a, 'w> Investigator<'a, 'w> {
    pub fn new(session: &'a Session, worker: &'a mut Worker<'w>) -> Self {
        Investigator { session, worker, breakdown: None }
    }

    /// `None` if the clock or an error cut it short.
    fn unless_stopped<T>(&mut self, result: Result<T>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(error) if error.is::<Stopped>() => {}
            Err(error) => _ = self.breakdown.get_or_insert(error),
        }
        None
    }

    fn with_grace<T>(&mut self, work: impl FnOnce(&mut Worker) -> T) -> T {
        let before = self.worker.grace;
        self.worker.grace = before.max(GRACE);
        let result = work(self.worker);
        self.worker.grace = before;
        result
    }

    fn fails(
        &mut self,
        program: &Program,
        lane: &str,
        settings: &Settings,
    ) -> Result<Option<Failed>> {
        let report = self
            .with_grace(|worker| check(worker, &[program], lane, settings, Patience::Long, true))?;
        Ok(report.failures.into_iter().next())
    }

    /// Runs the unit alone, twice. `None` unless it fails both times. Only a hang takes so long that
    /// the end of `--time` gives it up.
    pub fn confirm(&mut self, sighting: Sighting) -> Result<Option<Sighting>> {
        self.worker.ignores_time_limit = sighting.failed.failure.kind != Kind::Hang;
        let confirmed = self.repeat(sighting.with_variant_made());
        self.worker.ignores_time_limit = false;
        confirmed
    }

    fn repeat(&mut self, sighting: Sighting) -> Result<Option<Sighting>> {
        if let Some(original) = sighting.misimported() {
            let batch = Batch::Written(vec![original.case.clone()]);
            let failed = self.with_grace(|worker| worker.load(batch))?.failures.pop();
            return Ok(failed.map(|failed| Sighting { failed, ..sighting }));
        }
        let Some(failed) =
            self.fails(&sighting.program, &sighting.lane, &sighting.failed.settings)?
        else {
            return Ok(None);
        };
        if self.fails(&sighting.program, &sighting.lane, &failed.settings)?.is_none() {
            return Ok(None);
        }
        self.with_grace(|worker| worker.rule_out_breakdown(&sighting.lane, &failed.failure))?;
        Ok(Some(Sighting { failed, ..sighting }))
    }

    /// Shrinks a confirmed sighting for as long as the clock allows.
    pub fn reduce(
        &mut self,
        sighting: &Sighting,
        on_improvement: &mut dyn FnMut(&Program),
    ) -> Reduction {
        let mut reduction =
            Reduction { sighting: sighting.clone(), is_complete: false, cpu_seconds: 0.0 };
        // The reducer keeps to units that the VM accepts.
        let Some(lane) = self.session.lane(&sighting.lane) else { return reduction };
        let start = thread_cpu_time();
        let mut test = SameFailure {
            worker: self.worker,
            clock: &self.session.clock,
            lane,
            failed: &sighting.failed,
            on_improvement,
            cpu_seconds: 0.0,
            error: None,
        };
        let mut program = sighting.program.clone();
        if let Some(run) = sighting.failed.failure.run() {
            let alone =
                Program { runs: vec![program.runs[run].clone()], unit: program.unit.clone() };
            if esper_reduce::Test::first_failing(&mut test, std::slice::from_ref(&alone)).is_some()
            {
                program = alone;
            }
        }
        let program = esper_reduce::reduce(program, &mut test);
        reduction.cpu_seconds = test.cpu_seconds + (thread_cpu_time() - start).as_secs_f64();
        let ended = test.error.map_or(Ok(()), Err);
        reduction.is_complete = self.unless_stopped(ended).is_some() && !self.session.clock.is_up();

        // The simplest settings with which the result still fails, now with full patience.
        for settings in simpler_settings(&sighting.failed) {
            let failed = self.fails(&program, &lane.name, &settings);
            let failed = self.unless_stopped(failed).flatten();
            if let Some(failed) = failed.filter(|failed| is_same(&sighting.failed, failed)) {
                reduction.sighting = Sighting { program, failed, ..reduction.sighting };
                return reduction;
            }
        }
        Reduction { is_complete: false, ..reduction }
    }

    /// Reduces and blames a confirmed sighting.
    pub fn investigate(&mut self, original: &Sighting) -> Finding {
        let Reduction { sighting, is_complete, cpu_seconds } = self.reduce(original, &mut |_| {});
        let Sighting { program, lane, failed: Failed { settings, failure, clue, .. }, origin } =
            &sighting;
        let verdicts = self.ask_every_lane(&sighting);
        let anatomy = match lane.as_str() {
            REFERENCE => None,
            _ => {
                let anatomy = self.with_grace(|worker| {
                    worker.load(Batch::Written(vec![case_text(program, settings, |_| None)]))?;
                    worker.dissect(lane, settings)
                });
                self.unless_stopped(anatomy)
            }
        };

        let majority = self.majority_against_vm(&sighting, &verdicts);
        let wrong = verdicts.iter().filter(|verdict| verdict.1.is_some());
        let mut lanes: Vec<String> = wrong.map(|verdict| verdict.0.clone()).collect();
        if majority.is_some() || lanes.is_empty() {
            lanes = vec![REFERENCE.to_owned()];
        }
        let backend = self.session.lane(&lanes[0]).map_or(REFERENCE, |lane| &lane.backend);
        // Reduction can change how a bug shows, so that printing its values hides it.
        let clue = if *clue == Clue::None { &original.failed.clue } else { clue };
        let signature = match sighting.misimported() {
            Some(_) => Signature::exact(IMPORTER, "the VM differs from wasmtime"),
            None => Signature::new(backend, clue, &program.unit, is_complete),
        };

        let header = format!(
            "; finding: {}\n; blame: {}\n; lane: {lane}\n",
            signature.id(),
            signature.text()
        );
        let reduced = match (sighting.misimported(), &majority, failure.run()) {
            (Some(original), ..) => original.case.clone(),
            (_, Some(outcome), Some(run)) => {
                case_text(program, settings, |index| (index == run).then(|| outcome.clone()))
            }
            _ => with_expectations(program, settings),
        };
        Finding {
            format: 1,
            signature: signature.text(),
            origin: origin.name.clone(),
            lane: lane.clone(),
            failure: failure.clone(),
            diff: failure.details(lane),
            outcomes: outcomes(&sighting, verdicts, &lanes),
            entry: FindingEntry {
                id: signature.id(),
                kind: failure.kind,
                lanes,
                blame: signature.blame.clone(),
                rule: signature.rule.clone(),
                count: 1,
                known: None,
                folder: String::new(),
            },
            original_instructions: original.program.unit.instruction_count(),
            reduced_instructions: program.unit.instruction_count(),
            reduce_cpu_seconds: cpu_seconds,
            reduced: format!("{header}{reduced}"),
            anatomy: anatomy.unwrap_or_default(),
            command: String::new(),
            tools: self.session.versions().clone(),
            found_after: self.session.clock.elapsed().as_secs_f64(),
            original: format!(
                "; lane: {lane}\n{}",
                with_expectations(&original.program, &original.failed.settings)
            ),
            module: origin.imported.as_ref().map(|original| original.module.clone()),
            signature_parts: signature,
            is_cut_short: self.session.clock.is_interrupted() || self.breakdown.is_some(),
        }
    }

    /// Each lane that could compare the unit, and how it failed if it did.
    fn ask_every_lane(&mut self, sighting: &Sighting) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        for lane in &self.session.lanes {
            if lane.name == sighting.lane {
                verdicts.push((lane.name.clone(), Some(sighting.failed.clone())));
                continue;
            }
            let (programs, settings) = ([&sighting.program], &sighting.failed.settings);
            let report = self.with_grace(|worker| {
                let report =
                    check(worker, &programs, &lane.name, settings, Patience::Normal, false)?;
                if let Some(failed) = report.failures.first() {
                    worker.rule_out_breakdown(&lane.name, &failed.failure)?;
                }
                Ok(report)
            });
            if let Some(report) =
                self.unless_stopped(report).filter(|report| report.tally.units > 0)
            {
                verdicts.push((lane.name.clone(), report.failures.into_iter().next()));
            }
        }
        verdicts
    }

    /// What the lanes show, if two that share no code generator agree on it and none sides with the VM.
    fn majority_against_vm(&self, sighting: &Sighting, verdicts: &[Verdict]) -> Option<String> {
        let shown = |failed: &Failed| match &failed.failure.evidence {
            Evidence::Run { index, actual, .. } if failed.failure.kind == Kind::Mismatch => {
                Some((*index, actual.clone()))
            }
            _ => None,
        };
        let claim = shown(&sighting.failed)
            .filter(|_| !matches!(sighting.failed.clue, Clue::Pass { .. }))?;
        let mut witnesses = BTreeSet::new();
        for (lane, failed) in verdicts {
            if let Some(witness) = self.session.lane(lane)?.witness {
                (shown(failed.as_ref()?)? == claim).then(|| witnesses.insert(witness))?;
            }
        }
        (witnesses.len() >= 2).then_some(claim.1)
    }
}

type Verdict = (String, Option<Failed>);

fn outcomes(
    sighting: &Sighting,
    verdicts: Vec<Verdict>,
    wrong_lanes: &[String],
) -> Vec<LaneOutcome> {
    let shown = |failed: &Failed| match &failed.failure.evidence {
        Evidence::Run { actual, .. } => actual.clone(),
        Evidence::Compiler(message) => format!("{}: {message}", failed.failure.kind),
    };
    let of_vm = match &sighting.failed.failure.evidence {
        _ if sighting.lane == REFERENCE => shown(&sighting.failed),
        Evidence::Run { expected, .. } => expected.clone(),
        Evidence::Compiler(_) => "runs".to_owned(),
    };
    let verdicts = std::iter::once((REFERENCE.to_owned(), None)).chain(verdicts);
    let outcome = |(lane, failed): Verdict| LaneOutcome {
        is_wrong: wrong_lanes.contains(&lane),
        outcome: failed.as_ref().map_or_else(|| of_vm.clone(), shown),
        lane,
    };
    verdicts.map(outcome).collect()
}

/// From the simplest to the sighting's own.
fn simpler_settings(failed: &Failed) -> Vec<Settings> {
    let own = &failed.settings;
    let mut candidates = vec![Settings::default(), Settings { passes: None, ..own.clone() }];
    if let Clue::Pass { pass, .. } = &failed.clue {
        candidates.push(Settings { passes: Some(vec![pass.clone()]), ..own.clone() });
    }
    candidates.push(own.clone());
    candidates.dedup();
    candidates
}
