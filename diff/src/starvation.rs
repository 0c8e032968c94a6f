//! Tells a program that waits for a core from one that hangs.

use rustix::process::Pid;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The unit of the times in `/proc`.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// What `stat` in `/proc` says of a process or a thread.
struct Stat {
    wants_to_run: bool,
    group: i32,
    /// With that of the children which it has waited for.
    cpu_time: Duration,
}

fn stat(folder: &Path) -> Option<Stat> {
    let bytes = fs::read(folder.join("stat")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    // The fields from the third on follow the program's name, which can hold anything.
    let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
    let ticks = fields.get(11..15)?.iter().map(|field| field.parse::<u32>().ok());
    Some(Stat {
        wants_to_run: fields[0] == "R",
        group: fields[2].parse().ok()?,
        cpu_time: CLOCK_TICK * ticks.sum::<Option<u32>>()?,
    })
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Whether a thread of the process group wants to run, and all have had less CPU time than `due`.
pub fn is_starved(group: Pid, due: Duration) -> bool {
    let (mut wants_to_run, mut cpu_time) = (false, Duration::ZERO);
    for process in entries(Path::new("/proc")) {
        if let Some(whole) = stat(&process).filter(|stat| stat.group == group.as_raw_pid()) {
            let mut threads = entries(&process.join("task")).filter_map(|thread| stat(&thread));
            wants_to_run |= threads.any(|thread| thread.wants_to_run);
            cpu_time += whole.cpu_time;
        }
    }
    wants_to_run && cpu_time < due
}
