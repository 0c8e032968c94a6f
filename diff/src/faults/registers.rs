//! What a wrong register allocator does to a program, as near as the IR can say it.

use super::Expansion;
use super::shapes::{REGISTERS, WINDOW, as_immediate, operands};
use esper::ir::BinaryOp::{Add, And};
use esper::ir::{Block, Cfg, ConvertOp, Function, Op, Predecessor, Terminator, Type, Value};

pub fn exchange_in_32_bits(at: &mut Expansion, args: &mut [Value]) -> Option<()> {
    let is_exchange = |&[a, b]: &[Value; 2]| {
        let (one, other) = (at.ty(a), at.ty(b));
        let mut neighbours =
            [at.params(), &at[at.block].params].into_iter().flat_map(<[Value]>::array_windows);
        one.is_int()
            && other.is_int()
            && (one == Type::I64) != (other == Type::I64)
            && neighbours.any(|&pair| pair == [b, a])
    };
    let first = args.array_windows().take(REGISTERS).position(is_exchange)?;
    let wide = first + usize::from(at.ty(args[first]) != Type::I64);
    args[wide] = at.binary_with(And, args[wide], Type::I32.mask());
    Some(())
}

pub fn reload_with_sign(at: &mut Expansion, inst: Value) -> Option<Op> {
    let Op::Convert(ConvertOp::Zext, sum) = at[inst] else { return None };
    operands(at, sum, Add).filter(|_| at.ty(sum) == Type::I32)?;
    // An allocator spills what has the longest to wait.
    let has_waited = at.since(sum).is_none_or(|between| between.len() >= REGISTERS);
    (has_waited && at.pressure(inst) > REGISTERS).then_some(Op::Convert(ConvertOp::Sext, sum))
}

pub fn share_register_at_join(function: &mut Function) -> bool {
    let is_crowded = |&block: &Block| function[block].params.len() > REGISTERS;
    let joins: Vec<_> = function.blocks.keys().filter(is_crowded).collect();
    if joins.is_empty() {
        return false;
    }
    let (cfg, mut has_changed) = (Cfg::new(function), false);
    for join in joins {
        let &[first, .., last] = cfg.predecessors(join) else { continue };
        let [there, here] = [first, last].map(|Predecessor { block, edge }| {
            function[block].terminator.edges()[edge as usize].args.clone()
        });
        let moved = (0..here.len().min(there.len()).min(WINDOW)).find_map(|place| {
            let other = there.iter().position(|&value| value == here[place])?;
            let rival = *here.get(other)?;
            (rival != here[place] && function.ty(rival) == function.ty(here[place]))
                .then_some((place, rival))
        });
        if let Some((place, rival)) = moved {
            function[last.block].terminator.edges_mut()[last.edge as usize].args[place] = rival;
            has_changed = true;
        }
    }
    has_changed
}

pub fn cut_spilled_constant(at: &mut Expansion, ending: &mut Terminator) -> Option<()> {
    let edges = ending.edges_mut().iter_mut();
    let spilled = edges.flat_map(|edge| edge.args.iter_mut().skip(REGISTERS));
    let cut = spilled.filter_map(|arg| {
        let bits = at.constant(*arg).filter(|&bits| as_immediate(bits) != bits)?;
        (at.ty(*arg) == Type::I64).then(|| *arg = at.int(Type::I64, as_immediate(bits)))
    });
    cut.last()
}
