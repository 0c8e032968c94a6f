//! Compilers run in worker processes, so that one that aborts or hangs is a finding like any other.
//!
//! The harness holds a [`Worker`] per job, and sends it requests as lines of JSON. A worker keeps
//! one batch of cases loaded, and runs it through one lane per request.

mod assay;
mod client;
mod explain;
mod host;
mod in_process;
mod probe;
pub mod protocol;
mod server;
mod trial;
mod varied;
pub mod watch;

pub use client::{Stopped, Worker};
pub use in_process::InProcess;
pub use server::serve;
pub use trial::Loaded;
