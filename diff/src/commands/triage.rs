//! `esper-diff triage`.

use super::Verdict;
use super::compare::{Comparison, LaneFailure, compare};
use super::files::{self, CaseFile, Contents, Support};
use crate::case::{Case, directive};
use crate::findings::{Finding, Ledger, MODULE_FILE, Store, shrink, write_atomically};
use crate::imported::IMPORTER;
use crate::lanes::table::REFERENCE;
use crate::oracle::with_expectations;
use crate::report::{Summary, Triaged, counted};
use crate::session::{Common, Session};
use crate::worker::protocol::{Clue, Patience};
use crate::worker::{Stopped, Worker};
use anyhow::{Context, Result, anyhow, ensure};
use esper::ir::Unit;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

#[derive(clap::Args)]
pub struct Args {
    /// Findings, output folders, .esp, .wasm and .wast files and raw fuzzer inputs, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Add each new finding's reduced unit to the corpus
    #[arg(long)]
    promote: bool,
    #[arg(long, value_name = "DIR", default_value = "corpus")]
    corpus: PathBuf,
    /// Where reports and findings go [default: a new folder in reports/campaigns]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    support: Support,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    New,
    Duplicate,
    Known,
    Fixed,
    Flaky,
    Unchecked,
}

impl Status {
    fn name(self) -> &'static str {
        ["new", "duplicate", "known", "fixed", "flaky", "cannot be checked"][self as usize]
    }
}

/// A file that is no unit, by its name and by its contents, is bytes for the generator.
fn read_input(path: &Path, support: &[Unit]) -> Result<Vec<CaseFile>> {
    let path =
        if path.ends_with("finding.json") { &path.with_file_name("reduced.esp") } else { path };
    let mut bytes = files::read(path)?;
    let blames_importer = directive(&String::from_utf8_lossy(&bytes), "blame")
        .any(|blame| blame.split(':').next() == Some(IMPORTER));
    let module = path.with_file_name(MODULE_FILE);
    if blames_importer && path != module && module.exists() {
        return read_input(&module, support);
    }
    let declares = |unit: Unit| !unit.decls.symbols().is_empty();
    let is_unit = files::is_esp(path)
        || files::is_webassembly(path)
        || esper::import::is_wasm(&bytes)
        || esper::archive::is_archive(&bytes)
        || directive(&String::from_utf8_lossy(&bytes), "run").next().is_some()
        || files::parse(path, &bytes).is_ok_and(declares);
    if !is_unit {
        ensure!(!files::is_document(path), "it is neither a unit nor a fuzzer's input");
        let case = Case::from_fuzzer_input(&bytes);
        bytes = with_expectations(&case.program, &case.settings[0]).into_bytes();
    }
    Contents::read(path, &bytes, support)?.runnable()
}

/// A case, and how it fared.
struct Input {
    file: CaseFile,
    of_vm: Vec<LaneFailure>,
    in_lanes: Vec<LaneFailure>,
    uncompared: Option<String>,
    /// The findings behind its failures, once they have been followed.
    shown: OnceLock<Vec<usize>>,
}

impl Input {
    fn new((file, Comparison { failures, uncompared }): (CaseFile, Comparison)) -> Input {
        // For a module, a VM that differs from wasmtime is a finding like any lane's.
        let is_of_vm = |failure: &LaneFailure| failure.lane == REFERENCE && file.module.is_none();
        let (of_vm, in_lanes) = failures.into_iter().partition(is_of_vm);
        Input { file, of_vm, in_lanes, uncompared, shown: OnceLock::new() }
    }
}

struct Triage<'a> {
    args: &'a Args,
    session: &'a Session,
    ledger: &'a Ledger<'a>,
    /// The corpus's file for each finding that was promoted.
    promoted: BTreeMap<String, PathBuf>,
    /// How many inputs have shown each finding.
    seen: BTreeMap<usize, usize>,
    counts: BTreeMap<Status, usize>,
}

pub fn triage(args: &Args) -> Result<Verdict> {
    let mut paths = files::walk(&args.paths, files::is_input)?;
    paths.retain(|path| !args.support.includes(path));
    ensure!(!paths.is_empty(), "there is nothing to triage");
    let (support, promoted) = (args.support.units()?, promoted(&args.corpus)?);
    let session = Session::start(&args.common)?;
    let out = args.out.clone().unwrap_or_else(|| super::default_out("triage"));
    let mut ledger = Ledger::new(&session, Some(Store::open(&out)?), Summary::new(&session, None));
    ledger.reduces_every_failure = true;
    let mut triage = Triage {
        args,
        session: &session,
        ledger: &ledger,
        promoted,
        seen: BTreeMap::new(),
        counts: BTreeMap::new(),
    };
    let ran = triage.sort_all(&paths, &support);
    let Triage { counts, seen, .. } = triage;
    for (index, inputs) in seen {
        let (finding, inputs) = (ledger.finding(index), counted(inputs, "input"));
        let folder = out.join(&finding.entry.folder);
        session.say(format!("{inputs}: {}, in {}", finding.headline(), folder.display()));
    }
    let (summary, written) = ledger.close();
    let totals: Vec<_> =
        counts.iter().map(|(status, count)| format!("{count} {}", status.name())).collect();
    session.say(format!(
        "{}; the report is {}",
        totals.join(", "),
        out.join("index.html").display()
    ));
    ran.and(written)?;
    ensure!(!summary.interrupted, anyhow!(Stopped).context("not every input is sorted"));
    ensure!(counts.keys().any(|&status| status != Status::Unchecked), "no input could be checked");
    Ok(Verdict::of(
        [Status::New, Status::Duplicate, Status::Flaky]
            .iter()
            .any(|status| counts.contains_key(status)),
    ))
}

fn promoted(corpus: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let mut promoted = BTreeMap::new();
    for path in
        if corpus.exists() { files::walk(&[corpus.to_owned()], files::is_esp)? } else { Vec::new() }
    {
        let text = String::from_utf8_lossy(&files::read(&path)?).into_owned();
        promoted.extend(directive(&text, "finding").map(|id| (id.to_owned(), path.clone())));
    }
    Ok(promoted)
}

impl Triage<'_> {
    fn say(&mut self, status: Status, path: &Path, note: impl std::fmt::Display) {
        *self.counts.entry(status).or_default() += 1;
        let (status, path) = (status.name().to_owned(), path.display().to_string());
        // Later lines are indented, so that each input starts one.
        let note = note.to_string();
        self.session.say(format!("{status}: {path}: {}", note.replace('\n', "\n  ")));
        self.ledger.edit_summary(|summary| summary.inputs.push(Triaged { path, status, note }));
    }

    fn sort_all(&mut self, paths: &[PathBuf], support: &[Unit]) -> Result<()> {
        let mut cases = Vec::new();
        for path in paths {
            match read_input(path, support) {
                Ok(files) => cases.extend(files),
                Err(error) => self.say(Status::Unchecked, path, format!("{error:#}")),
            }
        }
        let (comparisons, ran) = compare(self.session, &cases, Some(self.ledger));
        ran?;
        let inputs: Vec<_> = cases.into_iter().zip(comparisons).map(Input::new).collect();
        let ran = self.session.for_each(&inputs, |worker, input| {
            ensure!(!self.session.clock.is_interrupted(), Stopped);
            let mut shown = Vec::new();
            for failure in input.in_lanes.iter().filter(|failure| failure.is_confirmed) {
                self.follow(worker, &input.file, failure, &mut shown)?;
            }
            input.shown.get_or_init(|| shown);
            Ok(())
        });
        for input in &inputs {
            let Some(shown) = input.shown.get() else { continue };
            let statuses = shown.iter().map(|&index| self.status(index));
            let mut statuses = statuses.collect::<Result<Vec<_>>>()?;
            statuses.extend(shown.is_empty().then(|| self.status_without_bug(input)));
            for (status, note) in statuses {
                self.say(status, &input.file.path, note);
            }
        }
        ran
    }

    fn status_without_bug(&self, input: &Input) -> (Status, String) {
        let Input { file, of_vm, in_lanes, uncompared, .. } = input;
        if let Some(failure) = in_lanes.first() {
            (Status::Flaky, format!("it fails in {} only some of the time", failure.lane))
        } else if let Some(failure) = of_vm.first() {
            let details = failure.failed.failure.details(REFERENCE);
            let problem = "the lanes agree, but it is undefined or its expectations are wrong";
            (Status::Unchecked, format!("{problem}\n{}", details.trim_end()))
        } else if let Some(why) = uncompared {
            (Status::Unchecked, format!("no run is comparable: one {why}"))
        } else if let Some(lane) = file.missing_lane(self.session) {
            (Status::Unchecked, format!("it needs the lane {lane}"))
        } else {
            let known = &self.session.setup.config.known;
            let id = directive(&file.text, "finding")
                .find(|&id| known.iter().any(|known| known.id == id));
            self.ledger.edit_summary(|summary| summary.fixed.extend(id.map(str::to_owned)));
            (Status::Fixed, "it fails in no lane".into())
        }
    }

    /// Adds the finding behind `failure` to `shown`, then those that only later runs show.
    fn follow(
        &self,
        worker: &mut Worker,
        file: &CaseFile,
        failure: &LaneFailure,
        shown: &mut Vec<usize>,
    ) -> Result<()> {
        let (mut program, mut next) = (file.case.program.clone(), Some(failure.failed.clone()));
        while let Some(failed) = next {
            let origin = || (program.clone(), file.origin());
            let index =
                self.ledger.sort(worker, &failure.lane, failed.clone(), origin, || Ok(None))?;
            let fresh = index.filter(|index| !shown.contains(index));
            shown.extend(fresh);
            let Some(run) = failed.failure.run() else { break };
            program.runs.drain(..=run);
            // Without a clue, every further run would cost a reduction.
            if program.runs.is_empty() || fresh.is_none() && failed.clue == Clue::None {
                break;
            }
            let report = shrink::check(
                worker,
                &[&program],
                &failure.lane,
                &failed.settings,
                Patience::Normal,
                true,
            )?;
            next = report.failures.into_iter().next();
        }
        Ok(())
    }

    fn status(&mut self, index: usize) -> Result<(Status, String)> {
        let inputs = self.seen.entry(index).and_modify(|inputs| *inputs += 1).or_insert(1);
        let (finding, is_first) = (self.ledger.finding(index), *inputs == 1);
        Ok(match (&finding.entry.known, self.promoted.get(&finding.entry.id)) {
            (Some(reason), _) => (Status::Known, format!("{}: {reason}", finding.entry.id)),
            (_, Some(path)) => {
                (Status::Duplicate, format!("of {}, which is {}", finding.entry.id, path.display()))
            }
            _ if !is_first => (Status::Duplicate, format!("of {}", finding.entry.id)),
            _ if self.args.promote => (
                Status::New,
                format!(
                    "{}; promoted to {}",
                    finding.headline(),
                    self.promote(&finding)?.display()
                ),
            ),
            _ => (Status::New, finding.headline()),
        })
    }

    fn promote(&mut self, finding: &Finding) -> Result<PathBuf> {
        let folder = self.args.corpus.join("found");
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
        let blame = finding.entry.blame.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let path = folder.join(format!("{blame}-{}.esp", finding.entry.id));
        ensure!(!path.exists(), "{} is in the way", path.display());
        write_atomically(&path, &finding.reduced)?;
        self.promoted.insert(finding.entry.id.clone(), path.clone());
        Ok(path)
    }
}
