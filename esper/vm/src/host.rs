//! What the embedder's functions can do to a running program.

use crate::cell::{Cell, taint_of};
use crate::memory::{Access, Kind, Memory, Place};
use esper_ir::{Code, Diagnostic, Type};

/// A bound extern: it reads the arguments and fills in the results, all zero-extended.
pub(crate) type Binding<'a> =
    Box<dyn FnMut(&mut Host, &[u64], &mut [u64]) -> Result<(), Interrupt> + 'a>;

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

/// The program's memory, with every access checked like the program's own.
///
/// An address is valid here if it lies in an object that the host has been given a pointer into.
pub struct Host<'h> {
    pub(crate) memory: &'h mut Memory,
    pub(crate) args: &'h [Cell],
    pub(crate) arg_types: &'h [Type],
}

impl Host<'_> {
    pub fn pointer_size(&self) -> u32 {
        self.memory.pointer_size
    }

    /// The type of each argument of the call in progress, variadic ones included.
    pub fn arg_types(&self) -> &[Type] {
        self.arg_types
    }

    /// `length` bytes, which must all be initialised.
    pub fn read(&mut self, address: u64, length: u64) -> Result<&[u8], Interrupt> {
        if length == 0 {
            return Ok(&[]);
        }
        let place = self.locate(address, length, Access::Read)?;
        let (_, marks) = self.memory.contents(place, length as usize);
        self.memory.depend_on(taint_of(marks.iter().fold(0, |all, mark| all | mark))?);
        Ok(self.memory.contents(place, length as usize).0)
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Interrupt> {
        if !bytes.is_empty() {
            let place = self.locate(address, bytes.len() as u64, Access::Write)?;
            self.memory.overwrite(place, bytes.len(), 0).copy_from_slice(bytes);
        }
        Ok(())
    }

    /// Loads a `ptr`, so that the host can follow it.
    pub fn read_pointer(&mut self, address: u64) -> Result<u64, Interrupt> {
        let place = self.locate(address, self.pointer_size().into(), Access::Read)?;
        self.memory.expose(&self.memory.load(place, self.pointer_size()))
    }

    /// Stores a `ptr`, so that the program can follow it.
    pub fn write_pointer(&mut self, address: u64, pointer: u64) -> Result<(), Interrupt> {
        let place = self.locate(address, self.pointer_size().into(), Access::Write)?;
        self.memory.store(place, self.pointer_size(), &self.pointer(pointer));
        Ok(())
    }

    /// Uninitialised heap memory, which the program may `free`.
    pub fn allocate(&mut self, size: u64) -> Result<u64, Interrupt> {
        let pointer = self.memory.allocate(Kind::Heap, size).ok_or_else(memory_limit)?;
        self.memory.expose(&pointer)
    }

    /// An argument keeps its own object, even if it points outside it.
    pub(crate) fn pointer(&self, address: u64) -> Cell {
        let mut args = self.args.iter().zip(self.arg_types);
        match args.find(|&(arg, &ty)| ty == Type::Ptr && arg.bits == address) {
            Some((&arg, _)) => arg,
            None => self.memory.recognise(address),
        }
    }

    /// A value that the host hands to the program.
    pub(crate) fn cell(&self, ty: Type, bits: u64) -> Cell {
        if ty == Type::Ptr { self.pointer(bits) } else { Cell::known(bits & ty.mask()) }
    }

    fn locate(&mut self, address: u64, length: u64, access: Access) -> Result<Place, Interrupt> {
        self.memory.locate(&self.pointer(address), length, access)
    }
}

pub(crate) fn memory_limit() -> Interrupt {
    Code::ExecMemoryLimit.says("the program needs more memory than the VM's limit").into()
}
