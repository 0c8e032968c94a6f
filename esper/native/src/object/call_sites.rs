//! A function's table of landing pads, in the format that GCC gives its language-specific data.

use super::{Object, push_unsigned};
use crate::assembler::Assembler;
use gimli::constants::{DW_EH_PE_omit, DW_EH_PE_uleb128};

/// Appends the table of the finished function in `asm` to the open section.
pub fn append(object: &mut Object, asm: &Assembler, size: u32) {
    let mut rows = Vec::new();
    let mut row = |start: u32, end: u32, pad: u32| {
        if start < end {
            // The last number says that there is no action: every pad takes every exception.
            [start, end - start, pad, 0].into_iter().for_each(|n| push_unsigned(&mut rows, n));
        }
    };
    // In this format a call that has no row must not unwind, so the gaps get rows without pads.
    let mut covered = 0;
    for site in &asm.call_sites {
        let (start, end) = (asm.offset(site.start), asm.offset(site.end));
        row(covered, start, 0);
        row(start, end, asm.label_offset(site.pad));
        covered = end;
    }
    row(covered, size, 0);

    // Pads count from the start of the function, and there is no table of types.
    object.bytes.extend([DW_EH_PE_omit.0, DW_EH_PE_omit.0, DW_EH_PE_uleb128.0]);
    push_unsigned(&mut object.bytes, rows.len() as u32);
    object.bytes.append(&mut rows);
}
