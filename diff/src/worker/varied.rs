//! Puts variants in the place of the cases that a lane is to run.

use super::protocol::{Clue, Failed};
use super::trial::{Loaded, Trial};
use super::watch;
use crate::case::Case;
use crate::lanes::Lane;
use crate::oracle::Expected;
use crate::outcome::{Failure, Kind};
use crate::variants::Variant;
use esper::ir::{Target, Unit, verify};
use esper_gen::Program;
use std::time::Duration;

/// For each trial: nothing if it asks for no variant, or else the variant, or why it is wrong.
pub struct Variants(Vec<Option<Result<Loaded, Box<Failed>>>>);

impl Variants {
    pub fn new(lane: &Lane, trials: &[Trial]) -> Variants {
        let vary = |trial: &Trial| Some(vary(trial, lane.variant.and(trial.settings.variant)?));
        Variants(trials.iter().map(vary).collect())
    }

    /// The trials to run. No compiler sees a variant that is wrong.
    pub fn substitute<'a>(&'a self, trials: Vec<Trial<'a>>) -> Vec<Trial<'a>> {
        let substitute = |(trial, variant): (Trial<'a>, &'a Option<Result<_, _>>)| match variant {
            None => Some(trial),
            Some(variant) => Some(Trial { case: variant.as_ref().ok()?, ..trial }),
        };
        trials.into_iter().zip(&self.0).filter_map(substitute).collect()
    }

    pub fn failures(&self) -> impl Iterator<Item = Failed> {
        self.0.iter().flatten().filter_map(|variant| Some(*variant.as_ref().err()?.clone()))
    }
}

fn vary(trial: &Trial, variant: Variant) -> Result<Loaded, Box<Failed>> {
    let program = &trial.case.case.program;
    let time = trial.case.reference(Target::HOST).time;
    watch::set_budget(Duration::from_secs(60) + 100 * time);
    let made = watch::guarded("variant", || load(trial.case, variant.of(program)));
    made.flatten().map_err(|failure| {
        let blame = || variant.guilty_rule(program, |unit| load(trial.case, unit.clone()).is_ok());
        let rule = watch::guarded("variant", blame).ok().flatten();
        let clue = Clue::Variant(rule.map_or_else(|| failure.gist(), str::to_owned));
        Box::new(Failed { member: trial.member, settings: trial.settings.clone(), failure, clue })
    })
}

/// `unit` with the runs of `original`, unless the VM tells the two apart.
fn load(original: &Loaded, unit: Unit) -> Result<Loaded, Failure> {
    let wrong = |kind, details: &dyn std::fmt::Display| {
        Failure::of_compiler(kind, format!("the harness has made a wrong variant\n{details}"))
    };
    verify(&unit).map_err(|errors| wrong(Kind::InvalidIr, &errors))?;
    let Case { program, expectations, .. } = &original.case;
    let program = Program { unit, runs: program.runs.clone() };
    let varied = Loaded::new(Case { expectations: expectations.clone(), ..program.into() }, None);
    let reference = varied.reference(Target::HOST);
    for (index, expected) in original.reference(Target::HOST).comparable(true) {
        let failure = match &reference.runs[index] {
            // A variant takes more steps and more stack, and may pass a limit.
            Expected::Discarded(_) => None,
            Expected::Shows(actual) if actual == expected => None,
            Expected::Shows(actual) => {
                Some(Failure::of_run(index, expected, actual).details("variant"))
            }
            Expected::TrapsUnoptimised(_) | Expected::Undefined => {
                Some("a run is undefined".into())
            }
        };
        failure.map_or(Ok(()), |details| Err(wrong(Kind::Mismatch, &details)))?;
    }
    Ok(varied)
}
