//! Moves, calls, prologues and stubs on x86-64.

use super::encode::{self as op, Alu, Cond, Encoder, Imm, Opcode, Rm};
use super::{R8, R9, R10, RAX, RBP, RCX, RDI, RDX, RSI, RSP, SCRATCH, X64};
use crate::Stub;
use crate::assembler::Assembler;
use crate::convention::Convention;
use crate::emit::{Emitter, Frame, PAGE};
use crate::isa::Frames;
use crate::machine::{Bank, Constant, Reg};
use crate::object::{FrameRule, RelocKind};
use esper_ir::{Symbol, Type};

const PUSH: Opcode = Opcode::plain(0x50);
const POP: Opcode = Opcode::plain(0x58);
const RET: u8 = 0xc3;

/// The bytes of the return address and the saved integer registers.
fn pushed_size(frame: &Frame) -> u32 {
    8 + 8 * (frame.saved & Bank::Int.regs()).len()
}

/// The bytes of those, and of the vector registers that are saved whole below them.
fn saved_size(frame: &Frame) -> u32 {
    match (frame.saved & Bank::Float.regs()).len() {
        0 => pushed_size(frame),
        vectors => pushed_size(frame).next_multiple_of(16) + 16 * vectors,
    }
}

/// Each saved vector register, and how far below the caller's stack pointer it lies.
fn saved_vectors(frame: &Frame) -> impl Iterator<Item = (Reg, u32)> {
    let (vectors, lowest) = (frame.saved & Bank::Float.regs(), saved_size(frame));
    vectors.iter().zip(0..).map(move |(reg, index)| (reg, lowest - 16 * index))
}

/// The bytes from the stack pointer up to the caller's. Calls and saved vectors need them to be a
/// multiple of 16.
fn frame_size(frame: &Frame) -> u32 {
    let is_aligned = frame.makes_calls || !(frame.saved & Bank::Float.regs()).is_empty();
    (saved_size(frame) + frame.locals_size).next_multiple_of(if is_aligned { 16 } else { 8 })
}

impl Frames for X64 {
    const NOP: &[u8] = &[0x90];

    fn copy(asm: &mut Assembler, to: Reg, from: Reg) {
        if to.bank() == from.bank() {
            Encoder(asm).mov(to.bank().widest(), to, from);
        } else {
            Encoder(asm).transfer(to.bank().widest(), to, from);
        }
    }

    fn spill(asm: &mut Assembler, offset: u32, from: Reg) {
        Encoder(asm).store(from.bank().widest(), Rm::at(RSP, offset as i32), from);
    }

    fn reload(asm: &mut Assembler, to: Reg, offset: u32) {
        Encoder(asm).mov(to.bank().widest(), to, Rm::at(RSP, offset as i32));
    }

    fn make(e: &mut Emitter, to: Reg, constant: Constant) {
        let is_local =
            matches!(constant, Constant::Symbol(symbol) if e.context.binds_locally(symbol));
        let mut x = Encoder(e.asm);
        match (constant, to.bank()) {
            (Constant::Bits(0), Bank::Int) => x.zero(to),
            (Constant::Bits(bits), Bank::Int) => x.mov_imm(to, bits),
            // Every other float is in the pool.
            (Constant::Bits(_), Bank::Float) => x.op(op::XORPS, to, to),
            (Constant::Pooled(pool, offset), bank) => {
                x.mov(bank.widest(), to, Rm::Symbol(RelocKind::Relative32, pool, offset as i32));
            }
            (Constant::Symbol(symbol), _) if is_local => {
                x.op(op::LEA.wide(), to, Rm::Symbol(RelocKind::Relative32, symbol, 0));
            }
            (Constant::Symbol(symbol), _) => X64::address_from_table(e.asm, to, symbol),
            (Constant::Slot(offset), _) => {
                x.op(op::LEA.wide(), to, Rm::at(RSP, (e.frame.slots_offset + offset) as i32));
            }
            (Constant::Incoming(offset), _) => {
                X64::reload(e.asm, to, frame_size(&e.frame) + offset)
            }
        }
    }

    fn address_from_table(asm: &mut Assembler, to: Reg, symbol: Symbol) {
        Encoder(asm).mov(Type::Ptr, to, Rm::Symbol(RelocKind::Got, symbol, 0));
    }

    fn prologue(asm: &mut Assembler, frame: &Frame) {
        let mut depth = 8;
        for reg in (frame.saved & Bank::Int.regs()).iter() {
            Encoder(asm).short(PUSH, reg);
            depth += 8;
            asm.describe(FrameRule::Depth(depth));
            asm.describe(FrameRule::Saved(reg, depth));
        }
        let size = frame_size(frame);
        let pages = (size - depth) / PAGE * PAGE;
        if pages > 0 && frame.is_rigid {
            probe_ahead(asm, pages);
        } else if pages > 0 {
            depth += pages;
            probe(asm, pages, depth);
        }
        if size > depth {
            Encoder(asm).alu_imm(Alu::Sub, Type::I64, RSP, (size - depth) as i32);
            asm.describe(FrameRule::Depth(size));
        }
        for (reg, depth) in saved_vectors(frame) {
            Encoder(asm).op(op::MOVAPS_STORE, reg, Rm::at(RSP, (size - depth) as i32));
            asm.describe(FrameRule::Saved(reg, depth));
        }
    }

    fn epilogue(asm: &mut Assembler, frame: &Frame) {
        let (size, mut depth) = (frame_size(frame), pushed_size(frame));
        for (reg, depth) in saved_vectors(frame) {
            Encoder(asm).op(op::MOVAPS, reg, Rm::at(RSP, (size - depth) as i32));
        }
        if size > depth {
            Encoder(asm).alu_imm(Alu::Add, Type::I64, RSP, (size - depth) as i32);
            asm.describe(FrameRule::Depth(depth));
        }
        for reg in (0..16).rev().map(Reg).filter(|&reg| frame.saved.has(reg)) {
            Encoder(asm).short(POP, reg);
            depth -= 8;
            asm.describe(FrameRule::Depth(depth));
        }
        asm.code.push(RET);
    }

    fn call(asm: &mut Assembler, convention: &Convention, callee: Option<Symbol>) {
        match callee {
            Some(symbol) => call_symbol(asm, symbol),
            None => Encoder(asm).group(Opcode::plain(0xff), 2, convention.callee, Imm::NONE),
        }
    }

    fn trap(asm: &mut Assembler) {
        Encoder(asm).trap();
    }

    fn stub(asm: &mut Assembler, convention: &Convention, stub: &Stub, symbol: Symbol) {
        let arguments = convention.arguments[Bank::Int as usize];
        let (mut x, cell, value) = (Encoder(asm), Rm::at(arguments[0], 0), arguments[1]);
        match stub {
            Stub::Entry { .. } => {
                x.0.describe(FrameRule::Outermost);
                x.zero(RBP);
                x.mov(Type::Ptr, RDI, RSP);
                x.mov(Type::Ptr, RSI, RDX);
                x.alu_imm(Alu::And, Type::I64, RSP, -16);
                call_symbol(asm, symbol);
                return X64::trap(asm);
            }
            Stub::Syscall => {
                for (to, from) in
                    [(RAX, RDI), (RDI, RSI), (RSI, RDX), (RDX, RCX), (R10, R8), (R8, R9)]
                {
                    x.mov(Type::I64, to, from);
                }
                x.mov(Type::I64, R9, Rm::at(RSP, 8));
                x.bytes(&[0x0f, 0x05]);
            }
            Stub::AtomicAdd | Stub::AtomicSwap => {
                let (lock_xadd, xchg) = (Opcode::escaped(0xc1).prefixed(0xf0), Opcode::plain(0x87));
                x.mov(Type::I64, RAX, value);
                x.op(if let Stub::AtomicAdd = stub { lock_xadd } else { xchg }.wide(), RAX, cell);
            }
            Stub::AtomicStore => x.store(Type::I64, cell, value),
            Stub::WeakAddress { .. } => X64::address_from_table(asm, RAX, symbol),
        }
        asm.code.push(RET);
    }
}

fn call_symbol(asm: &mut Assembler, symbol: Symbol) {
    asm.code.push(0xe8);
    asm.relocate(RelocKind::Call, symbol, -4);
    asm.code.extend_from_slice(&[0; 4]);
}

/// Lowers the stack pointer by whole pages, touching each, until the frame is `depth` deep.
fn probe(asm: &mut Assembler, pages: u32, depth: u32) {
    Encoder(asm).op(op::LEA.wide(), SCRATCH, Rm::at(RSP, -(pages as i32)));
    asm.describe(FrameRule::Anchor(SCRATCH, depth));
    let again = asm.label();
    asm.bind(again);
    let mut x = Encoder(asm);
    x.alu_imm(Alu::Sub, Type::I64, RSP, PAGE as i32);
    x.alu_imm(Alu::Or, Type::I32, Rm::at(RSP, 0), 0);
    x.alu(Alu::Cmp, Type::I64, RSP, SCRATCH);
    asm.jump((!Cond::EQUAL).0.into(), again);
    asm.describe(FrameRule::Anchor(RSP, depth));
}

/// Touches whole pages below the stack pointer, from the top down, without moving it.
fn probe_ahead(asm: &mut Assembler, pages: u32) {
    Encoder(asm).zero(SCRATCH);
    let again = asm.label();
    asm.bind(again);
    let mut x = Encoder(asm);
    x.alu_imm(Alu::Sub, Type::I64, SCRATCH, PAGE as i32);
    x.op(op::TEST, RAX, Rm::Mem(RSP, Some((SCRATCH, 0)), 0));
    x.alu_imm(Alu::Cmp, Type::I64, SCRATCH, -(pages as i32));
    asm.jump((!Cond::EQUAL).0.into(), again);
}
