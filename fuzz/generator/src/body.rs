//! The function being written: its blocks, its scopes, and one method per instruction.

use crate::{
    branches::Join,
    buffers::Buffer,
    generator::{Generator, Types},
    objects::Object,
    samples::{RunSet, Samples},
    unwinding::Handler,
};
use esper_ir::{
    BinaryOp, Block, CompareOp, ConvertOp, Edge, Function, Op, OverflowOp, Terminator, Type,
    TypeRef, UnaryOp, Value, entity::EntityRef, eval,
};
use smallvec::SmallVec;

#[derive(Default)]
pub(crate) struct Body {
    pub function: Function,
    pub results: Types,
    pub is_entry: bool,
    /// Whether its float parameters and results are never loose NaNs.
    pub has_exact_floats: bool,
    /// The blocks in the order in which they were written; the last is the current one.
    pub order: Vec<Block>,
    /// By value.
    pub samples: Vec<Samples>,
    /// The runs that may come to each block, and to the current place.
    arrivals: Vec<RunSet>,
    pub present: RunSet,

    /// By type, the numbers that dominate the current place and are worth using.
    pub pools: [SmallVec<[Value; 32]>; 6],
    /// Earlier conditions, to be tested again long after their flags are gone.
    pub conditions: SmallVec<[Value; 16]>,
    pub sweeps: SmallVec<[Value; 8]>,
    pub buffers: Vec<Buffer>,
    pub objects: Vec<Object>,
    /// The end of an allocation, while operands are to come from just before it.
    pub brink: Option<Value>,
    /// What the current statement last loaded from writable memory in this block, and its address.
    pub last_load: Option<(Value, Value)>,
    /// Results that have yet to flow into something observed. Those from `scope_start` on belong
    /// to the innermost scope.
    pub pending: Vec<Value>,
    pub scope_start: usize,

    /// Where an escape may go.
    pub exits: Vec<Join>,
    pub handler: Option<Handler>,
    /// The exception that a pad has yet to end. Control must not just leave while there is one.
    pub held: Option<Value>,
    /// Whether some caller catches what this function throws.
    pub is_protected: bool,
    pub may_trap: bool,
    pub may_throw: bool,
}

impl Body {
    pub fn new(params: &[Type], results: &[Type], values: usize) -> Body {
        let mut function = Function::default();
        function.reserve(values);
        function.blocks.reserve(values / 12);
        function.add_block(params);
        Body {
            function,
            results: Types::from_slice(results),
            order: Vec::with_capacity(values / 12),
            samples: Vec::with_capacity(values),
            arrivals: Vec::with_capacity(values / 12),
            pending: Vec::with_capacity(32),
            ..Body::default()
        }
    }
}

/// What was in reach before a nested region began.
pub(crate) struct Scope {
    pools: [usize; 6],
    conditions: usize,
    sweeps: usize,
    pub buffers: usize,
    pub objects: usize,
    outer_start: usize,
    crowd: f32,
}

impl Generator<'_> {
    /// Starts a region that gets this share of the runs.
    pub fn open(&mut self, share: f32) -> Scope {
        let body = &mut self.body;
        let crowd = self.crowd;
        self.crowd *= share;
        Scope {
            pools: body.pools.each_ref().map(|pool| pool.len()),
            conditions: body.conditions.len(),
            sweeps: body.sweeps.len(),
            buffers: body.buffers.len(),
            objects: body.objects.len(),
            outer_start: std::mem::replace(&mut body.scope_start, body.pending.len()),
            crowd,
        }
    }

    pub fn close(&mut self, scope: Scope) {
        for (pool, length) in self.body.pools.iter_mut().zip(scope.pools) {
            pool.truncate(length);
        }
        self.body.conditions.truncate(scope.conditions);
        self.body.sweeps.truncate(scope.sweeps);
        self.close_keeping_numbers(scope);
    }

    /// Ends a region that dominates what follows it, with one sum of all that it made.
    pub fn close_into_sum(&mut self, scope: Scope) {
        self.retire(&scope);
        let sum = self.sum_of(self.body.scope_start, self.body.pending.len());
        self.close_keeping_numbers(scope);
        self.define(sum);
    }

    /// Ends a region that dominates what follows it.
    pub fn close_keeping_numbers(&mut self, scope: Scope) {
        let body = &mut self.body;
        body.buffers.truncate(scope.buffers);
        body.objects.truncate(scope.objects);
        body.pending.truncate(body.scope_start);
        body.scope_start = scope.outer_start;
        self.crowd = scope.crowd;
    }

    pub fn ty(&self, value: Value) -> Type {
        self.body.function.ty(value)
    }

    pub fn samples(&self, value: Value) -> &Samples {
        &self.body.samples[value.index()]
    }

    pub fn samples_mut(&mut self, value: Value) -> &mut Samples {
        &mut self.body.samples[value.index()]
    }

    pub fn block(&self) -> Block {
        self.body.order[self.body.order.len() - 1]
    }

    pub fn enter_first_block(&mut self, params: &[Samples], runs: RunSet) {
        self.body.samples.extend_from_slice(params);
        self.body.arrivals.push(runs);
        self.enter(Block::ENTRY);
    }

    pub fn new_block(&mut self, params: &[Type]) -> Block {
        self.guess_samples(params);
        self.body.arrivals.push(0);
        self.body.function.add_block(params)
    }

    pub fn guess_samples(&mut self, types: &[Type]) {
        for &ty in types {
            self.body.samples.push(Samples::guess(ty, self.body.samples.len()));
        }
    }

    pub fn enter(&mut self, block: Block) {
        self.body.order.push(block);
        self.body.last_load = None;
        self.body.present = self.body.arrivals[block.index()];
    }

    pub fn terminate(&mut self, terminator: Terminator) {
        match &terminator {
            Terminator::Branch(condition, [yes, no]) => {
                let samples = self.samples(*condition);
                let (taken, unknown) = (samples.runs_where(|bits| bits != 0), !samples.known);
                self.follow(yes, taken | unknown);
                self.follow(no, !taken | unknown);
            }
            Terminator::Switch { value, cases, edges } => {
                let samples = *self.samples(*value);
                let mut matched = 0;
                for (&case, edge) in cases.iter().zip(&edges[1..]) {
                    let taken = samples.runs_where(|bits| bits == case);
                    matched |= taken;
                    self.follow(edge, taken | !samples.known);
                }
                self.follow(&edges[0], !matched | !samples.known);
            }
            other => other.edges().iter().for_each(|edge| self.follow(edge, RunSet::MAX)),
        }
        let block = self.block();
        self.body.function[block].terminator = terminator;
        self.body.function[block].terminator_loc = self.loc;
        self.count_instruction();
    }

    /// Carries samples along an edge that `runs` may take.
    fn follow(&mut self, edge: &Edge, runs: RunSet) {
        let body = &mut self.body;
        let runs = runs & body.present;
        let ambiguous = body.arrivals[edge.block.index()] & runs;
        body.arrivals[edge.block.index()] |= runs;
        for (param, arg) in
            body.function[edge.block].params.iter().rev().zip(edge.args.iter().rev())
        {
            let arg = body.samples[arg.index()];
            body.samples[param.index()].blend(&arg, runs);
            body.samples[param.index()].known &= !ambiguous;
        }
    }

    pub fn jump(&mut self, block: Block, args: &[Value]) {
        self.terminate(Terminator::Jump(Edge::new(block, args)));
    }

    pub fn branch(&mut self, condition: Value, yes: impl Into<Edge>, no: impl Into<Edge>) {
        self.terminate(Terminator::Branch(condition, [yes.into(), no.into()]));
    }

    #[inline]
    fn count_instruction(&mut self) {
        self.emitted += 1;
        self.steps += self.frequency;
    }

    /// Appends an instruction. The caller adds its samples.
    #[inline]
    pub fn append(&mut self, block: Block, op: Op, results: &[Type]) -> Value {
        let inst = self.body.function.create(op, results);
        let insts = &mut self.body.function[block].insts;
        if insts.len() == insts.capacity() {
            insts.reserve(insts.len() + 24);
        }
        insts.push(inst);
        if self.loc.is_known() {
            self.body.function.set_loc(inst, self.loc);
        }
        self.count_instruction();
        inst
    }

    #[inline]
    pub fn put(&mut self, op: Op, ty: Type, samples: Samples) -> Value {
        self.body.samples.push(samples);
        self.append(self.block(), op, &[ty])
    }

    pub fn effect(&mut self, op: Op) {
        self.body.samples.push(Samples::default());
        self.append(self.block(), op, &[]);
    }

    pub fn pointer(&mut self, op: Op) -> Value {
        self.put(op, Type::Ptr, Samples::default())
    }

    pub fn slot(&mut self, ty: TypeRef) -> Value {
        self.body.samples.push(Samples::default());
        self.append(Block::ENTRY, Op::Slot(ty), &[Type::Ptr])
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        let bits = bits & ty.mask();
        self.put(Op::Const(bits), ty, Samples::constant(bits))
    }

    pub fn load(&mut self, ty: Type, address: Value) -> Value {
        self.put(Op::Load(address), ty, Samples::guess(ty, self.emitted))
    }

    /// An instruction of whose result nothing is known, so that a float may be a loose NaN.
    pub fn opaque(&mut self, op: Op, ty: Type) -> Value {
        self.put(op, ty, Samples::guess(ty, self.emitted).loose_if(ty.is_float()))
    }

    pub fn unary(&mut self, op: UnaryOp, a: Value) -> Value {
        let (ty, from) = (self.ty(a), self.samples(a));
        let samples = from.map(|a| eval::unary(op, ty, a));
        self.put(
            Op::Unary(op, a),
            ty,
            samples.loose_if(from.is_loose || op.makes_unspecified_nan()),
        )
    }

    /// The operation as it is, even if it may trap or read a loose NaN's sign.
    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        let (ty, left, right) = (self.ty(a), self.samples(a), self.samples(b));
        // Half of all operations are these four, which then take a few vector instructions.
        let samples = match op {
            BinaryOp::Add => left.zip(right, |a, b| a.wrapping_add(b) & ty.mask()),
            BinaryOp::Sub => left.zip(right, |a, b| a.wrapping_sub(b) & ty.mask()),
            BinaryOp::Xor => left.zip(right, |a, b| a ^ b),
            BinaryOp::And => left.zip(right, |a, b| a & b),
            _ => left.zip(right, |a, b| eval::binary(op, ty, a, b).unwrap_or(0)),
        };
        self.put(
            Op::Binary(op, a, b),
            ty,
            samples.loose_if(left.is_loose || op.makes_unspecified_nan()),
        )
    }

    pub fn binary_with(&mut self, op: BinaryOp, a: Value, bits: u64) -> Value {
        let b = self.constant(self.ty(a), bits);
        self.binary(op, a, b)
    }

    pub fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Value {
        let ty = self.ty(a);
        let samples =
            self.samples(a).zip(self.samples(b), |a, b| eval::compare(op, ty, a, b).into());
        self.put(Op::Compare(op, a, b), Type::I8, samples)
    }

    pub fn compare_with(&mut self, op: CompareOp, a: Value, bits: u64) -> Value {
        let b = self.constant(self.ty(a), bits);
        if self.dice.chance(20) { self.compare(op.swapped(), b, a) } else { self.compare(op, a, b) }
    }

    /// The wrapped result and the flag.
    pub fn overflowing(&mut self, op: OverflowOp, a: Value, b: Value) -> (Value, Value) {
        let (ty, left, right) = (self.ty(a), self.samples(a), self.samples(b));
        let wrapped = left.zip(right, |a, b| eval::overflow(op, ty, a, b).0);
        let flag = left.zip(right, |a, b| eval::overflow(op, ty, a, b).1.into());
        self.body.samples.extend([wrapped, flag]);
        let inst = self.append(self.block(), Op::Overflow(op, a, b), &[ty, Type::I8]);
        (inst, Value::new(inst.index() + 1))
    }

    pub fn convert(&mut self, op: ConvertOp, to: Type, a: Value) -> Value {
        let from = self.ty(a);
        let samples = match op {
            ConvertOp::Zext | ConvertOp::Trunc | ConvertOp::Bitcast => {
                self.samples(a).map(|a| a & to.mask())
            }
            _ => self.samples(a).map(|a| eval::convert(op, from, to, a)),
        };
        self.put(Op::Convert(op, a), to, samples.loose_if(op.makes_unspecified_nan()))
    }

    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        let mut samples = *self.samples(b);
        samples.blend(self.samples(a), self.samples(condition).runs_where(|bits| bits != 0));
        samples.known &= self.samples(condition).known;
        self.put(Op::Select(condition, a, b), self.ty(a), samples)
    }
}
