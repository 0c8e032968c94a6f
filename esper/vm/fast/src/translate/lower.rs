//! Turns nodes into steps, keeping track of what the accumulators hold.

use super::Site;
use super::assemble::{Assembler, Label};
use super::control::{Moves, Stub};
use super::frame::Frame;
use super::node::{Address, Body, Comparison, Node, Operand, Work};
use crate::memory::Memory;
use crate::step::{Mode, Source, Step, accumulator};
use esper_ir::entity::EntityRef;
use esper_ir::{BinaryOp, Block, CompareOp, Type, Value};

/// What is known to be in the integer, `f32` and `f64` accumulators.
pub type Held = [Option<Operand>; 3];

pub struct Lowering<'a, 'b> {
    pub body: &'b Body<'a>,
    pub frame: &'b Frame,
    pub memory: &'b Memory,
    pub sites: &'b mut Vec<Site<'a>>,
    /// Each block has the label with its own number.
    pub code: Assembler,
    pub held: Held,
    /// By block, for those that only one edge leads to.
    pub held_on_entry: Vec<Held>,
    /// By value: whether it must be in its slot.
    pub is_read: Vec<bool>,
    /// The block that starts the current region, and the one that starts the next.
    pub head: Block,
    pub next: Option<Block>,
    pub trap: Label,
    pub stubs: Vec<Stub<'a>>,
    pub pads: Vec<(usize, Label)>,
    pub moves: Moves,
}

pub fn lower<'a>(
    body: &Body<'a>,
    frame: &Frame,
    memory: &Memory,
    sites: &mut Vec<Site<'a>>,
    rare_steps: &mut Vec<Step>,
) -> Vec<u32> {
    let blocks = body.function.blocks.len();
    let mut code = Assembler::with_labels(blocks);
    let mut lowering = Lowering {
        body,
        frame,
        memory,
        sites,
        trap: code.label(),
        code,
        held: Held::default(),
        held_on_entry: vec![Held::default(); blocks],
        is_read: vec![false; body.function.value_count()],
        head: Block::ENTRY,
        next: None,
        stubs: Vec::new(),
        pads: Vec::new(),
        moves: Moves::new(frame),
    };
    for (index, node) in body.nodes.iter().enumerate() {
        lowering.next = match body.nodes.get(index + 1) {
            Some(&Node { work: Work::Enter(block), .. }) => Some(block),
            _ => None,
        };
        lowering.node(node);
    }
    lowering.finish_stubs();

    let Lowering { code, is_read, pads, .. } = lowering;
    let code = code.finish(|value| is_read[value.index()], rare_steps);
    for (site, label) in pads {
        sites[site].pad = Some(code.words[code.labels[label.0 as usize] as usize..].as_ptr());
    }
    code.words
}

fn position(ty: Type) -> usize {
    match ty {
        Type::F32 => 1,
        Type::F64 => 2,
        _ => 0,
    }
}

pub fn source(ty: Type, operand: Operand) -> Source {
    match operand {
        Operand::Value(_) => Source::Slot,
        Operand::Constant(bits) if ty != Type::F64 && bits >> 32 == 0 => Source::Word,
        Operand::Constant(_) => Source::Wide,
    }
}

/// Steps make no difference between `ptr` and `i64`.
fn plain(ty: Type) -> Type {
    if ty == Type::Ptr { Type::I64 } else { ty }
}

impl<'a> Lowering<'a, '_> {
    fn holds(&self, ty: Type, operand: Operand) -> bool {
        self.held[position(ty)] == Some(operand)
    }

    /// Whether `b` is a better operand for the accumulator than `a`.
    fn prefers_second(&self, ty: Type, a: Operand, b: Operand) -> bool {
        matches!(b, Operand::Value(_))
            && !self.holds(ty, a)
            && (self.holds(ty, b) || matches!(a, Operand::Constant(_)))
    }

    /// Gives the last step an operand, in the way that [`source`] says.
    pub fn operand(&mut self, ty: Type, operand: Operand) {
        match (operand, source(ty, operand)) {
            (Operand::Value(value), _) => {
                self.is_read[value.index()] = true;
                self.code.words([self.frame.offset(value)]);
            }
            (Operand::Constant(bits), Source::Word) => self.code.words([bits as u32]),
            (Operand::Constant(bits), _) => self.code.wide(bits),
        }
    }

    /// Makes sure that the accumulator for `ty` holds `operand`.
    pub fn fetch(&mut self, ty: Type, operand: Operand) {
        if !self.holds(ty, operand) {
            self.code.step(Step::Get(accumulator(ty), source(ty, operand)));
            self.operand(ty, operand);
            self.held[position(ty)] = Some(operand);
        }
    }

    /// Notes that the last step has overwritten the accumulator for `ty`.
    pub fn define(&mut self, ty: Type, result: Option<Value>) {
        self.held[position(ty)] = result.map(Operand::Value);
        if let Some(result) = result {
            self.code.step(Step::Put(accumulator(ty)));
            self.code.words([self.frame.offset(result)]);
            self.code.only_for(result);
        }
    }

    /// A step with `a` in the accumulator and `b` as its source.
    fn with_two(&mut self, ty: Type, a: Operand, b: Operand, step: impl Fn(Source) -> Step) {
        self.fetch(ty, a);
        self.code.step(step(source(ty, b)));
        self.operand(ty, b);
    }

    fn with_three(
        &mut self,
        held: Operand,
        [a, b]: [Operand; 2],
        step: fn(Source, Source) -> Step,
    ) {
        self.with_two(Type::I64, held, a, |first| step(first, source(Type::I64, b)));
        self.operand(Type::I64, b);
    }

    fn node(&mut self, &Node { work, result }: &Node<'a>) {
        let result_type = match work {
            Work::Unary(op, ty, a) => {
                self.fetch(ty, a);
                self.code.step(Step::Unary(op, ty));
                ty
            }
            Work::Convert(op, from, to, a) => {
                self.fetch(from, a);
                self.code.step(Step::Convert(op, from, to));
                to
            }
            Work::Binary(op, ty, a, b) => {
                self.binary(op, ty, a, b);
                ty
            }
            Work::Overflows(op, ty, a, b) => {
                self.with_two(ty, a, b, |source| Step::Overflows(op, ty, source));
                Type::I8
            }
            Work::Compare(test) => {
                self.compare(test, Step::Within, Step::Compare);
                Type::I8
            }
            Work::Select([condition, yes, no]) => {
                self.with_three(condition, [yes, no], Step::Select);
                Type::I64
            }
            Work::Index(base, Type::I64, index, 1) => {
                self.binary(BinaryOp::Add, Type::I64, base, index);
                Type::Ptr
            }
            Work::Index(base, ty, index, size) => {
                self.with_two(Type::I64, index, base, |source| Step::Index(ty, source));
                self.code.words([size]);
                Type::Ptr
            }
            Work::Slot(offset) => {
                self.code.step(Step::FrameAddress);
                self.code.words([self.frame.memory + offset]);
                Type::Ptr
            }
            Work::Load(ty, address) => {
                self.load(ty, address);
                ty
            }
            Work::Stop(stop, operand) => {
                operand.inspect(|&operand| self.fetch(Type::I64, operand));
                self.code.step(Step::Stop(stop));
                Type::Ptr
            }
            _ => return self.effect(work, result),
        };
        self.define(result_type, result);
    }

    /// A node that leaves no new value in an accumulator, or a call.
    fn effect(&mut self, work: Work<'a>, result: Option<Value>) {
        match work {
            Work::Store(ty, address, value) => self.store(plain(ty), address, value),
            Work::Guard(index, reach) => {
                self.fetch(Type::I64, index);
                self.code.step(Step::Guard);
                self.code.words([reach]);
            }
            Work::Repin => self.code.step(Step::Repin),
            Work::MemMove([to, from, length]) => self.with_three(length, [to, from], Step::MemMove),
            Work::MemSet([to, byte, length]) => self.with_three(length, [to, byte], Step::MemSet),
            Work::Charge(count, loc) => {
                self.code.step(Step::Charge);
                self.code.words([count, self.sites.len() as u32]);
                self.sites.push(Site { loc, ..Site::default() });
            }
            _ => self.control(work, result),
        }
    }

    fn binary(&mut self, op: BinaryOp, ty: Type, a: Operand, b: Operand) {
        use BinaryOp::*;
        // On zero-extended operands, some operations are the same at every width. Fewer kinds of
        // step need fewer forms.
        let (op, ty, b) = match (op, b) {
            (And | Or | Xor, _) => (op, Type::I64, b),
            (ShrU, Operand::Constant(count)) => {
                (op, Type::I64, Operand::Constant(count % u64::from(ty.bits())))
            }
            (Sub, Operand::Constant(bits)) => {
                (Add, ty, Operand::Constant(bits.wrapping_neg() & ty.mask()))
            }
            (Rotr, Operand::Constant(count)) => {
                (Rotl, ty, Operand::Constant(count.wrapping_neg() % u64::from(ty.bits())))
            }
            _ => (op, ty, b),
        };
        let is_swapped = self.prefers_second(ty, a, b);
        if is_swapped && op.is_commutative() {
            self.with_two(ty, b, a, |source| Step::Binary(op, ty, source));
        } else if is_swapped && matches!(op, Sub | Shl | ShrU | Fsub | Fdiv) {
            self.with_two(ty, b, a, |source| Step::Reversed(op, ty, source));
        } else {
            self.with_two(ty, a, b, |source| Step::Binary(op, ty, source));
        }
    }

    /// A step of one of these two kinds that evaluates `test`.
    pub fn compare(
        &mut self,
        test: Comparison,
        within: fn(Type) -> Step,
        general: fn(CompareOp, Type, Source) -> Step,
    ) {
        let is_swapped = self.prefers_second(test.ty, test.a, test.b);
        let Comparison { op, ty, a, b } = if is_swapped { test.swapped() } else { test };
        let width = if ty.bits() == 64 { Type::I64 } else { Type::I32 };
        if let Operand::Constant(bound) = b
            && let Some((low, span)) = range(op, ty, bound, width)
        {
            self.fetch(ty, a);
            self.code.step(within(width));
            match width {
                Type::I32 => self.code.words([low as u32, span as u32]),
                _ => [low, span].into_iter().for_each(|bits| self.code.wide(bits)),
            }
        } else {
            let ty = if op.is_signed() { ty } else { accumulator(ty) };
            self.with_two(ty, a, b, |source| general(op, ty, source));
        }
    }

    pub fn load(&mut self, ty: Type, address: Address) {
        self.fetch(Type::Ptr, address.index);
        self.code.step(Step::Load(plain(ty), address.mode));
        self.offset(address);
    }

    fn store(&mut self, ty: Type, address: Address, value: Operand) {
        let Address { mode, index, .. } = address;
        let is_absolute = matches!((index, value), (Operand::Constant(_), Operand::Value(_)));
        if is_absolute || matches!(value, Operand::Value(_)) && self.holds(ty, value) {
            self.fetch(ty, value);
            self.code.step(Step::StoreTo(ty, mode, source(Type::Ptr, index)));
            self.operand(Type::Ptr, index);
        } else {
            self.with_two(Type::Ptr, index, value, |source| Step::Store(ty.as_int(), mode, source));
        }
        self.offset(address);
    }

    fn offset(&mut self, Address { mode, offset, reach, .. }: Address) {
        match mode {
            Mode::Pointer => self.code.wide(offset),
            Mode::Sandbox => self.code.words([reach, offset as u32]),
        }
    }
}

/// The values of an integer type for which `value op bound` holds: the first, and how many follow
/// it when counting wraps at `width`. `None` for floats, and if there are no such values.
fn range(op: CompareOp, ty: Type, bound: u64, width: Type) -> Option<(u64, u64)> {
    use CompareOp::*;
    let (lowest, highest) =
        if op.is_signed() { (ty.sign_bit(), ty.sign_bit() - 1) } else { (0, ty.mask()) };
    let (below, above) = (bound.wrapping_sub(1) & ty.mask(), bound.wrapping_add(1) & ty.mask());
    let (first, last) = match op {
        Eq => (bound, bound),
        Ne => (above, below),
        LtS | LtU if bound != lowest => (lowest, below),
        LeS | LeU => (lowest, bound),
        GtS | GtU if bound != highest => (above, highest),
        GeS | GeU => (bound, highest),
        _ => return None,
    };
    Some((first, last.wrapping_sub(first) & width.mask()))
}
