//! The harness's side of `driver.esp`: the plan that it follows and the records that it writes.
//!
//! The plan and its thunks are a unit of their own, compiled by esper. An outside compiler so spends
//! no time on them, and every run crosses between two compilers' code.

use super::Toolchain;
use crate::lanes::{Outcomes, Trouble};
use crate::outcome::{Ending, Outcome};
use crate::process::{self, Finished};
use esper::ir::{
    Arch, Builder, Code, CodegenOptions, CompareOp, Diagnostics, Edge, Function, Global, Init,
    Linkage, OptLevel, Os, PAD_PARAMS, Signature, Symbol, Terminator, Type, TypeDef, TypeRef, Unit,
    abi,
};
use esper::runtime::Flavor;
use esper_gen::Run;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

/// What the driver calls the runtime's printing functions.
pub const PRINTERS: [(&str, &str); 2] = [(abi::PRINT_I64, "drv_print"), (abi::WRITE, "drv_write")];

/// The driver for a toolchain's target and runtime.
pub fn unit(toolchain: &Toolchain) -> Unit {
    let system: &[&str] = match toolchain.target.os() {
        Os::Windows => &[include_str!("driver_windows.esp")],
        Os::MacOs => &[include_str!("driver_signals.esp"), include_str!("driver_macos.esp")],
        _ => &[include_str!("driver_signals.esp"), include_str!("driver_linux.esp")],
    };
    let mut text = include_str!("driver.esp").to_owned() + &system.concat();
    if toolchain.flavor == Flavor::None {
        text += &include_str!("own_heap.esp").replace("$esp_", &format!("${}", toolchain.prefix));
    }
    parse(&text, toolchain)
}

fn parse(text: &str, toolchain: &Toolchain) -> Unit {
    let mut unit = esper::ir::parse(text, "driver.esp").expect("the driver is valid");
    unit.layout_for(toolchain.target);
    unit
}

/// One unit of a batch. Its symbols are those of the whole batch.
pub struct Member {
    pub runs: Vec<Run>,
    /// Its table of globals, and their total size.
    pub globals: (Symbol, u64),
    pub unwinds: bool,
    pub patience: Duration,
    pub longest_output: usize,
}

struct PlannedRun {
    member: usize,
    /// Where it starts in the plan.
    word: usize,
    results: Signature,
}

pub struct Plan {
    pub unit: Unit,
    /// What a library of the batch needs if it can take nothing from the driver.
    pub relay: Option<Unit>,
    runs: Vec<PlannedRun>,
    members: usize,
    patience: Duration,
}

fn define(
    unit: &mut Unit,
    name: &str,
    element: TypeRef,
    length: u64,
    init: Init,
) -> Result<(), Diagnostics> {
    let ty = unit.decls.types.intern(TypeDef::Array(element, length.max(1)))?;
    unit.decls.declare_global(name, Linkage::Export, Global { ty, is_const: false, init })?;
    Ok(())
}

fn define_words(unit: &mut Unit, name: &str, words: &[u64]) -> Result<(), Diagnostics> {
    let items = words.iter().map(|&word| Init::Scalar(word)).collect();
    define(unit, name, Type::I64.into(), words.len() as u64, Init::List(items))
}

fn import(unit: &mut Unit, name: &str, signature: Signature) -> Result<Symbol, Diagnostics> {
    match unit.decls.find(name) {
        Some(symbol) => Ok(symbol),
        None => Ok(unit.decls.declare_function(name, Linkage::Extern, signature)?),
    }
}

impl Plan {
    pub fn new(
        batch: &Unit,
        members: &[Member],
        toolchain: &Toolchain,
    ) -> Result<Plan, Diagnostics> {
        let mut unit = Unit::new("plan");
        unit.layout_for(toolchain.target);
        let (mut words, mut entries, mut runs) = (Vec::new(), Vec::new(), Vec::new());
        let (mut total_patience, mut most_results) = (Duration::ZERO, 1);
        for (index, member) in members.iter().enumerate() {
            let table = Global { ty: Type::Ptr.into(), is_const: true, init: Init::Zero };
            let table = unit.decls.declare_global(
                batch.decls[member.globals.0].name(),
                Linkage::Extern,
                table,
            )?;
            let patience = member.patience * toolchain.slowdown();
            total_patience += patience;
            let mut indices = FxHashMap::default();
            for run in &member.runs {
                let signature = batch.decls.signature(run.entry);
                if let Entry::Vacant(unseen) = indices.entry(run.entry) {
                    let entry =
                        import(&mut unit, batch.decls[run.entry].name(), signature.clone())?;
                    let thunk = thunk(&mut unit, entry, member.unwinds, toolchain)?;
                    let (args, results) = (signature.params.len(), signature.results.len());
                    let numbers = [
                        args,
                        results,
                        patience.as_micros() as usize,
                        2 * member.longest_output + 4096,
                    ];
                    let addresses = [thunk, table].map(|symbol| Init::Address(symbol, 0));
                    let numbers = numbers.map(|number| Init::Scalar(number as u64));
                    unseen.insert(entries.len() as u64);
                    entries.push(Init::List(addresses.into_iter().chain(numbers).collect()));
                    most_results = most_results.max(results as u64);
                }
                runs.push(PlannedRun {
                    member: index,
                    word: words.len(),
                    results: signature.clone(),
                });
                words.push(indices[&run.entry]);
                words.extend(&run.args);
            }
        }
        words.push(u64::MAX);

        let entry = [Type::Ptr, Type::Ptr, Type::I64, Type::I64, Type::I64, Type::I64];
        let entry = unit.decls.types.intern(TypeDef::Struct(entry.map(TypeRef::from).to_vec()))?;
        define(&mut unit, "drv_entries", entry, entries.len() as u64, Init::List(entries))?;
        define_words(&mut unit, "drv_plan", &words)?;
        let calls = match toolchain.target.arch() {
            Arch::Arm64 => [64, 222, 215, 134, 103, 94],
            _ => [1, 9, 11, 13, 38, 231],
        };
        define_words(&mut unit, "drv_calls", &calls)?;
        define(&mut unit, "drv_results", Type::I64.into(), most_results, Init::Zero)?;
        let saved = members.iter().map(|member| member.globals.1).max().unwrap_or(0);
        define(&mut unit, "drv_saved", Type::I8.into(), saved, Init::Zero)?;
        let mut relay =
            toolchain.has_closed_library().then(|| parse(include_str!("relay.esp"), toolchain));
        define_unbound(relay.as_mut().unwrap_or(&mut unit), batch)?;
        Ok(Plan { unit, relay, runs, members: members.len(), patience: total_patience })
    }

    /// Runs the linked batch, starting it again after each run that ends the process.
    pub fn execute(&self, toolchain: &Toolchain, program: &Path) -> Result<Outcomes, Trouble> {
        let mut outcomes: Outcomes = vec![Vec::new(); self.members];
        let mut next = 0;
        while let Some(first) = self.runs.get(next) {
            let finished = toolchain.execute(program, &[first.word.to_string()], self.patience)?;
            let mut records =
                Records { bytes: &finished.stdout, heap_counts: (0, 0), output: Vec::new() };
            let started_at = next;
            let death = loop {
                let Some(run) = self.runs.get(next) else { break None };
                match records.next_run(&run.results.results) {
                    Ok(outcome) => outcomes[run.member].push(Some(outcome)),
                    Err(None) if finished.code() == Some(0) && next > started_at => break None,
                    Err(signal) => break Some(death(signal, &finished)),
                }
                next += 1;
            };
            if is_out_of_memory(&finished) {
                // When the heap runs out is unspecified, so none of these traps says anything.
                for run in &self.runs[started_at..next] {
                    let is_trap = |outcome: &mut Outcome| outcome.ending == Ending::Trapped;
                    outcomes[run.member]
                        .iter_mut()
                        .for_each(|outcome| drop(outcome.take_if(is_trap)));
                }
            }
            if let Some(ending) = death {
                let member = self.runs[next].member;
                outcomes[member].push(Some(Outcome::new(records.output, ending)));
                next += self.runs[next..].iter().take_while(|run| run.member == member).count();
            }
        }
        Ok(outcomes)
    }
}

pub fn is_out_of_memory(finished: &Finished) -> bool {
    String::from_utf8_lossy(&finished.stderr).contains(Code::RtOutOfMemory.name())
}

/// `signal` is one that the driver caught.
fn death(signal: Option<i32>, finished: &Finished) -> Ending {
    match signal {
        Some(libc::SIGPROF) => Ending::Hung,
        Some(signal) => Ending::Crashed(format!("killed by {}", process::signal_name(signal))),
        None if finished.status.is_none() => Ending::Hung,
        None => Ending::Crashed(finished.describe()),
    }
}

/// Gives the externs that no comparable run reaches something to link to.
fn define_unbound(unit: &mut Unit, batch: &Unit) -> Result<(), Diagnostics> {
    let externs = batch.decls.symbols().values().filter(|decl| decl.linkage == Linkage::Extern);
    for decl in externs.filter(|decl| PRINTERS.iter().all(|printer| printer.1 != decl.name())) {
        let symbol =
            unit.decls.declare_function(decl.name(), Linkage::Export, Signature::default())?;
        unit.define(symbol, Function::new(&[]));
    }
    Ok(())
}

/// `(arguments: ptr, results: ptr) -> i8`: calls `entry`. On an uncaught exception it returns 1,
/// with the code as the first result.
fn thunk(
    unit: &mut Unit,
    entry: Symbol,
    unwinds: bool,
    toolchain: &Toolchain,
) -> Result<Symbol, Diagnostics> {
    let is_c = toolchain.has_c();
    let signature = unit.decls.signature(entry).clone();
    let name = format!("thunk.{}", unit.decls[entry].name());
    let thunk = Signature::new(&[Type::Ptr; 2], &[Type::I8]);
    let thunk = unit.decls.declare_function(&name, Linkage::Private, thunk)?;
    let mut b = Builder::new(&unit.decls, thunk);
    let (arguments, results) = (b.function().params()[0], b.function().params()[1]);
    if toolchain.has_closed_library() {
        connect_relay(unit, &mut b)?;
    }
    let word = |b: &mut Builder, base, index: usize| {
        let index = b.int(Type::I64, index as i64);
        b.index(Type::I64, base, index)
    };
    let load = |(index, &ty)| {
        let address = word(&mut b, arguments, index);
        b.load(ty, address)
    };
    let args: Vec<_> = signature.params.iter().enumerate().map(load).collect();

    let returned = b.new_block(&signature.results);
    if !unwinds {
        let values = b.call(&unit.decls, entry, &args);
        b.jump(returned, &values);
    } else {
        let pad = b.new_block(&PAD_PARAMS[..if is_c { 1 } else { 3 }]);
        let exception = b.params(pad)[0];
        let (code, catch);
        if is_c {
            let pending = import(unit, abi::PENDING, Signature::new(&[], &[Type::Ptr]))?;
            let code_of =
                import(unit, abi::EXCEPTION_CODE, Signature::new(&[Type::Ptr], &[Type::I32]))?;
            catch = Some(import(unit, abi::CATCH, Signature::new(&[Type::Ptr], &[]))?);
            let values = b.call(&unit.decls, entry, &args);
            let place = b.call(&unit.decls, pending, &[])[0];
            let (thrown, null) = (b.load(Type::Ptr, place), b.null());
            b.store(place, null);
            let has_thrown = b.compare(CompareOp::Ne, thrown, null);
            let edges = [Edge::new(pad, &[thrown]), Edge::new(returned, &values)];
            b.terminate(Terminator::Branch(has_thrown, edges));
            b.switch_to(pad);
            code = b.call(&unit.decls, code_of, &[exception])[0];
        } else {
            b.invoke(entry, &args, returned, pad);
            b.switch_to(pad);
            (code, catch) = (b.params(pad)[1], None);
        }
        b.store(results, code);
        match catch {
            Some(catch) => drop(b.call(&unit.decls, catch, &[exception])),
            None => b.catch(exception),
        }
        let yes = b.int(Type::I8, 1);
        b.ret(&[yes]);
    }
    b.switch_to(returned);
    for (index, value) in b.params(returned).to_vec().into_iter().enumerate() {
        let address = word(&mut b, results, index);
        b.store(address, value);
    }
    let no = b.int(Type::I8, 0);
    b.ret(&[no]);
    unit.define(thunk, b.into_unverified()?);
    Ok(thunk)
}

/// Hands the driver's printing functions to `relay.esp`.
fn connect_relay(unit: &mut Unit, b: &mut Builder) -> Result<(), Diagnostics> {
    let print = import(unit, PRINTERS[0].1, Signature::new(&[Type::I64], &[]))?;
    let write = import(unit, PRINTERS[1].1, Signature::new(&[Type::Ptr, Type::I64], &[]))?;
    let connect = import(unit, "drv_connect", Signature::new(&[Type::Ptr; 2], &[]))?;
    let printers = [b.addr(print), b.addr(write)];
    b.call(&unit.decls, connect, &printers);
    Ok(())
}

/// Compiles the driver or a plan.
pub fn compile(unit: &Unit, toolchain: &Toolchain) -> Result<Vec<u8>, Trouble> {
    let options = CodegenOptions {
        opt: OptLevel::O0,
        debug_info: false,
        ..toolchain.options(Default::default())
    };
    Ok(esper::native::compile(unit, &options).map_err(anyhow::Error::from)?)
}

/// What one process wrote.
struct Records<'a> {
    bytes: &'a [u8],
    /// The totals after the last whole run.
    heap_counts: (u64, u64),
    /// What the unfinished run has printed.
    output: Vec<u8>,
}

impl<'a> Records<'a> {
    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.bytes.split_off(..usize::try_from(length).ok()?)
    }

    fn word(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.take(8)?.try_into().ok()?))
    }

    /// The next whole run; or else the signal that ended the process, if it could tell.
    fn next_run(&mut self, results: &[Type]) -> Result<Outcome, Option<i32>> {
        let mut ending = None;
        loop {
            let (tag, word) = (self.take(1).ok_or(None)?[0], self.word().ok_or(None)?);
            match tag {
                b'p' => writeln!(self.output, "{}", word as i64).map_err(|_| None)?,
                b'w' => {
                    let bytes = self.take(word).ok_or(None)?;
                    self.output.extend(bytes);
                }
                b'r' => {
                    let words = self.take(word).ok_or(None)?.as_chunks().0.iter();
                    ending =
                        Some(Ending::returned(results, words.copied().map(u64::from_le_bytes)));
                }
                b't' => ending = Some(Ending::Trapped),
                b'x' => ending = Some(Ending::Threw(word as i32)),
                b'h' => {
                    let totals = (word, self.word().ok_or(None)?);
                    let before = std::mem::replace(&mut self.heap_counts, totals);
                    let heap_counts =
                        Some((totals.0.wrapping_sub(before.0), totals.1.wrapping_sub(before.1)));
                    return Ok(Outcome {
                        ending: ending.ok_or(None)?,
                        output: std::mem::take(&mut self.output),
                        heap_counts,
                    });
                }
                b'k' => return Err(Some(word as i32)),
                _ => return Err(None),
            }
        }
    }
}
