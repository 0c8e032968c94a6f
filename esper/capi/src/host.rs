//! What a binding can do while it runs.

use crate::boundary::{CText, given, guard, items, misuse};
use crate::declare::{EsperTypeRef, handle};
use crate::diag::listing;
use esper::ir::TypeRef;
use esper::{Host, Interrupt};
use std::cell::Cell;
use std::ffi::c_void;

/// A binding's signature has no room for a handle, so its thread keeps one.
struct Call<'c, 'h> {
    host: &'c mut Host<'h>,
    interrupt: Option<Interrupt>,
}

thread_local! {
    static CURRENT: Cell<*mut Call<'static, 'static>> = const { Cell::new(std::ptr::null_mut()) };
}

/// Runs a binding, which may run another unit in turn.
pub(crate) fn serve(host: &mut Host, binding: impl FnOnce()) -> Result<(), Interrupt> {
    let mut call = Call { host, interrupt: None };
    let outer = CURRENT.replace((&raw mut call).cast());
    binding();
    CURRENT.set(outer);
    call.interrupt.map_or(Ok(()), Err)
}

/// Runs `work` for the binding in progress. The first interrupt ends the run when that returns.
fn serving<T>(work: impl FnOnce(&mut Host) -> Result<T, Interrupt>) -> Option<T> {
    // SAFETY: `serve` keeps the call alive, and leaves it alone, while this pointer is set.
    let call = unsafe { CURRENT.get().as_mut() };
    let outside = || misuse("only a binding can call this, while it runs").into();
    let call = listing(None, CText::NULL, || call.ok_or_else(outside))?;
    let done = guard(|| Ok(work(call.host))).unwrap_or_else(|errors| Err(errors[0].clone().into()));
    done.map_err(|interrupt| call.interrupt.get_or_insert(interrupt)).ok()
}

/// In a binding: copies from the program's memory. The checked VM checks each access like the
/// program's own: a bad one returns false, and ends the run with its `exec.*` code when the binding
/// returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_exec_read(address: u64, to: *mut c_void, size: usize) -> bool {
    serving(|host| {
        given((size == 0 || !to.is_null()).then_some(()), "the destination")?;
        let bytes = host.read(address, size as u64)?;
        // SAFETY: the caller gives room for that many bytes.
        unsafe { to.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    })
    .is_some()
}

/// In a binding: copies into the program's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_exec_write(address: u64, from: *const c_void, size: usize) -> bool {
    // SAFETY: the caller gives that many bytes.
    serving(|host| host.write(address, unsafe { items(from.cast(), size, "the source") }?))
        .is_some()
}

/// In a binding: loads a `ptr`, so that the host can follow it; 0 on error.
#[unsafe(no_mangle)]
pub extern "C" fn esper_exec_read_pointer(address: u64) -> u64 {
    serving(|host| host.read_pointer(address)).unwrap_or(0)
}

/// In a binding: stores a `ptr`, so that the program can follow it.
#[unsafe(no_mangle)]
pub extern "C" fn esper_exec_write_pointer(address: u64, pointer: u64) -> bool {
    serving(|host| host.write_pointer(address, pointer)).is_some()
}

/// In a binding: heap memory that the program may `free`; 0 on error.
#[unsafe(no_mangle)]
pub extern "C" fn esper_exec_alloc(size: u64) -> u64 {
    serving(|host| host.allocate(size)).unwrap_or(0)
}

/// In a binding: the type of an argument, variadic ones included; `ESP_TYPE_VOID` past the last.
#[unsafe(no_mangle)]
pub extern "C" fn esper_exec_arg_type(index: u32) -> EsperTypeRef {
    let ty = serving(|host| Ok(host.arg_types().get(index as usize).copied()));
    ty.flatten().map_or(0, |ty| handle(TypeRef::from(ty)))
}

/// In a binding: once it returns, ends the run with `exec.stopped` and this message.
#[unsafe(no_mangle)]
pub extern "C" fn esper_exec_stop(message: CText) {
    let message = message.label("").unwrap_or("a binding stopped the run".into());
    serving::<()>(|_| Err(Interrupt::stop(message)));
}

/// In a binding: once it returns, the program traps.
#[unsafe(no_mangle)]
pub extern "C" fn esper_exec_trap() {
    serving::<()>(|_| Err(Interrupt::Trap));
}

/// In a binding: once it returns, the program unwinds as if the extern had run `throw`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_exec_throw(code: i32, data: i64) {
    serving::<()>(|_| Err(Interrupt::Throw { code, data }));
}
