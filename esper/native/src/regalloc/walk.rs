//! Gives each operand of each instruction a place, evicting and reloading on the way.

use super::liveness::{Kind, NONE};
use super::{Move, Place, Walk};
use crate::machine::{Inst, Operand, Reg, RegSet, Role, VReg};
use std::hint::select_unpredictable;

/// Added to the distance of a use outside the current loop.
const FAR: u64 = 1 << 32;

/// A spilled value is worth loading, rather than reading in place, if it is read again this soon.
const SOON: u32 = 16;

impl Walk<'_> {
    pub(super) fn allocate_block(&mut self, block: u32) {
        let body = self.body;
        let data = &body.blocks[block as usize];
        for inst in &body.insts[data.insts.range()] {
            if inst.is_constrained {
                self.allocate::<true>(inst);
            } else {
                self.allocate::<false>(inst);
            }
            self.inst += 1;
        }
        for arg in body.edges[data.edges.range()].iter().flat_map(|edge| edge.args.range()) {
            self.pass_use(body.operands[arg].vreg, arg);
        }
        let exit = self.snapshot();
        self.tables.exits.push(exit);
    }

    #[inline]
    fn allocate<const IS_CONSTRAINED: bool>(&mut self, inst: &Inst) {
        let operands = &self.body.operands[inst.operands.range()];
        let fixed = |operand: &Operand| operand.fixed.filter(|_| IS_CONSTRAINED);
        // Only fixed operands may use these.
        let mut reserved = if IS_CONSTRAINED { inst.clobbers } else { RegSet::EMPTY };
        operands.iter().filter_map(fixed).for_each(|reg| reserved |= reg);

        // `locked` is read by the instruction, and `kept` must not receive a result.
        let (mut locked, mut kept, mut vacated) = (reserved, reserved, RegSet::EMPTY);
        let mut natural = None;
        let mut rest = inst.operands.range().zip(operands).peekable();
        while let Some((index, operand)) = rest.next_if(|(_, operand)| operand.is_read()) {
            let vreg = operand.vreg;
            let place = match (fixed(operand), self.tables.live[vreg].reg) {
                (Some(reg), _) => {
                    self.tables
                        .parallel
                        .add(Move { from: self.place_of(vreg), to: Place::Reg(reg) });
                    Place::Reg(reg)
                }
                (_, Some(reg)) if !reserved.has(reg) => Place::Reg(reg),
                _ => self.fetch(operand, index, locked),
            };
            self.tables.allocation.places[index] = place;
            let is_last = self.pass_use(vreg, index);
            let life = &mut self.tables.live[vreg];
            if let Some(reg) = life.reg {
                locked |= reg;
                kept.add_if(reg, operand.role == Role::ReadLate);
                vacated.add_if(reg, is_last);
                life.reg = select_unpredictable(is_last, None, Some(reg));
                natural = natural.or(select_unpredictable(is_last, Some(reg), None));
            }
        }
        (self.occupied, self.dirty) = (self.occupied - vacated, self.dirty - vacated);
        if IS_CONSTRAINED {
            self.clear_reserved(inst, reserved, locked);
        }

        let mut unused = RegSet::EMPTY;
        for (index, operand) in rest {
            let avoid = if operand.role == Role::WriteEarly { kept | locked } else { kept };
            let reg = fixed(operand).unwrap_or_else(|| self.take(operand.vreg, avoid, natural));
            self.define(operand.vreg, reg);
            self.tables.allocation.places[index] = Place::Reg(reg);
            kept |= reg;
            unused.add_if(reg, self.tables.live[operand.vreg].upcoming == NONE);
        }
        unused.iter().for_each(|reg| self.release(reg));
    }

    /// Finds a place outside `avoid` for an operand that is not in one.
    fn fetch(&mut self, operand: &Operand, index: usize, avoid: RegSet) -> Place {
        let vreg = operand.vreg;
        let from = self.place_of(vreg);
        if operand.allows_slot && matches!(from, Place::Slot(_)) {
            let uses = &self.tables.live.uses;
            let again = uses.get(uses[index].next as usize).filter(|_| !uses[index].is_last);
            let is_soon = again.is_some_and(|again| again.inst - self.inst < SOON);
            if !is_soon || self.free_for(vreg, avoid).is_empty() {
                return from;
            }
        }
        let reg = self.take(vreg, avoid, None);
        match from {
            Place::Reg(old) => self.relocate(old, reg),
            _ => self.assign(vreg, reg, false),
        }
        self.insert(Move { from, to: Place::Reg(reg) });
        Place::Reg(reg)
    }

    /// Gets the values that outlive `inst` out of its way, and brings its fixed operands in.
    fn clear_reserved(&mut self, inst: &Inst, reserved: RegSet, locked: RegSet) {
        let mut threatened = self.occupied & reserved;
        if !threatened.is_empty() && inst.clobbers.is_empty() {
            let operands = &self.body.operands[inst.operands.range()];
            threatened = RegSet::EMPTY;
            for (operand, reg) in operands.iter().filter_map(|o| Some((o, o.fixed?))) {
                if self.occupied.has(reg) && self.holders[reg.index()] != operand.vreg {
                    threatened |= reg;
                }
            }
        }
        for reg in threatened.iter() {
            let vreg = self.holders[reg.index()];
            let free = self.free_for(vreg, locked);
            // Saving one more register in the prologue is too much to pay for a rare call.
            let is_rare = inst.is_call && self.frequency < 0.1;
            let free = if is_rare { free & self.tables.allocation.used } else { free };
            if free.is_empty() || self.tables.live[vreg].kind == Kind::Constant {
                self.evict(reg);
            } else {
                let refuge = self.choose(vreg, free, None);
                self.tables.parallel.add(Move { from: Place::Reg(reg), to: Place::Reg(refuge) });
                self.relocate(reg, refuge);
            }
        }
        let (moves, before) = (&mut self.tables.allocation.moves, self.inst);
        self.tables.parallel.drain(self.convention.scratch, |step| moves.push((before, step)));
    }

    /// Notes that an operand has been read. Returns whether its value is wanted no more.
    #[inline]
    fn pass_use(&mut self, vreg: VReg, operand: usize) -> bool {
        let read = self.tables.live.uses[operand];
        let life = &mut self.tables.live[vreg];
        (life.upcoming, life.previous) = (read.next, read.inst);
        // A constant that was loaded ahead of a loop stays until the end of it.
        read.is_last & ((life.kind != Kind::Constant) | (life.extent.end <= read.inst + 1))
    }

    /// A register outside `avoid` that is free, if need be by eviction.
    #[inline]
    fn take(&mut self, vreg: VReg, avoid: RegSet, vacated: Option<Reg>) -> Reg {
        let free = self.free_for(vreg, avoid);
        if free.is_empty() {
            let victim = self.farthest(self.usable_for(vreg) - avoid);
            self.evict(victim);
            return victim;
        }
        self.choose(vreg, free, vacated)
    }

    #[inline]
    pub(super) fn usable_for(&self, vreg: VReg) -> RegSet {
        self.convention.allocatable & self.tables.live[vreg].bank.regs()
    }

    #[inline]
    pub(super) fn free_for(&self, vreg: VReg, avoid: RegSet) -> RegSet {
        self.usable_for(vreg) - self.occupied - avoid
    }

    /// The best of the `free` registers for `vreg`. `natural` is one that would save a move.
    #[inline]
    pub(super) fn choose(&mut self, vreg: VReg, free: RegSet, natural: Option<Reg>) -> Reg {
        let live = &mut self.tables.live;
        let (leader, crosses_call) = (live[vreg].leader.expand(), live[vreg].crosses_call);
        let wish = leader.and_then(|leader| live[leader].wish);
        let callee_saved = self.convention.callee_saved;
        let suitable = if crosses_call { free.preferring(callee_saved) } else { free };
        let reg = match (wish, natural) {
            (Some(reg), _) if suitable.has(reg) || (free & self.carried).has(reg) => reg,
            (_, Some(reg)) if (suitable - self.carried).has(reg) => reg,
            _ => {
                let best = suitable.preferring(!self.carried).preferring(!callee_saved);
                best.preferring(self.tables.allocation.used | !callee_saved).first().unwrap()
            }
        };
        if let (Some(leader), None) = (leader, wish) {
            live[leader].wish = Some(reg);
        }
        reg
    }

    /// The one among some occupied registers whose value is least worth keeping.
    pub(super) fn farthest(&self, regs: RegSet) -> Reg {
        let farthest = regs.iter().max_by_key(|&reg| {
            let distance = self.distance(self.holders[reg.index()]);
            if self.dirty.has(reg) { distance } else { 2 * distance }
        });
        farthest.expect("an instruction has fewer operands than there are registers")
    }

    /// About how many instructions run before `vreg` is read again.
    #[inline]
    pub(super) fn distance(&self, vreg: VReg) -> u64 {
        let (life, next) = (&self.tables.live[vreg], self.tables.live.next_use(vreg));
        if next < self.region.end {
            // What is only handed over is really needed at some point of the next trip.
            let later = (self.region.end - self.region.start) / 2;
            u64::from(
                next - self.inst + if self.tables.live.is_handed_over(vreg) { later } else { 0 },
            )
        } else if life.previous >= self.region.start && life.extent.start < self.region.start {
            u64::from(self.region.end - self.inst + (life.previous - self.region.start))
        } else {
            FAR + u64::from(next)
        }
    }

    #[inline]
    pub(super) fn place_of(&self, vreg: VReg) -> Place {
        let life = &self.tables.live[vreg];
        match life.reg {
            Some(reg) => Place::Reg(reg),
            None if life.kind == Kind::Constant => Place::Constant(vreg),
            None => Place::Slot(vreg.as_u32()),
        }
    }

    #[inline]
    pub(super) fn define(&mut self, vreg: VReg, reg: Reg) {
        let life = &mut self.tables.live[vreg];
        life.born_in = Some(reg);
        let is_tracked = life.kind == Kind::Tracked;
        if !is_tracked {
            self.charge_store(vreg, 0.0);
        }
        self.assign(vreg, reg, is_tracked);
    }

    #[inline]
    pub(super) fn assign(&mut self, vreg: VReg, reg: Reg, is_dirty: bool) {
        self.holders[reg.index()] = vreg;
        self.tables.live[vreg].reg = Some(reg);
        self.occupied |= reg;
        self.tables.allocation.used |= reg;
        self.dirty.set(reg, is_dirty);
    }

    #[inline]
    pub(super) fn release(&mut self, reg: Reg) {
        self.tables.live[self.holders[reg.index()]].reg = None;
        self.occupied.set(reg, false);
        self.dirty.set(reg, false);
    }

    pub(super) fn relocate(&mut self, from: Reg, to: Reg) {
        let (vreg, is_dirty) = (self.holders[from.index()], self.dirty.has(from));
        self.release(from);
        self.assign(vreg, to, is_dirty);
    }

    fn evict(&mut self, reg: Reg) {
        if self.dirty.has(reg) {
            let to = self.charge_store(self.holders[reg.index()], self.frequency);
            self.insert(Move { from: Place::Reg(reg), to });
        }
        self.release(reg);
    }

    /// Notes a store of `vreg` that runs with this frequency, and returns its slot.
    pub(super) fn charge_store(&mut self, vreg: VReg, frequency: f32) -> Place {
        let life = &mut self.tables.live[vreg];
        life.store_cost += frequency;
        if !std::mem::replace(&mut life.is_spilled, true) {
            self.tables.spilled.push(vreg);
        }
        Place::Slot(vreg.as_u32())
    }

    fn insert(&mut self, step: Move) {
        self.tables.allocation.moves.push((self.inst, step));
    }
}
