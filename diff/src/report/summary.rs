//! `summary.json`.

use crate::findings::Finding;
use crate::lanes::table::REFERENCE;
use crate::outcome::Kind;
use crate::session::Session;
use crate::worker::protocol::{Report, Tally, add_counts};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// The timeline is thinned whenever it reaches this many points, so it stays small for ever.
const TIMELINE_POINTS: usize = 240;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub format: u32,
    pub seed: Option<u64>,
    pub units: u64,
    pub instructions: u64,
    pub discarded_runs: u64,
    /// The same runs, by reason.
    pub discarded: BTreeMap<String, u64>,
    /// Failures that did not repeat, or that there was no time left to repeat.
    pub unconfirmed_failures: u64,
    /// Of the harness, its workers and everything that they ran.
    pub cpu_seconds: f64,
    pub seconds: f64,
    pub jobs: usize,
    pub interrupted: bool,
    pub lanes: BTreeMap<String, Tally>,
    pub missing_lanes: BTreeMap<String, String>,
    pub findings: Vec<FindingEntry>,
    /// The ids of known findings that no longer fail.
    pub fixed: Vec<String>,
    /// Of `run` only.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileResult>,
    /// Of `run` only: the files in which nothing could be compared, and why.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub skipped_files: BTreeMap<String, String>,
    pub tools: BTreeMap<String, String>,
    pub operations: BTreeMap<String, u64>,
    pub rules: BTreeMap<String, u64>,
    pub timeline: Vec<Moment>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindingEntry {
    pub id: String,
    pub kind: Kind,
    pub lanes: Vec<String>,
    pub blame: String,
    pub rule: String,
    pub count: u64,
    pub known: Option<String>,
    pub folder: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileResult {
    pub path: String,
    /// Empty if it passed.
    pub failures: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Moment {
    pub seconds: f64,
    pub units: u64,
    pub findings: usize,
}

impl Summary {
    pub fn new(session: &Session, seed: Option<u64>) -> Summary {
        let names = session.lanes.iter().map(|lane| lane.name.as_str()).chain([REFERENCE]);
        let lanes = names.map(|name| (name.to_owned(), Tally::default())).collect();
        let rules = esper::opt::PASSES.iter().flat_map(|pass| {
            pass.rules().into_iter().map(move |rule| (format!("{}/{rule}", pass.name), 0))
        });
        let timeline = vec![Moment::default()];
        Summary {
            format: 1,
            seed,
            jobs: session.jobs,
            lanes,
            rules: rules.collect(),
            timeline,
            ..Summary::default()
        }
    }

    pub fn count(&mut self, lane: &str, report: &Report, elapsed: Duration, findings: usize) {
        self.lanes.entry(lane.to_owned()).or_default().add(&report.tally);
        add_counts(&mut self.rules, &report.rules);
        if lane != REFERENCE {
            return;
        }
        self.units += report.tally.units;
        self.instructions += report.instructions;
        self.discarded_runs += report.discarded.values().sum::<u64>();
        add_counts(&mut self.discarded, &report.discarded);
        add_counts(&mut self.operations, &report.operations);

        let seconds = elapsed.as_secs_f64();
        let interval = (2.0 * seconds / TIMELINE_POINTS as f64).max(0.5);
        if self.timeline.last().is_none_or(|last| seconds - last.seconds >= interval) {
            self.timeline.push(Moment { seconds, units: self.units, findings });
        }
        if self.timeline.len() >= TIMELINE_POINTS {
            self.timeline = self.timeline.iter().copied().step_by(2).collect();
        }
    }

    pub fn progress(&self, findings: usize) -> String {
        let rate =
            self.timeline.last().map_or(0.0, |last| last.units as f64 / last.seconds.max(0.001));
        format!("{} units, {rate:.0} a second, {findings} findings", self.units)
    }

    /// To be called once the workers have ended, so that their CPU time is counted.
    pub fn finish(&mut self, session: &Session, findings: &[Finding]) {
        self.tools = session.versions().clone();
        self.missing_lanes = session.missing.clone();
        self.interrupted = session.clock.is_interrupted();
        self.seconds = session.clock.elapsed().as_secs_f64();
        self.cpu_seconds = crate::process::cpu_time().as_secs_f64();
        self.timeline.push(Moment {
            seconds: self.seconds,
            units: self.units,
            findings: findings.len(),
        });
        self.findings = (findings.iter().cloned())
            .map(|Finding { id, kind, lanes, blame, rule, count, known, folder, .. }| {
                FindingEntry { id, kind, lanes, blame, rule, count, known, folder }
            })
            .collect();
    }

    pub fn new_findings(&self) -> usize {
        self.findings.iter().filter(|finding| finding.known.is_none()).count()
    }

    /// The lanes, other than the reference, that compared nothing.
    pub fn idle_lanes(&self) -> impl Iterator<Item = &str> {
        self.lanes
            .iter()
            .filter(|(name, tally)| *name != REFERENCE && tally.units == 0)
            .map(|(name, _)| name.as_str())
    }
}
