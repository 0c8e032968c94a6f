#![no_main]

libfuzzer_sys::fuzz_target!(init: esper_fuzz::start("passes"), |bytes: &[u8]| esper_fuzz::run(bytes));
