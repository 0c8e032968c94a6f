//! Finds the outside programs that lanes need.

use super::Missing;
use crate::compiled::{Runner, wine};
use crate::process;
use esper::ir::{Arch, Os, Target};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

/// The versions of LLVM that read what esper emits, newest first.
const LLVM_VERSIONS: std::ops::RangeInclusive<u32> = 15..=30;

/// The words that start a program.
pub type Words = Vec<String>;

pub fn words(first: &[String], rest: &[&str]) -> Words {
    first.iter().cloned().chain(rest.iter().map(|&word| word.to_owned())).collect()
}

pub fn exists(program: &str) -> bool {
    let is_program = |path: &Path| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    if program.contains('/') {
        return is_program(program.as_ref());
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| is_program(&folder.join(program)))
}

fn first_of(names: &[&str], package: &str) -> Result<Words, Missing> {
    let found = names.iter().find(|name| exists(name)).map(|&name| vec![name.to_owned()]);
    found.ok_or_else(|| Missing {
        what: names[0].to_owned(),
        remedy: format!("apt install {package}"),
    })
}

/// The Linux whose programs run where those of `target` do, given a loader.
fn linux_for(target: Target) -> Target {
    if target.arch() == Arch::Arm64 { Target::Arm64Linux } else { Target::X86_64Linux }
}

/// The usual C compiler for `target`. Except for macOS, it is a gcc, and links too.
pub fn cc(target: Target) -> Result<Words, Missing> {
    match target.arch() {
        _ if target.os() == Os::MacOs => Ok(words(&clang(target)?, &["-std=c2x"])),
        _ if target.os() == Os::Windows => {
            first_of(&["x86_64-w64-mingw32-gcc"], "gcc-mingw-w64-x86-64")
        }
        _ if target == Target::HOST => first_of(&["gcc", "cc"], "gcc"),
        Arch::Arm64 => {
            first_of(&["aarch64-linux-gnu-gcc"], "gcc-aarch64-linux-gnu libc6-dev-arm64-cross")
        }
        _ => first_of(&["x86_64-linux-gnu-gcc"], "gcc-x86-64-linux-gnu libc6-dev-amd64-cross"),
    }
}

/// The system's way to link a program for `target`.
pub fn linker(target: Target) -> Result<Words, Missing> {
    if target.os() != Os::MacOs {
        return cc(target);
    }
    let versioned = LLVM_VERSIONS.rev().map(|version| format!("ld64.lld-{version}"));
    let lld = versioned.chain(["ld64.lld".to_owned()]).find(|name| exists(name));
    let missing = || Missing { what: "ld64.lld".into(), remedy: "apt install lld-22".into() };
    let arch = if target.arch() == Arch::Arm64 { "arm64" } else { "x86_64" };
    let flags = ["-arch", arch, "-platform_version", "macos", "11.0", "11.0"];
    Ok(words(&[lld.ok_or_else(missing)?], &flags))
}

pub fn newest_clang() -> Result<String, Missing> {
    let is_recent = |name: &&str| {
        let version = exists(name).then(|| output(name, "-dumpversion")).flatten();
        version
            .and_then(|text| text.split('.').next()?.parse().ok())
            .is_some_and(|major| LLVM_VERSIONS.contains(&major))
    };
    let versioned =
        LLVM_VERSIONS.rev().map(|version| format!("clang-{version}")).find(|name| exists(name));
    let clang = versioned.or_else(|| Some("clang").filter(is_recent).map(str::to_owned));
    let missing =
        || Missing { what: "clang 15 or later".into(), remedy: "apt install clang-22".into() };
    clang.ok_or_else(missing)
}

/// The newest clang, set up to compile LLVM IR for `target`.
pub fn clang(target: Target) -> Result<Words, Missing> {
    let triple = format!("--target={}", target.llvm_triple());
    let mut command = words(&[newest_clang()?], &[&triple, "-Wno-override-module"]);
    command.extend((target.os() == Os::Linux).then(|| "-fPIC".to_owned()));
    Ok(command)
}

/// What runs a program for `target` here.
pub fn runner(target: Target) -> Result<Runner, Missing> {
    let linux = linux_for(target);
    match target.os() {
        Os::Windows if linux != Target::HOST => {
            Err(Missing { what: "an x86-64 processor".into(), remedy: "Wine needs one".into() })
        }
        Os::Windows => {
            first_of(&[wine::CLIENT], "wine wine64")?;
            first_of(&[wine::SERVER], "wine wine64").map(|_| Runner::Wine)
        }
        Os::MacOs => Ok(Runner::Loader { emulator: emulator(linux)?, compiler: cc(linux)? }),
        Os::Linux | Os::None => emulator(target).map(Runner::Prefix),
    }
}

/// What goes before a Linux program.
fn emulator(target: Target) -> Result<Words, Missing> {
    match target.arch() {
        _ if target == Target::HOST => Ok(Words::new()),
        Arch::Arm64 => first_of(&["qemu-aarch64", "qemu-aarch64-static"], "qemu-user"),
        _ => first_of(&["qemu-x86_64", "qemu-x86_64-static"], "qemu-user"),
    }
}

/// Where an emulator finds the dynamic loader and the libraries of `target`.
pub fn library_root(target: Target) -> Option<&'static str> {
    match target.arch() {
        _ if target == Target::HOST || target.os() != Os::Linux => None,
        Arch::Arm64 => Some("/usr/aarch64-linux-gnu"),
        _ => Some("/usr/x86_64-linux-gnu"),
    }
}

/// Whether a program for `target` that unwinds can run here.
pub fn has_unwinder(target: Target) -> bool {
    library_root(target).is_none_or(|root| Path::new(root).join("lib/libgcc_s.so.1").exists())
}

fn output(program: &str, flag: &str) -> Option<String> {
    let finished =
        process::run(std::process::Command::new(program).arg(flag), Duration::from_secs(5)).ok()?;
    let text = String::from_utf8_lossy(&finished.stdout);
    text.lines().next().filter(|_| finished.code() == Some(0)).map(|line| line.trim().to_owned())
}

/// The first line that `program` prints about its version.
pub fn version(program: &str) -> String {
    output(program, "--version").unwrap_or_else(|| format!("{program}, version unknown"))
}
