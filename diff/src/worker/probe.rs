//! Finds the operation that a back end gets wrong, with one more run and no reduction.
//!
//! The unit is made to print every value as it is defined and every block as it is entered. The
//! first record that differs from the VM's names the culprit. Printing can hide a bug, such as one
//! in register allocation; then there is no answer, and reduction has to find it.

use super::trial::{Loaded, Runner, Trial};
use crate::lanes::Trouble;
use crate::oracle;
use crate::settings::Settings;
use anyhow::Result;
use esper::ir::{
    Block, Call, Callee, Function, Linkage, Op, Signature, Symbol, Terminator, Type, Unit, Value,
    abi,
};
use esper::opt::Trace;
use esper::vm::Vm;
use esper_gen::{Program, Run};
use rustc_hash::FxHashMap;

/// A longer run would print too much.
const MOST_STEPS: u64 = 1 << 20;

/// A record is a site's number as an `i32`, then 8 bytes for its value.
const RECORD: usize = 12;

/// A place that prints, and what is to blame if its record is the first to be wrong.
struct Site {
    if_value_is_wrong: Option<&'static str>,
    if_next_site_is_wrong: Option<&'static str>,
}

/// For each suspect, which is a trial, its unit after the passes and its failing run.
pub fn first_wrong_operations<'a>(
    runner: &Runner,
    suspects: impl Iterator<Item = (&'a Trial<'a>, &'a Unit, usize)>,
) -> Result<Vec<Option<&'static str>>> {
    let probes: Vec<_> = suspects
        .map(|(trial, unit, run)| {
            let run = &trial.case.case.program.runs[run];
            let is_short = trial.case.reference(runner.target()).longest_run <= MOST_STEPS;
            let (unit, sites) = is_short.then(|| instrument(unit, run)).flatten()?;
            let case = Loaded::new(Program { unit, runs: vec![run.clone()] }.into(), None);
            Some((case, sites, Settings { passes: Some(Vec::new()), ..trial.settings.clone() }))
        })
        .collect();
    let trials: Vec<Trial> = (probes.iter().enumerate())
        .filter_map(|(member, probe)| {
            probe.as_ref().map(|(case, _, settings)| Trial {
                member,
                case,
                settings: settings.clone(),
            })
        })
        .collect();
    let (mut ready, mut subjects) = (Vec::new(), Vec::new());
    for trial in &trials {
        if let Some(subject) = runner
            .subject(trial, &mut Trace::default())
            .ok()
            .filter(|subject| subject.expected.len() == 1)
        {
            ready.push((trial.member, subject.expected[0]));
            subjects.push(subject);
        }
    }
    let mut operations = vec![None; probes.len()];
    let outcomes = match (!subjects.is_empty()).then(|| runner.execute(subjects)) {
        Some(Ok(outcomes)) => outcomes,
        Some(Err(Trouble::Broken(error))) => return Err(error),
        _ => return Ok(operations),
    };
    for ((member, expected), outcomes) in ready.into_iter().zip(outcomes) {
        if let (Some(Some(actual)), Some((_, sites, _))) = (outcomes.first(), &probes[member]) {
            operations[member] = first_wrong(sites, &expected.output, &actual.output);
        }
    }
    Ok(operations)
}

fn first_wrong(sites: &[Site], expected: &[u8], actual: &[u8]) -> Option<&'static str> {
    let (expected, actual) = (expected.as_chunks::<RECORD>().0, actual.as_chunks::<RECORD>().0);
    let site =
        |index: usize| sites.get(u32::from_le_bytes(*expected.get(index)?.first_chunk()?) as usize);
    let index = (0..expected.len()).find(|&index| actual.get(index) != Some(&expected[index]))?;
    match actual.get(index) {
        Some(record) if record[..4] != expected[index][..4] => {
            site(index.checked_sub(1)?)?.if_next_site_is_wrong
        }
        Some(_) => site(index)?.if_value_is_wrong,
        // It trapped or crashed, perhaps in an instruction that prints nothing.
        None => None,
    }
}

/// A copy of `unit` that prints records and nothing else.
fn instrument(unit: &Unit, run: &Run) -> Option<(Unit, Vec<Site>)> {
    // Only values that never depend on an address or on uninitialised bytes can be compared.
    let mut is_plain: FxHashMap<(Symbol, Value), bool> = FxHashMap::default();
    let mut vm = Vm::new(unit, oracle::LIMITS);
    vm.watch(|function, value, bits| {
        *is_plain.entry((function, value)).or_insert(true) &= bits.is_some()
    });
    vm.run(run.entry, &run.args);
    drop(vm);

    let mut unit = unit.clone();
    let printers = [abi::PRINT_I64, abi::WRITE].map(|name| unit.decls.find(name));
    for printer in printers.into_iter().flatten() {
        unit.decls.rename(printer, &unit.decls.unused_name("silenced")).ok()?;
        if unit.body(printer).is_none() {
            let mut silent = Function::new(&unit.decls.signature(printer).params);
            silent[Block::ENTRY].terminator = Terminator::Return(Default::default());
            unit.decls[printer].linkage = Linkage::Private;
            unit.define(printer, silent);
        }
    }
    let write = unit
        .decls
        .declare_function(abi::WRITE, Linkage::Extern, Signature::new(&[Type::Ptr, Type::I64], &[]))
        .ok()?;
    let record =
        unit.decls.types.intern(esper::ir::TypeDef::Array(Type::I8.into(), RECORD as u64)).ok()?;
    let mut sites = Vec::new();
    for (symbol, function) in unit.functions_mut().1 {
        let is_plain = |function: &Function, value| {
            is_plain.get(&(symbol, value)) == Some(&true) && function.ty(value) != Type::Ptr
        };
        let slot = function.create(Op::Slot(record), &[Type::Ptr]);
        Printer { function, write, slot, sites: &mut sites }.print_everywhere(is_plain);
    }
    Some((unit, sites))
}

struct Printer<'a> {
    function: &'a mut Function,
    write: Symbol,
    slot: Value,
    sites: &'a mut Vec<Site>,
}

impl Printer<'_> {
    fn print_everywhere(&mut self, is_plain: impl Fn(&Function, Value) -> bool) {
        for block in self.function.blocks.keys() {
            let insts = std::mem::take(&mut self.function[block].insts);
            if block == Block::ENTRY {
                self.function[block].insts.push(self.slot);
            }
            self.print(block, None, None);
            for param in self.function[block].params.clone() {
                if is_plain(self.function, param) {
                    self.print(block, Some(param), None);
                }
            }
            for inst in insts {
                self.function[block].insts.push(inst);
                // A wrong load or call result is a symptom of something earlier.
                let mut is_culpable = !matches!(self.function[inst], Op::Load(_) | Op::Call(_));
                self.function
                    .each_operand(inst, |operand| is_culpable &= is_plain(self.function, operand));
                let name = is_culpable.then(|| self.function.op_name(inst));
                for result in self.function.results(inst) {
                    if is_plain(self.function, result) {
                        self.print(block, Some(result), name);
                    }
                }
            }
            if let Terminator::Branch(value, _) | Terminator::Switch { value, .. } =
                self.function[block].terminator
            {
                let name =
                    is_plain(self.function, value).then(|| self.function[block].terminator.name());
                self.print(block, None, None).if_next_site_is_wrong = name;
            }
        }
    }

    fn print(
        &mut self,
        block: Block,
        value: Option<Value>,
        operation: Option<&'static str>,
    ) -> &mut Site {
        let (function, slot) = (&mut *self.function, self.slot);
        let mut constant = |ty, bits| function.append(block, Op::Const(bits), &[ty]);
        let number = constant(Type::I32, self.sites.len() as u64);
        let [zero, offset, length] = [0, 4, RECORD as u64].map(|bits| constant(Type::I64, bits));
        function.append(block, Op::Store(slot, number), &[]);
        let rest = function.append(block, Op::Index(Type::I8.into(), slot, offset), &[Type::Ptr]);
        for stored in [zero].into_iter().chain(value) {
            function.append(block, Op::Store(rest, stored), &[]);
        }
        let call = function
            .calls
            .push(Call { callee: Callee::Direct(self.write), args: [slot, length][..].into() });
        function.append(block, Op::Call(call), &[]);
        self.sites.push_mut(Site { if_value_is_wrong: operation, if_next_site_is_wrong: None })
    }
}
