//! The harness's handle on a worker process. It starts a new one whenever the last has died.

use super::protocol::{
    Anatomy, Batch, Clue, Failed, Message, Order, Report, Request, Setup, add_counts,
};
use super::watch;
use crate::clock::Clock;
use crate::outcome::{Failure, Kind};
use crate::process;
use crate::settings::Settings;
use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use tempfile::TempDir;

/// The error of a request that was given up because time ran out or the user said to stop.
#[derive(Debug, thiserror::Error)]
#[error("stopped")]
pub struct Stopped;

struct Process {
    child: Child,
    replies: BufReader<ChildStdout>,
    scratch: TempDir,
    has_batch: bool,
}

/// How a worker died, and what it last said that it was doing.
struct Death {
    failure: Failure,
    settings: Settings,
    activity: String,
}

pub struct Worker<'a> {
    setup: &'a Setup,
    clock: &'a Clock,
    process: Option<Process>,
    batch: Batch,
    /// How long a request may go on once the clock has stopped.
    pub grace: Duration,
    /// Only the user can stop its requests.
    pub ignores_time_limit: bool,
}

impl Process {
    fn start(setup: &Setup) -> Result<Process> {
        let scratch = tempfile::Builder::new()
            .prefix("esper-diff-")
            .tempdir()
            .context("cannot make a temporary folder")?;
        let mut command = Command::new(std::env::current_exe()?);
        // In a group of its own, Ctrl-C does not reach it and so cannot look like a crash.
        command.arg("worker").arg(scratch.path()).process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(scratch.path().join("stderr"))?);
        let mut child = command.spawn().context("cannot start a worker")?;
        let replies = BufReader::new(child.stdout.take().expect("it is piped"));
        let mut process = Process { child, replies, scratch, has_batch: false };
        process.send(setup);
        Ok(process)
    }

    /// A worker that has died is noticed by reading.
    fn send(&mut self, message: &impl serde::Serialize) {
        let line = serde_json::to_string(message).expect("messages are plain data") + "\n";
        let _ = self.child.stdin.as_mut().expect("it is piped").write_all(line.as_bytes());
    }

    fn cause_of_death(&mut self) -> Result<Failure> {
        let status = self.child.wait()?;
        let stderr =
            std::fs::read_to_string(self.scratch.path().join("stderr")).unwrap_or_default();
        Ok(match status.code() {
            Some(watch::HUNG) => Failure::of_compiler(Kind::Hang, "the compiler does not finish"),
            _ => Failure::of_compiler(
                Kind::Crash,
                format!("the compiler died: {}\n{stderr}", process::describe(status)),
            ),
        })
    }
}

impl Drop for Process {
    /// Waiting closes the worker's input, on which it ends its children and exits.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

impl<'a> Worker<'a> {
    pub fn new(setup: &'a Setup, clock: &'a Clock) -> Worker<'a> {
        Worker {
            setup,
            clock,
            process: None,
            batch: Batch::Written(Vec::new()),
            grace: Duration::ZERO,
            ignores_time_limit: false,
        }
    }

    fn request<T: DeserializeOwned>(&mut self, request: &Request) -> Result<Result<T, Death>> {
        let is_overdue = || {
            self.clock.overdue().is_some_and(|overdue| overdue >= self.grace)
                && (self.clock.is_interrupted() || !self.ignores_time_limit)
        };
        let mut process = match self.process.take() {
            _ if is_overdue() => bail!(Stopped),
            Some(process) => process,
            None => Process::start(self.setup)?,
        };
        process.send(request);
        let (mut settings, mut activity, mut line) =
            (Settings::default(), String::new(), String::new());
        loop {
            while process.replies.buffer().is_empty()
                && !process::is_readable_within(process.replies.get_ref(), process::TICK)?
            {
                if is_overdue() {
                    bail!(Stopped);
                }
            }
            line.clear();
            process.replies.read_line(&mut line)?;
            if !line.ends_with('\n') {
                return Ok(Err(Death { failure: process.cause_of_death()?, settings, activity }));
            }
            match serde_json::from_str(&line)? {
                Message::Trying(trying) => settings = trying,
                Message::Doing(doing) => activity = doing,
                Message::Broken(message) => bail!(message),
                Message::Done(answer) => {
                    process.has_batch |= matches!(request, Request::Load(_));
                    self.process = Some(process);
                    return Ok(Ok(answer));
                }
            }
        }
    }

    /// For requests that run no compiler, so that death is no finding.
    fn expect<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.request(request)?
            .map_err(|death| anyhow!("a worker died: {}", death.failure.details("")))
    }

    fn reload(&mut self) -> Result<()> {
        if !self.process.as_ref().is_some_and(|process| process.has_batch) {
            self.expect::<Report>(&Request::Load(self.batch.clone()))?;
        }
        Ok(())
    }

    /// Why the lane cannot be trusted, if it cannot.
    pub fn self_test(&mut self, lane: &str) -> Result<Option<String>> {
        match self.expect(&Request::SelfTest(lane.to_owned())) {
            Err(error) if !error.is::<Stopped>() => Ok(Some(format!("{error:#}"))),
            answer => answer,
        }
    }

    /// Makes `batch` the one that later requests are about, and runs it in the VM.
    pub fn load(&mut self, batch: Batch) -> Result<Report> {
        self.batch = batch;
        self.expect(&Request::Load(self.batch.clone()))
    }

    /// Loads `batch` unless it is loaded already.
    pub fn select(&mut self, batch: &Batch) -> Result<()> {
        if self.batch != *batch { self.load(batch.clone()).map(drop) } else { Ok(()) }
    }

    /// Runs the loaded batch in a lane. If that kills the worker, each case runs alone.
    pub fn run(&mut self, order: &Order) -> Result<Report> {
        self.reload()?;
        let mut unexplained_death = None;
        if self.batch.len() > 1 {
            match self.request(&Request::Run(order.clone(), None))? {
                Ok(report) => return Ok(report),
                Err(death) => unexplained_death = Some(death),
            }
        }
        let mut report = Report::default();
        for member in 0..self.batch.len() {
            self.reload()?;
            match self.request::<Report>(&Request::Run(order.clone(), Some(member)))? {
                Ok(alone) => {
                    report.tally.add(&alone.tally);
                    add_counts(&mut report.rules, &alone.rules);
                    report.failures.extend(alone.failures);
                }
                Err(death) => {
                    report.tally.units += 1;
                    report.failures.push(death.of(member));
                    unexplained_death = None;
                }
            }
            if self.clock.is_up() && !report.failures.is_empty() {
                break;
            }
        }
        // The first case stands for a batch that is fatal only as a whole.
        report.failures.extend(unexplained_death.map(|death| death.of(0)));
        Ok(report)
    }

    /// Empty if the compiler does not survive it.
    pub fn dissect(&mut self, lane: &str, settings: &Settings) -> Result<Anatomy> {
        self.reload()?;
        Ok(self.request(&Request::Dissect(lane.to_owned(), settings.clone()))?.unwrap_or_default())
    }
}

impl Death {
    fn of(self, member: usize) -> Failed {
        let clue = match esper::opt::find(&self.activity) {
            Ok(_) => Clue::Pass { pass: self.activity, rule: self.failure.gist() },
            Err(_) => Clue::of_message(&self.failure),
        };
        Failed { member, settings: self.settings, failure: self.failure, clue }
    }
}
