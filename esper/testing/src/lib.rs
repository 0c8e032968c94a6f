//! What the tests of several crates share. A test passes over what this machine lacks, except when
//! the variable `CI` is set: then that is a failure.

mod cost;

pub use cost::{Cost, cost_of};

use std::env;
use std::path::{Path, PathBuf};

/// With these, Wine takes an empty folder for its prefix and starts no services. The last keeps the
/// C heap from landing, by chance, on an address that Wine needs.
pub const WINE_SETTINGS: [(&str, &str); 4] = [
    ("WINEBOOTSTRAPMODE", "1"),
    ("WINEDEBUG", "-all"),
    ("WINEDLLOVERRIDES", "wineboot.exe=d;winedbg.exe=d"),
    ("MALLOC_MMAP_THRESHOLD_", "0"),
];

pub fn is_ci() -> bool {
    env::var_os("CI").is_some()
}

/// Whether a test can use `program`, which is a name on the `PATH` or an absolute path.
#[track_caller]
pub fn has(program: &str) -> bool {
    require(is_installed(program), program)
}

/// Hands back `is_there`, after saying that `what` is missing if it is.
#[track_caller]
pub fn require(is_there: bool, what: &str) -> bool {
    if !is_there {
        assert!(!is_ci(), "{what} is missing");
        eprintln!("passing over a test: {what} is missing");
    }
    is_there
}

/// Like [`has`], for a program that has alternatives: it says nothing, and never fails.
pub fn is_installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// `path` below the top of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}
