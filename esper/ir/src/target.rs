//! The machines that esper generates code for.

use crate::{abi, unknown_name};
use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    X86_64,
    Arm64,
    Wasm32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Os {
    Linux,
    Windows,
    MacOs,
    None,
}

/// An object file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Elf,
    Coff,
    MachO,
    Wasm,
}

macro_rules! targets {
    ($($variant:ident $name:literal $arch:ident $os:ident $format:ident $triple:literal $layout:literal,)*) => {
        /// A processor and an operating system. All are little-endian.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Target { $($variant,)* }

        impl Target {
            pub const ALL: &[Target] = &[$(Target::$variant,)*];

            pub const fn name(self) -> &'static str { match self { $(Target::$variant => $name,)* } }
            pub const fn arch(self) -> Arch { match self { $(Target::$variant => Arch::$arch,)* } }
            pub const fn os(self) -> Os { match self { $(Target::$variant => Os::$os,)* } }
            pub const fn format(self) -> Format { match self { $(Target::$variant => Format::$format,)* } }
            pub const fn llvm_triple(self) -> &'static str { match self { $(Target::$variant => $triple,)* } }
            pub const fn llvm_layout(self) -> &'static str { match self { $(Target::$variant => $layout,)* } }
        }
    };
}

targets! {
    X86_64Linux "x86_64-linux" X86_64 Linux Elf "x86_64-unknown-linux-gnu"
        "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-f80:128-n8:16:32:64-S128",
    Arm64Linux "arm64-linux" Arm64 Linux Elf "aarch64-unknown-linux-gnu"
        "e-m:e-i8:8:32-i16:16:32-i64:64-i128:128-n32:64-S128",
    Wasm32 "wasm32" Wasm32 None Wasm "wasm32-unknown-unknown"
        "e-m:e-p:32:32-p10:8:8-p20:8:8-i64:64-n32:64-S128-ni:1:10:20",
    X86_64Windows "x86_64-windows" X86_64 Windows Coff "x86_64-w64-windows-gnu"
        "e-m:w-p270:32:32-p271:32:32-p272:64:64-i64:64-f80:128-n8:16:32:64-S128",
    Arm64MacOs "arm64-macos" Arm64 MacOs MachO "arm64-apple-macosx11.0.0"
        "e-m:o-i64:64-i128:128-n32:64-S128",
    X86_64MacOs "x86_64-macos" X86_64 MacOs MachO "x86_64-apple-macosx10.15.0"
        "e-m:o-p270:32:32-p271:32:32-p272:64:64-i64:64-f80:128-n8:16:32:64-S128",
}

impl Target {
    /// The machine that esper itself runs on.
    pub const HOST: Target = match (cfg!(target_arch = "aarch64"), cfg!(target_os = "macos")) {
        _ if cfg!(windows) => Target::X86_64Windows,
        (true, true) => Target::Arm64MacOs,
        (true, false) => Target::Arm64Linux,
        (false, true) => Target::X86_64MacOs,
        (false, false) => Target::X86_64Linux,
    };

    /// Bytes in a `ptr`.
    pub const fn pointer_size(self) -> u32 {
        if matches!(self.arch(), Arch::Wasm32) { 4 } else { 8 }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(name: &str) -> Result<Target, String> {
        let all = Target::ALL.iter().copied();
        let found = all.clone().find(|target| target.name() == name);
        found.ok_or_else(|| unknown_name("target", name, all.map(Target::name)))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// How much time to spend on better code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OptLevel {
    #[default]
    O0,
    O2,
}

/// What every back end is told about the code to generate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodegenOptions {
    pub target: Target,
    pub features: Features,
    /// The back end's own effort. It runs no passes: the caller does that first.
    pub opt: OptLevel,
    pub debug_info: bool,
    /// Replaces `esp_` in the names of runtime symbols; see [`abi::with_prefix`].
    pub runtime_prefix: String,
    /// Proves each register allocation, and fails with `codegen.internal` if one is wrong.
    pub check_allocation: bool,
}

impl CodegenOptions {
    /// Baseline code at `-O0`.
    pub fn new(target: Target) -> CodegenOptions {
        CodegenOptions {
            target,
            features: Features::BASELINE,
            opt: OptLevel::O0,
            debug_info: false,
            runtime_prefix: abi::PREFIX.to_owned(),
            check_allocation: false,
        }
    }
}

/// Processor capabilities beyond the target's baseline. The bits are part of the C API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Features(pub u64);

impl Features {
    pub const BASELINE: Features = Features(0);
    pub const POPCNT: Features = Features(1);
    pub const LZCNT: Features = Features(2);
    pub const BMI1: Features = Features(4);
    pub const BMI2: Features = Features(8);
    pub const SSE4_1: Features = Features(16);

    /// Each feature, with its name and the processor that has it.
    pub const TABLE: &[(Features, &str, Arch)] = &[
        (Features::POPCNT, "popcnt", Arch::X86_64),
        (Features::LZCNT, "lzcnt", Arch::X86_64),
        (Features::BMI1, "bmi1", Arch::X86_64),
        (Features::BMI2, "bmi2", Arch::X86_64),
        (Features::SSE4_1, "sse4.1", Arch::X86_64),
    ];

    /// Every feature that esper can use on `arch`.
    pub fn all_of(arch: Arch) -> Features {
        Features(Self::TABLE.iter().filter(|row| row.2 == arch).map(|row| row.0.0).sum())
    }

    pub fn contains(self, other: Features) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        Self::TABLE.iter().filter(move |row| self.contains(row.0)).map(|row| row.1)
    }
}

impl std::ops::BitOr for Features {
    type Output = Features;

    fn bitor(self, other: Features) -> Features {
        Features(self.0 | other.0)
    }
}

impl FromStr for Features {
    type Err = String;

    /// Reads names separated by commas.
    fn from_str(list: &str) -> Result<Features, String> {
        let mut names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        names.try_fold(Features::BASELINE, |features, name| {
            match Self::TABLE.iter().find(|row| row.1 == name) {
                Some(row) => Ok(features | row.0),
                None => Err(unknown_name("feature", name, Self::TABLE.iter().map(|row| row.1))),
            }
        })
    }
}

impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.names().collect::<Vec<_>>().join(","))
    }
}
