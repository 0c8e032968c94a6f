//! A compiler back end: SSA IR, passes, VM, emitters and linker.

pub use esper_archive as archive;
pub use esper_emit as emit;
pub use esper_ir as ir;
pub use esper_link as link;
pub use esper_native as native;
pub use esper_opt as opt;
pub use esper_runtime as runtime;
pub use esper_vm as vm;
