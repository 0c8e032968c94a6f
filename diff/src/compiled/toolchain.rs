//! From a unit to a running process: which compiler, which linker, which runtime, which runner.

use super::disassembly::disassemble;
use super::{Link, Runner, recording};
use crate::config::Language;
use crate::inspect::{self, Maker};
use crate::lanes::tools::{self, Words};
use crate::lanes::{Listing, Trouble};
use crate::outcome::{Failure, Kind};
use crate::process::{self, Finished};
use crate::scratch;
use crate::settings::Settings;
use crate::worker::watch;
use esper::Linker;
use esper::ir::{Arch, CodegenOptions, Features, OptLevel, Target, Unit, abi};
use esper::runtime::Flavor;
use std::cell::OnceCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// For a batch. One unit alone takes a thousandth of this, so a loaded machine raises no alarm.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// For a real program, which can be as large as many batches.
const TIMEOUT_PER_INSTRUCTION: Duration = Duration::from_millis(3);

pub enum Compiler {
    Native(OptLevel),
    /// Called like `cc`.
    Outside(Language, Words),
}

pub struct Toolchain {
    pub target: Target,
    pub compiler: Compiler,
    /// Compiles a part of each unit's functions instead of `compiler`.
    pub partner: Option<Compiler>,
    pub link: Link,
    pub runner: Runner,
    pub flavor: Flavor,
    pub prefix: &'static str,
    pub debug_info: bool,
    pub draws_features: bool,
    pub timeout: Option<Duration>,
    pub linker: OnceCell<Linker>,
    /// What the system's linker gets after the objects.
    pub last_arguments: OnceCell<Vec<OsString>>,
}

pub(super) fn refused(error: impl std::fmt::Display) -> Trouble {
    Failure::of_compiler(Kind::CompileError, format!("error: {error}")).into()
}

/// Writes a file in the worker's scratch folder.
pub(super) fn scratch_file(name: &str, bytes: &[u8]) -> anyhow::Result<PathBuf> {
    scratch::write(watch::scratch().join(name), bytes)
}

/// The features of `target` that programs can use here. An emulator has them all.
fn usable_features(target: Target) -> Features {
    #[cfg(target_arch = "x86_64")]
    if target.arch() == Arch::X86_64 {
        let detected = [
            (Features::POPCNT, is_x86_feature_detected!("popcnt")),
            (Features::LZCNT, is_x86_feature_detected!("lzcnt")),
            (Features::BMI1, is_x86_feature_detected!("bmi1")),
            (Features::BMI2, is_x86_feature_detected!("bmi2")),
            (Features::SSE4_1, is_x86_feature_detected!("sse4.1")),
        ];
        return Features(
            detected
                .iter()
                .filter(|(_, is_present)| *is_present)
                .map(|(feature, _)| feature.0)
                .sum(),
        );
    }
    Features::all_of(target.arch())
}

impl Toolchain {
    pub fn new(target: Target, compiler: Compiler, link: Link, runner: Runner) -> Toolchain {
        Toolchain {
            target,
            compiler,
            partner: None,
            link,
            runner,
            flavor: Flavor::default(),
            prefix: abi::PREFIX,
            debug_info: false,
            draws_features: false,
            timeout: None,
            linker: OnceCell::new(),
            last_arguments: OnceCell::new(),
        }
    }

    fn compilers(&self) -> impl Iterator<Item = &Compiler> {
        std::iter::once(&self.compiler).chain(&self.partner)
    }

    /// The outside programs that it runs.
    pub fn tools(&self) -> Vec<String> {
        let compilers = self.compilers().filter_map(|compiler| match compiler {
            Compiler::Outside(_, command) => Some(command),
            Compiler::Native(_) => None,
        });
        let linker = match &self.link {
            Link::System(command) | Link::SharedLibrary(command) => Some(command),
            Link::Own => None,
        };
        let builders = compilers.chain(linker).filter_map(|command| command.first().cloned());
        let mut programs: Vec<String> =
            builders.chain(self.runner.tools().into_iter().map(str::to_owned)).collect();
        programs.dedup();
        programs
    }

    /// Whether exceptions travel as a pending flag, not through the unwinder.
    pub fn has_c(&self) -> bool {
        self.compilers().any(|compiler| matches!(compiler, Compiler::Outside(Language::C, _)))
    }

    pub fn witness(&self) -> Option<&'static str> {
        self.partner.is_none().then_some(match self.compiler {
            Compiler::Native(_) => "native",
            Compiler::Outside(Language::C, _) => "c",
            Compiler::Outside(Language::Llvm, _) => "llvm",
        })
    }

    pub fn lacks(&self, unit: &Unit, settings: &Settings) -> Option<&'static str> {
        if self.has_c() && self.partner.is_some() && unit.uses_unwinding() {
            Some("C cannot unwind into other code")
        } else if !self.has_c() && unit.uses_unwinding() && !tools::has_unwinder(self.target) {
            Some("the target's libgcc_s is not installed")
        } else if !usable_features(self.target).contains(self.features(settings)) {
            Some("this processor lacks the features")
        } else {
            None
        }
    }

    fn takes_features(&self) -> bool {
        Features::all_of(self.target.arch()) != Features::BASELINE && !self.has_c()
    }

    pub fn heeds(&self, settings: &Settings) -> bool {
        (settings.features.is_some() && self.takes_features())
            || (settings.split.is_some() && self.partner.is_some())
    }

    /// All features in every second era, and a subset in the others.
    pub fn draw_features(&self, era: u64) -> Option<Features> {
        let subset = if era.is_multiple_of(2) { u64::MAX } else { era >> 1 };
        self.draws_features.then(|| Features(usable_features(self.target).0 & subset))
    }

    pub fn features(&self, settings: &Settings) -> Features {
        settings
            .features
            .filter(|_| self.takes_features())
            .or(self.draw_features(0))
            .unwrap_or_default()
    }

    pub fn options(&self, features: Features) -> CodegenOptions {
        let runtime_prefix = self.prefix.to_owned();
        CodegenOptions {
            features,
            runtime_prefix,
            debug_info: self.debug_info,
            ..CodegenOptions::new(self.target)
        }
    }

    fn source(
        &self,
        language: Language,
        unit: &Unit,
        features: Features,
    ) -> Result<Listing, Trouble> {
        let options = self.options(features);
        let (file_name, text) = match language {
            Language::C => ("unit.c", esper::emit::c(unit, &options)),
            Language::Llvm => ("unit.ll", esper::emit::llvm(unit, &options)),
        };
        Ok(Listing { file_name: file_name.to_owned(), text: text.map_err(refused)? })
    }

    /// An object file. One with debug information is inspected.
    pub fn compile(
        &self,
        compiler: &Compiler,
        unit: &Unit,
        features: Features,
    ) -> Result<Vec<u8>, Trouble> {
        let object = self.translate(compiler, unit, features)?;
        if self.debug_info {
            let is_own = matches!(compiler, Compiler::Native(_));
            let maker = if is_own { Maker::Esper } else { Maker::Outside };
            inspect::object(&object, unit, &self.options(features), maker)?;
        }
        Ok(object)
    }

    fn translate(
        &self,
        compiler: &Compiler,
        unit: &Unit,
        features: Features,
    ) -> Result<Vec<u8>, Trouble> {
        match compiler {
            &Compiler::Native(opt) => {
                let options =
                    CodegenOptions { opt, check_allocation: true, ..self.options(features) };
                esper::native::compile(unit, &options).map_err(refused)
            }
            Compiler::Outside(language, command) => {
                let source = self.source(*language, unit, features)?;
                let input = scratch_file(&source.file_name, source.text.as_bytes())?;
                let size = unit.instruction_count();
                let object =
                    self.build(process::command(command).arg("-c").arg(input), "unit.o", size)?;
                std::fs::read(object)
                    .map_err(|_| refused(format!("{} wrote no object", command[0])))
            }
        }
    }

    /// Runs a compiler or a linker, which is to write the scratch file `output`. A linker has
    /// no `instructions` to compile.
    pub(super) fn build(
        &self,
        command: &mut std::process::Command,
        output: &str,
        instructions: usize,
    ) -> Result<PathBuf, Trouble> {
        let output = scratch::vacant(watch::scratch().join(output));
        command.arg("-o").arg(&output).env("TMPDIR", watch::scratch()).env("LC_ALL", "C");
        let usual = DEFAULT_TIMEOUT.max(TIMEOUT_PER_INSTRUCTION * instructions as u32);
        let finished = process::run(command, self.timeout.unwrap_or(usual))?;
        let message = finished.describe().replace(&format!("{}/", watch::scratch().display()), "");
        let has_crashed = ["internal compiler error", "PLEASE submit a bug report"]
            .iter()
            .any(|sign| message.contains(sign));
        let kind = match finished.code() {
            Some(0) => return Ok(output),
            _ if finished.status.is_none() => Kind::Hang,
            // A shell reports the signal that killed its child as a status above 128.
            Some(code) if code <= 128 && !has_crashed => Kind::CompileError,
            _ => Kind::Crash,
        };
        let program = Path::new(command.get_program()).file_name().unwrap_or_default().display();
        Err(Failure::of_compiler(kind, format!("{program}: {message}")).into())
    }

    /// How many times slower than native code its programs may be.
    pub fn slowdown(&self) -> u32 {
        if self.runner.is_direct() { 1 } else { 10 }
    }

    /// Runs `program`, which is to end by itself if it uses more CPU time than `patience`.
    pub fn execute(
        &self,
        program: &Path,
        args: &[String],
        patience: Duration,
    ) -> anyhow::Result<Finished> {
        let mut command = self.runner.command(self.target, program)?;
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT) + patience;
        let finished = process::run(command.args(args), timeout)?;
        recording::keep(self, program, args, &finished)?;
        Ok(finished)
    }

    pub fn listing(&self, unit: &Unit, settings: &Settings) -> Option<Listing> {
        let features = self.features(settings);
        match self.compiler {
            Compiler::Outside(language, _) => self.source(language, unit, features).ok(),
            Compiler::Native(_) => {
                let object = self.translate(&self.compiler, unit, features).ok()?;
                Some(Listing {
                    file_name: "unit.s".into(),
                    text: disassemble(&object, self.target.arch())?,
                })
            }
        }
    }
}
