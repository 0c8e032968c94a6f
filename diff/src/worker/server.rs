//! The main loop of a worker.

use super::protocol::{self, Batch, Choice, Message, Order, Patience, Report, Request, Setup};
use super::trial::{Loaded, Runner, Trial};
use super::varied::Variants;
use super::{assay, explain, watch};
use crate::case::Case;
use crate::compiled::wine;
use crate::cpu;
use crate::lanes::{Lane, table};
use crate::oracle::Operations;
use crate::outcome::Kind;
use crate::settings::Settings;
use crate::validate::judge::Judge;
use crate::{hash, process, scratch};
use anyhow::{Context, Result, anyhow};
use esper::ir::Unit;
use serde::Serialize;
use std::io::{BufRead, BufReader};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc;

/// Units in a row that share the choices which a batch must have in common.
const ERA: u64 = 1024;

/// Answers requests until the harness closes standard input, or dies.
pub fn serve(scratch: PathBuf) -> Result<()> {
    process::make_room_for_programs()?;
    let line = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    watch::start(line, || process::exit(watch::HUNG, wine::end_servers));
    watch::set_scratch(&scratch);
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        whole_lines(std::io::stdin().lock()).for_each(|line| drop(sender.send(line)));
        process::exit(0, || {
            wine::end_servers();
            scratch::remove(&scratch);
        });
    });
    answer(serde_json::from_str(&lines.recv()?)?, lines.into_iter())
}

/// The same in a thread of this process. If it hangs, its line is closed and it is left to itself.
pub fn spawn_thread(setup: Setup, line: UnixStream, scratch: PathBuf) -> Result<()> {
    let (requests, alarm) = (BufReader::new(line.try_clone()?), line.try_clone()?);
    let serve = move || {
        watch::start(line, move || drop(alarm.shutdown(Shutdown::Both)));
        watch::set_scratch(&scratch);
        let serve = AssertUnwindSafe(|| answer(setup, whole_lines(requests)));
        reply(catch_unwind(serve).unwrap_or_else(|_| Err(anyhow!("a worker panicked"))));
    };
    let thread = std::thread::Builder::new().name("esper-diff worker".into());
    thread
        .stack_size(process::STACK_SIZE as usize)
        .spawn(serve)
        .context("cannot start a worker")?;
    Ok(())
}

fn whole_lines(mut input: impl BufRead) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || protocol::read_line(&mut input))
}

fn answer(setup: Setup, lines: impl Iterator<Item = String>) -> Result<()> {
    let mut server = Server::new(setup)?;
    for line in lines {
        match serde_json::from_str(&line)? {
            Request::SelfTest(lane) => reply(server.self_test(&lane)),
            Request::Load(batch) => reply(timed(|| server.load(batch))),
            Request::Run(order, only) => reply(timed(|| server.run(&order, only))),
            Request::Ask(question) => reply(server.judge().answer(&question)),
            Request::Assay(order) => reply(assay::assay(&order, &server.lanes)),
            Request::Dissect(lane, settings) => {
                reply(server.runner(&lane, Patience::Long).map(|runner| {
                    explain::dissect(
                        &runner,
                        &Trial { member: 0, case: &server.cases[0], settings },
                    )
                }))
            }
        }
    }
    Ok(())
}

fn reply(answer: Result<impl Serialize>) {
    watch::send(&answer.map_or_else(|error| Message::Broken(format!("{error:#}")), Message::Done));
}

fn timed(work: impl FnOnce() -> Result<Report>) -> Result<Report> {
    let start = cpu::cpu_time();
    let mut report = work()?;
    report.tally.cpu_seconds = (cpu::cpu_time() - start).as_secs_f64();
    Ok(report)
}

/// What `lane` chooses for the unit at `index` of a campaign.
pub fn drawn_settings(lane: &Lane, unit: &Unit, seed: u64, index: u64) -> Settings {
    let seed = seed.to_le_bytes();
    let own = hash::stable(&[&seed, lane.name.as_bytes(), &index.to_le_bytes()]);
    let era = hash::stable(&[&seed, &(index / ERA).to_le_bytes()]);
    lane.draw(unit, &mut fastrand::Rng::with_seed(own), era)
}

/// What a worker does, wherever it runs.
pub(super) struct Server {
    setup: Setup,
    pub lanes: Vec<Lane>,
    judge: Option<Judge>,
    /// Where the cases came from, unless they were handed over as they are.
    batch: Option<Batch>,
    cases: Vec<Loaded>,
}

impl Server {
    pub fn new(setup: Setup) -> Result<Server> {
        let (lanes, judge) = (table::lanes(&setup.config, Some(&setup.lanes))?, Judge::new(&setup));
        Ok(Server { setup, lanes, judge, batch: None, cases: Vec::new() })
    }

    /// Loads one case that is in memory already.
    pub fn hold(&mut self, case: Case) -> Report {
        (self.batch, self.cases) = (None, vec![Loaded::new(case, None)]);
        self.reference()
    }

    fn reference(&self) -> Report {
        let mut report = Report::default();
        for (member, case) in self.cases.iter().enumerate() {
            case.report_reference(member, &mut report);
        }
        report
    }

    fn judge(&mut self) -> &mut Judge {
        self.judge.as_mut().expect("only a validation asks for it")
    }

    fn runner(&self, name: &str, patience: Patience) -> Result<Runner<'_>> {
        let lane = self.lanes.iter().find(|lane| lane.name == name).context("no such lane")?;
        if let Err(missing) = &lane.engine {
            return Err(anyhow!("{} is gone", missing.what));
        }
        let is_thorough = matches!(self.batch, Some(Batch::Written(_)));
        Ok(Runner { lane, planted: &self.setup.planted, patience, is_thorough })
    }

    fn load(&mut self, batch: Batch) -> Result<Report> {
        self.cases.clear();
        let mut operations = Operations::default();
        let mut load = |case| Loaded::new(case, Some(&mut operations));
        match &batch {
            Batch::Generated(series, indices) => {
                for index in indices.clone() {
                    self.cases.push(load(series.case(index)?.0));
                }
            }
            Batch::Written(texts) => {
                for text in texts {
                    self.cases.push(load(Case::parse(text, "unit.esp")?));
                }
            }
            Batch::Passed(specimens) => {
                for specimen in specimens {
                    let program = self.judge().output(specimen)?;
                    self.cases.push(load(program.into()));
                }
            }
        }
        self.batch = Some(batch);

        let mut report = self.reference();
        for ((name, ty), count) in operations {
            report
                .operations
                .insert(ty.map_or(name.to_owned(), |ty| format!("{name} {ty}")), count);
        }
        Ok(report)
    }

    pub fn run(&self, order: &Order, only: Option<usize>) -> Result<Report> {
        let runner = self.runner(&order.lane, order.patience)?;
        let members = self
            .cases
            .iter()
            .enumerate()
            .filter(|(member, _)| only.is_none_or(|only| only == *member));
        let trials: Vec<Trial> = members
            .flat_map(|(member, case)| {
                let choices = self.settings(runner.lane, &order.choice, member);
                choices.into_iter().map(move |settings| Trial { member, case, settings })
            })
            .collect();
        let variants = Variants::new(runner.lane, &trials);
        let trials = variants.substitute(trials);
        watch::set_narrating(only.is_some());
        let mut report = Report::default();
        let failed = if only.is_some() {
            let alone = trials.chunks(1).map(|trial| {
                watch::narrate(|| Message::Trying(trial[0].settings.clone()));
                runner.run(trial, &mut report)
            });
            alone.collect::<Result<Vec<_>>>()?.concat()
        } else {
            runner.run(&trials, &mut report)?
        };
        watch::set_narrating(false);
        report.failures = explain::explain(&runner, failed, order.explain)?;
        report.failures.extend(variants.failures());
        Ok(report)
    }

    /// One trial is made with each of these.
    fn settings(&self, lane: &Lane, choice: &Choice, member: usize) -> Vec<Settings> {
        let case = &self.cases[member].case;
        match (choice, &self.batch) {
            (Choice::Exactly(settings), _) => vec![settings.clone()],
            (Choice::Usual, Some(Batch::Generated(series, indices))) => {
                let index = indices.start + member as u64;
                vec![drawn_settings(lane, &case.program.unit, series.seed, index)]
            }
            (Choice::Usual, _) => {
                let own = case.settings.iter().filter(|settings| lane.heeds(settings)).cloned();
                lane.defaults(&case.program.unit).into_iter().chain(own).collect()
            }
        }
    }

    /// Gives the lane one unit with a wrong result and one with wrong output. It must notice both.
    fn self_test(&self, name: &str) -> Result<Option<String>> {
        let text = |printed: u8, returned: u8| {
            format!(
                "func extern $esp_print_i64(i64)\nfunc $test() -> i32 {{\n%p = ldi i64 {printed}\n\
                 call $esp_print_i64, %p\n%r = ldi i32 {returned}\nret %r\n}}\n; run: $test()"
            )
        };
        let runner = self.runner(name, Patience::Long)?;
        if let Some(verdict) = runner.lane.engine().self_test() {
            return Ok(verdict.err());
        }
        let mut cases = Vec::new();
        for wrong in [text(1, 2), text(2, 1)] {
            let mut case = Loaded::new(Case::parse(&text(1, 1), "test.esp")?, None);
            case.reference(runner.lane.engine().target());
            case.case = Case::parse(&wrong, "test.esp")?;
            cases.push(case);
        }
        let trial = |(member, case)| Trial { member, case, settings: Settings::default() };
        let trials: Vec<Trial> = cases.iter().enumerate().map(trial).collect();
        let failed = runner.run(&trials, &mut Report::default())?;
        Ok(match failed.iter().find(|(_, failure)| failure.kind != Kind::Mismatch) {
            Some((_, failure)) => {
                Some(format!("it fails on a trivial unit: {}", failure.details(name).trim_end()))
            }
            None if failed.len() < trials.len() => {
                Some("it did not notice a planted difference".into())
            }
            None => None,
        })
    }
}
