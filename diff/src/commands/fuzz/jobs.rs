//! The jobs of a campaign. Each takes the next batch, runs it and sorts its failures.
//!
//! A batch enters the ledger whole or not at all, so a resumed campaign counts nothing twice.

use super::schedule::Schedule;
use super::units::Units;
use crate::compiled;
use crate::findings::{Done, Ledger, Sorted, Work};
use crate::lanes::table::REFERENCE;
use crate::process::TICK;
use crate::session::Session;
use crate::worker::protocol::{Choice, Failed, Order, Patience};
use crate::worker::{Stopped, Worker};
use anyhow::Result;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Jobs<'a> {
    session: &'a Session,
    ledger: &'a Ledger<'a>,
    units: &'a Units,
    schedule: Schedule,
    /// By earlier runs of this campaign.
    done: Done,
    next_batch: AtomicU64,
    /// The first error of a lane. It ends the campaign once the failures so far are sorted.
    breakdown: OnceLock<anyhow::Error>,
}

/// A batch that has run, and the failures that are still to be sorted.
struct Open<'a> {
    work: Work<'a>,
    indices: Range<u64>,
    failures: Vec<(&'a str, Failed)>,
}

impl<'a> Jobs<'a> {
    pub fn new(
        session: &'a Session,
        ledger: &'a Ledger<'a>,
        units: &'a Units,
        schedule: Schedule,
        done: Done,
    ) -> Jobs<'a> {
        let (next_batch, breakdown) = (AtomicU64::new(done.below), OnceLock::new());
        Jobs { session, ledger, units, schedule, done, next_batch, breakdown }
    }

    pub fn run(self) -> Result<()> {
        let ran = self.session.in_parallel(|worker| self.work(worker));
        self.breakdown.into_inner().map_or(ran, Err)
    }

    fn break_down(&self, lane: &str, error: anyhow::Error) {
        if !error.is::<Stopped>() {
            let _ =
                self.breakdown.set(error.context(format!("the campaign cannot go on in {lane}")));
            self.session.clock.interrupt();
        }
    }

    fn take(&self) -> Result<Option<(u64, Range<u64>)>> {
        loop {
            let batch = self.next_batch.fetch_add(1, Relaxed);
            match self.schedule.share(batch).filter(|_| batch == 0 || !self.session.clock.is_up()) {
                None => return Ok(None),
                Some(_) if self.done.contains(batch) => {}
                Some(indices) if indices.is_empty() => self.ledger.commit(Work::new(batch))?,
                Some(indices) => return Ok(Some((batch, indices))),
            }
        }
    }

    fn work(&self, worker: &mut Worker) -> Result<()> {
        // Batches with a failure like the one that another job is reducing.
        let mut waiting = VecDeque::new();
        while let Some((batch, indices)) = self.take()? {
            worker.ignores_time_limit = batch == 0;
            let ran = self.run_batch(worker, batch, indices);
            worker.ignores_time_limit = false;
            match ran {
                Err(error) if error.is::<Stopped>() => break,
                open => waiting.extend(self.settle(worker, open?)?),
            }
            self.settle_waiting(worker, &mut waiting)?;
        }
        while !waiting.is_empty() {
            std::thread::sleep(TICK);
            self.settle_waiting(worker, &mut waiting)?;
        }
        Ok(())
    }

    fn run_batch(&self, worker: &mut Worker, batch: u64, indices: Range<u64>) -> Result<Open<'a>> {
        let mut work = Work::new(batch);
        work.reports.push((REFERENCE, worker.load(self.units.batch(indices.clone()))?));
        let lanes = self.session.lanes.iter();
        for lane in lanes.filter(|lane| self.schedule.samples(&lane.name, lane.every, batch)) {
            let order = Order {
                lane: lane.name.clone(),
                choice: Choice::Usual,
                patience: Patience::Normal,
                explain: !self.ledger.stops_at_first,
            };
            let ran = worker.run(&order).map_err(|error| self.break_down(&lane.name, error));
            let Ok(report) = ran else { break };
            let is_enough = self.ledger.stops_at_first && !report.failures.is_empty();
            work.reports.push((&lane.name, report));
            if is_enough {
                break;
            }
        }
        let mut failures = Vec::new();
        for (lane, report) in &mut work.reports {
            failures.extend(report.failures.drain(..).map(|failed| (*lane, failed)));
        }
        Ok(Open { work, indices, failures })
    }

    /// Sorts a batch's failures and enters it in the ledger, or gives it back if some must wait.
    fn settle(&self, worker: &mut Worker, mut open: Open<'a>) -> Result<Option<Open<'a>>> {
        // An outside generator takes long to make a unit again.
        let mut units = HashMap::new();
        for (lane, failed) in std::mem::take(&mut open.failures) {
            let unit = match units.entry(failed.member) {
                Entry::Occupied(made) => made.into_mut(),
                Entry::Vacant(place) => {
                    place.insert(self.units.unit(open.indices.start + failed.member as u64)?)
                }
            };
            let alone = || unit.clone();
            let together = || {
                let programs = open.indices.clone().map(|index| Ok(self.units.unit(index)?.0));
                let combined = compiled::combine(programs.collect::<Result<Vec<_>>>()?)?;
                Ok(Some((combined, self.units.origin(open.indices.clone()).into())))
            };
            match self.ledger.identify(worker, lane, &failed, alone, together) {
                Ok(Sorted::Later) => open.failures.push((lane, failed)),
                Ok(Sorted::As(finding)) => {
                    open.work.failures.push(finding);
                    if self.ledger.stops_at_first && finding.is_some() {
                        break;
                    }
                }
                Err(error) => {
                    self.break_down(lane, error);
                    open.work.failures.push(None);
                }
            }
        }
        if !open.failures.is_empty() {
            return Ok(Some(open));
        }
        self.ledger.commit(open.work).map(|()| None)
    }

    fn settle_waiting(&self, worker: &mut Worker, waiting: &mut VecDeque<Open<'a>>) -> Result<()> {
        while let Some(open) = waiting.pop_front() {
            if let Some(open) = self.settle(worker, open)? {
                waiting.push_front(open);
                break;
            }
        }
        Ok(())
    }
}
