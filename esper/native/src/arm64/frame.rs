//! Moves, calls, prologues and stubs on arm64.

use super::encode::{self as op, Access, Cond, Encoder, Mem, WIDE, ra, rd, rm, rn};
use super::select::COMPARE;
use super::{Arm64, FRAME, LINK, SCRATCH, SP, ZERO};
use crate::Stub;
use crate::assembler::Assembler;
use crate::convention::Convention;
use crate::emit::{Emitter, Frame, PAGE};
use crate::isa::Frames;
use crate::machine::{Bank, Constant, Reg};
use crate::object::{FrameRule, RelocKind};
use esper_ir::{Symbol, Type};

/// A function may leave this much of the bottom of its frame untouched when it calls.
const UNPROBED: u32 = 1024;

/// `stp`, by [`Bank`]; then what turns it into `ldp`, and the forms that change their base.
const STORE_PAIR: [u32; 2] = [0xa900_0000, 0x6d00_0000];
const LOAD: u32 = 1 << 22;
const PUSH_PAIR: u32 = 0xa980_0000;
const POP_PAIR: u32 = 0xa8c0_0000;

const LDAXR: u32 = 0xc85f_fc00;
const STLXR: u32 = 0xc800_fc00;
const STLR: u32 = 0xc89f_fc00;
const SVC: u32 = 0xd400_0001;

fn pair(word: u32, first: Reg, second: Reg, offset: i32) -> u32 {
    word | ((offset / 8) as u32 & 0x7f) << 15 | ra(second) | rn(SP) | rd(first)
}

fn has_record(frame: &Frame) -> bool {
    frame.makes_calls || frame.locals_size > 0 || !frame.saved.is_empty()
}

/// The bytes of the frame record and of the saved registers, which lie above it.
fn saved_size(frame: &Frame) -> u32 {
    (16 + 8 * frame.saved.len()).next_multiple_of(16)
}

/// Stores or loads the saved registers, two at a time where they are of one bank.
fn transfer_saved(asm: &mut Assembler, frame: &Frame, is_load: bool) {
    let mut regs = frame.saved.iter().zip((16..).step_by(8)).peekable();
    while let Some((first, offset)) = regs.next() {
        if let Some((second, _)) = regs.next_if(|(second, _)| second.bank() == first.bank()) {
            let word = STORE_PAIR[first.bank() as usize] | if is_load { LOAD } else { 0 };
            Encoder(asm).word(pair(word, first, second, offset as i32));
        } else if is_load {
            Arm64::reload(asm, first, offset);
        } else {
            Arm64::spill(asm, offset, first);
        }
    }
}

/// The registers that the prologue saves, from the lowest address up.
fn all_saved(frame: &Frame) -> impl Iterator<Item = Reg> {
    [FRAME, LINK].into_iter().chain(frame.saved.iter())
}

impl Frames for Arm64 {
    const NOP: &[u8] = &0xd503_201f_u32.to_le_bytes();

    fn copy(asm: &mut Assembler, to: Reg, from: Reg) {
        let word = match (to.bank(), from.bank()) {
            (Bank::Int, Bank::Int) => return Encoder(asm).mov(to, from),
            (Bank::Int, Bank::Float) => op::FMOV_TO_INT | WIDE,
            (Bank::Float, Bank::Int) => op::FMOV_FROM_INT | WIDE,
            (Bank::Float, Bank::Float) => op::FMOV,
        };
        Encoder(asm).word(word | op::ftype(Type::F64) | rd(to) | rn(from));
    }

    fn spill(asm: &mut Assembler, offset: u32, from: Reg) {
        Encoder(asm).access(Access::store(from.bank().widest()), from, Mem::at(SP, offset));
    }

    fn reload(asm: &mut Assembler, to: Reg, offset: u32) {
        Encoder(asm).access(Access::load(to.bank().widest()), to, Mem::at(SP, offset));
    }

    fn make(e: &mut Emitter, to: Reg, constant: Constant) {
        let is_local =
            matches!(constant, Constant::Symbol(symbol) if e.context.binds_locally(symbol));
        let mut a = Encoder(e.asm);
        match (constant, to.bank()) {
            (Constant::Bits(bits), Bank::Int) => a.mov_imm(to, bits),
            (Constant::Bits(bits), Bank::Float) => match op::float_imm(bits) {
                Some(word) => a.word(word | rd(to)),
                // Every other float is in the pool.
                None => Arm64::copy(e.asm, to, ZERO),
            },
            (Constant::Pooled(pool, offset), bank) => {
                a.access_local(Access::load(bank.widest()), to, pool, offset as i32, 8);
            }
            (Constant::Symbol(symbol), _) if is_local => a.local_address(to, symbol, 0),
            (Constant::Symbol(symbol), _) => Arm64::address_from_table(e.asm, to, symbol),
            (Constant::Slot(offset), _) => {
                a.load_address(to, Mem::at(SP, e.frame.slots_offset + offset))
            }
            (Constant::Incoming(offset), bank) => {
                let (base, start) =
                    if has_record(&e.frame) { (FRAME, saved_size(&e.frame)) } else { (SP, 0) };
                a.access(Access::load(bank.widest()), to, Mem::at(base, start + offset));
            }
        }
    }

    fn address_from_table(asm: &mut Assembler, to: Reg, symbol: Symbol) {
        let load = Access::load(Type::Ptr).unplaced() | rd(to);
        Encoder(asm).paged(to, load, [RelocKind::Got, RelocKind::InGotPage], symbol, 0);
    }

    fn prologue(asm: &mut Assembler, frame: &Frame) {
        if !has_record(frame) {
            return;
        }
        let depth = saved_size(frame);
        let mut rules =
            all_saved(frame).zip(0..).map(|(reg, at)| FrameRule::Saved(reg, depth - 8 * at));
        Encoder(asm).word(pair(PUSH_PAIR, FRAME, LINK, -(depth as i32)));
        asm.describe(FrameRule::Depth(depth));
        rules.by_ref().take(2).for_each(|rule| asm.describe(rule));
        Encoder(asm).arithmetic(op::ADD, FRAME, SP, 0);
        transfer_saved(asm, frame, false);
        asm.describe(FrameRule::Anchor(FRAME, depth));
        rules.for_each(|rule| asm.describe(rule));

        let size = frame.locals_size.next_multiple_of(16);
        let (pages, rest) = (size / PAGE * PAGE, size % PAGE);
        if pages > 0 {
            Encoder(asm).arithmetic(op::SUB, SCRATCH, SP, pages.into());
            let again = asm.label();
            asm.bind(again);
            lower_stack(asm, PAGE);
            Encoder(asm)
                .word(COMPARE | WIDE | op::extended(Type::I64, false) | rn(SP) | rm(SCRATCH));
            asm.jump((!Cond::EQ).jump(), again);
        }
        if rest > 0 {
            lower_stack(asm, rest);
        }
    }

    fn epilogue(asm: &mut Assembler, frame: &Frame) {
        if has_record(frame) {
            if frame.locals_size > 0 {
                Encoder(asm).arithmetic(op::ADD, SP, FRAME, 0);
            }
            transfer_saved(asm, frame, true);
            Encoder(asm).word(pair(POP_PAIR, FRAME, LINK, saved_size(frame) as i32));
            asm.describe(FrameRule::Anchor(SP, 0));
            all_saved(frame).for_each(|reg| asm.describe(FrameRule::Restored(reg)));
        }
        Encoder(asm).word(op::RET);
    }

    fn call(asm: &mut Assembler, convention: &Convention, callee: Option<Symbol>) {
        match callee {
            Some(symbol) => call_symbol(asm, symbol),
            None => Encoder(asm).word(op::BLR | rn(convention.callee)),
        }
    }

    fn trap(asm: &mut Assembler) {
        Encoder(asm).word(op::UDF);
    }

    fn stub(asm: &mut Assembler, _: &Convention, stub: &Stub, symbol: Symbol) {
        let (mut a, [x0, x1, old, new, status]) = (Encoder(asm), Reg::run(Reg(0)));
        match stub {
            Stub::Entry { .. } => {
                a.0.describe(FrameRule::Outermost);
                a.mov(FRAME, ZERO);
                a.mov(x1, x0);
                a.arithmetic(op::ADD, x0, SP, 0);
                call_symbol(asm, symbol);
                return Arm64::trap(asm);
            }
            Stub::Syscall => {
                a.mov(Reg(8), x0);
                (0..6).for_each(|number| a.mov(Reg(number), Reg(number + 1)));
                a.word(SVC);
            }
            Stub::AtomicAdd | Stub::AtomicSwap => {
                let kept = if let Stub::AtomicAdd = stub { old } else { ZERO };
                let again = a.0.label();
                a.0.bind(again);
                a.word(LDAXR | rd(old) | rn(x0));
                a.word(op::ADD | WIDE | rd(new) | rn(kept) | rm(x1));
                a.word(STLXR | rd(new) | rn(x0) | rm(status));
                a.0.jump(op::CBZ | op::NOT_ZERO | rd(status), again);
                a.mov(x0, old);
            }
            Stub::AtomicStore => a.word(STLR | rd(x1) | rn(x0)),
            Stub::WeakAddress { .. } => Arm64::address_from_table(asm, x0, symbol),
        }
        Encoder(asm).word(op::RET);
    }
}

fn call_symbol(asm: &mut Assembler, symbol: Symbol) {
    asm.relocate(RelocKind::Call, symbol, 0);
    Encoder(asm).word(op::BL);
}

/// Lowers the stack pointer by at most a page.
fn lower_stack(asm: &mut Assembler, bytes: u32) {
    Encoder(asm).arithmetic(op::SUB, SP, SP, bytes.into());
    if bytes > UNPROBED {
        Arm64::spill(asm, 0, ZERO);
    }
}
