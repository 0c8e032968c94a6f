//! Temporary folders, and the files in them that are replaced again and again.

use crate::worker::watch;
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// In a worker it is inside the worker's own folder, which goes however the worker ends.
pub fn folder() -> Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("esper-diff-").tempdir_in(watch::scratch());
    folder.context("cannot make a temporary folder")
}

/// Removes a folder in which another thread, or a program that is ending, may still make files.
pub fn remove(folder: &Path) {
    const TRIES: usize = 1000;
    for _ in 0..TRIES {
        match fs::remove_dir_all(folder) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {}
            _ => return,
        }
    }
}

/// Removes the file at `path`, if there is one. Some file systems write a file out at once if it
/// replaces another, or is truncated and filled again.
pub fn vacant(path: PathBuf) -> PathBuf {
    let _ = fs::remove_file(&path);
    path
}

/// A new file, which may be run.
pub fn write(path: PathBuf, bytes: &[u8]) -> Result<PathBuf> {
    let path = vacant(path);
    let file = File::options().write(true).create_new(true).mode(0o700).open(&path);
    file.and_then(|mut file| file.write_all(bytes))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}
