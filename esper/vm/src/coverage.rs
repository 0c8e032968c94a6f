//! Which instructions have run. A block always runs from its start, so one count per block says it.

use esper_ir::entity::{EntityRef, SecondaryMap};
use esper_ir::{Block, Symbol, Unit};

pub(crate) struct Coverage {
    /// Where each function's blocks start in the tables below.
    starts: SecondaryMap<Symbol, usize>,
    last_run: Vec<u32>,
    /// The non-zero entries of `last_run`.
    entered: Vec<usize>,
    kept: Vec<u32>,
    pub total: usize,
}

impl Coverage {
    pub fn new(unit: &Unit) -> Coverage {
        let mut starts = SecondaryMap::with_capacity(unit.decls.symbols().len());
        let mut blocks = 0;
        for (symbol, function) in unit.functions() {
            starts[symbol] = blocks;
            blocks += function.blocks.len();
        }
        let (last_run, kept) = (vec![0; blocks], vec![0; blocks]);
        Coverage { starts, last_run, entered: Vec::new(), kept, total: 0 }
    }

    pub fn start_run(&mut self) {
        self.entered.drain(..).for_each(|index| self.last_run[index] = 0);
    }

    #[inline]
    pub fn record(&mut self, function: Symbol, block: Block, count: usize) {
        let index = self.starts[function] + block.index();
        let recorded = &mut self.last_run[index];
        if *recorded < count as u32 && std::mem::replace(recorded, count as u32) == 0 {
            self.entered.push(index);
        }
    }

    pub fn keep(&mut self) {
        for &index in &self.entered {
            let gain = self.last_run[index].saturating_sub(self.kept[index]);
            self.kept[index] += gain;
            self.total += gain as usize;
        }
    }

    pub fn kept_in(&self, function: Symbol, block: Block) -> usize {
        self.kept[self.starts[function] + block.index()] as usize
    }
}
