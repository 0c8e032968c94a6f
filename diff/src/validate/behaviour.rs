//! Holds a unit that passes have made to what the VM saw of the original.

use super::messages::{Flaw, Stop};
use crate::oracle;
use crate::outcome::{Ending, Failure, Kind, Outcome};
use crate::pipeline::limits_after_passes;
use crate::worker::Loaded;
use esper::ir::{Block, Code, Function, Init, Linkage, Target, Terminator, Unit};
use esper::vm::Vm;
use esper_gen::Run;

/// Whoever links to `before` must find the same symbols in `after`.
pub fn check_interface(before: &Unit, after: &Unit) -> Result<(), Stop> {
    for (symbol, decl) in before.decls.symbols() {
        let is_kept = || {
            after.decls.find(decl.name()).is_some_and(|kept| {
                let signature = |unit: &'_ Unit, symbol| unit.decls.signature(symbol).clone();
                after.decls[kept].linkage == decl.linkage
                    && after.decls[kept].is_function() == decl.is_function()
                    && (!decl.is_function() || signature(after, kept) == signature(before, symbol))
            })
        };
        if matches!(decl.linkage, Linkage::Export | Linkage::Weak) && !is_kept() {
            let message = format!("'${}' is gone, or has another linkage or type", decl.name());
            let failure = Failure::of_compiler(Kind::InvalidIr, message);
            return Err(Flaw::new("an exported symbol is lost", failure).into());
        }
    }
    Ok(())
}

/// The runs of `case` in `unit`, which has kept its interface but may have renumbered its symbols.
pub fn runs_in(case: &Loaded, unit: &Unit) -> Vec<Run> {
    let original = &case.case.program;
    let moved = |run: &Run| Run {
        entry: unit.decls.find(original.unit.decls[run.entry].name()).expect("it is exported"),
        args: run.args.clone(),
    };
    original.runs.iter().map(moved).collect()
}

/// Makes each comparable run with the pointers of `target`. Gives the steps that they took.
pub fn check_runs(case: &Loaded, unit: &Unit, target: Target) -> Result<u64, Stop> {
    let (reference, runs) = (case.reference(target), runs_in(case, unit));
    let limits = limits_after_passes(reference.longest_run);
    let mut vm = Vm::with_pointer_size(unit, limits, target.pointer_size());
    let mut checked = reference
        .comparable(true)
        .map(|(index, expected)| check_run(&mut vm, unit, &runs, index, expected));
    checked.try_fold(0, |total, steps| Ok(total + steps?))
}

fn check_run(
    vm: &mut Vm,
    unit: &Unit,
    runs: &[Run],
    index: usize,
    expected: &Outcome,
) -> Result<u64, Stop> {
    let (mut actual, unspecified, steps) = oracle::interpret(vm, unit, &runs[index]);
    // A pass may remove an allocation.
    actual.heap_counts = None;
    let problem = match (&expected.ending, &actual.ending, unspecified) {
        (_, _, None) if expected.admits(&actual) => return Ok(steps),
        (_, Ending::Failed(Code::ExecStepLimit | Code::ExecDepthLimit), _) => {
            actual.ending = Ending::Hung;
            "a run no longer ends".to_owned()
        }
        (_, Ending::Failed(code), _) => format!("new undefined behaviour ({code})"),
        (_, _, Some(reason)) => {
            actual.note_incomparable(reason);
            "a run comes to depend on something unspecified".to_owned()
        }
        (Ending::Trapped, Ending::Trapped, _) => "a run prints something else".to_owned(),
        (Ending::Trapped, ..) => "a trap is lost".to_owned(),
        (_, Ending::Trapped, _) => "a trap is gained".to_owned(),
        _ if expected.ending.admits(&actual.ending) => "a run prints something else".to_owned(),
        _ => "a run has another result".to_owned(),
    };
    Err(Flaw::new(&problem, Failure::of_run(index, expected, &actual)).into())
}

/// A run that the case says never ends must still be going after a while.
pub fn check_endless_runs(case: &Loaded, unit: &Unit) -> Result<(), Stop> {
    let endless = Ending::Failed(Code::ExecStepLimit);
    for (index, expectation) in case.case.expectations.iter().enumerate() {
        if expectation.ending.as_ref() == Some(&endless) {
            let mut vm = Vm::new(unit, limits_after_passes(0));
            let (actual, ..) = oracle::interpret(&mut vm, unit, &runs_in(case, unit)[index]);
            if actual.ending != endless {
                let expected = Outcome::new(actual.output.clone(), endless);
                let failure = Failure::of_run(index, &expected, &actual);
                return Err(Flaw::new("an endless loop is lost", failure).into());
            }
        }
    }
    Ok(())
}

/// The two must also agree after a linker has put other definitions in the place of the weak ones.
pub fn check_weak_symbols(case: &Loaded, unit: &Unit) -> Result<(), Stop> {
    let original = &case.case.program;
    if original.unit.decls.symbols().values().all(|decl| decl.linkage != Linkage::Weak) {
        return Ok(());
    }
    let (before, after, runs) = (overridden(&original.unit), overridden(unit), runs_in(case, unit));
    let reference = case.reference(Target::HOST);
    let limits = limits_after_passes(reference.longest_run);
    let mut vm_before = Vm::new(&before, limits);
    let mut vm_after = Vm::new(&after, limits_after_passes(limits.steps));
    for (index, _) in reference.comparable(true) {
        let (expected, unspecified, _) =
            oracle::interpret(&mut vm_before, &before, &original.runs[index]);
        if unspecified.is_none() && !matches!(expected.ending, Ending::Failed(_)) {
            check_run(&mut vm_after, &after, &runs, index, &expected).map_err(|stop| {
                stop.with(|flaw| {
                    flaw.problem = "it relies on a weak definition, so a run differs once \
                        weak functions trap and weak globals are zero"
                        .into()
                })
            })?;
        }
    }
    Ok(())
}

fn overridden(unit: &Unit) -> Unit {
    let mut unit = unit.clone();
    for symbol in unit.decls.symbols().keys() {
        if unit.decls[symbol].linkage != Linkage::Weak {
            continue;
        }
        if let Some(global) = unit.decls[symbol].global_mut() {
            global.init = Init::Zero;
        } else {
            let mut function = Function::new(&unit.decls.signature(symbol).params);
            function[Block::ENTRY].terminator = Terminator::Trap;
            unit.define(symbol, function);
        }
    }
    unit
}
