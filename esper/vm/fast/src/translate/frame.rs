//! Gives each value a slot.
//!
//! A frame holds the function's parameters, a scratch slot, its other values, the memory of its
//! `slot` instructions, and then the header and the arguments of its callee's frame.

use super::coalesce::Groups;
use super::node::{Body, Operand, Work};
use crate::perform::FRAME_HEADER;
use esper_ir::Value;
use esper_ir::entity::EntityRef;

/// Offsets in bytes.
pub struct Frame {
    offsets: Vec<u32>,
    pub scratch: u32,
    pub memory: u32,
    pub callee: u32,
    /// Where the callee's arguments end.
    pub room: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Undecided,
    /// For the whole call.
    Own(u32),
    /// Until the value's last use.
    Borrowed(u32),
    /// In the callee's frame, where a call wants it.
    Argument(u32),
}

/// By value. Nodes are given by their index.
struct Usage {
    written_at: Vec<u32>,
    last_read_at: Vec<u32>,
    /// Whether it is a block's parameter or an edge's argument.
    is_joined: Vec<bool>,
    /// Whether it is used in a loop that starts after its definition. If not, it is dead outside
    /// the nodes from that to its last use.
    enters_loop: Vec<bool>,
}

impl Usage {
    fn new(body: &Body) -> Usage {
        let count = body.function.value_count();
        let (mut written_at, mut last_read_at) = (vec![0; count], vec![0; count]);
        let (mut is_joined, mut enters_loop) = (vec![false; count], vec![false; count]);
        let mut last_loop = 0;
        for (node, index) in body.nodes.iter().zip(0..) {
            if let Work::Enter(block) = node.work {
                if body.cfg.predecessors(block).iter().any(|from| body.goes_back(from.block, block))
                {
                    last_loop = index;
                }
                for param in &body.function[block].params {
                    (written_at[param.index()], is_joined[param.index()]) = (index, index != 0);
                }
            }
            node.work.each_use(&body.operands, |used| {
                last_read_at[used.index()] = index;
                enters_loop[used.index()] = written_at[used.index()] < last_loop;
            });
            for (_, arg) in node.work.edges().flat_map(|edge| body.assignments(edge)) {
                if let Operand::Value(arg) = arg {
                    is_joined[arg.index()] = true;
                }
            }
            if let Some(result) = node.result {
                written_at[result.index()] = index;
            }
        }
        Usage { written_at, last_read_at, is_joined, enters_loop }
    }

    fn is_brief(&self, value: Value) -> bool {
        !self.is_joined[value.index()] && !self.enters_loop[value.index()]
    }
}

impl Frame {
    pub fn new(body: &Body) -> Frame {
        let usage = Usage::new(body);
        let mut groups = Groups::new(body, &usage.is_joined, &usage.written_at);
        let mut places = vec![Place::Undecided; body.function.value_count()];
        let params = body.function.params();
        for (&param, slot) in params.iter().zip(0..) {
            places[groups.leader(param).index()] = Place::Own(slot);
        }
        let most_args = place_arguments(body, &usage, &mut places);

        let (scratch, mut free) = (params.len() as u32, Vec::new());
        let mut fresh = scratch + 1..;
        for (node, index) in body.nodes.iter().zip(0..) {
            node.work.each_use(&body.operands, |used| {
                if let Place::Borrowed(slot) = places[used.index()]
                    && usage.last_read_at[used.index()] == index
                {
                    // So that a second use by this node does not free it again.
                    places[used.index()] = Place::Own(slot);
                    free.push(slot);
                }
            });
            let written = match node.work {
                Work::Enter(block) => &body.function[block].params,
                _ => node.result.as_slice(),
            };
            for &value in written.iter().filter(|value| body.is_needed[value.index()]) {
                let leader = groups.leader(value).index();
                if places[leader] == Place::Undecided {
                    let mut fresh = || fresh.next().expect("numbers do not run out");
                    places[leader] = if usage.is_brief(value) {
                        Place::Borrowed(free.pop().unwrap_or_else(fresh))
                    } else {
                        Place::Own(fresh())
                    };
                }
                places[value.index()] = places[leader];
            }
        }

        let memory = 8 * fresh.start;
        let callee = memory + body.slot_bytes + 8 * FRAME_HEADER;
        let offsets = places.into_iter().map(|place| match place {
            Place::Undecided => 8 * scratch,
            Place::Own(slot) | Place::Borrowed(slot) => 8 * slot,
            Place::Argument(position) => callee + 8 * position,
        });
        let (offsets, room) = (offsets.collect(), callee + 8 * most_args);
        Frame { offsets, scratch: 8 * scratch, memory, callee, room }
    }

    pub fn offset(&self, value: Value) -> u32 {
        self.offsets[value.index()]
    }
}

/// Puts a value that is made after one call, and dies at the next, where that one wants it. Returns
/// the most arguments that any call has.
fn place_arguments(body: &Body, usage: &Usage, places: &mut [Place]) -> u32 {
    let (mut last_call, mut most_args) = (0, 0);
    for (node, index) in body.nodes.iter().zip(0..) {
        let Work::Call(call, ..) = node.work else { continue };
        for (&arg, position) in call.args.iter().zip(0..) {
            if let Operand::Value(arg) = body.operand(arg)
                && usage.is_brief(arg)
                && usage.written_at[arg.index()] >= last_call
                && usage.last_read_at[arg.index()] == index
                && places[arg.index()] == Place::Undecided
            {
                places[arg.index()] = Place::Argument(position);
            }
        }
        (last_call, most_args) = (index, most_args.max(call.args.len() as u32));
    }
    most_args
}
