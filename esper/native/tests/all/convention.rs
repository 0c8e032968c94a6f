//! Calls to and from C, and the stubs.

use crate::machine::{Machine, expect_output};
use esper_native::{Stub, stub_object};

#[test]
fn a_variadic_call_overflows_both_banks() {
    let args = ", %n, %x".repeat(10);
    let unit = format!(
        "func extern $printf(ptr, ...) -> i32
         func $show(%format: ptr, %n: i32, %x: f64) {{
         entry:
           call $printf, %format{args}
           ret
         }}"
    );
    let format = "%d %g ".repeat(10);
    let c =
        format!("void show(char *, int, double); int main() {{ show(\"{format}\", -7, 2.5); }}");
    expect_output(&unit, &c, &"-7 2.5 ".repeat(10));
}

#[test]
fn narrow_integers_leave_extended_and_arrive_as_anything() {
    // C declares as `int` what the unit declares as narrow, and so sees and sets the upper bits.
    let unit = "func extern $peek(i8, i16, i8, i8, i8, i8, i8, i8, i16) -> i8
        func $relay(%a: i8, %b: i16) -> i16 {
        entry:
          %r = call $peek, %a, %b, %a, %a, %a, %a, %a, %a, %b
          %wide = zext i16 %r
          %sum = add i16 %wide, %b
          ret %sum
        }";
    let c = r#"int relay(int, int);
        int peek(int a, int b, int c, int d, int e, int f, int g, int h, int i) {
            printf("%d %d %d %d ", a, b, h, i);
            return 0x7777702;
        }
        int main() { printf("%d", relay(0x12345ff, 0x123fff0)); }"#;
    expect_output(unit, c, "-1 -16 -1 -16 -14");
}

#[test]
fn several_results_fill_exactly_their_struct() {
    let unit = "func extern $split(i64) -> (i8, f64, i16)
        func $swapped(%n: i64) -> (i16, i8) {
        entry:
          %a, %x, %b = call $split, %n
          %c = ftoi.s i16 %x
          %d = add i16 %b, %c
          ret %d, %a
        }";
    let c = r#"struct three { int8_t a; double x; int16_t b; };
        void split(struct three *out, long n) { *out = (struct three) { n, 100.5, 2 * n }; }
        struct two { int16_t d; int8_t a, after; };
        void swapped(struct two *, long);
        int main() {
            struct two out = { .after = 9 };
            swapped(&out, 3);
            printf("%d %d %d", out.d, out.a, out.after);
        }"#;
    expect_output(unit, c, "106 3 9");
}

#[test]
fn stubs_make_a_program_without_a_c_library() {
    let stubs = [
        ("_start", Stub::Entry { callee: "begin" }),
        ("system_call", Stub::Syscall),
        ("add", Stub::AtomicAdd),
        ("swap", Stub::AtomicSwap),
        ("store", Stub::AtomicStore),
        ("find_absent", Stub::WeakAddress { symbol: "absent" }),
        ("find_cell", Stub::WeakAddress { symbol: "cell" }),
    ];
    let c = "#include <sys/syscall.h>
        long system_call(long, long, long, long, long, long, long);
        long add(long *, long), swap(long *, long), *find_absent(void), *find_cell(void);
        void store(long *, long);
        long cell = 1;
        void begin(long *stack) {
            char text[] = { '0' + stack[0], '0' + add(&cell, 2), '0' + swap(&cell, 7), '0' + cell,
                            '0' + !find_absent(), '0' + (find_cell() == &cell), 0, 0 };
            store(&cell, 5);
            text[6] = '0' + cell;
            /* The sixth argument, an offset that is no multiple of a page, makes this fail. */
            text[7] = '0' + (system_call(SYS_mmap, 0, 4096, 3, 0x22, -1, 1) == -22);
            system_call(SYS_write, 1, (long)text, sizeof text, 0, 0, 0);
            system_call(SYS_exit, 0, 0, 0, 0, 0, 0);
        }";
    for machine in Machine::all() {
        machine.write("stubs.o", stub_object(machine.target, &stubs).unwrap());
        machine.write("main.c", c);
        let args = ["-static", "-nostdlib", "-fno-stack-protector", "main.c", "stubs.o"];
        assert_eq!(machine.run(&args), "11371151");
    }
}
