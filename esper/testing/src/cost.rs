//! What a program costs, for the benchmarks.

use std::process::Command;

#[derive(Clone, Copy)]
pub struct Cost {
    /// User and system time.
    pub seconds: f64,
    /// Resident memory at its peak.
    pub bytes: f64,
}

impl Cost {
    pub fn least(self, other: Cost) -> Cost {
        Cost { seconds: self.seconds.min(other.seconds), bytes: self.bytes.min(other.bytes) }
    }

    pub fn ratios(self, small: Cost) -> [f64; 2] {
        [self.seconds / small.seconds, self.bytes / small.bytes]
    }
}

/// Runs `command`. Nothing comes back if it fails.
#[expect(clippy::zombie_processes, reason = "wait4 reaps it, and tells what it cost")]
pub fn cost_of(command: &mut Command) -> Option<Cost> {
    let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let mut status = -1;
    // SAFETY: zeroes are a valid `rusage`, and both pointers are good for the call.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage);
        usage
    };
    let times =
        [usage.ru_utime, usage.ru_stime].map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6);
    (status == 0)
        .then_some(Cost { seconds: times[0] + times[1], bytes: 1024.0 * usage.ru_maxrss as f64 })
}
