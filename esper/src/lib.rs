//! A compiler back end: SSA IR, passes, VM, emitters and linker.
//!
//! A front end makes a [`Unit`] with a [`Builder`], or with [`parse`] or [`load`]. It may [`merge`]
//! and [`optimize`] units. Then it runs one with a [`Runner`], or hands it to [`compile`].
//!
//! ```
//! use esper::{Backend, Exit, Limits, Options, Runner, Scalar};
//!
//! let text = "
//!     func $triple(%n: i64) -> i64 {
//!     entry:
//!       %three = ldi i64 3
//!       %product = mul i64 %n, %three
//!       ret %product
//!     }";
//! let mut unit = esper::parse(text, "triple.esp")?;
//! esper::optimize(&mut unit)?;
//!
//! let exit = Runner::new(&unit, Limits::default())?.call("triple", &[14i64.into()])?;
//! assert_eq!(exit, Exit::Returned(vec![Scalar::I64(42)]));
//!
//! let object = esper::compile(&unit, Backend::Obj, &Options::default())?;
//! assert!(object.starts_with(b"\x7fELF"));
//! # Ok::<(), esper::Diagnostics>(())
//! ```
//!
//! # Errors
//!
//! Nothing here prints. Each error is returned as [`Diagnostics`], and an error about a unit also
//! goes to the sink that [`Unit::set_sink`] installed. The functions at this level verify the unit
//! that they are given; those of the inner crates, which are re-exported as modules, assume that.
//!
//! # Cargo features
//!
//! | Feature | Adds |
//! |---|---|
//! | `c`, `llvm`, `wasm` | that emitter |
//! | `native` | object files and the runtime archive |
//! | `link` | executables, shared libraries and the `Linker` |
//! | `backends` | all of the above; a default |
//! | `import` | the WebAssembly importer; a default |
//! | `cli` | the `esper` program, and its way to `render` diagnostics; a default |
//!
//! A back end that is left out reports `codegen.no_backend`.

mod backend;
mod compile;
mod file;
#[cfg(feature = "link")]
mod linker;
mod options;
mod passes;
mod process;
#[cfg(feature = "cli")]
pub mod render;
mod run;
mod scalar;

pub use esper_archive as archive;
#[cfg(any(feature = "c", feature = "llvm", feature = "wasm"))]
pub use esper_emit as emit;
pub use esper_fast_vm as fast_vm;
#[cfg(feature = "import")]
pub use esper_import as import;
pub use esper_ir as ir;
#[cfg(feature = "link")]
pub use esper_link as link;
#[cfg(feature = "native")]
pub use esper_native as native;
pub use esper_opt as opt;
pub use esper_runtime as runtime;
pub use esper_vm as vm;

pub use backend::Backend;
pub use compile::{compile, compile_to_file, link, runtime_archive};
pub use esper_ir::{
    Builder, Code, Diagnostic, Diagnostics, Features, OptLevel, Target, Unit, merge, parse, verify,
};
pub use esper_runtime::Flavor;
pub use esper_vm::{Host, Interrupt, Limits};
pub use file::{FileMode, from_bytes, load, write_file};
#[cfg(feature = "link")]
pub use linker::Linker;
pub use options::{LinkOptions, Options};
pub use passes::{optimize, run_passes};
pub use process::Process;
pub use run::{Exit, Runner, find_entry};
pub use scalar::Scalar;

/// The version of this library.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
struct Manual;
