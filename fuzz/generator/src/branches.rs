//! Forward control flow: conditionals, escapes from nested regions, and register pressure.

use crate::{
    buffers::Life,
    generator::{Generator, Types},
    observe::Promise,
};
use esper_ir::{BinaryOp, Block, Edge, Terminator, Type, UnaryOp, Value, Values};

/// The block at which the paths of a statement meet.
#[derive(Clone, Copy)]
pub(crate) struct Join {
    pub block: Block,
    /// Pending values from here on arose inside the statement, and must travel along the edges.
    pub start: usize,
    /// Whether an escape leads here.
    pub is_escaped_to: bool,
}

impl Generator<'_> {
    /// Starts a statement with several paths. Until [`finish_join`](Self::finish_join), nested
    /// statements may escape to its end.
    pub fn start_join(&mut self) -> Join {
        let types = self.types_with_sum(true);
        self.start_join_of(&types)
    }

    pub fn start_join_of(&mut self, types: &[Type]) -> Join {
        let block = self.new_block(types);
        let join = Join { block, start: self.body.pending.len(), is_escaped_to: false };
        self.body.exits.push(join);
        join
    }

    pub fn finish_join(&mut self, join: Join) {
        self.body.exits.pop();
        self.enter(join.block);
        self.receive(&self.params_of(join.block), Life::Frame);
    }

    pub fn params_of(&self, block: Block) -> Values {
        Values::from_slice(&self.body.function[block].params)
    }

    pub fn types_of(&self, values: &[Value]) -> Types {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    /// Takes in the parameters of a block or function, or the results of a call.
    pub fn receive(&mut self, values: &[Value], life: Life) {
        for &value in values {
            match self.ty(value) {
                Type::Ptr => self.add_window(value, life),
                _ => self.define(value),
            }
        }
    }

    pub fn edge_to(&mut self, join: Join) -> Edge {
        let types = self.types_of(&self.body.function[join.block].params);
        Edge { block: join.block, args: self.gather(join.start, &types, Promise::LOCAL) }
    }

    /// An edge from outside any scope of the statement. What it computes serves this edge alone.
    pub fn direct_edge_to(&mut self, join: Join) -> Edge {
        self.edge_to(Join { start: self.body.pending.len(), ..join })
    }

    /// Fills `block`, which gets this share of the runs, with up to `most` statements.
    pub fn arm(&mut self, block: Block, share: f32, most: usize, join: Join) {
        let scope = self.open(share);
        self.enter(block);
        self.receive(&self.params_of(block), Life::Frame);
        self.some_statements(most);
        self.retire(&scope);
        let edge = self.edge_to(join);
        self.terminate(Terminator::Jump(edge));
        self.close(scope);
    }

    /// A new block, and an edge to it that now and then has arguments.
    pub fn edge_to_new_block(&mut self) -> Edge {
        if self.dice.chance(85) {
            return self.new_block(&[]).into();
        }
        let ty = self.number_type();
        let arg = self.filler(ty, Life::Frame);
        Edge::new(self.new_block(&[ty]), &[arg])
    }

    /// A diamond, a triangle, or two edges to one block.
    pub fn conditional(&mut self) {
        let condition = self.condition();
        let share = self.likelihood(condition);
        let join = self.start_join();
        let edges = [share, 1.0 - share].map(|share| match self.dice.chance(25) || share < 0.1 {
            true => self.direct_edge_to(join),
            false => self.edge_to_new_block(),
        });
        let arms = [(edges[0].block, share), (edges[1].block, 1.0 - share)];
        self.terminate(Terminator::Branch(condition, edges));
        for (block, share) in arms {
            if block != join.block {
                self.arm(block, share, 4, join);
            }
        }
        self.finish_join(join);
    }

    /// A branch that only chooses between two values, so its condition may be as lopsided as any.
    pub fn decision(&mut self) {
        let condition = self.any_condition();
        self.interfere(self.mix.habits.interference);
        self.decide(condition);
    }

    pub fn decide(&mut self, condition: Value) {
        let ty = self.int_type();
        let first = self.existing(ty);
        let (next, detour) = (self.new_block(&[ty]), self.new_block(&[]));
        let mut edges = [Edge::new(next, &[first]), detour.into()];
        self.dice.shuffle(&mut edges);
        self.terminate(Terminator::Branch(condition, edges));
        self.enter(detour);
        let second = self.unary(UnaryOp::Not, first);
        self.jump(next, &[second]);
        self.enter(next);
        self.define(self.params_of(next)[0]);
    }

    /// A comparison on each side of a branch on another of the same operands, or of nearly the same
    /// constant, so that the first may or may not decide the second.
    pub fn retest(&mut self) {
        let (a, b) = self.operand_pair(self.number_type(), false);
        let bits = self.dice.chance(50).then(|| self.sample(a)).filter(|_| self.ty(a).is_int());
        let test = |g: &mut Self| {
            let (op, near) = (g.compare_op(g.ty(a)), g.dice.pick(&[0, 0, 1, 2, u64::MAX]));
            match bits {
                Some(bits) if g.dice.chance(20) => {
                    let moved = g.binary_with(BinaryOp::Add, a, near);
                    g.compare_with(op, moved, bits)
                }
                Some(bits) => g.compare_with(op, a, bits.wrapping_add(near)),
                None if g.dice.chance(30) => g.compare(op, b, a),
                None => g.compare(op, a, b),
            }
        };
        let (first, value) = (test(self), self.existing(self.int_type()));
        let (arms, next) =
            ([(); 2].map(|()| self.new_block(&[])), self.new_block(&[self.ty(value)]));
        self.branch(first, arms[0], arms[1]);
        for (arm, bit) in arms.into_iter().zip([1, 2]) {
            self.enter(arm);
            let (second, other) = (test(self), self.binary_with(BinaryOp::Xor, value, bit));
            if self.dice.chance(50) {
                let chosen = self.select(second, value, other);
                self.jump(next, &[chosen]);
            } else {
                self.branch(second, Edge::new(next, &[value]), Edge::new(next, &[other]));
            }
        }
        self.enter(next);
        self.define(self.params_of(next)[0]);
    }

    /// `a && b` or `a || b`, as two branches or through a truth value that can be threaded.
    pub fn short_circuit(&mut self) {
        let first = self.condition();
        let join = self.start_join();
        let [second, decided, other] = [(); 3].map(|()| self.new_block(&[]));
        let relay = self.dice.chance(50).then(|| self.new_block(&[Type::I8]));
        let early = match relay {
            Some(relay) => Edge::new(relay, &[self.constant(Type::I8, 1)]),
            None => decided.into(),
        };
        self.branch(first, early, second);

        let scope = self.open(0.5);
        self.enter(second);
        let source = self.existing(self.int_type());
        let condition =
            self.compare_with(self.compare_op(self.ty(source)), source, self.sample(source));
        match relay {
            Some(relay) => {
                self.jump(relay, &[condition]);
                self.enter(relay);
                self.branch(self.params_of(relay)[0], decided, other);
            }
            None => self.branch(condition, decided, other),
        }
        self.close(scope);
        self.arm(decided, 0.6, 3, join);
        self.arm(other, 0.2, 2, join);
        self.finish_join(join);
    }

    /// Branches to a new block if `condition` is `truth`, lets `leave` end that block, and goes on
    /// in another.
    pub fn side_exit(
        &mut self,
        condition: Value,
        truth: bool,
        share: f32,
        leave: impl FnOnce(&mut Self),
    ) {
        let [side, main] = [(); 2].map(|()| self.new_block(&[]));
        if truth {
            self.branch(condition, side, main)
        } else {
            self.branch(condition, main, side)
        }
        let scope = self.open(share);
        self.enter(side);
        leave(self);
        self.close(scope);
        self.enter(main);
    }

    /// A `break`, a `continue` or an early return.
    pub fn escape(&mut self) {
        let choice = self.dice.below(self.body.exits.len() + 1);
        let may_return = self.body.held.is_none() && !self.body.is_entry;
        if choice == self.body.exits.len() && !may_return {
            return self.operation();
        }
        let condition = self.condition();
        let likelihood = self.likelihood(condition);
        let share = likelihood.min(1.0 - likelihood);
        self.side_exit(condition, likelihood < 0.5, share, |g| {
            g.statements(g.dice.below(2));
            let Some(join) = g.body.exits.get_mut(choice) else { return g.return_now() };
            join.is_escaped_to = true;
            let join = *join;
            let edge = g.edge_to(join);
            g.terminate(Terminator::Jump(edge));
        });
        self.crowd *= 1.0 - share;
    }

    /// Keeps more values alive than there are registers, across a call or other statements.
    pub fn pressure(&mut self) {
        let floats = if self.mix.habits.floats > 0 { self.dice.pick(&[0, 50, 100]) } else { 0 };
        let most = self.dice.pick(&[16, 20, 36]);
        for _ in 0..self.dice.between(10, most) {
            let ty = if self.dice.chance(floats) {
                self.dice.pick(&Type::FLOATS)
            } else {
                self.int_type()
            };
            let (a, b) = (self.existing(ty), self.existing(ty));
            let value = match ty.is_float() {
                true => self.binary(self.dice.pick(&[BinaryOp::Fadd, BinaryOp::Fmul]), a, b),
                false if a == b => self.unary(self.unary_op(ty), a),
                false => self.binary(
                    self.dice.pick(&[BinaryOp::Add, BinaryOp::Sub, BinaryOp::Xor]),
                    a,
                    b,
                ),
            };
            self.define(value);
        }
        let scope = self.open(1.0);
        match self.dice.below(5) {
            0 => self.reuse_function(),
            1 => self.counted_loop(),
            2 => self.conditional(),
            3 => self.try_region(),
            _ => {}
        }
        self.some_statements(5);
        self.close_into_sum(scope);
    }
}
