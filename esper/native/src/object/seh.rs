//! The tables of Windows' unwinder: a function's range for `.pdata`, and for `.xdata` what its
//! prologue does and which handler it has.

use super::{FrameRule, Object, Owner, RelocKind, SectionId, SectionKind, Target, call_sites};
use crate::assembler::Assembler;
use crate::machine::Bank;
use esper_ir::Symbol;
use smallvec::SmallVec;

const VERSION: u8 = 1;
/// `UNW_FLAG_EHANDLER` and `UNW_FLAG_UHANDLER`: it is asked in both phases.
const HAS_HANDLER: u8 = 3 << 3;

const PUSH_NONVOL: u8 = 0;
const ALLOC_LARGE: u8 = 1;
const ALLOC_SMALL: u8 = 2;
const SAVE_XMM128: u8 = 8;
const SAVE_XMM128_FAR: u8 = 9;

/// The slots of unwind codes, last to first. The table lists the last instruction first.
type Slots = SmallVec<[u16; 64]>;

pub fn add(
    object: &mut Object,
    function: Symbol,
    asm: &Assembler,
    section: SectionId,
    size: u32,
    personality: Option<Symbol>,
) {
    let slots = describe_prologue(asm);
    // The unwinder takes a function without an entry for one without a frame.
    let Some(&last) = slots.last() else { return };
    let flags = if personality.is_some() { HAS_HANDLER } else { 0 };
    let [prologue_size, _] = last.to_le_bytes();
    object.bytes.extend_from_slice(&[VERSION | flags, prologue_size, slots.len() as u8, 0]);
    slots.iter().rev().for_each(|slot| object.bytes.extend_from_slice(&slot.to_le_bytes()));
    if slots.len() % 2 == 1 {
        object.bytes.extend_from_slice(&[0; 2]);
    }
    if let Some(personality) = personality {
        push_address(object, Target::Symbol(personality), 0);
        call_sites::append(object, asm, size);
    }
    let description = object.close(SectionKind::CallSites, Owner::Serves(function), 4);

    for (section, offset) in [(section, 0), (section, size), (description, 0)] {
        push_address(object, Target::Section(section), offset);
    }
    object.close(SectionKind::Unwinding, Owner::Serves(function), 4);
}

fn push_address(object: &mut Object, target: Target, offset: u32) {
    object.relocate(RelocKind::InImage, target, offset.into());
    object.bytes.extend_from_slice(&[0; 4]);
}

fn describe_prologue(asm: &Assembler) -> Slots {
    let (mut slots, mut depth) = (Slots::new(), 8);
    for &(mark, rule) in &asm.frame_rules {
        // No prologue is as long as 200 bytes.
        let code = |op: u8, info: u8| u16::from_le_bytes([asm.offset(mark) as u8, op | info << 4]);
        match rule {
            FrameRule::Depth(deeper) => match deeper - std::mem::replace(&mut depth, deeper) {
                size @ ..=128 => slots.push(code(ALLOC_SMALL, (size / 8 - 1) as u8)),
                size => {
                    push_number(&mut slots, size, 8, [0, 1].map(|form| code(ALLOC_LARGE, form)))
                }
            },
            // So the 8 bytes just before were a push.
            FrameRule::Saved(reg, _) if reg.bank() == Bank::Int => {
                slots.pop();
                slots.push(code(PUSH_NONVOL, reg.number()));
            }
            FrameRule::Saved(reg, below) => {
                let codes = [SAVE_XMM128, SAVE_XMM128_FAR].map(|op| code(op, reg.number()));
                push_number(&mut slots, depth - below, 16, codes);
            }
            // An epilogue begins, which the unwinder recognises by itself.
            _ => break,
        }
    }
    slots
}

/// Adds the code that takes `number` in units of `scale` if that fits one slot, else the other.
fn push_number(slots: &mut Slots, number: u32, scale: u32, [short, long]: [u16; 2]) {
    match u16::try_from(number / scale) {
        Ok(scaled) => slots.extend([scaled, short]),
        Err(_) => slots.extend([(number >> 16) as u16, number as u16, long]),
    }
}
