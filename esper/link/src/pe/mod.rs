//! Windows on x86-64, as Microsoft's "PE Format" defines it: COFF objects in, PE images out.
//!
//! | Phase | Makes |
//! |---|---|
//! | `plan` | the imports and their thunks, the exports, and the base relocations; refusals |
//! | `layout` | sections, and each atom's address |
//! | `output` | the bytes, with `tables` and `headers` |

mod directives;
mod headers;
mod layout;
mod library;
mod object;
mod output;
mod plan;
mod provided;
mod rules;
mod tables;

use crate::bytes::at;
use crate::format::{Content, Format, other_format, wrong_target};
use crate::live::Live;
use crate::program::{FileId, Program};
use crate::resolve::{Resolver, corrupt};
use crate::{Input, Kind, Options};
use ::object::pe;
use esper_ir::{Diagnostic, Diagnostics, Target};

/// Before a name, it makes the name of a pointer to it.
const POINTER_PREFIX: &[u8] = b"__imp_";

pub struct Pe;

fn check_machine(machine: pe::Machine) -> Result<(), Diagnostic> {
    if machine != pe::IMAGE_FILE_MACHINE_AMD64 {
        let what = format!("a file for Windows machine {:#x}", machine.0);
        return Err(wrong_target(&what, Target::X86_64Windows));
    }
    Ok(())
}

impl Format for Pe {
    /// An import library lists a variable only by its pointer.
    fn listed_as(&self, name: &[u8]) -> Option<Vec<u8>> {
        Some([POINTER_PREFIX, name].concat())
    }

    fn identify(&self, bytes: &[u8]) -> Result<Content, Diagnostic> {
        match bytes {
            [0x64, 0x86, ..] => Ok(Content::Object),
            [b'M', b'Z', ..] => Ok(Content::Library),
            [0, 0, 0xff, 0xff, ..] => {
                let machine = at(bytes, 6).ok_or_else(|| corrupt("its header is cut short"))?;
                check_machine(pe::Machine(u16::from_le_bytes(machine))).map(|()| Content::Object)
            }
            _ => Err(other_format(bytes, Target::X86_64Windows)),
        }
    }

    fn read_object<'a>(
        &self,
        into: &mut Resolver<'a>,
        file: FileId,
        bytes: &'a [u8],
    ) -> Result<(), Diagnostic> {
        match bytes {
            [0, 0, 0xff, 0xff, 0, 0, ..] => library::read_short_import(into, file, bytes),
            [0, 0, ..] => object::read::<pe::AnonObjectHeaderBigobj>(into, file, bytes),
            _ if library::is_long_import(bytes) => library::read_long_import(into, file, bytes),
            _ => object::read::<pe::ImageFileHeader>(into, file, bytes),
        }
    }

    fn read_library<'a>(
        &self,
        into: &mut Resolver<'a>,
        input: Input<'a>,
    ) -> Result<(), Diagnostic> {
        library::read_dll(into, input)
    }

    fn provide(&self, program: &mut Program, kind: Kind) {
        provided::provide(program, kind);
    }

    fn write(
        &self,
        program: &Program,
        live: &Live,
        options: &Options,
    ) -> Result<Vec<u8>, Diagnostics> {
        let plan = plan::Plan::new(program, live, options)?;
        let layout = layout::Layout::new(program, live, &plan, options.kind)?;
        output::Linker { program, live, options, plan, layout }.write()
    }
}
