//! After the walk: makes each edge fit its target, and settles where each spilled value is stored.

use super::liveness::{Kind, Liveness, NONE};
use super::{Allocator, Move, Place, Walk};
use crate::machine::{Body, Edge, Span, VReg};

impl Walk<'_> {
    pub(super) fn resolve(mut self) {
        let body = self.body;
        self.tables.unordered.clear();
        self.tables.allocation.edges.clear();
        let mut restored = body.blocks.len() as u32 - 1;
        for edge in &body.edges {
            let first = self.tables.unordered.len();
            let is_inherited =
                edge.args.is_empty() && self.tables.live.incoming(edge.to).len() == 1;
            if !is_inherited {
                if std::mem::replace(&mut restored, edge.from) != edge.from {
                    self.restore(self.tables.exits[edge.from as usize]);
                }
                self.reconcile(edge);
            }
            self.tables.allocation.edges.push(Span::new(first, self.tables.unordered.len()));
        }

        let tables = self.tables;
        tables.allocation.slot_count = 0;
        if !tables.spilled.is_empty() {
            tables.allocation.slot_count =
                tables.slots.assign(body, &mut tables.live, &tables.spilled);
            tables.place_stores(body);
        }
        let Allocator { allocation, parallel, unordered, live, .. } = tables;
        allocation.edge_moves.clear();
        for span in &mut allocation.edges {
            let first = allocation.edge_moves.len();
            if !span.is_empty() {
                let steps = unordered[span.range()].iter();
                steps.filter_map(|&step| settle(body, live, step)).for_each(|m| parallel.add(m));
                parallel.drain(self.convention.scratch, |step| allocation.edge_moves.push(step));
            }
            *span = Span::new(first, allocation.edge_moves.len());
        }
    }

    /// Lists the moves that turn the current registers into those that the target starts with.
    fn reconcile(&mut self, edge: &Edge) {
        let entry = self.tables.entries[edge.to as usize];
        let mut unsaved = self.dirty;
        for (reg, at) in entry.contents() {
            let vreg = self.tables.held[at];
            if self.tables.live[vreg].block == edge.to {
                continue;
            }
            let from = self.place_of(vreg);
            if let (Place::Reg(from), true) = (from, entry.dirty.has(reg)) {
                unsaved.set(from, false);
            }
            self.require(from, Place::Reg(reg));
        }
        let start = self.body.blocks[edge.to as usize].insts.start;
        for reg in unsaved.iter() {
            let vreg = self.holders[reg.index()];
            if self.tables.live.is_live_in(vreg, edge.to, start) {
                let slot = self.charge_store(vreg, self.frequency_of(edge));
                self.require(Place::Reg(reg), slot);
            }
        }
        for (param, arg) in self.body.transfers(edge) {
            let life = &self.tables.live[param];
            match life.born_in {
                Some(reg) => self.require(self.place_of(arg), Place::Reg(reg)),
                None if life.is_spilled => {
                    self.require(self.place_of(arg), Place::Slot(param.as_u32()));
                }
                None => {}
            }
        }
    }

    fn require(&mut self, from: Place, to: Place) {
        if from != to {
            self.tables.unordered.push(Move { from, to });
        }
    }
}

impl Allocator {
    /// Adds the stores at definitions, drops those that they replace, and numbers the slots.
    fn place_stores(&mut self, body: &Body) {
        let live = &self.live;
        for place in &mut self.allocation.places {
            *place = numbered(live, *place);
        }
        self.spilled.retain(|&vreg| is_stored_at_birth(body, live, vreg));
        self.spilled.sort_unstable_by_key(|&vreg| (live[vreg].extent.start, vreg.as_u32()));
        let mut births = self.spilled.iter().map(|&vreg| &live[vreg]).peekable();

        std::mem::swap(&mut self.allocation.moves, &mut self.spare_moves);
        let moves = &mut self.allocation.moves;
        moves.clear();
        let mut store_up_to = |inst: u32, moves: &mut Vec<(u32, Move)>| {
            while let Some(life) = births.next_if(|life| life.extent.start <= inst) {
                let from = Place::Reg(life.born_in.expect("it is stored from this register"));
                moves.push((life.extent.start, Move { from, to: Place::Slot(life.slot) }));
            }
        };
        for &(inst, step) in &self.spare_moves {
            store_up_to(inst, moves);
            moves.extend(settle(body, live, step).map(|step| (inst, step)));
        }
        store_up_to(NONE, moves);
    }
}

/// Whether one store where `vreg` is defined costs no more than one wherever it is evicted.
fn is_stored_at_birth(body: &Body, live: &Liveness, vreg: VReg) -> bool {
    let life = &live[vreg];
    let frequency = body.blocks[life.block as usize].frequency;
    life.born_in.is_some() && (life.kind == Kind::Untracked || life.store_cost >= frequency)
}

/// `step` with its slots numbered, or nothing if it is a store that has been made already.
fn settle(body: &Body, live: &Liveness, step: Move) -> Option<Move> {
    match step.to {
        Place::Slot(vreg) if is_stored_at_birth(body, live, VReg::from_u32(vreg)) => None,
        _ => Some(Move { from: numbered(live, step.from), to: numbered(live, step.to) }),
    }
}

fn numbered(live: &Liveness, place: Place) -> Place {
    match place {
        Place::Slot(vreg) => Place::Slot(live[VReg::from_u32(vreg)].slot),
        _ => place,
    }
}
