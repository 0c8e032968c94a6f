//! Reads an object into atoms and symbols. A symbol starts an atom, and so does each literal.

use super::{Header, Machine, frames};
use crate::program::{
    Atom, AtomId, Binding, Class, Definition, FileId, Symbol, SymbolId, SymbolKind, Visibility,
    text,
};
use crate::resolve::{Resolver, corrupt, unsupported};
use esper_ir::Diagnostic;
use esper_ir::entity::{EntityRef, packed_option::PackedOption};
use object::read::macho::{MachHeader, Nlist, Section as _, Segment, SymbolTable};
use object::{LittleEndian as LE, macho};

pub const FRAMES: &[u8] = b"__eh_frame";
pub const COMPACT_FRAMES: &[u8] = b"__compact_unwind";
pub const THREAD_VARIABLES: &[u8] = b"__thread_vars";

pub struct Section<'a> {
    pub header: &'a macho::Section64<LE>,
    pub class: Option<Class>,
    /// In the object's own addresses.
    pub address: u64,
    pub size: u64,
    pub bytes: &'a [u8],
    /// The offset of each of its atoms, which are numbered from `first` on.
    pub starts: Vec<u64>,
    pub first: usize,
}

impl Section<'_> {
    /// The atom that holds an offset, or ends at it, and the offset in that.
    #[inline]
    fn locate(&self, offset: u64) -> Option<(AtomId, u64)> {
        let index = self.starts.partition_point(|&start| start <= offset).checked_sub(1)?;
        (offset <= self.size)
            .then(|| (AtomId::new(self.first + index), offset - self.starts[index]))
    }
}

/// One of the object's symbols, as its relocations see it.
#[derive(Clone, Copy)]
pub struct Named {
    pub id: SymbolId,
    pub is_weak: bool,
}

pub struct Object<'r, 'a> {
    pub resolver: &'r mut Resolver<'a>,
    pub machine: &'r Machine,
    pub file: FileId,
    pub bytes: &'a [u8],
    pub table: SymbolTable<'a, Header>,
    pub sections: Vec<Section<'a>>,
    pub symbols: Vec<Option<Named>>,
    first_atom: usize,
    /// For each atom from that one on, a symbol at its start that nothing can replace.
    anchors: Vec<PackedOption<SymbolId>>,
}

pub fn read<'a>(
    resolver: &mut Resolver<'a>,
    machine: &Machine,
    file: FileId,
    bytes: &'a [u8],
) -> Result<(), Diagnostic> {
    let header = Header::parse(bytes, 0).map_err(corrupt)?;
    if header.cpusubtype(LE).0 & 0xff == macho::CPU_SUBTYPE_ARM64E.0 {
        return Err(unsupported("arm64e"));
    }
    let (mut sections, mut table) = (Vec::new(), SymbolTable::default());
    for command in header.load_commands(LE, bytes, 0).map_err(corrupt)? {
        let command = command.map_err(corrupt)?;
        machine.check_platform(&command)?;
        if let Some((segment, rest)) = command.segment_64().map_err(corrupt)? {
            for header in segment.sections(LE, rest).map_err(corrupt)? {
                sections.push(read_section(header, machine, bytes)?);
            }
        } else if let Some(command) = command.symtab().map_err(corrupt)? {
            table = command.symbols(LE, bytes).map_err(corrupt)?;
        }
    }
    let (first_atom, symbols) = (resolver.program.atoms.len(), Vec::with_capacity(table.len()));
    let mut object = Object {
        resolver,
        machine,
        file,
        bytes,
        table,
        sections,
        symbols,
        first_atom,
        anchors: Vec::new(),
    };
    if header.flags(LE).contains(macho::MH_SUBSECTIONS_VIA_SYMBOLS) {
        object.split_at_symbols();
    }
    object.add_atoms();
    for raw in table.iter() {
        let named = (!raw.is_stab()).then(|| object.read_symbol(raw)).transpose()?;
        object.symbols.push(named);
    }
    object.read_references()?;
    frames::read(&mut object)
}

fn read_section<'a>(
    header: &'a macho::Section64<LE>,
    machine: &Machine,
    file: &'a [u8],
) -> Result<Section<'a>, Diagnostic> {
    let name = || format!("section {},{}", text(header.segment_name()), text(header.name()));
    let class = classify(header).map_err(|what| unsupported(format!("{}: {what}", name())))?;
    if class.is_some() && header.align(LE) > machine.page.ilog2() {
        return Err(unsupported(format!("{}: an alignment above {}", name(), machine.page)));
    }
    let bytes = header.data(LE, file, header.offset(LE).into());
    let bytes = bytes.map_err(|_| corrupt(format!("{} is cut short", name())))?;
    let (address, size) = (header.addr(LE), header.size(LE));
    let every = |step| (0..size.max(1)).step_by(step).collect();
    let starts = match header.section_type(LE) {
        _ if matches!(class, None | Some(Class::Unwind)) => Vec::new(),
        macho::S_4BYTE_LITERALS => every(4),
        macho::S_8BYTE_LITERALS => every(8),
        macho::S_16BYTE_LITERALS => every(16),
        macho::S_CSTRING_LITERALS if class != Some(Class::Debug) => {
            let follows_zero = |&at: &u64| at == 0 || bytes[at as usize - 1] == 0;
            (0..size.max(1)).filter(follows_zero).collect()
        }
        _ => vec![0],
    };
    Ok(Section { header, class, address, size, bytes, starts, first: 0 })
}

/// `None` for a section that the output does without. The error is what is not supported.
fn classify(header: &macho::Section64<LE>) -> Result<Option<Class>, &'static str> {
    let (segment, name) = (header.segment_name(), header.name());
    let is_code = header
        .flags(LE)
        .intersects(macho::S_ATTR_PURE_INSTRUCTIONS | macho::S_ATTR_SOME_INSTRUCTIONS);
    Ok(Some(match header.section_type(LE) {
        _ if segment == b"__LLVM" || name == b"__llvm_addrsig" => return Ok(None),
        _ if name.starts_with(b"__objc") || name.starts_with(b"__swift") => {
            return Err("Objective-C and Swift");
        }
        macho::S_ZEROFILL => Class::Zero,
        macho::S_THREAD_LOCAL_ZEROFILL => Class::ThreadZero,
        macho::S_THREAD_LOCAL_REGULAR => Class::ThreadData,
        macho::S_MOD_INIT_FUNC_POINTERS => Class::Constructors,
        macho::S_MOD_TERM_FUNC_POINTERS => Class::Destructors,
        macho::S_REGULAR
        | macho::S_COALESCED
        | macho::S_CSTRING_LITERALS
        | macho::S_4BYTE_LITERALS
        | macho::S_8BYTE_LITERALS
        | macho::S_16BYTE_LITERALS
        | macho::S_THREAD_LOCAL_VARIABLES => match (segment, name) {
            (b"__TEXT", FRAMES) | (b"__LD", COMPACT_FRAMES) => Class::Unwind,
            (b"__DWARF", _) => Class::Debug,
            (b"__TEXT", _) if is_code || name == b"__text" => Class::Code,
            (b"__TEXT", _) => Class::ReadOnly,
            _ if is_code => return Err("code outside __TEXT"),
            (b"__DATA_CONST", _) | (b"__DATA", b"__const") => Class::Relocated,
            (b"__DATA", _) => Class::Data,
            _ => return Err("a segment of its own"),
        },
        _ => return Err("this type of section"),
    }))
}

impl<'a> Object<'_, 'a> {
    fn split_at_symbols(&mut self) {
        for raw in self.table.iter() {
            if is_in_section(raw)
                && !raw.n_desc(LE).contains(macho::N_ALT_ENTRY)
                && let Some(section) =
                    self.sections.get_mut(usize::from(raw.n_sect()).wrapping_sub(1))
                && section.class.is_some_and(|class| class < Class::UnwindCommon)
                && let offset = raw.n_value(LE).wrapping_sub(section.address)
                && offset < section.size
            {
                section.starts.push(offset);
            }
        }
    }

    fn add_atoms(&mut self) {
        let atoms = &mut self.resolver.program.atoms;
        for section in &mut self.sections {
            let Some(class) = section.class else { continue };
            section.starts.sort_unstable();
            section.starts.dedup();
            section.first = atoms.len();
            let (name, align) = (section.header.name(), 1 << section.header.align(LE));
            let kept = macho::S_ATTR_NO_DEAD_STRIP | macho::S_ATTR_LIVE_SUPPORT;
            let is_root = class.is_run_by_start_up()
                || class != Class::Debug && section.header.flags(LE).intersects(kept);
            let ends = section.starts.iter().skip(1).chain([&section.size]);
            for (&start, &end) in section.starts.iter().zip(ends) {
                let bytes = section.bytes.get(start as usize..end as usize).unwrap_or_default();
                // An atom is aligned no better than it was in its section.
                let align = 1 << (start | align).trailing_zeros();
                atoms.push(Atom {
                    size: end - start,
                    align,
                    is_root,
                    ..Atom::new(self.file, name, class, bytes)
                });
            }
        }
        self.anchors.resize(atoms.len() - self.first_atom, None.into());
    }

    pub fn section(&self, number: u32) -> Result<&Section<'a>, Diagnostic> {
        let section = self.sections.get((number as usize).wrapping_sub(1));
        section.ok_or_else(|| corrupt(format!("it has no section {number}")))
    }

    fn read_symbol(&mut self, raw: &macho::Nlist64<LE>) -> Result<Named, Diagnostic> {
        let name = raw.name(LE, self.table.strings()).map_err(corrupt)?;
        let (flags, value) = (raw.n_desc(LE), raw.n_value(LE));
        let mut symbol = Symbol {
            file: self.file.into(),
            ..Symbol::new(name, Binding::Global, Definition::None)
        };
        let mut is_weak = flags.contains(macho::N_WEAK_DEF);
        match raw.n_type().typ() {
            macho::N_SECT if !flags.contains(macho::N_SYMBOL_RESOLVER) => {
                let section = self.section(raw.n_sect().into())?;
                let place = section.locate(value.wrapping_sub(section.address));
                symbol.definition = place.map_or(Definition::Discarded, |(id, offset)| {
                    let atom = &mut self.resolver.program.atoms[id];
                    atom.is_root |= flags.contains(macho::N_NO_DEAD_STRIP);
                    symbol.size = atom.size - offset;
                    symbol.kind = if atom.class == Class::Code {
                        SymbolKind::Function
                    } else {
                        SymbolKind::Data
                    };
                    Definition::Atom(id, offset)
                });
            }
            macho::N_ABS => symbol.definition = Definition::Absolute(value),
            macho::N_UNDF if value != 0 && raw.n_type().contains(macho::N_EXT) => {
                let usual = value.min(32).next_power_of_two() as u32;
                let align = Some(flags.0 >> 8 & 0xf)
                    .filter(|&power| power != 0)
                    .map_or(usual, |power| 1 << power);
                (symbol.definition, symbol.size, is_weak) =
                    (Definition::Common { align }, value, false);
            }
            macho::N_UNDF => is_weak = flags.contains(macho::N_WEAK_REF),
            _ => {
                return Err(unsupported(format!(
                    "'{}': an indirect symbol or a resolver",
                    text(name)
                )));
            }
        }
        let definition = symbol.definition;
        let id = if raw.n_type().contains(macho::N_EXT) {
            symbol.binding = if is_weak { Binding::Weak } else { Binding::Global };
            if raw.n_type().contains(macho::N_PEXT) && definition != Definition::None {
                symbol.visibility = Visibility::Hidden;
            }
            self.resolver.add_global(symbol)
        } else {
            // The assembler's own labels would only hide the names that people know.
            let name = if matches!(name, [b'l' | b'L', ..]) { b"" } else { name };
            self.resolver.program.symbols.push(Symbol { name, binding: Binding::Local, ..symbol })
        };
        if let (Definition::Atom(atom, 0), false) = (definition, is_weak) {
            self.anchors[atom.index() - self.first_atom] = id.into();
        }
        Ok(Named { id, is_weak: is_weak && definition == Definition::None })
    }

    /// A symbol and an addend for one of the object's own addresses, in the section at `index` or
    /// else in any.
    #[inline]
    pub fn at(
        &mut self,
        address: u64,
        index: Option<usize>,
    ) -> Result<(SymbolId, i64), Diagnostic> {
        let holds = |section: &&Section| address.wrapping_sub(section.address) < section.size;
        let section =
            index.map_or_else(|| self.sections.iter().find(holds), |it| self.sections.get(it));
        let place = section.and_then(|it| it.locate(address.wrapping_sub(it.address)));
        let (atom, offset) = place.ok_or_else(|| corrupt(format!("nothing is at {address:#x}")))?;
        let anchor = &mut self.anchors[atom.index() - self.first_atom];
        let id = anchor
            .expand()
            .unwrap_or_else(|| self.resolver.program.anchor(Definition::Atom(atom, 0)));
        *anchor = id.into();
        Ok((id, offset as i64))
    }
}

pub fn is_in_section(symbol: &macho::Nlist64<LE>) -> bool {
    !symbol.is_stab() && symbol.n_type().typ() == macho::N_SECT
}
