//! The checked virtual machine: esper's reference for what a unit means.
//!
//! A run stops with an `exec.*` diagnostic at anything undefined, and its [`Outcome`] says whether
//! it depended on anything unspecified. A run that does neither must look the same in every back end.
//!
//! ```
//! use esper_vm::{Ending, Limits, Observed, Vm};
//!
//! let text = "func $twice(%n: i32) -> i32 {\nentry:\n  %r = add i32 %n, %n\n  ret %r\n}";
//! let unit = esper_ir::parse(text, "twice.esp").unwrap();
//! let outcome = Vm::new(&unit, Limits::default()).run(unit.decls.find("twice").unwrap(), &[21]);
//! assert_eq!(outcome.ending, Ending::Returned(vec![Observed::Bits(42)]));
//! ```

mod cell;
mod compute;
mod control;
mod coverage;
mod externs;
mod host;
mod machine;
mod memory;
mod outcome;

pub use externs::{Externs, entry_body};
pub use host::{Host, HostMemory, Interrupt};
pub use machine::Vm;
pub use outcome::{Ending, Limits, Observed, Outcome, Reason, Unspecified};
