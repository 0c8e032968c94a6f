//! `summary.json`.

use crate::findings::{Finding, FindingEntry, Shard};
use crate::imported::Assertions;
use crate::lanes::table::REFERENCE;
use crate::session::Session;
use crate::worker::protocol::{Report, Tally, add_counts};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The timeline is thinned whenever it reaches this many points, so it stays small for ever.
const TIMELINE_POINTS: usize = 240;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub format: u32,
    pub seed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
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
    /// Of `run` and `fuzz --from`: the files in which nothing could be compared, and why.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub skipped_files: BTreeMap<String, String>,
    /// Of `run` only: what became of the assertions of each `.wast` file.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub assertions: BTreeMap<String, Assertions>,
    /// Of `triage` only.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Triaged>,
    /// Of `merge` only: why the shards are not one whole campaign.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    /// Of `validate` only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation: Option<crate::validate::Report>,
    pub tools: BTreeMap<String, String>,
    pub operations: BTreeMap<String, u64>,
    pub rules: BTreeMap<String, u64>,
    pub timeline: Vec<Moment>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileResult {
    pub path: String,
    /// Empty if it passed.
    pub failures: Vec<String>,
}

/// What an input is. One that shows several bugs has one of these for each.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Triaged {
    pub path: String,
    pub status: String,
    pub note: String,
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

    pub fn count(&mut self, lane: &str, report: &Report, seconds: f64, findings: usize) {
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

    pub fn finish(&mut self, session: &Session, findings: usize) {
        self.tools = session.versions().clone();
        self.missing_lanes = session.missing.clone();
        self.interrupted = session.clock.is_interrupted();
        self.timeline.push(Moment { seconds: self.seconds, units: self.units, findings });
    }

    /// The sum of shards, as if they had started at the same moment.
    pub fn merge<'a>(
        shards: impl Iterator<Item = &'a Summary> + Clone,
        findings: &[Finding],
    ) -> Summary {
        let mut all = Summary { format: 1, ..Summary::default() };
        for shard in shards.clone() {
            all.seed = shard.seed;
            all.units += shard.units;
            all.instructions += shard.instructions;
            all.discarded_runs += shard.discarded_runs;
            all.unconfirmed_failures += shard.unconfirmed_failures;
            all.cpu_seconds += shard.cpu_seconds;
            all.seconds = all.seconds.max(shard.seconds);
            all.jobs += shard.jobs;
            for (name, tally) in &shard.lanes {
                all.lanes.entry(name.clone()).or_default().add(tally);
            }
            add_counts(&mut all.discarded, &shard.discarded);
            add_counts(&mut all.operations, &shard.operations);
            add_counts(&mut all.rules, &shard.rules);
            all.missing_lanes.extend(shard.missing_lanes.clone());
            all.skipped_files.extend(shard.skipped_files.clone());
            all.fixed.extend(shard.fixed.clone());
            for (tool, version) in &shard.tools {
                let versions = all.tools.entry(tool.clone()).or_insert_with(|| version.clone());
                if !versions.split(" and ").any(|listed| listed == version) {
                    *versions = format!("{versions} and {version}");
                }
            }
        }
        all.fixed.sort();
        all.fixed.dedup();
        all.findings = findings.iter().map(|finding| finding.entry.clone()).collect();

        let steps = (2.0 * all.seconds).clamp(1.0, TIMELINE_POINTS as f64 / 2.0) as u32;
        let moment = |step: u32| {
            let seconds = all.seconds * (f64::from(step) / f64::from(steps));
            Moment {
                seconds,
                units: shards.clone().map(|shard| shard.units_after(seconds)).sum(),
                findings: findings.iter().filter(|found| found.found_after <= seconds).count(),
            }
        };
        Summary { timeline: (0..=steps).map(moment).collect(), ..all }
    }

    fn units_after(&self, seconds: f64) -> u64 {
        let mut spans = self.timeline.array_windows();
        spans.find(|[_, to]| seconds < to.seconds).map_or(self.units, |[from, to]| {
            let part = (seconds - from.seconds) / (to.seconds - from.seconds);
            from.units + (part * (to.units - from.units) as f64) as u64
        })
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
