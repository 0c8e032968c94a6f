//! What differs between processors, and the terms in which their relocations are described.

use super::{arm64, x64};
use crate::field::Field;
use esper_ir::Target;
use object::elf::{self, RelocationType};

pub struct Machine {
    pub target: Target,
    pub number: elf::Machine,
    /// The largest page that the system may use.
    pub page: u64,
    pub interpreter: &'static str,
    /// A byte that traps, for the gaps in code.
    pub filler: u8,
    /// Whether a reference to a GOT slot adds its addend to the slot's value, not to its address.
    pub has_addend_in_slot: bool,
    /// Whether a call to a missing weak function goes on with the next instruction.
    pub skips_missing_calls: bool,
    /// A jump through a GOT slot, and the relocations that name the slot.
    pub plt_entry: (&'static [u8], &'static [(usize, RelocationType, i64)]),
    /// Where the thread-local block of an executable starts, given its size and alignment.
    pub block_from_thread_pointer: fn(u64, u64) -> u64,
    /// For the two bytes before a load from the GOT, those that take the address itself.
    pub relax: fn(RelocationType, [u8; 2]) -> Option<[u8; 2]>,
    pub rule: fn(RelocationType) -> Option<Rule>,
    pub name: fn(RelocationType) -> Option<&'static str>,
    pub loader: LoaderKinds,
}

/// The relocations that the loader applies.
pub struct LoaderKinds {
    pub absolute: RelocationType,
    pub relative: RelocationType,
    pub indirect: RelocationType,
    pub address_slot: RelocationType,
    pub call_slot: RelocationType,
    pub copy: RelocationType,
    pub module: RelocationType,
    pub block_offset: RelocationType,
    pub thread_offset: RelocationType,
    pub descriptor: RelocationType,
}

impl Machine {
    pub const ALL: [&'static Machine; 2] = [&x64::MACHINE, &arm64::MACHINE];

    #[inline]
    pub fn rule_of(&self, kind: u32) -> Option<Rule> {
        if kind == DISTANCE_BACK {
            return Some(Rule { operand: Operand::Address, base: Base::Back, field: Field::U32 });
        }
        (self.rule)(RelocationType(kind))
    }

    pub fn name_of(&self, kind: u32) -> String {
        let name = (self.name)(RelocationType(kind));
        name.map_or_else(|| format!("relocation type {kind}"), str::to_owned)
    }
}

/// The linker's own relocation, from an unwind record to the common part that precedes it.
pub const DISTANCE_BACK: u32 = u32::MAX;

/// A relocation writes its operand, measured from its base, into its field.
#[derive(Clone, Copy)]
pub struct Rule {
    pub operand: Operand,
    pub base: Base,
    pub field: Field,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    /// The reference only keeps its symbol.
    Nothing,
    Address,
    /// Anywhere that leads to the function.
    Call,
    /// The address of a slot of the GOT.
    Got(Slot),
    GotStart,
    /// A thread-local's offset from the thread pointer.
    ThreadOffset,
    /// A thread-local's offset in the block of its module.
    BlockOffset,
    Size,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Slot {
    Address,
    /// What a PLT entry jumps through.
    Call,
    ThreadOffset,
    /// Two words for `__tls_get_addr`.
    ModuleAndOffset,
    /// The same, with offset 0.
    Module,
    /// Two words that the loader fills with a function and its argument.
    Descriptor,
}

impl Operand {
    /// Whether its symbol must, or must not, be thread-local; `None` if it does not matter.
    pub fn wants_thread_local(self) -> Option<bool> {
        match self {
            Operand::Nothing | Operand::GotStart | Operand::Size => None,
            Operand::Address | Operand::Call | Operand::Got(Slot::Address) => Some(false),
            Operand::Got(_) | Operand::ThreadOffset | Operand::BlockOffset => Some(true),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Base {
    Zero,
    /// The place that is relocated.
    Here,
    /// The operand's distance before that place.
    Back,
    /// From the 4 KiB page of that place to the operand's.
    Pages,
    /// The operand's own page.
    OwnPage,
    Got,
    GotPage,
}

/// Defines `rule` and `name` from a table of relocations, and a list of those that are refused.
macro_rules! relocations {
    ($($($kind:ident)|+ => $operand:expr, $base:expr, $field:expr;)* @refused $($refused:ident)*) => {
        fn rule(kind: object::elf::RelocationType) -> Option<super::machine::Rule> {
            let (operand, base, field) = match kind {
                $($(object::elf::$kind)|+ => ($operand, $base, $field),)*
                _ => return None,
            };
            Some(super::machine::Rule { operand, base, field })
        }

        fn name(kind: object::elf::RelocationType) -> Option<&'static str> {
            match kind {
                $($(object::elf::$kind => Some(stringify!($kind)),)+)*
                $(object::elf::$refused => Some(stringify!($refused)),)*
                _ => None,
            }
        }
    };
}
pub(super) use relocations;
