//! The runtime symbols that emitted code refers to, with their signatures in IR terms.

/// Data. Code that uses any symbol below also refers to this, so the wrong runtime cannot link.
pub const MARKER: &str = "esp_rt_abi_v1";

/// `(i64) -> ptr`: the `halloc` instruction.
pub const HALLOC: &str = "esp_halloc";
/// `(ptr)`: the `free` instruction.
pub const FREE: &str = "esp_free";
/// `(i64)`: prints a signed decimal and a newline.
pub const PRINT_I64: &str = "esp_print_i64";
/// `(ptr, i64)`: prints bytes.
pub const WRITE: &str = "esp_write";
/// `(ptr, i64)`: writes bytes to standard error.
pub const WRITE_ERROR: &str = "esp_write_error";
/// `(ptr, i64) -> i64`: reads from standard input; the count, 0 at its end, or -1.
pub const READ: &str = "esp_read";
/// `(i32)`: ends the program with this status.
pub const EXIT: &str = "esp_exit";

/// `(i32, i64)`: starts unwinding. Does not return.
pub const THROW: &str = "esp_throw";
/// `(ptr)`: raises the same exception afresh. Does not return.
pub const RESUME: &str = "esp_resume";
/// `(ptr)`: ends an exception.
pub const CATCH: &str = "esp_catch";
/// `(ptr) -> i32`: an exception's code; -1 for a foreign one.
pub const EXCEPTION_CODE: &str = "esp_exception_code";
/// `(ptr) -> i64`: an exception's data; 0 for a foreign one.
pub const EXCEPTION_DATA: &str = "esp_exception_data";
/// The Itanium personality routine. It reads a call-site table in GCC's format, and enters every
/// pad that it finds there with the exception in the first data register.
pub const PERSONALITY: &str = "esp_personality";

/// `() -> ptr`: the address of this thread's pending exception. Emitted C, which has no unwinder,
/// stores an exception there, returns, and checks it after calls.
pub const PENDING: &str = "esp_pending";
/// `(i32, i64) -> ptr`: an exception for [`PENDING`], to be ended by [`CATCH`].
pub const EXCEPTION_NEW: &str = "esp_exception_new";
/// `(i32)`: reports `rt.uncaught` for a code and exits. Does not return.
pub const UNCAUGHT: &str = "esp_uncaught";

/// What the name of every runtime symbol starts with, unless another prefix is asked for.
pub const PREFIX: &str = "esp_";

/// `name` as a runtime built with `prefix` exports it. Other names stay as they are.
pub fn with_prefix<'a>(name: &'a str, prefix: &str) -> std::borrow::Cow<'a, str> {
    match name.strip_prefix(PREFIX) {
        Some(rest) if prefix != PREFIX => format!("{prefix}{rest}").into(),
        _ => name.into(),
    }
}

/// The exit status of a program that ends with an uncaught `code`.
pub fn uncaught_status(code: i32) -> i32 {
    if (1..=125).contains(&code) { code } else { 1 }
}
