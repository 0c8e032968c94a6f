//! Reads `__compact_unwind` and `__eh_frame`: one atom per record, which follows its function.
//!
//! A record's first reference is to its function. A compact one is preferred, unless it only
//! points to the other table.

use super::object::{COMPACT_FRAMES, FRAMES, Object};
use super::relocations::Relocation;
use super::rules::Rule;
use crate::bytes::{at, number};
use crate::frames::{COMMON_FIELD, FUNCTION_FIELD, Record, records};
use crate::program::{Atom, Class, Definition, Reference, SymbolId};
use crate::resolve::{corrupt, unsupported};
use esper_ir::Diagnostic;
use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader};
use object::read::macho::Section;
use rustc_hash::FxHashSet;

/// A compact record has a function's address, and then these.
pub const LENGTH_FIELD: usize = 8;
pub const ENCODING_FIELD: usize = 12;
pub const PERSONALITY_FIELD: u32 = 16;
pub const PADS_FIELD: u32 = 24;
const COMPACT_SIZE: usize = 32;
const MODE: u32 = 0xf << 24;

pub fn read(object: &mut Object) -> Result<(), Diagnostic> {
    let find = |object: &Object, name| {
        object
            .sections
            .iter()
            .position(|it| it.class == Some(Class::Unwind) && it.header.name() == name)
    };
    let mut described = FxHashSet::default();
    if let Some(index) = find(object, COMPACT_FRAMES) {
        read_compact(object, index, &mut described)?;
    }
    find(object, FRAMES).map_or(Ok(()), |index| read_dwarf(object, index, &described))
}

/// Takes the relocations that come before `end`.
fn before<'r>(rest: &mut &'r [Relocation], end: usize) -> &'r [Relocation] {
    let count = rest.iter().take_while(|it| (it.offset as usize) < end).count();
    rest.split_off(..count).unwrap_or_default()
}

fn add_record<'a>(object: &mut Object<'_, 'a>, atom: Atom<'a>, references: &[Reference]) {
    let program = &mut object.resolver.program;
    if let Definition::Atom(function, _) = program.symbols[references[0].symbol].definition {
        let record = program.add_atom(atom, references.iter().copied());
        program.follow(function, record);
    }
}

fn read_compact(
    object: &mut Object,
    index: usize,
    described: &mut FxHashSet<u64>,
) -> Result<(), Diagnostic> {
    let (relocations, mut references) = (object.relocations(index)?, Vec::new());
    let mut rest = &relocations[..];
    let (records, _) = object.sections[index].bytes.as_chunks::<COMPACT_SIZE>();
    for (start, record) in (0..).step_by(COMPACT_SIZE).zip(records) {
        let own = before(&mut rest, start + COMPACT_SIZE);
        let function = own
            .first()
            .filter(|it| it.offset as usize == start)
            .and_then(|it| object.own_address(it));
        let function =
            function.ok_or_else(|| corrupt("a compact unwind record has no function"))?;
        let word = |offset| at(record, offset).map_or(0, u32::from_le_bytes);
        if word(LENGTH_FIELD) == 0 || word(ENCODING_FIELD) & MODE == object.machine.dwarf_mode {
            continue;
        }
        described.insert(function);
        let (symbol, addend) = object.at(function, None)?;
        references.clear();
        references.push(Reference::new(0, Rule::Keep as u32, symbol, addend));
        for relocation in &own[1..] {
            let reference = object.reference(relocation, start as u32)?;
            let rule =
                if reference.offset == PERSONALITY_FIELD { Rule::Slot32 } else { Rule::Keep };
            references.push(Reference { kind: rule as u32, ..reference });
        }
        add_record(
            object,
            Atom::new(object.file, COMPACT_FRAMES, Class::Unwind, record),
            &references,
        );
    }
    Ok(())
}

/// What a common record says of the pointers in its functions' records.
#[derive(Clone, Copy)]
struct Common {
    start: usize,
    symbol: SymbolId,
    function: DwEhPe,
    pads: Option<DwEhPe>,
}

/// The width of a pointer, which must be relative: the table is read-only.
fn width(encoding: DwEhPe) -> Result<usize, Diagnostic> {
    match (encoding.application(), encoding.format()) {
        (gimli::DW_EH_PE_pcrel, gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_sdata8) => Ok(8),
        (gimli::DW_EH_PE_pcrel, gimli::DW_EH_PE_sdata4) => Ok(4),
        _ => Err(unsupported(format!("pointer encoding {:#x} in __eh_frame", encoding.0))),
    }
}

/// The encodings of the function and of its landing-pad table.
fn encodings(record: &[u8]) -> gimli::Result<(DwEhPe, Option<DwEhPe>)> {
    let mut reader = EndianSlice::new(record, LittleEndian);
    reader.skip(COMMON_FIELD + 4 + 1)?;
    let letters = reader.read_null_terminated_slice()?;
    // The two alignments, the return address's register, and the size of what follows.
    (0..4).try_for_each(|_| reader.skip_leb128())?;
    let (mut function, mut pads) = (gimli::DW_EH_PE_absptr, None);
    for letter in letters.slice() {
        match letter {
            b'R' => function = DwEhPe(reader.read_u8()?),
            b'L' => pads = Some(DwEhPe(reader.read_u8()?)).filter(|it| !it.is_absent()),
            b'P' => {
                let width = width(DwEhPe(reader.read_u8()?));
                reader.skip(width.map_err(|_| gimli::Error::UnknownAugmentation)?)?;
            }
            _ => {}
        }
    }
    Ok((function, pads))
}

fn read_dwarf(
    object: &mut Object,
    index: usize,
    described: &FxHashSet<u64>,
) -> Result<(), Diagnostic> {
    let (bytes, address) = (object.sections[index].bytes, object.sections[index].address);
    let (relocations, mut references) = (object.relocations(index)?, Vec::new());
    let mut rest = &relocations[..];
    let mut commons: Vec<Common> = Vec::new();
    for record in records(bytes) {
        let Record { range, distance } = record?;
        let (start, own, record) = (range.start, before(&mut rest, range.end), &bytes[range]);
        let atom = Atom::new(object.file, FRAMES, Class::UnwindCommon, record);
        references.clear();
        if distance == 0 {
            let (function, pads) = encodings(record).map_err(corrupt)?;
            for relocation in own {
                let is_inside =
                    (start..start + record.len() - 3).contains(&(relocation.offset as usize));
                if relocation.rule != Rule::Slot32 || !is_inside {
                    return Err(unsupported("a personality routine that is not in the GOT"));
                }
                references.push(object.reference(relocation, start as u32)?);
            }
            let atom = object.resolver.program.add_atom(atom, references.iter().copied());
            let symbol = object.resolver.program.anchor(Definition::Atom(atom, 0));
            commons.push(Common { start, symbol, function, pads });
            continue;
        }
        let common = commons
            .binary_search_by_key(&(start + COMMON_FIELD).wrapping_sub(distance), |it| it.start);
        let common =
            commons[common.map_err(|_| corrupt("a record of __eh_frame has no common part"))?];
        let fields = Fields { record, start, address, own };
        let size = width(common.function)?;
        let function = fields.target(object, FUNCTION_FIELD, size)?;
        let is_empty = number(record, FUNCTION_FIELD + size, size).ok_or_else(cut_short)? == 0;
        let Some(function) = function.filter(|it| !is_empty && !described.contains(it)) else {
            continue;
        };
        references.push(relative(object, FUNCTION_FIELD, size, function)?);
        references.push(Reference::new(COMMON_FIELD as u32, Rule::Back as u32, common.symbol, 0));
        if let Some(encoding) = common.pads {
            // It follows the function's length, and one byte with its own size.
            let (field, size) = (FUNCTION_FIELD + 2 * size + 1, width(encoding)?);
            if let Some(pads) = fields.target(object, field, size)? {
                references.push(relative(object, field, size, pads)?);
            }
        }
        add_record(object, Atom { class: Class::Unwind, ..atom }, &references);
    }
    Ok(())
}

fn cut_short() -> Diagnostic {
    corrupt("a record of __eh_frame is cut short")
}

fn relative(
    object: &mut Object,
    field: usize,
    width: usize,
    target: u64,
) -> Result<Reference, Diagnostic> {
    let (symbol, addend) = object.at(target, None)?;
    let rule = if width == 4 { Rule::Relative32 } else { Rule::Relative64 };
    Ok(Reference::new(field as u32, rule as u32, symbol, addend))
}

/// A function's record, at `start` of a section at `address`.
struct Fields<'r> {
    record: &'r [u8],
    start: usize,
    address: u64,
    own: &'r [Relocation],
}

impl Fields<'_> {
    /// Where a pointer leads, unless it is null. An assembler for x86-64 works the distance out
    /// itself, and one for arm64 leaves a difference.
    fn target(
        &self,
        object: &Object,
        field: usize,
        width: usize,
    ) -> Result<Option<u64>, Diagnostic> {
        let stored = number(self.record, field, width).ok_or_else(cut_short)?;
        let offset = self.start + field;
        let mut here = self.own.iter().filter(|it| it.offset as usize == offset);
        let distance =
            match [here.next(), here.next()].map(|it| it.map(|it| object.own_address(it))) {
                [None, _] if stored == 0 => return Ok(None),
                [None, _] => stored as u64,
                [Some(Some(minuend)), Some(Some(subtrahend))] => minuend.wrapping_sub(subtrahend),
                _ => return Err(unsupported("this relocation of a pointer in __eh_frame")),
            };
        Ok(Some(self.address.wrapping_add(offset as u64).wrapping_add(distance)))
    }
}
