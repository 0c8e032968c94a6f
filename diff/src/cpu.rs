//! CPU time, which a busy machine does not lengthen.

use rustix::time::{ClockId, clock_gettime};
use std::time::Duration;

fn read(clock: ClockId) -> Duration {
    Duration::try_from(clock_gettime(clock)).unwrap_or_default()
}

/// The CPU time of the calling thread.
pub fn thread_cpu_time() -> Duration {
    read(ClockId::ThreadCPUTime)
}

/// The CPU time of this process and of the children that it has waited for.
pub fn cpu_time() -> Duration {
    // SAFETY: `rusage` is plain integers, so zero is a valid one, and `getrusage` only writes to it.
    let children = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let duration =
        |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    read(ClockId::ProcessCPUTime) + duration(children.ru_utime) + duration(children.ru_stime)
}

/// Lets another thread read the CPU time of the calling one, for as long as that lives.
pub fn clock_of_this_thread() -> impl Fn() -> Option<Duration> + Send {
    let mut clock = 0;
    // SAFETY: the calling thread is alive, and the call only writes to `clock`.
    let has_clock = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } == 0;
    move || {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call only writes to `now`, and fails for a clock that is gone.
        let is_read = has_clock && unsafe { libc::clock_gettime(clock, &mut now) } == 0;
        is_read.then(|| Duration::new(now.tv_sec as u64, now.tv_nsec as u32))
    }
}
