use crate::shop::Shop;

#[test]
fn check_shows_each_error_of_each_file() {
    let shop = Shop::new();
    shop.write(
        "types.esp",
        "global $g: i7 = 0\nfunc $f() {\nentry:\n\tcall $nope ; caf\u{e9}\n  ret\n}\n",
    );
    shop.write("a b.esp", "\u{feff}func $f( {\r\n}\r\n");
    shop.write("bytes.esp", b"; fine\n; not \xff fine\n");
    shop.write("cut.esp", "func $f() {\nentry:\n  %a = ldi i32");
    insta::assert_snapshot!(
        shop.run("esper check types.esp list.esp 'a b.esp' bytes.esp - < cut.esp")
    );
}

#[test]
fn a_merge_conflict_points_into_the_later_file() {
    let shop = Shop::new();
    shop.write("again.esp", "\nglobal $squares: i8 = 0\n");
    insta::assert_snapshot!(shop.run("esper run echo.esp try_catch.esp again.esp list.esp"));
}

#[test]
fn a_failed_run_points_at_the_front_ends_line_if_there_is_one() {
    let shop = Shop::new();
    let text = "source 0 \"a.src\"\nfunc $main() -> i32 {\nentry:\n  unreachable !0:2:3\n}";
    shop.write("placed.esp", text);
    shop.write("plain.esp", text.replace(" !0:2:3", ""));
    let script = "esper run plain.esp; esper run placed.esp
                  printf 'first\\n  never()\\n' > a.src; esper run placed.esp";
    insta::assert_snapshot!(shop.run(script));
}

#[test]
fn colour_is_for_a_terminal() {
    let shop = Shop::new();
    shop.write("bad.esp", "what");
    assert!(!shop.run("esper check bad.esp").contains('\x1b'));
    if shop.has("script") {
        let on_terminal = "env -u NO_COLOR TERM=xterm script -qc 'esper check bad.esp' /dev/null";
        shop.expect_parts(on_terminal, &["\x1b[", "parse.syntax"]);
    }
}
