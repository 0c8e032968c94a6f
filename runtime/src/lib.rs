//! The runtime of programs that esper compiles.
