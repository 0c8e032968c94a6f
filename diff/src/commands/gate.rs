//! `esper-diff gate`.

use super::{Shape, Verdict, files};
use crate::case::case_text;
use crate::clock::Clock;
use crate::compiled::add_main;
use crate::config::Config;
use crate::findings::{Store, write_atomically};
use crate::gate::{Gate, Rules, Side};
use crate::jobs;
use crate::report::gate_reports;
use anyhow::{Context, Result, ensure};
use esper::ir::Target;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use regex_lite::Regex;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

const DEFAULT_UNITS: usize = 1000;
const DEFAULT_TOLERANCE: f64 = 5.0;

#[derive(clap::Args)]
pub struct Args {
    /// The esper program of the last release
    #[arg(long, value_name = "ESPER")]
    base: PathBuf,
    /// The esper program to judge
    #[arg(long, value_name = "ESPER")]
    candidate: PathBuf,
    /// Programs, or folders of .esp files
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Let the code of programs change whose source text matches this
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    allow: Option<Regex>,
    /// Let all code change, for a release that is meant to change it
    #[arg(long, alias = "behavior-only")]
    behaviour_only: bool,
    /// How much slower it may compile, in percent [default: 5; with --behaviour-only, any]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    tolerance: Option<f64>,
    /// Compare the code for these machines too, besides the host's
    #[arg(long, value_name = "T", value_delimiter = ',', value_parser = str::parse::<Target>)]
    target: Vec<Target>,
    /// Compare this many generated units too [default: none, or 1000 without PATH]
    #[arg(long, value_name = "N")]
    units: Option<usize>,
    /// Their seed [default: a fresh one]
    #[arg(long)]
    seed: Option<u64>,
    #[command(flatten)]
    shape: Shape,
    /// How long one call of esper, or one run of a program, may take
    #[arg(long, default_value = "60s", value_parser = super::fuzz::parse_time)]
    timeout: Duration,
    /// Programs to compare at once [default: one per core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Where the reports go [default: a new folder in reports/campaigns]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Moved codes and forbidden symbols [default: esper-diff.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| (0.0..f64::INFINITY).contains(percent))
        .ok_or("expected a number such as 5 or 2.5%")
}

pub fn gate(args: &Args) -> Result<Verdict> {
    let policy = Config::load(args.config.as_deref())?.gate;
    let files = files::walk(&args.paths, files::is_esp)?;
    ensure!(
        !files.iter().any(|file| file == Path::new("-")),
        "standard input cannot go to both sides"
    );
    ensure!(!files.is_empty() || args.paths.is_empty(), "there is no .esp file to compare");
    let units = args.units.unwrap_or(if files.is_empty() { DEFAULT_UNITS } else { 0 });
    ensure!(files.len() + units > 0, "there is no program to compare");

    let seed = args.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let generate = |index: u64| {
        let mut program = args.shape.series(seed).case(index)?.0.program;
        // So that some become executables, and the others libraries.
        if index.is_multiple_of(2) && !program.runs.is_empty() {
            add_main(&mut program.unit, &[&program.runs[0]])?;
        }
        Ok(case_text(&program, &Default::default(), |_| None))
    };
    crate::process::make_room_for_programs()?;
    let side = |option, program| Side::new(program, args.timeout).context(option);
    let sides = [side("--base", &args.base)?, side("--candidate", &args.candidate)?];
    let out = args.out.clone().unwrap_or_else(|| super::default_out("gate"));
    let _store = Store::open(&out)?;
    let gate = Gate {
        sides,
        rules: Rules {
            allow: args.allow.clone(),
            is_behaviour_only: args.behaviour_only,
            tolerance: args.tolerance.unwrap_or(DEFAULT_TOLERANCE),
            judges_time: args.tolerance.is_some() || !args.behaviour_only,
            policy,
        },
        files,
        units,
        generate: &generate,
        out: &out,
        targets: &args.target,
        timeout: args.timeout,
        jobs: jobs::count(args.jobs),
        clock: Clock::start().heed_signals()?,
        progress: ProgressBar::new(0)
            .with_style(ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}")?)
            .with_finish(ProgressFinish::AndClear),
    };
    let mut judgement = gate.judge()?;
    drop(gate);

    judgement.seed = (units > 0).then_some(seed);
    let (text, reports) = gate_reports(&judgement)?;
    let written =
        reports.iter().try_for_each(|(name, text)| write_atomically(&out.join(name), text));
    super::print(&text)?;
    written?;
    super::print(&format!("the report is {}\n", out.join("index.html").display()))?;
    Ok(Verdict::of(!judgement.passed))
}
