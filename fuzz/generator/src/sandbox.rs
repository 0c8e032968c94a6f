//! Memory as a safe language keeps it: a base and a length in globals, and a check before each access.
//!
//! The base is always a window and the length never exceeds one, so either may change at any time.

use crate::{
    buffers::{Life, WINDOW},
    generator::Generator,
};
use esper_ir::{
    BinaryOp, CompareOp, ConvertOp, Edge, Global, Init, Op, Signature, Symbol, Terminator, Type,
    Value,
};

const LEAST_LENGTH: u64 = 12;

#[derive(Clone, Copy)]
pub(crate) struct Sandbox {
    base: Symbol,
    length: Symbol,
}

impl Generator<'_> {
    fn sandbox(&mut self) -> Sandbox {
        if let Some(sandbox) = self.sandbox {
            return sandbox;
        }
        let buffer = self.global_buffer(true);
        let variable = |ty: Type, init| Global { ty: ty.into(), is_const: false, init };
        let base = variable(Type::Ptr, Init::Address(buffer.symbol, buffer.offset as i64));
        let length = variable(Type::I64, Init::Scalar(self.dice.between(LEAST_LENGTH, WINDOW)));
        let (base, length) =
            (self.declare_global("base", base), self.declare_global("length", length));
        *self.sandbox.insert(Sandbox { base, length })
    }

    fn load_global(&mut self, ty: Type, global: Symbol) -> Value {
        let address = self.pointer(Op::Addr(global));
        self.load(ty, address)
    }

    /// Gives the base or the length a new value, here or in a callee.
    fn change_sandbox(&mut self, sandbox: Sandbox) {
        let (global, value) = if self.dice.chance(50) {
            (sandbox.base, self.window(Life::Global))
        } else {
            let more = self.bounded(Type::I64, WINDOW - LEAST_LENGTH + 1);
            (sandbox.length, self.binary_with(BinaryOp::Add, more, LEAST_LENGTH))
        };
        let store = |g: &mut Self, value| {
            let address = g.pointer(Op::Addr(global));
            g.effect(Op::Store(address, value));
        };
        if self.dice.chance(50) {
            return store(self, value);
        }
        let setter =
            self.helper_function("set", Signature::new(&[self.ty(value)], &[]), |g, params| {
                store(g, params[0]);
                Terminator::Return(Default::default())
            });
        self.call_for_effect(setter, &[value]);
    }

    /// An `i64` that is at most `highest`, or with `strays`, in about one run near or past the end.
    fn sandbox_index(&mut self, highest: u64, strays: bool) -> Value {
        if !strays && self.dice.chance(20) {
            return self.constant(Type::I64, self.dice.between(0, highest));
        }
        let ty = self.dice.pick(&[Type::I8, Type::I32, Type::I32, Type::I32]);
        let mut index = self.bounded(ty, highest + 1);
        if strays {
            let near = highest + self.dice.between(0, WINDOW - LEAST_LENGTH + 1);
            let stray = self.constant(ty, self.dice.pick(&[near, near, near, ty.mask()]));
            let is_usual = self.seldom_zero(Type::I32);
            index = self.select(is_usual, index, stray);
        }
        self.convert(ConvertOp::Zext, Type::I64, index)
    }

    /// Branches to `outside` unless `reach` bytes from `index` lie within `length`.
    fn check_bounds(&mut self, index: Value, reach: u64, length: Value, outside: Edge) {
        let end = match self.body.function.constant(index) {
            Some(bits) => self.constant(Type::I64, bits + reach),
            None => self.binary_with(BinaryOp::Add, index, reach),
        };
        let op = self.dice.pick(&[CompareOp::GtU, CompareOp::GtU, CompareOp::LeU]);
        let test = match self.dice.chance(25) {
            true => self.compare(op.swapped(), length, end),
            false => self.compare(op, end, length),
        };
        // The length's samples are a guess.
        self.samples_mut(test).known = 0;
        let inside = self.new_block(&[]);
        match op {
            CompareOp::GtU => self.branch(test, outside, inside),
            _ => self.branch(test, inside, outside),
        }
        self.enter(inside);
    }

    /// One or two checked accesses at one index. A failed check traps.
    pub fn sandbox_access(&mut self) {
        let sandbox = self.sandbox();
        let accesses = [(); 2].map(|()| (self.number_type(), self.dice.pick(&[0, 0, 1, 3])));
        let accesses = &accesses[self.dice.below(2)..];
        let reach = |&(ty, offset): &(Type, u64)| offset + u64::from(ty.bytes());
        let strays = self.dice.chance(40) && self.take_stop();
        if strays {
            self.body.may_trap = true;
            self.report();
        }
        let furthest = accesses.iter().map(reach).max().expect("there is an access");
        let index = self.sandbox_index(LEAST_LENGTH - furthest, strays);
        let stale = self.dice.chance(25).then(|| {
            let loaded = [(Type::Ptr, sandbox.base), (Type::I64, sandbox.length)];
            let loaded = loaded.map(|(ty, global)| self.load_global(ty, global));
            self.change_sandbox(sandbox);
            loaded
        });
        let trap = self.new_block(&[]);
        for access @ &(ty, offset) in accesses {
            let stored = self.dice.chance(40).then(|| {
                let value = self.filler(ty, Life::Scope);
                self.exact(value)
            });
            let length =
                stale.map_or_else(|| self.load_global(Type::I64, sandbox.length), |it| it[1]);
            self.check_bounds(index, reach(access), length, trap.into());
            if self.dice.chance(10) {
                continue;
            }
            let base = stale.map_or_else(|| self.load_global(Type::Ptr, sandbox.base), |it| it[0]);
            let element = self.pointer(Op::Index(Type::I8.into(), base, index));
            let address = self.offset(element, offset);
            match stored {
                Some(value) => self.effect(Op::Store(address, value)),
                None => {
                    let value = self.load(ty, address);
                    self.define(value);
                }
            }
        }
        let next = self.new_block(&[]);
        self.jump(next, &[]);
        self.enter(trap);
        self.terminate(Terminator::Trap);
        self.enter(next);
    }
}
