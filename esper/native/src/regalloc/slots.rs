//! Shares out spill slots. A block parameter and its arguments get the same one where their lives
//! allow, which saves a copy from memory to memory; otherwise a slot is reused once it is over.

use super::liveness::{Kind, Liveness};
use crate::machine::{Body, Span, VReg, refill};
use esper_ir::entity::EntityRef;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

#[derive(Clone, Copy, Default)]
struct Member {
    /// Towards the root of its web: the spilled values that edges connect.
    parent: u32,
    is_connected: bool,
    /// For a root, one more than the index of the tenant that the web shares.
    tenant: u32,
}

#[derive(Default)]
pub struct Slots {
    members: Vec<Member>,
    /// For each web and the start of a segment that it holds, the end.
    taken: BTreeMap<(u32, u32), u32>,
    /// The instructions during which each value, or web of them, needs its slot.
    tenants: Vec<Span>,
    order: Vec<u32>,
    numbers: Vec<u32>,
    /// When each slot is free again.
    leases: BinaryHeap<Reverse<(u32, u32)>>,
}

impl Slots {
    /// Sets the `slot` of each spilled value, and returns how many slots there are.
    pub fn assign(&mut self, body: &Body, live: &mut Liveness, spilled: &[VReg]) -> u32 {
        self.connect(body, live, spilled);
        self.tenants.clear();
        self.taken.clear();
        let mut count = 0;
        for &vreg in spilled {
            if live[vreg].kind == Kind::Untracked {
                live[vreg].slot = count;
                count += 1;
            } else {
                live[vreg].slot = self.house(vreg, live.segments(vreg));
            }
        }

        self.order.clear();
        self.order.extend(0..self.tenants.len() as u32);
        self.order.sort_unstable_by_key(|&tenant| (self.tenants[tenant as usize].start, tenant));
        refill(&mut self.numbers, self.tenants.len(), 0);
        self.leases.clear();
        for &tenant in &self.order {
            let stay = self.tenants[tenant as usize];
            let number = match self.leases.peek() {
                Some(&Reverse((end, number))) if end <= stay.start => {
                    self.leases.pop();
                    number
                }
                _ => {
                    count += 1;
                    count - 1
                }
            };
            self.leases.push(Reverse((stay.end, number)));
            self.numbers[tenant as usize] = number;
        }
        for &vreg in spilled {
            if live[vreg].kind == Kind::Tracked {
                live[vreg].slot = self.numbers[live[vreg].slot as usize];
            }
        }
        count
    }

    fn connect(&mut self, body: &Body, live: &Liveness, spilled: &[VReg]) {
        self.members.resize(self.members.len().max(body.vregs.len()), Member::default());
        for vreg in spilled {
            self.members[vreg.index()] = Member { parent: vreg.as_u32(), ..Member::default() };
        }
        let can_share = |vreg: VReg| live[vreg].is_spilled && live[vreg].kind == Kind::Tracked;
        for (param, arg) in body.edges.iter().flat_map(|edge| body.transfers(edge)) {
            if can_share(param) && can_share(arg) {
                let (root, other) = (self.root(param), self.root(arg));
                self.members[other as usize].parent = root;
                self.members[root as usize].is_connected = true;
            }
        }
    }

    fn root(&mut self, vreg: VReg) -> u32 {
        let mut at = vreg.index();
        while self.members[at].parent as usize != at {
            self.members[at].parent = self.members[self.members[at].parent as usize].parent;
            at = self.members[at].parent as usize;
        }
        at as u32
    }

    /// The tenant for a value: its web's if it fits in there, else a new one.
    fn house(&mut self, vreg: VReg, segments: &[Span]) -> u32 {
        let stay = Span { end: segments[segments.len() - 1].end, ..segments[0] };
        let root = self.root(vreg);
        let overlaps = |segment: &Span| {
            let before = self.taken.range((root, 0)..(root, segment.end)).next_back();
            before.is_some_and(|(_, &end)| end > segment.start)
        };
        let web = &mut self.members[root as usize];
        if web.is_connected && !segments.iter().any(overlaps) {
            self.taken.extend(segments.iter().map(|segment| ((root, segment.start), segment.end)));
            if let Some(tenant) = web.tenant.checked_sub(1) {
                let shared = &mut self.tenants[tenant as usize];
                *shared =
                    Span { start: shared.start.min(stay.start), end: shared.end.max(stay.end) };
                return tenant;
            }
            web.tenant = self.tenants.len() as u32 + 1;
        }
        self.tenants.push(stay);
        self.tenants.len() as u32 - 1
    }
}
