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
