//! The machine's public face, and everything for which the handlers stop.

use crate::memory::Memory;
use crate::perform::{Callee, FRAME_HEADER, Registers, State, address, pointer};
use crate::step::Stop;
use crate::translate::{Pinned, Program, ROOT_SITE};
use esper_ir::{Code, Diagnostic, Linkage, Symbol, Target, Type, Unit};
use esper_vm::{Ending, Externs, Host, Interrupt, Limits, Observed, Outcome, entry_body};
use smallvec::{SmallVec, smallvec};
use std::slice;

/// Runs the functions of a unit without looking for anything undefined.
pub struct FastVm<'a> {
    unit: &'a Unit,
    limits: Limits,
    memory: Memory,
    program: Program<'a>,
    externs: Externs<'a>,
    state: State,
    /// The exceptions that pads hold. Each is on the heap, as its code and data.
    exceptions: Vec<u64>,
    allocations: u64,
    frees: u64,
    refused_halloc: Option<u64>,
}

impl<'a> FastVm<'a> {
    /// Refuses a unit that is laid out for 4-byte pointers, that refers to an extern global, or
    /// whose globals pass the limit on memory.
    ///
    /// # Safety
    ///
    /// The program's pointers are addresses in this process, and nothing checks them. The unit must
    /// verify, and no run of it may be undefined. Every pointer that the embedder gives it, and
    /// every access through a [`Host`], must be one that the checked VM would allow.
    pub unsafe fn new(unit: &'a Unit, limits: Limits) -> Result<FastVm<'a>, Diagnostic> {
        unit.check_layout(Target::HOST)?;
        refuse_extern_globals(unit)?;
        let memory = Memory::new(&unit.decls, limits.memory).ok_or_else(Limits::out_of_memory)?;
        let pinned = Pinned::find(unit);
        let globals = pinned.map_or([memory.transfer; 2], |Pinned { base, limit }| {
            [memory.addresses[base], memory.addresses[limit]]
        });
        let mut state = State {
            saved: Registers::default(),
            host_floor: 0,
            stack_end: 0,
            calls_left: 0,
            steps_left: 0,
            pinned: globals.map(|global| pointer::<u64>(global).cast_const()),
            rare_steps: Vec::new(),
        };
        Ok(FastVm {
            unit,
            limits,
            memory,
            program: Program::new(unit, pinned, limits.steps != 0, &mut state.rare_steps),
            externs: Externs::new(&unit.decls, limits),
            state,
            exceptions: Vec::new(),
            allocations: 0,
            frees: 0,
            refused_halloc: None,
        })
    }

    pub fn unit(&self) -> &'a Unit {
        self.unit
    }

    /// As [`esper_vm::Vm::bind`].
    pub fn bind(
        &mut self,
        name: &str,
        host: impl FnMut(&mut Host, &[u64], &mut [u64]) -> Result<(), Interrupt> + 'a,
    ) {
        self.externs.bind(name, host);
    }

    /// The program's memory between runs, to prepare `ptr` arguments or follow `ptr` results.
    pub fn host(&mut self) -> Host<'_> {
        Host::new(&mut self.memory, &[])
    }

    /// As [`esper_vm::Vm::refused_halloc`].
    pub fn refused_halloc(&self) -> Option<u64> {
        self.refused_halloc
    }

    /// Goes back to the initial globals and an empty heap. Translated code is kept.
    pub fn reset(&mut self) {
        self.exceptions.clear();
        self.memory.reset();
    }

    /// Calls `entry`. Globals and the heap keep what earlier runs left. Steps are counted only if
    /// they have a limit, and nothing is ever reported as unspecified.
    pub fn run(&mut self, entry: Symbol, args: &[u64]) -> Outcome {
        (self.allocations, self.frees, self.state.steps_left) = (0, 0, self.limits.steps);
        self.refused_halloc = None;
        let ending = self.start(entry, args).unwrap_or_else(Ending::Failed);
        for exception in self.exceptions.drain(..) {
            // SAFETY: the list holds live allocations.
            unsafe { self.memory.free(exception) };
        }
        Outcome {
            ending,
            output: self.externs.take_output(),
            steps: self.limits.steps - self.state.steps_left,
            allocations: self.allocations,
            frees: self.frees,
            unspecified: None,
        }
    }

    fn start(&mut self, entry: Symbol, args: &[u64]) -> Result<Ending, Diagnostic> {
        entry_body(self.unit, entry, args)?;
        let signature = self.unit.decls.signature(entry);
        // The root's frame is one slot, for the result.
        let (root, first_arg) = (self.memory.stack_start(), 1 + FRAME_HEADER as usize);
        if root + 8 * (first_arg + args.len()) as u64 > self.memory.stack_end() {
            return Err(Limits::out_of_memory());
        }
        let frame = pointer::<u64>(root);
        for (index, (bits, ty)) in args.iter().zip(&signature.params).enumerate() {
            // SAFETY: the room was just checked.
            unsafe { frame.add(first_arg + index).write(bits & ty.mask()) };
        }
        let (code, int) = (self.program.root(), self.memory.addresses[entry]);
        self.state.saved = Registers { code, frame, int, ..Registers::default() };
        self.state.calls_left = self.limits.depth.max(1).into();
        loop {
            self.state.stack_end = self.memory.stack_end();
            // SAFETY: the registers are at the root's code, or where a stop left them, and `new`
            // was promised a defined run.
            let served = unsafe {
                let stop = self.registers().run();
                if stop == Stop::Finish {
                    return Ok(self.results(&signature.results));
                }
                self.serve(stop)
            };
            match served {
                Ok(()) => {}
                Err(Interrupt::Trap) => return Ok(Ending::Trapped),
                Err(Interrupt::Throw { code, data }) => return Ok(Ending::Threw { code, data }),
                Err(Interrupt::Fail(fault)) => return Err(*fault),
            }
        }
    }

    /// The saved registers, with a pointer to the state that is good until that is next used.
    fn registers(&mut self) -> Registers {
        Registers { state: &raw mut self.state, ..self.state.saved }
    }

    fn transfer(&mut self, count: usize) -> &mut [u64] {
        // SAFETY: it has room for an exception, and for the results of every signature.
        unsafe { slice::from_raw_parts_mut(pointer(self.memory.transfer), count) }
    }

    fn results(&mut self, types: &[Type]) -> Ending {
        let first = self.state.saved.int;
        let results = [first].into_iter().chain(self.transfer(types.len()).iter().skip(1).copied());
        Ending::Returned(results.take(types.len()).map(Observed::Bits).collect())
    }
}

/// # Safety
///
/// For each of these, the saved registers must be as the stop that it serves left them.
impl FastVm<'_> {
    /// Leaves the saved registers where the run goes on. A throw that comes back is uncaught.
    unsafe fn serve(&mut self, stop: Stop) -> Result<(), Interrupt> {
        let operand = self.state.saved.int;
        // SAFETY: see the `impl`. In a defined run, what is freed or ended is live.
        unsafe {
            match stop {
                Stop::Pause | Stop::Finish => {}
                Stop::Trap => return Err(Interrupt::Trap),
                Stop::Enter => self.enter()?,
                Stop::OutOfSteps => return Err(self.placed(self.limits.out_of_steps())),
                Stop::Halloc => {
                    let Some(allocation) = self.halloc(operand) else {
                        self.refused_halloc = Some(operand);
                        return Err(Interrupt::Trap);
                    };
                    self.state.saved.int = allocation;
                    self.allocations += 1;
                }
                Stop::Free if operand == 0 => {}
                Stop::Free => {
                    self.memory.free(operand);
                    self.frees += 1;
                }
                Stop::Throw => {
                    let thrown = self.transfer(3);
                    let (code, data) = (thrown[1], thrown[2]);
                    self.unwind([code, data])?;
                }
                Stop::Resume => {
                    let exception = self.end_exception(operand);
                    self.unwind(exception)?;
                }
                Stop::Catch => _ = self.end_exception(operand),
            }
        }
        Ok(())
    }

    fn halloc(&mut self, size: u64) -> Option<u64> {
        let stack_used = address(self.state.saved.frame) - self.memory.stack_start();
        self.memory.halloc(size, stack_used)
    }

    /// `fault`, at the call or charge that the registers are just after.
    unsafe fn placed(&self, fault: Diagnostic) -> Interrupt {
        // SAFETY: see the `impl`.
        let site = &self.program.sites[unsafe { self.state.saved.site() }];
        Diagnostic { loc: site.loc, ..fault }.into()
    }

    /// Ends the running call with `close`, and gives the number of its site.
    unsafe fn leave(&mut self, close: unsafe fn(&mut Registers)) -> usize {
        let mut registers = self.registers();
        // SAFETY: see the `impl`. Only the root's frame has no caller, and it never closes.
        unsafe {
            close(&mut registers);
            self.state.saved = registers;
            registers.site()
        }
    }

    unsafe fn enter(&mut self) -> Result<(), Interrupt> {
        let callee = pointer::<Callee>(self.state.saved.int);
        // SAFETY: see the `impl`. In a defined run, only functions are called.
        unsafe {
            let symbol = (*callee).symbol;
            let Some(function) = self.unit.body(symbol) else { return self.call_extern(symbol) };
            if (*callee).room == Callee::NOT_READY {
                let rare_steps = &mut self.state.rare_steps;
                let (code, room) = self.program.translate(function, &self.memory, rare_steps);
                self.memory.set_callee(Callee { code, room, symbol });
            }
            let fault = if self.state.calls_left < 0 {
                self.limits.too_deep()
            } else if address(self.state.saved.frame) + (*callee).room > self.state.stack_end {
                Limits::out_of_memory()
            } else {
                self.state.saved.code = (*callee).code;
                return Ok(());
            };
            self.leave(Registers::close_frame);
            Err(self.placed(fault))
        }
    }

    unsafe fn call_extern(&mut self, symbol: Symbol) -> Result<(), Interrupt> {
        let mut caller = self.state.saved;
        // SAFETY: see the `impl`. The caller has put the arguments at the start of the frame.
        unsafe {
            caller.code = pointer(caller.frame.sub(1).read());
            let site = &self.program.sites[caller.site()];
            let (arg_types, loc) = (site.arg_types(), site.loc);
            let args = slice::from_raw_parts(caller.frame, arg_types.len());
            let types = &self.unit.decls.signature(symbol).results;
            let mut results: SmallVec<[u64; 4]> = smallvec![0; types.len()];
            let mut host = Host::new(&mut self.memory, &arg_types);
            match self.externs.call(symbol, &mut host, args, &mut results) {
                Ok(()) => {}
                Err(Interrupt::Throw { code, data }) => {
                    return self.unwind([(code as u32).into(), data as u64]);
                }
                Err(Interrupt::Fail(fault)) => return Err(Diagnostic { loc, ..*fault }.into()),
                Err(Interrupt::Trap) => return Err(Interrupt::Trap),
            }
            results.iter_mut().zip(types).for_each(|(bits, ty)| *bits &= ty.mask());
            self.transfer(results.len()).copy_from_slice(&results);
            self.state.saved.int = results.first().copied().unwrap_or(0);
            self.leave(Registers::return_result);
        }
        Ok(())
    }

    /// Takes an exception to the nearest pad, which receives it as if it were three results.
    unsafe fn unwind(&mut self, [code, data]: [u64; 2]) -> Result<(), Interrupt> {
        // SAFETY: see the `impl`.
        unsafe {
            let pad = loop {
                let site = self.leave(Registers::close_frame);
                if site == ROOT_SITE {
                    return Err(Interrupt::Throw { code: code as i32, data: data as i64 });
                }
                if let Some(pad) = self.program.sites[site].pad {
                    break pad;
                }
            };
            let exception = self.halloc(16).ok_or_else(|| self.placed(Limits::out_of_memory()))?;
            pointer::<[u64; 2]>(exception).write([code, data]);
            self.exceptions.push(exception);
            self.transfer(3).copy_from_slice(&[exception, code, data]);
            (self.state.saved.code, self.state.saved.int) = (pad, exception);
        }
        Ok(())
    }

    /// Returns the exception's code and data.
    unsafe fn end_exception(&mut self, exception: u64) -> [u64; 2] {
        let index = self.exceptions.iter().rposition(|&held| held == exception);
        self.exceptions.swap_remove(index.expect("a defined run ends each exception once"));
        // SAFETY: it was in the list of live exceptions.
        unsafe {
            let code_and_data = pointer::<[u64; 2]>(exception).read();
            self.memory.free(exception);
            code_and_data
        }
    }
}

/// Such a global has no contents here, and an access to it could not be told from any other.
fn refuse_extern_globals(unit: &Unit) -> Result<(), Diagnostic> {
    let symbols = unit.decls.symbols();
    let is_extern_global =
        |symbol| symbols[symbol].linkage == Linkage::Extern && !symbols[symbol].is_function();
    let mut found = None;
    if symbols.keys().any(is_extern_global) {
        for user in symbols.keys() {
            unit.each_reference(user, |used| {
                found = found.or(is_extern_global(used).then_some(used))
            });
        }
    }
    found.map_or(Ok(()), |global| {
        let (name, loc) = (symbols[global].name(), symbols[global].loc);
        let message = format!("the VM has no contents for the extern global '${name}'");
        Err(Code::ExecUnboundExtern.at(loc, message))
    })
}
