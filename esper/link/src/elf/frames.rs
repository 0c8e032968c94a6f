//! `.eh_frame`: one atom per record, so that a function's record, and through it its landing-pad
//! table and personality routine, live exactly when the function does.

use super::machine::{DISTANCE_BACK, Machine};
use crate::bytes::Put;
use crate::frames::{COMMON_FIELD, FUNCTION_FIELD, Record, records};
use crate::program::{Atom, AtomId, Class, Definition, Program, Reference};
use crate::resolve::corrupt;
use esper_ir::Diagnostic;

/// An empty record ends the table.
pub const TERMINATOR_SIZE: u64 = 4;

/// The offsets at which records name their functions, in order.
pub fn function_fields(bytes: &[u8]) -> Vec<u32> {
    let functions = records(bytes).flatten().filter(|record| record.distance != 0);
    functions.map(|record| (record.range.start + FUNCTION_FIELD) as u32).collect()
}

/// Splits a whole section. What remains of it is empty, and marks where its records start.
pub fn split(program: &mut Program, machine: &Machine, whole: AtomId) -> Result<(), Diagnostic> {
    let Atom { file, name, bytes, .. } = program.atoms[whole];
    let mut references = program.references_of(&program.atoms[whole]).to_vec();
    // Most objects have this section last, and then its records' references take its own room.
    if program.atoms[whole].references.end as usize == program.references.len() {
        program.references.truncate(program.references.len() - references.len());
    }
    references.sort_by_key(|reference| reference.offset);
    program.atoms[whole] = Atom {
        first_follower: program.atoms[whole].first_follower,
        next_follower: program.atoms[whole].next_follower,
        ..Atom::new(file, name, Class::UnwindCommon, &[])
    };

    let mut rest = &references[..];
    let mut commons = Vec::new();
    for record in records(bytes) {
        let Record { range, distance } = record?;
        let count = rest.iter().take_while(|it| (it.offset as usize) < range.end).count();
        let own = rest.split_off(..count).unwrap_or_default();
        let rebased = |it: &Reference| Reference {
            offset: it.offset.wrapping_sub(range.start as u32),
            ..*it
        };
        let first = program.references.len();
        program.references.extend(own.iter().map(rebased));
        let mut atom = Atom::new(file, name, Class::UnwindCommon, &bytes[range.clone()]);

        if distance == 0 {
            let anchor = program.anchor(Definition::Atom(program.atoms.next_key(), 0));
            commons.push((range.start, anchor));
            atom.references = first as u32..program.references.len() as u32;
            program.atoms.push(atom);
        } else if let Some(function) = described(program, machine, atom.bytes, first) {
            let start = (range.start + COMMON_FIELD).wrapping_sub(distance);
            let common = commons.binary_search_by_key(&start, |common| common.0);
            let common = common.map_err(|_| corrupt("a record of .eh_frame has no common part"))?;
            let (offset, symbol) = (COMMON_FIELD as u32, commons[common].1);
            program.references.push(Reference::new(offset, DISTANCE_BACK, symbol, 0));
            atom.references = first as u32..program.references.len() as u32;
            let atom = program.atoms.push(Atom { class: Class::Unwind, ..atom });
            program.follow(function, atom);
        }
    }
    Ok(())
}

/// The atom of a record's function, unless that is discarded or has no code. An empty function
/// shares its address with the next, whose record it would hide from a search.
fn described(program: &Program, machine: &Machine, record: &[u8], first: usize) -> Option<AtomId> {
    let start = program.references.get(first).filter(|it| it.offset as usize == FUNCTION_FIELD)?;
    let width = machine.rule_of(start.kind).map_or(4, |rule| rule.field.width());
    let length = record.get(FUNCTION_FIELD + width..FUNCTION_FIELD + 2 * width)?;
    match program.symbols[start.symbol].definition {
        Definition::Atom(atom, _) if length.iter().any(|&byte| byte != 0) => Some(atom),
        _ => None,
    }
}

pub fn index_size(functions: usize) -> u64 {
    12 + 8 * functions as u64
}

/// `.eh_frame_hdr` at `address`, from the address of each function and of its record.
pub fn index(address: u64, table: u64, mut entries: Vec<(u64, u64)>) -> Vec<u8> {
    const VERSION: u8 = 1;
    const I32_FROM_HERE: u8 = 0x1b;
    const U32: u8 = 0x03;
    const I32_FROM_INDEX: u8 = 0x3b;
    entries.sort_unstable();
    let from_index = |other: u64| other.wrapping_sub(address) as u32;
    let mut out = Vec::with_capacity(index_size(entries.len()) as usize);
    out.put(&[VERSION, I32_FROM_HERE, U32, I32_FROM_INDEX]);
    out.u32(from_index(table).wrapping_sub(4)).u32(entries.len() as u32);
    for (function, record) in entries {
        out.u32(from_index(function)).u32(from_index(record));
    }
    out
}
