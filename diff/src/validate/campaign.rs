//! Shares the checks of a validation out among the jobs, until one finds a flaw.
//!
//! Tasks are numbered, and the flaw of the lowest one counts, so the number of jobs changes nothing.

use super::candidate::Candidate;
use super::growth;
use super::inquiry::{Suspect, ask, flaw_of, run_lane};
use super::leaning::Leaning;
use super::messages::{Answer, Purpose, Question};
use super::report::Report;
use super::specimen::{Place, Shape, Source, Specimen};
use crate::lanes::table::REFERENCE;
use crate::report::Summary;
use crate::session::Session;
use crate::worker::Worker;
use crate::worker::protocol::{self, Batch, Patience};
use anyhow::Result;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

/// Units in a chain. The first chain comes before the other checks, so a command's is short.
const CHAIN: u64 = 512;
const FIRST_CHAIN_OF_A_COMMAND: u64 = 48;

/// Of the units of a chain that the pass changes, so many go through lanes, and so many are measured.
const SAMPLE: usize = 16;
const MEASURED: usize = 48;

/// A file is tried alone, at its place in `-O2`, and at so many random places. Once a third of the
/// time has gone it is only tried alone, and at the places that it names.
const RANDOM_PLACES: usize = 2;

/// A pass that fails on this is broken from the start.
const TRIVIAL: &str = "func $f(%x: i32) -> i32 {\nentry:\n  ret %x\n}\n; run: $f(7) == 7\n";

/// A case of the corpus.
pub struct File {
    pub name: String,
    pub text: String,
    /// Those of its `; place:` lines.
    pub places: Vec<Place>,
}

pub struct Plan<'a> {
    pub candidate: &'a Candidate,
    pub files: &'a [File],
    pub seed: u64,
    pub units: u64,
    pub time: Option<Duration>,
    /// Whether rules with three or more unknowns get every `i8` too.
    pub checks_rules_fully: bool,
}

#[derive(Clone)]
enum Task {
    Files,
    Chain(u64),
    Growth(Shape),
    Rule(String),
}

pub struct Outcome {
    pub summary: Summary,
    pub report: Report,
    pub suspect: Option<Suspect>,
}

struct Campaign<'a> {
    plan: &'a Plan<'a>,
    session: &'a Session,
    outcome: Mutex<Outcome>,
    /// The task that `outcome.suspect` comes from.
    failed_task: AtomicU64,
}

/// One job at one task.
struct Job<'a, 'w> {
    campaign: &'a Campaign<'a>,
    worker: &'a mut Worker<'w>,
    number: u64,
    /// Specimens that the pass has changed, with their origins, for the lanes.
    sample: Vec<(Specimen, String)>,
}

pub fn run(session: &Session, plan: &Plan, report: Report) -> Result<Outcome> {
    let mut tasks = vec![Task::Files, Task::Chain(0)];
    tasks.extend(Shape::all(plan.seed).map(Task::Growth));
    if let Candidate::BuiltIn(_) = plan.candidate {
        tasks.extend(report.rules.keys().cloned().map(Task::Rule));
    }
    let summary = Summary::new(session, Some(plan.seed));
    let outcome = Mutex::new(Outcome { summary, report, suspect: None });
    let campaign = Campaign { plan, session, outcome, failed_task: AtomicU64::new(u64::MAX) };
    if campaign.survives_a_trivial_unit()? {
        let next = AtomicU64::new(0);
        session.in_parallel(|worker| {
            loop {
                let number = next.fetch_add(1, Relaxed);
                let task = tasks.get(number as usize).cloned();
                let task = task.unwrap_or_else(|| Task::Chain(1 + number - tasks.len() as u64));
                let mut job = Job { campaign: &campaign, worker, number, sample: Vec::new() };
                let is_past_the_end =
                    matches!(task, Task::Chain(chain @ 1..) if campaign.indices(chain).is_empty());
                if is_past_the_end || (number > 1 && job.should_stop()) {
                    return Ok(());
                }
                if let Some(suspect) = job.perform(task)? {
                    campaign.accuse(number, suspect);
                }
            }
        })?;
    }
    Ok(campaign.outcome.into_inner().expect("no holder panics"))
}

impl Campaign<'_> {
    fn outcome(&self) -> MutexGuard<'_, Outcome> {
        self.outcome.lock().expect("no holder panics")
    }

    fn indices(&self, chain: u64) -> Range<u64> {
        let is_command = matches!(self.plan.candidate, Candidate::Command(..));
        let first = if is_command { FIRST_CHAIN_OF_A_COMMAND } else { CHAIN };
        let start = |chain: u64| chain.checked_sub(1).map_or(0, |full| first + full * CHAIN);
        start(chain)..start(chain + 1).min(self.plan.units)
    }

    fn survives_a_trivial_unit(&self) -> Result<bool> {
        let (mut worker, specimen) = (self.session.worker(), Source::Text(TRIVIAL.into()).into());
        worker.ignores_time_limit = true;
        let Some(flaw) = flaw_of(&mut worker, &specimen, None, Purpose::Explain)? else {
            return Ok(true);
        };
        let suspect = Suspect::new(specimen, flaw, "a trivial unit".into());
        self.accuse(0, Suspect { is_reducible: false, ..suspect });
        Ok(false)
    }

    fn accuse(&self, task: u64, suspect: Suspect) {
        let mut outcome = self.outcome();
        if task < self.failed_task.fetch_min(task, Relaxed) {
            outcome.suspect = Some(suspect);
        }
    }

    fn count(&self, lane: &str, report: &protocol::Report) {
        let summary = &mut self.outcome().summary;
        summary.count(lane, report, self.session.clock.elapsed().as_secs_f64(), 0);
        if summary.units.is_multiple_of(16) {
            self.session.progress.set_message(summary.progress(0));
            self.session.progress.tick();
        }
    }
}

impl Job<'_, '_> {
    fn should_stop(&self) -> bool {
        self.campaign.session.clock.is_up() || self.campaign.failed_task.load(Relaxed) < self.number
    }

    fn perform(&mut self, task: Task) -> Result<Option<Suspect>> {
        match task {
            Task::Files => self.files(),
            Task::Chain(chain) => self.chain(chain),
            Task::Growth(shape) => Ok(growth::measure(self.worker, shape)?
                .map(|growth| self.campaign.outcome().report.growth.push(growth))
                .err()),
            Task::Rule(rule) => self.check_rule(rule),
        }
    }

    fn check_rule(&mut self, rule: String) -> Result<Option<Suspect>> {
        let question = Question::CheckRule(rule.clone(), self.campaign.plan.checks_rules_fully);
        let answer = ask(self.worker, question)?;
        self.campaign.outcome().report.rules.entry(rule).or_default().cases = answer.cases;
        Ok(answer.flaw.map(|flaw| {
            let source = Source::Text(flaw.before.clone().unwrap_or_else(|| TRIVIAL.into()));
            let suspect = Suspect::new(source.into(), flaw, "the check of all operands".into());
            Suspect { is_reducible: false, ..suspect }
        }))
    }

    fn examine(&mut self, specimen: &Specimen, is_measured: bool) -> Result<Answer> {
        let purpose = if is_measured { Purpose::Measure } else { Purpose::Search };
        // A pass that hangs as the time runs out must not get away with it.
        self.worker.ignores_time_limit = true;
        let answer = ask(self.worker, Question::Examine(specimen.clone(), purpose))?;
        self.worker.ignores_time_limit = false;
        self.campaign.count(REFERENCE, &answer.reference);
        self.campaign.outcome().report.count(&answer, specimen.place.is_alone());
        Ok(answer)
    }

    fn files(&mut self) -> Result<Option<Suspect>> {
        let Plan { candidate, files, seed, .. } = *self.campaign.plan;
        let (mut rng, clock) = (fastrand::Rng::with_seed(seed), &self.campaign.session.clock);
        for file in files {
            if self.should_stop() {
                break;
            }
            self.campaign.outcome().report.files += 1;
            let usual = [Place::default(), Place::standard(candidate.name())];
            let random = [(); RANDOM_PLACES].map(|()| Place::random(candidate.name(), &mut rng));
            let in_both_layouts = file.places.iter().chain(&usual[..1]);
            let trials = (file.places.iter().chain(&usual).chain(&random))
                .map(|place| (place.clone(), false))
                .chain(in_both_layouts.map(|place| (place.clone(), true)));
            let is_late = self.campaign.plan.time.is_some_and(|time| clock.elapsed() > time / 3);
            let most = if is_late { file.places.len() + 1 } else { usize::MAX };
            for (place, is_narrow) in trials.take(most) {
                let is_measured = !is_narrow && usual.contains(&place);
                let specimen =
                    Specimen { source: Source::Text(file.text.clone()), place, is_narrow };
                let answer = self.examine(&specimen, is_measured)?;
                if let Some(flaw) = answer.flaw {
                    return Ok(Some(Suspect::new(specimen, flaw, file.name.clone())));
                }
                let is_new = self.sample.last().is_none_or(|last| last.1 != file.name);
                if answer.compared_runs > 0 && is_new {
                    self.sample.push((specimen, file.name.clone()));
                }
            }
        }
        self.compile_sample(0)
    }

    fn chain(&mut self, chain: u64) -> Result<Option<Suspect>> {
        let (plan, indices) = (self.campaign.plan, self.campaign.indices(chain));
        let mut leaning = Leaning::new(plan.candidate.name(), plan.seed, indices.start);
        let (standard, mut measured) = (Place::standard(plan.candidate.name()), 0);
        for index in indices {
            if self.should_stop() {
                break;
            }
            let (specimen, is_relative) = leaning.next(index);
            let is_usual = specimen.place.is_alone() || specimen.place == standard;
            let answer = self.examine(&specimen, is_usual && measured < MEASURED)?;
            leaning.learn(&specimen, &answer);
            measured += usize::from(answer.effect.is_some());
            let report = &mut self.campaign.outcome().report;
            report.generated += 1;
            report.leaning += u64::from(is_relative);

            let origin = format!("unit {index} of seed {}", plan.seed);
            if let Some(flaw) = answer.flaw {
                return Ok(Some(Suspect::new(specimen, flaw, origin)));
            }
            if answer.compared_runs > 0 {
                self.sample.push((specimen, origin));
            }
        }
        // The last ones are the likeliest to have rare rules in them.
        self.sample.drain(..self.sample.len().saturating_sub(SAMPLE));
        self.compile_sample(chain)
    }

    /// Runs the pass's output in the lanes whose turn it is. In round 0 that is all of them.
    fn compile_sample(&mut self, round: u64) -> Result<Option<Suspect>> {
        if self.sample.is_empty() || (round > 0 && self.should_stop()) {
            return Ok(None);
        }
        self.worker.ignores_time_limit = round == 0;
        let found = self.run_lanes(round);
        self.worker.ignores_time_limit = false;
        found
    }

    fn run_lanes(&mut self, round: u64) -> Result<Option<Suspect>> {
        let batch = Batch::Passed(self.sample.iter().map(|taken| taken.0.clone()).collect());
        let lanes = self.campaign.session.lanes.iter();
        for lane in lanes.filter(|lane| round.is_multiple_of(lane.every)) {
            self.worker.select(&batch)?;
            let report = run_lane(self.worker, &lane.name, Patience::Long)?;
            self.campaign.count(&lane.name, &report);
            for failed in report.failures {
                if let Some(suspect) = self.confirm(failed.member, &lane.name)? {
                    return Ok(Some(suspect));
                }
            }
        }
        Ok(None)
    }

    /// A lane's failure counts against the pass if it repeats, and needs the pass.
    fn confirm(&mut self, member: usize, lane: &str) -> Result<Option<Suspect>> {
        let (specimen, origin) = self.sample[member].clone();
        let Some(flaw) = flaw_of(self.worker, &specimen, Some(lane), Purpose::Explain)? else {
            self.campaign.outcome().summary.unconfirmed_failures += 1;
            return Ok(None);
        };
        if let Some(before) = &flaw.before {
            self.worker.load(Batch::Written(vec![before.clone()]))?;
            if !run_lane(self.worker, lane, Patience::Long)?.failures.is_empty() {
                let what = format!("the lane {lane} fails without the pass too");
                *self.campaign.outcome().report.not_judged.entry(what).or_default() += 1;
                return Ok(None);
            }
        }
        Ok(Some(Suspect { lane: Some(lane.to_owned()), ..Suspect::new(specimen, flaw, origin) }))
    }
}
