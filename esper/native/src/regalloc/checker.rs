//! Proves an allocation by running it on names instead of values.
//!
//! Each register and slot holds a set of virtual registers. A move copies a set, a result replaces
//! one, an edge adds each parameter wherever its argument is, and a join keeps what all its edges
//! agree on. Every read must find its own name. Nothing of the allocator's analysis is trusted.

use super::{Allocation, Move, Place};
use crate::convention::Convention;
use crate::machine::{Body, Edge, Inst, Reg, RegSet, Role, VReg, refill};
use esper_ir::entity::EntityRef;

/// A set of names, as the index of its first cell. Cells never change, so sets share them.
type Names = u32;
const NO_NAMES: Names = 0;

/// What an edge does with a value.
#[derive(Clone, Copy, Default)]
struct Crossing {
    /// The edge, counted from 1 over the whole run, for which the rest is valid.
    visit: u32,
    is_param: bool,
    /// The parameters that it is passed to.
    params: Names,
}

#[derive(Default)]
pub struct Checker {
    cells: Vec<(VReg, Names)>,
    /// For each block that has been reached, where its state starts in `states`.
    entries: Vec<Option<usize>>,
    states: Vec<Names>,
    is_pending: Vec<bool>,
    /// By place.
    current: Vec<Names>,
    at_exit: Vec<Names>,
    crossings: Vec<Crossing>,
    visit: u32,
}

impl Checker {
    pub fn check(
        &mut self,
        body: &Body,
        convention: &Convention,
        allocation: &Allocation,
    ) -> Result<(), String> {
        let places = Reg::COUNT + allocation.slot_count as usize;
        refill(&mut self.cells, 1, (VReg::default(), NO_NAMES));
        refill(&mut self.entries, body.blocks.len(), None);
        refill(&mut self.is_pending, body.blocks.len(), false);
        refill(&mut self.crossings, body.vregs.len(), Crossing::default());
        refill(&mut self.states, places, NO_NAMES);
        (self.entries[0], self.is_pending[0], self.visit) = (Some(0), true, 0);

        while self.is_pending.contains(&true) {
            for block in 0..body.blocks.len() {
                if let (true, Some(entry)) = (self.is_pending[block], self.entries[block]) {
                    self.is_pending[block] = false;
                    self.current.clear();
                    self.current.extend_from_slice(&self.states[entry..entry + places]);
                    self.run_block(body, convention, allocation, block)?;
                }
            }
        }
        Ok(())
    }

    fn run_block(
        &mut self,
        body: &Body,
        convention: &Convention,
        allocation: &Allocation,
        block: usize,
    ) -> Result<(), String> {
        let data = &body.blocks[block];
        let first = allocation.moves.partition_point(|&(inst, _)| inst < data.insts.start);
        let mut moves = allocation.moves[first..].iter().peekable();
        let writable = (allocation.used | convention.caller_saved()) & convention.allocatable;
        for inst in data.insts.start..data.insts.end {
            while let Some(&(_, step)) = moves.next_if(|&&(before, _)| before == inst) {
                self.run_move(step, convention.scratch, writable)?;
            }
            self.run_inst(body, &body.insts[inst as usize], &allocation.places, writable)
                .map_err(|problem| format!("instruction {inst} {problem}"))?;
            self.current[convention.scratch.index()] = NO_NAMES;
        }
        self.at_exit.clone_from(&self.current);
        for index in data.edges.range() {
            self.current.clone_from(&self.at_exit);
            for &step in &allocation.edge_moves[allocation.edges[index].range()] {
                self.run_move(step, convention.scratch, writable)?;
            }
            self.pass_arguments(body, &body.edges[index]);
            self.meet(body.edges[index].to as usize);
        }
        Ok(())
    }

    fn run_move(&mut self, step: Move, scratch: Reg, writable: RegSet) -> Result<(), String> {
        let names = match step.from {
            Place::Constant(vreg) => {
                self.current[scratch.index()] = NO_NAMES;
                self.with(NO_NAMES, vreg)
            }
            from => self.names_at(from),
        };
        let is_allowed = !matches!(step.to, Place::Reg(to) if to != scratch && !writable.has(to));
        match step.to.index().and_then(|to| self.current.get_mut(to)) {
            Some(to) if is_allowed => *to = names,
            _ => return Err(format!("a move writes {:?}", step.to)),
        }
        Ok(())
    }

    fn run_inst(
        &mut self,
        body: &Body,
        inst: &Inst,
        places: &[Place],
        writable: RegSet,
    ) -> Result<(), String> {
        let operands = &body.operands[inst.operands.range()];
        let placed = || operands.iter().zip(places[inst.operands.range()].iter().copied());
        // The registers that each role uses, and those that only fixed operands may.
        let mut by_role = [RegSet::EMPTY; 4];
        let (mut reserved, mut unfixed) = (inst.clobbers, RegSet::EMPTY);
        for (operand, place) in placed() {
            let vreg = operand.vreg;
            let is_legal = match place {
                Place::Reg(reg) => {
                    let is_repeated = !operand.is_read() && by_role[operand.role as usize].has(reg);
                    by_role[operand.role as usize] |= reg;
                    *(if operand.fixed.is_some() { &mut reserved } else { &mut unfixed }) |= reg;
                    operand.fixed.is_none_or(|fixed| fixed == reg)
                        && reg.bank() == body.vregs[vreg].bank
                        && writable.has(reg)
                        && !is_repeated
                }
                Place::Slot(_) => operand.allows_slot,
                Place::Constant(_) => false,
            };
            if !is_legal {
                return Err(format!("cannot have {vreg} in {place:?}"));
            }
            if operand.is_read() && !self.contains(self.names_at(place), vreg) {
                return Err(format!("reads {vreg} from {place:?}, which may not hold it"));
            }
        }
        let [read, late, written, early] =
            [Role::Read, Role::ReadLate, Role::Write, Role::WriteEarly]
                .map(|r| by_role[r as usize]);
        let shared = early & (read | late | written) | late & written | reserved & unfixed;
        if let Some(reg) = shared.first() {
            return Err(format!("uses {reg:?} for two things at once"));
        }
        inst.clobbers.iter().for_each(|reg| self.current[reg.index()] = NO_NAMES);
        // An older name of a result needs no erasing: the first path here brings none.
        for (operand, place) in placed().filter(|(operand, _)| !operand.is_read()) {
            if let Some(index) = place.index() {
                self.current[index] = self.with(NO_NAMES, operand.vreg);
            }
        }
        Ok(())
    }

    /// Forgets the parameters' old values, and finds their new ones.
    fn pass_arguments(&mut self, body: &Body, edge: &Edge) {
        if edge.args.is_empty() {
            return;
        }
        self.visit += 1;
        for (param, arg) in body.transfers(edge) {
            self.crossing(param).is_param = true;
            let params = self.crossing(arg).params;
            self.crossing(arg).params = self.with(params, param);
        }
        for place in 0..self.current.len() {
            let mut rest = self.current[place];
            if !self.iter(rest).any(|name| self.crossings[name.index()].visit == self.visit) {
                continue;
            }
            let mut renamed = NO_NAMES;
            while let Some(name) = self.pop(&mut rest) {
                let crossing = self.crossings[name.index()];
                let is_involved = crossing.visit == self.visit;
                if !(is_involved && crossing.is_param) {
                    renamed = self.with(renamed, name);
                }
                let mut params = if is_involved { crossing.params } else { NO_NAMES };
                while let Some(param) = self.pop(&mut params) {
                    renamed = self.with(renamed, param);
                }
            }
            self.current[place] = renamed;
        }
    }

    fn crossing(&mut self, vreg: VReg) -> &mut Crossing {
        let crossing = &mut self.crossings[vreg.index()];
        if crossing.visit != self.visit {
            *crossing = Crossing { visit: self.visit, ..Crossing::default() };
        }
        crossing
    }

    /// Narrows what `block` may assume to what also holds now.
    fn meet(&mut self, block: usize) {
        let Some(entry) = self.entries[block] else {
            (self.entries[block], self.is_pending[block]) = (Some(self.states.len()), true);
            return self.states.extend_from_slice(&self.current);
        };
        for place in 0..self.current.len() {
            let (mut known, now) = (self.states[entry + place], self.current[place]);
            if known == now || self.iter(known).all(|name| self.contains(now, name)) {
                continue;
            }
            let mut common = NO_NAMES;
            while let Some(name) = self.pop(&mut known) {
                if self.contains(now, name) {
                    common = self.with(common, name);
                }
            }
            (self.states[entry + place], self.is_pending[block]) = (common, true);
        }
    }

    fn names_at(&self, place: Place) -> Names {
        place.index().and_then(|index| self.current.get(index).copied()).unwrap_or(NO_NAMES)
    }

    fn with(&mut self, names: Names, vreg: VReg) -> Names {
        self.cells.push((vreg, names));
        self.cells.len() as Names - 1
    }

    fn pop(&self, names: &mut Names) -> Option<VReg> {
        let (first, rest) = self.cells[*names as usize];
        (std::mem::replace(names, rest) != NO_NAMES).then_some(first)
    }

    fn iter(&self, mut names: Names) -> impl Iterator<Item = VReg> {
        std::iter::from_fn(move || self.pop(&mut names))
    }

    fn contains(&self, names: Names, vreg: VReg) -> bool {
        self.iter(names).any(|name| name == vreg)
    }
}
