//! The x86-64 instructions that selection makes, and what each asks of the register allocator.
//!
//! They have three addresses. Where the processor has two, `a` is first copied to `dst`, so `b` is
//! read late unless the two can be exchanged.

use super::encode::{Alu, Cond, Opcode, Shift, Single};
use super::{RAX, RCX, RDX};
use crate::isa::Operands;
use crate::lower::Address;
use crate::machine::{Body, RegSet, Role, VReg};
use esper_ir::Type;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Src {
    /// In a register or a spill slot.
    Value(VReg),
    Mem(Address),
    /// Only where an instruction has a form for it.
    Imm(i32),
}

#[derive(Clone, Copy)]
pub enum Count {
    Imm(u8),
    InCl(VReg),
    /// With BMI2.
    Anywhere(VReg),
}

#[derive(Clone, Copy)]
pub enum Comparison {
    /// `a - b`. Memory is compared with an immediate only.
    Sub,
    /// Like `Sub`, on 64 bits and with this added to `a`.
    Sum(i32),
    /// `a & b`
    And,
    /// For floats: above means greater, and a NaN is below.
    Order,
    /// For floats: not zero means equal.
    Equality,
}

#[derive(Clone, Copy)]
pub struct Test {
    pub how: Comparison,
    pub ty: Type,
    /// With an immediate here, nothing is compared: the instruction before has set the flags.
    pub a: Src,
    pub b: Src,
    pub cond: Cond,
}

#[derive(Clone, Copy)]
pub struct Division {
    pub is_signed: bool,
    pub wants_remainder: bool,
    /// Whether the divisor may be 0 or -1.
    pub is_checked: bool,
}

#[derive(Clone, Copy)]
pub enum Inst {
    /// Writes all of `dst` from `src`: a load, an extension, a count of bits.
    Make {
        opcode: Opcode,
        dst: VReg,
        src: Src,
    },
    Store {
        ty: Type,
        address: Address,
        src: Src,
    },
    /// An operation on memory in place.
    Modify {
        op: Alu,
        ty: Type,
        address: Address,
        src: Src,
    },
    Alu {
        op: Alu,
        ty: Type,
        dst: VReg,
        a: VReg,
        b: Src,
    },
    /// `dst = !a & b`
    AndNot {
        ty: Type,
        dst: VReg,
        a: VReg,
        b: Src,
    },
    Multiply {
        ty: Type,
        dst: VReg,
        a: VReg,
        b: Src,
    },
    /// `flag` is 1 if `cond` holds afterwards. Without an operation, a signed product.
    Overflow {
        op: Option<Alu>,
        cond: Cond,
        ty: Type,
        dst: VReg,
        flag: Option<VReg>,
        a: VReg,
        b: Src,
    },
    /// A product in two registers; `high` is the overflow flag instead if `wants_flag`.
    WideMultiply {
        op: Single,
        ty: Type,
        wants_flag: bool,
        low: VReg,
        high: VReg,
        a: VReg,
        b: VReg,
    },
    /// Narrow operands are extended to 32 bits.
    Divide {
        how: Division,
        ty: Type,
        dst: VReg,
        a: VReg,
        b: VReg,
    },
    Shift {
        op: Shift,
        ty: Type,
        dst: VReg,
        a: VReg,
        count: Count,
    },
    Single {
        op: Single,
        ty: Type,
        dst: VReg,
        a: VReg,
    },
    ByteSwap {
        ty: Type,
        dst: VReg,
        a: VReg,
    },
    /// `bsf` or `bsr`, with a result for zero.
    Scan {
        opcode: Opcode,
        ty: Type,
        dst: VReg,
        a: VReg,
        if_zero: u8,
    },
    Set {
        test: Test,
        dst: VReg,
    },
    Select {
        test: Test,
        ty: Type,
        dst: VReg,
        a: VReg,
        b: VReg,
    },

    /// An operation on the low lane, with one on all lanes taking registers only.
    Float {
        opcode: Opcode,
        form: Form,
        dst: VReg,
        a: VReg,
        b: Src,
    },
    /// Writes the low lane of `dst`.
    FloatUnary {
        opcode: Opcode,
        imm: Option<u8>,
        dst: VReg,
        src: VReg,
    },
    MinMax {
        is_min: bool,
        ty: Type,
        dst: VReg,
        a: VReg,
        b: VReg,
    },
    /// Copies bits from one bank to the other.
    Transfer {
        ty: Type,
        dst: VReg,
        src: VReg,
    },
    UnsignedToFloat {
        ty: Type,
        dst: VReg,
        src: VReg,
    },
    /// Saturates. Unsigned only for 64 bits.
    FloatToInt {
        is_signed: bool,
        from: Type,
        to: Type,
        dst: VReg,
        src: VReg,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Ordered,
    Commutative,
    /// Commutative and on all lanes, so it must not read memory.
    Bitwise,
    /// A comparison with this predicate, which makes a mask.
    Mask(u8),
}

impl Src {
    #[inline]
    fn add_operands(&self, body: &mut Body, role: Role) {
        match self {
            Src::Value(vreg) => body.reg_or_slot(*vreg, role),
            Src::Mem(address) => address.add_operands(body, role),
            Src::Imm(_) => {}
        }
    }

    /// As something that cannot be memory.
    fn add_as_reg(&self, body: &mut Body) {
        if let Src::Value(vreg) = *self {
            body.read(vreg);
        }
    }
}

impl Operands for Test {
    fn add_operands(&self, body: &mut Body) {
        match self.b {
            Src::Imm(_) => self.a.add_operands(body, Role::Read),
            _ => self.a.add_as_reg(body),
        }
        self.b.add_operands(body, Role::Read);
    }
}

#[inline]
fn two_address(body: &mut Body, commutes: bool, dst: VReg, a: VReg, b: &Src) {
    body.read(a);
    let is_exchangeable = commutes && matches!(b, Src::Value(_));
    b.add_operands(body, if is_exchangeable { Role::Read } else { Role::ReadLate });
    body.write(dst);
}

impl Operands for Inst {
    #[inline]
    fn add_operands(&self, body: &mut Body) {
        match *self {
            Inst::Make { dst, ref src, .. } => {
                src.add_operands(body, Role::Read);
                body.write(dst);
            }
            Inst::Store { ref address, ref src, .. }
            | Inst::Modify { ref address, ref src, .. } => {
                address.add_operands(body, Role::Read);
                src.add_as_reg(body);
            }
            Inst::Alu { op, dst, a, ref b, .. } => two_address(body, op != Alu::Sub, dst, a, b),
            Inst::Multiply { dst, a, ref b, .. } | Inst::AndNot { dst, a, ref b, .. } => {
                two_address(body, true, dst, a, b);
            }
            Inst::Overflow { op, dst, flag, a, ref b, .. } => {
                two_address(body, op != Some(Alu::Sub), dst, a, b);
                flag.into_iter().for_each(|flag| body.write(flag));
            }
            Inst::WideMultiply { low, high, a, b, .. } => {
                body.fixed(a, Role::Read, RAX);
                body.reg_or_slot(b, Role::Read);
                body.fixed(low, Role::Write, RAX);
                body.fixed(high, Role::Write, RDX);
            }
            Inst::Divide { how, dst, a, b, .. } => {
                body.fixed(a, Role::Read, RAX);
                body.read(b);
                body.fixed(dst, Role::Write, if how.wants_remainder { RDX } else { RAX });
                body.clobber(RegSet::of(&[RAX, RDX]));
            }
            Inst::Shift { dst, a, count, .. } => {
                body.read(a);
                match count {
                    Count::Imm(_) => {}
                    Count::InCl(count) => body.fixed(count, Role::Read, RCX),
                    Count::Anywhere(count) => body.read(count),
                }
                body.write(dst);
            }
            Inst::Single { dst, a: src, .. }
            | Inst::ByteSwap { dst, a: src, .. }
            | Inst::Scan { dst, a: src, .. }
            | Inst::FloatUnary { dst, src, .. }
            | Inst::Transfer { dst, src, .. }
            | Inst::UnsignedToFloat { dst, src, .. }
            | Inst::FloatToInt { dst, src, .. } => {
                body.read(src);
                body.write(dst);
            }
            Inst::Set { ref test, dst } => {
                test.add_operands(body);
                body.write(dst);
            }
            Inst::Select { ref test, dst, a, b, .. } => {
                body.reg_or_slot(b, Role::Read);
                body.reg_or_slot(a, Role::Read);
                test.add_operands(body);
                body.write(dst);
            }
            Inst::Float { form: Form::Bitwise, dst, a, b: Src::Value(b), .. }
            | Inst::MinMax { dst, a, b, .. } => {
                body.read(a);
                body.read(b);
                body.write(dst);
            }
            Inst::Float { form, dst, a, ref b, .. } => {
                two_address(body, form == Form::Commutative, dst, a, b);
            }
        }
    }
}
