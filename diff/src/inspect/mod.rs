//! Reads the files that esper writes for what no run of them shows: symbols, permissions, debug
//! information, and the unwind tables between calls.
//!
//! The readers are `object`, `gimli` and `iced-x86`. Each check is a rule of the format or a promise
//! of `docs/native.md` or `docs/linker.md`. Of objects, only those in ELF are inspected.

mod container;
mod debug;
mod elf;
mod frames;
mod instructions;
mod macho;
mod pe;

use crate::outcome::{Failure, Kind};
use anyhow::{Context, Result, ensure};
use esper::ir::{CodegenOptions, Format, Linkage, Os, Target, Unit};
use gimli::{EndianSlice, LittleEndian};
use object::read::elf::ElfFile64;
use object::read::{ExportTarget, NameOrOrdinal};
use object::{File, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use rustc_hash::FxHashMap;
use std::ops::Range;

type Elf<'a> = ElfFile64<'a, object::LittleEndian>;
type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Who turned a unit into an object. Less is promised of another compiler's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Maker {
    Esper,
    Outside,
}

/// Holds an object with debug information to the `unit` that it was made of.
pub fn object(
    bytes: &[u8],
    unit: &Unit,
    options: &CodegenOptions,
    maker: Maker,
) -> Result<(), Failure> {
    if options.target.format() != Format::Elf {
        return Ok(());
    }
    inspect("object", || {
        let file = File::parse(bytes)?;
        let functions = symbols(&file, unit, maker)?;
        debug::describes(&file, unit, &functions, maker)?;
        if maker == Maker::Esper {
            container::check(&Elf::parse(bytes)?)?;
            frames::check(&file, &functions, options)?;
        }
        Ok(())
    })
}

/// Checks an executable or a shared library that esper linked.
pub fn image(bytes: &[u8], target: Target) -> Result<(), Failure> {
    inspect("linked file", || {
        match target.os() {
            Os::Windows => pe::check(bytes)?,
            Os::MacOs => macho::check(bytes)?,
            _ => elf::check(&Elf::parse(bytes)?)?,
        }
        debug::points_at_functions(&File::parse(bytes)?)
    })
}

fn inspect(what: &str, check: impl FnOnce() -> Result<()>) -> Result<(), Failure> {
    check().map_err(|error| {
        Failure::of_compiler(Kind::Mismatch, format!("error: in the {what}, {error:#}"))
    })
}

/// The names that a linked file offers to others, with their addresses.
pub fn exports(file: &File) -> Result<Vec<(String, u64)>> {
    let mut exports = Vec::new();
    for export in file.exports()? {
        let export = export?;
        let address = match export.target() {
            ExportTarget::Address { address } | ExportTarget::Absolute { value: address } => {
                address
            }
            ExportTarget::TlvDescriptor { address } => address,
            _ => 0,
        };
        if let NameOrOrdinal::Name(name) = export.name() {
            exports.push((String::from_utf8_lossy(name).into_owned(), address));
        }
    }
    Ok(exports)
}

/// A function of the unit, where [`container::address_of`] puts it.
struct Function<'a> {
    symbol: esper::ir::Symbol,
    name: &'a str,
    addresses: Range<u64>,
    code: &'a [u8],
}

/// Checks the symbol of each definition, and returns the functions.
fn symbols<'a>(file: &File<'a>, unit: &'a Unit, maker: Maker) -> Result<Vec<Function<'a>>> {
    let defined = file.symbols().filter(|symbol| symbol.section_index().is_some());
    let by_name: FxHashMap<_, _> = defined.filter_map(|it| Some((it.name().ok()?, it))).collect();
    let mut functions = Vec::new();
    for (symbol, decl) in unit.decls.symbols() {
        let (name, is_private) = (decl.name(), decl.linkage == Linkage::Private);
        // Another compiler may drop or rename what is private.
        if decl.linkage == Linkage::Extern || is_private && maker == Maker::Outside {
            continue;
        }
        let found = by_name.get(name).with_context(|| format!("'{name}' is not defined"))?;
        ensure!(
            found.is_local() == is_private && found.is_weak() == (decl.linkage == Linkage::Weak),
            "'{name}' has another linkage"
        );
        let index = found.section_index().expect("it is defined");
        let section = file.section_by_index(index)?;
        let Some(global) = decl.global() else {
            ensure!(found.kind() == SymbolKind::Text, "'{name}' is no function");
            let start = container::address_of(index) + found.address();
            let code = section.data_range(found.address(), found.size())?.unwrap_or_default();
            functions.push(Function { symbol, name, addresses: start..start + found.size(), code });
            continue;
        };
        let types = &unit.decls.types;
        let (size, align) = (types.size_of(global.ty), types.align_of(global.ty));
        ensure!(found.kind() == SymbolKind::Data, "'{name}' is no variable");
        ensure!(found.size() == size, "'{name}' has the size {}, not {size}", found.size());
        ensure!(
            section.align() >= align && found.address().is_multiple_of(align),
            "'{name}' is not aligned to {align}"
        );
        let is_open =
            section.kind() == SectionKind::Data && !section.name()?.starts_with(".data.rel.ro");
        ensure!(
            !(global.is_const && is_open && maker == Maker::Esper),
            "the constant '{name}' can be written"
        );
    }
    Ok(functions)
}

#[cfg(test)]
mod tests {
    use super::*;
    use esper::ir::{Features, parse};
    use esper::link::{Input, Kind, Options};

    const TEXT: &str = "source 0 \"a.src\"
        global const $one: i64 = 1
        func extern $g(ptr)
        func $f(%x: i64) -> i64 {
        entry:
          %bytes = slot [9000 x i8]
          call $g, %bytes !0:7:1
          %bits = popcnt i64 %x
          ret %bits
        }";

    fn compiled(target: Target, features: Features) -> (Vec<u8>, CodegenOptions) {
        let options = CodegenOptions { debug_info: true, features, ..CodegenOptions::new(target) };
        (esper::native::compile(&parse(TEXT, "a.esp").unwrap(), &options).unwrap(), options)
    }

    fn complaint(bytes: &[u8], text: &str, options: &CodegenOptions) -> String {
        let checked = object(bytes, &parse(text, "a.esp").unwrap(), options, Maker::Esper);
        checked.err().map(|failure| failure.details("")).unwrap_or_default()
    }

    fn start_of(bytes: &[u8], section: &str) -> usize {
        let file = File::parse(bytes).unwrap();
        file.section_by_name(section).unwrap().file_range().unwrap().0 as usize
    }

    #[test]
    fn an_object_is_held_to_its_unit() {
        let (bytes, options) = compiled(Target::X86_64Linux, Features::POPCNT);
        assert_eq!(complaint(&bytes, TEXT, &options), "");
        for (old, new, expected) in [
            ("func $f", "func weak $f", "linkage"),
            ("i64 = 1", "i32 = 1", "size"),
            (":7:", ":8:", "first call"),
        ] {
            assert!(complaint(&bytes, &TEXT.replace(old, new), &options).contains(expected));
        }
        let baseline = CodegenOptions { features: Features::BASELINE, ..options };
        assert!(complaint(&bytes, TEXT, &baseline).contains("popcnt unasked"));
    }

    #[test]
    fn a_prologue_is_held_to_its_unwind_table() {
        // These make `push rbx` a `nop`, and move the frame record by 16 bytes.
        for (target, at, bits) in [(Target::X86_64Linux, 0, 0xc3), (Target::Arm64Linux, 2, 1)] {
            let (mut bytes, options) = compiled(target, Features::BASELINE);
            assert_eq!(complaint(&bytes, TEXT, &options), "");
            let start = start_of(&bytes, ".text.f");
            bytes[start + at] ^= bits;
            assert!(complaint(&bytes, TEXT, &options).contains("wrong frame address"));
        }
    }

    #[test]
    fn a_library_is_held_to_its_format() {
        for (target, damages) in [
            (Target::X86_64Linux, &[(".eh_frame_hdr", 12), (".hash", 4), (".dynsym", 31)][..]),
            (Target::X86_64Windows, &[(".pdata", 0), (".pdata", 8)]),
            (Target::Arm64MacOs, &[("__text", 0)]),
        ] {
            let mut unit =
                parse(&TEXT.replace("extern $g(ptr)", "$g(%p: ptr) {\nb:\nret\n}"), "a.esp")
                    .unwrap();
            unit.layout_for(target);
            let bytes = &esper::native::compile(&unit, &CodegenOptions::new(target)).unwrap();
            let options = Options::new(target, Kind::SharedLibrary);
            let library =
                esper::link::link(&[Input { name: "a.o", bytes }], &options).unwrap().bytes;
            assert_eq!(image(&library, target), Ok(()));
            for &(section, at) in damages {
                let mut bytes = library.clone();
                bytes[start_of(&library, section) + at] ^= 1;
                assert!(image(&bytes, target).is_err(), "{section}");
            }
        }
    }
}
