//! Running a module on the peers, with the four functions of WASI that the programs import.

use anyhow::Result;

const WASI: &str = "wasi_snapshot_preview1";

struct Host {
    /// The program's name and its argument, each ending in a zero.
    arguments: String,
    output: Vec<u8>,
}

fn word(memory: &mut [u8], at: u32) -> &mut [u8; 4] {
    memory[at as usize..].first_chunk_mut().expect("the program passes a valid pointer")
}

impl Host {
    fn new(argument: &str) -> Host {
        Host { arguments: format!("p\0{argument}\0"), output: Vec::new() }
    }

    fn args_sizes_get(&mut self, memory: &mut [u8], [count, size]: [u32; 2]) {
        *word(memory, count) = 2u32.to_le_bytes();
        *word(memory, size) = (self.arguments.len() as u32).to_le_bytes();
    }

    fn args_get(&mut self, memory: &mut [u8], [list, text]: [u32; 2]) {
        memory[text as usize..][..self.arguments.len()].copy_from_slice(self.arguments.as_bytes());
        *word(memory, list) = text.to_le_bytes();
        *word(memory, list + 4) = (text + 2).to_le_bytes();
    }

    /// The drivers write one piece at a time, to standard output.
    fn fd_write(&mut self, memory: &mut [u8], [_, piece, _, written]: [u32; 4]) {
        let [start, length] = [piece, piece + 4].map(|at| u32::from_le_bytes(*word(memory, at)));
        self.output.extend(&memory[start as usize..][..length as usize]);
        *word(memory, written) = length.to_le_bytes();
    }
}

/// A linker of `$engine`. The two engines have the same interface, but share no types.
macro_rules! linker {
    ($engine:ident, $module:expr) => {
        linker!($engine, $module, args_sizes_get(a, b) args_get(a, b) fd_write(a, b, c, d))
    };
    ($engine:ident, $module:expr, $($name:ident($($arg:ident),*))*) => {{
        let mut linker = $engine::Linker::<Host>::new($module.engine());
        $(linker.func_wrap(WASI, stringify!($name), |mut caller: $engine::Caller<Host>, $($arg: u32),*| {
            let memory = caller.get_export("memory").and_then(|export| export.into_memory());
            let (memory, host) = memory.expect("clang exports it").data_and_store_mut(&mut caller);
            host.$name(memory, [$($arg),*]);
            0
        })?;)*
        // Only a failing program calls it, and traps if it returns.
        linker.func_wrap(WASI, "proc_exit", |_: u32| ())?;
        linker
    }};
}

pub fn on_wasmtime(module: &wasmtime::Module, argument: &str) -> wasmtime::Result<Vec<u8>> {
    let mut store = wasmtime::Store::new(module.engine(), Host::new(argument));
    let instance = linker!(wasmtime, module).instantiate(&mut store, module)?;
    instance.get_typed_func::<(), ()>(&mut store, "_start")?.call(&mut store, ())?;
    Ok(store.into_data().output)
}

pub fn on_wasmi(module: &wasmi::Module, argument: &str) -> Result<Vec<u8>> {
    let mut store = wasmi::Store::new(module.engine(), Host::new(argument));
    let instance = linker!(wasmi, module).instantiate_and_start(&mut store, module)?;
    instance.get_typed_func::<(), ()>(&store, "_start")?.call(&mut store, ())?;
    Ok(store.into_data().output)
}
