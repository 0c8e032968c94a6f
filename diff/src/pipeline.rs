//! Runs esper's passes for a lane, and can check the unit after each one.

use crate::faults::{Fault, Planted};
use crate::oracle::{self, Reference};
use crate::outcome::{Ending, Failure, Kind, Outcome};
use crate::worker::watch;
use esper::ir::{Code, Unit, verify};
use esper::opt::{self, Pass, Trace};
use esper::vm::{Limits, Vm};
use esper_gen::Run;

#[derive(Clone, Copy)]
pub struct Step {
    pub pass: &'static Pass,
    /// A planted fault, which acts as one more rule of the pass.
    pub fault: Option<&'static Fault>,
}

/// Each pass, after the faults that are planted in it.
pub fn steps(passes: Vec<&'static Pass>, planted: &Planted) -> Vec<Step> {
    let with_faults = |pass: &'static Pass| {
        let faults = planted.hosted_by(pass.name).map(Some);
        faults.chain([None]).map(move |fault| Step { pass, fault })
    };
    passes.into_iter().flat_map(with_faults).collect()
}

/// Every pass at least once, some more often, in a random order.
pub fn random_order(rng: &mut fastrand::Rng) -> Vec<String> {
    let mut passes: Vec<&Pass> = opt::PASSES.iter().collect();
    passes.extend((0..rng.usize(..4)).filter_map(|_| rng.choice(opt::PASSES)));
    rng.shuffle(&mut passes);
    passes.into_iter().map(|pass| pass.name.to_owned()).collect()
}

impl Step {
    /// Whether it changed the unit.
    pub fn run(self, unit: &mut Unit, trace: &mut Trace) -> Result<bool, Failure> {
        watch::guarded(self.pass.name, || match self.fault {
            Some(fault) => fault.apply(unit),
            None => self.pass.run(unit, trace),
        })
    }
}

/// Holds units that passes have changed to what the VM saw before.
pub struct Checker<'a> {
    pub runs: &'a [Run],
    pub reference: &'a Reference,
    pub pointer_size: u32,
}

impl Checker<'_> {
    /// Verifies `unit`, and runs those of its comparable runs whose index is `chosen`.
    pub fn check(&self, unit: &Unit, chosen: impl Fn(usize) -> bool) -> Result<(), Failure> {
        verify(unit).map_err(|errors| Failure::of_compiler(Kind::InvalidIr, errors))?;
        let limits = limits_after_passes(self.reference.longest_run);
        let mut vm = Vm::with_pointer_size(unit, limits, self.pointer_size);
        for (index, expected) in self.reference.comparable(true).filter(|&(index, _)| chosen(index))
        {
            let mut actual = rerun(&mut vm, unit, &self.runs[index]);
            // A pass may remove an allocation.
            actual.heap_counts = None;
            if !expected.admits(&actual) {
                return Err(Failure::of_run(index, expected, &actual));
            }
        }
        Ok(())
    }
}

/// Room for what passes may add to a run that took `steps`. Far beyond it, the run hangs.
pub fn limits_after_passes(steps: u64) -> Limits {
    Limits { steps: 32 * steps + 10_000, memory: 4 * oracle::LIMITS.memory, ..oracle::LIMITS }
}

/// Interprets a run that was comparable before the unit was changed.
pub fn rerun(vm: &mut Vm, unit: &Unit, run: &Run) -> Outcome {
    let (mut outcome, unspecified, _) = oracle::interpret(vm, unit, run);
    if outcome.ending == Ending::Failed(Code::ExecStepLimit) {
        outcome.ending = Ending::Hung;
    } else if let Some(reason) = unspecified {
        outcome.note_incomparable(reason);
    }
    outcome
}
