//! The x86-64 and arm64 code generators of the esper compiler back end.
