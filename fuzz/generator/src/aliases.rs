//! Ways in which a variable's address escapes, each of which must keep it in memory.

use crate::{
    buffers::Life,
    generator::Generator,
    objects::{Home, Object},
};
use esper_ir::{
    Call, ConvertOp, Edge, Op, Signature, Terminator, Type, TypeDef, UnaryOp, Value, Values,
};

impl Generator<'_> {
    /// The address of a variable of this type, or of such a part of a local object.
    pub fn variable_address(&mut self, ty: Type) -> Value {
        if !self.body.objects.is_empty() && self.dice.chance(30) {
            let (found, address) = self.some_scalar(self.dice.pick(&self.body.objects));
            if found == ty {
                return address;
            }
        }
        let known = self.dice.find(&self.body.objects, |object| object.ty == ty.into()).copied();
        let variable =
            known.filter(|_| self.dice.chance(70)).unwrap_or_else(|| self.new_local(ty.into()));
        self.base(variable)
    }

    /// Accesses by turns through `alias` and through one of `originals`, which it may equal.
    pub fn access_through(&mut self, ty: Type, alias: Value, originals: &[Value]) {
        let original = self.dice.pick(originals);
        let mut pair = [original, alias];
        self.dice.shuffle(&mut pair);
        // A store that a load must see, a store that must stay, and a load that must be repeated.
        let stores =
            self.dice.pick(&[[true, true, false], [true, false, true], [false, true, false]]);
        for (address, is_store) in pair.into_iter().cycle().zip(stores) {
            if is_store {
                let value = self.filler(ty, Life::Frame);
                self.effect(Op::Store(address, value));
            } else {
                let value = self.load_scalar(ty, address);
                self.define(value);
            }
        }
        self.body.objects.push(Object { home: Home::Alias(alias), ty: ty.into() });
    }

    pub fn alias(&mut self) {
        let ty = self.number_type();
        let address = self.variable_address(ty);
        let alias = match self.dice.below(8) {
            0 | 1 => {
                let (other, condition) = (self.variable_address(ty), self.condition());
                if self.dice.chance(50) {
                    self.select(condition, address, other)
                } else {
                    let next = self.new_block(&[Type::Ptr]);
                    self.branch(condition, Edge::new(next, &[address]), Edge::new(next, &[other]));
                    self.enter(next);
                    self.params_of(next)[0]
                }
            }
            2 => {
                let holder = self.slot(Type::Ptr.into());
                self.effect(Op::Store(holder, address));
                self.load(Type::Ptr, holder)
            }
            3 => {
                let number = self.convert(ConvertOp::Ptoi, Type::I64, address);
                self.convert(ConvertOp::Itop, Type::Ptr, number)
            }
            4 => self.pointer(Op::Copy(address)),
            5 => {
                let zero = self.bounded(self.int_type(), 1);
                self.pointer(Op::Index(ty.into(), address, zero))
            }
            _ => return self.change_in_callee(ty, address),
        };
        self.access_through(ty, alias, &[address]);
    }

    /// Lets a new function exchange a variable's value, between a load or store and a load.
    fn change_in_callee(&mut self, ty: Type, address: Value) {
        let signature = Signature::new(&[Type::Ptr, ty], &[ty]);
        let exchange = self.helper_function("exchange", signature, |g, params| {
            let old = g.load(ty, params[0]);
            g.effect(Op::Store(params[0], params[1]));
            Terminator::Return(Values::from_slice(&[old]))
        });
        if self.dice.chance(50) {
            let before = self.filler(ty, Life::Frame);
            self.effect(Op::Store(address, before));
        } else {
            let before = self.load_scalar(ty, address);
            self.body.pending.push(before);
        }
        let args = Values::from_slice(&[address, self.existing(ty)]);
        let call = self.body.function.calls.push(Call { callee: exchange.into(), args });
        let old = self.opaque(Op::Call(call), ty);
        let new = self.load_scalar(ty, address);
        self.receive(&[old, new], Life::Frame);
    }

    /// Fills a small array, overwrites one element, and reads them all. In between, a callee that is
    /// given one element may reach from there to the overwritten one.
    pub fn slot_parts(&mut self) {
        let (ty, count) = (self.int_type(), self.dice.between(2, 4));
        let (width, array) = (u64::from(ty.bytes()), self.intern(TypeDef::Array(ty.into(), count)));
        let (start, byte) = (self.slot(array), self.filler(Type::I8, Life::Frame));
        let [written, given] = [(); 2].map(|()| self.dice.between(0, count - 1) * width);
        let (element, value) = (self.offset(start, written), self.existing(ty));
        let size = self.constant(Type::I64, count * width);
        self.effect(Op::MemSet(start, byte, size));
        self.effect(Op::Store(element, value));
        if self.dice.chance(60) {
            let signature = Signature::new(&[Type::Ptr, ty], &[]);
            let reach = self.helper_function("reach", signature, |g, params| {
                let neighbour = g.offset(params[0], written.wrapping_sub(given));
                g.effect(Op::Store(neighbour, params[1]));
                Terminator::Return(Values::new())
            });
            let args = [self.offset(start, given), self.unary(UnaryOp::Not, value)];
            self.call_for_effect(reach, &args);
        }
        for offset in (0..count).map(|index| index * width) {
            let address = if offset == written { element } else { self.offset(start, offset) };
            let part = self.load(ty, address);
            self.body.pending.push(part);
        }
    }

    /// Reads or writes an integer variable with another type or as bytes.
    pub fn reinterpret(&mut self) {
        let ty = self.int_type();
        let address = self.variable_address(ty);
        let part = self.accepting(&Type::ALL[..6], |part| part.bits() <= ty.bits());
        let offset = self.dice.pick(&[0, 0, ty.bytes() - part.bytes()]);
        let at = self.offset(address, offset.into());
        let op = match self.dice.below(5) {
            0 | 1 => {
                let value = self.load(part, at);
                return self.define(value);
            }
            2 => {
                let value = self.existing(part);
                Op::Store(at, self.exact(value))
            }
            3 => Op::MemSet(
                at,
                self.existing(Type::I8),
                self.constant(Type::I64, part.bytes().into()),
            ),
            _ => Op::MemMove(
                at,
                self.variable_address(ty),
                self.constant(Type::I64, part.bytes().into()),
            ),
        };
        self.effect(op);
        let value = self.load(ty, address);
        self.define(value);
    }
}
