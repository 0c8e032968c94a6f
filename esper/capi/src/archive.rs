//! Saving and combining units.

use crate::boundary::{CStream, CText, Checked, given, items};
use crate::diag::{EsperDiagList, listing};
use crate::unit::{EsperUnit, reading};
use esper::{Backend, Code, Options, Unit};
use std::ffi::c_void;

/// Bytes that the library allocated. A NUL follows them, so text can be used as a string. After a
/// failure, `data` is NULL.
#[repr(C)]
#[derive(Default)]
pub struct EsperBuffer {
    pub data: *mut u8,
    pub size: usize,
}

impl EsperBuffer {
    pub(crate) fn new(bytes: Option<Vec<u8>>) -> EsperBuffer {
        let Some(mut bytes) = bytes else { return EsperBuffer::default() };
        let size = bytes.len();
        bytes.push(0);
        EsperBuffer { data: Box::into_raw(bytes.into_boxed_slice()).cast(), size }
    }
}

fn serialize(unit: &Unit) -> Checked<Vec<u8>> {
    esper::compile(unit, Backend::Ir, &Options::default())
}

/// Frees the bytes, and leaves the buffer empty.
#[unsafe(no_mangle)]
pub extern "C" fn esper_buffer_free(buffer: Option<&mut EsperBuffer>) {
    let EsperBuffer { data, size } = buffer.map(std::mem::take).unwrap_or_default();
    if !data.is_null() {
        // SAFETY: these are the parts that `EsperBuffer::new` stored.
        drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(data, size + 1)) });
    }
}

/// Writes a binary archive. The stream stays open.
#[unsafe(no_mangle)]
pub extern "C" fn esper_write(unit: Option<&EsperUnit>, out: CStream) -> bool {
    reading(unit, |unit| out.put(&serialize(unit)?, Code::ArchiveIo)).is_some()
}

/// Loads and verifies the archive that fills the rest of the stream, which stays open.
#[unsafe(no_mangle)]
pub extern "C" fn esper_read(
    stream: CStream,
    diags: Option<&mut EsperDiagList>,
) -> Option<Box<EsperUnit>> {
    listing(diags, CText::NULL, || {
        let bytes =
            esper::ir::text::read_file(Ok(stream.open()?), "the stream").map_err(|error| {
                match error.code {
                    Code::ParseIo => Code::ArchiveIo.says(error.message),
                    _ => error,
                }
            })?;
        esper::archive::deserialize(&bytes).map(EsperUnit::new)
    })
}

/// `esper_write` into memory.
#[unsafe(no_mangle)]
pub extern "C" fn esper_serialize(unit: Option<&EsperUnit>) -> EsperBuffer {
    EsperBuffer::new(reading(unit, serialize))
}

/// `esper_read` from memory. The unit does not borrow `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_deserialize(
    data: *const c_void,
    size: usize,
    diags: Option<&mut EsperDiagList>,
) -> Option<Box<EsperUnit>> {
    listing(diags, CText::NULL, || {
        // SAFETY: the caller gives that many bytes.
        let bytes = unsafe { items(data.cast::<u8>(), size, "the data") }?;
        esper::archive::deserialize(bytes).map(EsperUnit::new)
    })
}

/// A new unit, with no sink, that combines these as a linker would. They stay as they are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_merge(
    units: *const *mut EsperUnit,
    count: usize,
    diags: Option<&mut EsperDiagList>,
) -> Option<Box<EsperUnit>> {
    listing(diags, CText::NULL, || {
        // SAFETY: the caller gives that many pointers, each null or to a unit.
        let units = unsafe { items(units.cast::<Option<&EsperUnit>>(), count, "the list") }?;
        let copy = |unit: &Unit| esper::verify(unit).map(|()| unit.clone());
        let copies = units.iter().map(|&unit| given(unit, "a unit")?.read(copy));
        esper::merge(copies.collect::<Checked<Vec<_>>>()?).map(EsperUnit::new)
    })
}
