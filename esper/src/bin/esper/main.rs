//! The `esper` program.

mod args;
mod commands;
mod failure;
mod input;

use args::{Cli, Command};
use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    let mut sources = esper::render::Sources::default();
    let finished = match Cli::parse().command {
        Command::Check(args) => commands::check(&args),
        Command::Opt(args) => commands::opt(&args, &mut sources),
        Command::Run(args) => commands::run(&args, &mut sources),
        Command::Compile(args) => commands::compile(&args, &mut sources),
        Command::Runtime(args) => commands::runtime(&args),
        Command::Link(args) => commands::link(&args),
        Command::Import(args) => commands::import(&args),
        Command::Completions { shell } => commands::completions(shell),
    };
    ExitCode::from(finished.unwrap_or_else(|failure| failure.report(&mut sources)))
}
