//! macOS on arm64 and x86-64: Mach-O objects in, executables and dylibs out.
//!
//! | Phase | Makes |
//! |---|---|
//! | `plan` | the GOT, the stubs, and what the loader must fill in; refusals |
//! | `unwind` | the entries of `__unwind_info` |
//! | `layout` | sections, segments, and each atom's address |
//! | `output` | the bytes, with `commands`, `loader`, `trie`, `symbols` and `signature` |

mod commands;
mod debug;
mod frames;
mod layout;
mod library;
mod loader;
mod object;
mod output;
mod plan;
mod relocations;
mod rules;
mod signature;
mod symbols;
mod trie;
mod unwind;

use crate::format::{Content, Format, executable_as_input, other_format, wrong_target};
use crate::live::Live;
use crate::program::{FileId, Place, Program, Visibility};
use crate::resolve::{Resolver, corrupt, unsupported};
use crate::{Input, Kind, Options};
use ::object::read::macho::{FatArch, LoadCommandData, MachHeader, MachOFatFile32};
use ::object::{LittleEndian as LE, macho};
use esper_ir::{Diagnostic, Diagnostics, Target};
use rules::Rule;

type Header = macho::MachHeader64<LE>;

const TEXT_STUB: &[u8] = b"--- !tapi-tbd";

/// What differs between processors.
pub struct Machine {
    target: Target,
    cpu: macho::CpuType,
    subtype: u32,
    /// What a text stub may call the processor.
    names: [&'static str; 2],
    page: u64,
    /// The oldest macOS that the output asks for.
    oldest_system: macho::Version,
    /// A byte that traps, for the gaps in code.
    filler: u8,
    /// A jump through a slot of the GOT, and the fields that name the slot.
    stub: (&'static [u8], &'static [(usize, Rule, i64)]),
    /// In a compact unwind encoding, the mode that leaves the function to `__eh_frame`.
    dwarf_mode: u32,
}

pub static ARM64: Machine = Machine {
    target: Target::Arm64MacOs,
    cpu: macho::CPU_TYPE_ARM64,
    subtype: 0,
    names: ["arm64", "arm64e"],
    page: 16 << 10,
    oldest_system: macho::Version(11 << 16),
    filler: 0,
    // adrp x16, slot; ldr x16, [x16, slot]; br x16
    stub: (
        &[0x10, 0, 0, 0x90, 0x10, 0x02, 0x40, 0xf9, 0, 0x02, 0x1f, 0xd6],
        &[(0, Rule::Page, 0), (4, Rule::InPage, 0)],
    ),
    dwarf_mode: 3 << 24,
};

pub static X86_64: Machine = Machine {
    target: Target::X86_64MacOs,
    cpu: macho::CPU_TYPE_X86_64,
    subtype: 3,
    names: ["x86_64"; 2],
    page: 4 << 10,
    oldest_system: macho::Version(10 << 16 | 15 << 8),
    filler: 0xcc,
    // jmp [rip + slot]
    stub: (&[0xff, 0x25, 0, 0, 0, 0], &[(2, Rule::Relative32, -4)]),
    dwarf_mode: 4 << 24,
};

impl Format for Machine {
    fn prefix(&self) -> &'static str {
        "_"
    }

    fn slice<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], Diagnostic> {
        if !bytes.starts_with(&macho::FAT_MAGIC.to_be_bytes()) {
            return Ok(bytes);
        }
        let slices = MachOFatFile32::parse(bytes).map_err(corrupt)?.arches().iter();
        let ours = slices.filter(|it| it.cputype() == self.cpu).min_by_key(|it| it.cpusubtype().0);
        let foreign = || wrong_target("a universal file for other processors", self.target);
        ours.ok_or_else(foreign)?.data(bytes).map_err(corrupt)
    }

    fn identify(&self, bytes: &[u8]) -> Result<Content, Diagnostic> {
        if bytes.starts_with(TEXT_STUB) {
            return Ok(Content::Library);
        } else if bytes.starts_with(b"{") {
            return Err(unsupported("a text stub in JSON (version 5)"));
        } else if !bytes.starts_with(&macho::MH_MAGIC_64.to_le_bytes()) {
            return Err(other_format(bytes, self.target));
        }
        let header = Header::parse(bytes, 0).map_err(corrupt)?;
        let cpu = header.cputype(LE);
        if cpu != self.cpu {
            let what = match [&ARM64, &X86_64].into_iter().find(|other| other.cpu == cpu) {
                Some(other) => format!("a file for {}", other.target),
                None => format!("a file for Mach-O processor {:#x}", cpu.0),
            };
            return Err(wrong_target(&what, self.target));
        }
        match header.filetype(LE) {
            macho::MH_OBJECT => Ok(Content::Object),
            macho::MH_DYLIB | macho::MH_DYLIB_STUB => Ok(Content::Library),
            macho::MH_EXECUTE => Err(executable_as_input()),
            other => Err(unsupported(format!("a Mach-O file of type {}", other.0))),
        }
    }

    fn read_object<'a>(
        &self,
        into: &mut Resolver<'a>,
        file: FileId,
        bytes: &'a [u8],
    ) -> Result<(), Diagnostic> {
        object::read(into, self, file, bytes)
    }

    fn read_library<'a>(
        &self,
        into: &mut Resolver<'a>,
        input: Input<'a>,
    ) -> Result<(), Diagnostic> {
        match input.bytes.starts_with(TEXT_STUB) {
            true => library::read_text_stub(into, self, input.bytes),
            false => library::read_dylib(into, self, input.bytes),
        }
    }

    fn provide(&self, program: &mut Program, kind: Kind) {
        let header: &[u8] =
            if kind == Kind::Executable { b"__mh_execute_header" } else { b"__mh_dylib_header" };
        for name in [b"___dso_handle", header] {
            if let Some(id) = program.find_undefined(name) {
                program.provide_place(id, Place::ImageStart);
            }
        }
        if kind == Kind::Executable {
            let id = program.intern(header);
            program.provide_place(id, Place::ImageStart);
            program.symbols[id].visibility = Visibility::Default;
            program.exports.push(id);
        }
    }

    fn write(
        &self,
        program: &Program,
        live: &Live,
        options: &Options,
    ) -> Result<Vec<u8>, Diagnostics> {
        let plan = plan::Plan::new(program, live, options)?;
        let unwind = unwind::Table::new(program, live)?;
        let layout = layout::Layout::new(program, live, &plan, &unwind, self)?;
        output::Linker { program, live, options, machine: self, plan, unwind, layout }.write()
    }
}

impl Machine {
    /// Refuses a file that says it is for iOS or the like.
    fn check_platform(&self, command: &LoadCommandData<LE>) -> Result<(), Diagnostic> {
        if command.cmd() == macho::LC_BUILD_VERSION {
            let version: &macho::BuildVersionCommand<LE> = command.data().map_err(corrupt)?;
            if !matches!(
                version.platform.get(LE),
                macho::PLATFORM_MACOS | macho::PLATFORM_MACCATALYST
            ) {
                return Err(wrong_target("a file for another of Apple's systems", self.target));
            }
        }
        Ok(())
    }
}
