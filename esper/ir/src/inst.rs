//! Instructions and terminators.

use crate::{
    BinaryOp, Block, CompareOp, ConvertOp, OverflowOp, SigRef, Symbol, Type, TypeRef, UnaryOp,
};
use cranelift_entity::entity_impl;
use smallvec::SmallVec;
use std::slice;

/// A parameter or an instruction of one function. An instruction is also its own first result.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
entity_impl!(Value, "v");

/// A short list of values.
pub type Values = SmallVec<[Value; 4]>;

/// What a landing pad receives before its listed arguments: exception, code and data.
pub const PAD_PARAMS: [Type; 3] = [Type::Ptr, Type::I32, Type::I64];

/// What defines a [`Value`]. The result type is stored beside it, in the function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A parameter of a block or of the function. Never among a block's instructions.
    Param,
    /// A second or later result of the given instruction. Never among a block's instructions.
    Extra(Value),
    Nop,
    /// `ldi` and `ldf`: the bits, zero-extended. The only `ptr` constant is null.
    Const(u64),
    Addr(Symbol),
    SizeOf(TypeRef),
    Copy(Value),
    Unary(UnaryOp, Value),
    Binary(BinaryOp, Value, Value),
    Compare(CompareOp, Value, Value),
    Overflow(OverflowOp, Value, Value),
    Convert(ConvertOp, Value),
    /// Condition, value if non-zero, value if zero.
    Select(Value, Value, Value),
    Slot(TypeRef),
    Load(Value),
    /// Address, value.
    Store(Value, Value),
    /// Struct type, base, field number.
    Field(TypeRef, Value, u32),
    /// Element type, base, index.
    Index(TypeRef, Value, Value),
    /// Destination, source, length.
    MemMove(Value, Value, Value),
    /// Destination, byte, length.
    MemSet(Value, Value, Value),
    Halloc(Value),
    Free(Value),
    Call(CallRef),
    Catch(Value),
}

impl Op {
    /// Visits the operands that are stored in the instruction itself, which a call's are not.
    #[inline]
    pub(crate) fn visit_inline(&mut self, mut visit: impl FnMut(&mut Value)) {
        match self {
            Op::Param | Op::Extra(_) | Op::Nop | Op::Const(_) | Op::Addr(_) => {}
            Op::SizeOf(_) | Op::Slot(_) | Op::Call(_) => {}
            Op::Copy(a)
            | Op::Unary(_, a)
            | Op::Convert(_, a)
            | Op::Load(a)
            | Op::Field(_, a, _)
            | Op::Halloc(a)
            | Op::Free(a)
            | Op::Catch(a) => visit(a),
            Op::Binary(_, a, b)
            | Op::Compare(_, a, b)
            | Op::Overflow(_, a, b)
            | Op::Store(a, b)
            | Op::Index(_, a, b) => {
                visit(a);
                visit(b);
            }
            Op::Select(a, b, c) | Op::MemMove(a, b, c) | Op::MemSet(a, b, c) => {
                visit(a);
                visit(b);
                visit(c);
            }
        }
    }
}

/// A [`Call`] of one function. Exactly one instruction or terminator uses it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallRef(u32);
entity_impl!(CallRef, "call");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    Direct(Symbol),
    Indirect(SigRef, Value),
}

/// What `call` and `invoke` have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub callee: Callee,
    pub args: Values,
}

impl Call {
    /// The address of an indirect callee, then the arguments.
    pub fn operands(&self) -> impl Iterator<Item = Value> {
        let address = match self.callee {
            Callee::Direct(_) => None,
            Callee::Indirect(_, address) => Some(address),
        };
        address.into_iter().chain(self.args.iter().copied())
    }

    pub(crate) fn visit(&mut self, mut visit: impl FnMut(&mut Value)) {
        if let Callee::Indirect(_, address) = &mut self.callee {
            visit(address);
        }
        self.args.iter_mut().for_each(visit);
    }
}

/// A transfer to `block`. The arguments go to its *last* parameters: on the edges of an `invoke`,
/// the results or [`PAD_PARAMS`] come first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    pub block: Block,
    pub args: Values,
}

impl Edge {
    pub fn new(block: Block, args: &[Value]) -> Edge {
        Edge { block, args: Values::from_slice(args) }
    }
}

impl From<Block> for Edge {
    fn from(block: Block) -> Edge {
        Edge { block, args: Values::new() }
    }
}

/// How a block ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Terminator {
    Jump(Edge),
    /// Takes the first edge if the condition is non-zero, else the second.
    Branch(Value, [Edge; 2]),
    /// `edges[0]` is the default; `cases[i]`, zero-extended, takes `edges[i + 1]`.
    Switch {
        value: Value,
        cases: Vec<u64>,
        edges: Vec<Edge>,
    },
    Return(Values),
    Trap,
    #[default]
    Unreachable,
    /// Takes the first edge on return, and the second, to a landing pad, on unwinding.
    Invoke(CallRef, [Edge; 2]),
    /// Code, data.
    Throw(Value, Value),
    Resume(Value),
}

impl Terminator {
    #[inline]
    pub fn edges(&self) -> &[Edge] {
        match self {
            Terminator::Jump(edge) => slice::from_ref(edge),
            Terminator::Branch(_, edges) | Terminator::Invoke(_, edges) => edges,
            Terminator::Switch { edges, .. } => edges,
            _ => &[],
        }
    }

    #[inline]
    pub fn edges_mut(&mut self) -> &mut [Edge] {
        match self {
            Terminator::Jump(edge) => slice::from_mut(edge),
            Terminator::Branch(_, edges) | Terminator::Invoke(_, edges) => edges,
            Terminator::Switch { edges, .. } => edges,
            _ => &mut [],
        }
    }

    /// The operation's name in text; `invoke` for both of its forms.
    pub fn name(&self) -> &'static str {
        match self {
            Terminator::Jump(_) => "jmp",
            Terminator::Branch(..) => "jmp.if",
            Terminator::Switch { .. } => "switch",
            Terminator::Return(_) => "ret",
            Terminator::Trap => "trap",
            Terminator::Unreachable => "unreachable",
            Terminator::Invoke(..) => "invoke",
            Terminator::Throw(..) => "throw",
            Terminator::Resume(_) => "resume",
        }
    }
}
