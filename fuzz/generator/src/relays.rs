//! An exception on its way through functions that are small enough to inline.

use crate::generator::Generator;
use esper_ir::{
    BinaryOp, Block, Call, Edge, Op, PAD_PARAMS, Signature, Symbol, Terminator, Type, Value, Values,
};

fn returning(value: Value) -> Terminator {
    Terminator::Return(Values::from_slice(&[value]))
}

impl Generator<'_> {
    /// A chain of calls. The innermost function throws for an odd number, and the outermost catches.
    pub fn relay(&mut self) {
        if self.mix.habits.unwinding == 0 {
            return self.idiom();
        }
        let mut callee = self.link(Self::throw_if_odd);
        for _ in 0..self.dice.below(3) {
            let write =
                self.dice.pick(&[Self::pass_through, Self::print_and_resume, Self::catch_all]);
            callee = self.link(|g, number| write(g, callee, number));
        }
        let write = self.dice.pick(&[Self::catch_all, Self::retry]);
        let outermost = self.link(|g, number| write(g, callee, number));
        let number = self.existing(Type::I64);
        let result = self.call_link(outermost, number);
        self.define(result);
    }

    fn link(&mut self, write: impl FnOnce(&mut Self, Value) -> Terminator) -> Symbol {
        let signature = Signature::new(&[Type::I64], &[Type::I64]);
        self.helper_function("relay", signature, |g, params| write(g, params[0]))
    }

    fn call_link(&mut self, callee: Symbol, number: Value) -> Value {
        let call = Call { callee: callee.into(), args: Values::from_slice(&[number]) };
        let call = self.body.function.calls.push(call);
        self.opaque(Op::Call(call), Type::I64)
    }

    /// Ends the block with an `invoke` whose result the function returns.
    fn invoke_link(&mut self, callee: Symbol, number: Value, pad: Edge) {
        let call = Call { callee: callee.into(), args: Values::from_slice(&[number]) };
        let (call, next) = (self.body.function.calls.push(call), self.new_block(&[Type::I64]));
        self.terminate(Terminator::Invoke(call, [next.into(), pad]));
        self.enter(next);
        self.terminate(returning(self.params_of(next)[0]));
    }

    /// Goes on in a new pad of an `invoke`, which also takes `extra`.
    fn enter_pad(&mut self, callee: Symbol, number: Value, extra: &[Value]) -> (Block, Values) {
        let pad = self.new_block(&[&PAD_PARAMS[..], &self.types_of(extra)].concat());
        self.invoke_link(callee, number, Edge::new(pad, extra));
        self.enter(pad);
        (pad, self.params_of(pad))
    }

    fn throw_if_odd(&mut self, number: Value) -> Terminator {
        let is_odd = self.binary_with(BinaryOp::And, number, 1);
        self.side_exit(is_odd, true, 0.5, |g| {
            let code = g.resize(number, Type::I32);
            g.terminate(Terminator::Throw(code, number));
        });
        returning(self.binary_with(BinaryOp::Mul, number, 5))
    }

    fn pass_through(&mut self, callee: Symbol, number: Value) -> Terminator {
        let result = self.call_link(callee, number);
        returning(self.binary(BinaryOp::Sub, result, number))
    }

    fn print_and_resume(&mut self, callee: Symbol, number: Value) -> Terminator {
        let (_, params) = self.enter_pad(callee, number, &[]);
        self.print_value(number);
        Terminator::Resume(params[0])
    }

    fn catch_all(&mut self, callee: Symbol, number: Value) -> Terminator {
        let (_, params) = self.enter_pad(callee, number, &[]);
        self.effect(Op::Catch(params[0]));
        let code = self.resize(params[1], Type::I64);
        returning(self.binary(BinaryOp::Add, code, params[2]))
    }

    /// Tries up to twice more with other numbers, so that the pad is the header of a loop.
    fn retry(&mut self, callee: Symbol, number: Value) -> Terminator {
        let tries = self.constant(Type::I64, 2);
        let (pad, params) = self.enter_pad(callee, number, &[tries]);
        self.effect(Op::Catch(params[0]));
        let stirred = self.binary_with(BinaryOp::Mul, number, 0x9e37_79b9);
        self.side_exit(params[3], true, 0.5, |g| {
            let other = g.binary(BinaryOp::ShrU, stirred, params[3]);
            let fewer = g.binary_with(BinaryOp::Sub, params[3], 1);
            g.invoke_link(callee, other, Edge::new(pad, &[fewer]));
        });
        returning(self.binary(BinaryOp::Xor, stirred, params[2]))
    }
}
