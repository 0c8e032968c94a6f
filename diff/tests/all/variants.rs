//! The lanes that run variants of a unit.

use super::{Folder, gists};

/// `signed-compare` needs an `lt.s` with the constant on the right.
const TURNED: &str = "\
func $f(%x: i32) -> i8 {
entry:
  %five = ldi i32 5
  %r = gt.s i32 %five, %x
  ret %r
}
; run: $f(-1) == 1
";

/// `hoisted-division` needs a division in the loop, even one that never runs.
const IDLE_LOOP: &str = "\
func $f(%zero: i32, %x: i32) -> i32 {
entry:
  jmp loop(%zero)
loop(%left: i32):
  jmp.if %left body done
body:
  %a = add i32 %x, %zero
  %b = mul i32 %a, %zero
  %c = xor i32 %b, %zero
  jmp loop(%c)
done:
  ret %x
}
; run: $f(0, 7) == 7
";

/// Shows that only a variant has the bug, and that the finding stands by itself.
fn is_caught_through_a_variant(unit: &str, family: &str, fault: &str, gist: &str) {
    let folder = Folder::new();
    let variants: String =
        (0..24).map(|seed| format!("; with: variant={family}:{seed}\n")).collect();
    folder.write("unit.esp", format!("{unit}{variants}"));
    let (plain, varied) = ("--lanes x64,x64-opt", format!("--lanes x64-{family}"));
    folder.run(&format!("run unit.esp {varied}"), 0);
    folder.run(&format!("run unit.esp {plain} --plant {fault}"), 0);
    folder.run(&format!("run unit.esp {varied} --plant {fault}"), 1).says("with variant=");

    folder.run(&format!("triage unit.esp {varied} --plant {fault} --out out"), 1);
    let findings = folder.json("out/summary.json")["findings"].as_array().unwrap().clone();
    assert_eq!(gists(&findings), [gist]);
    let finding = folder.details(&findings[0]);
    folder.run(finding["command"].as_str().unwrap().strip_prefix("esper-diff ").unwrap(), 1);
    folder.write("reduced.esp", finding["reduced"].as_str().unwrap());
    folder.run(&format!("reduce unit.esp {varied} --plant {fault} -o small.esp"), 0);
    for file in ["reduced.esp", "small.esp"] {
        assert!(!folder.read(file).contains("variant="));
        folder.run(&format!("run {file} {plain} --plant {fault}"), 1);
    }
}

#[test]
fn an_equal_unit_shows_what_the_plain_one_hides() {
    let gist = "mismatch / const_fold / signed-compare";
    is_caught_through_a_variant(TURNED, "equal", "signed-compare", gist);
}

#[test]
fn a_change_to_unreached_code_shows_what_the_plain_unit_hides() {
    let gist = "mismatch / licm / hoisted-division";
    is_caught_through_a_variant(IDLE_LOOP, "unreached", "hoisted-division", gist);
}

#[test]
fn a_configured_lane_runs_variants() {
    let folder = Folder::new();
    let lane = "[lanes.mine]\nemit = \"c\"\ncommand = [\"cc\"]\nvariant = \"equal\"\n";
    folder.write("esper-diff.toml", lane);
    let variants: String = (0..24).map(|seed| format!("; with: variant=equal:{seed}\n")).collect();
    folder.write("unit.esp", format!("{TURNED}{variants}"));
    folder.run("run unit.esp --lanes mine", 0);
    folder.run("run unit.esp --lanes mine --plant signed-compare@mine", 1).says("with variant=");
}

#[test]
fn a_campaign_of_variants_is_clean() {
    Folder::new().run("fuzz --seed 1 --units 100 --lanes x64-equal,x64-unreached --out out", 0);
}
