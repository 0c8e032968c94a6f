//! The features that a module may use, and the names of those that it may not.

use crate::Dialect;
use esper_ir::{Code, Diagnostic};
use wasmparser::{Error, Parser, Validator, WasmFeatures as Features};

/// Clang encodes the table of a `call_indirect` in five bytes, which only 1.0 forbids.
const PROGRAM: Features = Features::WASM1
    .union(Features::SIGN_EXTENSION)
    .union(Features::SATURATING_FLOAT_TO_INT)
    .union(Features::MULTI_VALUE)
    .union(Features::BULK_MEMORY)
    .union(Features::CALL_INDIRECT_OVERLONG);

/// Most of the last two is refused later, by type and by instruction.
const SCRIPT: Features = PROGRAM
    .union(Features::MULTI_MEMORY)
    .union(Features::EXTENDED_CONST)
    .union(Features::REFERENCE_TYPES)
    .union(Features::FUNCTION_REFERENCES)
    .union(Features::GC);

/// A proposal comes before those that it builds on or takes in.
const PROPOSALS: &[(Features, &str)] = &[
    (Features::STACK_SWITCHING, "stack switching"),
    (Features::SHARED_EVERYTHING_THREADS, "shared-everything threads"),
    (Features::CUSTOM_DESCRIPTORS, "custom descriptors"),
    (Features::GC, "garbage collection (GC)"),
    (Features::FUNCTION_REFERENCES, "typed function references"),
    (Features::LEGACY_EXCEPTIONS, "legacy exceptions"),
    (Features::EXCEPTIONS, "exceptions"),
    (Features::TAIL_CALL, "tail calls"),
    (Features::REFERENCE_TYPES, "reference types"),
    (Features::SIMD, "SIMD"),
    (Features::THREADS, "threads"),
    (Features::MULTI_MEMORY, "multiple memories (multi-memory)"),
    (Features::MEMORY64, "64-bit memories (memory64)"),
    (Features::EXTENDED_CONST, "extended constants"),
    (Features::MEMORY_CONTROL, "memory control"),
    (Features::CUSTOM_PAGE_SIZES, "custom page sizes"),
    (Features::WIDE_ARITHMETIC, "wide arithmetic"),
    (Features::COMPACT_IMPORTS, "compact imports"),
];

const SIMD_PREFIX: u8 = 0xfd;

pub(crate) fn of(dialect: Dialect) -> Features {
    match dialect {
        Dialect::Program => PROGRAM,
        Dialect::Script(_) => SCRIPT,
    }
}

pub(crate) fn unsupported(what: &str) -> Diagnostic {
    Code::ImportUnsupported.says(format!("the module needs {what}, which esper does not support"))
}

/// Tells a module that needs other features from one that no engine would take.
pub(crate) fn explain(bytes: &[u8], dialect: Dialect, error: &Error) -> Diagnostic {
    let validate = |features| Validator::new_with_features(features).validate_all(bytes).map(drop);
    let invalid = |error: &Error| {
        Code::ImportInvalid.says(format!("the module is not valid WebAssembly: {error}"))
    };
    if !crate::is_wasm(bytes) {
        return Code::ImportInvalid.says("this is not a WebAssembly module in the binary format");
    }
    if Parser::is_component(bytes) {
        return unsupported("the component model");
    }
    let allowed = of(dialect);
    let mut needed = PROPOSALS.iter().fold(allowed, |all, &(proposal, _)| all | proposal);
    // The decoder is built without SIMD, so it can only say where such an instruction starts.
    match validate(needed) {
        Err(error) if bytes.get(error.offset() as usize) == Some(&SIMD_PREFIX) => {
            return unsupported("SIMD");
        }
        Err(error) => return invalid(&error),
        Ok(()) => {}
    }
    let mut names = Vec::new();
    for &(proposal, name) in PROPOSALS {
        let fewer = needed.difference(proposal) | allowed;
        match validate(fewer) {
            Ok(()) => needed = fewer,
            Err(_) => names.push(name),
        }
    }
    if names.is_empty() { invalid(error) } else { unsupported(&names.join(" and ")) }
}
