//! A module as a case: a WASI command is one run, and any other module gets runs of each export.

use super::instrument::reaching;
use super::witness::Witness;
use super::{Called, Stop, add_entry, retire, text_of};
use crate::hash;
use crate::outcome::{Ending, Outcome, Value};
use anyhow::Result;
use esper::import::{Dialect, Imported, Item};
use esper::ir::{
    Block, Builder, ConvertOp, Decls, Diagnostics, Linkage, Op, Signature, Symbol, Type, Unit,
    Values, abi, eval,
};
use esper_gen::Run;
use std::sync::LazyLock;

const RUNS_OF_AN_EXPORT: usize = 4;

/// A run hashes this much of a memory at most, since the VM pays for each word.
const HASHED_BYTES: usize = 128 << 10;
const HASH_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

static HOST: LazyLock<Unit> =
    LazyLock::new(|| esper::parse(include_str!("host.esp"), "host.esp").expect("it is valid"));

/// About how many instructions wasmtime may execute in one run.
#[derive(Clone, Copy)]
pub struct Fuel(pub u64);

impl Fuel {
    /// An instruction becomes a few steps at most, so the VM stays within its own limit.
    pub const FOR_FILES: Fuel = Fuel(crate::oracle::LIMITS.steps / 4);
}

/// The text of the case, and why each run that it lacks was left out. An error that is
/// [`Diagnostics`] is the importer's.
pub fn module_case(module: &[u8], name: &str, fuel: Fuel) -> Result<(String, Vec<&'static str>)> {
    let imported = esper::import::translate(module, name, Dialect::Program);
    let mut imported = imported.map_err(Diagnostics::from)?;
    esper::verify(&imported.unit)?;
    add_host(&mut imported.unit)?;
    let mut witness = Witness::compile(module)?;
    let runs = match imported.command {
        Some(main) => vec![run_command(&mut imported, main, &mut witness, fuel)?],
        None => {
            let mut rng = fastrand::Rng::with_seed(hash::stable(&[module]));
            run_exports(&mut imported, &mut witness, &mut rng, fuel)?
        }
    };
    let left_out = runs.iter().filter_map(|run| run.as_ref().err().copied()).collect();
    Ok((text_of(imported.unit, runs.into_iter().flatten().collect()), left_out))
}

/// A run with its outcome, or why it has none.
type Judged = Result<(Run, Outcome), &'static str>;

fn add_host(unit: &mut Unit) -> Result<(), Diagnostics> {
    for &symbol in unit.absorb(HOST.clone())?.values() {
        let decl = &mut unit.decls[symbol];
        if decl.linkage == Linkage::Export {
            decl.linkage = Linkage::Private;
            if let Some(name) = decl.name().strip_prefix(abi::PREFIX) {
                let name = format!("host.{name}");
                unit.decls.rename(symbol, &unit.decls.unused_name(&name))?;
            }
        }
    }
    Ok(())
}

fn host_symbol(decls: &Decls, name: &str) -> Symbol {
    decls.find(name).expect("host.esp declares it")
}

fn run_command(
    imported: &mut Imported,
    main: Symbol,
    witness: &mut Witness,
    fuel: Fuel,
) -> Result<Judged> {
    let unit = &mut imported.unit;
    for export in &imported.exports {
        retire(unit, export.entry)?;
    }
    let name = retire(unit, main)?;
    let entry = add_entry(unit, &name, Signature::new(&[], &[Type::I32]), |b, decls| {
        let args = [b.int(Type::I32, 1), b.addr(host_symbol(decls, "host.argv"))];
        let status = b.call(decls, main, &args);
        b.ret(&status);
    })?;
    let called = call_afresh(witness, "_start", &[], fuel)?.map(|_| vec![(Type::I32, 0)]);
    Ok(outcome(witness.take_output(), called).map(|shown| (Run { entry, args: vec![] }, shown)))
}

/// A run that returns also prints what it can have changed of the exported globals and memory.
fn run_exports(
    imported: &mut Imported,
    witness: &mut Witness,
    rng: &mut fastrand::Rng,
    fuel: Fuel,
) -> Result<Vec<Judged>> {
    let Imported { unit, exports, items, instantiate, release, .. } = imported;
    let writers = reaching(unit, |function, op| match op {
        Op::Store(address, _) => !matches!(function[address], Op::Addr(_)),
        _ => true,
    });
    let mut runs = Vec::new();
    for export in exports {
        let shown = items.iter().filter(|(_, item)| match item {
            Item::Memory { .. } => writers.contains(export.function),
            Item::Variable(..) => true,
            Item::Constant(..) => false,
        });
        let (name, signature) = (retire(unit, export.entry)?, unit.decls.signature(export.entry));
        let params = signature.params.clone();
        let entry = add_entry(unit, &name, signature.clone(), |b, decls| {
            let args = Values::from_slice(b.params(Block::ENTRY));
            b.call(decls, *instantiate, &[]);
            let results = b.call(decls, export.function, &args);
            shown.clone().for_each(|(_, item)| print_item(b, decls, item));
            b.call(decls, *release, &[]);
            b.ret(&results);
        })?;
        for round in 0..if params.is_empty() { 1 } else { RUNS_OF_AN_EXPORT } {
            let args: Vec<u64> = params.iter().map(|&ty| argument(rng, ty, round)).collect();
            let called = call_afresh(witness, &export.name, &args, fuel)?;
            let mut output = witness.take_output();
            for (name, item) in shown.clone().filter(|_| called.is_ok()) {
                let number = match item {
                    Item::Memory { .. } => hash_of(witness.memory(name)?),
                    _ => witness.global(name)?.1,
                };
                output.extend(format!("{}\n", number as i64).bytes());
            }
            runs.push(outcome(output, called).map(|shown| (Run { entry, args }, shown)));
        }
    }
    Ok(runs)
}

fn print_item(b: &mut Builder, decls: &Decls, item: &Item) {
    let mut load = |ty, global| {
        let address = b.addr(global);
        b.load(ty, address)
    };
    match *item {
        Item::Memory { base, length, .. } => {
            let (base, length) = (load(Type::Ptr, base), load(Type::I64, length));
            let most = b.constant(Type::I64, HASHED_BYTES as u64);
            b.call(decls, host_symbol(decls, "host.print_memory"), &[base, length, most]);
        }
        Item::Variable(ty, global) => {
            let mut bits = load(ty.as_int(), global);
            if ty.bits() < 64 {
                bits = b.convert(ConvertOp::Zext, Type::I64, bits);
            }
            b.call(decls, host_symbol(decls, abi::PRINT_I64), &[bits]);
        }
        Item::Constant(..) => {}
    }
}

/// What `$host.print_memory` prints.
fn hash_of(memory: &[u8]) -> u64 {
    let (words, _) = memory[..memory.len().min(HASHED_BYTES)].as_chunks();
    let mix = |hash: u64, &word| hash.wrapping_add(u64::from_le_bytes(word));
    words.iter().fold(memory.len() as u64, |hash, word| mix(hash, word).wrapping_mul(HASH_FACTOR))
}

/// Small numbers come first: they are what counts and addresses tend to need.
fn argument(rng: &mut fastrand::Rng, ty: Type, round: usize) -> u64 {
    let small = rng.u64(..24);
    let bits = match (ty, if round < 2 { 0 } else { rng.u8(..4) }) {
        (Type::F32, 0) => (small as f32 / 4.0 - 2.0).to_bits().into(),
        (Type::F64, 0) => (small as f64 / 4.0 - 2.0).to_bits(),
        (_, 0) => small,
        (_, 1) => (1u64 << rng.u32(..ty.bits())).wrapping_sub(rng.u64(..3)),
        (_, 2) => [u64::MAX, ty.sign_bit(), ty.sign_bit() - 1, 0][rng.usize(..4)],
        _ => rng.u64(..),
    };
    bits & ty.mask()
}

fn call_afresh(witness: &mut Witness, name: &str, args: &[u64], fuel: Fuel) -> Result<Called> {
    match witness.instantiate(&|_, _| None, fuel.0)? {
        Ok(()) => witness.call(name, args),
        Err(stop) => Ok(Err(stop)),
    }
}

/// Engines may differ in the bits of a NaN. The lanes are still held to those that the VM knows.
fn outcome(mut output: Vec<u8>, called: Called) -> Result<Outcome, &'static str> {
    let value =
        |(ty, bits)| if eval::is_nan(ty, bits) { Value::AnyNan } else { Value::Bits(ty, bits) };
    let ending = match called {
        Ok(results) => Ending::Returned(results.into_iter().map(value).collect()),
        Err(Stop::Trap) => Ending::Trapped,
        Err(Stop::Exit(status)) => {
            output.extend(format!("{status}\n").bytes());
            Ending::Trapped
        }
        Err(Stop::StackOverflow) => return Err("overflows the stack in wasmtime"),
        Err(Stop::OutOfFuel) => return Err("runs too long in wasmtime"),
    };
    Ok(Outcome::new(output, ending))
}
