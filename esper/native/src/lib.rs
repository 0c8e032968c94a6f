//! The x86-64 and arm64 code generators of the esper compiler back end.
//!
//! Each function goes through `layout`, `lower`, `regalloc`, `emit` and `assembler`, which all
//! targets share, into an `object`. A target is an implementation of `isa::Isa` and a `Convention`.

mod arm64;
mod assembler;
mod chains;
mod convention;
mod emit;
mod isa;
mod layout;
mod lower;
mod machine;
mod object;
mod pipeline;
mod regalloc;
mod stubs;
mod switch;
mod x64;

pub use stubs::Stub;

use esper_ir::{Code, CodegenOptions, Diagnostic, Target, Unit};

/// Runs `$work` with `$isa` naming the target's processor and `$convention` its calling convention.
macro_rules! for_target {
    ($target:expr, |$isa:ident, $convention:pat_param| $work:expr) => {
        match $target {
            Target::X86_64Linux | Target::X86_64MacOs => {
                for_target!(@with $isa = x64::X64, $convention = x64::SYSTEM_V, $work)
            }
            Target::X86_64Windows => {
                for_target!(@with $isa = x64::X64, $convention = x64::WINDOWS, $work)
            }
            Target::Arm64Linux => {
                for_target!(@with $isa = arm64::Arm64, $convention = arm64::AAPCS64, $work)
            }
            Target::Arm64MacOs => {
                for_target!(@with $isa = arm64::Arm64, $convention = arm64::APPLE, $work)
            }
            other @ Target::Wasm32 => {
                Err(Code::CodegenUnsupported.says(format!("there is no native code for {other}")))
            }
        }
    };
    (@with $isa:ident = $processor:ty, $convention:pat_param = $table:expr, $work:expr) => {{
        type $isa = $processor;
        let $convention = &$table;
        $work
    }};
}

/// Compiles a verified unit to a position-independent relocatable object.
pub fn compile(unit: &Unit, options: &CodegenOptions) -> Result<Vec<u8>, Diagnostic> {
    for_target!(options.target, |I, convention| pipeline::compile::<I>(unit, options, convention))
}

/// An object that exports each stub under its name.
pub fn stub_object(target: Target, stubs: &[(&str, Stub)]) -> Result<Vec<u8>, Diagnostic> {
    for_target!(target, |I, convention| stubs::compile::<I>(target, stubs, convention))
}
