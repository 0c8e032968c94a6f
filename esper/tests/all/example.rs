use crate::shop::Shop;

#[test]
fn the_example_front_end_shows_the_same_in_the_vm_and_compiled() {
    let shop = Shop::new();
    let printed = [100, 5, 100, -5, 3, 5, -4, 1, 2, 200, 99].map(|number| format!("{number}\n"));
    let expected = printed.concat() + "[stderr]\npanic 4 at line 5\n[4]";
    shop.make("cp \"$PACKAGE\"/examples/tiny/errors.tiny .; cc -c \"$PACKAGE\"/examples/c/panic.c");
    shop.expect("tiny run errors.tiny", &expected);
    shop.expect("tiny build errors.tiny panic.o errors && ./errors", &expected);

    shop.write("wrong.tiny", "print 1;\nprint absent(2);");
    shop.expect_parts("tiny run wrong.tiny", &["2:1: build.unknown_callee", "[1]"]);
}

#[test]
fn the_units_in_the_page_on_errors_are_valid() {
    let fenced = include_str!("../../../docs/errors.md").split("```").skip(1).step_by(2);
    let units: Vec<_> = fenced.filter(|block| block.starts_with('\n')).collect();
    assert_eq!(units.len(), 2);
    units.iter().for_each(|text| drop(esper::parse(text, "errors.md").unwrap()));
}
