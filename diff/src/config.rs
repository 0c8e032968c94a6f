//! `esper-diff.toml`: more lanes, the findings that are already known, and the rules of the gate.

use anyhow::{Context, Result, anyhow};
use esper::ir::{Target, unknown_name};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

const DEFAULT_FILE: &str = "esper-diff.toml";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    pub lanes: BTreeMap<String, LaneConfig>,
    #[serde(default)]
    pub known: Vec<Known>,
    #[serde(default)]
    pub gate: crate::gate::Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    C,
    Llvm,
}

/// An outside compiler as a lane.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LaneConfig {
    pub emit: Language,
    pub command: Vec<String>,
    target: Option<String>,
    pub link: Option<Vec<String>>,
    pub runner: Option<Vec<String>>,
    timeout: Option<String>,
    /// A campaign samples one batch in this many.
    pub every: Option<std::num::NonZeroU64>,
    /// The compiler gets a variant of each unit instead.
    pub variant: Option<crate::variants::Family>,
}

/// A finding that does not fail a campaign.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Known {
    pub id: String,
    pub reason: String,
    /// Its reduced unit, so that a campaign can tell when it is fixed.
    pub file: Option<PathBuf>,
}

impl LaneConfig {
    pub fn target(&self) -> Result<Target> {
        self.target.as_deref().map_or(Ok(Target::HOST), str::parse).map_err(|error| anyhow!(error))
    }

    pub fn timeout(&self) -> Result<Option<Duration>> {
        let parse = |text| {
            humantime::parse_duration(text).context("timeout is not a duration such as \"30s\"")
        };
        self.timeout.as_deref().map(parse).transpose()
    }

    fn check(&self) -> Result<()> {
        anyhow::ensure!(!self.command.is_empty(), "command is empty");
        anyhow::ensure!(self.link.as_ref().is_none_or(|link| !link.is_empty()), "link is empty");
        self.target().and(self.timeout()).map(drop)
    }
}

impl Config {
    /// Why the finding `id` does not count, if it is listed as known.
    pub fn reason_for(&self, id: &str) -> Option<String> {
        self.known.iter().find(|known| known.id == id).map(|known| known.reason.clone())
    }

    /// Reads `path`, or else the default file if there is one.
    pub fn load(path: Option<&Path>) -> Result<Config> {
        let path = match path {
            None if !Path::new(DEFAULT_FILE).exists() => return Ok(Config::default()),
            _ => path.unwrap_or(Path::new(DEFAULT_FILE)),
        };
        let read = || -> Result<Config> {
            let mut config: Config =
                toml::from_str(&std::fs::read_to_string(path)?).map_err(with_suggestion)?;
            for (name, lane) in &config.lanes {
                lane.check().with_context(|| format!("in lane '{name}'"))?;
            }
            config.gate.check()?;
            for file in config.known.iter_mut().filter_map(|known| known.file.as_mut()) {
                *file = path.with_file_name("").join(&file);
            }
            Ok(config)
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }
}

/// Serde names an unknown key or value and lists the valid ones, all in backticks.
fn with_suggestion(error: toml::de::Error) -> anyhow::Error {
    let mut quoted = error.message().split('`').skip(1).step_by(2);
    match quoted.next().filter(|_| error.message().starts_with("unknown")) {
        Some(name) => anyhow!("{error}{}", unknown_name("name", name, quoted)),
        None => error.into(),
    }
}
