//! What the inputs hold, in terms that fit any object format.

use esper_ir::entity::{EntitySet, PrimaryMap, entity_impl, packed_option::PackedOption};
use esper_ir::{Code, Diagnostic};
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::borrow::Cow;
use std::hash::BuildHasher;
use std::ops::Range;

macro_rules! ids {
    ($($id:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $id(u32);
        entity_impl!($id);
    )*};
}

ids!(FileId, AtomId, SymbolId, LibraryId, ImportId, BoundId);

/// A name from a file, for a message.
pub fn text(name: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(name)
}

/// An object that is part of the link.
pub struct File {
    pub name: String,
    /// For a member of an archive, the symbol that it was taken out for.
    pub loaded_for: Option<SymbolId>,
}

/// What an atom holds, which decides where it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Zero,
    ReadOnly,
    Code,
    /// Read-only once the loader has filled in its addresses.
    Relocated,
    Data,
    ThreadData,
    ThreadZero,
    EarlyConstructors,
    Constructors,
    Destructors,
    /// The part of the unwind tables that many functions share.
    UnwindCommon,
    /// How to unwind one function.
    Unwind,
    /// Not loaded. Its references keep nothing.
    Debug,
}

impl Class {
    pub fn is_thread_local(self) -> bool {
        matches!(self, Class::ThreadData | Class::ThreadZero)
    }

    pub fn is_run_by_start_up(self) -> bool {
        matches!(self, Class::EarlyConstructors | Class::Constructors | Class::Destructors)
    }
}

/// The unit that is kept or dropped whole: a section, or one record of an unwind table.
pub struct Atom<'a> {
    pub name: &'a [u8],
    /// Empty if it is all zero.
    pub bytes: &'a [u8],
    pub size: u64,
    pub align: u32,
    pub class: Class,
    pub file: FileId,
    /// Kept even if nothing refers to it.
    pub is_root: bool,
    /// In [`Program::references`].
    pub references: Range<u32>,
    /// The first of the atoms that live whenever this one does; each names the next.
    pub first_follower: PackedOption<AtomId>,
    pub next_follower: PackedOption<AtomId>,
}

impl<'a> Atom<'a> {
    pub fn new(file: FileId, name: &'a [u8], class: Class, bytes: &'a [u8]) -> Atom<'a> {
        Atom {
            name,
            bytes,
            size: bytes.len() as u64,
            align: 1,
            class,
            file,
            is_root: false,
            references: 0..0,
            first_follower: None.into(),
            next_follower: None.into(),
        }
    }

    /// What debug information says for dropped code. In these two lists, 0 would end the list.
    pub fn tombstone(&self) -> u64 {
        (self.name.ends_with(b"debug_ranges") || self.name.ends_with(b"debug_loc")).into()
    }
}

/// A relocation.
#[derive(Clone, Copy)]
pub struct Reference {
    pub offset: u32,
    pub symbol: SymbolId,
    pub addend: i64,
    /// The format's own number.
    pub kind: u32,
    /// Whether null will do if nothing defines the symbol.
    pub is_weak: bool,
}

impl Reference {
    pub fn new(offset: u32, kind: u32, symbol: SymbolId, addend: i64) -> Reference {
        Reference { offset, symbol, addend, kind, is_weak: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Definition {
    None,
    /// At this offset of an atom.
    Atom(AtomId, u64),
    Absolute(u64),
    /// Zeroed memory that all who declare it share. Resolution turns it into an atom.
    Common {
        align: u32,
    },
    Import(ImportId),
    Bound(BoundId),
    /// In a section that is left out, such as the second copy of a group.
    Discarded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Local,
    Weak,
    Global,
}

/// From the widest to the narrowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Visibility {
    Default,
    Protected,
    Hidden,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Unknown,
    Function,
    /// A function that returns, at start-up, the address that the symbol stands for.
    Indirect,
    Data,
    ThreadLocal,
}

#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub definition: Definition,
    pub size: u64,
    /// The object that defines it, or else the first that names it.
    pub file: PackedOption<FileId>,
    pub binding: Binding,
    pub visibility: Visibility,
    pub kind: SymbolKind,
}

impl<'a> Symbol<'a> {
    pub fn new(name: &'a [u8], binding: Binding, definition: Definition) -> Symbol<'a> {
        let (visibility, kind) = (Visibility::Default, SymbolKind::Unknown);
        Symbol { name, definition, size: 0, file: None.into(), binding, visibility, kind }
    }

    /// Whether an object defines it, and lets other modules see it.
    pub fn can_be_exported(&self) -> bool {
        matches!(self.definition, Definition::Atom(..) | Definition::Absolute(_))
            && self.binding != Binding::Local
            && self.visibility != Visibility::Hidden
    }

    /// Of two definitions of a name, the stronger wins.
    fn strength(&self) -> u8 {
        match self.definition {
            Definition::None => 0,
            Definition::Common { .. } => 2,
            _ if self.binding == Binding::Weak => 1,
            _ => STRONGEST,
        }
    }
}

const STRONGEST: u8 = 3;

/// A shared library.
pub struct Library<'a> {
    pub soname: &'a [u8],
    /// The symbols that it needs from others.
    pub wants: Vec<SymbolId>,
    /// The symbols that it defines, which the program may define in its place.
    pub offers: Vec<SymbolId>,
}

/// A definition in a shared library.
pub struct Import<'a> {
    pub library: LibraryId,
    pub name: &'a [u8],
    pub version: Option<&'a [u8]>,
    pub kind: SymbolKind,
    /// Within the library. Names with one address are one variable. In a DLL, the ordinal of an
    /// import that has no name.
    pub address: u64,
    pub size: u64,
    pub align: u32,
    pub is_protected: bool,
}

impl<'a> Import<'a> {
    pub fn new(library: LibraryId, name: &'a [u8], kind: SymbolKind) -> Import<'a> {
        let (version, is_protected) = (None, false);
        Import { library, name, version, kind, address: 0, size: 0, align: 1, is_protected }
    }
}

/// A place that only the layout knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place<'a> {
    ImageStart,
    CodeEnd,
    DataEnd,
    ImageEnd,
    ThreadStart,
    SectionStart(&'a [u8]),
    SectionEnd(&'a [u8]),
}

/// What a symbol that the linker itself defines stands for.
pub struct Bound<'a> {
    pub place: Place<'a>,
    /// The atoms that code can reach from it.
    pub keeps: Vec<AtomId>,
}

#[derive(Default)]
pub struct Program<'a> {
    pub files: PrimaryMap<FileId, File>,
    pub atoms: PrimaryMap<AtomId, Atom<'a>>,
    pub references: Vec<Reference>,
    pub symbols: PrimaryMap<SymbolId, Symbol<'a>>,
    pub libraries: PrimaryMap<LibraryId, Library<'a>>,
    pub imports: PrimaryMap<ImportId, Import<'a>>,
    pub bounds: PrimaryMap<BoundId, Bound<'a>>,
    pub entry: Option<SymbolId>,
    pub dynamic_entry: Option<SymbolId>,
    /// What objects ask to be exported, also from an executable or out of an archive.
    pub exports: Vec<SymbolId>,
    /// What the format puts before the names of C.
    pub prefix: &'static str,
    /// Each name that is not local, with its hash, so that the table grows without reading names.
    globals: HashTable<(u32, SymbolId)>,
}

fn hash_of(name: &[u8]) -> u32 {
    FxBuildHasher.hash_one(name) as u32
}

/// The table uses both ends of a hash.
fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<'a> Program<'a> {
    /// Makes room for what objects of so many bytes usually hold. Room that stays unused costs
    /// nothing, while each move of a table touches fresh pages, the main cost of a link.
    pub fn reserve_for(&mut self, bytes: usize) {
        self.atoms.reserve(bytes / 128);
        self.symbols.reserve(bytes / 96);
        self.references.reserve(bytes / 48);
        self.globals.reserve(bytes / 256, |&(hash, _)| widened(hash));
    }

    pub fn find(&self, name: &[u8]) -> Option<SymbolId> {
        let hash = hash_of(name);
        let is_it = |&(other, id): &(u32, SymbolId)| other == hash && self.symbols[id].name == name;
        self.globals.find(widened(hash), is_it).map(|&(_, id)| id)
    }

    /// Finds a symbol by its name in C.
    pub fn find_c(&self, name: &[u8]) -> Option<SymbolId> {
        match self.prefix {
            "" => self.find(name),
            prefix => self.find(&[prefix.as_bytes(), name].concat()),
        }
    }

    /// The symbol of this name, if an object refers to it and none defines it.
    pub fn find_undefined(&self, name: &[u8]) -> Option<SymbolId> {
        let is_wanted = |it: &Symbol| it.definition == Definition::None && it.file.is_some();
        self.find(name).filter(|&id| is_wanted(&self.symbols[id]))
    }

    /// Defines a symbol on the linker's own behalf.
    pub fn provide(&mut self, id: SymbolId, definition: Definition) {
        let symbol = &mut self.symbols[id];
        (symbol.definition, symbol.visibility) = (definition, Visibility::Hidden);
    }

    pub fn provide_place(&mut self, id: SymbolId, place: Place<'a>) {
        let bound = self.bounds.push(Bound { place, keeps: Vec::new() });
        self.provide(id, Definition::Bound(bound));
    }

    pub fn add_atom(
        &mut self,
        atom: Atom<'a>,
        references: impl IntoIterator<Item = Reference>,
    ) -> AtomId {
        let start = self.references.len() as u32;
        self.references.extend(references);
        self.atoms.push(Atom { references: start..self.references.len() as u32, ..atom })
    }

    pub fn intern(&mut self, name: &'a [u8]) -> SymbolId {
        self.find(name).unwrap_or_else(|| {
            let id = self.symbols.push(Symbol::new(name, Binding::Global, Definition::None));
            let hash = hash_of(name);
            self.globals.insert_unique(widened(hash), (hash, id), |&(hash, _)| widened(hash));
            id
        })
    }

    /// Merges what one object says of a global name. The error is a second strong definition.
    pub fn merge(&mut self, id: SymbolId, mut new: Symbol<'a>) -> Result<(), Diagnostic> {
        let old = &mut self.symbols[id];
        old.visibility = old.visibility.max(new.visibility);
        new.visibility = old.visibility;
        match (old.definition, new.definition) {
            (Definition::Common { align }, Definition::Common { align: other }) => {
                old.definition = Definition::Common { align: align.max(other) };
                old.size = old.size.max(new.size);
            }
            _ if new.strength() > old.strength() || old.file.is_none() => *old = new,
            (Definition::Absolute(first), Definition::Absolute(second)) if first == second => {}
            _ if new.strength() == STRONGEST => {
                let [first, second] = [old.file, new.file].map(|file| self.origin(file.unwrap()));
                let name = text(new.name);
                let message = format!("'{name}' is defined twice: in {first} and in {second}");
                return Err(Code::LinkDuplicate.says(message));
            }
            _ => {}
        }
        Ok(())
    }

    /// A file's name, and for a member of an archive, who wanted it.
    fn origin(&self, file: FileId) -> String {
        let File { name, loaded_for } = &self.files[file];
        match loaded_for {
            Some(symbol) => format!("{name}, taken for '{}'", text(self.symbols[*symbol].name)),
            None => name.clone(),
        }
    }

    /// Leaves undefined what other libraries offer.
    pub fn keep_imports_from(&mut self, libraries: &EntitySet<LibraryId>) {
        for symbol in self.symbols.values_mut() {
            if let Definition::Import(import) = symbol.definition
                && !libraries.contains(self.imports[import].library)
            {
                symbol.definition = Definition::None;
            }
        }
    }

    /// A nameless symbol for a place in an atom.
    pub fn anchor(&mut self, definition: Definition) -> SymbolId {
        self.symbols.push(Symbol::new(b"", Binding::Local, definition))
    }

    /// Makes `follower` live whenever `leader` is. An atom follows at most one other.
    pub fn follow(&mut self, leader: AtomId, follower: AtomId) {
        let next = std::mem::replace(&mut self.atoms[leader].first_follower, follower.into());
        self.atoms[follower].next_follower = next;
    }

    #[inline]
    pub fn references_of(&self, atom: &Atom) -> &[Reference] {
        &self.references[atom.references.start as usize..atom.references.end as usize]
    }

    #[inline]
    pub fn is_thread_local(&self, symbol: &Symbol) -> bool {
        match symbol.definition {
            Definition::Atom(atom, _) => self.atoms[atom].class.is_thread_local(),
            _ => symbol.kind == SymbolKind::ThreadLocal,
        }
    }

    /// A symbol's name for a message; its section's if it has none.
    pub fn symbol_name(&self, symbol: SymbolId) -> Cow<'a, str> {
        match self.symbols[symbol] {
            Symbol { name: b"", definition: Definition::Atom(atom, _), .. } => {
                text(self.atoms[atom].name)
            }
            Symbol { name, .. } => text(name),
        }
    }

    /// A place for a message, by the symbol that holds it if there is one. It searches all symbols.
    pub fn describe(&self, id: AtomId, offset: u64) -> String {
        self.describe_among(self.symbols.values(), id, offset)
    }

    pub fn describe_among<'s>(
        &self,
        symbols: impl Iterator<Item = &'s Symbol<'s>>,
        id: AtomId,
        offset: u64,
    ) -> String {
        let depth = |symbol: &Symbol| match symbol.definition {
            Definition::Atom(atom, start) if atom == id && !symbol.name.is_empty() => {
                offset.checked_sub(start).filter(|&inside| inside < symbol.size)
            }
            _ => None,
        };
        let atom = &self.atoms[id];
        let file = &self.files[atom.file].name;
        match symbols.filter_map(|it| Some((depth(it)?, it))).min_by_key(|it| it.0) {
            Some((_, symbol)) => format!("'{}' in {file}", text(symbol.name)),
            None => format!("section {} of {file}", text(atom.name)),
        }
    }
}
