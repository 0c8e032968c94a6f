//! Turns a WebAssembly module into a unit that needs nothing but the runtime.
//!
//! Each exported function becomes one that runs in a fresh instance, and a WASI command becomes
//! `$main`. The unit verifies, is defined on every input, and is the same for every target.

mod body;
mod entries;
mod features;
mod library;
mod module;
mod state;
mod wasi;

use esper_ir::limits::{self, Allowance};
use esper_ir::{Code, Diagnostic, Diagnostics, Symbol, Type, Unit};
use module::Module;
use state::State;
pub use wasi::fixed_wasi_answer;

/// The most pages of 64 KiB that a memory gets. Growing to this size fits a 32-bit address space.
pub const MAX_PAGES: u64 = 1 << 14;

/// The most entries in all the tables and passive element segments of a module.
pub const MAX_TABLE_SIZE: u64 = 1 << 20;

/// Which modules to accept.
#[derive(Clone, Copy, Default)]
pub enum Dialect<'a> {
    /// WebAssembly 1.0 with sign extension, saturating conversions, multiple results and bulk
    /// memory. Imports come from WASI.
    #[default]
    Program,
    /// For the modules of test scripts, whose imports the function resolves by module and name.
    ///
    /// They may also have several memories and tables, extended constants, and references, which
    /// become `i32`s with 0 for null. A trap leaves the state exactly as WebAssembly has it.
    Script(&'a dyn Fn(&str, &str) -> Option<Provided>),
}

/// What stands behind an import of a [`Dialect::Script`] module. The instance has it to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provided {
    /// A function that does nothing and has no results.
    Function,
    /// An immutable global with these bits.
    Global(u64),
    /// A memory of zeros, with its initial and greatest size in pages.
    Memory(u64, Option<u64>),
    /// A table of this many nulls.
    Table(u64),
}

/// A unit, and the parts of it that stand for the module's interface.
pub struct Imported {
    pub unit: Unit,
    /// The exported functions, in the module's order.
    pub exports: Vec<Export>,
    /// The exported globals and memories, by name.
    pub items: Vec<(String, Item)>,
    /// `$main`, if the module is a WASI command.
    pub command: Option<Symbol>,
    /// A private function that replaces the instance with a fresh one, and runs its start function.
    pub instantiate: Symbol,
    /// A private function that frees the memory of the instance.
    pub release: Symbol,
}

pub struct Export {
    /// Its name in the module.
    pub name: String,
    /// The private function that works on the current instance.
    pub function: Symbol,
    /// The exported function that calls it in a fresh instance.
    pub entry: Symbol,
}

/// Where the unit keeps an exported global or memory.
pub enum Item {
    /// An immutable global, and its bits.
    Constant(Type, u64),
    Variable(Type, Symbol),
    /// The globals that hold its address and its length in bytes, and its limits in pages.
    Memory {
        base: Symbol,
        length: Symbol,
        limits: (u64, Option<u64>),
    },
}

impl Item {
    /// The type of a global.
    pub fn ty(&self) -> Option<Type> {
        match *self {
            Item::Constant(ty, _) | Item::Variable(ty, _) => Some(ty),
            Item::Memory { .. } => None,
        }
    }
}

/// Whether `bytes` start like a binary module or component.
pub fn is_wasm(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\0asm")
}

/// The unit called `name` for a binary module of [`Dialect::Program`].
pub fn import(bytes: &[u8], name: &str) -> Result<Unit, Diagnostic> {
    Ok(translate(bytes, name, Dialect::Program)?.unit)
}

/// [`import`] for a caller that needs another dialect, or the module's interface.
pub fn translate(bytes: &[u8], name: &str, dialect: Dialect) -> Result<Imported, Diagnostic> {
    limits::check_file_size(bytes.len(), "this module")?;
    let translated = || {
        let (module, bodies) = Module::read(bytes, dialect)?;
        let mut allowance = Allowance::for_file_of(bytes.len());
        for &(_, function) in &module.exports {
            let signature = &module.function_type(function).signature;
            allowance.spend(signature.params.len() + signature.results.len());
        }
        allowance.check(Code::ImportLimit)?;
        let mut unit = Unit::new(name);
        let entries = entries::declare(&module, &mut unit.decls)?;
        let state = State::declare(&module, &mut unit)?;
        let writes_tables = body::translate_all(&module, &state, bodies, allowance, &mut unit)?;
        let release = state.define_release(&mut unit)?;
        let instantiate = state.define_instantiate(&module, writes_tables, release, &mut unit)?;
        let mut imported = entries.define(&module, &state, unit, instantiate, release)?;
        library::link(&mut imported.unit)?;
        Ok(imported)
    };
    translated().map_err(|refusal| match refusal {
        Refusal::Diagnostic(diagnostic) => diagnostic,
        Refusal::Invalid(error) => features::explain(bytes, dialect, &error),
    })
}

fn internal(errors: Diagnostics) -> Diagnostic {
    Code::CodegenInternal.says(format!("in the importer: {errors}"))
}

enum Refusal {
    /// The module is not valid with the dialect's features.
    Invalid(wasmparser::Error),
    Diagnostic(Diagnostic),
}

impl From<wasmparser::Error> for Refusal {
    fn from(error: wasmparser::Error) -> Refusal {
        Refusal::Invalid(error)
    }
}

impl From<Diagnostic> for Refusal {
    fn from(diagnostic: Diagnostic) -> Refusal {
        Refusal::Diagnostic(diagnostic)
    }
}
