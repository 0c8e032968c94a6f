//! The `.eh_frame` section, which tells debuggers and unwinders how to leave each function.

use super::{
    FrameRule, Object, Owner, Reloc, RelocKind, SectionId, SectionKind, Target, push_unsigned,
};
use crate::assembler::Assembler;
use crate::machine::{Bank, Reg};
use esper_ir::{Arch, Format};
use gimli::constants::*;
use gimli::leb128;

/// Saved registers lie at multiples of this from the frame's address.
const DATA_FACTOR: i64 = -8;
const RELATIVE: u8 = DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0;

/// What a function with landing pads tells the unwinder.
#[derive(Clone, Copy)]
pub struct Handlers {
    /// A section that holds the address of the personality routine, or else the routine, whose
    /// address the linker puts in the global offset table.
    pub personality: Target,
    pub call_sites: SectionId,
}

pub struct EhFrame {
    arch: Arch,
    /// The bytes of a pointer. Not every linker of Mach-O reads short ones.
    width: u8,
    bytes: Vec<u8>,
    relocs: Vec<Reloc>,
    /// Where the common entries start, for functions without and with handlers.
    common: [Option<usize>; 2],
}

impl EhFrame {
    pub fn new(target: esper_ir::Target) -> EhFrame {
        let (arch, width) = (target.arch(), if target.format() == Format::MachO { 8 } else { 4 });
        EhFrame { arch, width, bytes: Vec::new(), relocs: Vec::new(), common: [None; 2] }
    }

    /// Describes the finished function in `asm`, which fills `section` with `size` bytes.
    pub fn add(
        &mut self,
        asm: &Assembler,
        section: SectionId,
        size: u32,
        handlers: Option<Handlers>,
    ) {
        let kind = usize::from(handlers.is_some());
        let common = self.common[kind].unwrap_or_else(|| self.add_common(handlers));
        self.common[kind] = Some(common);
        let start = self.bytes.len();
        self.word(0);
        self.word((start + 4 - common) as u32);
        self.pointer(section);
        self.number(size);
        self.bytes.push(if handlers.is_some() { self.width } else { 0 });
        handlers.into_iter().for_each(|handlers| self.pointer(handlers.call_sites));
        let mut reached = 0;
        for &(mark, rule) in &asm.frame_rules {
            let offset = asm.offset(mark);
            if offset < size {
                self.advance(offset - std::mem::replace(&mut reached, offset));
                self.rule(rule);
            }
        }
        self.end_entry(start);
    }

    pub fn finish(mut self, object: &mut Object) {
        if !self.bytes.is_empty() {
            object.bytes.append(&mut self.bytes);
            object.relocs.append(&mut self.relocs);
            object.close(SectionKind::Unwinding, Owner::Unit, 8);
        }
    }

    fn add_common(&mut self, handlers: Option<Handlers>) -> usize {
        let start = self.bytes.len();
        self.word(0);
        self.word(0);
        self.bytes.push(1);
        self.bytes.extend_from_slice(if handlers.is_some() { b"zPLR\0" } else { b"zR\0" });
        self.bytes.push(1);
        _ = leb128::write::signed(&mut self.bytes, DATA_FACTOR);
        self.bytes.push(self.return_column());
        let encoding = if self.width == 8 { DW_EH_PE_pcrel.0 } else { RELATIVE };
        if let Some(handlers) = handlers {
            self.bytes.extend_from_slice(&[7, DW_EH_PE_indirect.0 | RELATIVE]);
            match handlers.personality {
                holder @ Target::Section(_) => self.relocate(RelocKind::Relative32, holder),
                routine => self.relocate(RelocKind::GotData, routine),
            }
            self.word(0);
            self.bytes.extend_from_slice(&[encoding, encoding]);
        } else {
            self.bytes.extend_from_slice(&[1, encoding]);
        }
        if self.arch == Arch::X86_64 {
            let (rsp, column) = (gimli::X86_64::RSP.0 as u8, self.return_column());
            self.bytes.extend_from_slice(&[DW_CFA_def_cfa.0, rsp, 8, DW_CFA_offset.0 | column, 1]);
        } else {
            self.bytes.extend_from_slice(&[DW_CFA_def_cfa.0, gimli::AArch64::SP.0 as u8, 0]);
        }
        self.end_entry(start);
        start
    }

    fn end_entry(&mut self, start: usize) {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), DW_CFA_nop.0);
        let length = (self.bytes.len() - start - 4) as u32;
        self.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    fn advance(&mut self, delta: u32) {
        let (opcode, width) = match delta {
            0 => return,
            1..0x40 => (DW_CFA_advance_loc.0 | delta as u8, 0),
            0x40..0x100 => (DW_CFA_advance_loc1.0, 1),
            0x100..0x1_0000 => (DW_CFA_advance_loc2.0, 2),
            _ => (DW_CFA_advance_loc4.0, 4),
        };
        self.bytes.push(opcode);
        self.bytes.extend_from_slice(&delta.to_le_bytes()[..width]);
    }

    fn rule(&mut self, rule: FrameRule) {
        let scaled = |depth: u32| depth / DATA_FACTOR.unsigned_abs() as u32;
        match rule {
            FrameRule::Anchor(reg, depth) => self.op(DW_CFA_def_cfa.0, &[self.column(reg), depth]),
            FrameRule::Depth(depth) => self.op(DW_CFA_def_cfa_offset.0, &[depth]),
            FrameRule::Saved(reg, depth) => match self.column(reg) {
                column @ ..0x40 => self.op(DW_CFA_offset.0 | column as u8, &[scaled(depth)]),
                column => self.op(DW_CFA_offset_extended.0, &[column, scaled(depth)]),
            },
            FrameRule::Restored(reg) => match self.column(reg) {
                column @ ..0x40 => self.op(DW_CFA_restore.0 | column as u8, &[]),
                column => self.op(DW_CFA_restore_extended.0, &[column]),
            },
            FrameRule::Outermost => self.op(DW_CFA_undefined.0, &[self.return_column().into()]),
            FrameRule::Remember => self.op(DW_CFA_remember_state.0, &[]),
            FrameRule::Recall => self.op(DW_CFA_restore_state.0, &[]),
        }
    }

    /// DWARF's number for a register.
    fn column(&self, reg: Reg) -> u32 {
        let number = u32::from(reg.number());
        match (self.arch, reg.bank()) {
            (Arch::X86_64, Bank::Int) => {
                *[0, 2, 1, 3, 7, 6, 4, 5].get(reg.index()).unwrap_or(&number)
            }
            (Arch::X86_64, Bank::Float) => u32::from(gimli::X86_64::XMM0.0) + number,
            (_, Bank::Int) => number,
            (_, Bank::Float) => u32::from(gimli::AArch64::V0.0) + number,
        }
    }

    fn return_column(&self) -> u8 {
        (if self.arch == Arch::X86_64 { gimli::X86_64::RA } else { gimli::AArch64::X30 }).0 as u8
    }

    fn op(&mut self, opcode: u8, operands: &[u32]) {
        self.bytes.push(opcode);
        operands.iter().for_each(|&operand| push_unsigned(&mut self.bytes, operand));
    }

    fn word(&mut self, word: u32) {
        self.bytes.extend_from_slice(&word.to_le_bytes());
    }

    /// Writes a number as wide as a pointer.
    fn number(&mut self, number: u32) {
        self.word(number);
        if self.width == 8 {
            self.word(0);
        }
    }

    fn pointer(&mut self, section: SectionId) {
        let kind = if self.width == 8 { RelocKind::Relative64 } else { RelocKind::Relative32 };
        self.relocate(kind, Target::Section(section));
        self.number(0);
    }

    fn relocate(&mut self, kind: RelocKind, target: Target) {
        self.relocs.push(Reloc { offset: self.bytes.len() as u32, kind, target, addend: 0 });
    }
}
