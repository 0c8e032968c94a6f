//! Other processes, CPU time and memory.

use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use std::mem::MaybeUninit;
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
    let start = cpu_seconds();
    let result = work()?;
    Ok(((cpu_seconds() - start) * 1e3, result))
}

fn cpu_seconds() -> f64 {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the pointer is to a whole `rusage`, for which all zeros are valid too.
    let children = unsafe {
        libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr());
        usage.assume_init()
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 * 1e-6;
    let own = clock_gettime(ClockId::ProcessCPUTime);
    own.tv_sec as f64
        + own.tv_nsec as f64 * 1e-9
        + seconds(children.ru_utime)
        + seconds(children.ru_stime)
}

/// The most memory that this process has had resident, in MiB.
pub fn peak_memory() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let size = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1);
    Ok(size.context("the kernel reports no peak memory")?.parse::<f64>()? / 1024.0)
}
