//! A program being edited. Edits leave indices as they are, so any set of them can be made together;
//! [`Draft::settle`] then does the removing.

use esper_gen::Program;
use esper_ir::entity::EntityRef;
use esper_ir::{
    Block, CallRef, Callee, DeclKind, Function, Op, Signature, Symbol, Terminator, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// One step toward a smaller program. It need not leave a valid one.
pub(crate) type Edit = Box<dyn Fn(&mut Draft)>;

pub(crate) fn edit(change: impl Fn(&mut Draft) + 'static) -> Edit {
    Box::new(change)
}

#[derive(Default)]
pub(crate) struct Draft {
    pub program: Program,
    pub dropped_symbols: FxHashSet<Symbol>,
    pub drops_type_names: bool,
    pending: BTreeMap<Symbol, Pending>,
}

#[derive(Default)]
struct Pending {
    replaced: FxHashMap<Value, Value>,
    /// Instructions and block parameters.
    removed: FxHashSet<Value>,
    /// New instructions, by the parameter or result that they follow.
    after: FxHashMap<Value, Vec<Value>>,
    at_start: Vec<Value>,
    cleared_blocks: FxHashSet<Block>,
}

impl Draft {
    pub fn new(program: Program) -> Draft {
        Draft { program, ..Draft::default() }
    }

    pub fn body(&mut self, function: Symbol) -> &mut Function {
        self.program.unit.body_mut(function).expect("edits name functions with bodies")
    }

    fn pending(&mut self, function: Symbol) -> &mut Pending {
        self.pending.entry(function).or_default()
    }

    /// Makes the users of `value` use `by`.
    pub fn replace(&mut self, function: Symbol, value: Value, by: Value) {
        self.pending(function).replaced.insert(value, by);
    }

    pub fn remove(&mut self, function: Symbol, value: Value) {
        self.pending(function).removed.insert(value);
    }

    pub fn insert_after(&mut self, function: Symbol, value: Value, inst: Value) {
        self.pending(function).after.entry(value).or_default().push(inst);
    }

    /// A constant that the whole function can use.
    pub fn constant(&mut self, function: Symbol, ty: esper_ir::Type, bits: u64) -> Value {
        let constant = self.body(function).create(Op::Const(bits), &[ty]);
        self.pending(function).at_start.push(constant);
        constant
    }

    /// Makes `value` a constant. A call that gives it stays.
    pub fn set_constant(&mut self, function: Symbol, value: Value, bits: u64) {
        let body = self.body(function);
        if matches!(body[value], Op::Param | Op::Extra(_) | Op::Call(_) | Op::Overflow(..)) {
            let ty = body.ty(value);
            let constant = self.constant(function, ty, bits);
            self.replace(function, value, constant);
        } else {
            body[value] = Op::Const(bits);
        }
    }

    /// Empties a block, and drops it if no edge leads to it.
    pub fn clear_block(&mut self, function: Symbol, block: Block) {
        let data = &mut self.body(function)[block];
        data.insts.clear();
        data.terminator = Terminator::Unreachable;
        self.pending(function).cleared_blocks.insert(block);
    }

    pub fn drop_symbol(&mut self, symbol: Symbol) {
        self.program.unit.bodies[symbol] = None;
        self.dropped_symbols.insert(symbol);
    }

    /// A `ret` of zeroes.
    pub fn return_zeroes(&mut self, function: Symbol) -> Terminator {
        let types = self.program.unit.decls.signature(function).results.clone();
        Terminator::Return(types.into_iter().map(|ty| self.constant(function, ty, 0)).collect())
    }

    pub fn change_signature(&mut self, function: Symbol, change: impl FnOnce(&mut Signature)) {
        let decls = &mut self.program.unit.decls;
        let mut signature = decls.signature(function).clone();
        change(&mut signature);
        decls[function].kind = DeclKind::Function(decls.intern_signature(signature));
    }

    /// Each direct `call` and `invoke` of `callee`, with the function that it is in.
    pub fn calls_of(&self, callee: Symbol) -> Vec<(Symbol, CallRef)> {
        let calls = self.program.unit.functions().flat_map(|(caller, body)| {
            let calls = body.calls.iter().filter(|(_, call)| call.callee == Callee::Direct(callee));
            calls.map(move |(call, _)| (caller, call))
        });
        calls.collect()
    }

    /// Carries out the replacements, insertions and removals so far.
    pub fn settle(&mut self) {
        for (function, pending) in std::mem::take(&mut self.pending) {
            if let Some(body) = self.program.unit.body_mut(function) {
                pending.remove_arguments(body);
                pending.arrange(body);
                pending.replace_uses(body);
                pending.drop_blocks(body);
            }
        }
    }
}

impl Pending {
    fn remove_arguments(&self, body: &mut Function) {
        for block in body.blocks.keys() {
            let mut terminator = std::mem::take(&mut body[block].terminator);
            for edge in terminator.edges_mut() {
                let params = &body[edge.block].params;
                let mut filled = params.iter().skip(params.len().saturating_sub(edge.args.len()));
                edge.args
                    .retain(|_| filled.next().is_none_or(|param| !self.removed.contains(param)));
            }
            body[block].terminator = terminator;
        }
    }

    fn arrange(&self, body: &mut Function) {
        let following = |value: Value| self.after.get(&value).into_iter().flatten().copied();
        for block in body.blocks.keys() {
            let mut insts = if block == Block::ENTRY { self.at_start.clone() } else { Vec::new() };
            insts.extend(body[block].params.iter().copied().flat_map(following));
            for &inst in &body[block].insts {
                insts.extend(Some(inst).filter(|inst| !self.removed.contains(inst)));
                insts.extend(body.results(inst).flat_map(following));
            }
            body[block].insts = insts;
            body[block].params.retain(|param| !self.removed.contains(param));
        }
    }

    fn replace_uses(&self, body: &mut Function) {
        // Replacements may form a ring, which is then left wherever the count runs out.
        let chain = |value| std::iter::successors(Some(value), |v| self.replaced.get(v).copied());
        if !self.replaced.is_empty() {
            body.map_uses(|value| {
                chain(value).take(self.replaced.len() + 1).last().unwrap_or(value)
            });
        }
    }

    fn drop_blocks(&self, body: &mut Function) {
        if self.cleared_blocks.is_empty() {
            return;
        }
        let mut stays: Vec<bool> =
            body.blocks.keys().map(|b| !self.cleared_blocks.contains(&b)).collect();
        for edge in body.blocks.values().flat_map(|block| block.terminator.edges()) {
            stays[edge.block.index()] = true;
        }
        body.reorder_blocks(
            &body.blocks.keys().filter(|block| stays[block.index()]).collect::<Vec<_>>(),
        );
    }
}
