//! The runtime as machine code.

use crate::Flavor;
use crate::member::{Member, check_prefix, is_definition, members, rename};
use ar_archive_writer::{ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember};
use esper_ir::{Code, CodegenOptions, Diagnostic, OptLevel, Os, Target, abi};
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
}

/// `libesper_rt.a`, for linking with `cc`. The freestanding flavour is for programs without the C
/// library, and the others for programs with it.
pub fn archive(target: Target, flavor: Flavor, prefix: &str) -> Result<Vec<u8>, Diagnostic> {
    archive_of(Part::for_cc(flavor != Flavor::Freestanding), target, flavor, prefix)
}

/// An archive of these parts.
pub fn archive_of(
    parts: &[Part],
    target: Target,
    flavor: Flavor,
    prefix: &str,
) -> Result<Vec<u8>, Diagnostic> {
    check_prefix(prefix)?;
    if target.os() != Os::Linux {
        let message = format!("there is no runtime archive for {target}");
        return Err(Code::CodegenNoBackend.says(message));
    }
    let options = CodegenOptions {
        opt: OptLevel::O2,
        runtime_prefix: prefix.to_owned(),
        ..CodegenOptions::new(target)
    };
    let mut archive = Archive { options, members: Vec::new() };
    parts.iter().try_for_each(|&part| archive.add_part(part, flavor))?;
    archive.finish()
}

struct Archive {
    options: CodegenOptions,
    members: Vec<NewArchiveMember<'static>>,
}

impl Archive {
    fn add_part(&mut self, part: Part, flavor: Flavor) -> Result<(), Diagnostic> {
        let find = |symbol| Stub::WeakAddress { symbol };
        match part {
            Part::Core => {
                self.add_ir(flavor.members().chain(members![linux, clock, lock, unwind]))?;
                self.add_stubs("syscall", &[("esp_syscall", Stub::Syscall)])?;
                let atomics = [
                    ("esp_rt_atomic_add", Stub::AtomicAdd),
                    ("esp_rt_atomic_swap", Stub::AtomicSwap),
                    ("esp_rt_atomic_store", Stub::AtomicStore),
                ];
                self.add_stubs("atomic", &atomics)?;
                // glibc's reserved names, since a program may have its own `$fflush` or `$stdout`.
                let stdio = [
                    ("esp_rt_find_fflush", find("_IO_fflush")),
                    ("esp_rt_find_stdout", find("_IO_2_1_stdout_")),
                    ("esp_rt_find_fcloseall", find("fcloseall")),
                ];
                self.add_stubs("find_stdio", &stdio)?;
                let cxx = [
                    ("esp_rt_find_begin_catch", find("__cxa_begin_catch")),
                    ("esp_rt_find_end_catch", find("__cxa_end_catch")),
                    ("esp_rt_find_terminate", find("_ZSt9terminatev")),
                ];
                self.add_stubs("find_cxx", &cxx)
            }
            Part::WithLibc => self.add_ir(members![pending_thread]),
            Part::WithoutLibc => self.add_ir(members![pending_global, memory]),
            Part::StaticStart => {
                self.add_ir(members![start_static])?;
                self.add_entry("_start", "esp_rt_start_static")
            }
            Part::DynamicStart => {
                self.add_ir(members![start_dynamic])?;
                self.add_entry(DYNAMIC_ENTRY, "esp_rt_start_dynamic")
            }
        }
    }

    fn add_ir<'a>(
        &mut self,
        members: impl IntoIterator<Item = &'a Member>,
    ) -> Result<(), Diagnostic> {
        for member in members {
            let mut unit = member.unit(self.options.target)?;
            rename(&mut unit, &self.options.runtime_prefix, is_definition)?;
            self.add(member.name, esper_native::compile(&unit, &self.options)?);
        }
        Ok(())
    }

    fn add_entry(&mut self, name: &str, callee: &str) -> Result<(), Diagnostic> {
        let callee = abi::with_prefix(callee, &self.options.runtime_prefix);
        self.add_stubs(&format!("entry{name}"), &[(name, Stub::Entry { callee: &callee })])
    }

    fn add_stubs(&mut self, name: &str, stubs: &[(&str, Stub)]) -> Result<(), Diagnostic> {
        let prefix = &self.options.runtime_prefix;
        let names: Vec<_> = stubs.iter().map(|(name, _)| abi::with_prefix(name, prefix)).collect();
        let stubs: Vec<_> = names.iter().zip(stubs).map(|(name, row)| (&**name, row.1)).collect();
        self.add(name, esper_native::stub_object(self.options.target, &stubs)?);
        Ok(())
    }

    fn add(&mut self, name: &str, object: Vec<u8>) {
        let name = format!("rt_{name}.o");
        self.members.push(NewArchiveMember::new(object, &DEFAULT_OBJECT_READER, name));
    }

    fn finish(self) -> Result<Vec<u8>, Diagnostic> {
        let mut out = std::io::Cursor::new(Vec::new());
        let (members, kind) = (&self.members, ArchiveKind::Gnu);
        ar_archive_writer::write_archive_to_stream(&mut out, members, kind, false, None)
            .map_err(|error| Code::CodegenInternal.says(format!("the runtime: {error}")))?;
        Ok(out.into_inner())
    }
}
