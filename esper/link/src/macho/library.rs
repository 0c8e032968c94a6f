//! Reads what a dylib offers: from the dylib itself, or from the text stub that an SDK has for it.

use super::{Header, Machine};
use crate::format::wrong_target;
use crate::program::{Import, LibraryId, SymbolKind};
use crate::resolve::{Resolver, corrupt};
use esper_ir::Diagnostic;
use object::LittleEndian as LE;
use object::read::macho::{LoadCommandVariant, MachHeader};
use yaml_rust2::parser::{Event, Parser};

fn offer(resolver: &mut Resolver, library: LibraryId, name: &[u8]) {
    let name = resolver.names.alloc_slice_copy(name);
    resolver.add_import(Import::new(library, name, SymbolKind::Unknown), true);
}

pub fn read_dylib<'a>(
    resolver: &mut Resolver<'a>,
    machine: &Machine,
    bytes: &'a [u8],
) -> Result<(), Diagnostic> {
    let header = Header::parse(bytes, 0).map_err(corrupt)?;
    let (mut name, mut tries) = (None, Vec::new());
    for command in header.load_commands(LE, bytes, 0).map_err(corrupt)? {
        let command = command.map_err(corrupt)?;
        machine.check_platform(&command)?;
        match command.variant().map_err(corrupt)? {
            LoadCommandVariant::IdDylib(it) => {
                name = Some(command.string(LE, it.dylib.name).map_err(corrupt)?)
            }
            LoadCommandVariant::DyldInfo(it) => tries.push(it.exports_trie(LE, bytes)),
            LoadCommandVariant::LinkeditData(it)
                if command.cmd() == object::macho::LC_DYLD_EXPORTS_TRIE =>
            {
                tries.push(it.exports_trie(LE, bytes));
            }
            LoadCommandVariant::Segment64(it, _)
                if it.fileoff.get(LE).saturating_add(it.filesize.get(LE)) > bytes.len() as u64 =>
            {
                return Err(corrupt("a segment is cut short"));
            }
            _ => {}
        }
    }
    let library = resolver.add_library(name.ok_or_else(|| corrupt("it has no install name"))?);
    for trie in tries {
        for export in trie.map_err(corrupt)? {
            offer(resolver, library, export.map_err(corrupt)?.name());
        }
    }
    Ok(())
}

/// A mapping of a text stub: a library, or one group of its symbols.
#[derive(Default)]
struct Mapping {
    /// The key whose value is being read, and how many lists deep.
    key: Option<String>,
    depth: usize,
    is_for_us: bool,
    symbols: Vec<String>,
}

/// Reads versions 2 to 4. The libraries after the first are those that it exports as its own.
pub fn read_text_stub(
    resolver: &mut Resolver,
    machine: &Machine,
    bytes: &[u8],
) -> Result<(), Diagnostic> {
    let (mut name, mut symbols, mut is_for_us) = (None, Vec::new(), false);
    let mut open: Vec<Mapping> = Vec::new();
    let mut parser = Parser::new_from_str(str::from_utf8(bytes).map_err(corrupt)?);
    loop {
        match (parser.next_token().map_err(corrupt)?.0, open.last_mut()) {
            (Event::StreamEnd, _) => break,
            (Event::MappingStart(..), _) => open.push(Mapping::default()),
            (Event::SequenceStart(..), Some(mapping)) => {
                mapping.depth += 1;
                continue;
            }
            (Event::SequenceEnd, Some(mapping)) => mapping.depth -= 1,
            (Event::Scalar(key, ..), Some(mapping)) if mapping.key.is_none() => {
                mapping.key = Some(key);
                continue;
            }
            (Event::Scalar(value, ..), Some(mapping)) => {
                match mapping.key.as_deref().unwrap_or_default() {
                    "install-name" => _ = name.get_or_insert(value),
                    "targets" | "archs" => {
                        mapping.is_for_us |=
                            machine.names.contains(&value.trim_end_matches("-macos"))
                    }
                    "symbols" | "weak-symbols" | "weak-def-symbols" | "thread-local-symbols" => {
                        mapping.symbols.push(value)
                    }
                    _ => {}
                }
            }
            (Event::MappingEnd, _) => {
                let mapping = open.pop().filter(|mapping| mapping.is_for_us);
                let within = open.last().and_then(|outer| outer.key.as_deref());
                is_for_us |= mapping.is_some() && open.is_empty();
                if let (Some(mapping), Some("exports" | "reexports")) = (mapping, within) {
                    symbols.extend(mapping.symbols);
                }
            }
            _ => {}
        }
        if let Some(mapping) = open.last_mut().filter(|mapping| mapping.depth == 0) {
            mapping.key = None;
        }
    }
    let name = name.ok_or_else(|| corrupt("it has no install name"))?;
    if !is_for_us {
        return Err(wrong_target("a text stub for other systems", machine.target));
    }
    let library = resolver.add_library(resolver.names.alloc_slice_copy(name.as_bytes()));
    symbols.iter().for_each(|symbol| offer(resolver, library, symbol.as_bytes()));
    Ok(())
}
