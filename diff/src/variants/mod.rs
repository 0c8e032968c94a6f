//! Metamorphic variants: other units that must show, on a program's runs, what the program does.

mod equal;
mod shape;
#[cfg(test)]
mod tests;
mod unreached;

use crate::faults::Expansion;
use crate::{hash, oracle};
use esper::ir::entity::{EntitySet, SecondaryMap};
use esper::ir::{Block, Function, Op, Symbol, Unit, Value, unknown_name};
use esper::vm::Vm;
use esper_gen::Program;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// Changes what no run reaches.
    Unreached,
    /// Rewrites a unit into one that is equal on every input.
    Equal,
}

/// With the program, it decides the variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    pub family: Family,
    pub seed: u64,
}

/// Each kind of rewrite is offered some of the places that it can change.
enum Rewrite {
    /// Changes a block that no run enters, in any way that verifies.
    Unreached(fn(&mut Function, Block, &mut Rng)),
    /// Gives an equal instruction, and may add others before it.
    Inst(fn(&mut Expansion, Value, &mut Rng) -> Option<Op>),
    Block(fn(&mut Function, Block, &mut Rng)),
    Unit(fn(&mut Unit, &mut Dice)),
}

struct Rule(&'static str, Rewrite);

/// A variant applies about half of its family's rules, in this order.
#[rustfmt::skip]
const RULES: &[Rule] = &[
    Rule("mutate-operations", Rewrite::Unreached(unreached::mutate_operations)),
    Rule("mix-operands", Rewrite::Unreached(unreached::mix_operands)),
    Rule("add-stores", Rewrite::Unreached(unreached::add_stores)),
    Rule("delete-instructions", Rewrite::Unreached(unreached::delete_instructions)),
    Rule("cut-edges", Rewrite::Unreached(unreached::cut_edges)),

    Rule("swap-operands", Rewrite::Inst(equal::swap_operands)),
    Rule("respell", Rewrite::Inst(equal::respell)),
    Rule("undo-and-redo", Rewrite::Inst(equal::undo_and_redo)),
    Rule("hide-constants", Rewrite::Unit(equal::hide_constants)),
    Rule("through-slots", Rewrite::Unit(equal::through_slots)),
    Rule("invert-branches", Rewrite::Block(shape::invert_branch)),
    Rule("branch-to-switch", Rewrite::Block(shape::branch_to_switch)),
    Rule("switch-to-branches", Rewrite::Block(shape::switch_to_branches)),
    Rule("select-to-branch", Rewrite::Block(shape::select_to_branch)),
    Rule("split-blocks", Rewrite::Block(shape::split_block)),
    Rule("split-edges", Rewrite::Block(shape::split_edges)),
    Rule("permute-block-parameters", Rewrite::Unit(shape::permute_block_parameters)),
    Rule("permute-function-parameters", Rewrite::Unit(shape::permute_function_parameters)),
    Rule("shuffle-blocks", Rewrite::Unit(shape::shuffle_blocks)),
];

/// One rule's random choices.
struct Dice {
    rng: Rng,
    /// It takes one place in this many.
    rarity: u8,
}

impl Dice {
    fn takes(&mut self) -> bool {
        self.rng.u8(..self.rarity) == 0
    }
}

/// The blocks of each function that some run enters.
type Reached = SecondaryMap<Symbol, EntitySet<Block>>;

fn reached_by(program: &Program) -> Reached {
    let mut vm = Vm::with_pointer_size(&program.unit, oracle::LIMITS, 8);
    for run in &program.runs {
        oracle::interpret(&mut vm, &program.unit, run);
        vm.keep_coverage();
    }
    let mut reached = Reached::new();
    for (symbol, function) in program.unit.functions() {
        reached[symbol]
            .extend(function.blocks.keys().filter(|&block| vm.covered_in(symbol, block) > 0));
    }
    reached
}

impl Rule {
    fn family(&self) -> Family {
        if matches!(self.1, Rewrite::Unreached(_)) { Family::Unreached } else { Family::Equal }
    }

    fn apply(&self, unit: &mut Unit, reached: &Reached, dice: &mut Dice) {
        match self.1 {
            Rewrite::Unit(rewrite) => rewrite(unit, dice),
            Rewrite::Inst(rewrite) => each_inst(unit, dice, rewrite),
            Rewrite::Block(rewrite) => each_block(unit, &Reached::new(), dice, rewrite),
            Rewrite::Unreached(rewrite) => each_block(unit, reached, dice, rewrite),
        }
    }
}

fn each_inst(
    unit: &mut Unit,
    dice: &mut Dice,
    rewrite: impl Fn(&mut Expansion, Value, &mut Rng) -> Option<Op>,
) {
    let (decls, functions) = unit.functions_mut();
    for (_, function) in functions {
        Expansion::new(decls, function).each_inst(|at, inst| {
            if dice.takes() { rewrite(at, inst, &mut dice.rng) } else { None }
        });
    }
}

fn each_block(
    unit: &mut Unit,
    spared: &Reached,
    dice: &mut Dice,
    rewrite: fn(&mut Function, Block, &mut Rng),
) {
    for (symbol, function) in unit.functions_mut().1 {
        for block in function.blocks.keys() {
            if !spared[symbol].contains(block) && dice.takes() {
                rewrite(function, block, &mut dice.rng);
            }
        }
    }
}

impl Variant {
    /// The runs of `program` are those of the variant too.
    pub fn of(self, program: &Program) -> Unit {
        self.with_rules(RULES, program, |_, _| {})
    }

    /// The first rule whose result `is_right` refuses.
    pub fn guilty_rule(
        self,
        program: &Program,
        is_right: impl Fn(&Unit) -> bool,
    ) -> Option<&'static str> {
        self.guilty_among(RULES, program, is_right)
    }

    fn guilty_among(
        self,
        rules: &[Rule],
        program: &Program,
        is_right: impl Fn(&Unit) -> bool,
    ) -> Option<&'static str> {
        let mut guilty = None;
        self.with_rules(rules, program, |name, unit| {
            guilty = guilty.or_else(|| (!is_right(unit)).then_some(name));
        });
        guilty
    }

    fn with_rules(
        self,
        rules: &[Rule],
        program: &Program,
        mut after_each: impl FnMut(&'static str, &Unit),
    ) -> Unit {
        let reached = match self.family {
            Family::Unreached => reached_by(program),
            Family::Equal => Reached::new(),
        };
        let rules: Vec<&Rule> = rules.iter().filter(|rule| rule.family() == self.family).collect();
        let (mut unit, certain) = (program.unit.clone(), self.seed % rules.len() as u64);
        for (place, rule) in (0..).zip(rules) {
            // Each rule has dice of its own, so that a new one leaves the others' choices alone.
            let mut rng =
                Rng::with_seed(hash::stable(&[&self.seed.to_le_bytes(), rule.0.as_bytes()]));
            if rng.bool() || place == certain {
                rule.apply(&mut unit, &reached, &mut Dice { rarity: 1 << rng.u8(..4), rng });
                after_each(rule.0, &unit);
            }
        }
        unit
    }
}

const FAMILIES: [(&str, Family); 2] = [("unreached", Family::Unreached), ("equal", Family::Equal)];

/// `FAMILY:SEED`
impl FromStr for Variant {
    type Err = String;

    fn from_str(text: &str) -> Result<Variant, String> {
        let malformed = || format!("expected a variant such as 'equal:7', found '{text}'");
        let (name, seed) = text.split_once(':').ok_or_else(malformed)?;
        let unknown = || unknown_name("variant", name, FAMILIES.map(|family| family.0));
        let (_, family) =
            FAMILIES.into_iter().find(|family| family.0 == name).ok_or_else(unknown)?;
        Ok(Variant { family, seed: seed.parse().map_err(|_| malformed())? })
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", FAMILIES[self.family as usize].0, self.seed)
    }
}
