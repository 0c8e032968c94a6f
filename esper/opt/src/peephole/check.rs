//! Builds each rule's pattern with every choice of types and constants, applies that one rule, and
//! compares the two. Rules about memory have cases in the corpus instead.

use super::pattern::{Head, Match, Node, Rule, Term};
use super::{COMMUTE, FOLD, table, with_constant_first};
use crate::exhaustive::samples::{boundaries, combinations, samples};
use crate::exhaustive::{Checker, Depth, verify};
use crate::{Editor, Trace};
use esper_ir::{BinaryOp, CompareOp, ConvertOp, UnaryOp};
use esper_ir::{Block, Decls, Function, Op, Terminator, Type, Value};

pub(crate) fn try_rule(checker: &mut Checker) {
    let name = checker.found.rule;
    table::rules().iter().filter(|rule| rule.name == name).for_each(|rule| try_row(checker, rule));

    let (a, b, x) = (Term::Constant(0), Term::Constant(1), Term::Variable(0));
    let unary = heads(UnaryOp::ALL).chain(heads(ConvertOp::ALL));
    let binary = heads(BinaryOp::ALL).chain(heads(CompareOp::ALL));
    let with_two = |head| {
        [(FOLD, head, vec![a.clone(), b.clone()]), (COMMUTE, head, vec![a.clone(), x.clone()])]
    };
    let patterns = unary.map(|head| (FOLD, head, vec![a.clone()])).chain(binary.flat_map(with_two));
    for (_, head, operands) in patterns.filter(|pattern| pattern.0 == name) {
        try_pattern(checker, &Term::Node(head, operands.into()), |before, inst, after| {
            let second = Node::of(before, inst).operands[1];
            let (_, op) = with_constant_first(before, inst, second)?;
            after[inst] = op;
            Some(())
        });
    }
}

fn heads<T: Copy + Into<Head>>(ops: &[T]) -> impl Iterator<Item = Head> {
    ops.iter().map(|&op| op.into())
}

fn try_row(checker: &mut Checker, rule: &Rule) {
    if !is_computation(&rule.pattern) {
        checker.found.is_about_memory = true;
        return;
    }
    let (decls, mut trace) = (Decls::default(), Trace::default());
    try_pattern(checker, &rule.pattern, |before, inst, after| {
        let found = Match::find(before, rule, inst, &Node::of(before, inst))?;
        after.clone_from(before);
        Editor::new(&decls, after, &mut trace)?.rewrite_each(|editor, at| {
            if at == inst {
                found.apply(editor, rule, inst);
            }
        });
        Some(())
    });
}

/// `rewrite` gets an instance and its root. If the rule fires, it leaves the outcome in the other
/// function, which starts as a copy.
fn try_pattern(
    checker: &mut Checker,
    pattern: &Term,
    mut rewrite: impl FnMut(&Function, Value, &mut Function) -> Option<()>,
) {
    for Instance { function: mut before, constants: uses, .. } in instances(pattern) {
        let inst = before.insts().last().expect("a pattern is a node");
        let unknowns = before.params().len() + uses.iter().filter(|uses| !uses.is_empty()).count();
        let is_full = unknowns < 3 || checker.depth == Depth::Full;
        let of = |value: &Value| if is_full { samples } else { boundaries }(before.ty(*value));
        let mut choices: Vec<_> = before.params().iter().map(of).collect();
        // A third variable takes its values in turn, which keeps the columns small.
        let thirds = choices.get_mut(2).map_or(vec![0], |all| std::mem::replace(all, vec![0]));
        let mut inputs = combinations(&choices);
        let constants = combinations(&uses.each_ref().map(|uses| uses.first().map_or(vec![0], of)));
        let (mut after, mut is_verified) = (before.clone(), false);
        for row in 0..constants[0].len() {
            for (uses, column) in uses.iter().zip(&constants) {
                for &value in uses {
                    before[value] = Op::Const(column[row]);
                    after[value] = before[value];
                }
            }
            if rewrite(&before, inst, &mut after).is_none() {
                continue;
            }
            is_verified = is_verified || checker.verifies(&before, &after);
            if checker.found.counterexample.is_some() {
                return;
            }
            for &third in &thirds {
                inputs.iter_mut().skip(2).for_each(|column| column.fill(third));
                checker.compare(&before, &after, &inputs);
            }
        }
    }
}

/// The pattern with each choice of types that verifies.
fn instances(pattern: &Term) -> impl Iterator<Item = Instance> {
    let count = 1 + free_type_count(pattern);
    let types = combinations(&vec![(0..Type::ALL.len() as u64).collect(); count]);
    (0..types[0].len()).filter_map(move |row| {
        Instance::new(pattern, types.iter().map(|of| Type::ALL[of[row] as usize]).collect())
    })
}

/// Whether the type of the result leaves that of the first operand open.
fn has_free_type(head: Head) -> bool {
    matches!(head, Head::Compare(_) | Head::Convert(_) | Head::Select)
}

fn free_type_count(term: &Term) -> usize {
    let below: usize = term.operands().iter().map(free_type_count).sum();
    below + usize::from(term.head().is_some_and(has_free_type))
}

fn is_computation(term: &Term) -> bool {
    use Head::*;
    let computes = |head| matches!(head, Unary(_) | Binary(_) | Compare(_) | Convert(_) | Select);
    !matches!(*term, Term::Node(head, _) if !computes(head))
        && term.operands().iter().all(is_computation)
}

/// A pattern as a function of its variables.
#[derive(Default)]
struct Instance {
    function: Function,
    variables: [Option<Value>; 3],
    constants: [Vec<Value>; 2],
    /// The types still to give to operands whose type the result does not fix.
    free_types: Vec<Type>,
}

impl Instance {
    fn new(pattern: &Term, free_types: Vec<Type>) -> Option<Instance> {
        let function = Function::new(&[]);
        let mut instance = Instance { function, free_types, ..Instance::default() };
        let ty = instance.free_types.pop()?;
        let root = instance.build(pattern, ty)?;
        instance.function[Block::ENTRY].terminator = Terminator::Return([root][..].into());
        verify(&instance.function).is_ok().then_some(instance)
    }

    fn build(&mut self, term: &Term, ty: Type) -> Option<Value> {
        let op = match *term {
            Term::Variable(name) => {
                let add = || self.function.add_param(Block::ENTRY, ty);
                return Some(*self.variables[name].get_or_insert_with(add));
            }
            Term::Literal(literal) => Op::Const(literal as u64 & ty.mask()),
            Term::Node(head, ref terms) => {
                let free = if has_free_type(head) { self.free_types.pop()? } else { ty };
                let mut operands = [Value::from_u32(0); 3];
                for (index, term) in terms.iter().enumerate() {
                    let is_arm = head == Head::Select && index > 0;
                    operands[index] = self.build(term, if is_arm { ty } else { free })?;
                }
                head.with(operands)
            }
            _ => Op::Const(0),
        };
        let value = self.function.append(Block::ENTRY, op, &[ty]);
        if let Term::Constant(name) = *term {
            self.constants[name].push(value);
        }
        Some(value)
    }
}

#[test]
fn a_rule_that_is_wrong_for_one_operand_is_refuted() {
    let x = || Term::Variable(0);
    let negated = Term::Node(UnaryOp::Neg.into(), [x()].into());
    let pattern = Term::Node(CompareOp::LtS.into(), [negated, Term::Literal(0)].into());
    let replacement = Term::Node(CompareOp::GtS.into(), [x(), Term::Literal(0)].into());
    let mut checker = Checker::new("wrong", Depth::Quick);
    try_row(&mut checker, &Rule { name: "wrong", pattern, guard: None, replacement });
    let found = checker.found.counterexample.unwrap();
    assert_eq!(found.problem, "$f(0x80) gave 0x1, and now gives 0x0");
}
