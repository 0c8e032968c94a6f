//! The runtime as part of a unit, for WebAssembly, which has no link step.

use crate::Flavor;
use crate::member::{check_prefix, is_definition, members, rename};
use esper_ir::{
    Builder, Code, Diagnostic, Diagnostics, Linkage, PAD_PARAMS, Signature, Target, Type, Unit, abi,
};
use std::sync::OnceLock;

/// [`merge_wasm_flavor`] with the `wasm` flavour.
pub fn merge_wasm(unit: &mut Unit, prefix: &str) -> Result<(), Diagnostics> {
    merge_wasm_flavor(unit, Flavor::Wasm, prefix)
}

/// Adds the runtime to a unit that is laid out for `wasm32`, and WASI's `$_start` if it has a
/// `$main`. The unit's own definitions win over the runtime's.
pub fn merge_wasm_flavor(unit: &mut Unit, flavor: Flavor, prefix: &str) -> Result<(), Diagnostics> {
    static RUNTIMES: [OnceLock<Result<Unit, Diagnostics>>; Flavor::ALL.len()] =
        [const { OnceLock::new() }; Flavor::ALL.len()];

    check_prefix(prefix)?;
    unit.check_layout(Target::Wasm32)?;
    let mut runtime = RUNTIMES[flavor as usize].get_or_init(|| build(flavor)).clone()?;
    rename(unit, prefix, |name, linkage| {
        let offered = runtime.decls.find(name).map(|symbol| runtime.decls[symbol].linkage);
        linkage == Linkage::Extern && offered == Some(Linkage::Weak)
    })?;
    rename(&mut runtime, prefix, is_definition)?;
    unit.absorb(runtime)?;
    add_start(unit, prefix)
}

fn build(flavor: Flavor) -> Result<Unit, Diagnostics> {
    let members = flavor.members().chain(members![wasm32]);
    let units: Result<Vec<_>, _> = members.map(|member| member.unit(Target::Wasm32)).collect();
    let mut runtime = esper_ir::merge(units?)?;
    for symbol in runtime.decls.symbols().keys() {
        if runtime.decls[symbol].linkage == Linkage::Export {
            runtime.decls[symbol].linkage = Linkage::Weak;
        }
    }
    Ok(runtime)
}

fn add_start(unit: &mut Unit, prefix: &str) -> Result<(), Diagnostics> {
    let decls = &unit.decls;
    let defined = |name| decls.find(name).filter(|&symbol| unit.body(symbol).is_some());
    let public = |name| defined(name).filter(|&symbol| decls[symbol].linkage != Linkage::Private);
    let (Some(main), None) = (public("main"), public("_start")) else { return Ok(()) };
    let signature = decls.signature(main);
    let takes_arguments = signature.params[..] == [Type::I32, Type::Ptr];
    if signature.results[..] != [Type::I32] || !(takes_arguments || signature.params.is_empty()) {
        return Ok(());
    }
    let catches = unit.uses_unwinding();

    let decls = &mut unit.decls;
    if let Some(private) = decls.find("_start") {
        decls.rename(private, &decls.unused_name("_start"))?;
    }
    let start = decls.declare_function("_start", Linkage::Export, Signature::default())?;
    let runtime = |name| -> Result<_, Diagnostic> {
        let symbol = decls.find(&abi::with_prefix(name, prefix));
        symbol.ok_or_else(|| Code::CodegenInternal.says(format!("the runtime lacks '{name}'")))
    };
    let mut b = Builder::new(decls, start);
    let arguments = match takes_arguments {
        true => b.call(decls, runtime("esp_rt_arguments")?, &[]),
        false => Default::default(),
    };
    // Without `invoke`, a module that never throws needs no exception support from its engine.
    let status = if catches {
        let (next, pad) = (b.new_block(&[Type::I32]), b.new_block(&PAD_PARAMS));
        b.invoke(main, &arguments, next, pad);
        b.switch_to(pad);
        let code = b.params(pad)[1];
        b.call(decls, runtime(abi::UNCAUGHT)?, &[code]);
        b.unreachable();
        b.switch_to(next);
        b.params(next)[0]
    } else {
        b.call(decls, main, &arguments)[0]
    };
    b.call(decls, runtime("esp_rt_exit")?, &[status]);
    b.unreachable();
    b.finish(unit)
}
