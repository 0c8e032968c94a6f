//! What a processor gives to the shared lowering and emission.

use crate::Stub;
use crate::assembler::{Assembler, Jumps};
use crate::convention::Convention;
use crate::emit::{Emitter, Frame};
use crate::lower::{Address, Lowering};
use crate::machine::{Body, Constant, Reg, Span, VReg};
use crate::switch::Comparison;
use esper_ir::{OverflowOp, Symbol, Type, Value};

/// What an instruction of the [`Body`] does.
#[derive(Clone, Copy)]
pub enum Action<I: Isa> {
    Own(I::Inst),
    /// Names values that are in fixed registers already.
    Receive,
    /// `None` calls the address in the convention's register.
    Call(Option<Symbol>),
    /// A call that takes the first edge on return, and the second on unwinding.
    Invoke(Option<Symbol>),
    Jump,
    /// Takes the first edge if the test holds, else the second.
    Branch(I::Test),
    /// Traps unless the test's outcome is `passes_if`. `trap` is among the function's traps.
    Guard {
        test: I::Test,
        passes_if: bool,
        trap: u32,
    },
    /// Takes the edge of a case, or else the first.
    Switch {
        value: VReg,
        temp: VReg,
        cases: Span,
    },
    Return,
    Trap,
}

/// An instruction that lists its own operands.
pub trait Operands {
    fn add_operands(&self, body: &mut Body);
}

/// A processor. This trait selects its instructions; the others write them out.
pub trait Isa: Instructions + Frames + Jumps + Copy {
    /// Whether an [`Address`] can extend a 32-bit index.
    const EXTENDS_INDICES: bool;
    /// Whether an index and an offset together cost nothing.
    const ADDS_THREE: bool;

    /// Computes a unary, binary, comparing, overflowing, converting or selecting `inst`.
    fn compute(l: &mut Lowering<Self>, inst: Value);
    /// Whether `condition` is non-zero.
    fn test(l: &mut Lowering<Self>, condition: Value) -> Self::Test;
    /// Whether the instruction just before has overflowed, if it leaves that in the flags.
    fn test_overflow(op: OverflowOp, ty: Type) -> Option<Self::Test>;
    /// Whether one instruction makes this float, without loading it.
    fn is_short_float(bits: u64) -> bool;
    /// Loads an integer zero-extended.
    fn load(l: &mut Lowering<Self>, ty: Type, dst: VReg, address: Address);
    fn store(l: &mut Lowering<Self>, pointer: Value, value: Value);
    fn store_reg(l: &mut Lowering<Self>, ty: Type, address: Address, src: VReg);
    fn load_address(l: &mut Lowering<Self>, dst: VReg, address: Address);
    /// Extends an integer of fewer than 64 bits to at least the width of `to`, and with zeros above
    /// that.
    fn extend(l: &mut Lowering<Self>, to: Type, dst: VReg, value: Value, is_signed: bool);
    /// Copies the low 32 bits, and clears the others.
    fn clear_upper(l: &mut Lowering<Self>, dst: VReg, src: VReg);
    /// An integer register with all 64 bits of a float register.
    fn bits_of_float(l: &mut Lowering<Self>, src: VReg) -> VReg;
    fn multiply(l: &mut Lowering<Self>, src: VReg, factor: u64) -> VReg;
}

/// Writes out what was selected.
pub trait Instructions {
    type Inst: Operands + Copy;
    type Test: Operands + Copy;

    fn emit(e: &mut Emitter, inst: &Self::Inst);
    /// Sets the flags, and returns the kind of jump that is taken if the test holds.
    fn emit_test(e: &mut Emitter, test: &Self::Test) -> u32;
    /// Like [`emit_test`](Self::emit_test), on all 64 bits of `reg`.
    fn compare(asm: &mut Assembler, reg: Reg, comparison: Comparison, bits: u64) -> u32;
    /// Sets `index` to `value - low`.
    fn rebase(asm: &mut Assembler, index: Reg, value: Reg, low: u64);
    /// Jumps through the table that comes next, whose entries are 32-bit offsets from its start.
    fn jump_through_table(asm: &mut Assembler, index: Reg);
}

/// Moves values, and enters and leaves functions.
pub trait Frames {
    fn copy(asm: &mut Assembler, to: Reg, from: Reg);
    fn spill(asm: &mut Assembler, offset: u32, from: Reg);
    fn reload(asm: &mut Assembler, to: Reg, offset: u32);
    /// Uses no register but `to` and the scratch registers.
    fn make(e: &mut Emitter, to: Reg, constant: Constant);
    /// Loads the address of a symbol that may be in another module.
    fn address_from_table(asm: &mut Assembler, to: Reg, symbol: Symbol);

    fn prologue(asm: &mut Assembler, frame: &Frame);
    /// Undoes the prologue and returns.
    fn epilogue(asm: &mut Assembler, frame: &Frame);
    fn call(asm: &mut Assembler, convention: &Convention, callee: Option<Symbol>);
    fn trap(asm: &mut Assembler);
    const NOP: &[u8];

    /// `symbol` is the one that the stub names, if it names one.
    fn stub(asm: &mut Assembler, convention: &Convention, stub: &Stub, symbol: Symbol);
}
