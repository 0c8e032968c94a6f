//! Validation of a Rust type, in the calling process.

use super::candidate::Candidate;
use super::{Options, Report};
use crate::session::Common;
use esper::ir::Unit;
use esper::opt::{self, Trace};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_UNITS: u64 = 2000;

/// A pass to validate. A function of `&mut Unit` is one, and so is an [`esper::opt::Pass`].
pub trait Pass: Send + Sync + 'static {
    /// Changes a verified unit. A pass that has rules asks [`Trace::allows`] before each rewrite.
    fn run(&self, unit: &mut Unit, trace: &mut Trace);

    fn name(&self) -> &'static str {
        std::any::type_name::<Self>()
    }

    /// The names that it gives to [`Trace::allows`], so that one which never fires can be named.
    fn rules(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// The form in which it shares an `Editor` with the passes after it, if it has one.
    fn in_table_form(&self) -> Option<&opt::Pass> {
        None
    }
}

impl<F: Fn(&mut Unit) + Send + Sync + 'static> Pass for F {
    fn run(&self, unit: &mut Unit, _trace: &mut Trace) {
        self(unit)
    }
}

impl Pass for opt::Pass {
    fn run(&self, unit: &mut Unit, trace: &mut Trace) {
        opt::Pass::run(self, unit, trace);
    }

    fn name(&self) -> &'static str {
        self.name
    }

    fn rules(&self) -> Vec<&'static str> {
        opt::Pass::rules(self)
    }

    fn in_table_form(&self) -> Option<&opt::Pass> {
        Some(self)
    }
}

/// Does what `esper-diff validate` does, and prints nothing.
#[must_use = "nothing happens until `run` is called"]
pub struct Validation {
    candidate: Candidate,
    options: Options,
}

impl Validation {
    /// With seed 1, 2,000 units and one job, so that a test is quick and repeats.
    pub fn new(pass: impl Pass) -> Validation {
        let common = Common { jobs: Some(NonZeroUsize::MIN), ..Common::default() };
        let options = Options { seed: Some(1), common, ..Options::default() };
        Validation { candidate: Candidate::Own(Arc::new(pass)), options }
    }

    pub fn seed(mut self, seed: u64) -> Validation {
        self.options.seed = Some(seed);
        self
    }

    /// Stops after this many generated units.
    pub fn units(mut self, units: u64) -> Validation {
        self.options.units = Some(units);
        self
    }

    /// Stops after this long, reduction included.
    pub fn time(mut self, time: Duration) -> Validation {
        self.options.time = Some(time);
        self
    }

    /// Adds an `.esp` file, or a folder of them.
    pub fn corpus(mut self, path: impl Into<PathBuf>) -> Validation {
        self.options.paths.push(path.into());
        self
    }

    /// Runs the sample in these lanes, each of which must work, instead of the usual ones.
    pub fn lanes(mut self, names: &[&str]) -> Validation {
        self.options.common.lanes = Some(names.iter().map(|&name| name.to_owned()).collect());
        self
    }

    /// Runs the pass on this many threads at once.
    pub fn jobs(mut self, jobs: NonZeroUsize) -> Validation {
        self.options.common.jobs = Some(jobs);
        self
    }

    /// Stores the reports and any finding here. Otherwise nothing is stored.
    pub fn out(mut self, folder: impl Into<PathBuf>) -> Validation {
        self.options.out = Some(folder.into());
        self
    }

    /// An error means that there is no verdict, as when a file cannot be read.
    pub fn run(mut self) -> anyhow::Result<Report> {
        if self.options.time.is_none() {
            self.options.units.get_or_insert(DEFAULT_UNITS);
        }
        super::validate(self.candidate, &self.options)
    }
}
