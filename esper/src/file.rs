//! Reading units, and writing output so that a failure spoils nothing.

use esper_ir::{Diagnostics, Unit, text};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Reads a verified unit from a file of text, a binary archive or a WebAssembly module.
pub fn load(path: impl AsRef<Path>) -> Result<Unit, Diagnostics> {
    let path = path.as_ref();
    from_bytes(&text::read_path(path)?, &path.to_string_lossy())
}

/// [`load`] for the contents of the file `name`.
///
/// ```
/// use esper::{Backend, Options};
///
/// let unit = esper::from_bytes(b"global $answer: i32 = 42", "answer.esp")?;
/// let archive = esper::compile(&unit, Backend::Ir, &Options::default())?;
/// assert_eq!(esper::from_bytes(&archive, "answer.ir")?.to_string(), unit.to_string());
/// # Ok::<(), esper::Diagnostics>(())
/// ```
pub fn from_bytes(bytes: &[u8], name: &str) -> Result<Unit, Diagnostics> {
    #[cfg(feature = "import")]
    if esper_import::is_wasm(bytes) {
        return Ok(esper_import::import(bytes, name)?);
    }
    if esper_archive::is_archive(bytes) {
        esper_archive::deserialize(bytes)
    } else {
        esper_ir::parse_bytes(bytes, name)
    }
}

/// Whether a new file may be run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileMode {
    Data,
    Executable,
}

/// Replaces the file at `path` in one step, so a failure leaves the old one, or none. A symbolic
/// link is followed; a device, a pipe or an open descriptor such as `/dev/stdout` is written to.
///
/// The error names the file.
pub fn write_file(path: impl AsRef<Path>, bytes: &[u8], mode: FileMode) -> io::Result<()> {
    let path = path.as_ref();
    let written = match replaceable(path) {
        Some(file) => replace(&file, bytes, mode),
        None => File::options().append(true).open(path).and_then(|mut out| out.write_all(bytes)),
    };
    written.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot write '{}': {}", path.display(), error.kind()))
    })
}

/// Where the regular file at `path` is or would be.
fn replaceable(path: &Path) -> Option<PathBuf> {
    const LINUX_LINK_LIMIT: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..LINUX_LINK_LIMIT {
        let Ok(metadata) = fs::symlink_metadata(&path) else { return Some(path) };
        if !metadata.is_symlink() {
            return metadata.is_file().then_some(path);
        }
        let folder = fs::canonicalize(folder_of(&path)).ok()?;
        // These links stand for open descriptors, whose holders would not see a new file.
        if folder.starts_with("/proc") {
            return None;
        }
        path = folder.join(fs::read_link(&path).ok()?);
    }
    None
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn replace(path: &Path, bytes: &[u8], mode: FileMode) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let before_umask = if mode == FileMode::Executable { 0o777 } else { 0o666 };
    let mut file = tempfile::Builder::new()
        .prefix(".esper")
        .permissions(fs::Permissions::from_mode(before_umask))
        .tempfile_in(folder_of(path))?;
    file.write_all(bytes)?;
    // Closed first: Linux will not run a file that is open for writing.
    Ok(file.into_temp_path().persist(path)?)
}
