//! What faults ask about the code that they match.

use esper::ir::entity::SecondaryMap;
use esper::ir::{BinaryOp, Cfg, Function, Op, Type, Value};

/// How many instructions a fault looks back or ahead, so that it stays linear.
pub const WINDOW: usize = 32;

/// With more integers than this live, a machine with sixteen registers spills some.
pub const REGISTERS: usize = 12;

/// The operands of `value`, if `op` computes it.
pub fn operands(function: &Function, value: Value, op: BinaryOp) -> Option<(Value, Value)> {
    match function[value] {
        Op::Binary(found, a, b) if found == op => Some((a, b)),
        _ => None,
    }
}

/// The same, and then the other way round if `op` is commutative.
pub fn either_order(
    function: &Function,
    value: Value,
    op: BinaryOp,
) -> impl Iterator<Item = (Value, Value)> + use<> {
    let pair = operands(function, value, op);
    pair.into_iter().chain(pair.filter(|_| op.is_commutative()).map(|(a, b)| (b, a)))
}

/// The same where the second is a constant.
pub fn with_constant(function: &Function, value: Value, op: BinaryOp) -> Option<(Value, u64)> {
    either_order(function, value, op).find_map(|(a, b)| Some((a, function.constant(b)?)))
}

pub fn is_variable_shift(function: &Function, inst: Value) -> bool {
    use BinaryOp::{Shl, ShrS, ShrU};
    matches!(function[inst], Op::Binary(Shl | ShrS | ShrU, _, count) if function.constant(count).is_none())
}

pub fn is_narrow(ty: Type) -> bool {
    ty.bits() < 32
}

/// The low half of `bits`, as an immediate operand that extends its sign.
pub fn as_immediate(bits: u64) -> u64 {
    Type::I32.signed(bits) as u64
}

pub fn use_counts(function: &Function) -> SecondaryMap<Value, u32> {
    let mut uses = SecondaryMap::new();
    function.each_use(|value| uses[value] += 1);
    uses
}

/// How many integers and pointers are live before each instruction, as a linear scan sees it.
pub fn pressures(function: &Function) -> SecondaryMap<Value, usize> {
    let (mut pressures, mut live) = (SecondaryMap::new(), rustc_hash::FxHashSet::default());
    let needs_register = |&value: &Value| {
        !function.ty(value).is_float()
            && !matches!(function[value], Op::Const(_) | Op::Addr(_) | Op::Slot(_))
    };
    for &block in Cfg::new(function).reverse_postorder().iter().rev() {
        function.each_terminator_use(block, |used| live.extend(Some(used).filter(needs_register)));
        for &inst in function[block].insts.iter().rev() {
            for result in function.results(inst) {
                live.remove(&result);
            }
            function.each_operand(inst, |used| live.extend(Some(used).filter(needs_register)));
            pressures[inst] = live.len();
        }
        for param in &function[block].params {
            live.remove(param);
        }
    }
    pressures
}
