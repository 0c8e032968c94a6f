//! How soon a campaign finds each fault of the catalogue, with each generator.

mod report;
mod statistics;

pub use report::Strength;

use crate::commands::Schedule;
use crate::faults::{Fault, Planted};
use crate::session::Session;
use crate::worker::Worker;
use crate::worker::protocol::{Assay, Assayed, Effect, Series};
use anyhow::Result;
use serde::Serialize;

/// When a hunt gives up.
#[derive(Clone, Copy, Serialize)]
pub struct Limits {
    /// What a campaign with one fault may cost.
    pub cpu_seconds: f64,
    /// Every fault is tried on this many units, found or not.
    pub units: Option<u64>,
}

/// The campaigns of one generator and seed: one for each fault, all on the same units.
#[derive(Serialize)]
pub struct Hunt {
    #[serde(flatten)]
    series: Series,
    units: u64,
    /// What each of the campaigns pays.
    generator_seconds: f64,
    oracle_seconds: f64,
    lane_seconds: f64,
    /// How often a unit failed in a lane with no fault planted. Such a unit detects nothing.
    failed_without_fault: u64,
    faults: Vec<Chase>,
}

/// One fault in one hunt.
#[derive(Default, Serialize)]
struct Chase {
    name: &'static str,
    found: Option<Found>,
    /// The units that it was tried on, that it changed, and that then failed.
    tried: u64,
    fired: u64,
    detected: u64,
    /// How often it left a unit that does not verify, which counts as neither.
    invalid: u64,
    /// What the fault itself has cost.
    #[serde(skip)]
    own_seconds: f64,
}

#[derive(Clone, Copy, Serialize)]
struct Found {
    /// Up to and including the first unit that shows it.
    units: u64,
    cpu_seconds: f64,
    /// Up to the end of that unit's batch, which is when a campaign says so.
    cpu_seconds_with_batch: f64,
}

impl Hunt {
    pub fn run(
        session: &Session,
        worker: &mut Worker,
        series: Series,
        faults: &[&'static Fault],
        limits: Limits,
    ) -> Result<Hunt> {
        let (mut hunt, total) = (Hunt::new(series, faults), limits.units.unwrap_or(u64::MAX));
        let schedule = Schedule::of_series(&series, total, &session.lanes);
        for (batch, indices) in (0..).map_while(|batch| Some((batch, schedule.share(batch)?))) {
            let is_open =
                |&place: &usize| limits.units.is_some() || hunt.faults[place].found.is_none();
            let open: Vec<usize> = (0..faults.len()).filter(is_open).collect();
            // The others go along, to show whether the generator really cannot express them.
            let wanted =
                open.iter().filter(|&&place| faults[place].is_expressible_by(series.generator));
            let wanted = wanted.count();
            if wanted == 0 || hunt.seconds() >= limits.cpu_seconds {
                break;
            }
            let (name, seed, seconds) = (series.generator.name(), series.seed, hunt.seconds());
            session.progress.set_message(format!(
                "{name}, seed {seed}: {wanted} faults after {seconds:.1} CPU s"
            ));
            let lanes =
                session.lanes.iter().filter(|lane| schedule.samples(&lane.name, lane.every, batch));
            let lanes = lanes.map(|lane| lane.name.clone()).collect();
            let faults = Planted::at_their_hosts(open.iter().map(|&place| faults[place]));
            hunt.add(&worker.assay(Assay { series, indices, lanes, faults })?, &open, limits);
        }
        Ok(hunt)
    }

    fn new(series: Series, faults: &[&'static Fault]) -> Hunt {
        Hunt {
            series,
            units: 0,
            generator_seconds: 0.0,
            oracle_seconds: 0.0,
            lane_seconds: 0.0,
            failed_without_fault: 0,
            faults: faults
                .iter()
                .map(|fault| Chase { name: fault.name, ..Chase::default() })
                .collect(),
        }
    }

    fn seconds(&self) -> f64 {
        self.generator_seconds + self.oracle_seconds + self.lane_seconds
    }

    /// Enters a batch on which the faults at the places `open` were tried.
    fn add(&mut self, batch: &Assayed, open: &[usize], limits: Limits) {
        let (count, before) = (batch.making.len(), self.seconds());
        for (&place, effect) in open.iter().zip(&batch.effects) {
            let Effect { fired, detected, invalid, seconds } = effect;
            let chase = &mut self.faults[place];
            // A lane takes a batch as a whole, so its units share the cost evenly.
            let cost = |units: usize| {
                let making: f64 = batch.making[..units].iter().flatten().sum();
                let hangs: f64 = detected.range(..units).map(|(_, wait)| wait).sum();
                let lanes = (batch.lane_seconds + seconds) * units as f64 / count as f64;
                before + chase.own_seconds + making + lanes + hangs
            };
            let found = detected.keys().next().map(|&member| Found {
                units: self.units + member as u64 + 1,
                cpu_seconds: cost(member + 1),
                cpu_seconds_with_batch: cost(count),
            });
            chase.found =
                chase.found.or(found.filter(|found| found.cpu_seconds <= limits.cpu_seconds));
            chase.tried += count as u64;
            chase.fired += fired.len() as u64;
            chase.detected += detected.len() as u64;
            chase.invalid += invalid;
            chase.own_seconds += seconds;
        }
        self.units += count as u64;
        self.generator_seconds += batch.making.iter().map(|[generator, _]| generator).sum::<f64>();
        self.oracle_seconds += batch.making.iter().map(|[_, oracle]| oracle).sum::<f64>();
        self.lane_seconds += batch.lane_seconds;
        self.failed_without_fault += batch.spoilt;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::imported::Generator;

    #[test]
    fn a_fault_pays_for_every_unit_up_to_the_first_that_shows_it() {
        let series = Series { seed: 1, size: 0, always_unwind: false, generator: Generator::Esper };
        let mut hunt = Hunt::new(series, &crate::faults::catalogue().take(2).collect::<Vec<_>>());
        let batch = |first: &[usize], second: &[usize]| Assayed {
            making: vec![[1.0, 2.0]; 4],
            lane_seconds: 16.0,
            spoilt: 0,
            effects: [first, second]
                .map(|members| Effect {
                    detected: members.iter().map(|&member| (member, 0.0)).collect(),
                    seconds: 4.0,
                    ..Effect::default()
                })
                .to_vec(),
        };
        let limits = Limits { cpu_seconds: 50.0, units: None };
        hunt.add(&batch(&[], &[]), &[0, 1], limits);
        hunt.add(&batch(&[1, 3], &[2]), &[0, 1], limits);
        let Found { units, cpu_seconds, cpu_seconds_with_batch } = hunt.faults[0].found.unwrap();
        assert_eq!((units, cpu_seconds, cpu_seconds_with_batch), (6, 48.0, 64.0));
        assert!(hunt.faults[1].found.is_none(), "56 seconds are past the limit");
    }
}
