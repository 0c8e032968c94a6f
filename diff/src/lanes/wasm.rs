//! Lanes that run units as WebAssembly modules, with their runtime, on embedded wasmtime.

use super::{Engine, Listing, Outcomes, Subject, Trouble, WasmBackend};
use crate::compiled::combine;
use crate::cpu::thread_cpu_time;
use crate::outcome::{Ending, Failure, Kind, Outcome};
use crate::settings::Settings;
use esper::emit::wasm::{MEMORY, STACK_POINTER, STACK_SIZE, export_name};
use esper::ir::{Code, CodegenOptions, Diagnostics, Signature, Target, Type, Unit, abi};
use esper_gen::{Program, Run};
use std::cell::OnceCell;
use std::mem::take;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;
use wasmtime::{
    Caller, Config, Global, Instance, Linker, Memory, Module, Store, StoreLimits,
    StoreLimitsBuilder, Strategy, Trap, UpdateDeadline, Val,
};

/// Far more than a run within the VM's limits needs, so that running out of either is a fault.
const CALL_STACK: usize = 128 << 20;
const LARGEST_MEMORY: usize = 2 << 30;

/// Enough that compiling the runtime costs little, and few enough that restoring all their globals
/// before each run does too.
const UNITS_PER_MODULE: usize = 16;

/// How often a run is asked whether it has used up its CPU time.
const TICK: Duration = Duration::from_millis(5);

pub struct Wasm {
    backend: WasmBackend,
    engine: OnceCell<wasmtime::Engine>,
}

/// What the functions that a module imports can reach.
#[derive(Default)]
struct Host {
    /// The thread's CPU time at which a run has hung.
    deadline: Duration,
    limits: StoreLimits,
    output: Vec<u8>,
    /// A run that prints more than this has gone wrong already.
    longest_output: usize,
    is_out_of_memory: bool,
}

impl Wasm {
    pub(super) fn new(backend: WasmBackend) -> Wasm {
        Wasm { backend, engine: OnceCell::new() }
    }

    fn start(&self) -> wasmtime::Result<wasmtime::Engine> {
        let mut config = Config::new();
        config.epoch_interruption(true).max_wasm_stack(CALL_STACK).async_stack_size(CALL_STACK);
        config.wasm_exceptions(self.backend != WasmBackend::Winch);
        // What a module that runs once has no use for.
        config.wasm_backtrace_max_frames(None).generate_address_map(false);
        config.native_unwind_info(false).memory_init_cow(false);
        match self.backend {
            WasmBackend::Cranelift => config.strategy(Strategy::Cranelift),
            WasmBackend::Winch => config.strategy(Strategy::Winch),
            WasmBackend::Pulley => config.target("pulley64")?,
        };
        wasmtime::Engine::new(&config)
    }
}

impl Engine for Wasm {
    /// Modules run on a thread with a deep stack, while this one ticks.
    fn run(&self, batch: Vec<Subject>) -> Result<Outcomes, Trouble> {
        if self.engine.get().is_none() {
            let _ = self.engine.set(self.start().map_err(broken)?);
        }
        let engine = self.engine.get().expect("it was just started");
        let (running, ended) = mpsc::channel::<()>();
        let work = move || {
            let _running = running;
            run_batch(engine, batch)
        };
        thread::scope(|scope| {
            let deep = thread::Builder::new().stack_size(2 * CALL_STACK);
            let worker = deep.spawn_scoped(scope, work).map_err(anyhow::Error::from)?;
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                engine.increment_epoch();
            }
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn target(&self) -> Target {
        Target::Wasm32
    }

    fn witness(&self) -> Option<&'static str> {
        Some("wasm")
    }

    fn listing(&self, unit: &Unit, _settings: &Settings) -> Option<Listing> {
        let text = wasmprinter::print_bytes(emit(&mut unit.clone()).ok()?).ok()?;
        Some(Listing { file_name: "unit.wat".into(), text })
    }

    fn lacks(&self, unit: &Unit, _settings: &Settings) -> Option<&'static str> {
        (self.backend == WasmBackend::Winch && unit.uses_unwinding())
            .then_some("Winch has no exception instructions")
    }
}

fn broken(error: wasmtime::Error) -> Trouble {
    anyhow::anyhow!("wasmtime: {error:#}").into()
}

fn refused(why: impl std::fmt::Display) -> Failure {
    Failure::of_compiler(Kind::CompileError, format!("error: {why:#}"))
}

/// The first unit is a module of its own, and so keeps its names. The others share modules.
fn run_batch(engine: &wasmtime::Engine, mut batch: Vec<Subject>) -> Result<Outcomes, Trouble> {
    let (first, others) = batch.split_at_mut_checked(1).unwrap_or_default();
    let mut outcomes = Vec::new();
    for subjects in first.chunks_mut(1).chain(others.chunks_mut(UNITS_PER_MODULE)) {
        let counts: Vec<usize> =
            subjects.iter().map(|subject| subject.program.runs.len()).collect();
        let Program { mut unit, runs } = one_program(subjects).map_err(anyhow::Error::from)?;
        let bytes = emit(&mut unit).map_err(refused)?;
        let module = Module::new(engine, bytes).map_err(refused)?;
        let (mut sandbox, mut runs) = (Sandbox::new(&module).map_err(broken)?, &runs[..]);
        for (subject, count) in subjects.iter().zip(counts) {
            let own = runs.split_off(..count).expect("no run is lost");
            sandbox.allow(subject);
            outcomes.push(sandbox.run_all(&unit, own).map_err(refused)?);
        }
    }
    Ok(outcomes)
}

/// Takes the subjects' programs.
fn one_program(subjects: &mut [Subject]) -> Result<Program, Diagnostics> {
    if let [only] = subjects {
        return Ok(take(&mut only.program));
    }
    let mut program = combine(subjects.iter_mut().map(|subject| {
        subject.program.unit.layout_for(Target::HOST);
        take(&mut subject.program)
    }))?;
    program.unit.layout_for(Target::Wasm32);
    Ok(program)
}

fn emit(unit: &mut Unit) -> Result<Vec<u8>, Diagnostics> {
    esper::runtime::merge_wasm(unit, abi::PREFIX)?;
    Ok(esper::emit::wasm(unit, &CodegenOptions::new(Target::Wasm32))?)
}

/// One instance for all runs of a module. The runtime's state is among the globals, so restoring
/// them and the stack pointer starts afresh.
struct Sandbox {
    store: Store<Host>,
    instance: Instance,
    memory: Memory,
    stack_pointer: Global,
    stack_top: usize,
    globals: Vec<u8>,
}

impl Sandbox {
    fn new(module: &Module) -> wasmtime::Result<Sandbox> {
        let limits = StoreLimitsBuilder::new().memory_size(LARGEST_MEMORY).build();
        let mut store = Store::new(module.engine(), Host { limits, ..Host::default() });
        store.limiter(|host| &mut host.limits);
        store.epoch_deadline_callback(|store| match thread_cpu_time() < store.data().deadline {
            true => Ok(UpdateDeadline::Continue(1)),
            false => Ok(UpdateDeadline::Interrupt),
        });
        store.data_mut().deadline = Duration::MAX;

        let mut linker = Linker::new(module.engine());
        linker.func_wrap("wasi_snapshot_preview1", "fd_write", write)?;
        // No comparable run reaches any other import.
        linker.define_unknown_imports_as_default_values(&mut store, module)?;
        let instance = linker.instantiate(&mut store, module)?;
        let memory = instance.get_memory(&mut store, MEMORY).expect("every module exports it");
        let stack_pointer = instance.get_global(&mut store, STACK_POINTER).expect("and this");
        let stack_top = stack_pointer.get(&mut store).unwrap_i32() as u32 as usize;
        let globals = memory.data(&store)[..stack_top - STACK_SIZE as usize].to_vec();
        Ok(Sandbox { store, instance, memory, stack_pointer, stack_top, globals })
    }

    /// Sets the limits for the runs of `subject` together. Its patience is many times what the
    /// checked VM took, so it is ample for Pulley too.
    fn allow(&mut self, subject: &Subject) {
        let host = self.store.data_mut();
        let lengths = subject.expected.iter().map(|outcome| outcome.output.len());
        host.longest_output = lengths.max().unwrap_or(0);
        host.deadline = thread_cpu_time() + subject.patience;
        self.store.set_epoch_deadline(1);
    }

    /// Stops after a run that hangs.
    fn run_all(&mut self, unit: &Unit, runs: &[Run]) -> wasmtime::Result<Vec<Option<Outcome>>> {
        let mut outcomes = Vec::new();
        for run in runs {
            let ending = self.run(unit, run)?;
            let (host, has_hung) = (self.store.data_mut(), ending == Ending::Hung);
            let outcome = Outcome::new(take(&mut host.output), ending);
            // When the heap runs out is unspecified.
            outcomes.push((!take(&mut host.is_out_of_memory)).then_some(outcome));
            if has_hung {
                break;
            }
        }
        Ok(outcomes)
    }

    fn run(&mut self, unit: &Unit, run: &Run) -> wasmtime::Result<Ending> {
        let (store, types) = (&mut self.store, &unit.decls.types);
        let Signature { params, results, .. } = unit.decls.signature(run.entry);
        let name = export_name(unit.decls[run.entry].name());
        let function = self.instance.get_func(&mut *store, name);
        let function = function.ok_or_else(|| wasmtime::format_err!("'{name}' is not exported"))?;

        // Several results go to a struct at the top of the stack.
        let layout = types.results_layout(results);
        let top = self.stack_top - layout.size.next_multiple_of(16) as usize;
        self.memory.write(&mut *store, 0, &self.globals)?;
        self.stack_pointer.set(&mut *store, Val::I32(top as i32))?;
        let args = params.iter().zip(&run.args).map(|(&ty, &bits)| argument(ty, bits));
        let args: Vec<Val> =
            (results.len() > 1).then_some(Val::I32(top as i32)).into_iter().chain(args).collect();
        let mut result = [Val::I32(0)];
        let result = &mut result[..usize::from(results.len() == 1)];
        if let Err(error) = function.call(&mut *store, &args, result) {
            return self.ending_of(error);
        }

        if self.stack_pointer.get(&mut *store).unwrap_i32() != top as i32 {
            return Ok(Ending::Crashed("it leaves the stack pointer changed".to_owned()));
        }
        let field = |(&ty, &offset): (&Type, &u64)| {
            let bytes = &self.memory.data(&*store)[top + offset as usize..][..ty.bytes() as usize];
            bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
        };
        Ok(match result {
            [only] => Ending::returned(results, [bits(only)]),
            _ => Ending::returned(results, results.iter().zip(&layout.offsets).map(field)),
        })
    }

    fn ending_of(&mut self, error: wasmtime::Error) -> wasmtime::Result<Ending> {
        if let Some(exception) = self.store.take_pending_exception() {
            return Ok(Ending::Threw(exception.field(&mut self.store, 1)?.unwrap_i32()));
        }
        Ok(match error.downcast_ref() {
            Some(Trap::UnreachableCodeReached) => Ending::Trapped,
            Some(Trap::Interrupt) => Ending::Hung,
            _ => Ending::Crashed(error.root_cause().to_string()),
        })
    }
}

fn argument(ty: Type, bits: u64) -> Val {
    match ty {
        Type::I64 => Val::I64(bits as i64),
        Type::F32 => Val::F32(bits as u32),
        Type::F64 => Val::F64(bits),
        _ => Val::I32(ty.signed(bits) as i32),
    }
}

fn bits(result: &Val) -> u64 {
    match *result {
        Val::I64(bits) => bits as u64,
        Val::F32(bits) => bits.into(),
        Val::F64(bits) => bits,
        _ => result.unwrap_i32() as u64,
    }
}

/// WASI's `fd_write`. It may write less than it is given, so the first piece is enough.
fn write(
    mut caller: Caller<Host>,
    file: u32,
    pieces: u32,
    _count: u32,
    written: u32,
) -> wasmtime::Result<u32> {
    let memory = caller.get_export(MEMORY).and_then(|export| export.into_memory());
    let memory = memory.expect("every module exports it");
    let mut piece = [[0; 4]; 2];
    memory.read(&caller, pieces as usize, piece.as_flattened_mut())?;
    memory.write(&mut caller, written as usize, &piece[1])?;

    let [start, length] = piece.map(|word| u32::from_le_bytes(word) as usize);
    let (data, host) = memory.data_and_store_mut(&mut caller);
    let bytes = data.get(start..start + length).ok_or(Trap::MemoryOutOfBounds)?;
    if file != 1 {
        host.is_out_of_memory |=
            String::from_utf8_lossy(bytes).contains(Code::RtOutOfMemory.name());
    } else if host.output.len() <= host.longest_output {
        host.output.extend(bytes);
    }
    Ok(0)
}
