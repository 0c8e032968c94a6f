//! Decides how each live reference is satisfied: directly, through a thunk, or by the loader. It
//! refuses the rest, so that writing can only find a value out of range.

use super::provided::DESTRUCTORS;
use super::rules::{self, Base};
use crate::field::Field;
use crate::live::Live;
use crate::program::{
    Atom, AtomId, Class, Definition, ImportId, Program, Reference, SymbolId, SymbolKind, text,
};
use crate::resolve::{ERROR_LIMIT, unsupported};
use crate::{Kind, Options};
use esper_ir::{Code, Diagnostic, Diagnostics};
use rustc_hash::FxHashMap;

/// Ordinals have 16 bits, and start at 1.
const EXPORT_LIMIT: usize = u16::MAX as usize;

#[derive(Default)]
pub struct Plan<'a> {
    /// Each DLL, with what is taken from it.
    pub dlls: Vec<(&'a [u8], Vec<ImportId>)>,
    /// Where the loader puts an import's address, in words. A null word ends each DLL's.
    pub slots: FxHashMap<ImportId, u32>,
    /// The imports that code reaches through a jump, each with its place among those.
    pub thunks: FxHashMap<ImportId, u32>,
    /// The pointers that are an import's slot.
    pub pointers: FxHashMap<AtomId, ImportId>,
    /// The words that hold an address in the image.
    pub addresses: Vec<(AtomId, u32)>,
    /// In the order of their names.
    pub exports: Vec<SymbolId>,
    pub own_name: String,
}

impl<'a> Plan<'a> {
    pub fn new(
        program: &Program<'a>,
        live: &Live,
        options: &Options,
    ) -> Result<Plan<'a>, Diagnostics> {
        let usual = if options.kind == Kind::Executable { "a.exe" } else { "a.dll" };
        let own_name = options.soname.as_deref().unwrap_or(usual).to_owned();
        let mut plan = Plan { own_name, ..Plan::default() };
        let mut errors = Diagnostics::default();
        for (id, atom) in live.atoms_of(program).filter(|(_, atom)| atom.class != Class::Debug) {
            check_start_up(program, live, atom)?;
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
        plan.number_slots(program);
        plan.list_exports(program, live)?;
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
        let (base, field) = rules::rule(reference.kind).expect("the reader knows each rule");
        match program.symbols[reference.symbol].definition {
            Definition::Atom(..) | Definition::Bound(_) => {}
            Definition::Import(import) => {
                let is_data = program.imports[import].kind == SymbolKind::Data;
                self.slots.insert(import, 0);
                if reference.kind == rules::IMPORT_POINTER
                    || reference.kind == rules::DATA_POINTER && is_data
                {
                    self.pointers.insert(id, import);
                    return Ok(());
                } else if is_data {
                    return Err(
                        "cannot reach data in a DLL; load its address in code, as dllimport does",
                    );
                }
                let next = self.thunks.len() as u32;
                self.thunks.entry(import).or_insert(next);
            }
            _ if base == Base::Zero || field == Field::NONE => return Ok(()),
            // A call to a missing weak function never runs.
            Definition::None if is_branch(atom, reference) => return Ok(()),
            _ => {
                return Err("cannot reach a fixed address, such as null, from an image that moves");
            }
        }
        match (base, field) {
            (Base::Zero, Field::WORD) => self.addresses.push((id, reference.offset)),
            (Base::Zero, _) => return Err("cannot hold an address of an image that moves"),
            _ => {}
        }
        Ok(())
    }

    fn number_slots(&mut self, program: &Program<'a>) {
        let dll_of = |id: ImportId| program.libraries[program.imports[id].library].soname;
        let mut imports: Vec<ImportId> = self.slots.keys().copied().collect();
        imports.sort_by_cached_key(|&id| {
            (dll_of(id).to_ascii_lowercase(), program.imports[id].name, id)
        });
        let mut next = 0;
        for of_dll in imports.chunk_by(|&a, &b| dll_of(a).eq_ignore_ascii_case(dll_of(b))) {
            self.slots.extend(of_dll.iter().copied().zip(next..));
            self.dlls.push((dll_of(of_dll[0]), of_dll.to_vec()));
            next += of_dll.len() as u32 + 1;
        }
    }

    fn list_exports(&mut self, program: &Program, live: &Live) -> Result<(), Diagnostic> {
        let is_in_image =
            |&id: &SymbolId| matches!(program.symbols[id].definition, Definition::Atom(..));
        self.exports = live.exports.iter().filter(is_in_image).collect();
        self.exports.sort_unstable_by_key(|&id| program.symbols[id].name);
        if self.exports.len() > EXPORT_LIMIT {
            let message = format!("a DLL cannot export more than {EXPORT_LIMIT} symbols");
            return Err(Code::LinkOutOfRange.says(message));
        }
        Ok(())
    }
}

/// Whether the reference is the target of a `call` or a jump.
fn is_branch(atom: &Atom, reference: &Reference) -> bool {
    let before = &atom.bytes[..reference.offset as usize];
    atom.class == Class::Code
        && reference.kind == rules::RELATIVE
        && matches!(before, [.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f])
}

/// Refuses a list of functions that nothing would run.
fn check_start_up(program: &Program, live: &Live, atom: &Atom) -> Result<(), Diagnostic> {
    let list: &[u8] = match atom.class {
        Class::Destructors if atom.name.starts_with(b".") => DESTRUCTORS,
        _ if atom.name == b".CRT$XCU" => b"__xc_a",
        _ => return Ok(()),
    };
    if program.find(list).is_some_and(|list| live.reaches(list)) {
        return Ok(());
    }
    let (file, name) = (&program.files[atom.file].name, text(atom.name));
    Err(unsupported(format!("{file}: section {name} without MinGW's start-up code")))
}
