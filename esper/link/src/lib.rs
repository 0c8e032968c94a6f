//! The linker of the esper compiler back end.
//!
//! A link is a row of phases, and each reads only what the ones before it made:
//!
//! | Phase | Makes |
//! |---|---|
//! | `search` | the files that `-l` and linker scripts name |
//! | `resolve` | a `Program`: atoms, their references, and one definition per name |
//! | `live` | what the roots reach, and so whether the program needs a loader |
//! | `explain` | errors for missing symbols, and the answers to `why_live` |
//! | `elf` | the output file |
//!
//! `resolve`, `live` and `explain` know no file format: they reach one through `resolve::Reader`.

mod elf;
mod explain;
mod live;
mod program;
mod resolve;
mod search;

pub use search::FileBytes;

use esper_ir::{Diagnostics, Target};
use std::path::PathBuf;

/// An object, an archive, a shared library, or a linker script that lists such files.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// What diagnostics call it.
    pub name: &'a str,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Executable,
    SharedLibrary,
}

/// A shared library that is described instead of read, so that no file of it need be at hand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclaredLibrary {
    pub soname: String,
    /// Its functions, each as `name` or `name@VERSION`.
    pub symbols: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    pub kind: Kind,
    /// `-l`: each is `libNAME.so` or `libNAME.a`, or with a leading `:` an exact file name.
    pub libraries: Vec<String>,
    /// More `libraries`, read only if a symbol is missing without them. Absent ones are skipped.
    pub defaults: Vec<String>,
    /// Where a symbol comes from when no file offers it.
    pub declared: Vec<DeclaredLibrary>,
    /// `-L`: searched before the system's folders for the target.
    pub search_paths: Vec<PathBuf>,
    /// Where the loader is to look for shared libraries.
    pub run_paths: Vec<String>,
    /// The name under which programs will ask for a shared library.
    pub soname: Option<String>,
    /// Where an executable starts.
    pub entry: String,
    /// Where it starts instead if `entry` reaches an import, a constructor, a thread-local or an
    /// indirect function. An object that brings only its own `entry` always keeps it.
    pub dynamic_entry: Option<String>,
    /// The symbols to explain in [`Linked::why_live`].
    pub why_live: Vec<String>,
}

impl Options {
    pub fn new(target: Target, kind: Kind) -> Options {
        Options {
            target,
            kind,
            libraries: Vec::new(),
            defaults: Vec::new(),
            declared: Vec::new(),
            search_paths: Vec::new(),
            run_paths: Vec::new(),
            soname: None,
            entry: "_start".to_owned(),
            dynamic_entry: None,
            why_live: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Linked {
    pub bytes: Vec<u8>,
    /// Whether the system's dynamic loader loads it.
    pub is_dynamic: bool,
    /// For each of [`Options::why_live`], the chain that keeps it, one link a line.
    pub why_live: Vec<String>,
}

/// Links an executable or a shared library, of only what its entry or its exports reach.
pub fn link(inputs: &[Input], options: &Options) -> Result<Linked, Diagnostics> {
    let machine = elf::Machine::of(options.target)?;
    let mut files = search::Files::new(inputs, options)?;
    let mut has_defaults_left = !options.defaults.is_empty();
    loop {
        let mut program = resolve::resolve(files.inputs(), options, machine)?;
        let live = live::mark(&program, options.kind);
        if has_defaults_left && !live.missing.is_empty() {
            has_defaults_left = false;
            files.add_defaults()?;
            continue;
        }
        explain::check_missing(&program, &live, options.kind)?;
        program.keep_imports_from(&live.libraries);
        return Ok(Linked {
            bytes: elf::write(&program, &live, options, machine)?,
            is_dynamic: live.is_dynamic,
            why_live: explain::why_live(&program, &live, &options.why_live),
        });
    }
}
