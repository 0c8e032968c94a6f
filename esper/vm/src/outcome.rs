//! What bounds a run, and what it shows.

use esper_ir::{Code, Diagnostic, Loc, Type, eval};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Instructions and terminators in one run; 0 for no limit.
    pub steps: u64,
    /// Calls in progress.
    pub depth: u32,
    /// Bytes of globals, stack and heap together; and, on their own, bytes of collected output.
    pub memory: u64,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { steps: 0, depth: 100_000, memory: 2 << 30 }
    }
}

/// What a VM says when a run passes one of the limits.
impl Limits {
    pub fn out_of_steps(&self) -> Diagnostic {
        Code::ExecStepLimit.says(format!("the run did not end within {} steps", self.steps))
    }

    pub fn too_deep(&self) -> Diagnostic {
        Code::ExecDepthLimit.says(format!("calls nest more than {} deep", self.depth))
    }

    pub fn out_of_memory() -> Diagnostic {
        Code::ExecMemoryLimit.says("the program needs more memory than the VM may have")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub ending: Ending,
    /// What `$esp_print_i64` and `$esp_write` printed, unless they are bound.
    pub output: Vec<u8>,
    pub steps: u64,
    pub allocations: u64,
    /// Freeing null does not count.
    pub frees: u64,
    /// The first reason why another correct implementation may show something else.
    pub unspecified: Option<Unspecified>,
}

impl Outcome {
    /// Whether every correct back end must print this output and end this way.
    pub fn is_comparable(&self) -> bool {
        self.unspecified.is_none() && !matches!(self.ending, Ending::Failed(_))
    }

    /// Whether `other` shows nothing but what this outcome allows.
    pub fn allows(&self, other: &Outcome, results: &[Type]) -> bool {
        let same_ending = match (&self.ending, &other.ending) {
            (Ending::Returned(ours), Ending::Returned(theirs)) if ours.len() == theirs.len() => {
                ours.iter().zip(theirs).zip(results).all(|((ours, theirs), &ty)| match *theirs {
                    Observed::Bits(bits) => ours.allows(ty, bits),
                    Observed::AnyNan => *ours == Observed::AnyNan,
                })
            }
            (ours, theirs) => ours == theirs,
        };
        same_ending && self.output == other.output && other.unspecified.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Returned(Vec<Observed>),
    Trapped,
    /// Nothing caught an exception.
    Threw {
        code: i32,
        data: i64,
    },
    /// The run did something undefined, passed a limit or was stopped.
    Failed(Diagnostic),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Observed {
    /// Zero-extended.
    Bits(u64),
    /// A NaN whose sign and payload are unspecified.
    AnyNan,
}

impl Observed {
    pub fn allows(self, ty: Type, bits: u64) -> bool {
        match self {
            Observed::Bits(expected) => bits == expected,
            Observed::AnyNan => eval::is_nan(ty, bits),
        }
    }

    /// One of the values that this allows.
    pub fn bits(self, ty: Type) -> u64 {
        match self {
            Observed::Bits(bits) => bits,
            Observed::AnyNan => eval::nan(ty),
        }
    }
}

/// Why a run is not comparable, and the instruction where that first mattered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unspecified {
    pub reason: Reason,
    pub loc: Loc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    Address,
    NanBits,
    HeapExhausted,
    DeepStack,
    /// Esper allows it, but C compilers take it as proof that the call never happens.
    UninitialisedInCall,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Reason::Address => "depends on the numeric value of an address",
            Reason::NanBits => "depends on the sign or payload of a computed NaN",
            Reason::HeapExhausted => "depends on when the heap runs out",
            Reason::DeepStack => "needs more stack than a compiled program is sure to have",
            Reason::UninitialisedInCall => "passes or returns an uninitialised value",
        })
    }
}

impl fmt::Display for Unspecified {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the run {}", self.reason)?;
        if self.loc.is_known() {
            write!(f, " (line {})", self.loc.line)?;
        }
        Ok(())
    }
}
