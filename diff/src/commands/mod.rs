//! The command line.

mod compare;
pub mod files;
mod fuzz;
mod gate;
mod lists;
mod merge;
mod reduce;
mod run;
mod strength;
mod triage;
mod validate;

pub use fuzz::{Schedule, parse_time};

use crate::imported::Generator;
use crate::report::printable;
use crate::session::PRINT_ERROR;
use crate::worker::Stopped;
use crate::worker::protocol::Series;
use anyhow::{Result, anyhow};
use clap::{CommandFactory, Parser, Subcommand};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

const EXAMPLES: &str = "\
Examples:
  esper-diff fuzz --time 10m
  esper-diff fuzz --units 5000 --seed 7 --every-lane --lanes x64-opt,c
  esper-diff run corpus
  esper-diff validate --pass dce corpus
  esper-diff triage reports/campaigns --promote

Exit status: 0 clean, 1 findings or a rejected input, 2 could not run.";

/// Runs esper units in every way that there is, and compares them byte for byte
#[derive(Parser)]
#[command(name = "esper-diff", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Generate units, compare them, and reduce and report what fails
    #[command(
        after_help = "Examples:\n  esper-diff fuzz --time 10m\n  esper-diff fuzz --units 5000 --seed 7 --every-lane --lanes x64-opt,c\n  esper-diff fuzz --time 1h --seed 7 --shard 2/4 --out shards/2\n  esper-diff fuzz --resume shards/2\n  esper-diff fuzz --from fuzz/corpus/differential"
    )]
    Fuzz(fuzz::Args),
    /// Make one report from the shards of a campaign
    #[command(after_help = "Example:\n  esper-diff merge shards/* --out merged")]
    Merge(merge::Args),
    /// Compare .esp, .wasm and .wast files in every lane and against their expectations
    #[command(
        after_help = "Examples:\n  esper-diff run corpus\n  esper-diff run program.wasm tests.wast\n  esper-diff run tests --with runtime.esp --lanes x64-opt,llvm"
    )]
    Run(run::Args),
    /// Shrink a failing unit, keeping the same failure
    #[command(
        after_help = "Examples:\n  esper-diff reduce big.esp -o small.esp\n  esper-diff reduce big.esp --test ./still-fails.sh"
    )]
    Reduce(reduce::Args),
    /// Reduce, blame and group failing inputs
    #[command(
        after_help = "Examples:\n  esper-diff triage reports/campaigns\n  esper-diff triage crashes/ bug.esp --promote"
    )]
    Triage(triage::Args),
    /// Judge a pass: is it right, deterministic and quick, and does it ever fire?
    #[command(
        after_help = "Examples:\n  esper-diff validate --pass peephole corpus\n  esper-diff validate --pass-cmd './my-pass --fast' --time 20s"
    )]
    Validate(validate::Args),
    /// Compare two esper programs over a corpus and generated units, before a release
    #[command(
        after_help = "Examples:\n  esper-diff gate --base old/esper --candidate new/esper corpus --units 1000\n  esper-diff gate --base old/esper --candidate new/esper corpus --allow '\\bswitch\\b'"
    )]
    Gate(gate::Args),
    /// Measure how soon a campaign finds each fault of the catalogue
    #[command(
        after_help = "Examples:\n  esper-diff strength\n  esper-diff strength --faults bare-shift,lost-copy --units 2000 --seeds 1\n  esper-diff strength --generator esper,wasm-smith,csmith --held-out"
    )]
    Strength(strength::Args),
    /// Print one generated unit, with its runs and their expected outcomes
    #[command(after_help = "Example:\n  esper-diff gen --seed 7 --size 2000 > unit.esp")]
    Gen {
        #[arg(long)]
        seed: u64,
        /// Which unit of a campaign with that seed
        #[arg(long, default_value_t = 0)]
        index: u64,
        #[command(flatten)]
        shape: Shape,
    },
    /// List each lane, its tools' versions, and how to install a missing one
    Lanes {
        /// More lanes [default: esper-diff.toml, if there is one]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// List the bugs that --plant can plant
    Faults,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Worker { scratch: PathBuf },
}

/// What generated units are like.
#[derive(clap::Args, Clone, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Shape {
    /// About this many instructions in a unit [default: a few hundred]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    size: Option<u32>,
    /// Make every unit throw and catch, not only some
    #[arg(long)]
    always_unwind: bool,
    /// What makes the units; another than esper's own is checked against wasmtime too [default: esper]
    #[arg(long, value_name = "NAME", conflicts_with = "always_unwind")]
    generator: Option<Generator>,
}

impl Shape {
    fn series(&self, seed: u64) -> Series {
        Series {
            seed,
            size: self.size.unwrap_or(0) as usize,
            always_unwind: self.always_unwind,
            generator: self.generator.unwrap_or(Generator::Esper),
        }
    }
}

/// How a command that could run came out.
#[derive(PartialEq, Eq)]
enum Verdict {
    Clean,
    Findings,
}

impl Verdict {
    fn of(has_findings: bool) -> Verdict {
        if has_findings { Verdict::Findings } else { Verdict::Clean }
    }
}

/// A new folder for a command that was given no `--out`.
fn default_out(suffix: impl std::fmt::Display) -> PathBuf {
    let now =
        humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace([':', '-'], "");
    PathBuf::from(format!("reports/campaigns/{now}-{suffix}"))
}

fn print(text: &str) -> Result<Verdict> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(Verdict::Clean),
    }
}

fn dispatch(command: Command) -> Result<Verdict> {
    match command {
        Command::Fuzz(args) => fuzz::fuzz(&args),
        Command::Merge(args) => merge::merge(&args),
        Command::Run(args) => run::run(&args),
        Command::Reduce(args) => reduce::reduce(&args),
        Command::Triage(args) => triage::triage(&args),
        Command::Validate(args) => validate::validate(args),
        Command::Gate(args) => gate::gate(&args),
        Command::Strength(args) => strength::strength(&args),
        Command::Gen { seed, index, shape } => print(&match shape.series(seed).case(index)? {
            (_, Some(original)) => original.case,
            (case, None) => crate::oracle::with_expectations(&case.program, &Default::default()),
        }),
        Command::Lanes { config } => print(&lists::lanes(config.as_deref())?),
        Command::Faults => print(&lists::faults()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "esper-diff", &mut script);
            print(&String::from_utf8(script)?)
        }
        Command::Worker { scratch } => crate::worker::serve(scratch).map(|()| Verdict::Clean),
    }
}

/// The program `esper-diff`.
pub fn main() -> ExitCode {
    let mut verdict = dispatch(Cli::parse().command);
    let is_stopped = verdict.as_ref().is_err_and(|error| error.is::<Stopped>());
    match PRINT_ERROR.get().map(|error| (error, error.kind() == io::ErrorKind::BrokenPipe)) {
        Some((_, true)) if is_stopped => return ExitCode::from(2),
        Some((error, false)) if is_stopped || verdict.is_ok() => {
            verdict = Err(anyhow!("cannot write to standard output: {error}"));
        }
        _ => {}
    }
    match verdict {
        Ok(Verdict::Clean) => ExitCode::SUCCESS,
        Ok(Verdict::Findings) => ExitCode::from(1),
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {}", printable(&format!("{error:#}")));
            ExitCode::from(if error.is::<files::Rejected>() { 1 } else { 2 })
        }
    }
}
