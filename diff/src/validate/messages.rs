//! What a validation asks of its workers, and what they answer.

use super::report::Effect;
use super::specimen::{Source, Specimen};
use crate::outcome::Failure;
use crate::worker::protocol::{Patience, Report};
use serde::{Deserialize, Serialize};

/// Each is answered by an [`Answer`].
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Is the pass right on this?
    Examine(Specimen, Purpose),
    /// How long does it take on this, at best in so many tries?
    Time(Source, u32),
    /// Is this rule right on every small operand? With `true`, however many unknowns it has.
    CheckRule(String, bool),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Search,
    /// To search, and to measure the [`Effect`].
    Measure,
    Reduce,
    /// To confirm a flaw and name its rule.
    Explain,
}

impl Purpose {
    pub fn patience(self) -> Patience {
        if self == Purpose::Reduce { Patience::Short } else { Patience::Long }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    pub flaw: Option<Flaw>,
    /// What the other passes do wrong here even without this one, so that it cannot be judged.
    pub foreign: Option<String>,
    /// What the VM made of the unit; empty if that is the unit of the last question.
    pub reference: Report,
    pub genes_read: usize,
    pub has_changed: bool,
    pub compared_runs: usize,
    /// How often each rule fired.
    pub rules: Vec<(String, u64)>,
    pub effect: Option<Effect>,
    pub instructions: usize,
    pub cpu_seconds: f64,
    /// On how many cases a rule was checked, if it is one that computes on numbers.
    pub cases: Option<u64>,
    /// To explain a change: the case that the pass got, and the unit that it made.
    pub texts: Option<[String; 2]>,
}

/// Why a pass is not valid.
#[derive(Clone, Serialize, Deserialize)]
pub struct Flaw {
    /// In a few words, which are the same on every unit that shows it.
    pub problem: String,
    pub failure: Failure,
    /// The part of the compiler that failed, unless that is the pass.
    pub blame: Option<String>,
    pub rule: Option<String>,
    /// The unit that the pass got, and the one that went wrong.
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Flaw {
    pub fn new(problem: &str, failure: Failure) -> Flaw {
        let problem = problem.to_owned();
        Flaw { problem, failure, blame: None, rule: None, before: None, after: None }
    }

    pub fn is_like(&self, other: &Flaw) -> bool {
        self.problem == other.problem && self.failure.gist() == other.failure.gist()
    }
}

/// Why a worker goes no further with a question.
pub enum Stop {
    Flawed(Box<Flaw>),
    /// See [`Answer::foreign`].
    Foreign(String),
    /// The machine or the user is at fault.
    Broken(anyhow::Error),
}

impl From<Flaw> for Stop {
    fn from(flaw: Flaw) -> Stop {
        Stop::Flawed(Box::new(flaw))
    }
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Stop {
        Stop::Broken(error)
    }
}

impl Stop {
    /// Adds to what is known of a flaw.
    pub fn with(mut self, edit: impl FnOnce(&mut Flaw)) -> Stop {
        if let Stop::Flawed(flaw) = &mut self {
            edit(flaw);
        }
        self
    }
}
