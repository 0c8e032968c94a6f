//! Stack probes and unwind tables, judged by the kernel and by GCC's unwinder.

use crate::machine::expect_output;
use std::fmt::Write;

#[test]
fn a_large_frame_cannot_step_over_the_guard_page() {
    let unit = "func $large() {
        entry:
          %bytes = slot [300000 x i8]
          %one = ldi i8 1
          store i8 %bytes, %one
          ret
        }";
    // The stack is the top of a mapping that stays writable below its one guard page.
    let c = r#"#include <signal.h>
        #include <sys/mman.h>
        #include <ucontext.h>
        #include <unistd.h>
        void large(void);
        static char *guard, spare[1 << 16];
        static void on_fault(int signal, siginfo_t *info, void *context) {
            printf("%d", (uintptr_t)((char *)info->si_addr - guard) < getpagesize());
            fflush(stdout);
            _exit(0);
        }
        int main() {
            char *memory = mmap(0, 1 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            mprotect(guard = memory + (7 << 17), getpagesize(), 0);
            sigaltstack(&(stack_t) { spare, 0, sizeof spare }, 0);
            sigaction(SIGSEGV, &(struct sigaction) { .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK }, 0);
            ucontext_t outside, inside;
            getcontext(&inside);
            inside.uc_stack = (stack_t) { memory, 0, 1 << 20 };
            inside.uc_link = &outside;
            makecontext(&inside, large, 0);
            swapcontext(&outside, &inside);
        }"#;
    expect_output(unit, c, "1");
}

/// A function that keeps 24 integers and 24 floats across `across`, and ends with their sum.
pub fn under_pressure(name: &str, slot_size: u32, across: &str) -> String {
    let mut text = format!(
        "func ${name}(%i0: i64) -> i64 {{
         entry:
           %bytes = slot [{slot_size} x i8]
           jmp.if %i0 work early
         early:
           ret %i0
         work:
           %s0 = ldi i64 0\n"
    );
    for n in 1..=24 {
        writeln!(text, "%i{n} = add i64 %i{}, %i0\n%f{n} = itof.s f64 %i{n}", n - 1).unwrap();
    }
    text += across;
    for n in 1..=24 {
        writeln!(text, "\n%c{n} = ftoi.s i64 %f{n}\n%t{n} = add i64 %c{n}, %i{n}").unwrap();
        writeln!(text, "%s{n} = add i64 %s{}, %t{n}", n - 1).unwrap();
    }
    text + "ret %s24\n}\n"
}

#[test]
fn the_personality_of_gcc_finds_a_pad_and_its_values() {
    let invoke = "invoke $inner, %i3 to returned unwind pad
        returned(%r: i64):
          trap
        pad(%e: ptr, %code: i32, %data: i64):
          call $show, %e, %code, %data";
    let unit = "func extern $raise_it(ptr)\nfunc extern $show(ptr, i32, i64)\n".to_owned()
        + &under_pressure("outer", 10_000, invoke)
        + &under_pressure("inner", 10_000, "call $raise_it, %bytes");
    let c = r#"#include <unwind.h>
        const char esp_rt_abi_v1;
        static struct _Unwind_Exception exception;
        int __gcc_personality_v0(int, int, long, void *, void *);
        int esp_personality(int a, int b, long c, void *d, void *e) { return __gcc_personality_v0(a, b, c, d, e); }
        int esp_exception_code(void *e) { return 5; }
        long esp_exception_data(void *e) { return 6; }
        static int go_on() { return _URC_NO_REASON; }
        void raise_it(void *bytes) { _Unwind_ForcedUnwind(&exception, (_Unwind_Stop_Fn)go_on, 0); }
        void show(void *e, int code, long data) { printf("%d %d %ld ", e == &exception, code, data); }
        long outer(long);
        int main() { printf("%ld", outer(1)); }"#;
    expect_output(&unit, c, &format!("1 5 6 {}", 2 * (2..=25).sum::<i32>()));
}
