//! The encoder, read back by an independent disassembler.

use super::encode::{self as op, Access, Encoder, Mem, WIDE};
use crate::assembler::Assembler;
use crate::machine::Reg;
use esper_ir::Type;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Opcode, Operand};

fn decoded(write: impl FnOnce(&mut Encoder)) -> Vec<Instruction> {
    let mut asm = Assembler::default();
    write(&mut Encoder(&mut asm));
    let decode = |word| InstDecoder::default().decode(&mut U8Reader::new(word)).unwrap();
    asm.code.chunks(4).map(decode).collect()
}

fn text(write: impl FnOnce(&mut Encoder)) -> String {
    decoded(write).iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

/// Every rotated run of ones, repeated.
fn patterns() -> impl Iterator<Item = u64> {
    [2, 4, 8, 16, 32, 64].into_iter().flat_map(|period: u32| {
        let repeat = u64::MAX / (u64::MAX >> (64 - period));
        (1..period).flat_map(move |ones| {
            (0..period).map(move |by| (((1 << ones) - 1) * repeat).rotate_right(by))
        })
    })
}

fn mask_of(inst: &Instruction) -> u64 {
    match inst.operands[2] {
        Operand::Imm64(bits) => bits,
        Operand::Immediate(bits) => bits.into(),
        other => panic!("{other:?} is no mask"),
    }
}

#[test]
fn exactly_the_logical_immediates_are_encoded() {
    let all: std::collections::BTreeSet<u64> = patterns().collect();
    assert_eq!(all.len(), 5334);
    for bits in patterns().flat_map(|bits| [bits, bits ^ 1 << 40, bits ^ 2]) {
        let word = op::logical_imm(op::EOR | WIDE, bits);
        assert_eq!(word.is_some(), all.contains(&bits), "{bits:#x}");
        if let Some(word) = word {
            assert_eq!(mask_of(&decoded(|a| a.word(word))[0]), bits);
        }
    }
}

#[test]
fn the_moves_for_a_constant_add_up_to_it() {
    let halves = [0, 0xffff, 0x1234, 0x8000];
    let mixed =
        (0..256).map(|pick| (0..4).map(|at| halves[pick >> (2 * at) & 3] << (16 * at)).sum());
    for bits in mixed.chain(patterns()) {
        let made = decoded(|a| a.mov_imm(Reg(3), bits)).iter().fold(0, |old: u64, inst| {
            let new = match (inst.opcode, inst.operands[1]) {
                (Opcode::MOVZ, Operand::ImmShift(half, at)) => u64::from(half) << at,
                (Opcode::MOVN, Operand::ImmShift(half, at)) => !(u64::from(half) << at),
                (Opcode::MOVK, Operand::ImmShift(half, at)) => {
                    old & !(0xffff << at) | u64::from(half) << at
                }
                _ => mask_of(inst),
            };
            if inst.to_string().contains("w3") { new & 0xffff_ffff } else { new }
        });
        assert_eq!(made, bits);
    }
}

#[test]
fn a_float_immediate_is_the_number_itself() {
    for number in [1.0f64, -2.0, 0.125, 31.0, -0.1875] {
        for bits in [number.to_bits(), (number as f32).to_bits().into()] {
            let inst = decoded(|a| a.word(op::float_imm(bits).unwrap()))[0];
            assert_eq!(inst.operands[1], Operand::ImmediateDouble(number));
        }
    }
    for number in [0.0f64, -0.0, 0.0625, 32.0, 1.03125, f64::INFINITY] {
        assert_eq!(op::float_imm(number.to_bits()), None);
        assert_eq!(op::float_imm((number as f32).to_bits().into()), None);
    }
}

#[test]
fn an_access_reaches_any_address() {
    let index = |shift| Some((Reg(2), op::extension(Type::I32, true), shift));
    let cases = [
        (None, 32760, "ldr x0, [sp, #0x7ff8]"),
        (None, -256, "ldur x0, [sp, #-0x100]"),
        (None, 257, "add x17, sp, #0x101; ldr x0, [x17]"),
        (None, 32768, "add x17, sp, #0x8, lsl #12; ldr x0, [x17]"),
        (index(3), 0, "ldr x0, [sp, w2, sxtw #3]"),
        (index(2), 8, "add x17, sp, w2, sxtw #2; ldr x0, [x17, #0x8]"),
        (index(3), -300, "sub x17, sp, #0x12c; ldr x0, [x17, w2, sxtw #3]"),
    ];
    for (index, offset, expected) in cases {
        let mem = Mem { base: super::SP, index, offset };
        assert_eq!(text(|a| a.access(Access::load(Type::I64), Reg(0), mem)), expected);
    }
}
