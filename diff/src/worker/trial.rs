//! Takes cases through one lane, and compares what it shows with the reference.

use super::protocol::{Clue, Failed, Patience, Report};
use super::watch;
use crate::case::Case;
use crate::faults::Planted;
use crate::lanes::{Lane, Outcomes, Passes, Subject, Trouble};
use crate::oracle::{self, Operations, Reference};
use crate::outcome::{Failure, Kind, Outcome};
use crate::pipeline::{self, Checker, Step};
use crate::settings::Settings;
use anyhow::Result;
use esper::ir::{Target, Unit};
use esper::opt::Trace;
use esper_gen::Program;
use std::cell::OnceCell;
use std::time::Duration;

/// In a campaign, the unit runs on one input in this many after each pass, a different share each
/// time, and on all of them after the last.
const INPUT_STRIDE: usize = 8;

/// A case, and what the VM makes of it with 8-byte and with 4-byte pointers.
pub struct Loaded {
    pub case: Case,
    instructions: usize,
    wide: Reference,
    narrow: OnceCell<Reference>,
}

impl Loaded {
    pub fn new(case: Case, operations: Option<&mut Operations>) -> Loaded {
        let (instructions, wide) =
            (case.program.unit.instruction_count(), Reference::new(&case, 8, operations));
        Loaded { case, instructions, wide, narrow: OnceCell::new() }
    }

    pub fn reference(&self, target: Target) -> &Reference {
        match target.pointer_size() {
            8 => &self.wide,
            size => self.narrow.get_or_init(|| Reference::new(&self.case, size, None)),
        }
    }

    pub fn report_reference(&self, member: usize, report: &mut Report) {
        report.instructions += self.instructions as u64;
        report.tally.units += 1;
        report.tally.runs += (self.wide.runs.len() - self.wide.discarded().count()) as u64;
        report.tally.executed_instructions += self.wide.executed as u64;
        for reason in self.wide.discarded() {
            *report.discarded.entry(reason.to_owned()).or_default() += 1;
        }
        if let Some(reason) = self.wide.discarded().nth(self.wide.runs.len().saturating_sub(1)) {
            report.uncompared.push((member, reason.to_owned()));
        }
        let failed =
            |failure| Failed { member, settings: Settings::default(), failure, clue: Clue::None };
        report.failures.extend(self.wide.failure.clone().map(failed));
    }
}

#[derive(Clone)]
pub struct Trial<'a> {
    pub member: usize,
    pub case: &'a Loaded,
    pub settings: Settings,
}

#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub lane: &'a Lane,
    pub planted: &'a Planted,
    pub patience: Patience,
    /// Whether checked passes run every input every time.
    pub is_thorough: bool,
}

pub type Failures<'a> = Vec<(Trial<'a>, Failure)>;

impl Runner<'_> {
    pub fn target(&self) -> Target {
        self.lane.engine().target()
    }

    pub fn steps(&self, settings: &Settings) -> Vec<Step> {
        if self.lane.is_optimised() {
            pipeline::steps(settings.pipeline(), self.planted)
        } else {
            Vec::new()
        }
    }

    pub fn checker<'a>(&self, trial: &Trial<'a>) -> Checker<'a> {
        let (runs, reference) =
            (&trial.case.case.program.runs, trial.case.reference(self.target()));
        Checker { runs, reference, pointer_size: self.target().pointer_size() }
    }

    /// A copy of the trial's unit for the passes to work on.
    pub fn fresh_unit(&self, trial: &Trial) -> Unit {
        watch::set_budget(self.budget(trial.case.instructions));
        let mut unit = trial.case.case.program.unit.clone();
        unit.layout_for(self.target());
        unit
    }

    fn budget(&self, instructions: usize) -> Duration {
        self.patience.duration() + watch::time_to_compile(instructions)
    }

    /// The unit as the passes leave it.
    pub fn optimised(&self, trial: &Trial, trace: &mut Trace) -> Result<Unit, Failure> {
        let steps = self.steps(&trial.settings);
        if self.lane.passes != Passes::Standard || steps.iter().any(|step| step.fault.is_some()) {
            return self.step_by_step(trial, &steps, trace);
        }
        if watch::is_narrating() {
            // So that a pass which kills the worker is known by name.
            self.step_by_step(trial, &steps, &mut Trace::default())?;
        }
        let (mut unit, passes) = (self.fresh_unit(trial), steps.iter().map(|step| step.pass));
        watch::guarded("passes", || esper::opt::run_passes(passes, &mut unit, trace))?;
        Ok(unit)
    }

    fn step_by_step(
        &self,
        trial: &Trial,
        steps: &[Step],
        trace: &mut Trace,
    ) -> Result<Unit, Failure> {
        let mut unit = self.fresh_unit(trial);
        for (position, step) in steps.iter().enumerate() {
            if step.run(&mut unit, trace)? && self.lane.passes == Passes::Checked {
                let is_chosen = |index: usize| {
                    self.is_thorough || index % INPUT_STRIDE == position % INPUT_STRIDE
                };
                self.checker(trial).check(&unit, is_chosen)?;
            }
        }
        Ok(unit)
    }

    /// Applies the faults that are planted in the lane's back end.
    pub fn plant(&self, unit: &mut Unit) -> Result<(), Failure> {
        let mut faults = self.planted.hosted_by(&self.lane.backend);
        faults.try_for_each(|fault| {
            watch::guarded(&self.lane.backend, || fault.apply(unit)).map(drop)
        })
    }

    fn comparable<'a>(
        &self,
        trial: &Trial<'a>,
    ) -> impl Iterator<Item = (usize, &'a Outcome)> + use<'a> {
        trial.case.reference(self.target()).comparable(self.lane.is_optimised())
    }

    pub fn subject<'a>(&self, trial: &'a Trial, trace: &mut Trace) -> Result<Subject<'a>, Failure> {
        let mut unit = self.optimised(trial, trace)?;
        self.plant(&mut unit)?;
        let (all_runs, reference) =
            (&trial.case.case.program.runs, trial.case.reference(self.target()));
        let (runs, expected) = self
            .comparable(trial)
            .map(|(index, outcome)| (all_runs[index].clone(), outcome))
            .unzip();
        let patience = self.patience.duration() + 20 * reference.time;
        Ok(Subject {
            program: Program { unit, runs },
            expected,
            settings: &trial.settings,
            longest_run: reference.longest_run,
            patience,
        })
    }

    pub fn execute(&self, subjects: Vec<Subject>) -> Result<Outcomes, Trouble> {
        let instructions =
            subjects.iter().map(|subject| subject.program.unit.instruction_count()).sum();
        // Some engines run programs in this process, and stop their hangs themselves.
        let running: Duration = subjects.iter().map(|subject| subject.patience).sum();
        watch::set_budget(self.budget(instructions) + 2 * running);
        watch::guarded(&self.lane.backend, || self.lane.engine().run(subjects))?
    }

    /// Runs `trials` as one batch, counts them in `report`, and returns those that failed.
    pub fn run<'a>(&self, trials: &[Trial<'a>], report: &mut Report) -> Result<Failures<'a>> {
        let mut failures = Vec::new();
        let (mut started, mut subjects, mut trace) = (Vec::new(), Vec::new(), Trace::default());
        for trial in trials {
            let lack = self.lane.engine().lacks(&trial.case.case.program.unit, &trial.settings);
            if let Some(reason) = lack.or(self
                .comparable(trial)
                .next()
                .is_none()
                .then_some("it has no comparable run"))
            {
                *report.tally.declined.entry(reason.to_owned()).or_default() += 1;
                continue;
            }
            match self.subject(trial, &mut trace) {
                Ok(subject) => {
                    started.push(trial);
                    subjects.push(subject);
                }
                Err(failure) => {
                    report.tally.units += 1;
                    failures.push((trial.clone(), failure));
                }
            }
        }
        for (pass, rule, count) in trace.fired() {
            *report.rules.entry(format!("{pass}/{rule}")).or_default() += count;
        }
        if subjects.is_empty() {
            return Ok(failures);
        }
        match self.execute(subjects) {
            Ok(outcomes) => {
                for (trial, outcomes) in started.into_iter().zip(outcomes) {
                    failures.extend(
                        self.compare(trial, outcomes, report)
                            .map(|failure| (trial.clone(), failure)),
                    );
                }
            }
            Err(Trouble::Broken(error)) => return Err(error),
            Err(Trouble::Failed(failure)) => {
                failures.extend(self.isolate(&started, failure, report)?)
            }
        }
        Ok(failures)
    }

    /// Finds which of `trials` made a compiler fail. If none does alone, the first stands for all.
    fn isolate<'a>(
        &self,
        trials: &[&Trial<'a>],
        failure: Failure,
        report: &mut Report,
    ) -> Result<Failures<'a>> {
        let mut failures = Vec::new();
        if let [_] = trials {
            report.tally.units += 1;
        } else {
            for &trial in trials {
                failures.extend(self.run(std::slice::from_ref(trial), report)?);
                // Waiting for every hang in the batch would take too long.
                if failures
                    .last()
                    .is_some_and(|(_, alone)| alone.run().is_none() && alone.kind == Kind::Hang)
                {
                    break;
                }
            }
        }
        if failures.iter().all(|(_, alone)| alone.run().is_some()) {
            failures.push((trials[0].clone(), failure));
        }
        Ok(failures)
    }

    fn compare(
        &self,
        trial: &Trial,
        outcomes: Vec<Option<Outcome>>,
        report: &mut Report,
    ) -> Option<Failure> {
        let (mut compared, mut failure) = (Vec::with_capacity(outcomes.len()), None);
        for ((index, expected), actual) in self.comparable(trial).zip(outcomes) {
            let Some(mut actual) = actual else { continue };
            // A pass may remove an allocation.
            actual.heap_counts.take_if(|_| self.lane.is_optimised());
            compared.push(index);
            if failure.is_none() && !expected.admits(&actual) {
                failure = Some(Failure::of_run(index, expected, &actual));
            }
        }
        let executed = if compared.len() == self.comparable(trial).count() {
            trial.case.reference(self.target()).executed
        } else {
            oracle::executed_by(&trial.case.case.program, &compared, self.target().pointer_size())
        };
        report.tally.units += 1;
        report.tally.runs += compared.len() as u64;
        report.tally.executed_instructions += executed as u64;
        failure
    }
}
