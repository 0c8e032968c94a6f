//! The options that make a campaign the one that it is, which its shards and resumptions share.

use super::units::Units;
use crate::commands::Shape;
use crate::findings::{Plan, Shard};
use crate::hash;
use crate::session::{Common, Session};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_TIME: Duration = Duration::from_secs(60);

/// Stored under the options' own names, so one that is added here is inherited and compared too.
#[derive(clap::Args, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Options {
    /// Stop after this long, reduction included [default: 60s, without another limit]
    #[arg(long, value_parser = parse_time)]
    time: Option<Duration>,
    /// Start no more batches after this much CPU time, however busy the machine is
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub cpu_time: Option<Duration>,
    /// Stop at the first failure that repeats, and leave it unreduced
    #[arg(long)]
    #[serde(default)]
    pub first: bool,
    /// Stop after this many units, in all shards together
    #[arg(long, value_name = "N")]
    pub units: Option<u64>,
    /// Repeat an earlier campaign [default: a fresh seed]
    #[arg(long)]
    pub seed: Option<u64>,
    /// Run each unit in each lane, instead of sampling the slow lanes
    #[arg(long)]
    pub every_lane: bool,
    /// Run only this part of the campaign, from 1/N to N/N; `merge` joins the parts
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Instead of generating units, run a fuzzer's corpus or a folder of .esp files in every lane
    #[arg(long, value_name = "DIR", conflicts_with = "Shape")]
    pub from: Vec<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub shape: Shape,
    #[arg(skip)]
    lanes: Option<Vec<String>>,
    #[arg(skip)]
    plant: Vec<String>,
    #[arg(skip)]
    config: Option<PathBuf>,
}

/// A bare number is seconds.
pub fn parse_time(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

/// What followed the option on the command line, if it was there.
fn as_given(value: &Value) -> Option<String> {
    match value {
        Value::Null | Value::Bool(false) => None,
        Value::Bool(true) => Some("on".into()),
        Value::String(text) => Some(text.clone()),
        Value::Array(items) if items.is_empty() => None,
        Value::Array(items) => {
            Some(items.iter().filter_map(as_given).collect::<Vec<_>>().join(","))
        }
        other => Some(other.to_string()),
    }
}

impl Options {
    pub fn with(&self, common: &Common) -> Options {
        let Common { lanes, plant, config, .. } = common.clone();
        Options { lanes, plant, config, ..self.clone() }
    }

    pub fn common(&self, given: &Common) -> Common {
        let Options { lanes, plant, config, .. } = self.clone();
        Common { lanes, plant, config, ..given.clone() }
    }

    fn by_name(&self) -> Result<Map<String, Value>> {
        Ok(serde_json::from_value(serde_json::to_value(self)?)?)
    }

    /// Takes each option that was not given from a stopped campaign.
    pub fn inherit(&self, stopped: &Plan) -> Result<Options> {
        let mut options = self.by_name()?;
        for (name, value) in &mut options {
            if let (None, Some(stored)) = (as_given(value), stopped.options.get(name)) {
                *value = stored.clone();
            }
        }
        Ok(serde_json::from_value(options.into())?)
    }

    /// Fills in the defaults, and returns the seed.
    pub fn complete(&mut self) -> Result<u64> {
        ensure!(
            self.seed.is_some() || self.shard.is_none_or(|shard| shard.count == 1),
            "--shard needs --seed, the same for every shard"
        );
        if self.units.is_none() && self.cpu_time.is_none() && self.from.is_empty() {
            self.time.get_or_insert(DEFAULT_TIME);
        }
        Ok(*self.seed.get_or_insert_with(|| fastrand::u32(..).into()))
    }

    pub fn plan(&self, session: &Session, units: &Units) -> Result<Plan> {
        let options = self.by_name()?;
        let lanes: Vec<&str> = session.lanes.iter().map(|lane| lane.name.as_str()).collect();
        let mut configured = session.setup.config.lanes.clone();
        configured.retain(|name, _| lanes.contains(&name.as_str()));
        let configured = (!configured.is_empty()).then(|| serde_json::to_string(&configured));

        let mut identity: BTreeMap<String, Option<String>> =
            options.iter().map(|(name, value)| (format!("--{name}"), as_given(value))).collect();
        let in_words = |time| humantime::format_duration(time).to_string();
        // For these, what counts is what they come to on each machine.
        let meanings = [
            ("--time", self.time.map(in_words)),
            ("--cpu-time", self.cpu_time.map(in_words)),
            ("--lanes", Some(lanes.join(","))),
            ("--from", units.digest()),
            ("--config", configured.transpose()?),
            ("esper-diff", Some(build())),
        ];
        identity.extend(meanings.map(|(name, meaning)| (name.to_owned(), meaning)));
        Ok(Plan {
            identity: identity.into_iter().filter_map(|(name, text)| Some((name, text?))).collect(),
            options,
            time: self.time,
            has_named_lanes: self.lanes.is_some(),
        })
    }
}

/// Tells apart builds that make other units of the same seed.
fn build() -> String {
    let sample = |index| esper_gen::from_seed(0, index, &Default::default()).unit.to_string();
    let samples: String = (0..4).map(sample).collect();
    let generator = hash::stable(&[samples.as_bytes()]) as u32;
    format!("{} with generator {generator:08x}", env!("CARGO_PKG_VERSION"))
}
