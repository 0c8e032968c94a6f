//! What unwinding costs in native code: `invoke` against `call`, and `throw` against `g++ -O2`.
//! The C++ driver does the timing, so that both sides run in one process.

use esper::{Backend, FileMode, OptLevel, Options};
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    let mut unit = esper::parse(include_str!("loops.esp"), "loops.esp")?;
    esper::optimize(&mut unit)?;
    let options = Options { opt: OptLevel::O2, ..Options::default() };
    esper::compile_to_file(&unit, Backend::Obj, &options, path("loops.o"))?;
    esper::write_file(path("rt.a"), &esper::runtime_archive(&options, false)?, FileMode::Data)?;
    std::fs::write(path("driver.cc"), include_str!("driver.cc"))?;

    let script = "g++ -O2 driver.cc loops.o rt.a -o driver && ./driver";
    let status = Command::new("sh").args(["-c", script]).current_dir(&folder).status()?;
    if status.success() { Ok(()) } else { Err(format!("`{script}`: {status}").into()) }
}
