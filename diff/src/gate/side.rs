//! One of the two `esper` programs, and what it makes.

use crate::process::{self, Finished};
use anyhow::Result;
use object::{Object, ObjectSymbol, SymbolKind};
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

#[derive(Clone, Serialize)]
pub struct Side {
    pub program: PathBuf,
    pub version: String,
}

/// What one call of `esper` made, or why it made nothing.
pub type Output = Result<Vec<u8>, Refusal>;

pub struct Refusal {
    /// Empty if it crashed or hung.
    pub codes: Vec<String>,
    pub message: String,
}

impl Side {
    pub fn new(program: &Path, timeout: Duration) -> Result<Side> {
        let finished = process::run(Command::new(program).arg("--version"), timeout)?;
        let printed = String::from_utf8_lossy(&finished.stdout);
        let version = printed.lines().next().unwrap_or("no version").to_owned();
        Ok(Side { program: program.to_owned(), version })
    }

    pub fn command(&self) -> Command {
        Command::new(&self.program)
    }
}

impl Refusal {
    pub fn of(finished: &Finished) -> Refusal {
        let stderr = String::from_utf8_lossy(&finished.stderr);
        let code = |line: &str| Some(line.strip_prefix("error[")?.split_once(']')?.0.to_owned());
        Refusal { codes: stderr.lines().filter_map(code).collect(), message: finished.describe() }
    }

    /// In the words of Rust's library, or of the system.
    pub fn blames_the_disk(&self) -> bool {
        let full = ErrorKind::StorageFull.to_string();
        self.message.contains(&full) || self.message.contains("No space left on device")
    }
}

/// The size of each symbol of an ELF file, which is 0 for one that it only refers to.
pub fn symbols(bytes: &[u8]) -> BTreeMap<String, u64> {
    let mut sizes = BTreeMap::new();
    let Ok(file) = object::File::parse(bytes) else { return sizes };
    for symbol in
        file.symbols().chain(file.dynamic_symbols().filter(|symbol| symbol.is_undefined()))
    {
        let is_named = !matches!(symbol.kind(), SymbolKind::Section | SymbolKind::File);
        if let Some(name) = symbol.name().ok().filter(|name| is_named && !name.is_empty()) {
            *sizes.entry(name.to_owned()).or_default() += symbol.size();
        }
    }
    sizes
}

pub fn defines_main(object: &[u8]) -> bool {
    object::File::parse(object).is_ok_and(|file| {
        let main = file.symbol_by_name("main");
        main.is_some_and(|main| {
            main.is_global() && main.is_definition() && main.kind() == SymbolKind::Text
        })
    })
}
