//! Turns locals into SSA values. A block gets a parameter only when a read needs one.
//!
//! The code is cut into *spans*, which control enters only at the start and, traps aside, leaves
//! only at the end. They are numbered in the order of the code. A span's parent dominates it, and
//! its descendants follow it without a gap. So a read looks at the last `set` before it: either that
//! dominates the read, or the highest ancestor after it is where other paths come in.

use super::survey::{Position, Survey};
use super::tree::Tree;
use super::writer::{KEPT_CAPACITY, Writer};
use esper_ir::{Block, Diagnostic, Value};
use rustc_hash::FxHashMap;

pub type SpanId = u32;

/// One edge of a terminator, and the span that it leaves.
#[derive(Clone, Copy)]
pub struct Exit {
    pub span: SpanId,
    pub block: Block,
    pub edge: u32,
}

/// A list of [`Exit`]s, from the latest back.
#[derive(Clone, Copy, Default)]
pub struct Exits(Option<u32>);

struct Span {
    block: Block,
    start: Position,
    innermost_loop: u32,
    /// Empty if control only falls in from the span before.
    entries: Exits,
    dominates_current: bool,
}

enum Source {
    Known(Value),
    /// Whatever reaches the start of this span.
    Join(SpanId),
}

#[derive(Default)]
pub struct Locals {
    pub survey: Survey,
    /// The operator that is being translated.
    pub position: Position,
    spans: Vec<Span>,
    dominators: Tree,
    exits: Vec<(Exit, Exits)>,
    /// The first span of each loop.
    headers: Vec<SpanId>,
    /// For each local, the last value that each span gives it.
    history: Vec<Vec<(SpanId, Value)>>,
    /// The value of a local at the start of a span.
    at_start: FxHashMap<(SpanId, u32), Value>,
    /// The parameters of loops, whose arguments wait for the edges back.
    unfilled: Vec<(SpanId, u32)>,
    /// The joins that a read is working on: the entries left, and where its `arguments` start.
    joins: Vec<(SpanId, Exits, usize)>,
    arguments: Vec<Value>,
}

impl Locals {
    /// Starts the function that was last surveyed.
    pub fn start(&mut self, params: &[Value]) {
        let count = self.survey.locals.len();
        self.history.resize_with(self.history.len().max(count), Vec::new);
        self.history[..count].iter_mut().for_each(Vec::clear);
        self.history.iter_mut().zip(params).for_each(|(sets, &param)| sets.push((0, param)));
        self.headers.clear();
        self.headers.resize(self.survey.loops.len(), 0);
        self.exits.clear();
        self.at_start.clear();
        self.at_start.shrink_to(KEPT_CAPACITY);
        self.dominators.reset();
        self.spans.clear();
        self.position = 0;
        self.push_span(Block::ENTRY, 0, Exits::default());
    }

    /// Gives the parameters of loops their arguments.
    pub fn finish(&mut self, out: &mut Writer) -> Result<(), Diagnostic> {
        let mut done = 0;
        while let Some(&(header, local)) = self.unfilled.get(done) {
            let mut entries = self.spans[header as usize].entries;
            while let Some(exit) = self.next(&mut entries) {
                let value = self.read(local, exit.span, out);
                pass(out, exit, value);
                out.allowance.spend(1);
                out.check_allowance()?;
            }
            done += 1;
        }
        self.unfilled.clear();
        Ok(())
    }

    pub fn current(&self) -> SpanId {
        self.spans.len() as SpanId - 1
    }

    pub fn dominates_current(&self, span: SpanId) -> bool {
        self.spans[span as usize].dominates_current
    }

    pub fn add_exit(&mut self, list: &mut Exits, exit: Exit) {
        self.exits.push((exit, *list));
        *list = Exits(Some(self.exits.len() as u32 - 1));
    }

    pub fn next(&self, list: &mut Exits) -> Option<Exit> {
        let exit;
        (exit, *list) = self.exits[list.0? as usize];
        Some(exit)
    }

    /// Starts a span in `block`. Without `entries`, control falls in from the current one.
    pub fn enter(&mut self, block: Block, innermost_loop: u32, entries: Exits) {
        let (mut parent, mut rest) = (self.current(), entries);
        while let Some(exit) = self.next(&mut rest) {
            while parent > exit.span {
                self.spans[parent as usize].dominates_current = false;
                parent = self.dominators.parent(parent);
            }
        }
        self.dominators.add(parent);
        self.push_span(block, innermost_loop, entries);
    }

    pub fn enter_loop(&mut self, block: Block, index: u32) {
        self.enter(block, index, Exits::default());
        self.headers[index as usize] = self.current();
    }

    /// Records every edge to the start of a loop, once they are all known.
    pub fn close_loop(&mut self, index: u32, entries: Exits) {
        self.spans[self.headers[index as usize] as usize].entries = entries;
    }

    fn push_span(&mut self, block: Block, innermost_loop: u32, entries: Exits) {
        let start = self.position;
        self.spans.push(Span { block, start, innermost_loop, entries, dominates_current: true });
    }

    pub fn set(&mut self, local: u32, value: Value) {
        let current = self.current();
        let sets = &mut self.history[local as usize];
        match sets.last_mut() {
            Some(last) if last.0 == current => last.1 = value,
            _ => sets.push((current, value)),
        }
    }

    #[inline]
    pub fn get(&mut self, local: u32, out: &mut Writer) -> Value {
        match self.history[local as usize].last() {
            Some(&(span, value)) if span == self.current() => value,
            _ => self.read(local, self.current(), out),
        }
    }

    /// The value of `local` at the end of `span`.
    fn read(&mut self, local: u32, span: SpanId, out: &mut Writer) -> Value {
        let mut wanted = span;
        loop {
            let mut value = match self.source(local, wanted, out) {
                Source::Known(value) => Some(value),
                Source::Join(join) => {
                    self.joins.push((
                        join,
                        self.spans[join as usize].entries,
                        self.arguments.len(),
                    ));
                    None
                }
            };
            wanted = loop {
                let Some((join, mut left, first)) = self.joins.pop() else {
                    return value.expect("the outermost join has given its value");
                };
                self.arguments.extend(value);
                if let Some(exit) = self.next(&mut left) {
                    self.joins.push((join, left, first));
                    break exit.span;
                }
                value = Some(self.merge(local, join, first, out));
            };
        }
    }

    fn source(&mut self, local: u32, span: SpanId, out: &mut Writer) -> Source {
        let sets = &self.history[local as usize];
        let last = match sets.last() {
            Some(last) if last.0 > span => sets[..sets.partition_point(|set| set.0 <= span)].last(),
            last => last,
        };
        let (setter, value) = last.map_or((0, None), |&(setter, value)| (setter, Some(value)));
        let ty = self.survey.locals[local as usize];

        let innermost = self.spans[span as usize].innermost_loop;
        if self.headers[innermost as usize] > setter {
            let end = self.spans.get(span as usize + 1).map_or(self.position, |next| next.start);
            let setting = self.survey.loop_that_sets(local, end, innermost);
            let header = self.headers[setting.unwrap_or(0) as usize];
            if header > setter {
                return Source::Known(*self.at_start.entry((header, local)).or_insert_with(|| {
                    self.unfilled.push((header, local));
                    out.function.add_param(self.spans[header as usize].block, ty)
                }));
            }
        }
        if setter != span && !self.dominates_current(setter) {
            let join = self.dominators.highest(span, |ancestor| ancestor > setter);
            if self.dominators.parent(join) != setter {
                let known = self.at_start.get(&(join, local));
                return known.map_or(Source::Join(join), |&value| Source::Known(value));
            }
        }
        Source::Known(value.unwrap_or_else(|| out.constant(ty, 0)))
    }

    /// The value at the start of `join`, given the `arguments` from `first` on for its entries.
    fn merge(&mut self, local: u32, join: SpanId, first: usize, out: &mut Writer) -> Value {
        let arguments = &self.arguments[first..];
        out.allowance.spend(arguments.len());
        let mut value = arguments[0];
        if arguments.iter().any(|&argument| argument != value) {
            let Span { block, mut entries, .. } = self.spans[join as usize];
            value = out.function.add_param(block, out.ty(value));
            for &argument in arguments {
                pass(out, self.next(&mut entries).expect("each entry gave a value"), argument);
            }
        }
        self.arguments.truncate(first);
        self.at_start.insert((join, local), value);
        value
    }
}

impl Exit {
    pub fn edge_in(self, out: &mut Writer) -> &mut esper_ir::Edge {
        &mut out.function[self.block].terminator.edges_mut()[self.edge as usize]
    }
}

fn pass(out: &mut Writer, exit: Exit, value: Value) {
    exit.edge_in(out).args.push(value);
}
