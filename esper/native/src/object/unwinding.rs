//! What unwinders are told about each function, in the form that the target has for it.

use super::eh_frame::{EhFrame, Handlers};
use super::{Object, Owner, SectionId, SectionKind, Target, call_sites, seh};
use crate::assembler::Assembler;
use crate::machine::Reg;
use esper_ir::{Format, Symbol};

/// What one instruction changes. The frame's address is the stack pointer before the call.
#[derive(Clone, Copy)]
pub enum FrameRule {
    /// The frame's address is this far above this register.
    Anchor(Reg, u32),
    /// It is now this far above the same register.
    Depth(u32),
    /// The caller's value is this far below the frame's address.
    Saved(Reg, u32),
    /// The caller's value is back in its register.
    Restored(Reg),
    /// There is no caller.
    Outermost,
    /// These two go around an epilogue, as other code may follow it.
    Remember,
    Recall,
}

pub struct Unwinding {
    format: Format,
    eh_frame: EhFrame,
}

impl Unwinding {
    pub fn new(target: esper_ir::Target) -> Unwinding {
        Unwinding { format: target.format(), eh_frame: EhFrame::new(target) }
    }

    /// Describes the finished `function` in `asm`, which fills `section` with `size` bytes. It has a
    /// `personality` if it has landing pads.
    pub fn add(
        &mut self,
        object: &mut Object,
        function: Symbol,
        asm: &Assembler,
        section: SectionId,
        size: u32,
        personality: Option<Symbol>,
    ) {
        if self.format == Format::Coff {
            return seh::add(object, function, asm, section, size, personality);
        }
        let handlers = personality.map(|routine| {
            let personality = match self.format {
                Format::Elf => Target::Section(object.pointer_to(routine)),
                _ => Target::Symbol(routine),
            };
            // Only the function's unwind entry keeps this section.
            call_sites::append(object, asm, size);
            let call_sites = object.close(SectionKind::CallSites, Owner::Serves(function), 1);
            Handlers { personality, call_sites }
        });
        self.eh_frame.add(asm, section, size, handlers);
    }

    pub fn finish(self, object: &mut Object) {
        self.eh_frame.finish(object);
    }
}
