//! The common names of the libraries that every Windows or macOS has, so that a link needs no SDK.
//! A name belongs here only if the oldest system that the output asks for exports it.

use esper_ir::{Os, Target};

pub const LIB_SYSTEM: &str = "/usr/lib/libSystem.B.dylib";

const C: &str = include_str!("c.txt");
/// `msvcrt.dll` is older than C99.
const C99: &str = include_str!("c99.txt");

/// Each library's name, and names in C that it exports.
pub fn libraries(target: Target) -> &'static [(&'static str, &'static str)] {
    match target.os() {
        Os::Windows => &[
            ("kernel32.dll", include_str!("kernel32.txt")),
            ("msvcrt.dll", C),
            ("msvcrt.dll", include_str!("msvcrt.txt")),
            ("ucrtbase.dll", C99),
        ],
        Os::MacOs => &[(LIB_SYSTEM, C), (LIB_SYSTEM, C99), (LIB_SYSTEM, include_str!("macos.txt"))],
        _ => &[],
    }
}

/// The names in C that a program for `target` can import with no library at hand.
pub fn system_names(target: Target) -> impl Iterator<Item = &'static str> {
    libraries(target).iter().flat_map(|(_, names)| names.split_ascii_whitespace())
}

/// Whether `-l NAME` means one of [`libraries`], and so needs no file.
pub fn is_built_in(target: Target, name: &str) -> bool {
    match target.os() {
        Os::Windows => matches!(name, "c" | "m" | "kernel32" | "msvcrt"),
        Os::MacOs => matches!(name, "c" | "m" | "System" | "dl" | "pthread"),
        _ => false,
    }
}
