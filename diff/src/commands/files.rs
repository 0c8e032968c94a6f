//! Reads cases from files, and compares them in every lane.

use crate::case::{self, Case};
use crate::findings::{Ledger, Origin};
use crate::imported::{self, Assertions, Fuel, Original, Script};
use crate::lanes::table::REFERENCE;
use crate::session::Session;
use crate::worker::Worker;
use crate::worker::protocol::{Batch, Choice, Failed, Order, Patience};
use anyhow::{Context, Result};
use esper::ir::{self, Diagnostics, Unit};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

const FILES_IN_A_BATCH: usize = 64;

const NO_RUNS: &str = "it has no '; run:' line and no $main()";

/// The error for a file that is no valid case; it holds the diagnostics as text.
#[derive(Debug, thiserror::Error)]
#[error("the input is rejected\n{0}")]
pub struct Rejected(pub String);

pub struct CaseFile {
    pub path: PathBuf,
    pub text: String,
    pub case: Case,
    /// For a case of a script, the line of its module.
    pub line: Option<u32>,
    /// The module of a `.wasm` or `.wat` file.
    pub module: Option<Vec<u8>>,
}

/// All that one file holds: one case, or one for each module of a script.
#[derive(Default)]
pub struct Contents {
    pub cases: Vec<CaseFile>,
    pub assertions: Option<Assertions>,
    /// Why each run that wasmtime could not finish is left out.
    pub left_out: Vec<&'static str>,
    /// What is wrong with a script, whatever the lanes show.
    pub failures: Vec<String>,
}

/// A front end's own units.
#[derive(clap::Args, Default)]
pub struct Support {
    /// A unit to merge into each file, which defines a front end's externs
    #[arg(long, value_name = "FILE")]
    pub with: Vec<PathBuf>,
}

impl Support {
    pub fn units(&self) -> Result<Vec<Unit>> {
        self.with.iter().map(|path| Ok(parse(path, &read(path)?)?)).collect()
    }
}

/// The files at or below `paths`, in order. Within a folder, `is_wanted` chooses.
pub fn walk(paths: &[PathBuf], is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if path == Path::new("-") {
            files.push(path.clone());
            continue;
        }
        let is_visible = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        for entry in walkdir::WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_visible)
        {
            let entry = entry
                .map_err(std::io::Error::from)
                .with_context(|| format!("cannot read {}", path.display()))?;
            if !entry.file_type().is_dir() && (entry.depth() == 0 || is_wanted(entry.path())) {
                files.push(entry.into_path());
            }
        }
    }
    Ok(files)
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

pub fn is_esp(path: &Path) -> bool {
    has_extension(path, "esp")
}

pub fn is_webassembly(path: &Path) -> bool {
    ["wasm", "wat", "wast"].iter().any(|extension| has_extension(path, extension))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let name = path.to_string_lossy();
    let bytes = match &*name {
        "-" => ir::text::read_file(Ok(std::io::stdin()), &name),
        _ => ir::text::read_file(std::fs::File::open(path), &name),
    };
    bytes.map_err(|error| anyhow::anyhow!(error.message))
}

pub fn rejected(errors: &Diagnostics, path: &Path, bytes: &[u8]) -> Rejected {
    let text = String::from_utf8_lossy(bytes);
    let lines: Vec<&str> = text.trim_start_matches('\u{feff}').lines().collect();
    let render = |error: &ir::Diagnostic| match lines.get((error.loc.line as usize).wrapping_sub(1))
    {
        Some(line) => format!("{}:{error}\n  | {line}", path.display()),
        None => format!("{}: {error}", path.display()),
    };
    Rejected(errors.iter().map(render).collect::<Vec<_>>().join("\n"))
}

pub fn parse(path: &Path, bytes: &[u8]) -> Result<Unit, Rejected> {
    if esper::archive::is_archive(bytes) {
        return Err(Rejected(format!(
            "{}: an archive has no runs; `esper opt` prints it as text",
            path.display()
        )));
    }
    ir::parse_bytes(bytes, &path.to_string_lossy()).map_err(|errors| rejected(&errors, path, bytes))
}

impl Contents {
    /// `support` is for units in text. An error that is not [`Rejected`] is not the file's fault.
    pub fn read(path: &Path, bytes: &[u8], support: &[Unit]) -> Result<Contents> {
        let (name, mut contents) = (path.to_string_lossy(), Contents::default());
        let blame_file = |error: anyhow::Error| match error.downcast_ref() {
            Some(errors) => rejected(errors, path, b"").into(),
            None if error.is::<wast::Error>() => Rejected(error.to_string()).into(),
            None => error.context(format!("cannot run {name}")),
        };
        let text = || str::from_utf8(bytes).map_err(|error| Rejected(format!("{name}: {error}")));
        if has_extension(path, "wast") {
            let script = Script::read(text()?, &name).map_err(blame_file)?;
            for (line, text) in script.cases {
                let file = CaseFile::new(path, text.as_bytes(), &[])?;
                contents.cases.push(CaseFile { line: Some(line), ..file });
            }
            (contents.assertions, contents.failures) = (Some(script.assertions), script.failures);
        } else if is_webassembly(path) || esper::import::is_wasm(bytes) {
            let module = match has_extension(path, "wat") {
                true => Script::assemble(text()?, &name).map_err(blame_file)?,
                false => bytes.to_vec(),
            };
            let text;
            (text, contents.left_out) =
                imported::module_case(&module, &name, Fuel::FOR_FILES).map_err(blame_file)?;
            let file = CaseFile::new(path, text.as_bytes(), &[])?;
            contents.cases.push(CaseFile { module: Some(module), ..file });
        } else {
            contents.cases.push(CaseFile::new(path, bytes, support)?);
        }
        Ok(contents)
    }

    /// Why it has no run, if it has none.
    pub fn lack_of_runs(&self) -> Option<String> {
        let has_runs = self.cases.iter().any(|file| !file.case.program.runs.is_empty());
        (!has_runs).then(|| match (self.left_out.first(), self.cases.first()) {
            (Some(why), _) => format!("no run is comparable: one {why}"),
            (_, None) => "none of its assertions can be run".into(),
            (_, Some(CaseFile { module: Some(_), .. })) => "it exports no function".into(),
            _ => NO_RUNS.into(),
        })
    }

    /// Its cases, which must have runs and nothing else wrong with them.
    pub fn runnable(self) -> Result<Vec<CaseFile>> {
        match self.failures.first().cloned().or_else(|| self.lack_of_runs()) {
            Some(problem) => anyhow::bail!(problem),
            None => Ok(self.cases),
        }
    }
}

impl CaseFile {
    /// `support` is merged in, to define the unit's externs.
    pub fn new(path: &Path, bytes: &[u8], support: &[Unit]) -> Result<CaseFile, Rejected> {
        let (unit, mut text) = (parse(path, bytes)?, String::from_utf8_lossy(bytes).into_owned());
        let merged = ir::merge([unit].into_iter().chain(support.iter().cloned()));
        let merged = merged.map_err(|errors| rejected(&errors, path, b""))?;
        let case =
            Case::annotate(merged, &text).map_err(|errors| rejected(&errors, path, bytes))?;
        if !support.is_empty() {
            let comments =
                case::directives(&text).map(|(_, key, value)| format!("; {key}: {value}\n"));
            text = case.program.unit.to_string() + &comments.collect::<String>();
        }
        Ok(CaseFile { path: path.to_owned(), text, case, line: None, module: None })
    }

    pub fn origin(&self) -> Origin {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let original = |module| Original { module, case: self.text.clone() };
        let name = format!("{}{line}", self.path.display());
        Origin { name, imported: self.module.clone().map(original) }
    }

    /// The lane that a finding's file says it was found in, if this session lacks it.
    pub fn missing_lane(&self, session: &Session) -> Option<&str> {
        case::directive(&self.text, "lane")
            .find(|&lane| lane != REFERENCE && session.lane(lane).is_none())
    }
}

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

/// Runs each file in every lane. `ledger` counts the work.
pub fn compare(
    session: &Session,
    files: &[CaseFile],
    ledger: Option<&Ledger>,
) -> Result<Vec<Comparison>> {
    let texts =
        |files: &[CaseFile]| Batch::Written(files.iter().map(|file| file.text.clone()).collect());
    let batches: Vec<Batch> = files.chunks(FILES_IN_A_BATCH).map(texts).collect();
    let lanes: Vec<&str> = [REFERENCE]
        .into_iter()
        .chain(session.lanes.iter().map(|lane| lane.name.as_str()))
        .collect();
    let tasks: Vec<_> = (0..batches.len())
        .flat_map(|batch| (0..lanes.len()).map(move |lane| (batch, lane)))
        .collect();

    let comparisons = Mutex::new(files.iter().map(|_| Comparison::default()).collect::<Vec<_>>());
    let comparisons_so_far = || comparisons.lock().expect("no holder panics");
    session.for_each(&tasks, |worker, &(batch, lane)| {
        let order = Order {
            lane: lanes[lane].to_owned(),
            choice: Choice::Usual,
            patience: Patience::Normal,
            explain: true,
        };
        let mut report = match lanes[lane] {
            REFERENCE => worker.load(batches[batch].clone())?,
            _ => worker.select(&batches[batch]).and_then(|()| worker.run(&order))?,
        };
        ledger.inspect(|ledger| ledger.count(&order.lane, &report));
        for (member, why) in report.uncompared {
            comparisons_so_far()[batch * FILES_IN_A_BATCH + member].uncompared = Some(why);
        }
        report.failures.sort_by_key(|failed| failed.member);
        report.failures.dedup_by_key(|failed| failed.member);
        for failed in report.failures {
            let index = batch * FILES_IN_A_BATCH + failed.member;
            let is_confirmed =
                lanes[lane] == REFERENCE || fails_alone(worker, &files[index], &order, &failed)?;
            let failure = LaneFailure { lane: order.lane.clone(), failed, is_confirmed };
            comparisons_so_far()[index].failures.push(failure);
        }
        Ok(())
    })?;

    let mut comparisons = comparisons.into_inner()?;
    for comparison in &mut comparisons {
        comparison
            .failures
            .sort_by_key(|failure| lanes.iter().position(|&lane| lane == failure.lane));
    }
    Ok(comparisons)
}

fn fails_alone(
    worker: &mut Worker,
    file: &CaseFile,
    order: &Order,
    failed: &Failed,
) -> Result<bool> {
    worker.load(Batch::Written(vec![file.text.clone()]))?;
    let choice = Choice::Exactly(failed.settings.clone());
    let order = Order { choice, patience: Patience::Long, explain: false, ..order.clone() };
    // A hang has been waited for twice by then.
    let repeats = if failed.failure.kind == crate::outcome::Kind::Hang { 1 } else { 2 };
    (0..repeats)
        .try_fold(true, |has_failed, _| Ok(has_failed && !worker.run(&order)?.failures.is_empty()))
}
