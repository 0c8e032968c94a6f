//! Code generation and linking.

use crate::archive::EsperBuffer;
use crate::boundary::{CStream, CText, Checked, given, items, misuse};
use crate::diag::{EsperDiagList, listing};
use crate::numbering::Numbered;
use crate::target::{EsperTarget, number_named, text_of};
use crate::unit::{EsperUnit, reading};
use esper::{Backend, Code, Diagnostic, Features, FileMode, Flavor, LinkOptions, OptLevel};
use esper::{Options, Target};

/// An `ESP_BACKEND_*` value: what to produce.
pub type EsperBackend = u32;
/// An `ESP_RUNTIME_*` value: a flavour of the runtime.
pub type EsperRuntime = u32;
/// `ESP_FEATURE_*` bits; 0 for the target's baseline.
pub type EsperFeatures = u64;

/// All zero is valid: no passes, no backend, and the defaults for the rest.
#[repr(C)]
#[derive(Default)]
pub struct EsperConfig<'a> {
    pub backend: EsperBackend,
    /// `ESP_TARGET_UNKNOWN` skips the layout check, and takes the host or wasm32 as the layout says.
    pub target: EsperTarget,
    pub features: EsperFeatures,
    /// 0 or 2. At 2, `esper_optimize` runs every pass, and a backend takes more trouble.
    pub opt_level: u32,
    pub opt_mem2reg: bool,
    pub opt_const_fold: bool,
    pub opt_peephole: bool,
    pub opt_strength: bool,
    pub opt_copy_prop: bool,
    pub opt_cf_opt: bool,
    pub opt_dce: bool,
    pub debug_info: bool,
    pub runtime: EsperRuntime,
    /// Replaces "esp_" in the names of the runtime's symbols, unless it is NULL.
    pub runtime_prefix: CText<'a>,
    /// Objects, archives and shared libraries for the linker.
    pub link_inputs: *const CText<'a>,
    pub link_input_count: u32,
    /// As after -l.
    pub libraries: *const CText<'a>,
    pub library_count: u32,
    /// As after -L.
    pub library_paths: *const CText<'a>,
    pub library_path_count: u32,
}

impl EsperConfig<'_> {
    pub(crate) fn level(&self) -> Result<OptLevel, Diagnostic> {
        match self.opt_level {
            0 => Ok(OptLevel::O0),
            2 => Ok(OptLevel::O2),
            other => Err(misuse(format!("{other} is not an optimisation level; use 0 or 2"))),
        }
    }

    fn options(&self) -> Checked<Options> {
        fn list<'a, T: From<U>, U>(
            (first, count): (*const CText<'a>, u32),
            what: &str,
            read: fn(CText<'a>, &str) -> Result<U, Diagnostic>,
        ) -> Result<Vec<T>, Diagnostic> {
            // SAFETY: each list of a configuration has as many items as its count says.
            let texts = unsafe { items(first, count as usize, what) }?;
            texts.iter().map(|&text| read(text, what).map(T::from)).collect()
        }
        let search_paths = (self.library_paths, self.library_path_count);
        let mut options = Options {
            target: Target::from_optional(self.target)?,
            features: Features(self.features),
            opt: self.level()?,
            debug_info: self.debug_info,
            runtime: Flavor::from_optional(self.runtime)?,
            link: LinkOptions {
                inputs: list((self.link_inputs, self.link_input_count), "an input", CText::path)?,
                libraries: list((self.libraries, self.library_count), "a library", CText::text)?,
                search_paths: list(search_paths, "a library path", CText::path)?,
                ..LinkOptions::default()
            },
            ..Options::default()
        };
        if self.runtime_prefix.bytes().is_some() {
            options.runtime_prefix = self.runtime_prefix.text("the runtime prefix")?.to_owned();
        }
        Ok(options)
    }
}

fn request(config: Option<&EsperConfig>) -> Checked<(Backend, Options)> {
    let config = given(config, "the configuration")?;
    let backend = Backend::from_number(config.backend);
    Ok((backend.map_err(|error| Code::CodegenNoBackend.says(error.message))?, config.options()?))
}

fn config_for(backend: Backend, target: EsperTarget) -> EsperConfig<'static> {
    EsperConfig { backend: backend.number(), target, ..EsperConfig::default() }
}

fn native(backend: Backend, target: EsperTarget, features: EsperFeatures) -> EsperConfig<'static> {
    EsperConfig { features, opt_level: 2, ..config_for(backend, target) }
}

fn save(path: CText, bytes: &[u8], mode: FileMode) -> Checked {
    let written = esper::write_file(path.path("the path")?, bytes, mode);
    Ok(written.map_err(|error| Code::LinkIo.says(error.to_string()))?)
}

/// The backend with a name that `--emit` takes, or `ESP_BACKEND_UNKNOWN`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_backend_from_name(name: CText) -> EsperBackend {
    number_named::<Backend>(name)
}

#[unsafe(no_mangle)]
pub extern "C" fn esper_backend_name(backend: EsperBackend) -> CText<'static> {
    text_of(backend, Backend::name)
}

/// Whether this build of the library includes it. If not, asking for it is `codegen.no_backend`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_backend_available(backend: EsperBackend) -> bool {
    Backend::from_number(backend).is_ok_and(Backend::is_available)
}

/// Writes the output of `config->backend`. It runs no passes.
#[unsafe(no_mangle)]
pub extern "C" fn esper_codegen(
    unit: Option<&EsperUnit>,
    config: Option<&EsperConfig>,
    out: CStream,
) -> bool {
    reading(unit, |unit| {
        let (backend, options) = request(config)?;
        out.put(&esper::compile(unit, backend, &options)?, Code::CodegenIo)
    })
    .is_some()
}

/// `esper_codegen` into a file. A failure leaves the file as it was.
#[unsafe(no_mangle)]
pub extern "C" fn esper_codegen_file(
    unit: Option<&EsperUnit>,
    config: Option<&EsperConfig>,
    path: CText,
) -> bool {
    reading(unit, |unit| {
        let (backend, options) = request(config)?;
        esper::compile_to_file(unit, backend, &options, path.path("the path")?)
    })
    .is_some()
}

/// `esper_codegen` into memory.
#[unsafe(no_mangle)]
pub extern "C" fn esper_codegen_buffer(
    unit: Option<&EsperUnit>,
    config: Option<&EsperConfig>,
) -> EsperBuffer {
    let bytes = reading(unit, |unit| {
        let (backend, options) = request(config)?;
        esper::compile(unit, backend, &options)
    });
    EsperBuffer::new(bytes)
}

#[unsafe(no_mangle)]
pub extern "C" fn esper_emit_c(unit: Option<&EsperUnit>, out: CStream) -> bool {
    esper_codegen(unit, Some(&config_for(Backend::C, 0)), out)
}

/// An LLVM module that names no target.
#[unsafe(no_mangle)]
pub extern "C" fn esper_emit_llvm(unit: Option<&EsperUnit>, out: CStream) -> bool {
    esper_emit_llvm_for(unit, out, 0)
}

/// An LLVM module with the triple and layout of `target`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_emit_llvm_for(
    unit: Option<&EsperUnit>,
    out: CStream,
    target: EsperTarget,
) -> bool {
    esper_codegen(unit, Some(&config_for(Backend::Llvm, target)), out)
}

/// A WebAssembly module that holds the runtime. Lay the unit out for wasm32 first.
#[unsafe(no_mangle)]
pub extern "C" fn esper_emit_wasm(unit: Option<&EsperUnit>, out: CStream) -> bool {
    esper_codegen(unit, Some(&config_for(Backend::Wasm, Target::Wasm32.number())), out)
}

/// An object file in the target's format.
#[unsafe(no_mangle)]
pub extern "C" fn esper_emit_native_object(
    unit: Option<&EsperUnit>,
    path: CText,
    target: EsperTarget,
    features: EsperFeatures,
) -> bool {
    esper_emit_native_object_debug(unit, path, target, features, false)
}

/// The same, with a DWARF compile unit and line table if `debug_info` is set.
#[unsafe(no_mangle)]
pub extern "C" fn esper_emit_native_object_debug(
    unit: Option<&EsperUnit>,
    path: CText,
    target: EsperTarget,
    features: EsperFeatures,
    debug_info: bool,
) -> bool {
    let config = EsperConfig { debug_info, ..native(Backend::Obj, target, features) };
    esper_codegen_file(unit, Some(&config), path)
}

/// An executable, with as much of the runtime as it reaches.
#[unsafe(no_mangle)]
pub extern "C" fn esper_emit_native_exe(
    unit: Option<&EsperUnit>,
    path: CText,
    target: EsperTarget,
    features: EsperFeatures,
) -> bool {
    esper_codegen_file(unit, Some(&native(Backend::Exe, target, features)), path)
}

/// A shared library. The unit needs no entry point.
#[unsafe(no_mangle)]
pub extern "C" fn esper_emit_native_lib(
    unit: Option<&EsperUnit>,
    path: CText,
    target: EsperTarget,
    features: EsperFeatures,
) -> bool {
    esper_codegen_file(unit, Some(&native(Backend::Lib, target, features)), path)
}

/// Links the inputs and libraries of `config` with the runtime, as `ESP_BACKEND_EXE` or `_LIB`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_link(
    config: Option<&EsperConfig>,
    path: CText,
    diags: Option<&mut EsperDiagList>,
) -> bool {
    listing(diags, CText::NULL, || {
        let (backend, options) = request(config)?;
        let options = options.for_file(backend, path.path("the path")?);
        save(path, &esper::link(backend, &options)?.0, FileMode::Executable)
    })
    .is_some()
}

/// As text, the chain of references that keeps `symbol` in what `esper_link` would make.
#[unsafe(no_mangle)]
pub extern "C" fn esper_link_why_live(
    config: Option<&EsperConfig>,
    symbol: CText,
    diags: Option<&mut EsperDiagList>,
) -> EsperBuffer {
    EsperBuffer::new(listing(diags, CText::NULL, || {
        let (backend, mut options) = request(config)?;
        options.link.why_live.push(symbol.text("the symbol")?.to_owned());
        Ok(esper::link(backend, &options)?.1.concat().into_bytes())
    }))
}

/// Writes libesper_rt.a for the target, runtime and prefix of `config`, for linking with cc.
#[unsafe(no_mangle)]
pub extern "C" fn esper_emit_runtime(
    config: Option<&EsperConfig>,
    path: CText,
    diags: Option<&mut EsperDiagList>,
) -> bool {
    listing(diags, CText::NULL, || {
        let options = given(config, "the configuration")?.options()?;
        save(path, &esper::runtime_archive(&options, false)?, FileMode::Data)
    })
    .is_some()
}
