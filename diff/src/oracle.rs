//! Asks the checked VM what each run must show.

use crate::case::{Case, case_text};
use crate::cpu::thread_cpu_time;
use crate::outcome::{Ending, Failure, Outcome};
use crate::settings::Settings;
use esper::ir::{Code, Op, Terminator, Type, Unit};
use esper::vm::{Limits, Reason, Vm};
use esper_gen::{Program, Run};
use rustc_hash::FxHashMap;
use std::time::Duration;

/// Within these, every lane has stack and heap to spare. A run past one is not compared.
pub const LIMITS: Limits = Limits { steps: 200_000_000, depth: 10_000, memory: 64 << 20 };

/// How often each operation was executed at each type, counting an instruction once.
pub type Operations = FxHashMap<(&'static str, Option<Type>), u64>;

/// What the lanes are held to on one run.
#[derive(Clone, Debug)]
pub enum Expected {
    Shows(Outcome),
    /// It reaches `unreachable`, which traps unless a pass has taken it at its word.
    TrapsUnoptimised(Outcome),
    /// It is undefined, as the case says it is.
    Undefined,
    /// It depends on something unspecified, or passes a limit; the reason.
    Discarded(String),
}

/// The VM's view of a case under one pointer size.
#[derive(Clone, Debug, Default)]
pub struct Reference {
    /// One per run.
    pub runs: Vec<Expected>,
    /// The first run that contradicts the case, or is undefined although the case does not say so.
    pub failure: Option<Failure>,
    /// The instructions that some comparable run executed, each counted once.
    pub executed: usize,
    pub longest_run: u64,
    pub time: Duration,
}

/// Runs `run` from the initial globals. The second part says why it is not comparable, if so.
pub fn interpret(vm: &mut Vm, unit: &Unit, run: &Run) -> (Outcome, Option<Reason>, u64) {
    vm.reset();
    let outcome = vm.run(run.entry, &run.args);
    let unspecified = outcome.unspecified.map(|unspecified| unspecified.reason);
    let steps = outcome.steps;
    (Outcome::of_vm(outcome, &unit.decls.signature(run.entry).results), unspecified, steps)
}

impl Reference {
    pub fn new(case: &Case, pointer_size: u32, operations: Option<&mut Operations>) -> Reference {
        let start = thread_cpu_time();
        let unit = &case.program.unit;
        let mut vm = Vm::with_pointer_size(unit, LIMITS, pointer_size);
        let mut reference = Reference::default();
        for (index, run) in case.program.runs.iter().enumerate() {
            let (outcome, unspecified, steps) = interpret(&mut vm, unit, run);
            let expectation = case.expectations.get(index);
            let is_stated =
                expectation.is_some_and(|stated| stated.ending.as_ref() == Some(&outcome.ending));
            let mut wanted = expectation.and_then(|stated| stated.contradicted_by(&outcome));
            // What the VM saw stands even if compiled code need not get that far.
            let is_exact = match unspecified {
                Some(reason) => {
                    matches!(reason, Reason::DeepStack | Reason::UninitialisedInCall)
                        && !matches!(outcome.ending, Ending::Failed(_))
                }
                None => outcome.ending == Ending::Failed(Code::ExecStepLimit),
            };
            let expected = match (&outcome.ending, unspecified) {
                (_, Some(reason)) => Expected::Discarded(reason.to_string()),
                (Ending::Failed(Code::ExecUnreachable), _) if is_stated => {
                    Expected::TrapsUnoptimised(Outcome::new(
                        outcome.output.clone(),
                        Ending::Trapped,
                    ))
                }
                (Ending::Failed(_), _) if is_stated => Expected::Undefined,
                (
                    Ending::Failed(
                        code @ (Code::ExecStepLimit | Code::ExecDepthLimit | Code::ExecMemoryLimit),
                    ),
                    _,
                ) => Expected::Discarded(format!("stops with {code}")),
                (Ending::Failed(_), _) => {
                    wanted.get_or_insert(Outcome::new(
                        outcome.output.clone(),
                        Ending::Returned(Vec::new()),
                    ));
                    Expected::Undefined
                }
                _ => {
                    vm.keep_coverage();
                    reference.longest_run = reference.longest_run.max(steps);
                    Expected::Shows(outcome.clone())
                }
            };
            let is_open = matches!(expected, Expected::Discarded(_)) && !is_exact;
            if let Some(wanted) = wanted.filter(|_| !is_open) {
                reference.failure.get_or_insert_with(|| Failure::of_run(index, &wanted, &outcome));
            }
            reference.runs.push(expected);
        }
        reference.executed = vm.covered_instructions();
        reference.time = thread_cpu_time() - start;
        if let Some(operations) = operations {
            count_operations(unit, &vm, operations);
        }
        reference
    }

    /// The runs that a lane must match, by index.
    pub fn comparable(&self, is_optimised: bool) -> impl Iterator<Item = (usize, &Outcome)> {
        self.runs.iter().enumerate().filter_map(move |(index, expected)| match expected {
            Expected::Shows(outcome) => Some((index, outcome)),
            Expected::TrapsUnoptimised(outcome) if !is_optimised => Some((index, outcome)),
            _ => None,
        })
    }

    pub fn discarded(&self) -> impl Iterator<Item = &str> {
        self.runs.iter().filter_map(|expected| match expected {
            Expected::Discarded(reason) => Some(reason.as_str()),
            _ => None,
        })
    }
}

fn count_operations(unit: &Unit, vm: &Vm, operations: &mut Operations) {
    for (symbol, function) in unit.functions() {
        for (block, data) in &function.blocks {
            let covered = vm.covered_in(symbol, block);
            for &inst in data.insts.iter().take(covered) {
                let typed = match function[inst] {
                    Op::Compare(_, operand, _) | Op::Store(_, operand) => operand,
                    _ => inst,
                };
                *operations
                    .entry((function.op_name(inst), function.result_type(typed)))
                    .or_default() += 1;
            }
            if covered > data.insts.len() {
                let ty = match data.terminator {
                    Terminator::Branch(value, _) | Terminator::Switch { value, .. } => {
                        Some(function.ty(value))
                    }
                    _ => None,
                };
                *operations.entry((data.terminator.name(), ty)).or_default() += 1;
            }
        }
    }
}

/// `program` as a file, with what the VM sees as its expectations.
pub fn with_expectations(program: &Program, settings: &Settings) -> String {
    let mut vm = Vm::with_pointer_size(&program.unit, LIMITS, 8);
    let expected: Vec<Option<String>> = (program.runs.iter())
        .map(|run| match interpret(&mut vm, &program.unit, run) {
            (outcome, None, _) if !matches!(outcome.ending, Ending::Failed(_)) => {
                Some(outcome.to_string())
            }
            _ => None,
        })
        .collect();
    case_text(program, settings, |index| expected[index].clone())
}

/// The instructions that the runs with these indices execute, each counted once.
pub fn executed_by(program: &Program, indices: &[usize], pointer_size: u32) -> usize {
    let mut vm = Vm::with_pointer_size(&program.unit, LIMITS, pointer_size);
    for &index in indices {
        interpret(&mut vm, &program.unit, &program.runs[index]);
        vm.keep_coverage();
    }
    vm.covered_instructions()
}
