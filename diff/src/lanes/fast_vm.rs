//! Lanes that run a unit in the fast VM. It runs in the worker's own memory, so a mistake in it may
//! kill or hang the worker, which is a finding.

use super::{Engine, Outcomes, Subject, Trouble};
use crate::outcome::{Failure, Kind, Outcome};
use crate::pipeline;
use esper::fast_vm::FastVm;
use esper::ir::Code;
use esper::vm::{self, Ending, Limits, Vm};
use esper_gen::Run;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fast {
    /// With no limit on steps, which gives other code than any limit does.
    Unlimited,
    /// Beside the checked VM, with limits that some runs pass.
    Limited,
}

impl Fast {
    fn run_one(self, subject: Subject) -> Result<Vec<Option<Outcome>>, Failure> {
        let (unit, longest) = (&subject.program.unit, subject.longest_run);
        let ample = pipeline::limits_after_passes(longest);
        let limits = match self {
            Fast::Unlimited => Limits { steps: 0, ..ample },
            Fast::Limited if longest % 3 == 0 => Limits { depth: 2, ..ample },
            Fast::Limited => Limits { steps: longest - longest / 8, ..ample },
        };
        // SAFETY: the checked VM has found these runs defined. If a pass or a planted fault has
        // spoilt that, the worker is there to be lost.
        let mut fast = unsafe { FastVm::new(unit, limits) }
            .map_err(|error| Failure::of_compiler(Kind::CompileError, format!("error: {error}")))?;
        let mut checked = (self == Fast::Limited).then(|| Vm::new(unit, limits));
        let run = |run: &Run| {
            fast.reset();
            let mut actual = fast.run(run.entry, &run.args);
            if let Some(checked) = &mut checked {
                checked.reset();
                let expected = checked.run(run.entry, &run.args);
                if !meets_limits_alike(&expected, &actual) {
                    let vm::Outcome { ending, steps, .. } = expected;
                    let note = format!("({} steps, but {steps} and {ending:?})\n", actual.steps);
                    actual.output.extend(note.bytes());
                } else if limit_passed(&expected).is_some() {
                    return None;
                }
            }
            Some(Outcome::of_vm(actual, &unit.decls.signature(run.entry).results))
        };
        Ok(subject.program.runs.iter().map(run).collect())
    }
}

fn limit_passed(outcome: &vm::Outcome) -> Option<Code> {
    let Ending::Failed(error) = &outcome.ending else { return None };
    Some(error.code).filter(|code| matches!(code, Code::ExecStepLimit | Code::ExecDepthLimit))
}

/// The fast VM counts steps only at calls and at the ends of blocks, so it may trap first.
fn meets_limits_alike(checked: &vm::Outcome, fast: &vm::Outcome) -> bool {
    match (limit_passed(checked), &fast.ending) {
        (Some(Code::ExecStepLimit), Ending::Trapped) => checked.output == fast.output,
        (Some(code), _) => limit_passed(fast) == Some(code) && checked.output == fast.output,
        (None, Ending::Trapped) => true,
        (None, _) => checked.steps == fast.steps,
    }
}

impl Engine for Fast {
    fn run(&self, batch: Vec<Subject>) -> Result<Outcomes, Trouble> {
        Ok(batch.into_iter().map(|subject| self.run_one(subject)).collect::<Result<_, _>>()?)
    }
}
