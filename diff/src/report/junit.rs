//! `junit.xml`: a test per lane, per file and per finding.

use super::Summary;
use crate::findings::Finding;
use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use std::time::Duration;

fn failure(message: &str, description: String) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
    status.set_message(message).set_description(description);
    status
}

fn skipped(message: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::skipped();
    status.set_message(message);
    status
}

pub fn junit(summary: &Summary, findings: &[Finding]) -> Result<String> {
    let lanes = summary.lanes.iter().map(|(name, tally)| {
        let is_wrong = |finding: &&Finding| {
            finding.entry.known.is_none() && finding.entry.lanes.contains(name)
        };
        let headlines: Vec<String> =
            findings.iter().filter(is_wrong).map(Finding::headline).collect();
        let status = match headlines.first() {
            Some(first) => failure(first, headlines.join("\n")),
            None if tally.units == 0 => skipped("it compared nothing"),
            None => TestCaseStatus::success(),
        };
        let mut case = TestCase::new(name, status);
        case.set_time(Duration::from_secs_f64(tally.cpu_seconds));
        case
    });
    let missing = summary.missing_lanes.iter().map(|(name, why)| TestCase::new(name, skipped(why)));
    let files = summary.files.iter().map(|file| match file.failures.first() {
        Some(first) => TestCase::new(
            &file.path,
            failure(first.lines().next().unwrap_or(""), file.failures.join("\n")),
        ),
        None => TestCase::new(&file.path, TestCaseStatus::success()),
    });
    let files = files
        .chain(summary.skipped_files.iter().map(|(path, why)| TestCase::new(path, skipped(why))));
    let findings = findings.iter().map(|finding| {
        let description = format!("{}\n{}\n{}", finding.reduced, finding.diff, finding.command);
        let status = finding
            .entry
            .known
            .as_deref()
            .map_or_else(|| failure(&finding.headline(), description), skipped);
        TestCase::new(&finding.entry.id, status)
    });

    let passes = summary.validation.iter().map(|report| match report.is_valid() {
        true => TestCase::new(&report.pass, TestCaseStatus::success()),
        false => TestCase::new(&report.pass, failure(&report.headline(), report.to_string())),
    });

    let mut report = Report::new("esper-diff");
    report.set_time(Duration::from_secs_f64(summary.seconds));
    let suites: [(&str, Vec<TestCase>); 4] = [
        ("passes", passes.collect()),
        ("lanes", lanes.chain(missing).collect()),
        ("files", files.collect()),
        ("findings", findings.collect()),
    ];
    for (name, mut cases) in suites.into_iter().filter(|(_, cases)| !cases.is_empty()) {
        let mut suite = TestSuite::new(name);
        for case in &mut cases {
            case.set_classname(format!("esper-diff.{name}"));
        }
        suite.add_test_cases(cases);
        report.add_test_suite(suite);
    }
    Ok(report.to_string()?)
}
