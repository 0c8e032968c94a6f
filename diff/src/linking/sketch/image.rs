//! A linked file as it is in memory once a loader has moved it and bound its imports.
//!
//! Nothing runs. What is imported gets a made-up address that its name decides.

use crate::{hash, inspect};
use anyhow::{Context, Result, bail, ensure};
use esper::ir::{Arch, Target};
use object::read::NameOrOrdinal;
use object::read::elf::{ElfFile64, ProgramHeader, Sym};
use object::read::macho::MachOFile64;
use object::read::pe::{Import, PeFile64};
use object::{Endianness, File, LittleEndian as LE, Object, ObjectSection, ObjectSegment};
use object::{ObjectSymbol, SymbolFlags, SymbolIndex, SymbolKind, elf, macho, pe};
use std::collections::BTreeMap;

const E: Endianness = Endianness::Little;

/// How far the loader moves an image that lets it.
const SLIDE: u64 = 0x1234_0000_0000;
/// Where other modules start.
const OUTSIDE: u64 = 0x5000_0000_0000;
/// The number of a library among the modules with thread-locals, and the offset of its block.
pub const OWN_MODULE: u64 = 77;
const OWN_BLOCK: u64 = 0x7700_0000;
/// The first word of a descriptor.
pub const DESCRIPTOR: u64 = 0xde5c;

/// The address of what another module defines, or for a thread-local its offset.
pub fn outside(name: &str) -> u64 {
    OUTSIDE | (hash::stable(&[name.as_bytes()]) & 0xfff_ffff_0000)
}

/// What the function at `chooser` answers.
pub fn chosen(chooser: u64) -> u64 {
    !chooser
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Run,
    Write,
    Unloaded,
}

#[derive(Debug)]
pub struct Section {
    pub name: String,
    pub address: u64,
    pub size: u64,
    pub align: u64,
    pub access: Access,
    /// Its type and flags, as a draft has them.
    pub kind: (u32, u64),
    /// Zeroes follow them.
    pub bytes: Vec<u8>,
}

#[derive(Debug)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
    /// In [`Image::sections`].
    pub section: Option<usize>,
    pub is_local: bool,
    pub is_weak: bool,
    pub kind: SymbolKind,
    /// ELF's visibility, or Mach-O's `n_type`.
    pub flags: u8,
}

#[derive(Default)]
pub struct Image {
    pub file: Vec<u8>,
    pub slide: u64,
    /// Where its header is.
    pub base: u64,
    pub entry: u64,
    pub sections: Vec<Section>,
    pub symbols: BTreeMap<String, Symbol>,
    pub undefined: Vec<String>,
    pub exports: BTreeMap<String, u64>,
    pub libraries: Vec<String>,
    /// The library that each comes from, if the format tells, and whether it may be missing.
    pub imports: BTreeMap<String, (String, bool)>,
    /// The imports that have an address in an ELF executable, and those that are copied there.
    pub stand_ins: BTreeMap<String, u64>,
    pub copies: BTreeMap<u64, String>,
    /// The address of the first thread-local, and its offset from the thread pointer.
    pub thread_block: (u64, u64),
    /// What the loader wrote.
    written: BTreeMap<u64, u64>,
    is_arm: bool,
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Image {
    pub fn load(bytes: Vec<u8>, target: Target) -> Result<Image> {
        let file = File::parse(&*bytes)?;
        let is_fixed =
            matches!(&file, File::Elf64(it) if it.elf_header().e_type.get(E) == elf::ET_EXEC);
        let slide = if is_fixed { 0 } else { SLIDE };
        let is_arm = target.arch() == Arch::Arm64;
        let mut image = Image { slide, is_arm, entry: file.entry() + slide, ..Image::default() };
        for it in file.sections() {
            image.sections.push(Section {
                name: it.name()?.to_owned(),
                address: it.address() + slide,
                size: it.size(),
                align: it.align(),
                access: Access::Unloaded,
                kind: (0, 0),
                bytes: it.data()?.to_vec(),
            });
        }
        match &file {
            File::Elf64(file) => image.load_elf(file)?,
            File::MachO64(file) => image.load_macho(file)?,
            File::Pe64(file) => image.load_pe(file)?,
            _ => bail!("the output is of no known format"),
        }
        for it in file.symbols() {
            if it.is_undefined() {
                image.undefined.push(it.name()?.to_owned());
                continue;
            }
            let section = it.section_index().map(|index| index.0 - 1);
            let start = match (&file, it.kind()) {
                (File::Elf64(_), SymbolKind::Tls) => image.thread_block.0,
                _ => section.map_or(0, |_| slide),
            };
            let flags = match it.flags() {
                SymbolFlags::Elf { st_other, .. } => st_other.0,
                SymbolFlags::MachO { n_type, .. } => n_type.0,
                _ => 0,
            };
            let (address, size, kind) = (it.address() + start, it.size(), it.kind());
            let (is_local, is_weak) = (it.is_local(), it.is_weak());
            let symbol = Symbol { address, size, section, is_local, is_weak, kind, flags };
            image.symbols.insert(it.name()?.to_owned(), symbol);
        }
        image.exports = inspect::exports(&file)?.into_iter().collect();
        for library in file.import_libraries()? {
            image.libraries.push(text(library?.name()));
        }
        for import in file.imports()? {
            let import = import?;
            let name = match import.name() {
                NameOrOrdinal::Name(name) => text(name),
                NameOrOrdinal::Ordinal(number) => format!("#{number}"),
            };
            image.imports.insert(name, (text(import.library()), import.is_weak()));
        }
        drop(file);
        Ok(Image { file: bytes, ..image })
    }

    fn load_elf(&mut self, file: &ElfFile64) -> Result<()> {
        let segment = |kind| file.elf_program_headers().iter().find(|it| it.p_type(E) == kind);
        self.base = segment(elf::PT_LOAD).context("nothing is loaded")?.p_vaddr(E) + self.slide;
        let is_library = file.entry() == 0;
        if let Some(block) = segment(elf::PT_TLS) {
            let offset = match block.p_align(E) {
                _ if is_library => OWN_BLOCK,
                align if self.is_arm => 16u64.next_multiple_of(align),
                align => block.p_memsz(E).next_multiple_of(align).wrapping_neg(),
            };
            self.thread_block = (block.p_vaddr(E) + self.slide, offset);
        }
        let protected =
            segment(elf::PT_GNU_RELRO).map(|it| it.p_vaddr(E)..it.p_vaddr(E) + it.p_memsz(E));
        for (section, raw) in self.sections.iter_mut().zip(file.sections()) {
            let (header, flags) =
                (raw.elf_section_header(), raw.elf_section_header().sh_flags.get(E));
            let is_protected = protected.as_ref().is_some_and(|it| it.contains(&raw.address()));
            section.kind = (header.sh_type.get(E).0, flags.0);
            section.access = match () {
                _ if !flags.contains(elf::SHF_ALLOC) => Access::Unloaded,
                _ if flags.contains(elf::SHF_EXECINSTR) => Access::Run,
                _ if flags.contains(elf::SHF_TLS) || is_protected => Access::Read,
                _ if flags.contains(elf::SHF_WRITE) => Access::Write,
                _ => Access::Read,
            };
        }
        let table = file.elf_dynamic_symbol_table();
        for symbol in table.iter().filter(|it| !is_library && it.st_value(E) != 0) {
            self.stand_ins
                .insert(text(table.symbol_name(E, symbol)?), symbol.st_value(E) + self.slide);
        }
        let mut entries = Vec::new();
        for section in self.sections.iter().filter(|it| it.kind.0 == elf::SHT_RELA.0) {
            let words = section.bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
            entries.extend(words);
        }
        let mut has_chosen = false;
        for &[place, info, addend] in entries.as_chunks().0 {
            let symbol = table.symbol(SymbolIndex((info >> 32) as usize)).ok();
            let name = symbol.map(|it| table.symbol_name(E, it)).transpose()?.map(text);
            let is_choice = self.apply(place + self.slide, info as u32, name, addend)?;
            ensure!(is_choice || !has_chosen, "an indirect function runs before other relocations");
            has_chosen = is_choice;
        }
        Ok(())
    }

    /// Applies a relocation of ELF, and says whether it ran a function. In a library, whatever it
    /// looks up by name is replaced by another module.
    fn apply(&mut self, place: u64, kind: u32, name: Option<String>, addend: u64) -> Result<bool> {
        let kind = elf::RelocationType(kind);
        let own = self.slide.wrapping_add(addend);
        let offset = name.as_deref().map_or(self.thread_block.1, outside).wrapping_add(addend);
        let value = match (kind, name) {
            (elf::R_X86_64_RELATIVE | elf::R_AARCH64_RELATIVE, None) => own,
            (elf::R_X86_64_IRELATIVE | elf::R_AARCH64_IRELATIVE, None) => chosen(own),
            (
                elf::R_X86_64_64
                | elf::R_X86_64_GLOB_DAT
                | elf::R_AARCH64_ABS64
                | elf::R_AARCH64_GLOB_DAT,
                Some(name),
            ) => self.look_up(&name).wrapping_add(addend),
            (elf::R_X86_64_JUMP_SLOT | elf::R_AARCH64_JUMP_SLOT, Some(_))
            | (elf::R_X86_64_DTPOFF64 | elf::R_AARCH64_TLS_DTPREL, Some(_))
            | (elf::R_X86_64_TPOFF64 | elf::R_AARCH64_TLS_TPREL, _) => offset,
            (elf::R_X86_64_DTPMOD64 | elf::R_AARCH64_TLS_DTPMOD, name) => {
                name.map_or(OWN_MODULE, |name| !outside(&name))
            }
            (elf::R_X86_64_TLSDESC | elf::R_AARCH64_TLSDESC, _) => {
                self.write(place + 8, offset)?;
                DESCRIPTOR
            }
            (elf::R_X86_64_COPY | elf::R_AARCH64_COPY, Some(name)) => {
                ensure!(self.copies.insert(place, name).is_none(), "two copies are in one place");
                return Ok(false);
            }
            _ => bail!("the loader does not know the relocation {}", kind.0),
        };
        self.write(place, value)?;
        Ok(matches!(kind, elf::R_X86_64_IRELATIVE | elf::R_AARCH64_IRELATIVE))
    }

    fn load_macho(&mut self, file: &MachOFile64) -> Result<()> {
        let starts: Vec<u64> = file.segments().map(|it| it.address() + self.slide).collect();
        let first = file.segments().position(|it| it.name() == Ok(Some("__TEXT")));
        self.base = starts[first.context("it has no __TEXT")?];
        for (section, raw) in self.sections.iter_mut().zip(file.sections()) {
            let flags = raw.macho_section().flags.get(E);
            section.kind = (flags.0 & 0xff, u64::from(flags.0 & !0xff));
            section.access = match raw.segment_name()?.unwrap_or_default() {
                _ if flags.contains(macho::S_ATTR_PURE_INSTRUCTIONS) => Access::Run,
                "__DATA" => Access::Write,
                "__DWARF" => Access::Unloaded,
                _ => Access::Read,
            };
        }
        let start =
            |segment: u8| starts.get(usize::from(segment)).context("a fixup is in no segment");
        for command in file.macho_load_commands()? {
            let command = command?;
            if let Some(main) = command.entry_point()? {
                self.entry = self.base + main.entryoff.get(E);
            }
            let Some(tables) = command.dyld_info()? else { continue };
            let mut rebases = tables.rebases(E, file.data(), 8)?;
            while let Some(it) = rebases.next()? {
                self.slide_word(start(it.segment_index)? + it.segment_offset)?;
            }
            let mut binds = tables.binds(E, file.data(), 8)?;
            while let Some(it) = binds.next()? {
                let name = text(it.symbol);
                let is_weak = it.flags.contains(macho::BIND_SYMBOL_FLAGS_WEAK_IMPORT);
                let symbol = file.symbol_by_name(&name).context("an import has no symbol")?;
                ensure!(
                    symbol.is_weak() == is_weak,
                    "the tables differ on whether '{name}' is weak"
                );
                let value = outside(&name).wrapping_add_signed(it.addend);
                self.write(start(it.segment_index)? + it.segment_offset, value)?;
            }
        }
        self.check_indirect_symbols(file)
    }

    /// Each slot and each stub must be listed as what it leads to.
    fn check_indirect_symbols(&self, file: &MachOFile64) -> Result<()> {
        let mut commands = file.macho_load_commands()?.flatten();
        let groups = commands.find_map(|it| it.dysymtab().ok()?).context("it has no groups")?;
        let listed = file.data().get(groups.indirectsymoff.get(E) as usize..).unwrap_or_default();
        let mut listed = listed.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        for (name, step) in [("__got", 8), ("__stubs", if self.is_arm { 12 } else { 6 })] {
            let Ok(section) = self.section(name) else { continue };
            for place in (section.address..section.address + section.size).step_by(step) {
                let value =
                    if step == 8 { self.read(place, 8).ok() } else { self.behind_stub(place) };
                let index = SymbolIndex(listed.next().context("it lists too few")? as usize);
                let is_right = match file.symbol_by_index(index) {
                    Ok(symbol) => value == Some(outside(symbol.name()?)),
                    Err(_) => value.is_some_and(|it| it < OUTSIDE),
                };
                ensure!(is_right, "an indirect symbol is wrong");
            }
        }
        Ok(())
    }

    fn load_pe(&mut self, file: &PeFile64) -> Result<()> {
        self.base = file.relative_address_base() + self.slide;
        for (section, raw) in self.sections.iter_mut().zip(file.section_table().iter()) {
            let flags = raw.characteristics.get(LE);
            section.access = match () {
                _ if flags.contains(pe::IMAGE_SCN_MEM_DISCARDABLE) => Access::Unloaded,
                _ if flags.contains(pe::IMAGE_SCN_MEM_EXECUTE) => Access::Run,
                _ if flags.contains(pe::IMAGE_SCN_MEM_WRITE) => Access::Write,
                _ => Access::Read,
            };
        }
        let blocks =
            file.data_directories().relocation_blocks(file.data(), &file.section_table())?;
        for block in blocks.into_iter().flatten() {
            for it in block? {
                self.slide_word(self.base + u64::from(it.virtual_address))?;
            }
        }
        let Some(table) = file.import_table()? else { return Ok(()) };
        let mut descriptors = table.descriptors()?;
        while let Some(descriptor) = descriptors.next()? {
            let mut thunks = table.thunks(descriptor.first_thunk.get(LE))?;
            let mut slot = self.base + u64::from(descriptor.first_thunk.get(LE));
            while let Some(thunk) = thunks.next::<pe::ImageNtHeaders64>()? {
                let name = match table.import::<pe::ImageNtHeaders64>(thunk)? {
                    Import::Name(_, name) => text(name),
                    Import::Ordinal(number) => format!("#{number}"),
                };
                self.write(slot, outside(&name))?;
                slot += 8;
            }
        }
        Ok(())
    }

    fn slide_word(&mut self, place: u64) -> Result<()> {
        self.write(place, self.read(place, 8)?.wrapping_add(self.slide))
    }

    fn write(&mut self, place: u64, value: u64) -> Result<()> {
        self.section_at(place)?;
        ensure!(self.written.insert(place, value).is_none(), "the loader writes a word twice");
        Ok(())
    }

    /// What the loader finds for an import.
    pub fn look_up(&self, name: &str) -> u64 {
        self.stand_ins.get(name).copied().unwrap_or_else(|| outside(name))
    }

    pub fn section(&self, name: &str) -> Result<&Section> {
        let section = self.sections.iter().find(|it| it.name == name);
        section.with_context(|| format!("a section is missing\n{name}"))
    }

    pub fn section_at(&self, address: u64) -> Result<&Section> {
        let is_there = |it: &&Section| it.access != Access::Unloaded && it.name != ".tbss";
        let mut loaded = self.sections.iter().filter(is_there);
        let section = loaded.find(|it| address.wrapping_sub(it.address) < it.size);
        section.with_context(|| format!("an address is in no section\n{address:#x}"))
    }

    pub fn symbol(&self, name: &str) -> Result<&Symbol> {
        self.symbols.get(name).with_context(|| format!("a symbol is missing\n{name}"))
    }

    pub fn address(&self, name: &str) -> Result<u64> {
        Ok(self.symbol(name)?.address)
    }

    pub fn read(&self, address: u64, width: usize) -> Result<u64> {
        if let Some(value) = self.written.get(&address) {
            ensure!(width == 8, "the loader overwrites a field\n{address:#x}");
            return Ok(*value);
        }
        let section = self.section_at(address)?;
        Ok(section.read(address - section.address, width))
    }

    /// The pointer at `index` in the table of [`super::draft::Draft::use_all`].
    pub fn root(&self, index: usize) -> Result<u64> {
        self.read(self.address("roots")? + 8 * index as u64, 8)
    }

    /// Where a call of `address` ends up, if that is a jump through a pointer.
    pub fn behind_stub(&self, address: u64) -> Option<u64> {
        let section = self.section_at(address).ok().filter(|it| it.access == Access::Run)?;
        let word = |at, width| section.read(address - section.address + at, width);
        let slot = if self.is_arm {
            let [page, load, jump] = [0, 4, 8].map(|at| word(at, 4));
            let is_stub = page & 0x9f00_001f == 0x9000_0010
                && load & 0xffc0_03fe == 0xf940_0210
                && jump == 0xd61f_0000 | (load & 31) << 5;
            let pages = ((page >> 5 << 2 | page >> 29 & 3) << 43) as i64 >> 31;
            is_stub
                .then(|| (address & !0xfff).wrapping_add_signed(pages) + 8 * (load >> 10 & 0xfff))
        } else {
            (word(0, 2) == 0x25ff)
                .then(|| (address + 6).wrapping_add_signed((word(2, 4) as i32).into()))
        };
        self.read(slot?, 8).ok()
    }

    /// Whether the file has these bytes anywhere.
    pub fn contains(&self, marker: &[u8]) -> bool {
        let (file, size) = (self.file.as_ptr().cast(), self.file.len());
        // SAFETY: it only reads, and each pointer comes with the length of its slice.
        !unsafe { libc::memmem(file, size, marker.as_ptr().cast(), marker.len()) }.is_null()
    }
}

impl Section {
    pub fn read(&self, offset: u64, width: usize) -> u64 {
        let bytes = self.bytes.iter().skip(offset as usize).take(width);
        bytes.rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }
}
