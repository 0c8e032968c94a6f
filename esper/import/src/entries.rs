//! The unit's exported functions, each of which makes an instance for one call.

use crate::module::Module;
use crate::state::{State, define_body};
use crate::{Export, Imported, Item, library};
use esper_ir::Type::{I32, Ptr};
use esper_ir::{Block, Decls, Diagnostic, Linkage, Signature, Symbol, Unit, Values, abi, text};
use wasmparser::ExternalKind;

/// What the importer's own symbols, the runtime's, the C library's and LLVM's start with.
const TAKEN_PREFIXES: [&str; 6] = ["func.", "wasm.", "wasi.", abi::PREFIX, "_", "llvm."];

/// What compiled code and the C library call by themselves.
const TAKEN_NAMES: [&str; 9] =
    ["bcmp", "calloc", "free", "malloc", "memcmp", "memcpy", "memmove", "memset", "realloc"];

pub struct Entries {
    /// `$main` and the index of `_start`.
    command: Option<(Symbol, u32)>,
    exports: Vec<Symbol>,
}

/// `name` with `_` for each character that a symbol cannot have.
pub fn symbol_name(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '_' }).collect()
}

/// Comes first, so that an export keeps its name wherever it can.
pub fn declare(module: &Module, decls: &mut Decls) -> Result<Entries, Diagnostic> {
    let signature = |function: u32| &module.function_type(function).signature;
    let start = (module.exports.iter()).find(|&&(name, function)| {
        name == "_start" && *signature(function) == Signature::default()
    });
    let mut command = None;
    if let Some(&(_, start)) = start {
        let signature = Signature::new(&[I32, Ptr], &[I32]);
        command = Some((decls.declare_function("main", Linkage::Export, signature)?, start));
    }
    let mut order: Vec<usize> = (0..module.exports.len()).collect();
    order.sort_by_key(|&index| !text::is_name(module.exports[index].0));
    let mut exports = vec![Symbol::from_u32(0); order.len()];
    for index in order {
        let (name, function) = module.exports[index];
        let name = symbol_name(name);
        let is_taken = !text::is_name(&name)
            || TAKEN_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || TAKEN_NAMES.contains(&&*name)
            || name == "main" && *signature(function) != Signature::new(&[], &[I32]);
        let name = decls.unused_name(&if is_taken { format!("export.{name}") } else { name });
        exports[index] =
            decls.declare_function(&name, Linkage::Export, signature(function).clone())?;
    }
    Ok(Entries { command, exports })
}

impl Entries {
    pub fn define(
        self,
        module: &Module,
        state: &State,
        mut unit: Unit,
        instantiate: Symbol,
        release: Symbol,
    ) -> Result<Imported, Diagnostic> {
        let mut exports = Vec::with_capacity(self.exports.len());
        for (&(name, function), entry) in module.exports.iter().zip(self.exports) {
            let function = state.functions[function as usize];
            define_body(&mut unit, entry, |b, decls| {
                let args = Values::from_slice(b.params(Block::ENTRY));
                b.call(decls, instantiate, &[]);
                let results = b.call(decls, function, &args);
                b.call(decls, release, &[]);
                b.ret(&results);
            })?;
            exports.push(Export { name: name.to_owned(), function, entry });
        }
        if let Some((main, start)) = self.command {
            let signature = Signature::new(&[I32, Ptr], &[]);
            let set_arguments =
                library::function(&mut unit.decls, "wasi.set_arguments", signature)?;
            define_body(&mut unit, main, |b, decls| {
                let args = Values::from_slice(b.params(Block::ENTRY));
                b.call(decls, set_arguments, &args);
                for function in [instantiate, state.functions[start as usize], release] {
                    b.call(decls, function, &[]);
                }
                let success = b.int(I32, 0);
                b.ret(&[success]);
            })?;
        }
        let command = self.command.map(|(main, _)| main);
        Ok(Imported { unit, exports, items: items(module, state), command, instantiate, release })
    }
}

fn items(module: &Module, state: &State) -> Vec<(String, Item)> {
    let item = |kind, index: usize| match kind {
        ExternalKind::Global => {
            let global = &module.globals[index];
            let variable = state.globals[index].map(|symbol| Item::Variable(global.ty, symbol));
            variable.or(Some(Item::Constant(global.ty, global.bits)))
        }
        ExternalKind::Memory => {
            let (symbols, memory) = (&state.memories[index], &module.memories[index]);
            let limits = (memory.initial, memory.maximum);
            Some(Item::Memory { base: symbols.base, length: symbols.length, limits })
        }
        _ => None,
    };
    let exports = module.other_exports.iter();
    exports.filter_map(|e| Some((e.name.to_owned(), item(e.kind, e.index as usize)?))).collect()
}
