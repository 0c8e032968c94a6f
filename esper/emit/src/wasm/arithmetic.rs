//! The computing operations. Each takes its operands from the stack and leaves its result there.

use super::code::{Code, is_narrow, sized};
use esper_ir::BinaryOp::{self, *};
use esper_ir::Type::{self, I32, I64};
use esper_ir::{CompareOp, ConvertOp, OverflowOp, UnaryOp, eval};
use wasm_encoder::Instruction::*;

const LOW_HALF: u64 = 0xffff_ffff;

impl Code {
    pub fn unary(&mut self, ty: Type, op: UnaryOp) -> &mut Code {
        match op {
            UnaryOp::Neg => self.with(ty, Mul, u64::MAX).sign_extend(ty),
            UnaryOp::Not => self.with(ty, Xor, u64::MAX),
            UnaryOp::Clz if is_narrow(ty) => {
                self.zero_extend(ty).put(I32Clz).with(ty, Sub, (32 - ty.bits()).into())
            }
            UnaryOp::Ctz if is_narrow(ty) => self.with(ty, Or, 1 << ty.bits()).put(I32Ctz),
            UnaryOp::Clz => self.put(sized(ty, [I32Clz, I64Clz])),
            UnaryOp::Ctz => self.put(sized(ty, [I32Ctz, I64Ctz])),
            UnaryOp::Popcnt => self.zero_extend(ty).put(sized(ty, [I32Popcnt, I64Popcnt])),
            UnaryOp::Bswap => self.reverse(ty, 8),
            UnaryOp::Bitrev => self.reverse(ty, 1),
            UnaryOp::Fneg => self.put(sized(ty, [F32Neg, F64Neg])),
            UnaryOp::Fabs => self.put(sized(ty, [F32Abs, F64Abs])),
            UnaryOp::Fsqrt => self.put(sized(ty, [F32Sqrt, F64Sqrt])),
            UnaryOp::Ffloor => self.put(sized(ty, [F32Floor, F64Floor])),
            UnaryOp::Fceil => self.put(sized(ty, [F32Ceil, F64Ceil])),
            UnaryOp::Ftrunc => self.put(sized(ty, [F32Trunc, F64Trunc])),
            UnaryOp::Fnearest => self.put(sized(ty, [F32Nearest, F64Nearest])),
        }
    }

    /// Reverses the order of the groups of `group` bits, by exchanging ever larger neighbours.
    fn reverse(&mut self, ty: Type, group: u32) -> &mut Code {
        let x = self.scratch(ty, 0);
        for distance in (group.ilog2()..ty.bits().ilog2()).map(|log| 1 << log) {
            let mask = (u64::MAX / ((1 << distance) + 1)) & ty.mask();
            self.put(LocalTee(x)).with(ty, And, mask).with(ty, Shl, distance);
            self.get(x).with(ty, ShrU, distance).with(ty, And, mask).binary(ty, Or);
        }
        self.sign_extend(ty)
    }

    /// Prepares the left operand of `op`, before the right one is pushed.
    pub fn left_operand(&mut self, ty: Type, op: BinaryOp) -> &mut Code {
        match op {
            DivU | RemU | ShrU => self.zero_extend(ty),
            // Copies of a narrow integer side by side rotate as it does.
            Rotl | Rotr if is_narrow(ty) => {
                self.zero_extend(ty).with(ty, Mul, LOW_HALF / ty.mask())
            }
            _ => self,
        }
    }

    /// `op`, where a division is known to be safe.
    pub fn operate(&mut self, ty: Type, op: BinaryOp) -> &mut Code {
        match op {
            MulhS | MulhU => self.save_operands(ty).high_product(ty, op == MulhS),
            And | Or | Xor => self.binary(ty, op),
            DivU | RemU => self.zero_extend(ty).binary(ty, op).sign_extend(ty),
            Shl | ShrS | ShrU if is_narrow(ty) => {
                self.with(ty, And, (ty.bits() - 1).into()).binary(ty, op).sign_extend(ty)
            }
            _ => self.binary(ty, op).sign_extend(ty),
        }
    }

    /// Leaves the operands as they are. The instructions' own traps are not `unreachable`.
    pub fn check_division(&mut self, ty: Type, op: BinaryOp) -> &mut Code {
        let (a, b) = (self.scratch(ty, 0), self.scratch(ty, 1));
        self.save_operands(ty).get(b).is_zero(ty);
        if op == DivS {
            self.get(a).constant(ty, ty.sign_bit()).compare(ty, CompareOp::Eq);
            self.get(b).constant(ty, ty.mask()).compare(ty, CompareOp::Eq).put(I32And).put(I32Or);
        }
        self.trap_if().get(a).get(b)
    }

    /// Pops two operands into the first two scratch locals.
    fn save_operands(&mut self, ty: Type) -> &mut Code {
        let (a, b) = (self.scratch(ty, 0), self.scratch(ty, 1));
        self.set(b).set(a)
    }

    /// Of the saved operands.
    fn high_product(&mut self, ty: Type, is_signed: bool) -> &mut Code {
        let (a, b) = (self.scratch(ty, 0), self.scratch(ty, 1));
        if ty != I64 {
            let widen = if is_signed { ConvertOp::Sext } else { ConvertOp::Zext };
            self.get(a).convert(widen, ty, I64).get(b).convert(widen, ty, I64).put(I64Mul);
            return self.with(I64, ShrU, ty.bits().into()).convert(ConvertOp::Trunc, I64, ty);
        }
        let (low, high, middle) = ((And, LOW_HALF), (ShrU, 32), self.scratch(I64, 2));
        let product = |code: &mut Code, left: (BinaryOp, u64), right: (BinaryOp, u64)| {
            code.get(a).with(I64, left.0, left.1).get(b).with(I64, right.0, right.1).put(I64Mul);
        };
        product(self, low, low);
        self.with(I64, ShrU, 32);
        product(self, high, low);
        self.put(I64Add).put(LocalTee(middle)).with(I64, And, LOW_HALF);
        product(self, low, high);
        self.put(I64Add).with(I64, ShrU, 32).get(middle).with(I64, ShrU, 32).put(I64Add);
        product(self, high, high);
        self.put(I64Add);
        if is_signed {
            for (factor, other) in [(a, b), (b, a)] {
                self.get(factor).with(I64, ShrS, 63).get(other).put(I64And).put(I64Sub);
            }
        }
        self
    }

    /// Leaves the wrapped result, and above it the flag if `with_flag`.
    pub fn overflow(&mut self, ty: Type, op: OverflowOp, with_flag: bool) -> &mut Code {
        let (a, b) = (self.scratch(ty, 0), self.scratch(ty, 1));
        let wrapped = |code: &mut Code| _ = code.get(a).get(b).operate(ty, op.wrapping());
        wrapped(self.save_operands(ty));
        if !with_flag {
            return self;
        }
        match op {
            OverflowOp::SubU => return self.get(a).get(b).compare(ty, CompareOp::LtU),
            OverflowOp::MulU => return self.high_product(ty, false).is_zero(ty).put(I32Eqz),
            _ => wrapped(self),
        }
        match op {
            OverflowOp::AddU => self.get(a).compare(ty, CompareOp::LtU),
            OverflowOp::MulS => {
                self.with(ty, ShrS, (ty.bits() - 1).into());
                self.high_product(ty, true).compare(ty, CompareOp::Ne)
            }
            // The result lies on the wrong side of `a` for the sign of `b`.
            _ => {
                let wrong_side =
                    if op == OverflowOp::AddS { CompareOp::LtS } else { CompareOp::GtS };
                self.get(a).compare(ty, wrong_side);
                self.get(b).raw(ty, 0).compare(ty, CompareOp::LtS).put(I32Ne)
            }
        }
    }

    pub fn convert(&mut self, op: ConvertOp, from: Type, to: Type) -> &mut Code {
        use ConvertOp::*;
        let forms = match op {
            Sext if to == I64 => return self.put(I64ExtendI32S),
            Sext => return self,
            Zext | Ptoi if to == I64 => return self.zero_extend(from).put(I64ExtendI32U),
            Zext | Ptoi => return self.zero_extend(from),
            Trunc | Itop if from == I64 => return self.put(I32WrapI64).sign_extend(to),
            Trunc | Itop => return self.sign_extend(to),
            FtoiS | FtoiU if is_narrow(to) => return self.saturate(op == FtoiS, from, to),
            Fconv => return self.put(sized(to, [F32DemoteF64, F64PromoteF32])),
            Bitcast if to.is_float() => {
                return self.put(sized(to, [F32ReinterpretI32, F64ReinterpretI64]));
            }
            Bitcast => return self.put(sized(to, [I32ReinterpretF32, I64ReinterpretF64])),
            ItofS => [[F32ConvertI32S, F32ConvertI64S], [F64ConvertI32S, F64ConvertI64S]],
            ItofU => [[F32ConvertI32U, F32ConvertI64U], [F64ConvertI32U, F64ConvertI64U]],
            FtoiS => [[I32TruncSatF32S, I32TruncSatF64S], [I64TruncSatF32S, I64TruncSatF64S]],
            FtoiU => [[I32TruncSatF32U, I32TruncSatF64U], [I64TruncSatF32U, I64TruncSatF64U]],
        };
        if op == ItofU {
            self.zero_extend(from);
        }
        self.put(sized(from, sized(to, forms)))
    }

    /// Clamps the float first. A NaN passes through that, and becomes 0.
    fn saturate(&mut self, is_signed: bool, from: Type, to: Type) -> &mut Code {
        let lowest = if is_signed { -(to.sign_bit() as f64) } else { 0.0 };
        self.constant(from, eval::from_f64(from, lowest)).binary(from, Fmax);
        self.constant(from, eval::from_f64(from, lowest + to.mask() as f64)).binary(from, Fmin);
        self.convert(ConvertOp::FtoiS, from, I32).sign_extend(to)
    }
}
