//! Running a unit in the VM, by name and with typed values.

use crate::Scalar;
use esper_fast_vm::FastVm;
use esper_ir::{Code, Diagnostic, Diagnostics, Signature, Symbol, Type, Unit, abi, suggestion};
use esper_vm::{Ending, Host, Interrupt, Limits, Vm};
use std::{cell::RefCell, io::Write, rc::Rc};

/// How a defined run ends.
#[derive(Clone, Debug, PartialEq)]
pub enum Exit {
    Returned(Vec<Scalar>),
    Trapped,
    /// Nothing caught an exception.
    Threw {
        code: i32,
        data: i64,
    },
}

impl Exit {
    /// What a shell shows for a compiled program that ends this way: `main`'s result, 132 for a
    /// trap, or an uncaught code if that is 1 to 125, else 1.
    pub fn status(&self) -> i32 {
        match *self {
            Exit::Returned(ref results) => match results[..] {
                [Scalar::I32(status), ..] => status,
                _ => 0,
            },
            Exit::Trapped => 132,
            Exit::Threw { code, .. } => abi::uncaught_status(code),
        }
    }
}

/// Runs a unit's functions in a VM. Globals and the heap last from call to call.
///
/// ```
/// use esper::{Exit, Interrupt, Limits, Runner, Scalar};
///
/// let text = "
///     func extern $ask(i32) -> i32
///     func $relay(%n: i32) -> i32 {
///     entry:
///       %answer = call $ask, %n
///       ret %answer
///     }";
/// let unit = esper::parse(text, "relay.esp")?;
/// let mut runner = Runner::new(&unit, Limits { steps: 1000, ..Limits::default() })?;
/// runner.bind("ask", |_host, args, results| match args {
///     [Scalar::I32(n @ 1..)] => Ok(results[0] = Scalar::I32(n * 2)),
///     _ => Err(Interrupt::Throw { code: 5, data: 0 }),
/// });
/// assert_eq!(runner.call("relay", &[21.into()])?, Exit::Returned(vec![42.into()]));
/// assert_eq!(runner.call("relay", &[0.into()])?, Exit::Threw { code: 5, data: 0 });
/// # Ok::<(), esper::Diagnostics>(())
/// ```
pub struct Runner<'a> {
    unit: &'a Unit,
    vm: Machine<'a>,
    output: Vec<u8>,
}

enum Machine<'a> {
    Checked(Box<Vm<'a>>),
    Fast(Box<FastVm<'a>>),
}

/// Evaluates `$call` with `$vm` as whichever machine this is.
macro_rules! on_either {
    ($machine:expr, $vm:ident => $call:expr) => {
        match &mut $machine {
            Machine::Checked($vm) => $call,
            Machine::Fast($vm) => $call,
        }
    };
}

/// For a unit that is known to verify, which saves the time to verify it again.
impl<'a> From<Vm<'a>> for Runner<'a> {
    fn from(vm: Vm<'a>) -> Runner<'a> {
        Runner { unit: vm.unit(), vm: Machine::Checked(Box::new(vm)), output: Vec::new() }
    }
}

impl<'a> From<FastVm<'a>> for Runner<'a> {
    fn from(vm: FastVm<'a>) -> Runner<'a> {
        Runner { unit: vm.unit(), vm: Machine::Fast(Box::new(vm)), output: Vec::new() }
    }
}

impl<'a> Runner<'a> {
    /// With the checked VM, which stops at anything undefined.
    pub fn new(unit: &'a Unit, limits: Limits) -> Result<Runner<'a>, Diagnostics> {
        esper_ir::verify(unit)?;
        Ok(Vm::new(unit, limits).into())
    }

    /// With the fast VM. It keeps to the limits, but does not look for anything undefined.
    ///
    /// # Safety
    ///
    /// The program's pointers are addresses in this process, so an undefined run can do what
    /// undefined native code can. No run may be undefined, and every `ptr` that the program is given
    /// and every access through a [`Host`] must be one that the checked VM would allow.
    pub unsafe fn unchecked(unit: &'a Unit, limits: Limits) -> Result<Runner<'a>, Diagnostics> {
        esper_ir::verify(unit)?;
        // SAFETY: the unit verifies, and the caller promises the rest.
        let vm = unsafe { FastVm::new(unit, limits) }.map_err(|error| unit.report(error))?;
        Ok(vm.into())
    }

    /// Makes `body` the extern function `name`, if the unit has one. It gets the arguments, and
    /// results of the right types to overwrite. With an [`Interrupt`] it traps, throws or stops.
    pub fn bind(
        &mut self,
        name: &str,
        mut body: impl FnMut(&mut Host, &[Scalar], &mut [Scalar]) -> Result<(), Interrupt> + 'a,
    ) {
        let decls = &self.unit.decls;
        let Some(symbol) = decls.find(name).filter(|&symbol| decls[symbol].is_function()) else {
            return;
        };
        let (name, types) = (decls[symbol].name(), &decls.signature(symbol).results);
        let (mut args, mut results) = (Vec::new(), Vec::new());
        let binding = move |host: &mut Host, arg_bits: &[u64], result_bits: &mut [u64]| {
            args.clear();
            args.extend(typed(host.arg_types(), arg_bits.iter().copied()));
            results.clear();
            results.extend(typed(types, std::iter::repeat(0)));
            body(host, &args, &mut results)?;
            check_types(&results, types, || format!("the binding of '${name}' returns"))?;
            result_bits.iter_mut().zip(&results).for_each(|(bits, result)| *bits = result.bits());
            Ok(())
        };
        on_either!(self.vm, vm => vm.bind(name, binding));
    }

    /// Sends what `$esp_print_i64` and `$esp_write` print to `out` at once, instead of keeping it
    /// for [`take_output`](Self::take_output). A failure to write stops the run.
    pub fn print_to(&mut self, out: impl Write + 'a) {
        let out = Rc::new(RefCell::new(out));
        let print = move |bytes: &[u8]| {
            let written = out.borrow_mut().write_all(bytes);
            written.map_err(|error| Interrupt::stop(format!("cannot write the output: {error}")))
        };
        let print_number = print.clone();
        self.bind(abi::PRINT_I64, move |_, args, _| match args {
            [Scalar::I64(number)] => print_number(format!("{number}\n").as_bytes()),
            _ => Err(misdeclared(abi::PRINT_I64).into()),
        });
        self.bind(abi::WRITE, move |host, args, _| match *args {
            [Scalar::Ptr(bytes), Scalar::I64(length)] => print(host.read(bytes, length as u64)?),
            _ => Err(misdeclared(abi::WRITE).into()),
        });
    }

    /// What the program has printed since the last call of this, however its runs ended.
    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.output)
    }

    /// `rt.out_of_memory`, if the last run trapped because `halloc` found no room.
    pub fn trap_cause(&mut self) -> Option<Diagnostic> {
        let size = on_either!(self.vm, vm => vm.refused_halloc())?;
        Some(Code::RtOutOfMemory.says(format!("cannot allocate {size} bytes in the VM")))
    }

    /// The program's memory between runs, to prepare `ptr` arguments or follow `ptr` results.
    pub fn host(&mut self) -> Host<'_> {
        on_either!(self.vm, vm => vm.host())
    }

    /// The signature of the function `entry`, or `exec.no_entry`.
    pub fn signature(&self, entry: &str) -> Result<&'a Signature, Diagnostics> {
        Ok(self.unit.decls.signature(find_entry(self.unit, entry)?))
    }

    /// Calls `entry`. A limit, a stop, and in the checked VM anything undefined, is an error with
    /// an `exec.*` code.
    pub fn call(&mut self, entry: &str, args: &[Scalar]) -> Result<Exit, Diagnostics> {
        let (unit, symbol) = (self.unit, find_entry(self.unit, entry)?);
        let signature = unit.decls.signature(symbol);
        check_types(args, &signature.params, || format!("'${entry}' takes"))
            .map_err(|error| unit.report(error))?;
        let bits: Vec<u64> = args.iter().map(|arg| arg.bits()).collect();
        let outcome = on_either!(self.vm, vm => vm.run(symbol, &bits));
        match self.output.is_empty() {
            true => self.output = outcome.output,
            false => self.output.extend(outcome.output),
        }
        match outcome.ending {
            Ending::Returned(results) => {
                let bits = results.iter().zip(&signature.results).map(|(seen, &ty)| seen.bits(ty));
                Ok(Exit::Returned(typed(&signature.results, bits).collect()))
            }
            Ending::Trapped => Ok(Exit::Trapped),
            Ending::Threw { code, data } => Ok(Exit::Threw { code, data }),
            Ending::Failed(error) => Err(unit.report(error)),
        }
    }

    /// Calls `entry` as a program's `main`: with `argv` if it takes `(i32, ptr)`, else with nothing.
    pub fn main(&mut self, entry: &str, argv: &[impl AsRef<[u8]>]) -> Result<Exit, Diagnostics> {
        let signature = self.signature(entry)?;
        if !matches!(signature.results[..], [] | [Type::I32]) {
            let message = format!("'${entry}' is {signature}, but an exit status is one i32");
            return Err(self.unit.report(Code::ExecBadArguments.says(message)));
        }
        if signature.params[..] != [Type::I32, Type::Ptr] {
            return self.call(entry, &[]);
        }
        let list = copy_arguments(&mut self.host(), argv).map_err(|_| {
            self.unit.report(Code::ExecMemoryLimit.says("the arguments exceed the memory limit"))
        })?;
        self.call(entry, &[Scalar::I32(argv.len() as i32), Scalar::Ptr(list)])
    }
}

/// The defined function with this name, or `exec.no_entry`.
pub fn find_entry(unit: &Unit, name: &str) -> Result<Symbol, Diagnostics> {
    unit.decls.find(name).filter(|&symbol| unit.body(symbol).is_some()).ok_or_else(|| {
        let defined = unit.functions().map(|(symbol, _)| unit.decls[symbol].name());
        let advice = suggestion("$", name, defined).unwrap_or_default();
        let message = format!("entry function '${name}' does not exist{advice}");
        unit.report(Code::ExecNoEntry.says(message))
    })
}

/// For an extern that has the name of one of the runtime's.
pub(crate) fn misdeclared(name: &str) -> Diagnostic {
    Code::ExecBadCall.says(format!("'${name}' has another signature"))
}

fn typed(types: &[Type], bits: impl Iterator<Item = u64>) -> impl Iterator<Item = Scalar> {
    types.iter().zip(bits).map(|(&ty, bits)| Scalar::from_bits(ty, bits))
}

fn check_types(
    values: &[Scalar],
    types: &[Type],
    subject: impl Fn() -> String,
) -> Result<(), Diagnostic> {
    let actual = values.iter().map(|value| value.ty());
    if actual.clone().eq(types.iter().copied()) {
        return Ok(());
    }
    let expected: Vec<_> = types.iter().map(|ty| ty.name()).collect();
    let actual: Vec<_> = actual.map(Type::name).collect();
    let (expected, actual) = (expected.join(", "), actual.join(", "));
    Err(Code::ExecBadArguments.says(format!("{} ({expected}), not ({actual})", subject())))
}

/// The address of a null-terminated list of C strings.
fn copy_arguments(host: &mut Host, argv: &[impl AsRef<[u8]>]) -> Result<u64, Interrupt> {
    let step = u64::from(host.pointer_size());
    let list = host.allocate((argv.len() as u64 + 1) * step)?;
    let mut item = list;
    for argument in argv {
        let text = [argument.as_ref(), &[0]].concat();
        let address = host.allocate(text.len() as u64)?;
        host.write(address, &text)?;
        host.write_pointer(item, address)?;
        item += step;
    }
    host.write_pointer(item, 0)?;
    Ok(list)
}
