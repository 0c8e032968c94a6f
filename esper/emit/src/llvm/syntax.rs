//! LLVM's spelling of types, signatures and constants.

use esper_ir::{Signature, Target, Type};
use std::fmt::{self, Display, Write};

pub fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::F32 => "float",
        Type::F64 => "double",
        _ => ty.name(),
    }
}

/// The target's C convention, as far as the text has to state it.
#[derive(Clone, Copy)]
pub struct Convention {
    extends_narrow_integers: bool,
}

impl Convention {
    pub fn of(target: Target) -> Convention {
        let leaves_upper_bits = matches!(target, Target::Arm64Linux | Target::X86_64Windows);
        Convention { extends_narrow_integers: !leaves_upper_bits }
    }

    pub fn param(self, ty: Type) -> &'static str {
        match ty {
            Type::I8 if self.extends_narrow_integers => "i8 signext",
            Type::I16 if self.extends_narrow_integers => "i16 signext",
            _ => type_name(ty),
        }
    }

    pub fn params(self, signature: &Signature) -> impl Iterator<Item = &'static str> + Clone {
        param_types(signature).map(move |ty| self.param(ty))
    }

    pub fn result(self, signature: &Signature) -> &'static str {
        match signature.results[..] {
            [Type::I8] if self.extends_narrow_integers => "signext i8",
            [Type::I16] if self.extends_narrow_integers => "signext i16",
            [ty] => type_name(ty),
            _ => "void",
        }
    }
}

/// The parameters, after the pointer to several results.
pub fn param_types(signature: &Signature) -> impl Iterator<Item = Type> + Clone {
    let results = (signature.results.len() > 1).then_some(Type::Ptr);
    results.into_iter().chain(signature.params.iter().copied())
}

pub fn constant(ty: Type, bits: u64) -> impl Display {
    fmt::from_fn(move |f| {
        // LLVM spells a `float` as the equal `double`.
        let number = match ty {
            Type::Ptr => return f.write_str("null"),
            Type::F32 => f32::from_bits(bits as u32).into(),
            Type::F64 => f64::from_bits(bits),
            _ => return write!(f, "{}", ty.signed(bits)),
        };
        if number.is_nan() {
            write!(f, "bitcast ({} {} to {})", ty.as_int(), ty.signed(bits), type_name(ty))
        } else if number == 0.0 || (1e-4..1e15).contains(&number.abs()) {
            write!(f, "{number:?}")
        } else {
            write!(f, "0x{:016X}", number.to_bits())
        }
    })
}

pub fn string(bytes: &[u8]) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        bytes.iter().try_for_each(|&byte| match byte {
            b' '..=b'~' if byte != b'"' && byte != b'\\' => f.write_char(byte as char),
            _ => write!(f, "\\{byte:02X}"),
        })?;
        f.write_char('"')
    })
}
