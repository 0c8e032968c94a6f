//! `esper-diff fuzz`: a campaign.
//!
//! Units go in numbered batches. A batch's units, and which lanes sample it, depend on the seed and
//! its number alone, so the number of jobs changes nothing.

use super::files::{self, CaseFile};
use super::{Shape, Verdict};
use crate::findings::{Ledger, Store};
use crate::lanes::table::REFERENCE;
use crate::report::{Summary, closing_table};
use crate::session::{Common, LaneInfo, Session};
use crate::worker::protocol::{Batch, Choice, Order, Patience, Series};
use crate::worker::{Stopped, Worker};
use crate::{compiled, hash};
use anyhow::Result;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Batch 0 goes through every lane, so that even the shortest campaign tries them all.
const FIRST_BATCH: u64 = 8;

/// Units in a batch when they have the usual size. It makes starting a compiler cheap per unit.
const BATCH: u64 = 64;
const USUAL_SIZE: u64 = 500;

/// When no lane samples less often than this, all are quick, and starting an emulator is the cost
/// to spread: batches are then this many times as long.
const QUICK: u64 = 8;
const LONGER: u64 = 4;

const DEFAULT_TIME: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this long, reduction included [default: 60s, without --units]
    #[arg(long, value_parser = parse_time)]
    time: Option<Duration>,
    /// Stop after this many units
    #[arg(long, value_name = "N")]
    units: Option<u64>,
    /// Repeat an earlier campaign [default: a fresh seed]
    #[arg(long)]
    seed: Option<u64>,
    /// Run each unit in each lane, instead of sampling the slow lanes
    #[arg(long)]
    every_lane: bool,
    #[command(flatten)]
    shape: Shape,
    /// Where reports and findings go [default: a new folder in reports/campaigns]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

/// A bare number is seconds.
pub fn parse_time(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

struct Campaign<'a> {
    args: &'a Args,
    session: &'a Session,
    ledger: &'a Ledger<'a>,
    series: Series,
    next_batch: AtomicU64,
}

pub fn fuzz(args: &Args) -> Result<Verdict> {
    let seed = args.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let session = Session::start(&args.common)?;
    let out = args.out.clone().unwrap_or_else(|| super::default_out(seed));
    let ledger =
        Ledger::new(&session, Some(Store::open(&out)?), Summary::new(&session, Some(seed)));
    session.say(format!("seed {seed}, {} lanes, {} jobs", session.lanes.len() + 1, session.jobs));
    let ran = check_known(&session, &ledger).and_then(|()| {
        if let Some(time) = args.time.or(args.units.is_none().then_some(DEFAULT_TIME)) {
            session.clock.limit(time);
        }
        let (series, next_batch) = (args.shape.series(seed), AtomicU64::new(0));
        let campaign = Campaign { args, session: &session, ledger: &ledger, series, next_batch };
        session.in_parallel(|worker| campaign.work(worker))
    });

    let (summary, written) = ledger.close();
    session.say(closing_table(&summary, &session));
    if summary.unconfirmed_failures > 0 {
        session.say(format!("{} failures were not confirmed", summary.unconfirmed_failures));
    }
    for finding in &summary.findings {
        let known = if finding.known.is_some() { "known " } else { "" };
        session.say(format!(
            "{known}finding {}: {} ({}), seen {} times",
            finding.id, finding.blame, finding.rule, finding.count
        ));
    }
    if let Err(error) = written {
        return ran.and(Err(error));
    }
    session.say(format!(
        "{} new findings; the report is {}",
        summary.new_findings(),
        out.join("index.html").display()
    ));
    ran?;
    if summary.new_findings() == 0 && !summary.interrupted {
        session.expect_work(&summary)?;
    }
    Ok(Verdict::of(summary.new_findings() > 0))
}

/// Reports each known finding whose file no longer fails as fixed.
fn check_known(session: &Session, ledger: &Ledger) -> Result<()> {
    let (mut ids, mut cases) = (Vec::new(), Vec::new());
    for known in &session.setup.config.known {
        let Some(path) = &known.file else { continue };
        let file = CaseFile::new(path, &files::read(path)?, &[])?;
        if file.missing_lane(session).is_none() {
            ids.push(known.id.clone());
            cases.push(file);
        }
    }
    for (id, compared) in ids.into_iter().zip(files::compare(session, &cases, None)?) {
        if compared.failures.is_empty()
            && compared.uncompared.is_none()
            && !session.clock.is_interrupted()
        {
            session.say(format!("known finding {id} is fixed: take it out of the configuration"));
            ledger.edit_summary(|summary| summary.fixed.push(id));
        }
    }
    Ok(())
}

impl Campaign<'_> {
    fn indices(&self, batch: u64) -> Range<u64> {
        let are_quick = self.session.lanes.iter().all(|lane| lane.every <= QUICK);
        let usual = if are_quick { LONGER * BATCH } else { BATCH };
        let length = (usual * USUAL_SIZE / USUAL_SIZE.max(self.series.size as u64)).max(1);
        let first = FIRST_BATCH.min(length);
        let boundary = |batch: u64| batch.checked_sub(1).map_or(0, |full| first + full * length);
        boundary(batch)..boundary(batch + 1).min(self.args.units.unwrap_or(u64::MAX))
    }

    fn samples(&self, lane: &LaneInfo, batch: u64) -> bool {
        let quickest = self.session.lanes.iter().map(|lane| lane.every).min().unwrap_or(1);
        let every = lane.every.div_ceil(quickest);
        // Each lane has its own phase, so that the slow ones do not all come at once.
        let phase = hash::stable(&[&self.series.seed.to_le_bytes(), lane.name.as_bytes()]);
        self.args.every_lane || batch == 0 || batch % every == phase % every
    }

    fn work(&self, worker: &mut Worker) -> Result<()> {
        loop {
            let batch = self.next_batch.fetch_add(1, Relaxed);
            if self.indices(batch).is_empty() || (batch > 0 && self.session.clock.is_up()) {
                return Ok(());
            }
            self.run_batch(worker, batch)?;
        }
    }

    fn run_batch(&self, worker: &mut Worker, batch: u64) -> Result<()> {
        let (indices, clock) = (self.indices(batch), &self.session.clock);
        worker.ignores_time_limit = batch == 0;
        let reference = worker.load(Batch::Generated(self.series, indices.clone()))?;
        self.ledger.count(REFERENCE, &reference);
        let mut failures: Vec<_> =
            reference.failures.into_iter().map(|failed| (REFERENCE, failed)).collect();
        for lane in self.session.lanes.iter().filter(|lane| self.samples(lane, batch)) {
            let order = Order {
                lane: lane.name.clone(),
                choice: Choice::Usual,
                patience: Patience::Normal,
                explain: true,
            };
            let report = match worker.run(&order) {
                Err(error) if error.is::<Stopped>() => break,
                report => report
                    .map_err(|error| error.context(format!("lane {} cannot go on", lane.name)))?,
            };
            self.ledger.count(&lane.name, &report);
            failures.extend(report.failures.into_iter().map(|failed| (lane.name.as_str(), failed)));
            if clock.is_interrupted() {
                break;
            }
        }
        worker.ignores_time_limit = false;

        let (seed, first, last) = (self.series.seed, indices.start, indices.end - 1);
        for (lane, failed) in failures {
            let index = first + failed.member as u64;
            let alone = || (self.series.program(index), format!("unit {index} of seed {seed}"));
            let together = || {
                let program =
                    compiled::combine(indices.clone().map(|index| self.series.program(index)))?;
                Ok(Some((program, format!("units {first} to {last} of seed {seed} together"))))
            };
            self.ledger.sort(worker, lane, failed, alone, together)?;
        }
        Ok(())
    }
}
