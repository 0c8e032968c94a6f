//! What the benchmarks that run whole programs share.

use std::process::{Command, Stdio};

/// `arguments` are separated by blanks.
pub fn esper_diff(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_esper-diff"));
    command.args(arguments.split_whitespace());
    command
}

pub fn succeeds(command: &mut Command) -> bool {
    command.stdout(Stdio::null()).status().is_ok_and(|status| status.success())
}

/// The benchmarks themselves do next to nothing but wait for their children.
pub fn children_cpu_seconds() -> f64 {
    esper_diff::cpu_time().as_secs_f64()
}
