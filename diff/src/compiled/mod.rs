//! Lanes that build real executables and run them in another process.

mod batch;
mod disassembly;
mod driver;
mod linking;
mod recording;
mod runner;
mod toolchain;
mod whole_program;
pub mod wine;

pub use batch::{Batched, combine};
pub use linking::Link;
pub use runner::Runner;
pub use toolchain::{Compiler, Toolchain};
pub use whole_program::{WholeProgram, add_main, outcome_of_added_main};
