//! When to stop: at the end of `--time`, or when the user says so.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// How long a batch that is under way may go on after `--time`.
const LAST_BATCH: Duration = Duration::from_secs(3);

pub struct Clock {
    start: Instant,
    limit: OnceLock<Duration>,
    expired_at: OnceLock<Duration>,
    is_interrupted: Arc<AtomicBool>,
    interrupted_at: OnceLock<Instant>,
}

impl Clock {
    pub fn start() -> Clock {
        Clock {
            start: Instant::now(),
            limit: OnceLock::new(),
            expired_at: OnceLock::new(),
            is_interrupted: Arc::default(),
            interrupted_at: OnceLock::new(),
        }
    }

    /// From now on Ctrl-C stops the clock, and a second one ends the process.
    pub fn heed_signals(self) -> std::io::Result<Clock> {
        signal_hook::flag::register_conditional_shutdown(SIGINT, 130, self.is_interrupted.clone())?;
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, self.is_interrupted.clone())?;
        }
        Ok(self)
    }

    /// Sets the time limit, which counts from the start.
    pub fn limit(&self, limit: Duration) {
        self.limit.get_or_init(|| limit);
    }

    /// Ends the time now, as if the limit had been reached.
    pub fn expire(&self) {
        self.expired_at.get_or_init(|| self.elapsed());
    }

    fn end(&self) -> Option<Duration> {
        self.limit.get().into_iter().chain(self.expired_at.get()).min().copied()
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn interrupt(&self) {
        self.is_interrupted.store(true, Relaxed);
    }

    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Relaxed)
    }

    /// Whether it is too late to start anything new.
    pub fn is_up(&self) -> bool {
        self.is_interrupted() || self.end().is_some_and(|end| self.elapsed() >= end)
    }

    /// For how long work under way should have been given up.
    pub fn overdue(&self) -> Option<Duration> {
        let interrupted =
            self.is_interrupted().then(|| self.interrupted_at.get_or_init(Instant::now).elapsed());
        interrupted.max(
            self.end().and_then(|end| self.elapsed().checked_sub(end.saturating_add(LAST_BATCH))),
        )
    }
}
