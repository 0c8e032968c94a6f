//! Tools and machines that fail. None may lose a finding, make one up, or leave anything behind.

use crate::{Folder, Ran, SMALL, finish, gists, has};
use std::process::Command;

const LANES: &str = "--jobs 1 --lanes x64,mine --out out";
const CAMPAIGN: &str = "fuzz --seed 1 --from unit.esp";

/// A lane's `timeout`, where that is on trial and where it must have no say.
const SHORT: &str = "500ms";
const AMPLE: &str = "60s";

/// The lane `mine` passes its self-test. Given the unit, it runs `mischief` if `when` holds.
fn with_tool(when: &str, mischief: &str, timeout: &str) -> Folder {
    let folder = Folder::new();
    let script = format!("grep -qs '>>' \"$2\" && touch met\n{when} && {{ {mischief}; }}");
    folder.script("cc.sh", &format!("[ $1 = -c ] || exit\n{script}\nexec cc \"$@\""));
    let lane = format!("[lanes.mine]\nemit = 'c'\ncommand = ['./cc.sh']\ntimeout = '{timeout}'\n");
    folder.write("esper-diff.toml", lane);
    folder.write("unit.esp", SMALL);
    folder
}

fn once(mischief: &str, timeout: &str) -> Folder {
    with_tool("[ -e met ] && mkdir done 2>/dev/null", mischief, timeout)
}

#[track_caller]
fn run(folder: &Folder, arguments: &str, status: i32) -> Ran {
    let ran = finish(&mut folder.watched(&format!("{arguments} {LANES}"))).expect_status(status);
    folder.expect_no_trace();
    ran
}

fn findings(folder: &Folder) -> Vec<String> {
    gists(folder.json("out/summary.json")["findings"].as_array().unwrap())
}

#[test]
fn a_tool_that_is_killed_hangs_or_floods_once_is_no_finding() {
    for (mischief, timeout, trace) in [
        ("kill -KILL $$", AMPLE, "killed by SIGKILL"),
        ("sleep 100", SHORT, "its time limit"),
        ("yes", AMPLE, "printing more than 128 MiB"),
        // The worker is killed once it has told of its tool, which lives on.
        ("sleep 1; kill -KILL $PPID; sleep 100", AMPLE, "killed by SIGKILL"),
    ] {
        let folder = once(mischief, timeout);
        run(&folder, CAMPAIGN, 0).says("1 failure could not be confirmed");
        assert!(folder.read("out/unconfirmed/1.esp").contains(trace), "{mischief}");
        run(&once(mischief, timeout), "run unit.esp", 0).says("runs some files again");
    }
}

#[test]
fn a_tool_that_breaks_for_good_stops_the_work_and_loses_no_finding() {
    for mischief in ["rm \"$0\"; exit 127", "exit 127", "kill -KILL $$", "sleep 100"] {
        let folder = with_tool("[ -e met ]", mischief, SHORT);
        run(&folder, &format!("{CAMPAIGN} --plant narrow-shift"), 2).says("--resume out");
        assert_eq!(findings(&folder), ["mismatch / x64 / shr.s"], "{mischief}");

        folder.script("cc.sh", "exec cc \"$@\"");
        folder.run("fuzz --resume out", 1);
        assert_eq!(findings(&folder), ["mismatch / x64 / shr.s"], "{mischief}");

        let ran =
            run(&with_tool("[ -e met ]", mischief, SHORT), "run unit.esp --plant narrow-shift", 2);
        assert!(!ran.says("mismatch in x64").stdout.contains("in mine"), "{mischief}");
    }
}

#[test]
fn a_campaign_that_is_suspended_sees_no_hang() {
    let both = "$PPID $(cut -d ' ' -f 4 /proc/$PPID/stat)";
    let folder =
        once(&format!("both=\"{both}\"; kill -STOP $both; sleep 2; kill -CONT $both"), SHORT);
    run(&folder, &format!("{CAMPAIGN} --time 1s --plant narrow-shift"), 1);
    assert!(folder.path("done").exists());
    assert_eq!(findings(&folder), ["mismatch / x64 / shr.s"]);
    assert_eq!(folder.json("out/summary.json")["unconfirmed_failures"], 0);
}

#[test]
fn a_tool_that_waits_for_a_core_does_not_hang() {
    if !has("taskset") {
        return;
    }
    // For 1.5 s it shares a core with 12 others, which are in process groups of their own. They
    // are no children of the tool, whose time would count as its own once they had ended.
    let folder = once(
        "taskset -pc $(cut -d ' ' -f 39 /proc/$$/stat) $$ >/dev/null
         spin='until [ -e over ]; do :; done'
         (for _ in $(seq 12); do timeout 60 sh -c \"$spin\" & done; { sleep 1.5; touch over; } &)
         eval \"$spin\"",
        SHORT,
    );
    run(&folder, CAMPAIGN, 0);
    assert!(folder.path("done").exists());
    assert_eq!(folder.json("out/summary.json")["unconfirmed_failures"], 0);
}

/// Runs `script`, whose `$0` is `esper-diff`, with a small disk of its own at `disk`.
fn with_disk(folder: &Folder, options: &str, script: &str) -> Option<Ran> {
    folder.write("disk/.keep", "");
    let in_namespace = |script: &str| {
        let script = format!("mount -t tmpfs -o {options} none disk || exit\n{script}");
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]);
        command.arg(env!("CARGO_BIN_EXE_esper-diff")).current_dir(folder.path(""));
        command
    };
    let can_mount = in_namespace("true").status().is_ok_and(|status| status.success());
    esper_testing::require(can_mount, "the right to mount a small disk")
        .then(|| finish(&mut in_namespace(script)))
}

#[test]
fn a_full_disk_leaves_only_whole_findings() {
    let folder = Folder::new();
    let script = "\"$0\" fuzz --seed 1 --lanes x64-opt --units 2000 --out disk/out --plant \
        signed-remainder,signed-compare,narrow-roundtrip,swapped-arguments,lost-case,lost-store,narrow-shift
        status=$?; cp -r disk/out out; exit $status";
    let Some(ran) = with_disk(&folder, "size=100k", script) else { return };
    let ran = ran.expect_status(2).says("No space left on device");
    let announced = ran.stdout.lines().filter(|line| line.contains("blamed on"));
    let announced: Vec<_> = announced.map(|line| line.split(' ').nth(1).unwrap()).collect();
    assert!(!announced.is_empty());
    assert_eq!(folder.list("out/findings").len(), announced.len());
    assert!(!folder.list("out").iter().any(|name| name.starts_with('.')));
    for id in announced {
        assert_eq!(
            folder.json(&format!("out/findings/{id}/finding.json"))["reduced"],
            folder.read(&format!("out/findings/{id}/reduced.esp"))
        );
        folder.run(&format!("run out/findings/{id}/original.esp --lanes vm"), 0);
    }
}

#[test]
fn a_full_disk_for_temporary_files_is_an_error_and_no_finding() {
    for command in [CAMPAIGN, "run unit.esp", "triage unit.esp"] {
        let folder = once("cat /dev/zero >disk/filler", AMPLE);
        let script = format!(
            "TMPDIR=$PWD/disk \"$0\" {command} {LANES}; status=$?; ls -A disk >left; exit $status"
        );
        let Some(ran) = with_disk(&folder, "size=4m", &script) else { return };
        // Once the worker's own files have gone there may be room again, and then all passes.
        assert!(ran.status != 1 && folder.path("done").exists(), "{}{}", ran.stdout, ran.stderr);
        assert_eq!(findings(&folder), [""; 0]);
        assert_eq!(folder.read("left"), "filler\n");
    }
}

#[test]
fn a_read_only_output_folder_is_refused_before_any_work() {
    let folder = Folder::new();
    folder.write("unit.esp", SMALL);
    for command in ["fuzz", "run unit.esp", "triage unit.esp", "validate --pass dce"] {
        let script = format!("\"$0\" {command} --lanes vm --out disk");
        let Some(ran) = with_disk(&folder, "ro", &script) else { return };
        let ran = ran.expect_status(2).says("cannot use the output folder disk: Read-only");
        assert_eq!(ran.stdout, "");
    }
}
