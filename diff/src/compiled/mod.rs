//! Lanes that build real executables and run them in another process.

mod batch;
mod disassembly;
mod driver;
mod toolchain;
mod whole_program;

pub use batch::{Batched, combine};
pub use toolchain::{Compiler, Link, Toolchain};
pub use whole_program::{WholeProgram, add_main, outcome_of_added_main};
