use arbitrary::Unstructured;
use esper_gen::{Config, Program, from_seed};
use esper_mistakes::{MISTAKES, check_program, plant, self_test};
use std::collections::HashSet;

#[test]
fn every_kind_of_mistake_gets_its_code() {
    let (mut seen, mut several) = (HashSet::new(), 0);
    for index in 0..2000 {
        let specimen =
            plant(&from_seed(1, index, &Config { size: 120, ..Config::default() }), index);
        if let Err(failure) = specimen.check() {
            panic!("specimen {index}: {failure}");
        }
        seen.extend(specimen.mistakes.iter().map(|mistake| mistake.name));
        several += usize::from(specimen.mistakes.len() > 1);
    }
    assert_eq!(seen.len(), MISTAKES.len());
    assert!(several > 200);
}

#[test]
fn short_inputs_give_specimens_too() {
    for length in 0..100 {
        let bytes = vec![length; length.into()];
        let program = esper_gen::generate(&mut Unstructured::new(&bytes), &Default::default());
        check_program(&program, length.into()).unwrap();
    }
}

#[test]
fn a_unit_without_functions_takes_mistakes_too() {
    (0..300).for_each(|entropy| check_program(&Program::default(), entropy).unwrap());
}

#[test]
fn the_check_can_fail() {
    self_test().unwrap();
}

#[test]
fn written_units_take_mistakes_too() {
    let mut units = 0;
    for folder in ["corpus/diagnostics", "corpus/examples", "corpus/unwinding"] {
        for file in std::fs::read_dir(crate::in_repository(folder)).unwrap() {
            let Ok(unit) = esper::load(file.unwrap().path()) else { continue };
            let program = Program { unit, runs: Vec::new() };
            (0..20).for_each(|entropy| check_program(&program, units * 20 + entropy).unwrap());
            units += 1;
        }
    }
    assert!(units > 50);
}
