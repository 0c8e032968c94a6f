//! Held-out rewrites of loads and stores.

use crate::faults::Expansion;
use crate::faults::shapes::*;
use esper::ir::BinaryOp::*;
use esper::ir::{Cfg, CompareOp, ConvertOp, Function, Op, Type, UnaryOp, Value};

/// `address` as a base and a constant offset.
fn displaced(at: &Expansion, address: Value) -> (Value, u64) {
    match at[address] {
        Op::Field(ty, base, field) => (base, at.decls.types.offset_of(ty, field)),
        Op::Index(ty, base, index) => at.constant(index).map_or((address, 0), |bits| {
            (base, (at.ty(index).signed(bits) as u64).wrapping_mul(at.decls.types.size_of(ty)))
        }),
        _ => (address, 0),
    }
}

pub fn swap_joined_bytes(at: &mut Expansion, inst: Value) -> Option<Op> {
    let (a, b) = operands(at, inst, Or).filter(|_| at.ty(inst) == Type::I64)?;
    let mut parts = vec![a, b];
    while parts.len() < 8 {
        let inner = parts.iter().position(|&part| operands(at, part, Or).is_some())?;
        let (a, b) = operands(at, parts.swap_remove(inner), Or)?;
        parts.extend([a, b]);
    }
    let mut places = [None; 8];
    for part in parts {
        let (wide, count) = with_constant(at, part, Shl).unwrap_or((part, 0));
        let Op::Convert(ConvertOp::Zext, byte) = at[wide] else { return None };
        let Op::Load(address) = at[byte] else { return None };
        let (base, offset) = displaced(at, address);
        let is_byte = at.ty(byte) == Type::I8 && count % 8 == 0;
        *places.get_mut(count as usize / 8)? =
            is_byte.then_some((base, offset.wrapping_sub(count / 8)));
    }
    (places == [Some(places[0]?); 8]).then(|| Op::Unary(UnaryOp::Bswap, at.binary(Or, a, b)))
}

pub fn drop_store_before_alias(function: &mut Function) -> bool {
    let (cfg, mut carried) = (Cfg::new(function), rustc_hash::FxHashSet::default());
    for &block in cfg.reverse_postorder() {
        let edges = function[block].terminator.edges().iter();
        let back = edges.filter(|edge| cfg.position(edge.block) <= cfg.position(block));
        let args = back.flat_map(|edge| edge.args.iter().copied());
        carried.extend(args.filter(|&arg| matches!(function[arg], Op::Slot(_))));
    }
    let mut dropped = Vec::new();
    for data in function.blocks.values().filter(|_| !carried.is_empty()) {
        for (position, &store) in data.insts.iter().enumerate() {
            let Op::Store(slot, _) = function[store] else { continue };
            let mut later = data.insts[position + 1..].iter().take(WINDOW);
            // Accesses through a parameter are taken to be to other memory.
            let next = later.find(|&&inst| match function[inst] {
                Op::Load(address) | Op::Store(address, _) => function[address] != Op::Param,
                _ => function.has_effect(inst),
            });
            if carried.contains(&slot)
                && next
                    .is_some_and(|&next| matches!(function[next], Op::Store(to, _) if to == slot))
            {
                dropped.push(store);
            }
        }
    }
    dropped.iter().for_each(|&store| function[store] = Op::Nop);
    !dropped.is_empty()
}

pub fn load_whole_vector(at: &mut Expansion, inst: Value) -> Option<Op> {
    let op @ Op::Binary(Fcopysign, a, b) = at[inst] else { return None };
    let address = [a, b].into_iter().find_map(|operand| match at[operand] {
        Op::Load(address) if at.ty(operand) == Type::F64 => {
            at.since(operand)?.iter().all(|&inst| !at.has_effect(inst)).then_some(address)
        }
        _ => None,
    })?;
    let one = at.int(Type::I64, 1);
    let beyond = at.add(Op::Index(Type::F64.into(), address, one), Type::Ptr);
    let upper = at.add(Op::Load(beyond), Type::F64);
    // A select that never picks the upper half keeps its load from being dropped.
    let (equal, unequal) = (at.compare(CompareOp::Feq, a, b), at.compare(CompareOp::Fne, a, b));
    Some(Op::Select(at.binary(Or, equal, unequal), at.add(op, Type::F64), upper))
}

pub fn pair_distant_loads(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Load(address) = at[inst] else { return None };
    let mut before = at.earlier.iter().rev().take(WINDOW);
    let &previous =
        before.find(|&&other| at.has_effect(other) || matches!(at[other], Op::Load(_)))?;
    let Op::Load(neighbour) = at[previous] else { return None };
    let ((base, offset), (same, other)) = (displaced(at, address), displaced(at, neighbour));
    let distance = offset.wrapping_sub(other);
    let step = [8, 8u64.wrapping_neg()].into_iter().find(|step| step % 512 == distance % 512)?;
    let are_words = at.ty(inst).bits() == 64 && at.ty(previous) == at.ty(inst);
    (are_words && base == same && distance != step).then(|| {
        let step = at.int(Type::I64, step);
        Op::Load(at.add(Op::Index(Type::I8.into(), neighbour, step), Type::Ptr))
    })
}

pub fn read_high_byte(at: &mut Expansion, inst: Value) -> Option<Op> {
    let (Op::Compare(_, a, b) | Op::Binary(Add | Sub | And | Or | Xor, a, b)) = at[inst] else {
        return None;
    };
    let low_bytes = at.params().iter().filter(|&&param| !at.ty(param).is_float()).take(2);
    let (param, _) = [(a, b), (b, a)].into_iter().find(|&(param, loaded)| {
        matches!(at[loaded], Op::Load(_))
            && at.ty(param) == Type::I8
            && low_bytes.clone().any(|&low| low == param)
    })?;
    let other = at.int(Type::I8, 0);
    at.function.map_operands(inst, |operand| if operand == param { other } else { operand });
    Some(at[inst])
}

pub fn store_far_offset(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Store(address, value) = at[inst] else { return None };
    let ((_, offset), ty) = (displaced(at, address), at.ty(value));
    // Zero has a register of its own.
    (ty.is_int() && at.constant(value)? != 0 && offset as i64 > 4095 * i64::from(ty.bytes()))
        .then(|| Op::Store(address, at.int(ty, offset)))
}
