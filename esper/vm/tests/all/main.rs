mod embedding;
mod undefined;
mod unspecified;

use esper_ir::{Code, Unit};
use esper_vm::{Ending, Limits, Observed, Outcome, Vm};

const PRELUDE: &str = "\
global $g: [2 x i64] = [1, 2]
global $h: i64 = 3
global const $fixed: i64 = 4
global $to_g: ptr = $g + 8
global extern $outside: i64
func extern $esp_print_i64(i64)
func extern $esp_write(ptr, i64)
func extern $host(ptr) -> i64
func $same(%x: i64) -> i64 {
entry:
  ret %x
}
func $escape() -> ptr {
entry:
  %s = slot i64
  ret %s
}
func $raise() {
entry:
  %code = ldi i32 7
  %data = ldi i64 9
  throw %code, %data
}
func $f() -> i64 {
entry:
  %s = slot [4 x i64]
  %t = slot [4 x i64]
  %0 = ldi i64 0
  %1 = ldi i64 1
  %4 = ldi i64 4
  %8 = ldi i64 8
  %32 = ldi i64 32
  %null = ldi ptr null
  %zero = ldf f64 0
  %nan = fdiv f64 %zero, %zero
";

/// The prelude, with `body` as the rest of `$f`. A `|` separates its lines.
fn unit(body: &str) -> Unit {
    let text = format!("{PRELUDE}{}\n}}\n", body.replace('|', "\n"));
    esper_ir::parse(&text, "test.esp").unwrap_or_else(|errors| panic!("{body}\n{errors}"))
}

fn run_f(vm: &mut Vm, unit: &Unit) -> Outcome {
    vm.run(unit.decls.find("f").unwrap(), &[])
}

fn run(body: &str, pointer_size: u32) -> Outcome {
    let unit = unit(body);
    run_f(&mut Vm::with_pointer_size(&unit, Limits::default(), pointer_size), &unit)
}

/// The line of the whole text that holds line `number` of a body.
fn line(number: usize) -> u32 {
    (PRELUDE.lines().count() + number) as u32
}

fn returned(bits: u64) -> Ending {
    Ending::Returned(vec![Observed::Bits(bits)])
}

fn failure(outcome: &Outcome) -> Option<Code> {
    if let Ending::Failed(diagnostic) = &outcome.ending { Some(diagnostic.code) } else { None }
}
