//! The command line.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueHint};
use esper::opt::Pass;
use esper::{Backend, Features, Flavor, Limits, LinkOptions, OptLevel, Options, Target};
use std::{ffi::OsString, path::PathBuf, str::FromStr};

/// A compiler back end: checks, optimises, runs, compiles and links units of SSA IR
#[derive(Parser)]
#[command(
    name = "esper",
    version,
    after_help = "\
A FILE is text, a binary archive, a WebAssembly module, or - for standard input.
Exit status: 0 clean, 1 a rejected input, 2 could not run.

Examples:
  esper check list.esp
  esper run list.esp
  esper compile -O2 list.esp -o list
  esper compile --emit=c list.esp"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Parse and verify units
    #[command(after_help = "Examples:\n  esper check *.esp\n  my-front-end | esper check -")]
    Check(Check),

    /// Print a unit after the given passes
    #[command(after_help = "\
Examples:
  esper opt list.esp
  esper opt -O2 list.esp
  esper opt --passes mem2reg,dce list.esp")]
    Opt(Opt),

    /// Run units in the checked VM
    #[command(after_help = "\
It exits as the compiled program would: with main's result, 132 for a trap, or an uncaught code.
The results of any other entry are printed.

Examples:
  esper run list.esp
  esper run list.esp --entry squares --arg 10
  esper run -O2 --step-limit 1000000 main.esp library.esp")]
    Run(Run),

    /// Generate an executable, an object, a library, C, LLVM IR, WebAssembly or an archive
    #[command(after_help = "\
Examples:
  esper compile -O2 list.esp -o list
  esper compile -g main.esp library.esp panic.o -l m -o program
  esper compile --target arm64-linux --emit=obj list.esp -o list.o
  esper compile --emit=wasm list.esp -o list.wasm
  esper compile --emit=llvm list.esp")]
    Compile(Compile),

    /// Write the runtime archive, for linking with cc
    #[command(after_help = "\
Examples:
  esper runtime -o libesper_rt.a
  esper compile --emit=c list.esp -o list.c && cc list.c libesper_rt.a -o list")]
    Runtime(RuntimeArchive),

    /// Link objects with the runtime and an entry point that calls main
    #[command(after_help = "\
Examples:
  esper link main.o libmylang_rt.a -o program
  esper link --shared plugin.o -o libplugin.so
  esper link main.o --why-live esp_halloc -o program")]
    Link(Link),

    /// Print a WebAssembly module as a unit
    #[command(after_help = "\
It takes WebAssembly 1.0 with sign extension, saturating conversions, multiple results and bulk
memory. A WASI command becomes $main, and each exported function runs in a fresh instance.

Examples:
  esper import hello.wasm -o hello.esp
  esper import hello.wasm | esper compile -O2 - -o hello")]
    Import(Import),

    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(esper completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Check {
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Opt {
    pub file: PathBuf,
    #[command(flatten)]
    pub passes: Passes,
    /// Write here instead of to standard output
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct Run {
    /// Units to merge
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub passes: Passes,
    /// The function to call
    #[arg(long, value_name = "NAME", default_value = "main")]
    pub entry: String,
    /// The entry's next argument, as a literal; for main(i32, ptr), the next string of argv
    #[arg(long = "arg", value_name = "V", allow_hyphen_values = true)]
    pub args: Vec<OsString>,
    /// Stop after this many instructions; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub step_limit: u64,
    /// Stop when more calls than this are in progress
    #[arg(long, value_name = "N", default_value_t = Limits::default().depth)]
    pub depth_limit: u32,
    /// The most memory for globals, stack and heap, in MiB
    #[arg(long, value_name = "MIB", default_value_t = Limits::default().memory >> 20)]
    pub memory_limit: u64,
    /// Use the fast VM, in which an undefined program may crash as a compiled one would
    #[arg(long)]
    pub unchecked: bool,
}

#[derive(Args)]
pub struct Compile {
    /// Units to merge; .o, .a and .so files go to the linker
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// What to produce [default: exe; wasm for wasm32]
    #[arg(long, value_name = "KIND", value_parser = one_of::<Backend>(Backend::ALL, Backend::name))]
    pub emit: Option<Backend>,
    /// The machine to generate code for; c and llvm stand for that --emit [default: the host]
    #[arg(long, value_name = "T", value_parser = destination())]
    pub target: Option<Destination>,
    #[command(flatten)]
    pub passes: Passes,
    /// Describe functions and lines to a debugger
    #[arg(short = 'g')]
    pub debug_info: bool,
    /// Processor features to use: popcnt, lzcnt, bmi1, bmi2, sse4.1
    #[arg(long, value_name = "F,G")]
    pub features: Vec<Features>,
    #[command(flatten)]
    pub runtime: Runtime,
    #[command(flatten)]
    pub libraries: Libraries,
    /// The output file; without it, text goes to standard output
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct RuntimeArchive {
    #[command(flatten)]
    pub machine: Machine,
    #[command(flatten)]
    pub runtime: Runtime,
    /// Add _start, memmove and its kin, for cc -nostdlib; the freestanding flavour implies it
    #[arg(long, conflicts_with = "libc")]
    pub no_libc: bool,
    /// The output file
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
}

#[derive(Args)]
pub struct Link {
    /// Objects, archives and shared libraries
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// Make a shared library
    #[arg(long)]
    pub shared: bool,
    /// Print the chain of references that keeps this symbol
    #[arg(long, value_name = "SYM")]
    pub why_live: Vec<String>,
    #[command(flatten)]
    pub machine: Machine,
    #[command(flatten)]
    pub runtime: Runtime,
    #[command(flatten)]
    pub libraries: Libraries,
    /// The output file
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
}

#[derive(Args)]
pub struct Import {
    #[arg(value_name = "FILE.wasm")]
    pub file: PathBuf,
    /// Write here instead of to standard output
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct Passes {
    /// Optimisation level
    #[arg(short = 'O', value_name = "LEVEL", default_value = "0", value_parser = level(), overrides_with = "level")]
    pub level: OptLevel,
    /// Run these passes, in this order, instead of the level's
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = pass())]
    pub passes: Vec<&'static Pass>,
}

#[derive(Args)]
pub struct Machine {
    /// The machine that the output is for [default: the host; for link, that of the first object]
    #[arg(long, value_name = "T", value_parser = one_of::<Target>(Target::ALL, Target::name))]
    pub target: Option<Target>,
}

#[derive(Args)]
pub struct Runtime {
    /// The runtime's flavour [default: traced; wasm for wasm32]
    #[arg(long, value_name = "FLAVOR", value_parser = one_of::<Flavor>(Flavor::ALL, Flavor::name))]
    runtime: Option<Flavor>,
    /// The same as --runtime=libc
    #[arg(long, conflicts_with = "runtime")]
    libc: bool,
    /// Replaces esp_ in the names of the runtime's symbols
    #[arg(long, value_name = "P", default_value = esper::ir::abi::PREFIX, value_parser = prefix)]
    runtime_prefix: String,
}

#[derive(Args)]
pub struct Libraries {
    /// Link with libNAME.so or libNAME.a
    #[arg(short = 'l', value_name = "NAME")]
    libraries: Vec<String>,
    /// Look for libraries here first
    #[arg(short = 'L', value_name = "DIR", value_hint = ValueHint::DirPath)]
    search_paths: Vec<PathBuf>,
    /// Have the loader look for shared libraries here
    #[arg(long = "rpath", value_name = "DIR", value_hint = ValueHint::DirPath)]
    run_paths: Vec<String>,
    /// The name under which programs will ask for this shared library
    #[arg(long, value_name = "NAME")]
    soname: Option<String>,
}

/// What `--target` names.
#[derive(Clone, Copy)]
pub enum Destination {
    Machine(Target),
    Language(Backend),
}

impl Runtime {
    pub fn options(&self, target: Option<Target>) -> Options {
        Options {
            target,
            runtime: self.libc.then_some(Flavor::Libc).or(self.runtime),
            runtime_prefix: self.runtime_prefix.clone(),
            ..Options::default()
        }
    }
}

impl Libraries {
    pub fn with_inputs(&self, inputs: Vec<PathBuf>) -> LinkOptions {
        LinkOptions {
            inputs,
            libraries: self.libraries.clone(),
            search_paths: self.search_paths.clone(),
            run_paths: self.run_paths.clone(),
            soname: self.soname.clone(),
            why_live: Vec::new(),
        }
    }
}

/// Listing the names gives help, completion and a suggestion for a misspelt one.
fn one_of<T>(all: &[T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = String> + Copy + Send + Sync + 'static,
{
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(|name| name.parse())
}

fn destination() -> impl TypedValueParser<Value = Destination> {
    let machines = Target::ALL.iter().map(|target| target.name());
    let names = machines.chain([Backend::C, Backend::Llvm].map(Backend::name));
    PossibleValuesParser::new(names).try_map(|name| {
        name.parse().map(Destination::Machine).or_else(|_| name.parse().map(Destination::Language))
    })
}

fn level() -> impl TypedValueParser<Value = OptLevel> {
    PossibleValuesParser::new(["0", "2"])
        .map(|level| if level == "2" { OptLevel::O2 } else { OptLevel::O0 })
}

fn pass() -> impl TypedValueParser<Value = &'static Pass> {
    let names = esper::opt::PASSES.iter().map(|pass| pass.name);
    PossibleValuesParser::new(names).try_map(|name| esper::opt::find(&name))
}

fn prefix(text: &str) -> Result<String, String> {
    esper::runtime::check_prefix(text).map(|()| text.to_owned()).map_err(|error| error.message)
}
