//! Campaigns that do not end in peace.

use crate::Folder;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Stdio};

const PLANTED: &str = "fuzz --seed 1 --lanes x64-opt --plant signed-remainder";

/// A campaign with a compiler that is often busy, read up to its first finding.
fn announce(folder: &Folder) -> (Child, BufReader<ChildStdout>, String) {
    let mut command =
        folder.watched(&format!("{PLANTED} --lanes c-opt --time 10m --every-lane --out out"));
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    let line = (&mut stdout)
        .lines()
        .map(Result::unwrap)
        .find(|line| line.starts_with("finding "))
        .unwrap();
    (child, stdout, line.split(' ').nth(1).unwrap().to_owned())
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
    folder.expect_no_trace();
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
    folder.expect_no_trace();
    expect_whole(&folder, &id);

    let first = folder.read(&format!("out/findings/{id}/finding.json"));
    let again = folder.findings("--units 200 --lanes x64-opt --plant signed-remainder");
    assert_eq!(again[0]["folder"], format!("findings/{id}-2"));
    assert_eq!(folder.read(&format!("out/findings/{id}/finding.json")), first);
}
