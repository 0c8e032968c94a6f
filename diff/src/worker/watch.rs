//! The state of a worker that outlives a failing compiler: its watchdog, line and scratch folder.
//!
//! It is per thread, since a library's workers are threads of the calling process.

use super::protocol::Message;
use crate::cpu;
use crate::outcome::{Failure, Kind};
use serde::Serialize;
use std::cell::{Cell, OnceCell, RefCell};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

/// The exit status of a worker whose watchdog found it hung.
pub const HUNG: i32 = 86;

const TICK: Duration = Duration::from_millis(20);

/// A pass waits for nothing, so it also hangs once this many times its budget has gone by.
const WAITING_FACTOR: u32 = 5;

/// What a worker shares with its watchdog. The limits are in microseconds, for each guarded task.
#[derive(Default)]
struct Watch {
    /// Counts the starts and ends of guarded tasks, so it is odd during one.
    task: AtomicU64,
    cpu_limit: AtomicU64,
    clock_limit: AtomicU64,
}

thread_local! {
    static WATCH: Arc<Watch> = Arc::default();
    static LINE: OnceCell<UnixStream> = const { OnceCell::new() };
    static SCRATCH: RefCell<Option<PathBuf>> = const { RefCell::new(None) };
    static IS_NARRATING: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

/// Makes this thread a worker that answers on `line`. Another thread calls `on_hang`.
pub fn start(line: UnixStream, on_hang: impl FnOnce() + Send + 'static) {
    LINE.with(|cell| drop(cell.set(line)));
    static HOOK: Once = Once::new();
    HOOK.call_once(catch_messages);
    set_budget(Duration::from_secs(60));
    let (watch, cpu_time) = (WATCH.with(Arc::downgrade), cpu::clock_of_this_thread());
    std::thread::spawn(move || wait_for_a_hang(&watch, cpu_time).map(|()| on_hang()));
}

/// A panic in a worker's guarded task is kept for its finding. Any other is reported as before.
fn catch_messages() {
    let earlier = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let is_worker = LINE.try_with(|line| line.get().is_some()) == Ok(true);
        if !is_worker || WATCH.with(|watch| watch.task.load(Relaxed)).is_multiple_of(2) {
            return earlier(panic);
        }
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let message = panic.payload_as_str().unwrap_or("no message");
        LAST_PANIC.set(Some(format!("panic: at {place} {message}")));
    }));
}

/// It counts CPU time and its own ticks, so a busy machine never looks like a hang. `None` once the
/// worker has ended.
fn wait_for_a_hang(watch: &Weak<Watch>, cpu_time: impl Fn() -> Option<Duration>) -> Option<()> {
    let (mut watched, mut since, mut waited) = (0, Duration::ZERO, Duration::ZERO);
    loop {
        std::thread::sleep(TICK);
        let watch = watch.upgrade()?;
        let (task, now) = (watch.task.load(Relaxed), cpu_time()?);
        let limit = |limit: &AtomicU64| Duration::from_micros(limit.load(Relaxed));
        waited += TICK;
        if task != watched || task.is_multiple_of(2) {
            (watched, since, waited) = (task, now, Duration::ZERO);
        } else if (now - since > limit(&watch.cpu_limit) || waited > limit(&watch.clock_limit))
            && watch.task.load(Relaxed) == task
        {
            return Some(());
        }
    }
}

pub fn set_scratch(folder: &Path) {
    SCRATCH.set(Some(folder.to_owned()));
}

/// The folder for this thread's temporary files: outside a worker, the system's.
pub fn scratch() -> PathBuf {
    SCRATCH.with_borrow(Clone::clone).unwrap_or_else(std::env::temp_dir)
}

/// Some hundred times what compiling that many instructions takes.
pub fn time_to_compile(instructions: usize) -> Duration {
    Duration::from_micros(200) * instructions as u32
}

fn set_limits(cpu_limit: Duration, clock_limit: Duration) {
    let micros = |limit: Duration| u64::try_from(limit.as_micros()).unwrap_or(u64::MAX);
    WATCH.with(|watch| {
        watch.cpu_limit.store(micros(cpu_limit), Relaxed);
        watch.clock_limit.store(micros(clock_limit), Relaxed);
    })
}

/// The CPU time that each guarded task may take from now on.
pub fn set_budget(budget: Duration) {
    set_limits(budget, Duration::MAX);
}

/// The same for tasks that have no reason to sleep.
pub fn set_budget_of_pass(budget: Duration) {
    set_limits(budget, WAITING_FACTOR * budget);
}

/// Runs a part of the compiler called `name`, which may panic, abort or hang. Calls do not nest.
pub fn guarded<T>(name: &str, task: impl FnOnce() -> T) -> Result<T, Failure> {
    narrate(|| Message::Doing(name.to_owned()));
    let count = || WATCH.with(|watch| watch.task.fetch_add(1, Relaxed));
    count();
    let result = panic::catch_unwind(AssertUnwindSafe(task));
    count();
    result.map_err(|_| {
        Failure::of_compiler(Kind::Crash, LAST_PANIC.take().as_deref().unwrap_or("a panic"))
    })
}

pub fn set_narrating(is_narrating: bool) {
    IS_NARRATING.set(is_narrating);
}

pub fn is_narrating() -> bool {
    IS_NARRATING.get()
}

pub fn narrate(message: impl FnOnce() -> Message<()>) {
    if is_narrating() {
        send(&message());
    }
}

/// If the harness is gone, the end of the worker's input ends it.
pub fn send(message: &Message<impl Serialize>) {
    let mut text = serde_json::to_vec(message).expect("messages are plain data");
    text.push(b'\n');
    LINE.with(|line| line.get().map(|mut line| line.write_all(&text)));
}
