//! Global variables and their initial contents.

use crate::{Symbol, TypeDef, TypeRef, Types};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Global {
    pub ty: TypeRef,
    pub is_const: bool,
    /// [`Init::Zero`] for an extern, which has no contents of its own.
    pub init: Init,
}

/// An initialiser. It follows the shape of its type, so it is the same for every layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Init {
    Zero,
    /// The bits of a number, zero-extended, or 0 for a null pointer.
    Scalar(u64),
    /// `$symbol + offset`
    Address(Symbol, i64),
    /// One per field or element.
    List(Vec<Init>),
    /// One per element of an array of `i8`.
    Bytes(Vec<u8>),
}

/// An address to be written into a global's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub offset: u64,
    pub symbol: Symbol,
    pub addend: i64,
}

/// A global's initial contents under one layout. Padding is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub size: u64,
    /// The contents up to the last non-zero byte or pointer; the rest is zero.
    pub bytes: Vec<u8>,
    /// In order of offset. Their places in `bytes` hold zero.
    pub pointers: Vec<Pointer>,
}

impl Global {
    pub fn image(&self, types: &Types) -> Image {
        let mut image = Image { size: types.size_of(self.ty), ..Image::default() };
        image.fill(types, self.ty, &self.init, 0);
        image
    }
}

impl Image {
    fn fill(&mut self, types: &Types, ty: TypeRef, init: &Init, offset: u64) {
        let layout = types.layout(ty);
        match *init {
            Init::Zero | Init::Scalar(0) => {}
            Init::Scalar(bits) => self.put(offset, &bits.to_le_bytes()[..layout.size as usize]),
            Init::Bytes(ref bytes) => {
                if let Some(last) = bytes.iter().rposition(|&byte| byte != 0) {
                    self.put(offset, &bytes[..=last]);
                }
            }
            Init::Address(symbol, addend) => {
                self.put(offset, &[0; 8][..layout.size as usize]);
                self.pointers.push(Pointer { offset, symbol, addend });
            }
            Init::List(ref items) => {
                for (index, item) in items.iter().enumerate() {
                    let (part, start) = match types[ty] {
                        TypeDef::Array(part, _) => (part, index as u64 * types.size_of(part)),
                        ref def => (def.parts()[index], layout.offsets[index]),
                    };
                    self.fill(types, part, item, offset + start);
                }
            }
        }
    }

    fn put(&mut self, offset: u64, bytes: &[u8]) {
        self.bytes.resize(offset as usize, 0);
        self.bytes.extend_from_slice(bytes);
    }
}

impl Init {
    /// Visits each symbol whose address this holds.
    pub fn each_symbol(&self, visit: &mut impl FnMut(Symbol)) {
        match self {
            Init::Address(symbol, _) => visit(*symbol),
            Init::List(items) => items.iter().for_each(|item| item.each_symbol(visit)),
            _ => {}
        }
    }

    pub fn map_symbols(&mut self, map: &mut impl FnMut(Symbol) -> Symbol) {
        match self {
            Init::Address(symbol, _) => *symbol = map(*symbol),
            Init::List(items) => items.iter_mut().for_each(|item| item.map_symbols(map)),
            _ => {}
        }
    }
}
