//! Campaigns that do not end in peace.

use crate::{Folder, finish};
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

const PLANTED: &str = "fuzz --seed 1 --lanes x64-opt --plant signed-remainder";

/// A campaign with a compiler that is often busy, read up to its first finding.
fn announce(folder: &Folder) -> (Child, BufReader<ChildStdout>, String) {
    folder.write("tmp/.keep", "");
    let mut command =
        folder.command(&format!("{PLANTED} --lanes c-opt --time 10m --every-lane --out out"));
    let mut child =
        command.env("TMPDIR", folder.path("tmp")).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    let line = (&mut stdout)
        .lines()
        .map(Result::unwrap)
        .find(|line| line.starts_with("finding "))
        .unwrap();
    (child, stdout, line.split(' ').nth(1).unwrap().to_owned())
}

/// Every process that the campaign starts works in its folder.
fn has_processes(folder: &Folder) -> bool {
    let here = folder.path("").canonicalize().unwrap();
    std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .any(|process| process.path().join("cwd").read_link().is_ok_and(|cwd| cwd == here))
}

fn expect_no_trace(folder: &Folder) {
    // A killed process takes a moment to go.
    let is_gone = (0..600).any(|_| {
        std::thread::sleep(Duration::from_millis(50));
        !has_processes(folder)
    });
    assert!(is_gone, "a process is left");
    assert_eq!(
        std::fs::read_dir(folder.path("tmp")).unwrap().count(),
        1,
        "a temporary file is left"
    );
}

fn expect_whole(folder: &Folder, id: &str) {
    assert_eq!(folder.json(&format!("out/findings/{id}/finding.json"))["id"], id);
    for file in ["original", "reduced"] {
        folder.run(
            &format!("run out/findings/{id}/{file}.esp --lanes x64-opt --plant signed-remainder"),
            1,
        );
    }
}

#[test]
fn ctrl_c_ends_with_a_complete_report() {
    let folder = Folder::new();
    let (mut child, stdout, id) = announce(&folder);
    folder
        .run(&format!("{PLANTED} --units 8 --out out"), 2)
        .says("another campaign is writing there");
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(std::io::read_to_string(stdout).unwrap().contains("the report is"));
    assert_eq!(child.wait().unwrap().code(), Some(1));
    expect_no_trace(&folder);
    assert_eq!(folder.json("out/summary.json")["findings"][0]["id"], id);
    assert!(
        folder.read("out/index.html").ends_with("</html>\n")
            && folder.read("out/junit.xml").contains(&id)
    );
}

#[test]
fn an_announced_finding_survives_a_kill_and_a_later_campaign() {
    let folder = Folder::new();
    let (mut child, _stdout, id) = announce(&folder);
    child.kill().and_then(|()| child.wait()).unwrap();
    expect_no_trace(&folder);
    expect_whole(&folder, &id);

    let first = folder.read(&format!("out/findings/{id}/finding.json"));
    let again = folder.findings("--units 200 --lanes x64-opt --plant signed-remainder");
    assert_eq!(again[0]["folder"], format!("findings/{id}-2"));
    assert_eq!(folder.read(&format!("out/findings/{id}/finding.json")), first);
}

#[test]
fn a_full_disk_leaves_only_whole_findings() {
    let folder = Folder::new();
    folder.write("disk/.keep", "");
    let in_namespace = |script: &str| {
        let mut command = Command::new("unshare");
        command.args([
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            script,
            env!("CARGO_BIN_EXE_esper-diff"),
        ]);
        command.current_dir(folder.path(""));
        command
    };
    let mount = "mount -t tmpfs -o size=100k none disk";
    let can_mount = in_namespace(mount).status().is_ok_and(|status| status.success());
    if !esper_testing::require(can_mount, "the right to mount a small disk") {
        return;
    }
    let faults =
        "signed-compare,narrow-roundtrip,swapped-arguments,lost-case,lost-store,narrow-shift";
    let script = format!(
        "{mount}; \"$0\" {PLANTED},{faults} --units 2000 --out disk/out; status=$?; cp -r disk/out out; exit $status"
    );
    let ran = finish(&mut in_namespace(&script)).expect_status(2).says("No space left on device");
    let announced: Vec<_> = ran
        .stdout
        .lines()
        .filter(|line| line.contains("blamed on"))
        .map(|line| line.split(' ').nth(1).unwrap())
        .collect();
    assert!(!announced.is_empty());
    assert_eq!(std::fs::read_dir(folder.path("out/findings")).unwrap().count(), announced.len());
    for id in announced {
        assert_eq!(
            folder.json(&format!("out/findings/{id}/finding.json"))["reduced"],
            folder.read(&format!("out/findings/{id}/reduced.esp"))
        );
        folder.run(&format!("run out/findings/{id}/original.esp --lanes vm"), 0);
    }
}
