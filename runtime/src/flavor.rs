//! The flavours, and the members that make each.

use crate::member::{Member, members};
use esper_ir::{Arch, Target, unknown_name};
use std::{fmt, str::FromStr};

/// What supplies `esp_rt_alloc`, `esp_rt_free` and `esp_rt_abort`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Flavor {
    /// Our own allocator, with statistics and tracing.
    #[default]
    Traced,
    /// `malloc` and `free`.
    Libc,
    /// One arena, static or the host's.
    Freestanding,
    /// A bump allocator over fresh pages.
    Wasm,
    /// The program defines those symbols. It has statistics and tracing too.
    None,
}

impl Flavor {
    pub const ALL: &[Flavor] =
        &[Flavor::Traced, Flavor::Libc, Flavor::Freestanding, Flavor::Wasm, Flavor::None];

    /// `wasm` on WebAssembly, and `traced` elsewhere.
    pub fn default_for(target: Target) -> Flavor {
        if target.arch() == Arch::Wasm32 { Flavor::Wasm } else { Flavor::default() }
    }

    pub const fn name(self) -> &'static str {
        ["traced", "libc", "freestanding", "wasm", "none"][self as usize]
    }

    /// Whether `esp_alloc_stats` counts and `esp_enable_trace` traces. They link in any flavour.
    pub const fn keeps_stats(self) -> bool {
        matches!(self, Flavor::Traced | Flavor::None)
    }

    /// The members of this flavour that are the same on every target.
    pub(crate) fn members(self) -> impl Iterator<Item = &'static Member> {
        let allocator = match self {
            Flavor::Traced => members![heap, abort],
            Flavor::Libc => members![malloc, abort],
            Flavor::Freestanding => members![bump, arena, abort],
            Flavor::Wasm => members![bump, pages, abort],
            Flavor::None => members![],
        };
        let halloc = if self.keeps_stats() { members![counted] } else { members![plain] };
        let shared = members![
            marker, allocate, stats, trace, report, format, trap, reverse, print, write, process,
            exception
        ];
        [allocator, halloc, shared].into_iter().flatten()
    }
}

impl FromStr for Flavor {
    type Err = String;

    fn from_str(name: &str) -> Result<Flavor, String> {
        let all = Flavor::ALL.iter().copied();
        let found = all.clone().find(|flavor| flavor.name() == name);
        found.ok_or_else(|| unknown_name("runtime flavour", name, all.map(Flavor::name)))
    }
}

impl fmt::Display for Flavor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
