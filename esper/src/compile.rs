//! From a unit to the bytes of an output file. All that depends on cargo features is here.

use crate::{Backend, FileMode, Options, write_file};
use esper_ir::{Code, Diagnostics, Os, Target, Unit};
use std::path::Path;

/// Generates code. The unit must be laid out for the target: see [`Unit::layout_for`].
///
/// ```
/// use esper::{Backend, Code, Options, Target};
///
/// let mut unit = esper::parse("func $nothing() {\nentry:\n  ret\n}", "nothing.esp")?;
/// let options = Options::new(Target::Wasm32);
/// let refusal = esper::compile(&unit, Backend::Wasm, &options).unwrap_err();
/// assert_eq!(refusal.codes(), [Code::CodegenLayout]);
///
/// unit.layout_for(Target::Wasm32);
/// assert!(esper::compile(&unit, Backend::Wasm, &options)?.starts_with(b"\0asm"));
/// # Ok::<(), esper::Diagnostics>(())
/// ```
pub fn compile(unit: &Unit, backend: Backend, options: &Options) -> Result<Vec<u8>, Diagnostics> {
    if !backend.is_available() {
        return Err(unit.report(backend.missing()));
    }
    if options.verify {
        esper_ir::verify(unit)?;
    }
    generate(unit, backend, options).map_err(|errors| unit.report(errors))
}

/// [`compile`], then [`write_file`]: a failure leaves `path` as it was.
///
/// ```
/// use esper::{Backend, Options};
///
/// let text = "func $main() -> i32 {\nentry:\n  %status = ldi i32 7\n  ret %status\n}";
/// let folder = tempfile::tempdir()?;
/// let program = folder.path().join("seven");
/// let unit = esper::parse(text, "seven.esp")?;
/// esper::compile_to_file(&unit, Backend::Exe, &Options::default(), &program)?;
/// assert_eq!(std::process::Command::new(program).status()?.code(), Some(7));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn compile_to_file(
    unit: &Unit,
    backend: Backend,
    options: &Options,
    path: impl AsRef<Path>,
) -> Result<(), Diagnostics> {
    let bytes = compile(unit, backend, &options.for_file(backend, path.as_ref()))?;
    let (mode, code) = match backend {
        Backend::Exe | Backend::Lib => (FileMode::Executable, Code::LinkIo),
        Backend::Ir => (FileMode::Data, Code::ArchiveIo),
        _ => (FileMode::Data, Code::CodegenIo),
    };
    write_file(path, &bytes, mode).map_err(|error| unit.report(code.says(error.to_string())))
}

fn generate(unit: &Unit, backend: Backend, options: &Options) -> Result<Vec<u8>, Diagnostics> {
    let codegen = options.codegen(unit)?;
    unit.check_layout(codegen.target)?;
    Ok(match backend {
        Backend::Ir => esper_archive::serialize(unit),
        #[cfg(feature = "c")]
        Backend::C => esper_emit::c(unit, &codegen)?.into_bytes(),
        #[cfg(feature = "llvm")]
        Backend::Llvm => {
            let module = esper_emit::llvm(unit, &codegen)?;
            let lines = module.split_inclusive('\n');
            match options.target {
                Some(_) => module,
                None => lines.filter(|line| !line.starts_with("target ")).collect(),
            }
            .into_bytes()
        }
        #[cfg(feature = "wasm")]
        Backend::Wasm => {
            let target = options.target.unwrap_or(Target::Wasm32);
            if target != Target::Wasm32 {
                let message = format!("WebAssembly is for wasm32, not for {target}");
                return Err(Code::CodegenUnsupported.says(message).into());
            }
            let mut whole = unit.clone();
            whole.set_sink(None);
            let (flavor, prefix) = (options.flavor(target), &options.runtime_prefix);
            esper_runtime::merge_wasm_flavor(&mut whole, flavor, prefix)?;
            esper_emit::wasm(&whole, &codegen)?
        }
        #[cfg(feature = "native")]
        Backend::Obj => esper_native::compile(unit, &codegen)?,
        #[cfg(feature = "link")]
        Backend::Exe | Backend::Lib => {
            let program = (backend == Backend::Exe)
                .then(|| crate::linker::as_program(unit, codegen.target, options));
            let object =
                esper_native::compile(program.transpose()?.as_deref().unwrap_or(unit), &codegen)?;
            let input = esper_link::Input { name: &unit.name, bytes: &object };
            crate::linker::link_files(Some(input), codegen.target, backend, options)?.bytes
        }
        _ => return Err(backend.missing().into()),
    })
}

/// Links `options.link` and the runtime as [`Backend::Exe`] or [`Backend::Lib`]. Returns the
/// file's bytes and, for each symbol of `options.link.why_live`, the chain that keeps it.
pub fn link(backend: Backend, options: &Options) -> Result<(Vec<u8>, Vec<String>), Diagnostics> {
    match (backend, options.target.unwrap_or(Target::HOST)) {
        #[cfg(feature = "link")]
        (Backend::Exe | Backend::Lib, target) => {
            let linked = crate::linker::link_files(None, target, backend, options)?;
            Ok((linked.bytes, linked.why_live))
        }
        _ if backend.is_linked() => Err(backend.missing().into()),
        _ => Err(Code::LinkUnsupported.says(format!("a linker cannot make '{backend}'")).into()),
    }
}

/// `libesper_rt.a` for the target, flavour and prefix of `options`, to link with `cc`.
///
/// It is for programs with the C library, unless `without_libc` is set or the flavour is
/// [`Freestanding`](crate::Flavor::Freestanding): then it also holds the entry point, and
/// `memmove` and its kin. On macOS every program has the C library, so `without_libc` is refused.
pub fn runtime_archive(options: &Options, without_libc: bool) -> Result<Vec<u8>, Diagnostics> {
    match (options.target.unwrap_or(Target::HOST), &options.runtime_prefix, without_libc) {
        #[cfg(feature = "native")]
        (target, prefix, false) => {
            Ok(esper_runtime::archive(target, options.flavor(target), prefix)?)
        }
        (target, _, true) if target.os() == Os::MacOs => {
            let message = format!("a program for {target} cannot do without libSystem");
            Err(Code::CodegenUnsupported.says(message).into())
        }
        #[cfg(feature = "native")]
        (target, prefix, true) => {
            let parts = esper_runtime::Part::for_cc(false);
            Ok(esper_runtime::archive_of(parts, target, options.flavor(target), prefix)?)
        }
        #[cfg(not(feature = "native"))]
        _ => Err(Backend::Obj.missing().into()),
    }
}
