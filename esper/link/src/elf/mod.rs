//! ELF for x86-64 and arm64: reading objects and shared libraries, and writing the output.
//!
//! | Phase | Makes |
//! |---|---|
//! | `plan` | the kind of image; GOT, PLT, copies, and the loader's relocations |
//! | `dynamic` | the loader's tables, but for their addresses |
//! | `layout` | sections, segments, and each atom's address |
//! | `output` | the bytes, with `relocate` and `symbols` |

mod arm64;
mod dynamic;
mod frames;
mod layout;
mod library;
mod machine;
mod object;
mod output;
mod plan;
mod provided;
mod relocate;
mod symbols;
mod x64;

pub use machine::Machine;

use crate::format::{Content, Format, executable_as_input, other_format, wrong_target};
use crate::live::Live;
use crate::program::{FileId, Program};
use crate::resolve::{Resolver, corrupt};
use crate::{Input, Kind, Options};
use ::object::read::elf::{FileHeader, SectionTable};
use ::object::{LittleEndian as LE, elf};
use esper_ir::{Diagnostic, Diagnostics};

type Header = elf::FileHeader64<LE>;

/// The largest alignment: that of a huge page.
const ALIGN_LIMIT: u64 = 2 << 20;

impl Format for Machine {
    fn write(
        &self,
        program: &Program,
        live: &Live,
        options: &Options,
    ) -> Result<Vec<u8>, Diagnostics> {
        let machine = self;
        let plan = plan::Plan::new(program, live, options.kind, machine)?;
        let dynamic = dynamic::Dynamic::new(program, live, &plan, options);
        let layout = layout::Layout::new(program, live, &plan, &dynamic, machine)?;
        output::write(&relocate::Linker { program, live, machine, plan, dynamic, layout })
    }

    fn identify(&self, bytes: &[u8]) -> Result<Content, Diagnostic> {
        let foreign = |what: &str| Err(wrong_target(what, self.target));
        match bytes {
            [0x7f, b'E', b'L', b'F', 1, ..] => return foreign("a 32-bit ELF file"),
            [0x7f, b'E', b'L', b'F', _, 2, ..] => return foreign("a big-endian ELF file"),
            [0x7f, b'E', b'L', b'F', ..] => {}
            _ => return Err(other_format(bytes, self.target)),
        }
        let header = Header::parse(bytes).map_err(corrupt)?;
        let number = header.e_machine(LE);
        if number != self.number {
            return match Machine::ALL.iter().find(|other| other.number == number) {
                Some(other) => foreign(&format!("a file for {}", other.target)),
                None => foreign(&format!("a file for ELF machine {}", number.0)),
            };
        }
        match header.e_type(LE) {
            elf::ET_REL => Ok(Content::Object),
            elf::ET_DYN => Ok(Content::Library),
            elf::ET_EXEC => Err(executable_as_input()),
            other => Err(corrupt(format!("its ELF type is {}", other.0))),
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
        library::read(into, input)
    }

    fn provide(&self, program: &mut Program, _: Kind) {
        provided::provide(program);
    }
}

fn section_table(bytes: &[u8]) -> Result<SectionTable<'_, Header>, Diagnostic> {
    Header::parse(bytes).and_then(|header| header.sections(LE, bytes)).map_err(corrupt)
}
