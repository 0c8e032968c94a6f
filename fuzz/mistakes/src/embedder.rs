//! The embedder's side of the VM: host functions for a mistake to misuse, and its own mistakes.

use crate::check::LIMITS;
use esper::Runner;
use esper::ir::{Diagnostics, Function, Global, Init, Linkage, Symbol, Type, TypeDef, Unit};
use esper::vm::{Ending, Interrupt, Vm};

pub const HOST: &str = "func extern $planted.clone(ptr) -> ptr\n\
    func extern $planted.fill(ptr)\nfunc extern $planted.stop()";

/// Binds the functions of [`HOST`].
pub fn bind(vm: &mut Vm) {
    // A heap copy of the four bytes to which the pointer at its argument points.
    vm.bind("planted.clone", |host, args, results| {
        let original = host.read_pointer(args[0])?;
        let bytes = host.read(original, 4)?.to_vec();
        results[0] = host.allocate(4)?;
        host.write(results[0], &bytes)
    });
    vm.bind("planted.fill", |host, args, _| host.write(args[0], &[1; 16]));
    vm.bind("planted.stop", |_, _, _| Err(Interrupt::stop("planted")));
}

pub fn failure(ending: Ending) -> Result<(), Diagnostics> {
    match ending {
        Ending::Failed(diagnostic) => Err(diagnostic.into()),
        _ => Ok(()),
    }
}

fn declare_entry(unit: &mut Unit) -> Result<Symbol, Diagnostics> {
    let entry =
        unit.decls.declare_function("planted.entry", Linkage::Export, Default::default())?;
    unit.define(entry, Function::new(&[]));
    Ok(entry)
}

fn declare_bytes(unit: &mut Unit, size: u64) -> Result<Symbol, Diagnostics> {
    let ty = unit.decls.types.intern(TypeDef::Array(Type::I8.into(), size))?;
    let global = Global { ty, is_const: false, init: Init::Zero };
    Ok(unit.decls.declare_global("planted", Linkage::Export, global)?)
}

pub fn missing_entry(unit: &mut Unit) -> Result<(), Diagnostics> {
    Runner::new(unit, Default::default())?.call("planted.missing", &[]).map(drop)
}

pub fn global_as_entry(unit: &mut Unit) -> Result<(), Diagnostics> {
    let global = declare_bytes(unit, 1)?;
    failure(Vm::new(unit, LIMITS).run(global, &[]).ending)
}

pub fn extra_argument(unit: &mut Unit) -> Result<(), Diagnostics> {
    let entry = declare_entry(unit)?;
    failure(Vm::new(unit, LIMITS).run(entry, &[0]).ending)
}

pub fn huge_global(unit: &mut Unit) -> Result<(), Diagnostics> {
    declare_bytes(unit, 2 * LIMITS.memory)?;
    let entry = declare_entry(unit)?;
    failure(Vm::new(unit, LIMITS).run(entry, &[]).ending)
}

/// A program that reads one byte past its first command-line argument.
pub fn read_past_argument(_: &mut Unit) -> Result<(), Diagnostics> {
    let text = "func $planted.main(%argc: i32, %argv: ptr) -> i32 {\n%name = load ptr %argv\n\
        %word = load i32 %name\nret %word\n}";
    Runner::new(&esper::parse(text, "main.esp")?, LIMITS)?.main("planted.main", &["ab"]).map(drop)
}
