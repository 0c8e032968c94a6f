//! Untyped memory: initialised bytes that any number type may read and write at any offset.
//!
//! A buffer holds no pointers and no loose NaNs. A *window* is a pointer to at least [`WINDOW`]
//! writable bytes of one; every pointer that passes through a parameter or through memory is one.

use crate::{body::Scope, generator::Generator, samples::Samples};
use esper_ir::{
    BinaryOp, CompareOp, ConvertOp, Global, Init, Op, Symbol, Type, TypeDef, TypeRef, Value,
};

pub(crate) const WINDOW: u64 = 16;

/// How long a pointer stays valid, longest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Life {
    Global,
    /// Beyond this function's return.
    Caller,
    Frame,
    /// To the end of the current scope.
    Scope,
}

#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    pub start: Value,
    pub size: u64,
    life: Life,
    is_writable: bool,
    /// Whether this scope made it, and so must observe it.
    is_own: bool,
    /// What to free afterwards.
    allocation: Option<Value>,
}

impl Buffer {
    /// A whole allocation, which the current scope frees.
    pub fn allocated(start: Value, size: u64) -> Buffer {
        let (life, allocation) = (Life::Scope, Some(start));
        Buffer { start, size, life, is_writable: true, is_own: true, allocation }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct GlobalBuffer {
    pub symbol: Symbol,
    /// Where in the global it lies.
    pub offset: u64,
    pub size: u64,
    is_writable: bool,
}

impl Generator<'_> {
    /// How many bytes come before a new buffer in its object, and its size. Mostly it is the whole
    /// object; else it lies at the limit of some displacement, or ends with a page.
    pub fn extent(&self, big_percent: u8) -> (u64, u64) {
        let size = self.dice.pick(&[16, 16, 16, 17, 19, 24, 24, 32, 32, 40]);
        if !self.dice.chance(big_percent) || self.frequency > 4 {
            return (0, size);
        }
        let limit = self.dice.pick(&[128, 256, 512, 4096, 4096, 8192, 32768, 65536, 131072]);
        (limit - self.dice.pick(&[size, self.dice.between(0, 24)]), size)
    }

    pub fn bytes_type(&mut self, size: u64) -> TypeRef {
        self.intern(TypeDef::Array(Type::I8.into(), size))
    }

    pub fn global_buffer(&mut self, is_writable: bool) -> GlobalBuffer {
        let known =
            self.dice.find(&self.global_buffers, |buffer| buffer.is_writable || !is_writable);
        if let Some(&known) =
            known.filter(|_| self.global_buffers.len() > 2 || self.dice.chance(90))
        {
            return known;
        }
        let (offset, size) = self.extent(self.mix.habits.big_objects);
        let is_writable = is_writable || self.dice.chance(50);
        let init = match offset > 512 || is_writable && self.dice.chance(15) {
            true => Init::Zero,
            false => Init::Bytes((0..offset + size).map(|_| self.dice.bits() as u8).collect()),
        };
        let ty = self.bytes_type(offset + size);
        let symbol = self.declare_global("bytes", Global { ty, is_const: !is_writable, init });
        let buffer = GlobalBuffer { symbol, offset, size, is_writable };
        self.global_buffers.push(buffer);
        buffer
    }

    fn reach_global(&mut self, global: GlobalBuffer) -> Buffer {
        let base = self.pointer(Op::Addr(global.symbol));
        let start = self.offset(base, global.offset);
        let GlobalBuffer { size, is_writable, .. } = global;
        Buffer { start, size, life: Life::Global, is_writable, is_own: false, allocation: None }
    }

    pub fn buffer(&mut self, is_writable: bool, life: Life) -> Buffer {
        let fits = |buffer: &Buffer| buffer.life <= life && (buffer.is_writable || !is_writable);
        match self.dice.find(&self.body.buffers, fits) {
            Some(&buffer) if self.dice.chance(85) => buffer,
            _ => {
                let global = self.global_buffer(is_writable);
                let buffer = self.reach_global(global);
                if self.body.buffers.len() < 4 {
                    self.body.buffers.push(buffer);
                }
                buffer
            }
        }
    }

    pub fn window(&mut self, life: Life) -> Value {
        let buffer = self.buffer(true, life);
        if self.dice.chance(50) { buffer.start } else { self.address(buffer, WINDOW) }
    }

    pub fn add_window(&mut self, start: Value, life: Life) {
        let buffer = Buffer {
            start,
            size: WINDOW,
            life,
            is_writable: true,
            is_own: false,
            allocation: None,
        };
        self.body.buffers.push(buffer);
    }

    pub fn new_buffer(&mut self) {
        self.make_buffer(self.extent(self.mix.habits.big_objects), self.dice.chance(35));
    }

    /// Returns the start of the whole object.
    pub fn make_buffer(&mut self, (lead_in, size): (u64, u64), is_on_heap: bool) -> Value {
        let (base, allocation) = if is_on_heap {
            let length = self.constant(Type::I64, lead_in + size);
            let base = self.pointer(Op::Halloc(length));
            (base, self.dice.chance(90).then_some(base))
        } else {
            let ty = self.bytes_type(lead_in + size);
            (self.slot(ty), None)
        };
        let life = if allocation.is_some() { Life::Scope } else { Life::Frame };
        let own = Buffer { start: base, size, life, is_writable: true, is_own: true, allocation };
        if lead_in > 0 {
            self.fill(Buffer { size: WINDOW, allocation: None, ..own });
        }
        let start = self.offset(base, lead_in);
        self.fill(Buffer { start, ..own });
        base
    }

    /// Initialises a new buffer, and offers it.
    fn fill(&mut self, buffer @ Buffer { start, size, .. }: Buffer) {
        let source = self.buffer(false, Life::Scope);
        match self.dice.below(3) {
            0 if source.size >= size => {
                let length = self.constant(Type::I64, size);
                self.effect(Op::MemMove(start, source.start, length));
            }
            1 => {
                let (byte, length) =
                    (self.filler(Type::I8, Life::Scope), self.constant(Type::I64, size));
                self.effect(Op::MemSet(start, byte, length));
            }
            _ => {
                for offset in (0..size).step_by(8) {
                    let (address, value) =
                        (self.offset(start, offset.min(size - 8)), self.existing(Type::I64));
                    self.effect(Op::Store(address, value));
                }
            }
        }
        self.body.buffers.push(buffer);
    }

    /// Observes and frees the memory that a scope made.
    pub fn retire(&mut self, scope: &Scope) {
        self.retire_from(scope.buffers, scope.objects);
    }

    pub fn retire_from(&mut self, buffers: usize, objects: usize) {
        self.body.last_load = None;
        self.retire_objects(objects);
        for buffer in self.body.buffers.split_off(buffers) {
            if buffer.is_own {
                self.observe_buffer(buffer);
            }
            if let Some(allocation) = buffer.allocation {
                self.effect(Op::Free(allocation));
            }
        }
    }

    pub fn observe_globals(&mut self) {
        self.observe_global_objects();
        for global in self.global_buffers.clone() {
            if global.is_writable {
                let buffer = self.reach_global(global);
                self.observe_buffer(buffer);
            }
        }
    }

    fn observe_buffer(&mut self, buffer: Buffer) {
        for offset in (0..buffer.size).step_by(8) {
            let address = self.offset(buffer.start, offset.min(buffer.size - 8));
            let word = self.load(Type::I64, address);
            self.body.pending.push(word);
        }
    }

    /// `base` plus a number of bytes, which may be negative.
    pub fn offset(&mut self, base: Value, bytes: u64) -> Value {
        if bytes == 0 {
            return base;
        }
        let element = Type::INTS[self.dice.below(4).min(bytes.trailing_zeros() as usize)];
        let index = (bytes as i64 >> element as u32) as u64;
        let ty = Some(self.int_type())
            .filter(|ty| ty.signed(index) == index as i64)
            .unwrap_or(Type::I64);
        let index = self.constant(ty, index);
        self.pointer(Op::Index(element.into(), base, index))
    }

    /// The address of `length` bytes somewhere in the buffer, in one of many address modes.
    pub fn address(&mut self, buffer: Buffer, length: u64) -> Value {
        let room = buffer.size - length;
        let fixed = match self.dice.below(4) {
            0 => room,
            1 => self.dice.between(0, room),
            _ => self.dice.between(0, room) / length.max(1) * length,
        };
        match self.dice.below(17) {
            0..7 => self.offset(buffer.start, fixed),
            16 => self.through_huge_type(buffer.start, fixed),
            // Far out of the object and back.
            7 | 8 => {
                let detour = Type::I64.signed(self.palette.constant(&self.dice, Type::I64)) as u64;
                let away = self.offset(buffer.start, detour.wrapping_neg());
                let away =
                    if self.dice.chance(50) { self.indexed(away, room - fixed) } else { away };
                self.offset(away, detour.wrapping_add(fixed))
            }
            9 => {
                let number = self.convert(ConvertOp::Ptoi, Type::I64, buffer.start);
                // The VM loses track of an address to which a loose NaN's bits are added.
                let step = match self.mix.habits.careless_nans == 0 && self.dice.chance(70) {
                    true => self.bounded(Type::I64, room + 1),
                    false => self.constant(Type::I64, fixed),
                };
                let moved = self.binary(BinaryOp::Add, number, step);
                self.convert(ConvertOp::Itop, Type::Ptr, moved)
            }
            10 | 11 => {
                let element = self.indexed(buffer.start, room - fixed);
                self.offset(element, fixed)
            }
            _ => self.indexed(buffer.start, room),
        }
    }

    /// `base` plus from 0 to `room` bytes, by an index that is computed at run time.
    fn indexed(&mut self, base: Value, room: u64) -> Value {
        let scale = self.dice.pick(&[1, 1, 2, 2, 4, 4, 8, 8, 3, 5, 12, 16]).min(room.max(1));
        let element = match Type::INTS.iter().find(|ty| u64::from(ty.bytes()) == scale) {
            Some(&ty) => ty.into(),
            None => self.bytes_type(scale),
        };
        let (count, ty) = (room / scale + 1, self.int_type());
        let index = self.bounded(ty, count);
        let (base, index) = match self.dice.below(10) {
            // Backwards from past the end.
            0 | 1 => (self.offset(base, count * scale), self.unary(esper_ir::UnaryOp::Not, index)),
            // A sum that wraps in the index's own type, and so cannot move into the displacement.
            2 => {
                let bias = self.palette.constant(&self.dice, ty);
                let biased = self.binary_with(BinaryOp::Sub, index, bias);
                self.offer(biased);
                (base, self.binary_with(BinaryOp::Add, biased, bias))
            }
            // High bits that the scale shifts out.
            3 if ty == Type::I64 && scale.is_multiple_of(2) => {
                let source = self.existing(ty);
                let high =
                    self.binary_with(BinaryOp::Shl, source, (64 - scale.trailing_zeros()).into());
                (base, self.binary(BinaryOp::Or, index, high))
            }
            // The scale as a shift of the index, perhaps one so long that nothing is left.
            4 if scale.is_power_of_two() => {
                let extra = if ty == Type::I64 && self.dice.chance(40) {
                    self.dice.between(8, 40)
                } else {
                    0
                };
                let index = match extra {
                    0 => self.binary_with(BinaryOp::Shl, index, scale.ilog2().into()),
                    _ => {
                        let high = self.binary_with(BinaryOp::Shl, index, 64 - extra);
                        self.offer(high);
                        self.binary_with(BinaryOp::Shl, high, extra)
                    }
                };
                return self.pointer(Op::Index(Type::I8.into(), base, index));
            }
            _ => (base, index),
        };
        self.pointer(Op::Index(element, base, index))
    }

    pub fn load_from_buffer(&mut self, ty: Type) -> Value {
        // No index, since making one may need a value in turn.
        let buffer = self.buffer(false, Life::Scope);
        let address =
            self.offset(buffer.start, self.dice.between(0, buffer.size - u64::from(ty.bytes())));
        self.load(ty, address)
    }

    /// A fresh load, for an instruction that may absorb it.
    pub fn loaded(&mut self, ty: Type) -> Value {
        self.load_variable(ty).unwrap_or_else(|| {
            let buffer = self.buffer(false, Life::Scope);
            let address = self.address(buffer, ty.bytes().into());
            let value = self.load(ty, address);
            self.body.last_load = buffer.is_writable.then_some((value, address));
            value
        })
    }

    fn store_to_buffer(&mut self, ty: Type) {
        let buffer = self.buffer(true, Life::Scope);
        let address = self.address(buffer, ty.bytes().into());
        let value = if self.dice.chance(20) { self.some_constant(ty) } else { self.operand(ty) };
        let value = self.exact(value);
        self.effect(Op::Store(address, value));
    }

    pub fn buffer_access(&mut self) {
        let ty = self.number_type();
        let choice = self.dice.below(10);
        if choice < 4 {
            return self.store_to_buffer(ty);
        }
        let buffer = self.buffer(choice >= 7, Life::Scope);
        let address = self.address(buffer, ty.bytes().into());
        let mut value = self.load(ty, address);
        // A store that may alias comes between the load and its use.
        if self.dice.chance(25) {
            self.store_to_buffer(self.number_type());
        }
        if choice >= 7 {
            let other =
                if self.dice.chance(50) { self.some_constant(ty) } else { self.existing(ty) };
            let changed = self.apply(self.binary_op(ty), value, other);
            let changed = self.exact(changed);
            self.effect(Op::Store(address, changed));
            if self.dice.chance(40) {
                self.store_to_buffer(self.number_type());
            }
            value = self.load(ty, address);
        } else if ty < Type::I64 && self.dice.chance(50) {
            value = self.resize(value, self.dice.pick(&Type::INTS[ty as usize + 1..]));
        } else if self.dice.chance(30) {
            value = self.unary(self.unary_op(ty), value);
        }
        self.define(value);
    }

    pub fn add_to_global(&mut self, value: Value) {
        let global = self.global_buffer(true);
        let address = self.reach_global(global).start;
        let old = self.load(Type::I64, address);
        let new = self.binary(BinaryOp::Add, old, value);
        self.effect(Op::Store(address, new));
    }

    /// What is defined about pointers as values.
    pub fn pointer_play(&mut self) {
        let equality = self.dice.pick(&[CompareOp::Eq, CompareOp::Ne]);
        let (op, a, b) = match self.dice.below(9) {
            0..3 => {
                let buffer = self.buffer(false, Life::Scope);
                (self.compare_op(Type::Ptr), self.address(buffer, 1), self.address(buffer, 1))
            }
            3 => (equality, self.window(Life::Scope), self.window(Life::Scope)),
            4 => {
                let (window, null) = (self.window(Life::Scope), self.constant(Type::Ptr, 0));
                let condition = self.dice.chance(60).then(|| self.condition());
                (
                    equality,
                    condition.map_or(window, |condition| self.select(condition, window, null)),
                    null,
                )
            }
            5 => {
                let length = self.bounded(Type::I64, 4);
                let allocation = match self.dice.chance(70) {
                    true => self.pointer(Op::Halloc(length)),
                    false => self.constant(Type::Ptr, 0),
                };
                return self.effect(Op::Free(allocation));
            }
            // An initialiser that points outside its object.
            6 => {
                let target = self.global_buffer(true);
                let away = self.dice.pick(&[-1, -8, -4096, 1 << 20, 1 << 33]);
                let init = Init::Address(target.symbol, target.offset as i64 + away);
                let global = Global { ty: Type::Ptr.into(), is_const: self.dice.chance(50), init };
                let holder = self.declare_global("pointer", global);
                let holder = self.pointer(Op::Addr(holder));
                let outside = self.load(Type::Ptr, holder);
                let inside = self.offset(outside, -away as u64);
                let value = self.load(Type::I32, inside);
                return self.define(value);
            }
            _ => {
                let condition = self.condition();
                let (a, b) = (self.window(Life::Frame), self.window(Life::Frame));
                let either = self.select(condition, a, b);
                return self.add_window(either, Life::Frame);
            }
        };
        let result = self.compare(op, a, b);
        *self.samples_mut(result) = Samples::guess(Type::I8, self.emitted).map(|bits| bits & 1);
        self.body.pending.push(result);
        self.body.conditions.push(result);
    }
}
