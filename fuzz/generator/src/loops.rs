//! Loops. Each has a counter that nothing else changes, so each ends.

use crate::{
    buffers::Life,
    constants,
    generator::{Generator, Types},
    observe::Promise,
};
use esper_ir::{BinaryOp, Block, CompareOp, Edge, Terminator, Type, Value, Values, eval};
use smallvec::SmallVec;

/// How often a run may pass one place, through all the loops around it.
const MAX_FREQUENCY: usize = 24;

/// `for (i = start; i `op` end; i += step)`, which runs at least once.
struct Counter {
    start: Value,
    end: Value,
    step: u64,
    op: CompareOp,
}

impl Generator<'_> {
    /// How many times a new loop or recursion may go round.
    pub fn trips(&self) -> u64 {
        let affordable =
            (self.spare_steps() / (30 * self.frequency)).min(MAX_FREQUENCY / self.frequency);
        self.dice.pick(&[2, 2, 3, 3, 4, 4, 5, 8, 17]).min(affordable.max(1) as u64)
    }

    /// Runs `write` for code that each run passes up to `trips` times as often.
    pub fn repeated<T>(&mut self, trips: u64, write: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (self.frequency, self.crowd);
        self.frequency *= trips as usize;
        self.crowd *= (trips as f32).sqrt();
        let written = write(self);
        (self.frequency, self.crowd) = outer;
        written
    }

    fn counter(&mut self, trips: u64) -> Counter {
        let ty = self.int_type();
        let stride: u64 = self.dice.pick(&[1, 1, 1, 1, 2, 3, 4]);
        let is_rising = self.dice.chance(60);
        let step = if is_rising { stride } else { stride.wrapping_neg() };
        let distance = step.wrapping_mul(trips);
        let ordered = |signed| match (is_rising, signed) {
            (true, true) => CompareOp::LtS,
            (true, false) => CompareOp::LtU,
            (false, true) => CompareOp::GtS,
            (false, false) => CompareOp::GtU,
        };
        match self.dice.below(4) {
            // The number of trips depends on the input.
            0 | 1 => {
                let some = self.bounded(ty, trips);
                let (far, zero) = (self.binary_with(BinaryOp::Add, some, 1), self.constant(ty, 0));
                let op = self.dice.pick(&[CompareOp::Ne, ordered(true), ordered(false)]);
                let (start, end, step) =
                    if is_rising { (zero, far, 1) } else { (far, zero, u64::MAX) };
                Counter { start, end, step, op }
            }
            // From anywhere, so it may wrap.
            2 => {
                let start = self.existing(ty);
                let end = self.binary_with(BinaryOp::Add, start, distance);
                Counter { start, end, step, op: CompareOp::Ne }
            }
            // Up to or across a boundary.
            _ => {
                let end = constants::extreme(&self.dice, ty).wrapping_add(self.dice.between(0, 2))
                    & ty.mask();
                let start = end.wrapping_sub(distance) & ty.mask();
                let op = ordered(self.dice.chance(50));
                let op = if eval::compare(op, ty, start, end) { op } else { CompareOp::Ne };
                Counter { start: self.constant(ty, start), end: self.constant(ty, end), step, op }
            }
        }
    }

    /// A block with several predecessors that are yet to be written, so its floats may be loose.
    fn new_header(&mut self, types: &[Type]) -> Block {
        let header = self.new_block(types);
        for param in self.params_of(header) {
            self.samples_mut(param).is_loose = self.ty(param).is_float();
        }
        header
    }

    /// Values for `params`, each of which is one of `params` again.
    fn permuted(&self, params: &[Value]) -> Values {
        let mut args = Values::from_slice(params);
        for index in 0..args.len() {
            let other =
                self.dice.find(&args[index..], |&other| self.ty(other) == self.ty(args[index]));
            let other = args.iter().position(|arg| Some(arg) == other).unwrap_or(index);
            args.swap(index, other);
        }
        args
    }

    /// The same, except that now and then one is lost to a constant or to a second use of another.
    fn rotated(&mut self, riders: &[Value]) -> Values {
        let mut args = self.permuted(riders);
        for place in 0..args.len() {
            if !self.dice.chance(8) {
                continue;
            }
            let ty = self.ty(args[place]);
            let twin = self.dice.find(riders, |&other| self.ty(other) == ty).copied();
            args[place] =
                twin.filter(|_| self.dice.chance(60)).unwrap_or_else(|| self.some_constant(ty));
        }
        args
    }

    pub fn counted_loop(&mut self) {
        let riders = match self.dice.below(4) {
            0 => self.number_types(2, 5),
            1 => Types::from_elem(self.number_type(), self.dice.between(2, 3) as usize),
            _ => Types::new(),
        };
        self.loop_with(&riders);
    }

    /// A loop with more riders than registers, so that cycles of moves pass through the frame.
    pub fn carousel(&mut self) {
        let types = [self.number_type(), self.number_type()];
        let count = self.dice.pick(&[12, 14, 18, 30, 36]) + self.dice.below(4);
        let riders: Types = (0..count).map(|_| types[usize::from(self.dice.chance(15))]).collect();
        self.loop_with(&riders);
    }

    /// A loop that carries a counter, values that the body computes, and riders, which only trade
    /// places on each trip.
    fn loop_with(&mut self, riders: &[Type]) {
        let trips = self.trips();
        let counter = self.counter(trips);
        let carried = self.types_with_sum(true);
        // Addresses of variables may ride along too, so that an alias arises on the back edge.
        let aliased =
            (!self.body.objects.is_empty() && self.dice.chance(30)).then(|| self.number_type());
        let variables: Values =
            aliased.iter().flat_map(|&ty| [ty; 2]).map(|ty| self.variable_address(ty)).collect();
        let mut args = self.gather(self.body.pending.len(), &carried, Promise::LOCAL);
        args.extend(variables.first().copied());
        for &ty in riders {
            // Among many, repeated values would hide a move that went astray.
            let rider = self.filler(ty, Life::Frame);
            args.push(if args.contains(&rider) { self.some_constant(ty) } else { rider });
        }
        args.push(counter.start);
        let header = self.new_header(&self.types_of(&args));
        self.jump(header, &args);
        self.enter(header);
        let params = self.params_of(header);
        let (carried_params, rest) = params.split_at(carried.len());
        let (alias, rest) = rest.split_at(variables.len() / 2);
        let (rider_params, index) = (&rest[..riders.len()], rest[riders.len()]);
        let tests_first = self.dice.chance(40);
        let exit = self.start_join_of(&carried);
        if tests_first {
            let body = self.new_block(&[]);
            self.loop_test(&counter, index, body.into(), Edge::new(exit.block, carried_params));
            self.enter(body);
        }

        let scope = self.open(1.0);
        self.receive(carried_params, Life::Frame);
        rest.iter().for_each(|&param| self.offer(param));
        self.repeated(trips, |g| {
            g.body.pending.push(index);
            if let Some(ty) = aliased {
                g.access_through(ty, alias[0], &variables);
            }
            g.loop_body(trips);
            g.retire(&scope);
            let results = g.gather(exit.start, &carried, Promise::LOCAL);
            let mut back = Edge::new(header, &results);
            back.args.extend(variables.last().copied());
            back.args.extend(g.rotated(rider_params));
            let next = g.binary_with(BinaryOp::Add, index, counter.step);
            back.args.push(next);
            let out = Edge::new(exit.block, &results);
            match g.dice.below(3) {
                _ if tests_first => g.terminate(Terminator::Jump(back)),
                // The old counter is still needed after the new one is made.
                0 => {
                    let end = g.binary_with(BinaryOp::Sub, counter.end, counter.step);
                    g.loop_test(&Counter { end, ..counter }, index, back, out);
                }
                _ => g.loop_test(&counter, next, back, out),
            }
        });
        if tests_first || self.body.exits.last().is_some_and(|exit| exit.is_escaped_to) {
            self.close(scope);
        } else {
            self.close_keeping_numbers(scope);
        }
        self.finish_join(exit);
        for param in self.params_of(exit.block) {
            self.samples_mut(param).known = 0;
        }
        self.receive(if self.dice.chance(50) { rest } else { rider_params }, Life::Frame);
    }

    fn loop_body(&mut self, trips: u64) {
        // A join inside the body gives escapes a place to `continue` to.
        if self.dice.chance(15) {
            let join = self.start_join();
            let first = self.new_block(&[]);
            self.jump(first, &[]);
            self.arm(first, 1.0, 5, join);
            self.finish_join(join);
        } else {
            self.some_statements(if trips > 5 { 2 } else { 6 });
        }
    }

    fn loop_test(&mut self, counter: &Counter, index: Value, again: Edge, out: Edge) {
        match counter.op.negated().filter(|_| self.dice.chance(40)) {
            Some(negated) => {
                let is_done = self.compare(negated, index, counter.end);
                self.branch(is_done, out, again);
            }
            None => {
                let goes_on = self.compare(counter.op, index, counter.end);
                self.branch(goes_on, again, out);
            }
        }
    }

    /// A few blocks that jump to one another until their fuel is gone, entered at two of them.
    pub fn irreducible(&mut self) {
        let trips = self.trips();
        let count = self.dice.between(2, 4) as usize;
        let carried = self.types_with_sum(true);
        let mut args = self.gather(self.body.pending.len(), &carried, Promise::LOCAL);
        args.push(self.constant(self.int_type(), trips + 1));
        let types = self.types_of(&args);
        let nodes: SmallVec<[Block; 4]> = (0..count).map(|_| self.new_header(&types)).collect();
        let condition = self.condition();
        let exit = self.start_join_of(&carried);
        self.branch(condition, Edge::new(nodes[0], &args), Edge::new(nodes[1], &args));

        for (position, &node) in nodes.iter().enumerate() {
            let scope = self.open(1.0 / count as f32);
            self.enter(node);
            let mut params = self.params_of(node);
            let fuel = params.pop().expect("the fuel comes last");
            self.receive(&params, Life::Frame);
            self.repeated(trips + 1, |g| {
                g.some_statements(2);
                g.retire(&scope);
                let fork = g.dice.chance(50).then(|| g.condition());
                let mut args = g.gather(exit.start, &carried, Promise::LOCAL);
                let out = Edge::new(exit.block, &args);
                let fuel = g.binary_with(BinaryOp::Sub, fuel, 1);
                args.push(fuel);
                let next = Edge::new(nodes[(position + 1) % count], &args);
                let Some(fork) = fork else { return g.branch(fuel, next, out) };
                let crossing = g.new_block(&[]);
                g.branch(fuel, crossing, out);
                g.enter(crossing);
                let mut other = Edge::new(g.dice.pick(&nodes), &g.permuted(&args[..carried.len()]));
                other.args.push(fuel);
                g.branch(fork, next, other);
            });
            self.close(scope);
        }
        self.finish_join(exit);
        self.body.present = self.samples(condition).known;
        for param in self.params_of(exit.block) {
            self.samples_mut(param).known = 0;
        }
    }
}
