//! Tells a program that waits for a core or a disk from one that hangs.

use rustix::process::Pid;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The unit of the times in `/proc`.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// What `stat` in `/proc` says of a process or a thread.
struct Stat {
    /// It runs, or would if it had a core, or what it asked of a disk.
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
        wants_to_run: matches!(fields[0], "R" | "D"),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_that_sleeps_or_has_stopped_does_not_want_to_run() {
        let folder = tempfile::tempdir().unwrap();
        for (state, wants_to_run) in [("R", true), ("D", true), ("S", false), ("T", false)] {
            let line = format!("9 (a) S (b) {state} 1 7 7 0 -1 0 0 0 0 0 1 2 3 4 20 0 1");
            fs::write(folder.path().join("stat"), line).unwrap();
            let Stat { wants_to_run: found, group, cpu_time } = stat(folder.path()).unwrap();
            assert_eq!((found, group, cpu_time), (wants_to_run, 7, 10 * CLOCK_TICK));
        }
    }
}
