//! The tables that the loader reads.

use super::layout::PAGE;
use super::object::FUNCTION_SIZE;
use super::plan::Plan;
use crate::bytes::Put;
use crate::program::{Program, SymbolId};
use object::pe;

pub const THUNK_SIZE: usize = 8;
pub const IMPORT_DESCRIPTOR_SIZE: usize = 20;
const EXPORT_DIRECTORY_SIZE: usize = 40;

/// At `start`, a jump through each import's slot.
pub fn thunks(plan: &Plan, start: u64, slots: u64) -> Vec<u8> {
    let mut out = [0xff, 0x25, 0, 0, 0, 0, 0xcc, 0xcc].repeat(plan.thunks.len());
    for (import, &thunk) in &plan.thunks {
        let field = thunk as usize * THUNK_SIZE + 2;
        let distance = slots + u64::from(plan.slots[import]) * 8 - (start + field as u64 + 4);
        out[field..][..4].copy_from_slice(&(distance as u32).to_le_bytes());
    }
    out
}

/// What goes at `start`: a descriptor for each DLL, the lists of what is wanted from them, and the
/// names. Then those lists again, which is what the slots hold until the loader fills them.
pub fn imports(program: &Program, plan: &Plan, start: u64, slots: u64) -> (Vec<u8>, Vec<u8>) {
    let (mut out, mut lists, mut names) = (Vec::new(), Vec::new(), Vec::new());
    if plan.dlls.is_empty() {
        return (out, lists);
    }
    let descriptors_size = ((plan.dlls.len() + 1) * IMPORT_DESCRIPTOR_SIZE).next_multiple_of(8);
    let lists_at = start + descriptors_size as u64;
    let names_at = lists_at + (plan.slots.len() + plan.dlls.len()) as u64 * 8;
    // A name starts at an even address, after a hint, for which 0 will do.
    let mut add_name = |hint: &[u8], name: &[u8]| {
        let address = names_at + names.len() as u64;
        names.put(hint).put(name).put(&[0]).pad(2);
        address
    };
    for (dll, imports) in &plan.dlls {
        let (list, name) = (lists.len() as u64, add_name(&[], dll));
        out.u32((lists_at + list) as u32).u64(0).u32(name as u32).u32((slots + list) as u32);
        for import in imports.iter().map(|&id| &program.imports[id]) {
            lists.u64(match import.name {
                [] => pe::IMAGE_ORDINAL_FLAG64 | import.address,
                name => add_name(&[0; 2], name),
            });
        }
        lists.u64(0);
    }
    out.resize(descriptors_size, 0);
    out.put(&lists).put(&names);
    (out, lists)
}

pub fn exports_size(program: &Program, plan: &Plan) -> usize {
    match plan.exports.iter().map(|&id| 10 + program.symbols[id].name.len() + 1).sum() {
        0 => 0,
        size => EXPORT_DIRECTORY_SIZE + plan.own_name.len() + 1 + size,
    }
}

/// At `start`: the directory, and then by name the addresses, pointers to the names, and ordinals.
pub fn exports(
    program: &Program,
    plan: &Plan,
    start: u64,
    address: impl Fn(SymbolId) -> u64,
) -> Vec<u8> {
    let count = plan.exports.len() as u32;
    let addresses = start as u32 + EXPORT_DIRECTORY_SIZE as u32;
    let [pointers, ordinals, own_name] = [4, 8, 10].map(|size| addresses + size * count);
    let mut out = vec![0; 12];
    out.u32(own_name).u32(1).u32(count).u32(count).u32(addresses).u32(pointers).u32(ordinals);
    plan.exports.iter().for_each(|&id| _ = out.u32(address(id) as u32));
    let names = plan.exports.iter().map(|&id| program.symbols[id].name);
    let mut next = own_name + plan.own_name.len() as u32 + 1;
    for name in names.clone() {
        out.u32(next);
        next += name.len() as u32 + 1;
    }
    (0..count).for_each(|index| _ = out.u16(index as u16));
    [plan.own_name.as_bytes()].into_iter().chain(names).for_each(|name| out.put(name).push(0));
    out
}

/// A block for each page that holds one of these words.
pub fn base_relocations(mut addresses: Vec<u32>) -> Vec<u8> {
    const PAGE_MASK: u32 = PAGE as u32 - 1;
    addresses.sort_unstable();
    let mut out = Vec::new();
    for words in addresses.chunk_by(|a, b| a & !PAGE_MASK == b & !PAGE_MASK) {
        let size = (8 + 2 * words.len()).next_multiple_of(4);
        out.u32(words[0] & !PAGE_MASK).u32(size as u32);
        for word in words {
            out.u16(pe::IMAGE_REL_BASED_DIR64.0 << 12 | (word & PAGE_MASK) as u16);
        }
        out.pad(4);
    }
    out
}

/// The unwinder searches `.pdata` by address.
pub fn sort_functions(table: &mut [u8]) {
    let (entries, _) = table.as_chunks_mut::<FUNCTION_SIZE>();
    let start_and_end = |entry: &[u8; FUNCTION_SIZE]| {
        entry.first_chunk().map(|&both| u64::from_le_bytes(both).rotate_left(32))
    };
    entries.sort_by_key(start_and_end);
}
