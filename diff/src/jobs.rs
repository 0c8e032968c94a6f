//! The threads among which a command shares its work.

use anyhow::Result;
use std::num::NonZeroUsize;

/// `--jobs`, or else one per core.
pub fn count(given: Option<NonZeroUsize>) -> usize {
    given.or(std::thread::available_parallelism().ok()).map_or(1, usize::from)
}

/// Runs `job` on `count` threads, and waits for them all even if one fails.
pub fn run<T: Send>(count: usize, job: impl Fn() -> Result<T> + Sync) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(&job)).collect();
        threads.into_iter().map(|thread| thread.join().expect("jobs do not panic")).collect()
    })
}
