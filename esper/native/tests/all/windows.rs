//! Frames, unwinding and DLLs, judged by Wine.

use crate::frames::under_pressure;
use crate::machine::{Machine, compile, settings, succeed};
use esper_ir::{CodegenOptions, Target};
use esper_native::{Stub, stub_object};
use esper_testing::has;

const GCC: &str = "x86_64-w64-mingw32-gcc";
const HEADERS: &str = "#define WIN32_LEAN_AND_MEAN\n#include <stdio.h>\n#include <windows.h>\n";
/// What [`under_pressure`] returns for 1.
const SUM: i32 = 648;

fn machine() -> Option<Machine> {
    let is_ready = [GCC, "clang-22", "ld.lld-22", "wine"].into_iter().all(has);
    is_ready.then(|| Machine::new(Target::X86_64Windows))
}

/// Runs `a.exe` without any of Wine's services.
fn run(machine: &Machine) -> String {
    let prefix = machine.path("wine");
    std::fs::create_dir_all(&prefix).unwrap();
    let mut wine = machine.command("wine a.exe");
    wine.env("WINEPREFIX", &prefix).env("TMPDIR", &prefix).envs(esper_testing::WINE_SETTINGS);
    succeed(wine.output().unwrap())
}

/// Links an object with a program of MinGW's compiler, once with each linker, and runs it.
pub fn expect_output_of(object: impl Fn(&CodegenOptions) -> Vec<u8>, c: &str, expected: &str) {
    let Some(machine) = machine() else { return };
    machine.write("main.c", c);
    machine.quietly(&format!("{GCC} -O1 -w -c main.c"));
    let libgcc = machine.quietly(&format!("{GCC} -print-file-name="));
    let lld = format!("clang-22 --target=x86_64-w64-mingw32 -fuse-ld=lld -L{libgcc}");
    for (options, linker) in settings(machine.target).iter().zip([&lld, GCC]) {
        machine.write("unit.o", object(options));
        machine.quietly(&format!("{linker} -Wl,--gc-sections,--stack,8000000 main.o unit.o"));
        assert_eq!(run(&machine), expected, "{linker}, {options:?}");
    }
}

fn expect_output(unit: &str, c: &str, expected: &str) {
    expect_output_of(|options| compile(unit, options), &(HEADERS.to_owned() + c), expected);
}

#[test]
fn saved_registers_are_found_from_every_instruction() {
    // One size for each unwind code, and a frame that makes no call.
    let unit = "func private $idle(%p: ptr) {\nentry:\nret\n}\n".to_owned()
        + &under_pressure("leaf", 8, "%p = ptoi i64 %bytes")
        + &under_pressure("probed", 10_000, "call $idle, %bytes")
        + &under_pressure("far", 1_100_000, "call $idle, %bytes")
        + "func $small(%n: i64) -> i64 {\nentry:\n%p = slot i8\ncall $idle, %p\nret %n\n}";
    let c = include_str!("single_step.c").to_owned()
        + r#"long long leaf(long long), probed(long long), far_one(long long) __asm__("far"), small_one(long long) __asm__("small");
        int main() {
            long long (*all[])(long long) = { leaf, probed, far_one, small_one };
            for (int i = 0; i < 4; i++) printf("%d ", (int)step_through(all[i], 1));
            printf("%d", (int)step_through(probed, 0));
        }"#;
    expect_output(&unit, &c, &format!("{SUM} {SUM} {SUM} 1 0"));
}

#[test]
fn a_handler_finds_a_pad_and_its_values() {
    let invoke = "invoke $inner, %i3 to returned unwind pad
        returned(%r: i64):
          trap
        pad(%e: ptr, %code: i32, %data: i64):";
    // Nothing lies between the call in `last` and its epilogue.
    let unit = "func extern $raise_it(ptr)
        func $last(%p: ptr) {
        entry:
          invoke $raise_it, %p to returned unwind pad
        returned:
          ret
        pad(%e: ptr, %code: i32, %data: i64):
          store ptr %p, %e
          ret
        }\n"
    .to_owned()
        + &under_pressure("outer", 10_000, invoke)
        + &under_pressure("inner", 10_000, "call $raise_it, %bytes");
    let c = r#"const char esp_rt_abi_v1;
        static unsigned next(unsigned char **at) {
            unsigned byte = *(*at)++;
            return byte < 128 ? byte : byte - 128 + 128 * next(at);
        }
        int esp_personality(EXCEPTION_RECORD *record, void *frame, CONTEXT *context, DISPATCHER_CONTEXT *dispatch) {
            if (record->ExceptionFlags & EXCEPTION_UNWINDING) return ExceptionContinueSearch;
            DWORD64 function = dispatch->ImageBase + dispatch->FunctionEntry->BeginAddress;
            unsigned char *at = (unsigned char *)dispatch->HandlerData + 3;
            for (next(&at);; next(&at)) {
                unsigned start = next(&at), size = next(&at), pad = next(&at);
                if (dispatch->ControlPc - 1 - function - start < size)
                    RtlUnwindEx(frame, (void *)(function + pad), record, (void *)77, context, 0);
            }
        }
        void raise_it(void *bytes) { RaiseException(1, 0, 0, 0); }
        long long outer(long long);
        void last(long long *);
        int main() { long long caught; last(&caught); printf("%d %d", (int)caught, (int)outer(1)); }"#;
    expect_output(&unit, c, &format!("77 {SUM}"));
}

#[test]
fn a_large_frame_cannot_step_over_the_guard_page() {
    let unit = "func $large() {
        entry:
          %bytes = slot [9000000 x i8]
          %one = ldi i8 1
          store i8 %bytes, %one
          ret
        }";
    let c = r#"void large(void);
        static LONG on_fault(EXCEPTION_POINTERS *exception) {
            printf("%d", exception->ExceptionRecord->ExceptionCode == EXCEPTION_STACK_OVERFLOW);
            exit(0);
        }
        int main() { AddVectoredExceptionHandler(1, on_fault); large(); }"#;
    expect_output(unit, c, "1");
}

#[test]
fn a_stub_finds_what_may_be_missing() {
    let stubs = [
        ("find_absent", Stub::WeakAddress { symbol: "absent" }),
        ("find_cell", Stub::WeakAddress { symbol: "cell" }),
    ];
    let c = r#"int cell, *find_absent(void), *find_cell(void);
        int main() { printf("%d %d", !find_absent(), find_cell() == &cell); }"#;
    expect_output_of(|options| stub_object(options.target, &stubs).unwrap(), c, "1 1");
}

#[test]
fn objects_share_weak_definitions_and_reach_the_data_of_a_dll() {
    let unit = |name: &str| {
        format!(
            "global extern $imported: i32
             func weak $shared(%n: i32) -> i32 {{
             entry:
               %copy = slot i32
               store i32 %copy, %n
               ret %n
             }}
             func ${name}() -> i32 {{
             entry:
               %p = addr $imported
               %n = load i32 %p
               %r = call $shared, %n
               ret %r
             }}"
        )
    };
    let Some(machine) = machine() else { return };
    let options = CodegenOptions { debug_info: true, ..CodegenOptions::new(machine.target) };
    machine.write("a.o", compile(&unit("a"), &options));
    machine.write("b.o", compile(&unit("b"), &options));
    machine.write("data.o", compile("global $imported: i32 = 5", &options));
    let main = r#"extern int imported; int a(void), b(void), printf(const char *, ...);
        int main() { imported++; printf("%d %d", a(), b()); }"#;
    machine.write("main.c", main);
    machine.quietly(&format!("{GCC} -shared data.o -o data.dll"));
    machine.quietly(&format!("{GCC} main.c a.o b.o data.dll"));
    assert_eq!(run(&machine), "6 6");
    machine.quietly("lld-link-22 /dll /noentry /export:a /export:b a.o b.o data.o");
}
