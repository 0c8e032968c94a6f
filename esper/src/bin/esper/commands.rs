//! One function for each command. It returns the exit status.

use crate::args::{Check, Cli, Compile, Destination, Import, Link, Opt, Run, RuntimeArchive};
use crate::failure::Failure;
use crate::input;
use clap::CommandFactory;
use esper::ir::{Type, text};
use esper::render::Sources;
use esper::{Backend, Code, Exit, Features, FileMode, Limits, LinkOptions, Options};
use esper::{Process, Runner, Scalar, Target};
use esper::{fast_vm::FastVm, vm::Vm};
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::path::Path;

type Finished = Result<u8, Failure>;

pub fn check(args: &Check) -> Finished {
    let statuses = args.files.iter().map(|path| {
        let mut sources = Sources::default();
        let errors = input::read(path, &mut sources).err();
        errors.map_or(0, |errors| Failure::from(errors).report(&mut sources))
    });
    Ok(statuses.max().unwrap_or(0))
}

pub fn opt(args: &Opt, sources: &mut Sources) -> Finished {
    let unit = input::prepare(std::slice::from_ref(&args.file), None, &args.passes, sources)?;
    write(args.output.as_deref(), unit.to_string().as_bytes(), FileMode::Data)
}

pub fn run(args: &Run, sources: &mut Sources) -> Finished {
    let unit = input::prepare(&args.files, Some(Target::HOST), &args.passes, sources)?;
    let entry = args.entry.strip_prefix('$').unwrap_or(&args.entry);
    let mut stdout = Unbuffered { failure: None };
    let memory = args.memory_limit.saturating_mul(1 << 20);
    let limits = Limits { steps: args.step_limit, depth: args.depth_limit, memory };
    let mut runner = if args.unchecked {
        // SAFETY: reading verified the unit, and the user vouches for it, as when running it compiled.
        Runner::from(unsafe { FastVm::new(&unit, limits) }?)
    } else {
        Runner::from(Vm::new(&unit, limits))
    };
    runner.print_to(&mut stdout);
    let process = Process::attach(&mut runner, io::stdin(), io::stderr());

    let params = &runner.signature(entry)?.params[..];
    let is_main = entry == "main";
    let exit = if is_main && (params == [Type::I32, Type::Ptr] || args.args.is_empty()) {
        let program = args.files[0].as_os_str();
        let argv = std::iter::once(program).chain(args.args.iter().map(AsRef::as_ref));
        runner.main(entry, &argv.map(|arg| arg.as_encoded_bytes()).collect::<Vec<_>>())
    } else {
        runner.call(entry, &literals(args, entry, params)?)
    };
    let trap_cause = runner.trap_cause();
    drop(runner);
    if let Some(error) = stdout.failure {
        return Err(on_stdout(error));
    }
    if let Some(status) = process.take_status() {
        return Ok(status as u8);
    }
    let exit = exit?;
    match &exit {
        Exit::Returned(results) if !is_main => {
            let texts: Vec<_> = results.iter().map(Scalar::to_string).collect();
            let line = if texts.is_empty() { String::new() } else { texts.join(", ") + "\n" };
            return write(None, line.as_bytes(), FileMode::Data);
        }
        Exit::Threw { code, .. } => {
            io::stderr().write_all(esper::runtime::uncaught_report(*code).as_bytes())?;
        }
        _ => trap_cause.iter().try_for_each(|cause| writeln!(io::stderr(), "[esper] {cause}"))?,
    }
    Ok(exit.status() as u8)
}

fn literals(args: &Run, entry: &str, params: &[Type]) -> Result<Vec<Scalar>, Failure> {
    let (needed, given) = (params.len(), args.args.len());
    if needed != given {
        let message = format!("'${entry}' needs {needed} --arg, not {given}");
        return Err(Code::ExecBadArguments.says(message).into());
    }
    let literals = params.iter().zip(&args.args).map(|(&ty, arg)| {
        let bits = text::parse_literal(ty, &arg.to_string_lossy());
        let bits = bits.map_err(|error| Code::ExecBadArguments.says(error.message))?;
        Ok(Scalar::from_bits(ty, bits))
    });
    literals.collect()
}

/// Standard output as a compiled program has it. It remembers why a write failed.
struct Unbuffered {
    failure: Option<io::Error>,
}

impl Write for Unbuffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        print(bytes).map(|()| bytes.len()).map_err(|error| self.failure.insert(error).kind().into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn compile(args: &Compile, sources: &mut Sources) -> Finished {
    let (backend, target) = destination(args)?;
    let (inputs, units): (Vec<_>, Vec<_>) =
        args.files.iter().cloned().partition(|path| input::is_for_linker(path));
    let options = Options {
        features: args.features.iter().fold(Features::BASELINE, |all, &more| all | more),
        opt: args.passes.level,
        debug_info: args.debug_info,
        verify: false,
        link: args.libraries.with_inputs(inputs),
        ..args.runtime.options(Some(target))
    };
    if !backend.is_linked() && options.link != LinkOptions::default() {
        return Err(usage(format!(
            "--emit={backend} links nothing, so it takes no objects or libraries"
        )));
    }
    if !backend.is_text() && args.output.is_none() {
        return Err(usage(format!("--emit={backend} is not text: name a file with -o")));
    }
    refuse_overwriting(args.output.as_deref(), &args.files, &options.link)?;
    let unit = input::prepare(&units, Some(target), &args.passes, sources)?;
    let mode = if backend.is_linked() { FileMode::Executable } else { FileMode::Data };
    let options = args.output.iter().fold(options, |options, path| options.for_file(backend, path));
    write(args.output.as_deref(), &esper::compile(&unit, backend, &options)?, mode)
}

fn destination(args: &Compile) -> Result<(Backend, Target), Failure> {
    Ok(match (args.emit, args.target) {
        (Some(emit), Some(Destination::Language(language))) if emit != language => {
            return Err(usage(format!("--target {language} contradicts --emit={emit}")));
        }
        (_, Some(Destination::Language(language))) => (language, Target::HOST),
        (Some(Backend::Wasm), None) | (None, Some(Destination::Machine(Target::Wasm32))) => {
            (Backend::Wasm, Target::Wasm32)
        }
        (emit, Some(Destination::Machine(target))) => (emit.unwrap_or_default(), target),
        (emit, None) => (emit.unwrap_or_default(), Target::HOST),
    })
}

pub fn runtime(args: &RuntimeArchive) -> Finished {
    let archive = esper::runtime_archive(&args.runtime.options(args.machine.target), args.no_libc)?;
    write(Some(&args.output), &archive, FileMode::Data)
}

pub fn link(args: &Link) -> Finished {
    let target = args.machine.target.or_else(|| input::target_of(&args.files));
    let link = args.libraries.with_inputs(args.files.clone());
    refuse_overwriting(Some(&args.output), &args.files, &link)?;
    let link = LinkOptions { why_live: args.why_live.clone(), ..link };
    let options = Options { link, ..args.runtime.options(target) };
    let backend = if args.shared { Backend::Lib } else { Backend::Exe };
    let (bytes, chains) = esper::link(backend, &options.for_file(backend, &args.output))?;
    write(Some(&args.output), &bytes, FileMode::Executable)?;
    let chains: String = chains.iter().flat_map(|chain| [chain.trim_end(), "\n"]).collect();
    write(None, chains.as_bytes(), FileMode::Data)
}

pub fn import(args: &Import) -> Finished {
    let files = std::slice::from_ref(&args.file);
    refuse_overwriting(args.output.as_deref(), files, &LinkOptions::default())?;
    let (name, bytes) = input::contents(&args.file)?;
    let unit =
        esper::import::import(&bytes, &name).map_err(|error| input::in_file(&name, error))?;
    write(args.output.as_deref(), ManuallyDrop::new(unit).to_string().as_bytes(), FileMode::Data)
}

pub fn completions(shell: clap_complete::Shell) -> Finished {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "esper", &mut script);
    write(None, &script, FileMode::Data)
}

fn refuse_overwriting(
    output: Option<&Path>,
    files: &[std::path::PathBuf],
    link: &LinkOptions,
) -> Result<(), Failure> {
    let output = output.filter(|path| path.is_file()).and_then(|path| path.canonicalize().ok());
    let names =
        link.libraries.iter().flat_map(|name| [format!("lib{name}.a"), format!("lib{name}.so")]);
    let libraries =
        names.flat_map(|name| link.search_paths.iter().map(move |folder| folder.join(&name)));
    match files
        .iter()
        .cloned()
        .chain(libraries)
        .find(|input| output.is_some() && input.canonicalize().ok() == output)
    {
        Some(input) => {
            Err(usage(format!("the output would replace the input '{}'", input.display())))
        }
        None => Ok(()),
    }
}

fn usage(message: String) -> Failure {
    Failure::CouldNotRun(message)
}

fn write(path: Option<&Path>, bytes: &[u8], mode: FileMode) -> Finished {
    match path.filter(|&path| path != Path::new("-") && path != Path::new("/dev/stdout")) {
        Some(path) => esper::write_file(path, bytes, mode)?,
        None => print(bytes).map_err(on_stdout)?,
    }
    Ok(0)
}

fn print(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}

fn on_stdout(error: io::Error) -> Failure {
    io::Error::new(error.kind(), format!("cannot write to standard output: {error}")).into()
}
