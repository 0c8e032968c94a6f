//! The fast virtual machine. A defined run shows the same here as in the checked one, `esper_vm`;
//! an undefined run is undefined for the host too, as it would be in compiled code.
//!
//! ```
//! use esper_fast_vm::FastVm;
//! use esper_vm::{Ending, Limits, Observed};
//!
//! let text = "func $twice(%n: i32) -> i32 {\nentry:\n  %r = add i32 %n, %n\n  ret %r\n}";
//! let unit = esper_ir::parse(text, "twice.esp").unwrap();
//! // SAFETY: the unit verifies, and no run of it is undefined.
//! let mut vm = unsafe { FastVm::new(&unit, Limits::default()) }.unwrap();
//! let outcome = vm.run(unit.decls.find("twice").unwrap(), &[21]);
//! assert_eq!(outcome.ending, Ending::Returned(vec![Observed::Bits(42)]));
//! ```
//!
//! At its first call, a function is translated into the *steps* of an accumulator machine. Runs of
//! steps that the table of *forms* lists share one *handler*, and so one dispatch.

mod dispatch;
mod forms;
mod machine;
mod memory;
mod pattern;
mod perform;
mod step;
mod translate;

pub use machine::FastVm;
