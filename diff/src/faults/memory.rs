//! Wrong rewrites of loads and stores.

use super::Expansion;
use super::shapes::{WINDOW, with_constant};
use esper::ir::BinaryOp::Shl;
use esper::ir::{Block, ConvertOp, Function, Init, Linkage, Op, Type, TypeRef, UnaryOp, Value};

pub fn load_from_null(function: &mut Function, block: Block) -> bool {
    let is_indexed = |&inst: &Value| matches!(function[inst], Op::Load(address) if matches!(function[address], Op::Index(..)));
    let Some(position) = function[block].insts.iter().position(is_indexed) else { return false };
    let (load, null) =
        (function[block].insts[position], function.create(Op::Const(0), &[Type::Ptr]));
    function[block].insts.insert(position, null);
    function[load] = Op::Load(null);
    true
}

pub fn fold_weak_load(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Load(address) = at.function[inst] else { return None };
    let Op::Addr(symbol) = at.function[address] else { return None };
    let (decl, ty) = (&at.decls[symbol], at.function.ty(inst));
    let global = decl.global().filter(|global| global.is_const && decl.linkage == Linkage::Weak)?;
    let Init::Scalar(bits) = global.init else { return None };
    (global.ty == TypeRef::from(ty)).then_some(Op::Const(bits))
}

pub fn fold_field_offset(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Field(ty, base, field) = at.function[inst] else { return None };
    let offset = at.add(Op::Const(at.decls.types.offset_of(ty, field)), Type::I64);
    Some(Op::Index(Type::I8.into(), base, offset))
}

pub fn widen_counted_load(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Unary(UnaryOp::Popcnt, loaded) = at.function[inst] else { return None };
    let Op::Load(address) = at.function[loaded] else { return None };
    (at.function.ty(loaded) == Type::I32 && at.earlier.last() == Some(&loaded)).then(|| {
        let wide = at.add(Op::Load(address), Type::I64);
        Op::Unary(UnaryOp::Popcnt, at.add(Op::Convert(ConvertOp::Trunc, wide), Type::I32))
    })
}

/// The object that `address` plainly points into.
fn base(function: &Function, address: Value) -> Value {
    match function[address] {
        Op::Index(_, base, _) | Op::Field(_, base, _) => base,
        _ => address,
    }
}

pub fn drop_overwritten_memset(function: &mut Function, block: Block) -> bool {
    let insts = function[block].insts.iter().copied();
    let accesses: Vec<Value> = insts
        .filter(|&inst| function.has_effect(inst) || matches!(function[inst], Op::Load(_)))
        .collect();
    let mut has_changed = false;
    for &[first, second] in accesses.array_windows() {
        if let (Op::MemSet(slot, ..), Op::Store(address, _)) = (function[first], function[second])
            && matches!(function[slot], Op::Slot(_))
            && base(function, address) == slot
        {
            function[first] = Op::Nop;
            has_changed = true;
        }
    }
    has_changed
}

pub fn forward_past_other_types(function: &mut Function, block: Block) -> bool {
    forward(
        function,
        block,
        |function, load, between| matches!(function[between], Op::Store(_, value) if function.ty(value) != function.ty(load)),
    )
}

pub fn forward_past_calls(function: &mut Function, block: Block) -> bool {
    forward(function, block, |function, load, between| {
        let (Op::Load(address), Op::Call(call)) = (function[load], function[between]) else {
            return false;
        };
        let slot = base(function, address);
        matches!(function[slot], Op::Slot(_)) && !function[call].args.contains(&slot)
    })
}

/// Gives each load what was last stored at its address, past effects that each seem harmless.
fn forward(
    function: &mut Function,
    block: Block,
    is_harmless: fn(&Function, Value, Value) -> bool,
) -> bool {
    let mut has_changed = false;
    for position in 0..function[block].insts.len() {
        let load = function[block].insts[position];
        let Op::Load(address) = function[load] else { continue };
        let earlier = function[block].insts[..position].iter().rev().take(WINDOW);
        let mut effects = earlier.filter(|&&inst| function.has_effect(inst)).enumerate();
        let last = effects.find(|&(_, &inst)| !is_harmless(function, load, inst));
        if let Some((1.., &last)) = last
            && let Op::Store(to, value) = function[last]
            && to == address
            && function.ty(value) == function.ty(load)
        {
            function[load] = Op::Copy(value);
            has_changed = true;
        }
    }
    has_changed
}

pub fn drop_long_scale(function: &Function, inst: Value) -> Option<Op> {
    let Op::Index(element, base, scaled) = function[inst] else { return None };
    let (index, count) = with_constant(function, scaled, Shl)?;
    (function.ty(index) == Type::I64 && count % 64 >= 32).then_some(Op::Index(element, base, index))
}

pub fn reload_for_select(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Select(condition, yes, no) = at[inst] else { return None };
    let Op::Compare(op, a, b) = at[condition] else { return None };
    let (loaded, address) = [a, b].into_iter().find_map(|operand| match at[operand] {
        Op::Load(address) if at.ty(operand).is_int() => Some((operand, address)),
        _ => None,
    })?;
    let has_store = at.since(loaded)?.iter().any(|&between| matches!(at[between], Op::Store(..)));
    (has_store && at.uses(condition) > 1).then(|| {
        let again = at.add(Op::Load(address), at.ty(loaded));
        let [a, b] = [a, b].map(|operand| if operand == loaded { again } else { operand });
        Op::Select(at.compare(op, a, b), yes, no)
    })
}
