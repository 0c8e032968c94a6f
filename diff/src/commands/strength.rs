//! `esper-diff strength`.

use super::{Verdict, parse_time};
use crate::faults::{Fault, catalogue};
use crate::findings::write_atomically;
use crate::imported::Generator;
use crate::session::{Common, Session};
use crate::strength::{Hunt, Limits, Strength};
use crate::worker::protocol::Series;
use anyhow::{Context, Result, anyhow, ensure};
use esper::ir::unknown_name;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

/// Between them they show a fault of any pass and of the back end, an access too wide included.
const USUAL_LANES: [&str; 3] = ["x64", "x64-opt", "x64-guarded"];

#[derive(clap::Args)]
#[command(mut_arg("plant", |plant| plant.hide(true)))]
#[command(mut_arg("lanes", |lanes| lanes.help("The lanes of each campaign [default: x64,x64-opt,x64-guarded]")))]
pub struct Args {
    /// The generators to measure
    #[arg(long, value_delimiter = ',', value_name = "A,B", default_value = "esper")]
    generator: Vec<Generator>,
    /// Only these faults [default: the catalogue]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    faults: Vec<String>,
    /// Include the faults that the generator must not be tuned on
    #[arg(long)]
    held_out: bool,
    /// How many seeds to try
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    seeds: u16,
    /// The first of them
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Give a fault up once its campaign has cost this much CPU time
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "60s")]
    limit: Duration,
    /// Try every fault on this many units of each seed, found or not, to learn its rates
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    units: Option<u64>,
    /// Where strength.json and strength.md go [default: a new folder in reports/campaigns]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

impl Args {
    fn faults(&self) -> Result<Vec<&'static Fault>> {
        let known: Vec<_> =
            catalogue().filter(|fault| self.held_out || !fault.is_held_out()).collect();
        let names = known.iter().map(|fault| fault.name);
        if let Some(name) =
            self.faults.iter().find(|&name| !names.clone().any(|known| known == name))
        {
            return Err(anyhow!(unknown_name("catalogued fault", name, names)));
        }
        let is_wanted = |fault: &&Fault| self.faults.iter().any(|name| name == fault.name);
        Ok(known.into_iter().filter(|fault| self.faults.is_empty() || is_wanted(fault)).collect())
    }

    fn series(&self) -> Vec<Series> {
        let mut generators = self.generator.clone();
        generators.sort_by_key(|&generator| generator as u8);
        generators.dedup();
        let seeds = (0..self.seeds).map(|nth| self.seed.wrapping_add(nth.into()));
        let of = |generator| {
            seeds.clone().map(move |seed| Series { seed, size: 0, always_unwind: false, generator })
        };
        generators.into_iter().flat_map(of).collect()
    }
}

pub fn strength(args: &Args) -> Result<Verdict> {
    ensure!(
        args.common.plant.is_empty(),
        "strength plants the faults itself; choose them with --faults"
    );
    ensure!(!args.limit.is_zero(), "--limit must be more than 0");
    let (faults, series) = (args.faults()?, args.series());
    let limits = Limits { cpu_seconds: args.limit.as_secs_f64(), units: args.units };
    let lanes = args.common.lanes.clone().or_else(|| Some(USUAL_LANES.map(Into::into).to_vec()));
    let session = Session::start(&Common { lanes, ..args.common.clone() })?;
    let out = args.out.clone().unwrap_or_else(|| super::default_out("strength"));
    std::fs::create_dir_all(&out).with_context(|| format!("cannot write to {}", out.display()))?;

    let (tasks, hunts) = (Vec::from_iter(series.iter().enumerate()), Mutex::new(BTreeMap::new()));
    session.for_each(&tasks, |worker, &(place, &series)| {
        let hunt = Hunt::run(&session, worker, series, &faults, limits)?;
        hunts.lock().expect("no holder panics").insert(place, hunt);
        Ok(())
    })?;
    session.progress.finish_and_clear();
    let hunts: Vec<Hunt> = hunts.into_inner().expect("no holder panics").into_values().collect();
    ensure!(hunts.len() == series.len(), "stopped before the measurement was complete");

    let words: Vec<_> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let command = format!("esper-diff {}", shlex::try_join(words.iter().map(String::as_str))?);
    let lanes = session.lanes.iter().map(|lane| lane.name.clone()).collect();
    let strength = Strength::new(command, lanes, limits, &faults, hunts);
    let json = serde_json::to_string_pretty(&strength)? + "\n";
    for (name, text) in [("strength.json", json), ("strength.md", strength.markdown())] {
        write_atomically(&out.join(name), &text)?;
    }
    session.say(format!(
        "{}\nthe report is {}",
        strength.terminal(),
        out.join("strength.md").display()
    ));
    Ok(Verdict::of(strength.has_missed()))
}
