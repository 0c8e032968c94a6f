//! From the files on the command line to one unit.

use crate::args::Passes;
use esper::ir::text;
use esper::opt::Trace;
use esper::render::Sources;
use esper::{Diagnostic, Diagnostics, OptLevel, Target, Unit};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

/// What to call the file, and its bytes.
pub fn contents(path: &Path) -> Result<(String, Vec<u8>), Diagnostic> {
    if path == Path::new("-") {
        return Ok(("<stdin>".to_owned(), text::read_file(Ok(std::io::stdin()), "<stdin>")?));
    }
    Ok((path.display().to_string(), text::read_path(path)?))
}

/// Names the file in an error that has no place.
pub fn in_file(name: &str, error: Diagnostic) -> Diagnostic {
    error.code.says(format!("{name}: {}", error.message))
}

/// Reads one unit and appends its files to `sources`. On error, `sources` holds that file alone.
pub fn read(path: &Path, sources: &mut Sources) -> Result<Unit, Diagnostics> {
    let (name, bytes) = contents(path)?;
    let is_text = !esper::archive::is_archive(&bytes) && !esper::import::is_wasm(&bytes);
    match esper::from_bytes(&bytes, &name) {
        Ok(unit) => {
            let mut text = is_text.then_some(bytes);
            for source in &unit.decls.sources {
                sources.add(&source.name, text.take_if(|_| source.is_ir_text));
            }
            Ok(unit)
        }
        Err(errors) => {
            sources.clear();
            if is_text {
                sources.add(&name, Some(bytes));
            }
            let name_file = |error: Diagnostic| match is_text && error.loc.is_known() {
                true => error,
                false => in_file(&name, error),
            };
            Err(Diagnostics(errors.0.into_iter().map(name_file).collect()))
        }
    }
}

/// Reads the files, merges them and runs the passes. The unit is left to the end of the process,
/// since freeing a large one takes a tenth of a command's time.
pub fn prepare(
    paths: &[PathBuf],
    target: Option<Target>,
    passes: &Passes,
    sources: &mut Sources,
) -> Result<ManuallyDrop<Unit>, Diagnostics> {
    let mut units = Vec::new();
    for path in paths {
        let mut unit = read(path, sources)?;
        target.inspect(|&target| unit.layout_for(target));
        units.push(unit);
    }
    let mut unit = esper::merge(units)?;
    if !passes.passes.is_empty() {
        esper::opt::run_passes(passes.passes.iter().copied(), &mut unit, &mut Trace::default());
    } else if passes.level == OptLevel::O2 {
        esper::opt::optimize(&mut unit);
    }
    Ok(ManuallyDrop::new(unit))
}

/// Whether `path` is named like an object, an archive of them, or a shared library.
pub fn is_for_linker(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let unversioned = name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
    let endings = [".o", ".a", ".obj", ".lib", ".dll", ".dylib"];
    endings.iter().any(|ending| name.ends_with(ending)) || unversioned.ends_with(".so")
}

/// The machine that the first object or shared library among `paths` is for.
pub fn target_of(paths: &[PathBuf]) -> Option<Target> {
    use std::io::Read;
    paths.iter().filter(|path| path.is_file()).find_map(|path| {
        let mut header = [0; 20];
        std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut header)).ok()?;
        match header {
            [0x7f, b'E', b'L', b'F', .., 62, 0] => Some(Target::X86_64Linux),
            [0x7f, b'E', b'L', b'F', .., 183, 0] => Some(Target::Arm64Linux),
            [0x64, 0x86, ..] | [b'M', b'Z', ..] => Some(Target::X86_64Windows),
            [0xcf, 0xfa, 0xed, 0xfe, 7, ..] => Some(Target::X86_64MacOs),
            [0xcf, 0xfa, 0xed, 0xfe, 12, ..] => Some(Target::Arm64MacOs),
            _ => None,
        }
    })
}
