//! The C API of the esper compiler back end.
