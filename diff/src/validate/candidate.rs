//! The pass that is being validated, in each of its three forms.

use super::Pass;
use super::messages::{Flaw, Stop};
use crate::cpu;
use crate::faults::Planted;
use crate::outcome::{Failure, Kind};
use crate::process::{self, Finished};
use crate::worker::protocol::Patience;
use crate::worker::watch;
use anyhow::anyhow;
use esper::ir::{self, Unit};
use esper::opt::{self, Trace};
use serde::{Deserialize, Serialize};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

/// What a shell exits with when it cannot find a program, or cannot execute it.
const NOT_FOUND: i32 = 127;
const NOT_EXECUTABLE: i32 = 126;

/// A shell adds this to the number of the signal that ended a program.
const SIGNALLED: i32 = 128;

#[derive(Clone, Serialize, Deserialize)]
pub enum Candidate {
    /// A row of the pass table.
    BuiltIn(String),
    /// A line for the shell, and how long it may take on a small unit.
    Command(String, Duration),
    /// It cannot be sent to another process, so its workers are threads.
    #[serde(skip)]
    Own(Arc<dyn Pass>),
}

impl Candidate {
    fn pass(&self) -> Option<&dyn Pass> {
        match self {
            Candidate::BuiltIn(name) => Some(opt::find(name).expect("checked at the start")),
            Candidate::Command(..) => None,
            Candidate::Own(pass) => Some(&**pass),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Candidate::BuiltIn(name) | Candidate::Command(name, _) => name,
            Candidate::Own(pass) => pass.name(),
        }
    }

    /// A fault that is planted in it counts as one.
    pub fn rules(&self, planted: &Planted) -> Vec<&'static str> {
        let faults = planted.hosted_by(self.name()).map(|fault| fault.name);
        faults.chain(self.pass().map_or(Vec::new(), Pass::rules)).collect()
    }

    /// The form in which it shares an `Editor` with the passes around it, if it has one.
    pub fn in_table_form(&self, planted: &Planted) -> Option<&opt::Pass> {
        self.pass()?.in_table_form().filter(|_| planted.hosted_by(self.name()).next().is_none())
    }

    /// A clock that counts the CPU time of [`apply`](Self::apply).
    pub fn cpu_time(&self) -> Duration {
        if self.pass().is_some() { cpu::thread_cpu_time() } else { cpu::cpu_time() }
    }

    /// What it makes of `unit`, which may not verify.
    pub fn apply(
        &self,
        mut unit: Unit,
        trace: &mut Trace,
        planted: &Planted,
        patience: Patience,
    ) -> Result<Unit, Stop> {
        let instructions = unit.instruction_count();
        if let Candidate::Command(line, timeout) = self {
            let share = patience.duration().div_duration_f64(Patience::Long.duration());
            let timeout = timeout.mul_f64(share.max(0.05)) + watch::time_to_compile(instructions);
            return run_command(line, &unit, timeout);
        }
        let pass = self.pass().expect("it is no command");
        watch::set_budget_of_pass(patience.duration() + watch::time_to_compile(instructions));
        let ran = watch::guarded(pass.name(), || {
            trace.start(pass.name());
            for fault in planted.hosted_by(pass.name()) {
                if trace.fuel != Some(0) && fault.apply(&mut unit) {
                    trace.allows(fault.name);
                    if ir::verify(&unit).is_err() {
                        return;
                    }
                }
            }
            pass.run(&mut unit, trace)
        });
        ran.map_err(|failure| Flaw::new("it panics", failure))?;
        Ok(unit)
    }
}

fn run_command(line: &str, unit: &Unit, timeout: Duration) -> Result<Unit, Stop> {
    let mut shell = Command::new("sh");
    let finished = process::filter(shell.args(["-c", line]), unit.to_string().as_bytes(), timeout)?;
    let flaw = |problem: &str, kind, details: String| {
        Stop::from(Flaw::new(
            &format!("the command {problem}"),
            Failure::of_compiler(kind, details),
        ))
    };
    let nonsense = |details| flaw("prints nonsense", Kind::InvalidIr, details);
    match finished.code() {
        Some(0) if finished.stdout.trim_ascii().is_empty() => {
            Err(nonsense("it printed nothing, where a unit was expected".into()))
        }
        Some(0) => ir::parse_bytes(&finished.stdout, "output").map_err(|errors| {
            let problem = match errors[0].code.name().starts_with("parse.") {
                true => "the command prints nonsense",
                false => super::judge::DOES_NOT_VERIFY,
            };
            let printed = &finished.stdout[..finished.stdout.len().min(1 << 20)];
            let after = Some(String::from_utf8_lossy(printed).into_owned());
            let failure = Failure::of_compiler(Kind::InvalidIr, &errors[0]);
            Flaw { after, ..Flaw::new(problem, failure) }.into()
        }),
        Some(NOT_FOUND) => Err(cannot_start("is missing", &finished)),
        Some(NOT_EXECUTABLE) => Err(cannot_start("cannot be executed", &finished)),
        _ if finished.stdout.len() as u64 >= process::OUTPUT_LIMIT => {
            Err(nonsense("it does not stop printing".into()))
        }
        _ if finished.status.is_none() => {
            let limit = timeout.as_secs_f64();
            Err(flaw(
                "hangs",
                Kind::Hang,
                format!("it timed out after {limit:.1} s; see --timeout"),
            ))
        }
        Some(code) if code > SIGNALLED && code < SIGNALLED + 32 => {
            let signal = process::signal_name(code - SIGNALLED);
            Err(flaw("crashes", Kind::Crash, format!("{signal}, {}", finished.describe())))
        }
        _ => Err(flaw("crashes", Kind::Crash, finished.describe())),
    }
}

fn cannot_start(why: &str, finished: &Finished) -> Stop {
    anyhow!("the pass command {why}: {}", String::from_utf8_lossy(&finished.stderr).trim()).into()
}
