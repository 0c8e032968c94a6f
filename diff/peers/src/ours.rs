//! esper's column of each row.

use crate::rows::{Column, Measure, Subject, code_size};
use anyhow::{Result, ensure};
use esper::{Backend, Features, Limits, OptLevel, Options, Runner, Target, Unit};
use std::path::PathBuf;

pub const NAME: &str = "esper";

/// Nothing if the row does not apply to the program.
pub fn column<'a>(measure: Measure, subject: &'a Subject) -> Result<Option<Column<'a>>> {
    let module = &subject.module;
    Ok(Some(match measure {
        Measure::CompileO2 => Column::timing(NAME, || object(module, OptLevel::O2, Target::HOST)),
        Measure::CompileO0 => Column::timing(NAME, || object(module, OptLevel::O0, Target::HOST)),
        Measure::Run => subject.run_time(NAME, executable(subject, Target::HOST)?),
        Measure::Interpret => interpreting(subject)?,
        Measure::Parse => {
            let text = unit(module, OptLevel::O2)?.to_string();
            Column::timing(NAME, move || Ok(esper::parse(&text, "unit.esp")?))
        }
        Measure::Memory if subject.program.name == "sqlite" => subject.peak_memory(NAME),
        Measure::Memory => return Ok(None),
        Measure::Arm64Size => code_size(NAME, executable(subject, Target::Arm64Linux)?),
        Measure::Arm64Steps => subject.arm64_steps(NAME, executable(subject, Target::Arm64Linux)?),
    }))
}

/// The importer validates the module. What it makes is trusted, as Cranelift trusts its own.
pub fn unit(module: &[u8], opt: OptLevel) -> Result<Unit> {
    let mut unit = esper::import::import(module, "module")?;
    if opt == OptLevel::O2 {
        esper::opt::optimize(&mut unit);
    }
    Ok(unit)
}

pub fn object(module: &[u8], opt: OptLevel, target: Target) -> Result<Vec<u8>> {
    Ok(esper::compile(&unit(module, opt)?, Backend::Obj, &options(opt, target))?)
}

fn options(opt: OptLevel, target: Target) -> Options {
    let features = Features::all_of(target.arch());
    Options { opt, features, verify: false, ..Options::new(target) }
}

fn executable(subject: &Subject, target: Target) -> Result<PathBuf> {
    let (unit, path) =
        (unit(&subject.module, OptLevel::O2)?, subject.scratch.path().join(target.name()));
    esper::compile_to_file(&unit, Backend::Exe, &options(OptLevel::O2, target), &path)?;
    Ok(path)
}

/// The first round translates the functions, so the least time leaves that out, as for the peers.
fn interpreting<'a>(subject: &'a Subject) -> Result<Column<'a>> {
    let unit = Box::leak(Box::new(unit(&subject.module, OptLevel::O2)?));
    // SAFETY: an imported unit is defined on every input.
    let mut runner = unsafe { Runner::unchecked(unit, Limits::default()) }?;
    Ok(subject.short.timing(NAME, move |scale| {
        let status = runner.main("main", &["program", scale])?.status();
        ensure!(status == 0, "the program exits with {status}");
        Ok(runner.take_output())
    }))
}
