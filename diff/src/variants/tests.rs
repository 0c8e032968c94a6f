use super::*;
use crate::case::Case;
use crate::oracle::Reference;
use crate::pipeline::Checker;
use esper::ir::BinaryOp;

fn is_alike(program: &Program, unit: &Unit) -> Result<(), String> {
    let reference = Reference::new(&Case::from(program.clone()), 8, None);
    let checker = Checker { runs: &program.runs, reference: &reference, pointer_size: 8 };
    checker.check(unit, |_| true).map_err(|failure| failure.details("variant"))
}

#[test]
fn each_rule_changes_some_units_and_none_of_their_outcomes() {
    let programs = (0..60).map(|index| esper_gen::from_seed(1, index, &Default::default()));
    let programs: Vec<_> = programs.map(|program| (reached_by(&program), program)).collect();
    for rule in RULES {
        let mut has_changed = false;
        for (seed, (reached, program)) in (0..).zip(&programs) {
            let mut unit = program.unit.clone();
            rule.apply(&mut unit, reached, &mut Dice { rng: Rng::with_seed(seed), rarity: 1 });
            is_alike(program, &unit).unwrap_or_else(|why| panic!("{}, unit {seed}: {why}", rule.0));
            has_changed = has_changed || unit.to_string() != program.unit.to_string();
        }
        assert!(has_changed, "{}", rule.0);
    }
}

#[test]
fn a_wrong_rule_is_known_by_name() {
    let commute_all = Rewrite::Inst(|at, inst, _| match at[inst] {
        Op::Binary(BinaryOp::Sub, a, b) => Some(Op::Binary(BinaryOp::Sub, b, a)),
        _ => None,
    });
    let rules = [Rule("right", Rewrite::Block(shape::split_block)), Rule("wrong", commute_all)];
    let text = "func $f(%a: i8, %b: i8) -> i8 {\n%r = sub i8 %a, %b\nret %r\n}\n; run: $f(3, 1)";
    let program = Case::parse(text, "f.esp").unwrap().program;
    let blame = |seed| {
        let is_right = |unit: &Unit| is_alike(&program, unit).is_ok();
        Variant { family: Family::Equal, seed }.guilty_among(&rules, &program, is_right)
    };
    let blamed: Vec<_> = (0..40).filter_map(blame).collect();
    assert!(!blamed.is_empty() && blamed.iter().all(|&name| name == "wrong"));
}
