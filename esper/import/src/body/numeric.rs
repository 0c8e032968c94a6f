//! Arithmetic, comparisons and conversions.

use super::{Operand, Translator};
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Op, Type, UnaryOp};
use wasmparser::Operator;

enum Numeric {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(CompareOp),
    Convert(ConvertOp, Type),
    /// From a float to an integer, with a trap if it does not fit.
    Truncate(ConvertOp, Type),
    /// Sign-extends the low bits that this type has.
    Extend(Type),
}

fn numeric_of(operator: &Operator) -> Option<Numeric> {
    use Numeric::*;
    use Operator::*;
    use Type::{F32, F64, I8, I16, I32, I64};
    use {BinaryOp as B, CompareOp as C, ConvertOp as V, UnaryOp as U};
    Some(match operator {
        I32Clz | I64Clz => Unary(U::Clz),
        I32Ctz | I64Ctz => Unary(U::Ctz),
        I32Popcnt | I64Popcnt => Unary(U::Popcnt),
        F32Abs | F64Abs => Unary(U::Fabs),
        F32Neg | F64Neg => Unary(U::Fneg),
        F32Ceil | F64Ceil => Unary(U::Fceil),
        F32Floor | F64Floor => Unary(U::Ffloor),
        F32Trunc | F64Trunc => Unary(U::Ftrunc),
        F32Nearest | F64Nearest => Unary(U::Fnearest),
        F32Sqrt | F64Sqrt => Unary(U::Fsqrt),

        I32Add | I64Add => Binary(B::Add),
        I32Sub | I64Sub => Binary(B::Sub),
        I32Mul | I64Mul => Binary(B::Mul),
        I32DivS | I64DivS => Binary(B::DivS),
        I32DivU | I64DivU => Binary(B::DivU),
        I32RemS | I64RemS => Binary(B::RemS),
        I32RemU | I64RemU => Binary(B::RemU),
        I32And | I64And => Binary(B::And),
        I32Or | I64Or => Binary(B::Or),
        I32Xor | I64Xor => Binary(B::Xor),
        I32Shl | I64Shl => Binary(B::Shl),
        I32ShrS | I64ShrS => Binary(B::ShrS),
        I32ShrU | I64ShrU => Binary(B::ShrU),
        I32Rotl | I64Rotl => Binary(B::Rotl),
        I32Rotr | I64Rotr => Binary(B::Rotr),
        F32Add | F64Add => Binary(B::Fadd),
        F32Sub | F64Sub => Binary(B::Fsub),
        F32Mul | F64Mul => Binary(B::Fmul),
        F32Div | F64Div => Binary(B::Fdiv),
        F32Min | F64Min => Binary(B::Fmin),
        F32Max | F64Max => Binary(B::Fmax),
        F32Copysign | F64Copysign => Binary(B::Fcopysign),

        I32Eq | I64Eq => Compare(C::Eq),
        I32Ne | I64Ne => Compare(C::Ne),
        I32LtS | I64LtS => Compare(C::LtS),
        I32LtU | I64LtU => Compare(C::LtU),
        I32GtS | I64GtS => Compare(C::GtS),
        I32GtU | I64GtU => Compare(C::GtU),
        I32LeS | I64LeS => Compare(C::LeS),
        I32LeU | I64LeU => Compare(C::LeU),
        I32GeS | I64GeS => Compare(C::GeS),
        I32GeU | I64GeU => Compare(C::GeU),
        F32Eq | F64Eq => Compare(C::Feq),
        F32Ne | F64Ne => Compare(C::Fne),
        F32Lt | F64Lt => Compare(C::Flt),
        F32Gt | F64Gt => Compare(C::Fgt),
        F32Le | F64Le => Compare(C::Fle),
        F32Ge | F64Ge => Compare(C::Fge),

        I32WrapI64 => Convert(V::Trunc, I32),
        I64ExtendI32S => Convert(V::Sext, I64),
        I64ExtendI32U => Convert(V::Zext, I64),
        F32ConvertI32S | F32ConvertI64S => Convert(V::ItofS, F32),
        F32ConvertI32U | F32ConvertI64U => Convert(V::ItofU, F32),
        F64ConvertI32S | F64ConvertI64S => Convert(V::ItofS, F64),
        F64ConvertI32U | F64ConvertI64U => Convert(V::ItofU, F64),
        F32DemoteF64 => Convert(V::Fconv, F32),
        F64PromoteF32 => Convert(V::Fconv, F64),
        I32ReinterpretF32 => Convert(V::Bitcast, I32),
        I64ReinterpretF64 => Convert(V::Bitcast, I64),
        F32ReinterpretI32 => Convert(V::Bitcast, F32),
        F64ReinterpretI64 => Convert(V::Bitcast, F64),
        I32TruncSatF32S | I32TruncSatF64S => Convert(V::FtoiS, I32),
        I32TruncSatF32U | I32TruncSatF64U => Convert(V::FtoiU, I32),
        I64TruncSatF32S | I64TruncSatF64S => Convert(V::FtoiS, I64),
        I64TruncSatF32U | I64TruncSatF64U => Convert(V::FtoiU, I64),
        I32TruncF32S | I32TruncF64S => Truncate(V::FtoiS, I32),
        I32TruncF32U | I32TruncF64U => Truncate(V::FtoiU, I32),
        I64TruncF32S | I64TruncF64S => Truncate(V::FtoiS, I64),
        I64TruncF32U | I64TruncF64U => Truncate(V::FtoiU, I64),
        I32Extend8S | I64Extend8S => Extend(I8),
        I32Extend16S | I64Extend16S => Extend(I16),
        I64Extend32S => Extend(I32),
        _ => return None,
    })
}

/// The bits of the two floats of type `from`, nearest to zero, that do not fit `to` when truncated.
fn first_misfits(op: ConvertOp, from: Type, to: Type) -> [u64; 2] {
    let half = to.sign_bit() as f64;
    let (least, above) = if op == ConvertOp::FtoiS { (-half, half) } else { (0.0, 2.0 * half) };
    // Where floats are further apart than integers, subtracting one changes nothing.
    if from == Type::F32 {
        let least = least as f32;
        [(least - 1.0).min(least.next_down()), above as f32].map(|bound| bound.to_bits().into())
    } else {
        [(least - 1.0).min(least.next_down()), above].map(f64::to_bits)
    }
}

impl Translator<'_> {
    /// Translates `operator` if it is numeric.
    pub(super) fn numeric(&mut self, operator: &Operator) -> bool {
        let Some(numeric) = numeric_of(operator) else { return false };
        let last = self.pop();
        let ty = self.out.ty(last);
        let result = match numeric {
            Numeric::Unary(op) => self.out.push(Op::Unary(op, last), &[ty]),
            Numeric::Binary(op) => {
                let first = self.pop();
                self.out.binary(op, first, last)
            }
            Numeric::Compare(op) => {
                let first = self.pop();
                self.stack.push(Operand::NonZero(self.out.compare(op, first, last)));
                return true;
            }
            Numeric::Convert(op, to) => self.out.convert(op, to, last),
            Numeric::Truncate(op, to) => {
                let [below, above] = first_misfits(op, ty, to);
                let is_above_least = self.out.compare_with(CompareOp::Fgt, last, below);
                let is_too_low_or_nan = self.out.compare_with(CompareOp::Eq, is_above_least, 0);
                self.out.trap_if(is_too_low_or_nan);
                let is_too_high = self.out.compare_with(CompareOp::Fge, last, above);
                self.out.trap_if(is_too_high);
                self.out.convert(op, to, last)
            }
            Numeric::Extend(narrow) => {
                let low = self.out.convert(ConvertOp::Trunc, narrow, last);
                self.out.convert(ConvertOp::Sext, ty, low)
            }
        };
        self.push(result);
        true
    }
}
