//! `esper-diff gate`, on scripts that change what the real `esper` does for some programs.

use crate::{ESPER, Folder, Ran, SMALL, corpus, finish, has};
use std::process::Command;

const PRINTS: &str = "func extern $esp_print_i64(i64)\nfunc $main() -> i32 {\n%a = ldi i64 41\n\
    %b = ldi i64 1\n%n = add i64 %a, %b\ncall $esp_print_i64, %n\n%r = ldi i32 0\nret %r\n}\n";

const NO_PASSES: &str = "[ $1 = run ] || set -- \"$@\" --passes cf_opt";

/// Replaces the input with what `sed` makes of it.
fn rewriting(script: &str) -> String {
    format!(
        "for word; do shift; case $word in *.esp) sed '{script}' \"$word\" >$$.esp; word=$$.esp;; esac; \
         set -- \"$@\" \"$word\"; done"
    )
}

/// `base` and `candidate` are the arms of a `case` on each side's arguments.
fn sides(base: &str, candidate: &str) -> Folder {
    let folder = Folder::new();
    let esper = shlex::try_quote(ESPER.to_str().unwrap()).unwrap();
    for (name, arms) in [("base", base), ("candidate", candidate)] {
        folder.script(
            name,
            &format!("case \"$*\" in --version) ;;\n{arms}\nesac\nexec {esper} \"$@\""),
        );
    }
    folder
}

/// Time has no say, unless it is a thousand times as long.
#[track_caller]
fn gate(folder: &Folder, arguments: &str, status: i32) -> Ran {
    let time = if arguments.contains("--behaviour-only") { "" } else { "--tolerance 100000" };
    folder.run(
        &format!("gate --base ./base --candidate ./candidate --out out {time} {arguments}"),
        status,
    )
}

fn classes(folder: &Folder) -> Vec<String> {
    let programs = folder.json("out/summary.json")["programs"].take();
    let line =
        |row: &serde_json::Value| format!("{} {}", row["name"], row["class"]).replace('"', "");
    let mut lines: Vec<_> = programs.as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn each_class_is_told_apart_and_judged() {
    let folder = sides(
        "*mended*) exit 1;;",
        &format!(
            "*emit=exe*runtime.esp*) set -- \"$@\" --runtime-prefix=other_;;\n\
             *changed*|*allowed*) {NO_PASSES};;\n*emit=obj*broken*) kill -SEGV $$;;"
        ),
    );
    for name in ["same", "runtime", "changed", "broken", "mended"] {
        folder.write(&format!("in/{name}.esp"), PRINTS);
    }
    folder.write("in/allowed <b>.esp", format!("; uses the new thing\n{PRINTS}"));
    folder.write("in/invalid.esp", "global $g: i7 = 0");

    let allow = "--allow 'new\\s+thing'";
    (gate(&folder, &format!("in {allow}"), 1))
        .says("FAIL: 1 runtime-only, 1 changed, 1 newly failing")
        .says("object: killed by SIGSEGV")
        .says("3 runs compared");
    let expected = [
        "in/allowed <b>.esp allowed",
        "in/broken.esp newly-failing",
        "in/changed.esp changed",
        "in/invalid.esp failing-on-both",
        "in/mended.esp newly-passing",
        "in/runtime.esp runtime-only",
        "in/same.esp identical",
    ];
    assert_eq!(classes(&folder), expected);
    let (page, markdown) = (folder.read("out/index.html"), folder.read("out/summary.md"));
    assert!(page.contains("allowed &lt;b&gt;") && !page.contains("allowed <b>"));
    for report in [page, markdown] {
        assert!(
            ["FAIL: 1 runtime-only", "add i64", "other_"].iter().all(|part| report.contains(part))
        );
    }

    gate(&folder, "in --behaviour-only", 1).says("FAIL: 1 newly failing\n");
    for name in ["broken", "runtime", "changed"] {
        std::fs::remove_file(folder.path(&format!("in/{name}.esp"))).unwrap();
    }
    gate(&folder, &format!("in {allow}"), 0).says("PASS: 4 programs");
}

#[test]
fn changed_behaviour_always_fails() {
    let folder = sides("", &format!("*) {};;", rewriting("s/i64 41/i64 42/; s/shr.s/shr.u/")));
    folder.write("in/main.esp", PRINTS);
    folder.write("in/function.esp", SMALL);
    folder.write("in/both.esp", format!("{}{SMALL}", PRINTS.replace("41", "7")));
    (gate(&folder, "in --behaviour-only --allow .", 1))
        .says("FAIL: 3 with changed behaviour\n")
        .says("$f(1, 3); the VM agrees with the base")
        .says("+== 4096")
        .says("+; out: 43");
}

#[test]
fn other_code_with_the_same_behaviour_passes() {
    let folder = sides("", &format!("*) {NO_PASSES};;"));
    let undefined = corpus().join("diagnostics/exec.uninitialised.esp");
    folder.write("in/undefined.esp", std::fs::read(undefined).unwrap());
    gate(&folder, "in --units 12 --seed 1 --behaviour-only --target arm64-linux", 0);
    let summary = folder.json("out/summary.json");
    assert!(summary["runs"].as_u64().unwrap() > 150 && summary["size"][0] != summary["size"][1]);
    assert_eq!(summary["programs"][0]["differs_in"][4], "arm64-linux");
}

#[test]
fn a_diagnostic_keeps_its_code_unless_the_move_is_listed() {
    let renames = "s/parse.bad_type/parse.syntax/; s/exec.dangling/exec.bad_free/";
    let folder = sides(
        "",
        &format!(
            "opt*|run*) ./base \"$@\" 2>$$.err; status=$?; sed '{renames}' $$.err >&2; exit $status;;"
        ),
    );
    for code in ["parse.bad_type", "exec.dangling"] {
        let case = corpus().join(format!("diagnostics/{code}.esp"));
        folder.write(&format!("in/{code}.esp"), std::fs::read(case).unwrap());
    }
    (gate(&folder, "in --behaviour-only", 1))
        .says("became parse.syntax")
        .says("exec.dangling became exec.bad_free");

    let moved =
        |from: &str, to: &str| format!("[[gate.moved]]\nfrom = \"{from}\"\nto = \"{to}\"\n");
    let moves = moved("parse.bad_type", "parse.syntax") + &moved("exec.dangling", "exec.bad_free");
    folder.write("esper-diff.toml", moves);
    gate(&folder, "in --behaviour-only", 0);
    folder.write("esper-diff.toml", moved("parse.bad_type", "build.arity"));
    gate(&folder, "in", 2).says("only move within its band");
}

#[test]
fn a_symbol_can_be_forbidden_for_some_programs() {
    let folder = sides("", "");
    folder.write("in/quiet.esp", PRINTS);
    folder.write("in/other.esp", PRINTS);
    let forbid = |programs: &str| {
        folder.write(
            "esper-diff.toml",
            format!("[[gate.forbid]]\nprograms = '{programs}'\nsymbols = '^esp_print'"),
        );
    };
    forbid("quiet");
    gate(&folder, "in --behaviour-only", 1)
        .says("FAIL: 1 with a forbidden symbol")
        .says("esp_print_i64");
    forbid("absent");
    gate(&folder, "in --behaviour-only", 0).says("no program matches 'absent'");
    forbid("(");
    gate(&folder, "in", 2).says("esper-diff.toml");
}

#[test]
fn a_side_that_does_not_work_is_named() {
    let folder = sides("", "*hangs*) exec sleep 600;;\n*emit=obj*) exit 0;;");
    folder.write("hangs.esp", SMALL);
    folder.run("gate --base ./absent --candidate ./base hangs.esp", 2).says("--base: cannot start");
    folder.run("gate --base ./candidate --candidate ./base hangs.esp", 2).says("makes no object");
    gate(&folder, "hangs.esp --seed 1 --units 1 --timeout 1s --behaviour-only", 1)
        .says("IR: stopped at its time limit");
    assert_eq!(classes(&folder), ["generated/0.esp newly-failing", "hangs.esp newly-failing"]);
    folder.run("run out/generated/0.esp --lanes vm", 0);

    let earlier = folder.read("out/generated/0.esp");
    gate(&folder, "--seed 2 --units 1 --behaviour-only", 1);
    assert_ne!(folder.read("out/generated/0.esp"), earlier);
    assert_eq!(folder.read("out/generated/0.1.esp"), earlier);
}

/// In this repository, `cargo` "builds" a revision by copying its script.
#[test]
fn two_revisions_are_built_and_compared() {
    if !has("git") {
        return;
    }
    let folder = sides("", &format!("*) {NO_PASSES};;"));
    let built = "\"$CARGO_TARGET_DIR/release\"";
    folder.script("bin/cargo", &format!("mkdir -p {built} && cp esper {built}"));
    folder.script("target/release/esper-diff", "exec \"$REAL\" \"$@\"");
    folder.write("corpus/prints.esp", PRINTS);
    let shell = |script: &str| {
        let path = format!("{}:{}", folder.path("bin").display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("sh");
        command.args(["-c", script, concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/gate")]);
        command.current_dir(folder.path("")).env_remove("CARGO_TARGET_DIR");
        finish(command.env("PATH", path).env("REAL", env!("CARGO_BIN_EXE_esper-diff")))
    };
    let commit =
        "git add esper && git -c user.name=test -c user.email=test@localhost commit -m change";
    shell(&format!("git init && cp base esper && {commit} && cp candidate esper && {commit}"))
        .expect_status(0);
    shell("\"$0\" HEAD~..HEAD --units 0 --behaviour-only").expect_status(0).says("1  changed\n");
    shell(
        "cp base target/release/esper && rm bin/cargo && \"$0\" HEAD~ --units 0 --behaviour-only",
    )
    .expect_status(0)
    .says("1  identical");
    shell("\"$0\" absent").expect_status(2).says("there is no revision 'absent'");
}

#[test]
fn a_killed_call_is_made_again_and_a_full_disk_is_no_verdict() {
    let folder = sides("", "*--emit=c*) mkdir once 2>/dev/null && kill -KILL $$;;");
    folder.write("prints.esp", PRINTS);
    gate(&folder, "prints.esp", 0).says("1  identical");

    let full = "*--emit=exe*) exec \"$0\" opt prints.esp -o /dev/full;;";
    let folder = sides(full, full);
    folder.write("prints.esp", PRINTS);
    gate(&folder, "prints.esp", 2).says("the disk is full");
}
