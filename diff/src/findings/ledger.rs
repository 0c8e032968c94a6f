//! The running account of a campaign: its totals, and its failures sorted into findings.
//!
//! A failure with a [`Clue`] that has been seen before is only counted. One with no clue has to be
//! reduced to be recognised; that gets a share of the time, and always goes ahead if the unit lacks
//! the operations that the findings so far need.

use super::signature::operations;
use super::{Finding, Investigator, Sighting, Store};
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

/// A clue, and the back end that it is about unless it names a pass.
type Key = (Option<String>, Clue);

#[derive(Default)]
struct Lead {
    /// The findings that it has led to.
    findings: Vec<usize>,
    is_being_followed: bool,
    /// Failures that came in meanwhile.
    waiting: u64,
}

#[derive(Default)]
struct State {
    summary: Summary,
    findings: Vec<Finding>,
    leads: HashMap<Key, Lead>,
    clueless_time: Duration,
}

pub struct Ledger<'a> {
    session: &'a Session,
    store: Option<Store>,
    state: Mutex<State>,
    /// Failures with no clue get all the time that they need.
    pub reduces_every_failure: bool,
}

impl<'a> Ledger<'a> {
    /// Without a store, findings are only collected.
    pub fn new(session: &'a Session, store: Option<Store>, summary: Summary) -> Ledger<'a> {
        Ledger {
            session,
            store,
            state: Mutex::new(State { summary, ..State::default() }),
            reduces_every_failure: false,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn edit_summary(&self, edit: impl FnOnce(&mut Summary)) {
        edit(&mut self.state().summary);
    }

    /// Adds what a lane did to the totals.
    pub fn count(&self, lane: &str, report: &Report) {
        let state = &mut *self.state();
        state.summary.count(lane, report, self.session.clock.elapsed(), state.findings.len());
        self.session.progress.set_message(state.summary.progress(state.findings.len()));
        self.session.progress.tick();
    }

    /// Sorts one failure, and gives the index of its finding if that is known yet. `program` gives
    /// its unit, and `batch` the units that were compiled with it, as one; each with its origin.
    pub fn sort(
        &self,
        worker: &mut Worker,
        lane: &str,
        failed: Failed,
        program: impl Fn() -> (Program, String),
        batch: impl Fn() -> Result<Option<(Program, String)>>,
    ) -> Result<Option<usize>> {
        let backend = self.session.lane(lane).map_or(lane, |lane| &lane.backend);
        let key = (
            Some(backend.to_owned()).filter(|_| !matches!(failed.clue, Clue::Pass { .. })),
            failed.clue.clone(),
        );
        if let Some(finding) = self.count_repeat(&key, || program().0) {
            return Ok(finding);
        }
        let start = Instant::now();
        let mut investigator = Investigator { session: self.session, worker };
        let sighting = |(program, origin)| Sighting {
            program,
            lane: lane.to_owned(),
            failed: failed.clone(),
            origin,
        };
        let investigated = (|| {
            let confirmed = match investigator.confirm(sighting(program()))? {
                None => batch()?.map_or(Ok(None), |batch| investigator.confirm(sighting(batch)))?,
                alone => alone,
            };
            confirmed.map(|confirmed| self.add(investigator.investigate(&confirmed)?)).transpose()
        })();

        let state = &mut *self.state();
        if key.1 == Clue::None {
            state.clueless_time += start.elapsed();
        }
        let lead = state.leads.entry(key).or_default();
        lead.is_being_followed = false;
        let waiting = std::mem::take(&mut lead.waiting);
        match investigated {
            Ok(Some(index)) => {
                lead.findings.retain(|&known| known != index);
                lead.findings.push(index);
                state.findings[index].count += waiting;
            }
            _ => state.summary.unconfirmed_failures += 1 + waiting,
        }
        investigated
    }

    /// Counts a failure that needs no investigation. On `None` the caller is to follow its lead.
    fn count_repeat(&self, key: &Key, program: impl Fn() -> Program) -> Option<Option<usize>> {
        let has_clue = key.1 != Clue::None;
        let present = (!has_clue).then(|| operations(&program().unit));
        let state = &mut *self.state();
        let lead = state.leads.entry(key.clone()).or_default();
        if lead.is_being_followed {
            lead.waiting += 1;
            return Some(None);
        }
        let explains = |&&index: &&usize| {
            present.as_ref().is_none_or(|present| {
                state.findings[index].signature_parts.operations.is_subset(present)
            })
        };
        let has_time = self.reduces_every_failure
            || state.clueless_time * CLUELESS_SHARE
                < self.session.clock.elapsed() * self.session.jobs as u32;
        match lead.findings.iter().rev().find(explains) {
            Some(&index) if has_clue || !has_time || self.session.clock.is_up() => {
                state.findings[index].count += 1;
                Some(Some(index))
            }
            _ => {
                lead.is_being_followed = true;
                None
            }
        }
    }

    /// Stores and announces a finding, unless it repeats one. Returns its index.
    fn add(&self, mut finding: Finding) -> Result<usize> {
        let mut state = self.state();
        let repeats = |known: &Finding| known.signature_parts.covers(&finding.signature_parts);
        if let Some(index) = state.findings.iter().position(repeats) {
            state.findings[index].count += 1;
            return Ok(index);
        }
        let listed = self.session.setup.config.known.iter().find(|known| known.id == finding.id);
        finding.known = listed.map(|known| known.reason.clone());
        finding.count = 1;
        if let Some(store) = &self.store {
            store.save(&mut finding, self.session)?;
            self.session.say(crate::report::announcement(&finding, store.folder()));
        }
        finding.original = String::new();
        state.findings.push(finding);
        Ok(state.findings.len() - 1)
    }

    pub fn finding(&self, index: usize) -> Finding {
        self.state().findings[index].clone()
    }

    /// Completes the summary, and writes the reports if there is a store.
    pub fn close(self) -> (Summary, Result<()>) {
        let State { mut summary, findings, .. } =
            self.state.into_inner().expect("no holder panics");
        self.session.progress.finish_and_clear();
        summary.finish(self.session, &findings);
        let written = self.store.map_or(Ok(()), |store| store.write_reports(&summary, &findings));
        (summary, written)
    }
}
