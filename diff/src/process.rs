//! Runs outside programs, so that none can hang or flood the harness, or outlive it.

use crate::starvation::is_starved;
use crate::worker::{protocol::Message, watch};
use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;
use wait4::{ResUse, Wait4};

/// The most that one process may print before it is stopped.
pub const OUTPUT_LIMIT: u64 = 128 << 20;

/// The stack of a worker and of compiled programs: ample for any run within the VM's limits.
pub const STACK_SIZE: u64 = 256 << 20;

/// How often a wait looks up to check its limits.
pub const TICK: Duration = Duration::from_millis(50);

/// One look at a group can miss the moment at which one of its processes hands over to another.
const IDLE_TICKS: u32 = 10;

/// The process group that [`run`] is waiting for.
static RUNNING: Mutex<Option<Pid>> = Mutex::new(None);

pub struct Finished {
    /// `None` if it was stopped for taking too long or printing too much.
    pub status: Option<ExitStatus>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Its own, and that of the children which it waited for.
    pub cpu_time: Duration,
}

impl Finished {
    pub fn signal(&self) -> Option<i32> {
        self.status?.signal()
    }

    pub fn code(&self) -> Option<i32> {
        self.status?.code()
    }

    /// How it ended, and the start of its standard error.
    pub fn describe(&self) -> String {
        let how = match self.status {
            Some(status) => describe(status),
            None if (self.stdout.len() + self.stderr.len()) as u64 >= OUTPUT_LIMIT => {
                format!("stopped for printing more than {} MiB", OUTPUT_LIMIT >> 20)
            }
            None => "stopped at its time limit".into(),
        };
        let stderr = String::from_utf8_lossy(&self.stderr[..self.stderr.len().min(16_000)]);
        format!("{how}\n{stderr}").trim_end().to_owned()
    }
}

pub fn describe(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("killed by {}", signal_name(signal)),
        None => status.to_string(),
    }
}

pub fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), str::to_owned)
}

/// A command from its words, which are never given to a shell.
pub fn command(words: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// Runs `command` to its end, with no input, in a process group of its own.
pub fn run(command: &mut Command, timeout: Duration) -> Result<Finished> {
    run_until(command, timeout, || false)
}

/// [`run`], with `input` on its standard input.
pub fn filter(command: &mut Command, input: &[u8], timeout: Duration) -> Result<Finished> {
    let file = file_in_memory()?;
    file.write_all_at(input, 0)?;
    run_to_end(command.stdin(file), timeout, || false)
}

/// [`run`], for a caller that may change its mind.
pub fn run_until(
    command: &mut Command,
    timeout: Duration,
    should_stop: impl Fn() -> bool,
) -> Result<Finished> {
    run_to_end(command.stdin(Stdio::null()), timeout, should_stop)
}

/// Unlike a pipe, it needs nobody at the other end to wake for each write.
fn file_in_memory() -> Result<File> {
    Ok(memfd_create("esper-diff", MemfdFlags::CLOEXEC)?.into())
}

/// Linux will not run a new program while the child of another thread still holds it open for writing.
fn spawn(command: &mut Command) -> std::io::Result<Child> {
    for _ in 0..100 {
        match command.spawn() {
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => std::thread::sleep(TICK),
            spawned => return spawned,
        }
    }
    command.spawn()
}

fn run_to_end(
    command: &mut Command,
    timeout: Duration,
    should_stop: impl Fn() -> bool,
) -> Result<Finished> {
    let (stdout, stderr) = (file_in_memory()?, file_in_memory()?);
    command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);

    let mut running = RUNNING.lock().expect("no holder panics");
    let spawned = spawn(command.process_group(0));
    let child = spawned.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let group = *running.insert(Pid::from_child(&child));
    drop(running);

    let has_ended = wait(group, timeout, || {
        Ok(stdout.metadata()?.len() + stderr.metadata()?.len() > OUTPUT_LIMIT || should_stop())
    });
    // This also ends whatever the program started and left behind.
    let _ = kill_process_group(group, Signal::KILL);
    *RUNNING.lock().expect("no holder panics") = None;
    let ResUse { status, rusage } = child.wait4()?;
    Ok(Finished {
        cpu_time: rusage.utime + rusage.stime,
        status: has_ended?.then_some(status),
        stdout: contents(&stdout)?,
        stderr: contents(&stderr)?,
    })
}

/// Whether the leader of `group` ends by itself. Ticks are counted, not the clock, so that a
/// suspended machine does not look like a hang; on a busy one the group gets `timeout` of CPU time.
fn wait(group: Pid, timeout: Duration, should_stop: impl Fn() -> Result<bool>) -> Result<bool> {
    let exit = pidfd_open(group, PidfdFlags::empty())?;
    if is_readable_within(&exit, TICK)? {
        return Ok(true);
    }
    watch::send(&Message::<()>::WaitingFor(Some(group.as_raw_pid())));
    let (mut waited, mut idle_ticks) = (TICK, 0);
    let has_ended = loop {
        if waited > timeout {
            idle_ticks = if is_starved(group, timeout) { 0 } else { idle_ticks + 1 };
        }
        if idle_ticks == IDLE_TICKS || should_stop()? {
            break false;
        }
        if is_readable_within(&exit, TICK)? {
            break true;
        }
        waited += TICK;
    };
    watch::send(&Message::<()>::WaitingFor(None));
    Ok(has_ended)
}

/// Gives the programs that this process starts an ample stack, and no core dump when they trap.
pub fn make_room_for_programs() -> Result<()> {
    for (resource, limit) in [(Resource::Stack, STACK_SIZE), (Resource::Core, 0)] {
        let maximum = getrlimit(resource).maximum;
        let current = Some(limit.min(maximum.unwrap_or(limit)));
        setrlimit(resource, Rlimit { current, maximum })?;
    }
    Ok(())
}

fn contents(file: &File) -> Result<Vec<u8>> {
    let mut bytes = vec![0; file.metadata()?.len().min(OUTPUT_LIMIT) as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(bytes)
}

pub fn is_readable_within(file: &impl AsFd, time: Duration) -> Result<bool> {
    match poll(&mut [PollFd::new(file, PollFlags::IN)], Some(&Timespec::try_from(time)?)) {
        Err(rustix::io::Errno::INTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}

/// Kills the program that [`run`] is waiting for, cleans up, and exits before another can start.
pub fn exit(status: i32, clean_up: impl FnOnce()) -> ! {
    let running = RUNNING.lock().expect("no holder panics");
    if let Some(group) = *running {
        let _ = kill_process_group(group, Signal::KILL);
        let _ = rustix::process::waitpid(Some(group), rustix::process::WaitOptions::empty());
    }
    clean_up();
    std::process::exit(status)
}
