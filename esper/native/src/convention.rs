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
    /// The same among the float registers. One spill slot is copied to another through it.
    pub float_scratch: Reg,
    /// By [`Bank`].
    pub arguments: [&'static [Reg]; 2],
    /// By [`Bank`]. A landing pad finds its exception in the integer one.
    pub results: [Reg; 2],
    /// Holds the address of an indirect callee.
    pub callee: Reg,
    /// Whether an argument uses up a register of each bank.
    pub is_positional: bool,
    /// The bytes that every call leaves to its callee, below the arguments on the stack.
    pub shadow_size: u32,
    /// Whether a fixed argument takes only its own size on the stack, rather than 8 bytes.
    pub packs_stack: bool,
    pub variadics: Variadics,
    /// Whether the unwinder reads the code, and so knows only a few forms of prologue and epilogue.
    pub has_rigid_frames: bool,
}

/// What is special about a call to a variadic function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variadics {
    Plain,
    /// This register says how many float registers hold arguments.
    Counted(Reg),
    /// A float in a register is also in the integer register of its position.
    Doubled,
    /// No argument after the fixed ones is in a register.
    OnStack,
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
    /// At this offset from the stack pointer at the call, and stored as this type.
    OnStack(u32, Type),
}

/// Places the arguments of one call, in order.
pub struct Arguments<'a> {
    convention: &'a Convention,
    /// By [`Bank`].
    pub regs_taken: [usize; 2],
    stack_end: u32,
}

impl Arguments<'_> {
    pub fn new(convention: &Convention) -> Arguments<'_> {
        Arguments { convention, regs_taken: [0; 2], stack_end: convention.shadow_size }
    }

    #[inline]
    pub fn place(&mut self, ty: Type) -> Passed {
        let bank = Bank::of(ty) as usize;
        let Some(&reg) = self.convention.arguments[bank].get(self.regs_taken[bank]) else {
            return self.place_on_stack(ty, self.convention.packs_stack);
        };
        self.regs_taken[bank] += 1;
        self.regs_taken[1 - bank] += usize::from(self.convention.is_positional);
        Passed::InReg(reg)
    }

    /// Places an argument that comes after the fixed ones.
    pub fn place_variadic(&mut self, ty: Type) -> Passed {
        match self.convention.variadics {
            Variadics::OnStack => self.place_on_stack(ty, false),
            _ => self.place(ty),
        }
    }

    #[inline]
    fn place_on_stack(&mut self, ty: Type, is_packed: bool) -> Passed {
        let size = if is_packed && ty.bits() < 64 { ty.bytes() } else { 8 };
        let offset = self.stack_end.next_multiple_of(size);
        self.stack_end = offset + size;
        Passed::OnStack(offset, if is_packed || ty.is_float() { ty } else { Type::I64 })
    }

    pub fn stack_size(&self) -> u32 {
        self.stack_end.next_multiple_of(8)
    }
}
