//! Replaces multiplication, division and remainder by a constant with cheaper operations.
//!
//! Division multiplies by a rounded-up reciprocal (Granlund and Montgomery, 1994). The two divisions
//! that may trap, by 0 and signed by -1, stay as they are.

pub(crate) mod check;

use crate::editor::{Editor, constant};
use esper_ir::BinaryOp::{self, *};
use esper_ir::{CompareOp, ConvertOp, Op, Type, UnaryOp, Value};

struct Rule {
    name: &'static str,
    op: BinaryOp,
    applies: fn(Constant) -> bool,
    expand: fn(&mut Expansion) -> Op,
}

macro_rules! rules {
    ($($name:ident: $op:ident if $applies:expr => $expand:expr,)*) => {
        /// The first rule that applies is used.
        const RULES: &[Rule] =
            &[$(Rule { name: stringify!($name), op: $op, applies: $applies, expand: $expand },)*];
    };
}

rules! {
    mul_power_of_two: Mul if |c| c.is_power(0) => |e| Op::Copy(e.shifted_left(e.c.bits)),
    mul_negated_power: Mul if |c| c.negated().is_power(0) => mul_negated_power,
    mul_power_plus_one: Mul if |c| c.is_power(-1) => mul_power_plus_one,
    mul_power_minus_one: Mul if |c| c.is_power(1) => mul_power_minus_one,
    mul_one_minus_power: Mul if |c| c.negated().is_power(1) => mul_one_minus_power,
    div_u_power_of_two: DivU if |c| c.is_power(0) => |e| Op::Copy(e.shift(ShrU, e.x, e.c.log())),
    div_u_large: DivU if |c| c.signed() < 0 => |e| e.test(CompareOp::GeU),
    div_u_reciprocal: DivU if |c| c.bits != 0 => |e| Op::Copy(e.unsigned_quotient()),
    rem_u_power_of_two: RemU if |c| c.is_power(0) => |e| Op::Binary(And, e.x, e.constant(e.c.bits - 1)),
    rem_u_large: RemU if |c| c.signed() < 0 => rem_u_large,
    rem_u_reciprocal: RemU if |c| c.bits != 0 => |e| e.remainder(e.c, Expansion::unsigned_quotient),
    div_s_one: DivS if |c| c.bits == 1 => |e| Op::Copy(e.x),
    div_s_lowest: DivS if |c| c.bits == c.ty.sign_bit() => |e| e.test(CompareOp::Eq),
    div_s_power_of_two: DivS if |c| c.magnitude().is_power(0) && c.signed() != -1 => div_s_power,
    div_s_reciprocal: DivS if |c| c.magnitude().bits > 2 => |e| Op::Copy(e.signed_quotient()),
    rem_s_one: RemS if |c| c.magnitude().bits == 1 => |_| Op::Const(0),
    rem_s_power_of_two: RemS if |c| c.magnitude().is_power(0) => rem_s_power,
    rem_s_reciprocal: RemS if |c| c.bits != 0 => |e| e.remainder(e.c.magnitude(), Expansion::signed_quotient),
}

pub(crate) fn rules() -> Vec<&'static str> {
    RULES.iter().map(|rule| rule.name).collect()
}

fn rule_for(op: BinaryOp, c: Constant) -> Option<&'static Rule> {
    RULES.iter().find(|rule| rule.op == op && (rule.applies)(c))
}

pub(crate) fn run(editor: &mut Editor) {
    editor.rewrite_each(|editor, inst| {
        let function = &*editor.function;
        let Op::Binary(op @ (Mul | DivU | DivS | RemU | RemS), a, b) = function[inst] else {
            return;
        };
        let (x, bits) = match (constant(function, a), constant(function, b)) {
            (_, Some(bits)) => (a, bits),
            (Some(bits), None) if op == Mul => (b, bits),
            _ => return,
        };
        let c = Constant { ty: function.ty(inst), bits };
        if let Some(rule) = rule_for(op, c).filter(|rule| editor.trace.allows(rule.name)) {
            let op = (rule.expand)(&mut Expansion { editor, inst, x, c });
            editor.redefine(inst, op);
        }
    });
}

#[derive(Clone, Copy)]
struct Constant {
    ty: Type,
    bits: u64,
}

impl Constant {
    fn plus(self, addend: i64) -> u64 {
        self.bits.wrapping_add_signed(addend) & self.ty.mask()
    }

    /// Whether adding `addend` makes a power of two.
    fn is_power(self, addend: i64) -> bool {
        self.plus(addend).is_power_of_two()
    }

    fn signed(self) -> i64 {
        self.ty.signed(self.bits)
    }

    fn negated(self) -> Constant {
        Constant { bits: self.bits.wrapping_neg() & self.ty.mask(), ..self }
    }

    fn magnitude(self) -> Constant {
        Constant { bits: self.signed().unsigned_abs(), ..self }
    }

    fn log(self) -> u32 {
        self.bits.ilog2()
    }
}

/// The instructions that take the place of `inst`, which combines `x` with `c`.
struct Expansion<'e, 'a> {
    editor: &'e mut Editor<'a>,
    inst: Value,
    x: Value,
    c: Constant,
}

fn mul_negated_power(e: &mut Expansion) -> Op {
    Op::Unary(UnaryOp::Neg, e.shifted_left(e.c.negated().bits))
}

fn mul_power_plus_one(e: &mut Expansion) -> Op {
    Op::Binary(Add, e.shifted_left(e.c.plus(-1)), e.x)
}

fn mul_power_minus_one(e: &mut Expansion) -> Op {
    Op::Binary(Sub, e.shifted_left(e.c.plus(1)), e.x)
}

fn mul_one_minus_power(e: &mut Expansion) -> Op {
    Op::Binary(Sub, e.x, e.shifted_left(e.c.negated().plus(1)))
}

fn rem_u_large(e: &mut Expansion) -> Op {
    let c = e.constant(e.c.bits);
    let is_below = e.editor.insert(e.inst, Op::Compare(CompareOp::LtU, e.x, c), Type::I8);
    Op::Select(is_below, e.x, e.binary(Sub, e.x, c))
}

fn div_s_power(e: &mut Expansion) -> Op {
    let biased = e.biased();
    let quotient = e.shift(ShrS, biased, e.c.magnitude().log());
    if e.c.signed() < 0 { Op::Unary(UnaryOp::Neg, quotient) } else { Op::Copy(quotient) }
}

fn rem_s_power(e: &mut Expansion) -> Op {
    let (biased, mask) = (e.biased(), e.constant(e.c.magnitude().negated().bits));
    Op::Binary(Sub, e.x, e.binary(And, biased, mask))
}

/// `2^power / divisor` rounded up, and how far its product with the divisor is above `2^power`.
fn reciprocal(power: u32, divisor: u64) -> (u64, u64) {
    let (scale, divisor) = (1_u128 << power, u128::from(divisor));
    let rounded = scale.div_ceil(divisor);
    (rounded as u64, (rounded * divisor - scale) as u64)
}

impl Expansion<'_, '_> {
    fn constant(&mut self, bits: u64) -> Value {
        self.editor.insert(self.inst, Op::Const(bits & self.c.ty.mask()), self.c.ty)
    }

    fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.editor.insert(self.inst, Op::Binary(op, a, b), self.c.ty)
    }

    fn with_constant(&mut self, op: BinaryOp, a: Value, bits: u64) -> Value {
        let b = self.constant(bits);
        self.binary(op, a, b)
    }

    fn shift(&mut self, op: BinaryOp, value: Value, count: u32) -> Value {
        if count == 0 { value } else { self.with_constant(op, value, count.into()) }
    }

    fn shifted_left(&mut self, power_of_two: u64) -> Value {
        self.shift(Shl, self.x, power_of_two.ilog2())
    }

    /// 1 if `x` compares so with the constant, else 0.
    fn test(&mut self, op: CompareOp) -> Op {
        let test = Op::Compare(op, self.x, self.constant(self.c.bits));
        match self.c.ty {
            Type::I8 => test,
            _ => Op::Convert(ConvertOp::Zext, self.editor.insert(self.inst, test, Type::I8)),
        }
    }

    /// `x`, raised if negative so that a shift by the constant's logarithm rounds toward zero.
    fn biased(&mut self) -> Value {
        let (width, log) = (self.c.ty.bits(), self.c.magnitude().log());
        let signs = self.shift(ShrS, self.x, log - 1);
        let bias = self.shift(ShrU, signs, width - log);
        self.binary(Add, self.x, bias)
    }

    /// For a constant below half the range that is no power of two.
    fn unsigned_quotient(&mut self) -> Value {
        let (width, divisor, log) = (self.c.ty.bits(), self.c.bits, self.c.log());
        let is_precise = reciprocal(width + log, divisor).1 <= 1 << log;
        if is_precise || divisor.is_multiple_of(2) {
            // Dividing out twos first leaves a shorter dividend, which needs less precision.
            let twos = if is_precise { 0 } else { divisor.trailing_zeros() };
            let dividend = self.shift(ShrU, self.x, twos);
            let (factor, _) = reciprocal(width + log - twos, divisor >> twos);
            let high = self.with_constant(MulhU, dividend, factor);
            return self.shift(ShrU, high, log - twos);
        }
        // The factor has one bit too many, so `x` is added once more, by halves to avoid overflow.
        let high = self.with_constant(MulhU, self.x, reciprocal(width + log + 1, divisor).0);
        let rest = self.binary(Sub, self.x, high);
        let half = self.shift(ShrU, rest, 1);
        let sum = self.binary(Add, half, high);
        self.shift(ShrU, sum, log)
    }

    /// For a constant whose magnitude is no power of two.
    fn signed_quotient(&mut self) -> Value {
        let (width, magnitude) = (self.c.ty.bits(), self.c.magnitude());
        let log = magnitude.log();
        let floor = match reciprocal(width + log - 1, magnitude.bits) {
            (factor, excess) if excess < 1 << log => {
                let high = self.with_constant(MulhS, self.x, factor);
                self.shift(ShrS, high, log - 1)
            }
            _ => {
                // This factor reads as negative, which adding `x` makes up for.
                let (factor, _) = reciprocal(width + log, magnitude.bits);
                let high = self.with_constant(MulhS, self.x, factor);
                let sum = self.binary(Add, high, self.x);
                self.shift(ShrS, sum, log)
            }
        };
        let sign = self.shift(ShrS, self.x, width - 1);
        if self.c.signed() < 0 {
            self.binary(Sub, sign, floor)
        } else {
            self.binary(Sub, floor, sign)
        }
    }

    fn remainder(&mut self, divisor: Constant, quotient: fn(&mut Self) -> Value) -> Op {
        self.c = divisor;
        let quotient = quotient(self);
        Op::Binary(Sub, self.x, self.with_constant(Mul, quotient, divisor.bits))
    }
}
