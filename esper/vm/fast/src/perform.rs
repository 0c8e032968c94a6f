//! What each step does. Every handler gets its own copy of [`Registers::perform`] for each of its
//! steps, and the optimiser cuts that, and `eval` with it, down to one operation on one type.

use crate::step::{Mode, Source, Step, Stop, UNGUARDED};
use esper_ir::{BinaryOp, CompareOp, Symbol, Type, eval};
use std::hint::{cold_path, select_unpredictable};
use std::ptr;

/// The slots below a frame: its caller's frame, and the code to return to.
pub const FRAME_HEADER: u32 = 2;

/// What the address of a function points to.
pub struct Callee {
    pub code: *const u32,
    /// The bytes of stack that it needs; [`Callee::NOT_READY`] while it has no code.
    pub room: u64,
    pub symbol: Symbol,
}

impl Callee {
    pub const NOT_READY: u64 = 1 << 62;
}

/// What the handlers need besides their registers.
pub struct State {
    /// The registers at the last stop.
    pub saved: Registers,
    /// The handlers pause when the host's stack has grown down to here.
    pub host_floor: usize,
    pub stack_end: u64,
    pub calls_left: i64,
    pub steps_left: u64,
    /// The globals that `base` and `limit` are copies of.
    pub pinned: [*const u64; 2],
    /// The steps that no form has, by the word that follows their handler.
    pub rare_steps: Vec<Step>,
}

/// These travel from handler to handler as arguments, and so stay in the host's registers.
#[derive(Clone, Copy, Default)]
pub struct Registers {
    pub code: *const u32,
    pub frame: *mut u64,
    pub int: u64,
    pub single: f32,
    pub double: f64,
    pub base: u64,
    pub limit: u64,
    pub state: *mut State,
}

/// Why the rest of a form is skipped.
pub enum Leave {
    Jump,
    Stop(Stop),
}

const TRAP: Leave = Leave::Stop(Stop::Trap);

#[inline(always)]
pub fn pointer<T>(address: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

#[inline(always)]
pub fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

/// # Safety
///
/// Every `unsafe` method here needs the same: `code` is in code that the translator made, at the
/// operand that the method reads; `frame` is a frame of that code with all its room; `state` is
/// valid; and the run is defined, so that the program's own addresses are valid.
impl Registers {
    #[cfg_attr(optimised, inline(always))]
    pub unsafe fn perform(&mut self, step: Step) -> Result<(), Leave> {
        // SAFETY: the translator gives each step the operands that its arm reads.
        unsafe {
            match step {
                Step::Get(ty, source) => {
                    let bits = self.operand(ty, source);
                    self.write(ty, bits);
                }
                Step::Put(ty) => self.slot().write(self.read(ty)),
                Step::Move(source) => {
                    let bits = self.operand(Type::I64, source);
                    self.slot().write(bits);
                }
                Step::FrameAddress => self.int = address(self.slot()),

                Step::Unary(op, ty) => self.write(ty, eval::unary(op, ty, self.read(ty))),
                Step::Convert(op, from, to) => {
                    self.write(to, eval::convert_with_any_nan(op, from, to, self.read(from)));
                }
                Step::Binary(op, ty, source) => {
                    let (a, b) = (self.read(ty), self.operand(ty, source));
                    self.write(ty, eval::binary_with_any_nan(op, ty, a, b).ok_or(TRAP)?);
                }
                Step::Reversed(op, ty, source) => {
                    let (a, b) = (self.operand(ty, source), self.read(ty));
                    self.write(ty, eval::binary_with_any_nan(op, ty, a, b).ok_or(TRAP)?);
                }
                Step::Overflows(op, ty, source) => {
                    let (a, b) = (self.read(ty), self.operand(ty, source));
                    self.int = eval::overflow(op, ty, a, b).1.into();
                }
                Step::Index(ty, source) => {
                    let base = self.operand(Type::Ptr, source);
                    let distance = ty.signed(self.int).wrapping_mul(self.word().into());
                    self.int = base.wrapping_add_signed(distance);
                }
                Step::Select(yes, no) => {
                    let (yes, no) = (self.operand(Type::I64, yes), self.operand(Type::I64, no));
                    self.int = select_unpredictable(self.int != 0, yes, no);
                }
                Step::Compare(op, ty, source) => self.int = self.compare(op, ty, source).into(),
                Step::Within(ty) => self.int = self.is_within(ty).into(),

                Step::Load(ty, mode) => {
                    let from = self.locate(mode, self.int)?;
                    self.write(ty, load(ty, from));
                }
                Step::Store(ty, mode, source) => {
                    let bits = self.operand(ty, source);
                    store(ty, self.locate(mode, self.int)?, bits);
                }
                Step::StoreTo(ty, mode, source) => {
                    let address = self.operand(Type::Ptr, source);
                    store(ty, self.locate(mode, address)?, self.read(ty));
                }
                Step::Guard => self.guard(self.int)?,
                Step::Repin => self.repin(),
                Step::MemMove(to, from) => {
                    let (to, from) = (self.operand(Type::Ptr, to), self.operand(Type::Ptr, from));
                    ptr::copy(pointer::<u8>(from), pointer(to), self.int as usize);
                }
                Step::MemSet(to, byte) => {
                    let (to, byte) = (self.operand(Type::Ptr, to), self.operand(Type::I8, byte));
                    pointer::<u8>(to).write_bytes(byte as u8, self.int as usize);
                }

                Step::Jump => self.branch(true)?,
                Step::BranchIf(op, ty, source) => {
                    let holds = self.compare(op, ty, source);
                    self.branch(holds)?;
                }
                Step::BranchUnless(op, ty, source) => {
                    let holds = self.compare(op, ty, source);
                    self.branch(!holds)?;
                }
                Step::BranchWithin(ty) => {
                    let holds = self.is_within(ty);
                    self.branch(holds)?;
                }
                Step::Table => {
                    let case = self.int.wrapping_sub(self.wide()).min(self.word().into());
                    self.code = self.code.add(case as usize);
                    self.branch(true)?;
                }
                Step::Call => {
                    self.int = self.wide();
                    return Err(self.call());
                }
                Step::CallIndirect => return Err(self.call()),
                Step::Return => {
                    self.return_result();
                    return Err(Leave::Jump);
                }
                Step::Charge => {
                    let (count, _site) = (self.word(), self.word());
                    let left = &mut (*self.state).steps_left;
                    *left = left.checked_sub(count.into()).ok_or(Leave::Stop(Stop::OutOfSteps))?;
                }
                Step::Stop(stop) => return Err(Leave::Stop(stop)),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn read(&self, ty: Type) -> u64 {
        match ty {
            Type::F32 => self.single.to_bits().into(),
            Type::F64 => self.double.to_bits(),
            _ => self.int & ty.mask(),
        }
    }

    #[inline(always)]
    fn write(&mut self, ty: Type, bits: u64) {
        match ty {
            Type::F32 => self.single = f32::from_bits(bits as u32),
            Type::F64 => self.double = f64::from_bits(bits),
            _ => self.int = bits,
        }
    }

    /// The next `T` in the code.
    #[inline(always)]
    pub unsafe fn take<T>(&mut self) -> T {
        // SAFETY: see the `impl`.
        unsafe {
            let taken = self.code.cast::<T>().read_unaligned();
            self.code = self.code.byte_add(size_of::<T>());
            taken
        }
    }

    #[inline(always)]
    unsafe fn word(&mut self) -> u32 {
        // SAFETY: see the `impl`.
        unsafe { self.take() }
    }

    #[inline(always)]
    unsafe fn wide(&mut self) -> u64 {
        // SAFETY: see the `impl`.
        unsafe { self.take() }
    }

    #[inline(always)]
    unsafe fn slot(&mut self) -> *mut u64 {
        // SAFETY: see the `impl`.
        unsafe { self.frame.byte_add(self.word() as usize) }
    }

    #[inline(always)]
    unsafe fn operand(&mut self, ty: Type, source: Source) -> u64 {
        // SAFETY: see the `impl`.
        let bits = unsafe {
            match source {
                Source::Slot => self.slot().read(),
                Source::Word => self.word().into(),
                Source::Wide => self.wide(),
            }
        };
        bits & ty.mask()
    }

    #[inline(always)]
    unsafe fn compare(&mut self, op: CompareOp, ty: Type, source: Source) -> bool {
        // SAFETY: see the `impl`.
        eval::compare(op, ty, self.read(ty), unsafe { self.operand(ty, source) })
    }

    #[inline(always)]
    unsafe fn is_within(&mut self, ty: Type) -> bool {
        let source = if matches!(ty, Type::I64) { Source::Wide } else { Source::Word };
        // SAFETY: see the `impl`.
        let (low, span) = unsafe { (self.operand(ty, source), self.operand(ty, source)) };
        let distance = eval::binary(BinaryOp::Sub, ty, self.read(ty), low);
        distance.is_some_and(|distance| eval::compare(CompareOp::LeU, ty, distance, span))
    }

    #[inline(always)]
    unsafe fn guard(&mut self, index: u64) -> Result<(), Leave> {
        // SAFETY: see the `impl`.
        let end = index.wrapping_add(unsafe { self.word() }.into());
        if eval::compare(CompareOp::GtU, Type::I64, end, self.limit) {
            cold_path();
            // SAFETY: this word was just read. Volatile keeps the test off the usual path.
            if unsafe { self.code.sub(1).read_volatile() } != UNGUARDED {
                return Err(TRAP);
            }
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn locate(&mut self, mode: Mode, index: u64) -> Result<*mut u8, Leave> {
        // SAFETY: see the `impl`.
        let start = unsafe {
            match mode {
                Mode::Pointer => self.wide(),
                Mode::Sandbox => {
                    self.guard(index)?;
                    self.base.wrapping_add(self.word().into())
                }
            }
        };
        Ok(pointer(start.wrapping_add(index)))
    }

    #[inline(always)]
    pub unsafe fn repin(&mut self) {
        // SAFETY: see the `impl`.
        [self.base, self.limit] = unsafe { (*self.state).pinned.map(|global| global.read()) };
    }

    #[inline(always)]
    unsafe fn branch(&mut self, is_taken: bool) -> Result<(), Leave> {
        // SAFETY: see the `impl`.
        unsafe {
            let distance = self.take::<i32>();
            if is_taken {
                self.code = self.code.byte_offset(distance as isize);
                return Err(Leave::Jump);
            }
        }
        Ok(())
    }

    /// The caller's room includes the header and the arguments of the new frame.
    #[inline(always)]
    unsafe fn call(&mut self) -> Leave {
        // SAFETY: see the `impl`.
        unsafe {
            let (callee, state) = (&*pointer::<Callee>(self.int), &mut *self.state);
            let frame = self.slot();
            frame.sub(2).write(address(self.frame));
            frame.sub(1).write(address(self.code.add(2)));
            self.frame = frame;
            state.calls_left -= 1;
            if state.calls_left < 0 || address(frame) + callee.room > state.stack_end {
                cold_path();
                return Leave::Stop(Stop::Enter);
            }
            self.code = callee.code;
        }
        Leave::Jump
    }

    /// Goes back to the caller, just after its call.
    #[inline(always)]
    pub unsafe fn close_frame(&mut self) {
        // SAFETY: see the `impl`.
        unsafe {
            self.code = pointer(self.frame.sub(1).read());
            self.frame = pointer(self.frame.sub(2).read());
            (*self.state).calls_left += 1;
        }
    }

    #[inline(always)]
    pub unsafe fn return_result(&mut self) {
        // SAFETY: see the `impl`. A call ends with the slot for its result, and its site.
        unsafe {
            self.close_frame();
            self.frame.byte_add(self.code.sub(2).read() as usize).write(self.int);
        }
    }

    /// The site of the call or charge that `code` is just after.
    pub unsafe fn site(&self) -> usize {
        // SAFETY: see the `impl`.
        unsafe { self.code.sub(1).read() as usize }
    }
}

#[inline(always)]
unsafe fn load(ty: Type, from: *const u8) -> u64 {
    // SAFETY: the caller's address is valid for a `ty`.
    unsafe {
        match ty.bytes() {
            1 => from.read().into(),
            2 => u16::from_le_bytes(from.cast::<[u8; 2]>().read()).into(),
            4 => u32::from_le_bytes(from.cast::<[u8; 4]>().read()).into(),
            _ => u64::from_le_bytes(from.cast::<[u8; 8]>().read()),
        }
    }
}

#[inline(always)]
unsafe fn store(ty: Type, to: *mut u8, bits: u64) {
    // SAFETY: the caller's address is valid for a `ty`.
    unsafe {
        match ty.bytes() {
            1 => to.write(bits as u8),
            2 => to.cast::<[u8; 2]>().write((bits as u16).to_le_bytes()),
            4 => to.cast::<[u8; 4]>().write((bits as u32).to_le_bytes()),
            _ => to.cast::<[u8; 8]>().write(bits.to_le_bytes()),
        }
    }
}
