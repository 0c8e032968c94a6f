use esper::ir::Cfg;
use esper_capi::rebuild;

#[test]
fn generated_units_come_back_the_same() {
    let mut identical = 0;
    for index in 0..300 {
        let original = esper_gen::from_seed(5, index, &esper_gen::Config::default()).unit;
        let copy = rebuild(&original).unwrap_or_else(|errors| panic!("{errors}\n{original}"));
        let has_unreached_block = original.functions().any(|(_, function)| {
            Cfg::new(function).reverse_postorder().len() < function.blocks.len()
        });
        if !has_unreached_block {
            assert_eq!(copy.to_string(), original.to_string());
            identical += 1;
        }
    }
    assert!(identical > 100, "only {identical} units could be compared");
}

#[test]
fn names_and_unwinding_survive() {
    let text = include_str!("../../../../corpus/examples/try_catch.esp");
    let original = esper::parse(text, "try_catch.esp").unwrap();
    let mut copy = rebuild(&original).unwrap();
    copy.decls.sources = original.decls.sources.clone();
    assert_eq!(copy.to_string(), original.to_string());
}
