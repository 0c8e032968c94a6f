//! Links objects with a C compiler, and runs the result.

use esper_ir::{Arch, CodegenOptions, Features, OptLevel, Target, Unit};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use tempfile::TempDir;

pub const TARGETS: [Target; 2] = [Target::X86_64Linux, Target::Arm64Linux];

/// Checked code at each level, and with each feature that this machine is known to have.
pub fn settings(target: Target) -> Vec<CodegenOptions> {
    let checked = CodegenOptions { check_allocation: true, ..CodegenOptions::new(target) };
    let optimised = CodegenOptions { opt: OptLevel::O2, ..checked.clone() };
    let mut settings = vec![checked, optimised.clone()];
    if target.arch() == Arch::X86_64 && has_every_feature() {
        settings.push(CodegenOptions { features: Features::all_of(Arch::X86_64), ..optimised });
    }
    settings
}

fn has_every_feature() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("bmi2");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

pub struct Machine {
    pub target: Target,
    folder: TempDir,
}

impl Machine {
    pub fn new(target: Target) -> Machine {
        Machine { target, folder: TempDir::new().unwrap() }
    }

    /// The Linux targets whose code can run here.
    pub fn all() -> impl Iterator<Item = Machine> {
        let machines = TARGETS.map(Machine::new);
        machines.into_iter().filter(|machine| {
            machine.target == Target::HOST
                || [machine.tool("gcc"), machine.emulator()]
                    .iter()
                    .all(|tool| esper_testing::has(tool))
        })
    }

    fn processor(&self) -> &str {
        self.target.llvm_triple().split('-').next().unwrap()
    }

    fn emulator(&self) -> String {
        format!("qemu-{}", self.processor())
    }

    fn tool(&self, name: &str) -> String {
        format!("{}-linux-gnu-{name}", self.processor())
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::write(&path, contents).unwrap();
        path
    }

    /// A program and its arguments, separated by spaces, to run in the folder of the written files.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.folder);
        command
    }

    /// Runs a tool, which must succeed without a warning, and returns what it printed.
    pub fn quietly(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.stderr.is_empty(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        succeed(output)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs the C compiler in the folder of the written files.
    pub fn cc(&self, args: &[impl AsRef<Path>]) -> Output {
        let cc = if self.target == Target::HOST { "cc".to_owned() } else { self.tool("gcc") };
        let args = args.iter().map(AsRef::as_ref);
        Command::new(cc)
            .current_dir(&self.folder)
            .arg("-Wl,--fatal-warnings")
            .args(args)
            .output()
            .unwrap()
    }

    /// Links and runs a program, which must succeed, and returns what it printed.
    pub fn run(&self, args: &[impl AsRef<Path>]) -> String {
        succeed(self.cc(args));
        let program = self.path("a.out");
        let mut command = Command::new(&program);
        if self.target != Target::HOST {
            command = Command::new(self.emulator());
            command.arg("-L").arg(format!("/usr/{}-linux-gnu", self.processor())).arg(program);
        }
        succeed(command.current_dir(&self.folder).output().unwrap())
    }
}

pub fn succeed(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}: {}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn parse(text: &str) -> Unit {
    let unit = esper_ir::parse(text, "test.esp").unwrap();
    esper_ir::verify(&unit).unwrap();
    unit
}

pub fn compile(text: &str, options: &CodegenOptions) -> Vec<u8> {
    esper_native::compile(&parse(text), options).unwrap()
}

/// Links a unit with a C program on each machine and with each setting, and checks what it prints.
pub fn expect_output(unit: &str, c: &str, expected: &str) {
    let unit = parse(unit);
    for machine in Machine::all() {
        machine.write("main.c", format!("#include <stdint.h>\n#include <stdio.h>\n{c}"));
        succeed(machine.cc(&["-O1", "-c", "main.c"]));
        for options in settings(machine.target) {
            machine.write("unit.o", esper_native::compile(&unit, &options).unwrap());
            assert_eq!(machine.run(&["main.o", "unit.o"]), expected, "{options:?}");
        }
    }
}
