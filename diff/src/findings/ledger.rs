//! The running account of a campaign: its totals, and its failures sorted into findings.
//!
//! A failure with a [`Clue`] that has been seen before is only counted. One with no clue has to be
//! reduced to be recognised; that gets a share of the time, and always goes ahead if the unit lacks
//! the operations that the findings so far need.

use super::checkpoint::{self, Progress, Stored};
use super::signature::operations;
use super::{Checkpoint, Finding, FindingEntry, Investigator, Origin, Plan, Sighting, Store};
use crate::cpu;
use crate::process;
use crate::report::Summary;
use crate::session::Session;
use crate::worker::Worker;
use crate::worker::protocol::{Clue, Failed, Report};
use anyhow::Result;
use esper_gen::Program;
use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// Failures with no clue may take one part in this many of a campaign's time.
const CLUELESS_SHARE: u32 = 5;

/// A checkpoint is written this often, and more often while a campaign is young.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);

/// A clue, and the back end that it is about unless it names a pass.
pub(super) type Key = (Option<String>, Clue);

#[derive(Default)]
struct Lead {
    /// The findings that it has led to.
    findings: Vec<usize>,
    is_being_followed: bool,
}

#[derive(Default)]
struct State {
    summary: Summary,
    findings: Vec<Finding>,
    leads: HashMap<Key, Lead>,
    clueless_time: Duration,
    /// Of a campaign, which can be resumed.
    progress: Option<Progress>,
    next_checkpoint: Duration,
}

/// What a failure turned out to be.
pub enum Sorted {
    /// The index of its finding, unless it could not be confirmed.
    As(Option<usize>),
    /// Another job is looking into one like it: ask again.
    Later,
}

/// All that one batch of a campaign adds to the ledger.
pub struct Work<'a> {
    batch: u64,
    /// By lane.
    pub reports: Vec<(&'a str, Report)>,
    /// Each as it was [`Sorted`].
    pub failures: Vec<Option<usize>>,
}

impl Work<'_> {
    pub fn new(batch: u64) -> Self {
        Work { batch, reports: Vec::new(), failures: Vec::new() }
    }
}

impl State {
    fn count_failure(&mut self, finding: Option<usize>) {
        match finding {
            Some(index) => self.findings[index].entry.count += 1,
            None => self.summary.unconfirmed_failures += 1,
        }
    }
}

pub struct Ledger<'a> {
    session: &'a Session,
    store: Option<Store>,
    state: Mutex<State>,
    /// What earlier runs of this campaign took.
    earlier_seconds: f64,
    earlier_cpu_seconds: f64,
    /// Failures with no clue get all the time that they need.
    pub reduces_every_failure: bool,
    /// The time is up once a failure is confirmed, so that it is not reduced either.
    pub stops_at_first: bool,
    pub cpu_limit: Option<Duration>,
}

impl<'a> Ledger<'a> {
    /// Without a store, findings are only collected.
    pub fn new(session: &'a Session, store: Option<Store>, summary: Summary) -> Ledger<'a> {
        Ledger {
            session,
            store,
            earlier_seconds: summary.seconds,
            earlier_cpu_seconds: summary.cpu_seconds,
            state: Mutex::new(State { summary, ..State::default() }),
            reduces_every_failure: false,
            stops_at_first: false,
            cpu_limit: None,
        }
    }

    /// The ledger of a new campaign.
    pub fn begin(
        session: &'a Session,
        store: Store,
        summary: Summary,
        plan: Plan,
    ) -> Result<Ledger<'a>> {
        let ledger = Ledger::new(session, Some(store), summary);
        ledger.state().progress = Some(Progress { plan, ..Progress::default() });
        ledger.write_checkpoint(&mut ledger.state())?;
        Ok(ledger)
    }

    pub fn resume(session: &'a Session, store: Store, stopped: Checkpoint) -> Result<Ledger<'a>> {
        let mut findings = stopped.findings(store.folder())?;
        let Checkpoint { progress, mut summary, leads, .. } = stopped;
        // Their batches will run again, this time with the reduction.
        while let Some(finding) = findings.pop_if(|last| last.is_cut_short && !progress.is_finished)
        {
            store.set_aside(&finding)?;
        }
        for Finding { entry, .. } in &mut findings {
            entry.known = session.setup.config.reason_for(&entry.id);
        }
        let lead = |(key, mut found): (Key, Vec<usize>)| {
            found.retain(|&index| index < findings.len());
            (key, Lead { findings: found, is_being_followed: false })
        };
        let leads = leads.into_iter().map(lead).collect();
        (summary.jobs, summary.fixed) = (session.jobs, Vec::new());

        let ledger = Ledger::new(session, Some(store), summary);
        let mut state = ledger.state();
        (state.findings, state.leads, state.progress) = (findings, leads, Some(progress));
        ledger.write_checkpoint(&mut state)?;
        drop(state);
        Ok(ledger)
    }

    pub fn progress(&self) -> Progress {
        self.state().progress.clone().unwrap_or_default()
    }

    fn seconds(&self) -> f64 {
        self.earlier_seconds + self.session.clock.elapsed().as_secs_f64()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn edit_summary(&self, edit: impl FnOnce(&mut Summary)) {
        edit(&mut self.state().summary);
    }

    /// Adds what a lane did to the totals.
    pub fn count(&self, lane: &str, report: &Report) {
        self.count_in(&mut self.state(), lane, report);
    }

    fn count_in(&self, state: &mut State, lane: &str, report: &Report) {
        state.summary.count(lane, report, self.seconds(), state.findings.len());
        self.session.progress.set_message(state.summary.progress(state.findings.len()));
        self.session.progress.tick();
    }

    /// Enters a batch of a campaign. After an interruption it may be incomplete, so it is left for
    /// the resumed campaign to run.
    pub fn commit(&self, work: Work) -> Result<()> {
        let state = &mut *self.state();
        if self.session.clock.is_interrupted() {
            return Ok(());
        }
        work.reports.iter().for_each(|(lane, report)| self.count_in(state, lane, report));
        work.failures.into_iter().for_each(|finding| state.count_failure(finding));
        if let Some(progress) = &mut state.progress {
            progress.done.insert(work.batch);
            progress.seconds = self.seconds();
        }
        if let Some(limit) = self.cpu_limit {
            self.read_clocks(&mut state.summary);
            if state.summary.cpu_seconds >= limit.as_secs_f64() {
                self.session.clock.expire();
            }
        }
        let now = self.session.clock.elapsed();
        if now < state.next_checkpoint || work.reports.is_empty() {
            return Ok(());
        }
        state.next_checkpoint = now + CHECKPOINT_INTERVAL.min(now / 2);
        self.write_checkpoint(state)
    }

    fn write_checkpoint(&self, state: &mut State) -> Result<()> {
        let (Some(store), Some(progress)) = (&self.store, state.progress.clone()) else {
            return Ok(());
        };
        self.read_clocks(&mut state.summary);
        let stored = |finding: &Finding| Stored {
            entry: finding.entry.clone(),
            signature: finding.signature_parts.clone(),
            is_cut_short: finding.is_cut_short,
        };
        let leads = state.leads.iter().map(|(key, lead)| (key.clone(), lead.findings.clone()));
        store.write_checkpoint(&Checkpoint {
            format: checkpoint::FORMAT,
            progress,
            summary: state.summary.clone(),
            findings: state.findings.iter().map(stored).collect(),
            leads: leads.collect(),
        })
    }

    fn read_clocks(&self, summary: &mut Summary) {
        // The system counts a worker's time only once it has ended.
        let in_lanes = summary.lanes.values().map(|tally| tally.cpu_seconds).sum();
        summary.cpu_seconds =
            (self.earlier_cpu_seconds + cpu::cpu_time().as_secs_f64()).max(in_lanes);
        summary.seconds = self.seconds();
    }

    /// Counts one failure, and gives the index of its finding if it is confirmed. The arguments are
    /// those of [`Ledger::identify`].
    pub fn sort(
        &self,
        worker: &mut Worker,
        lane: &str,
        failed: Failed,
        program: impl Fn() -> (Program, Origin),
        batch: impl Fn() -> Result<Option<(Program, Origin)>>,
    ) -> Result<Option<usize>> {
        loop {
            if let Sorted::As(finding) = self.identify(worker, lane, &failed, &program, &batch)? {
                self.state().count_failure(finding);
                return Ok(finding);
            }
            std::thread::sleep(process::TICK);
        }
    }

    /// Finds out what one failure is, without counting it. `program` gives its unit, and `batch`
    /// the units that were compiled with it, as one; each with its origin.
    pub fn identify(
        &self,
        worker: &mut Worker,
        lane: &str,
        failed: &Failed,
        program: impl Fn() -> (Program, Origin),
        batch: impl Fn() -> Result<Option<(Program, Origin)>>,
    ) -> Result<Sorted> {
        let backend = self.session.lane(lane).map_or(lane, |lane| &lane.backend);
        let key = (
            Some(backend.to_owned()).filter(|_| !matches!(failed.clue, Clue::Pass { .. })),
            failed.clue.clone(),
        );
        if let Some(sorted) = self.recognise(&key, || program().0) {
            return Ok(sorted);
        }
        let start = Instant::now();
        let mut investigator = Investigator::new(self.session, worker);
        let sighting = |(program, origin)| Sighting {
            program,
            lane: lane.to_owned(),
            failed: failed.clone(),
            origin,
        };
        let confirmed = investigator.confirm(sighting(program())).and_then(|alone| match alone {
            None => batch()?.map_or(Ok(None), |batch| investigator.confirm(sighting(batch))),
            alone => Ok(alone),
        });
        let investigated = match confirmed {
            Ok(Some(confirmed)) => {
                if self.stops_at_first {
                    self.session.clock.expire();
                }
                self.add(investigator.investigate(&confirmed)).map(Some)
            }
            unconfirmed => {
                unconfirmed.and(self.keep_unconfirmed(&sighting(program()))).map(|()| None)
            }
        };

        let state = &mut *self.state();
        if key.1 == Clue::None {
            state.clueless_time += start.elapsed();
        }
        let lead = state.leads.entry(key).or_default();
        lead.is_being_followed = false;
        if let Ok(Some(index)) = investigated {
            lead.findings.retain(|&known| known != index);
            lead.findings.push(index);
        }
        let finding = investigated?;
        investigator.breakdown.map_or(Ok(Sorted::As(finding)), Err)
    }

    /// It may be a bug that shows only now and then.
    fn keep_unconfirmed(&self, sighting: &Sighting) -> Result<()> {
        let (case, _one_at_a_time) = (sighting.case(), self.state());
        self.store.as_ref().map_or(Ok(()), |store| store.keep_unconfirmed(&case))
    }

    /// Sorts a failure that needs no investigation. On `None` the caller is to follow its lead.
    fn recognise(&self, key: &Key, program: impl Fn() -> Program) -> Option<Sorted> {
        let has_clue = key.1 != Clue::None;
        let present = (!has_clue).then(|| operations(&program().unit));
        let state = &mut *self.state();
        let lead = state.leads.entry(key.clone()).or_default();
        let explains = |&&index: &&usize| {
            let mut needed = state.findings[index].signature_parts.operations.iter();
            present.as_ref().is_none_or(|present| needed.all(|name| present.contains(&**name)))
        };
        let has_time = self.reduces_every_failure
            || !lead.is_being_followed
                && state.clueless_time * CLUELESS_SHARE
                    < self.session.clock.elapsed() * self.session.jobs as u32;
        match lead.findings.iter().rev().find(explains) {
            Some(&index) if has_clue || !has_time || self.session.clock.is_up() => {
                Some(Sorted::As(Some(index)))
            }
            _ if lead.is_being_followed => Some(Sorted::Later),
            _ => {
                lead.is_being_followed = true;
                None
            }
        }
    }

    /// Stores and announces a finding, unless it repeats one. Returns its index.
    fn add(&self, mut finding: Finding) -> Result<usize> {
        let state = &mut *self.state();
        let repeats = |known: &Finding| known.signature_parts.covers(&finding.signature_parts);
        if let Some(index) = state.findings.iter().position(repeats) {
            return Ok(index);
        }
        finding.entry.known = self.session.setup.config.reason_for(&finding.entry.id);
        finding.found_after = self.seconds();
        if let Some(store) = &self.store {
            let (reduced, lanes) = (store.place(&mut finding), [finding.lane.clone()]);
            finding.command = self.session.repeat_command(&reduced, &lanes, &[]);
        }
        let entry = FindingEntry { count: 0, ..finding.entry.clone() };
        state.findings.push(Finding {
            entry,
            original: String::new(),
            module: None,
            ..finding.clone()
        });
        if let Some(store) = &self.store {
            // Listed first, so that a resumed campaign knows every folder that is its own.
            let listed = self.write_checkpoint(state);
            store.save(&finding).inspect_err(|_| drop(state.findings.pop()))?;
            self.session.say(crate::report::announcement(&finding, store.folder()));
            listed?;
        }
        Ok(state.findings.len() - 1)
    }

    pub fn finding(&self, index: usize) -> Finding {
        self.state().findings[index].clone()
    }

    /// Completes the summary, and writes the reports if there is a store. To be called once the
    /// workers have ended, so that their CPU time is counted.
    pub fn close(self) -> (Summary, Result<()>) {
        let mut state = std::mem::take(&mut *self.state());
        self.session.progress.finish_and_clear();
        self.read_clocks(&mut state.summary);
        state.summary.finish(self.session, state.findings.len());
        if let Some(progress) = &mut state.progress {
            let is_out_of_time =
                progress.plan.time.is_some_and(|time| progress.seconds > time.as_secs_f64());
            progress.is_finished |= !state.summary.interrupted || is_out_of_time;
        }
        let saved = self.write_checkpoint(&mut state);

        let State { mut summary, mut findings, .. } = state;
        for Finding { entry, .. } in &mut findings {
            // It was seen, even if its batch was interrupted.
            entry.count = entry.count.max(1);
            summary.findings.push(entry.clone());
        }
        let written = self.store.map_or(Ok(()), |store| store.write_reports(&summary, &findings));
        (summary, written.and(saved))
    }
}
