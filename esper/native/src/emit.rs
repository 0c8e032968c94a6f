//! Writes out a function once its registers are allocated: the frame, the moves and the control
//! flow here, and each of its own instructions by the target.

use crate::assembler::{Assembler, CallSite, Label};
use crate::isa::{Action, Isa};
use crate::lower::{Base, Context, Lowered};
use crate::machine::{Block, Body, Edge, Inst, Reg, RegSet, Span, VReg};
use crate::object::FrameRule;
use crate::regalloc::{Allocation, Move, Place};
use crate::switch::Switch;
use esper_ir::Loc;
use esper_ir::entity::EntityRef;

/// The stack grows by at most this much between two accesses, so that it cannot skip a guard page.
pub const PAGE: u32 = 4096;

/// From the stack pointer up: outgoing arguments, spill slots, slots, saved registers.
#[derive(Clone, Copy)]
pub struct Frame {
    pub spills_offset: u32,
    pub slots_offset: u32,
    /// The size of the first three parts.
    pub locals_size: u32,
    pub saved: RegSet,
    pub makes_calls: bool,
    /// Whether the prologue may lower the stack pointer only by pushes and then one subtraction.
    pub is_rigid: bool,
}

/// Tables that are reused from function to function.
#[derive(Default)]
pub struct Emission {
    pub asm: Assembler,
    /// By virtual register: where the current instruction has it.
    places: Vec<Place>,
    /// The edges whose moves go after the last block.
    detours: Vec<(usize, Label, Loc)>,
}

pub struct Emitter<'a> {
    pub asm: &'a mut Assembler,
    pub context: Context<'a>,
    pub frame: Frame,
    body: &'a Body,
    allocation: &'a Allocation,
    places: &'a mut [Place],
    detours: &'a mut Vec<(usize, Label, Loc)>,
    loc: Loc,
}

impl Emission {
    pub fn emit<I: Isa>(
        &mut self,
        context: Context,
        lowered: &Lowered<I>,
        allocation: &Allocation,
    ) {
        let body = &lowered.body;
        let slots_offset = lowered.outgoing_size + 8 * allocation.slot_count;
        let frame = Frame {
            spills_offset: lowered.outgoing_size,
            slots_offset,
            locals_size: slots_offset + lowered.slots_size,
            saved: allocation.used & context.convention.callee_saved,
            makes_calls: lowered.makes_calls,
            is_rigid: context.convention.has_rigid_frames,
        };
        self.asm.start(body.blocks.len() + lowered.traps.len());
        self.places.resize(self.places.len().max(body.vregs.len()), Place::Slot(0));
        let Emission { asm, places, detours } = self;
        let mut emitter =
            Emitter { asm, context, frame, body, allocation, places, detours, loc: Loc::NONE };
        I::prologue(emitter.asm, &frame);
        emitter.emit_blocks(lowered);
    }
}

impl<'a> Emitter<'a> {
    /// Where the current instruction has an operand that is not fixed.
    #[inline]
    pub fn place(&self, vreg: VReg) -> Place {
        self.places[vreg.index()]
    }

    #[inline]
    pub fn reg(&self, vreg: VReg) -> Reg {
        match self.place(vreg) {
            Place::Reg(reg) => reg,
            _ => unreachable!("this operand allows no slot"),
        }
    }

    pub fn spill_offset(&self, slot: u32) -> u32 {
        self.frame.spills_offset + 8 * slot
    }

    /// How far above the stack pointer a base lies; 0 for those elsewhere.
    #[inline]
    pub fn stack_offset(&self, base: Base) -> i32 {
        if base == Base::Slots { self.frame.slots_offset as i32 } else { 0 }
    }

    fn locate(&mut self, loc: Loc) {
        if loc.is_known() && loc != self.loc {
            self.loc = loc;
            self.asm.lines.push((self.asm.mark(), loc));
        }
    }

    fn emit_blocks<I: Isa>(&mut self, lowered: &Lowered<I>) {
        let (body, allocation) = (self.body, self.allocation);
        let mut moves = allocation.moves.iter().peekable();
        for (block, data) in (0..).zip(&body.blocks) {
            self.asm.bind(Label(block));
            for (position, inst) in (data.insts.start..).zip(&body.insts[data.insts.range()]) {
                self.enter_inst(lowered, inst);
                while let Some(&(_, step)) = moves.next_if(|&&(before, _)| before == position) {
                    self.emit_move::<I>(step);
                }
                match &lowered.actions[inst.action as usize] {
                    Action::Own(inst) => I::emit(self, inst),
                    &Action::Guard { ref test, passes_if, trap } => {
                        let kind = I::emit_test(self, test);
                        let kind = if passes_if { I::opposite(kind) } else { kind };
                        self.asm.jump(kind, Label(body.blocks.len() as u32 + trap));
                    }
                    action => self.emit_shared(lowered, action, data.edges, block + 1),
                }
            }
        }
        for (edge, label, loc) in std::mem::take(self.detours) {
            self.asm.bind(label);
            self.locate(loc);
            self.follow::<I>(edge, None);
        }
        for (label, &loc) in (body.blocks.len() as u32..).zip(&lowered.traps) {
            self.asm.bind(Label(label));
            self.locate(loc);
            I::trap(self.asm);
        }
    }

    /// Notes where `inst` is in the source, and where it has its operands.
    #[inline]
    fn enter_inst<I: Isa>(&mut self, lowered: &Lowered<I>, inst: &Inst) {
        if let Some(&loc) = lowered.locs.get(inst.action as usize) {
            self.locate(loc);
        }
        let operands = if inst.is_call { Span::default() } else { inst.operands };
        let places = &self.allocation.places[operands.range()];
        for (operand, &place) in self.body.operands[operands.range()].iter().zip(places) {
            if operand.fixed.is_none() {
                self.places[operand.vreg.index()] = place;
            }
        }
    }

    fn emit_shared<I: Isa>(
        &mut self,
        lowered: &Lowered<I>,
        action: &Action<I>,
        edges: Span,
        next: u32,
    ) {
        let first = edges.start as usize;
        match *action {
            Action::Own(_) | Action::Guard { .. } | Action::Receive => {}
            Action::Call(callee) => I::call(self.asm, self.context.convention, callee),
            Action::Invoke(callee) => {
                let start = self.asm.mark();
                I::call(self.asm, self.context.convention, callee);
                let site = CallSite { start, end: self.asm.mark(), pad: self.label_for(first + 1) };
                self.asm.call_sites.push(site);
                if self.frame.is_rigid {
                    // No handler is asked about a call that returns straight into an epilogue.
                    self.asm.code.extend_from_slice(I::NOP);
                }
                self.follow::<I>(first, Some(next));
            }
            Action::Jump => match self.lone_loop_test(lowered, first) {
                // Testing again down here saves a jump on every trip.
                Some((header, inst)) => {
                    self.follow::<I>(first, Some(self.body.edges[first].to));
                    self.enter_inst(lowered, inst);
                    let test = &lowered.actions[inst.action as usize];
                    self.emit_shared(lowered, test, header.edges, next);
                }
                None => self.follow::<I>(first, Some(next)),
            },
            Action::Branch(ref test) => {
                let kind = I::emit_test(self, test);
                let (kind, taken, other) = if self.rank(first, next) > self.rank(first + 1, next) {
                    (I::opposite(kind), first + 1, first)
                } else {
                    (kind, first, first + 1)
                };
                let label = self.label_for(taken);
                self.asm.jump(kind, label);
                self.follow::<I>(other, Some(next));
            }
            Action::Switch { value, temp, cases } => {
                let labels: Vec<Label> = edges.range().map(|edge| self.label_for(edge)).collect();
                let switch =
                    Switch { value: self.reg(value), temp: self.reg(temp), labels: &labels };
                switch.emit::<I>(self.asm, &lowered.cases[cases.range()]);
            }
            Action::Return => {
                let has_frame = !self.asm.frame_rules.is_empty();
                has_frame.then(|| self.asm.describe(FrameRule::Remember));
                I::epilogue(self.asm, &self.frame);
                has_frame.then(|| self.asm.describe(FrameRule::Recall));
            }
            Action::Trap => I::trap(self.asm),
        }
    }

    /// The header that `edge` goes back to, if it holds a conditional jump and nothing else.
    fn lone_loop_test<I: Isa>(
        &self,
        lowered: &Lowered<I>,
        edge: usize,
    ) -> Option<(&'a Block, &'a Inst)> {
        let Edge { from, to, .. } = self.body.edges[edge];
        let header = &self.body.blocks[to as usize];
        let first = &self.body.insts[header.insts.start as usize];
        let moves = &self.allocation.moves;
        (header.in_loop.start == to
            && header.in_loop.range().contains(&(from as usize))
            && matches!(lowered.actions[first.action as usize], Action::Branch(_))
            && moves.binary_search_by_key(&header.insts.start, |&(before, _)| before).is_err())
        .then_some((header, first))
    }

    /// How much an edge gains by being the one that a conditional jump does not take.
    fn rank(&self, index: usize, next: u32) -> u8 {
        let (edge, has_moves) = (self.body.edges[index], !self.allocation.edges[index].is_empty());
        let is_backward = edge.to < next;
        match () {
            _ if has_moves && is_backward => 4,
            _ if edge.to == next => 3,
            _ if has_moves => 2,
            _ => u8::from(!is_backward && !self.body.blocks[edge.to as usize].is_cold),
        }
    }

    /// Where to jump in order to take an edge.
    fn label_for(&mut self, edge: usize) -> Label {
        if self.allocation.edges[edge].is_empty() {
            return Label(self.body.edges[edge].to);
        }
        let label = self.asm.label();
        self.detours.push((edge, label, self.loc));
        label
    }

    /// Takes an edge from here, where the block `next` follows.
    fn follow<I: Isa>(&mut self, edge: usize, next: Option<u32>) {
        for &step in &self.allocation.edge_moves[self.allocation.edges[edge].range()] {
            self.emit_move::<I>(step);
        }
        let to = self.body.edges[edge].to;
        if Some(to) != next {
            self.asm.jump(I::ALWAYS, Label(to));
        }
    }

    fn emit_move<I: Isa>(&mut self, step: Move) {
        let through = match (step.from, step.to) {
            (_, Place::Reg(reg)) | (Place::Reg(reg), _) => reg,
            (Place::Slot(_), _) => self.context.convention.float_scratch,
            (Place::Constant(_), _) => self.context.convention.scratch,
        };
        match step.from {
            Place::Reg(from) if from == through => {}
            Place::Reg(from) => I::copy(self.asm, through, from),
            Place::Slot(slot) => {
                let offset = self.spill_offset(slot);
                I::reload(self.asm, through, offset);
            }
            Place::Constant(vreg) => {
                let constant = self.body.vregs[vreg].constant;
                I::make(self, through, constant.expect("only a constant is made afresh"));
            }
        }
        if let Place::Slot(slot) = step.to {
            let offset = self.spill_offset(slot);
            I::spill(self.asm, offset, through);
        }
    }
}
