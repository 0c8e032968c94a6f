//! Which calls can come back with a pending exception, and so need a check after them.

use crate::program::{Program, calls, is_runtime_import};
use esper_ir::entity::SecondaryMap;
use esper_ir::{Callee, Linkage, Symbol, Terminator};

pub struct Unwinding {
    /// Code that the unit cannot see is taken to throw only if the unit itself uses unwinding.
    unknown_code_throws: bool,
    throws: SecondaryMap<Symbol, bool>,
}

impl Unwinding {
    pub fn new(program: &Program) -> Unwinding {
        let unknown_code_throws = program.unit.uses_unwinding();
        let mut throws = SecondaryMap::new();
        if !unknown_code_throws {
            return Unwinding { unknown_code_throws, throws };
        }
        let unknown = program.symbols().filter(|(_, decl)| {
            matches!(decl.linkage, Linkage::Extern | Linkage::Weak) && !is_runtime_import(decl)
        });
        let mut pending: Vec<Symbol> = unknown.map(|(symbol, _)| symbol).collect();
        let mut callers = SecondaryMap::<Symbol, Vec<Symbol>>::new();
        for (symbol, body) in program.bodies() {
            let mut endings = body.blocks().map(|block| &body.function[block].terminator);
            if endings.any(|ending| matches!(ending, Terminator::Throw(..) | Terminator::Resume(_)))
            {
                pending.push(symbol);
            }
            for (call, _) in calls(body).filter(|&(_, is_invoke)| !is_invoke) {
                match call.callee {
                    Callee::Direct(callee) => callers[callee].push(symbol),
                    Callee::Indirect(..) => pending.push(symbol),
                }
            }
        }
        while let Some(symbol) = pending.pop() {
            throws[symbol] = true;
            pending.append(&mut callers[symbol]);
        }
        Unwinding { unknown_code_throws, throws }
    }

    /// Whether an exception can leave `callee`.
    pub fn can_leave(&self, callee: Callee) -> bool {
        match callee {
            Callee::Direct(symbol) => self.throws[symbol],
            Callee::Indirect(..) => self.unknown_code_throws,
        }
    }
}
