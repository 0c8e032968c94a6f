//! Measures esper against its peers on real programs. `reports/speed.md` has the method.

mod clang;
mod ours;
#[cfg(feature = "peers")]
mod peers;
mod programs;
mod rows;
mod system;
mod table;

use anyhow::Result;
use clap::Parser;
use clap::builder::PossibleValuesParser;
use programs::{Half, PROGRAMS};
use rows::{Column, ROWS, Row, Subject};
use std::path::PathBuf;
use table::Table;

/// A row stops after this many rounds, or sooner once a program has taken this many milliseconds.
const ROUNDS: std::ops::RangeInclusive<usize> = 2..=9;
const PATIENCE: f64 = 1500.0;

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// Only these rows
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    row: Vec<String>,
    /// Only these programs
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(PROGRAMS.iter().map(|program| program.name)))]
    program: Vec<String>,
    /// Only this half of the programs
    #[arg(long)]
    half: Option<Half>,
    /// Measure esper alone, as a build without the feature `peers` does
    #[arg(long)]
    alone: bool,
    /// Take the least of exactly this many measurements
    #[arg(long)]
    rounds: Option<std::num::NonZeroUsize>,
    /// Build the programs, and measure nothing
    #[arg(long)]
    build_only: bool,
    /// Where the programs are built and kept
    #[arg(long, default_value = "target/peers")]
    cache: PathBuf,
    /// Compile a module and print the peak memory
    #[arg(long, hide = true, num_args = 2)]
    peak_of: Vec<String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let [compiler, module] = &arguments.peak_of[..] {
        compile_once(compiler, &std::fs::read(module)?)?;
        print!("{}", system::peak_memory()?);
        return Ok(());
    }
    let is_chosen = |name, chosen: &[String]| chosen.is_empty() || chosen.iter().any(|c| c == name);
    let programs = PROGRAMS.iter().filter(|program| {
        is_chosen(program.name, &arguments.program)
            && arguments.half.is_none_or(|half| half == program.half)
    });
    eprintln!(
        "Building the programs in {}; the first time takes minutes.",
        arguments.cache.display()
    );
    let cache = clang::Cache::open(&arguments.cache)?;
    let subjects = programs.map(|program| Subject::new(&cache, program));
    let subjects = subjects.collect::<Result<Vec<_>>>()?;
    if arguments.build_only {
        return Ok(());
    }

    for row in ROWS.iter().filter(|row| is_chosen(row.name, &arguments.row)) {
        let mut table = Table::new(row.title);
        for subject in &subjects {
            let mut columns: Vec<Column> =
                ours::column(row.measure, subject)?.into_iter().collect();
            if columns.is_empty() {
                continue;
            }
            #[cfg(feature = "peers")]
            if !arguments.alone {
                columns.extend(peers::columns(row.measure, subject)?);
            }
            let figures = measure(row, &mut columns, &arguments)?;
            table.add(subject.program, columns.iter().map(|column| column.name), figures);
        }
        print!("{table}");
    }
    Ok(())
}

/// The least figure of each column. They take turns, so that a busy machine slows all alike.
fn measure(row: &Row, columns: &mut [Column], arguments: &Arguments) -> Result<Vec<f64>> {
    let rounds = match arguments.rounds {
        Some(rounds) => rounds.get()..=rounds.get(),
        None if row.measure.is_time() => ROUNDS,
        None => 1..=1,
    };
    let (mut least, mut spent) = (vec![f64::INFINITY; columns.len()], 0.0);
    for round in 1..=*rounds.end() {
        for (column, least) in columns.iter_mut().zip(&mut least) {
            let figure = (column.measure)()?;
            (*least, spent) = (least.min(figure), spent + figure);
        }
        if round >= *rounds.start() && spent > PATIENCE {
            break;
        }
    }
    Ok(least)
}

fn compile_once(compiler: &str, module: &[u8]) -> Result<()> {
    match compiler {
        ours::NAME => ours::object(module, esper::OptLevel::O2, esper::Target::HOST).map(drop),
        #[cfg(feature = "peers")]
        peers::CRANELIFT => peers::compile_once(module),
        _ => anyhow::bail!("there is no compiler '{compiler}'"),
    }
}
