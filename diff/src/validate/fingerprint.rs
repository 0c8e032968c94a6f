//! Tells whether a pass changed a unit, or only the way in which it is written.
//!
//! Places, the names of values, blocks, types and private symbols, the spelling of constants, and the
//! order of declarations, blocks and cases make no difference.

use esper::ir::entity::{EntityRef, SecondaryMap};
use esper::ir::{
    Block, Callee, DeclKind, Function, Linkage, Op, Symbol, Terminator, TypeDef, TypeRef, Unit,
    Value,
};
use rustc_hash::{FxBuildHasher, FxHasher};
use std::hash::{BuildHasher, Hash, Hasher};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Fingerprint {
    /// Of everything but the blocks that nothing reaches.
    pub live: u64,
    unreachable: u64,
    /// In the blocks that are reached.
    pub instructions: u64,
}

/// Numbers things from 1, as they are first mentioned.
struct Numbering<K: EntityRef> {
    numbers: SecondaryMap<K, usize>,
    order: Vec<K>,
}

impl<K: EntityRef> Numbering<K> {
    fn new() -> Self {
        Numbering { numbers: SecondaryMap::new(), order: Vec::new() }
    }

    fn of(&mut self, key: K) -> usize {
        if self.numbers[key] == 0 {
            self.order.push(key);
            self.numbers[key] = self.order.len();
        }
        self.numbers[key]
    }
}

struct Walk<'a> {
    unit: &'a Unit,
    types: SecondaryMap<TypeRef, u64>,
    symbols: Numbering<Symbol>,
    /// Private symbols that no other linkage leads to have no order, and so get no numbers.
    is_numbering: bool,
    hasher: FxHasher,
    result: Fingerprint,
}

impl Fingerprint {
    /// The unit must verify.
    pub fn of(unit: &Unit) -> Fingerprint {
        let mut types = SecondaryMap::new();
        for (ty, def) in unit.decls.types.iter() {
            let part = |&part: &TypeRef| types[part];
            let parts: Vec<u64> = def.parts().iter().map(part).collect();
            types[ty] = match *def {
                TypeDef::Scalar(scalar) => FxBuildHasher.hash_one(("scalar", scalar)),
                TypeDef::Struct(_) => FxBuildHasher.hash_one(("struct", parts)),
                TypeDef::Array(_, length) => FxBuildHasher.hash_one(("array", parts, length)),
            };
        }
        let (symbols, hasher, result) = (Numbering::new(), FxHasher::default(), Self::default());
        let mut walk = Walk { unit, types, symbols, is_numbering: true, hasher, result };

        let decls = unit.decls.symbols();
        let mut public: Vec<_> =
            decls.keys().filter(|&symbol| decls[symbol].linkage != Linkage::Private).collect();
        public.sort_by_key(|&symbol| decls[symbol].name());
        for symbol in public {
            walk.mention(symbol);
            walk.add(decls[symbol].name());
        }
        let mut done = 0;
        while let Some(&symbol) = walk.symbols.order.get(done) {
            walk.declaration(symbol);
            done += 1;
        }
        let mut live = walk.hasher.finish();
        walk.is_numbering = false;
        for symbol in decls.keys() {
            if walk.symbols.numbers[symbol] == 0 {
                walk.hasher = FxHasher::default();
                walk.declaration(symbol);
                live = live.wrapping_add(walk.hasher.finish());
            }
        }
        Fingerprint { live, ..walk.result }
    }
}

impl Walk<'_> {
    fn add(&mut self, item: impl Hash) {
        item.hash(&mut self.hasher);
    }

    fn mention(&mut self, symbol: Symbol) {
        let number =
            if self.is_numbering { self.symbols.of(symbol) } else { self.symbols.numbers[symbol] };
        self.add(number);
    }

    fn declaration(&mut self, symbol: Symbol) {
        let (unit, decl) = (self.unit, &self.unit.decls[symbol]);
        self.add((decl.is_function(), decl.linkage));
        match &decl.kind {
            DeclKind::Function(signature) => self.add(&unit.decls[*signature]),
            DeclKind::Global(global) => {
                let image = global.image(&unit.decls.types);
                self.add((self.types[global.ty], global.is_const, image.bytes));
                for pointer in image.pointers {
                    self.mention(pointer.symbol);
                    self.add((pointer.offset, pointer.addend));
                }
            }
        }
        if let Some(function) = unit.body(symbol) {
            self.body(function);
        }
    }

    fn body(&mut self, function: &Function) {
        let (mut blocks, mut values) = (Numbering::new(), Numbering::new());
        blocks.of(Block::ENTRY);
        let mut done = 0;
        while let Some(&block) = blocks.order.get(done) {
            done += 1;
            let data = &function[block];
            self.result.instructions += data.insts.len() as u64 + 1;
            data.params.iter().for_each(|&param| self.add((values.of(param), function.ty(param))));
            data.insts.iter().for_each(|&inst| self.instruction(function, inst, &mut values));

            self.add(data.terminator.name());
            function.each_terminator_operand(block, |operand| self.add(values.of(operand)));
            let mut edges: Vec<_> = data.terminator.edges().iter().map(|e| (None, e)).collect();
            match &data.terminator {
                Terminator::Invoke(call, _) => self.callee(function[*call].callee),
                Terminator::Switch { cases, .. } => {
                    edges[1..].iter_mut().zip(cases).for_each(|(edge, &case)| edge.0 = Some(case));
                    edges.sort_by_key(|edge| edge.0);
                }
                _ => {}
            }
            for (case, edge) in edges {
                self.add((case, blocks.of(edge.block)));
                edge.args.iter().for_each(|&arg| self.add(values.of(arg)));
            }
        }
        for (_, data) in function.blocks.iter().filter(|&(block, _)| blocks.numbers[block] == 0) {
            let names: Vec<_> = data.insts.iter().map(|&inst| function.op_name(inst)).collect();
            let hash = FxBuildHasher.hash_one((names, data.terminator.name()));
            self.result.unreachable = self.result.unreachable.wrapping_add(hash);
        }
    }

    fn instruction(&mut self, function: &Function, inst: Value, values: &mut Numbering<Value>) {
        self.add(function.op_name(inst));
        function
            .results(inst)
            .for_each(|result| self.add((values.of(result), function.ty(result))));
        function.each_operand(inst, |operand| self.add(values.of(operand)));
        match function[inst] {
            Op::Const(bits) => self.add(bits),
            Op::Addr(symbol) => self.mention(symbol),
            Op::SizeOf(ty) | Op::Slot(ty) | Op::Index(ty, ..) => self.add(self.types[ty]),
            Op::Field(ty, _, field) => self.add((self.types[ty], field)),
            Op::Call(call) => self.callee(function[call].callee),
            _ => {}
        }
    }

    fn callee(&mut self, callee: Callee) {
        match callee {
            Callee::Direct(symbol) => self.mention(symbol),
            Callee::Indirect(signature, _) => self.add(&self.unit.decls[signature]),
        }
    }
}
