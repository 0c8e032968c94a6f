//! The rules for the sections and symbols of any ELF file.

use super::Elf;
use anyhow::{Context, Result, ensure};
use object::read::elf::{SectionHeader, Sym, SymbolTable};
use object::{File, ObjectKind, RelocationKind, RelocationTarget, SectionIndex};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, elf};

pub fn check(file: &Elf) -> Result<()> {
    let table = file.elf_section_table();
    let mut stored = Vec::new();
    for (index, section) in table.enumerate().skip(1) {
        let name = String::from_utf8_lossy(table.section_name(LE, section)?);
        let (kind, size) = (section.sh_type(LE), section.sh_size(LE));
        let align = section.sh_addralign(LE).max(1);
        ensure!(!name.is_empty() && kind != elf::SHT_NULL, "section {index} has no name or type");
        ensure!(
            align.is_power_of_two() && section.sh_addr(LE).is_multiple_of(align),
            "section '{name}' is not aligned"
        );
        if !section.data(LE, file.data())?.is_empty() {
            stored.push((section.sh_offset(LE), size, name.clone()));
        }
        // The size of an entry, its alignment, and the type of the section that it refers to.
        let (entry, least_align, links): (_, _, &[_]) = match kind {
            elf::SHT_SYMTAB | elf::SHT_DYNSYM => (24, 8, &[elf::SHT_STRTAB]),
            elf::SHT_RELA => (24, 8, &[elf::SHT_SYMTAB, elf::SHT_DYNSYM, elf::SHT_NULL]),
            elf::SHT_DYNAMIC => (16, 8, &[elf::SHT_STRTAB]),
            elf::SHT_HASH => (4, 4, &[elf::SHT_DYNSYM]),
            elf::SHT_GNU_VERSYM => (2, 2, &[elf::SHT_DYNSYM]),
            elf::SHT_GNU_VERNEED => (0, 4, &[elf::SHT_STRTAB]),
            _ => continue,
        };
        ensure!(
            section.sh_entsize(LE) == entry && size.is_multiple_of(entry.max(1)),
            "section '{name}' has entries of the wrong size"
        );
        ensure!(align >= least_align, "section '{name}' is not aligned for its entries");
        let link = table.iter().nth(section.sh_link(LE) as usize).map(|it| it.sh_type(LE));
        let needs_symbols = kind == elf::SHT_RELA && file.dynamic_symbols().next().is_some();
        ensure!(
            link.is_some_and(|it| links.contains(&it) && !(needs_symbols && it == elf::SHT_NULL)),
            "section '{name}' links to the wrong one"
        );
    }
    stored.sort();
    for [(offset, size, name), (next, _, other)] in stored.array_windows() {
        ensure!(offset + size <= *next, "sections '{name}' and '{other}' overlap");
    }
    check_symbols(file, file.elf_symbol_table())?;
    check_symbols(file, file.elf_dynamic_symbol_table())
}

fn check_symbols(file: &Elf, table: &SymbolTable<elf::FileHeader64<LE>>) -> Result<()> {
    if table.is_empty() {
        return Ok(());
    }
    let sections = file.elf_section_table();
    let first_global = sections.section(table.section())?.sh_info(LE) as usize;
    for (index, symbol) in table.enumerate().skip(1) {
        let name = String::from_utf8_lossy(table.symbol_name(LE, symbol)?);
        let kind = symbol.st_type();
        ensure!(!name.is_empty() || kind == elf::STT_SECTION, "symbol {index} has no name");
        ensure!(
            symbol.is_local() == (index.0 < first_global),
            "the local symbols do not end where their table says"
        );
        let Some(section) = table.symbol_section(LE, symbol, index)? else { continue };
        let section = sections.section(section)?;
        let flags = section.sh_flags(LE);
        if kind == elf::STT_TLS {
            ensure!(flags.contains(elf::SHF_TLS), "'{name}' is in no thread-local section");
        } else if matches!(kind, elf::STT_FUNC | elf::STT_OBJECT) {
            let offset = symbol.st_value(LE).checked_sub(section.sh_addr(LE));
            ensure!(
                offset.is_some_and(|offset| offset <= section.sh_size(LE)),
                "'{name}' lies outside its section"
            );
            ensure!(
                kind == elf::STT_OBJECT || flags.contains(elf::SHF_EXECINSTR),
                "the function '{name}' cannot be run"
            );
        }
    }
    Ok(())
}

/// Where a section of an object is taken to be, so that no two overlap.
pub fn address_of(section: SectionIndex) -> u64 {
    (section.0 as u64) << 32
}

/// The contents of a table. In an object, each pointer is relocated as [`address_of`] says; a field
/// of 4 bytes so keeps an offset in a section.
pub fn relocated(file: &File, name: &str) -> Result<Vec<u8>> {
    let Some(section) = file.section_by_name(name) else { return Ok(Vec::new()) };
    let mut bytes = section.data()?.to_vec();
    let relocations = section.relocations().filter(|_| file.kind() == ObjectKind::Relocatable);
    for (offset, relocation) in relocations {
        if relocation.kind() == RelocationKind::Absolute {
            let value = target_of(file, &relocation)?.to_le_bytes();
            let width = usize::from(relocation.size() / 8);
            let field = bytes.get_mut(offset as usize..offset as usize + width);
            field
                .context("a relocation lies outside its section")?
                .copy_from_slice(&value[..width]);
        }
    }
    Ok(bytes)
}

pub fn target_of(file: &File, relocation: &object::Relocation) -> Result<u64> {
    let RelocationTarget::Symbol(symbol) = relocation.target() else { return Ok(0) };
    let symbol = file.symbol_by_index(symbol)?;
    let address = symbol.section_index().map_or(0, address_of) + symbol.address();
    Ok(address.wrapping_add_signed(relocation.addend()))
}
