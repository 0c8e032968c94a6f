//! Where each value is used and where it is live, and which values would like the same register.

use crate::machine::{Bank, Body, Reg, Span, VReg, refill};
use esper_ir::OptLevel;
use esper_ir::entity::{EntityRef, packed_option::PackedOption};
use std::ops::{Index, IndexMut};

/// No operand, or no instruction.
pub const NONE: u32 = u32::MAX;

/// Following a life costs a step for each edge that it crosses. These two bound the total, so that
/// very many values across very many blocks cannot take quadratic time.
const STEPS_PER_VALUE: usize = 48;
const SHARED_STEPS_PER_INST: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Its life is known exactly.
    Tracked,
    /// Its life was not followed. It is stored where it is defined, in a slot of its own.
    Untracked,
    Constant,
}

#[derive(Clone, Copy)]
pub struct Life {
    pub kind: Kind,
    pub bank: Bank,
    pub crosses_call: bool,
    /// The block that defines it.
    pub block: u32,
    /// From the first instruction that sees it to its last use, in block order.
    pub extent: Span,
    /// Its part of [`Liveness::segments`]; empty if it stays within one block.
    pub segments: Span,
    /// The value whose `wish` it shares.
    pub leader: PackedOption<VReg>,
    pub wish: Option<Reg>,

    // The rest changes during the walk.
    pub reg: Option<Reg>,
    /// The operand that reads it next.
    pub upcoming: u32,
    /// The instruction that read it last.
    pub previous: u32,
    /// The register that it is defined in.
    pub born_in: Option<Reg>,
    pub is_spilled: bool,
    /// The total frequency of the places where it leaves a register unsaved.
    pub store_cost: f32,
    pub slot: u32,
}

/// One read of a value.
#[derive(Clone, Copy, Default)]
pub struct Use {
    pub inst: u32,
    /// The operand that reads the value next, in block order.
    pub next: u32,
    pub is_last: bool,
    /// Whether it only hands the value to a block parameter.
    pub is_handover: bool,
}

#[derive(Clone, Copy, Default)]
struct Visit {
    /// One more than the value that was last found live at the start, and at the end.
    live_in: u32,
    live_out: u32,
    /// Just after that value's last use in the block.
    until: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Position {
    pub block: u32,
    /// How many calls come earlier, leaving out those in cold blocks.
    pub calls: u32,
}

#[derive(Default)]
pub struct Liveness {
    lives: Vec<Life>,
    /// By operand.
    pub uses: Vec<Use>,
    /// By instruction, and one for the end.
    pub positions: Vec<Position>,
    /// Ranges of instructions, in order for each value.
    segments: Vec<Span>,
    incoming_starts: Vec<u32>,
    incoming: Vec<u32>,
    /// The values that leave their blocks.
    travellers: Vec<VReg>,
    visits: Vec<Visit>,
    visited: Vec<u32>,
}

impl Liveness {
    pub fn compute(&mut self, body: &Body, opt: OptLevel) {
        self.lives.clear();
        self.lives.extend(body.vregs.values().map(|data| Life {
            kind: if data.constant.is_some() { Kind::Constant } else { Kind::Tracked },
            bank: data.bank,
            crosses_call: false,
            block: NONE,
            extent: Span::default(),
            segments: Span::default(),
            leader: None.into(),
            wish: None,
            reg: None,
            upcoming: NONE,
            previous: 0,
            born_in: None,
            is_spilled: false,
            store_cost: 0.0,
            slot: 0,
        }));
        self.segments.clear();
        self.index_blocks(body);
        self.link_uses(body);

        refill(&mut self.visits, body.blocks.len(), Visit::default());
        let mut shared_steps = SHARED_STEPS_PER_INST * body.insts.len();
        while let Some(vreg) = self.travellers.pop() {
            if opt == OptLevel::O2 && self.explore(body, vreg, &mut shared_steps) {
                self.record_segments(body, vreg);
            } else {
                self[vreg].kind = Kind::Untracked;
            }
        }
    }

    /// The edges into `block`.
    pub fn incoming(&self, block: u32) -> &[u32] {
        let starts = &self.incoming_starts[block as usize..];
        &self.incoming[starts[0] as usize..starts[1] as usize]
    }

    /// Whether an older value may still be wanted in `block`, which starts at `start`.
    #[inline]
    pub fn is_live_in(&self, vreg: VReg, block: u32, start: u32) -> bool {
        let life = &self[vreg];
        if life.kind != Kind::Tracked {
            return life.extent.end > start;
        }
        let segments = &self.segments[life.segments.range()];
        let covering = segments.get(segments.partition_point(|segment| segment.end <= start));
        life.block != block && covering.is_some_and(|segment| segment.start <= start)
    }

    /// The instructions at which a tracked value is live.
    pub fn segments(&self, vreg: VReg) -> &[Span] {
        let life = &self[vreg];
        if life.segments.is_empty() {
            std::slice::from_ref(&life.extent)
        } else {
            &self.segments[life.segments.range()]
        }
    }

    /// The instruction that reads `vreg` next in block order, or [`NONE`].
    #[inline]
    pub fn next_use(&self, vreg: VReg) -> u32 {
        self.uses.get(self[vreg].upcoming as usize).map_or(NONE, |read| read.inst)
    }

    /// Whether the next use of `vreg` only hands it to a block parameter.
    #[inline]
    pub fn is_handed_over(&self, vreg: VReg) -> bool {
        self.uses.get(self[vreg].upcoming as usize).is_some_and(|read| read.is_handover)
    }

    /// Whether a call lies in `start..end`.
    #[inline]
    pub fn has_call(&self, start: u32, end: u32) -> bool {
        self.positions[start as usize].calls < self.positions[end as usize].calls
    }

    fn index_blocks(&mut self, body: &Body) {
        self.positions.clear();
        let mut calls = 0;
        for (block, data) in (0..).zip(&body.blocks) {
            self.positions.extend(body.insts[data.insts.range()].iter().map(|inst| {
                let position = Position { block, calls };
                calls += u32::from(inst.is_call && !data.is_cold);
                position
            }));
        }
        self.positions.push(Position { block: NONE, calls });

        refill(&mut self.incoming_starts, body.blocks.len() + 1, 0);
        refill(&mut self.incoming, body.edges.len(), 0);
        body.edges.iter().for_each(|edge| self.incoming_starts[edge.to as usize] += 1);
        let mut total = 0;
        for start in &mut self.incoming_starts {
            total += *start;
            *start = total;
        }
        for (index, edge) in (0..).zip(&body.edges) {
            let start = &mut self.incoming_starts[edge.to as usize];
            *start -= 1;
            self.incoming[*start as usize] = index;
        }
    }

    /// One backward pass, which settles every value that stays within its block.
    fn link_uses(&mut self, body: &Body) {
        // What an earlier function left here is overwritten before it is read.
        self.uses.resize(self.uses.len().max(body.operands.len()), Use::default());
        self.travellers.clear();
        for (block, data) in body.blocks.iter().enumerate().rev() {
            let block = block as u32;
            for edge in body.edges[data.edges.range()].iter().rev() {
                for (operand, &param) in edge.args.range().zip(body.params_of(edge.to)).rev() {
                    let arg = body.operands[operand].vreg;
                    self.link(arg, operand, data.insts.end - 1);
                    self.uses[operand].is_handover = true;
                    // Each parameter of a loop leads for itself, so that they never compete.
                    if edge.to <= block || self[param].leader.is_none() {
                        self[param].leader = param.into();
                    }
                    // Going round a loop matters more than whatever comes after it.
                    let is_carried = edge.to <= block && self[arg].leader != arg.into();
                    if self[arg].leader.is_none() || is_carried {
                        self[arg].leader = self[param].leader;
                    }
                }
            }
            for inst in (data.insts.start..data.insts.end).rev() {
                self.link_inst(body, inst, block, data.insts.end);
            }
            for &param in body.params_of(block) {
                self.define(param, block, data.insts);
            }
        }
    }

    #[inline]
    fn link_inst(&mut self, body: &Body, inst: u32, block: u32, block_end: u32) {
        let span = body.insts[inst as usize].operands;
        let operands = &body.operands[span.range()];
        for (index, operand) in span.range().zip(operands).rev() {
            let vreg = operand.vreg;
            if !operand.is_read() {
                self.define(vreg, block, Span { start: inst + 1, end: block_end });
            } else if self.link(vreg, index, inst) && operand.fixed.is_some() {
                (self[vreg].leader, self[vreg].wish) = (vreg.into(), operand.fixed);
            }
        }
        // A result is best made where its first operand was, so that operand shares its wish.
        if let [first, .., result] = *operands
            && !result.is_read()
            && self[result.vreg].leader.is_some()
            && self[first.vreg].leader.is_none()
            && self[first.vreg].extent.end == inst + 1
        {
            self[first.vreg].leader = self[result.vreg].leader;
        }
    }

    /// Returns whether no later use follows.
    #[inline]
    fn link(&mut self, vreg: VReg, operand: usize, inst: u32) -> bool {
        let life = &mut self.lives[vreg.index()];
        let next = std::mem::replace(&mut life.upcoming, operand as u32);
        life.extent.end = life.extent.end.max(inst + 1);
        self.uses[operand] = Use { inst, next, is_last: next == NONE, is_handover: false };
        next == NONE
    }

    /// `rest` is what remains of `block` once `vreg` exists.
    #[inline]
    fn define(&mut self, vreg: VReg, block: u32, rest: Span) {
        let end = self[vreg].extent.end.max(rest.start);
        let crosses_call = self.has_call(rest.start, end - u32::from(end > rest.start));
        let life = &mut self[vreg];
        (life.block, life.crosses_call) = (block, crosses_call);
        life.extent = Span { start: rest.start, end };
        if end > rest.end {
            self.travellers.push(vreg);
        }
    }

    /// Lists in `visited` the blocks that `vreg` is live into, unless that takes too many steps.
    fn explore(&mut self, body: &Body, vreg: VReg, shared_steps: &mut usize) -> bool {
        let (mark, home) = (vreg.as_u32() + 1, self[vreg].block);
        let Liveness { visits, visited, uses, positions, incoming, incoming_starts, lives, .. } =
            self;
        visited.clear();
        let reach = |block: u32, visit: &mut Visit, visited: &mut Vec<u32>| {
            if block != home && std::mem::replace(&mut visit.live_in, mark) != mark {
                visited.push(block);
            }
        };
        let mut operand = lives[vreg.index()].upcoming;
        while let Some(read) = uses.get(operand as usize) {
            let block = positions[read.inst as usize].block;
            visits[block as usize].until = read.inst + 1;
            reach(block, &mut visits[block as usize], visited);
            operand = read.next;
        }
        let (mut steps, mut done) = (0, 0);
        while let Some(&block) = visited.get(done) {
            done += 1;
            let starts = &incoming_starts[block as usize..];
            steps += (starts[1] - starts[0]) as usize;
            if steps > STEPS_PER_VALUE + *shared_steps {
                *shared_steps = 0;
                return false;
            }
            for &edge in &incoming[starts[0] as usize..starts[1] as usize] {
                let from = body.edges[edge as usize].from;
                visits[from as usize].live_out = mark;
                reach(from, &mut visits[from as usize], visited);
            }
        }
        *shared_steps -= steps.saturating_sub(STEPS_PER_VALUE);
        true
    }

    /// Turns what [`explore`](Self::explore) found into segments and last uses.
    fn record_segments(&mut self, body: &Body, vreg: VReg) {
        let (mark, life) = (vreg.as_u32() + 1, self[vreg]);
        let mut operand = life.upcoming;
        while let Some(&read) = self.uses.get(operand as usize) {
            let block = self.positions[read.inst as usize].block as usize;
            let next = self.uses.get(read.next as usize).map_or(NONE, |next| next.inst);
            self.uses[operand as usize].is_last =
                self.visits[block].live_out != mark && next >= body.blocks[block].insts.end;
            operand = read.next;
        }

        self.visited.sort_unstable();
        let first = self.segments.len();
        let mut open = Span { end: body.blocks[life.block as usize].insts.end, ..life.extent };
        for &block in &self.visited {
            let (insts, visit) = (body.blocks[block as usize].insts, self.visits[block as usize]);
            if open.end != insts.start {
                self.segments.push(open);
                open.start = insts.start;
            }
            open.end = if visit.live_out == mark { insts.end } else { visit.until };
        }
        self.segments.push(open);

        let mut segments = self.segments[first..].iter();
        let crosses_call = segments.any(|segment| self.has_call(segment.start, segment.end - 1));
        let segments = Span::new(first, self.segments.len());
        self[vreg] = Life { segments, crosses_call, ..life };
    }
}

impl Index<VReg> for Liveness {
    type Output = Life;

    #[inline]
    fn index(&self, vreg: VReg) -> &Life {
        &self.lives[vreg.index()]
    }
}

impl IndexMut<VReg> for Liveness {
    #[inline]
    fn index_mut(&mut self, vreg: VReg) -> &mut Life {
        &mut self.lives[vreg.index()]
    }
}
