//! The C, LLVM and WebAssembly emitters of the esper compiler back end.
