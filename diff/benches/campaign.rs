//! Campaigns beside a Csmith loop, in distinct executed instructions compared per CPU second.
//!
//! An argument, if given, is the seconds to spend on each measurement.

mod common;

use common::{children_cpu_seconds, esper_diff, succeeds};
use serde_json::Value;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

/// The distinct instructions that one of Csmith's default programs executes, on average. It is a
/// property of its programs, not of the machine, and is not measured again here.
const CSMITH_INSTRUCTIONS: f64 = 1720.0;

const COMPILERS: [[&str; 2]; 3] = [["gcc", "-O0"], ["gcc", "-O2"], ["clang-22", "-O2"]];

/// What the program prints, unless it runs for too long. The short limit is in Csmith's favour.
fn compile_and_run(folder: &Path, [compiler, level]: [&str; 2]) -> Option<Vec<u8>> {
    let flags = [level, "-w", "-I/usr/include/csmith", "program.c", "-o", "program"];
    assert!(succeeds(Command::new(compiler).args(flags).current_dir(folder)), "{compiler} failed");
    let run =
        Command::new("timeout").args(["0.2", "./program"]).current_dir(folder).output().ok()?;
    run.status.success().then_some(run.stdout)
}

/// Programs compared per CPU second.
fn csmith_loop(seconds: f64) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let (start, mut compared) = (children_cpu_seconds(), 0);
    for seed in (1..).take_while(|_| children_cpu_seconds() - start < seconds) {
        let mut csmith = Command::new("csmith");
        csmith.args(["--seed", &seed.to_string(), "-o", "program.c"]).current_dir(&folder);
        assert!(succeeds(&mut csmith), "csmith is missing: apt install csmith libcsmith-dev");
        let outputs: Option<Vec<_>> = COMPILERS
            .into_iter()
            .map(|compiler| compile_and_run(folder.path(), compiler))
            .collect();
        compared += u32::from(outputs.is_some());
    }
    f64::from(compared) / (children_cpu_seconds() - start)
}

struct Measured {
    per_cpu_second: f64,
    per_second: f64,
}

/// Counts only what every one of `lanes` compared.
fn campaign(lanes: &str, jobs: u32, seconds: f64) -> Measured {
    let out = tempfile::tempdir().unwrap();
    let (cpu, start) = (children_cpu_seconds(), Instant::now());
    let options = format!("fuzz --every-lane --lanes {lanes} --jobs {jobs} --time {seconds}s");
    assert!(succeeds(esper_diff(&options).arg("--out").arg(out.path())), "the campaign failed");
    let (cpu, wall) = (children_cpu_seconds() - cpu, start.elapsed().as_secs_f64());
    let summary: Value =
        serde_json::from_slice(&std::fs::read(out.path().join("summary.json")).unwrap()).unwrap();
    let executed = lanes
        .split(',')
        .map(|lane| summary["lanes"][lane]["executed_instructions"].as_f64().unwrap());
    let executed = executed.fold(f64::INFINITY, f64::min);
    Measured { per_cpu_second: executed / cpu, per_second: executed / wall }
}

fn main() {
    let seconds = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(30.0);
    let programs = csmith_loop(2.0 * seconds);
    let csmith = programs * CSMITH_INSTRUCTIONS;
    println!("{:24}{csmith:>10.0} a CPU second ({programs:.2} programs)", "Csmith loop");
    let measure = |lanes: &str| {
        let measured = campaign(lanes, 1, seconds);
        let rate = measured.per_cpu_second;
        println!("{lanes:24}{rate:>10.0} a CPU second, {:.1}x the Csmith loop", rate / csmith);
        measured
    };
    measure("c,c-opt,llvm-opt");
    let (x64, arm64) = (measure("x64-opt"), measure("arm64-opt"));
    println!(
        "arm64-opt has {:.2} of the rate of x64-opt",
        arm64.per_cpu_second / x64.per_cpu_second
    );
    println!(
        "two jobs give {:.2}x one",
        campaign("x64-opt", 2, seconds).per_second / x64.per_second
    );
}
