//! Reads what a shared library offers and wants.

use super::object::symbol_kind;
use super::{ALIGN_LIMIT, Header, section_table};
use crate::Input;
use crate::format::executable_as_input;
use crate::program::{Import, SymbolKind};
use crate::resolve::{Resolver, corrupt, unsupported};
use esper_ir::Diagnostic;
use object::read::elf::{SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, SectionIndex, elf};

pub fn read<'a>(resolver: &mut Resolver<'a>, input: Input<'a>) -> Result<(), Diagnostic> {
    let sections = section_table(input.bytes)?;
    let file_name = input.file_name();
    let library = resolver.add_library(soname(&sections, input.bytes)?.unwrap_or(file_name));
    let table = sections.symbols(LE, input.bytes, elf::SHT_DYNSYM).map_err(corrupt)?;
    let versions = sections.versions(LE, input.bytes).map_err(corrupt)?.unwrap_or_default();

    for (index, symbol) in table.enumerate().filter(|(_, symbol)| !symbol.is_local()) {
        let name = table.symbol_name(LE, symbol).map_err(corrupt)?;
        if symbol.is_undefined(LE) {
            resolver.add_want(library, name, symbol.is_weak());
            continue;
        }
        let number = versions.version_index(LE, index);
        let version = versions.version(number.index()).map_err(corrupt)?.map(|it| it.name());
        let address = symbol.st_value(LE);
        // A variable is aligned no better than its address, and no better than its section.
        let section = sections.section(SectionIndex(symbol.st_shndx(LE).0.into()));
        let section_align = section.map_or(1, |section| section.sh_addralign(LE).max(1));
        let import = Import {
            library,
            name,
            version,
            kind: match symbol_kind(symbol) {
                SymbolKind::Indirect => SymbolKind::Function,
                kind => kind,
            },
            address,
            size: symbol.st_size(LE),
            align: 1 << (address | section_align | ALIGN_LIMIT).trailing_zeros(),
            is_protected: symbol.st_visibility() == elf::STV_PROTECTED,
        };
        resolver.add_import(import, !number.is_hidden());
    }
    Ok(())
}

fn soname<'a>(
    sections: &SectionTable<'a, Header>,
    bytes: &'a [u8],
) -> Result<Option<&'a [u8]>, Diagnostic> {
    let Some((entries, strings)) = sections.dynamic(LE, bytes).map_err(corrupt)? else {
        return Err(unsupported("a shared library without a .dynamic section"));
    };
    let strings = sections.strings(LE, bytes, strings).map_err(corrupt)?;
    let value = |tag| entries.iter().find(|it| it.d_tag.get(LE) == tag).map(|it| it.d_val.get(LE));
    if value(elf::DT_FLAGS_1).is_some_and(|flags| flags & elf::DF_1_PIE.0 != 0) {
        return Err(executable_as_input());
    }
    let name = value(elf::DT_SONAME).map(|offset| strings.get(offset as u32));
    name.transpose().map_err(|()| corrupt("its own name is past the end of its strings"))
}
