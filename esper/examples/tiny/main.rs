//! A front end for a tiny language with panics, `try`, `catch` and `finally`: see `errors.tiny`.
//!
//! ```text
//! tiny run FILE                  runs it in the VM
//! tiny build FILE PANIC.o OUT    compiles it, and links it with a handler such as ../c/panic.c
//! ```

mod compiler;
mod errors;
mod lexer;

use esper::{Backend, Interrupt, Limits, OptLevel, Options, Runner, Scalar, Unit};
use std::cell::Cell;
use std::error::Error;
use std::process::ExitCode;

/// Hears of a panic that nothing caught: `(i32 code, i64 line)`. It does not return.
const PANIC_HANDLER: &str = "tiny_panic";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let status = match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["run", file] => read(file).and_then(|unit| run(&unit)),
        ["build", file, handler, out] => read(file).and_then(|unit| build(&unit, handler, out)),
        _ => Err("usage: tiny run FILE | tiny build FILE PANIC.o OUT".into()),
    };
    status.unwrap_or_else(|error| {
        eprintln!("tiny: {error}");
        ExitCode::FAILURE
    })
}

fn read(file: &str) -> Result<Unit, Box<dyn Error>> {
    let mut unit = compiler::compile(file, &std::fs::read_to_string(file)?)?;
    esper::optimize(&mut unit)?;
    Ok(unit)
}

fn run(unit: &Unit) -> Result<ExitCode, Box<dyn Error>> {
    let panic_code = Cell::new(None);
    let mut runner = Runner::new(unit, Limits::default())?;
    runner.print_to(std::io::stdout());
    runner.bind(PANIC_HANDLER, |_, args, _| {
        if let [Scalar::I32(code), line] = *args {
            eprintln!("panic {code} at line {line}");
            panic_code.set(Some(code));
        }
        Err(Interrupt::Trap)
    });
    let exit = runner.call("main", &[])?;
    Ok(ExitCode::from(panic_code.get().unwrap_or(exit.status()) as u8))
}

fn build(unit: &Unit, handler: &str, out: &str) -> Result<ExitCode, Box<dyn Error>> {
    let mut options = Options { opt: OptLevel::O2, debug_info: true, ..Options::default() };
    options.link.inputs.push(handler.into());
    esper::compile_to_file(unit, Backend::Exe, &options, out)?;
    Ok(ExitCode::SUCCESS)
}
