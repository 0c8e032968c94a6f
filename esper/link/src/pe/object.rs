//! Reads a COFF object into atoms, symbols and references.
//!
//! What a COMDAT section defines is weak, so the first copy wins and nothing reaches the others.

use super::POINTER_PREFIX;
use super::directives::Directives;
use super::rules::{self, Base};
use crate::bytes::number;
use crate::program::{
    Atom, AtomId, Binding, Class, Definition, FileId, Reference, Symbol, SymbolId, SymbolKind,
    Visibility, text,
};
use crate::resolve::{Resolver, corrupt, unsupported};
use esper_ir::Diagnostic;
use esper_ir::entity::packed_option::PackedOption;
use object::read::coff::{CoffHeader, SectionTable, Symbol as RawSymbol, SymbolTable};
use object::{LittleEndian as LE, SymbolIndex, pe};
use rustc_hash::FxHashMap;

/// An entry of `.pdata`: where a function starts and ends, and where its unwind codes are.
pub const FUNCTION_SIZE: usize = 12;

/// These are not part of a DLL's interface.
const UNEXPORTED: [&[u8]; 6] = [POINTER_PREFIX, b".", b"__real@", b"__xmm@", b"__ymm@", b"DllMain"];

#[derive(Clone, Copy, Default)]
struct Section {
    atom: Option<AtomId>,
    is_functions: bool,
    /// Whether another object may have a copy.
    is_shared: bool,
    is_pointer: bool,
}

/// What the object's relocations must know of a weak symbol.
#[derive(Clone, Copy)]
enum Weak {
    MayBeNull,
    /// This object's definition, which another's may replace.
    Own(AtomId, u64),
}

struct Object<'r, 'a, Header: CoffHeader> {
    resolver: &'r mut Resolver<'a>,
    file: FileId,
    bytes: &'a [u8],
    headers: SectionTable<'a>,
    table: SymbolTable<'a, &'a [u8], Header>,
    directives: Directives<'a>,
    sections: Vec<Section>,
    /// One per entry of the table, of which some only continue a symbol.
    symbols: Vec<PackedOption<SymbolId>>,
    weak: FxHashMap<usize, Weak>,
}

pub fn read<'a, Header: CoffHeader>(
    resolver: &mut Resolver<'a>,
    file: FileId,
    bytes: &'a [u8],
) -> Result<(), Diagnostic> {
    let mut offset = 0;
    let header = Header::parse(bytes, &mut offset).map_err(corrupt)?;
    let headers = header.sections(bytes, offset).map_err(corrupt)?;
    let table = header.symbols(bytes).map_err(corrupt)?;
    let (sections, symbols) = (Vec::with_capacity(headers.len()), vec![None.into(); table.len()]);
    let (directives, weak) = Default::default();
    let mut object =
        Object { resolver, file, bytes, headers, table, directives, sections, symbols, weak };
    for header in headers.iter() {
        let section = object.read_section(header)?;
        object.sections.push(section);
    }
    object.read_symbols()?;
    object.read_relocations()?;
    for name in object.directives.exports {
        let symbol = resolver.want(name);
        resolver.program.exports.push(symbol);
    }
    Ok(())
}

/// The name of the output's section: `.text` for `.text$main`.
pub fn family(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == b'$').next().unwrap_or_default()
}

/// Whether the order of its sections means nothing.
pub fn is_usual(family: &[u8]) -> bool {
    let is_within = |usual: &[u8]| matches!(family.strip_prefix(usual), Some([] | [b'.', ..]));
    [&b".text"[..], b".rdata", b".xdata", b".data", b".bss", b".gcc_except_table"]
        .into_iter()
        .any(is_within)
}

/// `None` for a section that the output does without. The error is what is not supported.
fn classify(flags: pe::SectionFlags, name: &[u8]) -> Result<Option<Class>, &'static str> {
    let is_code = flags.intersects(pe::IMAGE_SCN_CNT_CODE | pe::IMAGE_SCN_MEM_EXECUTE);
    let is_zero = flags.contains(pe::IMAGE_SCN_CNT_UNINITIALIZED_DATA);
    let is_writable = flags.contains(pe::IMAGE_SCN_MEM_WRITE);
    Ok(Some(match family(name) {
        [b'.', b'g', b'n', b'u', b'.', b'l', b't', b'o', ..] => return Err("-flto"),
        _ if flags.intersects(pe::IMAGE_SCN_LNK_REMOVE | pe::IMAGE_SCN_LNK_INFO) => {
            return Ok(None);
        }
        _ if is_code && is_writable => return Err("writable code"),
        _ if is_code && is_zero => return Err("code without contents"),
        _ if is_code => Class::Code,
        b".rsrc" => return Err("resources"),
        b".idata" | b".edata" | b".didat" => return Err("a table that the linker makes"),
        // CodeView, and the tables of Control Flow Guard.
        b".debug" | b".gfids" | b".giats" | b".gljmp" | b".gehcont" | b".debug_frame" => {
            return Ok(None);
        }
        b".tls" => Class::ThreadData,
        _ if is_zero => Class::Zero,
        _ if name.starts_with(b".debug_") => Class::Debug,
        _ if name.starts_with(b".zdebug") => return Err("compression (-gz)"),
        _ if name.starts_with(b".ctors") => Class::Constructors,
        _ if name.starts_with(b".dtors") => Class::Destructors,
        b".pdata" => Class::Unwind,
        _ if name.starts_with(b".pdata.") => Class::Unwind,
        _ if is_writable => Class::Data,
        _ => Class::ReadOnly,
    }))
}

fn names_section(symbol: &impl RawSymbol) -> bool {
    symbol.has_aux_section() && symbol.derived_type() != pe::IMAGE_SYM_DTYPE_FUNCTION
}

impl<'a, Header: CoffHeader> Object<'_, 'a, Header> {
    fn read_section(&mut self, header: &'a pe::ImageSectionHeader) -> Result<Section, Diagnostic> {
        let name = header.name(self.table.strings()).map_err(corrupt)?;
        let bytes = header.coff_data(self.bytes);
        let bytes = bytes.map_err(|()| corrupt(format!("section {} is cut short", text(name))))?;
        if name == b".drectve" {
            self.directives.read(bytes)?;
            return Ok(Section::default());
        }
        let flags = header.characteristics.get(LE);
        let class = classify(flags, name)
            .map_err(|what| unsupported(format!("section {}: {what}", text(name))))?;
        let Some(class) = class.filter(|&class| class != Class::Unwind) else {
            return Ok(Section { is_functions: class.is_some(), ..Section::default() });
        };
        // Code walks from the first section of a group to the last, and names none between.
        let is_in_table = name.contains(&b'$') && !is_usual(family(name)) && class != Class::Debug;
        let atom = self.resolver.program.atoms.push(Atom {
            size: header.size_of_raw_data.get(LE).into(),
            align: header.coff_alignment() as u32,
            is_root: (class.is_run_by_start_up() || is_in_table)
                && !flags.contains(pe::IMAGE_SCN_LNK_COMDAT),
            ..Atom::new(self.file, name, class, bytes)
        });
        Ok(Section { atom: Some(atom), ..Section::default() })
    }

    fn index_of(&self, number: usize) -> Result<usize, Diagnostic> {
        let index = number.checked_sub(1).filter(|&index| index < self.sections.len());
        index.ok_or_else(|| corrupt("a symbol is in no section"))
    }

    fn read_symbols(&mut self) -> Result<(), Diagnostic> {
        let mut defined = vec![false; self.sections.len()];
        let mut aliases = Vec::new();
        let mut index = SymbolIndex(0);
        while index.0 < self.table.len() {
            let raw = self.table.symbol(index).map_err(corrupt)?;
            if names_section(raw) {
                if let Some(section) = raw.section()
                    && let section = self.index_of(section.0)?
                    && !std::mem::replace(&mut defined[section], true)
                {
                    self.read_selection(section, index)?;
                }
            } else if raw.storage_class() == pe::IMAGE_SYM_CLASS_WEAK_EXTERNAL {
                let default =
                    self.table.aux_weak_external(index).map_err(corrupt)?.default_symbol();
                let other = self.table.symbol(default).map_err(corrupt)?;
                let is_alias = other.section_number() == pe::IMAGE_SYM_UNDEFINED;
                aliases.extend(is_alias.then_some((index, default)));
                self.read_symbol(index.0, raw, other)?;
            } else if raw.section_number() != pe::IMAGE_SYM_DEBUG {
                self.read_symbol(index.0, raw, raw)?;
            }
            index.0 += 1 + usize::from(raw.number_of_aux_symbols());
        }
        for (weak, default) in aliases {
            let [weak, default] = [self.named(weak.0)?, self.named(default.0)?];
            self.resolver.add_alias(weak, default);
        }
        Ok(())
    }

    /// Most sections' own symbols are never used, so one is read only here.
    #[inline]
    fn named(&mut self, index: usize) -> Result<SymbolId, Diagnostic> {
        if let Some(id) = self.symbols.get(index).and_then(|id| id.expand()) {
            return Ok(id);
        }
        let raw = self.table.symbol(SymbolIndex(index)).ok().filter(|raw| names_section(*raw));
        let raw = raw.ok_or_else(|| corrupt("a symbol does not exist"))?;
        self.read_symbol(index, raw, raw)
    }

    /// Reads what a COMDAT section asks for.
    fn read_selection(&mut self, section: usize, symbol: SymbolIndex) -> Result<(), Diagnostic> {
        let flags = self.headers.iter().as_slice()[section].characteristics.get(LE);
        if !flags.contains(pe::IMAGE_SCN_LNK_COMDAT) {
            return Ok(());
        }
        let record = self.table.aux_section(symbol).map_err(corrupt)?;
        match record.selection {
            pe::IMAGE_COMDAT_SELECT_NODUPLICATES => return Ok(()),
            pe::IMAGE_COMDAT_SELECT_ASSOCIATIVE => {
                let high = if Header::is_type_bigobj() { record.high_number.get(LE) } else { 0 };
                let leader =
                    self.index_of(usize::from(high) << 16 | usize::from(record.number.get(LE)))?;
                if let [Some(leader), Some(follower)] =
                    [leader, section].map(|it| self.sections[it].atom)
                    && self.resolver.program.atoms[follower].class != Class::Debug
                {
                    self.resolver.program.follow(leader, follower);
                }
            }
            pe::IMAGE_COMDAT_SELECT_LARGEST => return Err(unsupported("a COMDAT of the largest")),
            _ => {}
        }
        self.sections[section].is_shared = true;
        Ok(())
    }

    /// `place` is the symbol itself, or for a weak one its default.
    fn read_symbol(
        &mut self,
        index: usize,
        raw: &'a Header::Symbol,
        place: &Header::Symbol,
    ) -> Result<SymbolId, Diagnostic> {
        let name = match names_section(raw) {
            true => b"",
            false => raw.name(self.table.strings()).map_err(corrupt)?,
        };
        let binding = match raw.storage_class() {
            // Compilers make up such a name for the default of a weak symbol, and objects may share it.
            pe::IMAGE_SYM_CLASS_EXTERNAL if !name.starts_with(b".weak.") => Binding::Global,
            pe::IMAGE_SYM_CLASS_WEAK_EXTERNAL => Binding::Weak,
            _ => Binding::Local,
        };
        let name = if name.starts_with(b".weak.") { b"" } else { name };
        let mut symbol =
            Symbol { file: self.file.into(), ..Symbol::new(name, binding, Definition::None) };
        if raw.derived_type() == pe::IMAGE_SYM_DTYPE_FUNCTION {
            symbol.kind = SymbolKind::Function;
        }
        let value = place.value();
        if let Some(section) = place.section() {
            let section = self.index_of(section.0)?;
            let section = &mut self.sections[section];
            section.is_pointer |= name.starts_with(b".refptr.");
            if section.is_shared && binding == Binding::Global {
                symbol.binding = Binding::Weak;
            }
            symbol.definition = section.atom.map_or(Definition::Discarded, |atom| {
                symbol.size = self.resolver.program.atoms[atom].size.saturating_sub(value.into());
                Definition::Atom(atom, value.into())
            });
        } else if place.section_number() == pe::IMAGE_SYM_ABSOLUTE {
            // A default of 0 is how a weak reference is written.
            if value != 0 || binding != Binding::Weak {
                symbol.definition = Definition::Absolute(value.into());
            } else {
                self.weak.insert(index, Weak::MayBeNull);
            }
        } else if value != 0 && binding == Binding::Global {
            let usual = value.min(32).next_power_of_two();
            let align = self.directives.alignments.get(name).map_or(usual, |&it| it.max(usual));
            (symbol.definition, symbol.size) = (Definition::Common { align }, value.into());
        }
        // esper gives a weak definition a section, and excludes it only for the sake of GNU ld.
        if binding == Binding::Weak && raw.section().is_some() {
            self.directives.hidden.remove(name);
        }
        if let (Binding::Weak, Definition::Atom(atom, offset)) = (symbol.binding, symbol.definition)
        {
            self.weak.insert(index, Weak::Own(atom, offset));
        }
        let id = self.add(symbol);
        self.symbols[index] = id.into();
        Ok(id)
    }

    fn add(&mut self, mut symbol: Symbol<'a>) -> SymbolId {
        if symbol.binding == Binding::Local {
            return self.resolver.program.symbols.push(symbol);
        }
        let Symbol { name, definition, .. } = symbol;
        if definition == Definition::None {
            name.strip_prefix(POINTER_PREFIX).map(|pointee| self.resolver.want(pointee));
        } else if !self.directives.exports.is_empty()
            || self.directives.hidden.contains(name)
            || UNEXPORTED.iter().any(|prefix| name.starts_with(prefix))
        {
            symbol.visibility = Visibility::Hidden;
        }
        self.resolver.add_global(symbol)
    }

    fn read_relocations(&mut self) -> Result<(), Diagnostic> {
        let mut references = Vec::new();
        for (index, header) in self.headers.iter().enumerate() {
            let section = self.sections[index];
            let entries = header.coff_relocations(self.bytes).map_err(corrupt)?;
            if entries.is_empty() || section.atom.is_none() && !section.is_functions {
                continue;
            }
            let bytes = header.coff_data(self.bytes).unwrap_or_default();
            let class = section.atom.map(|atom| self.resolver.program.atoms[atom].class);
            references.clear();
            for entry in entries {
                references.push(self.reference(
                    entry,
                    bytes,
                    class.is_none_or(|it| it == Class::Debug),
                )?);
            }
            let Some(atom) = section.atom else {
                self.add_functions(bytes, &mut references)?;
                continue;
            };
            if section.is_pointer
                && bytes.len() <= 16
                && let [only @ Reference { offset: 0, addend: 0, kind: rules::ADDRESS, .. }] =
                    &mut references[..]
            {
                only.kind = rules::DATA_POINTER;
            }
            let program = &mut self.resolver.program;
            let start = program.references.len() as u32;
            program.references.extend(&references);
            program.atoms[atom].references = start..program.references.len() as u32;
        }
        Ok(())
    }

    /// A table that `describes` the object means its own code, also where another definition wins.
    #[inline]
    fn reference(
        &mut self,
        entry: &pe::ImageRelocation,
        bytes: &[u8],
        describes: bool,
    ) -> Result<Reference, Diagnostic> {
        let (offset, kind) = (entry.virtual_address.get(LE), u32::from(entry.typ.get(LE).0));
        let (base, field) = rules::rule(kind).ok_or_else(|| unsupported(rules::name(kind)))?;
        let stored = match field.width() {
            0 => Some(0).filter(|_| offset as usize <= bytes.len()),
            width => number(bytes, offset as usize, width),
        };
        let stored = stored.ok_or_else(|| corrupt("a relocation lies outside its section"))?;
        let addend = if let Base::Here(rest) = base { stored - i64::from(rest) } else { stored };
        let index = entry.symbol_table_index.get(LE) as usize;
        let (symbol, is_weak) = match self.weak.get(&index).copied() {
            Some(Weak::Own(atom, offset)) if describes => {
                (self.resolver.program.anchor(Definition::Atom(atom, offset)), false)
            }
            weak => (self.named(index)?, matches!(weak, Some(Weak::MayBeNull))),
        };
        Ok(Reference { offset, symbol, addend, kind, is_weak })
    }

    /// Makes each entry of `.pdata` an atom that follows its function.
    fn add_functions(
        &mut self,
        bytes: &'a [u8],
        references: &mut [Reference],
    ) -> Result<(), Diagnostic> {
        references.sort_by_key(|reference| reference.offset);
        let is_in_place = |(index, it): (usize, &Reference)| {
            it.offset as usize == 4 * index && it.kind == rules::FROM_IMAGE
        };
        if !references.len().is_multiple_of(3) || !references.iter().enumerate().all(is_in_place) {
            return Err(corrupt("an entry of .pdata lacks an address"));
        }
        let program = &mut self.resolver.program;
        for (entry, fields) in bytes.chunks(FUNCTION_SIZE).zip(references.chunks(3)) {
            if let Definition::Atom(function, _) = program.symbols[fields[0].symbol].definition {
                let rebased =
                    |it: &Reference| Reference { offset: it.offset % FUNCTION_SIZE as u32, ..*it };
                let atom =
                    Atom { align: 4, ..Atom::new(self.file, b".pdata", Class::Unwind, entry) };
                let atom = program.add_atom(atom, fields.iter().map(rebased));
                program.follow(function, atom);
            }
        }
        Ok(())
    }
}
