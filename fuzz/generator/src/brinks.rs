//! Accesses at the brink: of an allocation or a frame, and of what an offset or a scale can encode.

use crate::{
    buffers::{Buffer, Life},
    generator::Generator,
};
use esper_ir::{BinaryOp, ConvertOp, Op, Type, TypeDef, Value};

impl Generator<'_> {
    /// A few statements whose operands are the last bytes of a new allocation. Its size is a
    /// multiple of the heap's alignment, so that a lane can put it at the very end of a mapping.
    pub fn last_bytes(&mut self) {
        let scope = self.open(1.0);
        let source = self.buffer(false, Life::Scope);
        let length = self.constant(Type::I64, 16);
        let start = self.pointer(Op::Halloc(length));
        self.effect(Op::MemMove(start, source.start, length));
        self.body.buffers.push(Buffer::allocated(start, 16));
        self.body.brink = Some(self.offset(start, 16));
        for _ in 0..self.dice.between(3, 8) {
            match self.dice.below(10) {
                0 => self.idiom(),
                1 => self.selection(),
                2 => self.change_last_bytes(),
                _ => {
                    let ty = self.number_type();
                    let (other, last) = (self.filler(ty, Life::Scope), self.operand(ty));
                    let result = self.any_use(last, other);
                    self.body.pending.push(result);
                }
            }
        }
        self.body.brink = None;
        self.close_into_sum(scope);
    }

    fn before_brink(&mut self, bytes: u64) -> Option<Value> {
        Some(self.offset(self.body.brink?, bytes.wrapping_neg()))
    }

    /// Most operands, while [`last_bytes`](Self::last_bytes) is at work.
    pub fn load_at_brink(&mut self, ty: Type) -> Option<Value> {
        self.body.brink.filter(|_| self.dice.chance(85))?;
        let address = self.before_brink(ty.bytes().into())?;
        Some(self.load(ty, address))
    }

    fn change_last_bytes(&mut self) {
        let (ty, is_bulk) = (self.int_type(), self.dice.chance(40));
        let bytes = if is_bulk { self.dice.between(1, 16) } else { ty.bytes().into() };
        let address = self.before_brink(bytes).expect("there is a brink");
        if !is_bulk {
            let other = self.filler(ty, Life::Scope);
            return self.update(address, other);
        }
        let (length, other) = (self.constant(Type::I64, bytes), self.window(Life::Scope));
        let op = match self.dice.below(3) {
            0 => Op::MemMove(address, other, length),
            1 => Op::MemMove(other, address, length),
            _ => Op::MemSet(address, self.filler(Type::I8, Life::Scope), length),
        };
        self.effect(op);
    }

    /// A large slot that is in use at both ends, reached from one base, and a call while it is.
    pub fn big_frame(&mut self) {
        let (lead_in, size) = self.extent(100);
        let base = self.make_buffer((lead_in, size), false);
        for _ in 0..self.dice.below(3) {
            let ty = self.number_type();
            let width = u64::from(ty.bytes());
            let mut offsets = [0, lead_in + size - width * self.dice.between(1, 2)];
            self.dice.shuffle(&mut offsets);
            let stored = self.dice.chance(30).then(|| self.existing(ty.as_int()));
            for address in offsets.map(|offset| self.offset(base, offset)) {
                match stored {
                    Some(value) => self.effect(Op::Store(address, value)),
                    None => {
                        let value = self.load(ty, address);
                        self.define(value);
                    }
                }
            }
        }
        if self.dice.chance(50) { self.reuse_function() } else { self.print() }
    }

    /// `start` plus `fixed` bytes, reached as a field or an element of a huge type.
    pub fn through_huge_type(&mut self, start: Value, fixed: u64) -> Value {
        let limit = 1 << self.dice.pick(&[7, 8, 12, 12, 15, 16, 20, 24, 24, 29]);
        let size = limit + self.dice.pick(&[0, 0, 1, 8, 4096]) - self.dice.pick(&[0, 0, 1, 8]);
        let bytes = self.bytes_type(size);
        if self.dice.chance(50) {
            let record = self.intern(TypeDef::Struct(vec![bytes, Type::I8.into()]));
            let base = self.offset(start, fixed.wrapping_sub(size));
            return self.pointer(Op::Field(record, base, 1));
        }
        let index = self.filler(self.int_type(), Life::Scope);
        let wide = match self.ty(index) {
            Type::I64 => index,
            _ => self.convert(ConvertOp::Sext, Type::I64, index),
        };
        let back = self.binary_with(BinaryOp::Mul, wide, size.wrapping_neg());
        let base = self.pointer(Op::Index(Type::I8.into(), start, back));
        let element = self.pointer(Op::Index(bytes, base, index));
        self.offset(element, fixed)
    }
}
