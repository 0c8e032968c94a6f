//! Calling conventions, as data. Each target's own are beside its instructions.

use crate::machine::{Bank, Reg, RegSet};
use esper_ir::Type;

pub struct Convention {
    /// What the allocator may hand out.
    pub allocatable: RegSet,
    /// Those of them that a call keeps.
    pub callee_saved: RegSet,
    /// An integer register that any instruction may overwrite.
    pub scratch: Reg,
    /// By [`Bank`].
    pub arguments: [&'static [Reg]; 2],
    /// By [`Bank`]. A landing pad finds its exception in the integer one.
    pub results: [Reg; 2],
    /// Holds the address of an indirect callee.
    pub callee: Reg,
    /// Tells a variadic callee how many float registers hold arguments.
    pub float_count: Option<Reg>,
}

impl Convention {
    pub fn caller_saved(&self) -> RegSet {
        self.allocatable - self.callee_saved
    }

    pub fn result(&self, ty: Type) -> Reg {
        self.results[Bank::of(ty) as usize]
    }
}

pub enum Passed {
    InReg(Reg),
    /// At this offset from the stack pointer at the call.
    OnStack(u32),
}

/// Places the arguments of one call, in order.
#[derive(Default)]
pub struct Arguments {
    /// By [`Bank`].
    pub regs_taken: [usize; 2],
    pub stack_size: u32,
}

impl Arguments {
    pub fn place(&mut self, convention: &Convention, ty: Type) -> Passed {
        let bank = Bank::of(ty) as usize;
        if let Some(&reg) = convention.arguments[bank].get(self.regs_taken[bank]) {
            self.regs_taken[bank] += 1;
            return Passed::InReg(reg);
        }
        self.stack_size += 8;
        Passed::OnStack(self.stack_size - 8)
    }
}
