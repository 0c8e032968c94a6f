//! Decides which candidates are fair to offer.

use esper_gen::Program;
use esper_ir::verify;
use esper_vm::{Limits, Outcome, Vm};

/// What the original program may take in one run.
const MOST_STEPS: u64 = 100_000_000;
/// Enough for nearly every program, and small enough that a mangled size is refused at once.
const USUAL_MEMORY: u64 = 16 << 20;

pub(crate) struct Oracle {
    pub limits: Limits,
    pointer_sizes: Vec<u32>,
}

impl Oracle {
    /// Holds candidates to what `original` needs, with each pointer size that it is comparable for.
    pub fn new(original: &Program) -> Oracle {
        let own_size = original.unit.decls.types.pointer_size();
        let generous = Limits { steps: MOST_STEPS, ..Limits::default() };
        let comparable = outcomes(original, generous, own_size).filter(Outcome::is_comparable);
        // Probes print each value that is computed, which takes up to three more steps.
        let steps = 1000 + 4 * comparable.map(|outcome| outcome.steps).max().unwrap_or(0);
        let [tight, roomy] =
            [USUAL_MEMORY, generous.memory].map(|memory| Limits { steps, memory, ..generous });
        let count =
            |limits, size| outcomes(original, limits, size).filter(Outcome::is_comparable).count();
        let wanted = count(roomy, own_size);
        let limits = if count(tight, own_size) == wanted { tight } else { roomy };
        let is_held = |&size: &u32| size == own_size || count(limits, size) >= wanted;
        Oracle { limits, pointer_sizes: [8, 4].into_iter().filter(is_held).collect() }
    }

    pub fn is_valid(program: &Program) -> bool {
        verify(&program.unit).is_ok()
    }

    /// Whether every run of a valid program is defined, specified and within the budget.
    pub fn is_comparable(&self, program: &Program) -> bool {
        let mut all =
            self.pointer_sizes.iter().flat_map(|&size| outcomes(program, self.limits, size));
        all.all(|outcome| outcome.is_comparable())
    }
}

fn outcomes(program: &Program, limits: Limits, size: u32) -> impl Iterator<Item = Outcome> {
    let mut vm = Vm::with_pointer_size(&program.unit, limits, size);
    program.runs.iter().map(move |run| {
        vm.reset();
        vm.run(run.entry, &run.args)
    })
}
