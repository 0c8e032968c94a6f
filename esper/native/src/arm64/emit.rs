//! Writes out arm64 instructions once their operands have registers.

use super::encode::{self as op, Access, Cond, Encoder, Mem, Shift, WIDE, rd, rm, rn};
use super::inst::{Inst, Test, Word};
use super::select::COMPARE;
use super::{Arm64, SCRATCH, SP, ZERO};
use crate::assembler::Assembler;
use crate::emit::Emitter;
use crate::isa::Instructions;
use crate::lower::{Address, Base, Extension};
use crate::machine::Reg;
use crate::switch::Comparison;
use esper_ir::Type;

#[inline]
fn filled(e: &Emitter, word: &Word) -> u32 {
    let fields = word.sources.iter().zip([5, 16, 10]);
    fields.fold(word.bits, |bits, (source, at)| {
        bits | source.expand().map_or(0, |vreg| rd(e.reg(vreg)) << at)
    })
}

fn mem(e: &Emitter, address: &Address) -> Mem {
    let index = address.index.map(|index| {
        let ty = if index.extension == Extension::None { Type::I64 } else { Type::I32 };
        (
            e.reg(index.reg),
            op::extension(ty, index.extension == Extension::Signed32),
            index.shift.into(),
        )
    });
    let base = if let Base::Reg(base) = address.base { e.reg(base) } else { SP };
    Mem { base, index, offset: e.stack_offset(address.base) + address.offset }
}

fn transfer(e: &mut Emitter, access: Access, reg: Reg, address: &Address) {
    let Base::Symbol(symbol) = address.base else {
        let mem = mem(e, address);
        return Encoder(e.asm).access(access, reg, mem);
    };
    let decls = e.context.decls;
    // The pool is not among the declarations, and holds whole words.
    let global = decls.symbols().get(symbol).and_then(|decl| decl.global());
    let align = global.map_or(8, |global| decls.types.align_of(global.ty));
    Encoder(e.asm).access_local(access, reg, symbol, address.offset, align);
}

fn put(e: &mut Emitter, word: &Word, rest: u32) {
    let word = filled(e, word) | rest;
    Encoder(e.asm).word(word);
}

impl Instructions for Arm64 {
    type Inst = Inst;
    type Test = Test;

    #[inline]
    fn emit(e: &mut Emitter, inst: &Inst) {
        match *inst {
            Inst::Compute { ref word, dst } => put(e, word, rd(e.reg(dst))),
            Inst::Conditional { ref test, ref word, dst } => {
                put(e, &test.word, 0);
                put(e, word, test.cond.field() | rd(e.reg(dst)));
            }
            Inst::Overflow { ref word, cond, dst, flag } => {
                put(e, word, rd(e.reg(dst)));
                if let Some(flag) = flag {
                    let set = Word::new(op::CSINC | rn(ZERO) | rm(ZERO));
                    put(e, &set, (!cond).field() | rd(e.reg(flag)));
                }
            }
            Inst::Load { access, dst, ref address } => transfer(e, access, e.reg(dst), address),
            Inst::Store { access, ref address, src } => {
                transfer(e, access, src.map_or(ZERO, |src| e.reg(src)), address);
            }
            Inst::LoadAddress {
                dst,
                address: Address { base: Base::Symbol(symbol), offset, .. },
            } => {
                let dst = e.reg(dst);
                Encoder(e.asm).local_address(dst, symbol, offset);
            }
            Inst::LoadAddress { dst, ref address } => {
                let (dst, mem) = (e.reg(dst), mem(e, address));
                Encoder(e.asm).load_address(dst, mem);
            }
            Inst::CheckDivision { ty, dividend, divisor } => {
                let (dividend, divisor) = (dividend.map(|vreg| e.reg(vreg)), e.reg(divisor));
                check_division(Encoder(e.asm), ty, dividend, divisor);
            }
        }
    }

    fn emit_test(e: &mut Emitter, test: &Test) -> u32 {
        if let Some(jump) = test.shortcut {
            return jump | test.word.sources[0].expand().map_or(0, |vreg| rd(e.reg(vreg)));
        }
        put(e, &test.word, 0);
        test.cond.jump()
    }

    fn compare(asm: &mut Assembler, reg: Reg, comparison: Comparison, bits: u64) -> u32 {
        Encoder(asm).arithmetic(COMPARE, ZERO, reg, bits as i64);
        match comparison {
            Comparison::Equal => Cond::EQ.jump(),
            Comparison::AtLeast => Cond::HS.jump(),
        }
    }

    fn rebase(asm: &mut Assembler, index: Reg, value: Reg, low: u64) {
        Encoder(asm).arithmetic(op::SUB, index, value, low as i64);
    }

    fn jump_through_table(asm: &mut Assembler, index: Reg) {
        let mut a = Encoder(asm);
        // The table is four instructions on.
        a.word(op::ADR | 4 << 5 | rd(SCRATCH));
        let entry = Some((index, op::extension(Type::I64, false), 2));
        a.access(
            Access::load_signed(Type::I32, Type::I64),
            index,
            Mem { base: SCRATCH, index: entry, offset: 0 },
        );
        a.word(op::ADD | WIDE | rd(SCRATCH) | rn(SCRATCH) | rm(index));
        a.word(op::BR | rn(SCRATCH));
    }
}

fn check_division(mut a: Encoder, ty: Type, dividend: Option<Reg>, divisor: Reg) {
    let if_zero = op::CBZ | op::sf(ty) | rd(divisor);
    if let Some(dividend) = dividend {
        let compare = COMPARE | op::sf(ty);
        a.skip(if_zero, 4);
        a.word(op::arithmetic_imm(compare, -1).expect("1 is an immediate") | rn(divisor));
        a.skip((!Cond::EQ).jump(), 3);
        // Only the lowest number overflows when it is negated at the top of a register.
        a.word(compare | Shift::Lsl.by(32u32.saturating_sub(ty.bits())) | rn(ZERO) | rm(dividend));
        a.skip((!Cond::VS).jump(), 1);
    } else {
        a.skip(if_zero | op::NOT_ZERO, 1);
    }
    a.word(op::UDF);
}
