//! The part of a unit that is emitted, and the names that a linker knows it by.

use crate::body::Body;
use crate::runtime::Service;
use esper_ir::entity::EntityRef;
use esper_ir::{
    Arch, Call, Callee, CodegenOptions, CompareOp, Decl, Decls, Linkage, Op, Symbol, Target,
    Terminator, Unit, abi,
};
use std::borrow::Cow;

/// What compilers call by themselves, besides names that start with `_`.
const MEMORY_FUNCTIONS: [&str; 6] = ["memmove", "memcpy", "memset", "memcmp", "bcmp", "bzero"];

pub struct Program<'a> {
    pub unit: &'a Unit,
    pub decls: &'a Decls,
    pub options: &'a CodegenOptions,
    is_kept: Vec<bool>,
    is_addressed: Vec<bool>,
    refers_to_itself: Vec<bool>,
    bodies: Vec<Option<Body<'a>>>,
}

impl<'a> Program<'a> {
    /// A program with nothing in it yet.
    pub fn empty(unit: &'a Unit, options: &'a CodegenOptions) -> Program<'a> {
        let count = unit.decls.symbols().len();
        Program {
            unit,
            decls: &unit.decls,
            options,
            is_kept: vec![false; count],
            is_addressed: vec![false; count],
            refers_to_itself: vec![false; count],
            bodies: (0..count).map(|_| None).collect(),
        }
    }

    /// All that the unit's exported and weak symbols reach.
    pub fn of_exports(unit: &'a Unit, options: &'a CodegenOptions) -> Program<'a> {
        let mut program = Program::empty(unit, options);
        let symbols = unit.decls.symbols().iter();
        program.keep(symbols.filter(|(_, decl)| is_visible(decl)).map(|(symbol, _)| symbol));
        program
    }

    /// Adds `roots` and all that they reach.
    pub fn keep(&mut self, roots: impl IntoIterator<Item = Symbol>) {
        let mut pending: Vec<Symbol> = roots.into_iter().collect();
        while let Some(symbol) = pending.pop() {
            if std::mem::replace(&mut self.is_kept[symbol.index()], true) {
                continue;
            }
            let first_reached = pending.len();
            let mut address = |symbol: Symbol| {
                self.is_addressed[symbol.index()] = true;
                pending.push(symbol);
            };
            if let Some(global) = self.decls[symbol].global() {
                global.init.each_symbol(&mut address);
            }
            let Some(function) = self.unit.body(symbol) else { continue };
            let body = Body::new(function, &self.decls.types);
            for inst in body.blocks().flat_map(|block| body.needed(block)) {
                if let Op::Addr(addressed) = function[inst] {
                    address(addressed);
                }
            }
            pending.extend(calls(&body).filter_map(|(call, _)| match call.callee {
                Callee::Direct(callee) => Some(callee),
                Callee::Indirect(..) => None,
            }));
            self.refers_to_itself[symbol.index()] = pending[first_reached..].contains(&symbol);
            self.bodies[symbol.index()] = Some(body);
        }
    }

    /// The kept symbols, in order of declaration.
    pub fn symbols(&self) -> impl Iterator<Item = (Symbol, &'a Decl)> {
        self.decls.symbols().iter().filter(|(symbol, _)| self.is_kept[symbol.index()])
    }

    /// The kept functions that have a body, in order of declaration.
    pub fn bodies(&self) -> impl Iterator<Item = (Symbol, &Body<'a>)> {
        let numbered = self.bodies.iter().enumerate();
        numbered.filter_map(|(index, body)| Some((Symbol::new(index), body.as_ref()?)))
    }

    /// Applies [`Body::fold`], unless each instruction has to stay on its own line for a debugger.
    pub fn fold(&mut self, may_fold: impl Fn(&Body, esper_ir::Value) -> bool) {
        if !self.options.debug_info {
            self.bodies.iter_mut().flatten().for_each(|body| body.fold(&may_fold));
        }
    }

    pub fn is_addressed(&self, symbol: Symbol) -> bool {
        self.is_addressed[symbol.index()]
    }

    /// Whether LLVM must be kept from knowing every call of this function. Version 22 can then take
    /// a parameter for a constant, although the function passes itself another value for it.
    pub fn hides_callers(&self, symbol: Symbol) -> bool {
        self.refers_to_itself[symbol.index()] && self.decls[symbol].linkage == Linkage::Private
    }

    /// Whether only a runtime or a C library may export `name`.
    pub fn is_runtime_name(&self, name: &str) -> bool {
        name.starts_with(abi::PREFIX)
            || name.starts_with(&self.options.runtime_prefix)
            || MEMORY_FUNCTIONS.contains(&name)
    }

    /// The name in an object file. A private symbol gives way to what emitted code may refer to.
    pub fn link_name(&self, symbol: Symbol) -> Cow<'a, str> {
        let decl = &self.decls[symbol];
        let name = decl.name();
        let is_wanted = || name.starts_with('_') || self.is_runtime_name(name);
        match decl.linkage {
            Linkage::Extern => abi::with_prefix(name, &self.options.runtime_prefix),
            // No symbol of a unit has a `$` in its name.
            Linkage::Private if is_wanted() => format!("{name}$private").into(),
            _ => name.into(),
        }
    }

    /// The name of a runtime symbol in an object file.
    pub fn runtime_name(&self, name: &'static str) -> Cow<'static, str> {
        abi::with_prefix(name, &self.options.runtime_prefix)
    }

    /// The unit's own declaration or definition of a runtime symbol.
    pub fn find_runtime(&self, name: &'static str) -> Option<Symbol> {
        let wanted = self.runtime_name(name);
        let found = [&wanted, name].map(|name| self.decls.find(name));
        found.into_iter().flatten().find(|&symbol| self.link_name(symbol) == wanted)
    }

    /// Whether the unit's own declaration or definition of a runtime symbol is emitted.
    pub fn declares_runtime(&self, name: &'static str) -> bool {
        self.find_runtime(name).is_some_and(|symbol| self.is_linked(symbol))
    }

    /// Whether `symbol` is emitted, and the linker sees it.
    pub fn is_linked(&self, symbol: Symbol) -> bool {
        self.is_kept[symbol.index()] && self.decls[symbol].linkage != Linkage::Private
    }

    /// Whether the code has to refer to [`abi::MARKER`], given the `services` that it calls.
    pub fn uses_runtime(&self, services: &[Service]) -> bool {
        !services.is_empty() || self.symbols().any(|(_, decl)| is_runtime_import(decl))
    }
}

/// Whether other units can refer to this definition.
pub fn is_visible(decl: &Decl) -> bool {
    matches!(decl.linkage, Linkage::Export | Linkage::Weak)
}

pub fn is_runtime_import(decl: &Decl) -> bool {
    decl.linkage == Linkage::Extern && decl.name().starts_with(abi::PREFIX)
}

/// For arm64, LLVM turns a choice between the values of such a comparison into `fminnm`, which
/// answers a signalling NaN with a quiet one. Behind a fence it does not see that they are the same.
pub fn orders_floats_on_arm64(op: CompareOp, target: Target) -> bool {
    use CompareOp::{Fge, Fgt, Fle, Flt};
    matches!(op, Flt | Fle | Fgt | Fge) && target.arch() == Arch::Arm64
}

/// Each call that can run, and whether it is an `invoke`.
pub fn calls<'a>(body: &Body<'a>) -> impl Iterator<Item = (&'a Call, bool)> {
    let function = body.function;
    body.blocks().flat_map(move |block| {
        let plain = function[block].insts.iter().filter_map(move |&inst| match function[inst] {
            Op::Call(call) => Some((&function[call], false)),
            _ => None,
        });
        plain.chain(match function[block].terminator {
            Terminator::Invoke(call, _) => Some((&function[call], true)),
            _ => None,
        })
    })
}

/// The size of the largest struct in which a callee hands `body` several results; 0 for none.
pub fn results_size(decls: &Decls, body: &Body) -> u64 {
    let results = calls(body).map(|(call, _)| &decls.callee_signature(call.callee).results);
    let sizes = results.filter(|types| types.len() > 1).map(|t| decls.types.results_layout(t).size);
    sizes.max().unwrap_or(0)
}
