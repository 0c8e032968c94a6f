//! Selects x86-64 instructions for floats.

use super::X64;
use super::encode::{self as op, Cond, Opcode};
use super::inst::{Comparison, Form, Inst, Src, Test};
use super::select::computed_as;
use crate::lower::{Address, Base, Lowering};
use crate::machine::{Bank, Constant, VReg};
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Features, Type, UnaryOp, Value, eval};

/// Tells `roundss` and `roundsd` to raise no exception for an inexact result.
const QUIETLY: u8 = 8;

fn bitwise(opcode: Opcode, dst: VReg, a: VReg, b: VReg) -> Inst {
    Inst::Float { opcode, form: Form::Bitwise, dst, a, b: Src::Value(b) }
}

impl Lowering<'_, X64> {
    pub(super) fn float_unary(&mut self, op: UnaryOp, ty: Type, dst: VReg, value: Value) {
        let src = self.reg(value);
        let last = match op {
            UnaryOp::Fneg => bitwise(op::XORPS, dst, src, self.float_bits(ty.sign_bit())),
            UnaryOp::Fabs => bitwise(op::ANDPS, dst, src, self.float_bits(ty.sign_bit() - 1)),
            UnaryOp::Fsqrt => {
                Inst::FloatUnary { opcode: op::SQRTS.scalar(ty), imm: None, dst, src }
            }
            _ if self.has(Features::SSE4_1) => {
                let modes = [UnaryOp::Fnearest, UnaryOp::Ffloor, UnaryOp::Fceil, UnaryOp::Ftrunc];
                let imm = modes.iter().position(|&mode| mode == op).map(|at| at as u8 | QUIETLY);
                let opcode = Opcode::escaped_3a(0x0a + u8::from(ty == Type::F64)).prefixed(0x66);
                Inst::FloatUnary { opcode, imm, dst, src }
            }
            _ => self.round(op, ty, dst, src),
        };
        self.push(last);
    }

    /// Rounds without SSE4.1. Adding and subtracting the first number that has no fraction rounds
    /// to nearest; a step of one then corrects the direction.
    fn round(&mut self, op: UnaryOp, ty: Type, dst: VReg, x: VReg) -> Inst {
        let whole =
            if ty == Type::F32 { 1.0 / f64::from(f32::EPSILON) } else { 1.0 / f64::EPSILON };
        let [whole, one] = [whole, 1.0].map(|number| self.float_bits(eval::from_f64(ty, number)));
        let (sign, magnitude) = (self.sign_of(ty, x), self.magnitude_of(ty, x));
        let bias = self.if_less(ty, magnitude, whole, whole);
        let biased = self.scalar(op::ADDS, Form::Commutative, ty, bias, magnitude);
        let mut rounded = self.scalar(op::SUBS, Form::Ordered, ty, biased, bias);
        if op != UnaryOp::Fnearest {
            let goal = if op == UnaryOp::Ftrunc { magnitude } else { x };
            if op != UnaryOp::Ftrunc {
                rounded = self.push_float(|dst| bitwise(op::ORPS, dst, rounded, sign));
            }
            let (step, opcode) = match op {
                UnaryOp::Fceil => (self.if_less(ty, rounded, goal, one), op::ADDS),
                _ => (self.if_less(ty, goal, rounded, one), op::SUBS),
            };
            rounded = self.scalar(opcode, Form::Ordered, ty, rounded, step);
        }
        bitwise(op::ORPS, dst, rounded, sign)
    }

    /// `value` if `a < b`, else zero.
    fn if_less(&mut self, ty: Type, a: VReg, b: VReg, value: VReg) -> VReg {
        let mask = self.scalar(op::CMPS, Form::Mask(op::LESS), ty, a, b);
        self.push_float(|dst| bitwise(op::ANDPS, dst, mask, value))
    }

    fn scalar(&mut self, opcode: Opcode, form: Form, ty: Type, a: VReg, b: VReg) -> VReg {
        self.push_float(|dst| Inst::Float {
            opcode: opcode.scalar(ty),
            form,
            dst,
            a,
            b: Src::Value(b),
        })
    }

    fn sign_of(&mut self, ty: Type, a: VReg) -> VReg {
        let mask = self.float_bits(ty.sign_bit());
        self.push_float(|dst| bitwise(op::ANDPS, dst, a, mask))
    }

    fn magnitude_of(&mut self, ty: Type, a: VReg) -> VReg {
        let mask = self.float_bits(ty.sign_bit() - 1);
        self.push_float(|dst| bitwise(op::ANDPS, dst, a, mask))
    }

    fn float_source(&mut self, value: Value) -> Src {
        match self.constant(value).map(|bits| self.float_constant(bits)) {
            Some(Constant::Pooled(pool, offset)) => {
                Src::Mem(Address::at(Base::Symbol(pool), offset))
            }
            _ => self.mem_or_value(value),
        }
    }

    fn push_float(&mut self, make: impl FnOnce(VReg) -> Inst) -> VReg {
        let dst = self.temp(Bank::Float);
        self.push(make(dst));
        dst
    }

    pub(super) fn float_binary(&mut self, op: BinaryOp, ty: Type, dst: VReg, a: Value, b: Value) {
        let (opcode, form) = match op {
            BinaryOp::Fadd => (op::ADDS, Form::Commutative),
            BinaryOp::Fmul => (op::MULS, Form::Commutative),
            BinaryOp::Fsub => (op::SUBS, Form::Ordered),
            BinaryOp::Fdiv => (op::DIVS, Form::Ordered),
            BinaryOp::Fcopysign => {
                let (a, b) = (self.reg(a), self.reg(b));
                let (magnitude, sign) = (self.magnitude_of(ty, a), self.sign_of(ty, b));
                return self.push(bitwise(op::ORPS, dst, magnitude, sign));
            }
            _ => {
                let (a, b) = (self.reg(a), self.reg(b));
                return self.push(Inst::MinMax { is_min: op == BinaryOp::Fmin, ty, dst, a, b });
            }
        };
        let (a, b) = if form == Form::Commutative { self.foldable_last(a, b) } else { (a, b) };
        let (a, b) = (self.reg(a), self.float_source(b));
        self.push(Inst::Float { opcode: opcode.scalar(ty), form, dst, a, b });
    }

    pub(super) fn compare_floats(&mut self, op: CompareOp, a: Value, b: Value) -> Test {
        let (how, cond, a, b) = match op {
            CompareOp::Feq => (Comparison::Equality, !Cond::EQUAL, a, b),
            CompareOp::Fne => (Comparison::Equality, Cond::EQUAL, a, b),
            CompareOp::Fgt => (Comparison::Order, Cond::ABOVE, a, b),
            CompareOp::Fge => (Comparison::Order, !Cond::BELOW, a, b),
            CompareOp::Flt => (Comparison::Order, Cond::ABOVE, b, a),
            _ => (Comparison::Order, !Cond::BELOW, b, a),
        };
        Test { how, ty: self.ty(a), a: Src::Value(self.reg(a)), b: self.float_source(b), cond }
    }

    pub(super) fn float_convert(&mut self, op: ConvertOp, to: Type, dst: VReg, value: Value) {
        let from = self.ty(value);
        let from_int = |width: Type, src| Inst::FloatUnary {
            opcode: op::CVTSI2S.scalar(to).sized(width),
            imm: None,
            dst,
            src,
        };
        let last = match op {
            ConvertOp::ItofS => from_int(computed_as(from), self.promoted(value, true)),
            ConvertOp::ItofU if from != Type::I64 => {
                from_int(Type::I64, self.extended(value, false))
            }
            ConvertOp::ItofU => Inst::UnsignedToFloat { ty: to, dst, src: self.reg(value) },
            ConvertOp::Fconv => Inst::FloatUnary {
                opcode: op::CVTS2S.scalar(from),
                imm: None,
                dst,
                src: self.reg(value),
            },
            ConvertOp::Bitcast => Inst::Transfer { ty: to, dst, src: self.reg(value) },
            _ => self.float_to_int(op == ConvertOp::FtoiS, to, dst, value),
        };
        self.push(last);
    }

    fn float_to_int(&mut self, is_signed: bool, to: Type, dst: VReg, value: Value) -> Inst {
        let (from, src) = (self.ty(value), self.reg(value));
        if to == Type::I64 || to == Type::I32 && is_signed {
            return Inst::FloatToInt { is_signed, from, to, dst, src };
        }
        let wide = self.push_int(|dst| Inst::FloatToInt {
            is_signed: true,
            from,
            to: Type::I64,
            dst,
            src,
        });
        let highest = to.mask() >> u32::from(is_signed);
        let capped = self.int_temp();
        let cap = self.limit(capped, wide, Cond::GREATER, highest);
        self.push(cap);
        self.limit(dst, capped, Cond::LESS, if is_signed { !highest } else { 0 })
    }

    /// Replaces `value` by `bound` where it is beyond it.
    fn limit(&mut self, dst: VReg, value: VReg, beyond: Cond, bound: u64) -> Inst {
        let (ty, bound) = (Type::I64, self.int_constant(bound));
        let (a, b) = (Src::Value(value), Src::Value(bound));
        let test = Test { how: Comparison::Sub, ty, a, b, cond: beyond };
        Inst::Select { test, ty, dst, a: bound, b: value }
    }
}
