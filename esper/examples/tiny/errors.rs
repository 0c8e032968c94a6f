//! The language's error model. A panic has a code, and carries its line as the exception's data.
//!
//! `throw` unwinds to a caller, so inside a `try` of the same function a panic is a jump.

use crate::compiler::{Compiled, Compiler};
use esper::ir::{BinaryOp, Block, CompareOp, ConvertOp, Edge, PAD_PARAMS, Symbol, Type};
use esper::ir::{UnaryOp, Value};

const INDEX_OUT_OF_RANGE: i64 = 4;
const DIVISION_BY_ZERO: i64 = 5;

/// Where control goes when it leaves the body of a `try`, or its `catch`.
#[derive(Clone, Copy)]
pub struct Try {
    /// Takes a panic's code and line.
    on_panic: Block,
    /// Takes a [`Then`], the result or the panic's code, and the panic's line.
    finally: Block,
}

/// What happens after a `finally`.
#[derive(Clone, Copy)]
enum Then {
    GoOn,
    Return,
    Panic,
}

impl Compiler<'_, '_> {
    pub fn check_index(&mut self, index: Value, length: u64) {
        let length = self.number(length as i64);
        let is_in_range = self.b.compare(CompareOp::LtU, index, length);
        self.panic_unless(is_in_range, INDEX_OUT_OF_RANGE);
    }

    /// `div.s` would trap on zero, and on the lowest number over -1, which wraps in this language.
    pub fn divide(&mut self, dividend: Value, divisor: Value) -> Value {
        self.panic_unless(divisor, DIVISION_BY_ZERO);
        let (one, minus_one) = (self.number(1), self.number(-1));
        let negates = self.b.compare(CompareOp::Eq, divisor, minus_one);
        let negated = self.b.unary(UnaryOp::Neg, dividend);
        let dividend = self.b.select(negates, negated, dividend);
        let divisor = self.b.select(negates, one, divisor);
        self.b.binary(BinaryOp::DivS, dividend, divisor)
    }

    fn panic_unless(&mut self, condition: Value, code: i64) {
        let (fine, failed) = (self.b.new_block(&[]), self.b.new_block(&[]));
        self.b.branch(condition, fine, failed);
        self.b.switch_to(failed);
        let code = self.number(code);
        self.panic(code);
        self.b.switch_to(fine);
    }

    pub fn panic(&mut self, code: Value) {
        let line = self.number(self.b.loc().line.into());
        self.raise(code, line);
    }

    fn raise(&mut self, code: Value, line: Value) {
        match self.tries.last() {
            Some(inner) => self.b.jump(inner.on_panic, &[code, line]),
            None => {
                let code = self.b.convert(ConvertOp::Trunc, Type::I32, code);
                self.b.throw(code, line);
            }
        }
    }

    /// `return`, by way of each `finally` around it.
    pub fn leave(&mut self, result: Value) {
        match self.tries.last() {
            Some(inner) => self.enter_finally(inner.finally, Then::Return, [result; 2]),
            None => self.b.ret(&[result]),
        }
    }

    /// Outside a `try`, a plain call lets a panic pass.
    pub fn call_that_may_panic(&mut self, callee: Symbol, args: &[Value]) -> Value {
        if self.tries.is_empty() {
            return self.b.call(&self.unit.decls, callee, args)[0];
        }
        let (next, pad) = (self.b.new_block(&[Type::I64]), self.b.new_block(&PAD_PARAMS));
        self.b.invoke(callee, args, next, pad);
        // Code and line are the whole panic, so the exception can end here. A language that calls
        // C++ would keep it, to `resume` it intact.
        let [exception, code, line] = self.enter(pad);
        self.b.catch(exception);
        let code = self.b.convert(ConvertOp::Sext, Type::I64, code);
        self.raise(code, line);
        let [result] = self.enter(next);
        result
    }

    /// `try { } catch NAME { } finally { }`, where either of the last two may be left out.
    pub fn try_statement(&mut self) -> Compiled {
        let [catch, pass_on] = [(); 2].map(|()| self.b.new_block(&[Type::I64; 2]));
        let finally = self.b.new_block(&[Type::I64; 3]);
        self.guarded(Try { on_panic: catch, finally }, Self::block)?;

        let [code, line] = self.enter(catch);
        if self.lexer.eat("catch") {
            let name = self.lexer.take();
            self.guarded(Try { on_panic: pass_on, finally }, |it| it.block_with(name, code))?;
        } else {
            self.b.jump(pass_on, &[code, line]);
        }
        let panic = self.enter(pass_on);
        self.enter_finally(finally, Then::Panic, panic);

        let [then, value, line] = self.enter(finally);
        if self.lexer.eat("finally") {
            self.block()?;
        }
        let [go_on, returns, panics] = [(); 3].map(|()| self.b.new_block(&[]));
        let cases = [(Then::Return, returns), (Then::Panic, panics)];
        self.b.switch(then, go_on, cases.map(|(then, block)| (then as u64, Edge::from(block))));
        self.b.switch_to(returns);
        self.leave(value);
        self.b.switch_to(panics);
        self.raise(value, line);
        self.b.switch_to(go_on);
        Ok(())
    }

    fn guarded(&mut self, exits: Try, body: impl FnOnce(&mut Self) -> Compiled) -> Compiled {
        self.tries.push(exits);
        body(self)?;
        self.tries.pop();
        let unused = self.number(0);
        self.enter_finally(exits.finally, Then::GoOn, [unused; 2]);
        Ok(())
    }

    fn enter_finally(&mut self, finally: Block, then: Then, [value, line]: [Value; 2]) {
        let then = self.number(then as i64);
        self.b.jump(finally, &[then, value, line]);
    }

    /// Goes on building in `block`, and returns its parameters.
    fn enter<const N: usize>(&mut self, block: Block) -> [Value; N] {
        self.b.switch_to(block);
        std::array::from_fn(|position| self.b.params(block)[position])
    }
}
