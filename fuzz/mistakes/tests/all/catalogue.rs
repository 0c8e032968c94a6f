//! Every code keeps its number and name, and has a case and a row in the manual.

use crate::{in_repository, provoked};
use esper::{Code, Limits, Runner};
use std::collections::HashSet;
use std::fs;

/// The names of the hundreds, from 100 on.
const BANDS: [&str; 8] = ["parse", "build", "exec", "codegen", "rt", "link", "archive", "import"];

fn codes() -> Vec<(u32, &'static str)> {
    Code::ALL.iter().map(|code| (code.number(), code.name())).collect()
}

fn lock_file() -> String {
    fs::read_to_string(in_repository("corpus/diagnostics/codes.lock")).unwrap()
}

fn check_lock(lock: &str, codes: &[(u32, &str)]) -> Result<(), String> {
    let lines = lock.lines().filter(|line| !line.starts_with('#'));
    let locked: Vec<(u32, &str)> = lines
        .map(|line| {
            line.split_once(' ').map(|(number, name)| (number.parse().unwrap(), name)).unwrap()
        })
        .collect();
    let (mut numbers, mut names) = (HashSet::new(), HashSet::new());
    for entry @ &(number, name) in &locked {
        if !numbers.insert(number) || !names.insert(name) {
            return Err(format!("{number} {name} reuses a number or a name"));
        }
        if name.split('.').next() != BANDS.get((number as usize / 100).wrapping_sub(1)).copied() {
            return Err(format!("{number} is outside the band of {name}"));
        }
        if !codes.contains(entry) {
            return Err(format!("{number} {name} was removed, renamed or renumbered"));
        }
    }
    match codes.iter().find(|code| !locked.contains(code)) {
        Some((number, name)) => Err(format!("add '{number} {name}' to codes.lock")),
        None => Ok(()),
    }
}

#[test]
fn the_codes_are_those_of_the_lock_file() {
    check_lock(&lock_file(), &codes()).unwrap();
}

#[test]
fn the_lock_file_allows_only_additions() {
    let (lock, codes) = (lock_file(), codes());
    let replacing_first = |code| [&[code], &codes[1..]].concat();
    assert!(check_lock(&lock, &codes[1..]).is_err());
    for changed in [(199, "parse.syntax"), (299, "parse.syntax"), (100, "parse.grammar")] {
        assert!(check_lock(&lock, &replacing_first(changed)).is_err());
    }
    let adding = |code @ (number, name)| {
        check_lock(&format!("{lock}{number} {name}\n"), &[&codes[..], &[code]].concat())
    };
    assert!(adding((199, "parse.new")).is_ok());
    for refused in [(100, "parse.new"), (199, "parse.syntax"), (299, "parse.new")] {
        assert!(adding(refused).is_err());
    }
    assert!(check_lock(&lock, &[&codes[..], &[(199, "parse.new")]].concat()).is_err());
}

#[test]
fn the_manual_has_one_row_for_each_code() {
    let manual = fs::read_to_string(in_repository("docs/diagnostics.md")).unwrap();
    let rows = manual.lines().filter_map(|line| {
        let ["", number, name, meaning, ""] =
            line.split('|').map(str::trim).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some((number.parse().ok()?, name.trim_matches('`'))).filter(|_| !meaning.is_empty())
    });
    assert_eq!(rows.collect::<Vec<_>>(), codes());
}

#[test]
fn each_code_has_a_case_that_gives_it() {
    for &code in Code::ALL {
        let path = in_repository(&format!("corpus/diagnostics/{code}.esp"));
        let bytes = fs::read(&path).unwrap_or_else(|_| panic!("{code} has no case"));
        let text = String::from_utf8_lossy(&bytes);
        let says = |line: String| text.lines().any(|other| other == line);
        let outcome = match esper::load(&path) {
            Err(errors) if says(format!("; error: {code}")) => Err(errors),
            Ok(unit) if says(format!("; run: $f() fails {code}")) => {
                let limits = Limits { steps: 10_000, depth: 100, memory: 1 << 20 };
                Runner::new(&unit, limits).unwrap().call("f", &[]).map(drop)
            }
            Ok(unit) if says(format!("; provokes: {code}")) => provoked::provoke(code, unit),
            other => panic!("the case of {code} does not state it, or is broken: {other:?}"),
        };
        let errors = outcome.err().unwrap_or_default();
        assert_eq!(HashSet::from_iter(errors.codes()), HashSet::from([code]), "{errors}");
    }
}
