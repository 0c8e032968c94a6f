//! The CPU time of `esper compile` and `esper link` for each target, against that for Linux on the
//! same processor.
//!
//! `cargo bench -p esper-link --bench targets -- PATH_OF_ESPER`

mod common;

use common::{ROUNDS, medians};
use esper_ir::Target;
use esper_link::TARGETS;
use std::fmt::Write;
use std::process::Command;

/// A program in which each function has a variable, does some arithmetic and calls two others.
fn program(functions: usize, steps: usize) -> String {
    let mut text = "func extern $esp_print_i64(i64)
        func $main() -> i32 {
        entry:
          %depth = ldi i64 3
          %sum = call $function_0, %depth
          call $esp_print_i64, %sum
          %status = ldi i32 0
          ret %status
        }\n"
    .to_owned();
    for index in 0..functions {
        let [a, b] = [1, 2].map(|child| (2 * index + child) % functions);
        let operations = ["add", "xor", "mul", "sub"].iter().cycle().zip(0..steps);
        let work: String = operations
            .map(|(op, n)| format!("%v{} = {op} i64 %v{n}, %v{}\n", n + 1, n / 2))
            .collect();
        writeln!(
            text,
            "global $data_{index}: i64 = 1
             func $function_{index}(%depth: i64) -> i64 {{
             entry:
               %data = addr $data_{index}
               %v0 = load i64 %data
               {work}jmp.if %depth deeper done
             deeper:
               %less = sub i64 %depth, %v0
               %a = call $function_{a}, %less
               %b = call $function_{b}, %less
               %sum = add i64 %a, %b
               ret %sum
             done:
               ret %v{steps}
             }}"
        )
        .unwrap();
    }
    text
}

fn main() {
    let (esper, folder) = (common::esper(), tempfile::tempdir().unwrap());
    let measure = |line: fn(Target) -> String| {
        medians(TARGETS.map(|target| {
            let mut command = Command::new(&esper);
            command.args(line(target).split(' ')).current_dir(&folder);
            command
        }))
    };
    println!("median CPU time of {ROUNDS} runs in ms, and its ratio to that for Linux");
    println!("functions instructions target            compile          link          both");
    for (functions, steps) in [(1, 1), (5_000, 1), (500, 100)] {
        std::fs::write(folder.path().join("unit.esp"), program(functions, steps)).unwrap();
        let compile = measure(|target| {
            format!("compile unit.esp --emit=obj --target {target} -o {target}.o")
        });
        let link = measure(|target| format!("link {target}.o -o {target}.exe"));
        let both = std::array::from_fn(|index| compile[index] + link[index]);
        for (index, target) in TARGETS.iter().enumerate() {
            let linux = TARGETS.iter().position(|other| other.arch() == target.arch()).unwrap();
            print!("{functions:>9} {:>12} {:<14}", functions * (steps + 9), target.name());
            for times in [compile, link, both] {
                print!(" {:>7.2} {:>4.2}x", times[index], times[index] / times[linux]);
            }
            println!();
        }
    }
}
