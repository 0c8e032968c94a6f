//! A function after instruction selection, as the register allocator sees it on every target.
//!
//! It is still in SSA form. Each block ends in a terminator that writes nothing, definitions come
//! before their uses in block order, and every block but the first has an earlier predecessor.
//! Condition flags outlive an instruction only into one without operands, where the only moves are
//! stores. Any other move may change them.

use esper_ir::entity::{PrimaryMap, entity_impl};
use esper_ir::{Symbol, Type};
use std::ops::{BitAnd, BitOr, BitOrAssign, Not, Range, Sub};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bank {
    Int,
    Float,
}

impl Bank {
    pub fn of(ty: Type) -> Bank {
        if ty.is_float() { Bank::Float } else { Bank::Int }
    }

    /// The type that fills one of its registers.
    pub fn widest(self) -> Type {
        if self == Bank::Int { Type::I64 } else { Type::F64 }
    }

    pub fn regs(self) -> RegSet {
        RegSet(0xffff_ffff << (self as u32 * 32))
    }
}

/// A processor register: integer ones from 0, float ones from 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reg(pub u8);

impl Reg {
    pub const COUNT: usize = 64;

    pub const fn float(number: u8) -> Reg {
        Reg(32 + number)
    }

    /// `first` and those after it.
    pub const fn run<const N: usize>(first: Reg) -> [Reg; N] {
        let (mut regs, mut index) = ([first; N], 0);
        while index < N {
            regs[index].0 += index as u8;
            index += 1;
        }
        regs
    }

    pub fn bank(self) -> Bank {
        if self.0 < 32 { Bank::Int } else { Bank::Float }
    }

    /// The number that encodes it within its bank.
    pub fn number(self) -> u8 {
        self.0 % 32
    }

    pub fn index(self) -> usize {
        usize::from(self.0) % Reg::COUNT
    }
}

/// Iterates from the lowest register up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegSet(pub u64);

impl RegSet {
    pub const EMPTY: RegSet = RegSet(0);

    pub const fn of(regs: &[Reg]) -> RegSet {
        match regs {
            [] => RegSet::EMPTY,
            [first, rest @ ..] => RegSet(1 << first.0 | RegSet::of(rest).0),
        }
    }

    pub fn has(self, reg: Reg) -> bool {
        self.0 >> reg.index() & 1 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn first(self) -> Option<Reg> {
        (self.0 != 0).then(|| Reg(self.0.trailing_zeros() as u8))
    }

    pub fn set(&mut self, reg: Reg, is_member: bool) {
        self.0 = self.0 & !(1 << reg.index()) | u64::from(is_member) << reg.index();
    }

    pub fn add_if(&mut self, reg: Reg, condition: bool) {
        self.0 |= u64::from(condition) << reg.index();
    }

    /// The members that are also in `preferred`, or all of them if none is.
    pub fn preferring(self, preferred: RegSet) -> RegSet {
        std::hint::select_unpredictable((self & preferred).is_empty(), self, self & preferred)
    }

    pub fn iter(mut self) -> impl Iterator<Item = Reg> {
        std::iter::from_fn(move || {
            let first = self.first()?;
            self.0 &= self.0 - 1;
            Some(first)
        })
    }
}

impl BitAnd for RegSet {
    type Output = RegSet;

    fn bitand(self, other: RegSet) -> RegSet {
        RegSet(self.0 & other.0)
    }
}

impl BitOr for RegSet {
    type Output = RegSet;

    fn bitor(self, other: RegSet) -> RegSet {
        RegSet(self.0 | other.0)
    }
}

impl BitOrAssign<Reg> for RegSet {
    fn bitor_assign(&mut self, reg: Reg) {
        self.0 |= 1 << reg.index();
    }
}

impl Not for RegSet {
    type Output = RegSet;

    fn not(self) -> RegSet {
        RegSet(!self.0)
    }
}

impl Sub for RegSet {
    type Output = RegSet;

    fn sub(self, other: RegSet) -> RegSet {
        self & !other
    }
}

/// A virtual register. It is always moved and spilled as 64 bits; those above its type's width
/// hold anything, unless its producer is known to clear them.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub struct VReg(u32);
entity_impl!(VReg, "r");

/// A value that can be made again anywhere, so it is never spilled and no instruction writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constant {
    Bits(u64),
    /// The 8 bytes at this offset in the pool of floats.
    Pooled(Symbol, u32),
    Symbol(Symbol),
    /// The address at this offset in the function's slots.
    Slot(u32),
    /// The argument at this offset in the caller's stack.
    Incoming(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct VRegData {
    pub bank: Bank,
    pub constant: Option<Constant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Read before anything is written, so a result may take its register.
    Read,
    /// Read after a result is written.
    ReadLate,
    Write,
    /// Written before the reads are over; also a temporary.
    WriteEarly,
}

#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub vreg: VReg,
    pub role: Role,
    /// Whether the instruction can read it straight from a spill slot.
    pub allows_slot: bool,
    pub fixed: Option<Reg>,
}

impl Operand {
    pub fn is_read(self) -> bool {
        matches!(self.role, Role::Read | Role::ReadLate)
    }
}

/// A range of indices in one of the tables of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Span {
        Span { start: start as u32, end: end as u32 }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn is_empty(self) -> bool {
        self.start == self.end
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Inst {
    /// Those that it reads come first.
    pub operands: Span,
    /// Overwritten besides the results.
    pub clobbers: RegSet,
    /// Its index in the table of what instructions do, which only the emitter reads.
    pub action: u32,
    /// Whether it has clobbers or fixed operands.
    pub is_constrained: bool,
    pub is_call: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Edge {
    pub from: u32,
    pub to: u32,
    /// Operands, one for each parameter of the target.
    pub args: Span,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Block {
    pub insts: Span,
    pub params: Span,
    pub edges: Span,
    /// A guess at how often it runs for each call of the function.
    pub frequency: f32,
    /// The blocks of the innermost loop around it, header first; empty outside loops.
    pub in_loop: Span,
    pub is_cold: bool,
}

#[derive(Default)]
pub struct Body {
    pub vregs: PrimaryMap<VReg, VRegData>,
    pub blocks: Vec<Block>,
    pub insts: Vec<Inst>,
    pub operands: Vec<Operand>,
    pub edges: Vec<Edge>,
    pub params: Vec<VReg>,
    /// Where the operands of the next instruction start, and what is known of it so far.
    pending: Inst,
}

impl Body {
    pub fn clear(&mut self) {
        self.vregs.clear();
        self.blocks.clear();
        self.insts.clear();
        self.operands.clear();
        self.edges.clear();
        self.params.clear();
        self.pending = Inst::default();
    }

    pub fn params_of(&self, block: u32) -> &[VReg] {
        &self.params[self.blocks[block as usize].params.range()]
    }

    /// Each parameter of the edge's target, with its argument.
    pub fn transfers(&self, edge: &Edge) -> impl Iterator<Item = (VReg, VReg)> {
        let args = self.operands[edge.args.range()].iter().map(|arg| arg.vreg);
        self.params_of(edge.to).iter().copied().zip(args)
    }

    #[inline]
    pub fn operand(&mut self, vreg: VReg, role: Role) {
        self.operands.push(Operand { vreg, role, allows_slot: false, fixed: None });
    }

    #[inline]
    pub fn read(&mut self, vreg: VReg) {
        self.operand(vreg, Role::Read);
    }

    #[inline]
    pub fn write(&mut self, vreg: VReg) {
        self.operand(vreg, Role::Write);
    }

    #[inline]
    pub fn reg_or_slot(&mut self, vreg: VReg, role: Role) {
        self.operands.push(Operand { vreg, role, allows_slot: true, fixed: None });
    }

    /// The instruction's other operands stay out of `reg`.
    pub fn fixed(&mut self, vreg: VReg, role: Role, reg: Reg) {
        self.pending.is_constrained = true;
        self.operands.push(Operand { vreg, role, allows_slot: false, fixed: Some(reg) });
    }

    /// The instruction's operands stay out of `regs`, unless they are fixed there.
    pub fn clobber(&mut self, regs: RegSet) {
        self.pending.is_constrained = true;
        self.pending.clobbers = regs;
    }

    /// The operands added since the last instruction or edge.
    #[inline]
    pub fn take_operands(&mut self) -> Span {
        let end = self.operands.len() as u32;
        Span { start: std::mem::replace(&mut self.pending.operands.start, end), end }
    }

    /// Adds an instruction with the operands and clobbers given since the last one.
    #[inline]
    pub fn finish_inst(&mut self, action: u32, is_call: bool) {
        let operands = self.take_operands();
        self.insts.push(Inst { operands, action, is_call, ..self.pending });
        (self.pending.clobbers, self.pending.is_constrained) = (RegSet::EMPTY, false);
    }
}

/// Empties `table` and fills it with `len` copies of `value`, keeping its memory.
pub fn refill<T: Clone>(table: &mut Vec<T>, len: usize, value: T) {
    table.clear();
    table.resize(len, value);
}
