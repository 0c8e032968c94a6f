//! The numbers by which a module refers to its functions, globals, addresses and types.

use super::code::Kind;
use super::memory::Memory;
use crate::program::Program;
use crate::runtime::Service;
use esper_ir::entity::SecondaryMap;
use esper_ir::{Code, Decl, Diagnostic, Linkage, Signature, Symbol, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wasm_encoder::{Instruction, TypeSection};

pub const EXCEPTION_TAG: u32 = 0;

const HEAP_BASE: &str = "wasm.heap_base";

/// The extern functions that stand for an instruction, which takes and gives `i32`s.
const INSTRUCTIONS: [(&str, usize, Instruction); 2] = [
    ("wasm.memory.size", 0, Instruction::MemorySize(0)),
    ("wasm.memory.grow", 1, Instruction::MemoryGrow(0)),
];

pub enum Address {
    Known(u32),
    /// The index of a global that holds it.
    Imported(u32),
}

pub struct Index<'a> {
    pub program: &'a Program<'a>,
    pub memory: Memory,
    /// The first functions: the runtime's that the unit does not declare.
    pub imported_services: Vec<Service>,
    /// The other functions: imports, then those that stand for an instruction, then bodies.
    pub imported: Vec<Symbol>,
    pub instructions: Vec<(Symbol, Instruction<'static>)>,
    pub imported_globals: Vec<Symbol>,
    /// The functions whose address is taken. The first has address 1.
    pub table: Vec<Symbol>,
    numbers: SecondaryMap<Symbol, u32>,
}

impl<'a> Index<'a> {
    pub fn new(
        program: &'a Program<'a>,
        imported_services: Vec<Service>,
        largest_frame: u64,
    ) -> Result<Index<'a>, Diagnostic> {
        let (mut imported, mut instructions, mut imported_globals) = (vec![], vec![], vec![]);
        for (symbol, decl) in program.symbols().filter(|(_, decl)| decl.linkage == Linkage::Extern)
        {
            match INSTRUCTIONS.into_iter().find(|(name, ..)| *name == decl.name()) {
                _ if is_heap_base(decl) => {}
                _ if !decl.is_function() => imported_globals.push(symbol),
                Some((_, params, instruction)) => {
                    let signature = Signature::new(&[Type::I32][..params], &[Type::I32]);
                    expect_signature(program, symbol, &signature)?;
                    instructions.push((symbol, instruction));
                }
                None => imported.push(symbol),
            }
        }
        let functions = program.symbols().filter(|(_, decl)| decl.is_function());
        let table: Vec<_> =
            functions.map(|(symbol, _)| symbol).filter(|&f| program.is_addressed(f)).collect();
        let memory = Memory::new(program, table.len() as u64 + 1, largest_frame)?;

        let mut numbers = SecondaryMap::new();
        let defined = instructions.iter().map(|(symbol, _)| *symbol);
        let functions = imported
            .iter()
            .copied()
            .chain(defined)
            .chain(program.bodies().map(|(symbol, _)| symbol));
        let numbered = functions.zip(imported_services.len() as u32..);
        for (symbol, number) in numbered.chain(imported_globals.iter().copied().zip(0..)) {
            numbers[symbol] = number;
        }
        Ok(Index {
            program,
            memory,
            imported_services,
            imported,
            instructions,
            imported_globals,
            table,
            numbers,
        })
    }

    pub fn function(&self, symbol: Symbol) -> u32 {
        self.numbers[symbol]
    }

    pub fn service(&self, service: Service) -> u32 {
        match self.imported_services.iter().position(|&imported| imported == service) {
            Some(position) => position as u32,
            None => self.function(self.program.find_runtime(service.name).expect("it was kept")),
        }
    }

    /// The first of the module's own globals.
    pub fn stack_pointer(&self) -> u32 {
        self.imported_globals.len() as u32
    }

    pub fn address(&self, symbol: Symbol) -> Address {
        let decl = &self.program.decls[symbol];
        match self.table.binary_search(&symbol) {
            Ok(position) => Address::Known(position as u32 + 1),
            _ if is_heap_base(decl) => Address::Known(self.memory.stack.end as u32),
            _ if decl.linkage == Linkage::Extern => Address::Imported(self.numbers[symbol]),
            _ => Address::Known(self.memory.addresses[symbol]),
        }
    }
}

fn is_heap_base(decl: &Decl) -> bool {
    decl.name() == HEAP_BASE && !decl.is_function()
}

/// Refuses a symbol that the emitter calls by itself, but that the unit gives another type.
pub fn expect_signature(
    program: &Program,
    symbol: Symbol,
    expected: &Signature,
) -> Result<(), Diagnostic> {
    let (decls, decl) = (program.decls, &program.decls[symbol]);
    if decl.is_function() && kinds(decls.signature(symbol)) == kinds(expected) {
        return Ok(());
    }
    let list = |types: &[Type]| crate::names::list(types.iter()).to_string();
    let (name, params, results) = (decl.name(), list(&expected.params), list(&expected.results));
    let message = format!("in WebAssembly, '${name}' must be a function ({params}) -> ({results})");
    Err(Code::CodegenUnsupported.at(decl.loc, message))
}

type Kinds = SmallVec<[Kind; 16]>;

/// The parameters and results under the C convention.
pub fn kinds(signature: &Signature) -> (Kinds, Kinds) {
    let has_several = signature.results.len() > 1;
    let results = if has_several { &[] } else { &signature.results[..] };
    let params =
        has_several.then_some(Type::Ptr).into_iter().chain(signature.params.iter().copied());
    let params = params.chain(signature.is_variadic.then_some(Type::Ptr));
    (params.map(Kind::of).collect(), results.iter().copied().map(Kind::of).collect())
}

/// The function types that the module needs, each once.
#[derive(Default)]
pub struct TypeTable {
    pub section: TypeSection,
    known: FxHashMap<(Kinds, Kinds), u32>,
    pub most_params: usize,
}

impl TypeTable {
    pub fn of(&mut self, signature: &Signature) -> u32 {
        self.add(kinds(signature))
    }

    /// Exactly this type, with no convention applied.
    pub fn intern(&mut self, params: &[Type], results: &[Type]) -> u32 {
        let kinds = |types: &[Type]| types.iter().copied().map(Kind::of).collect();
        self.add((kinds(params), kinds(results)))
    }

    fn add(&mut self, ty: (Kinds, Kinds)) -> u32 {
        self.most_params = self.most_params.max(ty.0.len());
        *self.known.entry(ty).or_insert_with_key(|(params, results)| {
            let value_type = |kind: &Kind| kind.value_type();
            self.section
                .ty()
                .function(params.iter().map(value_type), results.iter().map(value_type));
            self.section.len() - 1
        })
    }
}
