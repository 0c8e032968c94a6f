//! What ten times the input costs in each command, in CPU time and in peak memory.
//!
//! An argument with a `/` is the program to measure. Others choose shapes and commands by name.

mod inputs;

use esper_testing::{Cost, cost_of};
use inputs::PARTS;
use rustix::process::{Resource, Rlimit, setrlimit};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

const FACTOR: usize = 10;
const ALLOWED: f64 = 15.0;

/// Others' work on the machine only adds time, so a pair that is over is measured again.
const MOST_TRIES: usize = 4;

/// Each runs in a folder with `in.esp`, and what the commands before it have left there.
const COMMANDS: [(&str, &str); 16] = [
    ("check", "check in.esp"),
    ("archive", "compile --emit=ir in.esp -o in.ir"),
    ("load", "check in.ir"),
    ("print", "opt in.ir"),
    ("opt", "opt -O2 in.ir"),
    ("run", "run in.ir"),
    ("run-fast", "run --unchecked in.ir"),
    ("c", "compile --emit=c in.ir"),
    ("llvm", "compile --emit=llvm in.ir"),
    ("wasm", "compile --emit=wasm in.ir -o in.wasm"),
    ("import", "import in.wasm"),
    ("x64", "compile --emit=obj --target x86_64-linux in.ir -o in.o"),
    ("x64-O2", "compile --emit=obj --target x86_64-linux -O2 in.ir -o out"),
    ("arm64", "compile --emit=obj --target arm64-linux in.ir -o out"),
    ("arm64-O2", "compile --emit=obj --target arm64-linux -O2 in.ir -o out"),
    ("link", "link in.o -o out"),
];

/// The commands whose output others read.
const PRODUCERS: [&str; 3] = ["archive", "wasm", "x64"];

/// The first argument of this program when it is started again to write an input. A child's peak
/// memory starts at its parent's, so the parent must stay small.
const WRITE: &str = "--write-input";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let shapes = inputs::all();
    if let [WRITE, name, parts] = arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        let shape = shapes.iter().find(|shape| shape.name == name).unwrap();
        std::fs::write("in.esp", shape.text(parts.parse().unwrap())).unwrap();
        return ExitCode::SUCCESS;
    }
    let (programs, names): (Vec<_>, Vec<_>) = arguments.iter().partition(|it| it.contains('/'));
    let built = PathBuf::from(env!("CARGO_BIN_EXE_esper"));
    let esper = programs.first().map_or(built, |path| esper_testing::repository(path));
    let shape_names = chosen(shapes.iter().map(|shape| shape.name).collect(), &names);
    let command_names = chosen(COMMANDS.iter().map(|command| command.0).collect(), &names);

    println!(
        "{:22}{:10}{:>9}{:>9}{:>8}{:>8}{:>8}",
        "shape", "command", "ms", "ms at 10", "ratio", "MB at 10", "ratio"
    );
    // Children inherit these, so that one which is quadratic fails soon.
    for (resource, most) in [(Resource::Cpu, Some(10)), (Resource::As, Some(3 << 30))] {
        setrlimit(resource, Rlimit { current: most, maximum: most }).unwrap();
    }
    let mut failures = 0;
    for shape in shapes.iter().filter(|shape| shape_names.contains(&shape.name)) {
        let folders = [PARTS, FACTOR * PARTS].map(|parts| folder_with(shape.name, parts));
        for (name, line) in COMMANDS {
            if command_names.contains(&name) && shape.suits(name) {
                let costs = compare(|size| measure(&esper, line, folders[size].path()));
                failures += usize::from(!show(shape.name, name, costs));
            } else if PRODUCERS.contains(&name) {
                folders.iter().for_each(|folder| _ = measure(&esper, line, folder.path()));
            }
        }
    }
    println!("{failures} failed, or cost more than {ALLOWED} times as much");
    ExitCode::from(u8::from(failures > 0))
}

/// Those of `all` that are named, or all if none is.
fn chosen(all: Vec<&'static str>, names: &[&String]) -> Vec<&'static str> {
    let named: Vec<_> =
        all.iter().copied().filter(|it| names.iter().any(|name| name == it)).collect();
    if named.is_empty() { all } else { named }
}

fn folder_with(shape: &str, parts: usize) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Command::new(std::env::current_exe().unwrap());
    writer.args([WRITE, shape, &parts.to_string()]).current_dir(&folder);
    assert!(writer.status().unwrap().success());
    folder
}

/// The least costs of the small and the large input, each tried equally often.
fn compare(measure: impl Fn(usize) -> Option<Cost>) -> Option<[Cost; 2]> {
    let [mut small, mut large] = [measure(0)?, measure(1)?];
    for tries in 1..MOST_TRIES {
        if tries >= 2 && is_allowed(large.ratios(small)) {
            break;
        }
        (small, large) = (small.least(measure(0)?), large.least(measure(1)?));
    }
    Some([small, large])
}

fn is_allowed(ratios: [f64; 2]) -> bool {
    ratios.iter().all(|&ratio| ratio <= ALLOWED)
}

/// Prints a row, and tells whether it passes.
fn show(shape: &str, command: &str, costs: Option<[Cost; 2]>) -> bool {
    let Some([small, large]) = costs else {
        println!("{shape:22}{command:10} failed");
        return false;
    };
    let ratios @ [time, memory] = large.ratios(small);
    let (before, after, megabytes) = (1e3 * small.seconds, 1e3 * large.seconds, large.bytes / 1e6);
    let verdict = if is_allowed(ratios) { "" } else { "  over" };
    println!(
        "{shape:22}{command:10}{before:9.1}{after:9.1}{time:8.1}{megabytes:8.1}{memory:8.1}{verdict}"
    );
    is_allowed(ratios)
}

fn measure(esper: &Path, line: &str, folder: &Path) -> Option<Cost> {
    let mut command = Command::new(esper);
    command.args(line.split(' ')).current_dir(folder).stdout(Stdio::null());
    cost_of(&mut command)
}
