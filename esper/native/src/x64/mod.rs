//! x86-64. The baseline is SSE2; [`Features`](esper_ir::Features) adds to it.
//!
//! There is no frame pointer. `r11` is a scratch register, and so is one that holds floats.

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

use crate::convention::{Convention, Variadics};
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
const XMM5: Reg = Reg::float(5);
const XMM15: Reg = Reg::float(15);

const fn all_but(float_scratch: Reg) -> RegSet {
    RegSet(0xffff_0000_ffff & !RegSet::of(&[RSP, SCRATCH, float_scratch]).0)
}

pub static SYSTEM_V: Convention = Convention {
    allocatable: all_but(XMM15),
    callee_saved: RegSet::of(&[RBX, RBP, Reg(12), Reg(13), Reg(14), Reg(15)]),
    scratch: SCRATCH,
    float_scratch: XMM15,
    arguments: [&[RDI, RSI, RDX, RCX, R8, R9], &Reg::run::<8>(Reg::float(0))],
    results: [RAX, Reg::float(0)],
    callee: R10,
    is_positional: false,
    shadow_size: 0,
    packs_stack: false,
    variadics: Variadics::Counted(RAX),
    has_rigid_frames: false,
};

pub static WINDOWS: Convention = Convention {
    allocatable: all_but(XMM5),
    callee_saved: RegSet(
        SYSTEM_V.callee_saved.0
            | RegSet::of(&[RSI, RDI]).0
            | RegSet::of(&Reg::run::<10>(Reg::float(6))).0,
    ),
    float_scratch: XMM5,
    arguments: [&[RCX, RDX, R8, R9], &Reg::run::<4>(Reg::float(0))],
    is_positional: true,
    shadow_size: 32,
    variadics: Variadics::Doubled,
    has_rigid_frames: true,
    ..SYSTEM_V
};
