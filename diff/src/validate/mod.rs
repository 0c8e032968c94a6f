//! Judges a pass: one of the table, a command, or a Rust type.
//!
//! ```text
//! files, leaning -> specimen -> judge, in a worker -> flaw -> inquiry -> report
//!                                   `-> a sample of its outputs -> lanes
//! ```

mod behaviour;
mod campaign;
pub(crate) mod candidate;
mod fingerprint;
mod growth;
mod inquiry;
pub(crate) mod judge;
mod leaning;
mod library;
pub(crate) mod messages;
mod report;
pub(crate) mod specimen;

pub use library::{Pass, Validation};
pub use report::{Effect, Growth, Rejection, Report, Rule, Verdict};

use crate::case::directive;
use crate::commands::files::{self, CaseFile, Rejected, Support};
use crate::commands::parse_time;
use crate::findings::{Finding, Store};
use crate::lanes::table::REFERENCE;
use crate::report::Summary;
use crate::session::{Common, Session};
use crate::worker::Stopped;
use anyhow::{Result, anyhow, bail, ensure};
use campaign::{File, Outcome, Plan};
use candidate::Candidate;
use specimen::Shape;
use std::path::{Path, PathBuf};
use std::time::Duration;

const DEFAULT_TIME: Duration = Duration::from_secs(60);

/// One for each code generator, without `--lanes`.
const USUAL_LANES: &[&str] = &["x64", "x64-opt", "arm64-opt", "wasm", "c", "llvm-opt"];

/// A validation this long can spare some seconds for the rules with many unknowns.
const AMPLE_TIME: Duration = Duration::from_secs(30);
const AMPLE_UNITS: u64 = 20_000;

/// What the command and the library have in common.
#[derive(clap::Args, Default)]
pub(crate) struct Options {
    /// .esp files, or folders of them, to try before the generated units
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Stop after this long, reduction included [default: 60s, without --units]
    #[arg(long, value_parser = parse_time)]
    time: Option<Duration>,
    /// Stop after this many generated units
    #[arg(long, value_name = "N")]
    units: Option<u64>,
    /// Repeat an earlier validation [default: a fresh seed]
    #[arg(long)]
    pub seed: Option<u64>,
    /// Where reports and a finding go [default: a new folder in reports/campaigns]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    support: Support,
    #[command(flatten)]
    common: Common,
}

pub(crate) fn validate(candidate: Candidate, options: &Options) -> Result<Report> {
    let (files, seed) = (read_corpus(options)?, options.seed.unwrap_or_default());
    let store = options.out.as_deref().map(Store::open).transpose()?;
    let session = Session::for_pass(&options.common, candidate.clone(), USUAL_LANES)?;
    for other in esper::opt::PASSES.iter().filter(|other| other.name != candidate.name()) {
        if let Some(fault) = session.setup.planted.hosted_by(other.name).next() {
            bail!("{} is planted in {}, which is not the pass to validate", fault.name, other.name);
        }
    }
    session.introduce(&format!("seed {seed}"));
    let time = options.time.or(options.units.is_none().then_some(DEFAULT_TIME));
    time.inspect(|&time| session.clock.limit(time));
    let units = options.units.unwrap_or(u64::MAX);
    let checks_rules_fully = time.is_none_or(|time| time >= AMPLE_TIME) && units >= AMPLE_UNITS;

    let rules = candidate.rules(&session.setup.planted).into_iter();
    let report = Report {
        pass: candidate.name().to_owned(),
        seed,
        rules: rules.map(|rule| (rule.to_owned(), Rule::default())).collect(),
        rules_checked_fully: checks_rules_fully,
        ..Report::default()
    };
    let plan = Plan { candidate: &candidate, files: &files, seed, units, time, checks_rules_fully };
    let Outcome { mut summary, mut report, suspect } = campaign::run(&session, &plan, report)?;
    let investigated = suspect.map(|suspect| inquiry::investigate(&session, &candidate, &suspect));
    let (mut finding, rejection) = investigated.transpose()?.unzip();
    session.progress.finish_and_clear();
    if rejection.is_none() {
        let (tried, files) = (report.files, files.len() as u64);
        ensure!(!session.clock.is_interrupted(), anyhow!(Stopped).context("there is no verdict"));
        ensure!(tried == files, "the time ran out after {tried} of {files} files");
        ensure!(report.trials > 0 || units == 0, "the time ran out before the first unit");
    }
    conclude(&mut report, rejection, &summary);

    if let Some(store) = &store {
        if let Some((finding, rejection)) = finding.as_mut().zip(report.rejection.as_mut()) {
            let reduced = store.place(finding);
            finding.command = repeat_command(&candidate, &session, finding, &reduced);
            store.save(finding)?;
            rejection.folder = reduced.parent().map(Path::to_owned);
        }
        complete(&mut summary, &report, finding.as_slice(), &session);
        store.write_reports(&summary, finding.as_slice())?;
    }
    if report.is_valid() {
        session.expect_work(&summary)?;
    }
    Ok(report)
}

/// Files that are meant to be rejected have no unit, and are passed over.
fn read_corpus(options: &Options) -> Result<Vec<File>> {
    let (support, mut corpus) = (options.support.units()?, Vec::new());
    let paths = files::walk(&options.paths, files::is_esp)?;
    ensure!(options.paths.is_empty() || !paths.is_empty(), "there is no .esp file to try");
    for path in paths.iter().filter(|path| !options.support.includes(path)) {
        let bytes = files::read(path)?;
        if directive(&String::from_utf8_lossy(&bytes), "error").next().is_none() {
            let (name, text) =
                (path.display().to_string(), CaseFile::new(path, &bytes, &support)?.text);
            let places = directive(&text, "place").map(str::parse).collect::<Result<_, _>>();
            let places = places.map_err(|error| Rejected(format!("{name}: {error}")))?;
            corpus.push(File { name, text, places });
        }
    }
    Ok(corpus)
}

fn conclude(report: &mut Report, rejection: Option<Rejection>, summary: &Summary) {
    report.verdict = match rejection {
        Some(_) => Verdict::Invalid,
        None if report.compared_runs == 0 => Verdict::NotExercised,
        None => Verdict::Valid,
    };
    report.rejection = rejection;
    let idle = report.rules.iter().filter(|(_, rule)| rule.fired == 0);
    report.never_fired = idle.map(|(name, _)| name.clone()).collect();
    let lanes = summary.lanes.iter().filter(|(name, _)| *name != REFERENCE);
    report.lanes = lanes.map(|(name, tally)| (name.clone(), tally.units)).collect();
    report.growth.sort_by(|one, other| one.shape.cmp(&other.shape));
    let shapes = Shape::all(report.seed).map(|shape| shape.name().to_owned());
    let is_timed = |name: &String| report.growth.iter().any(|growth| growth.shape == *name);
    report.not_timed = shapes.filter(|name| !is_timed(name)).collect();
}

fn complete(summary: &mut Summary, report: &Report, findings: &[Finding], session: &Session) {
    let rules = report.rules.iter();
    summary.rules =
        rules.map(|(name, rule)| (format!("{}/{name}", report.pass), rule.fired)).collect();
    summary.findings = findings.iter().map(|finding| finding.entry.clone()).collect();
    summary.validation = Some(report.clone());
    summary.seconds = session.clock.elapsed().as_secs_f64();
    summary.cpu_seconds = crate::cpu::cpu_time().as_secs_f64();
    summary.finish(session, findings.len());
}

fn repeat_command(
    candidate: &Candidate,
    session: &Session,
    finding: &Finding,
    file: &Path,
) -> String {
    let option = match candidate {
        Candidate::BuiltIn(_) => "--pass",
        Candidate::Command(..) => "--pass-cmd",
        Candidate::Own(_) => {
            return format!("Validation::new(pass).corpus({file:?}).units(0).run()");
        }
    };
    let words = ["validate", option, candidate.name(), "--units", "0"];
    session.command_on(&words, file, std::slice::from_ref(&finding.lane), &[])
}
