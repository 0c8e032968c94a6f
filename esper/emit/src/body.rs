//! What the emitters need to know of a function: which values matter, and which need a variable.

use esper_ir::entity::EntityRef;
use esper_ir::{Block, Cfg, Edge, Function, Op, Types, Value};

/// The most instructions in one expression. It also bounds the emitters' recursion.
const LARGEST_EXPRESSION: u8 = 8;

#[derive(Clone, Copy)]
struct Usage {
    /// The block that defines the value, and for a parameter its distance from the last one.
    home: Block,
    from_last: u32,
    count: u32,
    last_user: Block,
    /// For a folded value, the instructions in its expression; else 0.
    folded_size: u8,
}

pub struct Body<'a> {
    pub function: &'a Function,
    pub cfg: Cfg,
    types: &'a Types,
    usage: Vec<Usage>,
}

impl<'a> Body<'a> {
    pub fn new(function: &'a Function, types: &'a Types) -> Body<'a> {
        let (home, last_user) = (Block::ENTRY, Block::ENTRY);
        let unused = Usage { home, from_last: 0, count: 0, last_user, folded_size: 0 };
        let usage = vec![unused; function.value_count()];
        let mut body = Body { function, cfg: Cfg::new(function), types, usage };
        body.count_uses();
        body
    }

    /// Counts only the uses that an effect or a terminator depends on.
    fn count_uses(&mut self) {
        let Body { function, cfg, usage, .. } = self;
        let mut pending = Vec::new();
        for &block in cfg.reverse_postorder() {
            for (from_last, param) in function[block].params.iter().rev().enumerate() {
                usage[param.index()].home = block;
                usage[param.index()].from_last = from_last as u32;
            }
            for &inst in &function[block].insts {
                function.results(inst).for_each(|result| usage[result.index()].home = block);
                if must_run(function, inst) {
                    function.each_operand(inst, |operand| pending.push((operand, block)));
                }
            }
            function.each_terminator_operand(block, |operand| pending.push((operand, block)));
        }
        while let Some((value, user)) = pending.pop() {
            let entry = &mut usage[value.index()];
            entry.last_user = user;
            entry.count += 1;
            if entry.count > 1 {
                continue;
            }
            let inst = match function[value] {
                Op::Extra(inst) => inst,
                _ => value,
            };
            if function[value] == Op::Param {
                for from in cfg.predecessors(entry.home) {
                    let edge = &function[from.block].terminator.edges()[from.edge as usize];
                    let arg = edge.args.iter().rev().nth(entry.from_last as usize);
                    pending.extend(arg.map(|&arg| (arg, from.block)));
                }
            } else if !must_run(function, inst) {
                function.each_operand(inst, |operand| pending.push((operand, entry.home)));
            }
        }
    }

    /// Lets each pure value that `may_fold` be computed at its use, if it has one, in its own block.
    pub fn fold(&mut self, may_fold: impl Fn(&Body, Value) -> bool) {
        for inst in self.function.insts() {
            let Usage { home, count, last_user, .. } = self.usage[inst.index()];
            let is_pure = !must_run(self.function, inst)
                && !matches!(self.function[inst], Op::Load(_) | Op::Overflow(..));
            if count == 1 && home == last_user && is_pure && !self.is_immediate(inst) {
                let mut size = 1;
                self.function.each_operand(inst, |operand| {
                    size += self.usage[operand.index()].folded_size;
                });
                if size < LARGEST_EXPRESSION && may_fold(self, inst) {
                    self.usage[inst.index()].folded_size = size;
                }
            }
        }
    }

    /// The reachable blocks, in the function's order.
    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.function.blocks.keys().filter(|&block| self.cfg.is_reachable(block))
    }

    /// The instructions of `block` that matter, folded and immediate ones included.
    pub fn needed(&self, block: Block) -> impl Iterator<Item = Value> {
        self.function[block].insts.iter().copied().filter(|&inst| {
            must_run(self.function, inst)
                || self.function.results(inst).any(|result| self.is_used(result))
        })
    }

    /// The instructions of `block` that are emitted where they stand.
    pub fn statements(&self, block: Block) -> impl Iterator<Item = Value> {
        self.needed(block).filter(|&inst| !self.is_folded(inst) && !self.is_immediate(inst))
    }

    /// The values that need a variable, other than the function's parameters.
    pub fn variables(&self) -> impl Iterator<Item = Value> {
        let of_block = |block: Block| {
            let params = self.function[block].params.iter().copied();
            let results = self.statements(block).flat_map(|inst| self.function.results(inst));
            params.filter(move |_| block != Block::ENTRY).chain(results)
        };
        self.blocks().flat_map(of_block).filter(|&value| self.is_used(value))
    }

    /// The slots that are used, with their size and alignment.
    pub fn slots(&self) -> impl Iterator<Item = (Value, u64, u64)> {
        self.needed(Block::ENTRY).filter_map(|inst| match self.function[inst] {
            Op::Slot(ty) => Some((inst, self.types.size_of(ty), self.types.align_of(ty))),
            _ => None,
        })
    }

    /// The parameters that `edge` changes, each with its argument.
    pub fn moves(&self, edge: &'a Edge) -> impl DoubleEndedIterator<Item = (Value, Value)> {
        let params = &self.function[edge.block].params;
        let listed = params[params.len() - edge.args.len()..].iter().copied();
        let pairs = listed.zip(edge.args.iter().copied());
        pairs.filter(|&(param, arg)| self.is_used(param) && param != arg)
    }

    /// The parameters that the `invoke` itself fills on `edge`.
    pub fn received(&self, edge: &Edge) -> &'a [Value] {
        let params = &self.function[edge.block].params;
        &params[..params.len() - edge.args.len()]
    }

    pub fn is_used(&self, value: Value) -> bool {
        self.usage[value.index()].count != 0
    }

    pub fn is_folded(&self, value: Value) -> bool {
        self.usage[value.index()].folded_size != 0
    }

    /// Whether `value` is a constant or a fixed address, which each use spells out.
    pub fn is_immediate(&self, value: Value) -> bool {
        matches!(self.function[value], Op::Const(_) | Op::SizeOf(_) | Op::Addr(_) | Op::Slot(_))
    }

    pub fn constant(&self, value: Value) -> Option<u64> {
        match self.function[value] {
            Op::SizeOf(ty) => Some(self.types.size_of(ty)),
            _ => self.function.constant(value),
        }
    }

    /// Whether `divisor` is a constant with which no division traps or overflows.
    pub fn is_safe_divisor(&self, divisor: Value) -> bool {
        let all_ones = self.function.ty(divisor).mask();
        self.constant(divisor).is_some_and(|bits| bits != 0 && bits != all_ones)
    }
}

/// Only a pass may remove an allocation: the runtime counts them.
fn must_run(function: &Function, inst: Value) -> bool {
    function.has_effect(inst) || matches!(function[inst], Op::Halloc(_))
}
