//! The exports, and the symbol table with its debug map.

use super::commands::Tables;
use super::object::THREAD_VARIABLES;
use super::output::{Linker, table};
use super::trie::{self, Export};
use crate::bytes::{Put, Strings};
use crate::program::{Binding, Class, Definition, FileId, SymbolId};
use esper_ir::entity::SecondaryMap;
use object::macho;
use rustc_hash::FxHashMap;
use std::path::Path;

struct Writer<'o> {
    out: &'o mut Vec<u8>,
    strings: Strings,
    count: u32,
}

impl Writer<'_> {
    #[inline]
    fn add(&mut self, name: &[u8], kind: u8, section: u8, flags: u16, value: u64) {
        let name = if name.is_empty() { 0 } else { self.strings.add(name) };
        self.out.u32(name).put(&[kind, section]).u16(flags).u64(value);
        self.count += 1;
    }
}

impl Linker<'_, '_> {
    /// Appends the tree of exports, the symbols, those of the GOT and the stubs, and the names.
    pub fn put_symbols(&self, out: &mut Vec<u8>, tables: &mut Tables) {
        let Linker { program, live, plan, .. } = self;
        let (mut locals, mut exports, mut imports) = (Vec::new(), Vec::new(), Vec::new());
        for (id, symbol) in program.symbols.iter().filter(|(_, symbol)| !symbol.name.is_empty()) {
            match symbol.definition {
                Definition::Atom(atom, _)
                    if !live.has(atom) || program.atoms[atom].class == Class::Debug => {}
                Definition::Import(_) if live.reaches(id) => imports.push(id),
                _ if live.exports.contains(id) => exports.push(id),
                Definition::Atom(..) => locals.push(id),
                _ => {}
            }
        }
        exports.sort_unstable_by_key(|&id| program.symbols[id].name);
        imports.sort_unstable_by_key(|&id| program.symbols[id].name);
        let tree: Vec<Export> = exports.iter().map(|&id| self.export(id)).collect();
        tables.exports = table(out, |out| trie::write(&tree, out));

        let start = out.len();
        let mut writer = Writer { out, strings: Strings::default(), count: 0 };
        locals.iter().for_each(|&id| self.add_symbol(&mut writer, id));
        self.add_debug_map(&mut writer, locals.iter().chain(&exports).copied());
        tables.counts = [writer.count, exports.len() as u32, imports.len() as u32];
        exports.iter().for_each(|&id| self.add_symbol(&mut writer, id));
        let indices: FxHashMap<SymbolId, u32> =
            imports.iter().copied().zip(writer.count..).collect();
        for id in imports {
            let weak = if live.required.contains(id) { 0 } else { macho::N_WEAK_REF.0 };
            let flags = u16::from(plan.ordinal(program, id)) << 8 | weak;
            writer.add(program.symbols[id].name, macho::N_EXT.0, 0, flags, 0);
        }
        let strings = writer.strings;
        tables.symbols = start..out.len();

        for symbol in plan.slots.symbols.iter().chain(&plan.stubs.symbols) {
            out.u32(indices.get(symbol).copied().unwrap_or(macho::INDIRECT_SYMBOL_LOCAL.0));
        }
        tables.indirect = tables.symbols.end..out.len();
        tables.strings = table(out.pad(8), |out| out.extend(strings.0));
    }

    fn export(&self, id: SymbolId) -> Export<'_> {
        let (symbol, address) = (&self.program.symbols[id], self.address(id));
        let (kind, start) = match symbol.definition {
            Definition::Absolute(_) => (macho::EXPORT_SYMBOL_FLAGS_KIND_ABSOLUTE, 0),
            Definition::Atom(atom, _) if self.program.atoms[atom].name == THREAD_VARIABLES => {
                (macho::EXPORT_SYMBOL_FLAGS_KIND_THREAD_LOCAL, self.layout.base)
            }
            _ => (macho::EXPORT_SYMBOL_FLAGS_KIND_REGULAR, self.layout.base),
        };
        Export { name: symbol.name, flags: kind.0.into(), offset: address.wrapping_sub(start) }
    }

    /// The header counts as part of the first section.
    fn section_number(&self, id: SymbolId) -> u8 {
        match self.program.symbols[id].definition {
            Definition::Atom(atom, _) => self.layout.places.section_of(atom) as u8 + 1,
            Definition::Bound(_) => 1,
            _ => 0,
        }
    }

    fn add_symbol(&self, writer: &mut Writer, id: SymbolId) {
        let (symbol, section) = (&self.program.symbols[id], self.section_number(id));
        let kind = if section == 0 { macho::N_ABS } else { macho::N_SECT };
        let scope = match symbol.binding {
            _ if self.live.exports.contains(id) => macho::N_EXT.0,
            Binding::Local => 0,
            _ => macho::N_PEXT.0,
        };
        let is_header = matches!(symbol.definition, Definition::Bound(_));
        let flags = if is_header { macho::REFERENCED_DYNAMICALLY.0 } else { 0 };
        writer.add(symbol.name, kind.0 | scope, section, flags, self.address(id));
    }

    /// For each object: its source, itself, and where its functions and variables went.
    fn add_debug_map(&self, writer: &mut Writer, symbols: impl Iterator<Item = SymbolId>) {
        let Linker { program, plan, machine, .. } = self;
        if plan.debug.mapped.is_empty() {
            return;
        }
        let mut by_file: SecondaryMap<FileId, Vec<(SymbolId, Class)>> = SecondaryMap::new();
        for id in symbols {
            if let Definition::Atom(atom, _) = program.symbols[id].definition {
                by_file[program.atoms[atom].file].push((id, program.atoms[atom].class));
            }
        }
        for (file, source) in &plan.debug.mapped {
            let object = Path::new(&program.files[*file].name);
            let object = std::path::absolute(object).unwrap_or_else(|_| object.to_owned());
            writer.add(source.as_os_str().as_encoded_bytes(), macho::N_SO.0, 0, 0, 0);
            // A time of 0 tells the debugger not to compare it with the file's.
            writer.add(
                object.as_os_str().as_encoded_bytes(),
                macho::N_OSO.0,
                machine.subtype as u8,
                1,
                0,
            );
            for &(id, class) in &by_file[*file] {
                let (symbol, section, address) =
                    (&program.symbols[id], self.section_number(id), self.address(id));
                if class == Class::Code {
                    writer.add(symbol.name, macho::N_FUN.0, section, 0, address);
                    writer.add(b"", macho::N_FUN.0, 0, 0, symbol.size);
                } else if self.live.exports.contains(id) {
                    writer.add(symbol.name, macho::N_GSYM.0, 0, 0, 0);
                } else {
                    writer.add(symbol.name, macho::N_STSYM.0, section, 0, address);
                }
            }
            writer.add(b"", macho::N_SO.0, 1, 0, 0);
        }
    }
}
