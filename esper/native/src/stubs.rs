//! The few functions that a runtime needs and the IR cannot express.

use crate::assembler::Assembler;
use crate::convention::Convention;
use crate::isa::Isa;
use crate::object::{Object, Owner, SectionKind, Unwinding};
use crate::pipeline::FUNCTION_ALIGN;
use esper_ir::{Code, Diagnostic, Linkage, Os, Target};

#[derive(Clone, Copy, Debug)]
pub enum Stub<'a> {
    /// The entry of a Linux process. Calls `callee(initial_sp: ptr, loader_fini: ptr)`, which never
    /// returns.
    Entry { callee: &'a str },
    /// `(i64 number, 6 x i64) -> i64`, on Linux.
    Syscall,
    /// `(ptr, i64) -> i64`: returns the old value, and is sequentially consistent.
    AtomicAdd,
    /// `(ptr, i64) -> i64`: returns the old value, and is sequentially consistent.
    AtomicSwap,
    /// `(ptr, i64)`: a store with release ordering.
    AtomicStore,
    /// `() -> ptr`: the address of `symbol`, or null if nothing defines it.
    WeakAddress { symbol: &'a str },
}

pub fn compile<I: Isa>(
    target: Target,
    stubs: &[(&str, Stub)],
    convention: &Convention,
) -> Result<Vec<u8>, Diagnostic> {
    let (mut object, mut asm) = (Object::default(), Assembler::default());
    let mut unwinding = Unwinding::new(target);
    for (name, stub) in stubs {
        if matches!(stub, Stub::Entry { .. } | Stub::Syscall) && target.os() != Os::Linux {
            return Err(
                Code::CodegenUnsupported.says(format!("{target} has no stub like '{name}'"))
            );
        }
        let own = object.symbols.add(name, Linkage::Export);
        let named = match *stub {
            Stub::Entry { callee } => object.symbols.add(callee, Linkage::Extern),
            Stub::WeakAddress { symbol } => object.symbols.add(symbol, Linkage::Weak),
            _ => own,
        };
        asm.start(0);
        I::stub(&mut asm, convention, stub, named);
        let size = asm.finish::<I>(&mut object).expect("a stub is short");
        let section = object.close(SectionKind::Code, Owner::Defines(own), FUNCTION_ALIGN);
        unwinding.add(&mut object, own, &asm, section, size, None);
    }
    unwinding.finish(&mut object);
    object.write(target)
}
