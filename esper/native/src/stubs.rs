//! The few functions that a runtime needs and the IR cannot express.

use crate::assembler::Assembler;
use crate::isa::Isa;
use crate::object::{EhFrame, Object, Owner, SectionKind, elf};
use crate::pipeline::FUNCTION_ALIGN;
use esper_ir::{Linkage, Target};

#[derive(Clone, Copy, Debug)]
pub enum Stub<'a> {
    /// The entry of a process. Calls `callee(initial_sp: ptr, loader_fini: ptr)`, which never returns.
    Entry { callee: &'a str },
    /// `(i64 number, 6 x i64) -> i64`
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

pub fn compile<I: Isa>(target: Target, stubs: &[(&str, Stub)]) -> Vec<u8> {
    let (mut object, mut asm) = (Object::default(), Assembler::default());
    let mut eh_frame = EhFrame::new(target.arch());
    for (name, stub) in stubs {
        let own = object.symbols.add(name, Linkage::Export);
        let named = match *stub {
            Stub::Entry { callee } => object.symbols.add(callee, Linkage::Extern),
            Stub::WeakAddress { symbol } => object.symbols.add(symbol, Linkage::Weak),
            _ => own,
        };
        asm.start(0);
        I::stub(&mut asm, stub, named);
        let size = asm.finish::<I>(&mut object).expect("a stub is short");
        let section = object.close(SectionKind::Code, Owner::Defines(own), FUNCTION_ALIGN);
        eh_frame.add(&asm, section, size, None);
    }
    eh_frame.finish(&mut object);
    elf::write(&object, target.arch())
}
