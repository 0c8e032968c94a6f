//! `esper-diff fuzz`: a campaign.

mod jobs;
mod options;
mod schedule;
mod units;

pub use options::parse_time;
pub use schedule::Schedule;

use super::Verdict;
use super::compare::compare;
use super::files::{self, CaseFile};
use crate::config::Known;
use crate::findings::{Checkpoint, Ledger, Store};
use crate::report::{Summary, closing_table, conclusion};
use crate::session::{Common, Session};
use anyhow::{Context, Result, bail, ensure};
use jobs::Jobs;
use options::Options;
use std::path::{Path, PathBuf};
use std::time::Duration;
use units::Units;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    /// Go on with the campaign that was stopped in DIR, with its options [default: --out]
    #[arg(long, value_name = "DIR")]
    resume: Option<Option<PathBuf>>,
    /// Where reports and findings go [default: a new folder in reports/campaigns]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

impl Args {
    /// The folder and the state of the campaign to go on with. With `--seed` there need be none, so
    /// that a cluster can use one command for a job's first start and for each later one.
    fn stopped(&self, out: Option<&Path>) -> Result<Option<(Store, Checkpoint)>> {
        if self.resume.is_none() {
            return Ok(None);
        }
        let out = out.context("--resume needs the campaign's folder")?;
        if !Checkpoint::is_in(out) {
            ensure!(self.options.seed.is_some(), "no campaign to resume in {}", out.display());
            return Ok(None);
        }
        Ok(Some((Store::reopen(out)?, Checkpoint::read(out)?)))
    }

    fn out(&self) -> Result<Option<&Path>> {
        match (self.resume.as_ref().and_then(Option::as_deref), self.out.as_deref()) {
            (Some(one), Some(other)) if one != other => bail!("--resume and --out differ"),
            (resumed, out) => Ok(resumed.or(out)),
        }
    }
}

pub fn fuzz(args: &Args) -> Result<Verdict> {
    let stopped = args.stopped(args.out()?)?;
    let mut options = args.options.with(&args.common);
    if let Some((_, checkpoint)) = &stopped {
        options = options.inherit(&checkpoint.progress.plan)?;
    }
    let seed = options.complete()?;
    let (units, skipped) = Units::new(&options, seed)?;
    let session = Session::start(&options.common(&args.common))?;
    let plan = options.plan(&session, &units)?;
    let known = read_known(&session)?;

    let out = args.out()?.map_or_else(|| super::default_out(seed), Path::to_owned);
    let shard = options.shard.map(|shard| format!(", shard {shard}")).unwrap_or_default();
    let mut ledger = match stopped {
        Some((store, checkpoint)) => {
            let differences = plan.differences(&checkpoint.progress.plan);
            ensure!(
                differences.is_empty(),
                "the campaign in {} is another one: {}",
                out.display(),
                differences.join("; ")
            );
            session.say(format!("resuming after {} units", checkpoint.summary.units));
            Ledger::resume(&session, store, checkpoint)?
        }
        None => {
            let summary = Summary { shard: options.shard, ..Summary::new(&session, Some(seed)) };
            Ledger::begin(&session, Store::open(&out)?, summary, plan)?
        }
    };
    (ledger.stops_at_first, ledger.cpu_limit) = (options.first, options.cpu_time);
    session.introduce(&format!("seed {seed}{shard}"));
    if !skipped.is_empty() {
        session.say(format!("{} inputs cannot be run; summary.json lists them", skipped.len()));
    }
    ledger.edit_summary(|summary| summary.skipped_files = skipped);

    let ran = check_known(&session, &ledger, known).and_then(|()| {
        let progress = ledger.progress();
        if progress.is_finished {
            return Ok(());
        }
        if let Some(time) = progress.plan.time {
            let spent = Duration::from_secs_f64(progress.seconds);
            // Starting up is paid for once.
            let start = if spent.is_zero() { spent } else { session.clock.elapsed() };
            session.clock.limit(start.saturating_add(time.saturating_sub(spent)));
        }
        let schedule = Schedule::new(&options, seed, &units, &session.lanes);
        Jobs::new(&session, &ledger, &units, schedule, progress.done).run()
    });

    if ran.is_err() {
        session.clock.interrupt();
    }
    let (summary, written) = ledger.close();
    session.say(closing_table(&summary, &session));
    session.say(conclusion(&summary, written.is_ok().then_some(&out)));
    if summary.interrupted {
        let folder = out.to_string_lossy();
        session.say(format!("to go on: esper-diff fuzz --resume {}", shlex::try_quote(&folder)?));
    }
    ran.and(written)?;
    let is_whole = !summary.interrupted && options.shard.is_none_or(|shard| shard.count == 1);
    if is_whole && summary.new_findings() == 0 {
        // A shard of a short campaign may get no unit for a slow lane. `merge` checks the whole.
        session.expect_work(&summary)?;
    }
    Ok(Verdict::of(summary.new_findings() > 0))
}

/// The id and the file of each known finding that this session can try.
fn read_known(session: &Session) -> Result<Vec<(String, CaseFile)>> {
    let read = |path: &Path| -> Result<CaseFile> {
        let file = CaseFile::new(path, &files::read(path)?, &[])?;
        // With nothing to fail, it would pass for fixed.
        ensure!(!file.case.program.runs.is_empty(), "{}: {}", path.display(), files::NO_RUNS);
        Ok(file)
    };
    let mut cases = Vec::new();
    for Known { id, file, .. } in &session.setup.config.known {
        let Some(path) = file else { continue };
        let file = read(path).with_context(|| format!("in known finding {id}"))?;
        cases.extend(file.missing_lane(session).is_none().then(|| (id.clone(), file)));
    }
    Ok(cases)
}

/// Reports each known finding whose file no longer fails as fixed.
fn check_known(session: &Session, ledger: &Ledger, known: Vec<(String, CaseFile)>) -> Result<()> {
    let (ids, cases): (Vec<_>, Vec<_>) = known.into_iter().unzip();
    let (comparisons, ran) = compare(session, &cases, None);
    for (id, compared) in ids.into_iter().zip(comparisons) {
        if compared.failures.is_empty()
            && compared.uncompared.is_none()
            && !session.clock.is_interrupted()
        {
            session.say(format!("known finding {id} is fixed: take it out of the configuration"));
            ledger.edit_summary(|summary| summary.fixed.push(id));
        }
    }
    ran
}
