//! A worker on the caller's own thread, for a caller that watches the compiler itself, as a fuzzing
//! engine does.

use super::protocol::{Choice, Order, Patience, Setup};
use super::server::Server;
use super::watch;
use crate::case::Case;
use crate::config::Config;
use crate::lanes::table::REFERENCE;
use anyhow::{Result, bail};
use std::cell::RefCell;
use tempfile::TempDir;

/// Compiled code still runs in a process of its own.
pub struct InProcess {
    server: RefCell<Server>,
    names: Vec<String>,
    scratch: TempDir,
}

impl InProcess {
    /// Those of the named lanes that can run here. `plant` is as for `--plant`.
    pub fn new(names: &[&str], plant: &[String]) -> Result<InProcess> {
        let names = names.iter().map(|&name| name.to_owned()).collect();
        let server = Server::new(Setup::new(Config::default(), names, plant, None)?)?;
        let usable = server.lanes.iter().filter(|lane| lane.engine.is_ok());
        let names = usable.map(|lane| lane.name.clone()).collect();
        Ok(InProcess { server: server.into(), names, scratch: tempfile::tempdir()? })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Compares `case` with the VM in one lane, under its first settings. The error says how it fails.
    pub fn check(&self, case: Case, lane: &str) -> Result<()> {
        watch::set_scratch(self.scratch.path());
        let choice = Choice::Exactly(case.settings.first().cloned().unwrap_or_default());
        let mut server = self.server.borrow_mut();
        if let Some(failed) = server.hold(case).failures.first() {
            bail!("the VM rejects a run\n{}", failed.failure.details(REFERENCE));
        }
        let order = Order { lane: lane.into(), choice, patience: Patience::Long, explain: false };
        match server.run(&order, None)?.failures.pop().map(|failed| failed.failure) {
            Some(failure) => bail!("{} in {lane}\n{}", failure.kind, failure.details(lane)),
            None => Ok(()),
        }
    }
}
