//! Puts a failure down to a pass and its rule, or to an operation of a back end.

use super::protocol::{Anatomy, Clue, Column, Failed};
use super::trial::{Failures, Runner, Trial};
use super::{probe, watch};
use crate::outcome::{Failure, Kind};
use crate::pipeline::Step;
use anyhow::Result;
use esper::ir::Unit;
use esper::opt::Trace;

/// The first rewrite after which the unit is wrong.
struct Guilt {
    position: usize,
    step: Step,
    rule: String,
    failure: Failure,
    before: Unit,
    after: Unit,
}

/// Clues are looked for only if `is_wanted`.
pub fn explain(runner: &Runner, failures: Failures, is_wanted: bool) -> Result<Vec<Failed>> {
    let mut explained = Vec::new();
    let mut unexplained = Vec::new();
    for (trial, mut failure) in failures {
        let mut clue = Clue::None;
        if is_wanted {
            match (blame_passes(runner, &trial, failure.run()), failure.run()) {
                (Err(guilt), _) => {
                    // What later stages make of an invalid unit is beside the point.
                    if guilt.failure.kind == Kind::InvalidIr {
                        failure = guilt.failure;
                    }
                    clue = Clue::Pass { pass: guilt.step.pass.name.to_owned(), rule: guilt.rule }
                }
                (Ok(_), None) => clue = Clue::of_message(&failure),
                (Ok(unit), Some(run)) => {
                    unexplained.push((explained.len(), trial.clone(), unit, run))
                }
            }
        }
        explained.push(Failed { member: trial.member, settings: trial.settings, failure, clue });
    }
    let suspects = unexplained.iter().map(|(_, trial, unit, run)| (trial, unit, *run));
    for (operation, (index, ..)) in
        probe::first_wrong_operations(runner, suspects)?.into_iter().zip(&unexplained)
    {
        explained[*index].clue =
            operation.map_or(Clue::None, |name| Clue::Operation(name.to_owned()));
    }
    Ok(explained)
}

/// Runs the passes, checking `run` (or all runs) after each. Gives the result if they are innocent.
fn blame_passes(runner: &Runner, trial: &Trial, run: Option<usize>) -> Result<Unit, Box<Guilt>> {
    let checker = runner.checker(trial);
    let attempt = |step: Step, unit: &Unit, trace: &mut Trace| {
        let mut after = unit.clone();
        let checked = step.run(&mut after, trace).and_then(|has_changed| match has_changed {
            true => checker.check(&after, |index| run.is_none_or(|run| run == index)),
            false => Ok(()),
        });
        (after, checked)
    };
    let mut unit = runner.fresh_unit(trial);
    for (position, step) in runner.steps(&trial.settings).into_iter().enumerate() {
        let mut trace = Trace::default();
        let (after, checked) = attempt(step, &unit, &mut trace);
        let Err(failure) = checked else {
            unit = after;
            continue;
        };
        if let Some(fault) = step.fault {
            return Err(Box::new(Guilt {
                position,
                step,
                rule: fault.name.to_owned(),
                failure,
                before: unit,
                after,
            }));
        }
        let with_fuel = |fuel: u64| {
            let mut trace = Trace::with_fuel(fuel);
            let (after, checked) = attempt(step, &unit, &mut trace);
            (after, checked.err(), trace.last_rule())
        };
        // The fewest rewrites that break the unit.
        let (mut low, mut high) = (0, trace.rewrites());
        while low < high {
            let middle = low + (high - low) / 2;
            if with_fuel(middle).1.is_some() { high = middle } else { low = middle + 1 }
        }
        let (after, _, rule) = with_fuel(high);
        let before = high.checked_sub(1).map_or_else(|| unit.clone(), |fuel| with_fuel(fuel).0);
        return Err(Box::new(Guilt {
            position,
            step,
            rule: rule_name(rule, &failure),
            failure,
            before,
            after,
        }));
    }
    Ok(unit)
}

/// A crash is known by its message, whichever rewrite happened to come before it.
fn rule_name(rule: Option<&str>, failure: &Failure) -> String {
    let has_crashed = failure.run().is_none() && failure.kind == Kind::Crash;
    rule.filter(|_| !has_crashed).map_or_else(|| failure.gist(), str::to_owned)
}

pub fn dissect(runner: &Runner, trial: &Trial) -> Anatomy {
    let guilt = blame_passes(runner, trial, None).err();
    // A broken unit may not even print.
    let print = |unit: &Unit| {
        watch::guarded("printer", || unit.to_string()).unwrap_or_else(|failure| failure.details(""))
    };
    let guilty_rewrite = guilt.as_ref().map(|guilt| [print(&guilt.before), print(&guilt.after)]);
    let mut anatomy = Anatomy { guilty_rewrite, ..Anatomy::default() };
    let mut unit = runner.fresh_unit(trial);
    for (position, step) in runner.steps(&trial.settings).into_iter().enumerate() {
        let Ok(has_changed) = step.run(&mut unit, &mut Trace::default()) else { return anatomy };
        if has_changed {
            let is_guilty = guilt.as_ref().is_some_and(|guilt| guilt.position == position);
            anatomy.columns.push(Column {
                pass: step.pass.name.to_owned(),
                text: print(&unit),
                is_guilty,
            });
        }
        if esper::ir::verify(&unit).is_err() {
            return anatomy;
        }
    }
    let listing = runner.plant(&mut unit).and_then(|()| {
        watch::guarded(&runner.lane.backend, || {
            runner.lane.engine().listing(&unit, &trial.settings)
        })
    });
    Anatomy { listing: listing.ok().flatten(), ..anatomy }
}
