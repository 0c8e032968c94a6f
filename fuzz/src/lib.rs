//! Coverage-guided fuzz targets. They know nothing of the engine that drives them.

mod engine;
mod generated;
mod linker;
mod readers;

use anyhow::{Result, anyhow};
pub use engine::{run, start};

/// Judges one input. The error says what is wrong with esper, never with the input.
pub type Check = Box<dyn Fn(&[u8]) -> Result<()>>;

/// Inputs to start from, and fragments worth inserting.
pub struct Seeds {
    pub inputs: Vec<Vec<u8>>,
    pub words: Vec<Vec<u8>>,
}

pub struct Target {
    pub name: &'static str,
    /// Takes the faults to plant, as for `esper-diff --plant`.
    pub prepare: fn(&[String]) -> Result<Check>,
    pub seeds: fn() -> Result<Seeds>,
}

pub static TARGETS: &[Target] = &[
    Target { name: "differential", prepare: generated::differential, seeds: generated::seeds },
    Target { name: "passes", prepare: generated::passes, seeds: generated::seeds },
    Target { name: "regalloc", prepare: generated::regalloc, seeds: generated::seeds },
    Target { name: "diagnostics", prepare: generated::diagnostics, seeds: generated::seeds },
    Target { name: "text", prepare: readers::text, seeds: readers::text_seeds },
    Target { name: "archive", prepare: readers::archive, seeds: readers::archive_seeds },
    Target { name: "link", prepare: linker::link, seeds: linker::seeds },
];

pub fn find(name: &str) -> Result<&'static Target> {
    let names = TARGETS.iter().map(|target| target.name);
    let found = TARGETS.iter().find(|target| target.name == name);
    found.ok_or_else(|| anyhow!(esper::ir::unknown_name("target", name, names)))
}
