//! Finds out whether the time that a pass takes grows in line with the size of its unit.
//!
//! Times are CPU times, so a busy machine adds little. What it does add, and what caches add as a unit
//! outgrows them, is far from what it takes to fail: a long time, a steep rise, and both several times.

use super::inquiry::{Suspect, ask};
use super::messages::{Flaw, Question};
use super::report::Growth;
use super::specimen::{Shape, Source};
use crate::outcome::{Failure, Kind};
use crate::worker::Worker;
use anyhow::Result;

/// Sizes, in parts of a shape; a part has a few instructions.
const TINY: usize = 2;
const SMALLEST: usize = 128;
const LARGEST: usize = 8192;
/// How far it goes on while the time is rising suspiciously.
const LARGEST_IF_SUSPICIOUS: usize = 65536;

/// The power of the size with which the time grows. At 1.66, four times the size takes ten times as long.
const SUSPICIOUS: f64 = 1.4;
const TOO_STEEP: f64 = 1.66;

/// In seconds. A time below `TELLING` proves nothing, and none above `ENOUGH` is worth doubling.
const TELLING: f64 = 0.1;
const ENOUGH: f64 = 1.0;

const CONFIRMATIONS: usize = 3;

#[derive(Clone, Copy)]
struct Timing {
    parts: usize,
    instructions: usize,
    seconds: f64,
}

struct Stopwatch<'a, 'w> {
    worker: &'a mut Worker<'w>,
    shape: Shape,
    /// What the pass takes on next to nothing: a command has to start.
    overhead: f64,
}

/// What ends a measurement early.
enum Halt {
    Flawed(Box<Suspect>),
    Broken(anyhow::Error),
}

pub fn measure(worker: &mut Worker, shape: Shape) -> Result<Result<Growth, Suspect>> {
    match (Stopwatch { worker, shape, overhead: 0.0 }).climb() {
        Ok(growth) => Ok(Ok(growth)),
        Err(Halt::Flawed(suspect)) => Ok(Err(*suspect)),
        Err(Halt::Broken(error)) => Err(error),
    }
}

fn exponent(small: Timing, large: Timing) -> f64 {
    (large.seconds / small.seconds).log(large.parts as f64 / small.parts as f64)
}

impl Stopwatch<'_, '_> {
    fn halt(&self, parts: usize, flaw: Flaw) -> Halt {
        let origin = format!("the shape '{}'", self.shape.name());
        // Whether a smaller unit is slow too cannot be told from its time.
        let is_reducible = !matches!(flaw.failure.kind, Kind::Hang | Kind::Slow);
        let specimen = Source::Large(self.shape, parts).into();
        Halt::Flawed(Box::new(Suspect { is_reducible, ..Suspect::new(specimen, flaw, origin) }))
    }

    fn time(&mut self, parts: usize, tries: u32) -> Result<Timing, Halt> {
        let question = Question::Time(Source::Large(self.shape, parts), tries);
        let answer = ask(self.worker, question).map_err(Halt::Broken)?;
        if let Some(flaw) = answer.flaw {
            return Err(self.halt(parts, flaw));
        }
        let seconds = (answer.cpu_seconds - self.overhead).max(self.overhead / 10.0).max(1e-6);
        Ok(Timing { parts, instructions: answer.instructions, seconds })
    }

    fn climb(&mut self) -> Result<Growth, Halt> {
        self.overhead = self.time(TINY, 2)?.seconds;
        let mut ladder = vec![self.time(SMALLEST / 4, 1)?, self.time(SMALLEST, 1)?];
        loop {
            let mut large = ladder[ladder.len() - 1];
            let small = ladder.iter().rfind(|small| 4 * small.parts <= large.parts);
            let mut small = *small.expect("the first is a quarter of the second");
            let telling = TELLING.max(2.0 * self.overhead);
            let is_too_steep = |small, large: Timing| {
                large.seconds >= telling && exponent(small, large) > TOO_STEEP
            };
            for _ in 0..CONFIRMATIONS {
                if is_too_steep(small, large) {
                    // A burst of noise can only lengthen a time, so each doubt goes to the pass.
                    small.seconds = small.seconds.max(self.time(small.parts, 1)?.seconds);
                    large.seconds = large.seconds.min(self.time(large.parts, 1)?.seconds);
                }
            }
            if is_too_steep(small, large) {
                return Err(self.halt(TINY, too_steep(small, large)));
            }
            let exponent = exponent(small, large);
            let is_suspicious = exponent > SUSPICIOUS && large.seconds > TELLING / 20.0;
            let limit = if is_suspicious { LARGEST_IF_SUSPICIOUS } else { LARGEST };
            if large.parts >= limit || large.seconds >= ENOUGH.max(2.0 * telling) {
                let (instructions, cpu_seconds) = (large.instructions as u64, large.seconds);
                let shape = self.shape.name().to_owned();
                return Ok(Growth { shape, instructions, cpu_seconds, exponent });
            }
            let is_quick = large.seconds < TELLING / 10.0 && 4 * large.parts <= limit;
            ladder.push(self.time(large.parts * if is_quick { 4 } else { 2 }, 1)?);
        }
    }
}

fn too_steep(small: Timing, large: Timing) -> Flaw {
    let line = |timing: Timing| {
        let Timing { parts, instructions, seconds } = timing;
        format!("{parts} parts, {instructions} instructions: {:.1} ms of CPU time", 1e3 * seconds)
    };
    let power = exponent(small, large);
    let details = format!(
        "the time is superlinear in the size, with an exponent of {power:.1}\n{}\n{}",
        line(small),
        line(large)
    );
    Flaw::new("its time grows faster than the unit", Failure::of_compiler(Kind::Slow, details))
}
