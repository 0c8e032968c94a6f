//! The language of peephole rules: matching a pattern, and building a replacement.

use crate::editor::{Editor, source};
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Function, Op, Type, UnaryOp, Value};
use smallvec::{SmallVec, smallvec};
use std::sync::Arc;

/// An operation without its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Head {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(CompareOp),
    Convert(ConvertOp),
    Select,
    Index,
    FirstField,
    MemMove,
    MemSet,
    Free,
    /// The address of a symbol, slot or new allocation.
    Object,
    Constant,
    Other,
}

macro_rules! head_from {
    ($($family:ty => $variant:ident),*) => {$(
        impl From<$family> for Head {
            fn from(op: $family) -> Head {
                Head::$variant(op)
            }
        }
    )*};
}

head_from!(UnaryOp => Unary, BinaryOp => Binary, CompareOp => Compare, ConvertOp => Convert);

impl Head {
    const UNARY: u8 = 9;
    const BINARY: u8 = Head::UNARY + UnaryOp::ALL.len() as u8;
    const COMPARE: u8 = Head::BINARY + BinaryOp::ALL.len() as u8;
    const CONVERT: u8 = Head::COMPARE + CompareOp::ALL.len() as u8;
    pub const COUNT: usize = Head::CONVERT as usize + ConvertOp::ALL.len();

    #[inline]
    pub fn of(op: Op) -> Head {
        match op {
            Op::Unary(op, _) => Head::Unary(op),
            Op::Binary(op, ..) => Head::Binary(op),
            Op::Compare(op, ..) => Head::Compare(op),
            Op::Convert(op, _) => Head::Convert(op),
            Op::Select(..) => Head::Select,
            Op::Index(..) => Head::Index,
            Op::Field(_, _, 0) => Head::FirstField,
            Op::MemMove(..) => Head::MemMove,
            Op::MemSet(..) => Head::MemSet,
            Op::Free(_) => Head::Free,
            Op::Addr(_) | Op::Slot(_) | Op::Halloc(_) => Head::Object,
            Op::Const(_) => Head::Constant,
            _ => Head::Other,
        }
    }

    #[inline]
    pub fn number(self) -> u8 {
        match self {
            Head::Select => 0,
            Head::Index => 1,
            Head::FirstField => 2,
            Head::MemMove => 3,
            Head::MemSet => 4,
            Head::Free => 5,
            Head::Object => 6,
            Head::Constant => 7,
            Head::Other => 8,
            Head::Unary(op) => Head::UNARY + op as u8,
            Head::Binary(op) => Head::BINARY + op as u8,
            Head::Compare(op) => Head::COMPARE + op as u8,
            Head::Convert(op) => Head::CONVERT + op as u8,
        }
    }

    fn is_commutative(self) -> bool {
        match self {
            Head::Binary(op) => op.is_commutative(),
            Head::Compare(op) => op.is_commutative(),
            _ => false,
        }
    }

    /// The instruction for a head that computes.
    pub fn with(self, [a, b, c]: [Value; 3]) -> Op {
        match self {
            Head::Unary(op) => Op::Unary(op, a),
            Head::Binary(op) => Op::Binary(op, a, b),
            Head::Compare(op) => Op::Compare(op, a, b),
            Head::Convert(op) => Op::Convert(op, a),
            Head::Select => Op::Select(a, b, c),
            _ => unreachable!("no replacement has {self:?}"),
        }
    }
}

/// An instruction as patterns see it. Its last operand repeats to fill the array.
pub(super) struct Node {
    pub head: Head,
    pub operands: [Value; 3],
}

impl Node {
    #[inline]
    pub fn of(function: &Function, value: Value) -> Node {
        let op = function[value];
        let operands = match op {
            Op::Unary(_, a) | Op::Convert(_, a) | Op::Field(_, a, _) | Op::Free(a) => [a; 3],
            Op::Binary(_, a, b) | Op::Compare(_, a, b) | Op::Index(_, a, b) => [a, b, b],
            Op::Select(a, b, c) | Op::MemMove(a, b, c) | Op::MemSet(a, b, c) => [a, b, c],
            _ => [value; 3],
        };
        Node { head: Head::of(op), operands }
    }
}

pub(super) type Formula<T> = Arc<dyn Fn(&Facts) -> T + Send + Sync>;

#[derive(Clone)]
pub(super) enum Term {
    /// `x`, `y` or `z`: any value, the same wherever the name occurs.
    Variable(usize),
    /// `a` or `b`: any constant, with the same bits wherever the name occurs.
    Constant(usize),
    /// These bits, cut to the type.
    Literal(i64),
    /// The operands are shared, since every process that optimises first copies the whole table.
    Node(Head, Arc<[Term]>),
    /// In a replacement: a constant, cut to the type.
    Computed(Formula<i128>),
    /// As a replacement: no instruction.
    Nothing,
}

impl Term {
    pub fn head(&self) -> Option<Head> {
        match self {
            Term::Constant(_) | Term::Literal(_) => Some(Head::Constant),
            Term::Node(head, _) => Some(*head),
            _ => None,
        }
    }

    pub fn operands(&self) -> &[Term] {
        if let Term::Node(_, operands) = self { operands } else { &[] }
    }

    /// This pattern, and then the others with each commutative node both ways round. Constants stay
    /// on the right.
    fn commuted(&self) -> SmallVec<[Term; 2]> {
        let Term::Node(head, operands) = self else { return smallvec![self.clone()] };
        let mut lists: SmallVec<[_; 2]> = smallvec![operands.clone()];
        for (index, operand) in operands.iter().enumerate().rev() {
            let count = lists.len();
            for form in operand.commuted().into_iter().skip(1) {
                for known in 0..count {
                    let mut list = lists[known].clone();
                    Arc::make_mut(&mut list)[index] = form.clone();
                    lists.push(list);
                }
            }
        }
        if head.is_commutative() && operands[1].head() != Some(Head::Constant) {
            lists.extend(lists.clone().iter().map(|list| list.iter().rev().cloned().collect()));
        }
        lists.into_iter().map(|list| Term::Node(*head, list)).collect()
    }
}

#[derive(Clone)]
pub(super) struct Rule {
    pub name: &'static str,
    pub pattern: Term,
    pub guard: Option<Formula<bool>>,
    pub replacement: Term,
}

impl Rule {
    pub fn commuted(&self) -> impl Iterator<Item = Rule> {
        self.pattern.commuted().into_iter().map(|pattern| Rule { pattern, ..self.clone() })
    }
}

/// What guards and computed constants can read. Numbers are unsigned, and wide enough not to wrap.
pub(super) struct Facts {
    pub a: i128,
    pub b: i128,
    /// The type of `x`, with its width, its mask and its sign bit.
    pub ty: Type,
    pub bits: i128,
    pub ones: i128,
    pub sign: i128,
    /// The types of the instruction's first operand and of its result.
    pub from: Type,
    pub to: Type,
    /// Whether `y` has the type of `x`.
    pub alike: bool,
}

#[derive(Default)]
struct Bindings {
    values: [Option<Value>; 3],
    constants: [Option<u64>; 2],
}

impl Bindings {
    #[inline]
    fn bind_all(&mut self, function: &Function, terms: &[Term], node: &Node) -> bool {
        terms.iter().zip(node.operands).all(|(term, operand)| {
            let value = source(function, operand);
            match (term, function[value]) {
                (&Term::Variable(name), _) => *self.values[name].get_or_insert(value) == value,
                (&Term::Constant(name), Op::Const(bits)) => {
                    *self.constants[name].get_or_insert(bits) == bits
                }
                (&Term::Literal(literal), Op::Const(bits)) => {
                    bits == literal as u64 & function.ty(value).mask()
                }
                (Term::Node(head, terms), op) if *head == Head::of(op) => {
                    self.bind_all(function, terms, &Node::of(function, value))
                }
                _ => false,
            }
        })
    }
}

pub(super) struct Match {
    values: [Option<Value>; 3],
    facts: Facts,
}

impl Match {
    /// Matches `rule` against `inst`, whose `node` has the pattern's head.
    #[inline]
    pub fn find(function: &Function, rule: &Rule, inst: Value, node: &Node) -> Option<Match> {
        let mut bindings = Bindings::default();
        bindings.bind_all(function, rule.pattern.operands(), node).then_some(())?;
        let from = function.ty(node.operands[0]);
        let [x, y, _] = bindings.values.map(|value| value.map(|value| function.ty(value)));
        let [a, b] = bindings.constants.map(|bits| bits.unwrap_or(0).into());
        let (ty, to) = (x.unwrap_or(from), function.result_type(inst).unwrap_or(from));
        let (bits, ones, sign) = (ty.bits().into(), ty.mask().into(), ty.sign_bit().into());
        let facts = Facts { a, b, ty, bits, ones, sign, from, to, alike: x == y };
        let holds = rule.guard.as_ref().is_none_or(|guard| guard(&facts));
        holds.then_some(Match { values: bindings.values, facts })
    }

    pub fn apply(&self, editor: &mut Editor, rule: &Rule, inst: Value) {
        editor.function[inst] = self.build(editor, inst, &rule.replacement, self.facts.to);
    }

    fn build(&self, editor: &mut Editor, inst: Value, term: &Term, ty: Type) -> Op {
        let constant = |bits: i128| Op::Const(bits as u64 & ty.mask());
        match *term {
            Term::Variable(name) => Op::Copy(self.values[name].expect("the pattern binds it")),
            Term::Constant(name) => constant([self.facts.a, self.facts.b][name]),
            Term::Literal(literal) => constant(literal.into()),
            Term::Computed(ref formula) => constant(formula(&self.facts)),
            Term::Nothing => Op::Nop,
            Term::Node(head, ref terms) => {
                let mut operands = [inst; 3];
                for (index, term) in terms.iter().enumerate() {
                    // An operand whose type the result does not fix is a comparison, or like `x`.
                    let ty = match (term.head(), head, index) {
                        (Some(Head::Compare(_)), ..) => Type::I8,
                        (_, Head::Compare(_) | Head::Convert(_), _) | (_, Head::Select, 0) => {
                            self.facts.ty
                        }
                        _ => ty,
                    };
                    operands[index] = match self.build(editor, inst, term, ty) {
                        Op::Copy(value) => value,
                        op => editor.insert(inst, op, ty),
                    };
                }
                head.with(operands)
            }
        }
    }
}
