//! What the harness and its workers say to each other.

use crate::case::Case;
use crate::config::Config;
use crate::faults::Planted;
use crate::imported::{Generator, Original};
use crate::lanes::{Listing, table};
use crate::outcome::Failure;
use crate::settings::Settings;
use crate::validate::{candidate::Candidate, messages::Question, specimen::Specimen};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

/// The first line that a worker reads.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub config: Config,
    pub lanes: Vec<String>,
    pub planted: Planted,
    /// The pass that is being validated.
    pub candidate: Option<Candidate>,
}

impl Setup {
    /// `plant` is as for `--plant`.
    pub fn new(
        config: Config,
        lanes: Vec<String>,
        plant: &[String],
        candidate: Option<Candidate>,
    ) -> Result<Setup> {
        let planted = Planted::new(plant, &table::backends(&config)).map_err(anyhow::Error::msg)?;
        Ok(Setup { config, lanes, planted, candidate })
    }

    /// Whether the harness is a library in someone else's program, whose workers are threads.
    pub fn is_in_process(&self) -> bool {
        matches!(self.candidate, Some(Candidate::Own(_)))
    }
}

/// Which units a campaign generates.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub seed: u64,
    /// About this many instructions; 0 lets each unit draw its own size.
    pub size: usize,
    /// Every unit unwinds, not only some.
    pub always_unwind: bool,
    pub generator: Generator,
}

impl Series {
    /// The unit at `index`, and the module that it was imported from, if it was.
    pub fn case(&self, index: u64) -> Result<(Case, Option<Original>)> {
        if let Some(original) = self.generator.generate(self.seed, index, self.size)? {
            return Ok((Case::parse(&original.case, "unit.esp")?, Some(original)));
        }
        let config = esper_gen::Config {
            size: self.size,
            always_unwind: self.always_unwind,
            ..esper_gen::Config::default()
        };
        Ok((esper_gen::from_seed(self.seed, index, &config).into(), None))
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Batch {
    Generated(Series, Range<u64>),
    /// The text of each case.
    Written(Vec<String>),
    /// What the pass that is being validated makes of each.
    Passed(Vec<Specimen>),
}

impl Batch {
    pub fn len(&self) -> usize {
        match self {
            Batch::Generated(_, indices) => (indices.end - indices.start) as usize,
            Batch::Written(texts) => texts.len(),
            Batch::Passed(specimens) => specimens.len(),
        }
    }
}

/// Where the settings of a trial come from.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Choice {
    /// Drawn for a generated unit. A written case gets the lane's defaults, and its own as well.
    Usual,
    Exactly(Settings),
}

/// How long something that should take microseconds may take before it counts as a hang.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Patience {
    /// While reducing, where a wrong guess costs nothing but every hang is waited for.
    Short,
    Normal,
    /// For confirming.
    Long,
}

impl Patience {
    pub fn duration(self) -> Duration {
        Duration::from_millis(match self {
            Patience::Short => 20,
            Patience::Normal => 200,
            Patience::Long => 1000,
        })
    }
}

/// Runs the loaded batch in a lane.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub lane: String,
    pub choice: Choice,
    pub patience: Patience,
    /// Whether failures are to come with a [`Clue`].
    pub explain: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered by why the lane cannot be trusted, or by nothing.
    SelfTest(String),
    /// Answered by a [`Report`] of the reference.
    Load(Batch),
    /// Answered by a [`Report`]. With an index, only that case runs.
    Run(Order, Option<usize>),
    /// Answered by an [`Anatomy`] of the first case.
    Dissect(String, Settings),
    Ask(Question),
    /// Answered by an [`Assayed`]. It leaves the loaded batch alone.
    Assay(Assay),
}

/// Tries each of some faults on some generated units.
#[derive(Serialize, Deserialize)]
pub struct Assay {
    pub series: Series,
    pub indices: Range<u64>,
    pub lanes: Vec<String>,
    pub faults: Planted,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Assayed {
    /// For each unit, the CPU seconds of its generator and of the oracle.
    pub making: Vec<[f64; 2]>,
    /// What the lanes took for all units, with no fault.
    pub lane_seconds: f64,
    /// How often a unit failed even so.
    pub spoilt: u64,
    /// One per fault.
    pub effects: Vec<Effect>,
}

/// What one fault did to the units of a batch, which are known by their index in it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Effect {
    pub fired: BTreeSet<usize>,
    /// With the seconds that a campaign waits for the unit, if it hangs.
    pub detected: BTreeMap<usize, f64>,
    /// How often it left a unit that does not verify.
    pub invalid: u64,
    /// The CPU time of the rewrite itself.
    pub seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub enum Message<T> {
    /// What a worker that runs a single case is about to do, in case it dies of it.
    Trying(Settings),
    Doing(String),
    /// The process group of a slow outside program, for the harness to end if the worker is killed.
    WaitingFor(Option<i32>),
    Done(T),
    /// The machine is at fault.
    Broken(String),
}

/// What one lane did with some cases.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub units: u64,
    pub runs: u64,
    /// Each instruction of a unit once, if any compared run executed it.
    pub executed_instructions: u64,
    pub cpu_seconds: f64,
    /// Units that the lane cannot run, by reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub declined: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub tally: Tally,
    pub failures: Vec<Failed>,
    /// Of the reference only: the instructions in all cases, and the runs that are not comparable.
    pub instructions: u64,
    pub discarded: BTreeMap<String, u64>,
    /// The cases of which no run is comparable, by index, and why not.
    pub uncompared: Vec<(usize, String)>,
    /// How often each operation was executed at each type.
    pub operations: BTreeMap<String, u64>,
    /// How often each rule of each pass fired.
    pub rules: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failed {
    /// The case's index in the batch.
    pub member: usize,
    pub settings: Settings,
    pub failure: Failure,
    pub clue: Clue,
}

/// What a failure can be put down to without reducing it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Clue {
    /// The first pass after which the unit is wrong, and the rule that did it.
    Pass {
        pass: String,
        rule: String,
    },
    /// The first operation to give a wrong result from right operands.
    Operation(String),
    /// The gist of what a failing compiler said.
    Message(String),
    /// The rule that made a variant which the VM runs differently: the harness is wrong.
    Variant(String),
    None,
}

impl Clue {
    /// A compiler that says nothing of the cause is known by the unit that it needs instead.
    pub fn of_message(failure: &Failure) -> Clue {
        if failure.names_its_cause() { Clue::Message(failure.gist()) } else { Clue::None }
    }
}

/// A case on its way through a lane, for a person to read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Anatomy {
    /// The unit after each pass that changed it.
    pub columns: Vec<Column>,
    /// The unit just before and just after the rewrite that broke it.
    pub guilty_rewrite: Option<[String; 2]>,
    pub listing: Option<Listing>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub pass: String,
    pub text: String,
    pub is_guilty: bool,
}

pub fn add_counts(total: &mut BTreeMap<String, u64>, more: &BTreeMap<String, u64>) {
    for (key, count) in more {
        match total.get_mut(key) {
            Some(sum) => *sum += count,
            None => drop(total.insert(key.clone(), *count)),
        }
    }
}

impl Tally {
    pub fn add(&mut self, more: &Tally) {
        self.units += more.units;
        self.runs += more.runs;
        self.executed_instructions += more.executed_instructions;
        self.cpu_seconds += more.cpu_seconds;
        add_counts(&mut self.declined, &more.declined);
    }
}

/// `None` once the other side is gone, even if it was in the middle of a message.
pub fn read_line(line: &mut impl std::io::BufRead) -> Option<String> {
    let mut text = String::new();
    line.read_line(&mut text).ok().filter(|_| text.ends_with('\n')).map(|_| text)
}
