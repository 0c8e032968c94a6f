//! arm64. `x16`, `x17` and `v31` are scratch registers, `x18` is left to the platform, and `x29`
//! points to the frame record.

mod emit;
mod encode;
mod frame;
mod inst;
mod select;
mod select_float;
#[cfg(test)]
mod tests;

use crate::convention::{Convention, Variadics};
use crate::machine::{Reg, RegSet};

#[derive(Clone, Copy)]
pub struct Arm64;

const SCRATCH: Reg = Reg(16);
/// For addresses that do not fit an instruction, while [`SCRATCH`] may hold what is to be stored.
const ADDRESS_SCRATCH: Reg = Reg(17);
const FRAME: Reg = Reg(29);
const LINK: Reg = Reg(30);
/// One number means either, depending on the instruction.
const SP: Reg = Reg(31);
const ZERO: Reg = Reg(31);
const FLOAT_SCRATCH: Reg = Reg::float(31);

pub static AAPCS64: Convention = Convention {
    allocatable: RegSet(
        !RegSet::of(&[SCRATCH, ADDRESS_SCRATCH, Reg(18), FRAME, LINK, SP, FLOAT_SCRATCH]).0,
    ),
    callee_saved: RegSet(
        RegSet::of(&Reg::run::<10>(Reg(19))).0 | RegSet::of(&Reg::run::<8>(Reg::float(8))).0,
    ),
    scratch: SCRATCH,
    float_scratch: FLOAT_SCRATCH,
    arguments: [&Reg::run::<8>(Reg(0)), &Reg::run::<8>(Reg::float(0))],
    results: [Reg(0), Reg::float(0)],
    callee: Reg(9),
    is_positional: false,
    shadow_size: 0,
    packs_stack: false,
    variadics: Variadics::Plain,
    has_rigid_frames: false,
};

pub static APPLE: Convention =
    Convention { packs_stack: true, variadics: Variadics::OnStack, ..AAPCS64 };
