//! Values as C expressions. Each has its value's [`natural`] type, or the `int` that it promotes to.

use super::File;
use super::syntax::{integer, is_narrow, natural, param_types, result_type, unsigned};
use crate::body::Body;
use crate::names::{Names, list};
use crate::program::orders_floats_on_arm64;
use crate::runtime::Service;
use esper_ir::{BinaryOp, Call, Callee, CompareOp, ConvertOp, Op, Type, UnaryOp, Value};
use std::fmt::{self, Display, Formatter, from_fn};

/// The array in which a caller receives several results, and the callee's pointer to it.
pub const RECEIVED: &str = "esp_received";
pub const RESULTS: &str = "esp_results";

/// How an operator reads its operands.
#[derive(Clone, Copy, PartialEq)]
enum View {
    Natural,
    Signed,
    Unsigned,
}

pub struct Expressions<'a> {
    pub file: &'a File<'a>,
    pub body: &'a Body<'a>,
    pub names: Names<'a>,
}

impl Expressions<'_> {
    /// `value` where any expression may stand.
    pub fn value(&self, value: Value) -> impl Display {
        from_fn(move |f| self.write_value(f, value, false))
    }

    /// `value` where a cast or an operator binds to it.
    pub fn operand(&self, value: Value) -> impl Display {
        from_fn(move |f| self.write_value(f, value, true))
    }

    /// What computes `value`, whether or not it is folded.
    pub fn computation(&self, value: Value) -> impl Display {
        from_fn(move |f| self.write_computation(f, value, false))
    }

    /// `value` as a truth value.
    pub fn condition(&self, value: Value) -> impl Display {
        from_fn(move |f| match self.body.function[value] {
            Op::Compare(..) => self.write_value(f, value, false),
            _ if self.body.is_folded(value) || self.body.is_immediate(value) => {
                write!(f, "{} != 0", self.operand(value))
            }
            _ => self.write_value(f, value, false),
        })
    }

    pub fn call(&self, call: &Call) -> impl Display {
        from_fn(move |f| {
            let signature = self.file.program.decls.callee_signature(call.callee);
            match call.callee {
                Callee::Direct(symbol) => write!(f, "{}(", self.file.identifiers[symbol])?,
                Callee::Indirect(_, address) => {
                    let (result, params) = (result_type(signature), param_types(signature));
                    write!(f, "(({result} (*)({params})){})(", self.operand(address))?;
                }
            }
            if signature.results.len() > 1 {
                write!(f, "(ptr){RECEIVED}{}", if call.args.is_empty() { "" } else { ", " })?;
            }
            write!(f, "{})", self.values(&call.args))
        })
    }

    fn values(&self, values: &[Value]) -> impl Display {
        list(values.iter().map(|&value| self.value(value)))
    }

    fn ty(&self, value: Value) -> Type {
        self.body.function.ty(value)
    }

    fn viewed(&self, value: Value, view: View) -> impl Display {
        let ty = self.ty(value);
        from_fn(move |f| match view {
            View::Signed if !is_narrow(ty) => write!(f, "({ty}){}", self.operand(value)),
            View::Unsigned if is_narrow(ty) => {
                write!(f, "({}){}", unsigned(ty), self.operand(value))
            }
            _ => self.write_value(f, value, true),
        })
    }

    fn write_value(&self, f: &mut Formatter, value: Value, is_operand: bool) -> fmt::Result {
        let ty = self.ty(value);
        match (self.body.constant(value), self.body.function[value]) {
            (Some(bits), _) if ty.is_float() => self.write_float(f, ty, bits),
            (Some(bits), _) => integer(ty, bits).fmt(f),
            (_, Op::Addr(symbol)) => write!(f, "ESP_AT({})", self.file.identifiers[symbol]),
            (_, Op::Slot(_)) => write!(f, "ESP_AT({})", self.names.value(value)),
            _ if self.body.is_folded(value) => self.write_computation(f, value, is_operand),
            _ => self.names.value(value).fmt(f),
        }
    }

    fn write_float(&self, f: &mut Formatter, ty: Type, bits: u64) -> fmt::Result {
        let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
        match ty {
            Type::F32 if single.is_normal() || bits == 0 => write!(f, "{single:?}f"),
            Type::F64 if double.is_normal() || bits == 0 => write!(f, "{double:?}"),
            _ => self.write_float_bits(f, ty, bits),
        }
    }

    fn write_float_bits(&self, f: &mut Formatter, ty: Type, bits: u64) -> fmt::Result {
        write!(f, "{}({bits:#x})", self.file.helpers.get(ty, "bitcast"))
    }

    fn write_computation(&self, f: &mut Formatter, value: Value, is_operand: bool) -> fmt::Result {
        let (function, types) = (self.body.function, &self.file.program.decls.types);
        let infix = |f: &mut Formatter, text: fmt::Arguments| enclose(f, is_operand, text);
        let mut service = |service, argument| {
            write!(f, "{}({})", self.file.helpers.service(service), self.value(argument))
        };
        match function[value] {
            Op::Halloc(size) => service(Service::HALLOC, size),
            Op::Free(address) => service(Service::FREE, address),
            Op::Catch(exception) => service(Service::CATCH, exception),
            Op::Copy(a) => self.write_value(f, a, is_operand),
            Op::Unary(op, a) => self.write_unary(f, op, a, is_operand),
            Op::Binary(op, a, b) => self.write_binary(f, op, a, b, is_operand),
            Op::Overflow(op, a, b) => self.write_binary(f, op.wrapping(), a, b, is_operand),
            Op::Extra(inst) => match function[inst] {
                Op::Overflow(op, a, b) => self.write_helper(f, self.ty(a), op.name(), &[a, b]),
                _ => unreachable!("a call's results are read where the call is"),
            },
            Op::Compare(op, a, b) => {
                let (symbol, view) = comparison(op);
                let is_fenced = orders_floats_on_arm64(op, self.file.program.options.target);
                let [a, b] = [a, b].map(|operand| {
                    from_fn(move |f| match is_fenced && self.body.constant(operand).is_none() {
                        true => write!(f, "ESP_FENCE({})", self.viewed(operand, view)),
                        false => self.viewed(operand, view).fmt(f),
                    })
                });
                infix(f, format_args!("{a} {symbol} {b}"))
            }
            Op::Convert(op, a) => self.write_conversion(f, op, a, self.ty(value)),
            Op::Select(condition, a, b) => {
                let (a, b) = (self.operand(a), self.operand(b));
                infix(f, format_args!("{} ? {a} : {b}", self.condition(condition)))
            }
            Op::Load(address) => memory(self.ty(value), self.operand(address)).fmt(f),
            Op::Store(address, stored) => {
                let place = memory(self.ty(stored), self.operand(address));
                write!(f, "{place} = {}", self.value(stored))
            }
            Op::Field(ty, base, field) => match types.offset_of(ty, field) {
                0 => self.write_value(f, base, is_operand),
                offset => infix(f, format_args!("{} + {offset}", self.operand(base))),
            },
            Op::Index(ty, base, index) => {
                let (base, size) = (self.operand(base), types.size_of(ty));
                let view = if self.ty(index) == Type::I32 { View::Signed } else { View::Natural };
                match (self.viewed(index, view), size) {
                    (index, 1) => infix(f, format_args!("{base} + (ptr){index}")),
                    (index, _) => infix(f, format_args!("{base} + (ptr){index} * {size}")),
                }
            }
            Op::MemMove(a, b, c) | Op::MemSet(a, b, c) => {
                self.write_helper(f, Type::Ptr, function.op_name(value), &[a, b, c])
            }
            Op::Call(call) => self.call(&function[call]).fmt(f),
            Op::Param | Op::Nop | Op::Const(_) | Op::Addr(_) | Op::SizeOf(_) | Op::Slot(_) => {
                unreachable!("this value is not computed")
            }
        }
    }

    fn write_helper(
        &self,
        f: &mut Formatter,
        ty: Type,
        operation: &'static str,
        args: &[Value],
    ) -> fmt::Result {
        write!(f, "{}({})", self.file.helpers.get(ty, operation), self.values(args))
    }

    fn write_unary(&self, f: &mut Formatter, op: UnaryOp, a: Value, nested: bool) -> fmt::Result {
        let (ty, operand) = (self.ty(a), self.operand(a));
        match op {
            UnaryOp::Neg if is_narrow(ty) => write!(f, "({ty})(0 - {operand})"),
            UnaryOp::Neg => enclose(f, nested, format_args!("0 - {operand}")),
            UnaryOp::Not => write!(f, "~{operand}"),
            _ => self.write_helper(f, ty, op.name(), &[a]),
        }
    }

    fn write_binary(
        &self,
        f: &mut Formatter,
        op: BinaryOp,
        a: Value,
        b: Value,
        is_operand: bool,
    ) -> fmt::Result {
        let ty = self.ty(a);
        let needs_no_check = !op.can_trap() || self.body.is_safe_divisor(b);
        let Some((symbol, view)) = operator(op).filter(|_| needs_no_check) else {
            return self.write_helper(f, ty, op.name(), &[a, b]);
        };
        let is_shift = matches!(op, BinaryOp::Shl | BinaryOp::ShrS | BinaryOp::ShrU);
        let left = self.viewed(a, view);
        let right = from_fn(|f| match self.body.constant(b) {
            Some(count) if is_shift => write!(f, "{}", count % u64::from(ty.bits())),
            None if is_shift => write!(f, "({} & {})", self.operand(b), ty.bits() - 1),
            // tcc would compute with two literals in `long double`, and so round twice.
            Some(bits) if ty.is_float() && self.body.constant(a).is_some() => {
                self.write_float_bits(f, ty, bits)
            }
            _ => self.viewed(b, view).fmt(f),
        });
        let is_bitwise = matches!(op, BinaryOp::And | BinaryOp::Or | BinaryOp::Xor);
        if is_narrow(ty) && !is_bitwise || view == View::Signed {
            write!(f, "({})({left} {symbol} {right})", natural(ty))
        } else {
            enclose(f, is_operand, format_args!("{left} {symbol} {right}"))
        }
    }

    fn write_conversion(
        &self,
        f: &mut Formatter,
        op: ConvertOp,
        a: Value,
        to: Type,
    ) -> fmt::Result {
        use ConvertOp::*;
        let mut cast =
            |through, view| write!(f, "({}){through}{}", natural(to), self.viewed(a, view));
        match (op, self.ty(a)) {
            (Sext | ItofS, _) => cast("", View::Signed),
            (Zext, _) | (ItofU, Type::I8 | Type::I16) => cast("", View::Unsigned),
            (ItofU, Type::I32) => cast("(i64)", View::Natural),
            (Trunc | Fconv | Ptoi | Itop, _) => cast("", View::Natural),
            (ItofU | FtoiS | FtoiU | Bitcast, _) => self.write_helper(f, to, op.name(), &[a]),
        }
    }
}

/// The `ty` at `address`, which is an operand.
pub fn memory(ty: Type, address: impl Display) -> impl Display {
    from_fn(move |f| write!(f, "*(mem_{} *){address}", natural(ty)))
}

fn enclose(f: &mut Formatter, is_operand: bool, text: fmt::Arguments) -> fmt::Result {
    if is_operand { write!(f, "({text})") } else { f.write_fmt(text) }
}

/// The C operator for `op`. The operations that have none are helpers.
fn operator(op: BinaryOp) -> Option<(&'static str, View)> {
    use BinaryOp::*;
    Some(match op {
        Add | Fadd => ("+", View::Natural),
        Sub | Fsub => ("-", View::Natural),
        Mul | Fmul => ("*", View::Natural),
        Fdiv => ("/", View::Natural),
        And => ("&", View::Natural),
        Or => ("|", View::Natural),
        Xor => ("^", View::Natural),
        DivS => ("/", View::Signed),
        DivU => ("/", View::Unsigned),
        RemS => ("%", View::Signed),
        RemU => ("%", View::Unsigned),
        Shl => ("<<", View::Unsigned),
        ShrS => (">>", View::Signed),
        ShrU => (">>", View::Unsigned),
        MulhS | MulhU | Rotl | Rotr | Fmin | Fmax | Fcopysign => return None,
    })
}

fn comparison(op: CompareOp) -> (&'static str, View) {
    use CompareOp::*;
    let symbol = match op {
        Eq | Feq => return ("==", View::Natural),
        Ne | Fne => return ("!=", View::Natural),
        LtS | LtU | Flt => "<",
        LeS | LeU | Fle => "<=",
        GtS | GtU | Fgt => ">",
        GeS | GeU | Fge => ">=",
    };
    (symbol, if op.is_signed() { View::Signed } else { View::Unsigned })
}
