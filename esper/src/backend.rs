//! The kinds of output.

use esper_ir::{Code, Diagnostic, Os, Target, unknown_name};
use std::{fmt, str::FromStr};

/// What to produce. The machine to produce it for is a [`Target`](crate::Target).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Backend {
    /// An executable, linked with the runtime.
    #[default]
    Exe,
    /// A relocatable object.
    Obj,
    /// A shared library, linked with the runtime.
    Lib,
    /// C99 source.
    C,
    /// LLVM IR as text.
    Llvm,
    /// A WebAssembly module that holds the runtime.
    Wasm,
    /// A binary archive of the unit itself.
    Ir,
    /// A known name that no build offers.
    Glsl,
}

impl Backend {
    pub const ALL: &[Backend] = {
        use Backend::*;
        &[Exe, Obj, Lib, C, Llvm, Wasm, Ir, Glsl]
    };

    /// The name that `--emit` takes.
    pub const fn name(self) -> &'static str {
        ["exe", "obj", "lib", "c", "llvm", "wasm", "ir", "glsl"][self as usize]
    }

    /// Whether the cargo features of this build include it. If not, asking for it is an error.
    ///
    /// ```
    /// use esper::{Backend, Code, Options, Unit};
    ///
    /// for &backend in Backend::ALL {
    ///     let errors = esper::compile(&Unit::new("empty"), backend, &Options::default()).err();
    ///     let is_missing = errors.is_some_and(|errors| errors.codes() == [Code::CodegenNoBackend]);
    ///     assert_eq!(is_missing, !backend.is_available());
    /// }
    /// ```
    pub const fn is_available(self) -> bool {
        match self {
            Backend::Exe | Backend::Lib => cfg!(feature = "link"),
            Backend::Obj => cfg!(feature = "native"),
            Backend::C => cfg!(feature = "c"),
            Backend::Llvm => cfg!(feature = "llvm"),
            Backend::Wasm => cfg!(feature = "wasm"),
            Backend::Ir => true,
            Backend::Glsl => false,
        }
    }

    pub const fn is_text(self) -> bool {
        matches!(self, Backend::C | Backend::Llvm | Backend::Glsl)
    }

    /// Whether its output comes from the linker.
    pub const fn is_linked(self) -> bool {
        matches!(self, Backend::Exe | Backend::Lib)
    }

    /// What the system of `target` would call this output of a program named `stem`.
    ///
    /// ```
    /// use esper::{Backend, Target};
    ///
    /// assert_eq!(Backend::Exe.file_name(Target::X86_64Windows, "game"), "game.exe");
    /// assert_eq!(Backend::Lib.file_name(Target::Arm64MacOs, "game"), "libgame.dylib");
    /// ```
    pub fn file_name(self, target: Target, stem: &str) -> String {
        let (prefix, suffix) = match (self, target.os()) {
            (Backend::Exe, Os::Windows) => ("", ".exe"),
            (Backend::Exe, _) => ("", ""),
            (Backend::Obj, Os::Windows) => ("", ".obj"),
            (Backend::Obj, _) => ("", ".o"),
            (Backend::Lib, Os::Windows) => ("", ".dll"),
            (Backend::Lib, Os::MacOs) => ("lib", ".dylib"),
            (Backend::Lib, _) => ("lib", ".so"),
            (Backend::C, _) => ("", ".c"),
            (Backend::Llvm, _) => ("", ".ll"),
            (Backend::Wasm, _) => ("", ".wasm"),
            (Backend::Ir, _) => ("", ".espa"),
            (Backend::Glsl, _) => ("", ".glsl"),
        };
        format!("{prefix}{stem}{suffix}")
    }

    pub(crate) fn missing(self) -> Diagnostic {
        Code::CodegenNoBackend.says(format!("backend '{self}' is not available in this build"))
    }
}

impl FromStr for Backend {
    type Err = String;

    fn from_str(name: &str) -> Result<Backend, String> {
        let all = Backend::ALL.iter().copied();
        let found = all.clone().find(|backend| backend.name() == name);
        found.ok_or_else(|| unknown_name("backend", name, all.map(Backend::name)))
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
