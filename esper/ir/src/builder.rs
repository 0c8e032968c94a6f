//! Builds a function body instruction by instruction.

use crate::{
    BinaryOp, Block, Call, CallRef, Callee, Code, CompareOp, ConvertOp, Decls, Diagnostic,
    Diagnostics, Edge, Function, Loc, Op, OverflowOp, Symbol, Terminator, Type, TypeRef, UnaryOp,
    Unit, Value, Values, verify_function,
};
use cranelift_entity::EntityRef;

/// Builds one function. It borrows nothing, so the unit can gain declarations meanwhile.
///
/// No method fails or panics on a mistake: [`finish`](Self::finish) reports them all, each at the
/// place that was last given to [`set_loc`](Self::set_loc).
///
/// ```
/// use esper_ir::{BinaryOp, Builder, Linkage, Signature, Type, Unit};
///
/// let mut unit = Unit::new("example");
/// let signature = Signature::new(&[Type::I32], &[Type::I32]);
/// let double = unit.decls.declare_function("double", Linkage::Export, signature)?;
/// let mut b = Builder::new(&unit.decls, double);
/// let x = b.params(b.block())[0];
/// let sum = b.binary(BinaryOp::Add, x, x);
/// b.ret(&[sum]);
/// b.finish(&mut unit)?;
/// assert!(unit.to_string().contains("%1 = add i32 %0, %0"));
/// # Ok::<(), esper_ir::Diagnostics>(())
/// ```
#[derive(Debug)]
pub struct Builder {
    symbol: Symbol,
    function: Function,
    block: Block,
    is_terminated: Vec<bool>,
    loc: Loc,
    errors: Diagnostics,
}

impl Builder {
    /// Starts the body of a declared function, in its entry block.
    pub fn new(decls: &Decls, symbol: Symbol) -> Builder {
        let signature = decls.sig_ref(Callee::Direct(symbol));
        Builder {
            symbol,
            function: Function::new(signature.map_or(&[], |signature| &decls[signature].params)),
            block: Block::ENTRY,
            is_terminated: vec![false],
            loc: Loc::NONE,
            errors: Diagnostics::default(),
        }
    }

    /// Verifies the body and gives it to the unit. On error, the unit's sink hears of it too, and
    /// the function stays undefined.
    pub fn finish(self, unit: &mut Unit) -> Result<(), Diagnostics> {
        let symbol = self.symbol;
        let function = self.into_unverified().map_err(|errors| unit.report(errors))?;
        verify_function(&unit.decls, symbol, &function).map_err(|errors| unit.report(errors))?;
        if unit.body(symbol).is_some() {
            let message = format!("'${}' is defined twice", unit.decls[symbol].name());
            return Err(unit.report(Code::BuildDuplicate.says(message)));
        }
        unit.define(symbol, function);
        Ok(())
    }

    /// The body, for a caller that verifies the whole unit later.
    pub fn into_unverified(mut self) -> Result<Function, Diagnostics> {
        for block in self.function.blocks.keys() {
            if self.is_terminated[block.index()] {
                continue;
            }
            let next = Block::new(block.index() + 1);
            if self.function.blocks.get(next).is_some_and(|next| next.params.is_empty()) {
                self.function[block].terminator = Terminator::Jump(next.into());
            } else {
                let message = "this block needs a terminator: it has no next block without \
                               parameters to fall into";
                self.error(Code::BuildControlFlow.at(self.function[block].terminator_loc, message));
            }
        }
        self.errors.or(self.function)
    }

    /// Records a front end's own error, which makes [`finish`](Self::finish) fail.
    pub fn error(&mut self, diagnostic: Diagnostic) {
        self.errors.push(diagnostic);
    }

    /// The body so far.
    pub fn function(&self) -> &Function {
        &self.function
    }

    pub fn function_mut(&mut self) -> &mut Function {
        &mut self.function
    }

    /// Sets the place of the instructions that follow.
    pub fn set_loc(&mut self, loc: Loc) {
        self.loc = loc;
    }

    pub fn loc(&self) -> Loc {
        self.loc
    }

    /// Adds a block after all others. One left without a terminator falls through to the next.
    pub fn new_block(&mut self, params: &[Type]) -> Block {
        let block = self.function.add_block(params);
        self.function[block].terminator_loc = self.loc;
        self.is_terminated.push(false);
        block
    }

    /// The block that receives instructions.
    pub fn block(&self) -> Block {
        self.block
    }

    pub fn switch_to(&mut self, block: Block) {
        if block.index() < self.is_terminated.len() {
            self.block = block;
        } else {
            self.error(Code::BuildUnknownLabel.at(self.loc, "this function has no such block"));
        }
    }

    /// Whether the current block has its terminator.
    pub fn is_terminated(&self) -> bool {
        self.is_terminated[self.block.index()]
    }

    /// The parameters of a block; those of the function for the entry.
    pub fn params(&self, block: Block) -> &[Value] {
        self.function.blocks.get(block).map_or(&[], |block| &block.params)
    }

    /// Appends any instruction with these result types.
    #[inline]
    pub fn push(&mut self, op: Op, results: &[Type]) -> Value {
        self.continue_block();
        let inst = self.function.append(self.block, op, results);
        self.function.set_loc(inst, self.loc);
        inst
    }

    /// Ends the current block.
    pub fn terminate(&mut self, terminator: Terminator) {
        self.continue_block();
        self.is_terminated[self.block.index()] = true;
        self.function[self.block].terminator = terminator;
    }

    #[inline]
    fn continue_block(&mut self) {
        if self.is_terminated() {
            let message = "this instruction follows a terminator; start a new block first";
            self.error(Code::BuildControlFlow.at(self.loc, message));
        }
        self.function[self.block].terminator_loc = self.loc;
    }

    /// The verifier reports a value that has no type; any type will do until then.
    #[inline]
    fn type_of(&self, value: Value) -> Type {
        let exists = value.index() < self.function.value_count();
        exists.then(|| self.function.result_type(value)).flatten().unwrap_or(Type::I64)
    }

    /// A constant of any type from its low bits.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.push(Op::Const(bits & ty.mask()), &[ty])
    }

    pub fn int(&mut self, ty: Type, value: i64) -> Value {
        self.constant(ty, value as u64)
    }

    pub fn f32(&mut self, value: f32) -> Value {
        self.constant(Type::F32, value.to_bits().into())
    }

    pub fn f64(&mut self, value: f64) -> Value {
        self.constant(Type::F64, value.to_bits())
    }

    pub fn null(&mut self) -> Value {
        self.constant(Type::Ptr, 0)
    }

    pub fn addr(&mut self, symbol: Symbol) -> Value {
        self.push(Op::Addr(symbol), &[Type::Ptr])
    }

    pub fn size_of(&mut self, ty: impl Into<TypeRef>) -> Value {
        self.push(Op::SizeOf(ty.into()), &[Type::I64])
    }

    pub fn nop(&mut self) {
        self.push(Op::Nop, &[]);
    }

    pub fn copy(&mut self, a: Value) -> Value {
        self.push(Op::Copy(a), &[self.type_of(a)])
    }

    pub fn unary(&mut self, op: UnaryOp, a: Value) -> Value {
        self.push(Op::Unary(op, a), &[self.type_of(a)])
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.push(Op::Binary(op, a, b), &[self.type_of(a)])
    }

    pub fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Value {
        self.push(Op::Compare(op, a, b), &[Type::I8])
    }

    /// The wrapped result and the overflow flag.
    pub fn overflow(&mut self, op: OverflowOp, a: Value, b: Value) -> (Value, Value) {
        let inst = self.push(Op::Overflow(op, a, b), &[self.type_of(a), Type::I8]);
        (inst, Value::new(inst.index() + 1))
    }

    pub fn convert(&mut self, op: ConvertOp, to: Type, a: Value) -> Value {
        self.push(Op::Convert(op, a), &[to])
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.push(Op::Select(condition, if_true, if_false), &[self.type_of(if_true)])
    }

    /// A stack slot. It goes into the entry block, wherever the builder is.
    pub fn slot(&mut self, ty: impl Into<TypeRef>) -> Value {
        let slot = self.function.append(Block::ENTRY, Op::Slot(ty.into()), &[Type::Ptr]);
        self.function.set_loc(slot, self.loc);
        slot
    }

    pub fn load(&mut self, ty: Type, address: Value) -> Value {
        self.push(Op::Load(address), &[ty])
    }

    pub fn store(&mut self, address: Value, value: Value) {
        self.push(Op::Store(address, value), &[]);
    }

    pub fn field(&mut self, ty: TypeRef, base: Value, field: u32) -> Value {
        self.push(Op::Field(ty, base, field), &[Type::Ptr])
    }

    pub fn index(&mut self, element: impl Into<TypeRef>, base: Value, index: Value) -> Value {
        self.push(Op::Index(element.into(), base, index), &[Type::Ptr])
    }

    pub fn memmove(&mut self, destination: Value, source: Value, length: Value) {
        self.push(Op::MemMove(destination, source, length), &[]);
    }

    pub fn memset(&mut self, destination: Value, byte: Value, length: Value) {
        self.push(Op::MemSet(destination, byte, length), &[]);
    }

    pub fn halloc(&mut self, size: Value) -> Value {
        self.push(Op::Halloc(size), &[Type::Ptr])
    }

    pub fn free(&mut self, address: Value) {
        self.push(Op::Free(address), &[]);
    }

    /// `call` or `call.ind`; returns the results.
    pub fn call(&mut self, decls: &Decls, callee: impl Into<Callee>, args: &[Value]) -> Values {
        let callee = callee.into();
        let results = decls.sig_ref(callee).map_or(&[][..], |signature| &decls[signature].results);
        let call = self.add_call(callee, args);
        let inst = self.push(Op::Call(call), results);
        self.function.results(inst).collect()
    }

    pub fn catch(&mut self, exception: Value) {
        self.push(Op::Catch(exception), &[]);
    }

    pub fn jump(&mut self, block: Block, args: &[Value]) {
        self.terminate(Terminator::Jump(Edge::new(block, args)));
    }

    pub fn branch(&mut self, condition: Value, yes: impl Into<Edge>, no: impl Into<Edge>) {
        self.terminate(Terminator::Branch(condition, [yes.into(), no.into()]));
    }

    /// Each case is cut to the width of `value`.
    pub fn switch(
        &mut self,
        value: Value,
        default: impl Into<Edge>,
        cases: impl IntoIterator<Item = (u64, Edge)>,
    ) {
        let mask = self.type_of(value).mask();
        let mut table = (Vec::new(), vec![default.into()]);
        table.extend(cases.into_iter().map(|(case, edge)| (case & mask, edge)));
        self.terminate(Terminator::Switch { value, cases: table.0, edges: table.1 });
    }

    pub fn ret(&mut self, values: &[Value]) {
        self.terminate(Terminator::Return(values.into()));
    }

    pub fn trap(&mut self) {
        self.terminate(Terminator::Trap);
    }

    pub fn unreachable(&mut self) {
        self.terminate(Terminator::Unreachable);
    }

    /// `invoke` or `invoke.ind`. `next` receives the results, and `pad` receives
    /// [`PAD_PARAMS`](crate::PAD_PARAMS), each before its edge's arguments.
    pub fn invoke(
        &mut self,
        callee: impl Into<Callee>,
        args: &[Value],
        next: impl Into<Edge>,
        pad: impl Into<Edge>,
    ) {
        let call = self.add_call(callee.into(), args);
        self.terminate(Terminator::Invoke(call, [next.into(), pad.into()]));
    }

    pub fn throw(&mut self, code: Value, data: Value) {
        self.terminate(Terminator::Throw(code, data));
    }

    pub fn resume(&mut self, exception: Value) {
        self.terminate(Terminator::Resume(exception));
    }

    fn add_call(&mut self, callee: Callee, args: &[Value]) -> CallRef {
        self.function.calls.push(Call { callee, args: args.into() })
    }
}

impl From<Symbol> for Callee {
    fn from(symbol: Symbol) -> Callee {
        Callee::Direct(symbol)
    }
}
