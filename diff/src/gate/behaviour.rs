//! Runs a program as each side compiled it.
//!
//! Our own checked VM says which runs are defined, and where any NaN will do. Beyond that it has no
//! say: the sides are held to each other.

use super::Pair;
use super::compare::{Bench, Built, Stage, excerpt};
use super::side::Refusal;
use super::verdict::{Problem, Row};
use crate::case::{Case, call_text, directive};
use crate::compiled::{add_main, outcome_of_added_main};
use crate::oracle::{LIMITS, Reference, interpret};
use crate::outcome::{Ending, Outcome};
use crate::process::Finished;
use anyhow::Result;
use esper::ir::text::Literal;
use esper::ir::{Code, Diagnostics, Linkage, Unit, abi};
use esper::vm::Vm;
use esper_gen::{Program, Run};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// Enough for a run that is meant to fail to get there, and little for one that is meant not to end.
const STEPS_TO_FAIL: &str = "5000000";

/// Gives up the names that a driver or the system needs. Whether there were any.
fn make_room(unit: &mut Unit) -> Result<bool, Diagnostics> {
    let is_needed = |name: &str| {
        ["main", abi::PRINT_I64].contains(&name)
            || esper::runtime::is_system_name(esper::Target::HOST, name)
    };
    let symbols = unit.decls.symbols().iter();
    let in_the_way: Vec<_> = symbols
        .filter(|(_, decl)| matches!(decl.linkage, Linkage::Export | Linkage::Weak))
        .filter_map(|(symbol, decl)| is_needed(decl.name()).then_some(symbol))
        .collect();
    for &symbol in &in_the_way {
        unit.decls.rename(symbol, &unit.decls.unused_name(unit.decls[symbol].name()))?;
    }
    Ok(!in_the_way.is_empty())
}

/// A `$main` for the runs. As a unit of its own, it keeps the passes from folding them away.
fn driver<'a>(unit: &Unit, runs: impl Iterator<Item = &'a Run>) -> Result<Unit, Diagnostics> {
    let (mut driver, mut own) = (Unit::new("driver"), Vec::new());
    for run in runs {
        let (name, signature) = (unit.decls[run.entry].name(), unit.decls.signature(run.entry));
        let entry = match driver.decls.find(name) {
            Some(entry) => entry,
            None => driver.decls.declare_function(name, Linkage::Extern, signature.clone())?,
        };
        own.push(Run { entry, args: run.args.clone() });
    }
    add_main(&mut driver, &own.iter().collect::<Vec<_>>())?;
    Ok(driver)
}

/// Whether a run of `$main` means something, although the VM may not get to its end.
fn is_defined(unit: &Unit, run: &Run) -> bool {
    let (outcome, unspecified, _) =
        interpret(&mut Vm::with_pointer_size(unit, LIMITS, 8), unit, run);
    match outcome.ending {
        Ending::Failed(code) => matches!(code, Code::ExecUnboundExtern | Code::ExecStepLimit),
        _ => unspecified.is_none(),
    }
}

/// A program's own `$main` has no results to read: its exit status and standard error are its ending.
fn as_it_ended(finished: Finished) -> Option<Outcome> {
    let how = finished.status.map(|_| finished.describe());
    Some(how.map_or(Outcome::new(Vec::new(), Ending::Hung), |how| {
        Outcome::new(finished.stdout, Ending::Crashed(how))
    }))
}

fn shown(outcome: &Outcome) -> String {
    format!("{}\n", outcome.to_string().trim_start_matches("crashes: "))
}

impl Bench<'_> {
    /// Runs each side's last executable with `arguments` empty arguments, and notes a difference.
    fn run_both(
        &self,
        call: &str,
        arguments: usize,
        expected: Option<&Outcome>,
        read: impl Fn(Finished) -> Option<Outcome>,
        row: &mut Row,
    ) -> Result<()> {
        let run = |side| {
            let mut command = Command::new(self.binary(side));
            command.arg0("program").args(vec![""; arguments]).current_dir(self.folder());
            self.run(&mut command).map(&read)
        };
        let (Some(base), Some(candidate)) = (run(0)?, run(1)?) else { return Ok(()) };
        let is_right =
            [&base, &candidate].map(|actual| expected.is_some_and(|it| it.admits(actual)));
        if base == candidate || is_right == [true, true] {
            row.runs += u64::from(base.ending != Ending::Hung);
            return Ok(());
        }
        if expected.is_none() && run(0)?.as_ref() != Some(&base) {
            row.not_run = Some("it does something else each time".into());
            return Ok(());
        }
        let witness = match is_right {
            [true, _] => "; the VM agrees with the base",
            [_, true] => "; the VM agrees with the candidate",
            _ => "",
        };
        let diff = excerpt(&shown(&base), &shown(&candidate));
        row.runs += 1;
        row.note(Some(Problem::Behaviour(format!("{call}{witness}\n{diff}"))));
        Ok(())
    }

    pub fn compare_behaviour(
        &self,
        path: &Path,
        source: &str,
        built: &Built,
        row: &mut Row,
    ) -> Result<()> {
        // Perhaps it is an archive, or in the syntax of another release. Its `$main` can still run.
        let mut case = Case::parse(source, &row.name).unwrap_or_default();
        case.expectations.clear();
        let Program { unit, runs } = &mut case.program;
        let has_executables = built.executables().is_some();
        let is_main = |run: &Run| {
            has_executables && unit.decls[run.entry].name() == "main" && run.args.is_empty()
        };
        let is_main_wanted = match runs.iter().find(|run| is_main(run)) {
            Some(run) => is_defined(unit, run),
            None => has_executables && runs.is_empty(),
        };
        if is_main_wanted {
            self.run_both("$main", 0, None, as_it_ended, row)?;
        }
        let has_runs = !runs.is_empty();
        runs.retain(|run| !is_main(run));
        self.compare_runs(path, case, row)?;
        if row.runs == 0 {
            let why = if has_runs {
                "none of its runs is comparable"
            } else {
                "it has no run and no executable"
            };
            row.not_run.get_or_insert(why.into());
        }
        Ok(())
    }

    fn compare_runs(&self, path: &Path, case: Case, row: &mut Row) -> Result<()> {
        let reference = Reference::new(&case, 8, None);
        let comparable: Vec<_> = reference.comparable(true).collect();
        if comparable.is_empty() {
            return Ok(());
        }
        let Program { unit, runs } = &case.program;
        let mut renamed = unit.clone();
        let source = match make_room(&mut renamed)? {
            true => &self.write("renamed.esp", &renamed.to_string())?,
            false => path,
        };
        let driver = driver(&renamed, comparable.iter().map(|&(index, _)| &runs[index]))?;
        let driver = self.write("driver.esp", &driver.to_string())?;
        match [self.link(0, source, &driver)?, self.link(1, source, &driver)?] {
            [None, None] => {}
            [None, Some(refusal)] => {
                let message = format!("it no longer links with a caller\n{}", refusal.message);
                row.note(Some(Problem::Behaviour(message)));
                return Ok(());
            }
            [Some(_), _] => {
                row.not_run = Some("the base cannot link it with a caller".into());
                return Ok(());
            }
        }
        for (position, (index, expected)) in comparable.into_iter().enumerate() {
            let types = &unit.decls.signature(runs[index].entry).results;
            let read =
                |finished| outcome_of_added_main(finished, &expected.ending, types, position);
            self.run_both(&call_text(unit, &runs[index]), position, Some(expected), read, row)?;
            if row.problems.iter().any(|problem| matches!(problem, Problem::Behaviour(_))) {
                break;
            }
        }
        Ok(())
    }

    /// Makes a side's executable of a program and its driver, or says why it cannot.
    fn link(&self, side: usize, source: &Path, driver: &Path) -> Result<Option<Refusal>> {
        if let Err(refusal) = self.make(side, Stage::Object, &[driver])?.0 {
            return Ok(Some(refusal));
        }
        let object = driver.with_extension("o");
        std::fs::rename(self.binary(side), &object)?;
        Ok(self.make(side, Stage::Executable, &[source, &object])?.0.err())
    }

    /// The VM's codes show in no output of the compiler, so runs that are meant to fail go to `esper run`.
    pub fn compare_failing_runs(&self, path: &Path, source: &str, row: &mut Row) -> Result<()> {
        if !directive(source, "run").any(|line| line.contains("fails")) {
            return Ok(());
        }
        let Case { program: Program { unit, runs }, expectations, .. } =
            Case::parse(source, &row.name).unwrap_or_default();
        for (run, expectation) in runs.iter().zip(expectations) {
            let Some(Ending::Failed(_)) = expectation.ending else { continue };
            let types = &unit.decls.signature(run.entry).params;
            let refusal = |side: usize| {
                let mut command = self.gate.sides[side].command();
                command.arg("run").arg(path).args(["--step-limit", STEPS_TO_FAIL]);
                command.args(["--entry", unit.decls[run.entry].name()]);
                for (&ty, &bits) in types.iter().zip(&run.args) {
                    command.arg(format!("--arg={}", Literal(ty, bits)));
                }
                self.run(&mut command).map(|finished| Refusal::of(&finished))
            };
            let [base, candidate]: Pair<Refusal> = [refusal(0)?, refusal(1)?];
            row.note(self.gate.rules.policy.judge_codes(&base, &candidate));
        }
        Ok(())
    }
}
