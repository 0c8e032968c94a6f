//! The largest inputs that esper accepts. Past one of these it refuses with a diagnostic.

/// Bytes in one text file.
pub const FILE_SIZE: usize = 256 << 20;

/// Levels of structs and arrays inside one another.
pub const TYPE_DEPTH: u32 = 256;

/// Bytes in one type, so that every offset fits a signed 32-bit displacement.
pub const TYPE_SIZE: u64 = 1 << 30;

/// Bytes in the slots of one function.
pub const FRAME_SIZE: u64 = 1 << 30;
