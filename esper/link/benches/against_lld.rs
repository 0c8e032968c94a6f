//! The CPU time of `esper link` and of `ld.lld-22` on the same objects, start-up included.
//!
//! `cargo bench -p esper-link -- PATH_OF_ESPER`, by default the workspace's release build.

mod common;

use common::{ROUNDS, cpu_of, medians};
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

const LLD: &str = "ld.lld-22";

/// Objects with a section per definition. Each function has a variable and calls two others, and
/// all are live.
fn compile(folder: &Path, objects: usize, functions: usize) -> Vec<String> {
    let mut sources = vec![String::new(); objects];
    for index in 0..functions {
        let source = &mut sources[index * objects / functions];
        let [a, b] = [1, 2].map(|child| (2 * index + child) % functions);
        writeln!(source, "int function_{a}(int), function_{b}(int), data_{index} = 1;").unwrap();
        let body = format!("x ? function_{a}(x - 1) + function_{b}(x - 1) : data_{index}");
        writeln!(source, "int function_{index}(int x) {{ return {body}; }}").unwrap();
    }
    let result = if functions == 0 { "0" } else { "function_0(14) != 1 << 14" };
    writeln!(sources[0], "int main() {{ return {result}; }}").unwrap();
    let compile = |(index, source)| {
        let name = format!("{index}.c");
        std::fs::write(folder.join(&name), source).unwrap();
        let flags = ["-c", "-ffunction-sections", "-fdata-sections", &name];
        cpu_of(Command::new("cc").args(flags).current_dir(folder));
        format!("{index}.o")
    };
    sources.iter().enumerate().map(compile).collect()
}

fn main() {
    let esper = common::esper();
    let folder = tempfile::tempdir().unwrap();
    println!("median CPU time of {ROUNDS} links");
    println!(
        "{:>9} {:>7} {:>9} {:>9} {:>6}",
        "functions", "objects", "esper ms", "lld ms", "ratio"
    );
    for (functions, objects) in [(0, 1), (10_000, 1), (10_000, 100)] {
        let objects = compile(folder.path(), objects, functions);
        let mut ours = Command::new(&esper);
        ours.args(["link", "-o", "ours"]);
        // lld gets no start-up code to link, and one thread, with which it takes the least CPU time.
        let mut theirs = Command::new(LLD);
        theirs.args([
            "--threads=1",
            "--gc-sections",
            "--eh-frame-hdr",
            "-e",
            "main",
            "-o",
            "theirs",
        ]);
        let mut commands = [ours, theirs];
        commands.iter_mut().for_each(|it| _ = it.args(&objects).current_dir(&folder));

        let [ours, theirs] = medians(commands);
        cpu_of(&mut Command::new(folder.path().join("ours")));
        let (functions, objects, ratio) = (functions + 1, objects.len(), ours / theirs);
        println!("{functions:>9} {objects:>7} {ours:>9.2} {theirs:>9.2} {ratio:>6.2}");
    }
}
