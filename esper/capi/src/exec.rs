//! Running a unit in the VM.

use crate::boundary::{CText, Checked, OpenStream, given, items};
use crate::diag::EsperDiagCode;
use crate::host::serve;
use crate::unit::{EsperUnit, reporting};
use esper::{Code, Exit, Limits, Process, Runner, Scalar, Unit};
use esper::{fast_vm::FastVm, vm::Vm};
use std::ffi::c_void;

/// An argument or a result. The function's signature says which member holds it.
#[repr(C)]
#[derive(Clone, Copy)]
pub union EsperValue {
    pub as_i64: i64,
    pub as_i32: i32,
    pub as_i16: i16,
    pub as_i8: i8,
    pub as_f32: f32,
    pub as_f64: f64,
    /// An address in the VM's memory, for `esper_exec_read` and its kin. It is not a host pointer.
    pub as_ptr: u64,
}

/// The body of an extern. `rets` starts as zero. It must return: to end the run, it calls
/// `esper_exec_stop`, `esper_exec_trap` or `esper_exec_throw` first.
pub type EsperNativeFn = Option<
    extern "C" fn(
        args: *mut EsperValue,
        argc: u32,
        rets: *mut EsperValue,
        retc: u32,
        ctx: *mut c_void,
    ),
>;

#[repr(C)]
pub struct EsperBinding<'a> {
    /// Without its `$`. A name that the unit does not declare is ignored.
    pub name: CText<'a>,
    pub r#fn: EsperNativeFn,
    pub ctx: *mut c_void,
}

/// Start from `esper_exec_config_default()`. Unless they are bound, `$esp_print_i64` and
/// `$esp_write` print to stdout, `$esp_write_error` prints to stderr, `$esp_read` reads stdin, and
/// `$esp_exit` ends the run.
#[repr(C)]
#[derive(Default)]
pub struct EsperExecConfig<'a> {
    pub bindings: *const EsperBinding<'a>,
    pub binding_count: u32,
    /// Instructions in one run; 0 for no limit.
    pub step_limit: u64,
    /// Calls in progress; 0 for the default.
    pub depth_limit: u32,
    /// Bytes of globals, stack and heap; 0 for the default.
    pub memory_limit: u64,
    /// What `esper_exec_with` gives to an entry that takes (i32, ptr).
    pub argv: *const CText<'a>,
    pub argc: u32,
    /// Use the fast VM. It does not look for anything undefined: such a run, or a bad address in
    /// `esper_exec_read` and its kin, can corrupt this process as native code would.
    pub unchecked: bool,
}

/// One of the `ESP_ENDING_*` values below.
pub type EsperEnding = u32;
/// The run could not start, did something undefined, passed a limit or was stopped.
pub const ESP_ENDING_FAILED: EsperEnding = 0;
pub const ESP_ENDING_RETURNED: EsperEnding = 1;
pub const ESP_ENDING_TRAPPED: EsperEnding = 2;
/// Nothing caught an exception.
pub const ESP_ENDING_THREW: EsperEnding = 3;
/// It called `$esp_exit`, as an imported WASI command may.
pub const ESP_ENDING_EXITED: EsperEnding = 4;

/// How a run ended.
#[repr(C)]
#[derive(Default)]
pub struct EsperOutcome {
    pub ending: EsperEnding,
    /// If it returned, how many results it stored.
    pub result_count: u32,
    /// If it threw, the exception's code and data. If it exited, the code is its status.
    pub code: i32,
    pub data: i64,
    /// If it failed, why. The unit's sink has the whole diagnostic.
    pub error: EsperDiagCode,
}

impl From<Scalar> for EsperValue {
    fn from(scalar: Scalar) -> EsperValue {
        // Every target is little-endian, so each narrower member is the low end of this one.
        EsperValue { as_ptr: scalar.bits() }
    }
}

impl EsperValue {
    pub(crate) fn typed(&self, ty: esper::ir::Type) -> Scalar {
        let mut bytes = [0; 8];
        let from = std::ptr::from_ref(self).cast::<u8>();
        // SAFETY: the host has set the member of this type, though perhaps no other byte.
        unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), ty.bytes() as usize) };
        Scalar::from_bits(ty, u64::from_le_bytes(bytes))
    }
}

/// Runs `work` on a unit that verifies and has the function `entry`.
fn with_entry<T>(
    handle: &EsperUnit,
    entry: CText,
    work: impl FnOnce(&Unit, &str) -> Checked<T>,
) -> Checked<T> {
    handle.read(|unit| {
        let entry = entry.text("the entry")?;
        esper::find_entry(unit, entry)?;
        handle.verify()?;
        work(unit, entry)
    })
}

/// The unit must verify.
fn runner<'a>(unit: &'a Unit, config: &EsperExecConfig) -> Checked<(Runner<'a>, Process)> {
    let defaults = Limits::default();
    let limits = Limits {
        steps: config.step_limit,
        depth: if config.depth_limit == 0 { defaults.depth } else { config.depth_limit },
        memory: if config.memory_limit == 0 { defaults.memory } else { config.memory_limit },
    };
    let mut runner = if config.unchecked {
        // SAFETY: the unit verifies, and the caller who sets this promises a defined run.
        Runner::from(unsafe { FastVm::new(unit, limits) }?)
    } else {
        Runner::from(Vm::new(unit, limits))
    };
    let (input, output, errors) = OpenStream::standard();
    runner.print_to(output);
    let process = Process::attach(&mut runner, input, errors);
    // SAFETY: a configuration has as many bindings as its count says.
    let bindings = unsafe { items(config.bindings, config.binding_count as usize, "bindings") }?;
    for &EsperBinding { name, r#fn, ctx } in bindings {
        let function = given(r#fn, "a binding's function")?;
        let mut values: Vec<EsperValue> = Vec::new();
        runner.bind(name.text("a binding's name")?, move |host, args, results| {
            values.clear();
            values.extend(args.iter().chain(&*results).map(|&scalar| EsperValue::from(scalar)));
            let (given, returned) = values.split_at_mut(args.len());
            let (argc, retc) = (given.len() as u32, returned.len() as u32);
            serve(host, || function(given.as_mut_ptr(), argc, returned.as_mut_ptr(), retc, ctx))?;
            results.iter_mut().zip(returned).for_each(|(to, from)| *to = from.typed(to.ty()));
            Ok(())
        });
    }
    Ok((runner, process))
}

/// The checked VM, no bindings, no step limit, and the default limits on depth and memory.
#[unsafe(no_mangle)]
pub extern "C" fn esper_exec_config_default() -> EsperExecConfig<'static> {
    let Limits { steps, depth, memory } = Limits::default();
    EsperExecConfig {
        step_limit: steps,
        depth_limit: depth,
        memory_limit: memory,
        ..Default::default()
    }
}

/// `esper_exec_with` the default configuration.
#[unsafe(no_mangle)]
pub extern "C" fn esper_exec(unit: Option<&EsperUnit>, entry: CText) -> i32 {
    esper_exec_with(unit, entry, None)
}

/// Runs `entry` as a program's main, from the initial globals; `config` may be NULL. Returns its i32
/// result or what it gave to `$esp_exit`, 132 after a trap, the exit status for an uncaught code, or
/// -1 if the run failed. `esper_exec_call` tells these apart.
#[unsafe(no_mangle)]
pub extern "C" fn esper_exec_with(
    unit: Option<&EsperUnit>,
    entry: CText,
    config: Option<&EsperExecConfig>,
) -> i32 {
    let defaults = EsperExecConfig::default();
    let config = config.unwrap_or(&defaults);
    let mut status = -1;
    let run = |unit: &Unit, entry: &str| {
        // SAFETY: a configuration has as many arguments as its count says.
        let argv = unsafe { items(config.argv, config.argc as usize, "argv") }?;
        let argv = argv.iter().map(|argument| given(argument.bytes(), "an argument"));
        let (mut runner, process) = runner(unit, config)?;
        let exit = runner.main(entry, &argv.collect::<Result<Vec<_>, _>>()?);
        if let Some(given) = process.take_status() {
            status = given;
            return Ok(());
        }
        let exit = exit?;
        status = exit.status();
        match exit {
            Exit::Threw { code, .. } => Err(esper::runtime::uncaught(code).into()),
            _ => runner.trap_cause().map_or(Ok(()), |cause| Err(cause.into())),
        }
    };
    reporting(unit, |handle| with_entry(handle, entry, run));
    status
}

/// Calls `entry` with `args`, from the initial globals; `config` may be NULL. `results` needs room
/// for all of the function's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_exec_call(
    unit: Option<&EsperUnit>,
    entry: CText,
    config: Option<&EsperExecConfig>,
    args: *const EsperValue,
    arg_count: u32,
    results: *mut EsperValue,
    result_room: u32,
) -> EsperOutcome {
    let ended = |ending| EsperOutcome { ending, ..EsperOutcome::default() };
    let call = |unit: &Unit, entry: &str| {
        let (mut runner, process) = runner(unit, config.unwrap_or(&EsperExecConfig::default()))?;
        let signature = runner.signature(entry)?;
        let (takes, gives) = (signature.params.len(), signature.results.len());
        if takes != arg_count as usize || gives > result_room as usize {
            let message =
                format!("'${entry}' needs {takes} arguments and room for {gives} results");
            return Err(Code::ExecBadArguments.says(message).into());
        }
        given((gives == 0 || !results.is_null()).then_some(()), "the room for results")?;
        // SAFETY: the caller gives that many arguments.
        let args = unsafe { items(args, takes, "the list of arguments") }?;
        let args: Vec<_> =
            args.iter().zip(&signature.params).map(|(arg, &ty)| arg.typed(ty)).collect();
        let exit = runner.call(entry, &args);
        if let Some(code) = process.take_status() {
            return Ok(EsperOutcome { code, ..ended(ESP_ENDING_EXITED) });
        }
        Ok(match exit? {
            Exit::Trapped => ended(ESP_ENDING_TRAPPED),
            Exit::Threw { code, data } => EsperOutcome { code, data, ..ended(ESP_ENDING_THREW) },
            Exit::Returned(scalars) => {
                for (position, &scalar) in scalars.iter().enumerate() {
                    // SAFETY: the room was checked before the run.
                    unsafe { results.add(position).write(scalar.into()) };
                }
                EsperOutcome { result_count: scalars.len() as u32, ..ended(ESP_ENDING_RETURNED) }
            }
        })
    };
    let mut error = Code::BuildMisuse.number();
    let note = |errors: &esper::Diagnostics| error = errors[0].code.number();
    let outcome = reporting(unit, |handle| with_entry(handle, entry, call).inspect_err(note));
    outcome.unwrap_or(EsperOutcome { error, ..ended(ESP_ENDING_FAILED) })
}
