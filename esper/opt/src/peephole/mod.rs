//! Simplifies small expressions by the table in [`table`], until no rule applies to an instruction.

mod pattern;
mod table;
#[cfg(test)]
mod tests;

use crate::const_fold::evaluate;
use crate::editor::{Editor, constant, source};
use esper_ir::{Op, Value};
use pattern::{Head, Match, Node, Rule};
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

/// The rules in every order of their operands, found by the heads of a node and its first operand.
struct Index {
    rules: Vec<Rule>,
    /// For each pair of heads, a range of `candidates`.
    starts: Vec<u16>,
    /// A rule, and the head that it asks of the second operand.
    candidates: Vec<(u16, Option<u8>)>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let rules: Vec<Rule> = table::rules().iter().flat_map(Rule::commuted).collect();
    let mut by_root = vec![Vec::new(); Head::COUNT];
    for (number, rule) in rules.iter().enumerate() {
        let [root, first, second] = rule.heads().map(|head| head.map(Head::number));
        by_root[usize::from(root.expect("a pattern is a node"))].push((
            number as u16,
            first,
            second,
        ));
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
    let head = |operand: Value| Head::of(function[source(function, operand)]);
    let (first, second) = (head(node.operands[0]), head(node.operands[1]));
    if first == Head::Constant {
        let folded = evaluate(function, inst, |operand| constant(function, operand));
        let rewrite = match function[inst] {
            _ if second == Head::Constant => folded.map(|bits| (FOLD, Op::Const(bits))),
            Op::Binary(op, a, b) if op.is_commutative() => Some((COMMUTE, Op::Binary(op, b, a))),
            Op::Compare(op, a, b) => Some((COMMUTE, Op::Compare(op.swapped(), b, a))),
            _ => None,
        };
        if let Some((rule, op)) = rewrite {
            return editor.trace.allows(rule).then(|| editor.function[inst] = op).is_some();
        }
    }
    let pair = usize::from(node.head.number()) * Head::COUNT + usize::from(first.number());
    let range = usize::from(index.starts[pair])..usize::from(index.starts[pair + 1]);
    let second = second.number();
    for &(number, wanted) in &index.candidates[range] {
        let rule = &index.rules[usize::from(number)];
        if wanted.is_none_or(|wanted| wanted == second)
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
