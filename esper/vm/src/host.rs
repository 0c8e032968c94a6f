//! What the embedder's functions can do to a running program.

use crate::Limits;
use crate::cell::{Cell, taint_of};
use crate::memory::{Access, Kind, Memory, Place};
use esper_ir::{Code, Diagnostic, Type};

/// How a binding ends, if not by returning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interrupt {
    Trap,
    /// Unwinds from the call, as if the extern had run `throw`.
    Throw {
        code: i32,
        data: i64,
    },
    /// Ends the run. The VM fills in the place of the call.
    Fail(Box<Diagnostic>),
}

impl Interrupt {
    /// Ends the run with `exec.stopped`.
    pub fn stop(message: impl Into<String>) -> Interrupt {
        Code::ExecStopped.says(message).into()
    }
}

impl From<Diagnostic> for Interrupt {
    #[cold]
    fn from(diagnostic: Diagnostic) -> Interrupt {
        Interrupt::Fail(Box::new(diagnostic))
    }
}

/// The program's memory. The checked VM checks each access like the program's own: an address is
/// valid there if it lies in an object that the host has been given a pointer into.
pub struct Host<'h> {
    memory: &'h mut dyn HostMemory,
    arg_types: &'h [Type],
}

/// What a VM puts behind a [`Host`]. No access is empty.
pub trait HostMemory {
    fn pointer_size(&self) -> u32;
    fn read(&mut self, address: u64, length: u64) -> Result<&[u8], Interrupt>;
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Interrupt>;
    fn read_pointer(&mut self, address: u64) -> Result<u64, Interrupt>;
    fn write_pointer(&mut self, address: u64, pointer: u64) -> Result<(), Interrupt>;
    /// `None` if there is no room.
    fn allocate(&mut self, size: u64) -> Option<u64>;
}

impl<'h> Host<'h> {
    pub fn new(memory: &'h mut dyn HostMemory, arg_types: &'h [Type]) -> Host<'h> {
        Host { memory, arg_types }
    }

    pub fn pointer_size(&self) -> u32 {
        self.memory.pointer_size()
    }

    /// The type of each argument of the call in progress, variadic ones included.
    pub fn arg_types(&self) -> &[Type] {
        self.arg_types
    }

    /// `length` bytes, which must all be initialised.
    pub fn read(&mut self, address: u64, length: u64) -> Result<&[u8], Interrupt> {
        if length == 0 { Ok(&[]) } else { self.memory.read(address, length) }
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Interrupt> {
        if bytes.is_empty() { Ok(()) } else { self.memory.write(address, bytes) }
    }

    /// Loads a `ptr`, so that the host can follow it.
    pub fn read_pointer(&mut self, address: u64) -> Result<u64, Interrupt> {
        self.memory.read_pointer(address)
    }

    /// Stores a `ptr`, so that the program can follow it.
    pub fn write_pointer(&mut self, address: u64, pointer: u64) -> Result<(), Interrupt> {
        self.memory.write_pointer(address, pointer)
    }

    /// Uninitialised heap memory, which the program may `free`.
    pub fn allocate(&mut self, size: u64) -> Result<u64, Interrupt> {
        self.memory.allocate(size).ok_or_else(memory_limit)
    }
}

impl HostMemory for Memory {
    fn pointer_size(&self) -> u32 {
        self.pointer_size
    }

    fn read(&mut self, address: u64, length: u64) -> Result<&[u8], Interrupt> {
        let place = self.locate_for_host(address, length, Access::Read)?;
        let (_, marks) = self.contents(place, length as usize);
        self.depend_on(taint_of(marks.iter().fold(0, |all, mark| all | mark))?);
        Ok(self.contents(place, length as usize).0)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Interrupt> {
        let place = self.locate_for_host(address, bytes.len() as u64, Access::Write)?;
        self.overwrite(place, bytes.len(), 0).copy_from_slice(bytes);
        Ok(())
    }

    fn read_pointer(&mut self, address: u64) -> Result<u64, Interrupt> {
        let place = self.locate_for_host(address, self.pointer_size.into(), Access::Read)?;
        self.expose(&self.load(place, self.pointer_size))
    }

    fn write_pointer(&mut self, address: u64, pointer: u64) -> Result<(), Interrupt> {
        let place = self.locate_for_host(address, self.pointer_size.into(), Access::Write)?;
        self.store(place, self.pointer_size, &self.given_by_host(Type::Ptr, pointer));
        Ok(())
    }

    fn allocate(&mut self, size: u64) -> Option<u64> {
        let pointer = Memory::allocate(self, Kind::Heap, size)?;
        self.expose(&pointer).ok()
    }
}

impl Memory {
    /// A value that the host hands to the program. A pointer argument keeps its own object, even if
    /// it points outside it.
    pub(crate) fn given_by_host(&self, ty: Type, bits: u64) -> Cell {
        if ty != Type::Ptr {
            return Cell::known(bits & ty.mask());
        }
        let argument = self.lent.iter().find(|pointer| pointer.bits == bits);
        argument.copied().unwrap_or_else(|| self.recognise(bits))
    }

    fn locate_for_host(
        &mut self,
        address: u64,
        length: u64,
        access: Access,
    ) -> Result<Place, Interrupt> {
        self.locate(&self.given_by_host(Type::Ptr, address), length, access)
    }
}

pub(crate) fn memory_limit() -> Interrupt {
    Limits::out_of_memory().into()
}
