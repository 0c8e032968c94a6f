//! Where definitions meet: dominance frontiers, thinned so that they stay small in loop nests.

use esper_ir::entity::EntityRef;
use esper_ir::{Block, Cfg, Dominators};
use smallvec::SmallVec;

/// Following these frontiers transitively gives the iterated dominance frontier. A block in a loop
/// omits what it would reach through the loop's header anyway.
pub(crate) struct Frontiers(Vec<SmallVec<[Block; 4]>>);

impl Frontiers {
    /// `None` if they have more than `room` entries together.
    pub fn new(cfg: &Cfg, dominators: &Dominators, mut room: usize) -> Option<Frontiers> {
        let order = cfg.reverse_postorder();
        let mut frontiers = vec![SmallVec::<[Block; 4]>::new(); order.len()];
        // For each block, a header that stands in for it; inner loops are met first.
        let mut headers: Vec<Block> = (0..order.len()).map(Block::new).collect();
        for &join in order.iter().rev() {
            let stop = dominators.parent(join);
            for from in cfg.predecessors(join) {
                let is_back_edge = dominators.dominates(join, from.block);
                let mut next = Some(from.block);
                while let Some(block) = next.filter(|_| next != stop) {
                    let header = headers[block.index()];
                    if header != block {
                        headers[block.index()] = headers[header.index()];
                        next = Some(header);
                        continue;
                    }
                    if frontiers[block.index()].last() == Some(&join) {
                        break;
                    }
                    room = room.checked_sub(1)?;
                    frontiers[block.index()].push(join);
                    if is_back_edge {
                        headers[block.index()] = join;
                    }
                    next = dominators.parent(block);
                }
            }
        }
        Some(Frontiers(frontiers))
    }

    pub fn of(&self, block: Block) -> &[Block] {
        &self.0[block.index()]
    }
}
