//! Natural loops: a header, and the blocks that it dominates and that lead back to it. A cycle with
//! several ways in is no loop of its own.

use esper_ir::entity::EntityRef;
use esper_ir::{Block, Cfg, Dominators};

pub struct Loop {
    pub header: Block,
    /// The last block that leads back to the header.
    pub latch: Block,
    /// The place of the loop around it.
    pub parent: Option<usize>,
    /// Its blocks that are in no inner loop, in reverse postorder.
    pub blocks: Vec<Block>,
}

pub struct Loops {
    /// Inner loops come before the loops around them.
    pub all: Vec<Loop>,
    innermost: Vec<Option<u32>>,
}

impl Loops {
    pub fn new(cfg: &Cfg, dominators: &Dominators) -> Loops {
        let order = cfg.reverse_postorder();
        let mut loops = Loops { all: Vec::new(), innermost: vec![None; order.len()] };
        // For each loop, one that it lies in, or itself: a shortcut to the outermost so far.
        let mut around: Vec<usize> = Vec::new();
        let mut work = Vec::new();
        let sources = |block| cfg.predecessors(block).iter().map(|from| from.block);
        for &header in order.iter().rev() {
            work.extend(sources(header).filter(|&from| dominators.dominates(header, from)));
            let Some(&latch) = work.last() else { continue };
            let number = loops.all.len();
            let mut blocks = vec![header];
            around.push(number);
            loops.innermost[header.index()] = Some(number as u32);
            while let Some(block) = work.pop() {
                let Some(mut inner) = loops.innermost(block) else {
                    loops.innermost[block.index()] = Some(number as u32);
                    blocks.push(block);
                    work.extend(sources(block));
                    continue;
                };
                while around[inner] != inner {
                    around[inner] = around[around[inner]];
                    inner = around[inner];
                }
                if inner != number {
                    around[inner] = number;
                    loops.all[inner].parent = Some(number);
                    work.extend(sources(loops.all[inner].header));
                }
            }
            blocks.sort_unstable_by_key(|&block| cfg.position(block));
            loops.all.push(Loop { header, latch, parent: None, blocks });
        }
        loops
    }

    fn innermost(&self, block: Block) -> Option<usize> {
        self.innermost[block.index()].map(|number| number as usize)
    }

    /// Whether an edge from the header of loop `number` to `target` leaves that loop.
    pub fn is_exit(&self, number: usize, target: Block) -> bool {
        self.innermost(target)
            .is_none_or(|inner| inner != number && self.all[inner].parent != Some(number))
    }
}
