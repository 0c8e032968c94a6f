//! Which units make a batch, which lanes sample it, and which shard runs it.
//!
//! The first two depend on the seed and the batch's number alone, so jobs and shards change nothing.

use super::options::Options;
use super::units::Units;
use crate::findings::Shard;
use crate::hash;
use crate::session::LaneInfo;
use crate::worker::protocol::Series;
use std::ops::Range;

/// Batch 0 goes through every lane, so that even the shortest campaign tries them all.
const FIRST_BATCH: u64 = 8;

/// Units in a batch when they have the usual size. It makes starting a compiler cheap per unit.
const BATCH: u64 = 64;
const USUAL_SIZE: u64 = 500;

/// When no lane samples less often than this, all are quick, and starting an emulator is the cost
/// to spread: batches are then this many times as long.
const QUICK: u64 = 8;
const LONGER: u64 = 4;

pub struct Schedule {
    seed: u64,
    shard: Shard,
    /// Units in a batch, and in the whole campaign.
    length: u64,
    total: u64,
    /// The period of the lane that samples most often, unless all take every batch.
    quickest: Option<u64>,
}

impl Schedule {
    pub fn new(options: &Options, seed: u64, units: &Units, lanes: &[LaneInfo]) -> Schedule {
        let whole = Schedule::whole(seed, units, options.units.unwrap_or(u64::MAX), lanes);
        Schedule {
            shard: options.shard.unwrap_or(Shard::WHOLE),
            quickest: whole.quickest.filter(|_| !options.every_lane && options.from.is_empty()),
            ..whole
        }
    }

    /// That of a campaign of `total` units with no further options.
    pub fn of_series(series: &Series, total: u64, lanes: &[LaneInfo]) -> Schedule {
        Schedule::whole(series.seed, &Units::Generated(*series), total, lanes)
    }

    fn whole(seed: u64, units: &Units, total: u64, lanes: &[LaneInfo]) -> Schedule {
        let are_quick = lanes.iter().all(|lane| lane.every <= QUICK);
        let usual = if are_quick { LONGER * BATCH } else { BATCH };
        Schedule {
            seed,
            shard: Shard::WHOLE,
            length: (usual * USUAL_SIZE / USUAL_SIZE.max(units.size())).max(1),
            total: units.count().min(total),
            quickest: lanes.iter().map(|lane| lane.every).min(),
        }
    }

    fn start_of(&self, batch: u64) -> u64 {
        batch.checked_sub(1).map_or(0, |full| FIRST_BATCH.min(self.length) + full * self.length)
    }

    /// This shard's units of a batch, which may be none. `None` after the last batch.
    ///
    /// Of each N batches in a row, a shard gets one. The deal starts at a random shard each time:
    /// in strict turns, a lane whose period shares a factor with N would never reach some shards.
    /// The first batch, and those too few to go round, are cut into N parts.
    pub fn share(&self, batch: u64) -> Option<Range<u64>> {
        let whole = self.start_of(batch)..self.start_of(batch + 1).min(self.total);
        if whole.is_empty() {
            return None;
        }
        let count = u64::from(self.shard.count);
        let round = batch.div_ceil(count);
        let turn = |number: u64| {
            let first = hash::stable(&[&self.seed.to_le_bytes(), &number.to_le_bytes()]) % count;
            (first + u64::from(self.shard.index)) % count
        };
        if batch > 0 && self.start_of(round * count + 1) <= self.total {
            return Some(if turn(round) == batch % count { whole } else { 0..0 });
        }
        let cut = |part: u64| whole.start + (whole.end - whole.start) * part / count;
        Some(cut(turn(batch))..cut(turn(batch) + 1))
    }

    /// Whether a lane that takes one batch in `every` takes this one.
    pub fn samples(&self, lane: &str, every: u64, batch: u64) -> bool {
        let every = self.quickest.map_or(1, |quickest| every.div_ceil(quickest));
        // Each lane has its own phase, so that the slow ones do not all come at once.
        let phase = hash::stable(&[&self.seed.to_le_bytes(), lane.as_bytes()]);
        batch == 0 || batch % every == phase % every
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shards(count: u32, total: u64) -> impl Iterator<Item = Schedule> {
        let shards = (1..=count).map(move |index| Shard { index, count });
        shards.map(move |shard| Schedule { seed: 7, shard, length: 64, total, quickest: Some(1) })
    }

    #[test]
    fn shards_share_out_each_unit_once_and_evenly() {
        for count in [1, 2, 3, 4, 7, 16, 100] {
            for total in [0, 1, 8, 9, 72, 264, 265, 1000, 20_000] {
                let units = |shard: Schedule| -> Vec<u64> {
                    (0..).map_while(|batch| shard.share(batch)).flatten().collect()
                };
                let parts: Vec<_> = shards(count, total).map(units).collect();
                let fair = (total / u64::from(count)) as usize;
                assert!(parts.iter().all(|part| part.len().abs_diff(fair) < 32));
                let mut all = parts.concat();
                all.sort();
                assert!(all.into_iter().eq(0..total), "{total} units in {count} shards");
            }
        }
    }

    #[test]
    fn every_shard_meets_every_lane() {
        for shard in [2, 4, 6, 8, 16].into_iter().flat_map(|count| shards(count, u64::MAX)) {
            let has = |batch| shard.share(batch).is_some_and(|units| !units.is_empty());
            assert!(has(0) || shard.shard.count > 8);
            for every in [4, 6, 16, 64] {
                let sampled = (1..=every * 100 * u64::from(shard.shard.count))
                    .filter(|&batch| shard.samples("c", every, batch) && has(batch));
                assert!((60..140).contains(&sampled.count()), "{}, {every}", shard.shard);
            }
        }
    }
}
