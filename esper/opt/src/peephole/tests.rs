//! Builds each rule's pattern with every choice of types and constants, applies that one rule, and
//! compares the two. Rules about memory have cases in the corpus instead.

use super::pattern::{Head, Match, Node, Rule, Term};
use super::table;
use crate::Trace;
use crate::editor::Editor;
use crate::exhaustive::{assert_same, boundaries, combinations, samples};
use esper_ir::{
    Block, Decls, Function, Linkage, Op, Signature, Symbol, Terminator, Type, Value,
    verify_function,
};
use std::collections::BTreeSet;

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
    fn new(pattern: &Term, [ty, free_types @ ..]: [Type; 4]) -> Option<Instance> {
        let (function, free_types) = (Function::new(&[]), free_types.to_vec());
        let mut instance = Instance { function, free_types, ..Instance::default() };
        let root = instance.build(pattern, ty)?;
        instance.function[Block::ENTRY].terminator = Terminator::Return([root][..].into());
        // Types that were not needed would only repeat an instance.
        let is_new = instance.free_types.iter().all(|&ty| ty == Type::I8);
        (is_new && is_valid(&instance.function)).then_some(instance)
    }

    fn build(&mut self, term: &Term, ty: Type) -> Option<Value> {
        let op = match *term {
            Term::Variable(name) => {
                let add = || self.function.add_param(Block::ENTRY, ty);
                return Some(*self.variables[name].get_or_insert_with(add));
            }
            Term::Literal(literal) => Op::Const(literal as u64 & ty.mask()),
            Term::Node(head, ref terms) => {
                let is_free = matches!(head, Head::Compare(_) | Head::Convert(_) | Head::Select);
                let free = if is_free { self.free_types.pop()? } else { ty };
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

fn is_valid(function: &Function) -> bool {
    let params: Vec<Type> = function.params().iter().map(|&param| function.ty(param)).collect();
    let signature = Signature::new(&params, &[function.ty(root(function))]);
    let mut decls = Decls::default();
    let symbol: Symbol = decls.declare_function("f", Linkage::Export, signature).unwrap();
    verify_function(&decls, symbol, function).is_ok()
}

fn root(function: &Function) -> Value {
    function.insts().last().unwrap()
}

fn is_computation(term: &Term) -> bool {
    use Head::*;
    let computes = |head| matches!(head, Unary(_) | Binary(_) | Compare(_) | Convert(_) | Select);
    !matches!(*term, Term::Node(head, _) if !computes(head))
        && term.operands().iter().all(is_computation)
}

/// Returns whether the rule fired for any constants.
fn check(rule: &Rule, mut instance: Instance) -> bool {
    let before = &mut instance.function;
    let (inst, decls) = (root(before), Decls::default());
    // Every `i8` for three unknowns takes minutes, so only CI goes that far.
    let named_constants = instance.constants.iter().filter(|uses| !uses.is_empty()).count();
    let is_full = before.params().len() + named_constants < 3 || std::env::var_os("CI").is_some();
    let of = |value: &Value| if is_full { samples } else { boundaries }(before.ty(*value));
    let inputs = combinations(&before.params().iter().map(of).collect::<Vec<_>>());
    let choices = instance.constants.each_ref().map(|uses| uses.first().map_or(vec![0], of));
    let constants = combinations(&choices);
    let mut has_fired = false;
    for row in 0..constants[0].len() {
        for (uses, column) in instance.constants.iter().zip(&constants) {
            uses.iter().for_each(|&value| before[value] = Op::Const(column[row]));
        }
        let Some(found) = Match::find(before, rule, inst, &Node::of(before, inst)) else {
            continue;
        };
        let (mut after, mut trace) = (before.clone(), Trace::default());
        Editor::new(&decls, &mut after, &mut trace).unwrap().rewrite_each(|editor, at| {
            if at == inst {
                found.apply(editor, rule, inst);
            }
        });
        assert!(has_fired || is_valid(&after), "{} breaks the types", rule.name);
        assert_same(rule.name, before, &after, &inputs);
        has_fired = true;
    }
    has_fired
}

#[test]
fn every_rule_fires_and_keeps_the_value() {
    let types = combinations(&vec![(0..Type::ALL.len() as u64).collect(); 4]);
    let mut idle = BTreeSet::new();
    for rule in table::rules().iter().filter(|rule| is_computation(&rule.pattern)) {
        let choices = (0..types[0].len())
            .map(|row| [0, 1, 2, 3].map(|at| Type::ALL[types[at][row] as usize]));
        let instances = choices.filter_map(|types| Instance::new(&rule.pattern, types));
        if instances.map(|instance| check(rule, instance)).filter(|&fired| fired).count() == 0 {
            idle.insert(rule.name);
        }
    }
    assert_eq!(idle, BTreeSet::new());
}
