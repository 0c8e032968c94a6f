//! The two symbol tables: the loader's, and the one for debuggers and profilers.

use super::layout::Part;
use super::plan::{StandIn, Value};
use super::relocate::Linker;
use crate::bytes::Put;
use crate::program::{Binding, Definition, SymbolId, SymbolKind, Visibility};
use object::elf;

pub const SYMBOL_SIZE: u64 = 24;

pub fn for_loader(linker: &Linker) -> Vec<u8> {
    let mut out = vec![0; SYMBOL_SIZE as usize];
    for &(symbol, name) in &linker.dynamic.symbols {
        put_symbol(&mut out, linker, symbol, name, false);
    }
    out
}

/// Every named symbol that is live. The null symbol comes before them all.
#[derive(Default)]
pub struct Table {
    locals: Vec<SymbolId>,
    globals: Vec<SymbolId>,
    pub names_size: u64,
}

impl Table {
    pub fn new(Linker { program, live, .. }: &Linker) -> Table {
        let mut table = Table { names_size: 1, ..Table::default() };
        for (id, symbol) in &program.symbols {
            let is_live = match symbol.definition {
                Definition::Atom(atom, _) => live.has(atom),
                Definition::Import(_) | Definition::Absolute(_) => live.reaches(id),
                _ => false,
            };
            if is_live && !matches!(symbol.name, [] | [b'.', b'L', ..]) {
                let is_local =
                    symbol.binding == Binding::Local || symbol.visibility == Visibility::Hidden;
                if is_local { &mut table.locals } else { &mut table.globals }.push(id);
                table.names_size += symbol.name.len() as u64 + 1;
            }
        }
        table
    }

    pub fn first_global(&self) -> u32 {
        self.locals.len() as u32 + 1
    }

    pub fn size(&self) -> u64 {
        (u64::from(self.first_global()) + self.globals.len() as u64) * SYMBOL_SIZE
    }

    /// Appends the symbols, and then their names.
    pub fn write(&self, linker: &Linker, out: &mut Vec<u8>) {
        let all = || {
            self.locals.iter().chain(&self.globals).map(|&id| (id, linker.program.symbols[id].name))
        };
        out.put(&[0; SYMBOL_SIZE as usize]);
        let mut offset = 1;
        for (index, (id, name)) in all().enumerate() {
            put_symbol(out, linker, id, offset, index < self.locals.len());
            offset += name.len() as u32 + 1;
        }
        out.push(0);
        all().for_each(|(_, name)| out.put(name).push(0));
    }
}

fn put_symbol(out: &mut Vec<u8>, linker: &Linker, id: SymbolId, name: u32, is_local: bool) {
    let Linker { program, live, plan, layout, .. } = linker;
    let symbol = &program.symbols[id];
    let stand_in = plan.stand_ins.get(&id);
    let section = match (symbol.definition, stand_in) {
        (_, Some(StandIn::Copy(_))) => layout.index(Part::Copies),
        (Definition::Atom(..), Some(StandIn::Entry(_))) => layout.index(Part::Plt),
        (Definition::Atom(atom, _), _) => Some(layout.section_of(atom)),
        _ => None,
    };
    let (number, size, is_weak) = match (section, symbol.definition) {
        (Some(index), Definition::Import(_)) => (index as u16 + 1, symbol.size, false),
        (Some(index), _) => (index as u16 + 1, symbol.size, symbol.binding == Binding::Weak),
        (None, Definition::Absolute(_)) => {
            (elf::SHN_ABS.0, symbol.size, symbol.binding == Binding::Weak)
        }
        (None, _) => (elf::SHN_UNDEF.0, 0, !live.required.contains(id)),
    };
    let binding = match is_weak {
        _ if is_local => elf::STB_LOCAL,
        true => elf::STB_WEAK,
        false => elf::STB_GLOBAL,
    };
    let (kind, value) = match symbol.kind {
        _ if program.is_thread_local(symbol) => {
            (elf::STT_TLS, linker.value(Value::BlockOffset(id, 0)))
        }
        SymbolKind::Function | SymbolKind::Indirect => (elf::STT_FUNC, linker.address(id)),
        SymbolKind::Data => (elf::STT_OBJECT, linker.address(id)),
        _ => (elf::STT_NOTYPE, linker.address(id)),
    };
    let visibility = match symbol.visibility {
        Visibility::Default => elf::STV_DEFAULT,
        Visibility::Protected => elf::STV_PROTECTED,
        Visibility::Hidden => elf::STV_HIDDEN,
    };
    out.u32(name).put(&[binding.0 << 4 | kind.0, visibility.0]).u16(number).u64(value).u64(size);
}
