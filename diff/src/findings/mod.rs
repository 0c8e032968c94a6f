//! From a failure to a finding: confirm it, reduce it, blame it, group it and store it.

mod checkpoint;
mod investigate;
mod ledger;
pub mod shrink;
mod signature;
mod store;

pub use checkpoint::{Checkpoint, Done, Plan, Shard};
pub use investigate::{Investigator, Origin, Sighting};
pub use ledger::{Ledger, Sorted, Work};
pub use signature::Signature;
pub use store::{MODULE_FILE, Store, UNCONFIRMED, write_atomically};

use crate::outcome::{Failure, Kind};
use crate::worker::protocol::Anatomy;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A finding as `summary.json` lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindingEntry {
    /// A hash of the signature.
    pub id: String,
    pub kind: Kind,
    /// The lanes that disagree with the majority; `vm` if it is the odd one.
    pub lanes: Vec<String>,
    /// A pass, a back end, or `vm`.
    pub blame: String,
    /// The pass's rule, or what is known of the cause in a back end.
    pub rule: String,
    /// How many failures were put down to it.
    pub count: u64,
    /// The configuration's reason, if it lists this finding.
    pub known: Option<String>,
    /// Relative to the output folder.
    pub folder: String,
}

/// One bug, with the smallest unit known to show it. This is `finding.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub format: u32,
    #[serde(flatten)]
    pub entry: FindingEntry,
    /// The same for the same bug, whatever the seed or the machine.
    pub signature: String,
    /// Where the original unit came from.
    pub origin: String,
    /// The lane that it was found and reduced in, and how the reduced unit fails there.
    pub lane: String,
    pub failure: Failure,
    pub diff: String,
    /// What each lane makes of the reduced unit's failing run.
    pub outcomes: Vec<LaneOutcome>,
    pub original_instructions: usize,
    pub reduced_instructions: usize,
    pub reduce_cpu_seconds: f64,
    pub reduced: String,
    pub anatomy: Anatomy,
    pub command: String,
    pub tools: BTreeMap<String, String>,
    /// Seconds into the campaign.
    pub found_after: f64,
    /// Stored as `original.esp` only, since it can be large.
    #[serde(skip)]
    pub original: String,
    /// What the original was imported from; stored as `original.wasm`.
    #[serde(skip)]
    pub module: Option<Vec<u8>>,
    #[serde(skip)]
    pub signature_parts: signature::Signature,
    /// The user stopped the campaign while it was being reduced.
    #[serde(skip)]
    pub is_cut_short: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaneOutcome {
    pub lane: String,
    pub is_wrong: bool,
    pub outcome: String,
}

impl Finding {
    /// One line that says what it is.
    pub fn headline(&self) -> String {
        let FindingEntry { id, kind, lanes, blame, rule, .. } = &self.entry;
        format!("{id} {kind} in {}, blamed on {blame} ({rule})", lanes.join(", "))
    }
}

/// Keeps one finding for each bug, with the counts of all, in the order in which they were found.
pub fn group<T>(mut found: Vec<(Finding, T)>) -> Vec<(Finding, T)> {
    found.sort_by_key(|(finding, _)| {
        let is_new = finding.entry.known.is_none();
        (is_new, finding.signature_parts.vagueness(), finding.reduced_instructions)
    });
    let mut groups: Vec<(Finding, T)> = Vec::new();
    for (finding, place) in found {
        let mut kept = groups.iter_mut().map(|group| &mut group.0);
        match kept.find(|kept| kept.signature_parts.covers(&finding.signature_parts)) {
            Some(kept) => {
                kept.entry.count += finding.entry.count;
                kept.found_after = kept.found_after.min(finding.found_after);
            }
            None => groups.push((finding, place)),
        }
    }
    groups.sort_by(|one, other| one.0.found_after.total_cmp(&other.0.found_after));
    groups
}
