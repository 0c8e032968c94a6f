//! Gives each name one definition, taking members out of archives as they are wanted.
//!
//! An object's definition comes first. Otherwise a name comes from the first archive or shared
//! library that offers it, wherever that stands among the objects, and last from a declared library.

use crate::format::{Content, Format};
use crate::program::{
    Atom, Binding, Class, Definition, File, FileId, Import, ImportId, Library, LibraryId, Program,
    Symbol, SymbolId, SymbolKind, Visibility, text,
};
use crate::{Input, Kind, Options, system};
use bumpalo::Bump;
use esper_ir::entity::SecondaryMap;
use esper_ir::{Code, Diagnostic, Diagnostics, Os};
use object::read::archive::{ArchiveFile, ArchiveOffset};
use rustc_hash::{FxHashMap, FxHashSet};

/// A weak definition of one of these stands in for the C library's, so it yields to a shared one.
const STAND_INS: [&[u8]; 4] = [b"memcpy", b"memmove", b"memset", b"memcmp"];

/// The most errors of one kind that a link reports.
pub const ERROR_LIMIT: usize = 20;

/// Who could define a name that no object does.
#[derive(Clone, Copy, Default)]
struct Offer {
    /// An archive, and the offset of a member.
    member: Option<(u32, u32)>,
    import: Option<ImportId>,
    declared: Option<ImportId>,
}

/// A name that only an untaken member offers stays in the program, as an undefined symbol.
pub struct Resolver<'a> {
    pub program: Program<'a>,
    pub names: &'a Bump,
    options: &'a Options,
    format: &'static dyn Format,
    archives: Vec<(Input<'a>, ArchiveFile<'a>)>,
    taken: FxHashMap<(u32, u32), FileId>,
    offers: SecondaryMap<SymbolId, Offer>,
    groups: FxHashSet<&'a [u8]>,
    /// Names that something needs, in the order in which they were met.
    wanted: Vec<SymbolId>,
    /// Each weak name that stands for another unless something defines it.
    aliases: Vec<(SymbolId, SymbolId)>,
    duplicates: Diagnostics,
}

/// `names` holds those names that no file spells out.
pub fn resolve<'a>(
    inputs: impl Iterator<Item = Input<'a>> + Clone,
    names: &'a Bump,
    options: &'a Options,
    format: &'static dyn Format,
) -> Result<Resolver<'a>, Diagnostics> {
    let mut resolver = Resolver {
        program: Program::default(),
        names,
        options,
        format,
        archives: Vec::new(),
        taken: FxHashMap::default(),
        offers: SecondaryMap::new(),
        groups: FxHashSet::default(),
        wanted: Vec::new(),
        aliases: Vec::new(),
        duplicates: Diagnostics::default(),
    };
    resolver.program.prefix = format.prefix();
    let objects =
        inputs.clone().filter(|it| matches!(format.identify(it.bytes), Ok(Content::Object)));
    resolver.program.reserve_for(objects.map(|object| object.bytes.len()).sum());
    for input in inputs {
        resolver.add(input).map_err(|error| in_file(input.name, error))?;
    }
    if options.kind == Kind::Executable {
        resolver.want_entries();
    }
    resolver.settle()?;
    Ok(resolver)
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

/// What a [`Format`] tells the resolver.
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

    /// Has the member that defines `name` taken out of its archive.
    pub fn want(&mut self, name: &'a [u8]) -> SymbolId {
        let id = self.program.intern(name);
        self.wanted.push(id);
        id
    }

    pub fn add_alias(&mut self, weak: SymbolId, default: SymbolId) {
        self.aliases.push((weak, default));
    }

    /// The member of an archive that defines `name`, which is not thereby linked.
    pub fn peek(&self, name: &[u8]) -> Option<&'a [u8]> {
        let (archive, offset) = self.offers[self.program.find(name)?].member?;
        let (input, archive) = &self.archives[archive as usize];
        archive.member(ArchiveOffset(offset.into())).ok()?.data(input.bytes).ok()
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
            self.allow_replacing(library, symbol);
        }
    }

    /// Only on Linux does a library use a program's definition in place of its own.
    fn allow_replacing(&mut self, library: LibraryId, symbol: SymbolId) {
        if self.options.target.os() == Os::Linux {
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
    /// Takes back all that the archive `old` defined, and puts `new` in its place. The atoms of its
    /// members stay, with nothing that refers to them.
    pub fn replace_archive(&mut self, old: Input, new: Input<'a>) -> Result<(), Diagnostics> {
        let is_old = |(input, _): &(Input, _)| std::ptr::eq(input.bytes, old.bytes);
        let Some(index) = self.archives.iter().position(is_old) else { return Ok(()) };
        let members = self.taken.extract_if(|&(archive, _), _| archive as usize == index);
        let members: Vec<FileId> = members.map(|(_, file)| file).collect();
        for (id, symbol) in &mut self.program.symbols {
            if self.offers[id].member.is_some_and(|(archive, _)| archive as usize == index) {
                self.offers[id].member = None;
            }
            if symbol.binding != Binding::Local
                && matches!(symbol.definition, Definition::Atom(..))
                && members.contains(&symbol.file.unwrap())
            {
                *symbol = Symbol::new(symbol.name, Binding::Global, Definition::None);
            }
        }
        let later = self.archives.split_off(index).into_iter().skip(1).map(|(input, _)| input);
        for input in [new].into_iter().chain(later) {
            self.add_archive(input).map_err(|error| in_file(input.name, error))?;
        }
        self.settle()
    }

    /// Finds a definition for each name that has none yet.
    fn settle(&mut self) -> Result<(), Diagnostics> {
        self.take_members()?;
        self.drop_stand_ins();
        for library in &self.options.declared {
            self.declare(&library.soname, library.symbols.iter().map(String::as_str));
        }
        for (soname, names) in system::libraries(self.options.target) {
            self.declare(soname, names.split_ascii_whitespace());
        }
        self.format.provide(&mut self.program, self.options.kind);
        self.bind_the_rest();
        std::mem::take(&mut self.duplicates).or(())
    }

    fn add(&mut self, input: Input<'a>) -> Result<(), Diagnostic> {
        if input.bytes.len() > u32::MAX as usize {
            return Err(unsupported("a file of 4 GiB or more"));
        }
        let input = Input { bytes: self.format.slice(input.bytes)?, ..input };
        if input.bytes.starts_with(b"!<") {
            return self.add_archive(input);
        }
        match self.format.identify(input.bytes)? {
            Content::Library => self.format.read_library(self, input),
            Content::Object => {
                let file = File { name: input.name.to_owned(), loaded_for: None };
                let file = self.program.files.push(file);
                self.format.read_object(self, file, input.bytes)
            }
        }
    }

    fn add_archive(&mut self, input: Input<'a>) -> Result<(), Diagnostic> {
        let archive = ArchiveFile::parse(input.bytes).map_err(corrupt)?;
        if archive.is_thin() {
            return Err(unsupported("a thin archive"));
        }
        // An archive that is cut short or foreign is refused even if no member is wanted.
        let mut verdict = None;
        for member in archive.members() {
            let bytes = member.and_then(|member| member.data(input.bytes)).map_err(corrupt)?;
            if !matches!(verdict, Some(Ok(_))) {
                verdict = Some(self.format.identify(bytes));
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

    fn want_entries(&mut self) {
        let entry = self.names.alloc_str(&[self.program.prefix, &self.options.entry].concat());
        let entry = self.program.intern(entry.as_bytes());
        let Options { dynamic_entry, target, .. } = self.options;
        let dynamic = dynamic_entry.as_ref().filter(|_| target.os() == Os::Linux);
        let dynamic = dynamic.map(|name| self.program.intern(name.as_bytes()));
        let is_defined = |id: SymbolId| self.program.symbols[id].definition != Definition::None;
        let dynamic = dynamic.filter(|&dynamic| !is_defined(entry) || is_defined(dynamic));
        self.wanted.extend([Some(entry), dynamic].into_iter().flatten());
        (self.program.entry, self.program.dynamic_entry) = (Some(entry), dynamic);
    }

    fn take_members(&mut self) -> Result<(), Diagnostic> {
        let mut next = 0;
        while let Some(&symbol) = self.wanted.get(next) {
            next += 1;
            if self.program.symbols[symbol].definition == Definition::None
                && let Some((archive, offset)) = self.member_for(symbol)
                && !self.taken.contains_key(&(archive, offset))
            {
                self.taken.insert((archive, offset), self.program.files.next_key());
                let (input, archive) = &self.archives[archive as usize];
                let (name, bytes) = archive
                    .member(ArchiveOffset(offset.into()))
                    .and_then(|member| Ok((member.name(), member.data(input.bytes)?)))
                    .map_err(|error| in_file(input.name, corrupt(error)))?;
                let name = format!("{}({})", input.name, text(name));
                let file = self.program.files.push(File { name, loaded_for: Some(symbol) });
                let read = self.format.identify(bytes).and_then(|content| match content {
                    Content::Object => self.format.read_object(self, file, bytes),
                    Content::Library => Err(unsupported("a shared library inside an archive")),
                });
                read.map_err(|error| in_file(&self.program.files[file].name, error))?;
            }
        }
        Ok(())
    }

    fn member_for(&self, symbol: SymbolId) -> Option<(u32, u32)> {
        let Offer { member, import, .. } = self.offers[symbol];
        if member.is_some() || import.is_some() {
            return member;
        }
        let listed = self.format.listed_as(self.program.symbols[symbol].name)?;
        self.offers[self.program.find(&listed)?].member
    }

    fn drop_stand_ins(&mut self) {
        for name in STAND_INS {
            if let Some(id) = self.program.find_c(name)
                && self.offers[id].import.is_some()
                && self.program.symbols[id].binding == Binding::Weak
            {
                let name = self.program.symbols[id].name;
                self.program.symbols[id] = Symbol::new(name, Binding::Global, Definition::None);
            }
        }
    }

    fn declare(&mut self, soname: &'a str, names: impl Iterator<Item = &'a str>) {
        let library = self.add_library(soname.as_bytes());
        for name in names {
            let (name, version) = split_version(name.as_bytes());
            let symbol = self.program.find_c(name);
            if symbol.is_none() && version.is_none() {
                continue;
            }
            let name = symbol.map_or(name, |id| self.program.symbols[id].name);
            let import = Import { version, ..Import::new(library, name, SymbolKind::Function) };
            let import = self.program.imports.push(import);
            if let Some(symbol) = symbol {
                self.offers[symbol].declared.get_or_insert(import);
                self.allow_replacing(library, symbol);
            }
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
                    let Offer { import, declared, .. } = self.offers[id];
                    if let Some(import) = import.or(declared).or_else(by_version) {
                        symbol.definition = Definition::Import(import);
                        (symbol.kind, symbol.size) = (imports[import].kind, imports[import].size);
                    }
                }
                _ => {}
            }
        }
        for &(weak, default) in &self.aliases {
            if symbols[weak].definition == Definition::None {
                symbols[weak].definition = symbols[default].definition;
            }
        }
    }
}
