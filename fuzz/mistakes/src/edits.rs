//! Changes to a valid body that each make exactly one instruction wrong, and disturb no other.

use esper::ir::{
    BinaryOp, Block, Call, CallRef, Callee, ConvertOp, Decls, Edge, Function, Global, Init,
    Linkage, Op, PAD_PARAMS, Signature, Symbol, Terminator, Type, TypeDef, Value, Values,
};
use fastrand::Rng;

/// A place in a reachable block, before the instruction at `position`.
pub(crate) struct Site<'a> {
    pub decls: &'a mut Decls,
    pub symbol: Symbol,
    pub function: &'a mut Function,
    pub block: Block,
    pub position: usize,
    pub rng: &'a mut Rng,
}

impl Site<'_> {
    pub fn insert(&mut self, op: Op, results: &[Type]) -> Value {
        let inst = self.function.create(op, results);
        self.function[self.block].insts.insert(self.position, inst);
        self.position += 1;
        inst
    }

    pub fn call(&mut self, callee: Symbol, args: Values) -> CallRef {
        self.function.calls.push(Call { callee: Callee::Direct(callee), args })
    }

    fn pick<T: Copy>(&mut self, items: &[T], test: impl Fn(T) -> bool) -> T {
        let passing: Vec<T> = items.iter().copied().filter(|&item| test(item)).collect();
        passing[self.rng.usize(..passing.len())]
    }

    fn any_type(&mut self) -> Type {
        self.pick(&Type::ALL, |_| true)
    }

    fn value(&mut self, ty: Type) -> Value {
        self.insert(Op::Const(0), &[ty])
    }

    fn value_not_of(&mut self, ty: Type) -> Value {
        let other = self.pick(&Type::ALL, |other| other != ty);
        self.value(other)
    }

    fn new_extern(&mut self, params: &[Type]) -> Symbol {
        let name = self.decls.unused_name("callee");
        let declared =
            self.decls.declare_function(&name, Linkage::Extern, Signature::new(params, &[]));
        declared.expect("the name is free")
    }

    /// Moves the rest of the block into a new one, and returns that. Slots stay where they are.
    fn split(&mut self, params: &[Type]) -> Block {
        let rest = self.function.add_block(params);
        let tail = self.function[self.block].insts.split_off(self.position);
        let (slots, others): (Vec<_>, _) = tail.into_iter().partition(|&inst| {
            self.block == Block::ENTRY && matches!(self.function[inst], Op::Slot(_))
        });
        self.function[self.block].insts.extend(slots);
        self.function[rest].insts = others;
        self.function[rest].terminator = std::mem::take(&mut self.function[self.block].terminator);
        rest
    }

    fn end(&mut self, terminator: Terminator) {
        self.function[self.block].terminator = terminator;
    }

    /// Branches either to the rest of the block or to a new one, where the site then is.
    fn fork(&mut self) -> Block {
        let condition = self.value(Type::I32);
        let (rest, side) = (self.split(&[]), self.function.add_block(&[]));
        self.end(Terminator::Branch(condition, [rest.into(), side.into()]));
        (self.block, self.position) = (side, 0);
        rest
    }
}

pub(crate) fn mixed_operands(site: &mut Site) {
    let op = site.pick(BinaryOp::ALL, |_| true);
    let ty = site.pick(op.operand_class().types(), |_| true);
    let mut operands = [site.value(ty), site.value_not_of(ty)];
    site.rng.shuffle(&mut operands);
    site.insert(Op::Binary(op, operands[0], operands[1]), &[ty]);
}

pub(crate) fn wrong_class(site: &mut Site) {
    let op = site.pick(BinaryOp::ALL, |_| true);
    let ty = site.pick(&Type::ALL, |ty| !op.operand_class().accepts(ty));
    let operand = site.value(ty);
    site.insert(Op::Binary(op, operand, operand), &[ty]);
}

pub(crate) fn impossible_conversion(site: &mut Site) {
    let (op, from) = (site.pick(ConvertOp::ALL, |_| true), site.any_type());
    let to = site.pick(&Type::ALL, |to| !op.converts(from, to));
    let operand = site.value(from);
    site.insert(Op::Convert(op, operand), &[to]);
}

pub(crate) fn integer_address(site: &mut Site) {
    let (address, ty) = (site.value_not_of(Type::Ptr), site.any_type());
    site.insert(Op::Load(address), &[ty]);
}

pub(crate) fn wrong_argument(site: &mut Site) {
    let ty = site.any_type();
    let (callee, arg) = (site.new_extern(&[ty]), site.value_not_of(ty));
    let call = site.call(callee, Values::from_slice(&[arg]));
    site.insert(Op::Call(call), &[]);
}

pub(crate) fn float_condition(site: &mut Site) {
    let ty = site.pick(&Type::ALL, |ty| !ty.is_int());
    let (condition, rest) = (site.value(ty), site.split(&[]));
    site.end(Terminator::Branch(condition, [rest.into(), rest.into()]));
}

pub(crate) fn wrong_block_argument(site: &mut Site) {
    let ty = site.any_type();
    let (arg, rest) = (site.value_not_of(ty), site.split(&[ty]));
    site.end(Terminator::Jump(Edge::new(rest, &[arg])));
}

pub(crate) fn wrong_throw(site: &mut Site) {
    site.fork();
    let (code, data) = (site.value_not_of(Type::I32), site.value(Type::I64));
    site.end(Terminator::Throw(code, data));
}

pub(crate) fn repeated_case(site: &mut Site) {
    let ty = site.pick(&Type::INTS, |_| true);
    let (value, rest, case) = (site.value(ty), site.split(&[]), site.rng.u64(..) & ty.mask());
    site.end(Terminator::Switch {
        value,
        cases: vec![case, case ^ 1, case],
        edges: vec![rest.into(); 4],
    });
}

pub(crate) fn call_of_global(site: &mut Site) {
    let name = site.decls.unused_name("data");
    let global = Global { ty: Type::Ptr.into(), is_const: false, init: Init::Zero };
    let callee =
        site.decls.declare_global(&name, Linkage::Private, global).expect("the name is free");
    let call = site.call(callee, Values::new());
    site.insert(Op::Call(call), &[]);
}

pub(crate) fn use_before_definition(site: &mut Site) {
    let ty = site.any_type();
    let value = site.value(ty);
    site.position -= 1;
    site.insert(Op::Copy(value), &[ty]);
}

pub(crate) fn definition_on_one_path(site: &mut Site) {
    let (rest, ty) = (site.fork(), site.any_type());
    let value = site.value(ty);
    site.end(Terminator::Jump(rest.into()));
    (site.block, site.position) = (rest, 0);
    site.insert(Op::Copy(value), &[ty]);
}

pub(crate) fn wrong_argument_count(site: &mut Site) {
    let ty = site.any_type();
    let (callee, arg) = (site.new_extern(&[ty, ty]), site.value(ty));
    let count = site.pick(&[0, 1, 3], |_| true);
    let call = site.call(callee, Values::from_elem(arg, count));
    site.insert(Op::Call(call), &[]);
}

pub(crate) fn wrong_block_argument_count(site: &mut Site) {
    let (ty, count) = (site.any_type(), site.pick(&[0, 2], |_| true));
    let (arg, rest) = (site.value(ty), site.split(&[ty]));
    site.end(Terminator::Jump(Edge { block: rest, args: Values::from_elem(arg, count) }));
}

pub(crate) fn extra_result(site: &mut Site) {
    site.fork();
    let mut types = site.decls.signature(site.symbol).results.clone();
    types.push(Type::I32);
    let values = types.into_iter().map(|ty| site.value(ty)).collect();
    site.end(Terminator::Return(values));
}

pub(crate) fn jump_to_entry(site: &mut Site) {
    site.fork();
    site.end(Terminator::Jump(Block::ENTRY.into()));
}

pub(crate) fn late_slot(site: &mut Site) {
    site.fork();
    let ty = site.any_type();
    site.insert(Op::Slot(ty.into()), &[Type::Ptr]);
}

/// Ends the site's block with an `invoke` whose pad has these parameters, and returns the pad.
fn invoke(site: &mut Site, pad_params: &[Type]) -> Block {
    let callee = site.new_extern(&[]);
    let call = site.call(callee, Values::new());
    let (rest, pad) = (site.split(&[]), site.function.add_block(pad_params));
    site.end(Terminator::Invoke(call, [rest.into(), pad.into()]));
    (site.block, site.position) = (rest, 0);
    pad
}

pub(crate) fn misshapen_pad(site: &mut Site) {
    use Type::*;
    let shapes: [&[Type]; 4] = [&[], &[Ptr, I32], &[Ptr, I64, I32], &[Ptr, I32, I64, I8]];
    let params = site.pick(&shapes, |_| true);
    invoke(site, params);
}

pub(crate) fn jump_to_pad(site: &mut Site) {
    let pad = invoke(site, &PAD_PARAMS);
    site.fork();
    let args = PAD_PARAMS.map(|ty| site.value(ty));
    site.end(Terminator::Jump(Edge::new(pad, &args)));
}

pub(crate) fn missing_field(site: &mut Site) {
    let fields = site.rng.u32(1..4);
    let def = TypeDef::Struct((0..fields).map(|_| site.any_type().into()).collect());
    let ty = site.decls.types.intern(def).expect("the struct is small and not empty");
    let base = site.value(Type::Ptr);
    site.insert(Op::Field(ty, base, fields), &[Type::Ptr]);
}
