//! What the runtime is made of on Linux, and what it takes from the system.

use crate::Flavor;
use crate::member::{Member, is_definition, members, rename};
use esper_ir::{CodegenOptions, Diagnostic, abi};
use esper_native::Stub;

/// Where a dynamic executable starts. A static one starts at `_start`.
pub const DYNAMIC_ENTRY: &str = "_start_dynamic";

/// The shared libraries that the runtime and emitted code may need, and what they take from each.
/// With this list, a linker needs no copy of them.
pub const SYSTEM_LIBRARIES: &[(&str, &[&str])] = &[
    (
        "libgcc_s.so.1",
        &[
            "_Unwind_ForcedUnwind",
            "_Unwind_GetIP",
            "_Unwind_GetLanguageSpecificData",
            "_Unwind_GetRegionStart",
            "_Unwind_Resume",
            "_Unwind_Resume_or_Rethrow",
            "_Unwind_SetGR",
            "_Unwind_SetIP",
        ],
    ),
    (
        "libc.so.6",
        &[
            "_IO_2_1_stdout_",
            "_IO_fflush",
            "__libc_calloc",
            "__libc_free",
            "__libc_start_main",
            "bcmp",
            "fcloseall",
            "free",
            "malloc",
            "memcmp",
            "memcpy",
            "memmove",
            "memset",
            "pthread_getspecific",
            "pthread_key_create",
            "pthread_once",
            "pthread_setspecific",
        ],
    ),
];

/// A group of members. A program links `Core`, and either `WithLibc` or `WithoutLibc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// All that does not depend on whether the program has the C library.
    Core,
    /// What stands on the C library.
    WithLibc,
    /// What stands in for the C library, such as weak `mem*` functions.
    WithoutLibc,
    /// `_start`, for a program without the C library.
    StaticStart,
    /// [`DYNAMIC_ENTRY`], for a linker that has no `crt1.o`.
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

    pub(crate) fn sources(self, flavor: Flavor) -> Vec<Source> {
        let (members, stubs): (_, &[Source]) = match self {
            Part::Core => (members![linux, clock, lock, unwind], CORE_STUBS),
            Part::WithLibc => (members![pending_thread], &[]),
            Part::WithoutLibc => (members![pending_global, memory], &[]),
            Part::StaticStart => (members![start_static], &[STATIC_START]),
            Part::DynamicStart => (members![start_dynamic], &[DYNAMIC_START]),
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

const CORE_STUBS: &[Source] = &[
    Source::Stubs("syscall", &[("esp_syscall", Stub::Syscall)]),
    Source::Stubs(
        "atomic",
        &[
            ("esp_rt_atomic_add", Stub::AtomicAdd),
            ("esp_rt_atomic_swap", Stub::AtomicSwap),
            ("esp_rt_atomic_store", Stub::AtomicStore),
        ],
    ),
    // glibc's reserved names, since a program may have its own `$fflush` or `$stdout`.
    Source::Stubs(
        "find_stdio",
        &[
            ("esp_rt_find_fflush", Stub::WeakAddress { symbol: "_IO_fflush" }),
            ("esp_rt_find_stdout", Stub::WeakAddress { symbol: "_IO_2_1_stdout_" }),
            ("esp_rt_find_fcloseall", Stub::WeakAddress { symbol: "fcloseall" }),
        ],
    ),
    Source::Stubs(
        "find_cxx",
        &[
            ("esp_rt_find_begin_catch", Stub::WeakAddress { symbol: "__cxa_begin_catch" }),
            ("esp_rt_find_end_catch", Stub::WeakAddress { symbol: "__cxa_end_catch" }),
            ("esp_rt_find_terminate", Stub::WeakAddress { symbol: "_ZSt9terminatev" }),
        ],
    ),
];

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

/// Whether start-up code, the runtime or the C library would take an exported `name` for their own.
/// The `mem*` functions do not count: whoever exports one means it to be used.
pub fn is_system_name(name: &str) -> bool {
    let is_imported = SYSTEM_LIBRARIES.iter().any(|(_, symbols)| symbols.contains(&name));
    name.starts_with('_')
        || matches!(name, "calloc" | "realloc")
        || (is_imported && !name.starts_with("mem"))
}
