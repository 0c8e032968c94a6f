//! The encoder, read back by an independent disassembler.

use super::encode::{self as op, Alu, Encoder, Imm, Rm};
use crate::assembler::Assembler;
use crate::machine::Reg;
use esper_ir::Type;
use iced_x86::{Decoder, Instruction, Mnemonic, OpKind, Register};

fn decoded(write: impl FnOnce(&mut Encoder)) -> Instruction {
    let mut asm = Assembler::default();
    write(&mut Encoder(&mut asm));
    let inst = Decoder::new(64, &asm.code, 0).decode();
    assert_eq!(inst.len(), asm.code.len(), "{:02x?}", asm.code);
    inst
}

fn regs() -> impl Iterator<Item = Reg> {
    (0..16).map(Reg)
}

fn named(reg: Reg, ty: Type) -> Register {
    let first = match ty {
        // `ah` to `bh` come between `bl` and `spl`.
        Type::I8 if reg.0 >= 4 => Register::AH,
        Type::I8 => Register::AL,
        Type::I16 => Register::AX,
        Type::I32 => Register::EAX,
        _ => Register::RAX,
    };
    first + u32::from(reg.0)
}

#[test]
fn every_pair_of_registers_at_every_width() {
    for (ty, a) in Type::INTS.into_iter().flat_map(|ty| regs().map(move |a| (ty, a))) {
        for b in regs() {
            let inst = decoded(|x| x.alu(Alu::Sub, ty, a, b));
            let read = (inst.mnemonic(), inst.op0_register(), inst.op1_register());
            assert_eq!(read, (Mnemonic::Sub, named(a, ty), named(b, ty)));
        }
    }
}

#[test]
fn every_base_index_and_size_of_offset() {
    let indices = regs().filter(|&reg| reg != super::RSP).map(|reg| Some((reg, reg.0 % 4)));
    for index in indices.chain([None]) {
        for (base, offset) in
            regs().flat_map(|base| [0, 127, -128, 128, i32::MIN].map(|o| (base, o)))
        {
            let inst =
                decoded(|x| x.alu_imm(Alu::Cmp, Type::I16, Rm::Mem(base, index, offset), -300));
            assert_eq!(inst.memory_base(), named(base, Type::Ptr));
            assert_eq!(
                inst.memory_index(),
                index.map_or(Register::None, |i| named(i.0, Type::Ptr))
            );
            assert_eq!(inst.memory_index_scale(), 1 << index.map_or(0, |i| i.1));
            assert_eq!(inst.memory_displacement64() as i64, i64::from(offset));
            assert_eq!(inst.immediate16() as i16, -300);
        }
    }
}

#[test]
fn three_registers_behind_a_vex_prefix() {
    for (a, b, c) in regs().flat_map(|a| regs().map(move |b| (a, b, Reg((a.0 + 3 * b.0) % 16)))) {
        let inst = decoded(|x| x.vex(op::ANDN.wide(), a, b, c.into(), Imm::NONE));
        assert_eq!(inst.mnemonic(), Mnemonic::Andn);
        assert_eq!(
            [0, 1, 2].map(|at| inst.op_register(at)),
            [a, b, c].map(|r| named(r, Type::I64))
        );
    }
}

#[test]
fn a_constant_takes_the_shortest_move_that_keeps_it() {
    let cases = [(0x8000_0000, 5), (u64::MAX, 7), (0xffff_ffff_7fff_ffff, 10), (1 << 32, 10)];
    for (bits, length) in cases {
        let inst = decoded(|x| x.mov_imm(super::RCX, bits));
        let is_short = inst.op1_kind() == OpKind::Immediate32;
        assert_eq!((inst.immediate(1), inst.len(), is_short), (bits, length, length == 5));
    }
}
