//! What [`compile`](crate::compile) is told.

use crate::Backend;
use esper_ir::{Code, CodegenOptions, Diagnostic, Features, OptLevel, Os, Target, Unit, abi};
use esper_runtime::Flavor;
use std::path::{Path, PathBuf};

/// How to generate code. The default is baseline code for the host at `-O0`.
///
/// ```
/// use esper::{OptLevel, Options, Target};
///
/// let mut options = Options { opt: OptLevel::O2, ..Options::new(Target::Arm64Linux) };
/// options.link.libraries.push("m".into());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// With none, the unit's layout chooses between the host and `wasm32`, and an LLVM module names
    /// no target.
    pub target: Option<Target>,
    pub features: Features,
    /// The back end's own effort. The passes are a separate step: [`optimize`](crate::optimize).
    pub opt: OptLevel,
    /// Whether to describe functions and lines to a debugger.
    pub debug_info: bool,
    /// With none, [`Flavor::default_for`] the target.
    pub runtime: Option<Flavor>,
    /// Replaces `esp_` in the names of the runtime's symbols.
    pub runtime_prefix: String,
    /// Turn it off to save time on a unit that was just parsed or verified. On an invalid unit, a
    /// back end may then panic.
    pub verify: bool,
    pub link: LinkOptions,
}

/// What else goes into an executable or a shared library.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LinkOptions {
    /// Objects, archives and shared libraries.
    pub inputs: Vec<PathBuf>,
    /// As after `-l`.
    pub libraries: Vec<String>,
    /// As after `-L`.
    pub search_paths: Vec<PathBuf>,
    /// Where the loader is to look for shared libraries.
    pub run_paths: Vec<String>,
    /// The name under which programs will ask for a shared library.
    pub soname: Option<String>,
    /// The symbols that [`link`](crate::link()) explains.
    pub why_live: Vec<String>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            target: None,
            features: Features::BASELINE,
            opt: OptLevel::O0,
            debug_info: false,
            runtime: None,
            runtime_prefix: abi::PREFIX.to_owned(),
            verify: true,
            link: LinkOptions::default(),
        }
    }
}

impl Options {
    /// The defaults, for `target`.
    pub fn new(target: Target) -> Options {
        Options { target: Some(target), ..Options::default() }
    }

    /// The flavour that goes with code for `target`.
    pub fn flavor(&self, target: Target) -> Flavor {
        self.runtime.unwrap_or(Flavor::default_for(target))
    }

    /// These options, for output that goes to `path`. A `.dll` or `.dylib` holds its own name, which
    /// is that of `path` unless [`LinkOptions::soname`] gives one.
    pub fn for_file(&self, backend: Backend, path: &Path) -> Options {
        let mut options = self.clone();
        if backend == Backend::Lib && options.link.soname.is_none() {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            options.link.soname = match self.target.unwrap_or(Target::HOST).os() {
                Os::Windows => Some(name.into_owned()),
                Os::MacOs => Some(format!("@rpath/{name}")),
                Os::Linux | Os::None => None,
            };
        }
        options
    }

    /// What the back ends are told about `unit`.
    pub(crate) fn codegen(&self, unit: &Unit) -> Result<CodegenOptions, Diagnostic> {
        let fitting = if unit.layout_matches(Target::HOST) { Target::HOST } else { Target::Wasm32 };
        let target = self.target.unwrap_or(fitting);
        esper_runtime::check_prefix(&self.runtime_prefix)?;
        let foreign = Features(self.features.0 & !Features::all_of(target.arch()).0);
        if foreign != Features::BASELINE {
            let name = foreign.names().next().map_or(format!("{:#x}", foreign.0), str::to_owned);
            return Err(Code::CodegenUnsupported.says(format!("{target} has no feature '{name}'")));
        }
        Ok(CodegenOptions {
            features: self.features,
            opt: self.opt,
            debug_info: self.debug_info,
            runtime_prefix: self.runtime_prefix.clone(),
            ..CodegenOptions::new(target)
        })
    }
}
