//! The C API from Rust. The tests in C are in `staticlib/`.

mod headers;
mod rebuild;
