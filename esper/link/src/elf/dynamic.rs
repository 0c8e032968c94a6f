//! The tables that the loader reads, as far as they are known before the layout.

use super::layout::Part;
use super::plan::{Image, Plan};
use super::provided::MODULE_HANDLE;
use super::symbols::SYMBOL_SIZE;
use crate::bytes::{Put, Strings};
use crate::live::Live;
use crate::program::{Class, Definition, LibraryId, Program, SymbolId};
use crate::{Kind, Options};
use object::elf::{self, DynamicTag};
use rustc_hash::FxHashMap;

pub const FIXUP_SIZE: u64 = 24;

/// The value of an entry of `.dynamic`.
#[derive(Clone, Copy)]
pub enum Entry {
    Number(u64),
    Start(Part),
    Size(Part),
    Symbol(SymbolId),
}

/// All empty for a static executable.
#[derive(Default)]
pub struct Dynamic {
    /// In order, each with the offset of its name. The null symbol is not among them.
    pub symbols: Vec<(SymbolId, u32)>,
    pub strings: Vec<u8>,
    pub hash: Vec<u8>,
    pub versions: Vec<u8>,
    pub needed_versions: Vec<u8>,
    /// The libraries in `needed_versions`.
    pub versioned_libraries: u32,
    pub entries: Vec<(DynamicTag, Entry)>,
}

impl Dynamic {
    pub fn new(program: &Program, live: &Live, plan: &Plan, options: &Options) -> Dynamic {
        let mut dynamic = Dynamic::default();
        if plan.image == Image::Static {
            return dynamic;
        }
        let mut strings = Strings::default();
        let mut number = |tag, text: &[u8]| {
            let offset = strings.add(text);
            dynamic.entries.push((tag, Entry::Number(offset.into())));
            offset
        };
        let needed: Vec<(LibraryId, u32)> = (live.libraries.iter())
            .map(|id| (id, number(elf::DT_NEEDED, program.libraries[id].soname)))
            .collect();
        if let (Some(soname), Kind::SharedLibrary) = (&options.soname, options.kind) {
            number(elf::DT_SONAME, soname.as_bytes());
        }
        if !options.run_paths.is_empty() {
            number(elf::DT_RUNPATH, options.run_paths.join(":").as_bytes());
        }

        let mut symbols: Vec<SymbolId> = plan.fixups.iter().filter_map(|it| it.symbol).collect();
        let is_import =
            |id: &SymbolId| matches!(program.symbols[*id].definition, Definition::Import(_));
        symbols.extend(plan.stand_ins.keys().copied().filter(is_import).chain(live.exports.iter()));
        symbols.sort_unstable();
        symbols.dedup();
        let name = |&id: &SymbolId| match program.symbols[id].definition {
            Definition::Import(import) => program.imports[import].name,
            _ => program.symbols[id].name,
        };
        dynamic.symbols = symbols.iter().map(|id| (*id, strings.add(name(id)))).collect();
        dynamic.hash = hash_table(symbols.iter().map(name));
        dynamic.add_versions(program, &needed, &mut strings);
        dynamic.strings = strings.0;
        dynamic.add_tables(plan);
        dynamic.add_start_up(program, live);
        dynamic.add_flags(program, live, plan);
        dynamic.entries.push((elf::DT_NULL, Entry::Number(0)));
        dynamic
    }

    /// The index in the table of a symbol that is in it.
    pub fn index_of(&self, symbol: SymbolId) -> u32 {
        self.symbols.partition_point(|&(other, _)| other < symbol) as u32 + 1
    }

    /// Ties each import to the version that it was linked against.
    fn add_versions(
        &mut self,
        program: &Program,
        needed: &[(LibraryId, u32)],
        strings: &mut Strings,
    ) {
        const RECORD_SIZE: u32 = 16;
        const UNVERSIONED: u16 = 1;
        let version = |&(id, _): &(SymbolId, u32)| match program.symbols[id].definition {
            Definition::Import(id) => {
                Some((program.imports[id].library, program.imports[id].version?))
            }
            _ => None,
        };
        let mut used: Vec<(LibraryId, &[u8])> = self.symbols.iter().filter_map(version).collect();
        used.sort_unstable();
        used.dedup();
        if used.is_empty() {
            return;
        }
        let numbers: FxHashMap<_, u16> =
            used.iter().copied().zip(UNVERSIONED + 1..=u16::MAX).collect();
        let number = |version| numbers.get(&version).copied().unwrap_or(UNVERSIONED);
        self.versions.u16(0);
        for symbol in &self.symbols {
            self.versions.u16(version(symbol).map_or(UNVERSIONED, number));
        }

        let mut libraries = used.chunk_by(|a, b| a.0 == b.0).peekable();
        while let Some(versions) = libraries.next() {
            let soname = needed[needed.partition_point(|it| it.0 < versions[0].0)].1;
            let size = RECORD_SIZE * (versions.len() as u32 + 1);
            let out = self.needed_versions.u16(1).u16(versions.len() as u16).u32(soname);
            out.u32(RECORD_SIZE).u32(if libraries.peek().is_some() { size } else { 0 });
            for (index, &version) in versions.iter().enumerate() {
                out.u32(elf::hash(version.1))
                    .u16(0)
                    .u16(number(version))
                    .u32(strings.add(version.1));
                out.u32(if index + 1 < versions.len() { RECORD_SIZE } else { 0 });
            }
            self.versioned_libraries += 1;
        }
    }

    fn add_tables(&mut self, plan: &Plan) {
        self.entries.extend([
            (elf::DT_HASH, Entry::Start(Part::Hash)),
            (elf::DT_SYMTAB, Entry::Start(Part::DynamicSymbols)),
            (elf::DT_SYMENT, Entry::Number(SYMBOL_SIZE)),
            (elf::DT_STRTAB, Entry::Start(Part::DynamicStrings)),
            (elf::DT_STRSZ, Entry::Size(Part::DynamicStrings)),
        ]);
        if !plan.fixups.is_empty() {
            self.entries.extend([
                (elf::DT_RELA, Entry::Start(Part::Fixups)),
                (elf::DT_RELASZ, Entry::Size(Part::Fixups)),
                (elf::DT_RELAENT, Entry::Number(FIXUP_SIZE)),
            ]);
        }
        if !self.versions.is_empty() {
            self.entries.extend([
                (elf::DT_VERSYM, Entry::Start(Part::Versions)),
                (elf::DT_VERNEED, Entry::Start(Part::NeededVersions)),
                (elf::DT_VERNEEDNUM, Entry::Number(self.versioned_libraries.into())),
            ]);
        }
    }

    fn add_start_up(&mut self, program: &Program, live: &Live) {
        for (class, start, size) in [
            (Class::EarlyConstructors, elf::DT_PREINIT_ARRAY, elf::DT_PREINIT_ARRAYSZ),
            (Class::Constructors, elf::DT_INIT_ARRAY, elf::DT_INIT_ARRAYSZ),
            (Class::Destructors, elf::DT_FINI_ARRAY, elf::DT_FINI_ARRAYSZ),
        ] {
            if program.atoms.values().any(|atom| atom.class == class) {
                let part = Part::of(class);
                self.entries.extend([(start, Entry::Start(part)), (size, Entry::Size(part))]);
            }
        }
        // Only the C library's own `_init`, in `.init`: any other is just a function of that name.
        for (tag, name, section) in
            [(elf::DT_INIT, "_init", ".init"), (elf::DT_FINI, "_fini", ".fini")]
        {
            if let Some(id) = program.find(name.as_bytes())
                && let Definition::Atom(atom, _) = program.symbols[id].definition
                && program.atoms[atom].name == section.as_bytes()
                && live.has(atom)
            {
                self.entries.push((tag, Entry::Symbol(id)));
            }
        }
    }

    fn add_flags(&mut self, program: &Program, live: &Live, plan: &Plan) {
        let (mut flags, mut more) = (elf::DF_BIND_NOW.0, elf::DF_1_NOW.0);
        if plan.image == Image::Library {
            if plan.slots.keys().any(|key| key.0 == super::machine::Slot::ThreadOffset) {
                flags |= elf::DF_STATIC_TLS.0;
            }
            // With no start files, nothing would withdraw its exit handlers if it were unloaded.
            if let Some(handle) = program.find(MODULE_HANDLE).filter(|&id| live.reaches(id))
                && matches!(program.symbols[handle].definition, Definition::Bound(_))
            {
                more |= elf::DF_1_NODELETE.0;
            }
        } else {
            self.entries.push((elf::DT_DEBUG, Entry::Number(0)));
        }
        if plan.image == Image::Movable {
            more |= elf::DF_1_PIE.0;
        }
        self.entries.push((elf::DT_FLAGS, Entry::Number(flags)));
        self.entries.push((elf::DT_FLAGS_1, Entry::Number(more)));
    }
}

/// The System V hash table: buckets, then for each symbol the next in its bucket.
fn hash_table<'a>(names: impl ExactSizeIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut buckets = vec![0; names.len() | 1];
    let mut chains = vec![0];
    for name in names {
        let bucket = elf::hash(name) as usize % buckets.len();
        chains.push(std::mem::replace(&mut buckets[bucket], chains.len() as u32));
    }
    let counts = [buckets.len() as u32, chains.len() as u32];
    counts.iter().chain(&buckets).chain(&chains).flat_map(|word| word.to_le_bytes()).collect()
}
