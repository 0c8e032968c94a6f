//! Reading a file, and finding its lines.

use crate::{Code, Diagnostic, limits};
use std::io::{self, Read};
use std::{fs::File, ops::Range, path::Path};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Reads the file at `path`, unless it is past the limit on a file's size.
pub fn read_path(path: &Path) -> Result<Vec<u8>, Diagnostic> {
    let file = File::open(path);
    let size = file.as_ref().ok().and_then(|file| file.metadata().ok()).map_or(0, |it| it.len());
    read(file, &path.to_string_lossy(), size as usize)
}

/// Reads a file or a stream, but never more than the limit on a file's size.
pub fn read_file(file: io::Result<impl Read>, name: &str) -> Result<Vec<u8>, Diagnostic> {
    read(file, name, 0)
}

fn read(file: io::Result<impl Read>, name: &str, size: usize) -> Result<Vec<u8>, Diagnostic> {
    let check_size = |size| limits::check_file_size(size, &format!("'{name}'"));
    check_size(size)?;
    let mut bytes = Vec::with_capacity(size);
    file.and_then(|file| file.take(limits::FILE_SIZE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Code::ParseIo.says(format!("cannot read '{name}': {error}")))?;
    check_size(bytes.len()).map(|()| bytes)
}

/// The lines that places count: each ends in LF, CRLF or CR, and a byte-order mark is in none.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    line_ranges(text.as_bytes()).map(|line| &text[line])
}

/// Where the [`lines`] are, in bytes that need not be UTF-8.
pub fn line_ranges(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut next = if bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    std::iter::from_fn(move || {
        let (start, rest) = (next, bytes.get(next..).filter(|rest| !rest.is_empty())?);
        let length = memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        next += length + 1 + usize::from(rest[length..].starts_with(b"\r\n"));
        Some(start..start + length)
    })
}
