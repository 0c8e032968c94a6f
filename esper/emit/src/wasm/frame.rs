//! A function's part of the shadow stack: what a callee receives by address, then the slots.

use crate::body::Body;
use crate::program::{calls, results_size};
use esper_ir::entity::SecondaryMap;
use esper_ir::{Call, Decls, Function, Layout, Type, Value};

pub const STACK_ALIGNMENT: u64 = 16;

/// A callee's several results are at offset 0.
pub struct Frame {
    /// Where variadic arguments go.
    pub variadics: u64,
    pub slots: SecondaryMap<Value, u32>,
    pub size: u64,
}

impl Frame {
    pub fn new(decls: &Decls, body: &Body) -> Frame {
        let variadics = results_size(decls, body).next_multiple_of(8);
        let sizes = calls(body).map(|(call, _)| variadic_layout(decls, body.function, call).size);
        let (mut slots, mut end) = (SecondaryMap::new(), variadics + sizes.max().unwrap_or(0));
        for (slot, size, align) in body.slots() {
            end = end.next_multiple_of(align);
            slots[slot] = end as u32;
            end += size;
        }
        Frame { variadics, slots, size: end.next_multiple_of(STACK_ALIGNMENT) }
    }
}

/// The C convention passes the arguments beyond the fixed ones as the address of a struct.
pub fn variadic_layout(decls: &Decls, function: &Function, call: &Call) -> Layout {
    let fixed = decls.callee_signature(call.callee).params.len();
    let types: Vec<Type> = call.args[fixed..].iter().map(|&arg| function.ty(arg)).collect();
    decls.types.results_layout(&types)
}
