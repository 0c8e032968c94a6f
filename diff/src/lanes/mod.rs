//! Lanes: the ways of running a unit that are compared with the checked VM.
//!
//! A [`Lane`] is a row of [`table`]: which passes run first, and the [`Engine`] that runs the result.

mod diagnostics;
mod fast_vm;
mod interpreted;
mod stretched;
pub mod table;
pub mod tools;
#[cfg(feature = "wasmtime")]
mod wasm;

use crate::outcome::{Failure, Outcome};
use crate::pipeline;
use crate::settings::Settings;
use crate::variants::{Family, Variant};
use esper::ir::{Target, Unit};
use esper_gen::Program;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// One unit on its way through a lane.
pub struct Subject<'a> {
    /// After the lane's passes, laid out for its target, and with only the runs to compare.
    pub program: Program,
    /// What the VM saw, for each of those runs. It bounds an engine's output; it is no answer.
    pub expected: Vec<&'a Outcome>,
    pub settings: &'a Settings,
    /// The most steps that one run took in the VM.
    pub longest_run: u64,
    /// CPU time after which the runs together have surely hung, as native code.
    pub patience: Duration,
}

/// For each subject, the outcome of each run; `None` for one that was not run or not comparable.
pub type Outcomes = Vec<Vec<Option<Outcome>>>;

/// Why a whole batch has no outcomes.
#[derive(Debug)]
pub enum Trouble {
    /// Some unit of the batch made a compiler fail. Each is then tried alone.
    Failed(Failure),
    /// The machine is at fault, not a unit: a tool is gone, or the disk is full.
    Broken(anyhow::Error),
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Trouble {
        Trouble::Failed(failure)
    }
}

impl From<anyhow::Error> for Trouble {
    fn from(error: anyhow::Error) -> Trouble {
        Trouble::Broken(error)
    }
}

/// What a lane makes of a unit, for a person to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub file_name: String,
    pub text: String,
}

/// Builds a batch of units and runs it. It lives in a worker process, which may die of it.
pub trait Engine {
    fn run(&self, batch: Vec<Subject>) -> Result<Outcomes, Trouble>;

    fn target(&self) -> Target {
        Target::HOST
    }

    /// The code generator that it trusts alone. Two that differ can outvote the VM.
    fn witness(&self) -> Option<&'static str> {
        None
    }

    /// Its own proof that it can fail, for an engine that does not compare runs.
    fn self_test(&self) -> Option<Result<(), String>> {
        None
    }

    /// Why it cannot run this unit, if it cannot.
    fn lacks(&self, _unit: &Unit, _settings: &Settings) -> Option<&'static str> {
        None
    }

    /// Whether it reads the `features` or the `split` of `settings`.
    fn heeds(&self, _settings: &Settings) -> bool {
        false
    }

    /// Its own random choices for one unit. `era` changes rarely, for choices that a batch shares.
    fn draw(&self, _unit: &Unit, _rng: &mut fastrand::Rng, _era: u64) -> Settings {
        Settings::default()
    }

    fn listing(&self, _unit: &Unit, _settings: &Settings) -> Option<Listing> {
        None
    }
}

/// What esper's own passes do before the engine sees a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passes {
    None,
    /// The `-O2` pipeline.
    Standard,
    /// That or a random order, verifying and running the unit after each pass.
    Checked,
}

/// What wasmtime runs a module with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WasmBackend {
    Cranelift,
    Winch,
    Pulley,
}

/// Why a lane cannot run here.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{what} is missing ({remedy})")]
pub struct Missing {
    pub what: String,
    pub remedy: String,
}

pub struct Lane {
    pub name: String,
    pub about: String,
    /// What is blamed when the passes are innocent. Lanes of one back end share their findings.
    pub backend: String,
    /// A campaign samples one batch in this many, so that slow lanes leave time for quick ones.
    pub every: u64,
    pub passes: Passes,
    /// It runs variants of this family, before any pass, where its settings name one.
    pub variant: Option<Family>,
    /// The outside programs that it runs, for their versions.
    pub tools: Vec<String>,
    pub engine: Result<Box<dyn Engine>, Missing>,
}

impl Lane {
    /// The engine of a lane that was checked to be available.
    pub fn engine(&self) -> &dyn Engine {
        self.engine.as_deref().expect("only available lanes are selected")
    }

    pub fn is_optimised(&self) -> bool {
        self.passes != Passes::None
    }

    /// Whether a case's own `settings` make any difference here.
    pub fn heeds(&self, settings: &Settings) -> bool {
        (self.is_optimised() && settings.passes.is_some())
            || self.variant.and(settings.variant).is_some()
            || self.engine().heeds(settings)
    }

    /// The settings that a written case is tried with, besides its own.
    pub fn defaults(&self, unit: &Unit) -> Vec<Settings> {
        let shuffled = (self.passes == Passes::Checked).then(|| {
            let order = pipeline::random_order(&mut fastrand::Rng::with_seed(
                unit.instruction_count() as u64,
            ));
            Settings { passes: Some(order), ..Settings::default() }
        });
        let varied = self.variant.map(|family| {
            let seed = unit.instruction_count() as u64;
            Settings { variant: Some(Variant { family, seed }), ..Settings::default() }
        });
        [Settings::default()].into_iter().chain(shuffled).chain(varied).collect()
    }

    /// The random choices for one unit of a campaign.
    pub fn draw(&self, unit: &Unit, rng: &mut fastrand::Rng, era: u64) -> Settings {
        let is_shuffled = match self.passes {
            Passes::None => false,
            Passes::Standard => rng.u8(..8) == 0,
            Passes::Checked => rng.bool(),
        };
        let passes = is_shuffled.then(|| pipeline::random_order(rng));
        let variant = self.variant.map(|family| Variant { family, seed: rng.u32(..).into() });
        Settings { passes, variant, ..self.engine().draw(unit, rng, era) }
    }
}
