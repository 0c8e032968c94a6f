//! Files as editors save them, and names as people type them.

use crate::{Folder, SMALL, finish};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

const CONFIG: &str = "[lanes.mine]\nemit = \"c\"\ncommand = [\"cc\"]\n";

fn variants(text: &str, comment: &str) -> [String; 5] {
    [
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        text.replace(' ', "\t"),
        text.replace('\n', " \t\n"),
        format!("{comment} größe → 大小\n{}", text.trim_end()),
    ]
}

#[test]
fn the_way_in_which_a_file_is_saved_changes_nothing() {
    let folder = Folder::new();
    let prints = "func extern $esp_print_i64(i64)\nfunc $g(%a: i64) {\ncall $esp_print_i64, %a\nret\n}\n\
        ; run: $g(7) returns\n; out: 7\n; with: passes=gvn,dce features=bmi2\n";
    for (index, text) in variants(&format!("{SMALL}{prints}"), ";").iter().enumerate() {
        folder.write(&format!("mes tests/été {index}.esp"), text);
        folder.write(&format!("wrong/{index}.esp"), text.replace("4096", "4097"));
        folder.write(&format!("wrong/{index}-out.esp"), text.replace("(7)", "(8)"));
    }
    folder.run("run 'mes tests' --lanes x64-opt", 0).says("5 passed, 0 failed, 0 skipped");
    folder.run("run wrong --lanes vm", 1).says("0 passed, 10 failed");

    let script = "(module (func (export \"f\")))\n(assert_return (invoke \"f\"))\n";
    for text in variants(script, ";;") {
        folder.write("script.wast", text);
        folder.run("run script.wast --lanes vm", 0).says("1 passed");
    }

    for text in variants(CONFIG, "#") {
        folder.write("ma config é.toml", text);
        folder.run("run 'mes tests/été 0.esp' --config 'ma config é.toml' --lanes mine", 0);
    }
}

#[test]
fn a_misspelt_name_is_shown_with_the_nearest_one() {
    let folder = Folder::new();
    folder.write("unit.esp", SMALL);
    let nearest = |name: &str| format!("did you mean '{name}'?");
    for (command, name) in [
        ("fuzz --lanes x64-otp", "x64-opt"),
        ("fuzz --lanes all,x64-otp", "x64-opt"),
        ("fuzz --plant narow-shift", "narrow-shift"),
        ("fuzz --plant narrow-shift@llvn", "llvm"),
        ("validate --pass peehole", "peephole"),
        ("gate --base a --candidate b --target arm64-linx", "arm64-linux"),
    ] {
        folder.run(command, 2).says(&nearest(name));
    }
    for (config, name) in [
        (CONFIG.replace("lanes", "lane"), "lanes"),
        (CONFIG.replace("command", "comand"), "command"),
        (CONFIG.replace("\"c\"", "\"lvm\""), "llvm"),
        (format!("{CONFIG}target = \"arm64-linx\""), "arm64-linux"),
        ("[[gate.forbit]]".to_owned(), "forbid"),
    ] {
        folder.write("wrong.toml", config);
        folder.run("lanes --config wrong.toml", 2).says(&nearest(name));
    }
    for (line, name) in [
        ("; rnu: $f(1, 3) == 0", "run"),
        ("; run $f(1, 3) == 0", "run:"),
        ("; with: pases=gvn", "passes"),
        ("; with: passes=gnv", "gvn"),
        ("; run: $f(1, 3) fails exec.unreachble", "exec.unreachable"),
    ] {
        folder.write("wrong.esp", format!("{SMALL}{line}"));
        folder.run("run wrong.esp --lanes vm", 1).says(&nearest(name)).says("wrong.esp:8:1");
    }
}

#[test]
fn a_printed_command_repeats_a_failure_whatever_the_file_is_called() {
    for name in ["-o.esp", "$(touch pwned) `x` \"é\" 'a';.esp", "50%, a::b\\.esp"] {
        let folder = Folder::new();
        folder.write(name, SMALL);
        let mut run = folder.command("run --lanes x64 --plant narrow-shift --out out --");
        let printed = finish(run.arg(name)).expect_status(1).stdout;
        let repeat = printed.lines().find_map(|line| line.strip_prefix("repeat: ")).unwrap();
        folder.shell(repeat).expect_status(1).says("mismatch in x64");
        assert!(!folder.path("pwned").exists());
        let annotations = folder.read("out/annotations.txt");
        assert_eq!((annotations.lines().count(), annotations.matches(",title=").count()), (1, 1));
        assert!(!annotations.contains("file=50%,"));
    }
}

#[test]
fn control_characters_do_not_reach_the_terminal() {
    let folder = Folder::new();
    folder.write("in/\u{1b}[2J.esp", SMALL.replace("4096", "1"));
    assert!(!folder.run("run in --lanes vm", 1).says("[2J.esp").stdout.contains('\u{1b}'));
}

#[test]
fn a_command_that_cannot_start_leaves_the_output_folder_as_it_is() {
    let folder = Folder::new();
    folder.write("unit.esp", SMALL);
    folder.write("out/.partials/mine", "kept");
    folder.run("run unit.esp --lanes vm --out out", 0);
    assert_eq!(folder.read("out/.partials/mine"), "kept");

    let before = folder.list("out").len();
    folder.run("run unit.esp --lanes x46 --out out", 2);
    folder.run("triage unit.esp --with absent.esp --lanes vm --out out", 2);
    folder.write("idle.esp", SMALL.split(';').next().unwrap());
    folder.write("known.toml", "[[known]]\nid = 'abc'\nreason = 'soon'\nfile = 'idle.esp'");
    (folder.run("fuzz --units 1 --config known.toml --lanes vm --out out", 2))
        .says("in known finding abc: idle.esp: it has no '; run:' line");
    assert_eq!(folder.list("out").len(), before);
    assert!(!folder.path("out/summary.1.json").exists());
}

#[test]
fn a_closed_pipe_ends_the_work_quietly_and_a_full_disk_does_not() {
    let folder = Folder::new();
    folder.write("unit.esp", SMALL);
    folder.write("notes.txt", "");
    // Unlike a pipe's, this end stays closed while another test starts a program.
    let closed = || {
        let (socket, _peer) = UnixStream::pair().unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        OwnedFd::from(socket)
    };
    for command in ["triage notes.txt unit.esp", "validate --pass dce --units 20"] {
        let mut command = folder.command(&format!("{command} --lanes x64"));
        assert_eq!(finish(command.stdout(closed())).expect_status(2).stderr, "");
    }
    let mut reduce = folder.command("reduce unit.esp --lanes x64 --plant narrow-shift");
    finish(reduce.stderr(closed())).expect_status(0).says("shr.s");
    (folder.shell("esper-diff fuzz --units 20 --lanes vm >/dev/full").expect_status(2))
        .says("cannot write to standard output");
}

#[test]
fn a_stream_gets_one_reduced_unit() {
    let folder = Folder::new();
    folder.write("unit.esp", SMALL);
    for output in ["-", "/dev/stdout", "/dev/fd/1"] {
        let reduce = format!("reduce unit.esp --lanes x64 --plant narrow-shift -o {output}");
        assert_eq!(folder.run(&reduce, 0).stdout.matches("func ").count(), 1);
    }
    assert_eq!(folder.list(""), ["unit.esp"]);
}
