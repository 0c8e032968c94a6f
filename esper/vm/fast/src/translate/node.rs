//! A function as a list of nodes, each of which becomes a few steps.

use crate::step::{Mode, Stop, UNGUARDED};
use esper_ir::entity::EntityRef;
use esper_ir::{
    BinaryOp, Block, Call, Cfg, CompareOp, ConvertOp, Edge, Function, Loc, OverflowOp, Terminator,
    Type, UnaryOp, Value,
};
use std::slice;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Value(Value),
    Constant(u64),
}

#[derive(Clone, Copy)]
pub struct Address {
    pub mode: Mode,
    pub index: Operand,
    pub offset: u64,
    /// What a guard adds to the index.
    pub reach: u32,
}

impl Address {
    pub fn absolute(address: u64) -> Address {
        Address {
            mode: Mode::Pointer,
            index: Operand::Constant(0),
            offset: address,
            reach: UNGUARDED,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Comparison {
    pub op: CompareOp,
    pub ty: Type,
    pub a: Operand,
    pub b: Operand,
}

impl Comparison {
    pub fn swapped(self) -> Comparison {
        Comparison { op: self.op.swapped(), a: self.b, b: self.a, ..self }
    }
}

#[derive(Clone, Copy)]
pub enum Work<'a> {
    /// Starts a region: a block, and those that only it leads to, by plain jumps. Control enters a
    /// region at its start and leaves it at its end, or by a trap.
    Enter(Block),
    Unary(UnaryOp, Type, Operand),
    Convert(ConvertOp, Type, Type, Operand),
    Binary(BinaryOp, Type, Operand, Operand),
    Overflows(OverflowOp, Type, Operand, Operand),
    Compare(Comparison),
    Select([Operand; 3]),
    /// Base, the index's type, index, element size.
    Index(Operand, Type, Operand, u32),
    /// The offset among the function's `slot`s.
    Slot(u32),
    Load(Type, Address),
    Store(Type, Address, Operand),
    /// Index and reach.
    Guard(Operand, u32),
    Repin,
    MemMove([Operand; 3]),
    MemSet([Operand; 3]),
    Stop(Stop, Option<Operand>),
    Charge(u32, Loc),
    /// With edges, an `invoke`.
    Call(&'a Call, Loc, &'a [Edge]),
    Jump(&'a Edge),
    /// The edges for true and for false.
    Branch(Comparison, [&'a Edge; 2]),
    Switch(Operand, &'a [u64], &'a [Edge]),
    Return(Option<Operand>),
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub work: Work<'a>,
    /// `None` also if nothing needs it.
    pub result: Option<Value>,
}

pub struct Body<'a> {
    pub function: &'a Function,
    pub cfg: Cfg,
    pub nodes: Vec<Node<'a>>,
    /// By value: itself, or the constant or earlier value with the same bits.
    pub operands: Vec<Operand>,
    /// By value: whether a node uses it.
    pub is_needed: Vec<bool>,
    /// By block: the block that starts its region.
    pub heads: Vec<Block>,
    /// The bytes of the function's `slot`s.
    pub slot_bytes: u32,
    /// The address of the slots through which further results go.
    pub transfer: u64,
}

impl<'a> Work<'a> {
    pub fn edges(&self) -> impl Iterator<Item = &'a Edge> + use<'a> {
        let (first, second): (&[Edge], _) = match *self {
            Work::Call(.., edges) | Work::Switch(.., edges) => (edges, None),
            Work::Jump(edge) => (slice::from_ref(edge), None),
            Work::Branch(_, [yes, no]) => (slice::from_ref(yes), Some(no)),
            _ => (&[], None),
        };
        first.iter().chain(second)
    }

    /// Visits the values that it uses, those on its edges too. `operands` is the body's.
    #[inline]
    pub fn each_use(&self, operands: &[Operand], mut visit: impl FnMut(Value)) {
        let mut uses = |used: &[Operand]| {
            for &operand in used {
                if let Operand::Value(value) = operand {
                    visit(value);
                }
            }
        };
        match *self {
            Work::Enter(_) | Work::Slot(_) | Work::Repin | Work::Charge(..) | Work::Jump(_) => {}
            Work::Unary(.., a) | Work::Convert(.., a) | Work::Guard(a, _) | Work::Switch(a, ..) => {
                uses(&[a]);
            }
            Work::Binary(.., a, b) | Work::Overflows(.., a, b) | Work::Index(a, _, b, _) => {
                uses(&[a, b]);
            }
            Work::Compare(test) | Work::Branch(test, _) => uses(&[test.a, test.b]),
            Work::Select(three) | Work::MemMove(three) | Work::MemSet(three) => uses(&three),
            Work::Load(_, address) => uses(&[address.index]),
            Work::Store(_, address, value) => uses(&[address.index, value]),
            Work::Stop(_, operand) | Work::Return(operand) => uses(operand.as_slice()),
            Work::Call(call, ..) => {
                call.operands().for_each(|used| uses(&[operands[used.index()]]))
            }
        }
        for edge in self.edges() {
            edge.args.iter().for_each(|arg| uses(&[operands[arg.index()]]));
        }
    }
}

impl Body<'_> {
    pub fn operand(&self, value: Value) -> Operand {
        self.operands[value.index()]
    }

    /// The parameters that `edge` assigns and something needs, each with its argument.
    pub fn assignments(&self, edge: &Edge) -> impl Iterator<Item = (Value, Operand)> {
        let params = &self.function[edge.block].params;
        let assigned = params[params.len() - edge.args.len()..].iter().zip(&edge.args);
        let needed = assigned.filter(|(param, _)| self.is_needed[param.index()]);
        needed.map(|(&param, &arg)| (param, self.operand(arg)))
    }

    /// Whether an edge from `from` to `to` goes backwards in the code.
    pub fn goes_back(&self, from: Block, to: Block) -> bool {
        self.cfg.position(to) <= self.cfg.position(from) && !only_traps(self.function, to)
    }
}

/// Such blocks get no region, and share one step.
pub fn only_traps(function: &Function, block: Block) -> bool {
    let data = &function[block];
    matches!(data.terminator, Terminator::Trap | Terminator::Unreachable)
        && data.insts.is_empty()
        && block != Block::ENTRY
}
