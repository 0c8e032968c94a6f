//! Copies a program without what edits have left behind: dropped symbols, unused types and
//! signatures, and values that are in no block.

use crate::draft::Draft;
use esper_gen::{Program, Run};
use esper_ir::entity::{EntityRef, SecondaryMap};
use esper_ir::{
    Block, Callee, DeclKind, Decls, Function, Op, Symbol, Terminator, Type, TypeRef, Unit, Value,
};

/// `None` if something that is gone is still used.
pub(crate) fn compact(draft: &Draft) -> Option<Program> {
    let old = &draft.program.unit;
    let mut unit = Unit::new(&old.name);
    if old.decls.types.pointer_size() == 4 {
        unit.layout_for(esper_ir::Target::Wasm32);
    }
    unit.decls.sources = old.decls.sources.clone();
    let kept = || old.decls.symbols().iter().filter(|(s, _)| !draft.dropped_symbols.contains(s));
    let mut copier = Copier {
        old: &old.decls,
        new: &mut unit.decls,
        symbols: SecondaryMap::new(),
        types: SecondaryMap::new(),
        drops_type_names: draft.drops_type_names,
        is_whole: true,
    };
    for (number, (symbol, _)) in kept().enumerate() {
        copier.symbols[symbol] = Some(Symbol::new(number));
    }
    for (symbol, decl) in kept() {
        let mut kind = decl.kind.clone();
        match &mut kind {
            DeclKind::Function(sig) => *sig = copier.new.intern_signature(old.decls[*sig].clone()),
            DeclKind::Global(global) => {
                global.ty = copier.ty(global.ty);
                global.init.map_symbols(&mut |symbol| copier.symbol(symbol));
            }
        }
        let copy = copier.new.declare(decl.name(), decl.linkage, kind).ok()?;
        copier.new[copy].loc = decl.loc;
        if let Some(body) = old.body(symbol) {
            let mut function = Function::default();
            copy_blocks(body, &mut function)?;
            copier.redirect(&mut function);
            unit.bodies[copy] = Some(Box::new(function));
        }
    }
    let copy_run = |run: &Run| Run { entry: copier.symbol(run.entry), args: run.args.clone() };
    let runs = draft.program.runs.iter().map(copy_run).collect();
    copier.is_whole.then_some(Program { unit, runs })
}

/// Appends the blocks of `from` to `to`, and returns the first. `None` if a value has no definition.
pub(crate) fn copy_blocks(from: &Function, to: &mut Function) -> Option<Block> {
    let first = to.blocks.len();
    let mut values = SecondaryMap::<Value, Option<Value>>::with_capacity(from.value_count());
    let mut define = |to: &mut Function, old: Value, new: Value| {
        values[old] = Some(new);
        from.value_name(old).into_iter().for_each(|name| to.set_value_name(new, name));
    };
    let mut types: Vec<Type> = Vec::new();
    for (old_block, data) in &from.blocks {
        let block = to.add_block(&[]);
        from.block_name(old_block).into_iter().for_each(|name| to.set_block_name(block, name));
        for &param in &data.params {
            let new = to.add_param(block, from.ty(param));
            define(to, param, new);
        }
        for &inst in &data.insts {
            let op = match from[inst] {
                Op::Call(call) => Op::Call(to.calls.push(from[call].clone())),
                op => op,
            };
            types.clear();
            types.extend(from.results(inst).map(|result| from.ty(result)));
            let new = to.append(block, op, &types);
            to.set_loc(new, from.loc(inst));
            from.results(inst).zip(to.results(new)).for_each(|(old, new)| define(to, old, new));
        }
        let mut terminator = data.terminator.clone();
        if let Terminator::Invoke(call, _) = &mut terminator {
            *call = to.calls.push(from[*call].clone());
        }
        for edge in terminator.edges_mut() {
            edge.block = Block::new(first + edge.block.index());
        }
        (to[block].terminator, to[block].terminator_loc) = (terminator, data.terminator_loc);
    }
    let mut is_whole = true;
    let mut map = |value: Value| {
        is_whole &= values[value].is_some();
        values[value].unwrap_or(value)
    };
    for block in to.blocks.keys().skip(first) {
        for position in 0..to[block].insts.len() {
            to.map_operands(to[block].insts[position], &mut map);
        }
        to.map_terminator_uses(block, &mut map);
    }
    is_whole.then_some(Block::new(first))
}

struct Copier<'a> {
    old: &'a Decls,
    new: &'a mut Decls,
    symbols: SecondaryMap<Symbol, Option<Symbol>>,
    types: SecondaryMap<TypeRef, Option<TypeRef>>,
    drops_type_names: bool,
    is_whole: bool,
}

impl Copier<'_> {
    fn symbol(&mut self, symbol: Symbol) -> Symbol {
        self.is_whole &= self.symbols[symbol].is_some();
        self.symbols[symbol].unwrap_or(symbol)
    }

    fn ty(&mut self, ty: TypeRef) -> TypeRef {
        if let Some(copy) = self.types[ty] {
            return copy;
        }
        let old = &self.old.types;
        let def = old[ty].map_parts(|part| self.ty(part));
        let copy = match old.name(ty).filter(|_| !self.drops_type_names) {
            Some(name) => self.new.types.define(name, def),
            None => self.new.types.intern(def),
        };
        *self.types[ty].insert(copy.expect("the original is a valid type"))
    }

    /// Points a copied body at the new declarations.
    fn redirect(&mut self, function: &mut Function) {
        for value in (0..function.value_count()).map(Value::new) {
            match &mut function[value] {
                Op::Addr(symbol) => *symbol = self.symbol(*symbol),
                Op::SizeOf(ty) | Op::Slot(ty) | Op::Field(ty, ..) | Op::Index(ty, ..) => {
                    *ty = self.ty(*ty);
                }
                _ => {}
            }
        }
        for call in function.calls.values_mut() {
            match &mut call.callee {
                Callee::Direct(symbol) => *symbol = self.symbol(*symbol),
                Callee::Indirect(sig, _) => {
                    *sig = self.new.intern_signature(self.old[*sig].clone())
                }
            }
        }
    }
}
