//! Numbers, names and lists. The text of all names lies apart, so it is checked in one go.

use esper_ir::entity::EntityRef;
use esper_ir::{Loc, Type};

/// What is wrong with an archive. It is one word wide, so that a result stays in registers.
pub struct Corrupt(pub &'static &'static str);

pub type Read<T> = Result<T, Corrupt>;

pub const TRUNCATED: Corrupt = Corrupt(&"it is cut short");
pub const TOO_LONG: Corrupt = Corrupt(&"there is more after its end");
pub const OUT_OF_RANGE: Corrupt = Corrupt(&"a number is out of range");

/// A list reserves no more items than this before it has read them.
const TRUSTED_COUNT: usize = 1024;

#[derive(Default)]
pub struct Writer {
    bytes: Vec<u8>,
    text: String,
}

impl Writer {
    /// The length of the text, the text, and then the rest.
    pub fn finish(self) -> Vec<u8> {
        let mut length = Writer::default();
        length.count(self.text.len());
        [&length.bytes, self.text.as_bytes(), &self.bytes].concat()
    }

    pub fn byte(&mut self, byte: u8) {
        self.bytes.push(byte);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    /// LEB128.
    pub fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8);
    }

    /// 0, -1, 1, -2 and so on become 0, 1, 2, 3.
    pub fn signed(&mut self, number: i64) {
        self.number((number << 1 ^ number >> 63) as u64);
    }

    pub fn count(&mut self, count: usize) {
        self.number(count as u64);
    }

    pub fn index(&mut self, index: impl EntityRef) {
        self.count(index.index());
    }

    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut write: impl FnMut(&mut Writer, T),
    ) {
        let items = items.into_iter();
        self.count(items.len());
        items.for_each(|item| write(self, item));
    }

    /// A name whose length is written elsewhere.
    pub fn text(&mut self, text: &str) {
        self.text.push_str(text);
    }

    pub fn name(&mut self, name: &str) {
        self.count(name.len());
        self.text(name);
    }

    pub fn ty(&mut self, ty: Type) {
        self.byte(ty as u8);
    }

    pub fn loc(&mut self, loc: Loc) {
        [loc.source, loc.line, loc.column].into_iter().for_each(|part| self.number(part.into()));
    }
}

pub struct Reader<'a> {
    bytes: &'a [u8],
    text: &'a str,
}

impl<'a> Reader<'a> {
    pub fn new(payload: &'a [u8]) -> Read<Reader<'a>> {
        let mut reader = Reader { bytes: payload, text: "" };
        let text = str::from_utf8(reader.bytes()?);
        reader.text = text.map_err(|_| Corrupt(&"a name is not UTF-8"))?;
        Ok(reader)
    }

    pub fn finish(self) -> Read<()> {
        if self.bytes.is_empty() && self.text.is_empty() { Ok(()) } else { Err(TOO_LONG) }
    }

    #[inline]
    pub fn byte(&mut self) -> Read<u8> {
        self.bytes.split_off_first().copied().ok_or(TRUNCATED)
    }

    pub fn bytes(&mut self) -> Read<&'a [u8]> {
        let count = self.count()?;
        self.bytes.split_off(..count).ok_or(TRUNCATED)
    }

    #[inline(always)]
    pub fn number(&mut self) -> Read<u64> {
        match self.byte()? {
            byte @ ..0x80 => Ok(byte.into()),
            byte => self.long_number(byte),
        }
    }

    fn long_number(&mut self, first: u8) -> Read<u64> {
        let mut number = u64::from(first & 0x7f);
        for shift in (7..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && (shift < 63 || byte < 2) {
                return Ok(number);
            }
        }
        Err(OUT_OF_RANGE)
    }

    #[inline(always)]
    pub fn signed(&mut self) -> Read<i64> {
        self.number().map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
    }

    #[inline(always)]
    pub fn u32(&mut self) -> Read<u32> {
        self.number()?.try_into().map_err(|_| OUT_OF_RANGE)
    }

    /// A number of items still to come, each of which takes a byte at least.
    #[inline(always)]
    pub fn count(&mut self) -> Read<usize> {
        self.count_of(1)
    }

    #[inline(always)]
    pub fn count_of(&mut self, least_size: usize) -> Read<usize> {
        let count = self.u32()? as usize;
        if count <= self.bytes.len() / least_size { Ok(count) } else { Err(TRUNCATED) }
    }

    /// Whether it refers to anything is for the verifier to say.
    #[inline]
    pub fn index<T: EntityRef>(&mut self) -> Read<T> {
        match self.u32()? {
            u32::MAX => Err(OUT_OF_RANGE),
            index => Ok(T::new(index as usize)),
        }
    }

    /// The item of `all` at the position that the next byte gives.
    #[inline]
    pub fn one_of<T: Copy>(&mut self, all: &[T]) -> Read<T> {
        all.get(usize::from(self.byte()?)).copied().ok_or(OUT_OF_RANGE)
    }

    pub fn flag(&mut self) -> Read<bool> {
        self.one_of(&[false, true])
    }

    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        let count = self.count()?;
        let mut items = Vec::with_capacity(count.min(TRUSTED_COUNT));
        for _ in 0..count {
            items.push(read(self)?);
        }
        Ok(items)
    }

    #[inline]
    pub fn text(&mut self, length: usize) -> Read<&'a str> {
        let (name, rest) = self.text.split_at_checked(length).ok_or(OUT_OF_RANGE)?;
        self.text = rest;
        Ok(name)
    }

    #[inline]
    pub fn name(&mut self) -> Read<&'a str> {
        let length = self.u32()?;
        self.text(length as usize)
    }

    pub fn ty(&mut self) -> Read<Type> {
        self.one_of(&Type::ALL)
    }

    pub fn loc(&mut self) -> Read<Loc> {
        Ok(Loc { source: self.u32()?, line: self.u32()?, column: self.u32()? })
    }
}
