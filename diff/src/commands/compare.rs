//! Runs files in every lane, and tries each failure again alone.

use super::files::CaseFile;
use crate::findings::Ledger;
use crate::lanes::table::REFERENCE;
use crate::outcome::Kind;
use crate::session::Session;
use crate::worker::Worker;
use crate::worker::protocol::{Batch, Choice, Failed, Order, Patience, Report};
use anyhow::{Context, Result};
use std::sync::Mutex;

const FILES_IN_A_BATCH: usize = 64;

/// How one file failed in one lane.
pub struct LaneFailure {
    pub lane: String,
    pub failed: Failed,
    /// Whether it failed again each time that it was run alone.
    pub is_confirmed: bool,
}

/// How one file fared.
#[derive(Default)]
pub struct Comparison {
    /// In the order of the lanes.
    pub failures: Vec<LaneFailure>,
    /// Why none of its runs could be compared, if none could.
    pub uncompared: Option<String>,
}

/// One batch in one lane.
struct Task<'a> {
    /// The index of the first of `files` among all.
    start: usize,
    files: &'a [CaseFile],
    lane: &'a str,
}

/// Runs each file in every lane. `ledger` counts the work. After an error, the comparisons hold
/// what was seen before it.
pub fn compare(
    session: &Session,
    files: &[CaseFile],
    ledger: Option<&Ledger>,
) -> (Vec<Comparison>, Result<()>) {
    let lanes = session.lanes.iter().map(|lane| lane.name.as_str());
    let lanes: Vec<&str> = [REFERENCE].into_iter().chain(lanes).collect();
    let mut tasks = Vec::new();
    for (files, start) in files.chunks(FILES_IN_A_BATCH).zip((0..).step_by(FILES_IN_A_BATCH)) {
        tasks.extend(lanes.iter().map(|&lane| Task { start, files, lane }));
    }

    let comparisons = Mutex::new(files.iter().map(|_| Comparison::default()).collect::<Vec<_>>());
    let ran = session.for_each(&tasks, |worker, task| {
        let cannot_go_on = || format!("lane {} cannot go on", task.lane);
        let mut report = task.run(worker, Patience::Normal).with_context(cannot_go_on)?;
        ledger.inspect(|ledger| ledger.count(task.lane, &report));
        let failures = std::mem::take(&mut report.failures);
        let failures = task.settle(session, worker, failures).with_context(cannot_go_on)?;
        let comparisons = &mut comparisons.lock().expect("no holder panics")[task.start..];
        for (member, why) in report.uncompared {
            comparisons[member].uncompared = Some(why);
        }
        for failure in failures {
            comparisons[failure.failed.member].failures.push(failure);
        }
        Ok(())
    });

    let mut comparisons = comparisons.into_inner().expect("no holder panics");
    for Comparison { failures, .. } in &mut comparisons {
        failures.sort_by_key(|failure| lanes.iter().position(|&lane| lane == failure.lane));
    }
    (comparisons, ran)
}

impl Task<'_> {
    fn run(&self, worker: &mut Worker, patience: Patience) -> Result<Report> {
        let batch = Batch::Written(self.files.iter().map(|file| file.text.clone()).collect());
        if self.lane == REFERENCE {
            return worker.load(batch);
        }
        worker.select(&batch)?;
        let lane = self.lane.to_owned();
        worker.run(&Order { lane, choice: Choice::Usual, patience, explain: true })
    }

    /// The failures to report. Where the machine seems to have caused one, a second run of the
    /// batch decides.
    fn settle(
        &self,
        session: &Session,
        worker: &mut Worker,
        failures: Vec<Failed>,
    ) -> Result<Vec<LaneFailure>> {
        let (unlucky, mut kept): (Vec<_>, Vec<_>) = (self.confirm(worker, failures)?.into_iter())
            .partition(|failure| !failure.is_confirmed && failure.failed.failure.may_be_bad_luck());
        if let Some(first) = unlucky.first() {
            let what = first.failed.failure.gist();
            session.say(format!("lane {} runs some files again, after a {what}", self.lane));
            let mut again = self.run(worker, Patience::Long)?.failures;
            again.retain(|failed| kept.iter().all(|kept| kept.failed.member != failed.member));
            kept.extend(self.confirm(worker, again)?);
        }
        if let Some(failure) = kept.iter().find(|kept| kept.failed.failure.kind != Kind::Mismatch) {
            worker.rule_out_breakdown(self.lane, &failure.failed.failure)?;
        }
        Ok(kept)
    }

    /// The first failure of each file.
    fn confirm(&self, worker: &mut Worker, mut failures: Vec<Failed>) -> Result<Vec<LaneFailure>> {
        failures.sort_by_key(|failed| failed.member);
        failures.dedup_by_key(|failed| failed.member);
        let confirm = |failed: Failed| {
            let is_confirmed = self.lane == REFERENCE || self.fails_alone(worker, &failed)?;
            Ok(LaneFailure { lane: self.lane.to_owned(), failed, is_confirmed })
        };
        failures.into_iter().map(confirm).collect()
    }

    fn fails_alone(&self, worker: &mut Worker, failed: &Failed) -> Result<bool> {
        worker.load(Batch::Written(vec![self.files[failed.member].text.clone()]))?;
        let (lane, choice) = (self.lane.to_owned(), Choice::Exactly(failed.settings.clone()));
        let order = Order { lane, choice, patience: Patience::Long, explain: false };
        // A hang has been waited for twice by then.
        let repeats = if failed.failure.kind == Kind::Hang { 1 } else { 2 };
        (0..repeats).try_fold(true, |has_failed, _| {
            Ok(has_failed && !worker.run(&order)?.failures.is_empty())
        })
    }
}
