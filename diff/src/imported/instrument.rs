//! Changes to an imported unit that a script needs: going on after a trap, and a stack that ends.

use esper::ir::entity::{EntitySet, SecondaryMap};
use esper::ir::{
    BinaryOp, Block, Callee, CompareOp, Edge, Function, Op, Symbol, Terminator, Type, Unit, Value,
};

/// The values of the `i32` global that [`survive_traps`] is given.
pub const TRAPS_END_THE_RUN: i64 = 0;
pub const TRAPS_RETURN: i64 = 1;
const HAS_TRAPPED: u64 = 2;

/// The functions that may come to a write which `counts`, or to an indirect call.
pub fn reaching(unit: &Unit, counts: impl Fn(&Function, Op) -> bool) -> EntitySet<Symbol> {
    let mut callers = SecondaryMap::<Symbol, Vec<Symbol>>::new();
    let mut found = Vec::new();
    for (symbol, function) in unit.functions() {
        unit.each_reference(symbol, |callee| callers[callee].push(symbol));
        let is_source = |inst| match function[inst] {
            op @ (Op::Store(..) | Op::MemMove(..) | Op::MemSet(..)) => counts(function, op),
            Op::Call(call) => matches!(function[call].callee, Callee::Indirect(..)),
            _ => false,
        };
        found.extend(function.insts().any(is_source).then_some(symbol));
    }
    let mut reached = EntitySet::new();
    while let Some(symbol) = found.pop() {
        if reached.insert(symbol) {
            found.extend(&callers[symbol]);
        }
    }
    reached
}

/// Appends to a block of a function.
struct At<'a>(&'a mut Function, Block);

impl At<'_> {
    fn push(&mut self, op: Op, ty: Type) -> Value {
        self.0.append(self.1, op, &[ty])
    }

    fn load(&mut self, global: Symbol) -> Value {
        let address = self.push(Op::Addr(global), Type::Ptr);
        self.push(Op::Load(address), Type::I32)
    }

    fn store(&mut self, global: Symbol, value: Value) {
        let address = self.push(Op::Addr(global), Type::Ptr);
        self.0.append(self.1, Op::Store(address, value), &[]);
    }

    fn equals(&mut self, value: Value, bits: u64) -> Value {
        let constant = self.push(Op::Const(bits), self.0.ty(value));
        self.push(Op::Compare(CompareOp::Eq, value, constant), Type::I8)
    }

    fn add_to(&mut self, global: Symbol, amount: i32) -> Value {
        let (old, amount) =
            (self.load(global), self.push(Op::Const((amount as u32).into()), Type::I32));
        let new = self.push(Op::Binary(BinaryOp::Add, old, amount), Type::I32);
        self.store(global, new);
        new
    }

    /// Ends the block with a branch, and goes on in a new one for a `condition` of zero.
    fn leave_if(&mut self, condition: Value, away: Block) {
        let next = self.0.add_block(&[]);
        self.0[self.1].terminator = Terminator::Branch(condition, [away, next].map(Edge::from));
        self.1 = next;
    }

    fn end(&mut self, terminator: Terminator) {
        self.0[self.1].terminator = terminator;
    }

    fn division_traps(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        let (ty, by_zero) = (self.0.ty(a), self.equals(b, 0));
        if op != BinaryOp::DivS {
            return by_zero;
        }
        let (is_lowest, by_minus_one) = (self.equals(a, ty.sign_bit()), self.equals(b, ty.mask()));
        let overflows = self.push(Op::Binary(BinaryOp::And, is_lowest, by_minus_one), Type::I8);
        self.push(Op::Binary(BinaryOp::Or, by_zero, overflows), Type::I8)
    }
}

/// While `mode` is [`TRAPS_RETURN`], a trap makes every function return at once instead. Exceptions
/// would do, but not every lane has them.
pub fn survive_traps(unit: &mut Unit, mode: Symbol) {
    let (decls, functions) = unit.functions_mut();
    for (symbol, function) in functions {
        let blocks = function.blocks.keys();
        let leave = function.add_block(&[]);
        let mut at = At(function, leave);
        let has_trapped = at.push(Op::Const(HAS_TRAPPED), Type::I32);
        at.store(mode, has_trapped);
        let zeros = decls.signature(symbol).results.iter().map(|&ty| at.push(Op::Const(0), ty));
        let zeros = zeros.collect();
        at.end(Terminator::Return(zeros));

        for block in blocks {
            let data = &mut function[block];
            let (insts, end) =
                (std::mem::take(&mut data.insts), std::mem::take(&mut data.terminator));
            let mut at = At(function, block);
            for inst in insts {
                if let Op::Binary(op, a, b) = at.0[inst]
                    && op.can_trap()
                {
                    let (traps, state) = (at.division_traps(op, a, b), at.load(mode));
                    let stay = at.push(Op::Const(0), Type::I32);
                    let leaves = at.push(Op::Select(traps, state, stay), Type::I32);
                    at.leave_if(leaves, leave);
                }
                at.0[at.1].insts.push(inst);
                if let Op::Call(_) = at.0[inst] {
                    let state = at.load(mode);
                    let leaves = at.equals(state, HAS_TRAPPED);
                    at.leave_if(leaves, leave);
                }
            }
            if end == Terminator::Trap {
                let state = at.load(mode);
                at.leave_if(state, leave);
            }
            at.end(end);
        }
    }
}

/// Counts the calls in progress down from the `i32` global `room`, and traps when it comes to zero.
pub fn limit_depth(unit: &mut Unit, room: Symbol) {
    for (_, function) in unit.functions_mut().1 {
        for block in function.blocks.keys() {
            if let Terminator::Return(_) = function[block].terminator {
                At(function, block).add_to(room, 1);
            }
        }
        let overflow = function.add_block(&[]);
        function[overflow].terminator = Terminator::Trap;
        let data = &mut function[Block::ENTRY];
        let (insts, end) = (std::mem::take(&mut data.insts), std::mem::take(&mut data.terminator));
        let mut at = At(function, Block::ENTRY);
        let left = at.add_to(room, -1);
        let is_full = at.equals(left, 0);
        at.leave_if(is_full, overflow);
        at.0[at.1].insts = insts;
        at.end(end);
    }
}
