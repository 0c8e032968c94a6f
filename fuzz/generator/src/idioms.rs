//! Writes out the [`patterns`](crate::patterns), and near misses of them.

use crate::{
    compute::takes_count,
    constants,
    generator::Generator,
    patterns::{Constant, Node, PATTERNS, Word},
};
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Type, Value, eval};
use smallvec::SmallVec;

/// The percentage of operations, of operands and of constants that differ from the pattern's.
const NEAR_MISSES: u8 = 4;

/// The choices that hold throughout one use of a pattern.
struct Bindings {
    root: Type,
    /// By letter and type.
    variables: [[Option<Value>; 6]; 3],
    /// `c` and `k`, by type.
    first: [Option<u64>; 6],
    count: [Option<u64>; 6],
    /// The constants so far, with their bits. A rule may ask for the very same value twice.
    constants: SmallVec<[(u64, Value); 4]>,
    bound: Option<Value>,
    /// Which of several words to take, as a fraction of 256.
    position: usize,
    nested_patterns: u32,
    /// Whether even the operands are constants.
    folds: bool,
}

impl Generator<'_> {
    pub fn idiom(&mut self) {
        let ty = self.number_type();
        let result = self.write_pattern(ty, &mut self.bindings(ty));
        self.define(result);
    }

    pub fn idiom_condition(&mut self) -> Value {
        let ty = self.int_type();
        let condition = self.write_condition(ty, &mut self.bindings(ty));
        self.body.conditions.push(condition);
        condition
    }

    fn bindings(&self, root: Type) -> Bindings {
        Bindings {
            root,
            variables: [[None; 6]; 3],
            first: [None; 6],
            count: [None; 6],
            constants: SmallVec::new(),
            bound: None,
            position: self.dice.below(256),
            nested_patterns: 0,
            folds: self.dice.chance(self.mix.habits.constants),
        }
    }

    fn write_pattern(&mut self, ty: Type, bindings: &mut Bindings) -> Value {
        let table = if ty.is_int() { &PATTERNS.integer } else { &PATTERNS.float };
        bindings.nested_patterns += 1;
        if bindings.nested_patterns > 3 {
            return self.operand(ty);
        }
        self.write_as(&table[self.dice.below(table.len())], ty, bindings)
    }

    /// A condition of any integer type, about integers of type `ty`.
    fn write_condition(&mut self, ty: Type, bindings: &mut Bindings) -> Value {
        bindings.nested_patterns += 1;
        if bindings.nested_patterns > 3 || bindings.nested_patterns > 1 && self.dice.chance(40) {
            return self.comparison(self.number_type());
        }
        let table = &PATTERNS.condition;
        self.write(&table[self.dice.below(table.len())], ty, bindings)
    }

    fn write_as(&mut self, node: &Node, ty: Type, bindings: &mut Bindings) -> Value {
        let value = self.write(node, ty, bindings);
        if !node.operands.is_empty() && self.dice.chance(self.mix.habits.sharing) {
            self.define(value);
        }
        if !node.operands.is_empty() || self.body.last_load.is_some() {
            self.interfere(self.mix.habits.interference);
        }
        self.resize(value, ty)
    }

    /// The value has type `ty`, except that a truth value stays an `i8`.
    fn write(&mut self, node: &Node, ty: Type, bindings: &mut Bindings) -> Value {
        let word = match node.words[..] {
            [only] => only,
            ref words if node.is_free || self.dice.chance(35) => self.dice.pick(words),
            ref words => words[bindings.position * words.len() / 256],
        };
        let operands = &node.operands[..];
        match word {
            Word::Variable(_) if self.dice.chance(NEAR_MISSES) => {
                self.variable(self.dice.below(3), ty, bindings)
            }
            Word::Variable(letter) => self.variable(letter, ty, bindings),
            Word::Constant(constant) => self.write_constant(constant, ty, bindings),
            Word::Unary(op) => {
                let op = op.filter(|_| !self.dice.chance(NEAR_MISSES));
                let a = self.write_as(&operands[0], ty, bindings);
                self.unary(op.unwrap_or_else(|| self.unary_op(ty)), a)
            }
            Word::Binary(op) => {
                let op = op.filter(|_| !self.dice.chance(NEAR_MISSES));
                let op = op.unwrap_or_else(|| self.binary_op(ty));
                let (a, b) = self.write_pair(operands, ty, takes_count(op), bindings);
                let swap = op.is_commutative() && self.dice.chance(25);
                if swap { self.apply(op, b, a) } else { self.apply(op, a, b) }
            }
            Word::Compare(op) => self.write_comparison(op, operands, ty, bindings),
            Word::AnyCompare { of_floats } => {
                let ty = match (of_floats, bindings.root.is_float()) {
                    (false, _) => ty,
                    (true, true) => bindings.root,
                    (true, false) => Type::FLOATS[bindings.position % 2],
                };
                self.write_comparison(self.compare_op(ty), operands, ty, bindings)
            }
            Word::Convert(op) => self.write_conversion(op, &operands[0], ty, bindings),
            Word::Select => {
                let condition = self.write(&operands[0], ty.as_int(), bindings);
                let a = self.write_as(&operands[1], ty, bindings);
                let b = self.write_as(&operands[2], ty, bindings);
                if self.dice.chance(25) {
                    self.select(condition, b, a)
                } else {
                    self.select(condition, a, b)
                }
            }
            Word::Let => {
                let value = self.write(&operands[0], ty, bindings);
                bindings.bound = Some(value);
                self.write(&operands[1], ty, bindings)
            }
            Word::Bound => bindings.bound.expect("`t` is inside a `let`"),
            Word::AnyPattern => self.write_pattern(ty, bindings),
            Word::AnyCondition => self.write_condition(ty, bindings),
        }
    }

    /// Two operands of one type: `ty`, or `i8` if the first is a truth value and stays one.
    fn write_pair(
        &mut self,
        operands: &[Node],
        ty: Type,
        second_is_count: bool,
        bindings: &mut Bindings,
    ) -> (Value, Value) {
        let a = match operands[0].words[0] {
            Word::Compare(_) | Word::AnyCompare { .. } | Word::AnyCondition
                if self.dice.chance(60) =>
            {
                self.write(&operands[0], ty, bindings)
            }
            _ => self.write_as(&operands[0], ty, bindings),
        };
        let own = self.ty(a);
        let b = match operands[1].words[..] {
            [Word::Constant(Constant::First)] if second_is_count => {
                self.write_constant(Constant::Count, own, bindings)
            }
            [Word::Constant(Constant::Second)] if second_is_count => {
                self.write_constant(Constant::SecondCount, own, bindings)
            }
            [Word::Constant(_), ..] => self.write_as(&operands[1], own, bindings),
            _ if own == ty => self.write_as(&operands[1], ty, bindings),
            _ => {
                let b = self.write(&operands[1], ty, bindings);
                self.resize(b, own)
            }
        };
        (a, b)
    }

    fn write_comparison(
        &mut self,
        op: CompareOp,
        operands: &[Node],
        ty: Type,
        bindings: &mut Bindings,
    ) -> Value {
        // Half of the free constants lie where the other side really is.
        if matches!(operands[1].words[..], [Word::Constant(Constant::First | Constant::Second)])
            && self.dice.chance(50)
        {
            let a = self.write_as(&operands[0], ty, bindings);
            return self.compare_with(op, a, self.sample(a));
        }
        let (a, b) = self.write_pair(operands, ty, false, bindings);
        if self.dice.chance(20) { self.compare(op, b, a) } else { self.compare(op, a, b) }
    }

    fn write_conversion(
        &mut self,
        op: ConvertOp,
        operand: &Node,
        to: Type,
        bindings: &mut Bindings,
    ) -> Value {
        let fits = |&from: &Type| op.converts(from, to);
        // Sister conversions agree, and a round trip mostly returns to where it began.
        let mut sources = op.operand_class().types().iter().copied().filter(fits).cycle();
        let back = Some(bindings.root).filter(|root| fits(root) && self.dice.chance(70));
        match back.or_else(|| sources.nth(bindings.position % 12)) {
            Some(from) => {
                let a = self.write_as(operand, from, bindings);
                self.convert_safely(op, to, a)
            }
            None => self.write_as(operand, to, bindings),
        }
    }

    fn variable(&mut self, letter: usize, ty: Type, bindings: &mut Bindings) -> Value {
        if let Some(value) = bindings.variables[letter][ty as usize] {
            return value;
        }
        let near = match bindings.variables[0][ty as usize] {
            Some(x) => self.sample(x),
            None => self.first_constant(ty, bindings),
        };
        let value = match bindings.folds {
            true if self.dice.chance(50) => self.constant(ty, constants::special(&self.dice, ty)),
            true if self.dice.chance(30) => {
                self.constant(ty, constants::related(&self.dice, ty, near))
            }
            true => self.some_constant(ty),
            false if ty.is_int() && self.dice.chance(NEAR_MISSES) => {
                let truth = self.comparison(self.int_type());
                self.resize(truth, ty)
            }
            false => self.operand_near(ty, near),
        };
        self.spend_partly(value);
        *bindings.variables[letter][ty as usize].insert(value)
    }

    fn first_constant(&self, ty: Type, bindings: &mut Bindings) -> u64 {
        *bindings.first[ty as usize].get_or_insert_with(|| self.palette.constant(&self.dice, ty))
    }

    fn write_constant(&mut self, constant: Constant, ty: Type, bindings: &mut Bindings) -> Value {
        let (dice, width) = (&self.dice, u64::from(ty.bits()));
        let mut count =
            || *bindings.count[ty as usize].get_or_insert_with(|| constants::count(dice, ty));
        let second = |count: u64| match dice.below(6) {
            0 => count,
            1 => width.wrapping_sub(count),
            2 => (width - 1).wrapping_sub(count),
            _ => constants::count(dice, ty),
        };
        let power = |count: u64| 1u64 << (count % width);
        let bits = match constant {
            Constant::Number(number) if ty.is_float() => eval::from_f64(ty, number),
            Constant::Number(number) => number as i64 as u64,
            Constant::First => self.first_constant(ty, bindings),
            Constant::Second if dice.chance(50) => self.palette.constant(dice, ty),
            Constant::Second => constants::related(dice, ty, self.first_constant(ty, bindings)),
            Constant::Count => count(),
            Constant::SecondCount => second(count()),
            Constant::RestOfWidth => width.wrapping_sub(count()),
            Constant::Power => power(count()),
            Constant::NegatedPower => power(count()).wrapping_neg(),
            Constant::Mask => power(count()) - 1,
            Constant::SecondMask => power(second(count())) - 1,
            Constant::Extreme => constants::extreme(dice, ty),
            Constant::Width => width,
            Constant::TopBit => width - 1,
            Constant::Min => ty.sign_bit(),
            Constant::Max => ty.sign_bit() - 1,
        };
        let bits = if dice.chance(NEAR_MISSES) { constants::related(dice, ty, bits) } else { bits };
        let twin = bindings.constants.iter().find(|twin| (twin.0, self.ty(twin.1)) == (bits, ty));
        if let Some(&(_, twin)) = twin.filter(|_| dice.chance(60)) {
            return twin;
        }
        let value = if matches!(constant, Constant::Power) && dice.chance(12) {
            let (one, count) = (self.constant(ty, 1), self.existing(ty));
            self.binary(BinaryOp::Shl, one, count)
        } else {
            self.constant(ty, bits)
        };
        bindings.constants.push((bits, value));
        value
    }
}
