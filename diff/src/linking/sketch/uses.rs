//! One relocation against one kind of symbol, and whether the manual lets it be linked.

use super::draft::{Draft, HIDDEN, PROTECTED, Place, Scope, Shelf};
use super::kinds::{self, Base, Field, Means};
use super::{Bench, File};
use Aim::*;
use anyhow::Result;
use esper::ir::{Code, Format};
use object::elf;

/// What a reference is to. Each has a symbol of its own name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    Private,
    /// By its section and an offset.
    Unnamed,
    Variable,
    Function,
    WeakFunction,
    Hidden,
    Absolute,
    /// A weak one that nothing defines.
    Missing,
    ImportedVariable,
    ImportedFunction,
    Thread,
    // Only ELF has the rest.
    ThreadZero,
    ImportedThread,
    Protected,
    Indirect,
    ImportedAligned,
    /// Another name for the one before.
    ImportedAlias,
    ImportedProtected,
    ImportedSizeless,
}

#[rustfmt::skip]
pub const AIMS: [Aim; 19] = [
    Private, Unnamed, Variable, Function, WeakFunction, Hidden, Absolute, Missing, ImportedVariable,
    ImportedFunction, Thread, ThreadZero, ImportedThread, Protected, Indirect, ImportedAligned,
    ImportedAlias, ImportedProtected, ImportedSizeless,
];

pub const SIZE: u64 = 48;
pub const NUMBER: u64 = 0x1230;
pub const COPY_ALIGN: u64 = 256;
/// Where a holder has its field.
pub const FIELD: u64 = 8;

impl Aim {
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn is_import(self) -> bool {
        self.name().starts_with("Imported")
    }

    pub fn is_thread_local(self) -> bool {
        matches!(self, Thread | ThreadZero | ImportedThread)
    }

    pub fn is_number(self) -> bool {
        matches!(self, Absolute | Missing)
    }

    pub fn define(self, draft: &mut Draft) -> usize {
        let name = self.name();
        let shelf = match self {
            Absolute => return draft.symbol(&name, Scope::Global, Place::Absolute(NUMBER)),
            Missing => return draft.symbol(&name, Scope::Weak, Place::Undefined),
            ImportedAlias => {
                let mut alias = draft.symbols.last().expect("the other name is before").clone();
                alias.name = name;
                draft.symbols.push(alias);
                return draft.symbols.len() - 1;
            }
            Function | WeakFunction | Indirect | ImportedFunction => Shelf::Code,
            Thread | ImportedThread => Shelf::ThreadData,
            ThreadZero => Shelf::ThreadZero,
            ImportedAligned => Shelf::Zero,
            _ => Shelf::Data,
        };
        let index = draft.add(shelf, &name, &[0x90; SIZE as usize]);
        let symbol = &mut draft.symbols[index];
        match self {
            Private | ThreadZero => symbol.scope = Scope::Local,
            WeakFunction => symbol.scope = Scope::Weak,
            Hidden => symbol.visibility = HIDDEN,
            Protected | ImportedProtected => symbol.visibility = PROTECTED,
            ImportedSizeless => symbol.size = 0,
            ImportedAligned => draft.section_of(index).align = COPY_ALIGN,
            Unnamed => {
                symbol.scope = Scope::Local;
                return draft.unnamed(index);
            }
            Indirect => {
                symbol.kind = elf::STT_GNU_IFUNC.0;
                let place = symbol.place;
                draft.symbol("chooser", Scope::Local, place);
            }
            _ => {}
        }
        index
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Use {
    pub number: u32,
    pub means: Means,
    pub base: Base,
    pub field: Field,
    pub aim: Aim,
    pub shelf: Shelf,
    pub addend: i64,
    /// The two bytes before the field, and what is in it and after it.
    pub before: [u8; 2],
    pub old: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Static,
    Dynamic,
    Library,
}

impl Use {
    pub fn is_pointer(&self) -> bool {
        (self.means, self.base, self.field.width) == (Means::Address, Base::Zero, 8)
    }

    /// Whether it needs an address that no loader can put there.
    pub fn is_direct(&self) -> bool {
        let is_written = !matches!(self.shelf, Shelf::Code | Shelf::Constant);
        self.means == Means::Address && !(self.is_pointer() && is_written)
    }

    /// Whether it is right only at one address of an ELF image.
    pub fn pins(&self) -> bool {
        match (self.means, self.base) {
            (Means::Call, _) => self.aim == Absolute,
            (_, Base::OwnPage) => false,
            (_, base) => self.is_direct() && self.aim.is_number() != (base == Base::Zero),
        }
    }

    /// Whether its value is defined, and sure to fit its field.
    pub fn makes_sense(&self, format: Format, is_arm: bool, output: Output) -> bool {
        let Use { means, base, field, aim, .. } = *self;
        let reach = if aim.is_number() { 28 } else { 21 };
        let is_near = matches!(means, Means::Address | Means::Call)
            && field.range().is_some()
            && field.high < if base == Base::Zero { 32 } else { reach };
        let is_sensible = match aim {
            Unnamed if format == Format::MachO => {
                !means.has_slot() && (!is_arm || self.number < 0x20)
            }
            Unnamed => matches!(means, Means::Address | Means::Call | Means::Nothing),
            Missing => !means.is_thread_local(),
            ImportedVariable if format == Format::Coff => means != Means::Nothing,
            ImportedFunction => base != Base::Section && means != Means::SectionNumber,
            Thread if format == Format::Coff => false,
            _ => true,
        };
        let is_undefined = means == Means::SectionNumber && aim.is_number()
            || matches!(aim, ImportedFunction | Indirect) && base == Base::OwnPage && field.low > 2
            || means == Means::Module && aim == ImportedThread;
        let needs_loader = aim.is_import() && output == Output::Static;
        is_sensible && !(is_near || is_undefined || needs_loader)
    }

    /// The code and words of the error that it gets, if any.
    pub fn refusal(&self, format: Format, output: Output) -> Option<(Code, &'static str)> {
        let Use { means, base, aim, shelf, .. } = *self;
        let is_narrow_pointer = (means, base, self.field.width) == (Means::Address, Base::Zero, 4);
        let is_library = output == Output::Library;
        let is_open = aim.is_import() || matches!(aim, Variable | WeakFunction | Missing);
        let words = match format {
            Format::Coff => match aim {
                ImportedVariable => "cannot reach data in a DLL",
                Missing if means == Means::Call && shelf == Shelf::Code => return None,
                Absolute | Missing if base != Base::Zero && means != Means::Nothing => {
                    "a fixed address"
                }
                _ if is_narrow_pointer && !aim.is_number() => "an image that moves",
                _ => return None,
            },
            Format::MachO => match means {
                _ if aim == Thread => "descriptor",
                _ if self.is_pointer() && self.is_direct() => "the loader cannot write",
                _ if self.is_pointer() => return None,
                _ if is_narrow_pointer => "an image that moves",
                Means::Address | Means::Difference if aim.is_import() || aim.is_number() => {
                    "outside the image"
                }
                _ => return None,
            },
            _ => match means {
                Means::Nothing | Means::Size | Means::Table => return None,
                _ if means.is_thread_local() != aim.is_thread_local() => {
                    return Some((Code::LinkBadInput, "thread-local"));
                }
                _ if is_library && (self.pins() || self.is_direct() && is_open) => "-fPIC",
                Means::FromThread if is_library => "-fPIC",
                Means::FromThread | Means::InBlock if aim == ImportedThread => "another module",
                Means::Descriptor if output == Output::Static => "the dynamic loader",
                _ if self.is_direct() && matches!(aim, ImportedProtected | ImportedSizeless) => {
                    "this import"
                }
                _ => return None,
            },
        };
        Some((Code::LinkUnsupported, words))
    }

    /// Adds a definition that has the field.
    pub fn hold(&self, draft: &mut Draft, name: &str, symbol: usize) -> usize {
        let bytes =
            [&[0x90; FIELD as usize - 2][..], &self.before, &self.old.to_le_bytes()].concat();
        let holder = draft.add(self.shelf, name, &bytes);
        draft.symbols[holder].scope = Scope::Local;
        if self.means == Means::Difference {
            draft.refer(holder, FIELD, self.number, holder, 0);
            draft.refer(holder, FIELD, self.number & 0xf, symbol, self.addend);
        } else {
            draft.refer(holder, FIELD, self.number, symbol, self.addend);
        }
        draft.keep(holder);
        holder
    }
}

impl Bench<'_> {
    /// Pointers come more often, since the loader has a part in them.
    pub fn any_use(&mut self) -> Use {
        let rows = kinds::of(self.target);
        let (numbers, means, base, field) = self.pick(rows);
        let is_pointer = self.one_in(6);
        let pointer =
            rows.iter().find(|it| (it.1, it.2, it.3.width) == (Means::Address, Base::Zero, 8));
        let (numbers, means, base, field) =
            pointer.copied().filter(|_| is_pointer).unwrap_or((numbers, means, base, field));
        let (is_elf, is_arm) = (self.format == Format::Elf, Draft::new(self.target).is_arm());
        let mut aim = self.pick(&AIMS[..if is_elf { AIMS.len() } else { 11 }]);
        if means.is_thread_local() && !self.one_in(8) {
            aim = self.pick(&[Thread, ThreadZero, ImportedThread]);
        }
        let addend = match means {
            Means::Load | Means::Slot if !is_elf && is_arm => 0,
            Means::Nothing | Means::SectionNumber => 0,
            Means::Load if is_elf && !self.one_in(4) => -4,
            _ if aim == Unnamed || aim.is_number() || means.is_thread_local() => {
                self.pick(&[0, 16, 32])
            }
            _ if field.check == kinds::Check::Unsigned => self.pick(&[0, 16]),
            _ => self.pick(&[0, 0, 16, -16]),
        };
        let before = match (means, self.format) {
            (Means::Call, _) => {
                self.pick(&[[0x90, 0xe8], [0x90, 0xe9], [0x0f, 0x80], [0x0f, 0x8f]])
            }
            (Means::Load, Format::MachO) => [0x8b, 0x05],
            _ => self.pick(&[
                [0x8b, 0x05],
                [0x8b, 0x3d],
                [0xff, 0x15],
                [0xff, 0x25],
                [0x03, 0x05],
                [0x0f, 0x90],
            ]),
        };
        let old =
            field.code.map_or(self.rng.u64(..), |code| u64::from(code | self.rng.u32(..1024)));
        let shelves = [
            Shelf::Code,
            Shelf::Code,
            Shelf::Constant,
            Shelf::Relocated,
            Shelf::Data,
            Shelf::ThreadData,
        ];
        let shelf = self.pick(&shelves[..if is_elf { 6 } else { 5 }]);
        Use { number: self.pick(numbers), means, base, field, aim, shelf, addend, before, old }
    }

    pub fn imported(&self) -> Result<File> {
        let mut draft = self.functions(&["anchor"]);
        let aims = &AIMS[..if self.format == Format::Elf { AIMS.len() } else { 11 }];
        aims.iter().filter(|aim| aim.is_import()).for_each(|aim| _ = aim.define(&mut draft));
        self.library("libimported.so", &draft)
    }
}
