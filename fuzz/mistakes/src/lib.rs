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

use arbitrary::Unstructured;
pub use check::{Failure, self_test};
use esper_gen::{Config, Program};
pub use specimen::{Specimen, plant};
pub use table::{MISTAKES, Mistake};

/// Plants the errors that `entropy` chooses in a copy of `program`, and checks them.
pub fn check_program(program: &Program, entropy: u64) -> Result<(), Failure> {
    plant(program, entropy).check()
}

/// [`check_program`] for the errors and the small unit that the bytes of `u` describe.
pub fn check(u: &mut Unstructured) -> Result<(), Failure> {
    let entropy = u.arbitrary().unwrap_or_default();
    check_program(&esper_gen::generate(u, &Config { size: 100, ..Config::default() }), entropy)
}
