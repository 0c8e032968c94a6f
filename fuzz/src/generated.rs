//! The targets whose input is bytes for the generator. `esper-diff` reads those bytes the same way.

use crate::{Check, Seeds};
use anyhow::Result;
use esper::ir::{CodegenOptions, OptLevel, Target};
use esper::opt::{self, Trace};
use esper_diff::{Case, InProcess};

/// The lanes that need no other compiler.
const OWN_LANES: &[&str] = &[
    "text",
    "archive",
    "c-builder",
    "merge",
    "fast-vm",
    "fast-vm-opt",
    "x64",
    "x64-opt",
    "arm64",
    "arm64-opt",
];

/// The generator spends this many bytes on a statement.
const GENE: usize = 4;
/// More than most units take. Bytes that it never reads would only dilute mutations.
const SEED_LENGTH: usize = 100 * GENE;

pub fn differential(plant: &[String]) -> Result<Check> {
    in_one_of(OWN_LANES, plant)
}

pub fn passes(plant: &[String]) -> Result<Check> {
    in_one_of(&["vm-opt"], plant)
}

pub fn diagnostics(plant: &[String]) -> Result<Check> {
    in_one_of(&["diagnostics"], plant)
}

/// The last byte chooses the lane, so the engine spends its time where there is code left to reach.
fn in_one_of(names: &[&str], plant: &[String]) -> Result<Check> {
    let lanes = InProcess::new(names, plant)?;
    Ok(Box::new(move |bytes| {
        let choice = usize::from(bytes.last().copied().unwrap_or(0)) % lanes.names().len();
        lanes.check(Case::from_fuzzer_input(bytes), &lanes.names()[choice])
    }))
}

/// Has the checker prove each allocation, on both processors, before and after the passes.
pub fn regalloc(_plant: &[String]) -> Result<Check> {
    Ok(Box::new(|bytes| {
        let Case { program, settings, .. } = Case::from_fuzzer_input(bytes);
        let (mut unit, settings) = (program.unit, &settings[0]);
        let passes = settings.pipeline();
        for (opt, passes) in [(OptLevel::O0, &[][..]), (OptLevel::O2, &passes)] {
            opt::run_passes(passes.iter().copied(), &mut unit, &mut Trace::default());
            for (target, features) in
                [(Target::X86_64Linux, settings.features), (Target::Arm64Linux, None)]
            {
                let (features, baseline) =
                    (features.unwrap_or_default(), CodegenOptions::new(target));
                let options = CodegenOptions { opt, features, check_allocation: true, ..baseline };
                esper::native::compile(&unit, &options)?;
            }
        }
        Ok(())
    }))
}

pub fn seeds() -> Result<Seeds> {
    let bytes =
        |index| esper_gen::seed_bytes(0, index, &Default::default())[..SEED_LENGTH].to_vec();
    // A whole gene, inserted between two others, adds a statement and leaves the rest in step.
    let words = bytes(0).chunks(GENE).map(<[u8]>::to_vec).collect();
    Ok(Seeds { inputs: (1..=128).map(bytes).collect(), words })
}
