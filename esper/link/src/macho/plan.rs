//! Decides how each live reference is satisfied: directly, through the GOT or a stub, or by the
//! loader. It refuses the rest.

use super::debug::Debug;
use super::object::THREAD_VARIABLES;
use super::rules::{self, Operand, Rule};
use crate::live::Live;
use crate::program::{Atom, AtomId, Class, Definition, LibraryId, Program, Reference, SymbolId};
use crate::resolve::{ERROR_LIMIT, unsupported};
use crate::{Kind, Options};
use esper_ir::{Code, Diagnostics};
use rustc_hash::FxHashMap;

/// A symbol names its library in one byte, whose last values have special meanings.
const LIBRARY_LIMIT: usize = 253;

#[derive(Clone, Copy)]
pub enum Spot {
    Atom(AtomId, u32),
    /// A slot of the GOT.
    Slot(u32),
}

/// Symbols in the order in which they were added.
#[derive(Default)]
pub struct Numbered {
    pub symbols: Vec<SymbolId>,
    pub numbers: FxHashMap<SymbolId, u32>,
}

impl Numbered {
    pub fn add(&mut self, symbol: SymbolId) -> u32 {
        *self.numbers.entry(symbol).or_insert_with(|| {
            self.symbols.push(symbol);
            self.symbols.len() as u32 - 1
        })
    }
}

#[derive(Default)]
pub struct Plan {
    pub is_executable: bool,
    pub install_name: String,
    pub run_paths: Vec<String>,
    /// In the order of their ordinals, which start at 1.
    pub libraries: Vec<LibraryId>,
    pub slots: Numbered,
    pub stubs: Numbered,
    /// The words that hold an address in the image.
    pub rebases: Vec<Spot>,
    /// The words that hold an import's address, plus an addend.
    pub binds: Vec<(SymbolId, i64, Spot)>,
    pub debug: Debug,
}

pub fn is_in_image(definition: Definition) -> bool {
    matches!(definition, Definition::Atom(..) | Definition::Bound(_))
}

impl Plan {
    pub fn new(program: &Program, live: &Live, options: &Options) -> Result<Plan, Diagnostics> {
        let mut plan = Plan {
            is_executable: options.kind == Kind::Executable,
            install_name: options.soname.as_deref().unwrap_or("a.dylib").to_owned(),
            libraries: live.libraries.iter().collect(),
            debug: Debug::new(program, live),
            ..Plan::default()
        };
        // dyld refuses a path that is listed twice.
        for path in options.run_paths.iter().map(|path| path.replace("$ORIGIN", "@loader_path")) {
            if !plan.run_paths.contains(&path) {
                plan.run_paths.push(path);
            }
        }
        let mut errors = Diagnostics::default();
        if plan.libraries.len() > LIBRARY_LIMIT {
            errors.push(unsupported(format!("needing more than {LIBRARY_LIMIT} dylibs")));
        }
        if live.entry.is_some_and(|entry| !is_in_image(program.symbols[entry].definition)) {
            errors.push(unsupported("an entry point outside the executable"));
        }
        for (id, atom) in live.atoms_of(program).filter(|(_, atom)| atom.class != Class::Debug) {
            for reference in program.references_of(atom) {
                if let Err(problem) = plan.satisfy(program, id, atom, reference)
                    && errors.len() < ERROR_LIMIT
                {
                    errors.push(
                        Code::LinkUnsupported.says(rules::explain(program, id, reference, problem)),
                    );
                }
            }
        }
        for slot in 0..plan.slots.symbols.len() {
            plan.hold_address(program, Spot::Slot(slot as u32), plan.slots.symbols[slot], 0);
        }
        errors.or(plan)
    }

    #[inline]
    fn satisfy(
        &mut self,
        program: &Program,
        id: AtomId,
        atom: &Atom,
        reference: &Reference,
    ) -> Result<(), &'static str> {
        let Reference { symbol, addend, offset, .. } = *reference;
        let (rule, target) = (Rule::of(reference), &program.symbols[symbol]);
        if program.is_thread_local(target) {
            let is_descriptor = rule == Rule::Pointer && atom.name == THREAD_VARIABLES;
            return is_descriptor.then_some(()).ok_or("goes around the thread-local's descriptor");
        }
        match (rule.operand(), rule) {
            (_, Rule::Pointer) if matches!(atom.class, Class::Code | Class::ReadOnly) => {
                return Err("is in __TEXT, where the loader cannot write");
            }
            (_, Rule::Pointer) => {
                self.hold_address(program, Spot::Atom(id, offset), symbol, addend)
            }
            (_, Rule::Pointer32) => return Err("cannot hold an address of an image that moves"),
            (Operand::Slot, _) => _ = self.slots.add(symbol),
            _ if is_in_image(target.definition) => {}
            (Operand::Load, _) => _ = self.slots.add(symbol),
            (Operand::Call, _) => _ = (self.slots.add(symbol), self.stubs.add(symbol)),
            _ => return Err("cannot reach outside the image; that takes the GOT"),
        }
        Ok(())
    }

    fn hold_address(&mut self, program: &Program, spot: Spot, symbol: SymbolId, addend: i64) {
        match program.symbols[symbol].definition {
            Definition::Import(_) => self.binds.push((symbol, addend, spot)),
            definition if is_in_image(definition) => self.rebases.push(spot),
            _ => {}
        }
    }

    /// The ordinal of the library that an import comes from.
    pub fn ordinal(&self, program: &Program, symbol: SymbolId) -> u8 {
        let Definition::Import(import) = program.symbols[symbol].definition else { return 0 };
        self.libraries.partition_point(|&it| it <= program.imports[import].library) as u8
    }
}
