//! What is measured, and the ways of measuring that esper and its peers share.

use crate::clang::{Build, Cache};
use crate::programs::Program;
use crate::system::{run, timed};
use anyhow::{Result, ensure};
use object::{Object, ObjectSection, SectionKind};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// Interpreters and the emulator get this fraction of a program's scale.
const SLOW: u32 = 8;

#[derive(Clone, Copy)]
pub enum Measure {
    CompileO2,
    CompileO0,
    Run,
    Interpret,
    Parse,
    Memory,
    Arm64Size,
    Arm64Steps,
}

impl Measure {
    pub fn is_time(self) -> bool {
        !matches!(self, Measure::Memory | Measure::Arm64Size | Measure::Arm64Steps)
    }
}

pub struct Row {
    pub measure: Measure,
    pub name: &'static str,
    pub title: &'static str,
}

pub const ROWS: &[Row] = &[
    Row { measure: Measure::CompileO2, name: "o2", title: "`-O2` compile time, ms" },
    Row { measure: Measure::CompileO0, name: "o0", title: "`-O0` compile time, ms" },
    Row { measure: Measure::Run, name: "run", title: "Run time of `-O2` code on x86-64, ms" },
    Row { measure: Measure::Interpret, name: "vm", title: "Run time in the unchecked VM, ms" },
    Row { measure: Measure::Parse, name: "parse", title: "Parsing text, ms" },
    Row { measure: Measure::Memory, name: "memory", title: "Peak memory at `-O2`, MiB" },
    Row { measure: Measure::Arm64Size, name: "arm64-size", title: "Code size on arm64, KiB" },
    Row {
        measure: Measure::Arm64Steps,
        name: "arm64-steps",
        title: "Executed instructions on arm64, millions",
    },
];

/// One engine on one program, ready to be measured again and again.
pub struct Column<'a> {
    pub name: &'static str,
    pub measure: Box<dyn FnMut() -> Result<f64> + 'a>,
}

impl<'a> Column<'a> {
    pub fn new(name: &'static str, measure: impl FnMut() -> Result<f64> + 'a) -> Column<'a> {
        Column { name, measure: Box::new(measure) }
    }

    /// The time that `work` takes.
    pub fn timing<T>(name: &'static str, work: impl Fn() -> Result<T> + 'a) -> Column<'a> {
        Column::new(name, move || Ok(timed(&work)?.0))
    }
}

/// An argument for a program, and what clang's native build prints for it.
pub struct Job {
    pub argument: String,
    expected: Vec<u8>,
}

impl Job {
    fn new(native: &Path, scale: u32) -> Result<Job> {
        let argument = scale.to_string();
        Ok(Job { expected: run(Command::new(native).arg(&argument))?.stdout, argument })
    }

    fn check(&self, engine: &str, output: &[u8]) -> Result<()> {
        let [output, expected] = [output, &self.expected].map(String::from_utf8_lossy);
        ensure!(output == expected, "{engine} prints\n{output}instead of\n{expected}");
        Ok(())
    }

    /// The time that `execute` takes. It gets the argument, and must return the right output.
    pub fn timing<'a>(
        &'a self,
        name: &'static str,
        mut execute: impl FnMut(&str) -> Result<Vec<u8>> + 'a,
    ) -> Column<'a> {
        Column::new(name, move || {
            let (time, output) = timed(|| execute(&self.argument))?;
            self.check(name, &output).map(|()| time)
        })
    }
}

/// A program, built.
pub struct Subject<'a> {
    pub program: &'static Program,
    pub cache: &'a Cache,
    pub module: Vec<u8>,
    pub long: Job,
    pub short: Job,
    pub scratch: TempDir,
}

impl<'a> Subject<'a> {
    pub fn new(cache: &'a Cache, program: &'static Program) -> Result<Subject<'a>> {
        let native = cache.program(program, Build::X64)?;
        Ok(Subject {
            program,
            cache,
            module: fs::read(cache.program(program, Build::Wasm)?)?,
            long: Job::new(&native, program.scale)?,
            short: Job::new(&native, program.scale / SLOW)?,
            scratch: tempfile::tempdir()?,
        })
    }

    pub fn run_time(&self, name: &'static str, executable: PathBuf) -> Column<'_> {
        self.long.timing(name, move |scale| Ok(run(Command::new(&executable).arg(scale))?.stdout))
    }

    /// Each compiler gets a process of its own, which reads the module and compiles it once.
    pub fn peak_memory(&self, name: &'static str) -> Column<'_> {
        Column::new(name, move || {
            let module = self.cache.program(self.program, Build::Wasm)?;
            let mut command = Command::new(std::env::current_exe()?);
            let output = run(command.args(["--peak-of", name]).arg(module))?;
            Ok(str::from_utf8(&output.stdout)?.parse()?)
        })
    }

    pub fn arm64_steps(&self, name: &'static str, executable: PathBuf) -> Column<'_> {
        Column::new(name, move || {
            let mut qemu = Command::new("qemu-aarch64");
            qemu.args(["-L", "/usr/aarch64-linux-gnu", "-plugin"]).arg(self.cache.counter()?);
            let output = run(qemu.arg(&executable).arg(&self.short.argument))?;
            self.short.check(name, &output.stdout)?;
            Ok(str::from_utf8(&output.stderr)?.parse::<f64>()? / 1e6)
        })
    }
}

pub fn code_size(name: &'static str, executable: PathBuf) -> Column<'static> {
    Column::new(name, move || {
        let bytes = fs::read(&executable)?;
        let file = object::File::parse(&*bytes)?;
        let code = file.sections().filter(|section| section.kind() == SectionKind::Text);
        Ok(code.map(|section| section.size()).sum::<u64>() as f64 / 1024.0)
    })
}
