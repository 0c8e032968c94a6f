//! Turns a function into machine instructions on virtual registers.
//!
//! Blocks and instructions are visited last to first. An instruction is selected only if it has an
//! effect or a later one asked for its register, so whatever was folded into its users disappears.

mod calls;
mod control;
mod memory;
mod values;

pub use memory::{Address, Base, Extension, Index};

use crate::convention::Convention;
use crate::isa::{Action, Isa, Operands};
use crate::layout::{Layout, Part};
use crate::machine::{Body, Span, VReg};
use crate::object::Symbols;
use crate::switch::Case;
use esper_ir::entity::EntityRef;
use esper_ir::{
    Block, CodegenOptions, Decls, Format, Function, Linkage, Loc, Op, Signature, Symbol, Value, abi,
};
use values::Fact;

/// The result of lowering, with tables that are reused from function to function.
pub struct Lowered<I: Isa> {
    pub body: Body,
    pub actions: Vec<Action<I>>,
    /// One for each action, if there is to be debug information.
    pub locs: Vec<Loc>,
    pub cases: Vec<Case>,
    /// The places of the traps that guards jump to.
    pub traps: Vec<Loc>,
    /// The bytes of stack for slots and for returned results, and for passing arguments.
    pub slots_size: u32,
    pub outgoing_size: u32,
    pub makes_calls: bool,
    layout: Layout,
    facts: Vec<Fact>,
    /// For each block, the epochs at its start and at its end.
    epochs: Vec<Span>,
    /// The arguments of the edges that come next.
    args: Vec<VReg>,
}

impl<I: Isa> Default for Lowered<I> {
    fn default() -> Self {
        Lowered {
            body: Body::default(),
            actions: Vec::new(),
            locs: Vec::new(),
            cases: Vec::new(),
            traps: Vec::new(),
            slots_size: 0,
            outgoing_size: 0,
            makes_calls: false,
            layout: Layout::default(),
            facts: Vec::new(),
            epochs: Vec::new(),
            args: Vec::new(),
        }
    }
}

/// What is the same for every function of a unit.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub decls: &'a Decls,
    pub options: &'a CodegenOptions,
    pub convention: &'static Convention,
}

impl Context<'_> {
    /// Whether no other module can define `symbol`, so that its address needs no table.
    #[inline]
    pub fn binds_locally(&self, symbol: Symbol) -> bool {
        match self.decls[symbol].linkage {
            Linkage::Private => true,
            Linkage::Export => self.options.target.format() != Format::Elf,
            Linkage::Weak => self.options.target.format() == Format::Coff,
            Linkage::Extern => false,
        }
    }
}

pub struct Lowering<'a, I: Isa> {
    pub function: &'a Function,
    pub context: Context<'a>,
    signature: &'a Signature,
    symbols: &'a mut Symbols,
    out: &'a mut Lowered<I>,
    /// The epochs of the start of the current block, and of the current instruction.
    now: Span,
    loc: Loc,
    /// Where among the slots callees leave several results.
    results_offset: u32,
    /// Where this function leaves several results.
    results_pointer: Option<VReg>,
}

impl<I: Isa> Lowered<I> {
    pub fn lower<'a>(
        &'a mut self,
        context: Context<'a>,
        symbols: &'a mut Symbols,
        signature: &'a Signature,
        function: &'a Function,
    ) {
        self.body.clear();
        self.actions.clear();
        self.locs.clear();
        self.cases.clear();
        self.traps.clear();
        (self.slots_size, self.outgoing_size, self.makes_calls) = (0, 0, false);
        self.layout.compute(function, context.options.opt, &mut self.body.blocks);
        let mut lowering = Lowering {
            function,
            context,
            signature,
            symbols,
            out: self,
            now: Span::default(),
            loc: Loc::NONE,
            results_offset: 0,
            results_pointer: None,
        };
        lowering.survey();
        lowering.lower_blocks();
    }
}

impl<I: Isa> Lowering<'_, I> {
    fn lower_blocks(&mut self) {
        self.results_offset = self.out.slots_size;
        if self.signature.results.len() > 1 {
            self.results_pointer = Some(self.int_temp());
        }
        for position in (0..self.out.layout.order.len()).rev() {
            let (block, part) = self.out.layout.order[position];
            let (insts, edges) = (self.out.body.insts.len(), self.out.body.edges.len());
            let last = self.out.layout.chains.last(block);
            self.now.start = self.out.epochs[block.index()].start;
            self.enter_terminator(last);
            self.in_order(|l| l.lower_ending(block, part));
            if part == Part::Whole {
                self.lower_chain(last);
                self.declare_params(block, position);
            }
            let body = &mut self.out.body;
            body.blocks[position].insts = Span::new(insts, body.insts.len());
            body.blocks[position].edges = Span::new(edges, body.edges.len());
        }
        let body = &mut self.out.body;
        body.insts.reverse();
        let count = body.insts.len() as u32;
        for block in &mut body.blocks {
            block.insts = Span { start: count - block.insts.end, end: count - block.insts.start };
        }
    }

    #[inline]
    fn enter_terminator(&mut self, block: Block) {
        self.now.end = self.out.epochs[block.index()].end;
        self.loc = self.function[block].terminator_loc;
    }

    fn lower_chain(&mut self, last: Block) {
        let mut rest = Some(last);
        while let Some(block) = rest {
            if let Some(guard) = self.out.layout.chains.guard(self.function, block) {
                self.enter_terminator(block);
                self.in_order(|l| l.lower_guard(block, guard));
            }
            self.lower_insts(block);
            rest = self.out.layout.chains.previous(block);
        }
    }

    fn lower_insts(&mut self, block: Block) {
        let function = self.function;
        for &inst in function[block].insts.iter().rev() {
            if self.is_wanted(inst) {
                self.now.end = self.fact(inst).epoch;
                if self.context.options.debug_info {
                    self.loc = function.loc(inst);
                }
                self.in_order(|l| l.lower_inst(inst));
            }
        }
    }

    /// Lets `lower` add instructions first to last, although the whole list is built backwards.
    #[inline]
    fn in_order(&mut self, lower: impl FnOnce(&mut Self)) {
        let first = self.out.body.insts.len();
        lower(self);
        self.out.body.insts[first..].reverse();
    }

    fn lower_inst(&mut self, inst: Value) {
        match self.function[inst] {
            Op::Unary(..) | Op::Binary(..) | Op::Compare(..) | Op::Overflow(..) => {
                I::compute(self, inst);
            }
            Op::Convert(..) | Op::Select(..) => I::compute(self, inst),
            Op::Load(pointer) => {
                let (dst, address) = (self.reg(inst), self.address(pointer));
                I::load(self, self.ty(inst), dst, address);
            }
            Op::Store(pointer, value) => I::store(self, pointer, value),
            Op::Field(..) | Op::Index(..) => self.compute_address(inst),
            Op::MemMove(dst, src, length) => self.move_memory(dst, src, length),
            Op::MemSet(dst, byte, length) => self.set_memory(dst, byte, length),
            Op::Halloc(size) => {
                let (size, dst) = (self.reg(size), self.reg(inst));
                self.call_helper(abi::HALLOC, &[size], Some(dst));
            }
            Op::Free(pointer) => self.call_runtime(abi::FREE, &[pointer]),
            Op::Catch(exception) => self.call_runtime(abi::CATCH, &[exception]),
            Op::Call(call) => self.lower_call(inst, call),
            Op::Param | Op::Extra(_) | Op::Nop | Op::Copy(_) => {}
            Op::Const(_) | Op::Addr(_) | Op::SizeOf(_) | Op::Slot(_) => {}
        }
    }

    /// Adds one of the target's own instructions.
    #[inline]
    pub fn push(&mut self, inst: I::Inst) {
        inst.add_operands(&mut self.out.body);
        self.finish(Action::Own(inst));
    }

    /// Adds the instruction that `make` gives for a new integer register, and returns that.
    #[inline]
    pub fn push_int(&mut self, make: impl FnOnce(VReg) -> I::Inst) -> VReg {
        let dst = self.int_temp();
        self.push(make(dst));
        dst
    }

    /// Adds an instruction whose operands have just been added.
    #[inline]
    fn finish(&mut self, action: Action<I>) {
        let is_call = matches!(action, Action::Call(_) | Action::Invoke(_));
        self.out.body.finish_inst(self.out.actions.len() as u32, is_call);
        self.out.actions.push(action);
        if self.context.options.debug_info {
            self.out.locs.push(self.loc);
        }
    }
}
