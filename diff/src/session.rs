//! What every command that runs lanes starts with: the lanes, the workers and the terminal.

use crate::clock::Clock;
use crate::config::Config;
use crate::jobs;
use crate::lanes::{table, tools};
use crate::report::{Summary, counted, printable};
use crate::validate::candidate::Candidate;
use crate::worker::protocol::Setup;
use crate::worker::{Stopped, Worker};
use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use std::collections::BTreeMap;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

/// Why the first line that could not be printed was not.
pub static PRINT_ERROR: OnceLock<std::io::Error> = OnceLock::new();

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The lanes to compare with the VM, each of which must work; `all` for every one [default: those that can run here]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub lanes: Option<Vec<String>>,
    /// Worker processes [default: one per core]
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// More lanes and known findings [default: esper-diff.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Plant bugs, to test the harness: FAULT or FAULT@HOST (`esper-diff faults` lists them)
    #[arg(long, value_delimiter = ',', value_name = "FAULT")]
    pub plant: Vec<String>,
    /// Standard output is taken, so remarks go to standard error.
    #[arg(skip)]
    pub is_quiet: bool,
}

/// What the harness knows of a lane that passed its self-test. The lane itself lives in workers.
pub struct LaneInfo {
    pub name: String,
    pub backend: String,
    pub every: u64,
    pub is_optimised: bool,
    pub witness: Option<&'static str>,
    pub tools: Vec<String>,
}

pub struct Session {
    pub lanes: Vec<LaneInfo>,
    /// The lanes that cannot run here, and why.
    pub missing: BTreeMap<String, String>,
    pub setup: Setup,
    pub clock: Clock,
    pub jobs: usize,
    pub progress: ProgressBar,
    common: Common,
    versions: OnceLock<BTreeMap<String, String>>,
}

impl Session {
    pub fn start(common: &Common) -> Result<Session> {
        Session::open(common, None, None)
    }

    /// For validating `candidate`. Without `--lanes`, it has those of `usual` that can run.
    pub fn for_pass(common: &Common, candidate: Candidate, usual: &[&str]) -> Result<Session> {
        let usual: Vec<String> = usual.iter().map(|&name| name.to_owned()).collect();
        Session::open(common, Some(candidate), Some(&usual))
    }

    fn open(
        common: &Common,
        candidate: Option<Candidate>,
        usual: Option<&[String]>,
    ) -> Result<Session> {
        let config = Config::load(common.config.as_deref())?;
        let names = common.lanes.as_deref().or(usual);
        let (mut lanes, mut missing) = (Vec::new(), BTreeMap::new());
        for lane in table::lanes(&config, names)? {
            let is_optimised = lane.is_optimised();
            match lane.engine {
                Ok(engine) => {
                    let (name, backend, every, tools) =
                        (lane.name, lane.backend, lane.every, lane.tools);
                    lanes.push(LaneInfo {
                        name,
                        backend,
                        every,
                        is_optimised,
                        witness: engine.witness(),
                        tools,
                    })
                }
                Err(lack) => drop(missing.insert(lane.name, lack.to_string())),
            }
        }
        let names = lanes.iter().map(|lane| lane.name.clone()).collect();
        let setup = Setup::new(config, names, &common.plant, candidate)?;
        let jobs = jobs::count(common.jobs);
        // A library leaves the terminal and the signals to its caller.
        let (progress, clock) = if setup.is_in_process() {
            (ProgressBar::hidden(), Clock::start())
        } else {
            let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")?;
            (ProgressBar::new_spinner().with_style(style), Clock::start().heed_signals()?)
        };
        let (common, versions) = (common.clone(), OnceLock::new());
        let mut session =
            Session { lanes, missing, setup, clock, jobs, progress, common, versions };
        session.test_lanes()?;
        Ok(session)
    }

    /// Drops each lane that cannot show a planted difference. One that was asked for is an error.
    fn test_lanes(&mut self) -> Result<()> {
        let untrusted = Mutex::new(BTreeMap::new());
        self.progress.set_message("testing the lanes");
        self.for_each(&self.lanes, |worker, lane| {
            let verdict = worker.self_test(&lane.name)?;
            untrusted
                .lock()
                .expect("no holder panics")
                .extend(verdict.map(|why| (lane.name.clone(), why)));
            Ok(())
        })?;
        self.missing.extend(untrusted.into_inner()?);
        self.lanes.retain(|lane| !self.missing.contains_key(&lane.name));

        let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        self.missing.iter().for_each(|(lane, why)| by_reason.entry(why).or_default().push(lane));
        let lines: Vec<_> = by_reason
            .iter()
            .map(|(why, lanes)| format!("cannot run {}: {why}", lanes.join(", ")))
            .collect();
        if self.common.lanes.is_some() && !lines.is_empty() {
            bail!(lines.join("\n"));
        }
        lines.iter().for_each(|line| self.say(line));
        Ok(())
    }

    /// A lane that was asked for and compared nothing is an error.
    pub fn expect_work(&self, summary: &Summary) -> Result<()> {
        let idle: Vec<&str> = summary.idle_lanes().collect();
        if self.common.lanes.is_some() && !idle.is_empty() {
            bail!("nothing was compared in {}", idle.join(", "));
        }
        Ok(())
    }

    pub fn lane(&self, name: &str) -> Option<&LaneInfo> {
        self.lanes.iter().find(|lane| lane.name == name)
    }

    pub fn worker(&self) -> Worker<'_> {
        Worker::new(&self.setup, &self.clock)
    }

    /// Runs `job` once per job, each with its own worker. The first error stops them all.
    pub fn in_parallel(&self, job: impl Fn(&mut Worker) -> Result<()> + Sync) -> Result<()> {
        let job = || match job(&mut self.worker()) {
            Err(error) if !error.is::<Stopped>() => {
                self.clock.interrupt();
                Err(error)
            }
            _ => Ok(()),
        };
        jobs::run(self.jobs, job).map(drop)
    }

    /// Shares `tasks` out among the workers.
    pub fn for_each<T: Sync>(
        &self,
        tasks: &[T],
        work: impl Fn(&mut Worker, &T) -> Result<()> + Sync,
    ) -> Result<()> {
        let next = AtomicUsize::new(0);
        self.in_parallel(|worker| {
            std::iter::from_fn(|| tasks.get(next.fetch_add(1, Relaxed)))
                .try_for_each(|task| work(worker, task))
        })
    }

    /// Says how many lanes and jobs there are, after `start`.
    pub fn introduce(&self, start: &str) {
        let (lanes, jobs) = (counted(self.lanes.len() + 1, "lane"), counted(self.jobs, "job"));
        self.say(format!("{start}, {lanes}, {jobs}"));
    }

    /// Prints a line. With nobody left to read it, the work stops.
    pub fn say(&self, line: impl std::fmt::Display) {
        let line = printable(&line.to_string());
        let write = || match self.common.is_quiet {
            true => writeln!(std::io::stderr(), "{line}"),
            false => writeln!(std::io::stdout(), "{line}"),
        };
        if !self.setup.is_in_process()
            && let Err(error) = self.progress.suspend(write)
        {
            PRINT_ERROR.get_or_init(|| error);
            self.clock.interrupt();
        }
    }

    /// The version of each program that the lanes run.
    pub fn versions(&self) -> &BTreeMap<String, String> {
        self.versions.get_or_init(|| {
            let mut versions =
                BTreeMap::from([("esper".to_owned(), env!("CARGO_PKG_VERSION").to_owned())]);
            for tool in self.lanes.iter().flat_map(|lane| &lane.tools) {
                versions.entry(tool.clone()).or_insert_with(|| tools::version(tool));
            }
            versions
        })
    }

    /// The shell command that runs `file` in `lanes` as this session did.
    pub fn repeat_command(&self, file: &Path, lanes: &[String], with: &[PathBuf]) -> String {
        self.command_on(&["run"], file, lanes, with)
    }

    /// The same for any command, given by its first `words`.
    pub fn command_on(
        &self,
        words: &[&str],
        file: &Path,
        lanes: &[String],
        with: &[PathBuf],
    ) -> String {
        let (mut file, lanes) = (file.to_string_lossy(), lanes.join(","));
        if file.starts_with('-') && file != "-" {
            file.to_mut().insert_str(0, "./");
        }
        let words = [&["esper-diff"], words, &[&file, "--lanes", &lanes]].concat();
        let mut words: Vec<String> = words.into_iter().map(str::to_owned).collect();
        let config = self.common.config.iter().map(|path| ("--config", path));
        for (option, path) in with.iter().map(|path| ("--with", path)).chain(config) {
            words.extend([option.to_owned(), path.to_string_lossy().into_owned()]);
        }
        if !self.common.plant.is_empty() {
            words.extend(["--plant".to_owned(), self.common.plant.join(",")]);
        }
        shlex::try_join(words.iter().map(String::as_str)).expect("arguments hold no NUL")
    }
}
