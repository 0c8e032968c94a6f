//! A front end with a sandboxed memory checks an index against one global, and adds it to another.
//! The machine keeps a copy of both in registers, so that check and access are one step.

use esper_ir::entity::{EntityRef, SecondaryMap};
use esper_ir::{Block, Cfg, Function, Op, Symbol, Terminator, Type, TypeDef, Unit, Value};

/// Past this many rounds, a load counts as current only in its own block.
const MOST_ROUNDS: usize = 16;

/// Two globals that change only by a store to their own `addr`.
#[derive(Clone, Copy)]
pub struct Pinned {
    pub base: Symbol,
    pub limit: Symbol,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    as_base: u32,
    as_limit: u32,
    escapes: bool,
}

impl Pinned {
    /// The globals that are most often used in these two ways.
    pub fn find(unit: &Unit) -> Option<Pinned> {
        let mut usage = SecondaryMap::<Symbol, Usage>::new();
        for (_, global) in unit.decls.globals() {
            global.init.each_symbol(&mut |symbol| usage[symbol].escapes = true);
        }
        for (_, function) in unit.functions() {
            survey(function, &mut usage);
        }
        let most_used = |ty: Type, count: fn(Usage) -> u32| {
            let globals = unit.decls.globals();
            let typed =
                globals.filter(|(_, global)| unit.decls.types[global.ty] == TypeDef::Scalar(ty));
            let used = typed.map(|(symbol, _)| (count(usage[symbol]), symbol));
            Some(used.filter(|&(count, symbol)| count != 0 && !usage[symbol].escapes).max()?.1)
        };
        let base = most_used(Type::Ptr, |usage| usage.as_base)?;
        Some(Pinned { base, limit: most_used(Type::I64, |usage| usage.as_limit)? })
    }

    pub fn is_changed_by(self, function: &Function, inst: Value) -> bool {
        matches!(function[inst], Op::Store(to, _)
            if function[to] == Op::Addr(self.base) || function[to] == Op::Addr(self.limit))
    }
}

fn survey(function: &Function, usage: &mut SecondaryMap<Symbol, Usage>) {
    let escape = |usage: &mut SecondaryMap<Symbol, Usage>, value: Value| {
        if let Op::Addr(symbol) = function[value] {
            usage[symbol].escapes = true;
        }
    };
    for (block, data) in &function.blocks {
        for &inst in &data.insts {
            match function[inst] {
                Op::Load(_) => {}
                Op::Store(_, value) => escape(usage, value),
                _ => function.each_operand(inst, |operand| escape(usage, operand)),
            }
            match function[inst] {
                Op::Index(_, base, _) => {
                    loaded_global(function, base).inspect(|&global| usage[global].as_base += 1);
                }
                Op::Compare(_, a, b) => {
                    let global = loaded_global(function, b).or(loaded_global(function, a));
                    global.inspect(|&global| usage[global].as_limit += 1);
                }
                _ => {}
            }
        }
        function.each_terminator_use(block, |operand| escape(usage, operand));
    }
}

/// The global whose first 8 bytes `value` is a load of.
pub fn loaded_global(function: &Function, value: Value) -> Option<Symbol> {
    let Op::Load(from) = function[value] else { return None };
    let Op::Addr(global) = function[from] else { return None };
    (function.ty(value).bytes() == 8).then_some(global)
}

/// Tells where a load of a pinned global still equals its register.
///
/// Instructions are numbered in reverse postorder, so the loads that dominate a point are in the
/// order in which they ran. Each point has a *horizon*: nothing may have changed a pinned global
/// since any of them whose number is at least that.
#[derive(Default)]
pub struct Horizons {
    /// By instruction.
    pub numbers: Vec<u32>,
    /// By instruction.
    pub before: Vec<u32>,
    /// By block.
    pub at_end: Vec<u32>,
}

impl Horizons {
    pub fn new(function: &Function, cfg: &Cfg, pinned: Pinned) -> Horizons {
        let order = cfg.reverse_postorder();
        let mut numbers = vec![0; function.value_count()];
        // At first, the horizons count only what happens inside each block.
        let (mut before, mut at_end) = (numbers.clone(), vec![0; function.blocks.len()]);
        let (mut starts, mut next) = (Vec::with_capacity(order.len()), 0);
        for &block in order {
            starts.push(next);
            let mut horizon = 0;
            for &inst in &function[block].insts {
                (numbers[inst.index()], before[inst.index()]) = (next, horizon);
                next += 1;
                if matches!(function[inst], Op::Call(_)) || pinned.is_changed_by(function, inst) {
                    horizon = next;
                }
            }
            let is_call = matches!(function[block].terminator, Terminator::Invoke(..));
            at_end[block.index()] = if is_call { next } else { horizon };
        }

        let mut at_start = vec![0; order.len()];
        let raise = |at_end: &mut [u32], block: Block, horizon: u32| {
            at_end[block.index()] = at_end[block.index()].max(horizon);
        };
        let has_settled = (0..MOST_ROUNDS).any(|_| {
            let mut is_same = true;
            for (position, &block) in order.iter().enumerate() {
                let arriving =
                    cfg.predecessors(block).iter().map(|from| at_end[from.block.index()]);
                let horizon = arriving.max().unwrap_or(0).min(starts[position]);
                is_same &= std::mem::replace(&mut at_start[position], horizon) == horizon;
                raise(&mut at_end, block, horizon);
            }
            is_same
        });
        for (&block, horizon) in order.iter().zip(if has_settled { at_start } else { starts }) {
            raise(&mut at_end, block, horizon);
            for inst in &function[block].insts {
                before[inst.index()] = before[inst.index()].max(horizon);
            }
        }
        Horizons { numbers, before, at_end }
    }
}
