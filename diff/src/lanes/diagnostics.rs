//! The lane that puts known errors into each unit and checks their codes.

use super::interpreted::Interpreted;
use super::{Engine, Outcomes, Subject, Trouble};
use crate::outcome::{Failure, Kind};

pub struct PlantedErrors;

impl Engine for PlantedErrors {
    fn run(&self, batch: Vec<Subject>) -> Result<Outcomes, Trouble> {
        for Subject { program, .. } in &batch {
            // The program alone chooses the errors, so that a stored finding repeats.
            let args = program.runs.iter().flat_map(|run| &run.args);
            let size = program.unit.instruction_count() as u64;
            let entropy = args.fold(size, |entropy, arg| entropy.rotate_left(7) ^ arg);
            esper_mistakes::check_program(program, entropy).map_err(|failure| {
                Failure::of_compiler(Kind::Mismatch, format!("error: {failure}"))
            })?;
        }
        // The control: without those errors, the text parses and each run ends as it should.
        Interpreted::Text.run(batch)
    }

    fn self_test(&self) -> Option<Result<(), String>> {
        Some(esper_mistakes::self_test())
    }
}
