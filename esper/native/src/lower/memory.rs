//! Address modes, and copying and filling memory.

use super::Lowering;
use crate::isa::Isa;
use crate::machine::{Bank, Body, Constant, Role, VReg};
use crate::object::max_addend;
use esper_ir::{BinaryOp, ConvertOp, Linkage, Op, Symbol, Type, Value, limits};
use smallvec::SmallVec;

/// How many additions one address may absorb.
const DEPTH: usize = 6;
/// The longest `memmove` and `memset` that are done in line.
const INLINE_MOVE: u64 = 32;
const INLINE_SET: u64 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Base {
    Reg(VReg),
    /// The start of the function's slots.
    Slots,
    /// The stack pointer, where arguments go.
    Outgoing,
    /// A global that binds locally, or the pool of floats; never with an index.
    Symbol(Symbol),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extension {
    None,
    Signed32,
    Unsigned32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Index {
    pub reg: VReg,
    /// At most 3.
    pub shift: u8,
    pub extension: Extension,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub base: Base,
    pub index: Option<Index>,
    pub offset: i32,
}

impl Address {
    pub fn at(base: Base, offset: u32) -> Address {
        Address { base, index: None, offset: offset as i32 }
    }

    pub fn plus(self, bytes: u64) -> Address {
        Address { offset: self.offset + bytes as i32, ..self }
    }

    #[inline]
    pub fn add_operands(&self, body: &mut Body, role: Role) {
        if let Base::Reg(base) = self.base {
            body.operand(base, role);
        }
        if let Some(index) = self.index {
            body.operand(index.reg, role);
        }
    }
}

/// An address that has not asked for its registers yet.
#[derive(Clone, Copy)]
struct Sum {
    base: Value,
    /// A signed integer and its factor.
    index: Option<(Value, u64)>,
    offset: i64,
}

impl<I: Isa> Lowering<'_, I> {
    /// The address mode for an access through `pointer`.
    pub fn address(&mut self, pointer: Value) -> Address {
        self.address_of_sum(Sum { base: pointer, index: None, offset: 0 })
    }

    pub(super) fn compute_address(&mut self, inst: Value) {
        let sum = self.absorb(Sum { base: inst, index: None, offset: 0 }, true);
        let address = self.address_of_sum(sum.expect("one field or index always fits"));
        let dst = self.reg(inst);
        I::load_address(self, dst, address);
    }

    /// Takes in the addition that makes the base, if that pays or `is_forced`.
    #[inline]
    fn absorb(&self, sum: Sum, is_forced: bool) -> Option<Sum> {
        let types = &self.context.decls.types;
        let displaced = |base: Value, bytes: i64| {
            let offset = sum.offset.checked_add(bytes)?;
            (offset.unsigned_abs() <= limits::TYPE_SIZE).then_some(Sum { base, offset, ..sum })
        };
        let (base, index, factor) = match self.producer(sum.base) {
            Op::Field(ty, base, field) => {
                return displaced(base, types.offset_of(ty, field) as i64);
            }
            Op::Index(ty, base, index) => (base, index, types.size_of(ty)),
            Op::Binary(BinaryOp::Add, a, b) => {
                let (base, index) = self.constant_last(a, b);
                (base, index, 1)
            }
            _ => return None,
        };
        let bytes = self.signed_constant(index).map(|index| index.wrapping_mul(factor as i64));
        bytes.and_then(|bytes| displaced(base, bytes)).or_else(|| {
            let is_cheap = matches!(factor, 1 | 2 | 4 | 8) && self.ty(index) == Type::I64;
            let pays = match is_cheap && (I::ADDS_THREE || sum.offset == 0) {
                true => self.is_local(sum.base) || self.is_global_pointer(base),
                false => self.is_local(sum.base) && self.is_used_once(sum.base),
            };
            (sum.index.is_none() && (is_forced || pays)).then_some(Sum {
                base,
                index: Some((index, factor)),
                ..sum
            })
        })
    }

    /// Such a base serves many addresses, so it is in a register whether or not this one needs it.
    fn is_global_pointer(&self, base: Value) -> bool {
        match self.producer(base) {
            Op::Load(global) => matches!(self.producer(global), Op::Addr(_)),
            _ => false,
        }
    }

    fn address_of_sum(&mut self, mut sum: Sum) -> Address {
        for _ in 0..DEPTH {
            let Some(larger) = self.absorb(sum, false) else { break };
            sum = larger;
        }
        let index = sum.index.map(|(index, factor)| self.scaled_index(index, factor));
        let decls = self.context.decls;
        let is_within = |ty| (0..decls.types.size_of(ty) as i64).contains(&sum.offset);
        let (base, offset) = match self.producer(sum.base) {
            Op::Slot(ty) if is_within(ty) => (Base::Slots, self.slot_offset(sum.base)),
            Op::Addr(symbol)
                if index.is_none()
                    && decls[symbol].linkage != Linkage::Weak
                    && self.context.binds_locally(symbol)
                    && sum.offset + INLINE_SET as i64
                        <= max_addend(self.context.options.target)
                    && decls[symbol].global().is_some_and(|global| is_within(global.ty)) =>
            {
                (Base::Symbol(symbol), 0)
            }
            _ => (Base::Reg(self.reg(sum.base)), 0),
        };
        Address { base, index, offset: offset as i32 + sum.offset as i32 }
    }

    fn scaled_index(&mut self, mut index: Value, mut factor: u64) -> Index {
        if self.ty(index) == Type::I64
            && let Op::Binary(BinaryOp::Shl, shifted, count) = self.fusable(index)
            && let Some(count @ 0..=3) = self.constant(count)
            && factor << count <= 8
        {
            (index, factor) = (shifted, factor << count);
        }
        let shift = factor.trailing_zeros().min(3) as u8;
        if factor != 1 << shift {
            let reg = self.extended(index, true);
            let reg = I::multiply(self, reg, factor >> shift);
            return Index { reg, shift, extension: Extension::None };
        }
        let (narrow, extension) = match self.producer(index) {
            _ if self.ty(index) != Type::I64 => (index, Extension::Signed32),
            Op::Convert(ConvertOp::Sext, narrow) => (narrow, Extension::Signed32),
            Op::Convert(ConvertOp::Zext, narrow) => (narrow, Extension::Unsigned32),
            _ => (index, Extension::None),
        };
        if I::EXTENDS_INDICES && self.ty(narrow) == Type::I32 {
            return Index { reg: self.reg(narrow), shift, extension };
        }
        Index { reg: self.extended(index, true), shift, extension: Extension::None }
    }

    pub(super) fn move_memory(&mut self, dst: Value, src: Value, length: Value) {
        let Some(length) = self.constant(length).filter(|&length| length <= INLINE_MOVE) else {
            return self.call_runtime("memmove", &[dst, src, length]);
        };
        let (dst, src) = (self.address(dst), self.address(src));
        // Every load comes before the first store, because the two may overlap.
        let mut loaded = SmallVec::<[VReg; 4]>::new();
        for (ty, offset) in pieces(length) {
            let piece = self.int_temp();
            I::load(self, ty, piece, src.plus(offset));
            loaded.push(piece);
        }
        for ((ty, offset), piece) in pieces(length).zip(loaded) {
            I::store_reg(self, ty, dst.plus(offset), piece);
        }
    }

    pub(super) fn set_memory(&mut self, dst: Value, byte: Value, length: Value) {
        let (Some(bits), Some(length @ ..=INLINE_SET)) =
            (self.constant(byte), self.constant(length))
        else {
            let args = [self.reg(dst), self.extended(byte, false), self.reg(length)];
            return self.call_helper("memset", &args, None);
        };
        let pattern = self.constant_reg(Bank::Int, Constant::Bits(bits * (u64::MAX / 0xff)));
        let dst = self.address(dst);
        for (ty, offset) in pieces(length) {
            I::store_reg(self, ty, dst.plus(offset), pattern);
        }
    }
}

/// Accesses of one width that cover exactly `length` bytes. The last may overlap the one before.
fn pieces(length: u64) -> impl Iterator<Item = (Type, u64)> {
    let ty = Type::INTS[length.clamp(1, 8).ilog2() as usize];
    let width = u64::from(ty.bytes());
    (0..length.div_ceil(width)).map(move |piece| (ty, (piece * width).min(length - width)))
}
