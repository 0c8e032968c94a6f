//! Generated units, linked by a C compiler and called from C, behave as they do in the VM.

use crate::machine::{Machine, settings};
use esper_gen::{Config, Program, Run};
use esper_ir::{Linkage, OptLevel, Unit};
use esper_vm::{Ending, Limits, Outcome, Vm};
use std::fmt::Write;

const UNITS: u64 = 40;
const RUNS_PER_UNIT: usize = 3;

/// A unit whose own symbols no other unit has.
pub fn program(index: u64) -> Program {
    program_of(index, &Config { unwinding: false, ..Config::default() })
}

pub fn program_of(index: u64, config: &Config) -> Program {
    let mut program = esper_gen::from_seed(1, index, config);
    let decls = &mut program.unit.decls;
    for symbol in decls.symbols().keys() {
        if matches!(decls[symbol].linkage, Linkage::Export | Linkage::Weak) {
            decls.rename(symbol, &format!("unit{index}_{symbol}")).unwrap();
        }
    }
    program
}

/// A C statement that makes the call and shows its results.
fn call_in_c(unit: &Unit, run: &Run) -> String {
    let (name, signature) = (unit.decls[run.entry].name(), unit.decls.signature(run.entry));
    let mut types: Vec<_> = signature.params.iter().map(ToString::to_string).collect();
    let mut args: Vec<_> =
        types.iter().zip(&run.args).map(|(ty, bits)| format!("ARG({ty}, {bits}u)")).collect();
    let results = || signature.results.iter().enumerate();
    let fields: String = results().map(|(index, ty)| format!("{ty} r{index};")).collect();
    let shown: String = results().map(|(index, _)| format!("SHOW(out.r{index})")).collect();
    let (returned, assignment) = match signature.results[..] {
        [ty] => (ty.name(), "out.r0 ="),
        _ => ("void", ""),
    };
    if signature.results.len() > 1 {
        types.insert(0, "void *".into());
        args.insert(0, "&out".into());
    }
    let (types, args) = (types.join(","), args.join(","));
    format!(
        "{returned} {name}({types}); struct {{ {fields} }} out; {assignment} {name}({args}); putchar('='); {shown}"
    )
}

fn agrees(unit: &Unit, run: &Run, expected: &Outcome, actual: &str) -> bool {
    let Some((output, ending)) = actual.rsplit_once('=') else { return false };
    output == String::from_utf8_lossy(&expected.output)
        && match &expected.ending {
            Ending::Returned(results) if ending.trim() != "trap" => {
                let bits =
                    ending.split_whitespace().map(|word| u64::from_str_radix(word, 16).unwrap());
                let types = &unit.decls.signature(run.entry).results;
                results
                    .iter()
                    .zip(types)
                    .zip(bits)
                    .all(|((result, &ty), bits)| result.allows(ty, bits))
            }
            Ending::Trapped => ending.trim() == "trap",
            _ => false,
        }
}

#[test]
fn generated_units_behave_as_in_the_vm() {
    let programs: Vec<Program> = (0..UNITS).map(program).collect();
    let mut driver = include_str!("driver.c").to_owned();
    let mut expectations = Vec::new();
    for (index, Program { unit, runs }) in programs.iter().enumerate() {
        for run in runs.iter().take(RUNS_PER_UNIT) {
            let outcome = Vm::new(unit, Limits::default()).run(run.entry, &run.args);
            if outcome.is_comparable() {
                writeln!(
                    driver,
                    "void run{}(void) {{ {} }}",
                    expectations.len(),
                    call_in_c(unit, run)
                )
                .unwrap();
                expectations.push((index, run, outcome));
            }
        }
    }
    let runs: String = (0..expectations.len()).map(|number| format!("run{number},")).collect();
    writeln!(driver, "int main(void) {{ return run_all((void (*[])(void)) {{ {runs} 0 }}); }}")
        .unwrap();

    for machine in Machine::all() {
        crate::machine::succeed(machine.cc(&["-c".into(), machine.write("driver.c", &driver)]));
        for options in settings(machine.target) {
            let mut args = vec!["-pie".into(), "-Wl,-z,now".into(), "driver.o".into()];
            for (index, program) in programs.iter().enumerate() {
                let mut unit = program.unit.clone();
                if options.opt == OptLevel::O2 {
                    esper_opt::optimize(&mut unit);
                }
                args.push(
                    machine.write(
                        &format!("{index}.o"),
                        esper_native::compile(&unit, &options).unwrap(),
                    ),
                );
            }
            let printed = machine.run(&args);
            let actual: Vec<&str> = printed.split_terminator('\x0c').collect();
            assert_eq!(actual.len(), expectations.len());
            for ((index, run, expected), actual) in expectations.iter().zip(actual) {
                let is_same = agrees(&programs[*index].unit, run, expected, actual);
                assert!(is_same, "unit {index}, {options:?}:\n{actual}\nis not\n{expected:?}");
            }
        }
    }
}
