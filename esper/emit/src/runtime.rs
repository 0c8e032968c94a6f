//! The runtime's functions that instructions turn into.

use esper_ir::Type::{I32, I64, Ptr};
use esper_ir::{Signature, Type, abi};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Service {
    pub name: &'static str,
    pub params: &'static [Type],
    pub results: &'static [Type],
}

impl Service {
    pub const HALLOC: Service = Service::new(abi::HALLOC, &[I64], &[Ptr]);
    pub const FREE: Service = Service::new(abi::FREE, &[Ptr], &[]);
    pub const THROW: Service = Service::new(abi::THROW, &[I32, I64], &[]);
    pub const RESUME: Service = Service::new(abi::RESUME, &[Ptr], &[]);
    pub const CATCH: Service = Service::new(abi::CATCH, &[Ptr], &[]);
    pub const CODE: Service = Service::new(abi::EXCEPTION_CODE, &[Ptr], &[I32]);
    pub const DATA: Service = Service::new(abi::EXCEPTION_DATA, &[Ptr], &[I64]);
    pub const PERSONALITY: Service =
        Service::new(abi::PERSONALITY, &[I32, I32, I64, Ptr, Ptr], &[I32]);
    pub const PENDING: Service = Service::new(abi::PENDING, &[], &[Ptr]);
    pub const NEW: Service = Service::new(abi::EXCEPTION_NEW, &[I32, I64], &[Ptr]);
    pub const UNCAUGHT: Service = Service::new(abi::UNCAUGHT, &[I32], &[]);

    const fn new(name: &'static str, params: &'static [Type], results: &'static [Type]) -> Service {
        Service { name, params, results }
    }

    pub fn signature(self) -> Signature {
        Signature::new(self.params, self.results)
    }
}
