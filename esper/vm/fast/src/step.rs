//! The machine's instruction set.
//!
//! The machine has a frame of 8-byte slots, and an accumulator each for integers, `f32` and `f64`.
//! All hold bits that are zero-extended from their type. A step takes its first operand from the
//! accumulator of its type, and leaves its result in one. Its other operands follow it in the code,
//! as 32-bit words, in the order in which the comments here name them.

use esper_ir::{BinaryOp, CompareOp, ConvertOp, OverflowOp, Type, UnaryOp};

/// Accesses with and without a check are the same step, so that they need only one set of forms.
pub const UNGUARDED: u32 = 0;

/// Where an operand is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// In the frame; one word gives its offset in bytes.
    Slot,
    /// In one word of the code.
    Word,
    /// In two.
    Wide,
}

/// How an access gets from its address operand to the host's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// It adds a wide offset.
    Pointer,
    /// It checks as [`Step::Guard`] does, and then adds the pinned base and a word.
    Sandbox,
}

/// Why the handlers give control back to the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stop {
    /// To give back the host's stack.
    Pause,
    Trap,
    /// The callee in the accumulator has its frame, but is extern, untranslated or past a limit.
    Enter,
    OutOfSteps,
    Halloc,
    Free,
    Throw,
    Resume,
    Catch,
    /// The entry function has returned.
    Finish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Get(Type, Source),
    /// To a slot.
    Put(Type),
    /// From the source to a slot, leaving the accumulators alone.
    Move(Source),
    /// The address of the frame plus a word.
    FrameAddress,

    Unary(UnaryOp, Type),
    Convert(ConvertOp, Type, Type),
    Binary(BinaryOp, Type, Source),
    /// With the accumulator as the second operand.
    Reversed(BinaryOp, Type, Source),
    /// Only the flag.
    Overflows(OverflowOp, Type, Source),
    /// The source, plus the signed accumulator times a word.
    Index(Type, Source),
    Select(Source, Source),
    Compare(CompareOp, Type, Source),
    /// Whether the accumulator, less one constant, is at most another. This one step does every
    /// comparison of an integer with a constant.
    Within(Type),

    Load(Type, Mode),
    /// The source, to the address in the accumulator.
    Store(Type, Mode, Source),
    /// The accumulator, to the address in the source.
    StoreTo(Type, Mode, Source),
    /// Traps if the accumulator plus a word is above the pinned limit, unless the word is [`UNGUARDED`].
    Guard,
    /// Reads the pinned globals again.
    Repin,
    /// Destination and source; the length is in the accumulator.
    MemMove(Source, Source),
    /// Destination and byte; likewise.
    MemSet(Source, Source),

    /// A target is the last word of its step, and counts bytes from its own end.
    Jump,
    BranchIf(CompareOp, Type, Source),
    BranchUnless(CompareOp, Type, Source),
    BranchWithin(Type),
    /// The lowest case, wide; the number of cases; their targets; the default's.
    Table,
    /// A wide callee, and then as `CallIndirect`.
    Call,
    /// The offset of the callee's frame; the slot for its first result; the site.
    CallIndirect,
    Return,
    /// A number of IR instructions to count against the limit, and the site.
    Charge,
    Stop(Stop),
}

impl Step {
    /// Whether control may leave here and come back after it, where a handler must then start.
    pub fn is_resumed(self) -> bool {
        matches!(self, Step::Call | Step::CallIndirect | Step::Stop(_))
    }

    /// Whether its handler never calls the one after it.
    pub fn never_falls_through(self) -> bool {
        self.is_resumed() || matches!(self, Step::Jump | Step::Table | Step::Return)
    }
}

/// The type that stands for the accumulator that holds a `ty`.
pub fn accumulator(ty: Type) -> Type {
    if ty.is_float() { ty } else { Type::I64 }
}
