//! The runtime's functions, for the header. They are written in esper IR.

use crate::diag::EsperDiagSink;
use std::ffi::{c_char, c_void};

unsafe extern "C" {
    /// What `halloc` calls: 16-aligned memory. Without any, it reports `rt.out_of_memory` and traps.
    pub fn esp_halloc(size: u64) -> *mut c_void;
    /// What `free` calls. Accepts NULL.
    pub fn esp_free(block: *mut c_void);
    /// Turns on or off an `rt.trace` diagnostic for each allocation and each free.
    pub fn esp_enable_trace(is_on: bool);
    /// The calls so far, and the bytes that they asked for. Any pointer may be NULL.
    pub fn esp_alloc_stats(allocs: *mut u64, frees: *mut u64, bytes: *mut u64);
    /// The number of live allocations. While tracing is on, it reports them too.
    pub fn esp_check_leaks() -> u64;
    /// Copies the sink of the runtime's diagnostics; NULL reverts to stderr. It is not synchronised.
    pub fn esp_rt_set_diags(sink: *const EsperDiagSink);
    /// Stops the program, through `esp_rt_abort`.
    pub fn esp_trap();
    /// Prints a signed decimal and a newline, unbuffered.
    pub fn esp_print_i64(value: i64);
    /// Prints bytes, unbuffered.
    pub fn esp_write(bytes: *const c_void, length: u64);
    pub fn esp_bswap16(value: u16) -> u16;
    pub fn esp_bswap32(value: u32) -> u32;
    pub fn esp_bswap64(value: u64) -> u64;
    pub fn esp_bitrev8(value: u8) -> u8;
    pub fn esp_bitrev16(value: u16) -> u16;
    pub fn esp_bitrev32(value: u32) -> u32;
    pub fn esp_bitrev64(value: u64) -> u64;
    /// 16-aligned memory, or NULL. A host may define this and `esp_rt_free` itself.
    pub fn esp_rt_alloc(size: u64) -> *mut c_void;
    /// Accepts NULL.
    pub fn esp_rt_free(block: *mut c_void);
    /// Reports `rt.abort` and traps. A host may define its own.
    pub fn esp_rt_abort(message: *const c_char);
    /// A monotonic clock. A host may define its own.
    pub fn esp_rt_now_ns() -> i64;
}
