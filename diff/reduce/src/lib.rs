//! Shrinks a failing program while it keeps failing.
//!
//! Small reducers propose edits, and run to a fixed point. A candidate is offered to the [`Test`]
//! only if it is lighter than the best so far, verifies, and runs in the checked VM within a step
//! budget and with nothing undefined or unspecified.

mod compact;
mod draft;
mod oracle;
mod reducers;
mod search;
mod view;
mod weight;

use esper_gen::Program;

/// Says whether candidates still fail in the way that matters.
pub trait Test {
    /// The most candidates that one call of [`first_failing`](Self::first_failing) should get.
    fn batch_size(&self) -> usize;
    /// The index of the first candidate that fails. Some are only probes, and are never kept.
    fn first_failing(&mut self, candidates: &[Program]) -> Option<usize>;
    /// Hears of each new best program, which is a candidate that failed.
    fn improved(&mut self, best: &Program);
    /// Asked between candidates. Once it is true, the best so far is the result.
    fn should_stop(&self) -> bool;
}

/// The smallest failing program that the reducers reach from `program`, which is taken to fail.
pub fn reduce(program: Program, test: &mut dyn Test) -> Program {
    search::Search::new(program, test).run()
}
