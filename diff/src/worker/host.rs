//! Where a worker runs: in a process, or for a pass that only this process has, in a thread.

use super::protocol::{self, Setup};
use super::{server, watch};
use crate::outcome::{Failure, Kind};
use crate::{process, scratch};
use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use std::fs::File;
use std::io::{BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

pub struct Host {
    /// `None` for a thread, which ends when the line closes, unless it hangs.
    child: Option<Child>,
    line: BufReader<UnixStream>,
    scratch: TempDir,
    pub has_batch: bool,
    /// The process group that the worker last said it was waiting for.
    pub program: Option<Pid>,
}

impl Host {
    pub fn start(setup: &Setup) -> Result<Host> {
        let scratch = scratch::folder()?;
        let (ours, theirs) = UnixStream::pair()?;
        let mut host = Host {
            child: None,
            line: BufReader::new(ours),
            scratch,
            has_batch: false,
            program: None,
        };
        if setup.is_in_process() {
            server::spawn_thread(setup.clone(), theirs, host.scratch.path().to_owned())?;
        } else {
            host.child = Some(spawn_process(theirs, host.scratch.path())?);
            host.send(setup);
        }
        Ok(host)
    }

    /// A worker that has died is noticed by reading.
    pub fn send(&mut self, message: &impl serde::Serialize) {
        let text = serde_json::to_string(message).expect("messages are plain data") + "\n";
        let _ = self.line.get_mut().write_all(text.as_bytes());
    }

    /// Whether there is something to read, after waiting a moment for it.
    pub fn has_spoken(&self) -> Result<bool> {
        Ok(!self.line.buffer().is_empty()
            || process::is_readable_within(self.line.get_ref(), process::TICK)?)
    }

    /// `None` if the worker has died.
    pub fn read(&mut self) -> Option<String> {
        protocol::read_line(&mut self.line)
    }

    pub fn cause_of_death(&mut self) -> Result<Failure> {
        if let Some(orphan) = self.program.take() {
            let _ = kill_process_group(orphan, Signal::KILL);
        }
        let status = self.child.as_mut().map(Child::wait).transpose()?;
        let Some(status) = status.filter(|status| status.code() != Some(watch::HUNG)) else {
            return Ok(Failure::of_compiler(Kind::Hang, "the compiler does not finish"));
        };
        let stderr =
            std::fs::read_to_string(self.scratch.path().join("stderr")).unwrap_or_default();
        let message = format!("the compiler died: {}\n{stderr}", process::describe(status));
        Ok(Failure::of_compiler(Kind::Crash, message))
    }
}

/// The line is its standard input, so a pass that prints cannot get in the way.
fn spawn_process(line: UnixStream, scratch: &Path) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    // In a group of its own, Ctrl-C does not reach it and so cannot look like a crash.
    command.arg("worker").arg(scratch).process_group(0);
    command.stdin(OwnedFd::from(line)).stdout(Stdio::null());
    command.stderr(File::create(scratch.join("stderr"))?).spawn().context("cannot start a worker")
}

impl Drop for Host {
    /// When its line closes, a worker ends its children and exits.
    fn drop(&mut self) {
        let _ = self.line.get_ref().shutdown(Shutdown::Both);
        let _ = self.child.as_mut().map(Child::wait);
    }
}
