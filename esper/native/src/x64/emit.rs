//! Writes out x86-64 instructions once their operands have places.

use super::encode::{self as op, Alu, Cond, Encoder, Imm, Opcode, Rm, Shift, Single};
use super::inst::{Comparison, Count, Division, Inst, Src, Test};
use super::select::computed_as;
use super::{RAX, RDX, RSP, SCRATCH, X64, emit_float};
use crate::assembler::Assembler;
use crate::emit::Emitter;
use crate::isa::Instructions;
use crate::lower::{Address, Base};
use crate::machine::{Reg, VReg};
use crate::object::RelocKind;
use crate::regalloc::Place;
use crate::switch;
use esper_ir::{Features, Type};

/// A [`Src`] with its place.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Operand {
    Rm(Rm),
    Imm(i32),
}

#[inline]
fn mem(e: &Emitter, address: &Address) -> Rm {
    let index = address.index.map(|index| (e.reg(index.reg), index.shift));
    match address.base {
        Base::Reg(base) => Rm::Mem(e.reg(base), index, address.offset),
        Base::Symbol(symbol) => Rm::Symbol(RelocKind::Relative32, symbol, address.offset),
        base => Rm::Mem(RSP, index, e.stack_offset(base) + address.offset),
    }
}

#[inline]
fn value(e: &Emitter, vreg: VReg) -> Rm {
    match e.place(vreg) {
        Place::Slot(slot) => Rm::at(RSP, e.spill_offset(slot) as i32),
        _ => Rm::Reg(e.reg(vreg)),
    }
}

#[inline]
fn operand(e: &Emitter, src: &Src) -> Operand {
    match src {
        Src::Value(vreg) => Operand::Rm(value(e, *vreg)),
        Src::Mem(address) => Operand::Rm(mem(e, address)),
        Src::Imm(imm) => Operand::Imm(*imm),
    }
}

#[inline]
pub fn rm(e: &Emitter, src: &Src) -> Rm {
    match operand(e, src) {
        Operand::Rm(rm) => rm,
        Operand::Imm(_) => unreachable!("this instruction takes no immediate"),
    }
}

impl Instructions for X64 {
    type Inst = Inst;
    type Test = Test;

    #[inline]
    fn emit(e: &mut Emitter, inst: &Inst) {
        match *inst {
            Inst::Make { opcode, dst, ref src } => {
                let (dst, src) = (e.reg(dst), rm(e, src));
                Encoder(e.asm).op(opcode, dst, src);
            }
            Inst::Store { ty, ref address, ref src } => {
                let (address, src) = (mem(e, address), operand(e, src));
                let mut x = Encoder(e.asm);
                match src {
                    Operand::Imm(imm) => {
                        x.group(op::MOV_IMM.sized(ty), 0, address, Imm::of(ty, imm))
                    }
                    Operand::Rm(src) => x.store(ty, address, src.reg()),
                }
            }
            Inst::Modify { op, ty, ref address, ref src } => {
                match (mem(e, address), operand(e, src)) {
                    (address, Operand::Imm(imm)) => Encoder(e.asm).alu_imm(op, ty, address, imm),
                    (address, Operand::Rm(src)) => {
                        Encoder(e.asm).alu_into(op, ty, address, src.reg())
                    }
                }
            }
            Inst::Alu { op, ty, dst, a, ref b } => {
                let (dst, a, b) = (e.reg(dst), e.reg(a), operand(e, b));
                let mut x = Encoder(e.asm);
                match as_address(op, a, b).filter(|_| dst != a && b != Operand::Rm(dst.into())) {
                    Some(sum) => x.op(op::LEA.sized(ty), dst, sum),
                    None => x.arithmetic(Some(op), ty, dst, a, b),
                }
            }
            Inst::AndNot { ty, dst, a, ref b } => {
                let (dst, a, b) = (e.reg(dst), e.reg(a), rm(e, b));
                Encoder(e.asm).vex(op::ANDN.sized(ty), dst, a, b, Imm::NONE);
            }
            Inst::Multiply { ty, dst, a, ref b } => {
                let (dst, a, b) = (e.reg(dst), e.reg(a), operand(e, b));
                Encoder(e.asm).arithmetic(None, ty, dst, a, b);
            }
            Inst::Overflow { op, cond, ty, dst, flag, a, ref b } => {
                let (dst, a, b) = (e.reg(dst), e.reg(a), operand(e, b));
                Encoder(e.asm).arithmetic(op, ty, dst, a, b);
                if let Some(flag) = flag.map(|flag| e.reg(flag)) {
                    Encoder(e.asm).set(cond, flag);
                }
            }
            Inst::WideMultiply { op, ty, wants_flag, b, .. } => {
                let b = value(e, b);
                Encoder(e.asm).single(op, ty, b, Imm::NONE);
                if wants_flag {
                    Encoder(e.asm).set(Cond::OVERFLOW, RDX);
                }
            }
            Inst::Divide { how, ty, b, .. } => {
                let divisor = e.reg(b);
                Encoder(e.asm).divide(how, ty, divisor);
            }
            Inst::Shift { op, ty, dst, a, count } => shift(e, op, ty, e.reg(dst), e.reg(a), count),
            Inst::Single { op, ty, dst, a } => {
                let dst = in_place(e, ty, dst, a);
                Encoder(e.asm).single(op, ty, dst, Imm::NONE);
            }
            Inst::ByteSwap { ty, dst, a } => {
                let dst = in_place(e, ty, dst, a);
                Encoder(e.asm).short(Opcode::escaped(0xc8).sized(ty), dst);
            }
            Inst::Scan { opcode, ty, dst, a, if_zero } => {
                let (dst, a, mut x) = (e.reg(dst), e.reg(a), Encoder(e.asm));
                x.mov_imm(SCRATCH, if_zero.into());
                x.op(opcode.sized(ty), dst, a);
                x.cmov(Cond::EQUAL, Type::I32, dst, SCRATCH);
            }
            Inst::Set { ref test, dst } => {
                X64::emit_test(e, test);
                let (dst, mut x) = (e.reg(dst), Encoder(e.asm));
                x.set(test.cond, dst);
                x.op(Opcode::escaped(0xb6).of_byte(), dst, dst);
            }
            Inst::Select { ref test, ty, dst, a, b } => {
                X64::emit_test(e, test);
                let (dst, a, b) = (e.reg(dst), value(e, a), value(e, b));
                Encoder(e.asm).select(test.cond, ty, dst, a, b);
            }
            _ => emit_float::emit(e, inst),
        }
    }

    fn emit_test(e: &mut Emitter, test: &Test) -> u32 {
        let (ty, Operand::Rm(a), b) = (test.ty, operand(e, &test.a), operand(e, &test.b)) else {
            return test.cond.0.into();
        };
        let mut x = Encoder(e.asm);
        match (test.how, a, b) {
            (Comparison::Sub, Rm::Reg(a), Operand::Imm(0)) => x.op(op::TEST.sized(ty), a, a),
            (Comparison::And, _, Operand::Imm(imm)) => {
                // Such a mask sets the same flags from one byte.
                let ty = if (0..0x80).contains(&imm) { Type::I8 } else { ty };
                x.single(Single::Test, ty, a, Imm::of(ty, imm));
            }
            (_, _, Operand::Imm(imm)) => x.alu_imm(Alu::Cmp, ty, a, imm),
            (Comparison::Sub, _, Operand::Rm(b)) => x.alu(Alu::Cmp, ty, a.reg(), b),
            (Comparison::Sum(offset), _, Operand::Rm(b)) => {
                x.op(op::LEA.wide(), SCRATCH, Rm::at(a.reg(), offset));
                x.alu(Alu::Cmp, ty, SCRATCH, b);
            }
            (Comparison::And, _, Operand::Rm(b)) => x.op(op::TEST.sized(ty), a.reg(), b),
            (Comparison::Order, _, Operand::Rm(b)) => x.order(ty, a.reg(), b),
            (Comparison::Equality, _, Operand::Rm(b)) => {
                let spare = e.context.convention.float_scratch;
                x.mov(ty, spare, a);
                x.op_imm(op::CMPS.scalar(ty), spare, b, Imm::byte(op::EQUAL));
                x.op(op::MOVD_FROM_FLOAT, spare, SCRATCH);
                x.op(op::TEST, SCRATCH, SCRATCH);
            }
        }
        test.cond.0.into()
    }

    fn compare(asm: &mut Assembler, reg: Reg, comparison: switch::Comparison, bits: u64) -> u32 {
        Encoder(asm).alu_bits(Alu::Cmp, reg, bits);
        match comparison {
            switch::Comparison::Equal => Cond::EQUAL.0.into(),
            switch::Comparison::AtLeast => (!Cond::BELOW).0.into(),
        }
    }

    fn rebase(asm: &mut Assembler, index: Reg, value: Reg, low: u64) {
        Encoder(asm).mov(Type::I64, index, value);
        if low != 0 {
            Encoder(asm).alu_bits(Alu::Sub, index, low);
        }
    }

    fn jump_through_table(asm: &mut Assembler, index: Reg) {
        let mut x = Encoder(asm);
        // lea r11, [rip + table]
        x.bytes(&[0x4c, 0x8d, 0x1d, 0, 0, 0, 0]);
        let start = x.0.code.len();
        x.op(op::MOVSXD, index, Rm::Mem(SCRATCH, Some((index, 2)), 0));
        x.alu(Alu::Add, Type::I64, index, SCRATCH);
        x.group(Opcode::plain(0xff), 4, index, Imm::NONE);
        asm.code[start - 4] = (asm.code.len() - start) as u8;
    }
}

/// The address that is `a op b`, if there is one.
#[inline]
fn as_address(op: Alu, a: Reg, b: Operand) -> Option<Rm> {
    match (op, b) {
        (Alu::Add, Operand::Imm(imm)) => Some(Rm::at(a, imm)),
        (Alu::Sub, Operand::Imm(imm)) => Some(Rm::at(a, imm.checked_neg()?)),
        (Alu::Add, Operand::Rm(Rm::Reg(b))) => Some(Rm::Mem(a, Some((b, 0)), 0)),
        _ => None,
    }
}

/// Copies `a` to `dst`, for an instruction with one operand.
fn in_place(e: &mut Emitter, ty: Type, dst: VReg, a: VReg) -> Reg {
    let (dst, a) = (e.reg(dst), e.reg(a));
    Encoder(e.asm).mov(ty, dst, a);
    dst
}

fn shift(e: &mut Emitter, op: Shift, ty: Type, dst: Reg, a: Reg, count: Count) {
    let has_rorx = ty.bits() >= 32 && e.context.options.features.contains(Features::BMI2);
    let anywhere = if let Count::Anywhere(count) = count { e.reg(count) } else { SCRATCH };
    let mut x = Encoder(e.asm);
    match (op, count) {
        (Shift::Rol | Shift::Ror, Count::Imm(count)) if has_rorx && dst != a => {
            let count = if op == Shift::Rol { ty.bits() as u8 - count } else { count };
            x.vex(op::RORX.sized(ty), dst, Reg(0), a.into(), Imm::byte(count));
        }
        (_, Count::Imm(count)) => {
            x.mov(ty, dst, a);
            x.shift(op, ty, dst, count);
        }
        (_, Count::InCl(_)) => {
            x.mov(ty, dst, a);
            x.group(Opcode::plain(0xd3).sized(ty), op as u8, dst, Imm::NONE);
        }
        (_, Count::Anywhere(_)) => {
            let prefix = match op {
                Shift::Shl => 0x66,
                Shift::Sar => 0xf3,
                _ => 0xf2,
            };
            x.vex(op::SHIFTX.prefixed(prefix).sized(ty), dst, anywhere, a.into(), Imm::NONE);
        }
    }
}

impl Rm {
    /// For an operand that was promised a register.
    fn reg(self) -> Reg {
        match self {
            Rm::Reg(reg) => reg,
            _ => unreachable!("only one operand can be in memory"),
        }
    }
}

impl Encoder<'_> {
    /// Gets one operand into `dst`, and returns the other.
    #[inline]
    pub fn two_address(&mut self, ty: Type, dst: Reg, a: Reg, b: Rm) -> Rm {
        if b == Rm::Reg(dst) {
            return a.into();
        }
        self.mov(ty, dst, a);
        b
    }

    /// `dst = a op b`, or without an operation `a * b`.
    #[inline]
    fn arithmetic(&mut self, op: Option<Alu>, ty: Type, dst: Reg, a: Reg, b: Operand) {
        match (op, b) {
            (Some(op), Operand::Imm(imm)) => {
                self.mov(ty, dst, a);
                self.alu_imm(op, ty, dst, imm);
            }
            (None, Operand::Imm(imm)) => {
                let (opcode, imm) = match i8::try_from(imm) {
                    Ok(short) => (0x6b, Imm::byte(short as u8)),
                    Err(_) => (0x69, Imm::of(ty, imm)),
                };
                self.op_imm(Opcode::plain(opcode).sized(ty), dst, a.into(), imm);
            }
            (_, Operand::Rm(b)) => match (op, self.two_address(ty, dst, a, b)) {
                (Some(op), other) => self.alu(op, ty, dst, other),
                (None, other) => self.op(op::IMUL.sized(ty), dst, other),
            },
        }
    }

    fn alu_bits(&mut self, op: Alu, reg: Reg, bits: u64) {
        if let Ok(imm) = i32::try_from(bits as i64) {
            return self.alu_imm(op, Type::I64, reg, imm);
        }
        self.mov_imm(SCRATCH, bits);
        self.alu(op, Type::I64, reg, SCRATCH);
    }

    pub fn store(&mut self, ty: Type, address: Rm, src: Reg) {
        let opcode =
            if ty.is_float() { op::MOVS_STORE.scalar(ty) } else { op::MOV_STORE.sized(ty) };
        self.op(opcode, src, address);
    }

    pub fn zero(&mut self, reg: Reg) {
        self.alu(Alu::Xor, Type::I32, reg, reg);
    }

    fn select(&mut self, cond: Cond, ty: Type, dst: Reg, a: Rm, b: Rm) {
        let (cond, a, b) = if a == Rm::Reg(dst) { (!cond, b, a) } else { (cond, a, b) };
        self.mov(ty, dst, b);
        if ty.is_float() {
            let skip = self.skip(!cond);
            self.mov(ty, dst, a);
            self.land(skip);
        } else {
            self.cmov(cond, ty, dst, a);
        }
    }

    /// The processor's own fault would be the wrong signal, so the trapping cases are tested first.
    fn divide(&mut self, how: Division, ty: Type, divisor: Reg) {
        let (wide, mut done) = (computed_as(ty), None);
        if how.is_checked {
            self.op(op::TEST.sized(wide), divisor, divisor);
            self.trap_if(Cond::EQUAL);
        }
        if how.is_checked && how.is_signed {
            self.alu_imm(Alu::Cmp, wide, divisor, -1);
            let ordinary = self.skip(!Cond::EQUAL);
            if how.wants_remainder {
                self.zero(RDX);
                done = Some(self.skip(Cond::ALWAYS));
            } else {
                self.single(Single::Neg, ty, RAX, Imm::NONE);
                done = Some(self.skip(!Cond::OVERFLOW));
                self.trap();
            }
            self.land(ordinary);
        }
        if how.is_signed {
            // cdq or cqo
            self.short(Opcode::plain(0x99).sized(wide), RAX);
        } else {
            self.zero(RDX);
        }
        self.single(
            if how.is_signed { Single::Idiv } else { Single::Div },
            wide,
            divisor,
            Imm::NONE,
        );
        done.into_iter().for_each(|done| self.land(done));
    }
}
