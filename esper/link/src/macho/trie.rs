//! The tree of exports, in which the edges from the root to a node spell a name.

use crate::bytes::Put;
use gimli::leb128::write::uleb128_size;
use std::ops::Range;

pub struct Export<'a> {
    pub name: &'a [u8],
    pub flags: u64,
    /// From the start of the image.
    pub offset: u64,
}

struct Node<'e> {
    /// All that are at or below it, and the length of what their names share.
    exports: &'e [Export<'e>],
    depth: usize,
    children: Range<usize>,
    offset: usize,
}

/// The exports must be in the order of their names.
pub fn write(exports: &[Export], out: &mut Vec<u8>) {
    if exports.is_empty() {
        return;
    }
    let mut nodes = vec![Node { exports, depth: 0, children: 0..0, offset: 0 }];
    let mut next = 0;
    while let Some(&Node { exports, depth, .. }) = nodes.get(next) {
        let first = nodes.len();
        let below = &exports[usize::from(exports[0].name.len() == depth)..];
        for exports in below.chunk_by(|a, b| a.name[depth] == b.name[depth]) {
            let [low, high] =
                [&exports[0], &exports[exports.len() - 1]].map(|it| &it.name[depth..]);
            let depth = depth + low.iter().zip(high).take_while(|(a, b)| a == b).count();
            nodes.push(Node { exports, depth, children: 0..0, offset: 0 });
        }
        nodes[next].children = first..nodes.len();
        next += 1;
    }
    // A node's size depends on its children's offsets, so these grow until they stand still.
    let (start, mut is_moving) = (out.len(), true);
    while std::mem::take(&mut is_moving) {
        out.truncate(start);
        for index in 0..nodes.len() {
            let offset = out.len() - start;
            is_moving |= std::mem::replace(&mut nodes[index].offset, offset) != offset;
            put_node(&nodes[index], &nodes, out);
        }
    }
}

fn put_node(node: &Node, nodes: &[Node], out: &mut Vec<u8>) {
    match node.exports[0] {
        Export { name, flags, offset } if name.len() == node.depth => {
            out.put(&[(uleb128_size(flags) + uleb128_size(offset)) as u8]).uleb(flags).uleb(offset);
        }
        _ => out.push(0),
    }
    out.push(node.children.len() as u8);
    for child in &nodes[node.children.clone()] {
        out.put(&child.exports[0].name[node.depth..child.depth])
            .put(&[0])
            .uleb(child.offset as u64);
    }
}
