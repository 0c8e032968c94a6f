use esper_opt::exhaustive::{Depth, check_rule};

#[test]
fn every_rule_of_the_tables_fires_and_keeps_the_value() {
    let depth = if esper_testing::is_ci() { Depth::Full } else { Depth::Quick };
    for name in ["peephole", "strength"] {
        let pass = esper_opt::find(name).unwrap();
        for rule in pass.rules() {
            let check = check_rule(pass, rule, depth).unwrap();
            assert!(!check.has_failed(), "{check:#?}");
        }
    }
}
