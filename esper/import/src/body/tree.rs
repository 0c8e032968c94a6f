//! A growing tree in which an ancestor is found in logarithmic time.

/// Nodes are numbered as they are added. Node 0 is the root, and its own parent.
#[derive(Default)]
pub struct Tree {
    nodes: Vec<Node>,
}

#[derive(Clone, Copy, Default)]
struct Node {
    parent: u32,
    /// An ancestor whose distance follows the skew-binary numbers.
    jump: u32,
    depth: u32,
}

impl Tree {
    /// Leaves only the root.
    pub fn reset(&mut self) {
        self.nodes.clear();
        self.nodes.push(Node::default());
    }

    pub fn add(&mut self, parent: u32) -> u32 {
        let above = self.node(parent);
        let middle = self.node(above.jump);
        let is_even = above.depth - middle.depth == middle.depth - self.node(middle.jump).depth;
        let jump = if is_even { middle.jump } else { parent };
        self.nodes.push(Node { parent, jump, depth: above.depth + 1 });
        self.nodes.len() as u32 - 1
    }

    pub fn parent(&self, node: u32) -> u32 {
        self.node(node).parent
    }

    /// The highest ancestor of `node` that `holds` for. It must hold for `node` and not for the
    /// root, and change once on the way.
    pub fn highest(&self, mut node: u32, holds: impl Fn(u32) -> bool) -> u32 {
        loop {
            let Node { parent, jump, .. } = self.node(node);
            if !holds(parent) {
                return node;
            }
            node = if holds(jump) { jump } else { parent };
        }
    }

    fn node(&self, node: u32) -> Node {
        self.nodes[node as usize]
    }
}
