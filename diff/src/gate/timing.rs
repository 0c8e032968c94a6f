//! Whether the candidate compiles more slowly, on a machine that may be busy with other things.
//!
//! A sample is one program on both sides, at nearly the same moment. Noise then falls on both alike,
//! and widens the interval around the mean of the logarithms of the ratios without moving it.

use super::Pair;
use serde::Serialize;

/// With fewer, the spread itself is not known well enough.
pub const FEWEST_SAMPLES: usize = 24;
const MOST_SAMPLES: usize = 1000;

/// An interval reaches this many standard errors each way. It is wide because it is looked at after
/// every round, and a false alarm must be very rare.
const STANDARD_ERRORS: f64 = 4.0;

/// Seconds.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub cpu: Pair<f64>,
    pub wall: Pair<f64>,
}

/// The geometric mean of the candidate's time over the base's, as a change in percent.
#[derive(Clone, Copy, Serialize)]
pub struct Change {
    pub percent: f64,
    pub least: f64,
    pub most: f64,
}

#[derive(Clone, Serialize)]
pub struct Timing {
    pub samples: usize,
    pub tolerance: f64,
    pub cpu: Change,
    /// It shows a compiler that has taken to waiting, but counts only beyond all doubt.
    pub wall: Change,
    pub is_too_slow: bool,
    /// More samples could change the verdict, and are worth taking.
    #[serde(skip)]
    pub is_in_doubt: bool,
}

impl Change {
    fn of(times: impl Iterator<Item = Pair<f64>>) -> Change {
        let logs: Vec<f64> = times.map(|[base, candidate]| (candidate / base).ln()).collect();
        let count = logs.len() as f64;
        let mean = logs.iter().sum::<f64>() / count;
        let variance =
            logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
        let margin = STANDARD_ERRORS * (variance / count).sqrt();
        let [percent, least, most] =
            [mean, mean - margin, mean + margin].map(|log| 100.0 * log.exp_m1());
        Change { percent, least, most }
    }
}

impl Timing {
    /// `tolerance` is in percent.
    pub fn of(samples: &[Sample], tolerance: f64) -> Option<Timing> {
        if samples.is_empty() {
            return None;
        }
        let cpu = Change::of(samples.iter().map(|sample| sample.cpu));
        let wall = Change::of(samples.iter().map(|sample| sample.wall));
        let is_surely_slow = cpu.least > tolerance || wall.least > tolerance;
        let seems_to_wait = wall.percent > tolerance && wall.percent + wall.least > 0.0;
        let is_clear = is_surely_slow || cpu.most <= tolerance && !seems_to_wait;
        let has_enough = samples.len() >= FEWEST_SAMPLES;
        Some(Timing {
            samples: samples.len(),
            tolerance,
            cpu,
            wall,
            is_too_slow: has_enough
                && (is_surely_slow || cpu.percent > tolerance && cpu.least > 0.0),
            is_in_doubt: !has_enough || !is_clear && samples.len() < MOST_SAMPLES,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes samples as the gate does, on a machine that adds up to `noise` to each CPU time and now
    /// and then stalls. The candidate takes `cpu` times the CPU time, and `wall` times as long.
    fn measure(seed: u64, noise: f64, cpu: f64, wall: f64) -> Timing {
        let (mut rng, mut samples) = (fastrand::Rng::with_seed(seed), Vec::new());
        loop {
            for _ in 0..FEWEST_SAMPLES {
                let size = 1.0 + 100.0 * rng.f64();
                let mut stalled = |time: f64| {
                    size * time * if rng.u8(..4) == 0 { 1.0 + 4.0 * noise } else { 1.0 }
                };
                let wall = [stalled(1.0), stalled(wall)];
                let cpu = [1.0, cpu].map(|time| size * time * (1.0 + noise * rng.f64()));
                samples.push(Sample { cpu, wall });
            }
            let timing = Timing::of(&samples, 5.0).unwrap();
            if !timing.is_in_doubt {
                return timing;
            }
        }
    }

    #[test]
    fn noise_is_no_slowdown_and_hides_none() {
        for (seed, noise) in (0..100).flat_map(|seed| [(seed, 0.05), (seed, 1.0)]) {
            assert!(!measure(seed, noise, 1.0, 1.0).is_too_slow);
            assert!(!measure(seed, noise, 0.5, 0.5).is_too_slow);
            assert!(measure(seed, noise, 1.2, 1.2).is_too_slow);
        }
    }

    #[test]
    fn a_compiler_that_waits_is_slow_too() {
        assert!((0..100).all(|seed| measure(seed, 0.05, 1.0, 1.2).is_too_slow));
    }

    #[test]
    fn more_samples_are_taken_only_in_doubt() {
        assert_eq!(measure(1, 0.01, 1.0, 1.0).samples, FEWEST_SAMPLES);
        let noisy: usize = (0..20).map(|seed| measure(seed, 1.0, 1.0, 1.0).samples).sum();
        assert!(noisy / 20 > 5 * FEWEST_SAMPLES, "{noisy}");
        let one = Timing::of(&[Sample { cpu: [1.0, 2.0], wall: [1.0, 2.0] }], 5.0).unwrap();
        assert!(one.is_in_doubt && !one.is_too_slow && (one.cpu.percent - 100.0).abs() < 1e-9);
    }
}
