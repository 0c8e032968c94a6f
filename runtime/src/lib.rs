//! The runtime of programs that esper compiles.
//!
//! It is written in esper IR, in `ir/`: one file for each member of its archive, so that a program
//! links only what it reaches. What IR cannot say comes from a few stubs of the native back end.

#[cfg(feature = "native")]
mod archive;
mod constants;
mod flavor;
mod member;
#[cfg(feature = "native")]
mod parts;
mod system;
mod wasm;

#[cfg(feature = "native")]
pub use archive::{archive, archive_of, archive_reaching, imports_of};
pub use constants::{uncaught, uncaught_report};
pub use flavor::Flavor;
pub use member::check_prefix;
#[cfg(feature = "native")]
pub use parts::Part;
pub use system::{DYNAMIC_ENTRY, SystemLibrary, is_system_name, system_libraries};
pub use wasm::{merge_wasm, merge_wasm_flavor};
