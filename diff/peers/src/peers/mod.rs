//! The peers' columns of each row.

mod wasi;

use crate::clang::Build;
use crate::ours;
use crate::rows::{Column, Job, Measure, Subject, code_size};
use crate::system::{run, timed};
use anyhow::Result;
use esper::{Backend, Options, Target};
use std::fs;
use std::process::Command;
use wasmtime::{Config, Engine, Module, OptLevel, Strategy};

pub const CRANELIFT: &str = "Cranelift";
const CLANG: &str = "clang";

/// What esper can use, and the older extensions that those imply. clang gets the same.
const FEATURES: [&str; 7] =
    ["has_sse3", "has_ssse3", "has_sse41", "has_popcnt", "has_lzcnt", "has_bmi1", "has_bmi2"];

pub fn columns<'a>(measure: Measure, subject: &'a Subject) -> Result<Vec<Column<'a>>> {
    let native = |build| subject.cache.program(subject.program, build);
    let compiling = |name, config: &Config| -> Result<Column<'a>> {
        let engine = lift(Engine::new(config))?;
        Ok(Column::timing(name, move || lift(engine.precompile_module(&subject.module))))
    };
    let running = |name, config: &Config, job: &'a Job| -> Result<Column<'a>> {
        let module = lift(Module::new(&lift(Engine::new(config))?, &subject.module))?;
        Ok(job.timing(name, move |scale| lift(wasi::on_wasmtime(&module, scale))))
    };
    Ok(match measure {
        Measure::CompileO2 => vec![compiling(CRANELIFT, &checking()?)?],
        Measure::CompileO0 => vec![
            compiling("Cranelift `none`", checking()?.cranelift_opt_level(OptLevel::None))?,
            compiling("Winch", checking()?.strategy(Strategy::Winch))?,
        ],
        Measure::Run => vec![
            running(CRANELIFT, &checking()?, &subject.long)?,
            running("Cranelift, guard pages", &x86_64()?, &subject.long)?,
            subject.run_time(CLANG, native(Build::X64)?),
        ],
        Measure::Interpret => {
            let mut config = wasmi::Config::default();
            config.compilation_mode(wasmi::CompilationMode::Eager);
            let module = wasmi::Module::new(&wasmi::Engine::new(&config), &subject.module)?;
            vec![
                running("Pulley", lift(lean().target("pulley64"))?, &subject.short)?,
                subject.short.timing("Wasmi", move |scale| wasi::on_wasmi(&module, scale)),
            ]
        }
        Measure::Parse => vec![llvm_as(subject)?],
        Measure::Memory => vec![subject.peak_memory(CRANELIFT)],
        Measure::Arm64Size => vec![code_size(CLANG, native(Build::Arm64)?)],
        Measure::Arm64Steps => vec![subject.arm64_steps(CLANG, native(Build::Arm64)?)],
    })
}

pub fn compile_once(module: &[u8]) -> Result<()> {
    lift(lift(Engine::new(&checking()?))?.precompile_module(module).map(drop))
}

fn lift<T>(result: wasmtime::Result<T>) -> Result<T> {
    result.map_err(|error| anyhow::anyhow!("wasmtime: {error:#}"))
}

/// Without the tables that only backtraces need. This build of wasmtime uses one thread.
fn lean() -> Config {
    let mut config = Config::new();
    config.cranelift_opt_level(OptLevel::Speed).generate_address_map(false);
    config
}

fn x86_64() -> Result<Config> {
    let mut config = lean();
    // Naming the target turns off the detection of features.
    lift(config.target("x86_64-unknown-linux-gnu"))?;
    // SAFETY: the benchmark needs a processor with these features for esper's code as well, and it
    // runs only programs that it has built itself.
    unsafe {
        FEATURES.iter().for_each(|feature| _ = config.cranelift_flag_enable(feature));
        config.cranelift_flag_set("enable_heap_access_spectre_mitigation", "false");
        config.cranelift_flag_set("enable_table_access_spectre_mitigation", "false");
    }
    Ok(config)
}

/// Checks bounds as an imported unit does: by comparing, in a memory that may move as it grows.
fn checking() -> Result<Config> {
    let mut config = x86_64()?;
    config.memory_reservation(0).memory_guard_size(0).guard_before_linear_memory(false);
    Ok(config)
}

/// Parses and verifies the unit as LLVM text. The time that it takes to start is left out.
fn llvm_as<'a>(subject: &'a Subject) -> Result<Column<'a>> {
    let unit = ours::unit(&subject.module, esper::OptLevel::O2)?;
    let [full, empty] = ["unit.ll", "empty.ll"].map(|name| subject.scratch.path().join(name));
    fs::write(&full, esper::compile(&unit, Backend::Llvm, &Options::new(Target::HOST))?)?;
    fs::write(&empty, "")?;
    let time = |file: &_| -> Result<f64> {
        Ok(timed(|| run(Command::new("llvm-as-22").arg("--disable-output").arg(file)))?.0)
    };
    let start = (0..5).try_fold(f64::INFINITY, |least, _| time(&empty).map(|t| least.min(t)))?;
    Ok(Column::new("llvm-as", move || Ok(time(&full)? - start)))
}
