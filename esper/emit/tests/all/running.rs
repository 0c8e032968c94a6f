//! Emitted text goes through real compilers, and runs.

use crate::{LIST, TRY_CATCH, operations, parse};
use esper_ir::{CodegenOptions, Features, Target};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

const SIGALRM: i32 = 14;
const STRICT: &str = "-std=c99 -Wall -Werror -c";

/// Compiles `text` as `file`, and hands back the folder that holds `unit.o`.
fn compile(command: &str, file: &str, text: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(file), text).unwrap();
    succeed(&folder, &format!("{command} {file} -o unit.o"));
    folder
}

fn succeed(folder: &tempfile::TempDir, command: &str) {
    let mut words = command.split(' ');
    let output =
        Command::new(words.next().unwrap()).args(words).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
}

fn run(command: &str, unit: &str) -> Output {
    let (unit, options) = parse(unit, Target::HOST);
    let folder = match command.starts_with("llc") {
        true => compile(command, "unit.ll", &esper_emit::llvm(&unit, &options).unwrap()),
        false => compile(command, "unit.c", &esper_emit::c(&unit, &options).unwrap()),
    };
    fs::write(folder.path().join("runtime.c"), include_str!("runtime.c")).unwrap();
    succeed(&folder, "cc unit.o runtime.c -o program");
    Command::new(folder.path().join("program")).output().unwrap()
}

fn c_compilers() -> impl Iterator<Item = String> {
    let commands =
        ["cc", "clang-22", "tcc"].into_iter().filter(|command| esper_testing::has(command));
    commands.map(|command| format!("{command} {STRICT}"))
}

fn llvm_compilers() -> impl Iterator<Item = String> {
    let commands = ["llc-15", "llc-22"].into_iter().filter(|command| esper_testing::has(command));
    commands.map(|command| format!("{command} -relocation-model=pic -filetype=obj"))
}

#[track_caller]
fn assert_run(command: &str, unit: &str, printed: &str, status: i32) {
    let output = run(command, unit);
    assert_eq!(String::from_utf8_lossy(&output.stdout), printed, "{command}");
    assert_eq!(output.status.code(), Some(status), "{command}");
}

#[test]
fn every_operation_computes_what_eval_does() {
    let program = operations::program();
    for command in c_compilers().chain(llvm_compilers()) {
        assert_run(&format!("{command} -O0"), &program, "0\n", 0);
    }
}

#[test]
fn an_optimised_program_runs() {
    for command in c_compilers().chain(llvm_compilers()) {
        assert_run(&format!("{command} -O2"), LIST, "9455\nok\n", 3);
    }
}

#[test]
fn a_division_by_zero_is_a_trapping_instruction() {
    let unit = "func $main(%argc: i32, %argv: ptr) -> i32 {\nentry:\n%one = ldi i32 1
        %zero = sub i32 %argc, %one\n%unused = rem.u i32 %one, %zero\nret %one\n}";
    for command in c_compilers().chain(llvm_compilers()) {
        let signal = run(&format!("{command} -O2"), unit).status.signal();
        assert!(matches!(signal, Some(4 | 5)), "{command}: {signal:?}");
    }
}

#[test]
fn c_catches_resumes_and_reports_an_uncaught_exception() {
    let unit = format!(
        "{TRY_CATCH}func $main() -> i32 {{\nentry:\n%ten = ldi i64 10\n%zero = ldi i64 0
         %caught = call $safe_divide, %ten, %zero\ncall $esp_print_i64, %caught
         %negative = ldi i64 -1\ncall $safe_divide, %ten, %negative
         call $esp_print_i64, %zero\n%status = ldi i32 0\nret %status\n}}"
    );
    for command in c_compilers() {
        assert_run(&format!("{command} -O2"), &unit, "-1\n10\n-1\n", 9);
    }
}

#[test]
fn llvm_compiles_for_every_target_with_debug_info_and_features() {
    for command in llvm_compilers() {
        for &target in Target::ALL {
            let text = if target == Target::Wasm32 { LIST } else { TRY_CATCH };
            let (unit, mut options) = parse(text, target);
            options.debug_info = true;
            options.features = Features::all_of(target.arch());
            compile(&command, "unit.ll", &esper_emit::llvm(&unit, &options).unwrap());
        }
    }
}

#[test]
fn any_text_may_name_a_value_or_a_block() {
    let long = format!("a{}", "é".repeat(200));
    for name in ["a b; \"*/\n-", &long] {
        let (mut unit, options) = parse(LIST, Target::HOST);
        for (_, function) in unit.functions_mut().1 {
            let insts: Vec<_> = function.insts().collect();
            insts.into_iter().for_each(|inst| function.set_value_name(inst, name));
            function.blocks.keys().for_each(|block| function.set_block_name(block, name));
        }
        let c = esper_emit::c(&unit, &options).unwrap();
        c_compilers().for_each(|command| drop(compile(&command, "unit.c", &c)));
        let llvm = esper_emit::llvm(&unit, &options).unwrap();
        llvm_compilers().for_each(|command| drop(compile(&command, "unit.ll", &llvm)));
    }
}

#[test]
fn generated_units_compile_without_a_warning() {
    for index in 0..8 {
        let unit = esper_gen::from_seed(1, index, &Default::default()).unit;
        let text = esper_emit::c(&unit, &CodegenOptions::new(Target::HOST)).unwrap();
        c_compilers().for_each(|command| drop(compile(&command, "unit.c", &text)));
    }
}

#[test]
fn calls_to_c_follow_its_convention() {
    let unit = r#"global $format: [15 x i8] = x"256420256c6c6420252e31660a0000"
        func extern $printf(ptr, ...) -> i32
        func extern $split(i8, f32) -> (i8, f64, i16)
        func $main() -> i32 {
entry:
%byte = ldi i8 -5
%float = ldf f32 1.5
        %a, %b, %c = call $split, %byte, %float
%int = sext i32 %a
%long = sext i64 %c
        %format = addr $format
%printed = call $printf, %format, %int, %long, %b
ret %printed
}"#;
    for command in c_compilers().chain(llvm_compilers()) {
        assert_run(&format!("{command} -O2"), unit, "-5 -500 3.0\n", 12);
    }
}

#[test]
fn an_endless_loop_keeps_running() {
    let unit = "func extern $alarm(i32) -> i32
        func $main(%argc: i32, %argv: ptr) -> i32 {\nentry:\ncall $alarm, %argc\njmp odd(%argc)
        odd(%n: i32):\n%two = ldi i32 2\n%next = add i32 %n, %two\njmp.if %next odd(%next) done
        done:\nret %next\n}";
    std::thread::scope(|scope| {
        for command in c_compilers().chain(llvm_compilers()) {
            let signal = move || run(&format!("{command} -O2"), unit).status.signal();
            scope.spawn(move || assert_eq!(signal(), Some(SIGALRM)));
        }
    });
}
