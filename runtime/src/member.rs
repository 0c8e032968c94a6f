//! One file of the runtime's source.

use crate::constants;
use esper_ir::{Code, Diagnostic, Linkage, Os, Symbol, Target, Unit, abi, text};

pub(crate) struct Member {
    pub name: &'static str,
    pub text: &'static str,
}

/// The files of `ir/` with these names.
macro_rules! members {
    ($($name:ident),*) => {
        &[$($crate::member::Member {
            name: stringify!($name),
            text: include_str!(concat!("../ir/", stringify!($name), ".esp")),
        }),*] as &'static [$crate::member::Member]
    };
}
pub(crate) use members;

impl Member {
    pub fn unit(&self, target: Target) -> Result<Unit, Diagnostic> {
        let mut unit = esper_ir::parse(self.text, self.name).map_err(|errors| {
            Code::CodegenInternal.says(format!("the runtime's {}.esp: {errors}", self.name))
        })?;
        constants::define(&mut unit, target)?;
        if target.os() != Os::Linux {
            // Only glibc has a second, reserved name for such functions.
            for symbol in unit.decls.symbols().keys() {
                let plain = unit.decls[symbol].name().strip_prefix("__libc_").map(str::to_owned);
                if let Some(name) = plain {
                    unit.decls.rename(symbol, &name)?;
                }
            }
        }
        unit.layout_for(target);
        Ok(unit)
    }
}

/// Refuses a prefix that cannot stand for `esp_`.
pub fn check_prefix(prefix: &str) -> Result<(), Diagnostic> {
    let problem = match prefix {
        "esp_rt_" => "would give `esp_free` the name of `esp_rt_free`",
        _ if text::is_name(prefix) && !prefix.contains('.') => return Ok(()),
        _ => "is not a C identifier",
    };
    Err(Code::BuildBadName.says(format!("the runtime prefix '{prefix}' {problem}")))
}

/// Gives `prefix` to the `chosen` symbols, if they are named like the runtime's.
pub(crate) fn rename(
    unit: &mut Unit,
    prefix: &str,
    mut chosen: impl FnMut(&str, Linkage) -> bool,
) -> Result<(), Diagnostic> {
    if prefix == abi::PREFIX {
        return Ok(());
    }
    let symbols = unit.decls.symbols().iter();
    let renamed: Vec<(Symbol, String)> = symbols
        .filter(|(_, decl)| chosen(decl.name(), decl.linkage))
        .map(|(symbol, decl)| (symbol, abi::with_prefix(decl.name(), prefix).into_owned()))
        .collect();
    renamed.iter().try_for_each(|(symbol, name)| unit.decls.rename(*symbol, name))
}

/// Whether a back end leaves this symbol's name as it is, where it would prefix an extern's.
pub(crate) fn is_definition(_: &str, linkage: Linkage) -> bool {
    linkage != Linkage::Extern
}
