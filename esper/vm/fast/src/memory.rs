//! The program's globals, stack and heap. They are the host's own memory, and a `ptr` is an address
//! in it. All of it starts as zeroes, so that moving uninitialised bytes is defined in Rust too.

use crate::perform::{Callee, address, pointer};
use esper_ir::entity::PrimaryMap;
use esper_ir::{Decls, Image, Symbol};
use esper_vm::{HostMemory, Interrupt};
use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};

const ALIGNMENT: u64 = 16;
/// The stack is reserved at once, so that slots never move. Only the pages in use cost memory.
const LARGEST_STACK: u64 = 4 << 30;

/// Zeroed bytes that stay at one address.
struct Block {
    start: NonNull<u8>,
    layout: Layout,
}

impl Block {
    fn new(size: u64) -> Option<Block> {
        let size = usize::try_from(size.max(ALIGNMENT)).ok()?;
        let layout = Layout::from_size_align(size, ALIGNMENT as usize).ok()?;
        // SAFETY: the size is not zero.
        let start = unsafe { alloc::alloc_zeroed(layout) };
        // A block that only tests for room must really be allocated.
        Some(Block { start: NonNull::new(std::hint::black_box(start))?, layout })
    }

    fn address(&self) -> u64 {
        address(self.start.as_ptr())
    }

    fn size(&self) -> u64 {
        self.layout.size() as u64
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
    }
}

pub struct Memory {
    /// Of the contents of each global, and the [`Callee`] of each function.
    pub addresses: PrimaryMap<Symbol, u64>,
    /// Slots for the results of a call after the first, and for an exception's code and data.
    pub transfer: u64,
    images: Vec<(Symbol, Image)>,
    _statics: Block,
    stack: Block,
    /// Each starts with its index here, and the program gets the bytes from [`ALIGNMENT`] on.
    heap: Vec<Block>,
    /// What the limit leaves for the stack and for more heap.
    room: u64,
}

impl Memory {
    /// `None` if the globals pass `limit`, or the host has no memory for them.
    pub fn new(decls: &Decls, limit: u64) -> Option<Memory> {
        let size_of_global = |ty| decls.types.size_of(ty);
        let room = limit.checked_sub(decls.globals().map(|(_, g)| size_of_global(g.ty)).sum())?;
        let most_results = decls.signatures().values().map(|signature| signature.results.len());
        let mut end = 8 * most_results.fold(esper_ir::PAD_PARAMS.len(), usize::max) as u64;
        let mut addresses = PrimaryMap::with_capacity(decls.symbols().len());
        for decl in decls.symbols().values() {
            addresses.push(end);
            let size = decl.global().map_or(size_of::<Callee>() as u64, |g| size_of_global(g.ty));
            end += size.next_multiple_of(8);
        }
        let statics = Block::new(end)?;
        addresses.values_mut().for_each(|offset| *offset += statics.address());

        let images = decls.globals().map(|(symbol, global)| (symbol, global.image(&decls.types)));
        let (transfer, images, heap) = (statics.address(), images.collect(), Vec::new());
        // Under a cap on the process's memory, the stack leaves at least as much for the heap.
        let wanted = room.min(LARGEST_STACK);
        let mut smaller = (1..u64::BITS).map(|halvings| wanted >> halvings);
        let stack = Block::new(wanted)
            .or_else(|| Block::new(smaller.find(|&size| Block::new(size).is_some())? / 2))?;
        let mut memory =
            Memory { addresses, transfer, images, _statics: statics, stack, heap, room };
        for (symbol, _) in decls.symbols().iter().filter(|(_, decl)| decl.is_function()) {
            memory.set_callee(Callee { code: ptr::null(), room: Callee::NOT_READY, symbol });
        }
        memory.write_images();
        Some(memory)
    }

    /// The symbol of `callee` must be a function.
    pub fn set_callee(&mut self, callee: Callee) {
        // SAFETY: each function has aligned room for one.
        unsafe { pointer::<Callee>(self.addresses[callee.symbol]).write(callee) };
    }

    fn write_images(&mut self) {
        for (symbol, image) in &self.images {
            let start = pointer::<u8>(self.addresses[*symbol]);
            // SAFETY: each global has room for its image, and no run is in progress.
            let bytes = unsafe { std::slice::from_raw_parts_mut(start, image.bytes.len()) };
            bytes.copy_from_slice(&image.bytes);
            for target in &image.pointers {
                let bits = self.addresses[target.symbol];
                let bits = bits.wrapping_add_signed(target.addend);
                bytes[target.offset as usize..][..8].copy_from_slice(&bits.to_le_bytes());
            }
        }
    }

    /// Back to the initial globals and an empty heap.
    pub fn reset(&mut self) {
        for (symbol, image) in &self.images {
            // SAFETY: each global has room for its image.
            unsafe { pointer::<u8>(self.addresses[*symbol]).write_bytes(0, image.size as usize) };
        }
        self.write_images();
        self.room += self.heap.drain(..).map(|block| block.size()).sum::<u64>();
    }

    pub fn stack_start(&self) -> u64 {
        self.stack.address()
    }

    /// Where the stack must end for now, given the heap.
    pub fn stack_end(&self) -> u64 {
        self.stack.address() + self.stack.size().min(self.room)
    }

    /// Heap memory, if the limit has room for it beside `stack_used` bytes of stack.
    pub fn halloc(&mut self, size: u64, stack_used: u64) -> Option<u64> {
        let size = size.checked_add(ALIGNMENT)?;
        let room = self.room.checked_sub(size).filter(|&room| room >= stack_used)?;
        self.heap.try_reserve(1).ok()?;
        let block = Block::new(size)?;
        let start = block.address();
        // SAFETY: the block is aligned, and longer than a `usize`.
        unsafe { pointer::<usize>(start).write(self.heap.len()) };
        self.heap.push(block);
        self.room = room;
        Some(start + ALIGNMENT)
    }

    /// # Safety
    ///
    /// `halloc` gave `allocation`, and it is not freed yet.
    pub unsafe fn free(&mut self, allocation: u64) {
        // SAFETY: `halloc` wrote the index there.
        let index = unsafe { pointer::<usize>(allocation - ALIGNMENT).read() };
        self.room += self.heap.swap_remove(index).size();
        if let Some(moved) = self.heap.get(index) {
            // SAFETY: every block starts with its index.
            unsafe { pointer::<usize>(moved.address()).write(index) };
        }
    }
}

/// Whoever makes the VM promises that the host's accesses are as valid as the program's.
impl HostMemory for Memory {
    fn pointer_size(&self) -> u32 {
        8
    }

    fn read(&mut self, address: u64, length: u64) -> Result<&[u8], Interrupt> {
        // SAFETY: see the `impl`. The program does not run while the bytes are borrowed.
        Ok(unsafe { std::slice::from_raw_parts(pointer(address), length as usize) })
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Interrupt> {
        // SAFETY: see the `impl`.
        unsafe { pointer::<u8>(address).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn read_pointer(&mut self, address: u64) -> Result<u64, Interrupt> {
        let bytes = self.read(address, 8)?;
        Ok(u64::from_le_bytes(bytes.try_into().expect("eight bytes were read")))
    }

    fn write_pointer(&mut self, address: u64, pointer: u64) -> Result<(), Interrupt> {
        self.write(address, &pointer.to_le_bytes())
    }

    fn allocate(&mut self, size: u64) -> Option<u64> {
        self.halloc(size, 0)
    }
}
