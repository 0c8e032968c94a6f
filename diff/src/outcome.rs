//! What a run shows, and how a lane can fail.

use crate::gist;
use esper::ir::text::{Literal, hex};
use esper::ir::{Code, Type, eval};
use esper::vm;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Bits(Type, u64),
    /// A NaN whose sign and payload are unspecified.
    AnyNan,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Returned(Vec<Value>),
    Trapped,
    Threw(i32),
    /// The checked VM stopped with this code.
    Failed(Code),
    /// Any other death, with what is known of it.
    Crashed(String),
    Hung,
}

/// The printed bytes and the ending of one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub output: Vec<u8>,
    pub ending: Ending,
    /// Allocations and frees, where they are counted.
    pub heap_counts: Option<(u64, u64)>,
}

impl Value {
    fn admits(self, actual: Value) -> bool {
        match (self, actual) {
            (Value::AnyNan, Value::Bits(ty, bits)) => eval::is_nan(ty, bits),
            _ => self == actual,
        }
    }
}

impl Ending {
    /// Results from the low bits of `words`.
    pub fn returned(types: &[Type], words: impl IntoIterator<Item = u64>) -> Ending {
        let values = types.iter().zip(words).map(|(&ty, bits)| Value::Bits(ty, bits & ty.mask()));
        Ending::Returned(values.collect())
    }

    /// Whether `actual` is right where this was expected.
    pub fn admits(&self, actual: &Ending) -> bool {
        match (self, actual) {
            (Ending::Returned(expected), Ending::Returned(actual)) => {
                expected.len() == actual.len()
                    && expected
                        .iter()
                        .zip(actual)
                        .all(|(expected, &actual)| expected.admits(actual))
            }
            _ => self == actual,
        }
    }
}

impl Outcome {
    pub fn new(output: Vec<u8>, ending: Ending) -> Outcome {
        Outcome { output, ending, heap_counts: None }
    }

    /// For a run that was comparable before its unit was changed: the two now differ, and say why.
    pub fn note_incomparable(&mut self, reason: vm::Reason) {
        self.output.extend(format!("(not comparable any more: {reason})\n").bytes());
    }

    pub fn of_vm(outcome: vm::Outcome, results: &[Type]) -> Outcome {
        let value = |(&ty, observed)| match observed {
            vm::Observed::Bits(bits) => Value::Bits(ty, bits),
            vm::Observed::AnyNan => Value::AnyNan,
        };
        let ending = match outcome.ending {
            vm::Ending::Returned(values) => {
                Ending::Returned(results.iter().zip(values).map(value).collect())
            }
            vm::Ending::Trapped => Ending::Trapped,
            vm::Ending::Threw { code, .. } => Ending::Threw(code),
            vm::Ending::Failed(diagnostic) => Ending::Failed(diagnostic.code),
        };
        let heap_counts = Some((outcome.allocations, outcome.frees));
        Outcome { output: outcome.output, ending, heap_counts }
    }

    /// Whether `actual` is right where this was expected.
    pub fn admits(&self, actual: &Outcome) -> bool {
        self.output == actual.output
            && self.ending.admits(&actual.ending)
            && self.heap_counts.zip(actual.heap_counts).is_none_or(|(a, b)| a == b)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Value::AnyNan => f.write_str("nan"),
            // In an expectation, `nan` would stand for any.
            Value::Bits(ty, bits) if eval::is_nan(ty, bits) => write!(f, "#{bits:x}"),
            Value::Bits(ty, bits) => Literal(ty, bits).fmt(f),
        }
    }
}

/// As it follows the call in a `; run:` line.
impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Ending::Returned(values) if values.is_empty() => f.write_str("returns"),
            Ending::Returned(values) => {
                let values: Vec<String> = values.iter().map(Value::to_string).collect();
                write!(f, "== {}", values.join(", "))
            }
            Ending::Trapped => f.write_str("traps"),
            Ending::Threw(code) => write!(f, "throws {code}"),
            Ending::Failed(code) => write!(f, "fails {code}"),
            Ending::Crashed(how) => write!(f, "crashes: {how}"),
            Ending::Hung => f.write_str("hangs"),
        }
    }
}

/// As it follows the call in a `; run:` line, with the `; out:` lines below. Output that lines of
/// text would not hold exactly is given in hex.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.ending)?;
        let is_plain = |line: &str| line == line.trim() && !line.contains(char::is_control);
        let text = str::from_utf8(&self.output).ok().filter(|text| text.ends_with('\n'));
        match text
            .map(|text| text.split_terminator('\n'))
            .filter(|lines| lines.clone().all(is_plain))
        {
            Some(mut lines) => lines.try_for_each(|line| write!(f, "\n; out: {line}")),
            None => self
                .output
                .chunks(40)
                .try_for_each(|chunk| write!(f, "\n; out-hex: {}", hex(chunk))),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Mismatch,
    Crash,
    Hang,
    /// A pass left a unit that does not verify.
    InvalidIr,
    /// A back end, a compiler or a linker refused a valid unit.
    CompileError,
    /// A pass gave two outputs for one input.
    Nondeterminism,
    /// The time that a pass takes grows faster than its unit.
    Slow,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// How one lane failed on one unit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    pub evidence: Evidence,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    /// The unit was compiled, and the run at `index` went wrong. Outcomes are in text form.
    Run { index: usize, expected: String, actual: String },
    /// Compiling it went wrong, with this message.
    Compiler(String),
}

/// As the harness says it, and as a shell or a compiler's driver says it of its child.
const SIGNS_OF_BAD_LUCK: [&str; 5] =
    ["SIGKILL", "SIGTERM", "Killed", "Terminated", "No space left"];

/// More printed bytes than this add nothing to a report.
const SHOWN_OUTPUT: usize = 64 << 10;

impl Failure {
    pub fn of_run(index: usize, expected: &Outcome, actual: &Outcome) -> Failure {
        let kind = match actual.ending {
            Ending::Crashed(_) => Kind::Crash,
            Ending::Hung => Kind::Hang,
            _ => Kind::Mismatch,
        };
        let shown = |outcome: &Outcome| {
            let length = outcome.output.len().min(expected.output.len() + SHOWN_OUTPUT);
            let text = Outcome::new(outcome.output[..length].to_vec(), outcome.ending.clone());
            match outcome.heap_counts.filter(|_| expected.heap_counts != actual.heap_counts) {
                Some((allocations, frees)) if actual.heap_counts.is_some() => {
                    format!("{text}\n; {allocations} allocations, {frees} frees")
                }
                _ => text.to_string(),
            }
        };
        let evidence = Evidence::Run { index, expected: shown(expected), actual: shown(actual) };
        Failure { kind, evidence }
    }

    pub fn of_compiler(kind: Kind, message: impl fmt::Display) -> Failure {
        Failure { kind, evidence: Evidence::Compiler(message.to_string()) }
    }

    pub fn run(&self) -> Option<usize> {
        match self.evidence {
            Evidence::Run { index, .. } => Some(index),
            Evidence::Compiler(_) => None,
        }
    }

    /// What went wrong without the details that vary from unit to unit.
    pub fn gist(&self) -> String {
        let Evidence::Compiler(message) = &self.evidence else { return self.kind.to_string() };
        if self.kind == Kind::Nondeterminism {
            return self.kind.to_string();
        }
        let first_line = || gist::without_details(message.lines().next().unwrap_or(""));
        format!("{}: {}", self.kind, gist::cause(message).unwrap_or_else(first_line))
    }

    /// Whether a busy machine, a full disk or a signal from outside could be the cause.
    pub fn may_be_bad_luck(&self) -> bool {
        let (Evidence::Compiler(text) | Evidence::Run { actual: text, .. }) = &self.evidence;
        self.kind == Kind::Hang || SIGNS_OF_BAD_LUCK.iter().any(|sign| text.contains(sign))
    }

    /// Whether a compiler said what is wrong, so that [`gist`](Self::gist) tells one bug from another.
    pub fn names_its_cause(&self) -> bool {
        matches!(&self.evidence, Evidence::Compiler(message) if gist::cause(message).is_some())
    }

    /// A unified diff of the outcomes, or the compiler's message.
    pub fn details(&self, lane: &str) -> String {
        match &self.evidence {
            Evidence::Compiler(message) => format!("{}\n", message.trim_end()),
            Evidence::Run { expected, actual, .. } => {
                let (expected, actual) = (format!("{expected}\n"), format!("{actual}\n"));
                crate::unified::diff(("expected", &expected), (lane, &actual))
            }
        }
    }
}
