//! Follows each function's code from its entry, and holds the unwind table to what the instructions
//! have done so far. Exceptions use only the rows at calls; debuggers and profilers use them all.

use super::instructions::{self, Column, Effect, Flow, Instruction, RSP, SP};
use super::{Function, Slice, container};
use anyhow::{Context, Result, bail, ensure};
use esper::ir::{Arch, CodegenOptions, Features};
use gimli::{BaseAddresses, CfaRule, CieOrFde, EhFrame, LittleEndian, Register, RegisterRule};
use gimli::{UnwindContext, UnwindSection, UnwindTableRow};
use object::{File, Object, ObjectSection};
use rustc_hash::FxHashMap;

/// The stack may grow by this much at once, or it could step over a guard page.
const PAGE: i64 = 4096;

struct Processor {
    decode: fn(&[u8]) -> Option<Instruction>,
    stack: Column,
    /// What a call pushes.
    return_address: i64,
    /// Whether a function must give this register back as it was.
    is_kept: fn(Column) -> bool,
}

const X64: Processor = Processor {
    decode: instructions::x64,
    stack: RSP,
    return_address: 8,
    is_kept: |column| matches!(column, 3 | 6 | 12..=15),
};

const ARM64: Processor = Processor {
    decode: instructions::arm64,
    stack: SP,
    return_address: 0,
    is_kept: |column| matches!(column, 19..=30 | 72..=79),
};

/// Addresses count from the stack pointer before the call.
#[derive(Clone, Default)]
struct State {
    pointers: FxHashMap<Column, i64>,
    /// Where each kept register was first stored.
    saved: FxHashMap<Column, i64>,
}

pub fn check(file: &File, functions: &[Function], options: &CodegenOptions) -> Result<()> {
    let processor = if options.target.arch() == Arch::Arm64 { &ARM64 } else { &X64 };
    let mut tables = rows_by_function(file)?;
    for Function { name, addresses, code, .. } in functions {
        let (size, rows) = tables.remove(&addresses.start).unwrap_or_default();
        ensure!(size == code.len() as u64, "the unwind table does not cover '{name}'");
        follow(processor, code, &rows, options.features).with_context(|| format!("'{name}'"))?;
    }
    Ok(())
}

/// Each with its offset in the function.
type Rows = Vec<(u64, UnwindTableRow<usize>)>;

/// By a function's address, its size and its rows.
fn rows_by_function(file: &File) -> Result<FxHashMap<u64, (u64, Rows)>> {
    let mut tables = FxHashMap::default();
    let Some(section) = file.section_by_name(".eh_frame") else { return Ok(tables) };
    let relocations: FxHashMap<_, _> = section.relocations().collect();
    let frames = EhFrame::from(Slice::new(section.data()?, LittleEndian));
    let (bases, mut context) = (BaseAddresses::default().set_eh_frame(0), UnwindContext::new());
    let mut entries = frames.entries(&bases);
    while let Some(entry) = entries.next()? {
        let CieOrFde::Fde(entry) = entry else { continue };
        let entry = entry.parse(EhFrame::cie_from_offset)?;
        // Without its relocation, the field that names the function points at itself.
        let start = entry.initial_address();
        let function = relocations.get(&start).context("an unwind record names no function")?;
        let (mut rows, mut table) = (Vec::new(), entry.rows(&frames, &bases, &mut context)?);
        while let Some(row) = table.next_row()? {
            rows.push((row.start_address() - start, row.clone()));
        }
        tables.insert(container::target_of(file, function)?, (entry.len(), rows));
    }
    Ok(tables)
}

/// Visits each instruction that direct jumps reach, once.
fn follow(processor: &Processor, code: &[u8], rows: &Rows, features: Features) -> Result<()> {
    let mut entry = State::default();
    entry.pointers.insert(processor.stack, -processor.return_address);
    let (mut pending, mut is_seen) = (vec![(0, entry)], vec![false; code.len()]);
    while let Some((at, mut state)) = pending.pop() {
        if is_seen.get_mut(at).is_none_or(|is_seen| std::mem::replace(is_seen, true)) {
            continue;
        }
        let inst = (processor.decode)(&code[at..]);
        let inst = inst.with_context(|| format!("has no instruction at {at:#x}"))?;
        let row = &rows[rows.partition_point(|row| row.0 <= at as u64) - 1].1;
        ensure!(features.contains(inst.needs), "uses {} unasked at {at:#x}", inst.needs);
        state
            .check(processor, row, inst.flow)
            .and_then(|()| inst.effects.iter().try_for_each(|&it| state.apply(processor, it)))
            .map_err(|error| anyhow::anyhow!("{error} at {at:#x}"))?;
        if let Flow::Jump(distance) | Flow::Branch(distance) = inst.flow {
            pending.push((at.wrapping_add_signed(distance as isize), state.clone()));
        }
        if matches!(inst.flow, Flow::Next | Flow::Call | Flow::Branch(_)) {
            pending.push((at + inst.length, state));
        }
    }
    Ok(())
}

impl State {
    fn check(&self, processor: &Processor, row: &UnwindTableRow<usize>, flow: Flow) -> Result<()> {
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else {
            bail!("has no plain frame address");
        };
        ensure!(self.pointers.get(&register.0) == Some(&-offset), "has a wrong frame address");
        let stack = self.pointers.get(&processor.stack);
        for (register, rule) in row.registers() {
            // On x86-64 the return address has a column, though it is in no register.
            let slot = match (processor.stack, register.0) {
                (RSP, 16) => Some(&-8),
                _ => self.saved.get(&register.0),
            };
            ensure!(
                slot.map(|&slot| RegisterRule::Offset(slot)).as_ref() == Some(rule),
                "is said to have saved a register where it has not"
            );
        }
        match flow {
            Flow::Call => {
                ensure!(stack.is_none_or(|at| at % 16 == 0), "calls with an unaligned stack");
                let is_told = |&column: &Column| row.register(Register(column)).is_some();
                ensure!(self.saved.keys().all(is_told), "does not tell where it saved a register");
            }
            Flow::Return => {
                ensure!(stack == Some(&-processor.return_address), "returns with another stack");
            }
            _ => {}
        }
        Ok(())
    }

    fn apply(&mut self, processor: &Processor, effect: Effect) -> Result<()> {
        match effect {
            Effect::Add(to, from, bytes) => {
                let is_leap = to == processor.stack && from == to && bytes < -PAGE;
                ensure!(!is_leap, "can step over a guard page");
                match self.pointers.get(&from) {
                    Some(&address) => self.pointers.insert(to, address + bytes),
                    None => self.pointers.remove(&to),
                };
            }
            Effect::Store(from, base, offset) => {
                if let Some(base) = self.pointers.get(&base).filter(|_| (processor.is_kept)(from)) {
                    self.saved.entry(from).or_insert(base + offset);
                }
            }
            Effect::Change(register) => _ = self.pointers.remove(&register),
        }
        Ok(())
    }
}
