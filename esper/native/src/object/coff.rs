//! The COFF container, for x86-64.
//!
//! Section `n` of the object is section `n + 1` of the file. Each definition is a COMDAT, since
//! linkers collect nothing else, and what serves it is associated with it.

use super::{Object, Owner, RelocKind, Section, SectionKind, Target, embed};
use esper_ir::entity::EntityRef;
use esper_ir::{Linkage, Symbol};
use object::pe::*;
use object::{LittleEndian as LE, U16, U32, bytes_of};
use std::io::Write;

const FUNCTION: u16 = IMAGE_SYM_DTYPE_FUNCTION.0 << IMAGE_SYM_DTYPE_SHIFT;
const RELOC_SIZE: usize = size_of::<ImageRelocation>();
/// The size of the string table's own length, with which it starts.
const LENGTH_SIZE: usize = 4;

struct File<'a> {
    object: &'a Object,
    /// Whether it has the layout for more sections than 16 bits can count.
    is_big: bool,
    out: Vec<u8>,
    strings: Vec<u8>,
    symbols: Vec<u8>,
    symbol_count: u32,
    /// By section.
    section_indices: Vec<u32>,
    /// By symbol of the object: its index, and the file's section that defines it or 0.
    indices: Vec<u32>,
    homes: Vec<u32>,
}

/// A name of up to eight bytes, or else a reference to the string table.
type Name = [u8; 8];

/// Returns nothing if the file would be too large for its 32-bit offsets.
pub fn write(mut object: Object) -> Option<Vec<u8>> {
    add_pointers(&mut object);
    exclude_weak_definitions(&mut object);
    let (object, count) = (&object, object.sections.len());
    let is_big = count > IMAGE_SYM_SECTION_MAX.into();
    let headers =
        if is_big { size_of::<AnonObjectHeaderBigobj>() } else { IMAGE_SIZEOF_FILE_HEADER };
    let stored = object.sections.iter().filter(|section| section.kind != SectionKind::Zeroed);
    let stored = u32::try_from(stored.map(|section| section.size).sum::<u64>()).ok()?;
    let mut file = File {
        object,
        is_big,
        out: Vec::with_capacity(stored as usize + RELOC_SIZE * object.relocs.len() + 128 * count),
        strings: vec![0; LENGTH_SIZE],
        symbols: Vec::with_capacity(3 * IMAGE_SIZEOF_SYMBOL_EX * count),
        symbol_count: 0,
        section_indices: Vec::with_capacity(count),
        indices: vec![0; object.symbols.iter().len()],
        homes: vec![0; object.symbols.iter().len()],
    };
    // These come first among the strings, as a section's header has little room for an offset.
    let names: Vec<Name> = object.sections.iter().map(|section| file.name_of(section)).collect();
    for (section, &name) in object.sections.iter().zip(&names) {
        file.add_symbols_of(section, name);
    }
    file.add_undefined();
    file.out.resize(headers + IMAGE_SIZEOF_SECTION_HEADER * count, 0);
    for (index, (section, &name)) in object.sections.iter().zip(&names).enumerate() {
        let header = file.add_section(section, name);
        let place = &mut file.out[headers + IMAGE_SIZEOF_SECTION_HEADER * index..];
        place[..IMAGE_SIZEOF_SECTION_HEADER].copy_from_slice(bytes_of(&header));
    }
    file.finish()
}

/// COFF has no global offset table. Instead, objects share a pointer to each symbol that may come
/// from a DLL, under the name that MinGW gives it.
fn add_pointers(object: &mut Object) {
    let mut pointers = vec![None; object.symbols.iter().len()];
    for index in 0..object.relocs.len() {
        let reloc = object.relocs[index];
        if let (RelocKind::Got, Target::Symbol(symbol)) = (reloc.kind, reloc.target) {
            let pointer = *pointers[symbol.index()].get_or_insert_with(|| {
                let name = [".refptr.", object.symbols.name(symbol)].concat();
                let pointer = object.symbols.add(&name, Linkage::Export);
                object.push_address(symbol);
                object.close(SectionKind::Pointer, Owner::Defines(pointer), 8);
                pointer
            });
            object.relocs[index].target = Target::Symbol(pointer);
        }
    }
}

/// MinGW's linker fails when it exports every symbol from a DLL and meets a weak definition.
fn exclude_weak_definitions(object: &mut Object) {
    let start = object.bytes.len();
    for section in &object.sections {
        if let Owner::Defines(symbol) = section.owner
            && object.symbols[symbol].linkage == Linkage::Weak
        {
            _ = write!(object.bytes, " -exclude-symbols:\"{}\"", object.symbols.name(symbol));
        }
    }
    if object.bytes.len() > start {
        object.close(SectionKind::Directives, Owner::Unit, 1);
    }
}

impl File<'_> {
    fn name_of(&mut self, section: &Section) -> Name {
        match (section.kind, section.owner) {
            (SectionKind::Code, _) => *b".text\0\0\0",
            (SectionKind::Data, _) => *b".data\0\0\0",
            (SectionKind::Zeroed, _) => *b".bss\0\0\0\0",
            (SectionKind::Unwinding, _) => *b".pdata\0\0",
            (SectionKind::CallSites, _) => *b".xdata\0\0",
            (SectionKind::Directives, _) => *b".drectve",
            (SectionKind::Debug(id), _) => self.add_name(&[id.name()]),
            // MinGW's linker takes two COMDATs for the same only if their sections have one name.
            (SectionKind::Pointer, Owner::Defines(pointer)) => {
                self.add_name(&[".rdata$", self.object.symbols.name(pointer)])
            }
            _ => *b".rdata\0\0",
        }
    }

    /// Adds the symbol that says how linkers treat the section, and then what it defines.
    fn add_symbols_of(&mut self, section: &Section, name: Name) {
        let symbols = &self.object.symbols;
        let (selection, associate) = match section.owner {
            Owner::Defines(symbol)
                if section.kind == SectionKind::Pointer
                    || symbols[symbol].linkage == Linkage::Weak =>
            {
                (IMAGE_COMDAT_SELECT_ANY, 0)
            }
            Owner::Defines(_) => (IMAGE_COMDAT_SELECT_NODUPLICATES, 0),
            Owner::Serves(symbol) => (IMAGE_COMDAT_SELECT_ASSOCIATIVE, self.homes[symbol.index()]),
            Owner::Unit => (ComdatSelection(0), 0),
        };
        let definition = ImageAuxSymbolSection {
            length: U32::new(LE, section.size as u32),
            number_of_relocations: U16::new(
                LE,
                section.relocs.len().try_into().unwrap_or(u16::MAX),
            ),
            number_of_linenumbers: U16::default(),
            check_sum: U32::default(),
            number: U16::new(LE, associate as u16),
            selection,
            reserved: 0,
            high_number: U16::new(LE, (associate >> 16) as u16),
        };
        let number = self.section_indices.len() as i32 + 1;
        let index = self.add_symbol(name, number, 0, IMAGE_SYM_CLASS_STATIC, bytes_of(&definition));
        self.section_indices.push(index);

        let Owner::Defines(symbol) = section.owner else { return };
        let ty = if section.kind == SectionKind::Code { FUNCTION } else { 0 };
        let (name, class) = match (symbols.name(symbol), symbols[symbol].linkage) {
            (name, Linkage::Private) => (self.add_name(&[name]), IMAGE_SYM_CLASS_STATIC),
            (name, Linkage::Weak) => {
                (self.add_name(&[".weak.", name, ".default"]), IMAGE_SYM_CLASS_EXTERNAL)
            }
            (name, _) => (self.add_name(&[name]), IMAGE_SYM_CLASS_EXTERNAL),
        };
        self.homes[symbol.index()] = number as u32;
        self.indices[symbol.index()] = self.add_symbol(name, number, ty, class, &[]);
        if symbols[symbol].linkage == Linkage::Weak {
            self.add_weak(symbol, ty);
        }
    }

    fn add_undefined(&mut self) {
        let (symbols, referenced) = (&self.object.symbols, self.object.referenced());
        for (symbol, entry) in symbols.iter() {
            if !referenced[symbol.index()] || self.homes[symbol.index()] != 0 {
                continue;
            }
            if entry.linkage == Linkage::Weak {
                let name = self.add_name(&[".null"]);
                self.add_symbol(name, IMAGE_SYM_ABSOLUTE.0, 0, IMAGE_SYM_CLASS_STATIC, &[]);
                self.add_weak(symbol, 0);
            } else {
                let name = self.add_name(&[symbols.name(symbol)]);
                self.indices[symbol.index()] =
                    self.add_symbol(name, 0, 0, IMAGE_SYM_CLASS_EXTERNAL, &[]);
            }
        }
    }

    /// Adds a weak external that falls back on the symbol just before it.
    ///
    /// The specification gives it no section. But then MinGW's linker does not let it satisfy a
    /// reference from another object, so a definition names its section, which LLVM's ignores.
    fn add_weak(&mut self, symbol: Symbol, ty: u16) {
        let fallback = ImageAuxSymbolWeak {
            weak_default_sym_index: U32::new(LE, self.symbol_count - 1),
            weak_search_type: U32::new(LE, IMAGE_WEAK_EXTERN_SEARCH_ALIAS),
        };
        let name = self.add_name(&[self.object.symbols.name(symbol)]);
        let (home, class) = (self.homes[symbol.index()] as i32, IMAGE_SYM_CLASS_WEAK_EXTERNAL);
        self.indices[symbol.index()] = self.add_symbol(name, home, ty, class, bytes_of(&fallback));
    }

    /// Adds a symbol at the start of `section`, and its auxiliary record if `more` holds one.
    fn add_symbol(
        &mut self,
        name: Name,
        section: i32,
        ty: u16,
        class: SymbolClass,
        more: &[u8],
    ) -> u32 {
        let size = if self.is_big { IMAGE_SIZEOF_SYMBOL_EX } else { IMAGE_SIZEOF_SYMBOL };
        let extra = u8::from(!more.is_empty());
        let ([ty_low, ty_high], mut record) = (ty.to_le_bytes(), [0; 2 * IMAGE_SIZEOF_SYMBOL_EX]);
        record[..8].copy_from_slice(&name);
        // In the small layout, what comes next takes the place of the upper half.
        record[12..16].copy_from_slice(&section.to_le_bytes());
        record[size - 4..size].copy_from_slice(&[ty_low, ty_high, class.0, extra]);
        record[size..][..more.len()].copy_from_slice(more);
        self.symbols.extend_from_slice(&record[..size << extra]);
        self.symbol_count += 1 << extra;
        self.symbol_count - (1 << extra)
    }

    fn add_name(&mut self, parts: &[&str]) -> Name {
        let mut name = Name::default();
        if let [short] = parts
            && short.len() <= name.len()
        {
            name[..short.len()].copy_from_slice(short.as_bytes());
        } else {
            name[4..].copy_from_slice(&(self.strings.len() as u32).to_le_bytes());
            parts.iter().for_each(|part| self.strings.extend_from_slice(part.as_bytes()));
            self.strings.push(0);
        }
        name
    }

    fn add_section(&mut self, section: &Section, name: Name) -> ImageSectionHeader {
        let mut flags = flags_of(section);
        let (mut start, mut relocs_start) = (0, 0);
        if section.kind != SectionKind::Zeroed {
            start = self.out.len();
            self.out.extend_from_slice(&self.object.bytes[section.bytes.clone()]);
            self.out.resize(start + section.size as usize, 0);
        }
        let relocs = &self.object.relocs[section.relocs.clone()];
        if !relocs.is_empty() {
            relocs_start = self.out.len();
        }
        let count = relocs.len().try_into().unwrap_or(u16::MAX);
        if count == u16::MAX {
            // The true count is in a first relocation, and includes it.
            flags |= IMAGE_SCN_LNK_NRELOC_OVFL;
            self.add_reloc(relocs.len() as u32 + 1, 0, IMAGE_REL_AMD64_ABSOLUTE);
        }
        for reloc in relocs {
            let (ty, width, bias) = match reloc.kind {
                RelocKind::Absolute64 => (IMAGE_REL_AMD64_ADDR64, 8, 0),
                // Only debug information has these, for offsets in its own sections.
                RelocKind::Absolute32 => (IMAGE_REL_AMD64_SECREL, 4, 0),
                RelocKind::InImage => (IMAGE_REL_AMD64_ADDR32NB, 4, 0),
                // The others are distances, which COFF counts from the end of the field.
                _ => (IMAGE_REL_AMD64_REL32, 4, 4),
            };
            embed(&mut self.out[start + reloc.offset as usize..], width, reloc.addend + bias);
            let index = match reloc.target {
                Target::Symbol(symbol) => self.indices[symbol.index()],
                Target::Section(section) => self.section_indices[section.0 as usize],
            };
            self.add_reloc(reloc.offset, index, ty);
        }
        ImageSectionHeader {
            name: name_in_header(name),
            size_of_raw_data: U32::new(LE, section.size as u32),
            pointer_to_raw_data: U32::new(LE, start as u32),
            pointer_to_relocations: U32::new(LE, relocs_start as u32),
            number_of_relocations: U16::new(LE, count),
            characteristics: U32::new(LE, flags),
            ..ImageSectionHeader::default()
        }
    }

    fn add_reloc(&mut self, offset: u32, symbol: u32, ty: RelocationType) {
        self.out.extend_from_slice(bytes_of(&ImageRelocation {
            virtual_address: U32::new(LE, offset),
            symbol_table_index: U32::new(LE, symbol),
            typ: U16::new(LE, ty),
        }));
    }

    fn finish(mut self) -> Option<Vec<u8>> {
        let (zero, machine) = (U32::default(), U16::new(LE, IMAGE_FILE_MACHINE_AMD64));
        let pointer_to_symbol_table = U32::new(LE, self.out.len() as u32);
        let number_of_symbols = U32::new(LE, self.symbol_count);
        let big = AnonObjectHeaderBigobj {
            sig1: U16::new(LE, IMAGE_FILE_MACHINE_UNKNOWN),
            sig2: U16::new(LE, u16::MAX),
            version: U16::new(LE, 2),
            machine,
            time_date_stamp: zero,
            class_id: ANON_OBJECT_HEADER_BIGOBJ_CLASS_ID,
            size_of_data: zero,
            flags: zero,
            meta_data_size: zero,
            meta_data_offset: zero,
            number_of_sections: U32::new(LE, self.object.sections.len() as u32),
            pointer_to_symbol_table,
            number_of_symbols,
        };
        let small = ImageFileHeader {
            machine,
            number_of_sections: U16::new(LE, self.object.sections.len() as u16),
            time_date_stamp: zero,
            pointer_to_symbol_table,
            number_of_symbols,
            size_of_optional_header: U16::default(),
            characteristics: U16::default(),
        };
        let header = if self.is_big { bytes_of(&big) } else { bytes_of(&small) };
        self.out[..header.len()].copy_from_slice(header);

        let length = self.strings.len() as u32;
        self.strings[..LENGTH_SIZE].copy_from_slice(&length.to_le_bytes());
        self.out.append(&mut self.symbols);
        self.out.append(&mut self.strings);
        u32::try_from(self.out.len()).is_ok().then_some(self.out)
    }
}

fn flags_of(section: &Section) -> SectionFlags {
    let contents = match section.kind {
        SectionKind::Code => IMAGE_SCN_CNT_CODE | IMAGE_SCN_MEM_EXECUTE,
        SectionKind::Data => IMAGE_SCN_CNT_INITIALIZED_DATA | IMAGE_SCN_MEM_WRITE,
        SectionKind::Zeroed => IMAGE_SCN_CNT_UNINITIALIZED_DATA | IMAGE_SCN_MEM_WRITE,
        SectionKind::Debug(_) => IMAGE_SCN_CNT_INITIALIZED_DATA | IMAGE_SCN_MEM_DISCARDABLE,
        SectionKind::Directives => IMAGE_SCN_LNK_INFO | IMAGE_SCN_LNK_REMOVE,
        _ => IMAGE_SCN_CNT_INITIALIZED_DATA,
    };
    let comdat = if let Owner::Unit = section.owner { 0 } else { IMAGE_SCN_LNK_COMDAT.0 };
    let align = IMAGE_SCN_ALIGN_1BYTES.0 * (section.align.ilog2() + 1);
    contents | IMAGE_SCN_MEM_READ | SectionFlags(comdat | align)
}

/// A section's header refers to the string table in text: in decimal, or past that in base 64.
fn name_in_header(name: Name) -> Name {
    const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    if name[0] != 0 {
        return name;
    }
    let (offset, mut text) = (u64::from_le_bytes(name) >> 32, Name::default());
    if write!(&mut text[..], "/{offset}").is_ok() {
        return text;
    }
    std::array::from_fn(
        |at| if at < 2 { b'/' } else { DIGITS[(offset >> (42 - 6 * at)) as usize % 64] },
    )
}
