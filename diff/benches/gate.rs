//! The gate on real timings: a build against itself, against a planted slowdown, and on many programs.
//!
//! An argument, if given, is how often to repeat the first two.

mod common;

use common::{children_cpu_seconds, esper_diff, succeeds};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

fn esper() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_esper-diff")).with_file_name("esper")
}

/// Runs `esper`, and then spins until the two together have taken `percent` more CPU time.
fn slowed(percent: f64) -> ExitCode {
    let status = Command::new(esper()).args(std::env::args_os().skip(1)).status().unwrap();
    let until = children_cpu_seconds() * (1.0 + percent / 100.0);
    while children_cpu_seconds() < until {}
    ExitCode::from(status.code().unwrap_or(2) as u8)
}

fn main() -> ExitCode {
    // Through a link called `slowed-N`, this program stands in for a compiler that is N% slower.
    let name = std::env::args().next().unwrap_or_default();
    if let Some((_, percent)) = name.rsplit_once("/slowed-") {
        return slowed(percent.parse().unwrap());
    }
    let times = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(20);
    let folder = tempfile::tempdir().unwrap();
    let [plain, slow] = ["slowed-0", "slowed-20"].map(|name| folder.path().join(name));
    for link in [&plain, &slow] {
        std::os::unix::fs::symlink(std::env::current_exe().unwrap(), link).unwrap();
    }
    let copy = folder.path().join("esper");
    std::fs::copy(esper(), &copy).expect("build esper first");
    let passes = |base: &Path, candidate: &Path, units: u32| {
        let mut gate = esper_diff(&format!("gate --units {units} --out out"));
        succeeds(
            gate.arg("--base").arg(base).arg("--candidate").arg(candidate).current_dir(&folder),
        )
    };

    let passed = (0..times).filter(|_| passes(&esper(), &copy, 24)).count();
    println!("a build against a copy of itself: passed {passed} of {times}");
    let is_caught = || {
        !passes(&plain, &slow, 24)
            && std::fs::read_to_string(folder.path().join("out/summary.md"))
                .unwrap()
                .contains("FAIL: it compiles more slowly")
    };
    let caught = (0..times).filter(|_| is_caught()).count();
    println!("a build that takes 20% more CPU time: failed {caught} of {times}");

    let (start, cpu_start) = (Instant::now(), children_cpu_seconds());
    let verdict = if passes(&esper(), &copy, 5000) { "passed" } else { "failed" };
    let (seconds, cpu_seconds) =
        (start.elapsed().as_secs_f64(), children_cpu_seconds() - cpu_start);
    println!("5,000 generated programs: {verdict} in {seconds:.0} s, {cpu_seconds:.0} CPU s");
    ExitCode::SUCCESS
}
