//! What the terminal shows.

use super::Summary;
use crate::findings::{Finding, FindingEntry, UNCONFIRMED};
use crate::lanes::table::REFERENCE;
use crate::session::Session;
use indicatif::HumanCount;
use std::path::{Path, PathBuf};

/// Names and output are the user's and the programs' own, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !"\n\t".contains(c), "\u{fffd}")
}

/// "1 unit", "2,000 units".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Aligns `rows`. The columns in `numeric` are set to the right.
pub fn table(rows: &[Vec<String>], numeric: std::ops::Range<usize>) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate();
        let cell = |(column, (cell, &width))| {
            if numeric.contains(&column) {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        };
        cells.map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn announcement(finding: &Finding, out: &Path) -> String {
    let folder = out.join(&finding.entry.folder);
    if let Some(reason) = &finding.entry.known {
        return format!("known finding {}: {reason}", finding.headline());
    }
    let diff: Vec<String> = finding
        .diff
        .lines()
        .take(12)
        .map(|line| {
            format!("  | {}", line.escape_debug()).replace("\\'", "'").replace("\\\"", "\"")
        })
        .collect();
    format!(
        "finding {}\n  {} instructions, reduced from {}, in {}\n{}\n  repeat: {}",
        finding.headline(),
        finding.reduced_instructions,
        finding.original_instructions,
        folder.display(),
        diff.join("\n"),
        finding.command
    )
}

/// A line for each finding, and where the report is, if it could be written to `out`.
pub fn conclusion(summary: &Summary, out: Option<&PathBuf>) -> String {
    let mut lines = Vec::new();
    if summary.unconfirmed_failures > 0 {
        let failures = counted(summary.unconfirmed_failures, "failure");
        lines.push(format!("{failures} could not be confirmed; see {UNCONFIRMED}/"));
    }
    for FindingEntry { id, blame, rule, count, known, .. } in &summary.findings {
        let known = if known.is_some() { "known " } else { "" };
        lines.push(format!(
            "{known}finding {id}: {blame} ({rule}), seen {}",
            counted(*count, "time")
        ));
    }
    let report = out.map(|out| format!("; the report is {}", out.join("index.html").display()));
    lines.push(counted(summary.new_findings(), "new finding") + &report.unwrap_or_default());
    lines.join("\n")
}

pub fn closing_table(summary: &Summary, session: &Session) -> String {
    totals(summary, session.lanes.iter().map(|lane| lane.name.as_str()))
}

/// What the reference and each of `lanes` really ran, and the totals.
pub fn totals<'a>(summary: &Summary, lanes: impl Iterator<Item = &'a str>) -> String {
    let header = ["lane", "units", "runs", "instructions", "CPU s", "per CPU s", ""];
    let mut rows = vec![header.map(str::to_owned).to_vec()];
    for name in [REFERENCE].into_iter().chain(lanes.filter(|&name| name != REFERENCE)) {
        let tally = &summary.lanes[name];
        let rate = tally.executed_instructions as f64 / tally.cpu_seconds.max(1e-9);
        let declined: Vec<_> =
            tally.declined.iter().map(|(why, count)| format!("declined {count}: {why}")).collect();
        let [units, runs, executed, rate] =
            [tally.units, tally.runs, tally.executed_instructions, rate as u64]
                .map(|count| HumanCount(count).to_string());
        rows.push(vec![
            name.to_owned(),
            units,
            runs,
            executed,
            format!("{:.1}", tally.cpu_seconds),
            rate,
            declined.join("; "),
        ]);
    }
    let reference = &summary.lanes[REFERENCE];
    let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole.max(1) as f64;
    format!(
        "{}\n{} in {:.1} s ({:.1} CPU s); {:.1}% of their instructions executed; {:.2}% of runs discarded",
        table(&rows, 1..6),
        counted(summary.units, "unit"),
        summary.seconds,
        summary.cpu_seconds,
        percent(reference.executed_instructions, summary.instructions),
        percent(summary.discarded_runs, summary.discarded_runs + reference.runs),
    )
}
