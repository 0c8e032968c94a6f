//! Decides what is in registers when a block starts. Any decision is right, because the edges are
//! made to fit afterwards; these aim to put the moves on the edges that run least.

use super::Walk;
use super::liveness::{Kind, NONE};
use crate::machine::{Bank, Edge, Reg, RegSet, Span, VReg};
use smallvec::SmallVec;

/// How far into a loop its header looks, in instructions.
const LOOKAHEAD: u32 = 192;

/// What the start of a loop needs.
#[derive(Default)]
struct Demand {
    /// Values from before the loop, in order of first use.
    invariants: SmallVec<[VReg; 32]>,
    /// The most values of its own that are live at once, by bank.
    peak: [u32; 2],
    /// Whether most trips make a call.
    calls: bool,
}

impl Walk<'_> {
    pub(super) fn enter_block(&mut self, block: u32) {
        let body = self.body;
        let data = &body.blocks[block as usize];
        self.frequency = data.frequency;
        self.region = Span::new(0, body.insts.len());
        if !data.in_loop.is_empty() {
            let blocks = &body.blocks[data.in_loop.range()];
            self.region = Span { end: blocks[blocks.len() - 1].insts.end, ..blocks[0].insts };
        }
        self.carried = self.tables.carried[data.in_loop.start as usize];

        let incoming = self.tables.live.incoming(block);
        let is_join = incoming.len() > 1;
        let walked = incoming.iter().map(|&edge| &body.edges[edge as usize]);
        let model = walked
            .filter(|edge| edge.from < block)
            .reduce(|best, edge| if self.merit(edge) > self.merit(best) { edge } else { best });
        if let Some(edge) = model {
            self.inherit(edge, is_join);
        }
        if data.in_loop.start == block && !data.in_loop.is_empty() {
            self.prepare_loop(block);
        }
        for &param in body.params_of(block) {
            let life = &mut self.tables.live[param];
            life.born_in = life.reg;
            match (life.reg, life.leader.expand()) {
                (Some(reg), Some(leader)) if leader == param => life.wish = Some(reg),
                (None, _) if life.upcoming != NONE => _ = self.charge_store(param, 0.0),
                _ => {}
            }
        }
        let entry = self.snapshot();
        self.tables.entries.push(entry);
    }

    pub(super) fn frequency_of(&self, edge: &Edge) -> f32 {
        let frequency = |block: u32| self.body.blocks[block as usize].frequency;
        frequency(edge.from).min(frequency(edge.to))
    }

    /// How well an edge would do as the model for its target. One that a call has emptied would
    /// make all the others store their registers, so it has to be much likelier than they are.
    fn merit(&self, edge: &Edge) -> f32 {
        let held = self.tables.exits[edge.from as usize].occupied.len() + 1;
        self.frequency_of(edge) * (held * held) as f32
    }

    /// Starts from the registers as `edge` leaves them, and adds the parameters.
    fn inherit(&mut self, edge: &Edge, is_join: bool) {
        if edge.from + 1 != edge.to {
            self.restore(self.tables.exits[edge.from as usize]);
        }
        // Until the parameters are placed, `born_in` holds where their arguments are.
        for (param, arg) in self.body.transfers(edge) {
            self.tables.live[param].born_in = self.tables.live[arg].reg;
        }
        for reg in self.occupied.iter() {
            let (live, vreg) = (&self.tables.live, self.holders[reg.index()]);
            let may_be_stale = is_join && live[vreg].kind == Kind::Untracked;
            if may_be_stale || !live.is_live_in(vreg, edge.to, self.inst) {
                self.release(reg);
            }
        }
        if is_join && !self.occupied.is_empty() {
            self.weigh_predecessors(edge.to);
        }
        for &param in self.body.params_of(edge.to) {
            let natural = self.tables.live[param].born_in.filter(|&reg| !self.occupied.has(reg));
            if let Some(reg) = natural.filter(|_| self.wants_reg(param)) {
                self.assign(param, reg, true);
            }
        }
        for (param, arg) in self.body.transfers(edge) {
            let life = &self.tables.live[param];
            if life.reg.is_none() && self.wants_reg(param) {
                let is_in_memory =
                    life.born_in.is_none() && self.tables.live[arg].kind != Kind::Constant;
                if !is_in_memory || self.is_worth_loading(param) {
                    self.admit(param);
                }
            }
        }
    }

    fn wants_reg(&self, param: VReg) -> bool {
        let (live, life) = (&self.tables.live, &self.tables.live[param]);
        // On its way to a parameter that is in memory, it may as well wait in that same slot.
        let is_in_memory = |leader: VReg| live[leader].is_spilled && live[leader].born_in.is_none();
        let is_in_transit =
            live.is_handed_over(param) && life.leader.expand().is_some_and(is_in_memory);
        life.kind == Kind::Tracked && life.upcoming != NONE && !is_in_transit
    }

    fn is_worth_loading(&self, param: VReg) -> bool {
        !self.tables.live.is_handed_over(param)
            && !self.free_for(param, RegSet::EMPTY).is_empty()
            && self.is_needed_before_call(param)
    }

    fn is_needed_before_call(&self, vreg: VReg) -> bool {
        let live = &self.tables.live;
        !live.has_call(self.inst, live.next_use(vreg).min(self.region.end - 1))
    }

    /// Gives a parameter a register, unless all that have one are needed sooner.
    fn admit(&mut self, param: VReg) {
        let free = self.free_for(param, RegSet::EMPTY);
        let reg = if free.is_empty() {
            let reg = self.farthest(self.usable_for(param));
            if self.distance(self.holders[reg.index()]) <= self.distance(param) {
                return;
            }
            self.release(reg);
            reg
        } else {
            self.choose(param, free, None)
        };
        self.assign(param, reg, true);
    }

    /// Lets go of values that the other predecessors would have to reload for little gain.
    fn weigh_predecessors(&mut self, block: u32) {
        let mut present = [0.0; Reg::COUNT];
        let mut total = 0.0;
        for &edge in self.tables.live.incoming(block) {
            let edge = &self.body.edges[edge as usize];
            let Some(&exit) = self.tables.exits.get(edge.from as usize) else { continue };
            let frequency = self.frequency_of(edge);
            total += frequency;
            for (theirs, at) in exit.contents() {
                if let Some(ours) = self.tables.live[self.tables.held[at]].reg {
                    present[ours.index()] += frequency;
                    self.dirty.set(ours, self.dirty.has(ours) || exit.dirty.has(theirs));
                }
            }
        }
        for reg in self.occupied.iter() {
            let vreg = self.holders[reg.index()];
            let is_constant = self.tables.live[vreg].kind == Kind::Constant;
            let is_common = present[reg.index()] >= 0.75 * total;
            if !is_common && (is_constant || !self.is_needed_before_call(vreg)) {
                self.release(reg);
            }
        }
    }

    /// Trades what the loop does not use for what it does, so that it need not spill or reload.
    fn prepare_loop(&mut self, header: u32) {
        let demand = self.survey_loop(header);
        let params = self.body.params_of(header);
        let keepers = if demand.calls { self.convention.callee_saved } else { !RegSet::EMPTY };

        for bank in [Bank::Int, Bank::Float] {
            let mut idle = RegSet::EMPTY;
            for reg in (self.occupied & bank.regs()).iter() {
                let vreg = self.holders[reg.index()];
                idle.set(reg, self.tables.live.next_use(vreg) >= self.region.end);
            }
            let wanted = params.iter().chain(&demand.invariants);
            let wanted = wanted.filter(|&&vreg| self.tables.live[vreg].bank == bank).count() as u32;
            let regs = self.convention.allocatable & bank.regs();
            let spare = regs.len().saturating_sub(wanted + demand.peak[bank as usize]);
            let spare = spare.min((regs & keepers).len().saturating_sub(wanted));
            (idle - keepers).iter().for_each(|reg| self.release(reg));
            while (idle & self.occupied).len() > spare {
                self.release(self.farthest(idle & self.occupied));
            }
        }

        for &vreg in params.iter().chain(&demand.invariants) {
            let life = self.tables.live[vreg];
            let is_param = life.block == header;
            if is_param && !self.wants_reg(vreg) {
                continue;
            }
            let must_survive = demand.calls && (life.crosses_call || !is_param);
            let homes = if must_survive { keepers } else { !RegSet::EMPTY };
            let free = self.free_for(vreg, RegSet::EMPTY);
            let has_room = is_param || free.len() > demand.peak[life.bank as usize].min(3);
            match life.reg {
                Some(reg) if homes.has(reg) => {}
                _ if life.kind == Kind::Constant && demand.calls => {
                    life.reg.into_iter().for_each(|reg| self.release(reg));
                }
                Some(reg) => match (free & homes).first() {
                    Some(home) => self.relocate(reg, home),
                    None if self.is_needed_before_call(vreg) => {}
                    None => self.release(reg),
                },
                None if has_room && !(free & homes).is_empty() => {
                    let reg = self.choose(vreg, free & homes, None);
                    self.assign(vreg, reg, is_param);
                }
                None => {}
            }
            let life = &mut self.tables.live[vreg];
            if life.kind == Kind::Constant && life.reg.is_some() {
                life.extent.end = life.extent.end.max(self.region.end + 1);
            }
        }

        self.carried = RegSet::EMPTY;
        for reg in params.iter().filter_map(|&param| self.tables.live[param].reg) {
            self.carried |= reg;
        }
        self.tables.carried[header as usize] = self.carried;
    }

    fn survey_loop(&self, header: u32) -> Demand {
        let (body, live) = (self.body, &self.tables.live);
        let end = self.region.end.min(self.inst + LOOKAHEAD);
        let mut demand = Demand::default();
        let (mut own, mut call_frequency) = ([0u32; 2], 0.0);
        for position in self.inst..end {
            let inst = &body.insts[position as usize];
            let frequency = body.blocks[live.positions[position as usize].block as usize].frequency;
            call_frequency += if inst.is_call { frequency } else { 0.0 };
            for index in inst.operands.range() {
                let operand = body.operands[index];
                let life = &live[operand.vreg];
                let bank = life.bank as usize;
                let is_invariant = match life.kind {
                    Kind::Tracked => life.block < header,
                    Kind::Constant => operand.fixed.is_none(),
                    Kind::Untracked => false,
                };
                if !operand.is_read() {
                    own[bank] += 1;
                    demand.peak[bank] = demand.peak[bank].max(own[bank]);
                } else if !is_invariant {
                    own[bank] = own[bank].saturating_sub(live.uses[index].is_last.into());
                } else if life.upcoming == index as u32 && frequency >= 0.1 * self.frequency {
                    demand.invariants.push(operand.vreg);
                }
            }
        }
        if end < self.region.end {
            demand.peak = [Reg::COUNT as u32; 2];
        }
        demand.calls = call_frequency >= 0.5 * self.frequency;
        // A constant costs less to make than a value costs to load.
        demand.invariants.sort_by_key(|&vreg| live[vreg].kind == Kind::Constant);
        demand
    }
}
