//! Appends instructions to a function, with each constant and address once, in the entry block.

use esper_ir::limits::Allowance;
use esper_ir::{
    BinaryOp, Block, Code, CompareOp, ConvertOp, Diagnostic, Edge, Function, Op, Symbol,
    Terminator, Type, Value,
};
use rustc_hash::FxHashMap;

/// A table that one huge function has blown up would be slow to clear for each small one.
pub const KEPT_CAPACITY: usize = 512;

#[derive(Default)]
pub struct Writer {
    pub function: Function,
    /// For what the module may repeat at little cost: arguments, results, parameters and locals.
    pub allowance: Allowance,
    /// The instructions of the last block, until it ends and gets a list of the right size.
    insts: Vec<Value>,
    block: Option<Block>,
    constants: Vec<Value>,
    known: FxHashMap<(Op, Type), Value>,
    trap: Option<Block>,
}

impl Writer {
    pub fn new(allowance: Allowance) -> Writer {
        Writer { allowance, ..Writer::default() }
    }

    #[inline]
    pub fn check_allowance(&self) -> Result<(), Diagnostic> {
        self.allowance.check(Code::ImportLimit)
    }

    pub fn start(&mut self, params: &[Type], expected_values: usize) {
        self.function = Function::new(params);
        self.function.reserve(expected_values);
        self.block = Some(Block::ENTRY);
        self.trap = None;
        self.known.clear();
        self.known.shrink_to(KEPT_CAPACITY);
    }

    pub fn finish(&mut self) -> Function {
        self.function[Block::ENTRY].insts.splice(..0, self.constants.drain(..));
        std::mem::take(&mut self.function)
    }

    /// Whether there is a block without its terminator, which control can reach.
    pub fn is_reachable(&self) -> bool {
        self.block.is_some()
    }

    pub fn block(&self) -> Block {
        self.block.expect("dead code is skipped")
    }

    pub fn start_block(&mut self, params: &[Type]) -> Block {
        self.allowance.spend(params.len());
        *self.block.insert(self.function.add_block(params))
    }

    pub fn end_block(&mut self, terminator: Terminator) {
        let block = self.block.take().expect("dead code is skipped");
        self.function[block].insts = self.insts.to_vec();
        self.function[block].terminator = terminator;
        self.insts.clear();
    }

    /// The block that [`start_block`](Self::start_block) will give next.
    pub fn next_block(&self) -> Block {
        self.function.blocks.next_key()
    }

    pub fn trap_if(&mut self, condition: Value) {
        let function = &mut self.function;
        let trap = *self.trap.get_or_insert_with(|| {
            let trap = function.add_block(&[]);
            function[trap].terminator = Terminator::Trap;
            trap
        });
        let edges = [trap, self.next_block()].map(Edge::from);
        self.end_block(Terminator::Branch(condition, edges));
        self.start_block(&[]);
    }

    #[inline]
    pub fn push(&mut self, op: Op, results: &[Type]) -> Value {
        let inst = self.function.create(op, results);
        self.insts.push(inst);
        inst
    }

    pub fn ty(&self, value: Value) -> Type {
        self.function.ty(value)
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.interned(Op::Const(bits & ty.mask()), ty)
    }

    pub fn address(&mut self, symbol: Symbol) -> Value {
        self.interned(Op::Addr(symbol), Type::Ptr)
    }

    pub fn interned(&mut self, op: Op, ty: Type) -> Value {
        *self.known.entry((op, ty)).or_insert_with(|| {
            let inst = self.function.create(op, &[ty]);
            self.constants.push(inst);
            inst
        })
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.push(Op::Binary(op, a, b), &[self.ty(a)])
    }

    pub fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Value {
        self.push(Op::Compare(op, a, b), &[Type::I8])
    }

    pub fn compare_with(&mut self, op: CompareOp, a: Value, bits: u64) -> Value {
        let b = self.constant(self.ty(a), bits);
        self.compare(op, a, b)
    }

    pub fn convert(&mut self, op: ConvertOp, to: Type, a: Value) -> Value {
        match (op, self.function.constant(a)) {
            (ConvertOp::Zext | ConvertOp::Trunc, Some(bits)) => self.constant(to, bits),
            _ => self.push(Op::Convert(op, a), &[to]),
        }
    }

    pub fn load(&mut self, ty: Type, address: Value) -> Value {
        self.push(Op::Load(address), &[ty])
    }

    pub fn load_global(&mut self, ty: Type, global: Symbol) -> Value {
        let address = self.address(global);
        self.load(ty, address)
    }

    pub fn store_global(&mut self, global: Symbol, value: Value) {
        let address = self.address(global);
        self.push(Op::Store(address, value), &[]);
    }
}
