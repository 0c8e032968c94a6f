//! Reads what a DLL offers: from the DLL itself, or from a member of its import library.

use super::{POINTER_PREFIX, check_machine, provided};
use crate::Input;
use crate::bytes::{number, until_zero};
use crate::format::executable_as_input;
use crate::program::{Binding, Definition, FileId, Import, Symbol, SymbolKind, Visibility};
use crate::resolve::{Resolver, corrupt};
use esper_ir::Diagnostic;
use object::read::coff::{CoffFile, CoffHeader, ImportFile, ImportName, ImportType};
use object::read::pe::PeFile64;
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, pe};

/// The DLL is asked for by the name of its file, which is what the loader looks for.
pub fn read_dll<'a>(resolver: &mut Resolver<'a>, input: Input<'a>) -> Result<(), Diagnostic> {
    if object::read::pe::optional_header_magic(input.bytes) == Ok(pe::IMAGE_NT_OPTIONAL_HDR32_MAGIC)
    {
        return check_machine(pe::IMAGE_FILE_MACHINE_I386);
    }
    let dll = PeFile64::parse(input.bytes).map_err(corrupt)?;
    let (header, sections) = (&dll.nt_headers().file_header, dll.section_table());
    check_machine(header.machine())?;
    if !header.characteristics().contains(pe::IMAGE_FILE_DLL) {
        return Err(executable_as_input());
    }
    if sections.max_section_file_offset() > input.bytes.len() as u64 {
        return Err(corrupt("a section is cut short"));
    }
    let library = resolver.add_library(input.file_name());
    let Some(table) = dll.export_table().map_err(corrupt)? else { return Ok(()) };
    for (pointer, index) in table.name_iter() {
        let name = table.name_from_pointer(pointer).map_err(corrupt)?;
        let address = table.address_by_index(index).map_err(corrupt)?;
        let flags = sections.section_containing(address).map(|it| it.characteristics.get(LE));
        let is_code = flags.is_some_and(|flags| flags.contains(pe::IMAGE_SCN_MEM_EXECUTE));
        let kind = kind(is_code || table.is_forward(address));
        resolver.add_import(Import::new(library, name, kind), true);
    }
    Ok(())
}

fn kind(is_code: bool) -> SymbolKind {
    if is_code { SymbolKind::Function } else { SymbolKind::Data }
}

/// What a member of an import library says, in either form.
struct Member<'a> {
    dll: &'a [u8],
    export: ImportName<'a>,
    is_code: bool,
    name: &'a [u8],
}

pub fn read_short_import<'a>(
    resolver: &mut Resolver<'a>,
    file: FileId,
    bytes: &'a [u8],
) -> Result<(), Diagnostic> {
    let member = ImportFile::parse(bytes).map_err(corrupt)?;
    let is_code = member.import_type() == ImportType::Code;
    add(
        resolver,
        file,
        Member { dll: member.dll(), export: member.import(), is_code, name: member.symbol() },
    );
    Ok(())
}

/// GNU's tools write each import as an object with pieces of the loader's tables.
pub fn is_long_import(bytes: &[u8]) -> bool {
    let mut offset = 0;
    let sections =
        pe::ImageFileHeader::parse(bytes, &mut offset).and_then(|it| it.sections(bytes, offset));
    sections.is_ok_and(|sections| sections.iter().take(8).any(|it| &it.name == b".idata$7"))
}

pub fn read_long_import<'a>(
    resolver: &mut Resolver<'a>,
    file: FileId,
    bytes: &'a [u8],
) -> Result<(), Diagnostic> {
    let member = long_import(resolver, bytes);
    add(
        resolver,
        file,
        member.ok_or_else(|| corrupt("an import does not name its DLL or its symbol"))?,
    );
    Ok(())
}

/// The member refers to the head of its library, and that to the tail, which holds the DLL's name.
fn long_import<'a>(resolver: &Resolver<'a>, bytes: &'a [u8]) -> Option<Member<'a>> {
    let parse = |bytes| CoffFile::<&'a [u8]>::parse(bytes).ok();
    let section = |of: &CoffFile<'a>, name| of.section_by_name(name)?.data().ok();
    let next = |from: &CoffFile<'a>| {
        let undefined = from.symbols().find(ObjectSymbol::is_undefined)?;
        parse(resolver.peek(undefined.name_bytes().ok()?)?)
    };
    let member = parse(bytes)?;
    let dll = until_zero(section(&next(&next(&member)?)?, ".idata$7")?);
    let export = match number(section(&member, ".idata$5")?, 0, 8)? {
        slot @ ..0 => ImportName::Ordinal(slot as u16),
        _ => ImportName::Name(until_zero(section(&member, ".idata$6")?.get(2..)?)),
    };
    let name =
        member.symbols().find_map(|it| it.name_bytes().ok()?.strip_prefix(POINTER_PREFIX))?;
    let is_code = section(&member, ".text").is_some_and(|code| !code.is_empty());
    Some(Member { dll, export, is_code, name })
}

/// Defines `NAME` and `__imp_NAME`, of which an object may define either itself.
fn add<'a>(resolver: &mut Resolver<'a>, file: FileId, member: Member<'a>) {
    let Member { dll, export, is_code, name } = member;
    let (library, kind) = (resolver.add_library(dll), kind(is_code));
    let program = &mut resolver.program;
    let import = program.imports.push(match export {
        ImportName::Name(name) => Import::new(library, name, kind),
        ImportName::Ordinal(number) => {
            Import { address: number.into(), ..Import::new(library, b"", kind) }
        }
    });
    let symbol = Symbol {
        file: file.into(),
        kind,
        ..Symbol::new(name, Binding::Weak, Definition::Import(import))
    };
    if let Some(id) = program.find(&[POINTER_PREFIX, name].concat())
        && program.symbols[id].definition == Definition::None
    {
        let pointee = program.symbols.push(Symbol { binding: Binding::Local, ..symbol });
        let definition = provided::pointer(program, file, pointee);
        let (name, visibility) = (program.symbols[id].name, Visibility::Hidden);
        resolver.add_global(Symbol {
            name,
            definition,
            visibility,
            kind: SymbolKind::Data,
            ..symbol
        });
    }
    resolver.add_global(symbol);
}
