//! `campaign.json`: all that it takes to go on with a campaign, or to merge it with other shards.

use super::ledger::Key;
use super::signature::Signature;
use super::{Finding, FindingEntry};
use crate::report::Summary;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;
use std::{fmt, fs, str::FromStr};

pub(super) const FILE: &str = "campaign.json";
pub(super) const FORMAT: u32 = 1;

/// More would be a slip of the hand.
const MOST_SHARDS: u32 = 100_000;

/// Part `index` of `count`, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Shard {
    pub const WHOLE: Shard = Shard { index: 1, count: 1 };
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Shard, String> {
        let numbers = text.split_once('/').and_then(|(i, n)| i.parse().ok().zip(n.parse().ok()));
        match numbers {
            Some((_, count)) if count > MOST_SHARDS => Err(format!("N is at most {MOST_SHARDS}")),
            Some((index, count)) if (1..=count).contains(&index) => Ok(Shard { index, count }),
            _ => Err("shards count from 1/N to N/N, as in 2/4".into()),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> String {
        shard.to_string()
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Shard, String> {
        text.parse()
    }
}

/// What a campaign set out to do.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    /// As they were given, for a resumed campaign to inherit.
    pub options: serde_json::Map<String, serde_json::Value>,
    /// Whatever must be the same for it to be the same campaign, by the name of its option.
    pub identity: BTreeMap<String, String>,
    pub time: Option<Duration>,
    pub has_named_lanes: bool,
}

impl Plan {
    /// A phrase for each way in which `other` is not this plan.
    pub fn differences(&self, other: &Plan) -> Vec<String> {
        let names: BTreeSet<_> = self.identity.keys().chain(other.identity.keys()).collect();
        let difference = |name: &String| {
            let [own, others] = [self, other]
                .map(|plan| plan.identity.get(name).map_or("not given", String::as_str));
            (own != others).then(|| format!("its {name} is {others} (here: {own})"))
        };
        names.into_iter().filter_map(difference).collect()
    }
}

/// The batches that are in the ledger. Jobs end them out of order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Done {
    pub below: u64,
    beyond: BTreeSet<u64>,
}

impl Done {
    pub fn contains(&self, batch: u64) -> bool {
        batch < self.below || self.beyond.contains(&batch)
    }

    pub(super) fn insert(&mut self, batch: u64) {
        self.beyond.insert(batch);
        while self.beyond.remove(&self.below) {
            self.below += 1;
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub plan: Plan,
    pub done: Done,
    /// How much of the campaign's time that took.
    pub seconds: f64,
    pub is_finished: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub entry: FindingEntry,
    pub signature: Signature,
    pub is_cut_short: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    pub(super) format: u32,
    pub progress: Progress,
    pub summary: Summary,
    pub(super) findings: Vec<Stored>,
    pub(super) leads: Vec<(Key, Vec<usize>)>,
}

impl Checkpoint {
    pub fn is_in(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    pub fn read(folder: &Path) -> Result<Checkpoint> {
        let checkpoint: Checkpoint = read_json(&folder.join(FILE))?;
        ensure!(checkpoint.format == FORMAT, "{} is of another release", folder.display());
        Ok(checkpoint)
    }

    /// Its findings, which are stored in `folder`.
    pub fn findings(&self, folder: &Path) -> Result<Vec<Finding>> {
        // A finding is listed just before it is stored, and a kill can come between the two.
        let was_not_stored =
            |last: &Stored| last.entry.count == 0 && !folder.join(&last.entry.folder).exists();
        let whole = self.findings.len()
            - self.findings.iter().rev().take_while(|last| was_not_stored(last)).count();
        let load = |stored: &Stored| {
            Ok(Finding {
                entry: stored.entry.clone(),
                signature_parts: stored.signature.clone(),
                is_cut_short: stored.is_cut_short,
                ..read_json(&folder.join(&stored.entry.folder).join("finding.json"))?
            })
        };
        self.findings[..whole].iter().map(load).collect()
    }
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || -> Result<T> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
    read().with_context(|| format!("cannot read {}", path.display()))
}
