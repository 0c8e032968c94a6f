//! The largest inputs that esper accepts. Past one of these it refuses with a diagnostic.

use crate::{Code, Diagnostic};

/// Bytes in one file: text, an archive or a WebAssembly module.
pub const FILE_SIZE: usize = 256 << 20;

/// Errors that are listed for one file.
pub const ERRORS: usize = 100;

/// Levels of structs and arrays inside one another.
pub const TYPE_DEPTH: u32 = 256;

/// Bytes in one type, so that every offset fits a signed 32-bit displacement.
pub const TYPE_SIZE: u64 = 1 << 30;

/// Fields and element types in all the types of a unit, as the text form writes them out.
pub const TYPE_PARTS: u64 = 1 << 23;

/// Bytes in the slots of one function.
pub const FRAME_SIZE: u64 = 1 << 30;

/// Bytes in all the globals of a unit whose initialisers are not `zero`.
pub const DATA_SIZE: u64 = 256 << 20;

/// Refuses a file of `size` bytes, which the message calls `what`, if it is past [`FILE_SIZE`].
pub fn check_file_size(size: usize, what: &str) -> Result<(), Diagnostic> {
    if size > FILE_SIZE {
        let message = format!("{what} is larger than the limit of {} MiB", FILE_SIZE >> 20);
        return Err(Code::ParseLimit.says(message));
    }
    Ok(())
}

/// How many values and arguments a reader may make of one file. Without it, a few bytes that stand
/// for thousands of values, such as a call with unnamed results, could be repeated to fill memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    limit: usize,
    spent: usize,
}

impl Allowance {
    const AT_LEAST: usize = 1 << 22;
    const PER_BYTE: usize = 4;

    pub fn for_file_of(size: usize) -> Allowance {
        Allowance { limit: Allowance::AT_LEAST + Allowance::PER_BYTE * size, spent: 0 }
    }

    #[inline]
    pub fn spend(&mut self, values: usize) {
        self.spent += values;
    }

    /// Fails with `code` once more than all of it is spent.
    #[inline]
    pub fn check(&self, code: Code) -> Result<(), Diagnostic> {
        if self.spent <= self.limit { Ok(()) } else { Err(self.refusal(code)) }
    }

    #[cold]
    fn refusal(&self, code: Code) -> Diagnostic {
        let limit = self.limit;
        code.says(format!("this file makes more than {limit} values, the limit for its size"))
    }
}
