//! Diagnostics, sinks and lists.

use crate::boundary::{CText, Checked, c_string, guard, static_text};
use esper::{Code, Diagnostic};
use std::ffi::{CString, c_char, c_void};
use std::io::Write;
use std::mem::ManuallyDrop;

/// An `ESP_D_*` value. Each hundred is one phase's band, and codes are only ever appended.
pub type EsperDiagCode = u32;

/// `ESP_DIAG_ERROR` or `ESP_DIAG_WARNING`.
pub type EsperDiagSeverity = u32;

/// The code carries the meaning; the wording of the message may change.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct EsperDiag {
    pub code: EsperDiagCode,
    pub severity: EsperDiagSeverity,
    /// An index into the unit's source table.
    pub source: u32,
    /// From 1; 0 when there is no place.
    pub line: u32,
    pub column: u32,
    pub message: *mut c_char,
}

/// The diagnostic and its message last only as long as the call.
pub type EsperDiagFn = Option<extern "C" fn(diag: *const EsperDiag, ctx: *mut c_void)>;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct EsperDiagSink {
    pub r#fn: EsperDiagFn,
    pub ctx: *mut c_void,
}

/// Diagnostics that own their messages. Only `esper_diaglist_*` may change the fields.
#[repr(C)]
#[derive(Default)]
pub struct EsperDiagList {
    pub items: *mut EsperDiag,
    pub count: u32,
    pub capacity: u32,
}

impl EsperDiagSink {
    /// Without a function it prints to standard error, after the name of the `file`.
    pub(crate) fn deliver(self, diagnostic: &Diagnostic, file: impl FnOnce() -> Option<String>) {
        let Some(receive) = self.r#fn else {
            let place = diagnostic.loc.is_known().then(file).flatten();
            let start = place.map_or("[esper] ".to_owned(), |file| file + ":");
            // If standard error is closed, nobody is left to tell.
            let _ = std::io::stderr().write_all(format!("{start}{diagnostic}\n").as_bytes());
            return;
        };
        let mut message = c_string(&diagnostic.message).into_bytes_with_nul();
        let diag = EsperDiag {
            code: diagnostic.code.number(),
            severity: diagnostic.code.severity() as u32,
            source: diagnostic.loc.source,
            line: diagnostic.loc.line,
            column: diagnostic.loc.column,
            message: message.as_mut_ptr().cast(),
        };
        receive(&diag, self.ctx);
    }
}

/// Runs `work` for a call that has no unit. Its errors go to `list`, or else to standard error.
pub(crate) fn listing<T>(
    list: Option<&mut EsperDiagList>,
    file: CText,
    work: impl FnOnce() -> Checked<T>,
) -> Option<T> {
    let sink = esper_diaglist_sink(list);
    let name = || file.label("the file").ok().map(String::from);
    guard(work).map_err(|errors| errors.iter().for_each(|error| sink.deliver(error, name))).ok()
}

impl EsperDiagList {
    fn take(&mut self) -> Vec<EsperDiag> {
        let EsperDiagList { items, count, capacity } = std::mem::take(self);
        if items.is_null() {
            return Vec::new();
        }
        // SAFETY: these are the parts that `append` stored.
        unsafe { Vec::from_raw_parts(items, count as usize, capacity as usize) }
    }
}

extern "C" fn append(diag: *const EsperDiag, list: *mut c_void) {
    // SAFETY: a sink is called with a diagnostic and its own context, which is a list.
    let (Some(diag), Some(list)) =
        (unsafe { (diag.as_ref(), list.cast::<EsperDiagList>().as_mut()) })
    else {
        return;
    };
    // SAFETY: a diagnostic's message is a string.
    let message = CString::from(unsafe { std::ffi::CStr::from_ptr(diag.message) });
    let mut items = ManuallyDrop::new(list.take());
    items.push(EsperDiag { message: message.into_raw(), ..*diag });
    let (count, capacity) = (items.len() as u32, items.capacity() as u32);
    *list = EsperDiagList { items: items.as_mut_ptr(), count, capacity };
}

/// The stable short name, such as "parse.syntax"; "?" for a number that is not a code.
#[unsafe(no_mangle)]
pub extern "C" fn esper_diag_code_name(code: EsperDiagCode) -> CText<'static> {
    static_text(Code::from_number(code).map_or("?", Code::name))
}

/// Makes `list` empty, without freeing anything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_diaglist_init(list: *mut EsperDiagList) {
    if !list.is_null() {
        // SAFETY: it points to room for a list, which may be uninitialised.
        unsafe { list.write(EsperDiagList::default()) };
    }
}

/// A sink that appends copies to `list`, which must outlive its use.
#[unsafe(no_mangle)]
pub extern "C" fn esper_diaglist_sink(list: Option<&mut EsperDiagList>) -> EsperDiagSink {
    let sink = |list: &mut EsperDiagList| EsperDiagSink {
        r#fn: Some(append),
        ctx: std::ptr::from_mut(list).cast(),
    };
    list.map(sink).unwrap_or_default()
}

/// Frees the messages and the array, and leaves the list empty.
#[unsafe(no_mangle)]
pub extern "C" fn esper_diaglist_free(list: Option<&mut EsperDiagList>) {
    for diag in list.map(EsperDiagList::take).unwrap_or_default() {
        // SAFETY: `append` made it with `into_raw`.
        drop(unsafe { CString::from_raw(diag.message) });
    }
}
