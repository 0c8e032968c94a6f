//! Blocks, loops and branches. A label gets its block at its `end`, so blocks keep the code's order.

use super::locals::{Exit, Exits};
use super::memory::View;
use super::{Operand, Translator};
use crate::Refusal;
use crate::module::value_type;
use esper_ir::{Block, Edge, Terminator, Type, Values};
use wasmparser::{BlockType, BrTable, Operator};

pub struct Frame<'m> {
    kind: Kind,
    /// The height of the stack below its parameters.
    height: usize,
    /// The types of what a branch to it carries.
    carried: &'m [Type],
    branches: Exits,
    /// The view of memory, if every branch so far has brought the same; nothing before the first.
    view: Option<Option<View>>,
}

enum Kind {
    Block,
    Loop {
        header: Block,
        outer_loop: u32,
    },
    /// Until its `else`: the edge that is taken on zero, and what was at hand there.
    If {
        otherwise: Exit,
        params: Values,
        view: Option<View>,
    },
}

/// Where an edge leads until its label has a block.
const UNDECIDED: Block = Block::ENTRY;

impl<'m> Translator<'m> {
    pub(super) fn open_function(&mut self, results: &'m [Type]) {
        self.open(Kind::Block, 0, results);
    }

    pub(super) fn open_block(&mut self, ty: BlockType) {
        let (params, results) = self.block_type(ty);
        self.open(Kind::Block, params.len(), results);
    }

    pub(super) fn open_loop(&mut self, ty: BlockType) {
        self.loops_seen += 1;
        self.prepare_for_loop(self.locals.survey.loops[self.loops_seen as usize]);
        let (params, _) = self.block_type(ty);
        let (header, outer_loop) = (self.out.next_block(), self.innermost_loop);
        self.open(Kind::Loop { header, outer_loop }, params.len(), params);
        self.jump(0);
        self.out.start_block(params);
        self.innermost_loop = self.loops_seen;
        self.locals.enter_loop(header, self.innermost_loop);
        self.stack.truncate(self.stack.len() - params.len());
        self.stack.extend(self.out.function[header].params.iter().copied().map(Operand::Number));
    }

    pub(super) fn open_if(&mut self, ty: BlockType) {
        let (condition, is_zero) = self.pop_condition();
        let (params, results) = self.block_type(ty);
        let (otherwise, view) = (self.exit(u32::from(!is_zero)), self.checks.view);
        let kind = Kind::If { otherwise, params: self.top(params.len()), view };
        self.open(kind, params.len(), results);
        self.fork(condition, !is_zero, UNDECIDED.into());
    }

    pub(super) fn open_else(&mut self) {
        if self.out.is_reachable() {
            self.jump(0);
        }
        let frame = self.frames.last_mut().expect("the body was validated");
        let Kind::If { otherwise, params, view } = std::mem::replace(&mut frame.kind, Kind::Block)
        else {
            unreachable!("the body was validated");
        };
        self.stack.truncate(frame.height);
        self.stack.extend(params.into_iter().map(Operand::Number));
        let block = self.out.start_block(&[]);
        otherwise.edge_in(&mut self.out).block = block;
        let mut entries = Exits::default();
        self.locals.add_exit(&mut entries, otherwise);
        self.locals.enter(block, self.innermost_loop, entries);
        self.checks.view = view;
    }

    pub(super) fn close(&mut self) {
        let is_function = self.frames.len() == 1;
        let frame = self.frames.last_mut().expect("the body was validated");
        match frame.kind {
            Kind::Loop { outer_loop, .. } => {
                self.locals.close_loop(self.innermost_loop, frame.branches);
                self.innermost_loop = outer_loop;
                if self.out.is_reachable() {
                    self.locals.enter(self.out.block(), outer_loop, Exits::default());
                }
                self.frames.pop();
                return;
            }
            Kind::If { otherwise, ref mut params, view } => {
                otherwise.edge_in(&mut self.out).args = std::mem::take(params);
                self.locals.add_exit(&mut frame.branches, otherwise);
                frame.meet(view);
            }
            Kind::Block => {}
        }
        if frame.view.is_some() {
            if self.out.is_reachable() {
                self.branch(0);
            }
            self.join();
        }
        if is_function && self.out.is_reachable() {
            self.branch(0);
        }
        self.frames.pop();
    }

    /// Starts the block that the branches to the innermost frame lead to.
    fn join(&mut self) {
        let frame = self.frames.last().expect("a frame is open");
        let mut rest = frame.branches;
        let latest = self.locals.next(&mut rest).expect("something branches here");
        let is_alone = self.locals.next(&mut rest).is_none();
        let block = self.out.start_block(if is_alone { &[] } else { frame.carried });
        let carried = match is_alone {
            true => std::mem::take(&mut latest.edge_in(&mut self.out).args),
            false => self.out.function[block].params.clone(),
        };
        self.stack.truncate(frame.height);
        self.stack.extend(carried.into_iter().map(Operand::Number));
        let mut rest = frame.branches;
        while let Some(exit) = self.locals.next(&mut rest) {
            exit.edge_in(&mut self.out).block = block;
        }
        self.locals.enter(block, self.innermost_loop, frame.branches);
        self.checks.view = frame.view.flatten();
    }

    /// Follows the nesting of code that nothing reaches.
    pub(super) fn skip(&mut self, operator: &Operator) {
        match (operator, self.dead_depth) {
            (Operator::Block { .. } | Operator::If { .. }, _) => self.dead_depth += 1,
            (Operator::Loop { .. }, _) => {
                self.dead_depth += 1;
                self.loops_seen += 1;
            }
            (Operator::Else, 0) => self.open_else(),
            (Operator::End, 0) => self.close(),
            (Operator::End, _) => self.dead_depth -= 1,
            _ => {}
        }
    }

    pub(super) fn branch(&mut self, depth: u32) {
        if depth as usize + 1 < self.frames.len() {
            return self.jump(depth);
        }
        let results = self.top(self.frames[0].carried.len());
        self.out.end_block(Terminator::Return(results));
    }

    fn jump(&mut self, depth: u32) {
        let args = self.carried_to(depth);
        let edge = self.edge(depth, 0, args);
        self.out.end_block(Terminator::Jump(edge));
    }

    pub(super) fn branch_if(&mut self, depth: u32) {
        let (condition, is_zero) = self.pop_condition();
        let args = self.carried_to(depth);
        let edge = self.edge(depth, u32::from(is_zero), args);
        self.fork(condition, is_zero, edge);
    }

    pub(super) fn branch_table(&mut self, table: &BrTable) -> Result<(), Refusal> {
        let value = self.pop();
        let args = self.carried_to(table.default());
        let (mut cases, mut edges) =
            (Vec::new(), vec![self.edge(table.default(), 0, args.clone())]);
        for (case, depth) in (0..).zip(table.targets()) {
            let depth = depth?;
            if depth != table.default() {
                self.out.allowance.spend(args.len());
                self.out.check_allowance()?;
                cases.push(case);
                edges.push(self.edge(depth, edges.len() as u32, args.clone()));
            }
        }
        self.out.end_block(match cases.is_empty() {
            true => Terminator::Jump(edges.remove(0)),
            false => Terminator::Switch { value, cases, edges },
        });
        Ok(())
    }

    /// Ends the block with a branch between `away` and a new block, which comes first if `stays`.
    fn fork(&mut self, condition: esper_ir::Value, stays: bool, away: Edge) {
        let next = self.out.next_block();
        let edges = if stays { [next.into(), away] } else { [away, next.into()] };
        self.out.end_block(Terminator::Branch(condition, edges));
        self.out.start_block(&[]);
        self.locals.enter(next, self.innermost_loop, Exits::default());
    }

    fn carried_to(&mut self, depth: u32) -> Values {
        self.top(self.frames[self.frames.len() - 1 - depth as usize].carried.len())
    }

    /// The edge to a label that the current block's terminator will have at `position`.
    fn edge(&mut self, depth: u32, position: u32, args: Values) -> Edge {
        let (exit, index) = (self.exit(position), self.frames.len() - 1 - depth as usize);
        let frame = &mut self.frames[index];
        self.locals.add_exit(&mut frame.branches, exit);
        frame.meet(self.checks.view);
        match frame.kind {
            Kind::Loop { header, .. } => Edge { block: header, args },
            _ => Edge { block: UNDECIDED, args },
        }
    }

    fn exit(&self, edge: u32) -> Exit {
        Exit { span: self.locals.current(), block: self.out.block(), edge }
    }

    fn open(&mut self, kind: Kind, params: usize, carried: &'m [Type]) {
        let height = self.stack.len() - params;
        self.frames.push(Frame { kind, height, carried, branches: Exits::default(), view: None });
    }

    /// Its parameters and its results.
    fn block_type(&self, ty: BlockType) -> (&'m [Type], &'m [Type]) {
        match ty {
            BlockType::Empty => (&[], &[]),
            BlockType::Type(result) => {
                const TYPES: &[Type] = &Type::ALL;
                (&[], std::slice::from_ref(&TYPES[value_type(result) as usize]))
            }
            BlockType::FuncType(index) => {
                let signature = &self.module.types[index as usize].signature;
                (&signature.params, &signature.results)
            }
        }
    }
}

impl Frame<'_> {
    fn meet(&mut self, view: Option<View>) {
        self.view = Some(view.filter(|_| self.view.is_none_or(|earlier| earlier == view)));
    }
}
