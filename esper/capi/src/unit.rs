//! Units: their life, their sink, and their text.

use crate::boundary::{CStream, CText, Checked, c_string, given, guard, items, misuse};
use crate::diag::{EsperDiagList, EsperDiagSink, listing};
use crate::numbering::Numbered;
use crate::target::EsperTarget;
use esper::{Code, Diagnostics, Target, Unit};
use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, TryLockError, TryLockResult};

/// A translation unit. Separate units work from separate threads, and several threads may read one.
#[derive(Clone)]
pub struct EsperUnit(Arc<Shared>);

/// Builders and calls in progress hold it too, so that freeing a unit early is harmless.
struct Shared {
    unit: RwLock<Unit>,
    /// Whether it has passed the verifier since it last changed.
    is_verified: AtomicBool,
    host: Mutex<HostSide>,
}

#[derive(Default)]
struct HostSide {
    sink: EsperDiagSink,
    /// The strings that `esper_unit_source` has handed out.
    source_names: BTreeMap<u32, CString>,
}

// SAFETY: the sink's context is only ever handed back to the host's function, on the thread that
// the host called from.
unsafe impl Send for HostSide {}

impl EsperUnit {
    pub(crate) fn new(unit: Unit) -> Box<EsperUnit> {
        let (unit, is_verified) = (RwLock::new(unit), AtomicBool::new(false));
        Box::new(EsperUnit(Arc::new(Shared { unit, is_verified, host: Mutex::default() })))
    }

    #[inline]
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Unit) -> Checked<T>) -> Checked<T> {
        work(&*unless_busy(self.0.unit.try_read())?)
    }

    pub(crate) fn write<T>(&self, work: impl FnOnce(&mut Unit) -> Checked<T>) -> Checked<T> {
        let mut unit = unless_busy(self.0.unit.try_write())?;
        self.0.is_verified.store(false, Relaxed);
        work(&mut unit)
    }

    /// Verifies it once between changes, so that many short runs of a large unit stay cheap.
    pub(crate) fn verify(&self) -> Checked {
        self.read(|unit| {
            if !self.0.is_verified.load(Relaxed) {
                esper::verify(unit)?;
                self.0.is_verified.store(true, Relaxed);
            }
            Ok(())
        })
    }

    #[cold]
    pub(crate) fn report(&self, errors: &Diagnostics) {
        let sink = self.host().sink;
        for error in errors.iter() {
            sink.deliver(error, || self.source(error.loc.source));
        }
    }

    fn source(&self, index: u32) -> Option<String> {
        let name = |unit: &Unit| unit.decls.sources.get(index as usize).map(|it| it.name.clone());
        self.read(|unit| Ok(name(unit))).ok()?
    }

    fn host(&self) -> MutexGuard<'_, HostSide> {
        self.0.host.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waiting would never end if the holder is the run that called the host.
#[inline]
fn unless_busy<G>(attempt: TryLockResult<G>) -> Checked<G> {
    match attempt {
        Ok(guard) => Ok(guard),
        Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => Err(misuse("another call is using this unit").into()),
    }
}

/// Runs `work`, and sends its errors to the unit's sink.
pub(crate) fn reporting<T>(
    unit: Option<&EsperUnit>,
    work: impl FnOnce(&EsperUnit) -> Checked<T>,
) -> Option<T> {
    let unit = listing(None, CText::NULL, || Ok(given(unit, "the unit")?.clone()))?;
    guard(|| work(&unit)).map_err(|errors| unit.report(&errors)).ok()
}

pub(crate) fn reading<T>(
    unit: Option<&EsperUnit>,
    work: impl FnOnce(&Unit) -> Checked<T>,
) -> Option<T> {
    reporting(unit, |unit| unit.read(work))
}

pub(crate) fn changing<T>(
    unit: Option<&mut EsperUnit>,
    work: impl FnOnce(&mut Unit) -> Checked<T>,
) -> Option<T> {
    reporting(unit.as_deref(), |unit| unit.write(work))
}

/// An empty unit, laid out for 8-byte pointers.
#[unsafe(no_mangle)]
pub extern "C" fn esper_unit_new(name: CText) -> Option<Box<EsperUnit>> {
    listing(None, name, || Ok(EsperUnit::new(Unit::new(&name.label("the name")?))))
}

/// Accepts NULL.
#[unsafe(no_mangle)]
pub extern "C" fn esper_unit_free(unit: Option<Box<EsperUnit>>) {
    // A builder may outlive the unit, and then must not reach a context that is gone too.
    unit.inspect(|unit| unit.host().sink = EsperDiagSink::default());
}

/// Copies `sink`, which receives all that is reported about the unit. NULL reverts to stderr.
#[unsafe(no_mangle)]
pub extern "C" fn esper_unit_set_diags(unit: Option<&mut EsperUnit>, sink: Option<&EsperDiagSink>) {
    reporting(unit.as_deref(), |unit| {
        unit.host().sink = sink.copied().unwrap_or_default();
        Ok(())
    });
}

/// Adds a file to the source table, and returns its index; UINT32_MAX on error.
#[unsafe(no_mangle)]
pub extern "C" fn esper_unit_add_source(unit: Option<&mut EsperUnit>, name: CText) -> u32 {
    changing(unit, |unit| Ok(unit.decls.add_source(&name.label("the name")?))).unwrap_or(u32::MAX)
}

/// The name at this index of the source table, or NULL. It lives as long as the unit.
#[unsafe(no_mangle)]
pub extern "C" fn esper_unit_source(unit: Option<&EsperUnit>, source: u32) -> *const c_char {
    let name = reporting(unit, |unit| {
        let keep = |name: String| {
            unit.host().source_names.entry(source).or_insert_with(|| c_string(&name)).as_ptr()
        };
        Ok(unit.source(source).map(keep))
    });
    name.flatten().unwrap_or_default()
}

/// Gives pointers, and so every size and offset, the width that they have on `target`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_unit_layout_for(unit: Option<&mut EsperUnit>, target: EsperTarget) -> bool {
    changing(unit, |unit| {
        unit.layout_for(Target::from_optional(target)?.unwrap_or(Target::HOST));
        Ok(())
    })
    .is_some()
}

/// Whether code for `target` can be generated. Any layout matches `ESP_TARGET_UNKNOWN`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_unit_layout_matches(unit: Option<&EsperUnit>, target: EsperTarget) -> bool {
    reading(unit, |unit| {
        Ok(Target::from_optional(target)?.is_none_or(|target| unit.layout_matches(target)))
    })
    .unwrap_or(false)
}

/// Checks the whole unit. Printing, optimising, running and generating code do so by themselves.
#[unsafe(no_mangle)]
pub extern "C" fn esper_verify(unit: Option<&EsperUnit>) -> bool {
    reporting(unit, EsperUnit::verify).is_some()
}

/// Reads a file of text, a binary archive or a WebAssembly module. On error it prints to stderr and
/// returns NULL.
#[unsafe(no_mangle)]
pub extern "C" fn esper_parse(path: CText) -> Option<Box<EsperUnit>> {
    esper_parse_diag(path, None)
}

/// `esper_parse`, with errors appended to `diags`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_parse_diag(
    path: CText,
    diags: Option<&mut EsperDiagList>,
) -> Option<Box<EsperUnit>> {
    listing(diags, path, || esper::load(path.path("the path")?).map(EsperUnit::new))
}

/// Reads `length` bytes of text from the file `name`. On error it prints to stderr and returns NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_parse_string(
    text: *const c_char,
    length: usize,
    name: CText,
) -> Option<Box<EsperUnit>> {
    // SAFETY: it asks for the same as this function.
    unsafe { esper_parse_string_diag(text, length, name, None) }
}

/// `esper_parse_string`, with errors appended to `diags`. One parse can report several.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_parse_string_diag(
    text: *const c_char,
    length: usize,
    name: CText,
    diags: Option<&mut EsperDiagList>,
) -> Option<Box<EsperUnit>> {
    listing(diags, name, || {
        // SAFETY: the caller gives that many bytes.
        let text = unsafe { items(text.cast::<u8>(), length, "the text") }?;
        esper::ir::parse_bytes(text, &name.label("the name")?).map(EsperUnit::new)
    })
}

/// Prints the text form.
#[unsafe(no_mangle)]
pub extern "C" fn esper_print_ir(unit: Option<&EsperUnit>, out: CStream) -> bool {
    reading(unit, |unit| {
        esper::verify(unit)?;
        out.put(unit.to_string().as_bytes(), Code::CodegenIo)
    })
    .is_some()
}
