//! Runs the pass on each operation with many constants, and compares where a reciprocal errs first.

use super::{Constant, rule_for, run};
use crate::exhaustive::Checker;
use crate::exhaustive::samples::samples;
use crate::{Editor, Trace};
use esper_ir::BinaryOp::{DivS, DivU, Mul, RemS, RemU};
use esper_ir::{Block, Decls, Function, Op, Terminator, Type};

pub(crate) fn try_rule(checker: &mut Checker) {
    let (decls, mut trace) = (Decls::default(), Trace::default());
    let forms = [Mul, DivU, DivS, RemU, RemS].map(|op| (op, false));
    for c in Type::INTS.into_iter().flat_map(constants) {
        for (op, is_constant_first) in forms.into_iter().chain([(Mul, true)]) {
            if rule_for(op, c).is_none_or(|rule| rule.name != checker.found.rule) {
                continue;
            }
            let mut before = Function::new(&[c.ty]);
            let x = before.params()[0];
            let constant = before.append(Block::ENTRY, Op::Const(c.bits), &[c.ty]);
            let (a, b) = if is_constant_first { (constant, x) } else { (x, constant) };
            let result = before.append(Block::ENTRY, Op::Binary(op, a, b), &[c.ty]);
            before[Block::ENTRY].terminator = Terminator::Return([result][..].into());
            let mut after = before.clone();
            run(&mut Editor::new(&decls, &mut after, &mut trace).expect("fuel has no limit"));
            if after[result] != before[result] && checker.verifies(&before, &after) {
                checker.compare(&before, &after, &[dividends(c.ty, c)]);
            }
        }
    }
}

/// Small numbers, boundaries, neighbours of powers of two and a scattering, with both signs.
fn constants(ty: Type) -> impl Iterator<Item = Constant> {
    let powers = (0..ty.bits()).flat_map(|log| [(1 << log) - 1, 1 << log, (1 << log) + 1]);
    let scatter = |n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (63 - n % u64::from(ty.bits()));
    let magnitudes = (0..256).chain(powers).chain((0..1000).map(scatter)).chain(samples(ty));
    let signed = magnitudes.flat_map(|bits: u64| [bits, bits.wrapping_neg()]);
    let mut all: Vec<u64> = signed.map(|bits| bits & ty.mask()).collect();
    all.sort_unstable();
    all.dedup();
    all.into_iter().map(move |bits| Constant { ty, bits })
}

/// Dividends next to the highest multiples of `divisor`, where a reciprocal errs first.
fn dividends(ty: Type, divisor: Constant) -> Vec<u64> {
    let tops = [(ty.mask(), divisor.bits), (ty.sign_bit(), divisor.magnitude().bits)];
    let multiples = tops.map(|(top, step)| top - top % step.max(1));
    let edges = multiples.into_iter().chain([divisor.bits]);
    let near = edges.flat_map(|edge| [-1, 0, 1].map(|step| edge.wrapping_add_signed(step)));
    let signed = near.flat_map(|bits| [bits & ty.mask(), bits.wrapping_neg() & ty.mask()]);
    signed.chain(samples(ty)).collect()
}
#[test]
fn only_a_division_that_may_trap_has_no_rule() {
    for c in Type::INTS.into_iter().flat_map(constants) {
        for op in [DivU, DivS, RemU, RemS] {
            let may_trap = esper_ir::eval::binary(op, c.ty, c.ty.sign_bit(), c.bits).is_none();
            assert_eq!(rule_for(op, c).is_none(), may_trap, "{op:?} by {:#x}", c.bits);
        }
    }
}
