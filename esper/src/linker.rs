//! The linker, with the runtime and the start-up code that a program needs.

use crate::{Backend, Options};
use esper_ir::{Code, Diagnostic, Diagnostics, Linkage, Os, Target, Type, Unit, abi};
use esper_link::{DeclaredLibrary, FileBytes, Input, Kind, Linked, Replacement};
use esper_runtime::{DYNAMIC_ENTRY, Flavor, Part, is_system_name, system_libraries};
use std::borrow::Cow;
use std::sync::OnceLock;

/// What `cc` would add. The linker reads them only if a symbol is missing without them.
fn default_libraries(target: Target) -> &'static [&'static str] {
    match target.os() {
        Os::Linux => &["c", "m", "gcc_s"],
        Os::Windows => &["mingwex", "gcc", "gcc_eh", "msvcrt", "kernel32", "mingw32"],
        Os::MacOs | Os::None => &[],
    }
}

/// Links objects with the runtime, and an executable with an entry point that calls `main`.
///
/// On Linux, an executable is static unless it reaches a shared library, as one that throws reaches the
/// system's unwinder. The runtime is built on first use, so keep one linker for many links.
///
/// ```
/// use esper::link::{Input, Kind};
/// use esper::{Backend, Flavor, Linker, Options, Target};
///
/// let text = "func $main() -> i32 {\nentry:\n  %status = ldi i32 0\n  ret %status\n}";
/// let object = esper::compile(&esper::parse(text, "zero.esp")?, Backend::Obj, &Options::default())?;
///
/// let linker = Linker::new(Target::HOST, Flavor::Traced, "esp_");
/// let options = esper::link::Options::new(Target::HOST, Kind::Executable);
/// let linked = linker.link(&[Input { name: "zero.o", bytes: &object }], &options)?;
/// assert!(!linked.is_dynamic);
/// # Ok::<(), esper::Diagnostics>(())
/// ```
#[derive(Debug)]
pub struct Linker {
    target: Target,
    flavor: Flavor,
    prefix: String,
    /// If it is for one link alone, all that this asks of the runtime.
    needs: Option<Vec<String>>,
    core: LazyArchive,
    with_libc: LazyArchive,
    without_libc: LazyArchive,
}

#[derive(Debug)]
struct LazyArchive {
    parts: &'static [Part],
    bytes: OnceLock<Result<Vec<u8>, Diagnostic>>,
}

impl Linker {
    /// `prefix` replaces `esp_` in the names of the runtime's symbols.
    pub fn new(target: Target, flavor: Flavor, prefix: &str) -> Linker {
        let lazy = |parts| LazyArchive { parts, bytes: OnceLock::new() };
        Linker {
            target,
            flavor,
            prefix: prefix.to_owned(),
            needs: None,
            core: lazy(&[Part::Core, Part::StaticStart, Part::DynamicStart]),
            with_libc: lazy(&[Part::WithLibc]),
            without_libc: lazy(&[Part::WithoutLibc]),
        }
    }

    pub fn link(
        &self,
        inputs: &[Input],
        options: &esper_link::Options,
    ) -> Result<Linked, Diagnostics> {
        if options.target != self.target {
            let message = format!("this linker is for {}, not {}", self.target, options.target);
            return Err(Code::LinkWrongTarget.says(message).into());
        }
        let mut options = options.clone();
        options.declared.extend(system_libraries(self.target).iter().map(|library| {
            let symbols = library.symbols().map(str::to_owned).collect();
            DeclaredLibrary { soname: library.name.to_owned(), symbols }
        }));
        options.defaults.extend(default_libraries(self.target).iter().map(|&name| name.to_owned()));
        options.dynamic_entry.get_or_insert_with(|| DYNAMIC_ENTRY.to_owned());

        let with_libc = || self.input(&self.with_libc);
        let (support, replacement) = match (self.target.os(), options.kind) {
            (Os::Windows, _) => (self.input(&self.without_libc)?, None),
            // Only the link tells whether the program has the C library. If it has, the runtime's
            // stand-ins must not displace that library's functions.
            (Os::Linux, Kind::Executable) => {
                let archive = self.input(&self.without_libc)?;
                (archive, Some(Replacement { archive, make: &with_libc }))
            }
            _ => (with_libc()?, None),
        };
        let inputs = [inputs, &[self.input(&self.core)?, support]].concat();
        esper_link::link_replacing(&inputs, &options, replacement)
    }

    fn input<'a>(&self, archive: &'a LazyArchive) -> Result<Input<'a>, Diagnostic> {
        let (parts, target, flavor) = (archive.parts, self.target, self.flavor);
        let build = || match &self.needs {
            Some(needs) => {
                esper_runtime::archive_reaching(needs, parts, target, flavor, &self.prefix)
            }
            None => esper_runtime::archive_of(parts, target, flavor, &self.prefix),
        };
        let bytes = archive.bytes.get_or_init(build).as_ref().map_err(Clone::clone)?;
        Ok(Input { name: "libesper_rt.a", bytes })
    }
}

/// `unit` as the program of an executable: its `$main` is checked, and if nothing else is linked in,
/// a name of its own such as `$_start` or `$malloc` is kept from the system's code.
pub(crate) fn as_program<'a>(
    unit: &'a Unit,
    target: Target,
    options: &Options,
) -> Result<Cow<'a, Unit>, Diagnostic> {
    let Some(main) = unit.decls.find("main") else { return Ok(Cow::Borrowed(unit)) };
    let signature = unit.decls.sig_ref(main.into()).map(|signature| &unit.decls[signature]);
    if !signature.is_some_and(|signature| {
        matches!(signature.params[..], [] | [Type::I32, Type::Ptr])
            && signature.results[..] == [Type::I32]
    }) {
        let message = "a program starts at '$main() -> i32' or '$main(i32, ptr) -> i32'";
        return Err(Code::CodegenUnsupported.at(unit.decls[main].loc, message));
    }
    let mut program = Cow::Borrowed(unit);
    if options.link.inputs.is_empty() && options.link.libraries.is_empty() {
        for (symbol, decl) in unit.decls.symbols() {
            if matches!(decl.linkage, Linkage::Export | Linkage::Weak)
                && is_system_name(target, decl.name())
                && !decl.name().starts_with(&options.runtime_prefix)
            {
                program.to_mut().decls[symbol].linkage = Linkage::Private;
            }
        }
    }
    Ok(program)
}

/// Links `object` and what `options` lists, as [`Backend::Exe`] or [`Backend::Lib`].
pub(crate) fn link_files(
    object: Option<Input>,
    target: Target,
    backend: Backend,
    options: &Options,
) -> Result<Linked, Diagnostics> {
    let read = |path: &std::path::PathBuf| {
        FileBytes::read(path).map(|bytes| (path.display().to_string(), bytes))
    };
    let files = options.link.inputs.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    let files = files.iter().map(|(name, bytes)| Input { name, bytes });
    let inputs: Vec<_> = object.into_iter().chain(files).collect();

    let kind = if backend == Backend::Lib { Kind::SharedLibrary } else { Kind::Executable };
    let link = options.link.clone();
    let link = esper_link::Options {
        libraries: link.libraries,
        search_paths: link.search_paths,
        run_paths: link.run_paths,
        soname: link.soname,
        why_live: link.why_live,
        ..esper_link::Options::new(target, kind)
    };
    let linker = Linker::new(target, options.flavor(target), &options.runtime_prefix);
    Linker { needs: needs(&inputs, &link, &options.runtime_prefix), ..linker }.link(&inputs, &link)
}

/// The symbols that a link may take from the runtime, if it has only objects to ask.
fn needs(inputs: &[Input], options: &esper_link::Options, prefix: &str) -> Option<Vec<String>> {
    // The linker must see our marker, to tell an object that asks for another.
    let marker = abi::with_prefix(abi::MARKER, prefix).into_owned();
    let mut needs = vec![options.entry.clone(), DYNAMIC_ENTRY.to_owned(), marker];
    for input in inputs {
        needs.extend(esper_runtime::imports_of(input.bytes)?);
    }
    options.libraries.is_empty().then_some(needs)
}
