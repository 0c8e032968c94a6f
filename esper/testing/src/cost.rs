//! What a program costs, for the benchmarks.

use std::process::Command;
use wait4::{ResUse, Wait4};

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
pub fn cost_of(command: &mut Command) -> Option<Cost> {
    let ended = command.spawn().and_then(Wait4::wait4);
    let ResUse { status, rusage } = ended.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let seconds = (rusage.utime + rusage.stime).as_secs_f64();
    status.success().then_some(Cost { seconds, bytes: rusage.maxrss as f64 })
}
