//! One handler for each form. Each ends by calling the next, which the optimiser turns into a jump.
//!
//! Nothing relies on that. Every taken jump, call and return looks at the host's stack pointer, and
//! pauses if it has moved by more than [`STACK_ALLOWANCE`]; and the assembler puts a jump after every
//! [`LONGEST_RUN`] handlers. So the stack holds at most the allowance and that many frames.

use crate::forms::FORMS;
use crate::pattern::Form;
use crate::perform::{Leave, Registers, State};
use crate::step::Stop;

pub const LONGEST_RUN: usize = 128;
const STACK_ALLOWANCE: usize = 16 << 10;

/// Its `code` points at the handler's own address.
pub type Handler = unsafe fn(*const u32, *mut u64, u64, *mut State, u64, u64, f32, f64) -> Stop;

/// Declares a [`Handler`] whose body sees its arguments as [`Registers`].
macro_rules! handler {
    ($(#[$attribute:meta])* $vis:vis fn $name:ident[$($generic:ident),*]($registers:pat) $body:block) => {
        $(#[$attribute])*
        #[expect(clippy::too_many_arguments, reason = "they are the machine's registers")]
        $vis unsafe fn $name<$(const $generic: usize),*>(
            code: *const u32,
            frame: *mut u64,
            int: u64,
            state: *mut State,
            base: u64,
            limit: u64,
            single: f32,
            double: f64,
        ) -> Stop {
            let $registers = Registers { code, frame, int, single, double, base, limit, state };
            $body
        }
    };
}

handler! {
    /// Performs the form whose number has these three hexadecimal digits.
    fn fused[A, B, C](mut registers) {
        let form = const { Form::numbered(FORMS, A << 8 | B << 4 | C) };
        // SAFETY: the assembler puts this handler before the operands of its steps, and another
        // after them.
        unsafe {
            registers.take::<Handler>();
            let left = 'steps: {
                macro_rules! perform {
                    ($($index:literal)*) => {$(
                        if $index < form.length
                            && let Err(leave) = registers.perform(form.steps[$index])
                        {
                            break 'steps Some(leave);
                        }
                    )*};
                }
                perform!(0 1 2 3 4 5 6 7 8);
                None
            };
            registers.go_on(left)
        }
    }
}

handler! {
    /// Performs a step that no form has.
    pub fn rare[](mut registers) {
        // SAFETY: the assembler puts the step's number between this handler and its operands.
        unsafe {
            registers.take::<Handler>();
            let step = (&(*registers.state).rare_steps)[registers.take::<u32>() as usize];
            let left = registers.perform(step).err();
            registers.go_on(left)
        }
    }
}

handler! {
    #[cold]
    #[inline(never)]
    fn pause[](registers) {
        // SAFETY: the state outlives the run.
        unsafe { (*registers.state).saved = registers };
        // If the result were known, callers would supply it themselves, after a real call.
        std::hint::black_box(Stop::Pause)
    }
}

/// # Safety
///
/// As for the methods in `perform.rs`; and `code` must point at a handler.
impl Registers {
    /// Runs until a stop, which leaves the registers in the state unless it is a trap.
    pub unsafe fn run(mut self) -> Stop {
        // SAFETY: see the `impl`.
        unsafe {
            (*self.state).host_floor = stack_pointer().saturating_sub(STACK_ALLOWANCE);
            self.repin();
            self.go_on(None)
        }
    }

    #[inline(always)]
    unsafe fn go_on(self, left: Option<Leave>) -> Stop {
        let Registers { code, frame, int, single, double, base, limit, state } = self;
        // SAFETY: see the `impl`.
        unsafe {
            match left {
                Some(Leave::Stop(Stop::Trap)) => Stop::Trap,
                Some(Leave::Stop(stop)) => {
                    (*state).saved = self;
                    stop
                }
                Some(Leave::Jump) if stack_pointer() < (*state).host_floor => {
                    pause(code, frame, int, state, base, limit, single, double)
                }
                _ => {
                    let next = code.cast::<Handler>().read_unaligned();
                    next(code, frame, int, state, base, limit, single, double)
                }
            }
        }
    }
}

/// Taking the address of a local works everywhere, but makes the optimiser keep the frame.
#[inline(always)]
fn stack_pointer() -> usize {
    let pointer: usize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it only reads a register.
    unsafe {
        std::arch::asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it only reads a register.
    unsafe {
        std::arch::asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        let local = 0u8;
        pointer = std::ptr::from_ref(std::hint::black_box(&local)).addr();
    }
    pointer
}

/// An array of `$item`, with the constant `$digit` going from 0 to 15.
macro_rules! for_each_digit {
    ($item:ident[$($known:ident),*]) => {
        for_each_digit!($item [$($known,)*] 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($item:ident $known:tt $($digit:literal)*) => { [$(for_each_digit!(@ $item $known $digit)),*] };
    (@ $item:ident [$($known:ident,)*] $digit:literal) => { $item::<$($known,)* $digit>() };
}

/// Only the handlers that the table below points to are compiled.
const fn one<const A: usize, const B: usize, const C: usize>() -> Handler {
    if A << 8 | B << 4 | C < FORMS.len() { fused::<A, B, C> } else { rare }
}

const fn row<const A: usize, const B: usize>() -> [Handler; 16] {
    for_each_digit!(one[A, B])
}

const fn page<const A: usize>() -> [[Handler; 16]; 16] {
    for_each_digit!(row[A])
}

/// The handler of the form with this number.
pub fn handler_of(form: usize) -> Handler {
    static HANDLERS: [[[Handler; 16]; 16]; 16] = for_each_digit!(page[]);
    HANDLERS.as_flattened().as_flattened()[form]
}
