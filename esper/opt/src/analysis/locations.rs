//! Which bytes an access touches, and whether a write may touch them too, for both pointer sizes.

use super::cost::is_call;
use crate::editor::constant;
use esper_ir::{Decls, Function, Linkage, Op, Type, TypeRef, Value};

const POINTER_SIZES: [u32; 2] = [4, 8];
/// How many steps of an address are followed.
const DEPTH: usize = 8;

/// The bytes of one load or store. Offsets and sizes are for each of [`POINTER_SIZES`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Location {
    base: Value,
    offsets: [u64; 2],
    ty: Type,
}

/// What a pointer is known to point into. An access outside it is undefined.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Object {
    /// A slot or an allocation.
    Made(Value),
    Global(esper_ir::Symbol),
}

fn size(ty: Type, pointer_size: u32) -> u64 {
    if ty == Type::Ptr { pointer_size } else { ty.bytes() }.into()
}

impl Location {
    #[inline]
    pub fn new(decls: &Decls, function: &Function, address: Value, ty: Type) -> Location {
        let (mut base, mut offsets) = (address, [0_u64; 2]);
        for _ in 0..DEPTH {
            let layouts = |ty: TypeRef| POINTER_SIZES.map(|size| decls.types.layout_with(ty, size));
            let steps;
            (base, steps) = match function[base] {
                Op::Copy(original) => (original, [0; 2]),
                Op::Field(ty, from, field) => {
                    (from, layouts(ty).map(|of| of.offsets[field as usize]))
                }
                Op::Index(ty, from, index) => {
                    let Some(bits) = constant(function, index) else { break };
                    let index = function.ty(index).signed(bits) as u64;
                    (from, layouts(ty).map(|of| of.size.wrapping_mul(index)))
                }
                _ => break,
            };
            offsets = [0, 1].map(|at| offsets[at].wrapping_add(steps[at]));
        }
        Location { base, offsets, ty }
    }

    /// Whether `inst` may change these bytes. It must see the same values as the access does.
    #[inline]
    pub fn may_be_written_by(self, decls: &Decls, function: &Function, inst: Value) -> bool {
        let written = match function[inst] {
            Op::Store(address, value) => {
                let other = Location::new(decls, function, address, function.ty(value));
                if other.base == self.base {
                    return self.overlaps(other);
                }
                other.base
            }
            Op::MemMove(address, ..) | Op::MemSet(address, ..) => address,
            op => return is_call(op),
        };
        let read = object(decls, function, self.base);
        read.is_none()
            || object(decls, function, written).is_none_or(|written| Some(written) == read)
    }

    /// For two locations with one base. Addresses wrap at the width of a pointer.
    fn overlaps(self, other: Location) -> bool {
        POINTER_SIZES.into_iter().enumerate().any(|(at, pointer_size)| {
            let starts_in = |a: Location, b: Location| {
                let distance = a.offsets[at].wrapping_sub(b.offsets[at]);
                distance & (u64::MAX >> (64 - 8 * pointer_size)) < size(b.ty, pointer_size)
            };
            starts_in(self, other) || starts_in(other, self)
        })
    }

    /// Whether a load of these bytes is defined wherever it stands in the function.
    pub fn is_always_readable(self, decls: &Decls, function: &Function) -> bool {
        let whole = match (function[self.base], object(decls, function, self.base)) {
            (Op::Slot(ty), _) => Some(ty),
            (Op::Addr(symbol), Some(_)) => decls[symbol].global().map(|global| global.ty),
            _ => None,
        };
        whole.is_some_and(|whole| {
            POINTER_SIZES.into_iter().zip(self.offsets).all(|(pointer_size, offset)| {
                let end = offset.saturating_add(size(self.ty, pointer_size));
                end <= decls.types.layout_with(whole, pointer_size).size
            })
        })
    }
}

fn object(decls: &Decls, function: &Function, mut pointer: Value) -> Option<Object> {
    for _ in 0..DEPTH {
        match function[pointer] {
            Op::Copy(from) | Op::Field(_, from, _) | Op::Index(_, from, _) => pointer = from,
            Op::Slot(_) | Op::Halloc(_) => return Some(Object::Made(pointer)),
            // A linker may make a weak or extern symbol another name for anything.
            Op::Addr(symbol)
                if matches!(decls[symbol].linkage, Linkage::Export | Linkage::Private) =>
            {
                return Some(Object::Global(symbol));
            }
            _ => break,
        }
    }
    None
}
