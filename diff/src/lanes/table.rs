//! Every lane. A finding is named after the first lane here that shows it, so simple ones go first.

use super::Passes::{self, Checked, Standard};
use super::WasmBackend::{self, Cranelift, Pulley, Winch};
use super::diagnostics::PlantedErrors;
use super::fast_vm::Fast;
use super::interpreted::Interpreted;
use super::stretched::{BIT_TEST_REACH, CONDITIONAL_REACH, Stretched};
use super::tools::{self, Words, words};
use super::{Engine, Lane, Missing};
use crate::compiled::{Batched, Compiler, Link, Runner, Toolchain, WholeProgram};
use crate::config::{Config, LaneConfig, Language};
use crate::linking::Linking;
use crate::variants::Family;
use anyhow::{Result, bail};
use esper::ir::OptLevel::{O0, O2};
use esper::ir::Target::{self, Arm64Linux as ARM64, X86_64Linux as X64, X86_64Windows as WINDOWS};
use esper::ir::Target::{Arm64MacOs as ARM64_MAC, X86_64MacOs as X64_MAC};
use esper::ir::{OptLevel, Os, unknown_name};
use esper::runtime::Flavor;

const HOST: Target = Target::HOST;
const PLAIN: Passes = Passes::None;

/// An engine and the programs that it runs.
type Built = Result<(Box<dyn Engine>, Vec<String>), Missing>;

struct Row(&'static str, &'static str, u64, Passes, &'static str, fn() -> Built);

/// Name, back end, one batch in how many, passes, description, engine.
#[rustfmt::skip]
const BUILT_IN: &[Row] = &[
    Row("vm-opt", "vm", 1, Checked, "verify and run after every pass, in standard and random orders", || own(Interpreted::AsItIs)),
    Row("text", "text", 16, PLAIN, "print, parse and run", || own(Interpreted::Text)),
    Row("archive", "archive", 16, PLAIN, "serialize, deserialize and run", || own(Interpreted::Archive)),
    Row("c-builder", "c-builder", 16, PLAIN, "rebuild through the C API and run", || own(Interpreted::CBuilder)),
    Row("merge", "merge", 16, PLAIN, "split into several units, merge and run", || own(Interpreted::Merge)),
    Row("diagnostics", "diagnostics", 16, PLAIN, "put known errors into the unit, and check their codes", || own(PlantedErrors)),

    Row("fast-vm", "fast-vm", 2, PLAIN, "the unchecked VM", || own(Fast::Unlimited)),
    Row("fast-vm-opt", "fast-vm", 4, Standard, "the unchecked VM after -O2", || own(Fast::Unlimited)),
    Row("fast-vm-limits", "fast-vm", 16, PLAIN, "the unchecked VM, which must meet tight limits where the checked one does", || own(Fast::Limited)),

    Row("x64", "x64", 1, PLAIN, "esper's x86-64 code at -O0", || batched(native(X64, O0)?)),
    Row("x64-opt", "x64", 1, Standard, "esper's x86-64 code at -O2", || batched(native(X64, O2)?)),
    Row("x64-features", "x64", 4, Standard, "the same with CPU features and -g", || with_everything(X64)),
    Row("x64-guarded", "x64", 4, Standard, "the same with CPU features, and each allocation at the very end of a mapping", || guarded(X64)),
    Row("x64-equal", "x64", 32, Standard, "x64-opt on a unit that is rewritten into an equal one", || batched(native(X64, O2)?)),
    Row("x64-unreached", "x64", 32, Standard, "x64-opt on a unit whose unreached code is changed", || batched(native(X64, O2)?)),
    Row("arm64", "arm64", 8, PLAIN, "esper's arm64 code at -O0", || batched(native(ARM64, O0)?)),
    Row("arm64-opt", "arm64", 8, Standard, "esper's arm64 code at -O2", || batched(native(ARM64, O2)?)),
    Row("arm64-debug", "arm64", 32, Standard, "the same with -g", || batched(Toolchain { debug_info: true, ..native(ARM64, O2)? })),
    Row("arm64-guarded", "arm64", 64, Standard, "the same with each allocation at the very end of a mapping", || guarded(ARM64)),
    Row("arm64-long", "arm64", 64, Standard, "the same with 32 KiB of padding, which a bit test barely crosses", || stretched(BIT_TEST_REACH)),
    Row("arm64-far", "arm64", 256, Standard, "the same with 1 MiB, which other branches barely cross", || stretched(CONDITIONAL_REACH)),

    Row("wasm", "wasm", 32, PLAIN, "WebAssembly on Cranelift", || wasm(Cranelift)),
    Row("wasm-opt", "wasm", 64, Standard, "esper's -O2, then WebAssembly on Cranelift", || wasm(Cranelift)),
    Row("wasm-winch", "wasm", 16, PLAIN, "WebAssembly on Winch", || wasm(Winch)),
    Row("wasm-pulley", "wasm", 128, PLAIN, "WebAssembly on Pulley", || wasm(Pulley)),

    Row("c", "c", 64, PLAIN, "C at -O0", || batched(outside(HOST, c(HOST, &["-O0"])?)?)),
    Row("c-opt", "c", 256, PLAIN, "C at -O2", || batched(outside(HOST, c(HOST, &["-O2"])?)?)),
    Row("c-after-opt", "c", 128, Standard, "esper's -O2, then C at -O0", || batched(outside(HOST, c(HOST, &["-O0"])?)?)),
    Row("c-debug", "c", 256, PLAIN, "C with -g", || batched(Toolchain { debug_info: true, ..outside(HOST, c(HOST, &["-O0", "-g"])?)? })),
    Row("c-sanitize", "c", 512, PLAIN, "C under the address and undefined-behaviour sanitizers", sanitized),
    Row("llvm", "llvm", 32, PLAIN, "LLVM at -O0", || batched(outside(HOST, llvm(HOST, "-O0")?)?)),
    Row("llvm-opt", "llvm", 256, PLAIN, "LLVM at -O2", || batched(outside(HOST, llvm(HOST, "-O2")?)?)),
    Row("llvm-after-opt", "llvm", 64, Standard, "esper's -O2, then LLVM at -O0 with CPU features and -g", || batched(Toolchain { draws_features: true, debug_info: true, ..outside(HOST, llvm(HOST, "-O0")?)? })),

    Row("rt-libc", "runtime", 32, PLAIN, "the runtime flavour libc", || flavored(Flavor::Libc)),
    Row("rt-freestanding", "runtime", 32, PLAIN, "the runtime flavour freestanding", || flavored(Flavor::Freestanding)),
    Row("rt-none", "runtime", 32, PLAIN, "the runtime flavour none, with a symbol prefix", || batched(Toolchain { flavor: Flavor::None, prefix: "lane_", ..native(HOST, O0)? })),
    Row("system-link", "link", 32, PLAIN, "esper's objects through the system's linker", || batched(Toolchain { link: Link::System(tools::linker(HOST)?), ..native(HOST, O0)? })),
    Row("shared", "link", 32, PLAIN, "esper's shared libraries, loaded by the system", || shared(HOST)),
    Row("arm64-shared", "link", 128, PLAIN, "the same on arm64", || shared(ARM64)),
    Row("linking", "link", 512, PLAIN, "made-up C programs with archives and shared libraries, and links that must fail", || linking(HOST)),
    Row("arm64-linking", "link", 1024, PLAIN, "the same on arm64", || linking(ARM64)),
    Row("windows-linking", "link", 1024, PLAIN, "the same for Windows", || linking(Target::X86_64Windows)),
    Row("arm64-macos-linking", "link", 1024, PLAIN, "the same for arm64 macOS", || linking(Target::Arm64MacOs)),
    Row("x64-macos-linking", "link", 1024, PLAIN, "the same for x86-64 macOS", || linking(Target::X86_64MacOs)),

    Row("mixed-c", "mixed", 256, PLAIN, "functions split between esper and gcc -O1", || mixed(X64, c(X64, &["-O1"])?)),
    Row("mixed-llvm", "mixed", 256, Standard, "functions split between esper and LLVM -O1", || mixed(X64, llvm(X64, "-O1")?)),
    Row("arm64-mixed-c", "arm64-mixed", 256, PLAIN, "esper and gcc -O2 on arm64", || mixed(ARM64, c(ARM64, &["-O2"])?)),
    Row("arm64-mixed-llvm", "arm64-mixed", 256, Standard, "esper and LLVM -O1 on arm64", || mixed(ARM64, llvm(ARM64, "-O1")?)),

    Row("exe", "exe", 128, Standard, "a real $main alone: standard output, standard error, exit status", || whole(Toolchain { debug_info: true, ..native(HOST, O2)? })),
    Row("exe-c", "exe", 1024, PLAIN, "the same through C", || whole(outside(HOST, c(HOST, &["-O0"])?)?)),
    Row("exe-llvm", "exe", 1024, PLAIN, "the same through LLVM", || whole(outside(HOST, llvm(HOST, "-O0")?)?)),
    Row("arm64-exe", "exe", 1024, PLAIN, "the same on arm64", || whole(native(ARM64, O0)?)),

    Row("windows", "windows", 64, PLAIN, "esper's executables for Windows at -O0, under Wine", || batched(native(WINDOWS, O0)?)),
    Row("windows-opt", "windows", 64, Standard, "the same at -O2 with -g", || with_everything(WINDOWS)),
    Row("windows-mixed", "windows", 512, PLAIN, "functions split between esper and MinGW's gcc -O1", || mixed(WINDOWS, c(WINDOWS, &["-O1"])?)),
    Row("windows-llvm", "windows", 512, Standard, "between esper and LLVM -O1, linked by MinGW", || system_linked(WINDOWS)),
    Row("windows-dll", "windows", 512, PLAIN, "esper's DLLs, with some of LLVM's code, in a MinGW program", || mixed_library(WINDOWS)),
    Row("windows-exe", "windows", 8192, PLAIN, "a real $main alone", || whole(native(WINDOWS, O0)?)),

    Row("arm64-macos", "arm64-macos", 64, PLAIN, "esper's executables for arm64 macOS at -O0, under our loader", || batched(native(ARM64_MAC, O0)?)),
    Row("arm64-macos-opt", "arm64-macos", 64, Standard, "the same at -O2 with -g", || with_everything(ARM64_MAC)),
    Row("arm64-macos-mixed", "arm64-macos", 512, PLAIN, "functions split between esper and clang -O1", || mixed(ARM64_MAC, c(ARM64_MAC, &["-O1"])?)),
    Row("arm64-macos-lld", "arm64-macos", 512, Standard, "between esper and LLVM -O1, linked by ld64.lld", || system_linked(ARM64_MAC)),
    Row("arm64-macos-dylib", "arm64-macos", 512, PLAIN, "esper's dylibs, with some of LLVM's code", || mixed_library(ARM64_MAC)),
    Row("arm64-macos-exe", "arm64-macos", 2048, PLAIN, "a real $main alone", || whole(native(ARM64_MAC, O0)?)),

    Row("x64-macos", "x64-macos", 64, PLAIN, "esper's executables for x86-64 macOS at -O0, under our loader", || batched(native(X64_MAC, O0)?)),
    Row("x64-macos-opt", "x64-macos", 64, Standard, "the same at -O2 with -g", || with_everything(X64_MAC)),
    Row("x64-macos-mixed", "x64-macos", 512, PLAIN, "functions split between esper and clang -O1", || mixed(X64_MAC, c(X64_MAC, &["-O1"])?)),
    Row("x64-macos-lld", "x64-macos", 512, Standard, "between esper and LLVM -O1, linked by ld64.lld", || system_linked(X64_MAC)),
    Row("x64-macos-dylib", "x64-macos", 512, PLAIN, "esper's dylibs, with some of LLVM's code", || mixed_library(X64_MAC)),
    Row("x64-macos-exe", "x64-macos", 2048, PLAIN, "a real $main alone", || whole(native(X64_MAC, O0)?)),
];

/// The built-in lanes that run variants.
const VARIED: [(&str, Family); 2] =
    [("x64-equal", Family::Equal), ("x64-unreached", Family::Unreached)];

fn own(engine: impl Engine + 'static) -> Built {
    Ok((Box::new(engine), Vec::new()))
}

#[cfg(feature = "wasmtime")]
fn wasm(backend: WasmBackend) -> Built {
    own(super::wasm::Wasm::new(backend))
}

#[cfg(not(feature = "wasmtime"))]
fn wasm(_backend: WasmBackend) -> Built {
    let remedy = "build esper-diff with its default features".into();
    Err(Missing { what: "wasmtime".into(), remedy })
}

fn batched(toolchain: Toolchain) -> Built {
    let tools = toolchain.tools();
    Ok((Box::new(Batched::new(toolchain)), tools))
}

fn whole(toolchain: Toolchain) -> Built {
    let tools = toolchain.tools();
    Ok((Box::new(WholeProgram(toolchain)), tools))
}

fn native(target: Target, opt: OptLevel) -> Result<Toolchain, Missing> {
    Ok(Toolchain::new(target, Compiler::Native(opt), Link::Own, tools::runner(target)?))
}

fn outside(target: Target, compiler: Compiler) -> Result<Toolchain, Missing> {
    Ok(Toolchain::new(
        target,
        compiler,
        Link::System(tools::linker(target)?),
        tools::runner(target)?,
    ))
}

fn c(target: Target, flags: &[&str]) -> Result<Compiler, Missing> {
    Ok(Compiler::Outside(Language::C, words(&tools::cc(target)?, flags)))
}

fn llvm(target: Target, level: &str) -> Result<Compiler, Missing> {
    Ok(Compiler::Outside(Language::Llvm, words(&tools::clang(target)?, &[level])))
}

fn sanitized() -> Built {
    let flags = ["-fsanitize=undefined,address", "-fno-sanitize-recover=all"];
    let link = Link::System(words(&tools::linker(HOST)?, &flags));
    batched(Toolchain { link, flavor: Flavor::Libc, ..outside(HOST, c(HOST, &flags)?)? })
}

fn flavored(flavor: Flavor) -> Built {
    batched(Toolchain { flavor, ..native(HOST, O0)? })
}

fn guarded(target: Target) -> Built {
    batched(Toolchain { flavor: Flavor::None, draws_features: true, ..native(target, O2)? })
}

fn stretched(reach: u64) -> Built {
    let (engine, tools) = batched(native(ARM64, O2)?)?;
    Ok((Box::new(Stretched { engine, reach }), tools))
}

fn shared(target: Target) -> Built {
    batched(Toolchain { link: Link::SharedLibrary(tools::linker(target)?), ..native(target, O0)? })
}

fn linking(target: Target) -> Built {
    let (toolchain, cc) = (native(target, O0)?, tools::cc(target)?);
    let tools = [toolchain.tools(), cc.clone()].concat();
    Ok((Box::new(Linking::new(toolchain, cc)), tools))
}

/// Our linker joins the two sides, so it meets the objects of other compilers too.
fn mixed(target: Target, partner: Compiler) -> Built {
    if target.os() == Os::Linux {
        // For its C library.
        tools::cc(target)?;
    }
    batched(Toolchain { partner: Some(partner), ..native(target, O2)? })
}

/// The other way round: the system's linker joins our code and LLVM's, which unwind through each other.
fn system_linked(target: Target) -> Built {
    let (partner, link) = (Some(llvm(target, "-O1")?), Link::System(tools::linker(target)?));
    batched(Toolchain { partner, link, ..native(target, O2)? })
}

/// Our linker makes a library of our code and LLVM's, and the system's links a program against it.
fn mixed_library(target: Target) -> Built {
    let (partner, link) = (Some(llvm(target, "-O0")?), Link::SharedLibrary(tools::linker(target)?));
    batched(Toolchain { partner, link, ..native(target, O0)? })
}

fn with_everything(target: Target) -> Built {
    batched(Toolchain { draws_features: true, debug_info: true, ..native(target, O2)? })
}

fn configured(config: &LaneConfig) -> Built {
    let installed = |command: &Words| match command.first() {
        Some(program) if !tools::exists(program) => Err(Missing {
            what: program.clone(),
            remedy: "install it, or correct the configuration".into(),
        }),
        _ => Ok(command.clone()),
    };
    let target = config.target().expect("checked on loading");
    let compiler = Compiler::Outside(config.emit, installed(&config.command)?);
    let link = config.link.as_ref().map_or_else(|| tools::linker(target), installed)?;
    let given = |command| installed(command).map(Runner::Prefix);
    let runner = config.runner.as_ref().map_or_else(|| tools::runner(target), given)?;
    let mut toolchain = Toolchain::new(target, compiler, Link::System(link), runner);
    toolchain.timeout = config.timeout().expect("checked on loading");
    batched(toolchain)
}

fn lane(
    name: &str,
    backend: &str,
    every: u64,
    passes: Passes,
    about: String,
    built: Built,
) -> Lane {
    let (engine, tools) = match built {
        Ok((engine, tools)) => (Ok(engine), tools),
        Err(missing) => (Err(missing), Vec::new()),
    };
    Lane {
        name: name.to_owned(),
        about,
        backend: backend.to_owned(),
        every,
        passes,
        variant: None,
        tools,
        engine,
    }
}

/// The reference, which is always on and is no [`Lane`].
pub const REFERENCE: &str = "vm";

/// In a list of names, it stands for every lane.
const ALL: &str = "all";

/// The lanes called `names`, or else all, in the table's order. A configured lane takes the place
/// of a built-in one with its name.
pub fn lanes(config: &Config, names: Option<&[String]>) -> Result<Vec<Lane>> {
    let built_in = BUILT_IN.iter().filter(|row| !config.lanes.contains_key(row.0));
    let known = built_in
        .clone()
        .map(|row| row.0)
        .chain(config.lanes.keys().map(String::as_str))
        .chain([REFERENCE, ALL]);
    if let Some(name) =
        names.into_iter().flatten().find(|name| !known.clone().any(|known| known == *name))
    {
        bail!(unknown_name("lane", name, known));
    }
    let is_wanted =
        |name: &str| names.is_none_or(|names| names.iter().any(|it| it == name || it == ALL));
    let built_in = built_in.filter(|row| is_wanted(row.0)).map(
        |&Row(name, backend, every, passes, about, build)| {
            let variant = VARIED.iter().find(|varied| varied.0 == name).map(|varied| varied.1);
            Lane { variant, ..lane(name, backend, every, passes, about.to_owned(), build()) }
        },
    );
    let configured =
        config.lanes.iter().filter(|(name, _)| is_wanted(name)).map(|(name, config)| {
            let every = config.every.map_or(64, u64::from);
            let plain =
                lane(name, name, every, PLAIN, config.command.join(" "), configured(config));
            Lane { variant: config.variant, ..plain }
        });
    Ok(built_in.chain(configured).collect())
}

/// What a fault can be planted in, besides a pass.
pub fn backends(config: &Config) -> Vec<&str> {
    BUILT_IN.iter().map(|row| row.1).chain(config.lanes.keys().map(String::as_str)).collect()
}
