//! The target that its argument names, for AFL++.

fn main() {
    esper_fuzz::start(&std::env::args().nth(1).unwrap_or_default());
    afl::fuzz(true, esper_fuzz::run);
}
