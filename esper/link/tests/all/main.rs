//! Links objects of gcc, clang and esper for each target, and runs the results.

mod bad_input;
mod debugging;
mod dynamic;
mod liveness;
mod macos;
mod own_objects;
mod shop;
mod symbols;
mod windows;
