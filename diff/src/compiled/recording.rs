//! Keeps the programs that lanes run and what each showed, for `scripts/replay` on another machine.

use super::Toolchain;
use super::driver::is_out_of_memory;
use super::whole_program::own_errors;
use crate::hash;
use crate::process::Finished;
use anyhow::{Context, Result};
use esper::Backend;
use std::fs;
use std::path::{Path, PathBuf};

/// The variable that names the folder. Without it, nothing is kept.
const FOLDER: &str = "ESPER_DIFF_RECORD";

/// Writes `TARGET/PROGRAM/`: the executable, its library, and `RUN.{args,stdout,stderr,status}`.
pub fn keep(
    toolchain: &Toolchain,
    program: &Path,
    args: &[String],
    finished: &Finished,
) -> Result<()> {
    let Some(root) = std::env::var_os(FOLDER).map(PathBuf::from) else { return Ok(()) };
    // As a shell shows it.
    let status = finished.code().or(finished.signal().map(|signal| 128 + signal));
    let Some(status) = status.filter(|_| !is_out_of_memory(finished)) else { return Ok(()) };

    let write = || -> std::io::Result<()> {
        let library = program.with_file_name(toolchain.file_name(Backend::Lib));
        let mut files = vec![(program, fs::read(program)?)];
        if toolchain.has_closed_library() {
            files.push((&library, fs::read(&library)?));
        }
        let contents: Vec<&[u8]> = files.iter().map(|(_, bytes)| &bytes[..]).collect();
        let name = format!("{:016x}", hash::stable(&contents));
        let folder = root.join(toolchain.target.name()).join(name);
        fs::create_dir_all(&folder)?;
        for (path, bytes) in &files {
            fs::write(folder.join(path.file_name().unwrap_or_default()), bytes)?;
        }

        let lines =
            |lines: &[String]| lines.iter().flat_map(|line| [line, "\n"]).collect::<String>();
        let run = folder.join(format!("{:016x}", hash::stable(&[lines(args).as_bytes()])));
        fs::write(run.with_extension("args"), lines(args))?;
        fs::write(run.with_extension("stdout"), &finished.stdout)?;
        fs::write(run.with_extension("stderr"), lines(&own_errors(finished)))?;
        fs::write(run.with_extension("status"), format!("{status}\n"))
    };
    write().with_context(|| format!("cannot record a program in {}", root.display()))
}
