//! A function body. Its values are numbered in order of appearance, so a definition needs no
//! number, and an operand is its distance back from the next value.

mod read;
mod write;

pub use read::read;
pub use write::write;

use esper_ir::Type;

/// An instruction's first byte. These numbers never change.
mod op {
    pub const NOP: u8 = 0;
    pub const CONST: u8 = 1;
    pub const ADDR: u8 = 2;
    pub const SIZE_OF: u8 = 3;
    pub const COPY: u8 = 4;
    pub const SELECT: u8 = 5;
    pub const SLOT: u8 = 6;
    pub const LOAD: u8 = 7;
    pub const STORE: u8 = 8;
    pub const FIELD: u8 = 9;
    pub const INDEX: u8 = 10;
    pub const MEM_MOVE: u8 = 11;
    pub const MEM_SET: u8 = 12;
    pub const HALLOC: u8 = 13;
    pub const FREE: u8 = 14;
    pub const CALL: u8 = 15;
    pub const CATCH: u8 = 16;

    // Each family has a range, in which an operation has its position in the family's table.
    pub const UNARY: u8 = 32;
    pub const BINARY: u8 = 64;
    pub const COMPARE: u8 = 112;
    pub const OVERFLOW: u8 = 144;
    pub const CONVERT: u8 = 160;
    pub const END: u8 = 192;
}

/// A terminator's first byte.
mod ending {
    pub const JUMP: u8 = 0;
    pub const BRANCH: u8 = 1;
    pub const SWITCH: u8 = 2;
    pub const RETURN: u8 = 3;
    pub const TRAP: u8 = 4;
    pub const UNREACHABLE: u8 = 5;
    pub const INVOKE: u8 = 6;
    pub const THROW: u8 = 7;
    pub const RESUME: u8 = 8;
}

/// The byte that describes a parameter, a result or a terminator. From its low bits up, it has a
/// type, how the place differs from the last one, and the length of a name.
mod head {
    pub const TYPE_MASK: u8 = 7;
    pub const NO_TYPE: u8 = 7;

    pub const PLACE_MASK: u8 = 3 << 3;
    pub const SAME_PLACE: u8 = 0;
    /// The column follows.
    pub const NEXT_LINE: u8 = 1 << 3;
    /// The difference in lines and the column follow.
    pub const OTHER_LINE: u8 = 2 << 3;
    /// The whole place follows.
    pub const OTHER_SOURCE: u8 = 3 << 3;

    pub const NAME_SHIFT: u8 = 5;
    /// The length follows.
    pub const LONG_NAME: u8 = 7;
}

const _: () = assert!(Type::ALL.len() <= head::NO_TYPE as usize);

/// A constant as a number that is small if the constant is plain: an integer near zero, or a
/// float whose low bits are zero.
fn pack(ty: Type, bits: u64) -> i64 {
    if ty.is_float() { (bits << (64 - ty.bits())).reverse_bits() as i64 } else { ty.signed(bits) }
}

fn unpack(ty: Type, number: i64) -> u64 {
    let bits = number as u64;
    if ty.is_float() { bits.reverse_bits() >> (64 - ty.bits()) } else { bits & ty.mask() }
}
