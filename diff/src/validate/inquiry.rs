//! From a flaw to a finding: reduces the pipeline and the unit, and names the rule.

use super::candidate::Candidate;
use super::judge::OTHER_PASSES;
use super::messages::{Answer, Flaw, Purpose, Question};
use super::report::Rejection;
use super::specimen::{Source, Specimen};
use crate::case::case_text;
use crate::cpu::thread_cpu_time;
use crate::findings::{Finding, FindingEntry, Signature};
use crate::lanes::table::REFERENCE;
use crate::oracle::with_expectations;
use crate::outcome::Kind;
use crate::session::Session;
use crate::settings::Settings;
use crate::worker::protocol::{Anatomy, Batch, Choice, Order, Patience, Report};
use crate::worker::{Stopped, Worker};
use anyhow::{Result, bail};
use esper_gen::Program;
use std::time::Duration;

/// How long confirming may go on after the clock has stopped.
const GRACE: Duration = Duration::from_secs(10);

/// A pass that varies can give one output several times in a row, which must not cost its reduction.
const TRIES_IF_IT_VARIES: usize = 8;

/// A specimen on which something went wrong.
#[derive(Clone)]
pub struct Suspect {
    pub specimen: Specimen,
    pub flaw: Flaw,
    pub origin: String,
    /// The lane that goes wrong on the pass's output, if the VM does not.
    pub lane: Option<String>,
    pub is_reducible: bool,
}

impl Suspect {
    pub fn new(specimen: Specimen, flaw: Flaw, origin: String) -> Suspect {
        Suspect { specimen, flaw, origin, lane: None, is_reducible: true }
    }
}

/// The death of the worker is an answer too.
pub fn ask(worker: &mut Worker, question: Question) -> Result<Answer> {
    Ok(worker.ask(question)?.unwrap_or_else(|death| {
        let problem = if death.failure.kind == Kind::Hang { "it hangs" } else { "it crashes" };
        let blame = Some(death.activity).filter(|activity| activity == OTHER_PASSES);
        Answer {
            flaw: Some(Flaw { blame, ..Flaw::new(problem, death.failure) }),
            ..Answer::default()
        }
    }))
}

/// Runs the loaded batch in a lane, with no further passes.
pub fn run_lane(worker: &mut Worker, lane: &str, patience: Patience) -> Result<Report> {
    let choice = Choice::Exactly(Settings { passes: Some(Vec::new()), ..Settings::default() });
    worker.run(&Order { lane: lane.to_owned(), choice, patience, explain: false })
}

/// What is wrong with the pass on `specimen`, in the VM or else in `lane`.
pub fn flaw_of(
    worker: &mut Worker,
    specimen: &Specimen,
    lane: Option<&str>,
    purpose: Purpose,
) -> Result<Option<Flaw>> {
    let answer = ask(worker, Question::Examine(specimen.clone(), purpose))?;
    let Some(lane) = lane.filter(|_| answer.flaw.is_none() && answer.has_changed) else {
        return Ok(answer.flaw);
    };
    worker.load(Batch::Passed(vec![specimen.clone()]))?;
    let failed = run_lane(worker, lane, purpose.patience())?.failures.pop();
    let problem = format!("its output is right in the VM, but goes wrong in the lane {lane}");
    Ok(failed.map(|failed| {
        let [before, after] = answer.texts.map_or([None, None], |texts| texts.map(Some));
        Flaw { before, after, ..Flaw::new(&problem, failed.failure) }
    }))
}

struct Reduction<'a, 'w> {
    session: &'a Session,
    worker: &'a mut Worker<'w>,
    /// The smallest so far.
    best: Suspect,
    error: Option<anyhow::Error>,
}

impl Reduction<'_, '_> {
    fn flaw_of(&mut self, specimen: &Specimen, purpose: Purpose) -> Option<Flaw> {
        let flaw = flaw_of(self.worker, specimen, self.best.lane.as_deref(), purpose);
        let flaw = flaw.map_err(|error| self.error = Some(error)).ok()??;
        flaw.is_like(&self.best.flaw).then_some(flaw)
    }

    fn with_program(&self, program: &Program) -> Specimen {
        let source = Source::Text(case_text(program, &Settings::default(), |_| None));
        Specimen { source, ..self.best.specimen.clone() }
    }

    fn fails(&mut self, specimen: &Specimen) -> bool {
        !esper_reduce::Test::should_stop(self) && self.flaw_of(specimen, Purpose::Reduce).is_some()
    }

    fn shorten_pipeline(&mut self) {
        let alone = Specimen { place: Default::default(), ..self.best.specimen.clone() };
        if alone != self.best.specimen && self.fails(&alone) {
            self.best.specimen = alone;
        }
        for position in (0..self.best.specimen.place.len()).rev() {
            let place = self.best.specimen.place.without(position);
            let shorter = Specimen { place, ..self.best.specimen.clone() };
            if self.fails(&shorter) {
                self.best.specimen = shorter;
            }
        }
    }

    fn reduce(&mut self, program: Program) {
        self.shorten_pipeline();
        // The reducer keeps every run defined, which a file's other runs may not be.
        let fewer_runs = match self.best.flaw.failure.run().filter(|_| self.best.lane.is_none()) {
            Some(run) => vec![program.runs[run].clone()],
            None => Vec::new(),
        };
        let simpler = Program { unit: program.unit.clone(), runs: fewer_runs };
        let start = if self.fails(&self.with_program(&simpler)) { simpler } else { program };
        let reduced = esper_reduce::reduce(start, self);
        self.best.specimen = self.with_program(&reduced);
        self.shorten_pipeline();
    }
}

impl esper_reduce::Test for Reduction<'_, '_> {
    fn batch_size(&self) -> usize {
        1
    }

    fn first_failing(&mut self, candidates: &[Program]) -> Option<usize> {
        candidates.iter().position(|candidate| self.fails(&self.with_program(candidate)))
    }

    fn improved(&mut self, best: &Program) {
        let count = best.unit.instruction_count();
        self.session.progress.set_message(format!("reducing: {count} instructions"));
        self.session.progress.tick();
    }

    fn should_stop(&self) -> bool {
        self.error.is_some() || self.session.clock.overdue().is_some()
    }
}

/// The smallest form of `suspect` that is confirmed, or else `suspect` as it was seen.
fn reduced(session: &Session, candidate: &Candidate, suspect: &Suspect) -> Result<Suspect> {
    let is_hang = suspect.flaw.failure.kind == Kind::Hang && suspect.flaw.failure.run().is_none();
    // Nothing can end a thread that hangs, so each try would leave one more.
    if !suspect.is_reducible || (is_hang && matches!(candidate, Candidate::Own(_))) {
        return Ok(suspect.clone());
    }
    let mut worker = session.worker();
    worker.grace = GRACE;
    let mut reduction =
        Reduction { session, worker: &mut worker, best: suspect.clone(), error: None };
    reduction.reduce(suspect.specimen.source.case()?.0.program);
    let tries =
        if suspect.flaw.failure.kind == Kind::Nondeterminism { TRIES_IF_IT_VARIES } else { 1 };
    for specimen in [reduction.best.specimen.clone(), suspect.specimen.clone()] {
        if let Some(flaw) = (0..tries).find_map(|_| reduction.flaw_of(&specimen, Purpose::Explain))
        {
            return Ok(Suspect { specimen, flaw, ..suspect.clone() });
        }
    }
    match reduction.error {
        Some(error) if !error.is::<Stopped>() => Err(error),
        None if is_hang => {
            bail!("the pass ran out of time once on {}, but not again", suspect.origin)
        }
        _ => Ok(suspect.clone()),
    }
}

/// A file that repeats the trial, and its program.
fn file_of(specimen: &Specimen) -> Result<(String, Program)> {
    let (case, _) = specimen.source.case()?;
    let mut text = match &specimen.source {
        // Only the file can say that a run never ends.
        Source::Text(text) if case.expectations.iter().any(|stated| stated.ending.is_some()) => {
            text.clone()
        }
        _ => with_expectations(&case.program, &Settings::default()),
    };
    if !specimen.place.is_alone() {
        text = format!("; place: {}\n{text}", specimen.place);
    }
    Ok((text, case.program))
}

pub fn investigate(
    session: &Session,
    candidate: &Candidate,
    suspect: &Suspect,
) -> Result<(Finding, Rejection)> {
    let start = thread_cpu_time();
    let Suspect { specimen, flaw, origin, lane, .. } = reduced(session, candidate, suspect)?;
    let ((original, whole), (reduced, program)) =
        (file_of(&suspect.specimen)?, file_of(&specimen)?);

    let backend = lane.as_deref().and_then(|lane| session.lane(lane)).map(|lane| &lane.backend);
    let blame = backend.or(flaw.blame.as_ref()).map_or(candidate.name(), String::as_str).to_owned();
    let rule = flaw.rule.clone().unwrap_or_else(|| flaw.problem.clone());
    let signature = Signature::exact(&blame, &rule);
    let lane = lane.unwrap_or_else(|| REFERENCE.to_owned());
    let call = flaw
        .failure
        .run()
        .filter(|_| lane == REFERENCE)
        .map(|run| format!("{}\n", crate::case::call_text(&program.unit, &program.runs[run])));
    let rejection = Rejection {
        kind: flaw.failure.kind.to_string(),
        details: call.unwrap_or_default() + &flaw.failure.details("after the pass"),
        problem: flaw.problem,
        rule: flaw.rule,
        origin: origin.clone(),
        place: (!specimen.place.is_alone()).then(|| specimen.place.to_string()),
        before: flaw.before.unwrap_or_else(|| program.unit.to_string()),
        after: flaw.after,
        folder: None,
    };
    let after = rejection.after.clone().unwrap_or_else(|| format!("; {}\n", rejection.problem));
    let finding = Finding {
        module: None,
        format: 1,
        entry: FindingEntry {
            id: signature.id(),
            kind: flaw.failure.kind,
            lanes: vec![lane.clone()],
            blame,
            rule,
            count: 1,
            known: None,
            folder: String::new(),
        },
        signature: signature.text(),
        origin,
        lane,
        failure: flaw.failure,
        diff: format!("{}\n{}", rejection.problem, rejection.details),
        outcomes: Vec::new(),
        original_instructions: whole.unit.instruction_count(),
        reduced_instructions: program.unit.instruction_count(),
        reduce_cpu_seconds: (thread_cpu_time() - start).as_secs_f64(),
        reduced,
        anatomy: Anatomy {
            guilty_rewrite: Some([rejection.before.clone(), after]),
            ..Anatomy::default()
        },
        command: String::new(),
        tools: session.versions().clone(),
        found_after: session.clock.elapsed().as_secs_f64(),
        original,
        signature_parts: signature,
        is_cut_short: false,
    };
    Ok((finding, rejection))
}
