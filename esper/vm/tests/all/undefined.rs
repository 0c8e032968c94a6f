use crate::{line, run};
use esper_ir::Code::{self, *};
use esper_vm::Ending;

const PAD: &str = "invoke $raise to no unwind pad | no: | trap | pad(%e: ptr, %c: i32, %d: i64):";

/// The code, the line of the body that gets the blame, and the body.
const CASES: &[(Code, usize, &str)] = &[
    (ExecUnreachable, 1, "unreachable"),
    (ExecOutOfBounds, 1, "%r = load i64 %null | ret %r"),
    (ExecOutOfBounds, 2, "%p = index i64 %s, %4 | store i64 %p, %0 | ret %0"),
    (ExecOutOfBounds, 3, "%n = neg i64 %1 | %p = index i8 %s, %n | store i64 %p, %0 | ret %0"),
    (ExecOutOfBounds, 2, "%p = index i8 %s, %1 | memmove %t, %p, %32 | ret %0"),
    (ExecOutOfBounds, 2, "%p = halloc %0 | store i64 %p, %0 | ret %0"),
    (
        ExecOutOfBounds,
        5,
        "%a = ptoi i64 %s | %c = ptoi i64 %t | %d = sub i64 %c, %a | %p = index i8 %s, %d
         store i64 %p, %0 | ret %0",
    ),
    (
        ExecOutOfBounds,
        4,
        "%a = ptoi i64 %s | %c = xor i64 %a, %0 | %p = itop ptr %c | store i64 %p, %0 | ret %0",
    ),
    // Half of one pointer and half of another, though both are into the same object.
    (
        ExecOutOfBounds,
        8,
        "%p = index i8 %s, %8 | %u = index i8 %t, %8 | store ptr %t, %s | store ptr %u, %p
         %2 = add i64 %1, %1 | memmove %t, %u, %2 | %q = load ptr %t | store i64 %q, %0 | ret %0",
    ),
    (ExecDangling, 2, "%p = call $escape | store i64 %p, %0 | ret %0"),
    (ExecDangling, 4, "%p = halloc %8 | free %p | %q = halloc %8 | store i64 %p, %0 | ret %0"),
    (ExecUninitialised, 2, "%r = load i64 %s | ret %r"),
    (ExecUninitialised, 2, "%x = load i64 %s | %r = mul i64 %x, %0 | ret %0"),
    (ExecUninitialised, 2, "%x = load i8 %s | jmp.if %x a a | a: | ret %0"),
    (ExecUninitialised, 2, "%p = load ptr %s | memset %p, %b, %0 | ret %0"),
    (ExecUninitialised, 2, "%x = load f64 %s | %r = bitcast i64 %x | ret %0"),
    (ExecUninitialised, 3, "store i8 %s, %b | %x = load i16 %s | %r = zext i64 %x | ret %r"),
    (ExecUninitialised, 1, "call $esp_write, %s, %1 | ret %0"),
    (ExecConstStore, 2, "%p = addr $fixed | store i64 %p, %0 | ret %0"),
    (ExecBadFree, 1, "free %s | ret %0"),
    (ExecBadFree, 3, "%p = halloc %8 | free %p | free %p | ret %0"),
    (ExecBadFree, 3, "%p = halloc %8 | %q = index i8 %p, %1 | free %q | ret %0"),
    (ExecBadCall, 2, "%p = addr $same | call.ind () %p | ret %0"),
    (ExecBadCall, 1, "call.ind () %s | ret %0"),
    (ExecUnboundExtern, 1, "%r = call $host, %s | ret %r"),
    (ExecUnboundExtern, 2, "%p = addr $outside | %r = load i64 %p | ret %r"),
    (ExecDepthLimit, 1, "%r = call $f | ret %r"),
    (ExecLeakedException, 1, "PAD | ret %d"),
    (ExecLeakedException, 1, "PAD | throw %c, %d"),
    (ExecBadException, 6, "PAD | catch %e | catch %e | ret %d"),
    (ExecBadException, 6, "PAD | catch %e | resume %e"),
    (ExecBadException, 1, "catch %s | ret %0"),
];

#[test]
fn each_undefined_act_stops_with_its_code_and_place() {
    for &(code, number, body) in CASES {
        let body = format!("%b = ldi i8 1 | {}", body.replace("PAD", PAD));
        for pointer_size in [4, 8] {
            match run(&body, pointer_size).ending {
                Ending::Failed(fault) => {
                    assert_eq!((fault.code, fault.loc.line), (code, line(number + 1)), "{body}");
                }
                ending => panic!("{body}: {ending:?}"),
            }
        }
    }
}

#[test]
fn a_resumed_exception_keeps_its_code_and_data() {
    let outcome = run(&format!("{PAD} | call $esp_print_i64, %d | resume %e"), 8);
    assert_eq!(outcome.ending, Ending::Threw { code: 7, data: 9 });
    assert_eq!(outcome.output, b"9\n");
}

#[test]
fn a_trap_excuses_an_unended_exception() {
    assert_eq!(run(&format!("{PAD} | %r = div.u i64 %d, %0 | ret %r"), 8).ending, Ending::Trapped);
}
