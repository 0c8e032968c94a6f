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
//! | `elf`, `pe` or `macho` | the output file |
//!
//! `resolve`, `live` and `explain` know no file format: they reach one through `format::Format`.

mod bytes;
mod elf;
mod explain;
mod field;
mod format;
mod frames;
mod live;
mod macho;
mod pe;
mod program;
mod resolve;
mod search;
mod sections;
mod system;

pub use search::FileBytes;
pub use system::system_names;

use esper_ir::{Diagnostic, Diagnostics, Os, Target};
use std::path::{Path, PathBuf};

/// The targets that it links for. The first of each processor is Linux.
pub const TARGETS: [Target; 5] = [
    Target::X86_64Linux,
    Target::X86_64Windows,
    Target::X86_64MacOs,
    Target::Arm64Linux,
    Target::Arm64MacOs,
];

/// An object, an archive, a shared library, or a linker script that lists such files.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// What diagnostics call it.
    pub name: &'a str,
    pub bytes: &'a [u8],
}

impl<'a> Input<'a> {
    fn file_name(&self) -> &'a [u8] {
        Path::new(self.name).file_name().unwrap_or_default().as_encoded_bytes()
    }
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

/// Symbols have their names in C: for macOS the linker adds the underscore.
#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    pub kind: Kind,
    /// `-l`: each is such as `libNAME.so` or `libNAME.a`, or with a leading `:` an exact file name.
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
    /// Where an executable starts: `_start`, on Windows `mainCRTStartup`, and on macOS `main`.
    pub entry: String,
    /// On Linux, where it starts instead if `entry` reaches an import, a constructor, a thread-local or an
    /// indirect function. An object that brings only its own `entry` always keeps it.
    pub dynamic_entry: Option<String>,
    /// Bytes of stack for an executable's first thread, by default 8 MiB. Linux goes by `ulimit`.
    pub stack_size: Option<u64>,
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
            entry: match target.os() {
                Os::Windows => "mainCRTStartup",
                Os::MacOs => "main",
                _ => "_start",
            }
            .to_owned(),
            dynamic_entry: None,
            stack_size: None,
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
    link_replacing(inputs, options, None)
}

/// An archive among the inputs that serves only a static executable.
#[derive(Clone, Copy)]
pub struct Replacement<'a> {
    pub archive: Input<'a>,
    /// Makes the archive that takes its place if the executable turns out to be dynamic.
    pub make: &'a dyn Fn() -> Result<Input<'a>, Diagnostic>,
}

/// [`link`], for a runtime that depends on whether the program has the C library.
pub fn link_replacing(
    inputs: &[Input],
    options: &Options,
    replacement: Option<Replacement>,
) -> Result<Linked, Diagnostics> {
    let format = format::of(options.target)?;
    let names = bumpalo::Bump::new();
    let mut files = search::Files::new(inputs, options)?;
    let mut has_defaults_left = !options.defaults.is_empty();
    loop {
        let mut resolver = resolve::resolve(files.inputs(), &names, options, format)?;
        let mut live = live::mark(&resolver.program, options.kind);
        if has_defaults_left && !live.missing.is_empty() {
            has_defaults_left = false;
            files.add_defaults()?;
            continue;
        }
        if let Some(Replacement { archive, make }) = replacement.filter(|_| live.is_dynamic) {
            resolver.replace_archive(archive, make()?)?;
            live = live::mark(&resolver.program, options.kind);
        }
        let mut program = resolver.program;
        explain::check_missing(&program, &live, options)?;
        program.keep_imports_from(&live.libraries);
        return Ok(Linked {
            why_live: explain::why_live(&program, &live, &options.why_live)?,
            bytes: format.write(&program, &live, options)?,
            is_dynamic: live.is_dynamic || options.target.os() != Os::Linux,
        });
    }
}
