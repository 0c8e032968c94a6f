//! The control-flow graph of a function: predecessors and depth-first orders.

use crate::{Block, Edge, Function};
use cranelift_entity::EntityRef;

/// One incoming edge: `function[block].terminator.edges()[edge]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Predecessor {
    pub block: Block,
    pub edge: u32,
}

/// A snapshot of the blocks that the entry reaches, and the edges between them.
#[derive(Clone, Debug)]
pub struct Cfg {
    reverse_postorder: Vec<Block>,
    /// Each block with its parent in the depth-first tree.
    pub(crate) preorder: Vec<(Block, Block)>,
    positions: Vec<u32>,
    starts: Vec<u32>,
    predecessors: Vec<Predecessor>,
}

const UNREACHED: u32 = u32::MAX;

impl Cfg {
    pub fn new(function: &Function) -> Cfg {
        Cfg::of_edges(function.blocks.len(), |block| function[block].terminator.edges())
    }

    /// The graph of `count` blocks in which each has these edges instead of its own.
    pub fn of_edges<'a>(count: usize, edges: impl Fn(Block) -> &'a [Edge]) -> Cfg {
        let mut positions = vec![UNREACHED; count];
        let mut starts = vec![0; count + 1];
        let mut order = Vec::with_capacity(count);
        let mut preorder = Vec::with_capacity(count);

        // Edges are followed last to first, so that a branch's first target comes first.
        let edges_of = |block: Block| edges(block).iter().rev();
        let mut stack = vec![(Block::ENTRY, edges_of(Block::ENTRY))];
        positions[Block::ENTRY.index()] = 0;
        preorder.push((Block::ENTRY, Block::ENTRY));
        while let Some((block, edges)) = stack.last_mut() {
            let block = *block;
            let Some(edge) = edges.next() else {
                order.push(block);
                stack.pop();
                continue;
            };
            starts[edge.block.index()] += 1;
            if std::mem::replace(&mut positions[edge.block.index()], 0) == UNREACHED {
                preorder.push((edge.block, block));
                stack.push((edge.block, edges_of(edge.block)));
            }
        }
        order.reverse();

        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut predecessors = vec![Predecessor { block: Block::ENTRY, edge: 0 }; total as usize];
        for (position, &block) in order.iter().enumerate().rev() {
            positions[block.index()] = position as u32;
            for (edge, target) in edges(block).iter().enumerate().rev() {
                let start = &mut starts[target.block.index()];
                *start -= 1;
                predecessors[*start as usize] = Predecessor { block, edge: edge as u32 };
            }
        }
        Cfg { reverse_postorder: order, preorder, positions, starts, predecessors }
    }

    /// The reachable blocks, each after its dominators.
    #[inline]
    pub fn reverse_postorder(&self) -> &[Block] {
        &self.reverse_postorder
    }

    /// The place of a reachable block in [`reverse_postorder`](Self::reverse_postorder).
    #[inline]
    pub fn position(&self, block: Block) -> u32 {
        self.positions[block.index()]
    }

    #[inline]
    pub fn is_reachable(&self, block: Block) -> bool {
        self.position(block) != UNREACHED
    }

    /// The edges from reachable blocks into `block`, in reverse postorder of their sources.
    #[inline]
    pub fn predecessors(&self, block: Block) -> &[Predecessor] {
        let index = block.index();
        &self.predecessors[self.starts[index] as usize..self.starts[index + 1] as usize]
    }

    pub(crate) fn block_count(&self) -> usize {
        self.positions.len()
    }
}
