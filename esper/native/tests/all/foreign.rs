//! Calls to and from the C compilers of Windows and macOS, in programs that their linkers make.

use crate::linking::GLOBALS;
use crate::machine::{Machine, compile, settings};
use crate::windows;
use esper_ir::{CodegenOptions, Target};
use esper_native::{Stub, stub_object};
use esper_testing::has;
use std::fmt::Write;

const PRELUDE: &str = "#include <stdarg.h>
    typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
    typedef float f32; typedef double f64;\n";

pub fn ld64(target: Target) -> String {
    let arch = target.name().split('-').next().unwrap();
    format!("ld64.lld-22 -arch {arch} -platform_version macos 11.0 11.0 -dead_strip")
}

/// Links `object` with C, whose function `check` must return `expected`.
fn expect_of(object: impl Fn(&CodegenOptions) -> Vec<u8>, c: &str, expected: i32) {
    let c = format!("{PRELUDE}{c}\n");
    let main = "#include <stdio.h>\nint main() { printf(\"%d\", check()); }";
    windows::expect_output_of(&object, &(c.clone() + main), &expected.to_string());

    for linux in Machine::all().filter(|_| has("clang-22") && has("ld64.lld-22")) {
        let mut targets = [Target::Arm64MacOs, Target::X86_64MacOs].into_iter();
        let target = targets.find(|target| target.arch() == linux.target.arch()).unwrap();
        linux.write("check.c", &c);
        let triple = target.llvm_triple();
        linux
            .quietly(&format!("clang-22 --target={triple} -O1 -w -fno-stack-protector -c check.c"));
        let runner = linux.write("run.c", include_str!("run_macho.c"));
        for options in settings(target).iter().take(2) {
            linux.write("unit.o", object(options));
            let ld = ld64(target);
            linux.quietly(&format!("{ld} -no_fixup_chains -e _check check.o unit.o -o program"));
            assert_eq!(linux.run(&[&runner]), expected.to_string(), "{options:?}");
        }
    }
}

fn expect(unit: &str, c: &str, expected: i32) {
    expect_of(|options| compile(unit, options), c, expected);
}

/// The parts that `each` makes of the types and their numbers.
fn list<'a>(types: impl IntoIterator<Item = &'a str>, each: fn(&str, usize) -> String) -> String {
    types.into_iter().zip(1..).map(|(ty, n)| each(ty, n)).collect::<Vec<_>>().join(", ")
}

#[test]
fn arguments_of_every_size_cross_in_registers_and_on_the_stack() {
    let types = || "f32 i8 f64 i16 i8 i8 f32 i64 i16 i32 f32 i8 f64".split(' ').cycle().take(38);
    let (typed, args) = (list(types(), |ty, _| ty.into()), list(types(), |_, n| format!("%a{n}")));
    // The hidden pointer to the results moves every argument on the way out.
    let unit = format!(
        "func extern $count({typed}) -> (i8, f64)
         func $relay({}) -> i8 {{
         entry:
           %after = slot i64
           %mark = ldi i64 0x1122334455667788
           store i64 %after, %mark
           %count, %unused = call $count, {args}
           %kept = load i64 %after
           %is_kept = eq i64 %kept, %mark
           %result = mul i8 %count, %is_kept
           ret %result
         }}",
        list(types(), |ty, n| format!("%a{n}: {ty}"))
    );
    let c = format!(
        "struct two {{ i8 count; f64 unused; }};
         void count(struct two *out, {}) {{ out->count = 0, {}; }}
         i8 relay({typed});
         int check(void) {{ return relay({}); }}",
        list(types(), |ty, n| format!("{ty} a{n}")),
        list(types(), |_, n| format!("out->count -= a{n} == -{n}")),
        list(types(), |_, n| format!("-{n}")),
    );
    expect(&unit, &c, -38);
}

#[test]
fn variadic_arguments_follow_few_or_many_fixed_ones() {
    let (mut unit, mut c) = (String::new(), String::new());
    let variadic = || ["f64", "i32", "f64", "i64", "i32"].into_iter().cycle().take(22);
    for fixed in [1, 11] {
        let params = list(vec!["i8"; fixed], |ty, n| format!("{ty} a{n}"));
        let fetches = list(variadic(), |ty, n| format!("right += va_arg(rest, {ty}) == -{n}"));
        writeln!(
            c,
            "int count{fixed}({params}, ...) {{
                 va_list rest; va_start(rest, a{fixed}); int right = a{fixed}; {fetches}; return right;
             }}"
        )
        .unwrap();
        writeln!(
            unit,
            "func extern $count{fixed}({}...) -> i32
             func $relay{fixed}(%fixed: i8, {}) -> i32 {{
             entry:
               %right = call $count{fixed}, {}{}
               ret %right
             }}",
            "i8, ".repeat(fixed),
            list(variadic(), |ty, n| format!("%a{n}: {ty}")),
            "%fixed, ".repeat(fixed),
            list(variadic(), |_, n| format!("%a{n}")),
        )
        .unwrap();
    }
    let (types, args) =
        (list(variadic(), |ty, _| ty.into()), list(variadic(), |_, n| format!("-{n}")));
    c += &format!(
        "int relay1(i8, {types}), relay11(i8, {types});
         int check(void) {{ return 100 * relay1(1, {args}) + relay11(2, {args}); }}"
    );
    expect(&unit, &c, 2324);
}

#[test]
fn weak_symbols_yield_or_serve_and_private_ones_hide() {
    let c = "extern int count, setting;
        int own = 5, total(void);
        int hook(void) { return 4000; }
        extern void *const table[2];
        int check(void) { count++; setting++; return total() + 10000 * (table[1] == total); }";
    expect(GLOBALS, c, 14113);
}

#[test]
fn code_reaches_far_into_a_global_and_stores_constants_of_each_width() {
    let mut unit = "global private $bytes: [20000000 x i8] = zero
        func $fill() -> ptr {
        entry:
          %bytes = addr $bytes\n"
        .to_owned();
    let stores = [("i32", 0), ("i16", 0), ("i8", 0), ("i64", 8_388_600), ("i64", 19_000_000)];
    for (n, (ty, at)) in stores.into_iter().enumerate() {
        writeln!(unit, "%at{n} = ldi i64 {at}\n%p{n} = index i8 %bytes, %at{n}").unwrap();
        writeln!(unit, "%v{n} = ldi {ty} {}\nstore {ty} %p{n}, %v{n}", -1 - n as i32).unwrap();
    }
    let c = "i8 *fill(void);
        int check(void) { i8 *p = fill(); return p[0] * p[1] * p[3] * p[8388600] * p[19000000]; }";
    expect(&(unit + "ret %bytes\n}"), c, -60);
}

#[test]
fn the_atomic_stubs_take_their_arguments_where_c_puts_them() {
    let stubs =
        [("add", Stub::AtomicAdd), ("swap", Stub::AtomicSwap), ("store", Stub::AtomicStore)];
    let c = "i64 add(i64 *, i64), swap(i64 *, i64); void store(i64 *, i64);
        int check(void) {
            i64 cell;
            store(&cell, 1);
            i64 first = add(&cell, 2), second = swap(&cell, 7);
            return 100 * first + 10 * second + cell;
        }";
    expect_of(|options| stub_object(options.target, &stubs).unwrap(), c, 137);
}
