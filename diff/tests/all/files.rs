//! `esper-diff run`.

use crate::{Folder, SMALL, corpus, finish};

#[test]
fn the_corpus_passes_in_every_lane() {
    let lanes = if esper_testing::is_ci() { "--lanes all" } else { "" };
    finish(Folder::new().command(&format!("run {lanes}")).arg(corpus()))
        .expect_status(0)
        .says(" 0 failed");
}

#[test]
fn each_kind_of_expectation_can_fail() {
    let unit = "\
func extern $esp_print_i64(i64)
func $f(%a: i64, %b: i64) -> (i64, f32) {
  call $esp_print_i64, %a
  %q = div.s i64 %a, %b
  %zero = ldf f32 0
  %nan = fdiv f32 %zero, %zero
  ret %q, %nan
}
";
    let folder = Folder::new();
    let check = |expectation: &str, status| {
        folder.write("unit.esp", format!("\u{feff}{unit}{expectation}").replace('\n', " \r\n"));
        folder.run("run unit.esp --lanes x64", status)
    };
    check(
        "; run: $f(7, 2) == 3, nan\n; out: 7\n; run: $f(1, 0) traps\n; out-hex: 310a\n; run: $f(4, 2)",
        0,
    );
    check("; run: $f(7, 2) == 4, nan", 1).says("-== 4, nan");
    check("; run: $f(7, 2) == 3, 0.0", 1).says("mismatch in vm");
    check("; run: $f(7, 2) traps", 1).says("-traps");
    check("; run: $f(7, 0) throws 1", 1).says("+traps");
    check("; run: $f(7, 2) fails exec.unreachable", 1).says("-fails exec.unreachable");
    check("; run: $f(7, 2)\n; out: 8", 1).says("+; out: 7");
    check("; run: $f(7)", 1).says("unit.esp:9:1");
    check("; error: parse.syntax", 1).says("it is accepted");
    check("nonsense\n; error: parse.syntax", 0);
    check("nonsense\n; error: parse.bad_type", 1).says("parse.syntax");
}

#[test]
fn a_run_that_depends_on_an_address_is_not_compared() {
    let folder = Folder::new();
    folder.write("a.esp", "func $main() -> i64 {\n%s = slot i8\n%a = ptoi i64 %s\nret %a\n}");
    folder.write("b.esp", SMALL);
    folder
        .run("run . --lanes x64", 0)
        .says("skipped ./a.esp")
        .says("1 passed, 0 failed, 1 skipped");
    folder.run("run a.esp --lanes x64", 2).says("nothing was compared in x64");
}

#[test]
fn an_expectation_holds_even_where_the_lanes_cannot_follow() {
    let folder = Folder::new();
    folder.write(
        "unit.esp",
        "func $f(%a: i8) -> i8 {\n%s = slot [12000000 x i8]\nret %a\n}\n; run: $f(5) == 6",
    );
    folder.run("run unit.esp --lanes x64", 1).says("+== 5");
}

#[test]
fn with_defines_a_front_ends_externs() {
    let folder = Folder::new();
    let caller = "func extern $twice(i32) -> i32\nfunc $f(%a: i32) -> i32 {\n%r = call $twice, %a\nret %r\n}";
    folder.write("unit.esp", format!("{caller}\n; run: $f(4) == 8"));
    folder.write("support.esp", "func $twice(%a: i32) -> i32 {\n%r = add i32 %a, %a\nret %r\n}");
    folder.run("run unit.esp --lanes x64,c", 1).says("exec.unbound_extern");
    folder.run("run unit.esp --lanes x64,c --with support.esp", 0);
    folder.write("support.esp", "func $twice(%a: i32) -> i32 {\nret %a\n}");
    folder
        .run("run unit.esp --lanes x64 --with support.esp", 1)
        .says("--lanes vm --with support.esp");
}

#[test]
fn the_settings_of_a_case_are_tried_as_well() {
    let folder = Folder::new();
    // The fault needs a constant divisor, which only folding first gives it.
    let unit = "func $f(%a: i32) -> i32 {\n%x = ldi i32 3\n%y = add i32 %x, %x\n%r = rem.s i32 %a, %y\nret %r\n}\n; run: $f(-7)\n";
    folder.write("unit.esp", unit);
    folder.run("run unit.esp --lanes x64-opt --plant signed-remainder@mem2reg", 0);
    folder.write("unit.esp", format!("{unit}; with: passes=const_fold,mem2reg"));
    folder
        .run("run unit.esp --lanes x64-opt --plant signed-remainder@mem2reg", 1)
        .says("with passes=const_fold,mem2reg");
}

#[test]
fn with_is_not_merged_into_itself_or_into_a_promoted_finding() {
    let folder = Folder::new();
    folder.write("tests/support.esp", SMALL.split(';').next().unwrap());
    folder.write(
        "tests/unit.esp",
        "func extern $f(i16, i16) -> i16\nfunc $g(%a: i16, %b: i16) -> i16 {\n\
         %r = call $f, %a, %b\nret %r\n}\n; run: $g(1, 3)",
    );
    let inputs = "tests --with ./tests/support.esp --lanes x64";
    folder.run(&format!("triage {inputs} --plant narrow-shift --promote --corpus tests"), 1);
    folder.run(&format!("run {inputs}"), 0).says("2 passed, 0 failed, 0 skipped");
    folder.run(&format!("run {inputs} --plant narrow-shift"), 1).says("0 passed, 2 failed");
}
