//! Where a unit meets its embedder: the entry function, and the bodies of externs.

use crate::{Host, Interrupt, Limits};
use esper_ir::{Code, Decls, Diagnostic, Function, Symbol, Type, Unit, abi};
use rustc_hash::FxHashMap;

/// A bound extern: it reads the arguments and fills in the results, all zero-extended.
type Binding<'a> = Box<dyn FnMut(&mut Host, &[u64], &mut [u64]) -> Result<(), Interrupt> + 'a>;

/// The extern functions of one VM: those that the embedder has bound, and those that print.
pub struct Externs<'a> {
    decls: &'a Decls,
    bindings: FxHashMap<Symbol, Binding<'a>>,
    output: Vec<u8>,
    output_limit: u64,
}

impl<'a> Externs<'a> {
    pub fn new(decls: &'a Decls, limits: Limits) -> Externs<'a> {
        let bindings = FxHashMap::default();
        Externs { decls, bindings, output: Vec::new(), output_limit: limits.memory }
    }

    /// Makes `body` the extern function `name`, if the unit has one.
    pub fn bind(
        &mut self,
        name: &str,
        body: impl FnMut(&mut Host, &[u64], &mut [u64]) -> Result<(), Interrupt> + 'a,
    ) {
        if let Some(symbol) = self.decls.find(name) {
            self.bindings.insert(symbol, Box::new(body));
        }
    }

    pub fn call(
        &mut self,
        callee: Symbol,
        host: &mut Host,
        args: &[u64],
        results: &mut [u64],
    ) -> Result<(), Interrupt> {
        let name = self.decls[callee].name();
        match (self.bindings.get_mut(&callee), name, host.arg_types(), results.len()) {
            (Some(binding), ..) => binding(host, args, results),
            (None, abi::PRINT_I64, [Type::I64], 0) => {
                self.collect(format!("{}\n", args[0] as i64).as_bytes())
            }
            (None, abi::WRITE, [Type::Ptr, Type::I64], 0) => {
                self.collect(host.read(args[0], args[1])?)
            }
            _ => {
                let message = format!("no host function is bound to the extern '${name}'");
                Err(Code::ExecUnboundExtern.says(message).into())
            }
        }
    }

    fn collect(&mut self, printed: &[u8]) -> Result<(), Interrupt> {
        if (self.output.len() + printed.len()) as u64 > self.output_limit
            || self.output.try_reserve(printed.len()).is_err()
        {
            let message = "the output needs more memory than the VM may have";
            return Err(Code::ExecMemoryLimit.says(message).into());
        }
        self.output.extend_from_slice(printed);
        Ok(())
    }

    /// What has been printed since the last call of this.
    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.output)
    }
}

/// The body of `entry`, if it has one and takes these arguments.
pub fn entry_body<'a>(
    unit: &'a Unit,
    entry: Symbol,
    args: &[u64],
) -> Result<&'a Function, Diagnostic> {
    let name = unit.decls[entry].name();
    let Some(function) = unit.body(entry) else {
        return Err(Code::ExecNoEntry.says(format!("'${name}' is not a function with a body")));
    };
    let takes = function.params().len();
    if takes != args.len() {
        let message = format!("'${name}' takes {takes} arguments, not {}", args.len());
        return Err(Code::ExecBadArguments.says(message));
    }
    Ok(function)
}
