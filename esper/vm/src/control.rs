//! Control flow: the main loop, edges, calls and unwinding. The call stack is a vector, so a
//! program's recursion never uses ours.

use crate::cell::Cell;
use crate::host::memory_limit;
use crate::machine::{Exception, Frame};
use crate::memory::{Kind, Memory};
use crate::{Ending, Host, Interrupt, Observed, Reason, Vm, entry_body};
use esper_ir::{
    Block, Call, Callee, Code, Diagnostic, Edge, Function, Op, Symbol, Terminator, Type, Value,
};
use smallvec::{SmallVec, smallvec};

/// Half of the usual 8 MiB, since the size of a compiled frame is only estimated.
const COMPARABLE_STACK: u64 = 4 << 20;
/// A switch with more cases gets a table.
const SEARCHED_CASES: usize = 64;

impl Frame<'_> {
    pub(crate) fn use_stack(&mut self, bytes: u64, memory: &mut Memory) {
        self.stack_bytes += bytes;
        if self.stack_bytes > COMPARABLE_STACK {
            memory.not_comparable(Reason::DeepStack);
        }
    }
}

impl<'a> Vm<'a> {
    pub(crate) fn start(&mut self, entry: Symbol, args: &[u64]) -> Result<Ending, Diagnostic> {
        let function = entry_body(self.unit, entry, args)?;
        if self.memory.is_full() {
            return Err(
                Code::ExecMemoryLimit.says("the globals need more memory than the VM may have")
            );
        }
        self.take_from_host(&self.unit.decls.signature(entry).params, args);
        let mut frame = self.open_frame(entry, function, 0, 0);

        let ending = loop {
            let mut interrupt = match self.interpret(&mut frame) {
                Ok(results) => break Ending::Returned(results),
                Err(interrupt) => interrupt,
            };
            self.leave_block(&frame);
            // A binding's throw starts here. One that is already uncaught comes straight back.
            if let Interrupt::Throw { code, data } = interrupt {
                let exception = [Cell::known((code as u32).into()), Cell::known(data as u64)];
                match self.unwind(&mut frame, exception) {
                    Ok(()) => continue,
                    Err(uncaught) => interrupt = uncaught,
                }
            }
            match interrupt {
                Interrupt::Trap => return Ok(Ending::Trapped),
                Interrupt::Throw { code, data } => break Ending::Threw { code, data },
                Interrupt::Fail(fault) => return Err(Diagnostic { loc: frame.loc(), ..*fault }),
            }
        };
        match self.exceptions.first() {
            None => Ok(ending),
            Some(leaked) => Err(Code::ExecLeakedException.at(
                leaked.invoke,
                "this pad's exception was passed to neither 'catch' nor 'resume'",
            )),
        }
    }

    /// Runs until the entry function returns.
    fn interpret(&mut self, frame: &mut Frame<'a>) -> Result<Vec<Observed>, Interrupt> {
        let step_limit = self.limits.steps.wrapping_sub(1);
        'blocks: loop {
            let function = frame.function;
            let block = &function[frame.block];
            for &inst in &block.insts[frame.started..] {
                self.step(frame, step_limit)?;
                if let Op::Call(call) = function[inst] {
                    self.leave_block(frame);
                    self.call(frame, &function[call])?;
                    continue 'blocks;
                }
                self.execute(frame, inst)?;
            }
            self.step(frame, step_limit)?;
            self.leave_block(frame);
            if let Some(results) = self.terminate(frame, &block.terminator)? {
                return Ok(results);
            }
        }
    }

    #[inline(always)]
    fn step(&mut self, frame: &mut Frame, limit: u64) -> Result<(), Interrupt> {
        if self.memory.unspecified.is_some() {
            self.place_unspecified(frame);
        }
        frame.started += 1;
        if self.steps > limit {
            return Err(self.limits.out_of_steps().into());
        }
        self.steps += 1;
        Ok(())
    }

    #[inline]
    fn leave_block(&mut self, frame: &Frame) {
        self.coverage.record(frame.symbol, frame.block, frame.started);
        self.place_unspecified(frame);
    }

    /// Called before control moves on, so that a new reason gets the place of what caused it.
    #[inline]
    fn place_unspecified(&mut self, frame: &Frame) {
        if self.memory.unspecified.is_some() && self.unspecified_loc.is_none() {
            self.unspecified_loc = Some(frame.loc());
        }
    }

    /// Gives the results once the entry function returns.
    #[inline(always)]
    fn terminate(
        &mut self,
        frame: &mut Frame<'a>,
        terminator: &'a Terminator,
    ) -> Result<Option<Vec<Observed>>, Interrupt> {
        let function = frame.function;
        let get = |value: Value| self.cells[frame.cell(value)];
        self.moving.clear();
        match terminator {
            Terminator::Jump(edge) => self.follow(frame, edge),
            Terminator::Branch(condition, edges) => {
                let truth = self.memory.truth(&get(*condition), function.ty(*condition))?;
                let is_zero = self.memory.observe(&truth)? == 0;
                self.follow(frame, &edges[usize::from(is_zero)]);
            }
            Terminator::Switch { value, cases, edges } => {
                let bits = self.memory.observe(&get(*value))?;
                let case = self.find_case(frame, cases, bits);
                self.follow(frame, &edges[case.map_or(0, |case| case + 1)]);
            }
            Terminator::Return(values) if self.callers.is_empty() => {
                let results = values.iter().map(|&value| {
                    observe_result(
                        &mut self.memory,
                        &self.cells[frame.cell(value)],
                        function.ty(value),
                    )
                });
                let results = results.collect::<Result<_, _>>()?;
                self.place_unspecified(frame);
                return Ok(Some(results));
            }
            Terminator::Return(values) => {
                self.pass(frame, values);
                self.close_frame(frame);
                self.receive_results(frame);
            }
            Terminator::Trap => return Err(Interrupt::Trap),
            Terminator::Unreachable => {
                return Err(Code::ExecUnreachable.says("control reached 'unreachable'").into());
            }
            Terminator::Invoke(call, _) => self.call(frame, &function[*call])?,
            Terminator::Throw(code, data) => {
                let exception = [get(*code), get(*data)];
                exception[0].taint().and(exception[1].taint())?;
                self.unwind(frame, exception)?;
            }
            Terminator::Resume(exception) => {
                let exception = get(*exception);
                let exception = self.end_exception(&exception)?;
                self.unwind(frame, exception)?;
            }
        }
        Ok(None)
    }

    fn find_case(&mut self, frame: &Frame, cases: &[u64], bits: u64) -> Option<usize> {
        if cases.len() <= SEARCHED_CASES {
            return cases.iter().position(|&case| case == bits);
        }
        let table = self.switches.entry((frame.symbol, frame.block));
        table.or_insert_with(|| cases.iter().copied().zip(0..).collect()).get(&bits).copied()
    }

    /// Enters the target of `edge`, whose first parameters get what is already moving.
    #[inline(always)]
    fn follow(&mut self, frame: &mut Frame, edge: &Edge) {
        self.place_unspecified(frame);
        self.moving.extend(edge.args.iter().map(|&arg| self.cells[frame.cell(arg)]));
        (frame.block, frame.started) = (edge.block, 0);
        self.assign(frame, frame.function[edge.block].params.iter().copied());
    }

    #[inline(always)]
    fn assign(&mut self, frame: &Frame, targets: impl Iterator<Item = Value>) {
        for (index, target) in targets.enumerate() {
            self.set(frame, target, self.moving[index]);
        }
    }

    /// Sets `values` moving to another function.
    fn pass(&mut self, frame: &Frame, values: &[Value]) {
        self.moving.clear();
        self.moving.extend(values.iter().map(|&value| self.cells[frame.cell(value)]));
        if self.moving.iter().any(Cell::is_uninitialised) {
            self.memory.not_comparable(Reason::UninitialisedInCall);
        }
        self.place_unspecified(frame);
    }

    fn call(&mut self, frame: &mut Frame<'a>, call: &Call) -> Result<(), Interrupt> {
        let callee = self.resolve(frame, call.callee)?;
        let Some(function) = self.unit.body(callee) else {
            self.call_extern(frame, callee, &call.args)?;
            self.receive_results(frame);
            return Ok(());
        };
        if self.callers.len() + 1 >= self.limits.depth as usize {
            return Err(self.limits.too_deep().into());
        }
        let first_cell = frame.first_cell + frame.function.value_count();
        // Like a byte of memory, half of a cell is bookkeeping that the limit does not count.
        let missing = (first_cell + function.value_count()).saturating_sub(self.cells.len());
        if !self.memory.has_room_for((size_of::<Cell>() / 2 * first_cell) as u64)
            || self.cells.try_reserve(missing).is_err()
            || self.callers.try_reserve(1).is_err()
        {
            return Err(memory_limit());
        }
        self.pass(frame, &call.args);
        self.callers.push(*frame);
        *frame = self.open_frame(callee, function, first_cell, frame.stack_bytes);
        Ok(())
    }

    fn resolve(&mut self, frame: &Frame, callee: Callee) -> Result<Symbol, Interrupt> {
        let (signature, address) = match callee {
            Callee::Direct(symbol) => return Ok(symbol),
            Callee::Indirect(signature, address) => (signature, self.cells[frame.cell(address)]),
        };
        let decls = &self.unit.decls;
        let message = match self.memory.start_of(&address, Kind::Function)?.map(Memory::symbol) {
            Some(symbol) if decls.sig_ref(symbol.into()) == Some(signature) => return Ok(symbol),
            Some(symbol) => format!("'${}' does not have this signature", decls[symbol].name()),
            None => "this pointer is not the address of a function".to_owned(),
        };
        Err(Code::ExecBadCall.says(message).into())
    }

    /// Starts `function` on the arguments that are moving.
    fn open_frame(
        &mut self,
        symbol: Symbol,
        function: &'a Function,
        first_cell: usize,
        stack_bytes: u64,
    ) -> Frame<'a> {
        // A definition runs before its uses, so cells left by earlier calls are never read.
        let end = first_cell + function.value_count();
        if self.cells.len() < end {
            self.cells.resize(end, Cell::default());
        }
        let (block, first_slot) = (Block::ENTRY, self.slots.len());
        let mut frame =
            Frame { symbol, function, block, started: 0, first_cell, first_slot, stack_bytes };
        frame.use_stack(64 + 8 * function.value_count() as u64, &mut self.memory);
        self.assign(&frame, function.params().iter().copied());
        frame
    }

    /// Goes back to the caller, if there is one.
    fn close_frame(&mut self, frame: &mut Frame<'a>) -> bool {
        self.release_slots(frame.first_slot);
        self.callers.pop().map(|caller| *frame = caller).is_some()
    }

    /// Hands what is moving to the `call` or `invoke` that `frame` waits at.
    fn receive_results(&mut self, frame: &mut Frame<'a>) {
        let function = frame.function;
        match frame.current() {
            Some(call) => self.assign(frame, function.results(call)),
            None => self.follow(frame, &function[frame.block].terminator.edges()[0]),
        }
    }

    /// Leaves the results moving.
    fn call_extern(
        &mut self,
        frame: &Frame,
        callee: Symbol,
        args: &[Value],
    ) -> Result<(), Interrupt> {
        let cells: SmallVec<[Cell; 4]> =
            args.iter().map(|&arg| self.cells[frame.cell(arg)]).collect();
        let types: SmallVec<[Type; 16]> = args.iter().map(|&arg| frame.function.ty(arg)).collect();
        let mut bits = SmallVec::<[u64; 8]>::new();
        for (cell, &ty) in cells.iter().zip(&types) {
            let memory = &mut self.memory;
            bits.push(if ty == Type::Ptr { memory.expose(cell)? } else { memory.observe(cell)? });
        }
        let result_types = &self.unit.decls.signature(callee).results;
        let mut results: SmallVec<[u64; 4]> = smallvec![0; result_types.len()];
        let pointers = cells.iter().zip(&types).filter(|&(_, &ty)| ty == Type::Ptr);
        self.memory.lent.extend(pointers.map(|(&cell, _)| cell));
        let mut host = Host::new(&mut self.memory, &types);
        let called = self.externs.call(callee, &mut host, &bits, &mut results);
        self.take_from_host(result_types, &results);
        self.memory.lent.clear();
        called
    }

    /// Sets moving the values that the host gives.
    fn take_from_host(&mut self, types: &[Type], values: &[u64]) {
        let cells =
            types.iter().zip(values).map(|(&ty, &bits)| self.memory.given_by_host(ty, bits));
        self.moving.clear();
        self.moving.extend(cells);
    }

    /// Takes an exception's code and data to the nearest pad. Without one, the error is the throw.
    fn unwind(&mut self, frame: &mut Frame<'a>, [code, data]: [Cell; 2]) -> Result<(), Interrupt> {
        self.place_unspecified(frame);
        let pad = loop {
            match (frame.current(), &frame.function[frame.block].terminator) {
                (None, Terminator::Invoke(_, [_, pad])) => break pad,
                _ if self.close_frame(frame) => {}
                _ => {
                    let (code, data) = (self.memory.observe(&code)?, self.memory.observe(&data)?);
                    self.place_unspecified(frame);
                    return Err(Interrupt::Throw { code: code as i32, data: data as i64 });
                }
            }
        };
        let exception = self.memory.allocate(Kind::Exception, 0).ok_or_else(memory_limit)?;
        let (object, invoke) = (exception.origin.object, frame.loc());
        self.exceptions.push(Exception { object, invoke, code_and_data: [code, data] });
        self.moving.clear();
        self.moving.extend([exception, code, data]);
        self.follow(frame, pad);
        Ok(())
    }

    /// Returns the exception's code and data.
    pub(crate) fn end_exception(&mut self, pointer: &Cell) -> Result<[Cell; 2], Interrupt> {
        let object = self.memory.start_of(pointer, Kind::Exception)?;
        let Some(index) = self.exceptions.iter().rposition(|held| Some(held.object) == object)
        else {
            let message = "this is not an exception, or it was caught or resumed already";
            return Err(Code::ExecBadException.says(message).into());
        };
        let exception = self.exceptions.swap_remove(index);
        self.memory.release(exception.object);
        Ok(exception.code_and_data)
    }
}

fn observe_result(memory: &mut Memory, cell: &Cell, ty: Type) -> Result<Observed, Interrupt> {
    if cell.is_any_nan(ty) {
        return Ok(Observed::AnyNan);
    }
    if ty == Type::Ptr {
        memory.expose(cell)?;
    }
    memory.observe(cell).map(Observed::Bits)
}
