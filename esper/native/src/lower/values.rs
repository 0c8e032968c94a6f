//! What selection may know of a value, and the register that holds it.

use super::Lowering;
use crate::isa::Isa;
use crate::layout::Part;
use crate::machine::{Bank, Constant, Span, VReg, VRegData, refill};
use esper_ir::entity::{EntityRef, packed_option::PackedOption};
use esper_ir::{BinaryOp, ConvertOp, Op, Type, Value};

#[derive(Clone, Copy)]
pub struct Fact {
    /// The value whose register it shares: a copy or a truncation needs no instruction.
    root: Value,
    uses: u32,
    /// Grows with each block and each instruction that may write memory.
    pub epoch: u32,
    /// Of a slot, among the slots.
    offset: u32,
    vreg: PackedOption<VReg>,
    /// Kept here because selection asks all the time, and the answer is mostly no.
    is_constant: bool,
    upper: Upper,
}

/// What is known of the bits above a 32-bit parameter or result of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Upper {
    Unknown,
    /// It comes from another function, with anything there.
    Foreign,
    /// They are cleared where it arrives, which costs less than keeping it in two forms.
    Cleared,
    /// It is a block's parameter, and each edge passes them clear.
    Passed,
}

impl<I: Isa> Lowering<'_, I> {
    /// Fills in the facts, and lays out the slots.
    pub(super) fn survey(&mut self) {
        let function = self.function;
        self.out.facts.clear();
        self.out.facts.extend((0..function.value_count()).map(|value| Fact {
            root: Value::new(value),
            uses: 0,
            epoch: 0,
            offset: 0,
            vreg: None.into(),
            is_constant: false,
            upper: Upper::Unknown,
        }));
        refill(&mut self.out.epochs, function.blocks.len(), Span::default());
        let mut epoch = 0;
        for position in 0..self.out.layout.order.len() {
            let (first, Part::Whole) = self.out.layout.order[position] else { continue };
            for &param in &function[first].params {
                self.note_upper(param, if position == 0 { Upper::Foreign } else { Upper::Passed });
            }
            epoch += 1;
            let mut rest = Some(first);
            while let Some(block) = rest {
                let start = epoch;
                function[block].insts.iter().for_each(|&inst| self.survey_inst(inst, &mut epoch));
                function.each_terminator_use(block, |operand| self.count_use(operand));
                self.out.epochs[block.index()] = Span { start, end: epoch };
                rest = self.out.layout.chains.next(block);
            }
        }
        self.out.slots_size = self.out.slots_size.next_multiple_of(8);
    }

    #[inline]
    fn survey_inst(&mut self, inst: Value, epoch: &mut u32) {
        let function = self.function;
        self.out.facts[inst.index()].epoch = *epoch;
        match function[inst] {
            Op::Const(_) | Op::SizeOf(_) => return self.out.facts[inst.index()].is_constant = true,
            Op::Copy(source) => return self.alias(inst, source),
            Op::Convert(op, source) if self.is_free(op, source) => return self.alias(inst, source),
            Op::Slot(ty) => {
                let layout = self.context.decls.types.layout(ty);
                let offset = self.out.slots_size.next_multiple_of(layout.align as u32);
                self.out.facts[inst.index()].offset = offset;
                self.out.slots_size = offset + layout.size as u32;
            }
            Op::Call(_) => {
                self.note_upper(inst, Upper::Foreign);
                *epoch += 1;
            }
            Op::Store(..) | Op::MemMove(..) | Op::MemSet(..) => *epoch += 1,
            Op::Halloc(_) | Op::Free(_) | Op::Catch(_) => *epoch += 1,
            _ => {}
        }
        function.each_operand(inst, |operand| self.count_use(operand));
    }

    #[inline]
    fn note_upper(&mut self, value: Value, upper: Upper) {
        if self.function.result_type(value) == Some(Type::I32) {
            self.out.facts[value.index()].upper = upper;
        }
    }

    fn is_free(&mut self, op: ConvertOp, source: Value) -> bool {
        match op {
            ConvertOp::Trunc | ConvertOp::Ptoi | ConvertOp::Itop => true,
            ConvertOp::Zext => {
                self.ask_to_clear(source);
                self.is_zero_extended(source)
            }
            _ => false,
        }
    }

    #[inline]
    fn ask_to_clear(&mut self, value: Value) {
        let root = self.root(value);
        if self.fact(root).upper == Upper::Foreign && self.ty(value) == Type::I32 {
            self.out.facts[root.index()].upper = Upper::Cleared;
        }
    }

    /// The register in which `value` arrives from another function, if it is wanted. To be followed
    /// by [`settle`](Self::settle).
    pub(super) fn arrival(&mut self, value: Value) -> Option<VReg> {
        let is_cleared = self.out.facts[value.index()].upper == Upper::Cleared;
        self.wanted(value).map(|vreg| if is_cleared { self.int_temp() } else { vreg })
    }

    pub(super) fn settle(&mut self, value: Value, arrived: Option<VReg>) {
        if let Some((dst, src)) = self.wanted(value).zip(arrived).filter(|(dst, src)| dst != src) {
            I::clear_upper(self, dst, src);
        }
    }

    fn alias(&mut self, value: Value, source: Value) {
        let Fact { root, is_constant, .. } = self.out.facts[source.index()];
        let fact = &mut self.out.facts[value.index()];
        (fact.root, fact.is_constant) = (root, is_constant);
    }

    #[inline]
    fn count_use(&mut self, value: Value) {
        let root = self.root(value);
        self.out.facts[root.index()].uses += 1;
    }

    #[inline]
    pub fn root(&self, value: Value) -> Value {
        self.out.facts[value.index()].root
    }

    #[inline]
    pub(super) fn fact(&self, value: Value) -> &Fact {
        &self.out.facts[self.root(value).index()]
    }

    #[inline]
    pub fn is_used(&self, value: Value) -> bool {
        self.fact(value).uses > 0
    }

    #[inline]
    pub fn is_used_once(&self, value: Value) -> bool {
        self.fact(value).uses == 1
    }

    /// Whether an instruction of the current block defines `value`.
    #[inline]
    pub fn is_local(&self, value: Value) -> bool {
        self.fact(value).epoch >= self.now.start
    }

    /// The register of a result, if a later instruction has asked for it.
    #[inline]
    pub fn wanted(&self, result: Value) -> Option<VReg> {
        self.out.facts[result.index()].vreg.expand()
    }

    #[inline]
    pub(super) fn is_wanted(&self, inst: Value) -> bool {
        match self.function[inst] {
            Op::Const(_) => false,
            // Only a pass may drop an allocation: a runtime counts them, and one can trap.
            Op::Halloc(_) => true,
            Op::Overflow(..) => self.function.results(inst).any(|r| self.wanted(r).is_some()),
            _ => self.wanted(inst).is_some() || self.function.has_effect(inst),
        }
    }

    #[inline]
    pub fn ty(&self, value: Value) -> Type {
        self.function.ty(value)
    }

    /// The operation that computes `value` at its own width, or else [`Op::Param`].
    #[inline]
    pub fn producer(&self, value: Value) -> Op {
        let root = self.root(value);
        let is_same = root == value || self.ty(root).bits() == self.ty(value).bits();
        if is_same { self.function[root] } else { Op::Param }
    }

    /// The producer, if the current instruction may as well take over its work.
    #[inline]
    pub fn fusable(&self, value: Value) -> Op {
        let fact = self.fact(value);
        if fact.uses == 1 && fact.epoch >= self.now.start {
            self.producer(value)
        } else {
            Op::Param
        }
    }

    /// The pointer of a load that the current instruction can make itself.
    #[inline]
    pub fn fusable_load(&self, value: Value) -> Option<Value> {
        let fact = self.fact(value);
        match (fact.uses == 1 && fact.epoch == self.now.end).then(|| self.producer(value)) {
            Some(Op::Load(pointer)) => Some(pointer),
            _ => None,
        }
    }

    /// The comparison behind a condition, if it is better made again than kept as a value.
    pub fn fusable_compare(&self, condition: Value) -> Op {
        // No truncation or extension changes whether a comparison's result is zero.
        match self.function[self.root(condition)] {
            // From another block, it pays only if that keeps no more values alive.
            op @ Op::Compare(_, _, b) if self.is_local(condition) || self.is_constant(b) => op,
            _ => Op::Param,
        }
    }

    #[inline]
    pub fn is_constant(&self, value: Value) -> bool {
        self.out.facts[value.index()].is_constant
    }

    #[inline]
    pub fn constant(&self, value: Value) -> Option<u64> {
        self.is_constant(value).then(|| self.bits_of(value))
    }

    fn bits_of(&self, constant: Value) -> u64 {
        let bits = match self.function[self.root(constant)] {
            Op::SizeOf(ty) => self.context.decls.types.size_of(ty),
            Op::Const(bits) => bits,
            _ => unreachable!("no other operation is a constant"),
        };
        bits & self.ty(constant).mask()
    }

    #[inline]
    pub fn signed_constant(&self, value: Value) -> Option<i64> {
        self.constant(value).map(|bits| self.ty(value).signed(bits))
    }

    /// The operands of a commutative operation, with a constant second.
    #[inline]
    pub fn constant_last(&self, a: Value, b: Value) -> (Value, Value) {
        if self.is_constant(a) { (b, a) } else { (a, b) }
    }

    /// The terms of a 64-bit sum with a constant, if a comparison had better add them itself. It
    /// does so for a narrow address whoever else uses the sum, since the access needs that address.
    #[inline]
    pub fn end_of_range(&self, sum: Value) -> Option<(Value, i64)> {
        match self.producer(sum) {
            Op::Binary(BinaryOp::Add, start, size)
                if self.ty(sum) == Type::I64
                    && (self.is_short(start) || self.is_used_once(sum) && self.is_local(sum)) =>
            {
                Some((start, self.signed_constant(size)?))
            }
            _ => None,
        }
    }

    /// Whether a 64-bit value is the zero-extension of a narrower one.
    #[inline]
    pub fn is_short(&self, value: Value) -> bool {
        matches!(self.function[value], Op::Convert(ConvertOp::Zext, _))
    }

    /// A shift's count, without a mask that keeps all the bits that matter.
    pub fn shift_count(&mut self, count: Value) -> VReg {
        let needed = u64::from(self.ty(count).bits() - 1);
        match self.producer(count) {
            Op::Binary(BinaryOp::And, unmasked, mask)
                if self.constant(mask).is_some_and(|mask| mask & needed == needed) =>
            {
                self.reg(unmasked)
            }
            _ => self.reg(count),
        }
    }

    pub(super) fn slot_offset(&self, slot: Value) -> u32 {
        self.fact(slot).offset
    }

    /// Whether the register of an integer is zero above its type. Every target keeps these promises.
    pub fn is_zero_extended(&self, value: Value) -> bool {
        let (root, bits) = (self.root(value), self.ty(value).bits());
        bits == 64
            || self.ty(root).bits() <= bits
                && match self.function[root] {
                    Op::Const(_) | Op::Load(_) | Op::Compare(..) => true,
                    Op::Convert(ConvertOp::Zext, _) => true,
                    Op::Unary(..) | Op::Binary(..) | Op::Select(..) | Op::Convert(..) => {
                        self.ty(root) == Type::I32
                    }
                    _ => matches!(self.fact(root).upper, Upper::Cleared | Upper::Passed),
                }
    }

    /// The register of `value`. Asking for it makes sure that the value is computed.
    #[inline]
    pub fn reg(&mut self, value: Value) -> VReg {
        let root = self.root(value);
        self.out.facts[root.index()].vreg.expand().unwrap_or_else(|| self.first_reg(root))
    }

    /// The registers of the wrapped result and, if it is wanted as a value, of the flag.
    pub fn overflow_results(&mut self, inst: Value) -> (VReg, Option<VReg>) {
        let flag = self.function.results(inst).nth(1).expect("an overflow has two results");
        (self.reg(inst), self.wanted(flag))
    }

    #[inline(never)]
    fn first_reg(&mut self, root: Value) -> VReg {
        let constant = match self.function[root] {
            Op::Const(bits) if self.ty(root).is_float() => Some(self.float_constant(bits)),
            Op::Const(_) | Op::SizeOf(_) => self.constant(root).map(Constant::Bits),
            Op::Addr(symbol) => Some(Constant::Symbol(symbol)),
            Op::Slot(_) => Some(Constant::Slot(self.slot_offset(root))),
            _ => None,
        };
        let vreg = self.out.body.vregs.push(VRegData { bank: Bank::of(self.ty(root)), constant });
        self.out.facts[root.index()].vreg = vreg.into();
        vreg
    }

    /// A register that holds an integer extended to 64 bits.
    pub fn extended(&mut self, value: Value, is_signed: bool) -> VReg {
        if self.ty(value).bits() == 64 || !is_signed && self.is_zero_extended(value) {
            return self.reg(value);
        }
        if let Some(bits) = self.constant(value) {
            return self.int_constant(if is_signed {
                self.ty(value).signed(bits) as u64
            } else {
                bits
            });
        }
        let dst = self.int_temp();
        I::extend(self, Type::I64, dst, value, is_signed);
        dst
    }

    /// A register that holds an integer extended to at least 32 bits.
    pub fn promoted(&mut self, value: Value, is_signed: bool) -> VReg {
        if self.ty(value).bits() < 32 { self.extended(value, is_signed) } else { self.reg(value) }
    }

    #[inline]
    pub fn temp(&mut self, bank: Bank) -> VReg {
        self.out.body.vregs.push(VRegData { bank, constant: None })
    }

    #[inline]
    pub fn int_temp(&mut self) -> VReg {
        self.temp(Bank::Int)
    }

    pub fn constant_reg(&mut self, bank: Bank, constant: Constant) -> VReg {
        self.out.body.vregs.push(VRegData { bank, constant: Some(constant) })
    }

    pub fn float_constant(&mut self, bits: u64) -> Constant {
        if I::is_short_float(bits) {
            return Constant::Bits(bits);
        }
        let (pool, offset) = self.symbols.pooled(bits);
        Constant::Pooled(pool, offset)
    }

    pub fn float_bits(&mut self, bits: u64) -> VReg {
        let constant = self.float_constant(bits);
        self.constant_reg(Bank::Float, constant)
    }

    pub fn int_constant(&mut self, bits: u64) -> VReg {
        self.constant_reg(Bank::Int, Constant::Bits(bits))
    }
}
