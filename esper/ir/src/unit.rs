//! A translation unit.

use crate::{
    Callee, Code, Decls, Diagnostic, Diagnostics, Function, Op, Sink, Symbol, Target, Terminator,
};
use cranelift_entity::{EntitySet, SecondaryMap};
use std::{fmt, sync::Arc};

/// Declarations, and a body for each function that is not extern. `Display` prints the text form.
#[derive(Clone, Default)]
pub struct Unit {
    pub name: String,
    pub decls: Decls,
    /// Apart from `decls`, so that a pass can change one while it reads the other.
    pub bodies: SecondaryMap<Symbol, Option<Box<Function>>>,
    sink: Option<Arc<dyn Sink>>,
}

impl Unit {
    /// An empty unit, laid out for 8-byte pointers.
    pub fn new(name: &str) -> Unit {
        Unit { name: name.to_owned(), ..Unit::default() }
    }

    pub fn body(&self, function: Symbol) -> Option<&Function> {
        self.bodies[function].as_deref()
    }

    pub fn body_mut(&mut self, function: Symbol) -> Option<&mut Function> {
        self.bodies[function].as_deref_mut()
    }

    /// Gives a declared function its body, without verifying it.
    pub fn define(&mut self, function: Symbol, mut body: Function) {
        body.shrink_to_fit();
        self.bodies[function] = Some(Box::new(body));
    }

    /// The defined functions, in order of declaration.
    pub fn functions(&self) -> impl Iterator<Item = (Symbol, &Function)> {
        self.bodies.iter().filter_map(|(symbol, body)| Some((symbol, body.as_deref()?)))
    }

    /// The declarations to read, beside the defined functions to change.
    pub fn functions_mut(&mut self) -> (&Decls, impl Iterator<Item = (Symbol, &mut Function)>) {
        let bodies = self.bodies.iter_mut();
        (&self.decls, bodies.filter_map(|(symbol, body)| Some((symbol, body.as_deref_mut()?))))
    }

    pub fn instruction_count(&self) -> usize {
        self.functions().map(|(_, function)| function.instruction_count()).sum()
    }

    /// Visits each symbol that the body or initialiser of `symbol` calls or takes the address of.
    pub fn each_reference(&self, symbol: Symbol, mut visit: impl FnMut(Symbol)) {
        if let Some(global) = self.decls[symbol].global() {
            global.init.each_symbol(&mut visit);
        }
        let Some(function) = self.body(symbol) else { return };
        for inst in function.insts() {
            if let Op::Addr(addressed) = function[inst] {
                visit(addressed);
            }
        }
        for call in function.placed_calls() {
            if let Callee::Direct(callee) = function[call].callee {
                visit(callee);
            }
        }
    }

    /// The symbols whose address is taken, so that not all their users can be known.
    pub fn addressed_symbols(&self) -> EntitySet<Symbol> {
        let mut addressed = EntitySet::new();
        for (_, global) in self.decls.globals() {
            global.init.each_symbol(&mut |symbol| _ = addressed.insert(symbol));
        }
        for (_, function) in self.functions() {
            addressed.extend(function.insts().filter_map(|inst| match function[inst] {
                Op::Addr(symbol) => Some(symbol),
                _ => None,
            }));
        }
        addressed
    }

    /// Whether any function has an `invoke`, `throw`, `resume` or `catch`.
    pub fn uses_unwinding(&self) -> bool {
        use Terminator::{Invoke, Resume, Throw};
        self.functions().any(|(_, function)| {
            let mut endings = function.blocks.values().map(|block| &block.terminator);
            endings.any(|ending| matches!(ending, Invoke(..) | Throw(..) | Resume(_)))
                || function.insts().any(|inst| matches!(function[inst], Op::Catch(_)))
        })
    }

    /// Gives pointers, and so every size and offset, the width that they have on `target`.
    pub fn layout_for(&mut self, target: Target) {
        self.decls.types.set_pointer_size(target.pointer_size());
    }

    pub fn layout_matches(&self, target: Target) -> bool {
        self.decls.types.pointer_size() == target.pointer_size()
    }

    /// Every back end asks this first: offsets of another target would be quietly wrong.
    pub fn check_layout(&self, target: Target) -> Result<(), Diagnostic> {
        if self.layout_matches(target) {
            return Ok(());
        }
        let (have, need) = (self.decls.types.pointer_size(), target.pointer_size());
        Err(Code::CodegenLayout.says(format!(
            "the unit is laid out for {have}-byte pointers, but {target} has {need}-byte pointers"
        )))
    }

    /// Installs the sink that receives this unit's diagnostics, as well as whoever gets the error.
    pub fn set_sink(&mut self, sink: Option<Arc<dyn Sink>>) {
        self.sink = sink;
    }

    pub fn sink(&self) -> Option<&Arc<dyn Sink>> {
        self.sink.as_ref()
    }

    /// Sends diagnostics to the sink, if there is one, and hands them back to be returned.
    pub fn report(&self, diagnostics: impl Into<Diagnostics>) -> Diagnostics {
        let diagnostics = diagnostics.into();
        if let Some(sink) = &self.sink {
            diagnostics.iter().for_each(|diagnostic| sink.report(diagnostic));
        }
        diagnostics
    }
}

impl fmt::Debug for Unit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
