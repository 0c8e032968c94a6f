//! Groups block parameters with their arguments, so that they share a slot and the edge moves nothing.
//!
//! Node `n` reads at time `2n` and writes at `2n + 1`. Two values can share if their lives, which
//! are sets of such times, are disjoint.

use super::node::{Body, Operand, Work};
use esper_ir::entity::EntityRef;
use esper_ir::{Block, Value};

/// The work that each node pays for. When that is spent, the remaining values keep their moves.
const EFFORT_PER_NODE: usize = 200;

/// Sorted spans of time that neither overlap nor touch. Each includes its start but not its end.
type Life = Vec<(u32, u32)>;

/// A forest over the values, whose trees are the groups.
pub struct Groups {
    parents: Vec<Value>,
}

impl Groups {
    /// `written_at` has the node that defines each value. Only the `is_joined` ones are grouped.
    pub fn new(body: &Body, is_joined: &[bool], written_at: &[u32]) -> Groups {
        let mut groups = Groups { parents: (0..is_joined.len()).map(Value::new).collect() };
        let mut effort = EFFORT_PER_NODE * body.nodes.len();
        let mut lives = Lives::new(body, is_joined, written_at, &mut effort);
        for (param, arg) in wishes(body) {
            let (a, b) = (groups.leader(param), groups.leader(arg));
            let (life_a, life_b) = (lives.of(a), lives.of(b));
            if a == b || life_a.is_empty() || life_b.is_empty() || overlap(life_a, life_b) {
                continue;
            }
            let Some(left) = effort.checked_sub((life_a.len() + life_b.len()) / 4) else { break };
            effort = left;
            lives.join(a, b);
            groups.parents[b.index()] = a;
        }
        groups
    }

    pub fn leader(&mut self, mut value: Value) -> Value {
        while self.parents[value.index()] != value {
            self.parents[value.index()] = self.parents[self.parents[value.index()].index()];
            value = self.parents[value.index()];
        }
        value
    }
}

/// Each parameter with each of its arguments, those in the deepest loops first.
fn wishes(body: &Body) -> impl Iterator<Item = (Value, Value)> {
    // A loop is taken to be the code between the ends of an edge that goes back.
    let mut changes = vec![0i32; body.function.blocks.len() + 1];
    let (mut wishes, mut head) = (Vec::new(), Block::ENTRY);
    for node in &body.nodes {
        if let Work::Enter(block) = node.work {
            head = block;
        }
        for edge in node.work.edges() {
            let (from, to) = (body.cfg.position(head), body.cfg.position(edge.block));
            for (param, arg) in body.assignments(edge) {
                if let Operand::Value(arg) = arg {
                    wishes.push((from as usize, to as usize, param, arg));
                }
            }
            if body.goes_back(head, edge.block) {
                changes[to as usize] += 1;
                changes[from as usize + 1] -= 1;
            }
        }
    }
    let mut depth = 0;
    for change in &mut changes {
        depth += *change;
        *change = depth;
    }
    wishes.sort_by_key(|&(from, to, ..)| (-changes[from].min(changes[to]), to > from));
    wishes.into_iter().map(|(.., param, arg)| (param, arg))
}

fn overlap(a: &Life, b: &Life) -> bool {
    let (short, long) = if a.len() < b.len() { (a, b) } else { (b, a) };
    short.iter().any(|&(start, end)| {
        let next = long.partition_point(|span| span.1 <= start);
        long.get(next).is_some_and(|span| span.0 < end)
    })
}

fn tidy(life: &mut Life) {
    life.sort();
    life.dedup_by(|next, kept| {
        let touches = next.0 <= kept.1;
        if touches {
            kept.1 = kept.1.max(next.1);
        }
        touches
    });
}

struct Lives {
    /// By value: an index into `lives`, whose first is empty and stands for an unknown life.
    indices: Vec<u32>,
    lives: Vec<Life>,
}

#[derive(Clone, Copy, Default)]
struct Region {
    start: u32,
    end: u32,
    /// The last value that was found to be alive at its start, and at its end.
    enters: Option<Value>,
    leaves: Option<Value>,
}

impl Lives {
    /// Follows each value back from its uses to its definition.
    fn new(body: &Body, is_joined: &[bool], written_at: &[u32], effort: &mut usize) -> Lives {
        let mut regions = vec![Region::default(); body.function.blocks.len()];
        let (mut uses, mut head) = (Vec::new(), Block::ENTRY);
        for (node, time) in body.nodes.iter().zip((0..).step_by(2)) {
            if let Work::Enter(block) = node.work {
                (head, regions[block.index()].start) = (block, time);
            }
            regions[head.index()].end = time + 2;
            node.work.each_use(&body.operands, |used| {
                if is_joined[used.index()] {
                    uses.push((used, head, time + 1));
                }
            });
        }
        uses.sort_by_key(|&(value, ..)| value);

        let mut found = Lives { indices: vec![0; is_joined.len()], lives: vec![Life::new()] };
        let (mut life, mut pending) = (Life::new(), Vec::new());
        for uses in uses.chunk_by(|a, b| a.0 == b.0) {
            let value = uses[0].0;
            let born = 2 * written_at[value.index()] + 1;
            pending.extend(uses.iter().map(|&(_, head, until)| (head, until)));
            while let Some((head, until)) = pending.pop() {
                let region = &mut regions[head.index()];
                let is_home = (region.start..region.end).contains(&born);
                life.push((if is_home { born } else { region.start }, until));
                if is_home || region.enters.replace(value) == Some(value) {
                    continue;
                }
                let predecessors = body.cfg.predecessors(head);
                let Some(left) = effort.checked_sub(predecessors.len()) else { return found };
                *effort = left;
                for from in predecessors.iter().map(|from| body.heads[from.block.index()]) {
                    if regions[from.index()].leaves.replace(value) != Some(value) {
                        pending.push((from, regions[from.index()].end));
                    }
                }
            }
            // An edge writes a parameter even where no path leads on to a use.
            life.push((born, born + 1));
            tidy(&mut life);
            found.indices[value.index()] = found.lives.len() as u32;
            found.lives.push(life.clone());
            life.clear();
        }
        found
    }

    fn of(&self, value: Value) -> &Life {
        &self.lives[self.indices[value.index()] as usize]
    }

    fn join(&mut self, into: Value, from: Value) {
        let from = std::mem::take(&mut self.lives[self.indices[from.index()] as usize]);
        let into = &mut self.lives[self.indices[into.index()] as usize];
        into.extend(from);
        tidy(into);
    }
}
