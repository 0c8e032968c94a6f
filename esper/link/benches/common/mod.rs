//! Measures the CPU time of programs.

use std::path::{Path, PathBuf};
use std::process::Command;

pub const ROUNDS: usize = 21;

/// The program that the benchmark's argument names, by default the workspace's release build.
pub fn esper() -> PathBuf {
    let given = std::env::args().skip(1).find(|argument| !argument.starts_with("--"));
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    root.join(given.as_deref().unwrap_or("target/release/esper"))
}

pub fn cpu_of(command: &mut Command) -> f64 {
    esper_testing::cost_of(command).unwrap_or_else(|| panic!("{command:?} failed")).seconds
}

/// The median milliseconds of each command. They take turns, so that all meet the same load.
pub fn medians<const N: usize>(mut commands: [Command; N]) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..ROUNDS).map(|_| commands.each_mut().map(cpu_of)).collect();
    std::array::from_fn(|command| {
        let mut times: Vec<f64> = rounds.iter().map(|round| round[command] * 1e3).collect();
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    })
}
