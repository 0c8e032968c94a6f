//! Reduces a 2,000-instruction unit for each of ten planted bugs: in our own lanes, through gcc,
//! and with C-Vise on the same bug's C output.
//!
//! C-Vise gets 20 times the CPU time that we took through gcc. An argument, if given, replaces the 20.

mod common;

use common::{children_cpu_seconds, esper_diff, succeeds};
use esper::ir::{CodegenOptions, Target, abi};
use esper_diff::{Case, FAULTS, Fault, add_main};
use rustix::process::{Pid, Signal, kill_process_group};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

/// The right C must be free of undefined behaviour, and the wrong one must show something else.
/// Each call logs its own CPU time, which leaves out C-Vise's and so favours it.
const TEST: &str = r#"#!/bin/bash
show() { gcc -w "$@" unit.c "$HERE/runtime.a" -o program && { timeout 1 ./program $ARGUMENTS; echo " $?"; }; }
check() {
  right=$(show -fsanitize=undefined -fno-sanitize-recover) && wrong=$(show -DWRONG) &&
    [ "${right##* }" = "$STATUS" ] && [ "$right" != "$wrong" ]
}
TIMEFORMAT='%U %S'
{ time check 2>/dev/null; } 2>>"$HERE/times"
"#;

/// Instructions left, and CPU seconds.
fn reduce(folder: &Path, options: &str) -> (usize, f64) {
    let start = children_cpu_seconds();
    let mut command = esper_diff(&format!("reduce unit.esp -o small.esp --jobs 1 {options}"));
    assert!(succeeds(command.current_dir(folder).stderr(Stdio::null())), "reducing failed");
    let seconds = children_cpu_seconds() - start;
    (esper::load(folder.join("small.esp")).unwrap().instruction_count(), seconds)
}

/// Writes the first generated unit that fails with each of `options`.
fn find_unit(folder: &Path, options: &[String]) -> Case {
    for seed in 1.. {
        let text = esper_diff(&format!("gen --seed {seed} --size 2000")).output().unwrap().stdout;
        fs::write(folder.join("unit.esp"), &text).unwrap();
        let is_mismatch = |options: &String| {
            let run = esper_diff(&format!("run unit.esp {options}"))
                .current_dir(folder)
                .output()
                .unwrap();
            String::from_utf8_lossy(&run.stdout).contains("\nmismatch in")
        };
        if options.iter().all(is_mismatch) {
            return Case::parse(str::from_utf8(&text).unwrap(), "unit.esp").unwrap();
        }
    }
    unreachable!("seeds do not run out")
}

/// Writes `unit.c`, which has the bug if `WRONG` is defined, and the test; gives its variables.
fn prepare_c(folder: &Path, case: &Case, fault: &Fault) -> [(&'static str, String); 3] {
    let mut unit = case.program.unit.clone();
    add_main(&mut unit, &case.program.runs.iter().collect::<Vec<_>>()).unwrap();
    for name in ["right.c", "wrong.c"] {
        fs::write(
            folder.join(name),
            esper::emit::c(&unit, &CodegenOptions::new(Target::HOST)).unwrap(),
        )
        .unwrap();
        fault.apply(&mut unit);
    }
    let merged = Command::new("diff")
        .args(["-DWRONG", "right.c", "wrong.c"])
        .current_dir(folder)
        .output()
        .unwrap();
    fs::write(folder.join("unit.c"), merged.stdout).unwrap();
    fs::write(
        folder.join("runtime.a"),
        esper::runtime::archive(Target::HOST, Default::default(), abi::PREFIX).unwrap(),
    )
    .unwrap();
    fs::write(folder.join("test.sh"), TEST).unwrap();
    fs::set_permissions(folder.join("test.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    for (name, flag) in [("right", "-w"), ("wrong", "-DWRONG")] {
        assert!(succeeds(
            Command::new("gcc").args([flag, "unit.c", "runtime.a", "-o", name]).current_dir(folder)
        ));
    }
    let differing = (0..case.program.runs.len()).find_map(|position| {
        let run = |name| {
            Command::new("timeout")
                .args(["1", name])
                .args(vec!["x"; position])
                .current_dir(folder)
                .output()
                .unwrap()
        };
        let (right, wrong) = (run("./right"), run("./wrong"));
        let status = right.status.code().unwrap_or(128 + libc::SIGILL);
        ((&right.stdout, right.status) != (&wrong.stdout, wrong.status))
            .then_some((position, status))
    });
    let (position, status) = differing.expect("the bug shows in C");
    [
        ("HERE", folder.display().to_string()),
        ("ARGUMENTS", "x ".repeat(position)),
        ("STATUS", status.to_string()),
    ]
}

/// The lines of C before and after, the CPU seconds of its tests, and whether it finished.
fn c_vise(folder: &Path, variables: [(&str, String); 3], limit: f64) -> ([usize; 2], f64, bool) {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
    let lines = || read("unit.c").lines().filter(|line| !line.trim().is_empty()).count();
    let seconds = || {
        read("times").split_whitespace().filter_map(|word| word.parse::<f64>().ok()).sum::<f64>()
    };
    let before = lines();
    let mut command = Command::new("cvise");
    command
        .args(["--n", "1", "test.sh", "unit.c"])
        .current_dir(folder)
        .envs(variables)
        .env("TMPDIR", folder);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    let mut child = command.spawn().expect("cvise is missing: apt install cvise");
    while seconds() < limit && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(200));
    }
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    let status = child.wait().unwrap();
    assert!(status.code().is_none_or(|code| code == 0), "C-Vise failed");
    ([before, lines()], seconds(), status.success())
}

fn main() {
    let factor = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(20.0);
    println!(
        "bug                 instructions | own lanes: left, CPU s | gcc: left, CPU s | C-Vise: lines, left, CPU s"
    );
    for fault in &FAULTS[..10] {
        let folder = tempfile::tempdir().unwrap();
        let (name, folder) = (fault.name, folder.path());
        let own = match esper::opt::find(fault.host) {
            Ok(_) => format!("--lanes x64-opt --plant {name}"),
            Err(_) => format!("--lanes x64 --plant {name}@x64"),
        };
        let options = [own, format!("--lanes c --plant {name}@c")];
        let case = find_unit(folder, &options);
        let [own, gcc] = options.map(|options| reduce(folder, &options));
        let ([before, after], seconds, has_finished) =
            c_vise(folder, prepare_c(folder, &case, fault), factor * gcc.1);
        let (size, ending) = (
            case.program.unit.instruction_count(),
            if has_finished { "finished" } else { "stopped" },
        );
        println!(
            "{name:20}{size:12} | {:15} {:6.2} | {:9} {:6.2} | {before:13} {after:5} {seconds:6.1} {ending}",
            own.0, own.1, gcc.0, gcc.1
        );
    }
}
