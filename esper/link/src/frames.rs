//! The records of DWARF's unwind table, which ELF and Mach-O both use.

use crate::bytes;
use crate::resolve::corrupt;
use esper_ir::Diagnostic;
use std::ops::Range;

/// After its length, a record has 0 if it is common, else the distance back to its common part.
pub const COMMON_FIELD: usize = 4;
/// Then a function's record has the function's address, and its length.
pub const FUNCTION_FIELD: usize = 8;

pub struct Record {
    pub range: Range<usize>,
    pub distance: usize,
}

pub fn records(bytes: &[u8]) -> impl Iterator<Item = Result<Record, Diagnostic>> {
    let word = |at: usize| Some(u32::from_le_bytes(bytes::at(bytes, at)?) as usize);
    let mut next = 0;
    std::iter::from_fn(move || {
        // A relocatable link can leave terminators between records.
        while word(next) == Some(0) {
            next += 4;
        }
        let start = Some(next).filter(|&start| start < bytes.len())?;
        let length = word(start).filter(|&length| length >= 4 && start + 4 + length <= bytes.len());
        next = length.map_or(bytes.len(), |length| start + 4 + length);
        let distance = length.and_then(|_| word(start + COMMON_FIELD));
        let record = distance.map(|distance| Record { range: start..next, distance });
        Some(record.ok_or_else(|| corrupt("a record of .eh_frame has a bad length")))
    })
}
