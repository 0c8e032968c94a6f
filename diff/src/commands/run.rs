//! `esper-diff run`.

use super::Verdict;
use super::compare::{LaneFailure, compare};
use super::files::{self, CaseFile, Contents, Rejected, Support};
use crate::case::{call_text, code_named, directive};
use crate::findings::{Ledger, Store};
use crate::imported::Assertions;
use crate::lanes::table::REFERENCE;
use crate::report::{FileResult, Summary, closing_table};
use crate::session::{Common, Session};
use crate::worker::Stopped;
use crate::worker::protocol::{Clue, add_counts};
use anyhow::{Result, anyhow, bail, ensure};
use esper::ir::Unit;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// .esp, .wasm, .wat and .wast files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    support: Support,
    /// Fail a .wast file if fewer than this share of its run assertions are executed
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = clap::value_parser!(u64).range(..=100))]
    min_executed: u64,
    /// Write summary.json, index.html and junit.xml here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

/// What is known of the files so far, by path.
#[derive(Default)]
struct Results {
    /// A file that is here with no failure has passed.
    failures: BTreeMap<String, Vec<String>>,
    skipped: BTreeMap<String, String>,
    assertions: BTreeMap<String, Assertions>,
    left_out: BTreeMap<String, u64>,
}

impl Results {
    /// Returns the file's cases that have runs.
    fn read(&mut self, path: &Path, args: &Args, support: &[Unit]) -> Result<Vec<CaseFile>> {
        let (name, bytes) = (path.display().to_string(), files::read(path)?);
        if let Some(checked) = check_rejection(path, &bytes) {
            self.failures.insert(name, checked.err().into_iter().collect());
            return Ok(Vec::new());
        }
        let mut contents = match Contents::read(path, &bytes, support) {
            Ok(contents) => contents,
            Err(error) => {
                self.failures.insert(name, vec![error.downcast::<Rejected>()?.0]);
                return Ok(Vec::new());
            }
        };
        contents
            .left_out
            .iter()
            .for_each(|&why| *self.left_out.entry(why.into()).or_default() += 1);
        let mut has_checked = false;
        if let Some(assertions) = contents.assertions.take() {
            let (executed, total, least) =
                (assertions.executed, assertions.total(), args.min_executed);
            if 100 * executed < least * total {
                let problem = format!("{executed} of {total} assertions are fewer than {least}%");
                contents.failures.push(problem);
            }
            has_checked = assertions.refused_modules > 0 && total == 0;
            self.assertions.insert(name.clone(), assertions);
        }
        let lack = contents.lack_of_runs();
        if has_checked || !contents.failures.is_empty() {
            self.failures.insert(name.clone(), contents.failures);
        }
        let Some(why) = lack else { return Ok(contents.cases) };
        self.skipped.insert(name, why);
        Ok(Vec::new())
    }

    fn enter_in(mut self, summary: &mut Summary) {
        self.skipped.retain(|path, _| !self.failures.contains_key(path));
        let files = self.failures.into_iter().map(|(path, failures)| FileResult { path, failures });
        summary.files = files.collect();
        (summary.skipped_files, summary.assertions) = (self.skipped, self.assertions);
        summary.discarded_runs += self.left_out.values().sum::<u64>();
        add_counts(&mut summary.discarded, &self.left_out);
    }
}

pub fn run(args: &Args) -> Result<Verdict> {
    let support = args.support.units()?;
    let mut paths =
        files::walk(&args.paths, |path| files::is_esp(path) || files::is_webassembly(path))?;
    paths.retain(|path| !args.support.includes(path));
    ensure!(!paths.is_empty(), "there is no .esp, .wasm or .wast file to run");

    let (mut results, mut cases) = (Results::default(), Vec::new());
    for path in paths {
        cases.extend(results.read(&path, args, &support)?);
    }

    let session = Session::start(&args.common)?;
    let store = args.out.as_deref().map(Store::open).transpose()?;
    let ledger = Ledger::new(&session, store, Summary::new(&session, None));
    let (comparisons, ran) = compare(&session, &cases, Some(&ledger));
    for (file, compared) in cases.iter().zip(comparisons) {
        let name = file.path.display().to_string();
        match compared.uncompared.filter(|_| compared.failures.is_empty()) {
            Some(why) => {
                results.skipped.extend([(name, format!("no run is comparable: one {why}"))])
            }
            // It may have run in some lanes only, so it has not passed.
            None if compared.failures.is_empty() && session.clock.is_interrupted() => {}
            None => {
                let failures = describe(&session, file, &compared.failures, &args.support.with);
                results.failures.entry(name).or_default().extend(failures);
            }
        }
    }
    ledger.edit_summary(|summary| results.enter_in(summary));
    let (summary, written) = ledger.close();

    let failed: Vec<_> = summary.files.iter().filter(|file| !file.failures.is_empty()).collect();
    failed.iter().for_each(|file| {
        session.say(format!("FAILED {}\n{}\n", file.path, file.failures.join("\n")))
    });
    summary
        .skipped_files
        .iter()
        .for_each(|(path, why)| session.say(format!("skipped {path}: {why}")));
    summary
        .discarded
        .iter()
        .for_each(|(why, count)| session.say(format!("{count} runs not compared: {why}")));
    say_assertions(&session, &summary.assertions);
    if !cases.is_empty() {
        session.say(closing_table(&summary, &session));
    }
    ran.and(written)?;
    ensure!(!summary.interrupted, anyhow!(Stopped).context("not every file has run"));
    session.say(format!(
        "{} passed, {} failed, {} skipped",
        summary.files.len() - failed.len(),
        failed.len(),
        summary.skipped_files.len()
    ));
    if failed.is_empty() && !cases.is_empty() {
        session.expect_work(&summary)?;
    } else if summary.files.is_empty() {
        bail!("no file has anything to compare");
    }
    Ok(Verdict::of(!failed.is_empty()))
}

fn say_assertions(session: &Session, scripts: &BTreeMap<String, Assertions>) {
    for (path, assertions) in scripts {
        for (why, count) in &assertions.skipped {
            session.say(format!("{count} assertions skipped in {path}: {why}"));
        }
    }
    let sum = |count: fn(&Assertions) -> u64| scripts.values().map(count).sum::<u64>();
    let (executed, total) = (sum(|script| script.executed), sum(Assertions::total));
    if !scripts.is_empty() {
        session.say(format!(
            "{executed} of {total} run assertions executed ({:.1}%), {} skipped; {} invalid modules refused",
            100.0 * executed as f64 / total.max(1) as f64,
            total - executed,
            sum(|script| script.refused_modules),
        ));
    }
}

/// For a file with `; error:` lines, whether it is rejected with exactly those codes.
fn check_rejection(path: &Path, bytes: &[u8]) -> Option<Result<(), String>> {
    if files::is_webassembly(path) {
        return None;
    }
    let text = String::from_utf8_lossy(bytes);
    let expected: Result<Vec<_>, _> = directive(&text, "error").map(code_named).collect();
    let expected = match expected {
        Ok(codes) if codes.is_empty() => return None,
        Ok(codes) => codes,
        Err(message) => return Some(Err(message)),
    };
    let errors = esper::ir::parse_bytes(bytes, &path.to_string_lossy()).err().unwrap_or_default();
    let names: Vec<_> = expected.iter().map(|code| code.name()).collect();
    let found = if errors.is_empty() {
        "it is accepted".to_owned()
    } else {
        format!("found:\n{}", files::rejected(&errors, path, bytes).0)
    };
    Some(if errors.codes() == expected {
        Ok(())
    } else {
        Err(format!("expected {}, but {found}", names.join(", ")))
    })
}

/// One text for all the lanes that fail alike.
fn describe(
    session: &Session,
    file: &CaseFile,
    failures: &[LaneFailure],
    with: &[PathBuf],
) -> Vec<String> {
    let mut groups: Vec<(&LaneFailure, Vec<String>)> = Vec::new();
    for failure in failures {
        match groups.iter_mut().find(|(first, _)| first.failed.failure == failure.failed.failure) {
            Some((_, lanes)) => lanes.push(failure.lane.clone()),
            None => groups.push((failure, vec![failure.lane.clone()])),
        }
    }
    let describe =
        |(LaneFailure { lane, failed, is_confirmed }, lanes): (&LaneFailure, Vec<String>)| {
            let program = &file.case.program;
            let line = failed.failure.run().filter(|_| file.line.is_some());
            let notes = [
                line.map(|run| format!("line {}", program.runs[run].args[0])),
                (lane == REFERENCE && file.module.is_some()).then(|| "against wasmtime".to_owned()),
                failed.failure.run().map(|run| call_text(&program.unit, &program.runs[run])),
                (!failed.settings.is_default()).then(|| format!("with {}", failed.settings)),
                match &failed.clue {
                    Clue::Pass { pass, rule } => Some(format!("blamed on {pass} ({rule})")),
                    Clue::Variant(rule) => Some(format!("blamed on the variant ({rule})")),
                    Clue::Operation(name) => Some(format!("first wrong at a '{name}'")),
                    Clue::Message(_) | Clue::None => None,
                },
                (!is_confirmed).then(|| "not every time when run alone".to_owned()),
            ];
            let notes: String =
                notes.into_iter().flatten().map(|note| format!("; {note}")).collect();
            let (details, command) =
                (failed.failure.details(lane), session.repeat_command(&file.path, &lanes, with));
            format!(
                "{} in {}{notes}\n{details}repeat: {command}",
                failed.failure.kind,
                lanes.join(", ")
            )
        };
    groups.into_iter().map(describe).collect()
}
