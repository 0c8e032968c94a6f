//! The Mach-O container.
//!
//! A file has few sections, so those of the object are joined by kind. A symbol at the start of each
//! lets linkers take them apart again.

use super::{Object, Owner, Reloc, RelocKind, Section, SectionKind, Target, embed, max_addend};
use esper_ir::entity::EntityRef;
use esper_ir::{Arch, Linkage, Symbol};
use object::LittleEndian;
use object::macho::*;
use object::write::macho::{
    BuildVersionCommand, DysymtabCommand, Encoder, MachHeader, Nlist, SectionHeader,
    SegmentCommand, SymtabCommand,
};

/// A relocation has 24 bits for a symbol.
const MAX_SYMBOLS: u32 = 1 << 24;

/// A section of the file.
struct Group {
    kind: SectionKind,
    address: u64,
    size: u64,
    align: u64,
    relocs: Vec<u8>,
}

/// Where a section of the object lies.
#[derive(Clone, Copy, Default)]
struct Placed {
    group: usize,
    address: u64,
    /// The index of the symbol at its start.
    symbol: u32,
}

struct File<'a> {
    object: &'a Object,
    target: esper_ir::Target,
    encoder: Encoder<LittleEndian>,
    groups: Vec<Group>,
    /// By section of the object.
    placed: Vec<Placed>,
    /// By symbol of the object.
    indices: Vec<Option<u32>>,
    symbols: Vec<u8>,
    symbol_count: u32,
    strings: Vec<u8>,
}

/// Returns nothing if the object is too large for the fields of this format.
pub fn write(object: &Object, target: esper_ir::Target) -> Option<Vec<u8>> {
    let encoder = Encoder::new(LittleEndian, true);
    let mut file = File {
        object,
        target,
        encoder,
        groups: Vec::new(),
        placed: vec![Placed::default(); object.sections.len()],
        indices: vec![None; object.symbols.iter().len()],
        symbols: Vec::with_capacity(encoder.nlist_size() as usize * object.sections.len()),
        symbol_count: 0,
        strings: vec![0],
    };
    let stored = u32::try_from(file.lay_out()).ok()? as usize;
    let ranges = file.add_symbols();
    let start = (encoder.mach_header_size() + file.commands_size()) as usize;
    let tables = 16 * object.relocs.len() + file.symbols.len() + file.strings.len();
    let mut out = Vec::with_capacity(start + stored + tables + 16);
    out.resize(start + stored, 0);
    for (index, section) in object.sections.iter().enumerate() {
        if section.kind != SectionKind::Zeroed {
            let placed = file.placed[index];
            let place = &mut out[start + placed.address as usize..];
            place[..section.bytes.len()].copy_from_slice(&object.bytes[section.bytes.clone()]);
            for reloc in &object.relocs[section.relocs.clone()] {
                file.add_reloc(placed, reloc, &mut place[reloc.offset as usize..])?;
            }
        }
    }
    file.finish(&mut out, start, &ranges);
    (u32::try_from(out.len()).is_ok() && file.symbol_count <= MAX_SYMBOLS).then_some(out)
}

/// The order of the file's sections. What takes no room in the file must come last.
fn rank(kind: SectionKind) -> u8 {
    match kind {
        SectionKind::Code => 0,
        SectionKind::ReadOnly => 1,
        SectionKind::CallSites => 2,
        SectionKind::Unwinding => 3,
        SectionKind::Relocated | SectionKind::Pointer => 4,
        SectionKind::Data => 5,
        SectionKind::Debug(_) | SectionKind::Directives => 6,
        SectionKind::Zeroed => 7,
    }
}

/// The segment, the name without its underscores, and the flags of a section.
fn describe(kind: SectionKind) -> (&'static str, &'static str, SectionFlags) {
    let (regular, code) =
        (S_REGULAR.to_flags(), S_ATTR_PURE_INSTRUCTIONS | S_ATTR_SOME_INSTRUCTIONS);
    let frames = S_ATTR_NO_TOC | S_ATTR_STRIP_STATIC_SYMS | S_ATTR_LIVE_SUPPORT;
    match kind {
        SectionKind::Code => ("TEXT", "text", code),
        SectionKind::ReadOnly => ("TEXT", "const", regular),
        SectionKind::CallSites => ("TEXT", "gcc_except_tab", regular),
        SectionKind::Unwinding => ("TEXT", "eh_frame", frames.with_type(S_COALESCED)),
        SectionKind::Relocated | SectionKind::Pointer => ("DATA", "const", regular),
        SectionKind::Data => ("DATA", "data", regular),
        SectionKind::Debug(id) => ("DWARF", &id.name()[1..], S_ATTR_DEBUG),
        SectionKind::Zeroed => ("DATA", "bss", S_ZEROFILL.to_flags()),
        SectionKind::Directives => unreachable!("only COFF has these"),
    }
}

fn underscored(name: &str) -> [u8; 16] {
    let mut bytes = b"__".iter().chain(name.as_bytes());
    std::array::from_fn(|_| bytes.next().copied().unwrap_or(0))
}

impl File<'_> {
    /// Gives each section its address. Returns the end of those that take room in the file.
    fn lay_out(&mut self) -> u64 {
        let (sections, groups) = (&self.object.sections, &mut self.groups);
        for &Section { kind, .. } in sections {
            if groups.iter().all(|group| group.kind != kind) {
                groups.push(Group { kind, address: 0, size: 0, align: 1, relocs: Vec::new() });
            }
        }
        groups.sort_by_key(|group| rank(group.kind));
        for (section, placed) in sections.iter().zip(&mut self.placed) {
            placed.group = groups.iter().take_while(|group| group.kind != section.kind).count();
            let group = &mut groups[placed.group];
            placed.address = group.size.next_multiple_of(section.align);
            group.size = placed.address + section.size;
            group.align = group.align.max(section.align);
        }
        let (mut end, mut stored) = (0_u64, 0);
        for group in groups.iter_mut() {
            group.address = end.next_multiple_of(group.align);
            end = group.address + group.size;
            if group.kind != SectionKind::Zeroed {
                stored = end;
            }
        }
        self.placed.iter_mut().for_each(|placed| placed.address += groups[placed.group].address);
        stored
    }

    /// Adds the local symbols, the other definitions, and the undefined ones, in that order.
    fn add_symbols(&mut self) -> DysymtabCommand {
        let object = self.object;
        for (index, section) in object.sections.iter().enumerate() {
            match (section.owner, section.kind) {
                (Owner::Defines(symbol), _)
                    if object.symbols[symbol].linkage == Linkage::Private =>
                {
                    self.add_symbol(symbol, Some(index));
                }
                (_, SectionKind::CallSites) => self.add_label(index, "GCC_except_table"),
                // Relocations subtract it. Linkers drop a name that starts with this letter.
                (_, SectionKind::Unwinding) if self.target.arch() == Arch::Arm64 => {
                    self.add_label(index, "ltmp");
                }
                _ => {}
            }
        }
        let nlocalsym = self.symbol_count;
        for (index, section) in object.sections.iter().enumerate() {
            if let Owner::Defines(symbol) = section.owner
                && object.symbols[symbol].linkage != Linkage::Private
            {
                self.add_symbol(symbol, Some(index));
            }
        }
        let (iundefsym, referenced) = (self.symbol_count, object.referenced());
        for (symbol, _) in object.symbols.iter() {
            if referenced[symbol.index()] && self.indices[symbol.index()].is_none() {
                self.add_symbol(symbol, None);
            }
        }
        DysymtabCommand {
            nlocalsym,
            iextdefsym: nlocalsym,
            nextdefsym: iundefsym - nlocalsym,
            iundefsym,
            nundefsym: self.symbol_count - iundefsym,
            ..DysymtabCommand::default()
        }
    }

    fn add_symbol(&mut self, symbol: Symbol, section: Option<usize>) {
        let symbols = &self.object.symbols;
        let (scope, n_desc) = match symbols[symbol].linkage {
            Linkage::Private => (SymbolFlags(0), SymbolDesc(0)),
            Linkage::Weak => (N_EXT, if section.is_some() { N_WEAK_DEF } else { N_WEAK_REF }),
            Linkage::Export | Linkage::Extern => (N_EXT, SymbolDesc(0)),
        };
        self.indices[symbol.index()] = Some(self.symbol_count);
        self.push_symbol(["_", symbols.name(symbol)], section, scope, n_desc);
    }

    fn add_label(&mut self, section: usize, prefix: &str) {
        let name = [prefix, &section.to_string()];
        self.push_symbol(name, Some(section), SymbolFlags(0), SymbolDesc(0));
    }

    fn push_symbol(
        &mut self,
        name: [&str; 2],
        section: Option<usize>,
        scope: SymbolFlags,
        n_desc: SymbolDesc,
    ) {
        let n_strx = self.strings.len() as u32;
        let mut entry = Nlist { n_strx, n_type: scope, n_sect: 0, n_desc, n_value: 0 };
        if let Some(placed) = section.map(|section| &mut self.placed[section]) {
            placed.symbol = self.symbol_count;
            entry.n_type = SymbolFlags(scope.0 | N_SECT.0);
            (entry.n_sect, entry.n_value) = (placed.group as u8 + 1, placed.address);
        }
        name.iter().for_each(|part| self.strings.extend_from_slice(part.as_bytes()));
        self.strings.push(0);
        self.encoder.nlist(&mut self.symbols, &entry);
        self.symbol_count += 1;
    }

    /// Adds a relocation of the section at `from`, whose field starts `place`.
    fn add_reloc(&mut self, from: Placed, reloc: &Reloc, place: &mut [u8]) -> Option<()> {
        let to = match reloc.target {
            Target::Symbol(symbol) => Placed { symbol: self.indices[symbol.index()]?, ..from },
            Target::Section(section) => self.placed[section.0 as usize],
        };
        let (group, encoder, addend) = (&mut self.groups[from.group], self.encoder, reloc.addend);
        let (address, is_debug) =
            (from.address + u64::from(reloc.offset), matches!(group.kind, SectionKind::Debug(_)));
        let r_address = (address - group.address) as u32;
        let mut push = |r_type, r_symbolnum, r_extern, r_pcrel, r_length| {
            let info =
                RelocationInfo { r_address, r_symbolnum, r_pcrel, r_length, r_extern, r_type };
            encoder.relocation(&mut group.relocs, &info);
        };
        // Both processors have one number for `UNSIGNED`.
        match (reloc.kind, self.target.arch()) {
            // Debug sections are never joined with others, so offsets in them are final.
            (RelocKind::Absolute32, _) => embed(place, 4, addend),
            (RelocKind::Absolute64, _) if is_debug => {
                embed(place, 8, to.address as i64 + addend);
                push(X86_64_RELOC_UNSIGNED, to.group as u32 + 1, false, false, 3);
            }
            (RelocKind::Absolute64, _) => {
                embed(place, 8, addend);
                push(X86_64_RELOC_UNSIGNED, to.symbol, true, false, 3);
            }
            // Only `__eh_frame` has these, and linkers know where its pointers are.
            (RelocKind::Relative64, Arch::X86_64) => {
                embed(place, 8, to.address as i64 - address as i64 + addend);
            }
            (RelocKind::Relative64, _) => {
                embed(place, 8, addend - i64::from(reloc.offset));
                push(ARM64_RELOC_SUBTRACTOR, from.symbol, true, false, 3);
                push(ARM64_RELOC_UNSIGNED, to.symbol, true, false, 3);
            }
            (kind, Arch::X86_64) => {
                // Distances count from the end of the field.
                embed(place, 4, addend + 4);
                push(x86_64_type(kind, addend + 4), to.symbol, true, true, 2);
            }
            _ if addend > max_addend(self.target) => return None,
            (kind, _) => {
                if addend != 0 {
                    push(ARM64_RELOC_ADDEND, addend as u32, false, false, 2);
                }
                let (ty, is_relative) = arm64_type(kind);
                push(ty, to.symbol, true, is_relative, 2);
            }
        }
        Some(())
    }

    fn commands_size(&self) -> u64 {
        self.encoder.segment_command_size(self.groups.len() as u32)
            + self.encoder.build_version_command_size(0)
            + self.encoder.symtab_command_size()
            + self.encoder.dysymtab_command_size()
    }

    /// Appends the tables to `out`, and fills in what comes before its sections, at `start`.
    fn finish(&self, out: &mut Vec<u8>, start: usize, ranges: &DysymtabCommand) {
        let (encoder, mut head) = (self.encoder, Vec::with_capacity(start));
        let (cputype, cpusubtype, minos) = match self.target.arch() {
            Arch::X86_64 => (CPU_TYPE_X86_64, CPU_SUBTYPE_X86_64_ALL, Version::new(10, 15, 0)),
            _ => (CPU_TYPE_ARM64, CPU_SUBTYPE_ARM64_ALL, Version::new(11, 0, 0)),
        };
        let header = MachHeader {
            cputype,
            cpusubtype: cpusubtype.into(),
            filetype: MH_OBJECT,
            ncmds: 4,
            sizeofcmds: self.commands_size() as u32,
            flags: MH_SUBSECTIONS_VIA_SYMBOLS,
        };
        encoder.mach_header(&mut head, &header);
        let anything = VM_PROT_READ | VM_PROT_WRITE | VM_PROT_EXECUTE;
        let segment = SegmentCommand {
            segname: [0; 16],
            vmaddr: 0,
            vmsize: self.groups.last().map_or(0, |last| last.address + last.size),
            fileoff: start as u64,
            filesize: (out.len() - start) as u64,
            maxprot: anything,
            initprot: anything,
            nsects: self.groups.len() as u32,
            flags: SegmentFlags(0),
        };
        encoder.segment_command(&mut head, &segment);

        out.resize(out.len().next_multiple_of(8), 0);
        for group in &self.groups {
            let (segment, name, flags) = describe(group.kind);
            let is_stored = group.kind != SectionKind::Zeroed;
            let section = SectionHeader {
                sectname: underscored(name),
                segname: underscored(segment),
                addr: group.address,
                size: group.size,
                offset: if is_stored { (start as u64 + group.address) as u32 } else { 0 },
                align: group.align.ilog2(),
                reloff: if group.relocs.is_empty() { 0 } else { out.len() as u32 },
                nreloc: (group.relocs.len() as u64 / encoder.relocation_size()) as u32,
                flags,
                reserved1: 0,
                reserved2: 0,
                reserved3: 0,
            };
            encoder.section_header(&mut head, &section);
            out.extend_from_slice(&group.relocs);
        }
        let version =
            BuildVersionCommand { platform: PLATFORM_MACOS, minos, sdk: Version(0), ntools: 0 };
        encoder.build_version_command(&mut head, &version);
        let table = SymtabCommand {
            symoff: out.len() as u32,
            nsyms: self.symbol_count,
            stroff: (out.len() + self.symbols.len()) as u32,
            strsize: self.strings.len().next_multiple_of(8) as u32,
        };
        encoder.symtab_command(&mut head, &table);
        encoder.dysymtab_command(&mut head, ranges);
        out.extend_from_slice(&self.symbols);
        out.extend_from_slice(&self.strings);
        out.resize(out.len().next_multiple_of(8), 0);
        out[..start].copy_from_slice(&head);
    }
}

fn x86_64_type(kind: RelocKind, addend: i64) -> RelocationType {
    match (kind, addend) {
        (RelocKind::Call, _) => X86_64_RELOC_BRANCH,
        (RelocKind::Got, _) => X86_64_RELOC_GOT_LOAD,
        (RelocKind::GotData, _) => X86_64_RELOC_GOT,
        // An immediate follows the field, so that the sum points before its symbol.
        (_, -1) => X86_64_RELOC_SIGNED_1,
        (_, -2) => X86_64_RELOC_SIGNED_2,
        (_, -4) => X86_64_RELOC_SIGNED_4,
        _ => X86_64_RELOC_SIGNED,
    }
}

/// Also whether it is relative to the instruction.
fn arm64_type(kind: RelocKind) -> (RelocationType, bool) {
    match kind {
        RelocKind::Call => (ARM64_RELOC_BRANCH26, true),
        RelocKind::Got => (ARM64_RELOC_GOT_LOAD_PAGE21, true),
        RelocKind::InGotPage => (ARM64_RELOC_GOT_LOAD_PAGEOFF12, false),
        RelocKind::GotData => (ARM64_RELOC_POINTER_TO_GOT, true),
        RelocKind::Page => (ARM64_RELOC_PAGE21, true),
        // Linkers read the size of an access from the instruction.
        _ => (ARM64_RELOC_PAGEOFF12, false),
    }
}
