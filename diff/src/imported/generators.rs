//! Other people's generators, whose programs reach the lanes through the importer.

use super::{Fuel, module_case};
use crate::lanes::tools;
use crate::{hash, process};
use anyhow::{Context, Result, anyhow, ensure};
use esper::ir::Diagnostics;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

/// Many of Csmith's programs never end, and those that do are mostly far below this.
const FUEL: Fuel = Fuel(2_000_000);

const SMITH_SIZE: usize = 1500;

const CSMITH_HEADERS: [&str; 2] = ["/usr/include/csmith", "/usr/local/include"];
const TOOL_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Generator {
    /// Esper's own
    Esper,
    /// WebAssembly modules
    WasmSmith,
    /// C programs, compiled to WebAssembly by clang
    Csmith,
}

/// A module, and the case that it becomes, with what wasmtime shows as its expectations.
#[derive(Clone)]
pub struct Original {
    pub module: Vec<u8>,
    pub case: String,
}

impl Generator {
    pub fn name(self) -> &'static str {
        ["esper", "wasm-smith", "csmith"][self as usize]
    }

    /// About how many instructions its units have, if they are far from the usual.
    pub fn unit_size(self) -> usize {
        [0, 2000, 30_000][self as usize]
    }

    /// Unit `index` of a campaign; nothing for esper's own generator. A `size` of 0 is the usual one.
    pub fn generate(self, seed: u64, index: u64, size: usize) -> Result<Option<Original>> {
        self.module(seed, index, size)?.map(|module| self.original(module)).transpose()
    }

    /// The first half of that, which is all that the other generator does.
    pub fn module(self, seed: u64, index: u64, size: usize) -> Result<Option<Vec<u8>>> {
        let seed = hash::stable(&[&seed.to_le_bytes(), &index.to_le_bytes()]);
        let mut rng = fastrand::Rng::with_seed(seed);
        Ok(Some(match self {
            Generator::Esper => return Ok(None),
            Generator::WasmSmith => {
                wasm_smith(&mut rng, if size == 0 { SMITH_SIZE } else { size })?
            }
            Generator::Csmith => csmith(&mut rng)?,
        }))
    }

    pub fn original(self, module: Vec<u8>) -> Result<Original> {
        let case = match std::panic::catch_unwind(|| module_case(&module, self.name(), FUEL)) {
            Ok(Ok((case, _))) => case,
            Ok(Err(error)) if !error.is::<Diagnostics>() => return Err(error),
            Ok(Err(error)) => failed_import(&error.to_string()),
            Err(_) => failed_import("it panics"),
        };
        Ok(Original { module, case })
    }
}

/// A case that fails in the VM, so that a module which cannot be imported is a finding.
fn failed_import(why: &str) -> String {
    let why = why.lines().next().unwrap_or_default();
    format!(
        "; The importer fails, {why}\nfunc $import() {{\n  trap\n}}\n; run: $import() returns\n"
    )
}

#[cfg(not(feature = "wasmtime"))]
fn wasm_smith(_rng: &mut fastrand::Rng, _size: usize) -> Result<Vec<u8>> {
    anyhow::bail!("wasm-smith is missing (build esper-diff with its default features)")
}

#[cfg(feature = "wasmtime")]
fn wasm_smith(rng: &mut fastrand::Rng, size: usize) -> Result<Vec<u8>> {
    const ITERATIONS_AND_CALLS: u32 = 300;
    let functions = rng.usize(1..=6);
    let config = wasm_smith::Config {
        min_types: 1,
        max_types: 8,
        min_funcs: functions,
        max_funcs: functions,
        max_instructions: size.div_ceil(functions),
        max_imports: 0,
        max_globals: 8,
        min_memories: u32::from(rng.u8(..8) != 0),
        max_memory32_bytes: 2 << 16,
        memory_max_size_required: true,
        max_data_segments: 3,
        max_table_elements: 16,
        max_element_segments: 3,
        max_elements: 8,
        export_everything: true,
        // With it, nearly every run of a module that may trap would end in the start function.
        allow_start_export: rng.u8(..8) == 0,
        disallow_traps: rng.u8(..4) != 0,
        canonicalize_nans: true,

        acquire_release_atomics_enabled: false,
        compact_imports_enabled: false,
        exceptions_enabled: false,
        extended_const_enabled: false,
        gc_enabled: false,
        memory64_enabled: false,
        reference_types_enabled: false,
        relaxed_simd_enabled: false,
        simd_enabled: false,
        tail_call_enabled: false,
        threads_enabled: false,
        wide_arithmetic_enabled: false,
        ..wasm_smith::Config::default()
    };
    let mut bytes = vec![0; 16 * size];
    rng.fill(&mut bytes);
    let mut module = wasm_smith::Module::new(config, &mut arbitrary::Unstructured::new(&bytes))?;
    module.ensure_termination(ITERATIONS_AND_CALLS)?;
    Ok(module.to_bytes())
}

fn csmith(rng: &mut fastrand::Rng) -> Result<Vec<u8>> {
    ensure!(tools::exists("csmith"), "csmith is missing (apt install csmith)");
    let headers = CSMITH_HEADERS.iter().find(|folder| Path::new(folder).join("csmith.h").exists());
    let headers = headers.context("csmith.h is missing (apt install libcsmith-dev)")?;
    // Csmith leaves a file in the folder that it runs in.
    let folder = crate::scratch::folder()?;
    let run = |command: &mut Command| {
        let finished =
            process::run(command.current_dir(&folder).env("TMPDIR", folder.path()), TOOL_TIMEOUT)?;
        ensure!(finished.code() == Some(0), "{:?}: {}", command.get_program(), finished.describe());
        Ok(())
    };
    run(Command::new("csmith").args(["-o", "program.c", "--seed", &rng.u32(..).to_string()]))?;
    let level = ["-O0", "-O1", "-O2", "-Os"][rng.usize(..4)];
    let mut clang = Command::new(tools::newest_clang()?);
    clang.args(["--target=wasm32-wasi", level, "-Wno-everything", "-s", "-I", headers]);
    run(clang.args(["program.c", "-o", "program.wasm"])).map_err(|error| {
        anyhow!("{error}\n(clang needs lld, wasi-libc and its own runtime for wasm32)")
    })?;
    Ok(std::fs::read(folder.path().join("program.wasm"))?)
}
