//! The dominator tree, by the semi-NCA algorithm, which stays near linear on deep loop nests.

use crate::{Block, Cfg};
use cranelift_entity::EntityRef;

#[derive(Clone, Copy, Debug)]
struct Node {
    parent: Block,
    /// The node's subtree is `start..start + size` in a preorder of the tree.
    start: u32,
    size: u32,
}

/// Dominance among the reachable blocks of a function.
#[derive(Clone, Debug)]
pub struct Dominators {
    nodes: Vec<Node>,
    preorder: Vec<Block>,
}

impl Dominators {
    pub fn new(cfg: &Cfg) -> Dominators {
        let mut nodes = vec![Node { parent: Block::ENTRY, start: 0, size: 0 }; cfg.block_count()];
        for (&(block, _), parent) in cfg.preorder.iter().zip(immediate_dominators(cfg)) {
            nodes[block.index()] = Node { parent: cfg.preorder[parent].0, start: 0, size: 1 };
        }
        let order = cfg.reverse_postorder();
        for block in order[1..].iter().rev() {
            let node = nodes[block.index()];
            nodes[node.parent.index()].size += node.size;
        }
        let mut preorder = vec![Block::ENTRY; order.len()];
        let mut used = vec![1; nodes.len()];
        for &block in &order[1..] {
            let Node { parent, size, .. } = nodes[block.index()];
            let start = nodes[parent.index()].start + used[parent.index()];
            used[parent.index()] += size;
            nodes[block.index()].start = start;
            preorder[start as usize] = block;
        }
        Dominators { nodes, preorder }
    }

    /// The immediate dominator; `None` for the entry and for unreachable blocks.
    #[inline]
    pub fn parent(&self, block: Block) -> Option<Block> {
        let node = self.nodes[block.index()];
        (node.start != 0).then_some(node.parent)
    }

    /// Whether both are reachable, and every path to `b` passes `a`. A block dominates itself.
    #[inline]
    pub fn dominates(&self, a: Block, b: Block) -> bool {
        let (a, b) = (self.nodes[a.index()], self.nodes[b.index()]);
        b.size != 0 && b.start.wrapping_sub(a.start) < a.size
    }

    /// The reachable blocks in preorder of the tree, siblings in reverse postorder.
    pub fn preorder(&self) -> &[Block] {
        &self.preorder
    }

    /// The blocks that `block` immediately dominates, in reverse postorder.
    pub fn children(&self, block: Block) -> impl Iterator<Item = Block> {
        let Node { start, size, .. } = self.nodes[block.index()];
        let mut next = start + 1;
        std::iter::from_fn(move || {
            let child = (next < start + size).then(|| self.preorder[next as usize])?;
            next += self.nodes[child.index()].size;
            Some(child)
        })
    }
}

/// For each block in depth-first preorder, the preorder number of its immediate dominator.
fn immediate_dominators(cfg: &Cfg) -> Vec<usize> {
    let count = cfg.preorder.len();
    let mut number = vec![0; cfg.block_count()];
    for (position, (block, _)) in cfg.preorder.iter().enumerate() {
        number[block.index()] = position;
    }
    let mut idom: Vec<usize> = cfg.preorder.iter().map(|(_, up)| number[up.index()]).collect();
    let mut ancestor = idom.clone();
    let mut semi: Vec<usize> = (0..count).collect();
    // The lowest semidominator on the compressed path from each node up to its ancestor.
    let mut lowest = semi.clone();
    let mut path = Vec::new();

    for node in (1..count).rev() {
        for predecessor in cfg.predecessors(cfg.preorder[node].0) {
            let from = number[predecessor.block.index()];
            let mut top = from;
            while top > node && ancestor[top] > node {
                path.push(top);
                top = ancestor[top];
            }
            while let Some(below) = path.pop() {
                lowest[below] = lowest[below].min(lowest[top]);
                ancestor[below] = ancestor[top];
                top = below;
            }
            semi[node] = semi[node].min(lowest[from]);
        }
        lowest[node] = semi[node];
    }
    // Jumps of skew-binary lengths make each climb of the finished tree logarithmic.
    let (mut jump, mut depth) = (ancestor, lowest);
    (jump[0], depth[0]) = (0, 0);
    for node in 1..count {
        let mut up = idom[node];
        while up > semi[node] {
            up = if jump[up] > semi[node] { jump[up] } else { idom[up] };
        }
        let (far, farther) = (jump[up], jump[jump[up]]);
        let is_even = depth[up] - depth[far] == depth[far] - depth[farther];
        (idom[node], jump[node], depth[node]) =
            (up, if is_even { farther } else { up }, depth[up] + 1);
    }
    idom
}
