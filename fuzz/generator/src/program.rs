//! A unit together with the inputs to run it on.

use esper_ir::{Symbol, Unit};

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub unit: Unit,
    pub runs: Vec<Run>,
}

/// One call of an exported function that neither takes nor returns a `ptr`. Every run starts from
/// the initial globals.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub entry: Symbol,
    /// The bits of each argument, zero-extended.
    pub args: Vec<u64>,
}
