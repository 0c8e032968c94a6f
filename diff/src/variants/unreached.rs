//! Changes to a block that no run enters. It may do anything, so long as the unit verifies.

use esper::ir::{BinaryOp, Block, CompareOp, Function, Op, Terminator, Type, UnaryOp, Value};
use fastrand::Rng;

fn any_constant(ty: Type, rng: &mut Rng) -> Op {
    let bits = [0, 1, u64::MAX, ty.sign_bit(), rng.u64(..)][rng.usize(..5)];
    Op::Const(if ty == Type::Ptr { 0 } else { bits & ty.mask() })
}

fn any_of<T: Copy>(all: &[T], rng: &mut Rng, fits: impl Fn(T) -> bool) -> T {
    let fitting: Vec<T> = all.iter().copied().filter(|&op| fits(op)).collect();
    rng.choice(fitting).expect("the old operation fits")
}

pub fn mutate_operations(function: &mut Function, block: Block, rng: &mut Rng) {
    for inst in function[block].insts.clone() {
        let Some(ty) = function.result_type(inst).filter(|_| rng.bool()) else { continue };
        function[inst] = match function[inst] {
            Op::Const(_) => any_constant(ty, rng),
            Op::Unary(_, a) => {
                Op::Unary(any_of(UnaryOp::ALL, rng, |op| op.operand_class().accepts(ty)), a)
            }
            Op::Binary(_, a, b) => {
                Op::Binary(any_of(BinaryOp::ALL, rng, |op| op.operand_class().accepts(ty)), a, b)
            }
            Op::Compare(_, a, b) => {
                let fits = |op: CompareOp| op.operand_class().accepts(function.ty(a));
                Op::Compare(any_of(CompareOp::ALL, rng, fits), a, b)
            }
            op => op,
        };
    }
}

/// Gives operands and arguments to other users in the block, so that other slots escape and other
/// values stay live.
pub fn mix_operands(function: &mut Function, block: Block, rng: &mut Rng) {
    let mut used: [Vec<Value>; Type::ALL.len()] = Default::default();
    let mut mix = |function: &Function, value: Value| {
        let alike = &mut used[function.ty(value) as usize];
        alike.push(value);
        if rng.u8(..3) == 0 { alike[rng.usize(..alike.len())] } else { value }
    };
    for inst in function[block].insts.clone() {
        let mut mixed = Vec::new();
        function.each_operand(inst, |operand| mixed.push(mix(function, operand)));
        let mut mixed = mixed.into_iter();
        function.map_operands(inst, |old| mixed.next().unwrap_or(old));
    }
    let mut ending = function[block].terminator.clone();
    for arg in ending.edges_mut().iter_mut().flat_map(|edge| &mut edge.args) {
        *arg = mix(function, *arg);
    }
    function[block].terminator = ending;
}

/// Overwrites what the block reads or writes, with any type.
pub fn add_stores(function: &mut Function, block: Block, rng: &mut Rng) {
    for inst in function[block].insts.clone() {
        if let Op::Load(address) | Op::Store(address, _) = function[inst] {
            let ty = Type::ALL[rng.usize(..Type::ALL.len())];
            let junk = function.append(block, any_constant(ty, rng), &[ty]);
            function.append(block, Op::Store(address, junk), &[]);
        }
    }
}

pub fn delete_instructions(function: &mut Function, block: Block, rng: &mut Rng) {
    let share = rng.u8(1..=4);
    for inst in function[block].insts.clone() {
        if function.results(inst).len() < 2 && rng.u8(..4) < share {
            function[inst] = function.result_type(inst).map_or(Op::Nop, |ty| any_constant(ty, rng));
        }
    }
}

/// With fewer edges, every definition still dominates its uses.
pub fn cut_edges(function: &mut Function, block: Block, rng: &mut Rng) {
    let ending = &mut function[block].terminator;
    let edges = if matches!(ending, Terminator::Invoke(..)) { &[] } else { ending.edges() };
    *ending = match rng.choice(edges) {
        Some(edge) if edges.len() > 1 && rng.bool() => Terminator::Jump(edge.clone()),
        _ if rng.bool() => Terminator::Trap,
        _ => Terminator::Unreachable,
    };
}
