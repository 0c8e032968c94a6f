//! Gives each name one definition, taking members out of archives as they are wanted.
//!
//! An object's definition comes first. Otherwise a name comes from the first archive or shared
//! library that offers it, wherever that stands among the objects, and last from a declared library.

use crate::program::{
    Atom, Binding, Class, Definition, File, FileId, Import, ImportId, Library, LibraryId, Program,
    Symbol, SymbolId, SymbolKind, Visibility, text,
};
use crate::{DeclaredLibrary, Input, Kind, Options};
use esper_ir::entity::SecondaryMap;
use esper_ir::{Code, Diagnostic, Diagnostics};
use object::read::archive::{ArchiveFile, ArchiveOffset};
use rustc_hash::FxHashSet;

/// A weak definition of one of these stands in for the C library's, so it yields to a shared one.
const STAND_INS: [&[u8]; 4] = [b"memcpy", b"memmove", b"memset", b"memcmp"];

/// The most errors of one kind that a link reports.
pub const ERROR_LIMIT: usize = 20;

pub enum Content {
    Object,
    Library,
}

/// An object format. Errors do not name the file: the caller does that.
pub trait Reader {
    /// Refuses a file of another format or target.
    fn identify(&self, bytes: &[u8]) -> Result<Content, Diagnostic>;
    fn read_object<'a>(
        &self,
        into: &mut Resolver<'a>,
        file: FileId,
        bytes: &'a [u8],
    ) -> Result<(), Diagnostic>;
    fn read_library<'a>(&self, into: &mut Resolver<'a>, input: Input<'a>)
    -> Result<(), Diagnostic>;
    /// Defines those undefined names that are the linker's own in this format.
    fn provide(&self, program: &mut Program);
}

/// Who could define a name that no object does.
#[derive(Clone, Copy, Default)]
struct Offer {
    /// An archive, and the offset of a member.
    member: Option<(u32, u32)>,
    import: Option<ImportId>,
}

#[derive(Default)]
pub struct Resolver<'a> {
    pub program: Program<'a>,
    archives: Vec<(Input<'a>, ArchiveFile<'a>)>,
    taken: FxHashSet<(u32, u32)>,
    offers: SecondaryMap<SymbolId, Offer>,
    groups: FxHashSet<&'a [u8]>,
    /// Names that something needs, in the order in which they were met.
    wanted: Vec<SymbolId>,
    duplicates: Diagnostics,
}

/// A name that only an untaken member offers stays in the program, as an undefined symbol.
pub fn resolve<'a>(
    inputs: impl Iterator<Item = Input<'a>> + Clone,
    options: &'a Options,
    reader: &impl Reader,
) -> Result<Program<'a>, Diagnostics> {
    let mut resolver = Resolver::default();
    let objects =
        inputs.clone().filter(|it| matches!(reader.identify(it.bytes), Ok(Content::Object)));
    resolver.program.reserve_for(objects.map(|object| object.bytes.len()).sum());
    for input in inputs {
        resolver.add(input, reader).map_err(|error| in_file(input.name, error))?;
    }
    if options.kind == Kind::Executable {
        resolver.want_entries(options);
    }
    resolver.take_members(reader)?;
    resolver.drop_stand_ins();
    options.declared.iter().for_each(|library| resolver.declare(library));
    reader.provide(&mut resolver.program);
    resolver.bind_the_rest();
    resolver.duplicates.or(resolver.program)
}

fn in_file(name: &str, error: Diagnostic) -> Diagnostic {
    error.code.says(format!("{name}: {}", error.message))
}

/// The error for a file that contradicts its own format.
pub fn corrupt(why: impl std::fmt::Display) -> Diagnostic {
    Code::LinkBadInput.says(format!("the file is truncated or corrupt: {why}"))
}

pub fn unsupported(what: impl std::fmt::Display) -> Diagnostic {
    Code::LinkUnsupported.says(format!("{what} is not supported"))
}

fn split_version(name: &[u8]) -> (&[u8], Option<&[u8]>) {
    match name.iter().position(|&byte| byte == b'@') {
        Some(at) => (&name[..at], Some(&name[at + 1..])),
        None => (name, None),
    }
}

/// What a [`Reader`] tells the resolver.
impl<'a> Resolver<'a> {
    pub fn add_global(&mut self, symbol: Symbol<'a>) -> SymbolId {
        let id = self.program.intern(symbol.name);
        if symbol.definition == Definition::None && symbol.binding != Binding::Weak {
            self.wanted.push(id);
        }
        if let Err(error) = self.program.merge(id, symbol)
            && self.duplicates.len() < ERROR_LIMIT
        {
            self.duplicates.push(error);
        }
        id
    }

    /// Whether this is the first group of its name, and so the one to keep.
    pub fn claim_group(&mut self, name: &'a [u8]) -> bool {
        self.groups.insert(name)
    }

    pub fn add_library(&mut self, soname: &'a [u8]) -> LibraryId {
        let libraries = &mut self.program.libraries;
        let known = libraries.iter().find(|(_, library)| library.soname == soname);
        known.map(|(id, _)| id).unwrap_or_else(|| {
            libraries.push(Library { soname, wants: Vec::new(), offers: Vec::new() })
        })
    }

    /// An import that is not the default version of its name is found only as `name@VERSION`.
    pub fn add_import(&mut self, import: Import<'a>, is_default: bool) {
        let (name, library) = (import.name, import.library);
        let import = self.program.imports.push(import);
        if is_default {
            let symbol = self.program.intern(name);
            self.offers[symbol].import.get_or_insert(import);
            self.program.libraries[library].offers.push(symbol);
        }
    }

    pub fn add_want(&mut self, library: LibraryId, name: &'a [u8], is_weak: bool) {
        let symbol = self.program.intern(name);
        self.program.libraries[library].wants.push(symbol);
        if !is_weak {
            self.wanted.push(symbol);
        }
    }
}

impl<'a> Resolver<'a> {
    fn add(&mut self, input: Input<'a>, reader: &impl Reader) -> Result<(), Diagnostic> {
        if input.bytes.len() > u32::MAX as usize {
            return Err(unsupported("a file of 4 GiB or more"));
        }
        if input.bytes.starts_with(b"!<") {
            return self.add_archive(input, reader);
        }
        match reader.identify(input.bytes)? {
            Content::Library => reader.read_library(self, input),
            Content::Object => {
                let file = File { name: input.name.to_owned(), loaded_for: None };
                let file = self.program.files.push(file);
                reader.read_object(self, file, input.bytes)
            }
        }
    }

    fn add_archive(&mut self, input: Input<'a>, reader: &impl Reader) -> Result<(), Diagnostic> {
        let archive = ArchiveFile::parse(input.bytes).map_err(corrupt)?;
        if archive.is_thin() {
            return Err(unsupported("a thin archive"));
        }
        // An archive that is cut short or foreign is refused even if no member is wanted.
        let mut verdict = None;
        for member in archive.members() {
            let bytes = member.and_then(|member| member.data(input.bytes)).map_err(corrupt)?;
            if !matches!(verdict, Some(Ok(_))) {
                verdict = Some(reader.identify(bytes));
            }
        }
        let has_objects = verdict.transpose()?.is_some();
        let index = archive.symbols().map_err(corrupt)?;
        if has_objects && index.is_none() {
            return Err(unsupported("an archive without an index (ranlib adds one)"));
        }
        for entry in index.into_iter().flatten() {
            let entry = entry.map_err(corrupt)?;
            if entry.offset().0 >= input.bytes.len() as u64 {
                return Err(corrupt("its index lists a member past its end"));
            }
            let offer = &mut self.offers[self.program.intern(entry.name())];
            if offer.import.is_none() {
                offer.member.get_or_insert((self.archives.len() as u32, entry.offset().0 as u32));
            }
        }
        self.archives.push((input, archive));
        Ok(())
    }

    fn want_entries(&mut self, options: &'a Options) {
        let entry = self.program.intern(options.entry.as_bytes());
        let dynamic =
            options.dynamic_entry.as_ref().map(|name| self.program.intern(name.as_bytes()));
        let is_defined = |id: SymbolId| self.program.symbols[id].definition != Definition::None;
        let dynamic = dynamic.filter(|&dynamic| !is_defined(entry) || is_defined(dynamic));
        self.wanted.extend([Some(entry), dynamic].into_iter().flatten());
        (self.program.entry, self.program.dynamic_entry) = (Some(entry), dynamic);
    }

    fn take_members(&mut self, reader: &impl Reader) -> Result<(), Diagnostic> {
        let mut next = 0;
        while let Some(&symbol) = self.wanted.get(next) {
            next += 1;
            if self.program.symbols[symbol].definition == Definition::None
                && let Some((archive, offset)) = self.offers[symbol].member
                && self.taken.insert((archive, offset))
            {
                let (input, archive) = &self.archives[archive as usize];
                let (name, bytes) = archive
                    .member(ArchiveOffset(offset.into()))
                    .and_then(|member| Ok((member.name(), member.data(input.bytes)?)))
                    .map_err(|error| in_file(input.name, corrupt(error)))?;
                let name = format!("{}({})", input.name, text(name));
                let file = self.program.files.push(File { name, loaded_for: Some(symbol) });
                let read = reader.identify(bytes).and_then(|content| match content {
                    Content::Object => reader.read_object(self, file, bytes),
                    Content::Library => Err(unsupported("a shared library inside an archive")),
                });
                read.map_err(|error| in_file(&self.program.files[file].name, error))?;
            }
        }
        Ok(())
    }

    fn drop_stand_ins(&mut self) {
        for name in STAND_INS {
            if let Some(id) = self.program.find(name)
                && self.offers[id].import.is_some()
                && self.program.symbols[id].binding == Binding::Weak
            {
                self.program.symbols[id] = Symbol::new(name, Binding::Global, Definition::None);
            }
        }
    }

    fn declare(&mut self, declared: &'a DeclaredLibrary) {
        let library = self.add_library(declared.soname.as_bytes());
        for symbol in &declared.symbols {
            let (name, version) = split_version(symbol.as_bytes());
            let kind = SymbolKind::Function;
            let (address, size, align, is_protected) = (0, 0, 1, false);
            let import =
                Import { library, name, version, kind, address, size, align, is_protected };
            self.add_import(import, true);
        }
    }

    /// Gives common symbols their memory, and undefined ones their imports.
    fn bind_the_rest(&mut self) {
        let Program { symbols, atoms, imports, .. } = &mut self.program;
        for (id, symbol) in symbols.iter_mut() {
            match symbol.definition {
                Definition::Common { align } => {
                    let zero = Atom::new(symbol.file.unwrap(), b"", Class::Zero, &[]);
                    let atom = atoms.push(Atom { size: symbol.size, align, ..zero });
                    symbol.definition = Definition::Atom(atom, 0);
                }
                Definition::None if symbol.visibility == Visibility::Default => {
                    let by_version = || {
                        let wanted =
                            Some(split_version(symbol.name)).filter(|it| it.1.is_some())?;
                        imports.keys().find(|&id| (imports[id].name, imports[id].version) == wanted)
                    };
                    if let Some(import) = self.offers[id].import.or_else(by_version) {
                        symbol.definition = Definition::Import(import);
                        (symbol.kind, symbol.size) = (imports[import].kind, imports[import].size);
                    }
                }
                _ => {}
            }
        }
    }
}
