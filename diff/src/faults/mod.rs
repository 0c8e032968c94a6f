//! Bugs to plant with `--plant`, to test the harness and whatever is built on it.
//!
//! Each is a narrow, wrong rewrite. It runs as part of its host, which is a pass or a back end; the
//! compiler itself knows nothing of it.

mod expressions;
mod flow;
mod memory;
mod table;

pub use table::FAULTS;

use esper::ir::{Block, Decls, Function, Op, Type, Unit, Value, unknown_name};
use serde::{Deserialize, Serialize};

enum Rewrite {
    /// Gives the replacement of an instruction.
    Inst(fn(&Function, Value) -> Option<Op>),
    /// Changes a block; says whether it did.
    Block(fn(&mut Function, Block) -> bool),
    /// Gives the replacement of an instruction, and may add others before it.
    Expand(fn(&mut Expansion, Value) -> Option<Op>),
    /// Changes a function; says whether it did.
    Function(fn(&mut Function) -> bool),
}

/// A function in which one instruction is being replaced.
struct Expansion<'a> {
    decls: &'a Decls,
    function: &'a mut Function,
    /// The block's instructions before that one.
    earlier: Vec<Value>,
}

impl Expansion<'_> {
    fn add(&mut self, op: Op, ty: Type) -> Value {
        *self.earlier.push_mut(self.function.create(op, &[ty]))
    }
}

pub struct Fault {
    pub name: &'static str,
    pub host: &'static str,
    pub about: &'static str,
    rewrite: Rewrite,
}

impl Fault {
    /// Whether it changed the unit.
    pub fn apply(&self, unit: &mut Unit) -> bool {
        let mut has_changed = false;
        let (decls, functions) = unit.functions_mut();
        for (_, function) in functions {
            match self.rewrite {
                Rewrite::Block(rewrite) => {
                    function.blocks.keys().for_each(|block| has_changed |= rewrite(function, block))
                }
                Rewrite::Inst(rewrite) => {
                    has_changed |= expand(decls, function, |at, inst| rewrite(at.function, inst))
                }
                Rewrite::Expand(rewrite) => has_changed |= expand(decls, function, rewrite),
                Rewrite::Function(rewrite) => has_changed |= rewrite(function),
            }
        }
        has_changed
    }
}

fn expand(
    decls: &Decls,
    function: &mut Function,
    rewrite: impl Fn(&mut Expansion, Value) -> Option<Op>,
) -> bool {
    let mut has_changed = false;
    let mut at = Expansion { decls, function, earlier: Vec::new() };
    for block in at.function.blocks.keys() {
        for inst in at.function[block].insts.clone() {
            if let Some(op) = rewrite(&mut at, inst) {
                at.function[inst] = op;
                has_changed = true;
            }
            at.earlier.push(inst);
        }
        at.function[block].insts = std::mem::take(&mut at.earlier);
    }
    has_changed
}

/// The faults of one campaign: each one's index in [`FAULTS`], and its host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Planted(Vec<(usize, String)>);

impl Planted {
    /// Reads `NAME` or `NAME@HOST`, where the host is a pass or one of `backends`.
    pub fn new(specs: &[String], backends: &[&str]) -> Result<Planted, String> {
        let hosts = esper::opt::PASSES.iter().map(|pass| pass.name).chain(backends.iter().copied());
        let plant = |spec: &String| {
            let (name, host) =
                spec.split_once('@').map_or((spec.as_str(), None), |(a, b)| (a, Some(b)));
            let index = FAULTS.iter().position(|fault| fault.name == name);
            let index = index.ok_or_else(|| {
                unknown_name("fault", name, FAULTS.iter().map(|fault| fault.name))
            })?;
            match host.unwrap_or(FAULTS[index].host) {
                host if hosts.clone().any(|known| known == host) => Ok((index, host.to_owned())),
                host => Err(unknown_name("pass or back end", host, hosts.clone())),
            }
        };
        specs.iter().map(plant).collect::<Result<_, _>>().map(Planted)
    }

    pub fn hosted_by(&self, host: &str) -> impl Iterator<Item = &'static Fault> {
        self.0.iter().filter(move |planted| planted.1 == host).map(|planted| &FAULTS[planted.0])
    }
}
