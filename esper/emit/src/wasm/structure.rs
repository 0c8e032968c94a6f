//! Turns any control-flow graph into WebAssembly's nested scopes, in near-linear time and without
//! copying a block.
//!
//! The blocks are put in a row in which each natural loop is contiguous. An edge that goes forward
//! leaves a `block`, and one that goes back to its loop's header repeats a `loop`. Any other edge
//! belongs to an irreducible region. Such a region is a `loop` too, which starts with a dispatcher:
//! an edge that enters it, or goes back in it, says which block it wants and goes there.

use crate::body::Body;
use esper_ir::entity::EntityRef;
use esper_ir::{Block, Dominators, Terminator};

pub enum Node {
    Block(Block),
    /// Branches to the node whose place in this list is in the selector variable.
    Dispatcher(Vec<usize>),
}

/// The nodes `start..end`. A branch to a loop goes to its start, and to a block to its end.
#[derive(Clone, Copy)]
pub struct Scope {
    pub start: usize,
    pub end: usize,
    pub is_loop: bool,
}

/// How an edge is taken.
#[derive(Clone, Copy)]
pub struct Route {
    pub node: usize,
    /// What to tell `node`, if it is a dispatcher.
    pub selector: Option<u32>,
}

#[derive(Clone, Copy, Default)]
struct Place {
    node: usize,
    /// The end of the natural loop that the block heads; else 0.
    loop_end: usize,
    /// The dispatcher of the region that the block, or the loop that it heads, lies directly in.
    dispatcher: Option<usize>,
    selector: Option<u32>,
}

pub struct Structure {
    pub nodes: Vec<Node>,
    /// In the order in which they open.
    pub scopes: Vec<Scope>,
    places: Vec<Place>,
}

impl Structure {
    pub fn new(body: &Body) -> Structure {
        let places = vec![Place::default(); body.function.blocks.len()];
        let mut structure = Structure { nodes: Vec::new(), scopes: Vec::new(), places };
        structure.place_nodes(body, &Row::new(body));
        structure.number_entries(body);
        structure.add_blocks(body);
        structure
    }

    pub fn node(&self, block: Block) -> usize {
        self.places[block.index()].node
    }

    pub fn route(&self, from: usize, to: Block) -> Route {
        let place = self.places[to.index()];
        match self.dispatcher_between(from, to) {
            Some(node) => Route { node, selector: place.selector },
            None => Route { node: place.node, selector: None },
        }
    }

    /// The edge of the block at `node` that needs no branch, because it leads to the next node.
    pub fn falls_through(&self, node: usize, terminator: &Terminator) -> Option<usize> {
        let can_fall = matches!(terminator, Terminator::Jump(_) | Terminator::Branch(..));
        let mut edges = if can_fall { terminator.edges() } else { &[] }.iter();
        edges.position(|edge| self.route(node, edge.block).node == node + 1)
    }

    fn dispatcher_between(&self, from: usize, to: Block) -> Option<usize> {
        let place = self.places[to.index()];
        let retreats = from >= place.node.max(place.loop_end);
        place.dispatcher.filter(|&dispatcher| from < dispatcher || retreats)
    }

    /// Lists the nodes and the loops. Regions that overlap become one, and a region lasts until the
    /// natural loops that start in it have ended.
    fn place_nodes(&mut self, body: &Body, row: &Row) {
        struct Open {
            start: usize,
            /// A position in the row.
            last: usize,
            header: Option<Block>,
        }
        let mut open: Vec<Open> = Vec::new();
        for (position, &block) in row.blocks.iter().enumerate() {
            let sources = body.cfg.predecessors(block).iter();
            let latest = sources.map(|from| row.positions[from.block.index()]).max();
            let end = position + row.sizes[block.index()];
            if let Some(last) = latest.filter(|&latest| latest >= end) {
                match open.last_mut().filter(|scope| scope.header.is_none()) {
                    Some(region) => region.last = region.last.max(last),
                    None => {
                        open.push(Open { start: self.nodes.len(), last, header: None });
                        self.nodes.push(Node::Dispatcher(Vec::new()));
                    }
                }
            }
            let region = open.last().filter(|scope| scope.header.is_none());
            let (node, dispatcher) = (self.nodes.len(), region.map(|region| region.start));
            self.places[block.index()] = Place { node, dispatcher, ..Place::default() };
            self.nodes.push(Node::Block(block));
            if row.is_header[block.index()] {
                open.push(Open { start: node, last: end - 1, header: Some(block) });
            }
            while let Some(Open { start, header, .. }) = open.pop_if(|scope| scope.last <= position)
            {
                self.scopes.push(Scope { start, end: node + 1, is_loop: true });
                if let Some(header) = header {
                    self.places[header.index()].loop_end = node + 1;
                }
            }
        }
    }

    fn number_entries(&mut self, body: &Body) {
        for &block in body.cfg.reverse_postorder() {
            let mut sources = body.cfg.predecessors(block).iter();
            let through =
                sources.find_map(|from| self.dispatcher_between(self.node(from.block), block));
            if let Some(Node::Dispatcher(targets)) = through.map(|node| &mut self.nodes[node]) {
                let place = &mut self.places[block.index()];
                place.selector = Some(targets.len() as u32);
                targets.push(place.node);
            }
        }
    }

    /// Adds a block before each target of a forward branch. It starts at the earliest such branch,
    /// or earlier if it would otherwise cut through a scope that ends in between.
    fn add_blocks(&mut self, body: &Body) {
        let mut earliest = vec![usize::MAX; self.nodes.len() + 1];
        for (node, kind) in self.nodes.iter().enumerate() {
            let mut branch = |to: usize| earliest[to] = earliest[to].min(node);
            match kind {
                Node::Dispatcher(targets) => targets.iter().copied().for_each(branch),
                Node::Block(block) => {
                    let terminator = &body.function[*block].terminator;
                    let falling = self.falls_through(node, terminator);
                    for (index, edge) in terminator.edges().iter().enumerate() {
                        if Some(index) != falling {
                            branch(self.route(node, edge.block).node);
                        }
                    }
                }
            }
        }
        let mut loops = std::mem::take(&mut self.scopes).into_iter().peekable();
        let mut outermost: Vec<Scope> = Vec::new();
        for (end, &start) in earliest.iter().enumerate() {
            let block = (start < end).then_some(Scope { start, end, is_loop: false });
            for mut scope in std::iter::from_fn(|| loops.next_if(|l| l.end == end)).chain(block) {
                while let Some(inner) = outermost.pop_if(|inner| inner.end > scope.start) {
                    scope.start = scope.start.min(inner.start);
                }
                outermost.push(scope);
                self.scopes.push(scope);
            }
        }
        self.scopes.reverse();
        self.scopes.sort_by_key(|scope| scope.start);
    }
}

/// The reachable blocks in reverse postorder, but with each natural loop in one piece.
struct Row {
    blocks: Vec<Block>,
    positions: Vec<usize>,
    /// The blocks in the loop that a block heads; else 1.
    sizes: Vec<usize>,
    is_header: Vec<bool>,
}

impl Row {
    fn new(body: &Body) -> Row {
        let (order, count) = (body.cfg.reverse_postorder(), body.function.blocks.len());
        let (parents, is_header) = natural_loops(body);
        let mut sizes = vec![1; count];
        for block in order[1..].iter().rev() {
            sizes[parents[block.index()]] += sizes[block.index()];
        }
        let mut blocks = vec![Block::ENTRY; order.len()];
        let (mut positions, mut next_inside) = (vec![0; count], vec![1; count]);
        for &block in &order[1..] {
            let (index, parent) = (block.index(), parents[block.index()]);
            positions[index] = next_inside[parent];
            next_inside[parent] += sizes[index];
            next_inside[index] = positions[index] + 1;
            blocks[positions[index]] = block;
        }
        Row { blocks, positions, sizes, is_header }
    }
}

/// For each block, the header of the innermost loop around it (else the entry), and whether it is a
/// header itself. Inner loops are found first, and from then on count as one block.
fn natural_loops(body: &Body) -> (Vec<usize>, Vec<bool>) {
    let (cfg, count) = (&body.cfg, body.function.blocks.len());
    let dominators = Dominators::new(cfg);
    let (mut parents, mut is_header) = (vec![Block::ENTRY.index(); count], vec![false; count]);
    let mut merged_into: Vec<usize> = (0..count).collect();
    let sources = |block| cfg.predecessors(block).iter().map(|from| from.block);
    let mut pending = Vec::new();
    for &header in cfg.reverse_postorder().iter().rev() {
        pending.extend(sources(header).filter(|&from| dominators.dominates(header, from)));
        is_header[header.index()] = !pending.is_empty();
        while let Some(block) = pending.pop() {
            let mut member = block.index();
            while merged_into[member] != member {
                merged_into[member] = merged_into[merged_into[member]];
                member = merged_into[member];
            }
            if member != header.index() {
                (parents[member], merged_into[member]) = (header.index(), header.index());
                pending.extend(sources(Block::new(member)));
            }
        }
    }
    (parents, is_header)
}
