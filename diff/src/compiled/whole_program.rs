//! One unit as a real program, built as a user would: its own names, a `$main`, the real runtime.

use super::driver::is_out_of_memory;
use super::{Compiler, Toolchain};
use crate::lanes::{Engine, Listing, Outcomes, Subject, Trouble};
use crate::outcome::{Ending, Outcome, Value};
use crate::process::Finished;
use crate::settings::Settings;
use esper::ir::{
    Builder, ConvertOp, Diagnostics, Edge, Linkage, Os, Signature, Symbol, Target, Type, Unit, abi,
};
use esper_gen::{Program, Run};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

/// Each run is a process, so only this many of a unit's are made, evenly spread.
const MOST_RUNS: usize = 4096;
const MOST_EMULATED_RUNS: usize = 4;

/// `argc` and `argv`.
const ARGUMENTS: [Type; 2] = [Type::I32, Type::Ptr];
const THROWN: i32 = 41;

/// What an added `$main` returns for the run at `position`; never what an uncaught code gives.
fn status_of(position: usize) -> i32 {
    200 + (position % 50) as i32
}

pub struct WholeProgram(pub Toolchain);

/// Adds a `$main` that makes the run with the index `argc - 1`, and prints its results last.
pub fn add_main(unit: &mut Unit, runs: &[&Run]) -> Result<(), Diagnostics> {
    let print = printer(unit)?;
    let main = declare_main(unit, &ARGUMENTS)?;
    let mut b = Builder::new(&unit.decls, main);
    let blocks: Vec<_> = runs.iter().map(|_| b.new_block(&[])).collect();
    let cases = (1..).zip(blocks.iter().map(|&block| Edge::from(block)));
    b.switch(b.function().params()[0], blocks[0], cases);
    for ((run, block), status) in runs.iter().zip(blocks).zip((0..).map(status_of)) {
        b.switch_to(block);
        let results = call(&mut b, unit, run);
        // A line that no result can run into, whatever the program printed last.
        let separator = b.int(Type::I64, 0);
        b.call(&unit.decls, print, &[separator]);
        for mut result in results {
            let ty = b.function().ty(result);
            if ty.is_float() {
                result = b.convert(ConvertOp::Bitcast, ty.as_int(), result);
            }
            if ty.bits() < 64 {
                result = b.convert(ConvertOp::Zext, Type::I64, result);
            }
            b.call(&unit.decls, print, &[result]);
        }
        let status = b.int(Type::I32, status.into());
        b.ret(&[status]);
    }
    b.finish(unit)
}

/// Adds a `$main` with these parameters that makes `run`, and then throws [`THROWN`].
fn add_throwing_main(unit: &mut Unit, run: &Run, params: &[Type]) -> Result<(), Diagnostics> {
    let main = declare_main(unit, params)?;
    let mut b = Builder::new(&unit.decls, main);
    call(&mut b, unit, run);
    let (code, data) = (b.int(Type::I32, THROWN.into()), b.int(Type::I64, 0));
    b.throw(code, data);
    b.finish(unit)
}

fn declare_main(unit: &mut Unit, params: &[Type]) -> Result<Symbol, Diagnostics> {
    if let Some(main) = unit.decls.find("main") {
        unit.decls.rename(main, &unit.decls.unused_name("main"))?;
    }
    Ok(unit.decls.declare_function(
        "main",
        Linkage::Export,
        Signature::new(params, &[Type::I32]),
    )?)
}

fn call(b: &mut Builder, unit: &Unit, run: &Run) -> Vec<esper::ir::Value> {
    let types = &unit.decls.signature(run.entry).params;
    let args: Vec<_> =
        types.iter().zip(&run.args).map(|(&ty, &bits)| b.constant(ty, bits)).collect();
    b.call(&unit.decls, run.entry, &args).to_vec()
}

fn printer(unit: &mut Unit) -> Result<Symbol, Diagnostics> {
    match unit.decls.find(abi::PRINT_I64) {
        Some(symbol) if unit.decls[symbol].linkage == Linkage::Extern => return Ok(symbol),
        Some(private) => unit.decls.rename(private, &unit.decls.unused_name(abi::PRINT_I64))?,
        None => {}
    }
    Ok(unit.decls.declare_function(
        abi::PRINT_I64,
        Linkage::Extern,
        Signature::new(&[Type::I64], &[]),
    )?)
}

/// Takes the lines that an added `$main` printed off the end of `output`.
fn take_results(output: &mut Vec<u8>, types: &[Type]) -> Option<Ending> {
    let mut lines = output.strip_suffix(b"\n")?.rsplitn(types.len() + 1, |&byte| byte == b'\n');
    let words =
        lines.by_ref().take(types.len()).map(|line| str::from_utf8(line).ok()?.parse::<i64>().ok());
    let words: Vec<i64> = words.collect::<Option<_>>()?;
    let length = lines.next()?.strip_suffix(b"0")?.len();
    output.truncate(length);
    Some(Ending::returned(types, words.into_iter().rev().map(|word| word as u64)))
}

/// The lines on standard error, except that in which an emulator says that its program died.
pub(super) fn own_errors(finished: &Finished) -> Vec<String> {
    let stderr = String::from_utf8_lossy(&finished.stderr);
    stderr.lines().filter(|line| !line.starts_with("qemu:")).map(str::to_owned).collect()
}

/// `returned` reads the results from the output and the exit status.
fn outcome(
    finished: Finished,
    expected: &Ending,
    returned: impl FnOnce(&mut Vec<u8>, i32) -> Option<Ending>,
) -> Option<Outcome> {
    if is_out_of_memory(&finished) {
        return None;
    }
    let stderr = own_errors(&finished);
    let mut output = finished.stdout.clone();
    let ending = match (finished.code(), &stderr[..], expected) {
        _ if finished.status.is_none() => Some(Ending::Hung),
        (None, [], _) => matches!(finished.signal(), Some(libc::SIGILL | libc::SIGTRAP))
            .then_some(Ending::Trapped),
        (Some(status), [], _) => returned(&mut output, status),
        (Some(status), [line], &Ending::Threw(code)) => {
            let is_reported = *line == esper::runtime::uncaught_report(code).trim_end();
            (is_reported && status == abi::uncaught_status(code)).then_some(Ending::Threw(code))
        }
        _ => None,
    };
    Some(Outcome::new(output, ending.unwrap_or_else(|| Ending::Crashed(finished.describe()))))
}

/// What an added `$main` showed of its run at `position`, whose results have these types.
pub fn outcome_of_added_main(
    finished: Finished,
    expected: &Ending,
    types: &[Type],
    position: usize,
) -> Option<Outcome> {
    outcome(finished, expected, |output, status| {
        take_results(output, types).filter(|_| status == status_of(position))
    })
}

impl WholeProgram {
    /// Windows has no signals: there a trap ends with the status that a shell shows for SIGILL.
    fn execute(
        &self,
        program: &Path,
        position: usize,
        expected: &Ending,
        patience: Duration,
    ) -> anyhow::Result<Finished> {
        let mut finished = self.0.execute(program, &vec![String::new(); position], patience)?;
        if self.0.target.os() == Os::Windows
            && (expected, finished.code()) == (&Ending::Trapped, Some(128 + libc::SIGILL))
        {
            finished.status = Some(ExitStatus::from_raw(libc::SIGILL));
        }
        Ok(finished)
    }

    fn build(&self, unit: &Unit, settings: &Settings) -> Result<PathBuf, Trouble> {
        let object = self.0.compile(&self.0.compiler, unit, self.0.features(settings))?;
        self.0.link(&[&object], &[])
    }

    /// Few units throw, and emitted code wraps a `$main` that can. So one run that returns is also
    /// made by each form of `$main` that then throws. Gives the run, if it ends in another way.
    fn throw_from_main(&self, subject: &Subject) -> Result<Option<(usize, Outcome)>, Trouble> {
        let returns = |it: &&Outcome| matches!(it.ending, Ending::Returned(_));
        let Some(index) = subject.expected.iter().position(returns) else { return Ok(None) };
        for params in [&[][..], &ARGUMENTS] {
            let (mut unit, ending) = (subject.program.unit.clone(), Ending::Threw(THROWN));
            add_throwing_main(&mut unit, &subject.program.runs[index], params)
                .map_err(anyhow::Error::from)?;
            let program = self.build(&unit, subject.settings)?;
            let finished = self.execute(&program, 0, &ending, subject.patience)?;
            let is_wrong =
                |it: &Outcome| it.ending != ending || it.output != subject.expected[index].output;
            if let Some(wrong) = outcome(finished, &ending, |_, _| None).filter(is_wrong) {
                return Ok(Some((index, wrong)));
            }
        }
        Ok(None)
    }

    fn run_one(&self, subject: Subject) -> Result<Vec<Option<Outcome>>, Trouble> {
        let (toolchain, Program { mut unit, runs }) = (&self.0, subject.program);
        let mut outcomes = vec![None; runs.len()];
        let is_own_main = |run: &Run| {
            unit.decls[run.entry].name() == "main"
                && *unit.decls.signature(run.entry) == Signature::new(&[], &[Type::I32])
        };
        let (own, others): (Vec<usize>, Vec<usize>) =
            (0..runs.len()).partition(|&index| is_own_main(&runs[index]));
        let build = |unit: &Unit| self.build(unit, subject.settings);

        if let Some(&index) = own.first() {
            let expected = &subject.expected[index].ending;
            let finished = self.execute(&build(&unit)?, 0, expected, subject.patience)?;
            outcomes[index] = outcome(finished, expected, |_, status| match expected {
                // An exit status holds only the low byte.
                Ending::Returned(values) if matches!(values[..], [Value::Bits(_, bits)] if bits as u8 == status as u8) => {
                    Some(expected.clone())
                }
                _ => Some(Ending::returned(&[Type::I32], [status as u64])),
            });
        }
        if others.is_empty() {
            return Ok(outcomes);
        }
        let most = if toolchain.runner.is_direct() { MOST_RUNS } else { MOST_EMULATED_RUNS };
        let chosen: Vec<usize> =
            others.iter().copied().step_by(others.len().div_ceil(most)).collect();
        add_main(&mut unit, &chosen.iter().map(|&index| &runs[index]).collect::<Vec<_>>())
            .map_err(anyhow::Error::from)?;
        let program = build(&unit)?;
        for (position, index) in chosen.into_iter().enumerate() {
            let expected = &subject.expected[index].ending;
            let finished = self.execute(&program, position, expected, subject.patience)?;
            let types = &unit.decls.signature(runs[index].entry).results;
            outcomes[index] = outcome_of_added_main(finished, expected, types, position);
            if outcomes[index].as_ref().is_some_and(|outcome| outcome.ending == Ending::Hung) {
                break;
            }
        }
        Ok(outcomes)
    }
}

impl Engine for WholeProgram {
    fn run(&self, batch: Vec<Subject>) -> Result<Outcomes, Trouble> {
        let first = batch.first().filter(|_| matches!(self.0.compiler, Compiler::Outside(..)));
        let wrong = first.map(|first| self.throw_from_main(first)).transpose()?.flatten();
        let outcomes = batch.into_iter().map(|subject| self.run_one(subject));
        let mut outcomes: Outcomes = outcomes.collect::<Result<_, _>>()?;
        if let Some((index, outcome)) = wrong {
            outcomes[0][index] = Some(outcome);
        }
        Ok(outcomes)
    }

    fn target(&self) -> Target {
        self.0.target
    }

    fn lacks(&self, unit: &Unit, settings: &Settings) -> Option<&'static str> {
        let mut externs =
            unit.decls.symbols().values().filter(|decl| decl.linkage == Linkage::Extern);
        if externs.any(|decl| ![abi::PRINT_I64, abi::WRITE].contains(&decl.name())) {
            return Some("it has externs that nothing defines");
        }
        let mut exports = unit
            .decls
            .symbols()
            .values()
            .filter(|decl| matches!(decl.linkage, Linkage::Export | Linkage::Weak));
        if exports.any(|decl| esper::runtime::is_system_name(self.0.target, decl.name())) {
            return Some("it exports a name that the system's libraries use");
        }
        self.0.lacks(unit, settings)
    }

    fn listing(&self, unit: &Unit, settings: &Settings) -> Option<Listing> {
        self.0.listing(unit, settings)
    }
}
