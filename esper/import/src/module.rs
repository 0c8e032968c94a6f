//! Reads and validates everything in a module but its function bodies.

use crate::features::{self, unsupported};
use crate::{Dialect, MAX_PAGES, MAX_TABLE_SIZE, Provided, Refusal, wasi};
use esper_ir::{Code, Diagnostic, Signature, Type};
use rustc_hash::FxHashMap;
use wasmparser::{
    CompositeInnerType, ConstExpr, DataKind, ElementItems, ElementKind, Export, ExternalKind,
    FuncToValidate, FuncType, FunctionBody, Import, KnownCustom, Name, NameSectionReader, Operator,
    Parser, Payload, RecGroup, TableInit, TypeRef, ValType, ValidPayload, Validator,
    ValidatorResources,
};

pub const PAGE_BITS: u64 = 16;

pub type Body<'a> = (FuncToValidate<ValidatorResources>, FunctionBody<'a>);

/// A function's index plus one, or 0 for null.
pub type Reference = u32;

pub struct FunctionType {
    pub signature: Signature,
    /// What `call_indirect` compares. Equal types share it, and it is never 0.
    pub id: u32,
}

#[derive(Clone, Copy)]
pub enum Origin {
    Defined,
    Wasi(&'static wasi::Function),
    /// [`Provided::Function`]
    Idle,
}

pub struct Function<'a> {
    pub ty: u32,
    pub origin: Origin,
    pub name: Option<&'a str>,
}

pub struct Global {
    pub ty: Type,
    pub is_mutable: bool,
    pub bits: u64,
}

/// Sizes in pages.
pub struct Memory {
    pub initial: u64,
    pub maximum: Option<u64>,
}

impl Memory {
    /// The most bytes that it may come to have.
    pub fn limit(&self) -> u64 {
        self.maximum.unwrap_or(MAX_PAGES).min(MAX_PAGES) << PAGE_BITS
    }
}

pub struct Data<'a> {
    pub bytes: &'a [u8],
    /// The memory and the address, unless the segment is passive.
    pub place: Option<(u32, u64)>,
}

#[derive(Default)]
pub struct Module<'a> {
    pub types: Vec<FunctionType>,
    pub functions: Vec<Function<'a>>,
    pub globals: Vec<Global>,
    pub memories: Vec<Memory>,
    /// With the active segments in place.
    pub tables: Vec<Vec<Reference>>,
    /// Whether an active segment reaches past its table, so that instantiation traps.
    pub overfills_table: bool,
    /// What each segment holds after instantiation: nothing, unless it is passive.
    pub elements: Vec<Vec<Reference>>,
    pub data: Vec<Data<'a>>,
    /// Of functions only.
    pub exports: Vec<(&'a str, u32)>,
    pub other_exports: Vec<Export<'a>>,
    pub start: Option<u32>,
    /// Whether anyone may look at the state after a trap.
    pub outlives_traps: bool,
    /// In tables and passive segments.
    entry_count: u64,
    type_ids: FxHashMap<FuncType, u32>,
}

pub fn value_type(ty: ValType) -> Type {
    match ty {
        ValType::I32 | ValType::Ref(_) => Type::I32,
        ValType::I64 => Type::I64,
        ValType::F32 => Type::F32,
        ValType::F64 => Type::F64,
        ValType::V128 => unreachable!("the validator refuses SIMD"),
    }
}

impl<'a> Module<'a> {
    pub fn read(bytes: &'a [u8], dialect: Dialect) -> Result<(Self, Vec<Body<'a>>), Refusal> {
        let features = features::of(dialect);
        let mut validator = Validator::new_with_features(features);
        let mut parser = Parser::new(0);
        parser.set_features(features);
        let outlives_traps = matches!(dialect, Dialect::Script(_));
        let mut module = Module { outlives_traps, ..Module::default() };
        let mut bodies = Vec::new();
        for payload in parser.parse_all(bytes) {
            let payload = payload?;
            match validator.payload(&payload)? {
                ValidPayload::Func(function, body) => bodies.push((function, body)),
                _ => module.add_section(payload, dialect)?,
            }
        }
        // WASI's functions refer to a memory, even those of a module that never gives them one.
        let uses_wasi = module.functions.iter().any(|f| matches!(f.origin, Origin::Wasi(_)));
        if uses_wasi && module.memories.is_empty() {
            module.add_memory(0, Some(0))?;
        }
        Ok((module, bodies))
    }

    pub fn function_type(&self, function: u32) -> &FunctionType {
        &self.types[self.functions[function as usize].ty as usize]
    }

    fn add_section(&mut self, payload: Payload<'a>, dialect: Dialect) -> Result<(), Refusal> {
        match payload {
            Payload::TypeSection(groups) => {
                for group in groups {
                    self.add_type(&group?)?;
                }
            }
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    self.add_import(import?, dialect)?;
                }
            }
            Payload::FunctionSection(types) => {
                for ty in types {
                    self.functions.push(Function { ty: ty?, origin: Origin::Defined, name: None });
                }
            }
            Payload::TableSection(tables) => {
                for table in tables {
                    let table = table?;
                    let filling = match table.init {
                        TableInit::RefNull => 0,
                        TableInit::Expr(init) => self.evaluate(&init)? as Reference,
                    };
                    self.add_table(table.ty.initial, filling)?;
                }
            }
            Payload::MemorySection(memories) => {
                for memory in memories {
                    let memory = memory?;
                    self.add_memory(memory.initial, memory.maximum)?;
                }
            }
            Payload::GlobalSection(globals) => {
                for global in globals {
                    let global = global?;
                    let (ty, is_mutable) = (value_type(global.ty.content_type), global.ty.mutable);
                    let bits = self.evaluate(&global.init_expr)? & ty.mask();
                    self.globals.push(Global { ty, is_mutable, bits });
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    let export = export?;
                    if export.kind == ExternalKind::Func {
                        self.exports.push((export.name, export.index));
                    } else {
                        self.other_exports.push(export);
                    }
                }
            }
            Payload::StartSection { func, .. } => self.start = Some(func),
            Payload::ElementSection(segments) => {
                for segment in segments {
                    let segment = segment?;
                    self.add_elements(segment.kind, segment.items)?;
                }
            }
            Payload::DataSection(segments) => {
                for segment in segments {
                    let segment = segment?;
                    let place = match segment.kind {
                        DataKind::Passive => None,
                        DataKind::Active { memory_index, offset_expr } => {
                            Some((memory_index, self.evaluate(&offset_expr)? & Type::I32.mask()))
                        }
                    };
                    self.data.push(Data { bytes: segment.data, place });
                }
            }
            Payload::CustomSection(section) => {
                if let KnownCustom::Name(names) = section.as_known() {
                    self.add_names(names);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn add_type(&mut self, group: &RecGroup) -> Result<(), Diagnostic> {
        let names_type = |ty: &ValType| ty.as_reference_type().and_then(|r| r.type_index());
        for sub_type in group.types() {
            let is_plain =
                group.types().len() == 1 && sub_type.is_final && sub_type.supertype_idxs.is_empty();
            let (true, CompositeInnerType::Func(ty)) = (is_plain, &sub_type.composite_type.inner)
            else {
                return Err(unsupported("garbage collection (GC)"));
            };
            if ty.params().iter().chain(ty.results()).any(|ty| names_type(ty).is_some()) {
                return Err(unsupported("typed function references"));
            }
            let convert = |types: &[ValType]| types.iter().copied().map(value_type).collect();
            let (params, results) = (convert(ty.params()), convert(ty.results()));
            let fresh_id = self.type_ids.len() as u32 + 1;
            self.types.push(FunctionType {
                signature: Signature { params, results, is_variadic: false },
                id: *self.type_ids.entry(ty.clone()).or_insert(fresh_id),
            });
        }
        Ok(())
    }

    fn add_import(&mut self, import: Import, dialect: Dialect) -> Result<(), Diagnostic> {
        let (provided, from_wasi) = match dialect {
            Dialect::Program => (None, wasi::find(import.module, import.name)),
            Dialect::Script(provide) => (provide(import.module, import.name), None),
        };
        let refusal = |problem: &str| {
            let (module, name) = (import.module.escape_debug(), import.name.escape_debug());
            Code::ImportUnresolved.says(format!("the module imports '{module}.{name}'{problem}"))
        };
        let signature = |ty: u32| &self.types[ty as usize].signature;
        match (import.ty, provided, from_wasi) {
            (TypeRef::Func(ty), None, Some(function)) => {
                if *signature(ty) != function.signature() {
                    let (ours, theirs) = (function.signature(), signature(ty));
                    return Err(refusal(&format!(" as {theirs}, but in WASI it is {ours}")));
                }
                self.functions.push(Function { ty, origin: Origin::Wasi(function), name: None });
            }
            (TypeRef::Func(ty), Some(Provided::Function), _)
                if signature(ty).results.is_empty() =>
            {
                self.functions.push(Function { ty, origin: Origin::Idle, name: None });
            }
            (TypeRef::Global(global), Some(Provided::Global(bits)), _) if !global.mutable => {
                let ty = value_type(global.content_type);
                self.globals.push(Global { ty, is_mutable: false, bits: bits & ty.mask() });
            }
            (TypeRef::Memory(_), Some(Provided::Memory(initial, maximum)), _) => {
                self.add_memory(initial, maximum)?;
            }
            (TypeRef::Table(_), Some(Provided::Table(size)), _) => self.add_table(size, 0)?,
            _ if matches!(dialect, Dialect::Script(_)) => {
                return Err(refusal(", which a script cannot share"));
            }
            _ => return Err(refusal(", but esper provides only the functions of WASI preview 1")),
        }
        Ok(())
    }

    fn add_memory(&mut self, initial: u64, maximum: Option<u64>) -> Result<(), Diagnostic> {
        if initial > MAX_PAGES {
            let message = format!("a memory starts with {initial} pages; the limit is {MAX_PAGES}");
            return Err(Code::ImportLimit.says(message));
        }
        self.memories.push(Memory { initial, maximum });
        Ok(())
    }

    fn add_table(&mut self, size: u64, filling: Reference) -> Result<(), Diagnostic> {
        self.claim_entries(size)?;
        self.tables.push(vec![filling; size as usize]);
        Ok(())
    }

    fn claim_entries(&mut self, count: u64) -> Result<(), Diagnostic> {
        self.entry_count = self.entry_count.saturating_add(count);
        if self.entry_count > MAX_TABLE_SIZE {
            let total = self.entry_count;
            let message = format!("the tables have {total} entries; the limit is {MAX_TABLE_SIZE}");
            return Err(Code::ImportLimit.says(message));
        }
        Ok(())
    }

    fn add_elements(&mut self, kind: ElementKind, items: ElementItems) -> Result<(), Refusal> {
        let count = match &items {
            ElementItems::Functions(items) => items.count(),
            ElementItems::Expressions(_, items) => items.count(),
        };
        if matches!(kind, ElementKind::Passive) {
            self.claim_entries(count.into())?;
        }
        let references: Result<Vec<Reference>, Refusal> = match items {
            ElementItems::Functions(items) => items.into_iter().map(|item| Ok(item? + 1)).collect(),
            ElementItems::Expressions(_, items) => {
                items.into_iter().map(|item| Ok(self.evaluate(&item?)? as Reference)).collect()
            }
        };
        let references = references?;
        if let ElementKind::Active { table_index, offset_expr } = &kind {
            let start = self.evaluate(offset_expr)? as u32 as usize;
            let table = &mut self.tables[table_index.unwrap_or(0) as usize];
            match table.get_mut(start..start + references.len()) {
                Some(entries) => entries.copy_from_slice(&references),
                None => self.overfills_table = true,
            }
        }
        let is_passive = matches!(kind, ElementKind::Passive);
        self.elements.push(if is_passive { references } else { Vec::new() });
        Ok(())
    }

    /// A damaged name section does not make a module invalid.
    fn add_names(&mut self, section: NameSectionReader<'a>) {
        for subsection in section.map_while(Result::ok) {
            let Name::Function(names) = subsection else { continue };
            for naming in names.into_iter().map_while(Result::ok) {
                if let Some(function) = self.functions.get_mut(naming.index as usize) {
                    function.name = Some(naming.name);
                }
            }
        }
    }

    /// The bits of a valid constant expression. Those above its type's width mean nothing.
    fn evaluate(&self, expression: &ConstExpr) -> Result<u64, Refusal> {
        let mut stack: smallvec::SmallVec<[u64; 4]> = Default::default();
        for operator in expression.get_operators_reader() {
            let mut combine = |combine: fn(u64, u64) -> u64| {
                let (b, a) = stack.pop().zip(stack.pop()).expect("it was validated");
                combine(a, b)
            };
            let bits = match operator? {
                Operator::I32Const { value } => value as u64,
                Operator::I64Const { value } => value as u64,
                Operator::F32Const { value } => value.bits().into(),
                Operator::F64Const { value } => value.bits(),
                Operator::GlobalGet { global_index } => self.globals[global_index as usize].bits,
                Operator::RefNull { .. } => 0,
                Operator::RefFunc { function_index } => u64::from(function_index) + 1,
                Operator::I32Add | Operator::I64Add => combine(u64::wrapping_add),
                Operator::I32Sub | Operator::I64Sub => combine(u64::wrapping_sub),
                Operator::I32Mul | Operator::I64Mul => combine(u64::wrapping_mul),
                Operator::End => break,
                _ => return Err(unsupported("garbage collection (GC)").into()),
            };
            stack.push(bits);
        }
        Ok(stack[0])
    }
}
