//! What the lanes cannot show: they compare defined runs, of units with no bindings.

mod embedding;
mod limits;
mod ranges;

use esper_fast_vm::FastVm;
use esper_ir::{Code, Unit};
use esper_vm::{Ending, Limits, Observed, Outcome};

/// A `|` separates lines too.
fn unit(text: &str) -> Unit {
    esper_ir::parse(&text.replace('|', "\n"), "test.esp")
        .unwrap_or_else(|errors| panic!("{errors}"))
}

fn machine(unit: &Unit, limits: Limits) -> FastVm<'_> {
    // SAFETY: parsing verifies, and every run in these tests is defined.
    unsafe { FastVm::new(unit, limits) }.unwrap()
}

fn run_f(vm: &mut FastVm, unit: &Unit, args: &[u64]) -> Outcome {
    vm.run(unit.decls.find("f").unwrap(), args)
}

fn returned(results: &[u64]) -> Ending {
    Ending::Returned(results.iter().copied().map(Observed::Bits).collect())
}

/// The code and the line.
fn failure(outcome: &Outcome) -> Option<(Code, u32)> {
    let Ending::Failed(error) = &outcome.ending else { return None };
    Some((error.code, error.loc.line))
}
