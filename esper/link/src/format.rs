//! What the linker asks of an object format.

use crate::live::Live;
use crate::program::{FileId, Program};
use crate::resolve::{Resolver, unsupported};
use crate::{Input, Kind, Options, elf, macho, pe};
use esper_ir::{Code, Diagnostic, Diagnostics, Target};

pub enum Content {
    Object,
    Library,
}

/// Errors in reading do not name the file: the caller does that.
pub trait Format {
    /// What it puts before the names of C.
    fn prefix(&self) -> &'static str {
        ""
    }
    /// Another name under which the index of an archive may list the member that defines `name`.
    fn listed_as(&self, _name: &[u8]) -> Option<Vec<u8>> {
        None
    }
    /// Of a file that serves several processors, the part for this one.
    fn slice<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], Diagnostic> {
        Ok(bytes)
    }
    /// Refuses a file of another format or target.
    fn identify(&self, bytes: &[u8]) -> Result<Content, Diagnostic>;
    fn read_object<'a>(
        &self,
        into: &mut Resolver<'a>,
        file: FileId,
        bytes: &'a [u8],
    ) -> Result<(), Diagnostic>;
    fn read_library<'a>(&self, into: &mut Resolver<'a>, input: Input<'a>)
    -> Result<(), Diagnostic>;
    /// Defines those undefined names that are the linker's own in this format.
    fn provide(&self, program: &mut Program, kind: Kind);
    fn write(
        &self,
        program: &Program,
        live: &Live,
        options: &Options,
    ) -> Result<Vec<u8>, Diagnostics>;
}

pub fn of(target: Target) -> Result<&'static dyn Format, Diagnostic> {
    if let Some(machine) = elf::Machine::ALL.into_iter().find(|machine| machine.target == target) {
        return Ok(machine);
    }
    match target {
        Target::X86_64Windows => Ok(&pe::Pe),
        Target::Arm64MacOs => Ok(&macho::ARM64),
        Target::X86_64MacOs => Ok(&macho::X86_64),
        _ => Err(Code::LinkUnsupported.says(format!("there is no linker for {target}"))),
    }
}

pub fn wrong_target(what: &str, target: Target) -> Diagnostic {
    Code::LinkWrongTarget.says(format!("{what} cannot be linked for {target}"))
}

/// The error for a file that is not in the format of `target`.
pub fn other_format(bytes: &[u8], target: Target) -> Diagnostic {
    let what = match bytes {
        [0x7f, b'E', b'L', b'F', ..] => "an ELF file",
        [0xcf, 0xfa, 0xed, 0xfe, ..] | [0xca, 0xfe, 0xba, 0xbe, ..] => "a Mach-O file",
        [0xce, 0xfa, 0xed, 0xfe, ..] => "a 32-bit Mach-O file",
        [0x64, 0x86, ..] | [b'M', b'Z', ..] | [0, 0, 0xff, 0xff, ..] => "a Windows file",
        [0x64, 0xaa, ..] => "a Windows file for arm64",
        [0x4c, 0x01, ..] => "a 32-bit Windows file",
        [0, b'a', b's', b'm', ..] => "a WebAssembly module",
        [b'B', b'C', 0xc0, 0xde, ..] | [0xde, 0xc0, 0x17, 0x0b, ..] => {
            return unsupported("LLVM bitcode (-flto)");
        }
        _ => return Code::LinkBadInput.says("this is no object, archive or library"),
    };
    wrong_target(what, target)
}

pub fn executable_as_input() -> Diagnostic {
    Code::LinkBadInput.says("an executable cannot be linked into another program")
}
