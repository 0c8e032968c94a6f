//! Whether the header and the library belong together.

use crate::EsperConfig;
use crate::boundary::{CText, static_text};

const fn part(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}

/// `ESPER_VERSION_NUMBER`.
pub const VERSION_NUMBER: u32 = part(env!("CARGO_PKG_VERSION_MAJOR")) * 10_000
    + part(env!("CARGO_PKG_VERSION_MINOR")) * 100
    + part(env!("CARGO_PKG_VERSION_PATCH"));

/// The library's version, such as "1.2.3".
#[unsafe(no_mangle)]
pub extern "C" fn esper_version() -> CText<'static> {
    static_text(esper::VERSION)
}

/// The library's version as major * 10000 + minor * 100 + patch.
#[unsafe(no_mangle)]
pub extern "C" fn esper_version_number() -> u32 {
    VERSION_NUMBER
}

/// Whether a header of this version fits the library. Call it through `ESPER_ABI_OK()`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_abi_compatible(version_number: u32, config_size: usize) -> bool {
    version_number / 100 == VERSION_NUMBER / 100 && config_size == size_of::<EsperConfig>()
}
