//! `esper-diff merge`.

use super::Verdict;
use crate::config::Config;
use crate::findings::{self, Checkpoint, Finding, Plan, Shard, Store};
use crate::report::{Summary, conclusion, totals};
use anyhow::{Result, bail, ensure};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The output folder of each shard
    #[arg(required = true, value_name = "DIR")]
    shards: Vec<PathBuf>,
    /// Where the report and the findings go
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// More known findings [default: esper-diff.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// What one shard left.
struct Part<'a> {
    folder: &'a Path,
    shard: Shard,
    /// The same for all shards of a campaign.
    plan: Plan,
    is_finished: bool,
    summary: Summary,
    findings: Vec<Finding>,
}

impl Part<'_> {
    fn read(folder: &Path) -> Result<Part<'_>> {
        ensure!(folder.exists(), "{} is missing", folder.display());
        ensure!(
            Checkpoint::is_in(folder),
            "{} is no shard: it has no campaign.json",
            folder.display()
        );
        let checkpoint = Checkpoint::read(folder)?;
        let findings = checkpoint.findings(folder)?;
        let Checkpoint { progress, summary, .. } = checkpoint;
        let (mut plan, shard) = (progress.plan, summary.shard.unwrap_or(Shard::WHOLE));
        plan.identity.insert("--shard".into(), format!("one of {}", shard.count));
        Ok(Part { folder, shard, plan, is_finished: progress.is_finished, summary, findings })
    }
}

/// Keeps one part for each shard of the campaign that most of them belong to.
fn choose<'a>(mut parts: Vec<Part<'a>>, problems: &mut Vec<String>) -> Vec<Part<'a>> {
    let mut votes = BTreeMap::new();
    parts.iter().for_each(|part| *votes.entry(&part.plan.identity).or_insert(0) += 1);
    let Some(typical) = parts.iter().rev().max_by_key(|part| votes[&part.plan.identity]) else {
        return parts;
    };
    let (plan, count) = (typical.plan.clone(), typical.shard.count);

    // Of two copies of a shard, the one that got further counts.
    parts.sort_by_key(|part| (!part.is_finished, std::cmp::Reverse(part.summary.units)));
    let mut chosen: BTreeMap<u32, Part> = BTreeMap::new();
    for part in parts {
        let (shard, folder, differences) =
            (part.shard, part.folder.display(), plan.differences(&part.plan));
        if !differences.is_empty() {
            problems
                .push(format!("shard {shard} in {folder} is foreign: {}", differences.join("; ")));
        } else if let Some(first) = chosen.get(&shard.index) {
            let first = first.folder.display();
            problems.push(format!("shard {shard} is repeated: {folder} is left out for {first}"));
        } else {
            if !part.is_finished {
                problems.push(format!("shard {shard} in {folder} is unfinished: resume it"));
            }
            chosen.insert(shard.index, part);
        }
    }
    let missing = (1..=count).filter(|index| !chosen.contains_key(index));
    problems.extend(missing.map(|index| format!("shard {} is missing", Shard { index, count })));
    chosen.into_values().collect()
}

pub fn merge(args: &Args) -> Result<Verdict> {
    let (config, out) = (Config::load(args.config.as_deref())?, args.out.canonicalize().ok());
    ensure!(!Checkpoint::is_in(&args.out), "--out is a campaign's own folder: choose another");
    let (mut parts, mut problems) = (Vec::new(), Vec::new());
    // `merge out/* --out out/merged` works a second time too.
    for folder in
        args.shards.iter().filter(|folder| out.is_none() || folder.canonicalize().ok() != out)
    {
        match Part::read(folder) {
            Ok(part) => parts.push(part),
            Err(error) => problems.push(format!("{error:#}")),
        }
    }
    let mut parts = choose(parts, &mut problems);
    ensure!(!parts.is_empty(), "there is no shard to merge\n{}", problems.join("\n"));

    let mut found = Vec::new();
    for part in &mut parts {
        for mut finding in part.findings.drain(..) {
            let entry = &mut finding.entry;
            entry.known = config.reason_for(&entry.id).or(entry.known.take());
            entry.count = entry.count.max(1);
            found.push((finding, part.folder));
        }
    }
    let (store, mut findings) = (Store::open(&args.out)?, Vec::new());
    for (mut finding, folder) in findings::group(found) {
        store.adopt(&mut finding, folder)?;
        findings.push(finding);
    }

    let mut summary = Summary::merge(parts.iter().map(|part| &part.summary), &findings);
    let idle: Vec<&str> = summary.idle_lanes().collect();
    let has_named_lanes = parts.iter().any(|part| part.plan.has_named_lanes);
    if has_named_lanes && !idle.is_empty() && summary.new_findings() == 0 {
        problems.push(format!("nothing was compared in {}", idle.join(", ")));
    }
    summary.interrupted = parts.iter().any(|part| !part.is_finished);
    summary.problems = problems;
    store.write_reports(&summary, &findings)?;
    super::print(&format!(
        "{} shards of seed {}\n{}\n{}\n",
        parts.len(),
        summary.seed.unwrap_or_default(),
        totals(&summary, summary.lanes.keys().map(String::as_str)),
        conclusion(&summary, Some(&args.out))
    ))?;
    if !summary.problems.is_empty() {
        bail!("these shards are not one whole campaign\n{}", summary.problems.join("\n"));
    }
    Ok(Verdict::of(summary.new_findings() > 0))
}
