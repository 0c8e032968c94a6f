//! Addresses as numbers: what is defined about them, and now and then what is not.

use crate::{buffers::Life, generator::Generator, samples::Samples};
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Op, Terminator, Type, Value};

impl Generator<'_> {
    fn number_of(&mut self, pointer: Value) -> Value {
        self.convert(ConvertOp::Ptoi, Type::I64, pointer)
    }

    /// Observes a result without offering it, since its samples are not those of real addresses.
    fn observe_only(&mut self, result: Value) {
        let ty = self.ty(result);
        *self.samples_mut(result) = Samples::guess(ty, self.emitted);
        self.body.pending.push(result);
    }

    /// Arithmetic whose result is the same wherever the objects lie.
    pub fn address_arithmetic(&mut self) {
        let equality = self.dice.pick(&[CompareOp::Eq, CompareOp::Ne]);
        let result = match self.dice.below(8) {
            choice @ 0..4 => {
                let buffer = self.buffer(false, Life::Scope);
                let [a, b] = [(); 2].map(|()| {
                    let address = self.address(buffer, 1);
                    self.number_of(address)
                });
                match choice {
                    0 | 1 => self.binary(BinaryOp::Sub, a, b),
                    2 => self.compare(self.compare_op(Type::Ptr), a, b),
                    _ => {
                        let far = self.binary_with(BinaryOp::Add, a, 1 << 20);
                        self.compare(equality, far, b)
                    }
                }
            }
            4 => {
                let window = self.window(Life::Scope);
                let number = self.number_of(window);
                self.compare_with(equality, number, 0)
            }
            // The alignment that `halloc` promises.
            5 => {
                let length = self.bounded(Type::I64, 100);
                let allocation = self.pointer(Op::Halloc(length));
                let number = self.number_of(allocation);
                let mask = self.dice.pick(&[7, 15, 15]);
                let low = self.binary_with(BinaryOp::And, number, mask);
                self.effect(Op::Free(allocation));
                low
            }
            // C's `offsetof`.
            6 => {
                let (null, index) =
                    (self.constant(Type::Ptr, 0), self.bounded(self.int_type(), 100));
                let element = self.pointer(Op::Index(self.int_type().into(), null, index));
                self.number_of(element)
            }
            _ => {
                let functions = self.routines.iter().map(|routine| routine.symbol);
                let functions: Vec<_> = functions.rev().take(3).collect();
                if functions.is_empty() {
                    return;
                }
                let [a, b] = [(); 2].map(|()| self.pointer(Op::Addr(self.dice.pick(&functions))));
                self.compare(equality, a, b)
            }
        };
        self.observe_only(result);
    }

    /// Lets about one run show something unspecified. Unless the VM discards it, lanes will differ.
    pub fn unspecified(&mut self) {
        if !self.take_stop() {
            return;
        }
        self.body.may_trap = true;
        self.seldom(|g| {
            let (window, other) = (g.window(Life::Scope), g.slot(Type::I64.into()));
            let shown = match g.dice.below(4) {
                0 => g.number_of(window),
                1 => {
                    let order = g.compare(CompareOp::LtU, window, other);
                    g.resize(order, Type::I64)
                }
                2 => {
                    g.effect(Op::Store(other, window));
                    let low_half = g.load(Type::I16, other);
                    g.resize(low_half, Type::I64)
                }
                _ => {
                    let too_much = g.constant(Type::I64, 1 << 62);
                    g.pointer(Op::Halloc(too_much));
                    too_much
                }
            };
            g.print_value(shown);
            g.terminate(Terminator::Trap);
        });
    }
}
