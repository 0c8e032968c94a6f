//! A function body: one array of values, and blocks that list them in order.

use crate::{Call, CallRef, Callee, Loc, Op, Terminator, Type, Value, Values, eval};
use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap, entity_impl};
use std::ops::{Index, IndexMut};

/// A basic block of one function. Blocks are printed in the order of their indices.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Block(u32);
entity_impl!(Block, "b");

impl Block {
    /// The first block. Its `params` are the function's, and no edge leads to it.
    pub const ENTRY: Block = Block(0);
}

/// A name's range in [`Function::names`]; empty for no name.
#[derive(Clone, Copy, Debug, Default)]
struct Name {
    start: u32,
    end: u32,
}

#[derive(Clone, Debug, Default)]
pub struct BlockData {
    pub params: Values,
    pub insts: Vec<Value>,
    pub terminator: Terminator,
    pub terminator_loc: Loc,
    name: Name,
}

/// A function body.
///
/// A value exists once it is created, but is part of the program only while a block lists it: to
/// remove an instruction, take it out of its block's `insts`. Index a function with a [`Value`],
/// [`Block`] or [`CallRef`] to read or change it.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub blocks: PrimaryMap<Block, BlockData>,
    pub calls: PrimaryMap<CallRef, Call>,
    ops: PrimaryMap<Value, Op>,
    types: Vec<Option<Type>>,
    locs: SecondaryMap<Value, Loc>,
    value_names: SecondaryMap<Value, Name>,
    names: String,
}

impl Function {
    /// A function with these parameters and an entry block that ends in `unreachable`.
    pub fn new(params: &[Type]) -> Function {
        let mut function = Function::default();
        function.add_block(params);
        function
    }

    /// Makes room for `values` more values.
    pub fn reserve(&mut self, values: usize) {
        self.ops.reserve(values);
        self.types.reserve(values);
    }

    /// Gives back the room that growing has left unused, which is much of a large unit's memory.
    pub fn shrink_to_fit(&mut self) {
        self.blocks.shrink_to_fit();
        self.calls.shrink_to_fit();
        self.ops.shrink_to_fit();
        self.types.shrink_to_fit();
    }

    /// Makes room for the names and places of `values` values, for a reader that sets them all.
    pub fn reserve_names_and_places(&mut self, values: usize) {
        self.locs.resize(values.max(self.value_count()));
        self.value_names.resize(values.max(self.value_count()));
        self.names.reserve(4 * values);
    }

    pub fn params(&self) -> &[Value] {
        &self.blocks[Block::ENTRY].params
    }

    /// One more than the highest value index, for sizing side tables.
    #[inline]
    pub fn value_count(&self) -> usize {
        self.ops.len()
    }

    /// The instructions and terminators in all blocks.
    pub fn instruction_count(&self) -> usize {
        self.blocks.values().map(|block| block.insts.len() + 1).sum()
    }

    /// Every instruction, in block order.
    pub fn insts(&self) -> impl Iterator<Item = Value> {
        self.blocks.values().flat_map(|block| block.insts.iter().copied())
    }

    /// Adds a block that ends in `unreachable`.
    pub fn add_block(&mut self, params: &[Type]) -> Block {
        let params = params.iter().map(|&ty| self.create(Op::Param, &[ty])).collect();
        self.blocks.push(BlockData { params, ..BlockData::default() })
    }

    pub fn add_param(&mut self, block: Block, ty: Type) -> Value {
        let param = self.create(Op::Param, &[ty]);
        self.blocks[block].params.push(param);
        param
    }

    /// Creates an instruction with these result types, in no block yet.
    #[inline]
    pub fn create(&mut self, op: Op, results: &[Type]) -> Value {
        let inst = self.ops.push(op);
        self.types.push(results.first().copied());
        for &ty in results.iter().skip(1) {
            self.ops.push(Op::Extra(inst));
            self.types.push(Some(ty));
        }
        inst
    }

    /// Creates an instruction at the end of `block`.
    #[inline]
    pub fn append(&mut self, block: Block, op: Op, results: &[Type]) -> Value {
        let inst = self.create(op, results);
        self.blocks[block].insts.push(inst);
        inst
    }

    /// The type of a value that is not an instruction without results.
    #[inline]
    pub fn ty(&self, value: Value) -> Type {
        self.result_type(value).expect("this instruction has no result")
    }

    #[inline]
    pub fn result_type(&self, value: Value) -> Option<Type> {
        self.types[value.index()]
    }

    pub fn set_type(&mut self, value: Value, ty: Type) {
        self.types[value.index()] = Some(ty);
    }

    /// The results of `inst`: itself if it has a type, then its [`Op::Extra`] values.
    #[inline]
    pub fn results(&self, inst: Value) -> impl ExactSizeIterator<Item = Value> + Clone + use<> {
        let first = inst.index();
        let mut end = first + usize::from(self.result_type(inst).is_some());
        if matches!(self[inst], Op::Overflow(..) | Op::Call(_)) {
            while self.ops.get(Value::new(end)) == Some(&Op::Extra(inst)) {
                end += 1;
            }
        }
        (first..end).map(Value::new)
    }

    /// The bits of `value`, if it is a constant.
    #[inline]
    pub fn constant(&self, value: Value) -> Option<u64> {
        if let Op::Const(bits) = self[value] { Some(bits) } else { None }
    }

    /// Whether `inst` must run even if nothing uses its results.
    #[inline]
    pub fn has_effect(&self, inst: Value) -> bool {
        match self[inst] {
            Op::Store(..) | Op::MemMove(..) | Op::MemSet(..) => true,
            Op::Free(_) | Op::Call(_) | Op::Catch(_) => true,
            Op::Binary(op, a, b) if op.can_trap() => {
                let ty = self.ty(inst);
                // The lowest number is the only dividend that can make a difference.
                let dividend = self.constant(a).unwrap_or(ty.sign_bit());
                self.constant(b).and_then(|b| eval::binary(op, ty, dividend, b)).is_none()
            }
            _ => false,
        }
    }

    /// Visits each operand of `inst`, in the order of the text form.
    #[inline]
    pub fn each_operand(&self, inst: Value, mut visit: impl FnMut(Value)) {
        match self[inst] {
            Op::Call(call) => self[call].operands().for_each(visit),
            mut op => op.visit_inline(|operand| visit(*operand)),
        }
    }

    #[inline]
    pub fn map_operands(&mut self, inst: Value, mut map: impl FnMut(Value) -> Value) {
        let replace = |operand: &mut Value| *operand = map(*operand);
        match &mut self.ops[inst] {
            Op::Call(call) => self.calls[*call].visit(replace),
            op => op.visit_inline(replace),
        }
    }

    /// Visits the operands of the terminator of `block`, without the arguments on its edges.
    #[inline]
    pub fn each_terminator_operand(&self, block: Block, mut visit: impl FnMut(Value)) {
        match self[block].terminator {
            Terminator::Jump(_) | Terminator::Trap | Terminator::Unreachable => {}
            Terminator::Branch(value, _)
            | Terminator::Switch { value, .. }
            | Terminator::Resume(value) => visit(value),
            Terminator::Return(ref values) => values.iter().copied().for_each(visit),
            Terminator::Invoke(call, _) => self[call].operands().for_each(visit),
            Terminator::Throw(code, data) => [code, data].into_iter().for_each(visit),
        }
    }

    /// Visits the operands of the terminator of `block`, then the arguments on its edges.
    #[inline]
    pub fn each_terminator_use(&self, block: Block, mut visit: impl FnMut(Value)) {
        self.each_terminator_operand(block, &mut visit);
        for edge in self[block].terminator.edges() {
            edge.args.iter().copied().for_each(&mut visit);
        }
    }

    /// Replaces everything that [`each_terminator_use`](Self::each_terminator_use) visits.
    #[inline]
    pub fn map_terminator_uses(&mut self, block: Block, mut map: impl FnMut(Value) -> Value) {
        let mut replace = |operand: &mut Value| *operand = map(*operand);
        let terminator = &mut self.blocks[block].terminator;
        match terminator {
            Terminator::Jump(_) | Terminator::Trap | Terminator::Unreachable => {}
            Terminator::Branch(value, _)
            | Terminator::Switch { value, .. }
            | Terminator::Resume(value) => replace(value),
            Terminator::Return(values) => values.iter_mut().for_each(&mut replace),
            Terminator::Invoke(call, _) => self.calls[*call].visit(&mut replace),
            Terminator::Throw(code, data) => [code, data].into_iter().for_each(&mut replace),
        }
        for edge in terminator.edges_mut() {
            edge.args.iter_mut().for_each(&mut replace);
        }
    }

    /// Visits every use of a value in the function.
    pub fn each_use(&self, mut visit: impl FnMut(Value)) {
        for (block, data) in &self.blocks {
            for &inst in &data.insts {
                self.each_operand(inst, &mut visit);
            }
            self.each_terminator_use(block, &mut visit);
        }
    }

    /// Replaces every use of a value in the function.
    pub fn map_uses(&mut self, mut map: impl FnMut(Value) -> Value) {
        for block in self.blocks.keys() {
            for position in 0..self[block].insts.len() {
                self.map_operands(self[block].insts[position], &mut map);
            }
            self.map_terminator_uses(block, &mut map);
        }
    }

    /// The calls that the blocks make, by `call` or by `invoke`.
    pub fn placed_calls(&self) -> impl Iterator<Item = CallRef> {
        let calls = self.insts().filter_map(|inst| match self[inst] {
            Op::Call(call) => Some(call),
            _ => None,
        });
        calls.chain(self.blocks.values().filter_map(|block| match block.terminator {
            Terminator::Invoke(call, _) => Some(call),
            _ => None,
        }))
    }

    /// Keeps the blocks in `order`, numbered as they come. The entry stays first, and no edge of a
    /// kept block may lead to a dropped one.
    pub fn reorder_blocks(&mut self, order: &[Block]) {
        let mut renumbered = vec![None; self.blocks.len()];
        let mut kept = PrimaryMap::with_capacity(order.len());
        for &block in order {
            renumbered[block.index()] = Some(kept.push(std::mem::take(&mut self.blocks[block])));
        }
        self.blocks = kept;
        for edge in self.blocks.values_mut().flat_map(|block| block.terminator.edges_mut()) {
            edge.block = renumbered[edge.block.index()].expect("an edge leads to a dropped block");
        }
    }

    /// The name that the text form gives to the operation of `inst`.
    pub fn op_name(&self, inst: Value) -> &'static str {
        match self[inst] {
            Op::Param => "param",
            Op::Extra(_) => "result",
            Op::Nop => "nop",
            Op::Const(_) if self.result_type(inst).is_some_and(Type::is_float) => "ldf",
            Op::Const(_) => "ldi",
            Op::Addr(_) => "addr",
            Op::SizeOf(_) => "sizeof",
            Op::Copy(_) => "copy",
            Op::Unary(op, _) => op.name(),
            Op::Binary(op, ..) => op.name(),
            Op::Compare(op, ..) => op.name(),
            Op::Overflow(op, ..) => op.name(),
            Op::Convert(op, _) => op.name(),
            Op::Select(..) => "select",
            Op::Slot(_) => "slot",
            Op::Load(_) => "load",
            Op::Store(..) => "store",
            Op::Field(..) => "field",
            Op::Index(..) => "index",
            Op::MemMove(..) => "memmove",
            Op::MemSet(..) => "memset",
            Op::Halloc(_) => "halloc",
            Op::Free(_) => "free",
            Op::Call(call) if matches!(self[call].callee, Callee::Direct(_)) => "call",
            Op::Call(_) => "call.ind",
            Op::Catch(_) => "catch",
        }
    }

    #[inline]
    pub fn loc(&self, inst: Value) -> Loc {
        self.locs[inst]
    }

    #[inline]
    pub fn set_loc(&mut self, inst: Value, loc: Loc) {
        // A function without places never allocates the table.
        if self.locs[inst] != loc {
            self.locs[inst] = loc;
        }
    }

    /// The name of `value` in text, without its `%`. Names have no meaning, and may repeat.
    pub fn value_name(&self, value: Value) -> Option<&str> {
        self.text_of(self.value_names[value])
    }

    pub fn block_name(&self, block: Block) -> Option<&str> {
        self.text_of(self[block].name)
    }

    pub fn set_value_name(&mut self, value: Value, name: &str) {
        self.value_names[value] = self.add_name(name);
    }

    pub fn set_block_name(&mut self, block: Block, name: &str) {
        self.blocks[block].name = self.add_name(name);
    }

    /// Forgets all names, so that the printer numbers values and blocks.
    pub fn clear_names(&mut self) {
        self.value_names.clear();
        self.blocks.values_mut().for_each(|block| block.name = Name::default());
        self.names.clear();
    }

    fn text_of(&self, name: Name) -> Option<&str> {
        (name.start < name.end).then(|| &self.names[name.start as usize..name.end as usize])
    }

    fn add_name(&mut self, name: &str) -> Name {
        let start = self.names.len() as u32;
        self.names.push_str(name);
        Name { start, end: self.names.len() as u32 }
    }
}

macro_rules! index_by {
    ($($key:ty => $field:ident: $item:ty),*) => {$(
        impl Index<$key> for Function {
            type Output = $item;

            #[inline]
            fn index(&self, key: $key) -> &$item {
                &self.$field[key]
            }
        }

        impl IndexMut<$key> for Function {
            #[inline]
            fn index_mut(&mut self, key: $key) -> &mut $item {
                &mut self.$field[key]
            }
        }
    )*};
}

index_by!(Value => ops: Op, Block => blocks: BlockData, CallRef => calls: Call);
