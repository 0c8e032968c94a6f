//! The `esper` program and the Rust API, as their users drive them.

mod api;
mod commands;
mod cxx;
mod debugger;
mod diagnostics;
mod example;
mod import;
mod limits;
mod linking;
mod ordinary;
mod runtime;
mod shop;
mod targets;
mod wasi;
