//! The machine's state, its public face, and what each instruction does.

use crate::cell::Cell;
use crate::coverage::Coverage;
use crate::host::memory_limit;
use crate::memory::{Access, Kind, Memory, ObjectId};
use crate::{Ending, Externs, Host, Interrupt, Limits, Outcome, Reason, Unspecified, compute};
use esper_ir::entity::EntityRef;
use esper_ir::{Block, Code, Function, Loc, Op, Symbol, Target, Type, Types, Unit, Value, eval};
use rustc_hash::FxHashMap;
use std::borrow::Cow;

/// A call in progress.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub symbol: Symbol,
    pub function: &'a Function,
    pub block: Block,
    /// How many of the block's instructions, and then its terminator, have started.
    pub started: usize,
    /// Where this call's values start in [`Vm::cells`], and its slots in [`Vm::slots`].
    pub first_cell: usize,
    pub first_slot: usize,
    /// An estimate of the stack that compiled code would use, up to and including this call.
    pub stack_bytes: u64,
}

impl Frame<'_> {
    #[inline]
    pub fn cell(&self, value: Value) -> usize {
        self.first_cell + value.index()
    }

    /// The instruction that started last, unless that is the terminator.
    pub fn current(&self) -> Option<Value> {
        self.function[self.block].insts.get(self.started.saturating_sub(1)).copied()
    }

    pub fn loc(&self) -> Loc {
        let terminator = self.function[self.block].terminator_loc;
        self.current().map_or(terminator, |inst| self.function.loc(inst))
    }
}

/// An exception that a pad has received and not ended.
pub(crate) struct Exception {
    pub object: ObjectId,
    pub invoke: Loc,
    pub code_and_data: [Cell; 2],
}

/// Runs the functions of a verified unit.
pub struct Vm<'a> {
    pub(crate) unit: &'a Unit,
    pub(crate) limits: Limits,
    types: Cow<'a, Types>,
    pub(crate) memory: Memory,
    pub(crate) externs: Externs<'a>,
    pub(crate) coverage: Coverage,
    /// The position of each case, for the large switches that have run.
    pub(crate) switches: FxHashMap<(Symbol, Block), FxHashMap<u64, usize>>,
    /// The callers of the running function.
    pub(crate) callers: Vec<Frame<'a>>,
    pub(crate) cells: Vec<Cell>,
    /// Arguments or results on their way, so that they are assigned all at once.
    pub(crate) moving: Vec<Cell>,
    pub(crate) slots: Vec<ObjectId>,
    pub(crate) exceptions: Vec<Exception>,
    pub(crate) steps: u64,
    pub(crate) unspecified_loc: Option<Loc>,
    allocations: u64,
    frees: u64,
    refused_halloc: Option<u64>,
    watcher: Option<Watcher<'a>>,
}

type Watcher<'a> = Box<dyn FnMut(Symbol, Value, Option<u64>) + 'a>;

impl<'a> Vm<'a> {
    /// A machine with the pointer size that the unit is laid out for.
    pub fn new(unit: &'a Unit, limits: Limits) -> Vm<'a> {
        Vm::with_pointer_size(unit, limits, unit.decls.types.pointer_size())
    }

    /// A machine with 4-byte or 8-byte pointers.
    pub fn with_pointer_size(unit: &'a Unit, limits: Limits, pointer_size: u32) -> Vm<'a> {
        let mut types = Cow::Borrowed(&unit.decls.types);
        if types.pointer_size() != pointer_size {
            let mut other = Unit::default();
            other.decls.types = types.into_owned();
            other.layout_for(if pointer_size == 4 { Target::Wasm32 } else { Target::X86_64Linux });
            types = Cow::Owned(other.decls.types);
        }
        Vm {
            unit,
            limits,
            memory: Memory::new(&unit.decls, &types, limits.memory),
            types,
            externs: Externs::new(&unit.decls, limits),
            coverage: Coverage::new(unit),
            switches: FxHashMap::default(),
            callers: Vec::new(),
            cells: Vec::new(),
            moving: Vec::new(),
            slots: Vec::new(),
            exceptions: Vec::new(),
            steps: 0,
            unspecified_loc: None,
            allocations: 0,
            frees: 0,
            refused_halloc: None,
            watcher: None,
        }
    }

    pub fn unit(&self) -> &'a Unit {
        self.unit
    }

    /// Makes `host` the body of the extern function `name`, if the unit has one. It gets the
    /// arguments and fills in the results, all as zero-extended bits.
    pub fn bind(
        &mut self,
        name: &str,
        host: impl FnMut(&mut Host, &[u64], &mut [u64]) -> Result<(), Interrupt> + 'a,
    ) {
        self.externs.bind(name, host);
    }

    /// Calls `watcher` whenever a parameter or result gets a value: with its bits if they are the
    /// same in every implementation.
    pub fn watch(&mut self, watcher: impl FnMut(Symbol, Value, Option<u64>) + 'a) {
        self.watcher = Some(Box::new(watcher));
    }

    /// The program's memory between runs, to prepare `ptr` arguments or follow `ptr` results.
    pub fn host(&mut self) -> Host<'_> {
        Host::new(&mut self.memory, &[])
    }

    /// Calls `entry`. Globals and the heap keep what earlier runs left.
    pub fn run(&mut self, entry: Symbol, args: &[u64]) -> Outcome {
        (self.steps, self.allocations, self.frees, self.refused_halloc) = (0, 0, 0, None);
        (self.memory.unspecified, self.unspecified_loc) = (None, None);
        self.coverage.start_run();
        let ending = self.start(entry, args).unwrap_or_else(Ending::Failed);

        self.callers.clear();
        self.release_slots(0);
        self.exceptions.drain(..).for_each(|exception| self.memory.release(exception.object));
        let loc = self.unspecified_loc.unwrap_or_default();
        Outcome {
            ending,
            output: self.externs.take_output(),
            steps: self.steps,
            allocations: self.allocations,
            frees: self.frees,
            unspecified: self.memory.unspecified.map(|reason| Unspecified { reason, loc }),
        }
    }

    /// The size that `halloc` found no room for, if that is why the last run trapped.
    pub fn refused_halloc(&self) -> Option<u64> {
        self.refused_halloc
    }

    /// Goes back to the initial globals and an empty heap.
    pub fn reset(&mut self) {
        self.memory.reset();
    }

    /// Adds what the last run executed to the running total.
    pub fn keep_coverage(&mut self) {
        self.coverage.keep();
    }

    /// The instructions and terminators that kept runs executed, each counted once.
    pub fn covered_instructions(&self) -> usize {
        self.coverage.total
    }

    /// How many of one block's instructions and terminator, from its start, kept runs executed.
    pub fn covered_in(&self, function: Symbol, block: Block) -> usize {
        self.coverage.kept_in(function, block)
    }

    #[inline]
    pub(crate) fn set(&mut self, frame: &Frame, value: Value, cell: Cell) {
        self.cells[frame.cell(value)] = cell;
        if let Some(watcher) = &mut self.watcher {
            watcher(frame.symbol, value, (cell.marks == 0).then_some(cell.bits));
        }
    }

    pub(crate) fn release_slots(&mut self, first: usize) {
        self.slots.drain(first..).rev().for_each(|slot| self.memory.release(slot));
    }

    /// Executes an instruction that is not a call.
    #[inline(always)]
    pub(crate) fn execute(&mut self, frame: &mut Frame, inst: Value) -> Result<(), Interrupt> {
        let (function, memory, step) = (frame.function, &mut self.memory, self.steps);
        let cells = &self.cells[frame.first_cell..];
        let get = |value: Value| &cells[value.index()];
        let result = match function[inst] {
            Op::Param | Op::Extra(_) | Op::Call(_) | Op::Nop => return Ok(()),
            Op::Const(bits) => Cell::known(bits),
            Op::Addr(symbol) => memory.address_of(symbol),
            Op::SizeOf(ty) => Cell::known(self.types.size_of(ty)),
            Op::Copy(a) => *get(a),
            Op::Unary(op, a) => compute::unary(op, function.ty(inst), get(a), step)?,
            Op::Binary(op, a, b) => memory.binary(op, function.ty(inst), get(a), get(b), step)?,
            Op::Compare(op, a, b) => memory.compare(op, function.ty(a), get(a), get(b))?,
            Op::Overflow(op, a, b) => {
                let (ty, a, b) = (function.ty(inst), get(a), get(b));
                let taint = a.taint()? | b.taint()?;
                let (bits, overflowed) = eval::overflow(op, ty, a.bits, b.bits);
                let flag = Value::new(inst.index() + 1);
                self.set(frame, flag, Cell::tainted(overflowed.into(), Type::I8, taint));
                Cell::tainted(bits, ty, taint)
            }
            Op::Convert(op, a) => {
                memory.convert(op, function.ty(a), function.ty(inst), get(a), step)?
            }
            Op::Select(condition, yes, no) => {
                let condition = memory.truth(get(condition), function.ty(condition))?;
                compute::select(&condition, get(yes), get(no), function.ty(inst), memory)
            }
            Op::Slot(ty) => {
                let size = self.types.size_of(ty);
                let slot = memory.allocate(Kind::Slot, size).ok_or_else(memory_limit)?;
                self.slots.push(slot.origin.object);
                frame.use_stack(size, memory);
                slot
            }
            Op::Load(address) => {
                let width = memory.width(function.ty(inst));
                let place = memory.locate(get(address), width.into(), Access::Read)?;
                memory.load(place, width)
            }
            Op::Store(address, value) => {
                let width = memory.width(function.ty(value));
                let place = memory.locate(get(address), width.into(), Access::Write)?;
                if get(value).marks != 0 {
                    memory.reserve_origins(1)?;
                }
                memory.store(place, width, get(value));
                return Ok(());
            }
            Op::Field(ty, base, field) => {
                memory.offset(get(base), self.types.offset_of(ty, field), 0)?
            }
            Op::Index(ty, base, index) => {
                let count = function.ty(index).signed(get(index).bits) as u64;
                let distance = count.wrapping_mul(self.types.size_of(ty));
                memory.offset(get(base), distance, get(index).taint()?)?
            }
            Op::MemMove(to, from, length) => {
                return move_bytes(memory, get(to), get(from), get(length));
            }
            Op::MemSet(to, byte, length) => {
                return set_bytes(memory, get(to), get(byte), get(length));
            }
            Op::Halloc(size) => {
                let size = memory.observe(get(size))?;
                let Some(pointer) = memory.allocate(Kind::Heap, size) else {
                    memory.not_comparable(Reason::HeapExhausted);
                    self.refused_halloc = Some(size);
                    return Err(Interrupt::Trap);
                };
                self.allocations += 1;
                pointer
            }
            Op::Free(pointer) => {
                self.frees += u64::from(free(memory, get(pointer))?);
                return Ok(());
            }
            Op::Catch(exception) => {
                let exception = *get(exception);
                return self.end_exception(&exception).map(drop);
            }
        };
        self.set(frame, inst, result);
        Ok(())
    }
}

fn move_bytes(memory: &mut Memory, to: &Cell, from: &Cell, length: &Cell) -> Result<(), Interrupt> {
    to.taint().and(from.taint())?;
    let length = memory.observe(length)?;
    if length != 0 {
        let from = memory.locate(from, length, Access::Read)?;
        let to = memory.locate(to, length, Access::Write)?;
        memory.copy(to, from, length as usize)?;
    }
    Ok(())
}

fn set_bytes(memory: &mut Memory, to: &Cell, byte: &Cell, length: &Cell) -> Result<(), Interrupt> {
    let taint = to.taint().and(byte.taint())?;
    let length = memory.observe(length)?;
    if length != 0 {
        let to = memory.locate(to, length, Access::Write)?;
        memory.overwrite(to, length as usize, taint).fill(byte.bits as u8);
    }
    Ok(())
}

/// Returns whether there was something to free.
fn free(memory: &mut Memory, pointer: &Cell) -> Result<bool, Interrupt> {
    if pointer.bits | pointer.marks == 0 {
        return Ok(false);
    }
    let Some(object) = memory.start_of(pointer, Kind::Heap)? else {
        let message = "this pointer is not one that 'halloc' gave, or it is freed already";
        return Err(Code::ExecBadFree.says(message).into());
    };
    memory.release(object);
    Ok(true)
}
