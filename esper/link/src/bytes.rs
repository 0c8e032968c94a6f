//! Little-endian fields and string tables.

use gimli::leb128::write::Leb128;

/// The `N` bytes at `offset`, if there are so many.
#[inline]
pub fn at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// The signed number of 2, 4 or 8 bytes at `offset`.
#[inline]
pub fn number(bytes: &[u8], offset: usize, width: usize) -> Option<i64> {
    match width {
        2 => at(bytes, offset).map(|it| i16::from_le_bytes(it).into()),
        4 => at(bytes, offset).map(|it| i32::from_le_bytes(it).into()),
        8 => at(bytes, offset).map(i64::from_le_bytes),
        _ => None,
    }
}

/// The bytes before the first zero.
pub fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// `name` in a field of `N` bytes, cut short if it is longer.
pub fn padded<const N: usize>(name: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| name.get(index).copied().unwrap_or(0))
}

/// Appends little-endian fields.
pub trait Put {
    fn put(&mut self, bytes: &[u8]) -> &mut Self;

    fn u16(&mut self, value: u16) -> &mut Self {
        self.put(&value.to_le_bytes())
    }

    fn u32(&mut self, value: u32) -> &mut Self {
        self.put(&value.to_le_bytes())
    }

    fn u64(&mut self, value: u64) -> &mut Self {
        self.put(&value.to_le_bytes())
    }

    fn uleb(&mut self, value: u64) -> &mut Self {
        self.put(Leb128::unsigned(value).bytes())
    }

    /// Zeroes up to a multiple of `align`.
    fn pad(&mut self, align: usize) -> &mut Self;
}

impl Put for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }

    fn pad(&mut self, align: usize) -> &mut Self {
        self.resize(self.len().next_multiple_of(align), 0);
        self
    }
}

/// A string table. Offset 0 is the empty string.
pub struct Strings(pub Vec<u8>);

impl Default for Strings {
    fn default() -> Strings {
        Strings(vec![0])
    }
}

impl Strings {
    pub fn add(&mut self, name: &[u8]) -> u32 {
        let offset = self.0.len() as u32;
        self.0.put(name).push(0);
        offset
    }
}
