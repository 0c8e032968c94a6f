//! What the branches on the way to a block say about a condition there.

use super::scoped::Scoped;
use esper_ir::CompareOp::{self, *};
use esper_ir::{BinaryOp, Block, ConvertOp, Dominators, Function, Op, Type, Value};

/// The ways in which two numbers can compare, as bits of a set: equal, or else by their unsigned and
/// then their signed order. Floats that are unordered count as the two mixed ones.
const EQUAL: u8 = 1;
const BELOW_LESS: u8 = 2;
const BELOW_GREATER: u8 = 4;
const ABOVE_LESS: u8 = 8;
const ABOVE_GREATER: u8 = 16;
const ANY_ORDER: u8 = 31;

fn orders(op: CompareOp) -> u8 {
    let strict = match op {
        Eq | Feq => 0,
        Ne | Fne => ANY_ORDER & !EQUAL,
        LtU | LeU => BELOW_LESS | BELOW_GREATER,
        GtU | GeU => ABOVE_LESS | ABOVE_GREATER,
        LtS | LeS => BELOW_LESS | ABOVE_LESS,
        GtS | GeS => BELOW_GREATER | ABOVE_GREATER,
        Flt | Fle => BELOW_LESS,
        Fgt | Fge => ABOVE_GREATER,
    };
    strict | if matches!(op, Eq | Feq | LeU | GeU | LeS | GeS | Fle | Fge) { EQUAL } else { 0 }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Limit {
    Value(Value),
    Integer(u64),
}

/// `subject + addend op limit` in the type `ty`. The subject is zero-extended if it is narrower, and
/// the sum never wraps. That is the form of a bounds check.
#[derive(Clone, Copy)]
struct Test {
    subject: Value,
    addend: u64,
    op: CompareOp,
    limit: Limit,
    ty: Type,
}

impl Test {
    /// The test that `condition` is not zero.
    #[inline]
    fn of(function: &Function, mut condition: Value) -> Test {
        if let Op::Convert(ConvertOp::Zext | ConvertOp::Sext, narrow) = function[condition] {
            condition = narrow;
        }
        let Op::Compare(op, a, b) = function[condition] else {
            let ty = function.ty(condition);
            return Test { subject: condition, addend: 0, op: Ne, limit: Limit::Integer(0), ty };
        };
        let ty = function.ty(a);
        let test = |(subject, addend), op, limit| {
            let integer = function.constant(limit).filter(|_| ty.is_int());
            Test {
                subject,
                addend,
                op,
                limit: integer.map_or(Limit::Value(limit), Limit::Integer),
                ty,
            }
        };
        match (widened_sum(function, a), widened_sum(function, b)) {
            (Some(sum), _) => test(sum, op, b),
            (_, Some(sum)) => test(sum, op.swapped(), a),
            _ if a < b || function.constant(b).is_some() => test((a, 0), op, b),
            _ => test((b, 0), op.swapped(), a),
        }
    }

    /// The sums for which it gives `answer`, if the limit is an integer.
    fn range(self, answer: bool) -> Option<Range> {
        let Limit::Integer(limit) = self.limit else { return None };
        let is_upward = matches!(self.op, Ne | GtU | GeU | GtS | GeS);
        let op = if is_upward { self.op.negated()? } else { self.op };
        let start = match op {
            Eq => limit,
            _ if op.is_signed() => self.ty.sign_bit(),
            _ => 0,
        };
        let count = u128::from(limit ^ start) + u128::from(orders(op) & EQUAL);
        let range = Range { start, count, mask: self.ty.mask() };
        Some(if answer == is_upward { range.complement() } else { range })
    }

    /// The answer for all sums in `range`, if they agree.
    fn answer_in(self, range: Range) -> Option<bool> {
        let yes = self.range(true)?;
        let sides = [(true, yes), (false, yes.complement())];
        sides.into_iter().find(|(_, side)| side.contains(range)).map(|(answer, _)| answer)
    }

    /// The answer, if the sum is known to stand to the limit in one of these orders.
    fn answer_for(self, known: u8) -> Option<bool> {
        let accepted = known & orders(self.op);
        (accepted == known || accepted == 0).then_some(accepted != 0)
    }
}

/// `value` as a narrower value and what is added to it, if that cannot wrap.
#[inline]
fn widened_sum(function: &Function, value: Value) -> Option<(Value, u64)> {
    let (wide, addend) = constant_sum(function, value).unwrap_or((value, 0));
    let Op::Convert(ConvertOp::Zext, narrow) = function[wide] else { return None };
    (addend <= function.ty(wide).mask() - function.ty(narrow).mask()).then_some((narrow, addend))
}

#[inline]
fn constant_sum(function: &Function, value: Value) -> Option<(Value, u64)> {
    let Op::Binary(BinaryOp::Add, base, addend) = function[value] else { return None };
    Some((base, function.constant(addend)?))
}

/// `count` numbers from `start` on, which may wrap.
#[derive(Clone, Copy)]
struct Range {
    start: u64,
    count: u128,
    mask: u64,
}

impl Range {
    fn complement(self) -> Range {
        let start = self.start.wrapping_add(self.count as u64) & self.mask;
        Range { start, count: u128::from(self.mask) + 1 - self.count, ..self }
    }

    fn contains(self, other: Range) -> bool {
        u128::from(other.start.wrapping_sub(self.start) & self.mask) + other.count <= self.count
    }
}

/// A number that `value`, read as unsigned, never passes.
fn highest(function: &Function, value: Value) -> u64 {
    let ty = function.ty(value);
    let Op::Binary(op, _, b) = function[value] else { return ty.mask() };
    match (op, function.constant(b)) {
        (BinaryOp::And, Some(mask)) => mask,
        (BinaryOp::ShrU, Some(count)) => ty.mask() >> (count % u64::from(ty.bits())),
        _ => ty.mask(),
    }
}

/// The tests of dominating branches, each with its answer. Blocks come in the tree's preorder, and
/// the operands of conditions must not be copies.
pub struct Conditions<'a>(Scoped<'a, (Test, bool)>);

impl<'a> Conditions<'a> {
    pub fn new(function: &Function, dominators: &'a Dominators) -> Self {
        Conditions(Scoped::new(dominators, function.blocks.len()))
    }

    /// Notes whether `condition` holds in `block` and all that it dominates.
    #[inline]
    pub fn assume(&mut self, function: &Function, block: Block, condition: Value, holds: bool) {
        let test = Test::of(function, condition);
        self.0.bucket(block, test.subject).push((test, holds));
    }

    /// Whether `condition` holds in `block`, if that is known.
    #[inline]
    pub fn decide(&mut self, function: &Function, block: Block, condition: Value) -> Option<bool> {
        let test = Test::of(function, condition);
        if let Limit::Integer(_) = test.limit {
            let count = u128::from(highest(function, test.subject)) + 1;
            let possible = Range { start: test.addend, count, mask: test.ty.mask() };
            if let Some(answer) = test.answer_in(possible) {
                return Some(answer);
            }
        }
        self.search(block, test, true).or_else(|| {
            // If `x + c` wraps, it is only lower than it would be.
            let (subject, addend) = constant_sum(function, test.subject)?;
            self.search(
                block,
                Test { subject, addend: test.addend.checked_add(addend)?, ..test },
                false,
            )
        })
    }

    /// Unless it `is_exact`, the real sum may be lower than that of `test`.
    #[inline]
    fn search(&mut self, block: Block, test: Test, is_exact: bool) -> Option<bool> {
        let bucket = self.0.bucket(block, test.subject);
        let related = bucket
            .items()
            .filter(|(known, _)| (known.subject, known.ty) == (test.subject, test.ty));
        related.copied().find_map(|(known, holds)| {
            let known_orders = orders(known.op) ^ if holds { 0 } else { ANY_ORDER };
            let is_same_sum = is_exact && known.addend == test.addend;
            if known.limit != test.limit {
                test.answer_in(known.range(holds).filter(|_| is_same_sum)?)
            } else if is_same_sum {
                test.answer_for(known_orders)
            } else if test.addend <= known.addend && known_orders & orders(GtU) == 0 {
                test.answer_for(orders(LeU))
            } else {
                None
            }
        })
    }
}
