//! The linker of the esper compiler back end.
