//! The two symbol tables: the loader's, and the one for debuggers and profilers.

use super::layout::Part;
use super::plan::{StandIn, Value};
use super::relocate::Linker;
use super::{Put, Strings};
use crate::program::{Binding, Definition, SymbolId, SymbolKind, Visibility};
use object::elf;

pub const SYMBOL_SIZE: u64 = 24;

pub struct Table {
    pub entries: Vec<u8>,
    pub names: Vec<u8>,
    /// Local symbols come first.
    pub first_global: u32,
}

pub fn for_loader(linker: &Linker) -> Vec<u8> {
    let mut out = vec![0; SYMBOL_SIZE as usize];
    for &(symbol, name) in &linker.dynamic.symbols {
        put_symbol(&mut out, linker, symbol, name, false);
    }
    out
}

/// Every named symbol that is live.
pub fn for_tools(linker: &Linker) -> Table {
    let Linker { program, live, .. } = linker;
    let (mut locals, mut globals) = (Vec::new(), Vec::new());
    for (id, symbol) in &program.symbols {
        let is_listed = match symbol.definition {
            _ if symbol.name.is_empty() || symbol.name.starts_with(b".L") => false,
            Definition::Atom(atom, _) => live.has(atom),
            Definition::Import(_) | Definition::Absolute(_) => live.reaches(id),
            _ => false,
        };
        if is_listed {
            let is_local =
                symbol.binding == Binding::Local || symbol.visibility == Visibility::Hidden;
            if is_local { &mut locals } else { &mut globals }.push((id, is_local));
        }
    }
    let mut entries = Vec::with_capacity((1 + locals.len() + globals.len()) * SYMBOL_SIZE as usize);
    entries.resize(SYMBOL_SIZE as usize, 0);
    let mut names = Strings::default();
    for &(id, is_local) in locals.iter().chain(&globals) {
        put_symbol(&mut entries, linker, id, names.add(program.symbols[id].name), is_local);
    }
    Table { entries, names: names.0, first_global: locals.len() as u32 + 1 }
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
