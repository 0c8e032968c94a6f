//! What the relocations of both processors come to.

use crate::explain;
use crate::field::{ADRP, Field, Range, branch, in_page, page};
use crate::program::{AtomId, Program, Reference};

/// What a reference leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    /// The reference only keeps its symbol.
    Nothing,
    Address,
    /// The function, or a stub for it.
    Call,
    /// A slot of the GOT.
    Slot,
    /// The same, unless the symbol is in the image: then the load becomes its address.
    Load,
}

macro_rules! rules {
    ($($(#[$doc:meta])* $rule:ident $operand:ident $width:literal $name:literal,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Rule { $($(#[$doc])* $rule,)* }

        impl Rule {
            #[inline]
            pub fn of(reference: &Reference) -> Rule { [$(Rule::$rule),*][reference.kind as usize] }
            #[inline]
            pub fn operand(self) -> Operand { match self { $(Rule::$rule => Operand::$operand,)* } }
            #[inline]
            pub fn width(self) -> usize { match self { $(Rule::$rule => $width,)* } }
            fn name(self) -> &'static str { match self { $(Rule::$rule => $name,)* } }
        }
    };
}

rules! {
    Keep Nothing 0 "a reference",
    Pointer Address 8 "a pointer",
    Pointer32 Address 4 "a 32-bit pointer",
    Relative32 Address 4 "a relative address",
    Relative64 Address 8 "a relative address",
    /// From an unwind record back to its common part.
    Back Address 4 "a relative address",
    /// A difference is this, and then a subtrahend at the same place.
    Minuend32 Address 4 "a difference",
    Minuend64 Address 8 "a difference",
    Subtrahend32 Address 4 "a difference",
    Subtrahend64 Address 8 "a difference",
    Slot32 Slot 4 "a reference to the GOT",
    Call32 Call 4 "a call",
    Load32 Load 4 "a load from the GOT",
    Call26 Call 4 "a call",
    Page Address 4 "a page",
    InPage Address 4 "an offset in a page",
    LoadPage Load 4 "a load from the GOT",
    LoadInPage Load 4 "a load from the GOT",
}

impl Rule {
    /// Writes `operand` into the start of `place`, which is at the address `here`.
    #[inline]
    pub fn apply(self, place: &mut [u8], operand: u64, here: u64) -> Result<(), &'static str> {
        const WRAPPING: Field = Field::Bytes(4, Range::Any);
        let stored = |width| crate::bytes::number(place, 0, width).unwrap_or(0) as u64;
        let distance = operand.wrapping_sub(here);
        let (field, value) = match self {
            Rule::Keep => return Ok(()),
            Rule::Pointer | Rule::Minuend64 => (Field::WORD, operand),
            Rule::Pointer32 => (Field::U32, operand),
            Rule::Minuend32 => (WRAPPING, operand),
            Rule::Subtrahend32 => (WRAPPING, stored(4).wrapping_sub(operand)),
            Rule::Subtrahend64 => (Field::WORD, stored(8).wrapping_sub(operand)),
            Rule::Relative32 | Rule::Slot32 | Rule::Call32 | Rule::Load32 => (Field::I32, distance),
            Rule::Relative64 => (Field::WORD, distance),
            Rule::Back => (Field::U32, distance.wrapping_neg()),
            Rule::Call26 => (branch(26, 0), distance),
            Rule::Page | Rule::LoadPage => (ADRP, page(operand).wrapping_sub(page(here))),
            Rule::InPage | Rule::LoadInPage => {
                (in_page(scale(stored(4) as u32)), operand - page(operand))
            }
        };
        field.write(place, value)
    }

    /// Turns the load from the GOT whose field is at `offset` into taking the address. Returns
    /// whether that is such a load.
    #[inline]
    pub fn relax(self, code: &mut [u8], offset: usize) -> bool {
        match (self, code.split_at_mut(offset)) {
            // mov becomes lea.
            (Rule::Load32, ([.., opcode @ 0x8b, _], _)) => *opcode = 0x8d,
            // ldr becomes add.
            (Rule::LoadInPage, (_, [_, _, middle @ 0x40..0x80, high @ 0xf9, ..])) => {
                (*middle, *high) = (0, 0x91)
            }
            (Rule::LoadPage, _) => {}
            _ => return false,
        }
        true
    }
}

/// The logarithm of the size by which an arm64 instruction scales its offset.
fn scale(instruction: u32) -> u8 {
    const VECTOR_OF_128: u32 = 0x0480_0000;
    match instruction >> 30 {
        _ if instruction & 0x3b00_0000 != 0x3900_0000 => 0,
        0 if instruction & VECTOR_OF_128 == VECTOR_OF_128 => 4,
        size => size as u8,
    }
}

pub fn explain(program: &Program, atom: AtomId, reference: &Reference, problem: &str) -> String {
    explain::reference(program, atom, reference, Rule::of(reference).name(), problem)
}
