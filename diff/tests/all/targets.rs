//! The lanes for Windows and macOS.

use crate::{Folder, SMALL, finish, has, repository};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

fn has_wine() -> bool {
    has("wine") && has("wineserver")
}

/// Whether a process has a Wine prefix inside `folder`.
fn has_wine_process(folder: &Folder) -> bool {
    let setting = format!("WINEPREFIX={}", folder.path("").display());
    std::fs::read_dir("/proc").unwrap().flatten().any(|process| {
        let environment = std::fs::read(process.path().join("environ")).unwrap_or_default();
        String::from_utf8_lossy(&environment).contains(&setting)
    })
}

#[test]
fn a_killed_campaign_leaves_nothing_of_wine() {
    if has_wine() {
        kill_a_campaign_in_wine(&Folder::new());
    }
}

#[test]
fn a_campaign_killed_while_wine_fills_its_prefix_leaves_nothing() {
    if has_wine() {
        let folder = Folder::new();
        let fill =
            r#"[ "$1" = --foreground ] && for n in $(seq 20000); do true > "$WINEPREFIX/$n"; done"#;
        folder.script("wineserver", &format!("{fill}\nPATH=${{PATH#*:}} exec wineserver \"$@\""));
        kill_a_campaign_in_wine(&folder);
    }
}

/// Programs in `folder` stand in for the system's.
fn kill_a_campaign_in_wine(folder: &Folder) {
    folder.write("home/.keep", "");
    let mut command = folder.watched("fuzz --lanes windows --time 10m --jobs 1 --out out");
    let path = format!("{}:{}", folder.path("").display(), std::env::var("PATH").unwrap());
    command.env("HOME", folder.path("home")).env("PATH", path);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    assert!(eventually(|| has_wine_process(folder)));

    child.kill().and_then(|()| child.wait()).unwrap();
    folder.expect_no_trace();
    assert!(eventually(|| !has_wine_process(folder)), "Wine is still running");
    assert_eq!(folder.list("home"), [".keep"]);
}

fn eventually(holds: impl Fn() -> bool) -> bool {
    (0..600).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        holds()
    })
}

#[test]
fn a_crash_is_no_trap_on_either_system() {
    let lanes = [("x86_64-windows", "x86_64-w64-mingw32-gcc"), ("x86_64-macos", "clang-22")];
    if !(has_wine() && has("ld64.lld-22") && lanes.iter().all(|lane| has(lane.1))) {
        return;
    }
    for (target, compiler) in lanes {
        let folder = Folder::new();
        let flags = if compiler == "clang-22" { "--target=x86_64-apple-macosx11" } else { "" };
        let edit = r#"sed -i '/^ESP_DEFINE i16 .*{$/a *(volatile int *)8 = 0;' "$2""#;
        folder.script("cc.sh", &format!("{edit}\nexec {compiler} {flags} \"$@\""));
        let lane = format!("[lanes.mine]\nemit = 'c'\ncommand = ['./cc.sh']\ntarget = '{target}'");
        folder.write("esper-diff.toml", lane);
        folder.write("small.esp", SMALL);
        folder.run("run small.esp --lanes mine", 1).says("crash in mine").says("SIGSEGV");
    }
}

#[test]
fn a_record_replays_and_notices_a_difference() {
    let folder = Folder::new();
    let mut command = folder.command("run --lanes x64-macos,x64-macos-exe");
    command.arg(repository("corpus/examples")).arg(repository("corpus/unwinding/uncaught.esp"));
    finish(command.env("ESPER_DIFF_RECORD", "record")).expect_status(0);
    let mut cc = Command::new("cc");
    cc.arg(repository("diff/src/compiled/loader/loader.c")).args(["-lm", "-o"]);
    finish(cc.arg(folder.path("loader"))).expect_status(0);

    let replay = |record: &str, status| {
        let mut replay = Command::new(repository("scripts/replay"));
        finish(replay.args([record, "loader"].map(|name| folder.path(name)))).expect_status(status)
    };
    replay("record/x86_64-macos", 0).says(" passed, 0 failed");
    replay("record/arm64-macos", 2).says("holds no runs");
    let files = walkdir::WalkDir::new(folder.path("record")).into_iter().flatten();
    let mut outputs = files.filter(|file| file.path().extension() == Some("stdout".as_ref()));
    std::fs::write(outputs.next().unwrap().path(), "other").unwrap();
    replay("record/x86_64-macos", 1).says("differs in: stdout;").says(" 1 failed");
}
