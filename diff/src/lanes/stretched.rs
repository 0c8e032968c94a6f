//! Pads code until the branches around the padding are at the limit of their reach.
//!
//! A generated function of that size would cost the VM and every other lane a thousand times more.

use super::{Engine, Listing, Outcomes, Subject, Trouble};
use crate::settings::Settings;
use esper::ir::{Edge, Op, Target, Terminator, Type, Unit};

/// How far arm64's `tbz` reaches, and its other conditional branches.
pub const BIT_TEST_REACH: u64 = 1 << 15;
pub const CONDITIONAL_REACH: u64 = 1 << 20;

/// What the padding leaves of the reach. A branch across it passes about as much other code, so
/// some just reach and some just do not.
const SLACK: u64 = 160;
/// The padding is a jump table, with four bytes for each entry and this many entries for each case.
/// The back end makes no table of fewer cases; the test below fails if it comes to want more.
const CASE_STRIDE: u64 = 6;
/// The padding in one executable stays far below what a call can cross.
const MOST_PADDING: u64 = 16 << 20;

pub struct Stretched {
    pub engine: Box<dyn Engine>,
    pub reach: u64,
}

/// Puts about `bytes` of code that changes nothing in the middle of the most branching function.
fn pad(unit: &mut Unit, bytes: u64) {
    let functions = unit.bodies.values_mut().flatten();
    let Some(function) = functions.max_by_key(|function| function.blocks.len()) else { return };
    let jumps = function.blocks.iter().filter(|(_, b)| matches!(b.terminator, Terminator::Jump(_)));
    let jumps: Vec<_> = jumps.map(|(block, _)| block).collect();
    let Some(&block) = jumps.get(jumps.len() / 2) else { return };

    let (value, rest) =
        (function.append(block, Op::Const(0), &[Type::I32]), function.add_block(&[]));
    let cases: Vec<u64> = (0..bytes / 4).step_by(CASE_STRIDE as usize).collect();
    let edges = vec![Edge::from(rest); cases.len() + 1];
    let switch = Terminator::Switch { value, cases, edges };
    function[rest].terminator = std::mem::replace(&mut function[block].terminator, switch);
    let mut order: Vec<_> = function.blocks.keys().collect();
    let after = order.iter().position(|&other| other == block).expect("it is listed") + 1;
    order[after..].rotate_right(1);
    function.reorder_blocks(&order);
}

impl Engine for Stretched {
    fn run(&self, mut batch: Vec<Subject>) -> Result<Outcomes, Trouble> {
        let mut outcomes = Vec::new();
        while !batch.is_empty() {
            let count = batch.len().min((MOST_PADDING / self.reach) as usize);
            let mut some: Vec<_> = batch.drain(..count).collect();
            some.iter_mut().for_each(|subject| pad(&mut subject.program.unit, self.reach - SLACK));
            outcomes.extend(self.engine.run(some)?);
        }
        Ok(outcomes)
    }

    fn target(&self) -> Target {
        self.engine.target()
    }

    fn lacks(&self, unit: &Unit, settings: &Settings) -> Option<&'static str> {
        self.engine.lacks(unit, settings)
    }

    /// Without the padding, which would be most of it.
    fn listing(&self, unit: &Unit, settings: &Settings) -> Option<Listing> {
        self.engine.listing(unit, settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use esper::ir::{CodegenOptions, verify};

    #[test]
    fn padding_takes_the_room_that_it_should() {
        let options = CodegenOptions::new(Target::Arm64Linux);
        let size = |unit: &Unit| esper::native::compile(unit, &options).unwrap().len() as u64;
        let text = "func $f(%x: i8) {\nentry:\njmp.if %x a b\na:\njmp b\nb:\nret\n}";
        let mut unit = esper::ir::parse(text, "f.esp").unwrap();
        let before = size(&unit);
        pad(&mut unit, BIT_TEST_REACH);
        verify(&unit).unwrap();
        assert!((size(&unit) - before).abs_diff(BIT_TEST_REACH) < SLACK / 2);
    }
}
