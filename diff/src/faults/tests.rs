use super::*;
use crate::case::Case;
use crate::oracle::Reference;
use crate::pipeline::Checker;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

fn known_bugs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus/known_bugs")
}

fn read(path: &Path) -> Case {
    Case::parse(&std::fs::read_to_string(path).unwrap(), "case.esp").unwrap()
}

#[test]
fn the_catalogue_is_large_and_a_third_is_held_out() {
    let held_out = catalogue().filter(|fault| fault.is_held_out()).count();
    assert!(catalogue().count() >= 66 && 3 * held_out >= catalogue().count());
    assert_eq!(all().map(|fault| fault.name).collect::<HashSet<_>>().len(), all().count());
}

#[test]
fn each_catalogued_fault_changes_a_run_of_its_case() {
    let is_harmless = |fault: &&Fault| {
        let case = read(&known_bugs().join(fault.model.unwrap().case).with_extension("esp"));
        let reference = Reference::new(&case, 8, None);
        let checker = Checker { runs: &case.program.runs, reference: &reference, pointer_size: 8 };
        let mut unit = case.program.unit.clone();
        assert_eq!((&reference.failure, checker.check(&unit, |_| true)), (&None, Ok(())));
        let has_fired = fault.apply(&mut unit);
        let failure = checker.check(&unit, |_| true).err();
        !has_fired || failure.and_then(|failure| failure.run()).is_none()
    };
    let harmless: Vec<_> = catalogue().filter(is_harmless).map(|fault| fault.name).collect();
    assert!(harmless.is_empty(), "{harmless:?}");
}

fn assert_stays_valid(unit: &Unit, faults: impl Iterator<Item = &'static Fault>) {
    for fault in faults {
        let mut unit = unit.clone();
        if fault.apply(&mut unit) {
            esper::ir::verify(&unit).unwrap_or_else(|errors| panic!("{}: {errors}", fault.name));
        }
    }
}

/// A unit that does not verify would be noticed for the wrong reason.
#[test]
fn catalogued_faults_leave_valid_units() {
    for entry in walkdir::WalkDir::new(known_bugs()) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "esp") {
            assert_stays_valid(&read(&path).program.unit, catalogue());
        }
    }
    for index in 0..60 {
        let unit = esper_gen::from_seed(1, index, &Default::default()).unit;
        assert_stays_valid(&unit, catalogue().filter(|fault| !fault.is_held_out()));
    }
}
