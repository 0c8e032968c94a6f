//! Accesses to several bytes of a buffer at once, or to one number in several pieces.

use crate::{buffers::Life, generator::Generator};
use esper_ir::{BinaryOp, ConvertOp, Global, Init, Op, Type};

impl Generator<'_> {
    /// A number put together from, or taken apart into, neighbouring pieces of memory.
    pub fn buffer_pieces(&mut self) {
        let whole = self.dice.pick(&Type::INTS[1..]);
        let piece = self.dice.pick(&Type::INTS[..whole as usize]);
        let count = u64::from(whole.bytes() / piece.bytes());
        let (stores, is_reversed) = (self.dice.chance(40), self.dice.chance(30));
        let buffer = self.buffer(stores, Life::Scope);
        let start = self.address(buffer, whole.bytes().into());
        let mut number = stores.then(|| self.existing(whole));
        for index in 0..count {
            let address = self.offset(start, index * u64::from(piece.bytes()));
            let shift =
                u64::from(piece.bits()) * if is_reversed { count - 1 - index } else { index };
            let shifted = |g: &mut Self, op, value| {
                if shift == 0 { value } else { g.binary_with(op, value, shift) }
            };
            if let Some(number) = number.filter(|_| stores) {
                let part = shifted(self, BinaryOp::ShrU, number);
                let part = self.resize(part, piece);
                self.effect(Op::Store(address, part));
            } else {
                let part = self.load(piece, address);
                let part = self.convert(ConvertOp::Zext, whole, part);
                let part = shifted(self, BinaryOp::Shl, part);
                number =
                    Some(number.map_or(part, |number| self.binary(BinaryOp::Or, number, part)));
            }
        }
        self.body.pending.extend(number);
    }

    /// `memmove` or `memset`, of a fixed or a computed length, which may overlap or be 0.
    pub fn buffer_bulk(&mut self) {
        let target = self.buffer(true, Life::Scope);
        let source = if self.dice.chance(50) { target } else { self.buffer(false, Life::Scope) };
        let most = self.dice.between(0, target.size.min(source.size));
        let length = match self.dice.chance(35) {
            true => self.bounded(Type::I64, most + 1),
            false => self.constant(Type::I64, most),
        };
        let to = self.address(target, most);
        let op = match self.dice.chance(65) {
            true => Op::MemMove(to, self.address(source, most), length),
            false => Op::MemSet(to, self.operand(Type::I8), length),
        };
        self.effect(op);
    }

    /// A `memmove` or `memset` long enough to need a loop or a call. Both ends of what it changes
    /// are observed, and a different part in each run.
    pub fn long_bulk(&mut self) {
        const MARGIN: u64 = 16;
        let length = match self.dice.chance(50) {
            true => self.dice.between(24, 140),
            false => self.dice.pick(&[32, 48, 64, 96, 128, 256]) + self.dice.between(0, 2) - 1,
        };
        let size = length + 2 * MARGIN;
        let ty = self.bytes_type(size);
        let init = Init::Bytes((0..size).map(|_| self.dice.bits() as u8).collect());
        let noise = self.declare_global("noise", Global { ty, is_const: true, init });
        let (start, noise) = (self.slot(ty), self.pointer(Op::Addr(noise)));
        let whole = self.constant(Type::I64, size);
        self.effect(Op::MemMove(start, noise, whole));

        let (to, count) = (self.offset(start, MARGIN), self.constant(Type::I64, length));
        let op = match self.dice.chance(60) {
            true => Op::MemMove(to, self.offset(start, self.dice.between(0, 2 * MARGIN)), count),
            false => Op::MemSet(to, self.filler(Type::I8, Life::Scope), count),
        };
        self.effect(op);
        let index = self.bounded(Type::I32, size / 8);
        let somewhere = self.pointer(Op::Index(Type::I64.into(), start, index));
        for address in [self.offset(start, MARGIN - 4), self.offset(to, length - 4), somewhere] {
            let word = self.load(Type::I64, address);
            self.body.pending.push(word);
        }
    }
}
