//! Puts known errors into valid units, and checks that each gets its code.
//!
//! [`MISTAKES`] is the table of errors. [`plant`] makes a [`Specimen`] with some of them, and
//! [`Specimen::check`] sends it through every entry point that can meet them. Only codes are
//! compared, never wording.

mod check;
mod edits;
mod embedder;
mod specimen;
mod table;

pub use check::{Failure, self_test};
use esper_gen::Program;
pub use specimen::{Specimen, plant};
pub use table::{MISTAKES, Mistake};

/// Plants the errors that `entropy` chooses in a copy of `program`, and checks them.
pub fn check_program(program: &Program, entropy: u64) -> Result<(), Failure> {
    plant(program, entropy).check()
}
