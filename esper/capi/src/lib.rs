//! The C API of the esper compiler back end: a shell around crate `esper`.
//!
//! `esper/include` is generated from these files, so their comments are written for C. The package
//! in `staticlib/` joins them with the runtime as `libesper.a`.
//!
//! Every function relies on one promise of its C caller: a pointer is null, or points to what the
//! header says. All else is checked, and no panic crosses the boundary.

// The promise above is the safety contract of them all; repeating it would only clutter the header.
#![allow(clippy::missing_safety_doc)]

mod archive;
mod boundary;
mod builder;
mod codegen;
mod declare;
mod diag;
mod exec;
mod host;
mod instructions;
pub mod numbering;
mod passes;
mod rebuild;
pub mod runtime;
mod target;
mod terminators;
mod unit;
mod version;

pub use boundary::{CStream, CText};
pub use rebuild::rebuild;
pub use {archive::*, builder::*, codegen::*, declare::*, diag::*, exec::*, host::*};
pub use {instructions::*, passes::*, target::*, terminators::*, unit::*, version::*};
