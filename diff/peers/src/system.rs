//! Other processes, CPU time and memory.

use anyhow::{Context, Result, ensure};
use esper_diff::cpu_time;
use std::process::{Command, Output};

/// Fails unless the command succeeds.
pub fn run(command: &mut Command) -> Result<Output> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed with {}\n{complaint}", output.status);
    Ok(output)
}

/// The CPU milliseconds that `work` takes in this process and its children, and its result.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let start = cpu_time();
    let result = work()?;
    Ok(((cpu_time() - start).as_secs_f64() * 1e3, result))
}

/// The most memory that this process has had resident, in MiB.
pub fn peak_memory() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let size = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1);
    Ok(size.context("the kernel reports no peak memory")?.parse::<f64>()? / 1024.0)
}
