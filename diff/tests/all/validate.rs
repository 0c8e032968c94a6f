//! `esper-diff validate`.

use super::{Folder, SMALL, corpus};
use serde_json::Value;

/// Each fault, and a part of what must be said of it.
const WRONG_PASSES: &[(&str, &str)] = &[
    ("folded-compare", "a run"),
    ("stale-upper-bits", "a run"),
    ("unwrapped-negation", "a run"),
    ("negation-as-subtraction", "a run"),
    ("wide-branch", ""),
    ("weak-constant", "it relies on a weak definition"),
    ("pointer-size", "with 4-byte pointers"),
    ("widened-product", "a run"),
    ("unmasked-count", "a run"),
    ("narrowed-shift", "a run"),
    ("ordered-equality", "a run"),
    ("unsigned-zero", "a run"),
    ("product-with-zero", "a trap is lost"),
    ("widened-load", "new undefined behaviour"),
    ("hashed-order", "two outputs for one input"),
    ("bare-shift", "a run"),
    ("signed-divisor", "a run"),
    ("lowest-over-lowest", "a run"),
    ("sequential-arguments", "a run"),
    ("scan-per-copy", "its time grows faster than the unit"),
    ("narrow-selector", "a run"),
    ("trap-as-unreachable", "new undefined behaviour (exec.unreachable)"),
    ("unused-overflow", "a trap is lost"),
    ("cleared-slot", "new undefined behaviour (exec.uninitialised)"),
    ("typed-alias", "a run"),
    ("derived-escape", "a run"),
    ("hoisted-division", "a trap is gained"),
    ("hoisted-load", ""),
    ("ill-typed", "its output does not verify"),
    ("compiler-panic", "it panics"),
    ("compiler-abort", "it crashes"),
    ("compiler-hang", "it hangs"),
];

impl Folder {
    /// Validates with one quick lane, and gives the `validation` of the summary.
    #[track_caller]
    fn validate(&self, arguments: &str, status: i32) -> Value {
        self.run(&format!("validate --seed 1 --jobs 1 --lanes x64 --out out {arguments}"), status);
        self.json("out/summary.json")["validation"].take()
    }
}

#[test]
fn subtly_wrong_passes_are_rejected_and_reduced() {
    let mut missed = Vec::new();
    for &(name, said) in WRONG_PASSES {
        let folder = Folder::new();
        let host = esper_diff::FAULTS.iter().find(|fault| fault.name == name).unwrap().host;
        // Some 10 CPU seconds' worth, however busy the machine is.
        let report = folder.validate(&format!("--pass {host} --plant {name} --units 15000"), 1);
        let finding = folder.details(&folder.json("out/summary.json")["findings"][0]);
        let problem = report["rejection"]["problem"].as_str().unwrap();
        // Where a run goes on to another trap, a lost or gained one shows only in what is printed.
        let is_hidden_trap = said.starts_with("a trap is") && problem.contains("prints something");
        if !(problem.contains(said) || is_hidden_trap)
            || finding["reduced_instructions"].as_u64().unwrap() > 40
        {
            missed.push(format!("{name}: {problem}\n{}", finding["reduced"]));
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}

#[test]
fn every_shipped_pass_is_valid() {
    let files = corpus().join("passes");
    for pass in esper::opt::PASSES {
        let report =
            Folder::new().validate(&format!("--pass {} --units 300 {files:?}", pass.name), 0);
        assert_eq!(report["verdict"], "valid");
        assert_eq!(report["not_judged"], serde_json::json!({}), "{}", pass.name);
        assert_eq!(report["not_timed"], serde_json::json!([]));
        assert!(report["lanes"]["x64"].as_u64().unwrap() > 0);
        assert!(report["alone"]["units"].as_u64().unwrap() > 0);
        let rules = report["rules"].as_object().unwrap();
        assert_eq!(rules.len(), pass.rules().len(), "{}", pass.name);
        let is_checked = rules.values().any(|rule| rule["cases"].as_u64().is_some());
        assert_eq!(is_checked, ["peephole", "strength"].contains(&pass.name));
    }
}

#[test]
fn a_finding_names_its_rule_and_repeats_from_its_file() {
    let folder = Folder::new();
    let arguments = "validate --pass strength --plant bare-shift --seed 1 --lanes x64 --out out";
    let said = folder.run(arguments, 1).says("by the rule bare-shift").says("before the pass:");
    said.says("div.s").says("after it:").says("strength is not valid");
    let finding = folder.details(&folder.json("out/summary.json")["findings"][0]);
    assert_eq!((&finding["blame"], &finding["rule"]), (&"strength".into(), &"bare-shift".into()));
    let command = finding["command"].as_str().unwrap().strip_prefix("esper-diff ").unwrap();
    folder.run(command, 1).says("reduced.esp").says("by the rule bare-shift");
    assert!(folder.read("out/index.html").contains("strength is not valid"));
    assert!(folder.read("out/junit.xml").contains("strength is not valid"));
}

#[test]
fn a_command_that_only_respells_a_unit_is_not_exercised() {
    let folder = Folder::new();
    folder.write("small.esp", SMALL);
    // Other names for values and blocks, a comment, and blank lines.
    folder.script("respell", "echo '; hello'; sed -e 's/%/%v./g; s/^entry:/start_:/; G'");
    for command in ["cat", "./respell"] {
        let report = folder.validate(&format!("--pass-cmd {command} --units 30 small.esp"), 1);
        assert_eq!((&report["verdict"], &report["changed"]), (&"not-exercised".into(), &0.into()));
    }
    assert!(folder.read("out/summary.md").contains("not exercised"));
}

#[test]
fn a_command_is_judged_like_any_pass() {
    let folder = Folder::new();
    folder.script("right", r"sed -E 's/= add (i[0-9]+) (%[^,]+), (%[^ ]+)/= add \1 \3, \2/'");
    assert_eq!(folder.validate("--pass-cmd ./right --units 20", 0)["verdict"], "valid");

    let rejection = &folder.validate("--pass-cmd 'sed s/shr.s/shr.u/'", 1)["rejection"];
    let [before, after] = ["before", "after"].map(|key| rejection[key].as_str().unwrap());
    assert!(before.contains("shr.s") && before.lines().count() < 12, "{before}");
    assert_eq!(after, before.replace("shr.s", "shr.u"));
}

#[test]
fn a_broken_command_is_told_apart() {
    let folder = Folder::new();
    folder.write("not-executable", "");
    for (command, status, said) in [
        ("./absent", 2, "the pass command is missing"),
        ("./not-executable", 2, "the pass command cannot be executed"),
        ("kill -SEGV $$", 1, "the command crashes"),
        ("echo sorry >&2; exit 3", 1, "sorry"),
        ("echo hello", 1, "the command prints nonsense"),
        ("true", 1, "it printed nothing"),
        ("echo esper 1", 1, "an exported symbol is lost"),
        ("sed s/%x:/%y:/", 1, "its output does not verify"),
        ("cat; echo global private \\$g$$: i8 = 0", 1, "two outputs for one input"),
    ] {
        folder
            .run(&format!("validate --seed 1 --lanes x64 --pass-cmd '{command}'"), status)
            .says(said);
    }
    folder
        .run("validate --seed 1 --lanes x64 --pass-cmd 'sleep 60' --timeout 200ms", 1)
        .says("command hangs");
    folder.run("validate --pass dec", 2).says("dce");
    folder.run("validate --pass dce --lanes x64 --plant bare-shift", 2).says("planted in strength");
}

#[test]
fn a_lane_counts_against_a_pass_only_if_it_needs_the_pass() {
    let folder = Folder::new();
    folder.write("has.esp", SMALL);
    let negates = "func $f(%a: i16) -> i16 {\nb:\n%c = ldi i16 4\n%q = div.s i16 %a, %c\nret %q\n}";
    folder.write("gets.esp", format!("{negates}\n; run: $f(-100)"));
    let arguments = "--plant narrow-shift --units 0";
    let report = folder.validate(&format!("--pass strength {arguments} gets.esp"), 1);
    assert!(report["rejection"]["problem"].as_str().unwrap().contains("in the lane x64"));
    assert_eq!(folder.json("out/summary.json")["findings"][0]["blame"], "x64");

    let adds_a_nop = "--pass-cmd \"sed 's/^  ret/nop\\nret/'\"";
    let report = folder.validate(&format!("{adds_a_nop} {arguments} has.esp"), 0);
    assert_eq!(report["not_judged"]["the lane x64 fails without the pass too"], 1);
}
