//! The harness's handle on a worker. It starts a new one whenever the last has died.

use super::host::Host;
use super::protocol::{
    Anatomy, Assay, Assayed, Batch, Clue, Failed, Message, Order, Report, Request, Setup,
    add_counts,
};
use crate::clock::Clock;
use crate::lanes::table::REFERENCE;
use crate::outcome::{Failure, Kind};
use crate::settings::Settings;
use crate::validate::messages::{Answer, Question};
use anyhow::{Result, anyhow, bail};
use rustix::process::Pid;
use serde::de::DeserializeOwned;
use std::time::Duration;

/// The error of a request that was given up because time ran out or the user said to stop.
#[derive(Debug, thiserror::Error)]
#[error("stopped")]
pub struct Stopped;

/// How a worker died, and what it last said that it was doing.
pub struct Death {
    pub failure: Failure,
    settings: Settings,
    pub activity: String,
}

pub struct Worker<'a> {
    setup: &'a Setup,
    clock: &'a Clock,
    host: Option<Host>,
    batch: Batch,
    /// How long a request may go on once the clock has stopped.
    pub grace: Duration,
    /// Only the user can stop its requests.
    pub ignores_time_limit: bool,
}

impl<'a> Worker<'a> {
    pub fn new(setup: &'a Setup, clock: &'a Clock) -> Worker<'a> {
        Worker {
            setup,
            clock,
            host: None,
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
        let mut host = match self.host.take() {
            _ if is_overdue() => bail!(Stopped),
            Some(host) => host,
            None => Host::start(self.setup)?,
        };
        host.send(request);
        let (mut settings, mut activity) = (Settings::default(), String::new());
        loop {
            while !host.has_spoken()? {
                if is_overdue() {
                    bail!(Stopped);
                }
            }
            let Some(line) = host.read() else {
                return Ok(Err(Death { failure: host.cause_of_death()?, settings, activity }));
            };
            match serde_json::from_str(&line)? {
                Message::Trying(trying) => settings = trying,
                Message::Doing(doing) => activity = doing,
                Message::WaitingFor(group) => host.program = group.and_then(Pid::from_raw),
                Message::Broken(message) => bail!(message),
                Message::Done(answer) => {
                    host.has_batch |= matches!(request, Request::Load(_));
                    self.host = Some(host);
                    return Ok(Ok(answer));
                }
            }
        }
    }

    /// For requests that run no compiler, so that death is no finding. A worker may have been killed
    /// from outside, so a second one is tried.
    fn expect<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        if let Ok(answer) = self.request(request)? {
            return Ok(answer);
        }
        self.request(request)?
            .map_err(|death| anyhow!("a worker died: {}", death.failure.details("")))
    }

    fn reload(&mut self) -> Result<()> {
        if !self.host.as_ref().is_some_and(|host| host.has_batch) {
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

    /// A full disk or a broken tool fails on any unit, and is an error, not a finding.
    pub fn rule_out_breakdown(&mut self, lane: &str, failure: &Failure) -> Result<()> {
        if lane != REFERENCE
            && failure.kind != Kind::Mismatch
            && let Some(why) = self.self_test(lane)?
        {
            bail!("lane {lane} has stopped working: {why}");
        }
        Ok(())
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

    /// A question about the pass that is being validated.
    pub fn ask(&mut self, question: Question) -> Result<Result<Answer, Death>> {
        self.request(&Request::Ask(question))
    }

    pub fn assay(&mut self, assay: Assay) -> Result<Assayed> {
        self.expect(&Request::Assay(assay))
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
