//! The state of a worker process that outlives a failing compiler: its watchdog and scratch folder.

use super::protocol::Message;
use crate::outcome::{Failure, Kind};
use crate::process;
use serde::Serialize;
use std::cell::RefCell;
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The exit status of a worker whose watchdog found it hung.
pub const HUNG: i32 = 86;

thread_local! {
    static SCRATCH: RefCell<Option<PathBuf>> = const { RefCell::new(None) };
}
static IS_NARRATING: AtomicBool = AtomicBool::new(false);
static LAST_PANIC: Mutex<String> = Mutex::new(String::new());
/// The CPU time, in microseconds, that each guarded task may take from now on.
static BUDGET: AtomicU64 = AtomicU64::new(u64::MAX);
/// Counts the starts and ends of guarded tasks, so it is odd during one.
static TASK: AtomicU64 = AtomicU64::new(0);

pub fn start() {
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let message =
            format!("panic: at {place} {}", panic.payload_as_str().unwrap_or("no message"));
        if TASK.load(Relaxed).is_multiple_of(2) {
            eprintln!("{message}");
        }
        *LAST_PANIC.lock().expect("no holder panics") = message;
    }));
    std::thread::spawn(watchdog);
}

/// It counts CPU time, so a busy machine never looks like a hang.
fn watchdog() {
    let (mut watched, mut since) = (0, Duration::ZERO);
    loop {
        std::thread::sleep(Duration::from_millis(20));
        let (task, now) = (TASK.load(Relaxed), process::own_cpu_time());
        if task != watched || task.is_multiple_of(2) {
            (watched, since) = (task, now);
        } else if now - since > Duration::from_micros(BUDGET.load(Relaxed)) {
            process::exit(HUNG, || {});
        }
    }
}

pub fn set_scratch(folder: &Path) {
    SCRATCH.set(Some(folder.to_owned()));
}

/// A folder for the temporary files of the lanes that this thread runs.
pub fn scratch() -> PathBuf {
    SCRATCH.with_borrow(Clone::clone).expect("whoever runs lanes sets it first")
}

pub fn set_budget(budget: Duration) {
    BUDGET.store(budget.as_micros() as u64, Relaxed);
}

/// Runs a part of the compiler called `name`, which may panic, abort or hang. Calls do not nest.
pub fn guarded<T>(name: &str, task: impl FnOnce() -> T) -> Result<T, Failure> {
    narrate(|| Message::Doing(name.to_owned()));
    TASK.fetch_add(1, Relaxed);
    let result = panic::catch_unwind(AssertUnwindSafe(task));
    TASK.fetch_add(1, Relaxed);
    result.map_err(|_| {
        Failure::of_compiler(Kind::Crash, LAST_PANIC.lock().expect("no holder panics"))
    })
}

pub fn set_narrating(is_narrating: bool) {
    IS_NARRATING.store(is_narrating, Relaxed);
}

pub fn is_narrating() -> bool {
    IS_NARRATING.load(Relaxed)
}

pub fn narrate(message: impl FnOnce() -> Message<()>) {
    if is_narrating() {
        send(&message());
    }
}

/// If the harness is gone, the end of the worker's input ends it.
pub fn send(message: &Message<impl Serialize>) {
    let mut line = serde_json::to_vec(message).expect("messages are plain data");
    line.push(b'\n');
    let _ = std::io::stdout().write_all(&line);
}
