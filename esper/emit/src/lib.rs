//! The C, LLVM and WebAssembly emitters of the esper compiler back end.
//!
//! Each takes a verified unit, and writes only what its exports reach.

/// `write!` to a `String`, which cannot fail.
macro_rules! put {
    ($out:expr, $($format:tt)*) => {{
        let _ = std::fmt::Write::write_fmt(&mut $out, format_args!($($format)*));
    }};
}

mod body;
mod c;
mod helpers;
mod llvm;
mod names;
mod program;
mod runtime;
pub mod wasm;

pub use c::c;
pub use llvm::llvm;
pub use wasm::wasm;
