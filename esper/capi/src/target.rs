//! What there is to know about a target.

use crate::boundary::{CText, static_text};
use crate::numbering::Numbered;
use esper::Target;
use esper::ir::Format;

/// An `ESP_TARGET_*` value. For any other number, each query answers 0, false or "unknown".
pub type EsperTarget = u32;
/// An `ESP_ARCH_*` value.
pub type EsperArch = u32;
/// An `ESP_OS_*` value.
pub type EsperOs = u32;
/// An `ESP_FORMAT_*` value.
pub type EsperFormat = u32;

fn number_of(target: EsperTarget, query: impl FnOnce(Target) -> u32) -> u32 {
    Target::from_number(target).map_or(0, query)
}

pub(crate) fn text_of<T: Numbered>(number: u32, query: fn(T) -> &'static str) -> CText<'static> {
    static_text(T::from_number(number).map_or("unknown", query))
}

/// The number of the value with this label, or 0.
pub(crate) fn number_named<T: Numbered>(name: CText) -> u32 {
    let is_named = |value: &&T| name.bytes() == Some(value.label().as_bytes());
    T::VALUES.iter().find(is_named).map_or(0, |value| value.number())
}

/// The machine that the library itself runs on.
#[unsafe(no_mangle)]
pub extern "C" fn esper_target_host() -> EsperTarget {
    Target::HOST.number()
}

/// The target with a name such as "arm64-linux", or `ESP_TARGET_UNKNOWN`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_target_from_name(name: CText) -> EsperTarget {
    number_named::<Target>(name)
}

#[unsafe(no_mangle)]
pub extern "C" fn esper_target_name(target: EsperTarget) -> CText<'static> {
    text_of(target, Target::name)
}

#[unsafe(no_mangle)]
pub extern "C" fn esper_target_arch(target: EsperTarget) -> EsperArch {
    number_of(target, |target| target.arch().number())
}

#[unsafe(no_mangle)]
pub extern "C" fn esper_target_os(target: EsperTarget) -> EsperOs {
    number_of(target, |target| target.os().number())
}

#[unsafe(no_mangle)]
pub extern "C" fn esper_target_format(target: EsperTarget) -> EsperFormat {
    number_of(target, |target| target.format().number())
}

/// In bytes.
#[unsafe(no_mangle)]
pub extern "C" fn esper_target_pointer_size(target: EsperTarget) -> u32 {
    number_of(target, Target::pointer_size)
}

/// True of every target.
#[unsafe(no_mangle)]
pub extern "C" fn esper_target_is_little_endian(target: EsperTarget) -> bool {
    Target::from_number(target).is_ok()
}

#[unsafe(no_mangle)]
pub extern "C" fn esper_target_llvm_triple(target: EsperTarget) -> CText<'static> {
    text_of(target, Target::llvm_triple)
}

/// LLVM's datalayout string.
#[unsafe(no_mangle)]
pub extern "C" fn esper_target_llvm_layout(target: EsperTarget) -> CText<'static> {
    text_of(target, Target::llvm_layout)
}

/// "elf", "coff", "macho" or "wasm".
#[unsafe(no_mangle)]
pub extern "C" fn esper_format_name(format: EsperFormat) -> CText<'static> {
    text_of(format, Format::label)
}
