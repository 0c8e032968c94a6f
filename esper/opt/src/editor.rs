//! A function that passes are working on, and the edits that several of them make.

use crate::{Trace, cf_opt};
use esper_ir::entity::EntityRef;
use esper_ir::{Block, Cfg, Decls, Dominators, Edge, Function, Op, Terminator, Type, Value};
use std::cell::OnceCell;
use std::rc::Rc;

/// One function, open for a pass to change.
///
/// Between passes, the entry reaches every block and `cfg` is up to date. So a pass never meets the
/// cyclic definitions that unreachable code may hold.
pub struct Editor<'a> {
    pub decls: &'a Decls,
    pub function: &'a mut Function,
    /// To be asked before each change.
    pub trace: &'a mut Trace,
    /// A pass that changes where edges lead calls [`update_cfg`](Self::update_cfg).
    pub cfg: Cfg,
    dominators: OnceCell<Rc<Dominators>>,
    /// The new instructions of the block that [`rewrite_each`](Self::rewrite_each) is in.
    rewritten: Vec<Value>,
    /// What was last inserted before the instruction that is being rewritten.
    inserted: Option<Value>,
}

impl<'a> Editor<'a> {
    /// Opens a verified function, and removes its unreachable blocks; `None` if there is no fuel
    /// for that.
    pub fn new(decls: &'a Decls, function: &'a mut Function, trace: &'a mut Trace) -> Option<Self> {
        let cfg = Cfg::new(function);
        let mut editor = Editor {
            decls,
            function,
            trace,
            cfg,
            dominators: OnceCell::new(),
            rewritten: Vec::new(),
            inserted: None,
        };
        if editor.cfg.reverse_postorder().len() < editor.function.blocks.len() {
            let pass = editor.trace.pass();
            editor.trace.start("cf_opt");
            let is_allowed = editor.trace.allows(cf_opt::DEAD_BLOCKS);
            editor.trace.start(pass);
            is_allowed.then(|| editor.update_cfg())?;
        }
        Some(editor)
    }

    /// The dominator tree, which passes share until the graph changes.
    pub fn dominators(&self) -> Rc<Dominators> {
        self.dominators.get_or_init(|| Rc::new(Dominators::new(&self.cfg))).clone()
    }

    /// To be called after changing where edges lead. It may renumber the blocks.
    pub fn update_cfg(&mut self) {
        self.dominators.take();
        let Reach { blocks, entries } = Reach::new(self.function);
        if blocks.len() < entries.len() {
            let is_kept = |block: &Block| *block == Block::ENTRY || entries[block.index()] > 0;
            let kept: Vec<Block> = self.function.blocks.keys().filter(is_kept).collect();
            self.function.reorder_blocks(&kept);
        }
        self.cfg = Cfg::new(self.function);
    }

    /// Calls `rewrite` on each instruction, definitions before uses. It may [`insert`](Self::insert).
    pub fn rewrite_each(&mut self, mut rewrite: impl FnMut(&mut Self, Value)) {
        for position in 0..self.function.blocks.len() {
            let block = self.cfg.reverse_postorder()[position];
            let mut insts = std::mem::take(&mut self.function[block].insts);
            for &inst in &insts {
                self.inserted = None;
                rewrite(self, inst);
                self.rewritten.push(inst);
            }
            if self.rewritten.len() != insts.len() {
                insts.clone_from(&self.rewritten);
            }
            self.rewritten.clear();
            self.function[block].insts = insts;
        }
    }

    /// Adds an instruction before `inst`, which is being rewritten, and gives it the same place.
    pub fn insert(&mut self, inst: Value, op: Op, ty: Type) -> Value {
        let value = self.function.create(op, &[ty]);
        self.function.set_loc(value, self.function.loc(inst));
        self.rewritten.push(value);
        self.inserted = Some(value);
        value
    }

    /// Gives `inst`, which is being rewritten, a new operation. A copy of the instruction that was
    /// just inserted takes that one's place instead.
    pub fn redefine(&mut self, inst: Value, op: Op) {
        self.function[inst] = match op {
            Op::Copy(value) if self.inserted.take() == Some(value) => {
                self.rewritten.pop();
                self.function[value]
            }
            op => op,
        };
    }

    /// Takes away each block parameter that the pass has given another [`Op`], and the arguments
    /// for it. Unless that is `Nop`, it becomes an instruction at the start of its block.
    pub fn remove_redefined_params(&mut self) {
        let function = &mut *self.function;
        for block in function.blocks.keys() {
            if function[block].params.iter().all(|&param| function[param] == Op::Param) {
                continue;
            }
            let mut params = std::mem::take(&mut function[block].params);
            let stays: Vec<bool> = params.iter().map(|&p| function[p] == Op::Param).collect();
            for from in self.cfg.predecessors(block) {
                let args =
                    &mut function[from.block].terminator.edges_mut()[from.edge as usize].args;
                let mut stays = stays[stays.len() - args.len()..].iter();
                args.retain(|_| stays.next() == Some(&true));
            }
            let is_inst = |&param: &Value| !matches!(function[param], Op::Param | Op::Nop);
            let insts: Vec<Value> = params.iter().copied().filter(is_inst).collect();
            params.retain(|param| function[*param] == Op::Param);
            function[block].insts.splice(..0, insts);
            function[block].params = params;
        }
    }

    /// What each incoming edge gives parameter `index` of `block`; `None` where an `invoke` does.
    pub fn arguments(&self, block: Block, index: usize) -> impl Iterator<Item = Option<Value>> {
        let from_end = self.function[block].params.len() - index;
        self.cfg.predecessors(block).iter().map(move |from| {
            let args = &self.function[from.block].terminator.edges()[from.edge as usize].args;
            args.len().checked_sub(from_end).map(|index| args[index])
        })
    }
}

/// What the entry reaches, which is much quicker to find than a [`Cfg`].
pub(crate) struct Reach {
    /// Each after a block that leads to it.
    pub blocks: Vec<Block>,
    /// For each block, how many edges of those lead to it.
    pub entries: Vec<u32>,
}

impl Reach {
    pub fn new(function: &Function) -> Reach {
        let mut entries = vec![0; function.blocks.len()];
        let mut blocks = Vec::with_capacity(entries.len());
        blocks.push(Block::ENTRY);
        let mut next = 0;
        while let Some(&block) = blocks.get(next) {
            next += 1;
            for edge in function[block].terminator.edges() {
                entries[edge.block.index()] += 1;
                if entries[edge.block.index()] == 1 {
                    blocks.push(edge.block);
                }
            }
        }
        Reach { blocks, entries }
    }
}

/// What `value` is a copy of. Longer chains are left to `copy_prop`, which takes them in one sweep.
#[inline]
pub fn source(function: &Function, mut value: Value) -> Value {
    for _ in 0..8 {
        let Op::Copy(original) = function[value] else { break };
        value = original;
    }
    value
}

/// The bits of `value`, if it is a constant or a copy of one.
#[inline]
pub fn constant(function: &Function, value: Value) -> Option<u64> {
    function.constant(source(function, value))
}

/// The value that a branch or switch chooses by.
pub(crate) fn selector(terminator: &Terminator) -> Option<Value> {
    match *terminator {
        Terminator::Branch(value, _) | Terminator::Switch { value, .. } => Some(value),
        _ => None,
    }
}

/// The edge that a branch or switch takes if its selector has these bits.
pub(crate) fn chosen_edge(terminator: &Terminator, bits: u64) -> &Edge {
    &terminator.edges()[match terminator {
        Terminator::Switch { cases, .. } => {
            cases.iter().position(|&case| case == bits).map_or(0, |case| case + 1)
        }
        _ => usize::from(bits == 0),
    }]
}
