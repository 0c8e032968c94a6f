//! Values that cross between the host and the VM.

use esper_ir::{Type, text::Literal};
use std::fmt;

/// A value with its type. `Display` prints it as a literal of the text form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    F32(f32),
    F64(f64),
    /// An address in the VM's memory, which a [`Host`](crate::Host) can read and write.
    Ptr(u64),
}

impl Scalar {
    /// The value of type `ty` that has the low bits of `bits`.
    pub fn from_bits(ty: Type, bits: u64) -> Scalar {
        match ty {
            Type::I8 => Scalar::I8(bits as i8),
            Type::I16 => Scalar::I16(bits as i16),
            Type::I32 => Scalar::I32(bits as i32),
            Type::I64 => Scalar::I64(bits as i64),
            Type::F32 => Scalar::F32(f32::from_bits(bits as u32)),
            Type::F64 => Scalar::F64(f64::from_bits(bits)),
            Type::Ptr => Scalar::Ptr(bits),
        }
    }

    pub fn ty(self) -> Type {
        self.parts().0
    }

    /// Zero-extended.
    pub fn bits(self) -> u64 {
        let (ty, bits) = self.parts();
        bits & ty.mask()
    }

    fn parts(self) -> (Type, u64) {
        match self {
            Scalar::I8(value) => (Type::I8, value as u64),
            Scalar::I16(value) => (Type::I16, value as u64),
            Scalar::I32(value) => (Type::I32, value as u64),
            Scalar::I64(value) => (Type::I64, value as u64),
            Scalar::F32(value) => (Type::F32, value.to_bits().into()),
            Scalar::F64(value) => (Type::F64, value.to_bits()),
            Scalar::Ptr(address) => (Type::Ptr, address),
        }
    }
}

macro_rules! from_numbers {
    ($($number:ty => $variant:ident),*) => {$(
        impl From<$number> for Scalar {
            fn from(value: $number) -> Scalar {
                Scalar::$variant(value)
            }
        }
    )*};
}

from_numbers!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, f32 => F32, f64 => F64);

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Literal(self.ty(), self.bits()).fmt(f)
    }
}
