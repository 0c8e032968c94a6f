//! The sections of a module, other than its types and code.

use super::code::Code;
use super::index::{Address, EXCEPTION_TAG, Index, TypeTable};
use super::{EXCEPTION, MEMORY, STACK_POINTER, TABLE, export_name, is_exported};
use esper_ir::{BinaryOp, Linkage, Symbol, Type};
use wasm_encoder::{
    ConstExpr, DataSection, ElementSection, Elements, EntityType, ExportKind, ExportSection,
    GlobalSection, GlobalType, ImportSection, Instruction, MemorySection, MemoryType, NameMap,
    NameSection, RefType, TableSection, TableType, ValType,
};

/// Data that lies closer together than this shares a segment, for engines limit their number.
const SMALLEST_GAP: usize = 256;

const ADDRESS: GlobalType = GlobalType { val_type: ValType::I32, mutable: false, shared: false };

fn address(address: u32) -> ConstExpr {
    ConstExpr::i32_const(address as i32)
}

impl Index<'_> {
    pub fn imports(&self, types: &mut TypeTable) -> ImportSection {
        let (program, mut section) = (self.program, ImportSection::new());
        for service in &self.imported_services {
            let ty = EntityType::Function(types.of(&service.signature()));
            section.import("env", &program.runtime_name(service.name), ty);
        }
        for &symbol in &self.imported {
            let name = program.link_name(symbol);
            let ty = EntityType::Function(types.of(program.decls.signature(symbol)));
            match name.strip_prefix("wasi.") {
                Some(name) => section.import("wasi_snapshot_preview1", name, ty),
                None => section.import("env", &name, ty),
            };
        }
        for &symbol in &self.imported_globals {
            section.import("env", &program.link_name(symbol), ADDRESS);
        }
        section
    }

    pub fn table(&self) -> (TableSection, ElementSection) {
        let (mut tables, mut elements) = (TableSection::new(), ElementSection::new());
        let (element_type, minimum) = (RefType::FUNCREF, self.table.len() as u64 + 1);
        tables.table(TableType {
            element_type,
            table64: false,
            minimum,
            maximum: None,
            shared: false,
        });
        let functions = self.table.iter().map(|&symbol| self.function(symbol)).collect();
        elements.active(None, &address(1), Elements::Functions(functions));
        (tables, elements)
    }

    pub fn memory(&self) -> MemorySection {
        let (mut section, minimum) = (MemorySection::new(), self.memory.pages());
        section.memory(MemoryType {
            minimum,
            maximum: None,
            memory64: false,
            shared: false,
            page_size_log2: None,
        });
        section
    }

    /// An exported global is a constant that holds its address.
    pub fn globals_and_exports(&self, unwinds: bool) -> (GlobalSection, ExportSection) {
        let (mut globals, mut exports) = (GlobalSection::new(), ExportSection::new());
        globals.global(
            GlobalType { mutable: true, ..ADDRESS },
            &address(self.memory.stack.end as u32),
        );
        exports.export(MEMORY, ExportKind::Memory, 0).export(TABLE, ExportKind::Table, 0);
        exports.export(STACK_POINTER, ExportKind::Global, self.stack_pointer());
        if unwinds {
            exports.export(EXCEPTION, ExportKind::Tag, EXCEPTION_TAG);
        }
        for (symbol, decl) in
            self.program.symbols().filter(|(_, decl)| is_exported(self.program, decl))
        {
            let name = export_name(decl.name());
            if decl.is_function() {
                exports.export(name, ExportKind::Func, self.function(symbol));
            } else {
                exports.export(name, ExportKind::Global, self.stack_pointer() + globals.len());
                globals.global(ADDRESS, &address(self.memory.addresses[symbol]));
            }
        }
        (globals, exports)
    }

    /// The globals' contents, and code that fills in the addresses that are imported, if any are.
    pub fn data(&self) -> (DataSection, Option<Code>) {
        let (mut segments, mut start) = (Vec::<(usize, Vec<u8>)>::new(), None);
        for (symbol, decl) in
            self.program.symbols().filter(|(_, decl)| decl.linkage != Linkage::Extern)
        {
            let bytes =
                decl.global().map(|_| self.contents(symbol, &mut start)).unwrap_or_default();
            let at = self.memory.addresses[symbol] as usize;
            match segments.last_mut() {
                _ if bytes.is_empty() => {}
                Some((first, earlier)) if at - *first - earlier.len() < SMALLEST_GAP => {
                    earlier.resize(at - *first, 0);
                    earlier.extend(bytes);
                }
                _ => segments.push((at, bytes)),
            }
        }
        let mut section = DataSection::new();
        for (at, bytes) in segments {
            section.active(0, &address(at as u32), bytes);
        }
        (section, start)
    }

    fn contents(&self, symbol: Symbol, start: &mut Option<Code>) -> Vec<u8> {
        let decls = self.program.decls;
        let mut image =
            decls[symbol].global().expect("only a global has contents").image(&decls.types);
        for pointer in &image.pointers {
            match self.address(pointer.symbol) {
                Address::Known(address) => {
                    let bytes = address.wrapping_add(pointer.addend as u32).to_le_bytes();
                    image.bytes[pointer.offset as usize..][..4].copy_from_slice(&bytes);
                }
                Address::Imported(global) => {
                    let code = start.get_or_insert_with(|| Code::new(0));
                    code.raw(Type::Ptr, self.memory.addresses[symbol].into());
                    code.put(Instruction::GlobalGet(global));
                    code.with(Type::Ptr, BinaryOp::Add, pointer.addend as u64);
                    code.store(Type::Ptr, pointer.offset);
                }
            }
        }
        image.bytes
    }

    /// For backtraces.
    pub fn names(&self) -> NameSection {
        let (mut section, mut names) = (NameSection::new(), NameMap::new());
        for (symbol, _) in self.program.bodies() {
            names.append(self.function(symbol), self.program.decls[symbol].name());
        }
        section.functions(&names);
        section
    }
}
