//! Bugs to plant with `--plant`, to test the harness and whatever is built on it.
//!
//! Each is a narrow, wrong rewrite. It runs as part of its host, which is a pass or a back end; the
//! compiler itself knows nothing of it.

mod calls;
mod expansion;
mod expressions;
mod flags;
mod flow;
mod held_out;
mod memory;
mod narrow;
mod registers;
mod shapes;
mod table;
#[cfg(test)]
mod tests;

pub use expansion::Expansion;
pub use table::FAULTS;

use crate::imported::Generator;
use esper::ir::{Block, Function, Op, Terminator, Unit, Value, unknown_name};
use serde::{Deserialize, Serialize};

enum Rewrite {
    /// Gives the replacement of an instruction.
    Inst(fn(&Function, Value) -> Option<Op>),
    /// Changes a block; says whether it did.
    Block(fn(&mut Function, Block) -> bool),
    /// Gives the replacement of an instruction, and may add others before it.
    Expand(fn(&mut Expansion, Value) -> Option<Op>),
    /// Changes a copy of a terminator, which is kept on `Some`, and may add instructions before it.
    Ending(fn(&mut Expansion, &mut Terminator) -> Option<()>),
    /// The same for the arguments of each call and each edge.
    Moves(fn(&mut Expansion, &mut [Value]) -> Option<()>),
    /// Changes a function; says whether it did.
    Function(fn(&mut Function) -> bool),
}

pub struct Fault {
    pub name: &'static str,
    pub host: &'static str,
    pub about: &'static str,
    /// Only a fault that has one is in the catalogue. The others are there to test the harness.
    pub model: Option<Model>,
    rewrite: Rewrite,
}

/// The real bug that a fault follows.
#[derive(Clone, Copy)]
pub struct Model {
    /// Its file in `corpus/known_bugs`, as `KIND/NAME`. The fault changes a run of that file.
    pub case: &'static str,
    peers: Peers,
}

/// Which other generators can write a program that shows a fault.
///
/// An imported module has no arithmetic on `i8` or `i16`, no `i64` switch or index, no slot and no
/// unwinding. Csmith's also have no floats, no second result, no trap and no count past a width.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Peers {
    Neither,
    WasmSmith,
    Both,
}

const fn fault(
    name: &'static str,
    host: &'static str,
    about: &'static str,
    rewrite: Rewrite,
) -> Fault {
    Fault { name, host, about, model: None, rewrite }
}

/// Every fault, the held-out ones last.
fn all() -> impl Iterator<Item = &'static Fault> {
    FAULTS.iter().chain(held_out::HELD_OUT)
}

/// The faults that the harness is measured on.
pub fn catalogue() -> impl Iterator<Item = &'static Fault> {
    all().filter(|fault| fault.model.is_some())
}

/// An error suggests no held-out name.
fn position(name: &str) -> Result<usize, String> {
    let unknown = || unknown_name("fault", name, FAULTS.iter().map(|fault| fault.name));
    all().position(|fault| fault.name == name).ok_or_else(unknown)
}

fn at_position(index: usize) -> &'static Fault {
    FAULTS.get(index).unwrap_or_else(|| &held_out::HELD_OUT[index - FAULTS.len()])
}

impl Fault {
    const fn after(self, case: &'static str, peers: Peers) -> Fault {
        Fault { model: Some(Model { case, peers }), ..self }
    }

    /// Whether it is kept from whoever tunes the generator.
    pub fn is_held_out(&self) -> bool {
        held_out::HELD_OUT.iter().any(|fault| fault.name == self.name)
    }

    pub fn is_expressible_by(&self, generator: Generator) -> bool {
        let peers = self.model.map_or(Peers::Neither, |model| model.peers);
        match generator {
            Generator::Esper => true,
            Generator::WasmSmith => peers != Peers::Neither,
            Generator::Csmith => peers == Peers::Both,
        }
    }

    /// Whether it changed the unit.
    pub fn apply(&self, unit: &mut Unit) -> bool {
        let mut has_changed = false;
        let (decls, functions) = unit.functions_mut();
        for (_, function) in functions {
            let mut at = Expansion::new(decls, function);
            has_changed |= match self.rewrite {
                Rewrite::Block(rewrite) => {
                    function.blocks.keys().filter(|&block| rewrite(function, block)).count() > 0
                }
                Rewrite::Inst(rewrite) => at.each_inst(|at, inst| rewrite(at, inst)),
                Rewrite::Expand(rewrite) => at.each_inst(rewrite),
                Rewrite::Ending(rewrite) => at.each_terminator(rewrite),
                Rewrite::Moves(rewrite) => at.each_argument_list(rewrite),
                Rewrite::Function(rewrite) => rewrite(function),
            }
        }
        has_changed
    }
}

/// The faults of one campaign: each one's place among them all, and its host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Planted(Vec<(usize, String)>);

impl Planted {
    /// Reads `NAME` or `NAME@HOST`, where the host is a pass or one of `backends`.
    pub fn new(specs: &[String], backends: &[&str]) -> Result<Planted, String> {
        let hosts = esper::opt::PASSES.iter().map(|pass| pass.name).chain(backends.iter().copied());
        let plant = |spec: &String| {
            let (name, host) =
                spec.split_once('@').map_or((spec.as_str(), None), |(a, b)| (a, Some(b)));
            let index = position(name)?;
            match host.unwrap_or(at_position(index).host) {
                host if hosts.clone().any(|known| known == host) => Ok((index, host.to_owned())),
                host => Err(unknown_name("pass or back end", host, hosts.clone())),
            }
        };
        specs.iter().map(plant).collect::<Result<_, _>>().map(Planted)
    }

    pub fn at_their_hosts(faults: impl IntoIterator<Item = &'static Fault>) -> Planted {
        let plant =
            |fault: &Fault| (position(fault.name).expect("it is listed"), fault.host.into());
        Planted(faults.into_iter().map(plant).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &'static Fault> {
        self.0.iter().map(|planted| at_position(planted.0))
    }

    pub fn hosted_by(&self, host: &str) -> impl Iterator<Item = &'static Fault> {
        self.0.iter().filter(move |planted| planted.1 == host).map(|planted| at_position(planted.0))
    }
}
