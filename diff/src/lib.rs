//! Differential testing for the esper compiler back end.
//!
//! ```text
//! generator -> unit + inputs -> checked VM (oracle) -> expected outcomes
//!                  `-> lanes, in worker processes -> failures -> findings -> report
//! ```

mod case;
mod clock;
mod commands;
mod compiled;
mod config;
mod cpu;
mod faults;
mod findings;
mod gate;
mod gist;
mod hash;
mod imported;
mod inspect;
mod jobs;
mod lanes;
mod linking;
mod oracle;
mod outcome;
mod pipeline;
mod process;
mod report;
mod scratch;
mod session;
mod settings;
mod split;
mod starvation;
mod strength;
mod unified;
pub mod validate;
mod variants;
mod worker;

pub use commands::main;
// For the benchmarks and the coverage-guided targets.
#[doc(hidden)]
pub use {
    case::Case, compiled::add_main, cpu::cpu_time, faults::FAULTS, faults::Fault, worker::InProcess,
};
