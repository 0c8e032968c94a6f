//! The arm64 instructions that selection makes, and what each asks of the register allocator.

use super::encode::{Access, Cond};
use crate::isa::Operands;
use crate::lower::Address;
use crate::machine::{Body, Role, VReg};
use esper_ir::Type;
use esper_ir::entity::packed_option::PackedOption;

/// An instruction word that lacks the registers for its fields `Rn`, `Rm` and `Ra`.
#[derive(Clone, Copy)]
pub struct Word {
    pub bits: u32,
    pub sources: [PackedOption<VReg>; 3],
}

impl Word {
    pub fn new(bits: u32) -> Word {
        Word { bits, sources: [None.into(); 3] }
    }

    pub fn unary(bits: u32, n: VReg) -> Word {
        Word::new(bits).with(0, n)
    }

    pub fn binary(bits: u32, n: VReg, m: VReg) -> Word {
        Word::unary(bits, n).with(1, m)
    }

    pub fn ternary(bits: u32, n: VReg, m: VReg, a: VReg) -> Word {
        Word::binary(bits, n, m).with(2, a)
    }

    /// With the zero register for `Rn`.
    pub fn from_zero(bits: u32, m: VReg) -> Word {
        Word::new(bits | super::encode::rn(super::ZERO)).with(1, m)
    }

    fn with(mut self, field: usize, source: VReg) -> Word {
        self.sources[field] = source.into();
        self
    }
}

#[derive(Clone, Copy)]
pub struct Test {
    /// Sets the flags.
    pub word: Word,
    pub cond: Cond,
    /// A jump that needs no `word`: on `Rn` alone, or on the flags as they are.
    pub shortcut: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum Inst {
    Compute {
        word: Word,
        dst: VReg,
    },
    /// `word` takes the condition of `test`.
    Conditional {
        test: Test,
        word: Word,
        dst: VReg,
    },
    /// `flag` is 1 if `cond` holds after `word`.
    Overflow {
        word: Word,
        cond: Cond,
        dst: VReg,
        flag: Option<VReg>,
    },
    Load {
        access: Access,
        dst: VReg,
        address: Address,
    },
    /// Without a source, stores zero.
    Store {
        access: Access,
        address: Address,
        src: Option<VReg>,
    },
    LoadAddress {
        dst: VReg,
        address: Address,
    },
    /// Traps if `divisor` is 0, or if it is -1 and `dividend` is the lowest number of `ty`.
    CheckDivision {
        ty: Type,
        dividend: Option<VReg>,
        divisor: VReg,
    },
}

impl Operands for Word {
    #[inline]
    fn add_operands(&self, body: &mut Body) {
        self.sources.iter().filter_map(|source| source.expand()).for_each(|vreg| body.read(vreg));
    }
}

impl Operands for Test {
    fn add_operands(&self, body: &mut Body) {
        self.word.add_operands(body);
    }
}

impl Operands for Inst {
    #[inline]
    fn add_operands(&self, body: &mut Body) {
        match *self {
            Inst::Compute { word, dst } => {
                word.add_operands(body);
                body.write(dst);
            }
            Inst::Conditional { test, word, dst } => {
                word.add_operands(body);
                test.add_operands(body);
                body.write(dst);
            }
            Inst::Overflow { word, dst, flag, .. } => {
                word.add_operands(body);
                flag.into_iter().for_each(|flag| body.write(flag));
                body.write(dst);
            }
            Inst::Load { dst, address, .. } | Inst::LoadAddress { dst, address } => {
                address.add_operands(body, Role::Read);
                body.write(dst);
            }
            Inst::Store { address, src, .. } => {
                address.add_operands(body, Role::Read);
                src.into_iter().for_each(|src| body.read(src));
            }
            Inst::CheckDivision { dividend, divisor, .. } => {
                dividend.into_iter().chain([divisor]).for_each(|vreg| body.read(vreg));
            }
        }
    }
}
