//! The gate's verdict, for the terminal and as pages.

use super::pages::render;
use crate::gate::{Class, Judgement};
use anyhow::Result;
use indicatif::HumanCount;
use minijinja::context;
use minijinja::value::Serde;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The programs and symbols that a page lists; `summary.json` has all.
const LISTED: usize = 200;

fn headline(judgement: &Judgement) -> String {
    match judgement.passed {
        true => format!("PASS: {} programs", HumanCount(judgement.programs.len() as u64)),
        false => format!("FAIL: {}", judgement.reasons.join(", ")),
    }
}

/// A line for each thing that was measured.
fn figures(judgement: &Judgement) -> Vec<String> {
    let [before, after] = judgement.size;
    let growth = after as i64 - before as i64;
    let percent = 100.0 * growth as f64 / before.max(1) as f64;
    let mut lines = vec![
        format!(
            "behaviour: {} runs compared, in the programs that differ",
            HumanCount(judgement.runs)
        ),
        format!("size: {} bytes, {growth:+} ({percent:+.2}%)", HumanCount(after)),
    ];
    lines.extend(judgement.time.as_ref().map(|time| {
        let [cpu, wall] = [time.cpu, time.wall].map(|change| {
            format!("{:+.1}% ({:+.1} to {:+.1})", change.percent, change.least, change.most)
        });
        let (samples, tolerance) = (HumanCount(time.samples as u64), time.tolerance);
        format!("compile time: CPU {cpu}, clock {wall}; {samples} samples, tolerance {tolerance}%")
    }));
    lines.extend(judgement.notes.iter().cloned());
    lines
}

/// The terminal's text, and each file of the output folder.
pub fn gate_reports(judgement: &Judgement) -> Result<(String, [(&'static str, String); 3])> {
    let rows = || judgement.programs.iter();
    let notable: Vec<_> =
        rows().filter(|row| row.fails_the_gate || row.class != Class::Identical).collect();
    let mut resized: Vec<_> = rows().filter_map(|row| Some((row, row.size?))).collect();
    resized.retain(|(_, [before, after])| before != after);
    resized.sort_by_key(|(_, [before, after])| Reverse(before.abs_diff(*after)));
    let listed_resized: Vec<_> = resized.iter().take(LISTED).map(|resized| resized.0).collect();
    let page = context! {
        headline => headline(judgement),
        passed => judgement.passed,
        sides => Serde([("base", &judgement.base), ("candidate", &judgement.candidate)]),
        seed => judgement.seed,
        classes => Serde(Class::ALL.map(|(class, name)| (name, judgement.classes[&class]))),
        class_names => Serde(BTreeMap::from(Class::ALL)),
        figures => figures(judgement),
        notable => Serde(&notable[..notable.len().min(LISTED)]),
        notable_count => notable.len(),
        failing_count => rows().filter(|row| row.fails_the_gate).count(),
        resized => Serde(listed_resized),
        resized_count => resized.len(),
        symbols => Serde(&judgement.symbols[..judgement.symbols.len().min(LISTED)]),
        symbol_count => judgement.symbols.len(),
    };
    let files = [
        ("summary.json", serde_json::to_string_pretty(judgement)? + "\n"),
        ("summary.md", render("gate.md", page.clone())?),
        ("index.html", render("gate.html", page.clone())?),
    ];
    let text = super::printable(&render("gate.txt", page)?);
    Ok((text, files))
}
