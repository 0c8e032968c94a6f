//! Linear memory: unused bytes at null, the globals, the shadow stack, and then the heap.

use super::frame::STACK_ALIGNMENT;
use crate::program::Program;
use esper_ir::entity::SecondaryMap;
use esper_ir::{Code, Diagnostic, Linkage, Symbol};
use std::ops::Range;

const PAGE_SIZE: u64 = 1 << 16;
const NULL_GAP: u64 = 1024;
/// What the stack has room for besides the largest frame: as much as a Linux process has.
pub const STACK_SIZE: u64 = 8 << 20;

pub struct Memory {
    pub addresses: SecondaryMap<Symbol, u32>,
    /// It grows down from its end, where the heap starts.
    pub stack: Range<u64>,
}

impl Memory {
    /// No data lies below `table_size`, so that no object has the address of a function.
    pub fn new(
        program: &Program,
        table_size: u64,
        largest_frame: u64,
    ) -> Result<Memory, Diagnostic> {
        let types = &program.decls.types;
        let (mut addresses, mut end) = (SecondaryMap::new(), NULL_GAP.max(table_size));
        for (symbol, decl) in program.symbols().filter(|(_, decl)| decl.linkage != Linkage::Extern)
        {
            if let Some(global) = decl.global() {
                end = end.next_multiple_of(types.align_of(global.ty));
                addresses[symbol] = end as u32;
                end += types.size_of(global.ty);
            }
        }
        let start = end.next_multiple_of(STACK_ALIGNMENT);
        let stack = start..start + largest_frame + STACK_SIZE;
        if stack.end > u32::MAX.into() {
            let message = "the globals and the stack do not fit WebAssembly's 4 GiB of memory";
            return Err(Code::CodegenLimit.says(message));
        }
        Ok(Memory { addresses, stack })
    }

    pub fn pages(&self) -> u64 {
        self.stack.end.div_ceil(PAGE_SIZE)
    }
}
