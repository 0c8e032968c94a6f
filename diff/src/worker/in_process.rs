//! Lanes without a worker, for a caller that watches the compiler itself, as a fuzzing engine does.

use super::protocol::{Patience, Report};
use super::trial::{Loaded, Runner, Trial};
use super::watch;
use crate::case::Case;
use crate::config::Config;
use crate::faults::Planted;
use crate::lanes::{Lane, table};
use anyhow::{Context, Result, anyhow, bail};
use tempfile::TempDir;

/// The compiler runs in the calling process; compiled code still runs in its own.
pub struct InProcess {
    lanes: Vec<Lane>,
    planted: Planted,
    scratch: TempDir,
}

impl InProcess {
    /// Those of the named lanes that can run here. `plant` is as for `--plant`.
    pub fn new(names: &[&str], plant: &[String]) -> Result<InProcess> {
        let config = Config::default();
        let names: Vec<String> = names.iter().map(|&name| name.to_owned()).collect();
        let mut lanes = table::lanes(&config, Some(&names))?;
        lanes.retain(|lane| lane.engine.is_ok());
        let planted =
            Planted::new(plant, &table::backends(&config)).map_err(|error| anyhow!(error))?;
        Ok(InProcess { lanes, planted, scratch: tempfile::tempdir()? })
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.lanes.iter().map(|lane| lane.name.as_str())
    }

    /// Compares `case` with the VM in one lane, under its first settings. The error says how it fails.
    pub fn check(&self, case: Case, name: &str) -> Result<()> {
        let lane = self.lanes.iter().find(|lane| lane.name == name).context("no such lane")?;
        watch::set_scratch(self.scratch.path());
        let settings = case.settings.first().cloned().unwrap_or_default();
        let (case, mut report) = (Loaded::new(case, None), Report::default());
        case.report_reference(0, &mut report);
        if let Some(failed) = report.failures.first() {
            bail!("the VM rejects a run\n{}", failed.failure.details(table::REFERENCE));
        }
        let runner =
            Runner { lane, planted: &self.planted, patience: Patience::Long, is_thorough: false };
        match runner.run(&[Trial { member: 0, case: &case, settings }], &mut report)?.first() {
            Some((_, failure)) => bail!("{} in {name}\n{}", failure.kind, failure.details(name)),
            None => Ok(()),
        }
    }
}
