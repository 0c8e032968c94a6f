//! Bugs to plant with `--plant`, to test the harness and whatever is built on it.
//!
//! Each is a narrow, wrong rewrite. It runs as part of its host, which is a pass or a back end; the
//! compiler itself knows nothing of it.

use esper::ir::BinaryOp::*;
use esper::ir::{
    Block, CompareOp, ConvertOp, Function, Op, Terminator, Type, UnaryOp, Unit, Value, unknown_name,
};
use serde::{Deserialize, Serialize};

enum Rewrite {
    /// Gives the replacement of an instruction.
    Inst(fn(&Function, Value) -> Option<Op>),
    /// Changes a block; says whether it did.
    Block(fn(&mut Function, Block) -> bool),
}

pub struct Fault {
    pub name: &'static str,
    pub host: &'static str,
    pub about: &'static str,
    rewrite: Rewrite,
}

/// `pattern if guard => replacement`, over the function `f` and the instruction `v`.
macro_rules! inst {
    ($f:ident $v:ident: $pattern:pat $(if $guard:expr)? => $replacement:expr) => {
        Rewrite::Inst(|$f, $v| match $f[$v] {
            $pattern $(if $guard)? => Some($replacement),
            _ => None,
        })
    };
}

const fn fault(
    name: &'static str,
    host: &'static str,
    about: &'static str,
    rewrite: Rewrite,
) -> Fault {
    Fault { name, host, about, rewrite }
}

fn is_constant(function: &Function, value: Value) -> bool {
    function.constant(value).is_some()
}

fn is_bitrev(function: &Function, inst: Value) -> bool {
    matches!(function[inst], Op::Unary(UnaryOp::Bitrev, _))
}

#[rustfmt::skip]
pub static FAULTS: &[Fault] = &[
    fault("signed-compare", "const_fold", "an i32 lt.s with a constant compares unsigned",
        inst!(f v: Op::Compare(CompareOp::LtS, a, b) if f.ty(a) == Type::I32 && is_constant(f, b) => Op::Compare(CompareOp::LtU, a, b))),
    fault("signed-remainder", "strength", "rem.s by a constant is unsigned",
        inst!(f v: Op::Binary(RemS, a, b) if is_constant(f, b) => Op::Binary(RemU, a, b))),
    fault("narrow-roundtrip", "peephole", "zext of a trunc gives back the original",
        Rewrite::Inst(|f, v| match f[v] {
            Op::Convert(ConvertOp::Zext, narrow) => match f[narrow] {
                Op::Convert(ConvertOp::Trunc, wide) if f.ty(wide) == f.ty(v) => Some(Op::Copy(wide)),
                _ => None,
            },
            _ => None,
        })),
    fault("swapped-arguments", "copy_prop", "a jump backwards swaps two arguments", Rewrite::Block(swap_arguments)),
    fault("lost-case", "cf_opt", "a switch loses its negative cases", Rewrite::Block(lose_cases)),
    fault("lost-store", "dce", "an i16 store through an index is dropped",
        inst!(f v: Op::Store(address, value) if f.ty(value) == Type::I16 && matches!(f[address], Op::Index(..)) => Op::Nop)),
    fault("narrow-shift", "x64", "an i16 shr.s shifts zeros in",
        inst!(f v: Op::Binary(ShrS, a, b) if f.ty(v) == Type::I16 => Op::Binary(ShrU, a, b))),
    fault("unsigned-to-float", "x64", "itof.u of an i64 is signed",
        inst!(f v: Op::Convert(ConvertOp::ItofU, a) if f.ty(a) == Type::I64 => Op::Convert(ConvertOp::ItofS, a))),
    fault("float-select", "x64", "an f64 select on a float comparison picks the other arm",
        inst!(f v: Op::Select(c, a, b) if f.ty(v) == Type::F64 && matches!(f[c], Op::Compare(_, x, _) if f.ty(x).is_float()) => Op::Select(c, b, a))),
    fault("narrow-rotate", "c", "an i8 rotl turns right",
        inst!(f v: Op::Binary(Rotl, a, b) if f.ty(v) == Type::I8 => Op::Binary(Rotr, a, b))),

    fault("wild-load", "x64", "a load through an index reads address 0", Rewrite::Block(load_from_null)),
    fault("endless-loop", "x64", "a block with a bitrev jumps to itself", Rewrite::Block(loop_for_ever)),
    fault("ill-typed", "peephole", "a bitrev becomes an fneg",
        inst!(f v: Op::Unary(UnaryOp::Bitrev, a) => Op::Unary(UnaryOp::Fneg, a))),
    fault("compiler-panic", "peephole", "panics on a bitrev",
        Rewrite::Inst(|f, v| is_bitrev(f, v).then(|| panic!("planted panic")))),
    fault("compiler-abort", "cf_opt", "aborts on a bitrev",
        Rewrite::Inst(|f, v| is_bitrev(f, v).then(|| std::process::abort()))),
    fault("compiler-hang", "dce", "never ends on a bitrev",
        Rewrite::Inst(|f, v| is_bitrev(f, v).then(|| loop { std::hint::spin_loop() }))),
];

fn swap_arguments(function: &mut Function, block: Block) -> bool {
    let edges = function[block].terminator.edges();
    let swappable = edges.iter().position(|edge| {
        edge.block <= block
            && matches!(edge.args[..], [.., a, b] if function.ty(a) == function.ty(b))
    });
    let Some(edge) = swappable else { return false };
    let args = &mut function[block].terminator.edges_mut()[edge].args;
    let last = args.len() - 1;
    args.swap(last - 1, last);
    true
}

fn lose_cases(function: &mut Function, block: Block) -> bool {
    let Terminator::Switch { value, .. } = function[block].terminator else { return false };
    let sign = function.ty(value).sign_bit();
    let Terminator::Switch { cases, edges, .. } = &mut function[block].terminator else {
        return false;
    };
    let negative = (0..cases.len()).filter(|&case| cases[case] >= sign);
    negative.map(|case| edges[case + 1] = edges[0].clone()).count() > 0
}

fn load_from_null(function: &mut Function, block: Block) -> bool {
    let is_indexed = |&inst: &Value| matches!(function[inst], Op::Load(address) if matches!(function[address], Op::Index(..)));
    let Some(position) = function[block].insts.iter().position(is_indexed) else { return false };
    let (load, null) =
        (function[block].insts[position], function.create(Op::Const(0), &[Type::Ptr]));
    function[block].insts.insert(position, null);
    function[load] = Op::Load(null);
    true
}

fn loop_for_ever(function: &mut Function, block: Block) -> bool {
    let has_bitrev = function[block].insts.iter().any(|&inst| is_bitrev(function, inst));
    if has_bitrev {
        let spin = function.add_block(&[]);
        function[spin].terminator = Terminator::Jump(spin.into());
        function[block].terminator = Terminator::Jump(spin.into());
    }
    has_bitrev
}

impl Fault {
    /// Whether it changed the unit.
    pub fn apply(&self, unit: &mut Unit) -> bool {
        let mut has_changed = false;
        for (_, function) in unit.functions_mut().1 {
            match self.rewrite {
                Rewrite::Block(rewrite) => {
                    function.blocks.keys().for_each(|block| has_changed |= rewrite(function, block))
                }
                Rewrite::Inst(rewrite) => {
                    for inst in function.insts().collect::<Vec<_>>() {
                        if let Some(op) = rewrite(function, inst) {
                            function[inst] = op;
                            has_changed = true;
                        }
                    }
                }
            }
        }
        has_changed
    }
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
