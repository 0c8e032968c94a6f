//! From objects to an executable, through our linker or the system's.

use super::Toolchain;
use super::toolchain::{refused, scratch_file};
use crate::inspect;
use crate::lanes::Trouble;
use crate::lanes::tools::Words;
use crate::process::{self, STACK_SIZE};
use esper::ir::{Os, Target};
use esper::{Backend, Linker, link};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub enum Link {
    Own,
    System(Words),
    /// Our linker makes a shared library of the units, and this links the driver against it.
    SharedLibrary(Words),
}

/// What `ld64.lld` reads in place of libSystem.
fn text_stub(target: Target) -> String {
    let library = esper::runtime::system_libraries(target)[0];
    let names = library.symbols().chain(esper::link::system_names(target));
    let symbols: Vec<_> = names.map(|symbol| format!("_{symbol}")).collect();
    format!(
        "--- !tapi-tbd\ntbd-version: 4\ntargets: [{target}]\ninstall-name: {}\nexports:\n  \
         - targets: [{target}]\n    symbols: [dyld_stub_binder, {}]\n...\n",
        library.name,
        symbols.join(", ")
    )
}

impl Toolchain {
    /// An executable of the objects of the `units`, those of their `driver`, and the runtime.
    pub fn link(&self, units: &[&[u8]], driver: &[&[u8]]) -> Result<PathBuf, Trouble> {
        match &self.link {
            Link::Own => self.link_own(&[units, driver].concat(), Backend::Exe),
            Link::System(linker) => self.link_system(linker, &[units, driver].concat(), None),
            Link::SharedLibrary(linker) => {
                self.link_system(linker, driver, Some(self.link_own(units, Backend::Lib)?))
            }
        }
    }

    /// Whether the units go into a library that, unlike Linux's, can leave no symbol to its program.
    pub fn has_closed_library(&self) -> bool {
        matches!(self.link, Link::SharedLibrary(_)) && self.target.os() != Os::Linux
    }

    /// MinGW's linker finds a weak function of gcc's or LLVM's only from its own object.
    pub fn hides_weak_functions(&self) -> bool {
        matches!(self.link, Link::System(_)) && self.target.os() == Os::Windows
    }

    /// What its executable or its shared library is called in the scratch folder.
    pub(super) fn file_name(&self, backend: Backend) -> String {
        backend.file_name(self.target, if backend == Backend::Lib { "unit" } else { "program" })
    }

    fn link_own(&self, objects: &[&[u8]], backend: Backend) -> Result<PathBuf, Trouble> {
        let inputs: Vec<_> =
            objects.iter().map(|bytes| link::Input { name: "unit.o", bytes }).collect();
        let name = self.file_name(backend);
        let kind = if backend == Backend::Lib {
            link::Kind::SharedLibrary
        } else {
            link::Kind::Executable
        };
        let mut options = link::Options::new(self.target, kind);
        options.soname =
            esper::Options::new(self.target).for_file(backend, Path::new(&name)).link.soname;
        match self.target.os() {
            Os::Linux => options.libraries.extend(self.partner.as_ref().map(|_| "m".to_owned())),
            _ => options.stack_size = (backend == Backend::Exe).then_some(STACK_SIZE),
        }
        let linker = self.linker.get_or_init(|| Linker::new(self.target, self.flavor, self.prefix));
        let linked = linker.link(&inputs, &options).map_err(refused)?;
        if self.debug_info {
            inspect::image(&linked.bytes, self.target)?;
        }
        Ok(scratch_file(&name, &linked.bytes)?)
    }

    fn link_system(
        &self,
        linker: &Words,
        objects: &[&[u8]],
        library: Option<PathBuf>,
    ) -> Result<PathBuf, Trouble> {
        let mut command = process::command(linker);
        for (index, object) in objects.iter().enumerate() {
            command.arg(scratch_file(&format!("part{index}.o"), object)?);
        }
        if self.last_arguments.get().is_none() {
            let _ = self.last_arguments.set(self.runtime_and_system()?);
        }
        command.args(library).args(self.last_arguments.get().into_iter().flatten());
        self.build(&mut command, &self.file_name(Backend::Exe), 0)
    }

    /// What the system's linker needs besides the objects.
    fn runtime_and_system(&self) -> Result<Vec<OsString>, Trouble> {
        let (target, flavor, prefix) = (self.target, self.flavor, self.prefix);
        let archive = esper::runtime::archive(target, flavor, prefix).map_err(refused)?;
        let archive = scratch_file(&format!("lib{prefix}rt-{target}-{flavor}.a"), &archive)?;
        let system: Vec<OsString> = match target.os() {
            Os::Windows => vec![format!("-Wl,--stack,{STACK_SIZE}").into()],
            Os::MacOs => {
                let stub = scratch_file(&format!("{target}.tbd"), text_stub(target).as_bytes())?;
                vec![stub.into(), "-dead_strip".into(), "-rpath".into(), "@executable_path".into()]
            }
            Os::Linux | Os::None => vec!["-lm".into()],
        };
        Ok([archive.into()].into_iter().chain(system).collect())
    }
}
