//! Each target as an ordinary test: its seeds, then seeded mutations.

use esper_fuzz::{Seeds, TARGETS, Target, find};

/// A count and not a time, so that a quicker machine tries no input that a slower one has not.
const MUTANTS: usize = 1000;

/// The seeds, and then mutants of them without end.
fn inputs(target: &Target) -> (Vec<Vec<u8>>, impl Iterator<Item = Vec<u8>>) {
    let Seeds { inputs, words } = (target.seeds)().unwrap();
    let (seeds, mut rng) = (inputs.clone(), fastrand::Rng::with_seed(1));
    let mutants = std::iter::repeat_with(move || {
        let mut input = rng.choice(&inputs).unwrap().clone();
        let at = rng.usize(..input.len());
        match rng.u8(..4) {
            0 => input.truncate(at),
            1 => drop(input.splice(at..at, rng.choice(&words).unwrap().clone())),
            _ => input[at] = rng.u8(..),
        }
        input
    });
    (seeds, mutants)
}

#[test]
fn each_target_passes_its_seeds_and_their_mutants() {
    for target in TARGETS {
        let (check, (seeds, mutants)) = ((target.prepare)(&[]).unwrap(), inputs(target));
        let mutants = mutants.take(MUTANTS);
        for (index, input) in seeds.into_iter().chain([Vec::new()]).chain(mutants).enumerate() {
            check(&input).unwrap_or_else(|error| panic!("{} on {index}: {error:#}", target.name));
        }
    }
}

#[test]
fn inputs_that_once_failed_pass() {
    for folder in std::fs::read_dir("regressions").unwrap().map(Result::unwrap) {
        let check = (find(folder.file_name().to_str().unwrap()).unwrap().prepare)(&[]).unwrap();
        for file in folder.path().read_dir().unwrap().map(|file| file.unwrap().path()) {
            let checked = check(&std::fs::read(&file).unwrap());
            checked.unwrap_or_else(|error| panic!("{}: {error:#}", file.display()));
        }
    }
}

#[test]
fn a_planted_bug_is_found() {
    for (name, fault) in [
        ("differential", "narrow-shift"),
        ("passes", "signed-compare"),
        ("text", "signed-remainder"),
        ("archive", "signed-remainder"),
    ] {
        let target = find(name).unwrap();
        let (check, (seeds, mutants)) =
            ((target.prepare)(&[fault.into()]).unwrap(), inputs(target));
        let mut inputs = seeds.into_iter().chain(mutants.take(5000));
        let error = inputs.find_map(|input| check(&input).err());
        assert!(error.is_some_and(|error| error.to_string().starts_with("mismatch")), "{name}");
    }
}

#[test]
fn libfuzzer_has_a_program_for_each_target() {
    for Target { name, .. } in TARGETS {
        assert!(include_str!("../Cargo.toml").contains(&format!("\"targets/{name}.rs\"")));
        let program = std::fs::read_to_string(format!("targets/{name}.rs")).unwrap();
        assert!(program.contains(&format!("start(\"{name}\")")), "{name}");
    }
}
