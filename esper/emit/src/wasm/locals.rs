//! Gives each variable a local. Those that are never live together share one, because engines
//! limit their number.

use super::code::{Code, Kind};
use super::structure::{Node, Scope, Structure};
use crate::body::Body;
use esper_ir::entity::EntityRef;
use esper_ir::{Block, Value};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A node, and a statement in it.
type Moment = (u32, u32);

const END_OF_NODE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Life {
    first: Moment,
    last: Moment,
    /// The node that defines the value.
    home: usize,
}

struct Lives<'a> {
    body: &'a Body<'a>,
    structure: &'a Structure,
    lives: Vec<Life>,
    /// The loops around the current node, outermost first, each with the end of the outermost
    /// irreducible region so far.
    loops: Vec<(Scope, usize)>,
}

/// The local of each value that has one, by the value's index.
pub fn assign(body: &Body, structure: &Structure, first_param: u32, code: &mut Code) -> Vec<u32> {
    let function = body.function;
    let unborn = Life { first: (u32::MAX, 0), last: (0, 0), home: 0 };
    let lives = vec![unborn; function.value_count()];
    let lives = Lives { body, structure, lives, loops: Vec::new() }.measure();

    let mut locals = vec![0; function.value_count()];
    for (param, local) in function.params().iter().zip(first_param..) {
        locals[param.index()] = local;
    }
    let mut variables: Vec<Value> = body.variables().collect();
    variables.sort_by_key(|value| lives[value.index()].first);
    let mut occupied: [BinaryHeap<Reverse<(Moment, u32)>>; 4] = Default::default();
    for value in variables {
        let (life, kind) = (lives[value.index()], Kind::of(function.ty(value)));
        let occupied = &mut occupied[kind as usize];
        let local = match occupied.peek() {
            Some(&Reverse((last, local))) if last < life.first => {
                occupied.pop();
                local
            }
            _ => code.add_local(kind),
        };
        occupied.push(Reverse((life.last, local)));
        locals[value.index()] = local;
    }
    locals
}

impl Lives<'_> {
    fn measure(mut self) -> Vec<Life> {
        let Structure { nodes, scopes, .. } = self.structure;
        let mut loops = scopes.iter().filter(|scope| scope.is_loop).peekable();
        for (node, kind) in nodes.iter().enumerate() {
            while self.loops.pop_if(|(scope, _)| scope.end <= node).is_some() {}
            if let Some(&scope) = loops.next_if(|scope| scope.start == node) {
                let own = if matches!(kind, Node::Dispatcher(_)) { scope.end } else { 0 };
                self.loops.push((scope, own.max(self.region_end())));
            }
            if let Node::Block(block) = *kind {
                self.visit(node, block);
            }
        }
        self.lives
    }

    fn region_end(&self) -> usize {
        self.loops.last().map_or(0, |&(_, end)| end)
    }

    fn visit(&mut self, node: usize, block: Block) {
        let (body, function) = (self.body, self.body.function);
        for &param in &function[block].params {
            self.define(param, (node as u32, 0));
        }
        for (inst, step) in body.statements(block).zip(1..) {
            function.each_operand(inst, |operand| self.read(operand, (node as u32, step)));
            function.results(inst).for_each(|result| self.define(result, (node as u32, step)));
        }
        let end = (node as u32, END_OF_NODE);
        function.each_terminator_use(block, |operand| self.read(operand, end));
        for edge in function[block].terminator.edges() {
            function[edge.block].params.iter().for_each(|&param| self.touch(param, end));
        }
    }

    fn touch(&mut self, value: Value, moment: Moment) {
        let life = &mut self.lives[value.index()];
        (life.first, life.last) = (life.first.min(moment), life.last.max(moment));
    }

    fn define(&mut self, value: Value, moment: Moment) {
        self.lives[value.index()].home = moment.0 as usize;
        self.touch(value, moment);
    }

    /// A value from another block may be read again until the end of each loop that does not
    /// define it anew, and of any irreducible region.
    fn read(&mut self, value: Value, moment: Moment) {
        let (body, home) = (self.body, self.lives[value.index()].home);
        if body.is_folded(value) {
            return body.function.each_operand(value, |operand| self.read(operand, moment));
        }
        self.touch(value, moment);
        if home != moment.0 as usize {
            let later = self.loops.partition_point(|(scope, _)| scope.start <= home);
            let end =
                self.loops.get(later).map_or(0, |(scope, _)| scope.end).max(self.region_end());
            if end != 0 {
                self.touch(value, (end as u32 - 1, END_OF_NODE));
            }
        }
    }
}
