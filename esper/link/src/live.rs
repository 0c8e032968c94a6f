//! Finds what the roots reach. Only that is linked, and only its references must resolve.

use crate::Kind;
use crate::program::{Atom, AtomId, Class, Definition, LibraryId, Program, SymbolId, SymbolKind};
use crate::system::LIB_SYSTEM;
use esper_ir::entity::{EntitySet, SecondaryMap};
use std::collections::VecDeque;

/// Why something is live. The search is breadth-first, so causes form the shortest chains.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    #[default]
    Dead,
    Entry,
    Export,
    /// Its object asks for it to be kept.
    Root,
    /// A shared library that the program needs may use it.
    Library(LibraryId),
    /// The atom refers to it at this offset, or is followed by it.
    Atom(AtomId, u32),
}

#[derive(Default)]
pub struct Live {
    pub entry: Option<SymbolId>,
    pub is_dynamic: bool,
    pub atoms: SecondaryMap<AtomId, Cause>,
    pub symbols: SecondaryMap<SymbolId, Cause>,
    /// Those that are needed, which a weak reference does not make one.
    pub libraries: EntitySet<LibraryId>,
    /// The definitions that other modules can see.
    pub exports: EntitySet<SymbolId>,
    /// The imported and undefined symbols with a live reference that is not weak.
    pub required: EntitySet<SymbolId>,
    /// Each of those references that has no definition.
    pub missing: Vec<(SymbolId, Cause)>,
}

impl Live {
    #[inline]
    pub fn has(&self, atom: AtomId) -> bool {
        self.atoms[atom] != Cause::Dead
    }

    pub fn atoms_of<'p, 'a>(
        &self,
        program: &'p Program<'a>,
    ) -> impl Iterator<Item = (AtomId, &'p Atom<'a>)> {
        program.atoms.iter().filter(|&(id, _)| self.has(id))
    }

    pub fn reaches(&self, symbol: SymbolId) -> bool {
        self.symbols[symbol] != Cause::Dead
    }
}

pub fn mark(program: &Program, kind: Kind) -> Live {
    let live = mark_from(program, kind, program.entry);
    if program.dynamic_entry.is_some() && (live.is_dynamic || needs_start_up(program, &live)) {
        return Live { is_dynamic: true, ..mark_from(program, kind, program.dynamic_entry) };
    }
    live
}

/// Whether the program has work for a C library to do before `main`.
fn needs_start_up(program: &Program, live: &Live) -> bool {
    let is_work = |class: Class| class.is_run_by_start_up() || class.is_thread_local();
    program.atoms.iter().any(|(id, atom)| is_work(atom.class) && live.has(id))
        || program
            .symbols
            .iter()
            .any(|(id, it)| it.kind == SymbolKind::Indirect && live.reaches(id))
}

fn mark_from(program: &Program, kind: Kind, entry: Option<SymbolId>) -> Live {
    let mut live = Live { entry, ..Live::default() };
    live.atoms.resize(program.atoms.len());
    live.symbols.resize(program.symbols.len());
    let mut marker = Marker { program, live, atoms: VecDeque::new(), libraries: Vec::new() };
    if let Some(entry) = entry {
        marker.require(entry, Cause::Entry);
    }
    if kind == Kind::SharedLibrary {
        for (id, symbol) in &program.symbols {
            // An archive only serves the objects: what it defines is not the library's interface.
            if symbol.can_be_exported() && program.files[symbol.file.unwrap()].loaded_for.is_none()
            {
                marker.live.exports.insert(id);
                marker.reach(id, Cause::Export);
            }
        }
    }
    for &id in &program.exports {
        marker.live.exports.insert(id);
        marker.require(id, Cause::Export);
    }
    for (id, atom) in &program.atoms {
        if atom.is_root {
            marker.keep(id, Cause::Root);
        }
    }
    // Whatever runs on macOS loads this library.
    for (id, library) in &program.libraries {
        if library.soname == LIB_SYSTEM.as_bytes() {
            marker.need(id);
        }
    }
    marker.spread();

    let mut live = marker.live;
    live.is_dynamic = kind == Kind::SharedLibrary || !live.libraries.is_empty();
    keep_debug_information(program, &mut live);
    live
}

/// Keeps the debug sections of each object that has something live.
fn keep_debug_information(program: &Program, live: &mut Live) {
    let mut files = EntitySet::with_capacity(program.files.len());
    files.extend(live.atoms_of(program).map(|(_, atom)| atom.file));
    for (id, atom) in &program.atoms {
        if atom.class == Class::Debug && files.contains(atom.file) {
            live.atoms[id] = Cause::Root;
        }
    }
}

struct Marker<'p, 'a> {
    program: &'p Program<'a>,
    live: Live,
    /// Live, but not yet searched.
    atoms: VecDeque<AtomId>,
    libraries: Vec<LibraryId>,
}

impl Marker<'_, '_> {
    fn spread(&mut self) {
        loop {
            if let Some(atom) = self.atoms.pop_front() {
                self.search_atom(atom);
            } else if let Some(library) = self.libraries.pop() {
                self.search_library(library);
            } else {
                return;
            }
        }
    }

    fn search_atom(&mut self, id: AtomId) {
        let program = self.program;
        let atom = &program.atoms[id];
        for reference in program.references_of(atom) {
            let cause = Cause::Atom(id, reference.offset);
            if reference.is_weak {
                self.reach(reference.symbol, cause);
            } else {
                self.require(reference.symbol, cause);
            }
        }
        let mut next = atom.first_follower;
        while let Some(follower) = next.expand() {
            self.keep(follower, Cause::Atom(id, 0));
            next = program.atoms[follower].next_follower;
        }
    }

    fn search_library(&mut self, id: LibraryId) {
        let program = self.program;
        let library = &program.libraries[id];
        for &symbol in library.wants.iter().chain(&library.offers) {
            if program.symbols[symbol].can_be_exported() {
                self.live.exports.insert(symbol);
                self.reach(symbol, Cause::Library(id));
            }
        }
        // A library may count on the program to load another that it needs.
        for &symbol in &library.wants {
            if let Definition::Import(import) = program.symbols[symbol].definition {
                self.need(program.imports[import].library);
            }
        }
    }

    #[inline]
    fn require(&mut self, symbol: SymbolId, cause: Cause) {
        match self.program.symbols[symbol].definition {
            Definition::None | Definition::Discarded => {
                self.live.missing.push((symbol, cause));
                self.live.required.insert(symbol);
            }
            Definition::Import(import) => {
                self.live.required.insert(symbol);
                self.need(self.program.imports[import].library);
            }
            _ => {}
        }
        self.reach(symbol, cause);
    }

    #[inline]
    fn reach(&mut self, symbol: SymbolId, cause: Cause) {
        if self.live.reaches(symbol) {
            return;
        }
        self.live.symbols[symbol] = cause;
        let program = self.program;
        match program.symbols[symbol].definition {
            Definition::Atom(atom, _) => self.keep(atom, cause),
            Definition::Bound(bound) => {
                program.bounds[bound].keeps.iter().for_each(|&atom| self.keep(atom, cause));
            }
            _ => {}
        }
    }

    #[inline]
    fn keep(&mut self, atom: AtomId, cause: Cause) {
        if !self.live.has(atom) {
            self.live.atoms[atom] = cause;
            self.atoms.push_back(atom);
        }
    }

    fn need(&mut self, library: LibraryId) {
        if self.live.libraries.insert(library) {
            self.libraries.push(library);
        }
    }
}
