//! How a program for some target is started on this machine.

use super::toolchain::scratch_file;
use super::wine;
use crate::lanes::tools::{self, Words};
use crate::process;
use crate::worker::watch;
use anyhow::{Result, ensure};
use esper::ir::Target;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub enum Runner {
    /// The words that go before the program: none, or an emulator's.
    Prefix(Words),
    Wine,
    /// Our Mach-O loader, which this C compiler builds and this emulator runs.
    Loader {
        compiler: Words,
        emulator: Words,
    },
}

macro_rules! sources {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("loader/", $name)))),*] };
}

/// The first includes the others.
const LOADER: &[(&str, &str)] =
    sources!["loader.c", "machine.c", "image.c", "fixups.c", "dwarf.c", "unwind.c", "system.c"];

impl Runner {
    pub fn is_direct(&self) -> bool {
        matches!(self, Runner::Prefix(words) if words.is_empty())
    }

    /// The outside programs that it runs.
    pub fn tools(&self) -> Vec<&str> {
        match self {
            Runner::Prefix(words) => words.iter().take(1).map(String::as_str).collect(),
            Runner::Wine => vec![wine::CLIENT],
            Runner::Loader { compiler, emulator } => [compiler, emulator]
                .into_iter()
                .filter_map(|words| Some(&**words.first()?))
                .collect(),
        }
    }

    pub fn command(&self, target: Target, program: &Path) -> Result<Command> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let mut command = match self {
            Runner::Prefix(words) => process::command(&tools::words(words, &[&text(program)])),
            Runner::Wine => wine::command(program)?,
            Runner::Loader { compiler, emulator } => {
                let loader = loader(target, compiler, !emulator.is_empty())?;
                process::command(&tools::words(emulator, &[&text(&loader), &text(program)]))
            }
        };
        command.env("ASAN_OPTIONS", "detect_leaks=0").env("LD_LIBRARY_PATH", watch::scratch());
        command.envs(tools::library_root(target).map(|root| ("QEMU_LD_PREFIX", root)));
        Ok(command)
    }
}

/// Builds it on a worker's first call. An emulator starts a static program sooner.
fn loader(target: Target, compiler: &Words, is_static: bool) -> Result<PathBuf> {
    let loader = watch::scratch().join(format!("loader-{target}"));
    if !loader.exists() {
        let write = |(name, text): &(&str, &str)| scratch_file(name, text.as_bytes());
        let sources = LOADER.iter().map(write).collect::<Result<Vec<_>>>()?;
        let unfinished = loader.with_extension("new");
        let mut command = process::command(compiler);
        command.args(is_static.then_some("-static")).arg(&sources[0]).arg("-lm");
        command.arg("-o").arg(&unfinished).env("TMPDIR", watch::scratch());
        let finished = process::run(&mut command, Duration::from_secs(60))?;
        ensure!(
            finished.code() == Some(0),
            "cannot build the Mach-O loader: {}",
            finished.describe()
        );
        std::fs::rename(unfinished, &loader)?;
    }
    Ok(loader)
}
