//! `esper-diff validate`.

use super::{Verdict, parse_time};
use crate::validate::Options;
use crate::validate::candidate::Candidate;
use anyhow::{Result, anyhow, ensure};
use std::time::Duration;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("candidate").required(true))]
pub struct Args {
    /// A pass of esper's table
    #[arg(long, value_name = "NAME", group = "candidate")]
    pass: Option<String>,
    /// A shell command that reads a unit on standard input and prints one
    #[arg(long, value_name = "CMD", group = "candidate")]
    pass_cmd: Option<String>,
    /// How long CMD may take on a small unit
    #[arg(long, value_parser = parse_time, default_value = "5s", conflicts_with = "pass")]
    timeout: Duration,
    #[command(flatten)]
    options: Options,
}

pub fn validate(Args { pass, pass_cmd, timeout, mut options }: Args) -> Result<Verdict> {
    let candidate = if let Some(name) = pass {
        esper::opt::find(&name).map_err(|error| anyhow!(error))?;
        Candidate::BuiltIn(name)
    } else {
        let line = pass_cmd.unwrap_or_default();
        ensure!(!line.trim().is_empty(), "the pass command is missing: --pass-cmd is empty");
        Candidate::Command(line, timeout)
    };
    let seed = *options.seed.get_or_insert_with(|| fastrand::u32(..).into());
    let page = options.out.get_or_insert_with(|| super::default_out(seed)).join("index.html");
    let report = crate::validate::validate(candidate, &options)?;
    super::print(&format!("{report}\nthe report is {}\n", page.display()))?;
    Ok(Verdict::of(!report.is_valid()))
}
