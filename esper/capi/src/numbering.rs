//! The numbers that C knows Rust's enums by. The header's constants are made from the same tables.

use crate::boundary::is_not;
use esper::ir::{Arch, BinaryOp, CompareOp, ConvertOp, Format, Linkage, Os, OverflowOp, UnaryOp};
use esper::{Backend, Diagnostic, Flavor, Target};

/// An enum whose values C numbers by their position. 0 is always left to mean "none".
pub trait Numbered: Copy + PartialEq + 'static {
    /// Only ever appended to.
    const VALUES: &[Self];
    const FIRST: u32;
    /// What each constant's name starts with.
    const PREFIX: &str;
    /// What a diagnostic calls one.
    const KIND: &str;

    fn label(self) -> &'static str;

    fn number(self) -> u32 {
        let position = Self::VALUES.iter().position(|&value| value == self);
        position.map_or(0, |position| Self::FIRST + position as u32)
    }

    #[inline]
    fn from_number(number: u32) -> Result<Self, Diagnostic> {
        let value = Self::VALUES.get(number.wrapping_sub(Self::FIRST) as usize);
        value.copied().ok_or_else(|| is_not(number, Self::KIND))
    }

    /// The same, with 0 allowed.
    fn from_optional(number: u32) -> Result<Option<Self>, Diagnostic> {
        (number != 0).then(|| Self::from_number(number)).transpose()
    }
}

macro_rules! numbered {
    ($ty:ident $first:literal $prefix:literal $kind:literal) => {
        numbered!(@impl $ty $first $prefix $kind, $ty::ALL, $ty::name);
    };
    ($ty:ident $first:literal $prefix:literal $kind:literal: $($variant:ident $label:literal)*) => {
        numbered!(@impl $ty $first $prefix $kind, &[$($ty::$variant),*], |value| match value {
            $($ty::$variant => $label,)*
        });
    };
    (@impl $ty:ident $first:literal $prefix:literal $kind:literal, $values:expr, $label:expr) => {
        impl Numbered for $ty {
            const VALUES: &[$ty] = $values;
            const FIRST: u32 = $first;
            const PREFIX: &str = $prefix;
            const KIND: &str = $kind;

            fn label(self) -> &'static str {
                const LABEL: fn($ty) -> &'static str = $label;
                LABEL(self)
            }
        }
    };
}

numbered!(Target 1 "ESP_TARGET_" "a target");
numbered!(Backend 1 "ESP_BACKEND_" "a backend");
numbered!(Flavor 1 "ESP_RUNTIME_" "a runtime flavour");
numbered!(Arch 1 "ESP_ARCH_" "a processor": X86_64 "x86_64" Arm64 "arm64" Wasm32 "wasm32");
numbered!(Os 1 "ESP_OS_" "a system": Linux "linux" Windows "windows" MacOs "macos" None "none");
numbered!(Format 1 "ESP_FORMAT_" "a format": Elf "elf" Coff "coff" MachO "macho" Wasm "wasm");
numbered!(Linkage 1 "ESP_LINKAGE_" "a linkage": Export "export" Private "private" Weak "weak" Extern "extern");
numbered!(UnaryOp 100 "ESP_OP_" "a unary operation");
numbered!(BinaryOp 200 "ESP_OP_" "a binary operation");
numbered!(CompareOp 300 "ESP_OP_" "a comparison");
numbered!(OverflowOp 400 "ESP_OP_" "an operation with an overflow flag");
numbered!(ConvertOp 500 "ESP_OP_" "a conversion");
