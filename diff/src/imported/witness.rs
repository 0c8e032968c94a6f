//! The original module on wasmtime, in the world that host.esp describes.

use super::{Called, Stop};
use crate::process::OUTPUT_LIMIT;
use anyhow::{Context, Result, anyhow};
use esper::import::{MAX_PAGES, Provided, fixed_wasi_answer};
use esper::ir::Type;
use std::sync::LazyLock;
use wasmtime::{
    Caller, Config, Engine, Extern, ExternRef, ExternType, Func, Global, ImportType, Instance,
    Memory, MemoryType, Module, OptLevel, Ref, Store, StoreLimits, StoreLimitsBuilder, Table,
    TableType, Trap, Val, ValType,
};

const PROGRAM_NAME: &[u8] = b"program\0";
const BADF: i32 = 8;

static ENGINE: LazyLock<wasmtime::Result<Engine>> = LazyLock::new(|| {
    let mut config = Config::new();
    config.consume_fuel(true).cranelift_opt_level(OptLevel::None);
    config.wasm_function_references(true).wasm_gc(true);
    config.wasm_backtrace_max_frames(None).generate_address_map(false);
    config.native_unwind_info(false).memory_init_cow(false);
    Engine::new(&config)
});

#[derive(Default)]
struct Host {
    limits: StoreLimits,
    /// A command gets its name as its one argument, and any other module gets none.
    is_command: bool,
    output: Vec<u8>,
    exit_status: Option<i32>,
}

pub struct Witness {
    module: Module,
    store: Store<Host>,
    instance: Option<Instance>,
    /// For each call.
    fuel: u64,
}

fn broken(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("wasmtime: {error:#}")
}

impl Witness {
    pub fn compile(module: &[u8]) -> Result<Witness> {
        let engine = ENGINE.as_ref().map_err(broken)?;
        let module = Module::new(engine, module).map_err(broken)?;
        Ok(Witness { module, store: Store::new(engine, Host::default()), instance: None, fuel: 0 })
    }

    /// Replaces the instance. An import that `provide` does not know is taken for WASI's.
    pub fn instantiate(
        &mut self,
        provide: &dyn Fn(&str, &str) -> Option<Provided>,
        fuel: u64,
    ) -> Result<Result<(), Stop>> {
        let limits = StoreLimitsBuilder::new().memory_size((MAX_PAGES << 16) as usize).build();
        let start = self.module.get_export("_start");
        let start = start.as_ref().and_then(ExternType::func);
        let is_command = start.is_some_and(|ty| ty.params().len() + ty.results().len() == 0);
        let host = Host { limits, is_command, ..Host::default() };
        self.store = Store::new(self.module.engine(), host);
        self.store.limiter(|host| &mut host.limits);
        (self.instance, self.fuel) = (None, fuel);
        self.store.set_fuel(fuel).map_err(broken)?;
        let imports = self.module.imports().map(|import| {
            define(&mut self.store, &import, provide(import.module(), import.name()))
        });
        let imports: Vec<Extern> = imports.collect::<wasmtime::Result<_>>().map_err(broken)?;
        let instance = Instance::new(&mut self.store, &self.module, &imports);
        Ok(self.unless_stopped(instance)?.map(|instance| self.instance = Some(instance)))
    }

    /// A reference to a function is 1, the extern `n` is `n + 1`, and null is 0.
    pub fn call(&mut self, name: &str, args: &[u64]) -> Result<Called> {
        let function = self.export(name)?.into_func().context("it is no function")?;
        let ty = function.ty(&self.store);
        let args = ty.params().zip(args).map(|(ty, &bits)| value(&mut self.store, &ty, bits));
        let args: Vec<Val> = args.collect::<wasmtime::Result<_>>().map_err(broken)?;
        let mut results = vec![Val::I32(0); ty.results().len()];
        self.store.set_fuel(self.fuel).map_err(broken)?;
        let called = function.call(&mut self.store, &args, &mut results);
        Ok(self.unless_stopped(called)?.map(|()| results.iter().map(|v| self.bits(v)).collect()))
    }

    pub fn global(&mut self, name: &str) -> Result<(Type, u64)> {
        let global = self.export(name)?.into_global().context("it is no global")?;
        let value = global.get(&mut self.store);
        Ok(self.bits(&value))
    }

    pub fn memory(&mut self, name: &str) -> Result<&[u8]> {
        Ok(self.export(name)?.into_memory().context("it is no memory")?.data(&self.store))
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.store.data_mut().output)
    }

    fn export(&mut self, name: &str) -> Result<Extern> {
        let export = self.instance.and_then(|instance| instance.get_export(&mut self.store, name));
        export.with_context(|| format!("the instance does not export '{name}'"))
    }

    fn unless_stopped<T>(&mut self, result: wasmtime::Result<T>) -> Result<Result<T, Stop>> {
        let error = match result {
            Ok(value) => return Ok(Ok(value)),
            Err(error) => error,
        };
        Ok(Err(match (self.store.data_mut().exit_status.take(), error.downcast_ref()) {
            (Some(status), _) => Stop::Exit(status),
            (_, Some(Trap::StackOverflow)) => Stop::StackOverflow,
            (_, Some(Trap::OutOfFuel)) => Stop::OutOfFuel,
            (_, Some(_)) => Stop::Trap,
            (_, None) => return Err(broken(error)),
        }))
    }

    fn bits(&self, value: &Val) -> (Type, u64) {
        match value {
            &Val::I32(number) => (Type::I32, (number as u32).into()),
            &Val::I64(number) => (Type::I64, number as u64),
            &Val::F32(bits) => (Type::F32, bits.into()),
            &Val::F64(bits) => (Type::F64, bits),
            Val::ExternRef(Some(reference)) => {
                let data = reference.data(&self.store).ok().flatten();
                (Type::I32, data.and_then(|data| data.downcast_ref().copied()).unwrap_or(1))
            }
            other => (Type::I32, other.ref_().is_some_and(|other| !other.is_null()).into()),
        }
    }
}

fn value(store: &mut Store<Host>, ty: &ValType, bits: u64) -> wasmtime::Result<Val> {
    Ok(match ty {
        ValType::I64 => Val::I64(bits as i64),
        ValType::F32 => Val::F32(bits as u32),
        ValType::F64 => Val::F64(bits),
        ValType::Ref(ty) if bits == 0 => Val::null_ref(ty.heap_type()),
        ValType::Ref(_) => ExternRef::new(store, bits)?.into(),
        _ => Val::I32(bits as i32),
    })
}

fn define(
    store: &mut Store<Host>,
    import: &ImportType,
    provided: Option<Provided>,
) -> wasmtime::Result<Extern> {
    Ok(match (import.ty(), provided) {
        (ExternType::Func(ty), Some(_)) => Func::new(store, ty, |_, _, _| Ok(())).into(),
        (ExternType::Func(ty), None) => {
            let name = import.name().to_owned();
            let call = move |caller: Caller<Host>, args: &[Val], results: &mut [Val]| {
                let args: Vec<u32> = args.iter().map(|arg| arg.i32().unwrap_or(0) as u32).collect();
                results.fill(Val::I32(wasi(caller, &name, &args)?));
                Ok(())
            };
            Func::new(store, ty, call).into()
        }
        (ExternType::Global(ty), Some(Provided::Global(bits))) => {
            let value = value(store, ty.content(), bits)?;
            Global::new(store, ty, value)?.into()
        }
        (_, Some(Provided::Memory(initial, maximum))) => {
            Memory::new(store, MemoryType::new(initial as u32, maximum.map(|n| n as u32)))?.into()
        }
        (ExternType::Table(ty), Some(Provided::Table(size))) => {
            let null = Ref::null(ty.element().heap_type());
            let ty = TableType::new(ty.element().clone(), size as u32, Some(size as u32));
            Table::new(store, ty, null)?.into()
        }
        _ => wasmtime::bail!("nothing provides '{}'", import.name()),
    })
}

fn bytes(memory: &mut [u8], address: u32, length: usize) -> Result<&mut [u8], Trap> {
    memory.get_mut(address as usize..address as usize + length).ok_or(Trap::MemoryOutOfBounds)
}

fn put(memory: &mut [u8], address: u32, number: u32) -> Result<(), Trap> {
    bytes(memory, address, 4).map(|place| place.copy_from_slice(&number.to_le_bytes()))
}

/// The bytes that the iovec at `index` describes.
fn piece(memory: &mut [u8], iovecs: u32, index: u32) -> Result<&mut [u8], Trap> {
    let (words, _) = bytes(memory, iovecs.wrapping_add(8 * index), 8)?.as_chunks();
    let [start, length] = [words[0], words[1]].map(u32::from_le_bytes);
    bytes(memory, start, length as usize)
}

fn wasi(mut caller: Caller<Host>, name: &str, args: &[u32]) -> wasmtime::Result<i32> {
    if let Some(errno) = fixed_wasi_answer(name, args.first().copied().unwrap_or(0)) {
        return Ok(errno);
    }
    if let ("proc_exit", &[status]) = (name, args) {
        caller.data_mut().exit_status = Some(status as i32);
        wasmtime::bail!("the program exited");
    }
    let Some(Extern::Memory(memory)) = caller.get_export("memory") else {
        wasmtime::bail!("a module that calls WASI's {name} must export its memory as 'memory'");
    };
    let (memory, host) = memory.data_and_store_mut(&mut caller);
    match (name, args) {
        ("args_sizes_get", &[count, size]) if host.is_command => {
            put(memory, count, 1).and(put(memory, size, PROGRAM_NAME.len() as u32))?;
        }
        ("args_get", &[list, text]) if host.is_command => {
            bytes(memory, text, PROGRAM_NAME.len())?.copy_from_slice(PROGRAM_NAME);
            put(memory, list, text)?;
        }
        ("args_get", _) => {}
        ("args_sizes_get" | "environ_sizes_get", &[count, size]) => {
            put(memory, count, 0).and(put(memory, size, 0))?
        }
        ("fd_fdstat_get", &[fd @ 0..=2, fdstat]) => {
            bytes(memory, fdstat, 24)?.fill(0);
            put(memory, fdstat + 8, if fd == 0 { 1 << 1 } else { 1 << 6 })?;
        }
        ("fd_read", &[0, iovecs, count, read]) => {
            for index in 0..count {
                if !piece(memory, iovecs, index)?.is_empty() {
                    break;
                }
            }
            put(memory, read, 0)?;
        }
        ("fd_write", &[1 | 2, iovecs, count, written]) => {
            let before = host.output.len();
            for index in 0..count {
                host.output.extend(&*piece(memory, iovecs, index)?);
                if host.output.len() as u64 > OUTPUT_LIMIT / 4 {
                    return Err(Trap::OutOfFuel.into());
                }
            }
            put(memory, written, (host.output.len() - before) as u32)?;
        }
        _ => return Ok(BADF),
    }
    Ok(0)
}
