//! `esper-diff run`.

use super::Verdict;
use super::files::{self, CaseFile, LaneFailure, Support};
use crate::case::{call_text, code_named, directive};
use crate::findings::{Ledger, Store};
use crate::report::{FileResult, Summary, closing_table};
use crate::session::{Common, Session};
use crate::worker::protocol::Clue;
use anyhow::{Result, bail, ensure};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// .esp files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    support: Support,
    /// Write summary.json, index.html and junit.xml here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: &Args) -> Result<Verdict> {
    let support = args.support.units()?;
    let mut paths = files::walk(&args.paths, files::is_esp)?;
    paths.retain(|path| !args.support.with.contains(path));
    ensure!(!paths.is_empty(), "there is no .esp file to run");

    let (mut results, mut cases) = (Vec::new(), Vec::new());
    for path in paths {
        let bytes = files::read(&path)?;
        let checked = match check_rejection(&path, &bytes) {
            Some(checked) => checked.map(|()| None),
            None => CaseFile::new(&path, &bytes, &support).map(Some).map_err(|rejected| rejected.0),
        };
        match checked {
            Ok(Some(file)) => cases.push(file),
            checked => results.push(FileResult {
                path: path.display().to_string(),
                failures: checked.err().into_iter().collect(),
            }),
        }
    }
    let (cases, runless): (Vec<_>, Vec<_>) =
        cases.into_iter().partition(|file| !file.case.program.runs.is_empty());

    let store = args.out.as_deref().map(Store::open).transpose()?;
    let session = Session::start(&args.common)?;
    let ledger = Ledger::new(&session, store, Summary::new(&session, None));
    let skip = |file: &CaseFile, why: String| (file.path.display().to_string(), why);
    let mut skipped: BTreeMap<_, _> =
        runless.iter().map(|file| skip(file, files::NO_RUNS.into())).collect();
    for (file, compared) in cases.iter().zip(files::compare(&session, &cases, Some(&ledger))?) {
        match compared.uncompared.filter(|_| compared.failures.is_empty()) {
            Some(why) => skipped.extend([skip(file, format!("no run is comparable: one {why}"))]),
            None => {
                let failures = describe(&session, file, &compared.failures, &args.support.with);
                results.push(FileResult { path: file.path.display().to_string(), failures });
            }
        }
    }
    ledger.edit_summary(|summary| (summary.files, summary.skipped_files) = (results, skipped));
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
    if !cases.is_empty() {
        session.say(closing_table(&summary, &session));
    }
    written?;
    ensure!(!summary.interrupted, "stopped before every file had run");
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

/// For a file with `; error:` lines, whether it is rejected with exactly those codes.
fn check_rejection(path: &Path, bytes: &[u8]) -> Option<Result<(), String>> {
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
            let notes = [
                failed.failure.run().map(|run| call_text(&program.unit, &program.runs[run])),
                (!failed.settings.is_default()).then(|| format!("with {}", failed.settings)),
                match &failed.clue {
                    Clue::Pass { pass, rule } => Some(format!("blamed on {pass} ({rule})")),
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
