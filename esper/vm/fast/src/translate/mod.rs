//! Turns a function into code for the handlers, in four passes that each take linear time:
//!
//! 1. `select` lays out the blocks and makes [`node`]s, folding constants, addresses, bounds checks
//!    and conditions into their users.
//! 2. `frame` gives each value a slot, which a block parameter shares with its arguments if it can.
//! 3. `lower` makes steps, and skips the slot of a value that is used straight from an accumulator.
//! 4. `assemble` writes the code, with the forms that `cover` finds cheapest.

mod assemble;
mod coalesce;
mod control;
mod cover;
mod frame;
mod lower;
mod matching;
mod node;
mod pinned;
mod select;

pub use pinned::Pinned;

use crate::memory::Memory;
use crate::perform::FRAME_HEADER;
use crate::step::{Step, Stop};
use assemble::Assembler;
use esper_ir::{Function, Loc, Type, Unit, Value};
use frame::Frame;
use smallvec::SmallVec;

/// The call of the entry function.
pub const ROOT_SITE: usize = 0;

/// A call or a charge.
#[derive(Default)]
pub struct Site<'a> {
    pub loc: Loc,
    /// The code that an exception from this call goes to.
    pub pad: Option<*const u32>,
    args: Option<(&'a Function, &'a [Value])>,
}

impl Site<'_> {
    pub fn arg_types(&self) -> SmallVec<[Type; 16]> {
        let (function, args) = self.args.expect("an extern is called from a function");
        args.iter().map(|&arg| function.ty(arg)).collect()
    }
}

/// The code that has been translated so far.
pub struct Program<'a> {
    unit: &'a Unit,
    pinned: Option<Pinned>,
    counts_steps: bool,
    pub sites: Vec<Site<'a>>,
    /// The root's, then each function's. No vector here changes, so pointers into them stay valid.
    code: Vec<Vec<u32>>,
}

impl<'a> Program<'a> {
    pub fn new(
        unit: &'a Unit,
        pinned: Option<Pinned>,
        counts_steps: bool,
        rare_steps: &mut Vec<Step>,
    ) -> Program<'a> {
        let mut root = Assembler::default();
        root.step(Step::CallIndirect);
        root.words([8 * (1 + FRAME_HEADER), 0, ROOT_SITE as u32]);
        root.step(Step::Stop(Stop::Finish));
        let code = vec![root.finish(|_| true, rare_steps).words];
        Program { unit, pinned, counts_steps, sites: vec![Site::default()], code }
    }

    /// Code that calls the function in the accumulator from a frame of one slot, and then stops.
    pub fn root(&self) -> *const u32 {
        self.code[0].as_ptr()
    }

    /// The code of `function`, and the bytes of stack that it needs.
    pub fn translate(
        &mut self,
        function: &'a Function,
        memory: &Memory,
        rare_steps: &mut Vec<Step>,
    ) -> (*const u32, u64) {
        let body = select::select(self, function, memory);
        let frame = Frame::new(&body);
        let words = lower::lower(&body, &frame, memory, &mut self.sites, rare_steps);
        let start = words.as_ptr();
        self.code.push(words);
        (start, frame.room.into())
    }
}
