//! The symbols that hold an instance, and the functions that set it up and take it down.

use crate::entries::symbol_name;
use crate::module::{Module, Origin, PAGE_BITS, Reference};
use crate::{internal, library};
use esper_ir::Type::{I8, I32, I64, Ptr};
use esper_ir::{
    Builder, Decls, Diagnostic, Global, Init, Linkage, SigRef, Signature, Symbol, TypeDef, TypeRef,
    Unit,
};

/// The fields of a table's entry after the function's address.
pub const ENTRY_TYPE_ID: u32 = 1;
pub const ENTRY_REFERENCE: u32 = 2;

/// Globals whose addresses go only to loads and stores, so that nothing else can alias them. Sizes
/// are in bytes.
pub struct Memory {
    pub base: Symbol,
    pub length: Symbol,
    pub capacity: Symbol,
}

impl Memory {
    pub fn globals(&self) -> [Symbol; 3] {
        [self.base, self.length, self.capacity]
    }
}

pub struct Segment {
    pub contents: Symbol,
    /// A global for a segment that instructions can copy from: its length, or 0 once dropped.
    pub length: Option<Symbol>,
}

/// Each list follows one of the module's index spaces.
pub struct State {
    pub signatures: Vec<SigRef>,
    pub functions: Vec<Symbol>,
    /// Nothing for an immutable one, which is a constant.
    pub globals: Vec<Option<Symbol>>,
    pub memories: Vec<Memory>,
    pub tables: Vec<Symbol>,
    pub data: Vec<Segment>,
    pub elements: Vec<Segment>,
    /// `{ ptr, i32, i32 }`: a function, the id of its type, and its reference. Null is all zeros.
    pub entry: TypeRef,
    /// `$wasm.grow`, if there is a memory.
    pub grow: Option<Symbol>,
}

impl State {
    pub fn declare(module: &Module, unit: &mut Unit) -> Result<State, Diagnostic> {
        let decls = &mut unit.decls;
        let signatures = module.types.iter().map(|ty| decls.intern_signature(ty.signature.clone()));
        let mut state = State {
            signatures: signatures.collect(),
            functions: Vec::with_capacity(module.functions.len()),
            globals: Vec::new(),
            memories: Vec::new(),
            tables: Vec::new(),
            data: Vec::new(),
            elements: Vec::new(),
            entry: decls.types.intern(TypeDef::Struct(vec![Ptr.into(), I32.into(), I32.into()]))?,
            grow: None,
        };
        for index in 0..module.functions.len() {
            state.functions.push(declare_function(module, index, unit)?);
        }
        let decls = &mut unit.decls;
        for (index, global) in module.globals.iter().enumerate() {
            let declare = || variable(decls, &format!("wasm.global{index}"), global.ty);
            state.globals.push(global.is_mutable.then(declare).transpose()?);
        }
        for index in 0..module.memories.len() {
            state.memories.push(Memory {
                base: variable(decls, &format!("wasm.base{index}"), Ptr)?,
                length: variable(decls, &format!("wasm.length{index}"), I64)?,
                capacity: variable(decls, &format!("wasm.capacity{index}"), I64)?,
            });
            let signature = Signature::new(&[Ptr, I64, I64, I64, I32], &[Ptr, I64, I64, I32]);
            state.grow = Some(library::function(decls, "wasm.grow", signature)?);
        }
        for (index, table) in module.tables.iter().enumerate() {
            let table = state.entries(module, decls, &format!("wasm.table{index}"), table)?;
            state.tables.push(table);
        }
        for (index, references) in module.elements.iter().enumerate() {
            let name = format!("wasm.elements{index}");
            let contents = state.entries(module, decls, &name, references)?;
            state.elements.push(segment(decls, contents, !references.is_empty())?);
        }
        for (index, data) in module.data.iter().enumerate() {
            let (name, init) = (format!("wasm.data{index}"), Init::Bytes(data.bytes.to_vec()));
            let contents = constant_array(decls, &name, I8.into(), data.bytes.len(), init)?;
            state.data.push(segment(decls, contents, data.place.is_none())?);
        }
        Ok(state)
    }

    fn entries(
        &self,
        module: &Module,
        decls: &mut Decls,
        name: &str,
        references: &[Reference],
    ) -> Result<Symbol, Diagnostic> {
        let entry = |&reference: &Reference| match reference.checked_sub(1) {
            None => Init::Zero,
            Some(function) => {
                let type_id = module.function_type(function).id;
                let address = Init::Address(self.functions[function as usize], 0);
                let numbers = [type_id, reference].map(|number| Init::Scalar(number.into()));
                Init::List([address].into_iter().chain(numbers).collect())
            }
        };
        let init = Init::List(references.iter().map(entry).collect());
        constant_array(decls, name, self.entry, references.len(), init)
    }

    /// Tables stay constant unless an instruction writes to one.
    pub fn define_instantiate(
        &self,
        module: &Module,
        writes_tables: bool,
        release: Symbol,
        unit: &mut Unit,
    ) -> Result<Symbol, Diagnostic> {
        let mut copies = Vec::new();
        for &table in self.tables.iter().filter(|_| writes_tables) {
            let name = format!("{}.initial", unit.decls[table].name());
            let global = unit.decls[table].global_mut().expect("a table is a global");
            let (ty, empty) =
                (global.ty, Global { ty: global.ty, is_const: false, init: Init::Zero });
            let initial = std::mem::replace(global, empty);
            copies.push((table, unit.decls.declare_global(&name, Linkage::Private, initial)?, ty));
        }
        define(unit, "wasm.instantiate", Signature::default(), |b, decls| {
            let overfills_memory = module.data.iter().any(|data| {
                data.place.is_some_and(|(memory, address)| {
                    let length = module.memories[memory as usize].initial << PAGE_BITS;
                    address + data.bytes.len() as u64 > length
                })
            });
            if module.overfills_table || overfills_memory {
                return b.trap();
            }
            // The last instance still has its memory if it trapped.
            b.call(decls, release, &[]);
            for (memory, limits) in self.memories.iter().zip(&module.memories) {
                let (size, zero) = (b.constant(I64, limits.initial << PAGE_BITS), b.int(I8, 0));
                let base = b.halloc(size);
                b.memset(base, zero, size);
                for (global, value) in memory.globals().into_iter().zip([base, size, size]) {
                    let address = b.addr(global);
                    b.store(address, value);
                }
            }
            for (table, initial, ty) in copies {
                let (to, from, size) = (b.addr(table), b.addr(initial), b.size_of(ty));
                b.memmove(to, from, size);
            }
            self.reset_variables(module, b);
            self.copy_active_data(module, b);
            if let Some(start) = module.start {
                b.call(decls, self.functions[start as usize], &[]);
            }
            b.ret(&[]);
        })
    }

    fn reset_variables(&self, module: &Module, b: &mut Builder) {
        let globals = self.globals.iter().zip(&module.globals);
        let globals = globals.map(|(&symbol, global)| (symbol, global.ty, global.bits));
        let sizes = module.data.iter().map(|data| data.bytes.len());
        let sizes = sizes.chain(module.elements.iter().map(Vec::len));
        let segments = self.data.iter().chain(&self.elements).zip(sizes);
        let lengths = segments.map(|(segment, size)| (segment.length, I64, size as u64));
        for (symbol, ty, bits) in globals.chain(lengths) {
            if let Some(symbol) = symbol {
                let (address, value) = (b.addr(symbol), b.constant(ty, bits));
                b.store(address, value);
            }
        }
    }

    fn copy_active_data(&self, module: &Module, b: &mut Builder) {
        for (segment, data) in self.data.iter().zip(&module.data) {
            let Some((memory, address)) = data.place else { continue };
            let base_at = b.addr(self.memories[memory as usize].base);
            let (base, offset) = (b.load(Ptr, base_at), b.constant(I64, address));
            let (to, from) = (b.index(I8, base, offset), b.addr(segment.contents));
            let size = b.constant(I64, data.bytes.len() as u64);
            b.memmove(to, from, size);
        }
    }

    pub fn define_release(&self, unit: &mut Unit) -> Result<Symbol, Diagnostic> {
        define(unit, "wasm.release", Signature::default(), |b, _| {
            for memory in &self.memories {
                let (base_at, null) = (b.addr(memory.base), b.null());
                let base = b.load(Ptr, base_at);
                b.free(base);
                b.store(base_at, null);
            }
            b.ret(&[]);
        })
    }
}

fn declare_function(module: &Module, index: usize, unit: &mut Unit) -> Result<Symbol, Diagnostic> {
    let function = &module.functions[index];
    let signature = module.function_type(index as u32).signature.clone();
    match function.origin {
        Origin::Wasi(function) => function.provide(unit),
        Origin::Idle => define(unit, &format!("func.{index}"), signature, |b, _| b.ret(&[])),
        Origin::Defined => {
            let name = match function.name {
                Some(name) => format!("func.{}", symbol_name(name)),
                None => format!("func.{index}"),
            };
            let name = unit.decls.unused_name(&name);
            unit.decls.declare_function(&name, Linkage::Private, signature)
        }
    }
}

/// Declares a private function, and gives it the body that `build` makes.
pub fn define(
    unit: &mut Unit,
    name: &str,
    signature: Signature,
    build: impl FnOnce(&mut Builder, &Decls),
) -> Result<Symbol, Diagnostic> {
    let symbol = unit.decls.declare_function(name, Linkage::Private, signature)?;
    define_body(unit, symbol, build).map(|()| symbol)
}

pub fn define_body(
    unit: &mut Unit,
    symbol: Symbol,
    build: impl FnOnce(&mut Builder, &Decls),
) -> Result<(), Diagnostic> {
    let mut builder = Builder::new(&unit.decls, symbol);
    build(&mut builder, &unit.decls);
    unit.define(symbol, builder.into_unverified().map_err(internal)?);
    Ok(())
}

fn variable(decls: &mut Decls, name: &str, ty: impl Into<TypeRef>) -> Result<Symbol, Diagnostic> {
    let global = Global { ty: ty.into(), is_const: false, init: Init::Zero };
    decls.declare_global(name, Linkage::Private, global)
}

/// No type is empty, so an empty array gets one element that nothing reads.
fn constant_array(
    decls: &mut Decls,
    name: &str,
    element: TypeRef,
    length: usize,
    init: Init,
) -> Result<Symbol, Diagnostic> {
    let ty = decls.types.intern(TypeDef::Array(element, length.max(1) as u64))?;
    let init = if length == 0 { Init::Zero } else { init };
    decls.declare_global(name, Linkage::Private, Global { ty, is_const: true, init })
}

fn segment(decls: &mut Decls, contents: Symbol, is_passive: bool) -> Result<Segment, Diagnostic> {
    let name = format!("{}.length", decls[contents].name());
    Ok(Segment { contents, length: is_passive.then(|| variable(decls, &name, I64)).transpose()? })
}
