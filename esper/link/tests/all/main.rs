//! Links objects of gcc, clang and esper for both targets, and runs the results.

mod bad_input;
mod debugging;
mod dynamic;
mod liveness;
mod own_objects;
mod shop;
mod symbols;
