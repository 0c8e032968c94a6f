// `libesper.a`: the C API, and the runtime that `build.rs` compiled.

extern crate esper_capi;

#[link(name = "esper_rt", kind = "static")]
unsafe extern "C" {}
