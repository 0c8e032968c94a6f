//! The checks that keep loads and stores inside their memory, as few as will do.
//!
//! A memory never shrinks, so a check serves every access that it dominates. All traps look alike,
//! so a check can take on that of a later access which is sure to follow. And a memory is far
//! smaller than 4 GiB, so an address near a valid one is either that far from it or invalid:
//! `x + 4` and `x - 4` share the check and the pointer of `x`.

use super::Translator;
use super::bound::upper_bound;
use super::locals::SpanId;
use super::memory::View;
use crate::MAX_PAGES;
use crate::module::PAGE_BITS;
use esper_ir::Type::{I8, I32, I64, Ptr};
use esper_ir::entity::SecondaryMap;
use esper_ir::{BinaryOp, Block, ConvertOp, Function, Op, Value};

/// How far apart two addresses may be to share a check.
const NEAR: u64 = 1 << 20;
const _: () = assert!((MAX_PAGES << PAGE_BITS) + NEAR < 1 << 32);
/// How many earlier checks an access looks at, and how many additions in its address.
const SEARCHED: usize = 4;

/// Proof that the bytes from `anchor + low` up to `anchor + high` are inside a memory.
#[derive(Clone, Copy)]
struct Check {
    memory: u32,
    /// An address, which is some root plus `displacement`, and the same as an `i64`.
    anchor: Value,
    displacement: i32,
    wide: Value,
    low: i64,
    high: i64,
    span: SpanId,
    effects: u32,
    /// The sum that is compared with the length, and the block that it ends.
    end: Value,
    block: Block,
    /// The sum `anchor + low` and its extension, if `end` starts from there and not from `wide`.
    start: Option<(Value, Value)>,
    /// The pointer for the anchor, the base that it was made from, and where.
    pointer: Option<(Value, Value, SpanId)>,
    /// The check before it with the same root.
    earlier: Option<u32>,
}

#[derive(Default)]
pub struct Checks {
    pub view: Option<View>,
    /// Counts what must not be skipped by a trap that belongs after it.
    effects: u32,
    made: Vec<Check>,
    /// For a root, its latest check.
    latest: SecondaryMap<Value, Option<u32>>,
}

impl Checks {
    pub fn start(&mut self) {
        self.view = None;
        self.made.clear();
        self.latest.clear();
    }

    pub fn forget_memory(&mut self) {
        self.view = None;
        self.note_effect();
    }

    pub fn note_effect(&mut self) {
        self.effects = self.effects.wrapping_add(1);
    }
}

impl Translator<'_> {
    /// Makes sure of `extent` bytes from `address`. They start at this pointer plus this distance.
    pub(super) fn checked_pointer(
        &mut self,
        view: View,
        address: Value,
        extent: u64,
    ) -> (Value, i64) {
        let (root, displacement) = split(&self.out.function, address);
        let least_length = self.module.memories[view.memory as usize].initial << PAGE_BITS;
        if let Ok(added) = u64::try_from(displacement)
            && upper_bound(&self.out.function, root) + added + extent <= least_length
        {
            if let Some(root) = self.out.function.constant(root) {
                return (view.base, root as i64 + i64::from(displacement));
            }
            let wide = self.out.convert(ConvertOp::Zext, I64, root);
            return (
                self.out.push(Op::Index(I8.into(), view.base, wide), &[Ptr]),
                displacement.into(),
            );
        }
        let index = self.check(view, address, (root, displacement), extent as i64);
        let check = &mut self.checks.made[index];
        let pointer = match check.pointer {
            Some((pointer, base, span))
                if base == view.base && self.locals.dominates_current(span) =>
            {
                pointer
            }
            _ => {
                let pointer = self.out.push(Op::Index(I8.into(), view.base, check.wide), &[Ptr]);
                check.pointer = Some((pointer, view.base, self.locals.current()));
                pointer
            }
        };
        (pointer, check.distance_to(displacement))
    }

    /// Finds, widens or makes a check, and returns its index.
    fn check(
        &mut self,
        view: View,
        address: Value,
        (root, displacement): (Value, i32),
        extent: i64,
    ) -> usize {
        let (span, effects) = (self.locals.current(), self.checks.effects);
        let Checks { made, latest, .. } = &mut self.checks;
        while let Some(index) = latest[root]
            && !self.locals.dominates_current(made[index as usize].span)
        {
            latest[root] = made[index as usize].earlier;
        }
        let earlier = latest[root];
        let near = std::iter::successors(earlier, |&index| made[index as usize].earlier)
            .take(SEARCHED)
            .map(|index| (index as usize, &made[index as usize]))
            .map(|(index, check)| (index, check, check.distance_to(displacement)))
            .filter(|(_, check, at)| check.memory == view.memory && at.unsigned_abs() < NEAR);
        if let Some((index, ..)) =
            near.clone().find(|&(_, it, at)| it.low <= at && at + extent <= it.high)
        {
            return index;
        }
        let nearest = { near }.next().map(|(index, &check, at)| (index, check, at));
        let (anchor, displacement, wide, low, high, pointer) = match nearest {
            Some((index, check, at)) if (check.span, check.effects) == (span, effects) => {
                self.widen(index, at, at + extent);
                return index;
            }
            Some((_, it, at)) if it.low <= at => {
                (it.anchor, it.displacement, it.wide, it.low, at + extent, it.pointer)
            }
            _ => (
                address,
                displacement,
                self.out.convert(ConvertOp::Zext, I64, address),
                0,
                extent,
                None,
            ),
        };
        let (block, size) = (self.out.block(), self.out.constant(I64, high as u64));
        let end = self.trap_past(view.length, wide, size);
        let (memory, start, made) = (view.memory, None, &mut self.checks.made);
        self.checks.latest[root] = Some(made.len() as u32);
        made.push(Check {
            memory,
            anchor,
            displacement,
            wide,
            low,
            high,
            span,
            effects,
            end,
            block,
            start,
            pointer,
            earlier,
        });
        made.len() - 1
    }

    /// Changes a check that was made already. A start below 0 wraps, and so fails it too.
    fn widen(&mut self, index: usize, low: i64, high: i64) {
        let (check, out) = (&mut self.checks.made[index], &mut self.out);
        if low < check.low {
            check.low = low;
            let lowered = Op::Binary(BinaryOp::Add, check.anchor, out.constant(I32, low as u64));
            let (sum, _) = *check.start.get_or_insert_with(|| {
                let sum = out.function.create(lowered, &[I32]);
                let wide = out.function.create(Op::Convert(ConvertOp::Zext, sum), &[I64]);
                let insts = &mut out.function[check.block].insts;
                let at = insts.iter().rposition(|&inst| inst == check.end).expect("it is there");
                insts.splice(at..at, [sum, wide]);
                (sum, wide)
            });
            out.function[sum] = lowered;
        }
        check.high = check.high.max(high);
        let (start, size) = check
            .start
            .map_or((check.wide, check.high), |(_, wide)| (wide, check.high - check.low));
        out.function[check.end] = Op::Binary(BinaryOp::Add, start, out.constant(I64, size as u64));
    }
}

impl Check {
    fn distance_to(&self, displacement: i32) -> i64 {
        displacement.wrapping_sub(self.displacement).into()
    }
}

/// `address` as a root and the constants that are added to it.
fn split(function: &Function, address: Value) -> (Value, i32) {
    let (mut root, mut displacement) = (address, 0_i32);
    for _ in 0..SEARCHED {
        let Op::Binary(BinaryOp::Add, a, b) = function[root] else { break };
        let Some(bits) = function.constant(b) else { break };
        (root, displacement) = (a, displacement.wrapping_add(bits as i32));
    }
    (root, displacement)
}
