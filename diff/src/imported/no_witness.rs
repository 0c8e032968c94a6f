//! Stands in for witness.rs in a build without wasmtime.

use super::{Called, Stop};
use anyhow::{Result, bail};
use esper::import::Provided;
use esper::ir::Type;

pub enum Witness {}

impl Witness {
    pub fn compile(_module: &[u8]) -> Result<Witness> {
        bail!("wasmtime is missing (build esper-diff with its default features)")
    }

    pub fn instantiate(
        &mut self,
        _provide: &dyn Fn(&str, &str) -> Option<Provided>,
        _fuel: u64,
    ) -> Result<Result<(), Stop>> {
        match *self {}
    }

    pub fn call(&mut self, _name: &str, _args: &[u64]) -> Result<Called> {
        match *self {}
    }

    pub fn global(&mut self, _name: &str) -> Result<(Type, u64)> {
        match *self {}
    }

    pub fn memory(&mut self, _name: &str) -> Result<&[u8]> {
        match *self {}
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        match *self {}
    }
}
