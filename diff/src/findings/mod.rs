//! From a failure to a finding: confirm it, reduce it, blame it, group it and store it.

mod investigate;
mod ledger;
pub mod shrink;
mod signature;
mod store;

pub use investigate::{Investigator, Sighting};
pub use ledger::Ledger;
pub use store::{Store, write_atomically};

use crate::outcome::{Failure, Kind};
use crate::worker::protocol::Anatomy;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One bug, with the smallest unit known to show it. This is `finding.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub format: u32,
    /// A hash of `signature`.
    pub id: String,
    /// The same for the same bug, whatever the seed or the machine.
    pub signature: String,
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
    /// Relative to the output folder.
    pub folder: String,
    pub command: String,
    pub tools: BTreeMap<String, String>,
    /// Seconds into the campaign.
    pub found_after: f64,
    /// Stored as `original.esp` only, since it can be large.
    #[serde(skip)]
    pub original: String,
    #[serde(skip)]
    pub signature_parts: signature::Signature,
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
        format!(
            "{} {} in {}, blamed on {} ({})",
            self.id,
            self.kind,
            self.lanes.join(", "),
            self.blame,
            self.rule
        )
    }
}
