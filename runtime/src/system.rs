//! What the runtime and emitted code take from each system. With these lists, a linker needs no SDK.

use esper_ir::{Os, Target};

/// Where a dynamic executable starts on Linux.
pub const DYNAMIC_ENTRY: &str = "_start_dynamic";

/// A shared library that every installation of a system has.
#[derive(Clone, Copy, Debug)]
pub struct SystemLibrary {
    /// What a program asks the loader for.
    pub name: &'static str,
    /// Lists of what the runtime and start-up code import.
    needed: &'static [&'static str],
}

impl SystemLibrary {
    /// By their names in C.
    pub fn symbols(&self) -> impl Iterator<Item = &'static str> {
        self.needed.iter().flat_map(|list| list.split_ascii_whitespace())
    }
}

const UNWINDER: &str = "
    _Unwind_ForcedUnwind _Unwind_GetIP _Unwind_GetLanguageSpecificData _Unwind_GetRegionStart
    _Unwind_Resume _Unwind_Resume_or_Rethrow _Unwind_SetGR _Unwind_SetIP";
const HEAP: &str = "free malloc";
const MEMORY: &str = "bcmp memcmp memcpy memmove memset";
const THREADS: &str = "pthread_getspecific pthread_key_create pthread_once pthread_setspecific";
const GLIBC: &str =
    "_IO_2_1_stdout_ _IO_fflush __libc_calloc __libc_free __libc_start_main fcloseall";

const KERNEL32: &str = "
    ExitProcess FlsAlloc FlsGetValue FlsSetValue GetCommandLineW GetLastError GetModuleHandleA
    GetProcAddress GetStdHandle InitOnceExecuteOnce LocalAlloc QueryPerformanceCounter
    QueryPerformanceFrequency RaiseException ReadFile RtlUnwindEx SetUnhandledExceptionFilter
    SwitchToThread TerminateProcess VirtualAlloc VirtualFree WideCharToMultiByte WriteFile";

const LIB_SYSTEM: &str = "
    __error __stdoutp _exit calloc clock_gettime_nsec_np dlsym fflush mmap munmap poll read
    sched_yield write";
/// What clang's code calls by itself on macOS.
const APPLE_SUPPORT: &str = "__bzero __stack_chk_fail __stack_chk_guard bzero memset_pattern16";

/// The libraries that the runtime for `target` imports from.
pub fn system_libraries(target: Target) -> &'static [SystemLibrary] {
    match target.os() {
        Os::Linux => &[
            SystemLibrary { name: "libgcc_s.so.1", needed: &[UNWINDER] },
            SystemLibrary { name: "libc.so.6", needed: &[GLIBC, HEAP, MEMORY, THREADS] },
        ],
        Os::Windows => &[
            SystemLibrary { name: "kernel32.dll", needed: &[KERNEL32] },
            SystemLibrary { name: "msvcrt.dll", needed: &[HEAP] },
        ],
        Os::MacOs => &[SystemLibrary {
            name: "/usr/lib/libSystem.B.dylib",
            needed: &[LIB_SYSTEM, UNWINDER, HEAP, MEMORY, THREADS, APPLE_SUPPORT],
        }],
        Os::None => &[],
    }
}

/// Whether start-up code, the runtime or the C library would take an exported `name` for their own.
/// The `mem*` functions do not count: whoever exports one means it to be used.
pub fn is_system_name(target: Target, name: &str) -> bool {
    let mut imports = system_libraries(target).iter().flat_map(SystemLibrary::symbols);
    name.starts_with('_')
        || matches!(name, "calloc" | "realloc" | "mainCRTStartup")
        || (imports.any(|import| import == name) && !name.starts_with("mem"))
}
