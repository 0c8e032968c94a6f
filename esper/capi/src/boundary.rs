//! C's strings, arrays and streams as Rust's, and the guard that every call goes through.

use esper::{Code, Diagnostic, Diagnostics};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::{io, ptr};

pub type Checked<T = ()> = Result<T, Diagnostics>;

#[cold]
pub fn misuse(message: impl Into<String>) -> Diagnostic {
    Code::BuildMisuse.says(message)
}

/// Out of line, so that the builder's quick paths stay small.
#[cold]
#[inline(never)]
pub fn is_not(number: u32, kind: &str) -> Diagnostic {
    misuse(format!("{number} is not {kind}"))
}

/// The argument `what`, unless it is null.
#[inline]
pub fn given<T>(pointer: Option<T>, what: &str) -> Result<T, Diagnostic> {
    pointer.ok_or_else(|| misuse(format!("{what} is null")))
}

/// Runs `work`, and turns a panic into an error.
#[inline]
pub fn guard<T>(work: impl FnOnce() -> Checked<T>) -> Checked<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Code::CodegenInternal.says(format!("a bug in esper: {text}")).into())
    })
}

/// `const char *`: null, or a string that ends in NUL and lives for `'a`.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct CText<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> CText<'a> {
    pub const NULL: CText<'static> = CText(ptr::null(), PhantomData);

    pub fn new(text: &'a CStr) -> CText<'a> {
        CText(text.as_ptr(), PhantomData)
    }

    pub fn bytes(self) -> Option<&'a [u8]> {
        // SAFETY: it is not null, so it is a string that lives for `'a`.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub fn text(self, what: &str) -> Result<&'a str, Diagnostic> {
        let text = str::from_utf8(given(self.bytes(), what)?);
        text.map_err(|_| misuse(format!("{what} is not UTF-8")))
    }

    /// For a file's name, which need not be UTF-8.
    pub fn label(self, what: &str) -> Result<std::borrow::Cow<'a, str>, Diagnostic> {
        given(self.bytes(), what).map(String::from_utf8_lossy)
    }

    pub fn path(self, what: &str) -> Result<&'a Path, Diagnostic> {
        given(self.bytes(), what).map(|bytes| Path::new(OsStr::from_bytes(bytes)))
    }
}

/// `text` for C, with each NUL in it spelled out.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// A copy of `text` for C that lasts as long as the process.
pub fn static_text(text: &'static str) -> CText<'static> {
    static COPIES: Mutex<BTreeMap<&str, &CStr>> = Mutex::new(BTreeMap::new());
    let mut copies = COPIES.lock().unwrap_or_else(PoisonError::into_inner);
    CText::new(copies.entry(text).or_insert_with(|| Box::leak(c_string(text).into_boxed_c_str())))
}

/// The array `what`. It may be null if it is empty.
///
/// # Safety
/// `first` is null, or points to `count` items that live for `'a`.
#[inline]
pub unsafe fn items<'a, T>(
    first: *const T,
    count: usize,
    what: &str,
) -> Result<&'a [T], Diagnostic> {
    if count == 0 {
        return Ok(&[]);
    }
    given((!first.is_null()).then_some(()), what)?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(misuse(format!("{what} cannot have {count} items")));
    }
    // SAFETY: the caller promises it.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// `FILE *`: null, or an open stream.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct CStream(*mut libc::FILE);

/// A stream that is not null.
pub struct OpenStream(*mut libc::FILE);

impl CStream {
    pub fn open(self) -> Result<OpenStream, Diagnostic> {
        given((!self.0.is_null()).then_some(OpenStream(self.0)), "the stream")
    }

    /// Writes all of `bytes`, or fails with `code`.
    pub fn put(self, bytes: &[u8], code: Code) -> Checked {
        let written = io::Write::write_all(&mut self.open()?, bytes);
        Ok(written.map_err(|error| code.says(format!("cannot write to the stream: {error}")))?)
    }
}

unsafe extern "C" {
    static stdin: *mut libc::FILE;
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
}

impl OpenStream {
    /// C's own input, output and errors, so that the VM's use of them stays in order with the host's.
    pub fn standard() -> (LineByLine, OpenStream, OpenStream) {
        // SAFETY: the C library sets them before any code of the host runs.
        unsafe { (LineByLine(OpenStream(stdin)), OpenStream(stdout), OpenStream(stderr)) }
    }
}

/// A read ends with its line, so that a program can answer someone who is typing.
pub struct LineByLine(OpenStream);

impl io::Read for LineByLine {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = 0;
        while count < buffer.len()
            && !buffer[..count].ends_with(b"\n")
            && self.0.read(&mut buffer[count..=count])? == 1
        {
            count += 1;
        }
        Ok(count)
    }
}

/// Each write is flushed, so that an error is seen by the call that caused it.
impl io::Write for OpenStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: the stream is open, and the slice has that many bytes.
        let written = unsafe { libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), self.0) };
        if written < bytes.len() {
            return Err(io::Error::other(io::Error::last_os_error()));
        }
        self.flush().map(|()| written).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        // SAFETY: the stream is open.
        let has_failed = unsafe { libc::fflush(self.0) } != 0;
        if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

impl io::Read for OpenStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // SAFETY: the stream is open, and the slice has room for that many bytes.
        let (count, error) = unsafe {
            (libc::fread(buffer.as_mut_ptr().cast(), 1, buffer.len(), self.0), libc::ferror(self.0))
        };
        match (count, error) {
            (0, 1..) => Err(io::Error::other(io::Error::last_os_error())),
            _ => Ok(count),
        }
    }
}
