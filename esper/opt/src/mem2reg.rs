//! Turns slots into values. A slot qualifies if its address goes nowhere but to loads and stores of
//! its declared scalars, directly or through `field` and constant `index`.
//!
//! Each scalar is a variable. Loads are first served within their block; the rest look up the
//! nearest dominating store or join, and a join becomes a block parameter only if a load needs it.

use crate::analysis::frontiers::Frontiers;
use crate::analysis::parts::Part;
use crate::editor::{Editor, constant, source};
use esper_ir::entity::{EntityRef, SecondaryMap};
use esper_ir::{Block, Cfg, Dominators, Function, Op, Type, Value};
use rustc_hash::FxHashMap;

const PROMOTE: &str = "promote_slot";

/// Frontiers can take the square of a function's size. Past this many entries a block, and one more
/// for each variable, it is cheaper to suspect every join.
const WIDEST_FRONTIERS: usize = 32;

pub(crate) fn rules() -> Vec<&'static str> {
    vec![PROMOTE]
}

/// A pointer to a known part of a slot, which is given by its place among the slots.
#[derive(Clone, Copy)]
struct Pointer {
    slot: u32,
    part: Part,
}

struct Variable {
    slot: Value,
    ty: Type,
    /// The block that touched it last, and the value that it has there.
    current: Option<(Block, Value)>,
    /// Where in `accesses` its last store is.
    last_store: Option<usize>,
}

/// A block's last store to a variable, or its first load if no store comes before.
#[derive(Clone, Copy)]
struct Access {
    variable: usize,
    is_load: bool,
    block: Block,
    value: Value,
}

pub(crate) fn run(editor: &mut Editor) {
    let function = &*editor.function;
    let is_slot = |&inst: &Value| matches!(function[inst], Op::Slot(_));
    let slots: Vec<Value> = function[Block::ENTRY].insts.iter().copied().filter(is_slot).collect();
    if slots.is_empty() {
        return;
    }
    let (pointers, mut promoted) = trace_pointers(editor, &slots);
    promoted.iter_mut().for_each(|slot| *slot = *slot && editor.trace.allows(PROMOTE));
    if !promoted.contains(&true) {
        return;
    }
    let pointer = |value: Value| pointers[value.index()].filter(|to| promoted[to.slot as usize]);
    let (variables, mut accesses) = rewrite_blocks(editor, &slots, pointer);
    if !accesses.iter().any(|access| access.is_load) {
        return;
    }
    accesses.sort_by_key(|access| (access.variable, access.is_load));
    let dominators = editor.dominators();
    let mut joiner = Joiner::new(editor.function, &editor.cfg, &dominators, variables.len());
    for accesses in accesses.chunk_by(|a, b| a.variable == b.variable) {
        let (stores, loads) = accesses.split_at(accesses.partition_point(|access| !access.is_load));
        if !loads.is_empty() {
            joiner.connect(&variables[loads[0].variable], stores, loads);
        }
    }
    joiner.function[Block::ENTRY].insts.splice(..0, joiner.zeroes);
}

/// Finds the pointers into each slot, and which slots qualify.
fn trace_pointers(editor: &Editor, slots: &[Value]) -> (Vec<Option<Pointer>>, Vec<bool>) {
    let (function, types) = (&*editor.function, &editor.decls.types);
    let mut pointers: Vec<Option<Pointer>> = vec![None; function.value_count()];
    let mut qualifies = vec![true; slots.len()];
    let mut slot_count = 0..;
    for &block in editor.cfg.reverse_postorder() {
        for &inst in &function[block].insts {
            let op = function[inst];
            let mut escape = |value: Value| {
                if let Some(pointer) = pointers[value.index()] {
                    qualifies[pointer.slot as usize] = false;
                }
            };
            let base = match op {
                Op::Slot(ty) => {
                    let pointer = |slot| Pointer { slot, part: Part::whole(ty) };
                    pointers[inst.index()] = slot_count.next().map(pointer);
                    continue;
                }
                Op::Store(base, value) => {
                    escape(value);
                    base
                }
                Op::Load(base) | Op::Copy(base) | Op::Field(_, base, _) | Op::Index(_, base, _) => {
                    base
                }
                _ => {
                    function.each_operand(inst, escape);
                    continue;
                }
            };
            let Some(Pointer { slot, part }) = pointers[base.index()] else { continue };
            let accessed = |value| part.starts_with(types, function.ty(value)).then_some(part);
            let reached = match op {
                Op::Load(_) => accessed(inst),
                Op::Store(_, value) => accessed(value),
                Op::Field(ty, _, field) => part.field(types, ty, field),
                Op::Index(ty, _, index) => constant(function, index)
                    .and_then(|bits| part.element(types, ty, function.ty(index).signed(bits))),
                _ => Some(part),
            };
            qualifies[slot as usize] &= reached.is_some();
            if !matches!(op, Op::Load(_) | Op::Store(..)) {
                pointers[inst.index()] = reached.map(|part| Pointer { slot, part });
            }
        }
        function.each_terminator_use(block, |value| {
            if let Some(pointer) = pointers[value.index()] {
                qualifies[pointer.slot as usize] = false;
            }
        });
    }
    (pointers, qualifies)
}

/// Removes the slots, their pointers and their stores, and serves loads within each block.
fn rewrite_blocks(
    editor: &mut Editor,
    slots: &[Value],
    pointer: impl Fn(Value) -> Option<Pointer>,
) -> (Vec<Variable>, Vec<Access>) {
    let function = &mut *editor.function;
    let mut numbers = FxHashMap::with_capacity_and_hasher(slots.len(), Default::default());
    let mut variables: Vec<Variable> = Vec::with_capacity(slots.len());
    let mut accesses: Vec<Access> = Vec::new();
    for &block in editor.cfg.reverse_postorder() {
        let mut insts = std::mem::take(&mut function[block].insts);
        insts.retain(|&inst| {
            let (address, value, is_load) = match function[inst] {
                Op::Load(address) => (address, inst, true),
                Op::Store(address, value) => (address, source(function, value), false),
                _ => return pointer(inst).is_none(),
            };
            let Some(Pointer { slot, part }) = pointer(address) else { return true };
            let number = *numbers.entry((slot, part.offset)).or_insert_with(|| {
                let (slot, ty) = (slots[slot as usize], function.ty(value));
                variables.push(Variable { slot, ty, current: None, last_store: None });
                variables.len() - 1
            });
            let variable = &mut variables[number];
            let access = Access { variable: number, is_load, block, value };
            match (variable.current, variable.last_store) {
                (Some((at, current)), _) if is_load && at == block => {
                    function[inst] = Op::Copy(current);
                    return true;
                }
                (_, Some(last)) if !is_load && accesses[last].block == block => {
                    accesses[last] = access;
                }
                _ => {
                    variable.last_store = (!is_load).then_some(accesses.len());
                    accesses.push(access);
                }
            }
            variable.current = Some((block, value));
            is_load
        });
        function[block].insts = insts;
    }
    (variables, accesses)
}

/// What one block does to the variable in hand.
#[derive(Clone, Copy, Default)]
struct Site {
    is_join: bool,
    param: Option<Value>,
    stored: Option<Value>,
    /// The nearest strict dominator that is a site too.
    above: Option<Block>,
}

/// Connects loads to the stores of other blocks, one variable at a time.
struct Joiner<'a> {
    function: &'a mut Function,
    cfg: &'a Cfg,
    dominators: &'a Dominators,
    frontiers: Option<Frontiers>,
    /// Each block's subtree, as a range of the dominator tree's preorder.
    subtrees: SecondaryMap<Block, (u32, u32)>,
    sites: Vec<Site>,
    /// The blocks that store or join.
    blocks: Vec<Block>,
    /// From each of these preorder positions on, the nearest dominating site.
    nearest: Vec<(u32, Option<Block>)>,
    /// Joins with a parameter that their edges do not fill yet.
    unfilled: Vec<Block>,
    /// What a variable holds before any store, by type.
    zeroes: Vec<Value>,
}

impl<'a> Joiner<'a> {
    fn new(
        function: &'a mut Function,
        cfg: &'a Cfg,
        dominators: &'a Dominators,
        variables: usize,
    ) -> Joiner<'a> {
        let mut subtrees = SecondaryMap::<Block, (u32, u32)>::with_capacity(function.blocks.len());
        for (position, &block) in dominators.preorder().iter().enumerate().rev() {
            let end = subtrees[block].1.max(position as u32 + 1);
            subtrees[block] = (position as u32, end);
            if let Some(parent) = dominators.parent(block) {
                subtrees[parent].1 = subtrees[parent].1.max(end);
            }
        }
        Joiner {
            frontiers: Frontiers::new(
                cfg,
                dominators,
                function.blocks.len() * (WIDEST_FRONTIERS + variables),
            ),
            sites: vec![Site::default(); function.blocks.len()],
            function,
            cfg,
            dominators,
            subtrees,
            blocks: Vec::new(),
            nearest: Vec::new(),
            unfilled: Vec::new(),
            zeroes: Vec::new(),
        }
    }

    fn connect(&mut self, variable: &Variable, stores: &[Access], loads: &[Access]) {
        self.find_sites(stores, loads);
        self.order_sites();
        for load in loads {
            let value = self.value_at(variable, load.block, false);
            self.function[load.value] = Op::Copy(source(self.function, value));
        }
        // Each join gets one parameter, so its arguments line up whatever the order.
        while let Some(join) = self.unfilled.pop() {
            for from in self.cfg.predecessors(join) {
                let value = self.value_at(variable, from.block, true);
                let edges = self.function[from.block].terminator.edges_mut();
                edges[from.edge as usize].args.push(value);
            }
        }
        self.blocks.drain(..).for_each(|block| self.sites[block.index()] = Site::default());
    }

    fn find_sites(&mut self, stores: &[Access], loads: &[Access]) {
        for store in stores {
            self.sites[store.block.index()].stored = Some(store.value);
            self.blocks.push(store.block);
        }
        // Below a store that comes before every load, joins elsewhere cannot matter.
        let below = |top: Block, block| top != block && self.dominators.dominates(top, block);
        let first = stores.first().map(|store| store.block);
        let top = first.filter(|&top| loads.iter().all(|load| below(top, load.block)));
        let mut note = |join: Block, blocks: &mut Vec<Block>| {
            let site = &mut self.sites[join.index()];
            if top.is_none_or(|top| below(top, join))
                && !std::mem::replace(&mut site.is_join, true)
                && site.stored.is_none()
            {
                blocks.push(join);
            }
        };
        let Some(frontiers) = &self.frontiers else {
            let joins =
                self.function.blocks.keys().filter(|&it| self.cfg.predecessors(it).len() > 1);
            return joins.for_each(|join| note(join, &mut self.blocks));
        };
        let mut next = 0;
        while let Some(&block) = self.blocks.get(next) {
            next += 1;
            frontiers.of(block).iter().for_each(|&join| note(join, &mut self.blocks));
        }
    }

    /// Fills in `nearest`, and each site's `above`.
    fn order_sites(&mut self) {
        self.blocks.sort_unstable_by_key(|&block| self.subtrees[block].0);
        self.nearest.clear();
        self.nearest.push((0, None));
        let mut open: Option<Block> = None;
        for next in self.blocks.iter().copied().map(Some).chain([None]) {
            let start = next.map_or(u32::MAX, |block| self.subtrees[block].0);
            while let Some(closed) = open.filter(|&block| self.subtrees[block].1 <= start) {
                open = self.sites[closed.index()].above;
                self.nearest.push((self.subtrees[closed].1, open));
            }
            if let Some(block) = next {
                self.sites[block.index()].above = open.replace(block);
                self.nearest.push((start, open));
            }
        }
    }

    /// The variable's value at the start or the end of `block`.
    fn value_at(&mut self, variable: &Variable, block: Block, at_end: bool) -> Value {
        let position = self.subtrees[block].0;
        let entry = self.nearest.partition_point(|&(start, _)| start <= position) - 1;
        let mut nearest = self.nearest[entry].1;
        while let Some(at) = nearest {
            match self.sites[at.index()] {
                Site { stored: Some(value), .. } if at_end || at != block => return value,
                Site { param: Some(param), .. } => return param,
                Site { is_join: true, .. } => return self.add_param(variable, at),
                Site { above, .. } => nearest = above,
            }
        }
        let mut zeroes = self.zeroes.iter().copied();
        zeroes.find(|&zero| self.function.ty(zero) == variable.ty).unwrap_or_else(|| {
            let zero = self.function.create(Op::Const(0), &[variable.ty]);
            self.zeroes.push(zero);
            zero
        })
    }

    fn add_param(&mut self, variable: &Variable, join: Block) -> Value {
        let param = self.function.add_param(join, variable.ty);
        if let Some(name) = self.function.value_name(variable.slot).map(str::to_owned) {
            self.function.set_value_name(param, &name);
        }
        self.sites[join.index()].param = Some(param);
        self.unfilled.push(join);
        param
    }
}
