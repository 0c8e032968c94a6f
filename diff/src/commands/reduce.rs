//! `esper-diff reduce`.

use super::Verdict;
use super::files::{self, CaseFile, Contents, Support};
use crate::clock::Clock;
use crate::cpu;
use crate::findings::{Investigator, Sighting, write_atomically};
use crate::lanes::table::REFERENCE;
use crate::oracle::with_expectations;
use crate::process;
use crate::session::{Common, Session};
use crate::settings::Settings;
use crate::worker::protocol::{Batch, Choice, Order, Patience};
use anyhow::{Context, Result, bail, ensure};
use esper_gen::Program;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

const TEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// A failing .esp, .wasm or .wast file; the result is a unit
    file: PathBuf,
    /// Keep the best result so far here [default: standard output, at the end]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Your own condition: a shell command that gets a candidate's path as its last argument, and exits with 0 if it still holds
    #[arg(long, value_name = "CMD")]
    test: Option<String>,
    /// Stop after this long, with the best result so far
    #[arg(long, value_parser = super::fuzz::parse_time)]
    time: Option<Duration>,
    #[command(flatten)]
    support: Support,
    #[command(flatten)]
    common: Common,
}

/// Where results go.
struct Output<'a> {
    args: &'a Args,
    error: Option<anyhow::Error>,
}

impl<'a> Output<'a> {
    fn path(&self) -> Option<&'a Path> {
        let is_stdout = |path: &Path| ["-", "/dev/stdout"].map(Path::new).contains(&path);
        self.args.output.as_deref().filter(|path| !is_stdout(path))
    }

    /// A pipe cannot take back what it was given, so it gets only the last result.
    fn keep(&mut self, program: &Program, settings: &Settings) {
        if self.path().is_some_and(|path| path.is_file() || !path.exists()) {
            self.write(program, settings);
        }
    }

    fn write(&mut self, program: &Program, settings: &Settings) {
        if let Some(path) = self.path() {
            self.error = write_atomically(path, &with_expectations(program, settings)).err();
        }
    }

    fn finish(
        mut self,
        original: &Program,
        best: &Program,
        settings: &Settings,
        note: &str,
    ) -> Result<Verdict> {
        self.write(best, settings);
        // With nowhere else to go, the result is still not lost.
        if self.path().is_none() || self.error.is_some() {
            super::print(&with_expectations(best, settings))?;
        }
        let (before, after) = (original.unit.instruction_count(), best.unit.instruction_count());
        let _ = writeln!(
            std::io::stderr(),
            "reduced from {before} instructions to {after} in {:.2} CPU s{note}",
            cpu::cpu_time().as_secs_f64()
        );
        self.error.map_or(Ok(Verdict::Clean), Err)
    }
}

pub fn reduce(args: &Args) -> Result<Verdict> {
    let contents = Contents::read(&args.file, &files::read(&args.file)?, &args.support.units()?)?;
    let mut output = Output { args, error: None };
    if let Some(command) = &args.test {
        let [file] = &contents.cases[..] else { bail!("--test needs a file with one module") };
        return reduce_by_command(command, file, output);
    }
    let cases = contents.runnable().with_context(|| args.file.display().to_string())?;
    let mut common = Common { is_quiet: true, ..args.common.clone() };
    let found_in = crate::case::directive(&cases[0].text, "lane")
        .map(str::to_owned)
        .filter(|lane| lane != REFERENCE);
    common.lanes =
        common.lanes.or(Some(found_in.collect()).filter(|lanes: &Vec<_>| !lanes.is_empty()));
    let session = Session::start(&common)?;
    let mut failures = cases.iter().filter_map(|file| first_failure(&session, file).transpose());
    let Some(sighting) = failures.next().transpose()? else {
        bail!(
            "no lane differs from the VM on {}; to keep anything else while reducing it, use --test",
            args.file.display()
        );
    };
    let sighting = sighting.with_variant_made();
    args.time.inspect(|&time| session.clock.limit(time));
    let (original, settings) = (&sighting.program, &sighting.failed.settings);
    output.keep(original, settings);
    let mut worker = session.worker();
    let mut investigator = Investigator::new(&session, &mut worker);
    let reduced = investigator.reduce(&sighting, &mut |best| output.keep(best, settings));
    let breakdown = investigator.breakdown;
    drop(worker);
    let Sighting { program, lane, failed, .. } = reduced.sighting;
    let note = format!("; {} in {lane}", failed.failure.kind);
    let verdict = output.finish(original, &program, &failed.settings, &note);
    breakdown.map_or(verdict, Err)
}

/// Tries the lanes in order, so that the slow ones run only if they must.
fn first_failure(session: &Session, file: &CaseFile) -> Result<Option<Sighting>> {
    let mut worker = session.worker();
    let reference = worker.load(Batch::Written(vec![file.text.clone()]))?;
    ensure!(
        file.module.is_none() || reference.failures.is_empty(),
        "{} differs from wasmtime already in the VM, and only units can be reduced",
        file.path.display()
    );
    for lane in &session.lanes {
        let order = Order {
            lane: lane.name.clone(),
            choice: Choice::Usual,
            patience: Patience::Long,
            explain: true,
        };
        if let Some(failed) = worker.run(&order)?.failures.into_iter().next() {
            return Ok(Some(Sighting {
                program: file.case.program.clone(),
                lane: order.lane,
                failed,
                origin: file.origin(),
            }));
        }
    }
    Ok(None)
}

struct UserTest<'a> {
    command: &'a str,
    candidate: PathBuf,
    settings: Settings,
    clock: Clock,
    output: Output<'a>,
    error: Option<anyhow::Error>,
}

impl UserTest<'_> {
    fn holds(&self, program: &Program) -> Result<process::Finished> {
        std::fs::write(&self.candidate, with_expectations(program, &self.settings))?;
        let mut shell = std::process::Command::new("sh");
        shell.arg("-c").arg(format!("{} \"$1\"", self.command)).arg("sh").arg(&self.candidate);
        process::run_until(&mut shell, TEST_TIMEOUT, || self.clock.is_interrupted())
    }
}

impl esper_reduce::Test for UserTest<'_> {
    fn batch_size(&self) -> usize {
        1
    }

    fn first_failing(&mut self, candidates: &[Program]) -> Option<usize> {
        candidates.iter().position(|candidate| {
            self.holds(candidate)
                .map_err(|error| self.error = Some(error))
                .is_ok_and(|finished| finished.code() == Some(0))
        })
    }

    fn improved(&mut self, best: &Program) {
        self.output.keep(best, &self.settings);
    }

    fn should_stop(&self) -> bool {
        self.error.is_some() || self.clock.is_up()
    }
}

fn reduce_by_command(command: &str, file: &CaseFile, output: Output) -> Result<Verdict> {
    let folder = crate::scratch::folder()?;
    let (candidate, clock) = (folder.path().join("candidate.esp"), Clock::start().heed_signals()?);
    output.args.time.inspect(|&time| clock.limit(time));
    let settings = file.case.settings.first().cloned().unwrap_or_default();
    let mut test = UserTest { command, candidate, settings, clock, output, error: None };
    let original = &file.case.program;
    let finished = test.holds(original)?;
    ensure!(
        finished.code() == Some(0),
        "the test does not hold for {} itself: {}",
        file.path.display(),
        finished.describe()
    );
    let best = esper_reduce::reduce(original.clone(), &mut test);
    let verdict = test.output.finish(original, &best, &test.settings, "");
    test.error.map_or(verdict, Err)
}
