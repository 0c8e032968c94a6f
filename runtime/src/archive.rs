//! The runtime as an archive of machine code.

use crate::Flavor;
use crate::member::check_prefix;
use crate::parts::{Part, Source};
use ar_archive_writer::{ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember};
use esper_ir::{Code, CodegenOptions, Diagnostic, OptLevel, Os, Target, abi};
use std::collections::HashMap;

/// `libesper_rt.a`, for linking with `cc`. The freestanding flavour is for programs without the C
/// library, and the others for programs with it. On macOS every program has it.
pub fn archive(target: Target, flavor: Flavor, prefix: &str) -> Result<Vec<u8>, Diagnostic> {
    let has_libc = flavor != Flavor::Freestanding || target.os() == Os::MacOs;
    archive_of(Part::for_cc(has_libc), target, flavor, prefix)
}

/// An archive of these parts.
pub fn archive_of(
    parts: &[Part],
    target: Target,
    flavor: Flavor,
    prefix: &str,
) -> Result<Vec<u8>, Diagnostic> {
    let options = options(target, prefix)?;
    let sources = parts.iter().flat_map(|part| part.sources(flavor, target.os()));
    let objects = sources.map(|source| Ok((source, source.compile(&options)?)));
    pack(objects.collect::<Result<_, _>>()?, target)
}

/// [`archive_of`] with only the members that a link of `symbols` would take, which is quicker.
pub fn archive_reaching(
    symbols: &[String],
    parts: &[Part],
    target: Target,
    flavor: Flavor,
    prefix: &str,
) -> Result<Vec<u8>, Diagnostic> {
    let options = options(target, prefix)?;
    let sources: Vec<_> = parts.iter().flat_map(|part| part.sources(flavor, target.os())).collect();
    let mut definers = HashMap::new();
    for (index, source) in sources.iter().enumerate() {
        definers.extend(
            source.exports().into_iter().map(|name| (abi::with_prefix(name, prefix), index)),
        );
    }
    let mut objects = vec![None; sources.len()];
    let mut wanted = symbols.to_vec();
    while let Some(symbol) = wanted.pop() {
        if let Some(&index) = definers.get(&*symbol).filter(|&&index| objects[index].is_none()) {
            let object = sources[index].compile(&options)?;
            wanted.extend(imports_of(&object).into_iter().flatten());
            objects[index] = Some(object);
        }
    }
    let made = sources.into_iter().zip(objects);
    pack(made.filter_map(|(source, object)| Some((source, object?))).collect(), target)
}

/// The undefined symbols of `object` by their names in C, if it is a relocatable object.
pub fn imports_of(object: &[u8]) -> Option<Vec<String>> {
    use object::{BinaryFormat, Object, ObjectKind, ObjectSymbol};
    let file =
        object::File::parse(object).ok().filter(|file| file.kind() == ObjectKind::Relocatable)?;
    let undefined = file.symbols().filter(ObjectSymbol::is_undefined);
    let prefix = if file.format() == BinaryFormat::MachO { "_" } else { "" };
    let in_c = |name: &str| name.strip_prefix(prefix).unwrap_or(name).to_owned();
    undefined.map(|symbol| symbol.name().ok().map(in_c)).collect()
}

fn options(target: Target, prefix: &str) -> Result<CodegenOptions, Diagnostic> {
    check_prefix(prefix)?;
    if target.os() == Os::None {
        let message = format!("there is no runtime archive for {target}");
        return Err(Code::CodegenNoBackend.says(message));
    }
    let runtime_prefix = prefix.to_owned();
    Ok(CodegenOptions { opt: OptLevel::O2, runtime_prefix, ..CodegenOptions::new(target) })
}

fn pack(objects: Vec<(Source, Vec<u8>)>, target: Target) -> Result<Vec<u8>, Diagnostic> {
    let member = |(source, object): (Source, Vec<u8>)| {
        NewArchiveMember::new(object, &DEFAULT_OBJECT_READER, format!("rt_{}.o", source.name()))
    };
    let members: Vec<_> = objects.into_iter().map(member).collect();
    let mut out = std::io::Cursor::new(Vec::new());
    let kind = if target.os() == Os::MacOs { ArchiveKind::Darwin } else { ArchiveKind::Gnu };
    ar_archive_writer::write_archive_to_stream(&mut out, &members, kind, false, None)
        .map_err(|error| Code::CodegenInternal.says(format!("the runtime: {error}")))?;
    Ok(out.into_inner())
}
