//! Simplifies small expressions by the table in [`table`], until no rule applies to an instruction.

pub(crate) mod check;
mod pattern;
mod table;

use crate::const_fold::evaluate;
use crate::editor::{Editor, constant, source};
use esper_ir::{Function, Op, Value};
use pattern::{Head, Match, Node, Rule, Term};
use std::sync::LazyLock;

const FOLD: &str = "constant_operands";
/// So the table needs each rule with its constant on the right only.
const COMMUTE: &str = "constant_to_the_right";

pub(crate) fn rules() -> Vec<&'static str> {
    let mut names = vec![FOLD, COMMUTE];
    names.extend(table::rules().iter().map(|rule| rule.name));
    names.dedup();
    names
}

pub(crate) fn run(editor: &mut Editor) {
    let index = &*INDEX;
    editor.rewrite_each(|editor, inst| while simplify(editor, index, inst) {});
}

/// What a rule asks of the second operand, as a bit of a set: a head's number, or one of these. It
/// rejects most rules without matching them.
const ANYTHING: u8 = Head::COUNT as u8;
const SAME_AS_FIRST: u8 = ANYTHING + 1;
const ZERO: u8 = ANYTHING + 2;
const ONE: u8 = ANYTHING + 3;
const ONES: u8 = ANYTHING + 4;

/// The rules in every order of their operands, found by the heads of a node and its first operand.
struct Index {
    rules: Vec<Rule>,
    /// For each pair of heads, where its `candidates` start.
    starts: Vec<u16>,
    /// A rule, and what it asks of the second operand.
    candidates: Vec<(u16, u8)>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let rules: Vec<Rule> = table::rules().iter().flat_map(Rule::commuted).collect();
    let mut by_root = vec![Vec::new(); Head::COUNT];
    for (number, Rule { pattern, .. }) in rules.iter().enumerate() {
        let second = match pattern.operands() {
            [Term::Variable(x), Term::Variable(y), ..] if x == y => SAME_AS_FIRST,
            [_, Term::Literal(0), ..] => ZERO,
            [_, Term::Literal(1), ..] => ONE,
            [_, Term::Literal(-1), ..] => ONES,
            operands => operands.get(1).and_then(Term::head).map_or(ANYTHING, Head::number),
        };
        let first = pattern.operands()[0].head().map(Head::number);
        let root = pattern.head().expect("a pattern is a node").number();
        by_root[usize::from(root)].push((number as u16, first, second));
    }
    let mut index = Index { rules, starts: vec![0], candidates: Vec::new() };
    for rules in by_root {
        for head in 0..Head::COUNT as u8 {
            let fitting = rules.iter().filter(|rule| rule.1.is_none_or(|first| first == head));
            index.candidates.extend(fitting.map(|&(number, _, second)| (number, second)));
            index.starts.push(index.candidates.len().try_into().expect("the table is small"));
        }
    }
    index
});

/// Applies one rule to `inst`, if any fits.
#[inline]
fn simplify(editor: &mut Editor, index: &Index, inst: Value) -> bool {
    let function = &*editor.function;
    let node = Node::of(function, inst);
    if matches!(node.head, Head::Constant | Head::Object | Head::Other) {
        return false;
    }
    let (a, b) = (source(function, node.operands[0]), source(function, node.operands[1]));
    let first = Head::of(function[a]);
    if first == Head::Constant
        && let Some((rule, op)) = with_constant_first(function, inst, b)
    {
        return editor.trace.allows(rule).then(|| editor.function[inst] = op).is_some();
    }
    let is = |bits| u128::from(function.constant(b) == Some(bits));
    let second = 1 << Head::of(function[b]).number()
        | 1 << ANYTHING
        | u128::from(a == b) << SAME_AS_FIRST
        | is(0) << ZERO
        | is(1) << ONE
        | is(function.ty(b).mask()) << ONES;
    let pair = usize::from(node.head.number()) * Head::COUNT + usize::from(first.number());
    let range = usize::from(index.starts[pair])..usize::from(index.starts[pair + 1]);
    for &(number, wanted) in &index.candidates[range] {
        if second >> wanted & 1 != 0
            && let rule = &index.rules[usize::from(number)]
            && let Some(found) = Match::find(function, rule, inst, &node)
        {
            return editor
                .trace
                .allows(rule.name)
                .then(|| found.apply(editor, rule, inst))
                .is_some();
        }
    }
    false
}

fn with_constant_first(
    function: &Function,
    inst: Value,
    second: Value,
) -> Option<(&'static str, Op)> {
    match function[inst] {
        _ if function.constant(second).is_some() => {
            Some((FOLD, Op::Const(evaluate(function, inst, |value| constant(function, value))?)))
        }
        Op::Binary(op, a, b) if op.is_commutative() => Some((COMMUTE, Op::Binary(op, b, a))),
        Op::Compare(op, a, b) => Some((COMMUTE, Op::Compare(op.swapped(), b, a))),
        _ => None,
    }
}
