//! What starts a PE image, and the symbols that end it.

use super::layout::{PAGE, Part, SECTOR};
use super::output::Linker;
use super::provided::THREAD_DIRECTORY;
use super::tables::IMPORT_DESCRIPTOR_SIZE;
use crate::Kind;
use crate::bytes::{Put, padded};
use crate::program::{Binding, Class, Definition, SymbolKind};
use object::pe;

const DOS_SIZE: usize = 64;
const OPTIONAL_SIZE: usize = 240;
const NAME_SIZE: usize = 8;
const DEFAULT_STACK: u64 = 8 << 20;
/// Windows Vista.
const OLDEST_SYSTEM: u16 = 6;

pub fn size(sections: usize) -> u64 {
    (DOS_SIZE + 4 + 20 + OPTIONAL_SIZE + 40 * sections) as u64
}

/// A table of strings that starts with its size.
pub struct Names(Vec<u8>);

impl Names {
    pub fn new() -> Names {
        Names(vec![0; 4])
    }

    fn add(&mut self, name: &[u8]) -> u32 {
        let offset = self.0.len() as u32;
        self.0.put(name).push(0);
        offset
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.u32(self.0.len() as u32).put(&self.0[4..]);
    }
}

impl Linker<'_, '_> {
    /// The table of sections. Only a section that is not loaded can have a long name.
    pub fn section_headers(&self, names: &mut Names) -> Vec<u8> {
        let mut out = Vec::new();
        for it in &self.layout.sections {
            if it.name.len() > NAME_SIZE && it.flags.contains(pe::IMAGE_SCN_MEM_DISCARDABLE) {
                out.put(&padded::<NAME_SIZE>(format!("/{}", names.add(it.name)).as_bytes()));
            } else {
                out.put(&padded::<NAME_SIZE>(it.name));
            }
            let offset = if it.file_size == 0 { 0 } else { it.offset };
            [it.size, it.address, it.file_size, offset]
                .iter()
                .for_each(|&it| _ = out.u32(it as u32));
            out.put(&[0; 12]).u32(it.flags.0);
        }
        out
    }

    /// Appends the symbols that debuggers show, and counts them.
    pub fn put_symbols(&self, out: &mut Vec<u8>, names: &mut Names) -> u32 {
        let mut count = 0;
        for symbol in self.program.symbols.values() {
            if let Definition::Atom(atom, offset) = symbol.definition
                && !matches!(symbol.name, [] | [b'.', ..])
                && self.live.has(atom)
                && self.program.atoms[atom].class != Class::Debug
            {
                match symbol.name.len() {
                    ..=NAME_SIZE => out.put(&padded::<NAME_SIZE>(symbol.name)),
                    _ => out.u32(0).u32(names.add(symbol.name)),
                };
                let section = self.layout.section_of(atom);
                let value =
                    self.layout.address(atom) + offset - self.layout.sections[section].address;
                let kind = if symbol.kind == SymbolKind::Function { 0x20 } else { 0 };
                let class = match symbol.binding {
                    Binding::Local => pe::IMAGE_SYM_CLASS_STATIC,
                    _ => pe::IMAGE_SYM_CLASS_EXTERNAL,
                };
                out.u32(value as u32).u16(section as u16 + 1).u16(kind).put(&[class.0, 0]);
                count += 1;
            }
        }
        count
    }

    /// All that comes before the table of sections. There is no time stamp.
    pub fn file_headers(&self, symbols: u32) -> Vec<u8> {
        let layout = &self.layout;
        let mut out = b"MZ".to_vec();
        out.resize(DOS_SIZE - 4, 0);
        out.u32(DOS_SIZE as u32).put(b"PE\0\0");

        let mut flags = pe::IMAGE_FILE_EXECUTABLE_IMAGE | pe::IMAGE_FILE_LARGE_ADDRESS_AWARE;
        let mut loader_flags = pe::IMAGE_DLLCHARACTERISTICS_DYNAMIC_BASE
            | pe::IMAGE_DLLCHARACTERISTICS_HIGH_ENTROPY_VA
            | pe::IMAGE_DLLCHARACTERISTICS_NX_COMPAT;
        match self.options.kind {
            Kind::SharedLibrary => flags |= pe::IMAGE_FILE_DLL,
            Kind::Executable => loader_flags |= pe::IMAGE_DLLCHARACTERISTICS_TERMINAL_SERVER_AWARE,
        }
        out.u16(pe::IMAGE_FILE_MACHINE_AMD64.0).u16(layout.sections.len() as u16).u32(0);
        out.u32(layout.file_size as u32).u32(symbols).u16(OPTIONAL_SIZE as u16).u16(flags.0);

        let size_of = |kind| {
            let sections = layout.sections.iter().filter(|it| it.flags.contains(kind));
            sections.map(|it| it.file_size as u32).sum()
        };
        let entry = self.live.entry.map_or(0, |entry| self.address(entry));
        out.u16(pe::IMAGE_NT_OPTIONAL_HDR64_MAGIC).u16(0);
        out.u32(size_of(pe::IMAGE_SCN_CNT_CODE)).u32(size_of(pe::IMAGE_SCN_CNT_INITIALIZED_DATA));
        out.u32(0).u32(entry as u32).u32(layout.span(Part::Code).0 as u32);
        out.u64(layout.base).u32(PAGE as u32).u32(SECTOR as u32);
        out.u16(OLDEST_SYSTEM).u16(0).u32(0).u16(OLDEST_SYSTEM).u16(0).u32(0);
        out.u32(layout.image_size as u32).u32(layout.headers_size as u32).u32(0);
        out.u16(pe::IMAGE_SUBSYSTEM_WINDOWS_CUI.0).u16(loader_flags.0);
        let stack = self.options.stack_size.unwrap_or(DEFAULT_STACK).max(PAGE);
        out.u64(stack).u64(PAGE).u64(1 << 20).u64(PAGE).u32(0);

        out.u32(pe::IMAGE_NUMBEROF_DIRECTORY_ENTRIES as u32);
        for (address, size) in self.directories() {
            out.u32(address as u32).u32(size as u32);
        }
        out
    }

    fn directories(&self) -> [(u64, u64); pe::IMAGE_NUMBEROF_DIRECTORY_ENTRIES] {
        let mut all = [(0, 0); pe::IMAGE_NUMBEROF_DIRECTORY_ENTRIES];
        for (index, part) in [
            (pe::IMAGE_DIRECTORY_ENTRY_EXPORT, Part::Exports),
            (pe::IMAGE_DIRECTORY_ENTRY_IMPORT, Part::Imports),
            (pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION, Part::Functions),
            (pe::IMAGE_DIRECTORY_ENTRY_BASERELOC, Part::BaseRelocations),
            (pe::IMAGE_DIRECTORY_ENTRY_IAT, Part::Slots),
        ] {
            all[index] = self.layout.span(part);
        }
        if let dlls @ 1.. = self.plan.dlls.len() {
            all[pe::IMAGE_DIRECTORY_ENTRY_IMPORT].1 = ((dlls + 1) * IMPORT_DESCRIPTOR_SIZE) as u64;
        }
        if let Some(id) = self.program.find(THREAD_DIRECTORY)
            && let Definition::Atom(..) = self.program.symbols[id].definition
        {
            let size = size_of::<pe::ImageTlsDirectory64>() as u64;
            all[pe::IMAGE_DIRECTORY_ENTRY_TLS] = (self.address(id), size);
        }
        all
    }
}
