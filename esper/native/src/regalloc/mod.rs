//! The register allocator: one forward walk over SSA code.
//!
//! Each block starts with the registers as its likeliest predecessor left them. When registers run
//! out, the value whose next use is farthest gives way, so a life is split wherever that helps and
//! a call on a rare path costs the other paths nothing. A live value that is in no register is in
//! its spill slot, or is a constant. Edges are reconciled afterwards, which takes time in
//! proportion to the registers, however many values are live.
//!
//! | Step | File |
//! |---|---|
//! | uses, lives and hints | `liveness` |
//! | what is in registers when a block starts | `entry` |
//! | the operands of each instruction | `walk` |
//! | moves on edges, and where each value is stored | `resolve` |
//! | sharing spill slots | `slots` |

mod checker;
mod entry;
mod liveness;
mod parallel;
mod resolve;
mod slots;
#[cfg(test)]
mod tests;
mod walk;

pub use checker::Checker;

use crate::convention::Convention;
use crate::machine::{Body, Reg, RegSet, Span, VReg, refill};
use esper_ir::OptLevel;
use liveness::Liveness;
use parallel::ParallelMoves;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Reg(Reg),
    /// A spill slot of 8 bytes. Until slots are shared out, its number is that of its value.
    Slot(u32),
    /// Nowhere: it is made afresh.
    Constant(VReg),
}

impl Place {
    /// A dense number for each place that can be written.
    fn index(self) -> Option<usize> {
        match self {
            Place::Reg(reg) => Some(reg.index()),
            Place::Slot(slot) => Some(Reg::COUNT + slot as usize),
            Place::Constant(_) => None,
        }
    }
}

/// Only a move from a constant may overwrite the scratch register on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: Place,
    pub to: Place,
}

#[derive(Clone, Default)]
pub struct Allocation {
    /// One for each operand of an instruction.
    pub places: Vec<Place>,
    /// In order, each with the instruction that it comes before.
    pub moves: Vec<(u32, Move)>,
    /// For each edge, its part of `edge_moves`.
    pub edges: Vec<Span>,
    pub edge_moves: Vec<Move>,
    pub slot_count: u32,
    /// Every register that holds a value at some point.
    pub used: RegSet,
}

/// What the registers hold at the start or the end of a block.
#[derive(Clone, Copy, Default)]
struct Snapshot {
    occupied: RegSet,
    dirty: RegSet,
    /// Where its values start in [`Allocator::held`], in order of register.
    first: u32,
}

/// Tables that are reused from function to function.
#[derive(Default)]
pub struct Allocator {
    pub allocation: Allocation,
    live: Liveness,
    entries: Vec<Snapshot>,
    exits: Vec<Snapshot>,
    held: Vec<VReg>,
    /// For each loop header, the registers of its parameters.
    carried: Vec<RegSet>,
    /// The values that need a slot.
    spilled: Vec<VReg>,
    parallel: ParallelMoves,
    unordered: Vec<Move>,
    spare_moves: Vec<(u32, Move)>,
    slots: slots::Slots,
}

/// The walk over one function.
struct Walk<'a> {
    body: &'a Body,
    convention: &'a Convention,
    tables: &'a mut Allocator,
    holders: [VReg; Reg::COUNT],
    occupied: RegSet,
    /// The registers whose values are not in their slots too.
    dirty: RegSet,
    /// Better left alone: the current loop's parameters return to them.
    carried: RegSet,
    inst: u32,
    frequency: f32,
    /// The instructions of the innermost loop, or of the function.
    region: Span,
}

impl Allocator {
    pub fn run(&mut self, body: &Body, convention: &Convention, opt: OptLevel) {
        self.live.compute(body, opt);
        refill(&mut self.allocation.places, body.operands.len(), Place::Slot(0));
        self.allocation.moves.clear();
        self.allocation.used = RegSet::EMPTY;
        refill(&mut self.carried, body.blocks.len(), RegSet::EMPTY);
        self.entries.clear();
        self.exits.clear();
        self.held.clear();
        self.spilled.clear();

        let mut walk = Walk {
            body,
            convention,
            tables: self,
            holders: [VReg::default(); Reg::COUNT],
            occupied: RegSet::EMPTY,
            dirty: RegSet::EMPTY,
            carried: RegSet::EMPTY,
            inst: 0,
            frequency: 1.0,
            region: Span::default(),
        };
        for block in 0..body.blocks.len() as u32 {
            walk.enter_block(block);
            walk.allocate_block(block);
        }
        walk.resolve();
    }
}

impl Walk<'_> {
    fn snapshot(&mut self) -> Snapshot {
        let first = self.tables.held.len() as u32;
        self.tables.held.extend(self.occupied.iter().map(|reg| self.holders[reg.index()]));
        Snapshot { occupied: self.occupied, dirty: self.dirty, first }
    }

    fn restore(&mut self, snapshot: Snapshot) {
        for reg in self.occupied.iter() {
            self.tables.live[self.holders[reg.index()]].reg = None;
        }
        for (reg, at) in snapshot.contents() {
            let vreg = self.tables.held[at];
            self.holders[reg.index()] = vreg;
            self.tables.live[vreg].reg = Some(reg);
        }
        (self.occupied, self.dirty) = (snapshot.occupied, snapshot.dirty);
    }
}

impl Snapshot {
    /// Each occupied register, with the index of its value in [`Allocator::held`].
    fn contents(self) -> impl Iterator<Item = (Reg, usize)> {
        self.occupied.iter().zip(self.first as usize..)
    }
}
