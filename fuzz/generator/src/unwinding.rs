//! Exceptions: regions with handlers, cleanups, rethrows and uncaught throws.

use crate::{
    branches::Join,
    buffers::Life,
    calls::Duty,
    generator::{Generator, Types},
    observe::Promise,
};
use esper_ir::{BinaryOp, Block, CallRef, Edge, Op, PAD_PARAMS, Terminator, Type, Value, Values};

/// Where the calls of a region unwind to.
#[derive(Clone, Copy)]
pub(crate) struct Handler {
    pad: Block,
    /// The pad itself, or a block with the same parameters that inner handlers may jump to.
    dispatch: Block,
    /// Pending values from here on arose inside the region.
    start: usize,
}

impl Generator<'_> {
    /// Whether an exception from a call made here is caught somewhere.
    pub fn is_protected(&self) -> bool {
        self.body.is_protected || self.body.handler.is_some() || self.body.held.is_some()
    }

    pub fn needs_invoke(&self, may_throw: bool) -> bool {
        match self.body.handler {
            Some(_) => may_throw || self.dice.chance(60),
            None => may_throw && self.body.held.is_some(),
        }
    }

    /// Ends the block with an `invoke`, goes on in the next, and returns the results.
    pub fn invoke(&mut self, call: CallRef, results: &[Type]) -> Values {
        let pad = match self.body.handler {
            Some(handler) => Edge { block: handler.pad, args: self.handler_args(handler) },
            None => self.new_block(&PAD_PARAMS).into(),
        };
        let extra = self.dice.chance(25).then(|| self.existing(self.number_type()));
        let types: Types =
            results.iter().copied().chain(extra.map(|value| self.ty(value))).collect();
        let (next, pad_block) = (self.new_block(&types), pad.block);
        // The block that receives the results may have another predecessor.
        if self.dice.chance(15) {
            let condition = self.condition();
            let args = self.gather(
                self.body.pending.len(),
                &types,
                Promise { life: Life::Frame, exact_floats: true },
            );
            let calling = self.new_block(&[]);
            self.branch(condition, calling, Edge { block: next, args });
            self.enter(calling);
        }
        self.terminate(Terminator::Invoke(call, [Edge::new(next, extra.as_slice()), pad]));
        if let (None, Some(old)) = (self.body.handler, self.body.held) {
            // A throw inside a pad: one of the two exceptions ends, and the other goes on.
            self.enter(pad_block);
            let mut both = [old, self.params_of(pad_block)[0]];
            self.dice.shuffle(&mut both);
            self.effect(Op::Catch(both[0]));
            self.resume(both[1]);
        }
        self.enter(next);
        let mut params = self.params_of(next);
        if extra.is_some() {
            self.body.pending.extend(params.pop());
        }
        params
    }

    fn handler_args(&mut self, handler: Handler) -> Values {
        let types = self.types_of(&self.body.function[handler.pad].params[PAD_PARAMS.len()..]);
        let start = if types.is_empty() { self.body.pending.len() } else { handler.start };
        self.gather(start, &types, Promise::LOCAL)
    }

    /// `try { ... } catch { ... }` around at least one call that throws.
    pub fn try_region(&mut self) {
        if self.mix.habits.unwinding == 0 {
            return self.idiom();
        }
        let join = self.start_join();
        let mut types = Types::from_slice(&PAD_PARAMS);
        if self.dice.chance(75) {
            types.extend(self.types_with_sum(true));
        }
        let pad = self.new_block(&types);
        let dispatch = if self.dice.chance(50) { self.new_block(&types) } else { pad };
        let outer = self.body.handler.replace(Handler { pad, dispatch, start: join.start });

        let scope = self.open(0.8);
        self.statements(self.dice.below(3));
        self.call_thrower();
        self.statements(self.dice.below(3));
        self.retire(&scope);
        let edge = self.edge_to(join);
        self.terminate(Terminator::Jump(edge));
        self.close(scope);
        self.body.handler = outer;

        self.enter(pad);
        if dispatch != pad {
            self.jump(dispatch, &self.params_of(pad));
            self.enter(dispatch);
        }
        let scope = self.open(0.35);
        self.handle(join);
        self.close(scope);
        self.finish_join(join);
    }

    fn call_thrower(&mut self) {
        match self.callable(|routine| routine.may_throw && routine.is_protected) {
            Some(routine) if !self.can_nest() || self.dice.chance(50) => {
                self.call_existing(routine)
            }
            _ => {
                self.depth += 1;
                self.call_new(Duty::Throw);
                self.depth -= 1;
            }
        }
    }

    /// The code of a handler, whose block has just been entered.
    fn handle(&mut self, join: Join) {
        let params = self.params_of(self.block());
        let (exception, code) = (params[0], params[1]);
        self.receive(&params[1..], Life::Frame);
        // Inside another pad, an exception that went on would leave that pad's own behind.
        let may_pass_on = self.body.held.is_none()
            && (self.body.is_protected || self.body.handler.is_some() || self.take_stop());
        if self.body.held.is_none() && self.dice.chance(60) {
            self.clean_up(exception, may_pass_on);
        }
        if may_pass_on {
            let mask = if self.is_protected() { self.dice.pick(&[1, 2, 3]) } else { 3 };
            let is_mine = self.binary_with(BinaryOp::And, code, mask);
            self.side_exit(is_mine, false, 0.4, |g| g.pass_on(&params));
        }
        self.effect(Op::Catch(exception));
        self.statements(self.dice.below(2));
        let edge = self.edge_to(join);
        self.terminate(Terminator::Jump(edge));
    }

    /// Statements that run while `exception` is still to be ended.
    fn clean_up(&mut self, exception: Value, may_throw: bool) {
        let exits = std::mem::take(&mut self.body.exits);
        let handler = self.body.handler.take();
        self.body.held = Some(exception);
        self.some_statements(2);
        if may_throw && self.dice.chance(20) {
            self.call_thrower();
        }
        (self.body.exits, self.body.handler, self.body.held) = (exits, handler, None);
    }

    /// Hands an exception to the enclosing handler or to the caller, or throws another instead.
    fn pass_on(&mut self, pad_params: &[Value]) {
        match self.body.handler.filter(|outer| outer.dispatch != outer.pad) {
            Some(outer) => {
                let mut args = Values::from_slice(&pad_params[..PAD_PARAMS.len()]);
                args.extend(self.handler_args(outer));
                self.jump(outer.dispatch, &args);
            }
            None if self.dice.chance(30) => {
                self.effect(Op::Catch(pad_params[0]));
                self.throw_now();
            }
            None => {
                self.report();
                self.resume(pad_params[0]);
            }
        }
    }

    fn resume(&mut self, exception: Value) {
        self.body.may_throw = true;
        self.terminate(Terminator::Resume(exception));
    }

    /// What makes a function a thrower: a `throw` of its own, or a call to another thrower.
    pub fn throw_or_pass_on(&mut self) {
        match self.dice.below(10) {
            0 | 1 if self.can_nest() => self.call_thrower(),
            2 | 3 if self.can_nest() => {
                self.depth += 1;
                self.try_region();
                self.depth -= 1;
            }
            _ => self.throw(),
        }
    }

    pub fn throw(&mut self) {
        if self.mix.habits.unwinding == 0 || self.body.held.is_some() {
            self.operation();
        } else if self.body.is_protected {
            let condition = self.condition();
            let likelihood = self.likelihood(condition);
            let share = likelihood.min(1.0 - likelihood);
            self.side_exit(condition, likelihood < 0.5, share, Self::throw_now);
            self.crowd *= 1.0 - share;
        } else if self.take_stop() {
            self.seldom(Self::throw_now);
        } else {
            self.operation();
        }
    }

    fn throw_now(&mut self) {
        let data = self.sum_of_all();
        // An uncaught exception shows only its code.
        if !self.body.is_protected {
            self.print_value(data);
        }
        let code = match self.dice.below(4) {
            0 => self.constant(Type::I32, self.dice.pick(&[0, 1, 4, 5, 125, 126, 256, u64::MAX])),
            _ => self.existing(Type::I32),
        };
        self.body.may_throw = true;
        self.terminate(Terminator::Throw(code, data));
    }
}
