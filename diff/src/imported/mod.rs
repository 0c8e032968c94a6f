//! Cases from WebAssembly. What they must show comes from wasmtime running the original module, or
//! from a test script, so the importer and the VM are on trial too.

mod generators;
mod instrument;
mod module;
mod script;
mod steps;
#[cfg_attr(not(feature = "wasmtime"), path = "no_witness.rs")]
mod witness;

pub use generators::{Generator, Original};
pub use module::{Fuel, module_case};
pub use script::{Assertions, Script};

use crate::case::case_text;
use crate::outcome::Outcome;
use crate::settings::Settings;
use esper::ir::{Builder, Decls, Diagnostics, Linkage, Signature, Symbol, Type, Unit};
use esper_gen::{Program, Run};

/// What a finding is blamed on when the VM and wasmtime differ.
pub const IMPORTER: &str = "import";

/// Why a call in wasmtime gave no results.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "wasmtime"), expect(dead_code, reason = "only wasmtime stops so"))]
enum Stop {
    Trap,
    Exit(i32),
    StackOverflow,
    OutOfFuel,
}

/// The type and bits of each result of a call in wasmtime.
type Called = Result<Vec<(Type, u64)>, Stop>;

/// Adds an exported function for runs to call, with `name` or one like it.
fn add_entry(
    unit: &mut Unit,
    name: &str,
    signature: Signature,
    build: impl FnOnce(&mut Builder, &Decls),
) -> Result<Symbol, Diagnostics> {
    let name = unit.decls.unused_name(name);
    let entry = unit.decls.declare_function(&name, Linkage::Export, signature)?;
    let mut builder = Builder::new(&unit.decls, entry);
    build(&mut builder, &unit.decls);
    builder.finish(unit).map(|()| entry)
}

/// Makes an entry of the importer's private, and returns the name that is now free.
fn retire(unit: &mut Unit, entry: Symbol) -> Result<String, Diagnostics> {
    let name = unit.decls[entry].name().to_owned();
    unit.decls[entry].linkage = Linkage::Private;
    unit.decls.rename(entry, &unit.decls.unused_name(&name))?;
    Ok(name)
}

fn text_of(unit: Unit, runs: Vec<(Run, Outcome)>) -> String {
    let (runs, outcomes): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    case_text(&Program { unit, runs }, &Settings::default(), |run| Some(outcomes[run].to_string()))
}
