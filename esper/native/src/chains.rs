//! Joins blocks that control runs straight through, so that later steps see one block.
//!
//! A branch to a block that only traps is a guard: an instruction, with no edge for the trap.
//! Code that checks every access or every sum has several of them for each real branch.

use crate::machine::refill;
use esper_ir::entity::{EntityRef, packed_option::PackedOption};
use esper_ir::{Block, Edge, Function, Terminator, Value};

#[derive(Clone, Copy, Default)]
struct Link {
    next: PackedOption<Block>,
    previous: PackedOption<Block>,
    /// For the first block of a chain, the last.
    last: PackedOption<Block>,
    entrances: u32,
    only_traps: bool,
    /// Only a guard has this.
    traps_if_zero: Option<bool>,
}

pub struct Guard<'a> {
    pub condition: Value,
    pub traps_if_zero: bool,
    pub trap: Block,
    pub onward: &'a Edge,
}

/// A chain goes by the name of its first block.
#[derive(Default)]
pub struct Chains {
    links: Vec<Link>,
}

impl Chains {
    pub fn find(&mut self, function: &Function) {
        let links = &mut self.links;
        refill(links, function.blocks.len(), Link::default());
        for (block, data) in &function.blocks {
            links[block.index()].only_traps = data.insts.is_empty()
                && matches!(data.terminator, Terminator::Trap | Terminator::Unreachable);
            data.terminator
                .edges()
                .iter()
                .for_each(|edge| links[edge.block.index()].entrances += 1);
        }
        for (block, data) in &function.blocks {
            let onward = match &data.terminator {
                Terminator::Jump(edge) => edge,
                Terminator::Branch(_, edges) => {
                    let traps = |edge: &Edge| links[edge.block.index()].only_traps;
                    let Some(trapping) = edges.iter().position(traps) else { continue };
                    links[block.index()].traps_if_zero = Some(trapping == 1);
                    &edges[1 - trapping]
                }
                _ => continue,
            };
            if links[onward.block.index()].entrances == 1 && onward.args.is_empty() {
                links[block.index()].next = onward.block.into();
                links[onward.block.index()].previous = block.into();
            }
        }
        for first in function.blocks.keys() {
            if self.links[first.index()].previous.is_none() {
                self.links[first.index()].last = self.forwards(first).last().into();
            }
        }
    }

    fn forwards(&self, first: Block) -> impl Iterator<Item = Block> {
        std::iter::successors(Some(first), |&block| self.next(block))
    }

    #[inline]
    pub fn next(&self, block: Block) -> Option<Block> {
        self.links[block.index()].next.expand()
    }

    #[inline]
    pub fn previous(&self, block: Block) -> Option<Block> {
        self.links[block.index()].previous.expand()
    }

    #[inline]
    pub fn last(&self, first: Block) -> Block {
        self.links[first.index()].last.expand().unwrap_or(first)
    }

    #[inline]
    pub fn guard<'a>(&self, function: &'a Function, block: Block) -> Option<Guard<'a>> {
        let traps_if_zero = self.links[block.index()].traps_if_zero?;
        let Terminator::Branch(condition, ref edges) = function[block].terminator else {
            return None;
        };
        let (trap, onward) =
            (&edges[usize::from(traps_if_zero)], &edges[usize::from(!traps_if_zero)]);
        Some(Guard { condition, traps_if_zero, trap: trap.block, onward })
    }

    #[inline]
    pub fn ending<'a>(&self, function: &'a Function, first: Block) -> &'a Terminator {
        &function[self.last(first)].terminator
    }

    /// The edges that leave a chain.
    #[inline]
    pub fn edges<'a>(&self, function: &'a Function, first: Block) -> &'a [Edge] {
        match self.guard(function, self.last(first)) {
            Some(guard) => std::slice::from_ref(guard.onward),
            None => self.ending(function, first).edges(),
        }
    }
}
