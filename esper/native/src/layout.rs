//! The order of a function's blocks, and a guess at how often each runs.
//!
//! The order is a reverse postorder in which each loop is contiguous and cold blocks come last.
//! Unreachable blocks are left out, and each edge of an `invoke` gets a block of its own. A block
//! here stands for the whole chain that it starts.

use crate::chains::Chains;
use crate::machine::{self, Span, refill};
use esper_ir::entity::EntityRef;
use esper_ir::{Block, Cfg, Dominators, Function, OptLevel, Terminator};

const TRIPS_PER_LOOP: f32 = 8.0;
/// The share of a branch that goes to a cold block, and the least that any block gets.
const RARELY: f32 = 1.0 / 1024.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Whole,
    /// Where the block's `invoke` returns to.
    Returned,
    /// Where the block's `invoke` unwinds to.
    Unwound,
}

#[derive(Clone, Copy, Default)]
struct Node {
    /// The header of the innermost loop that holds it; for a header, of the loop around its own.
    parent: Option<Block>,
    /// Towards the outermost header found so far.
    outermost: Option<Block>,
    is_header: bool,
    is_hot: bool,
    depth: u32,
    /// How many other blocks its loop holds, and where the next of them goes.
    members: u32,
    cursor: u32,
    frequency: f32,
    position: u32,
    unwound: u32,
    loop_end: u32,
}

#[derive(Default)]
pub struct Layout {
    pub order: Vec<(Block, Part)>,
    pub chains: Chains,
    nodes: Vec<Node>,
    nested: Vec<Block>,
    cold: Vec<(Block, Part)>,
    stack: Vec<Block>,
}

impl Layout {
    /// Orders the blocks, and adds one to `blocks` for each entry of that order.
    pub fn compute(
        &mut self,
        function: &Function,
        opt: OptLevel,
        blocks: &mut Vec<machine::Block>,
    ) {
        refill(&mut self.nodes, function.blocks.len(), Node::default());
        refill(&mut self.nested, 1, Block::ENTRY);
        (self.nodes[0].is_hot, self.nodes[0].frequency) = (true, 1.0);
        self.chains.find(function);
        let edges = |block| self.chains.edges(function, block);
        if !edges(Block::ENTRY).is_empty() {
            let cfg = Cfg::of_edges(function.blocks.len(), edges);
            if opt == OptLevel::O2 {
                self.find_loops(&cfg);
            }
            self.nest(&cfg);
            self.estimate(function, &cfg);
        }
        self.set_cold_aside(function);
        self.describe(blocks);
    }

    pub fn position(&self, block: Block, part: Part) -> u32 {
        let node = &self.nodes[block.index()];
        match part {
            Part::Whole => node.position,
            Part::Returned => node.position + 1,
            Part::Unwound => node.unwound,
        }
    }

    /// Finds the natural loops, inner ones first. Irreducible cycles do not count as loops.
    fn find_loops(&mut self, cfg: &Cfg) {
        let mut dominators = None;
        for &header in cfg.reverse_postorder().iter().rev() {
            for latch in cfg.predecessors(header).iter().map(|edge| edge.block) {
                if cfg.position(latch) >= cfg.position(header)
                    && dominators
                        .get_or_insert_with(|| Dominators::new(cfg))
                        .dominates(header, latch)
                {
                    self.nodes[header.index()].is_header = true;
                    self.stack.push(latch);
                }
            }
            while let Some(block) = self.stack.pop() {
                let block = self.outermost(block);
                if block != header {
                    let node = &mut self.nodes[block.index()];
                    (node.parent, node.outermost) = (Some(header), Some(header));
                    self.nodes[header.index()].members += node.members + 1;
                    self.stack.extend(cfg.predecessors(block).iter().map(|edge| edge.block));
                }
            }
        }
    }

    fn outermost(&mut self, mut block: Block) -> Block {
        while let Some(outer) = self.nodes[block.index()].outermost {
            let further = self.nodes[outer.index()].outermost.unwrap_or(outer);
            self.nodes[block.index()].outermost = Some(further);
            block = further;
        }
        block
    }

    /// Fills `nested` with a reverse postorder in which a loop's blocks follow its header.
    fn nest(&mut self, cfg: &Cfg) {
        self.nested.resize(cfg.reverse_postorder().len(), Block::ENTRY);
        for &block in cfg.reverse_postorder() {
            let node = self.nodes[block.index()];
            // The entry is in no loop, so its node can stand for the whole function.
            let parent = &mut self.nodes[node.parent.unwrap_or(Block::ENTRY).index()];
            let (position, depth) = (parent.cursor, parent.depth + u32::from(node.is_header));
            parent.cursor += node.members + 1;
            self.nested[position as usize] = block;
            let node = &mut self.nodes[block.index()];
            (node.cursor, node.depth) = (position + 1, depth);
        }
    }

    /// Shares each block's frequency among its edges, and finds the blocks that are not cold.
    fn estimate(&mut self, function: &Function, cfg: &Cfg) {
        for &block in &self.nested {
            let node = self.nodes[block.index()];
            let around = self.nodes[node.parent.unwrap_or(Block::ENTRY).index()].frequency;
            let trips = if node.is_header { TRIPS_PER_LOOP } else { 1.0 };
            let frequency =
                (node.frequency.clamp(around * RARELY, around) * trips).clamp(1e-9, 1e9);
            self.nodes[block.index()].frequency = frequency;

            let (terminator, edges) =
                (self.chains.ending(function, block), self.chains.edges(function, block));
            let weigh = |nodes: &[Node], index: usize, to: Block| {
                let is_unwind = index == 1 && matches!(terminator, Terminator::Invoke(..));
                let target = &nodes[to.index()];
                let is_entered = target.is_header && cfg.position(to) > cfg.position(block);
                match is_unwind || gives_up(self.chains.ending(function, to)) {
                    true => RARELY,
                    false if target.depth - u32::from(is_entered) < node.depth => 1.0,
                    false => TRIPS_PER_LOOP - 1.0,
                }
            };
            let targets = || edges.iter().map(|edge| edge.block).enumerate();
            let total: f32 = targets().map(|(index, to)| weigh(&self.nodes, index, to)).sum();
            for (index, to) in targets().filter(|&(_, to)| cfg.position(to) > cfg.position(block)) {
                let weight = weigh(&self.nodes, index, to);
                let target = &mut self.nodes[to.index()];
                target.frequency += frequency * weight / total;
                target.is_hot |= node.is_hot && weight > RARELY;
            }
        }
    }

    fn set_cold_aside(&mut self, function: &Function) {
        self.order.clear();
        for &block in &self.nested {
            let is_hot = self.nodes[block.index()].is_hot;
            let list = if is_hot { &mut self.order } else { &mut self.cold };
            list.push((block, Part::Whole));
            if matches!(self.chains.ending(function, block), Terminator::Invoke(..)) {
                list.push((block, Part::Returned));
                self.cold.push((block, Part::Unwound));
            }
        }
        self.order.append(&mut self.cold);
    }

    fn describe(&mut self, blocks: &mut Vec<machine::Block>) {
        for (position, &(block, part)) in self.order.iter().enumerate().rev() {
            let node = &mut self.nodes[block.index()];
            match part {
                Part::Whole => node.position = position as u32,
                Part::Returned => {}
                Part::Unwound => node.unwound = position as u32,
            }
            if part != Part::Unwound {
                node.loop_end = node.loop_end.max(position as u32 + 1);
                let node = *node;
                if let Some(parent) = node.parent.map(|parent| &mut self.nodes[parent.index()])
                    && parent.is_hot == node.is_hot
                {
                    parent.loop_end = parent.loop_end.max(node.loop_end);
                }
            }
        }
        blocks.extend(self.order.iter().map(|&(block, part)| {
            let node = &self.nodes[block.index()];
            let header = if node.is_header { Some(block) } else { node.parent };
            let header = header.map(|header| &self.nodes[header.index()]);
            let is_unwound = part == Part::Unwound;
            machine::Block {
                frequency: node.frequency * if is_unwound { RARELY } else { 1.0 },
                in_loop: header
                    .filter(|header| header.is_hot == node.is_hot && !is_unwound)
                    .map_or(Span::default(), |h| Span { start: h.position, end: h.loop_end }),
                is_cold: !node.is_hot || is_unwound,
                ..machine::Block::default()
            }
        }));
    }
}

fn gives_up(terminator: &Terminator) -> bool {
    use Terminator::{Resume, Throw, Trap, Unreachable};
    matches!(terminator, Trap | Unreachable | Throw(..) | Resume(_))
}
