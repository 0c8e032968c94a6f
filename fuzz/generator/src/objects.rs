//! Typed memory: variables, structs and arrays, each part of which is accessed with its own type.
//!
//! Unlike buffers, objects may hold pointers, padding and loose NaNs.

use crate::{
    buffers::{Life, WINDOW},
    generator::Generator,
    samples::Samples,
};
use esper_ir::{Edge, Global, Init, Op, Symbol, Type, TypeDef, TypeRef, Value};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Home {
    Global {
        symbol: Symbol,
        is_const: bool,
    },
    Slot(Value),
    Heap(Value),
    /// Another way to reach a local object, or a part of one.
    Alias(Value),
}

/// Every number and pointer in it is initialised.
#[derive(Clone, Copy)]
pub(crate) struct Object {
    pub home: Home,
    pub ty: TypeRef,
}

impl Object {
    /// How long the pointers in it last.
    fn life(self) -> Life {
        if matches!(self.home, Home::Global { .. }) { Life::Global } else { Life::Frame }
    }

    fn is_writable(self) -> bool {
        !matches!(self.home, Home::Global { is_const: true, .. })
    }
}

impl Generator<'_> {
    pub fn intern(&mut self, def: TypeDef) -> TypeRef {
        self.unit.decls.types.intern(def).expect("generated types are small and not empty")
    }

    /// A scalar, or one of the unit's few aggregates.
    pub fn memory_type(&mut self) -> TypeRef {
        match self.dice.below(10) {
            0..4 => self.scalar_type().into(),
            4 | 5 if self.aggregates.len() < 3 => self.new_aggregate(),
            _ if self.aggregates.is_empty() => self.new_aggregate(),
            _ => self.dice.pick(&self.aggregates),
        }
    }

    fn scalar_type(&self) -> Type {
        if self.dice.chance(12) { Type::Ptr } else { self.number_type() }
    }

    fn new_aggregate(&mut self) -> TypeRef {
        let ty = self.aggregate_of(self.dice.between(2, 6));
        self.aggregates.push(ty);
        ty
    }

    /// A type with at most this many scalars.
    fn aggregate_of(&mut self, scalars: u64) -> TypeRef {
        let def = match self.dice.below(10) {
            0..9 if scalars == 1 => return self.scalar_type().into(),
            0..4 => {
                let length = self.dice.between(2, scalars.min(4));
                TypeDef::Array(self.aggregate_of(scalars / length), length)
            }
            _ => {
                let (mut fields, mut left) = (Vec::new(), scalars);
                while left > 0 {
                    let part = if left > 2 && self.dice.chance(30) {
                        self.dice.between(2, left - 1)
                    } else {
                        1
                    };
                    fields.push(self.aggregate_of(part));
                    left -= part;
                }
                TypeDef::Struct(fields)
            }
        };
        if self.dice.chance(50) { self.define_type(def) } else { self.intern(def) }
    }

    /// The type of a field or element, if there is one with this index.
    fn part(&self, ty: TypeRef, index: u64) -> Option<TypeRef> {
        match self.unit.decls.types[ty] {
            TypeDef::Array(element, length) => (index < length).then_some(element),
            ref def => def.parts().get(index as usize).copied(),
        }
    }

    fn part_address(&mut self, ty: TypeRef, base: Value, index: u64) -> Value {
        match self.unit.decls.types[ty] {
            TypeDef::Array(element, _) => {
                let index = self.constant(self.int_type(), index);
                self.pointer(Op::Index(element, base, index))
            }
            _ => self.pointer(Op::Field(ty, base, index as u32)),
        }
    }

    fn each_scalar(&mut self, ty: TypeRef, base: Value, visit: fn(&mut Self, Type, Value)) {
        if let TypeDef::Scalar(ty) = self.unit.decls.types[ty] {
            return visit(self, ty, base);
        }
        let mut index = 0;
        while let Some(part) = self.part(ty, index) {
            let address = self.part_address(ty, base, index);
            self.each_scalar(part, address, visit);
            index += 1;
        }
    }

    /// The type and address of one scalar in an object.
    pub fn some_scalar(&mut self, object: Object) -> (Type, Value) {
        let (mut ty, mut address) = (object.ty, self.base(object));
        loop {
            (ty, address) = match self.unit.decls.types[ty] {
                TypeDef::Scalar(ty) => return (ty, address),
                TypeDef::Array(element, length) if self.dice.chance(60) => {
                    let index = self.bounded(self.int_type(), length);
                    (element, self.pointer(Op::Index(element, address, index)))
                }
                TypeDef::Array(element, length) => {
                    (element, self.part_address(ty, address, self.dice.between(0, length - 1)))
                }
                TypeDef::Struct(ref fields) => {
                    let index = self.dice.below(fields.len());
                    (fields[index], self.part_address(ty, address, index as u64))
                }
            };
        }
    }

    pub fn base(&mut self, object: Object) -> Value {
        match object.home {
            Home::Global { symbol, .. } => self.pointer(Op::Addr(symbol)),
            Home::Slot(base) | Home::Heap(base) | Home::Alias(base) => base,
        }
    }

    fn initialiser(&mut self, ty: TypeRef) -> Init {
        match self.unit.decls.types[ty] {
            TypeDef::Scalar(Type::Ptr) => {
                let buffer = self.global_buffer(true);
                let offset = buffer.offset + self.dice.between(0, buffer.size - WINDOW);
                Init::Address(buffer.symbol, offset as i64)
            }
            TypeDef::Scalar(_) if self.dice.chance(10) => Init::Zero,
            TypeDef::Scalar(ty) => Init::Scalar(self.palette.input(&self.dice, ty)),
            _ => {
                let items = (0..).map_while(|index| Some(self.initialiser(self.part(ty, index)?)));
                Init::List(items.collect())
            }
        }
    }

    fn new_global_object(&mut self) -> Object {
        let (ty, is_const) = (self.memory_type(), self.dice.chance(35));
        let init = self.initialiser(ty);
        let symbol = self.declare_global("g", Global { ty, is_const, init });
        let object = Object { home: Home::Global { symbol, is_const }, ty };
        self.global_objects.push(object);
        object
    }

    fn object(&mut self) -> Object {
        let globals = self.global_objects.len();
        if !self.body.objects.is_empty() && self.dice.chance(70) {
            self.dice.pick(&self.body.objects)
        } else if globals == 0 || globals < 3 + self.limit / 500 && self.dice.chance(25) {
            self.new_global_object()
        } else {
            self.dice.pick(&self.global_objects)
        }
    }

    /// Room for an object, and its address.
    fn allocate(&mut self, ty: TypeRef) -> (Object, Value) {
        if self.dice.chance(25) {
            let size = self.put(Op::SizeOf(ty), Type::I64, Samples::default());
            let base = self.pointer(Op::Halloc(size));
            (Object { home: Home::Heap(base), ty }, base)
        } else {
            let base = self.slot(ty);
            (Object { home: Home::Slot(base), ty }, base)
        }
    }

    pub fn new_object(&mut self) {
        let ty = self.memory_type();
        self.new_local(ty);
    }

    pub fn new_local(&mut self, ty: TypeRef) -> Object {
        let (object, base) = self.allocate(ty);
        self.each_scalar(ty, base, |g, ty, address| {
            let value = g.filler(ty, Life::Frame);
            g.effect(Op::Store(address, value));
        });
        self.body.objects.push(object);
        object
    }

    /// Copies an object whole, with its uninitialised padding.
    pub fn object_copy(&mut self) {
        let source = self.object();
        let (copy, to) = self.allocate(source.ty);
        let from = self.base(source);
        let size = self.put(Op::SizeOf(source.ty), Type::I64, Samples::default());
        self.effect(Op::MemMove(to, from, size));
        self.body.objects.push(copy);
    }

    /// A slot for a parameter, as a front end makes one.
    pub fn new_variable(&mut self, value: Value) {
        let ty = self.ty(value).into();
        let slot = self.slot(ty);
        self.effect(Op::Store(slot, value));
        self.body.objects.push(Object { home: Home::Slot(slot), ty });
    }

    pub fn load_variable(&mut self, ty: Type) -> Option<Value> {
        let variable = *self.dice.find(&self.body.objects, |object| object.ty == ty.into())?;
        let address = self.base(variable);
        Some(self.load_scalar(ty, address))
    }

    /// Assigns a number to a variable of its type, if there is one.
    pub fn assign_variable(&mut self, value: Value) {
        let ty = self.ty(value).into();
        if let Some(&variable) = self.dice.find(&self.body.objects, |object| object.ty == ty) {
            let address = self.base(variable);
            self.effect(Op::Store(address, value));
        }
    }

    pub fn load_scalar(&mut self, ty: Type, address: Value) -> Value {
        self.opaque(Op::Load(address), ty)
    }

    pub fn object_access(&mut self) {
        let object = self.object();
        let (ty, address) = self.some_scalar(object);
        let stores = object.is_writable() && self.dice.chance(55);
        if !stores || self.dice.chance(50) {
            let value = self.load_scalar(ty, address);
            self.receive(&[value], object.life());
        }
        if stores {
            let value = self.filler(ty, object.life());
            self.effect(Op::Store(address, value));
        }
    }

    fn observe_object(&mut self, object: Object) {
        let base = self.base(object);
        self.each_scalar(object.ty, base, |g, ty, address| {
            let value = g.load_scalar(ty, address);
            let value = if ty == Type::Ptr { g.load(Type::I16, value) } else { value };
            g.body.pending.push(value);
        });
    }

    pub fn retire_objects(&mut self, start: usize) {
        for object in self.body.objects.split_off(start) {
            if !matches!(object.home, Home::Alias(_)) {
                self.observe_object(object);
            }
            if let Home::Heap(base) = object.home {
                self.effect(Op::Free(base));
            }
        }
    }

    pub fn observe_global_objects(&mut self) {
        for object in self.global_objects.clone() {
            if object.is_writable() {
                self.observe_object(object);
                self.limit_backlog();
            }
        }
    }

    /// A variable that is set on one path only. Its value is moved on both, and used on that one.
    pub fn uninitialised(&mut self) {
        let (ty, condition) = (self.number_type(), self.condition());
        let (value, other) = (self.existing(ty), self.existing(ty));
        let variable = self.slot(ty.into());
        let [set, merge] = [(); 2].map(|()| self.new_block(&[]));
        self.branch(condition, set, merge);
        self.enter(set);
        self.effect(Op::Store(variable, value));
        self.jump(merge, &[]);
        self.enter(merge);
        let mut maybe = self.put(Op::Load(variable), ty, *self.samples(value));
        if self.dice.chance(50) {
            let second = self.slot(ty.into());
            self.effect(Op::Store(second, maybe));
            maybe = self.put(Op::Load(second), ty, *self.samples(value));
        }
        let end = self.new_block(&[ty]);
        self.branch(condition, Edge::new(end, &[maybe]), Edge::new(end, &[other]));
        self.enter(end);
        self.define(self.params_of(end)[0]);
    }
}
