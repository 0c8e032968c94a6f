//! The binary archive format of esper units.
