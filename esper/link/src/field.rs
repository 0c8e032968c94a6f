//! The bits into which a relocation writes.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Range {
    Any,
    Signed,
    Unsigned,
    /// Signed or unsigned.
    Either,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Bytes(u8, Range),
    /// `count` bits of the value from bit `low`, at bit `at` of an instruction.
    Bits {
        low: u8,
        count: u8,
        at: u8,
        range: Range,
    },
    /// The same, where the bits below `low` must be zero.
    Scaled {
        low: u8,
        count: u8,
        at: u8,
        range: Range,
    },
    /// The 21 bits from bit `low`, split as in arm64's `adr`.
    Adr {
        low: u8,
        range: Range,
    },
}

impl Range {
    fn holds(self, value: u64, bits: u8) -> bool {
        let signed = || matches!(value as i64 >> (bits - 1), 0 | -1);
        match self {
            Range::Any => true,
            Range::Signed => signed(),
            Range::Unsigned => value >> bits == 0,
            Range::Either => signed() || value >> bits == 0,
        }
    }
}

impl Field {
    pub const NONE: Field = Field::Bytes(0, Range::Any);
    pub const I32: Field = Field::Bytes(4, Range::Signed);
    pub const U32: Field = Field::Bytes(4, Range::Unsigned);
    pub const WORD: Field = Field::Bytes(8, Range::Any);

    pub fn width(self) -> usize {
        if let Field::Bytes(count, _) = self { count.into() } else { 4 }
    }

    /// Writes `value` at the start of `place`, or says what is wrong with it.
    #[inline]
    pub fn write(self, place: &mut [u8], value: u64) -> Result<(), &'static str> {
        let mut insert = |bits: u64, count: u8, at: u8| {
            let word = place.first_chunk_mut().expect("the plan checks each place");
            let mask = ((1 << count) - 1) << at;
            *word = (u32::from_le_bytes(*word) & !mask | (bits as u32) << at & mask).to_le_bytes();
        };
        let fits = match self {
            Field::Bytes(4, range) => {
                place[..4].copy_from_slice(&(value as u32).to_le_bytes());
                range.holds(value, 32)
            }
            Field::Bytes(count, range) => {
                place[..count.into()].copy_from_slice(&value.to_le_bytes()[..count.into()]);
                range.holds(value, count * 8)
            }
            Field::Scaled { low, .. } if value.trailing_zeros() < low.into() => {
                return Err("is not aligned");
            }
            Field::Bits { low, count, at, range } | Field::Scaled { low, count, at, range } => {
                insert(value >> low, count, at);
                range.holds(value, low + count)
            }
            Field::Adr { low, range } => {
                insert(value >> low, 2, 29);
                insert(value >> (low + 2), 19, 5);
                range.holds(value, low + 21)
            }
        };
        if fits { Ok(()) } else { Err("is out of range") }
    }
}

/// The distance in pages, in arm64's `adrp`.
pub const ADRP: Field = Field::Adr { low: 12, range: Range::Signed };

/// An offset in instructions.
pub const fn branch(count: u8, at: u8) -> Field {
    Field::Scaled { low: 2, count, at, range: Range::Signed }
}

/// The offset in a page, for an access of `1 << low` bytes.
pub const fn in_page(low: u8) -> Field {
    Field::Scaled { low, count: 12 - low, at: 10, range: Range::Any }
}

/// The 4 KiB page from which arm64's `adrp` measures.
pub fn page(address: u64) -> u64 {
    address & !0xfff
}
