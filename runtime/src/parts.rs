//! What the runtime is made of on each system.

use crate::Flavor;
use crate::member::{Member, is_definition, members, rename};
use crate::system::DYNAMIC_ENTRY;
use esper_ir::{CodegenOptions, Diagnostic, Os, abi};
use esper_native::Stub;

/// A group of members. A program links `Core`, and either `WithLibc` or `WithoutLibc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// All that does not depend on whether the program has the C library.
    Core,
    /// What stands on the C library.
    WithLibc,
    /// What stands in for the C library, such as weak `mem*` functions.
    WithoutLibc,
    /// The entry point of a program without the C library.
    StaticStart,
    /// [`DYNAMIC_ENTRY`], for a linker that has no `crt1.o`. Only Linux needs it.
    DynamicStart,
}

impl Part {
    /// What `cc` needs for a program with the C library, or `cc -nostdlib` for one without.
    pub fn for_cc(has_libc: bool) -> &'static [Part] {
        match has_libc {
            true => &[Part::Core, Part::WithLibc],
            false => &[Part::Core, Part::WithoutLibc, Part::StaticStart],
        }
    }

    pub(crate) fn sources(self, flavor: Flavor, os: Os) -> Vec<Source> {
        let (members, stubs): (_, &[Source]) = match (os, self) {
            (Os::Linux, Part::Core) => (
                members![linux, posix, clock, lock, unwind, itanium],
                &[SYSCALL, ATOMIC, FIND_STDIO, FIND_CXX],
            ),
            (Os::Linux | Os::MacOs, Part::WithLibc) => (members![pending_thread], &[]),
            (Os::Linux, Part::WithoutLibc) => (members![pending_global, memory], &[]),
            (Os::Linux, Part::StaticStart) => (members![start_static], &[STATIC_START]),
            (Os::Linux, Part::DynamicStart) => (members![start_dynamic], &[DYNAMIC_START]),
            (Os::Windows, Part::Core) => (
                members![
                    windows,
                    clock_windows,
                    lock,
                    unwind,
                    seh,
                    find_cxx_windows,
                    pending_windows
                ],
                &[ATOMIC, LINKED_CXX],
            ),
            (Os::Windows, Part::WithoutLibc) => (members![memory, mingw_main], &[]),
            (Os::Windows, Part::StaticStart) => (members![start_windows, command_line], &[]),
            (Os::MacOs, Part::Core) => (
                members![macos, posix, clock_macos, lock, unwind, itanium, find_cxx_macos],
                &[ATOMIC],
            ),
            _ => (members![], &[]),
        };
        let flavored = flavor.members().filter(|_| self == Part::Core);
        flavored.chain(members).map(Source::Ir).chain(stubs.iter().copied()).collect()
    }
}

const STATIC_START: Source =
    Source::Stubs("entry_static", &[("_start", Stub::Entry { callee: "esp_rt_start_static" })]);
const DYNAMIC_START: Source = Source::Stubs(
    "entry_dynamic",
    &[(DYNAMIC_ENTRY, Stub::Entry { callee: "esp_rt_start_dynamic" })],
);

const SYSCALL: Source = Source::Stubs("syscall", &[("esp_syscall", Stub::Syscall)]);
const ATOMIC: Source = Source::Stubs(
    "atomic",
    &[
        ("esp_rt_atomic_add", Stub::AtomicAdd),
        ("esp_rt_atomic_swap", Stub::AtomicSwap),
        ("esp_rt_atomic_store", Stub::AtomicStore),
    ],
);
/// By glibc's reserved names, since a program may have its own `$fflush` or `$stdout`.
const FIND_STDIO: Source = Source::Stubs(
    "find_stdio",
    &[
        ("esp_rt_find_fflush", Stub::WeakAddress { symbol: "_IO_fflush" }),
        ("esp_rt_find_stdout", Stub::WeakAddress { symbol: "_IO_2_1_stdout_" }),
        ("esp_rt_find_fcloseall", Stub::WeakAddress { symbol: "fcloseall" }),
    ],
);
const FIND_CXX: Source = Source::Stubs(
    "find_cxx",
    &[
        ("esp_rt_find_begin_catch", Stub::WeakAddress { symbol: "__cxa_begin_catch" }),
        ("esp_rt_find_end_catch", Stub::WeakAddress { symbol: "__cxa_end_catch" }),
        ("esp_rt_find_terminate", Stub::WeakAddress { symbol: "_ZSt9terminatev" }),
    ],
);
const LINKED_CXX: Source = Source::Stubs(
    "linked_cxx",
    &[
        ("esp_rt_linked_begin_catch", Stub::WeakAddress { symbol: "__cxa_begin_catch" }),
        ("esp_rt_linked_end_catch", Stub::WeakAddress { symbol: "__cxa_end_catch" }),
        ("esp_rt_linked_terminate", Stub::WeakAddress { symbol: "_ZSt9terminatev" }),
    ],
);

/// What one member of the archive is made from.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Ir(&'static Member),
    Stubs(&'static str, &'static [(&'static str, Stub<'static>)]),
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Source::Ir(member) => member.name,
            Source::Stubs(name, _) => name,
        }
    }

    /// The symbols that it defines, before any prefix. Parsing would cost what this is to save.
    pub fn exports(self) -> Vec<&'static str> {
        let export = |line: &'static str| {
            let declared = line.strip_prefix("func ").or(line.strip_prefix("global "))?;
            let (linkage, name) = declared.split_once('$')?;
            name.split(['(', ':']).next().filter(|_| matches!(linkage, "" | "weak " | "const "))
        };
        match self {
            Source::Ir(member) => member.text.lines().filter_map(export).collect(),
            Source::Stubs(_, stubs) => stubs.iter().map(|&(name, _)| name).collect(),
        }
    }

    pub fn compile(self, options: &CodegenOptions) -> Result<Vec<u8>, Diagnostic> {
        let prefixed = |name| abi::with_prefix(name, &options.runtime_prefix);
        match self {
            Source::Ir(member) => {
                let mut unit = member.unit(options.target)?;
                rename(&mut unit, &options.runtime_prefix, is_definition)?;
                esper_native::compile(&unit, options)
            }
            Source::Stubs(_, &[(name, Stub::Entry { callee })]) => {
                let entry = Stub::Entry { callee: &prefixed(callee) };
                esper_native::stub_object(options.target, &[(name, entry)])
            }
            Source::Stubs(_, stubs) => {
                let names: Vec<_> = stubs.iter().map(|&(name, _)| prefixed(name)).collect();
                let stubs = names.iter().zip(stubs).map(|(name, &(_, stub))| (&**name, stub));
                esper_native::stub_object(options.target, &stubs.collect::<Vec<_>>())
            }
        }
    }
}
