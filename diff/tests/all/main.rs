//! These tests use `esper-diff` as its users do.

mod bisect;
mod campaign;
mod files;
mod findings;
mod gate;
mod interruption;
mod manual;
mod mishaps;
mod ordinary;
mod outside;
mod reports;
mod shards;
mod strength;
mod targets;
mod validate;
mod validate_example;
mod validate_library;
mod variants;
mod webassembly;
mod workflows;

use esper_testing::{has, repository};
use serde_json::Value;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

/// Cargo gives a test only its own package's programs.
static ESPER: LazyLock<PathBuf> = LazyLock::new(|| {
    let esper = Path::new(env!("CARGO_BIN_EXE_esper-diff")).with_file_name("esper");
    if !esper.exists() {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["build", "-p", "esper-be"])
            .args((!cfg!(debug_assertions)).then_some("--release"));
        assert!(cargo.status().unwrap().success());
    }
    esper
});

/// A folder to work in, with a space and an accent in its path.
struct Folder(tempfile::TempDir);

struct Ran {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Folder {
        Folder(tempfile::Builder::new().prefix("esper é ").tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    fn script(&self, name: &str, body: &str) {
        self.write(name, format!("#!/bin/sh\n{body}\n"));
        std::fs::set_permissions(self.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn list(&self, name: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(name)).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_esper-diff"));
        command.args(shlex::split(arguments).unwrap()).current_dir(self.0.path());
        command
    }

    /// A command whose temporary files [`Folder::expect_no_trace`] can see.
    fn watched(&self, arguments: &str) -> Command {
        std::fs::create_dir_all(self.path("tmp")).unwrap();
        let mut command = self.command(arguments);
        command.env("TMPDIR", self.path("tmp"));
        command
    }

    #[track_caller]
    fn expect_no_trace(&self) {
        // Every process that a command starts works in its folder.
        let here = self.path("").canonicalize().unwrap();
        let has_processes = || {
            let mut processes = std::fs::read_dir("/proc").unwrap().flatten();
            processes
                .any(|process| process.path().join("cwd").read_link().is_ok_and(|cwd| cwd == here))
        };
        // A killed process takes a moment to go.
        let is_gone = (0..600).any(|_| {
            std::thread::sleep(Duration::from_millis(50));
            !has_processes()
        });
        assert!(is_gone, "a process is left");
        assert_eq!(self.list("tmp"), [""; 0], "a temporary file is left");
    }

    /// Runs a line of `sh` with both programs on the `PATH`.
    fn shell(&self, line: &str) -> Ran {
        let (programs, path) = (ESPER.parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).env("PATH", format!("{programs}:{path}"));
        finish(shell.current_dir(self.path("")))
    }

    /// Runs `esper-diff`, and checks its exit status.
    #[track_caller]
    fn run(&self, arguments: &str, status: i32) -> Ran {
        finish(&mut self.command(arguments)).expect_status(status)
    }

    /// Runs a campaign that must have findings, and returns them.
    #[track_caller]
    fn findings(&self, arguments: &str) -> Vec<Value> {
        self.run(&format!("fuzz --seed 1 --out out {arguments}"), 1);
        self.json("out/summary.json")["findings"].as_array().unwrap().clone()
    }

    /// The `finding.json` of an entry in the summary.
    fn details(&self, finding: &Value) -> Value {
        self.json(&format!("out/{}/finding.json", finding["folder"].as_str().unwrap()))
    }
}

fn finish(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

impl Ran {
    #[track_caller]
    fn expect_status(self, status: i32) -> Ran {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Ran {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no '{text}' in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

fn corpus() -> PathBuf {
    repository("corpus")
}

/// The kind, blame and rule of each finding, sorted.
fn gists(findings: &[Value]) -> Vec<String> {
    let gist = |finding: &Value| {
        ["kind", "blame", "rule"].map(|key| finding[key].as_str().unwrap()).join(" / ")
    };
    let mut gists: Vec<String> = findings.iter().map(gist).collect();
    gists.sort();
    gists
}

/// A unit that the faults on `bitrev` and `narrow-shift` both hit.
const SMALL: &str = "\
func $f(%a: i16, %b: i16) -> i16 {
entry:
  %r = bitrev i16 %a
  %s = shr.s i16 %r, %b
  ret %s
}
; run: $f(1, 3) == -4096
";
