//! WebAssembly: one module with its own memory, table and shadow stack.

mod arithmetic;
mod code;
mod frame;
mod function;
mod index;
mod instruction;
mod locals;
mod memory;
mod sections;
mod structure;
mod switch;

use crate::program::{Program, is_visible};
use crate::runtime::Service;
use code::Code;
use esper_ir::{
    CodegenOptions, Decl, Diagnostic, Linkage, Loc, Op, PAD_PARAMS, Target, Terminator, Unit,
};
use frame::Frame;
use index::{Index, TypeTable, expect_signature};
use wasm_encoder::{
    CodeSection, FunctionSection, Module, StartSection, TagKind, TagSection, TagType,
};

pub use memory::STACK_SIZE;

/// The export of the linear memory.
pub const MEMORY: &str = "memory";
/// The export of the table of functions, in which an address is an index.
pub const TABLE: &str = "esper:table";
/// The export of the shadow stack's pointer. A host that calls again after a trap or an uncaught
/// exception sets it back first.
pub const STACK_POINTER: &str = "esper:stack";
/// The export of the exception tag, in a module that unwinds. It carries what a pad receives.
pub const EXCEPTION: &str = "esper:exception";

/// What engines agree to accept, from the JavaScript interface's specification.
const MOST_LOCALS: usize = 50_000;
const MOST_PARAMS: usize = 1_000;
const LARGEST_BODY: usize = 7_654_321;
const MOST_FUNCTIONS: usize = 1_000_000;
const MOST_EXPORTS: usize = 1_000_000;
const MOST_SEGMENTS: usize = 100_000;

/// The unit as one module. It has to be laid out for `wasm32`, whatever the options' target.
pub fn wasm(unit: &Unit, options: &CodegenOptions) -> Result<Vec<u8>, Diagnostic> {
    unit.check_layout(Target::Wasm32)?;
    let mut program = Program::empty(unit, options);
    let exports = unit.decls.symbols().iter().filter(|(_, decl)| is_exported(&program, decl));
    let exports: Vec<_> = exports.map(|(symbol, _)| symbol).collect();
    program.keep(exports);
    let imported_services = keep_services(&mut program)?;
    program.fold(|_, _| true);

    let frames: Vec<Frame> =
        program.bodies().map(|(_, body)| Frame::new(&unit.decls, body)).collect();
    let largest_frame = frames.iter().map(|frame| frame.size).max().unwrap_or(0);
    let index = Index::new(&program, imported_services, largest_frame)?;
    let (data, start) = index.data();
    let mut definitions = Definitions::default();
    let imports = index.imports(&mut definitions.types);
    definitions.add_unit(&index, &frames)?;
    let start = start.map(|code| definitions.add_start(&index, &code));

    let Definitions { mut types, functions, code } = definitions;
    let unwinds = program.bodies().any(|(_, body)| {
        let mut endings = body.blocks().map(|block| &body.function[block].terminator);
        endings.any(|end| {
            matches!(end, Terminator::Invoke(..) | Terminator::Throw(..) | Terminator::Resume(_))
        })
    });
    let tag = unwinds.then(|| types.intern(&PAD_PARAMS, &[]));
    check_limit(Loc::NONE, "a signature", types.most_params, "parameters", MOST_PARAMS)?;
    let ((table, elements), (globals, exports)) =
        (index.table(), index.globals_and_exports(unwinds));
    for (count, things, limit) in [
        (functions.len(), "functions", MOST_FUNCTIONS),
        (exports.len(), "exports", MOST_EXPORTS),
        (data.len(), "data segments", MOST_SEGMENTS),
    ] {
        check_limit(Loc::NONE, "the module", count as usize, things, limit)?;
    }

    let mut module = Module::new();
    module.section(&types.section).section(&imports).section(&functions);
    module.section(&table).section(&index.memory());
    if let Some(func_type_idx) = tag {
        module.section(TagSection::new().tag(TagType { kind: TagKind::Exception, func_type_idx }));
    }
    module.section(&globals).section(&exports);
    if let Some(start) = start {
        module.section(&start);
    }
    module.section(&elements).section(&code).section(&data).section(&index.names());
    Ok(module.finish())
}

/// The export of the symbol `name`. WASI needs [`MEMORY`] for the memory.
pub fn export_name(name: &str) -> &str {
    if name == MEMORY { "$memory" } else { name }
}

/// A runtime that was merged into the unit, as weak definitions, is there for the unit alone.
fn is_exported(program: &Program, decl: &Decl) -> bool {
    is_visible(decl) && !(decl.linkage == Linkage::Weak && program.is_runtime_name(decl.name()))
}

/// Keeps the runtime's functions that the code needs. Returns those that the unit does not declare.
fn keep_services(program: &mut Program) -> Result<Vec<Service>, Diagnostic> {
    let (mut settled, mut imported) = (0, Vec::new());
    loop {
        let needed = services(program);
        if needed.len() == std::mem::replace(&mut settled, needed.len()) {
            return Ok(imported);
        }
        imported.clear();
        for service in needed {
            match program.find_runtime(service.name) {
                None => imported.push(service),
                Some(symbol) => {
                    expect_signature(program, symbol, &service.signature())?;
                    program.keep([symbol]);
                }
            }
        }
    }
}

fn services(program: &Program) -> Vec<Service> {
    let mut services = Vec::new();
    for (_, body) in program.bodies() {
        for block in body.blocks().map(|block| &body.function[block]) {
            let of_insts = block.insts.iter().filter_map(|&inst| match body.function[inst] {
                Op::Halloc(_) => Some(&Service::HALLOC),
                Op::Free(_) => Some(&Service::FREE),
                Op::Catch(_) => Some(&Service::CATCH),
                _ => None,
            });
            let of_terminator: &[Service] = match block.terminator {
                Terminator::Throw(..) => &[Service::NEW, Service::CODE, Service::DATA],
                Terminator::Resume(_) => &[Service::CODE, Service::DATA],
                _ => &[],
            };
            for service in of_insts.chain(of_terminator) {
                if !services.contains(service) {
                    services.push(*service);
                }
            }
        }
    }
    services
}

/// The module's own functions, in the order that [`Index`] numbers them.
#[derive(Default)]
struct Definitions {
    types: TypeTable,
    functions: FunctionSection,
    code: CodeSection,
}

impl Definitions {
    /// Returns the size of the body.
    fn add(&mut self, ty: u32, code: &Code) -> usize {
        let body = code.finish();
        self.functions.function(ty);
        self.code.function(&body);
        body.byte_len()
    }

    fn add_unit(&mut self, index: &Index, frames: &[Frame]) -> Result<(), Diagnostic> {
        let decls = index.program.decls;
        for (symbol, instruction) in &index.instructions {
            let signature = decls.signature(*symbol);
            let (ty, mut code) = (self.types.of(signature), Code::new(signature.params.len()));
            (0..code.local_count()).fold(&mut code, Code::get).put(instruction.clone());
            self.add(ty, &code);
        }
        for ((symbol, body), frame) in index.program.bodies().zip(frames) {
            let code = function::write(index, &mut self.types, symbol, body, frame);
            let ty = self.types.of(decls.signature(symbol));
            let (loc, name) = (decls[symbol].loc, format_args!("'${}'", decls[symbol].name()));
            check_limit(loc, name, code.local_count() as usize, "locals", MOST_LOCALS)?;
            check_limit(loc, name, self.add(ty, &code), "bytes", LARGEST_BODY)?;
        }
        Ok(())
    }

    fn add_start(&mut self, index: &Index, code: &Code) -> StartSection {
        let imports = index.imported_services.len() + index.imported.len();
        let (function_index, ty) =
            (imports as u32 + self.functions.len(), self.types.intern(&[], &[]));
        self.add(ty, code);
        StartSection { function_index }
    }
}

fn check_limit(
    loc: Loc,
    subject: impl std::fmt::Display,
    count: usize,
    things: &str,
    limit: usize,
) -> Result<(), Diagnostic> {
    if count <= limit {
        return Ok(());
    }
    let message =
        format!("{subject} needs {count} {things}, but WebAssembly engines allow {limit}");
    Err(esper_ir::Code::CodegenLimit.at(loc, message))
}
