//! Reads a relocatable object into atoms, symbols and references.

use super::machine::{DISTANCE_BACK, Machine};
use super::{ALIGN_LIMIT, Header, frames, section_table};
use crate::program::{
    Atom, AtomId, Binding, Class, Definition, FileId, Reference, Symbol, SymbolId, SymbolKind,
    Visibility, text,
};
use crate::resolve::{Resolver, corrupt, unsupported};
use esper_ir::Diagnostic;
use object::read::elf::{SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian as LE, SymbolIndex, elf};

type Section = elf::SectionHeader64<LE>;

/// One of the object's symbols, as its relocations see it.
#[derive(Clone, Copy)]
struct Named {
    id: SymbolId,
    is_weak: bool,
    /// Whether this object has a definition that another's may replace.
    is_own_global: bool,
}

struct Object<'r, 'a> {
    resolver: &'r mut Resolver<'a>,
    file: FileId,
    bytes: &'a [u8],
    sections: SectionTable<'a, Header>,
    table: SymbolTable<'a, Header>,
    /// One per section.
    atoms: Vec<Option<AtomId>>,
    /// One per symbol.
    symbols: Vec<Named>,
}

pub fn read<'a>(
    resolver: &mut Resolver<'a>,
    machine: &Machine,
    file: FileId,
    bytes: &'a [u8],
) -> Result<(), Diagnostic> {
    let sections = section_table(bytes)?;
    let table = sections.symbols(LE, bytes, elf::SHT_SYMTAB).map_err(corrupt)?;
    let (atoms, symbols) = (Vec::with_capacity(sections.len()), Vec::with_capacity(table.len()));
    let mut object = Object { resolver, file, bytes, sections, table, atoms, symbols };
    let is_repeated = object.repeated_sections()?;
    object.read_sections(&is_repeated)?;
    object.read_symbols()?;
    object.read_relocations()?;
    for &atom in object.atoms.iter().flatten() {
        if object.resolver.program.atoms[atom].class == Class::UnwindCommon {
            frames::split(&mut object.resolver.program, machine, atom)?;
        }
    }
    Ok(())
}

impl<'a> Object<'_, 'a> {
    /// For each section, whether it is in a group of which an earlier object has a copy.
    fn repeated_sections(&mut self) -> Result<Vec<bool>, Diagnostic> {
        let mut is_repeated = vec![false; self.sections.len()];
        for section in self.sections.iter() {
            if let Some((flags, members)) = section.group(LE, self.bytes).map_err(corrupt)?
                && flags.0 & elf::GRP_COMDAT.0 != 0
            {
                let name = self.group_name(section).map_err(corrupt)?;
                if !self.resolver.claim_group(name) {
                    for member in members {
                        let member = is_repeated.get_mut(member.get(LE) as usize);
                        *member.ok_or_else(|| corrupt("a group lists no section"))? = true;
                    }
                }
            }
        }
        Ok(is_repeated)
    }

    fn group_name(&self, group: &Section) -> object::Result<&'a [u8]> {
        let index = SymbolIndex(group.sh_info(LE) as usize);
        let symbol = self.table.symbol(index)?;
        match self.table.symbol_section(LE, symbol, index)? {
            Some(section) if symbol.st_type() == elf::STT_SECTION => {
                self.sections.section_name(LE, self.sections.section(section)?)
            }
            _ => self.table.symbol_name(LE, symbol),
        }
    }

    fn read_sections(&mut self, is_repeated: &[bool]) -> Result<(), Diagnostic> {
        for (section, &is_repeated) in self.sections.iter().zip(is_repeated) {
            // Debug sections point into their own copy of a group, so that copy stays.
            let is_wanted = |atom: &Atom| !is_repeated || atom.class == Class::Debug;
            let atom = self.read_section(section)?.filter(is_wanted);
            self.atoms.push(atom.map(|atom| self.resolver.program.atoms.push(atom)));
        }
        for (section, &atom) in self.sections.iter().zip(&self.atoms) {
            if section.sh_flags(LE).contains(elf::SHF_LINK_ORDER)
                && let Some(follower) = atom
                && let Some(&Some(leader)) = self.atoms.get(section.sh_link(LE) as usize)
            {
                self.resolver.program.follow(leader, follower);
            }
        }
        Ok(())
    }

    fn read_section(&self, section: &Section) -> Result<Option<Atom<'a>>, Diagnostic> {
        if matches!(section.sh_type(LE), elf::SHT_NULL | elf::SHT_RELA) {
            return Ok(None);
        }
        let name = self.sections.section_name(LE, section).map_err(corrupt)?;
        let class = classify(section, name)
            .map_err(|what| unsupported(format!("section {}: {what}", text(name))))?;
        let Some(class) = class else { return Ok(None) };
        let bytes = section.data(LE, self.bytes).map_err(corrupt)?;
        let is_zero = matches!(class, Class::Zero | Class::ThreadZero);
        Ok(Some(Atom {
            size: if is_zero { section.sh_size(LE) } else { bytes.len() as u64 },
            align: alignment(section.sh_addralign(LE), name)?,
            is_root: class.is_run_by_start_up()
                || matches!(name, b".init" | b".fini")
                || section.sh_flags(LE).contains(elf::SHF_GNU_RETAIN),
            ..Atom::new(self.file, name, class, bytes)
        }))
    }

    fn read_symbols(&mut self) -> Result<(), Diagnostic> {
        for (index, raw) in self.table.enumerate() {
            let mut symbol = self.read_symbol(index, raw)?;
            let own = symbol.definition;
            let id = if symbol.binding == Binding::Local {
                self.resolver.program.symbols.push(symbol)
            } else {
                if own == Definition::Discarded {
                    symbol.definition = Definition::None;
                }
                self.resolver.add_global(symbol)
            };
            let is_weak = symbol.binding == Binding::Weak && own == Definition::None;
            let is_own_global = symbol.binding != Binding::Local
                && matches!(own, Definition::Atom(..) | Definition::Discarded);
            self.symbols.push(Named { id, is_weak, is_own_global });
        }
        Ok(())
    }

    fn read_symbol(
        &self,
        index: SymbolIndex,
        raw: &elf::Sym64<LE>,
    ) -> Result<Symbol<'a>, Diagnostic> {
        let name = self.table.symbol_name(LE, raw).map_err(corrupt)?;
        let binding = match raw.st_bind() {
            elf::STB_LOCAL => Binding::Local,
            elf::STB_GLOBAL => Binding::Global,
            elf::STB_WEAK | elf::STB_GNU_UNIQUE => Binding::Weak,
            other => return Err(corrupt(format!("'{}' has binding {}", text(name), other.0))),
        };
        let value = raw.st_value(LE);
        let definition = match self.table.symbol_section(LE, raw, index).map_err(corrupt)? {
            Some(section) => match self.atoms.get(section.0) {
                Some(&Some(atom)) => Definition::Atom(atom, value),
                Some(None) => Definition::Discarded,
                None => return Err(corrupt(format!("'{}' is in no section", text(name)))),
            },
            None if index.0 == 0 => Definition::Absolute(0),
            None if raw.is_undefined(LE) && binding != Binding::Local => Definition::None,
            None if raw.is_absolute(LE) => Definition::Absolute(value),
            None if raw.is_common(LE) && raw.st_type() != elf::STT_TLS => {
                Definition::Common { align: alignment(value, name)? }
            }
            None => {
                let index = raw.st_shndx(LE).0;
                return Err(unsupported(format!("'{}': section index {index:#x}", text(name))));
            }
        };
        if binding != Binding::Local && definition != Definition::None {
            if name.contains(&b'@') {
                return Err(unsupported(format!("'{}': defining a symbol version", text(name))));
            } else if name == b"__gnu_lto_slim" {
                return Err(unsupported("GCC's intermediate code (-flto)"));
            }
        }
        let visibility = match raw.st_visibility() {
            elf::STV_DEFAULT => Visibility::Default,
            elf::STV_PROTECTED => Visibility::Protected,
            _ => Visibility::Hidden,
        };
        let name = if raw.st_type() == elf::STT_FILE { b"" } else { name };
        let (size, file, kind) = (raw.st_size(LE), self.file.into(), symbol_kind(raw));
        Ok(Symbol { name, definition, size, file, binding, visibility, kind })
    }

    fn read_relocations(&mut self) -> Result<(), Diagnostic> {
        for section in self.sections.iter() {
            if let Some((entries, _)) = section.rela(LE, self.bytes).map_err(corrupt)? {
                match self.atoms.get(section.sh_info(LE) as usize) {
                    Some(&Some(atom)) => self.read_references(atom, entries)?,
                    Some(None) => {}
                    None => return Err(corrupt("relocations are for no section")),
                }
            }
        }
        Ok(())
    }

    fn read_references(
        &mut self,
        atom: AtomId,
        entries: &[elf::Rela64<LE>],
    ) -> Result<(), Diagnostic> {
        let Atom { class, bytes, ref references, .. } = self.resolver.program.atoms[atom];
        if !references.is_empty() {
            return Err(corrupt("a section has two tables of relocations"));
        }
        if entries.is_empty() {
            // An empty range at the end would dangle once `frames::split` gives room back.
            return Ok(());
        }
        let is_frames = class == Class::UnwindCommon;
        let function_fields = if is_frames { frames::function_fields(bytes) } else { Vec::new() };
        let start = self.resolver.program.references.len() as u32;
        for entry in entries {
            let (kind, index) = (entry.r_type(LE, false).0, entry.r_sym(LE, false) as usize);
            let (Some(&named), Ok(offset), false) = (
                self.symbols.get(index),
                u32::try_from(entry.r_offset.get(LE)),
                kind == DISTANCE_BACK,
            ) else {
                return Err(corrupt("a relocation has a bad symbol, offset or type"));
            };
            // These tables describe the object's own code, also where a stronger definition wins.
            let symbol = if named.is_own_global
                && (class == Class::Debug || function_fields.binary_search(&offset).is_ok())
            {
                let own = self.read_symbol(SymbolIndex(index), &self.table.symbols()[index])?;
                self.resolver.program.anchor(own.definition)
            } else {
                named.id
            };
            let (addend, is_weak) = (entry.r_addend.get(LE), named.is_weak);
            self.resolver.program.references.push(Reference {
                offset,
                symbol,
                addend,
                kind,
                is_weak,
            });
        }
        let program = &mut self.resolver.program;
        program.atoms[atom].references = start..program.references.len() as u32;
        Ok(())
    }
}

pub fn symbol_kind(symbol: &elf::Sym64<LE>) -> SymbolKind {
    match symbol.st_type() {
        elf::STT_FUNC => SymbolKind::Function,
        elf::STT_GNU_IFUNC => SymbolKind::Indirect,
        elf::STT_OBJECT | elf::STT_COMMON => SymbolKind::Data,
        elf::STT_TLS => SymbolKind::ThreadLocal,
        _ => SymbolKind::Unknown,
    }
}

fn alignment(align: u64, of: &[u8]) -> Result<u32, Diagnostic> {
    match align.max(1) {
        align if !align.is_power_of_two() => {
            Err(corrupt(format!("the alignment of {} is {align}", text(of))))
        }
        align if align > ALIGN_LIMIT => {
            Err(unsupported(format!("{}: an alignment above {ALIGN_LIMIT}", text(of))))
        }
        align => Ok(align as u32),
    }
}

/// Whether `name` is `family` or `family.something`.
pub fn is_in_family(name: &[u8], family: &str) -> bool {
    matches!(name.strip_prefix(family.as_bytes()), Some([] | [b'.', ..]))
}

/// `None` for a section that the output does without. The error is what is not supported.
fn classify(section: &Section, name: &[u8]) -> Result<Option<Class>, &'static str> {
    let (kind, flags) = (section.sh_type(LE), section.sh_flags(LE));
    let has = |flag| flags.contains(flag);
    let is_debug = name.starts_with(b".debug_") && kind == elf::SHT_PROGBITS;
    Ok(Some(match kind {
        elf::SHT_REL | elf::SHT_CREL => return Err("this form of relocation table"),
        _ if has(elf::SHF_EXCLUDE) => return Ok(None),
        _ if has(elf::SHF_COMPRESSED) || name.starts_with(b".zdebug") => {
            return Err("compression (-gz)");
        }
        _ if name == b".note.GNU-stack" && has(elf::SHF_EXECINSTR) => {
            return Err("an executable stack");
        }
        _ if !has(elf::SHF_ALLOC) => return Ok(is_debug.then_some(Class::Debug)),
        _ if has(elf::SHF_EXECINSTR) && has(elf::SHF_WRITE) => return Err("writable code"),
        elf::SHT_NOTE => return Ok(None),
        elf::SHT_NOBITS if has(elf::SHF_EXECINSTR) => return Err("code without contents"),
        elf::SHT_NOBITS if has(elf::SHF_TLS) => Class::ThreadZero,
        elf::SHT_NOBITS => Class::Zero,
        elf::SHT_PROGBITS if has(elf::SHF_EXECINSTR) => Class::Code,
        _ if name == b".eh_frame" => Class::UnwindCommon,
        _ if is_in_family(name, ".ctors") || is_in_family(name, ".dtors") => {
            return Err("the old form of .init_array and .fini_array");
        }
        _ if kind == elf::SHT_INIT_ARRAY || is_in_family(name, ".init_array") => {
            Class::Constructors
        }
        _ if kind == elf::SHT_FINI_ARRAY || is_in_family(name, ".fini_array") => Class::Destructors,
        _ if kind == elf::SHT_PREINIT_ARRAY || name == b".preinit_array" => {
            Class::EarlyConstructors
        }
        _ if name == b".sframe" => return Ok(None),
        elf::SHT_PROGBITS if has(elf::SHF_TLS) => Class::ThreadData,
        elf::SHT_PROGBITS if is_in_family(name, ".data.rel.ro") => Class::Relocated,
        elf::SHT_PROGBITS if has(elf::SHF_WRITE) => Class::Data,
        elf::SHT_PROGBITS => Class::ReadOnly,
        _ => return Err("this type of section"),
    }))
}
