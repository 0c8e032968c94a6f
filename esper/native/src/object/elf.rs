//! The ELF container.
//!
//! Section `n` of the object is section `n + 1` of the file, and symbol `n + 1` stands for its
//! start. One string, such as `.rela.text.main`, names a symbol, its section and its relocations.

use super::{Object, Owner, RelocKind, Section, SectionKind, Target};
use esper_ir::entity::EntityRef;
use esper_ir::{Arch, Linkage, Symbol};
use object::LittleEndian;
use object::elf::*;
use object::write::elf::{Encoder, FileHeader, FileHeaderLayout, Rel, SectionHeader, Sym};

const RELA: &str = ".rela";

struct File<'a> {
    object: &'a Object,
    arch: Arch,
    encoder: Encoder<LittleEndian>,
    out: Vec<u8>,
    strings: Vec<u8>,
    /// Without the null one.
    headers: Vec<SectionHeader>,
    symbols: Vec<u8>,
    /// For each symbol, its section if the symbol table has no room for that number.
    large_indices: Vec<u32>,
    /// By symbol of the object.
    uses: Vec<Use>,
    referenced: Vec<bool>,
}

#[derive(Clone, Copy, Default)]
struct Use {
    /// The file's section that defines it, or 0, and then its name.
    section: u32,
    name: u32,
    index: u32,
}

pub fn write(object: &Object, arch: Arch) -> Vec<u8> {
    let e_machine = if arch == Arch::X86_64 { EM_X86_64 } else { EM_AARCH64 };
    let encoder = Encoder::new(LittleEndian, true, e_machine);
    let (sections, relocs) = (object.sections.len(), object.relocs.len());
    let mut file = File {
        object,
        arch,
        encoder,
        out: Vec::with_capacity(object.bytes.len() + 24 * relocs + 256 * sections + 1024),
        strings: vec![0],
        headers: Vec::with_capacity(2 * sections + 4),
        symbols: Vec::with_capacity(48 * sections),
        large_indices: Vec::with_capacity(2 * sections),
        uses: vec![Use::default(); object.symbols.iter().len()],
        referenced: object.referenced(),
    };
    file.out.resize(encoder.file_header_size() as usize, 0);
    object.sections.iter().for_each(|section| file.add_section(section));
    // Its presence says that the stack need not be executable.
    file.add_table(
        ".note.GNU-stack",
        SectionHeader { sh_type: SHT_PROGBITS, ..Default::default() },
        &[],
    );
    let symbol_table = file.add_symbols();
    for (index, section) in object.sections.iter().enumerate() {
        file.add_relocs(index, section, symbol_table);
    }
    file.finish(symbol_table, e_machine)
}

impl File<'_> {
    fn add_section(&mut self, section: &Section) {
        let (prefix, sh_type, sh_flags) = match section.kind {
            SectionKind::Code => (".text", SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR),
            SectionKind::Data => (".data", SHT_PROGBITS, SHF_ALLOC | SHF_WRITE),
            SectionKind::ReadOnly => (".rodata", SHT_PROGBITS, SHF_ALLOC),
            SectionKind::Relocated | SectionKind::Pointer => {
                (".data.rel.ro", SHT_PROGBITS, SHF_ALLOC | SHF_WRITE)
            }
            SectionKind::Zeroed => (".bss", SHT_NOBITS, SHF_ALLOC | SHF_WRITE),
            SectionKind::CallSites => (".gcc_except_table", SHT_PROGBITS, SHF_ALLOC),
            SectionKind::Debug(id) => (id.name(), SHT_PROGBITS, SectionFlags(0)),
            SectionKind::Unwinding => (".eh_frame", SHT_PROGBITS, SHF_ALLOC),
            SectionKind::Directives => unreachable!("only COFF has these"),
        };
        if !section.relocs.is_empty() {
            self.strings.extend_from_slice(RELA.as_bytes());
        }
        let sh_name = self.strings.len() as u32;
        self.strings.extend_from_slice(prefix.as_bytes());
        if let Owner::Defines(symbol) | Owner::Serves(symbol) = section.owner {
            let name = self.object.symbols.name(symbol);
            // Linkers make `.data.rel.ro` read-only, even if it is the variable `rel.ro`.
            self.strings.extend_from_slice(if name.starts_with("rel.") { b".." } else { b"." });
            let name = self.add_string(name);
            if let Owner::Defines(_) = section.owner {
                let section = self.headers.len() as u32 + 1;
                self.uses[symbol.index()] = Use { section, name, ..Use::default() };
            }
        } else {
            self.strings.push(0);
        }

        let (sh_size, sh_addralign) = (section.size, section.align);
        let sh_offset = self.align(sh_addralign);
        if sh_type != SHT_NOBITS {
            self.out.extend_from_slice(&self.object.bytes[section.bytes.clone()]);
            self.out.resize((sh_offset + sh_size) as usize, 0);
        }
        let header = SectionHeader { sh_name, sh_type, sh_flags, ..SectionHeader::default() };
        self.headers.push(SectionHeader { sh_offset, sh_size, sh_addralign, ..header });
    }

    /// Returns the index of the symbol table.
    fn add_symbols(&mut self) -> u32 {
        let object = self.object;
        self.push_symbol(0, SymbolInfo::new(STB_LOCAL, STT_NOTYPE), 0, 0);
        for section in 1..=object.sections.len() as u32 {
            self.push_symbol(0, SymbolInfo::new(STB_LOCAL, STT_SECTION), section, 0);
        }
        let with_privacy = |is_private: bool| {
            let all = object.symbols.iter();
            all.filter(move |(_, entry)| (entry.linkage == Linkage::Private) == is_private)
        };
        with_privacy(true).for_each(|(symbol, _)| self.add_symbol(symbol));
        let locals = self.large_indices.len() as u32;
        with_privacy(false).for_each(|(symbol, _)| self.add_symbol(symbol));

        let symbols = std::mem::take(&mut self.symbols);
        let table =
            self.add_table(".symtab", self.encoder.symtab_section_header(0, locals), &symbols);
        if self.large_indices.iter().any(|&index| index != 0) {
            let bytes: Vec<u8> = self.large_indices.iter().flat_map(|i| i.to_le_bytes()).collect();
            self.add_table(
                ".symtab_shndx",
                self.encoder.symtab_shndx_section_header(table),
                &bytes,
            );
        }
        table
    }

    fn add_symbol(&mut self, symbol: Symbol) {
        let (symbols, Use { section, name, .. }) =
            (&self.object.symbols, self.uses[symbol.index()]);
        let binding = match symbols[symbol].linkage {
            Linkage::Private => STB_LOCAL,
            Linkage::Weak => STB_WEAK,
            Linkage::Export | Linkage::Extern => STB_GLOBAL,
        };
        self.uses[symbol.index()].index = self.large_indices.len() as u32;
        if let Some(defined) = section.checked_sub(1).map(|at| &self.object.sections[at as usize]) {
            let kind = if defined.kind == SectionKind::Code { STT_FUNC } else { STT_OBJECT };
            self.push_symbol(name, SymbolInfo::new(binding, kind), section, defined.size);
        } else if self.referenced[symbol.index()] {
            let name = self.add_string(symbols.name(symbol));
            self.push_symbol(name, SymbolInfo::new(binding, STT_NOTYPE), 0, 0);
        }
    }

    fn push_symbol(&mut self, st_name: u32, st_info: SymbolInfo, section: u32, st_size: u64) {
        let (section, st_other) = (Some(section), SymbolOther::default());
        let sym =
            Sym { section, st_name, st_info, st_other, st_shndx: SHN_UNDEF, st_value: 0, st_size };
        self.large_indices.push(self.encoder.symbol(&mut self.symbols, &sym).unwrap_or(0));
    }

    fn add_relocs(&mut self, index: usize, section: &Section, symbol_table: u32) {
        if section.relocs.is_empty() {
            return;
        }
        let sh_offset = self.align(8);
        for reloc in &self.object.relocs[section.relocs.clone()] {
            let r_sym = match reloc.target {
                Target::Symbol(symbol) => self.uses[symbol.index()].index,
                Target::Section(section) => section.0 + 1,
            };
            let (r_offset, r_type) = (reloc.offset.into(), reloc_type(self.arch, reloc.kind));
            let rel = Rel { r_offset, r_sym, r_type, r_addend: reloc.addend };
            self.encoder.relocation(&mut self.out, true, &rel);
        }
        self.headers.push(SectionHeader {
            sh_name: self.headers[index].sh_name - RELA.len() as u32,
            sh_flags: SHF_INFO_LINK,
            sh_offset,
            sh_size: self.out.len() as u64 - sh_offset,
            sh_link: symbol_table,
            sh_info: index as u32 + 1,
            ..self.encoder.relocation_section_header(true)
        });
    }

    fn finish(mut self, symbol_table: u32, e_machine: Machine) -> Vec<u8> {
        let sh_name = self.add_string(".strtab");
        let strings = std::mem::take(&mut self.strings);
        let header = SectionHeader { sh_name, ..self.encoder.strtab_section_header() };
        let shstrtab_index = self.add_bytes(header, &strings);
        self.headers[symbol_table as usize - 1].sh_link = shstrtab_index;

        let (e_shoff, section_num) = (self.align(8), self.headers.len() as u32 + 1);
        let layout =
            FileHeaderLayout { e_shoff, section_num, shstrtab_index, ..Default::default() };
        self.encoder.null_section_header(&mut self.out, &layout);
        self.headers.iter().for_each(|header| self.encoder.section_header(&mut self.out, header));
        let header = FileHeader { e_type: ET_REL, e_machine, ..FileHeader::default() };
        let written = self.encoder.file_header(&mut &mut self.out[..], &header, &layout);
        written.expect("a file without segments has a valid header");
        self.out
    }

    fn add_table(&mut self, name: &str, header: SectionHeader, bytes: &[u8]) -> u32 {
        let sh_name = self.add_string(name);
        self.add_bytes(SectionHeader { sh_name, ..header }, bytes)
    }

    fn add_bytes(&mut self, header: SectionHeader, bytes: &[u8]) -> u32 {
        let sh_offset = self.align(8);
        self.out.extend_from_slice(bytes);
        self.headers.push(SectionHeader { sh_offset, sh_size: bytes.len() as u64, ..header });
        self.headers.len() as u32
    }

    fn add_string(&mut self, text: &str) -> u32 {
        let start = self.strings.len() as u32;
        self.strings.extend_from_slice(text.as_bytes());
        self.strings.push(0);
        start
    }

    fn align(&mut self, align: u64) -> u64 {
        self.out.resize(self.out.len().next_multiple_of(align as usize), 0);
        self.out.len() as u64
    }
}

fn reloc_type(arch: Arch, kind: RelocKind) -> RelocationType {
    let (x86_64, arm64) = match kind {
        RelocKind::Keep => (R_X86_64_NONE, R_AARCH64_NONE),
        RelocKind::Absolute64 => (R_X86_64_64, R_AARCH64_ABS64),
        RelocKind::Absolute32 => (R_X86_64_32, R_AARCH64_ABS32),
        RelocKind::Relative32 => (R_X86_64_PC32, R_AARCH64_PREL32),
        RelocKind::Call => (R_X86_64_PLT32, R_AARCH64_CALL26),
        RelocKind::Got => (R_X86_64_REX_GOTPCRELX, R_AARCH64_ADR_GOT_PAGE),
        RelocKind::Page => return R_AARCH64_ADR_PREL_PG_HI21,
        RelocKind::InPage => return R_AARCH64_ADD_ABS_LO12_NC,
        RelocKind::Access(0) => return R_AARCH64_LDST8_ABS_LO12_NC,
        RelocKind::Access(1) => return R_AARCH64_LDST16_ABS_LO12_NC,
        RelocKind::Access(2) => return R_AARCH64_LDST32_ABS_LO12_NC,
        RelocKind::Access(_) => return R_AARCH64_LDST64_ABS_LO12_NC,
        RelocKind::InGotPage => return R_AARCH64_LD64_GOT_LO12_NC,
        RelocKind::Relative64 | RelocKind::InImage | RelocKind::GotData => {
            unreachable!("only other containers ask for these")
        }
    };
    if arch == Arch::X86_64 { x86_64 } else { arm64 }
}
