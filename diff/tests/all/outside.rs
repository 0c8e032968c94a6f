//! Lanes from the configuration, with compilers that misbehave.

use crate::{Folder, gists};

/// A folder whose lane `mine` runs `mischief` before it compiles `$2`.
fn with_compiler(mischief: &str) -> Folder {
    let folder = Folder::new();
    folder.script("cc.sh", &format!("{mischief}\nexec cc \"$@\""));
    folder.write(
        "esper-diff.toml",
        "[lanes.mine]\nemit = \"c\"\ncommand = [\"./cc.sh\"]\ntimeout = \"3s\"\n",
    );
    folder
}

#[test]
fn a_wrong_c_compiler_is_a_mismatch() {
    let folder = with_compiler("sed -i '/^ *[a-z_0-9]* = .* ^ /s/ ^ / | /' \"$2\"");
    let findings = folder.findings("--units 8 --size 60 --lanes x64,mine");
    assert!(
        gists(&findings).contains(&"mismatch / mine / xor".to_owned()),
        "{:?}",
        gists(&findings)
    );
    assert_eq!(findings[0]["lanes"], serde_json::json!(["mine"]));
    let source = folder.read(&format!("out/{}/unit.c", findings[0]["folder"].as_str().unwrap()));
    assert!(source.contains(" ^ "));
}

#[test]
fn a_compiler_that_crashes_refuses_or_hangs_is_reported_as_such() {
    let unit = "func $f(%a: i32) -> i32 {\n%r = xor i32 %a, %a\nret %r\n}\n; run: $f(1) == 0";
    for (mischief, kind) in [
        ("kill -SEGV $$", "crash"),
        ("{ echo 'error: no' >&2; exit 1; }", "compile-error"),
        ("sleep 100", "hang"),
    ] {
        let folder = with_compiler(&format!("grep -q ' ^ ' \"$2\" && {mischief}"));
        folder.write("unit.esp", unit);
        folder.run("run unit.esp --lanes mine", 1).says(&format!("{kind} in mine"));
    }
}

#[test]
fn a_lane_that_cannot_work_is_an_error_and_no_finding() {
    with_compiler("exit 1")
        .run("fuzz --units 8 --lanes mine", 2)
        .says("it fails on a trivial unit");

    let folder =
        with_compiler("[ -e used ] && { echo 'No space left on device' >&2; exit 1; }; touch used");
    folder.run("fuzz --seed 1 --units 8 --lanes mine --out out", 2).says("has stopped working");
    assert_eq!(folder.json("out/summary.json")["findings"], serde_json::json!([]));
}
