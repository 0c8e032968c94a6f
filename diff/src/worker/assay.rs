//! Tries many faults on one batch, and times what a campaign with one of them would pay.
//!
//! The units are made once, and each lane runs them once with no fault. Each fault then runs only
//! on the units that it changes, and that time is not counted.

use super::protocol::{Assay, Assayed, Effect, Patience, Report, Series};
use super::server::drawn_settings;
use super::trial::{Loaded, Runner, Trial};
use super::varied::Variants;
use crate::cpu::{cpu_time, thread_cpu_time};
use crate::faults::{Fault, Planted};
use crate::lanes::Lane;
use crate::oracle::Operations;
use crate::outcome::{Failure, Kind};
use crate::pipeline;
use anyhow::{Context, Result};
use esper::ir::{Unit, verify};
use esper::opt::Trace;

/// What `work` gives, and the CPU seconds that it and its child processes took.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = cpu_time();
    (work(), (cpu_time() - start).as_secs_f64())
}

pub fn assay(assay: &Assay, lanes: &[Lane]) -> Result<Assayed> {
    let effects = vec![Effect::default(); assay.faults.iter().count()];
    let (mut assayed, mut cases) = (Assayed { effects, ..Assayed::default() }, Vec::new());
    for index in assay.indices.clone() {
        let (case, generator) = make(&assay.series, index)?;
        let (case, oracle) = timed(|| Loaded::new(case, Some(&mut Operations::default())));
        assayed.making.push([generator, oracle]);
        cases.push(case);
    }
    for name in &assay.lanes {
        let lane = lanes.iter().find(|lane| lane.name == *name).context("no such lane")?;
        try_lane(assay, lane, &cases, &mut assayed)?;
    }
    Ok(assayed)
}

/// Another generator pays for its module and for the import, but not for wasmtime's check of that.
fn make(series: &Series, index: u64) -> Result<(crate::Case, f64)> {
    let (module, making) = timed(|| series.generator.module(series.seed, index, series.size));
    let Some(module) = module? else {
        let (made, seconds) = timed(|| series.case(index));
        return Ok((made?.0, seconds));
    };
    let (_, importing) = timed(|| esper::import::import(&module, "module"));
    let case = crate::Case::parse(&series.generator.original(module)?.case, "unit.esp")?;
    Ok((case, making + importing))
}

fn try_lane(assay: &Assay, lane: &Lane, cases: &[Loaded], assayed: &mut Assayed) -> Result<()> {
    let sound = Runner {
        lane,
        planted: &Planted::default(),
        patience: Patience::Normal,
        is_thorough: false,
    };
    let trial = |((member, case), index): ((usize, &'_ Loaded), u64)| {
        (member, drawn_settings(lane, &case.case.program.unit, assay.series.seed, index))
    };
    let trials = cases.iter().enumerate().zip(assay.indices.clone()).map(trial);
    let trials: Vec<Trial> =
        trials.map(|(member, settings)| Trial { member, case: &cases[member], settings }).collect();

    let (variants, varying) = timed(|| Variants::new(lane, &trials));
    let mut trials = variants.substitute(trials);
    assayed.spoilt += variants.failures().count() as u64;
    let (failures, seconds) = timed(|| sound.run(&trials, &mut Report::default()));
    assayed.lane_seconds += varying + seconds;
    for (failed, _) in failures? {
        trials.retain(|trial| trial.member != failed.member);
        assayed.spoilt += 1;
    }

    let mut changed = vec![Vec::new(); assayed.effects.len()];
    for trial in &trials {
        let all = Runner { planted: &assay.faults, ..sound };
        // A pass that fails here has not done so above, so the failure is a fault's.
        let fired = firing(&all, trial, assayed).map_err(|failure| {
            anyhow::anyhow!("a fault fails on unit {}: {}", trial.member, failure.details(""))
        })?;
        fired.into_iter().for_each(|fault| changed[fault].push(trial.clone()));
    }
    for ((fault, trials), effect) in assay.faults.iter().zip(&changed).zip(&mut assayed.effects) {
        let planted = &Planted::at_their_hosts([fault]);
        let faulty = Runner { planted, patience: Patience::Short, ..sound };
        effect.fired.extend(trials.iter().map(|trial| trial.member));
        for (trial, failure) in faulty.run(trials, &mut Report::default())? {
            let wait =
                if failure.kind == Kind::Hang { sound.patience.duration() } else { <_>::default() };
            effect.detected.entry(trial.member).or_insert(wait.as_secs_f64());
        }
    }
    Ok(())
}

/// The places among the runner's faults of those that would change the unit, each if planted alone.
fn firing(runner: &Runner, trial: &Trial, assayed: &mut Assayed) -> Result<Vec<usize>, Failure> {
    let (mut unit, mut fired) = (runner.fresh_unit(trial), Vec::new());
    // A copy of `unit` for as long as no fault and no pass has changed either.
    let mut copy = None;
    let mut try_fault = |fault: &Fault, unit: &Unit, copy: &mut Option<Unit>| {
        let place = runner
            .planted
            .iter()
            .position(|other| other.name == fault.name)
            .expect("it is planted");
        let (copied, start) = (copy.get_or_insert_with(|| unit.clone()), thread_cpu_time());
        let has_fired = fault.apply(copied);
        assayed.effects[place].seconds += (thread_cpu_time() - start).as_secs_f64();
        match copy.take_if(|_| has_fired).map(|changed| verify(&changed)) {
            Some(Ok(())) if !fired.contains(&place) => fired.push(place),
            Some(Err(_)) => assayed.effects[place].invalid += 1,
            _ => {}
        }
    };
    for step in runner.steps(&trial.settings) {
        match step {
            pipeline::Step { fault: Some(fault), .. } => try_fault(fault, &unit, &mut copy),
            _ if step.run(&mut unit, &mut Trace::default())? => copy = None,
            _ => {}
        }
    }
    for fault in runner.planted.hosted_by(&runner.lane.backend) {
        try_fault(fault, &unit, &mut copy);
    }
    Ok(fired)
}
