//! Random valid esper units.

mod program;

pub use program::{Program, Run};
