//! The worker's side of a validation: it runs the pass, and checks what comes out.

use super::behaviour::{self, check_interface, check_runs};
use super::candidate::Candidate;
use super::fingerprint::Fingerprint;
use super::messages::{Answer, Flaw, Purpose, Question, Stop};
use super::report::Effect;
use super::specimen::{Source, Specimen};
use crate::case::case_text;
use crate::faults::Planted;
use crate::outcome::{Failure, Kind};
use crate::worker::protocol::{Patience, Setup};
use crate::worker::{Loaded, watch};
use anyhow::{Context, Result, anyhow};
use esper::archive::serialize;
use esper::ir::{self, Target, Unit};
use esper::opt::exhaustive::{self, Depth};
use esper::opt::{self, Trace};
use esper_gen::Program;
use std::time::Duration;

pub const DOES_NOT_VERIFY: &str = "its output does not verify";

pub const OTHER_PASSES: &str = "the passes around it";

/// An `Editor` fires this rule on behalf of whichever pass opens it.
const TIDYING: (&str, &str) = ("cf_opt", "dead_blocks");

/// How often the pass runs again on a unit that is already suspected, in case it varies only at times.
const REPEATS_ON_A_SUSPECT: usize = 6;

const LONGEST_RULE_CHECK: Duration = Duration::from_secs(600);

pub struct Judge {
    candidate: Candidate,
    planted: Planted,
    /// Questions in a row are often about one unit, whose runs may be long.
    last: Option<(Source, Loaded)>,
}

/// One specimen on its way through the pass.
struct Hearing<'a> {
    judge: &'a Judge,
    case: &'a Loaded,
    specimen: &'a Specimen,
    purpose: Purpose,
}

impl Judge {
    pub fn new(setup: &Setup) -> Option<Judge> {
        let candidate = setup.candidate.clone()?;
        Some(Judge { candidate, planted: setup.planted.clone(), last: None })
    }

    pub fn answer(&mut self, question: &Question) -> Result<Answer> {
        let mut answer = Answer::default();
        let answered = match question {
            Question::Examine(specimen, purpose) => self.examine(specimen, *purpose, &mut answer),
            Question::Time(source, tries) => self.time(source, *tries, &mut answer),
            Question::CheckRule(rule, is_full) => self.check_rule(rule, *is_full, &mut answer),
        };
        watch::set_narrating(false);
        match answered {
            Ok(()) => {}
            Err(Stop::Flawed(flaw)) => answer.flaw = Some(*flaw),
            Err(Stop::Foreign(what)) => answer.foreign = Some(what),
            Err(Stop::Broken(error)) => return Err(error),
        }
        Ok(answer)
    }

    /// What the pass makes of a specimen on which it was right, for the lanes to run.
    pub fn output(&self, specimen: &Specimen) -> Result<Program> {
        let case = &Loaded::new(specimen.source.case()?.0, None);
        let hearing = Hearing { judge: self, case, specimen, purpose: Purpose::Search };
        let made = hearing.input().and_then(|unit| hearing.output(&unit, &mut Trace::default()));
        match made {
            Ok(unit) => Ok(Program { runs: behaviour::runs_in(case, &unit), unit }),
            Err(Stop::Broken(error)) => Err(error),
            Err(_) => Err(anyhow!("the pass fails on a unit on which it worked before")),
        }
    }

    fn examine(
        &mut self,
        specimen: &Specimen,
        purpose: Purpose,
        answer: &mut Answer,
    ) -> Result<(), Stop> {
        if self.last.as_ref().is_none_or(|last| last.0 != specimen.source) {
            let (case, genes_read) = specimen.source.case()?;
            let case = Loaded::new(case, None);
            case.report_reference(0, &mut answer.reference);
            answer.genes_read = genes_read;
            self.last = Some((specimen.source.clone(), case));
        }
        watch::set_narrating(purpose == Purpose::Explain);
        let case = &self.last.as_ref().context("no unit is loaded")?.1;
        Hearing { judge: self, case, specimen, purpose }.hold(answer)
    }

    fn time(&self, source: &Source, tries: u32, answer: &mut Answer) -> Result<(), Stop> {
        let unit = source.case()?.0.program.unit;
        (answer.instructions, answer.cpu_seconds) = (unit.instruction_count(), f64::INFINITY);
        for _ in 0..tries {
            let (copy, mut trace) = (unit.clone(), Trace::default());
            let start = self.candidate.cpu_time();
            let output = self.candidate.apply(copy, &mut trace, &self.planted, Patience::Long)?;
            let seconds = (self.candidate.cpu_time() - start).as_secs_f64();
            answer.cpu_seconds = answer.cpu_seconds.min(seconds);
            verify(&output)?;
        }
        Ok(())
    }

    fn check_rule(&self, rule: &str, is_full: bool, answer: &mut Answer) -> Result<(), Stop> {
        let pass = opt::find(self.candidate.name()).map_err(|error| anyhow!(error))?;
        let Some(rule) = pass.rules().into_iter().find(|&own| own == rule) else { return Ok(()) };
        let depth = if is_full { Depth::Full } else { Depth::Quick };
        watch::set_budget(LONGEST_RULE_CHECK);
        let check = watch::guarded(pass.name, || exhaustive::check_rule(pass, rule, depth));
        let check = check.map_err(|failure| Flaw::new("it panics", failure))?;
        let Some(check) = check.filter(|check| !check.is_about_memory) else { return Ok(()) };
        answer.cases = Some(check.cases);
        let Some(found) = check.counterexample else { return Ok(()) };
        let failure = Failure::of_compiler(Kind::Mismatch, found.problem);
        Err(Stop::from(Flaw {
            rule: Some(rule.to_owned()),
            before: Some(found.before.to_string()),
            after: Some(printed(&found.after)),
            ..Flaw::new("a rule is wrong for some operands", failure)
        }))
    }
}

impl Hearing<'_> {
    fn hold(&self, answer: &mut Answer) -> Result<(), Stop> {
        let input = self.input()?;
        let heard = self.hear(&input, answer);
        if matches!(heard, Err(Stop::Flawed(_))) && !self.specimen.place.before.is_empty() {
            self.check_others(&input)?;
        }
        heard.map_err(|stop| {
            stop.with(|flaw| {
                flaw.before = Some(input.to_string());
                if self.purpose == Purpose::Explain {
                    flaw.rule = self.guilty_rule(&input);
                }
            })
        })
    }

    fn hear(&self, input: &Unit, answer: &mut Answer) -> Result<(), Stop> {
        let mut trace = Trace::default();
        let output = self.output(input, &mut trace)?;
        self.check_determinism(input, &output)?;

        let mut was_tidied = false;
        for (pass, rule, count) in trace.fired() {
            match (pass, rule) == TIDYING && pass != self.judge.candidate.name() {
                true => was_tidied = true,
                false => answer.rules.push((rule.to_owned(), count)),
            }
        }
        let (old, new) = (Fingerprint::of(input), Fingerprint::of(&output));
        answer.has_changed = old.live != new.live || (old != new && !was_tidied);
        if !answer.has_changed {
            return Ok(());
        }
        self.check_behaviour(&output).map_err(|stop| showing(stop, &output))?;
        answer.compared_runs = self.case.reference(Target::HOST).comparable(true).count();
        if self.purpose == Purpose::Explain {
            let program =
                Program { runs: behaviour::runs_in(self.case, input), unit: input.clone() };
            let before = case_text(&program, &Default::default(), |_| None);
            answer.texts = Some([before, output.to_string()]);
        }
        let finished = self.finish_pipeline(input, output)?;
        if self.purpose == Purpose::Measure {
            let without = self.pipeline_without(input)?;
            answer.effect = Some(Effect::of(self.cost(&without)?, self.cost(&finished)?));
        }
        Ok(())
    }

    /// Runs `work` on a copy of `unit` that is laid out as the specimen says.
    fn in_layout<E>(
        &self,
        unit: &Unit,
        work: impl FnOnce(Unit) -> Result<Unit, E>,
    ) -> Result<Unit, E> {
        let mut unit = unit.clone();
        unit.layout_for(if self.specimen.is_narrow { Target::Wasm32 } else { Target::HOST });
        let mut unit = work(unit)?;
        unit.layout_for(Target::HOST);
        Ok(unit)
    }

    fn run_passes(&self, passes: &[&opt::Pass], unit: &Unit) -> Result<Unit, Stop> {
        let budget = watch::time_to_compile(unit.instruction_count());
        watch::set_budget_of_pass(self.purpose.patience().duration() + budget);
        self.in_layout(unit, |mut unit| {
            let run = || opt::run_passes(passes.iter().copied(), &mut unit, &mut Trace::default());
            let ran = watch::guarded(OTHER_PASSES, run);
            ran.map_err(|failure| Flaw::new("a pass panics", failure))?;
            if !passes.is_empty() {
                verify(&unit)?;
            }
            Ok(unit)
        })
    }

    /// The unit as the pass gets it.
    fn input(&self) -> Result<Unit, Stop> {
        let passes = passes(&self.specimen.place.before);
        self.run_passes(&passes, &self.case.case.program.unit).map_err(foreign)
    }

    /// The unit as the pass leaves it, verified.
    fn output(&self, input: &Unit, trace: &mut Trace) -> Result<Unit, Stop> {
        let (Judge { candidate, planted, .. }, patience) = (self.judge, self.purpose.patience());
        let output =
            self.in_layout(input, |unit| candidate.apply(unit, trace, planted, patience))?;
        let checked = verify(&output).and_then(|()| check_interface(input, &output));
        checked.map_err(|stop| showing(stop, &output))?;
        Ok(output)
    }

    fn check_determinism(&self, input: &Unit, output: &Unit) -> Result<(), Stop> {
        let is_suspect = matches!(self.purpose, Purpose::Reduce | Purpose::Explain);
        // Starting a command is most of what a reduction costs.
        let is_cheap = !matches!(self.judge.candidate, Candidate::Command(..));
        let is_repeated = is_suspect && (is_cheap || self.purpose == Purpose::Explain);
        let archive = serialize(output);
        for _ in 0..if is_repeated { REPEATS_ON_A_SUSPECT } else { 1 } {
            let again = self.output(input, &mut Trace::default())?;
            // Archives are quicker to make than texts, but also differ in what a text leaves out.
            if serialize(&again) == archive {
                continue;
            }
            let (first, second) = (output.to_string(), again.to_string());
            if second != first {
                let diff = crate::unified::diff(("first", &first), ("second", &second));
                let failure = Failure::of_compiler(Kind::Nondeterminism, diff);
                let problem = "it gives two outputs for one input";
                return Err(Flaw { after: Some(first), ..Flaw::new(problem, failure) }.into());
            }
        }
        Ok(())
    }

    fn check_behaviour(&self, unit: &Unit) -> Result<(), Stop> {
        check_runs(self.case, unit, Target::HOST)?;
        check_runs(self.case, unit, Target::Wasm32)
            .map_err(|stop| stop.with(|flaw| flaw.problem += " with 4-byte pointers"))?;
        behaviour::check_endless_runs(self.case, unit)?;
        behaviour::check_weak_symbols(self.case, unit)
    }

    /// Stops if `unit`, which the pass had no part in, is wrong.
    fn check_others(&self, unit: &Unit) -> Result<(), Stop> {
        self.check_behaviour(unit).map_err(foreign)
    }

    fn pipeline_without(&self, input: &Unit) -> Result<Unit, Stop> {
        self.run_passes(&passes(&self.specimen.place.after), input).map_err(foreign)
    }

    /// Runs the later passes as a compiler would, with the `Editor` that this one leaves them.
    fn finish_pipeline(&self, input: &Unit, output: Unit) -> Result<Unit, Stop> {
        let later = passes(&self.specimen.place.after);
        if later.is_empty() {
            return Ok(output);
        }
        let checked = |passes: &[&opt::Pass], unit| {
            let unit = self.run_passes(passes, unit)?;
            check_runs(self.case, &unit, Target::HOST).map_err(|stop| showing(stop, &unit))?;
            Ok(unit)
        };
        let finished = match self.judge.candidate.in_table_form(&self.judge.planted) {
            Some(pass) => checked(&[&[pass], &later[..]].concat(), input),
            None => checked(&later, &output),
        };
        finished.or_else(|stop: Stop| {
            self.check_others(&self.pipeline_without(input)?)?;
            let is_output_to_blame = checked(&later, &output).is_err();
            Err(stop.with(|flaw| {
                flaw.problem += match is_output_to_blame {
                    true => " when later passes work on its output",
                    false => " when later passes go on with its Editor, which may be out of date",
                };
                flaw.blame = is_output_to_blame.then(|| self.specimen.place.after.join(","));
            }))
        })
    }

    /// Instructions, and steps in all runs.
    fn cost(&self, unit: &Unit) -> Result<[u64; 2], Stop> {
        let steps = check_runs(self.case, unit, Target::HOST).map_err(foreign)?;
        Ok([Fingerprint::of(unit).instructions, steps])
    }

    /// The rule of the first rewrite after which the unit is wrong.
    fn guilty_rule(&self, input: &Unit) -> Option<String> {
        let attempt = |mut trace: Trace| {
            let checked =
                self.output(input, &mut trace).and_then(|unit| self.check_behaviour(&unit));
            checked.is_err().then_some(trace)
        };
        let (mut low, mut high) = (0, attempt(Trace::default())?.rewrites());
        while low < high {
            let middle = low + (high - low) / 2;
            if attempt(Trace::with_fuel(middle)).is_some() {
                high = middle
            } else {
                low = middle + 1
            }
        }
        let rule = attempt(Trace::with_fuel(high))?.last_rule();
        rule.filter(|&rule| rule != TIDYING.1).map(str::to_owned)
    }
}

fn passes(names: &[String]) -> Vec<&'static opt::Pass> {
    names.iter().filter_map(|name| opt::find(name).ok()).collect()
}

/// A unit that a pass has mangled may be too much for the verifier, or for the printer.
fn verify(unit: &Unit) -> Result<(), Stop> {
    watch::set_budget(Patience::Long.duration() + watch::time_to_compile(unit.instruction_count()));
    let message = match watch::guarded("the verifier", || ir::verify(unit)) {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(errors)) => errors[0].to_string(),
        Err(failure) => failure.details(""),
    };
    Err(Flaw::new(DOES_NOT_VERIFY, Failure::of_compiler(Kind::InvalidIr, message)).into())
}

fn printed(unit: &Unit) -> String {
    watch::guarded("the printer", || unit.to_string())
        .unwrap_or_else(|_| "; too broken to be printed\n".to_owned())
}

fn showing(stop: Stop, unit: &Unit) -> Stop {
    stop.with(|flaw| flaw.after = Some(printed(unit)))
}

fn foreign(stop: Stop) -> Stop {
    match stop {
        Stop::Flawed(flaw) => Stop::Foreign(format!("in the other passes, {}", flaw.problem)),
        stop => stop,
    }
}
