//! x86-64. The baseline is SSE2; [`Features`](esper_ir::Features) adds to it.
//!
//! There is no frame pointer. `r11` and `xmm15` are scratch registers.

mod emit;
mod emit_float;
mod encode;
mod frame;
mod inst;
mod select;
mod select_bits;
mod select_float;
#[cfg(test)]
mod tests;

use crate::convention::Convention;
use crate::machine::{Reg, RegSet};

#[derive(Clone, Copy)]
pub struct X64;

const RAX: Reg = Reg(0);
const RCX: Reg = Reg(1);
const RDX: Reg = Reg(2);
const RBX: Reg = Reg(3);
const RSP: Reg = Reg(4);
const RBP: Reg = Reg(5);
const RSI: Reg = Reg(6);
const RDI: Reg = Reg(7);
const R8: Reg = Reg(8);
const R9: Reg = Reg(9);
const R10: Reg = Reg(10);
const SCRATCH: Reg = Reg(11);
const FLOAT_SCRATCH: Reg = Reg::float(15);

pub static SYSTEM_V: Convention = Convention {
    allocatable: RegSet(0xffff_0000_ffff & !RegSet::of(&[RSP, SCRATCH, FLOAT_SCRATCH]).0),
    callee_saved: RegSet::of(&[RBX, RBP, Reg(12), Reg(13), Reg(14), Reg(15)]),
    scratch: SCRATCH,
    arguments: [&[RDI, RSI, RDX, RCX, R8, R9], &Reg::run::<8>(Reg::float(0))],
    results: [RAX, Reg::float(0)],
    callee: R10,
    float_count: Some(RAX),
};
