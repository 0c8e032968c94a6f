//! The same library as `libesper.a`, for the tests to link.

include!("../src/lib.rs");
