//! The table of computing operations: each one's name, operand types and properties.
//!
//! The parser, printer, verifier and generator read this table; [`eval`](crate::eval) gives each
//! row its meaning.

use crate::Type;

/// The operand types that an operation accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Int,
    Float,
    IntOrPtr,
    Ptr,
    Number,
}

impl Class {
    pub const fn types(self) -> &'static [Type] {
        use Type::*;
        match self {
            Class::Int => &Type::INTS,
            Class::Float => &Type::FLOATS,
            Class::IntOrPtr => &[I8, I16, I32, I64, Ptr],
            Class::Ptr => &[Ptr],
            Class::Number => &[I32, I64, F32, F64],
        }
    }

    pub fn accepts(self, ty: Type) -> bool {
        self.types().contains(&ty)
    }
}

const COMMUTES: u8 = 1;
const TRAPS: u8 = 2;
const MAKES_NAN: u8 = 4;

macro_rules! operations {
    ($($(#[$doc:meta])* $family:ident { $($op:ident $name:literal $class:ident $($flag:ident)*,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $family {
            $(#[doc = concat!("`", $name, "`")] $op,)*
        }

        impl $family {
            /// Every operation of this family. Archives store positions in it, so only append.
            pub const ALL: &[$family] = &[$($family::$op,)*];

            pub const fn name(self) -> &'static str {
                match self { $($family::$op => $name,)* }
            }

            pub fn from_name(name: &str) -> Option<$family> {
                match name {
                    $($name => Some($family::$op),)*
                    _ => None,
                }
            }

            #[inline]
            pub const fn operand_class(self) -> Class {
                match self { $($family::$op => Class::$class,)* }
            }

            #[inline]
            const fn flags(self) -> u8 {
                match self { $($family::$op => 0 $(| $flag)*,)* }
            }

            #[inline]
            pub const fn is_commutative(self) -> bool {
                self.flags() & COMMUTES != 0
            }

            #[inline]
            pub const fn can_trap(self) -> bool {
                self.flags() & TRAPS != 0
            }

            /// Whether a NaN result has an unspecified sign and payload.
            #[inline]
            pub const fn makes_unspecified_nan(self) -> bool {
                self.flags() & MAKES_NAN != 0
            }
        }
    )*};
}

operations! {
    /// `T -> T`
    UnaryOp {
        Neg "neg" Int,
        Not "not" Int,
        Clz "clz" Int,
        Ctz "ctz" Int,
        Popcnt "popcnt" Int,
        Bswap "bswap" Int,
        Bitrev "bitrev" Int,
        Fneg "fneg" Float,
        Fabs "fabs" Float,
        Fsqrt "fsqrt" Float MAKES_NAN,
        Ffloor "ffloor" Float MAKES_NAN,
        Fceil "fceil" Float MAKES_NAN,
        Ftrunc "ftrunc" Float MAKES_NAN,
        Fnearest "fnearest" Float MAKES_NAN,
    }

    /// `T, T -> T`
    BinaryOp {
        Add "add" Int COMMUTES,
        Sub "sub" Int,
        Mul "mul" Int COMMUTES,
        And "and" Int COMMUTES,
        Or "or" Int COMMUTES,
        Xor "xor" Int COMMUTES,
        MulhS "mulh.s" Int COMMUTES,
        MulhU "mulh.u" Int COMMUTES,
        DivS "div.s" Int TRAPS,
        DivU "div.u" Int TRAPS,
        RemS "rem.s" Int TRAPS,
        RemU "rem.u" Int TRAPS,
        Shl "shl" Int,
        ShrS "shr.s" Int,
        ShrU "shr.u" Int,
        Rotl "rotl" Int,
        Rotr "rotr" Int,
        Fadd "fadd" Float COMMUTES MAKES_NAN,
        Fsub "fsub" Float MAKES_NAN,
        Fmul "fmul" Float COMMUTES MAKES_NAN,
        Fdiv "fdiv" Float MAKES_NAN,
        Fmin "fmin" Float COMMUTES MAKES_NAN,
        Fmax "fmax" Float COMMUTES MAKES_NAN,
        Fcopysign "fcopysign" Float,
    }

    /// `T, T -> i8`
    CompareOp {
        Eq "eq" IntOrPtr COMMUTES,
        Ne "ne" IntOrPtr COMMUTES,
        LtS "lt.s" Int,
        LtU "lt.u" IntOrPtr,
        LeS "le.s" Int,
        LeU "le.u" IntOrPtr,
        GtS "gt.s" Int,
        GtU "gt.u" IntOrPtr,
        GeS "ge.s" Int,
        GeU "ge.u" IntOrPtr,
        Feq "feq" Float COMMUTES,
        Fne "fne" Float COMMUTES,
        Flt "flt" Float,
        Fle "fle" Float,
        Fgt "fgt" Float,
        Fge "fge" Float,
    }

    /// `T, T -> T, i8`: the wrapped result, and 1 on overflow.
    OverflowOp {
        AddS "add.ov.s" Int COMMUTES,
        AddU "add.ov.u" Int COMMUTES,
        SubS "sub.ov.s" Int,
        SubU "sub.ov.u" Int,
        MulS "mul.ov.s" Int COMMUTES,
        MulU "mul.ov.u" Int COMMUTES,
    }

    /// `S -> T`, for the pairs that [`ConvertOp::converts`] allows.
    ConvertOp {
        Sext "sext" Int,
        Zext "zext" Int,
        Trunc "trunc" Int,
        ItofS "itof.s" Int,
        ItofU "itof.u" Int,
        Fconv "fconv" Float MAKES_NAN,
        FtoiS "ftoi.s" Float,
        FtoiU "ftoi.u" Float,
        Bitcast "bitcast" Number,
        Ptoi "ptoi" Ptr,
        Itop "itop" Int,
    }
}

impl CompareOp {
    /// The comparison that gives the same answer with its operands exchanged.
    pub const fn swapped(self) -> CompareOp {
        use CompareOp::*;
        match self {
            Eq | Ne | Feq | Fne => self,
            LtS => GtS,
            LtU => GtU,
            LeS => GeS,
            LeU => GeU,
            GtS => LtS,
            GtU => LtU,
            GeS => LeS,
            GeU => LeU,
            Flt => Fgt,
            Fle => Fge,
            Fgt => Flt,
            Fge => Fle,
        }
    }

    /// The comparison that gives the opposite answer. Float orderings have none, because of NaN.
    pub const fn negated(self) -> Option<CompareOp> {
        use CompareOp::*;
        Some(match self {
            Eq => Ne,
            Ne => Eq,
            LtS => GeS,
            LtU => GeU,
            LeS => GtS,
            LeU => GtU,
            GtS => LeS,
            GtU => LeU,
            GeS => LtS,
            GeU => LtU,
            Feq => Fne,
            Fne => Feq,
            Flt | Fle | Fgt | Fge => return None,
        })
    }

    #[inline]
    pub const fn is_signed(self) -> bool {
        matches!(self, CompareOp::LtS | CompareOp::LeS | CompareOp::GtS | CompareOp::GeS)
    }
}

impl OverflowOp {
    /// The operation that gives the first result.
    pub const fn wrapping(self) -> BinaryOp {
        match self {
            OverflowOp::AddS | OverflowOp::AddU => BinaryOp::Add,
            OverflowOp::SubS | OverflowOp::SubU => BinaryOp::Sub,
            OverflowOp::MulS | OverflowOp::MulU => BinaryOp::Mul,
        }
    }

    #[inline]
    pub const fn is_signed(self) -> bool {
        matches!(self, OverflowOp::AddS | OverflowOp::SubS | OverflowOp::MulS)
    }
}

impl ConvertOp {
    pub fn converts(self, from: Type, to: Type) -> bool {
        use ConvertOp::*;
        self.operand_class().accepts(from)
            && match self {
                Sext | Zext => to.is_int() && to.bits() > from.bits(),
                Trunc => to.is_int() && to.bits() < from.bits(),
                ItofS | ItofU => to.is_float(),
                Fconv => to.is_float() && to != from,
                FtoiS | FtoiU => to.is_int(),
                Bitcast => Class::Number.accepts(to) && to != from && to.bits() == from.bits(),
                Ptoi => to == Type::I64,
                Itop => from == Type::I64 && to == Type::Ptr,
            }
    }
}
