use crate::{returned, run, run_f};
use esper_vm::{Ending, Limits, Observed, Reason, Vm};

const FLAG: &str = "%r = zext i64 %c | ret %r";

/// Runs that every implementation must agree on, with their results.
const COMPARABLE: &[(u64, &str)] = &[
    (
        8,
        "%p = index i8 %s, %8 | %a = ptoi i64 %p | %b = ptoi i64 %s | %r = sub i64 %a, %b | ret %r",
    ),
    (1, "%p = index i8 %s, %32 | %c = lt.u ptr %s, %p | FLAG"),
    (1, "%c = ne ptr %s, %null | FLAG"),
    (0, "%c = eq ptr %s, %t | FLAG"),
    (0, "%p = halloc %0 | %q = halloc %0 | %c = eq ptr %p, %q | FLAG"),
    (0, "%p = addr $f | %q = addr $same | %c = eq ptr %p, %q | FLAG"),
    (1, "%a = ptoi i64 %s | %r = select i64 %a, %1, %0 | ret %r"),
    (0, "%p = halloc %1 | %a = ptoi i64 %p | %r = and i64 %a, %8 | ret %r"),
    (2, "%p = addr $to_g | %q = load ptr %p | %r = load i64 %q | ret %r"),
    (
        2,
        "%p = addr $g | %a = ptoi i64 %p | %b = add i64 %8, %a | store i64 %s, %b
         memmove %t, %s, %32 | %q = load ptr %t | %r = load i64 %q | ret %r",
    ),
    // A pointer survives being copied a byte at a time.
    (
        3,
        "%p = addr $h | store ptr %s, %p | jmp loop(%0) | loop(%i: i64):
         %from = index i8 %s, %i | %to = index i8 %t, %i | %b = load i8 %from | store i8 %to, %b
         %next = add i64 %i, %1 | %c = lt.u i64 %next, %8 | jmp.if %c loop(%next) done
         done: | %q = load ptr %t | %r = load i64 %q | ret %r",
    ),
    // So does the initialised half of a value.
    (
        5,
        "%x = ldi i8 5 | store i8 %s, %x | %y = load i64 %s | store i64 %t, %y | %c = load i8 %t | FLAG",
    ),
    (1, "%x = load i64 %s | %r = select i64 %0, %x, %1 | ret %r"),
    (0, "%b = ldi i8 0 | memmove %null, %null, %0 | memset %null, %b, %0 | free %null | ret %0"),
    (1, "%x = fneg f64 %nan | store f64 %s, %x | %y = load f64 %s | %c = fne f64 %y, %y | FLAG"),
    (0, "%r = ftoi.s i64 %nan | ret %r"),
    (0, "%a = ptoi i64 %s | %unused = mul i64 %a, %a | %c = lt.u ptr %s, %t | ret %0"),
    (0x7ff8 << 48, "%x = ldf f64 nan | %y = fabs f64 %x | %r = bitcast i64 %y | ret %r"),
];

const NOT_COMPARABLE: &[(Reason, &str)] = &[
    (Reason::Address, "%r = ptoi i64 %s | ret %r"),
    (Reason::Address, "%a = ptoi i64 %s | %r = and i64 %a, %8 | ret %r"),
    (Reason::Address, "%a = ptoi i64 %s | %b = ptoi i64 %t | %r = sub i64 %a, %b | ret %r"),
    (Reason::Address, "%c = lt.u ptr %s, %t | jmp.if %c a a | a: | ret %0"),
    (Reason::Address, "%p = index i8 %s, %32 | %c = eq ptr %t, %p | FLAG"),
    (Reason::Address, "%p = index i64 %s, %8 | %c = lt.u ptr %s, %p | FLAG"),
    (Reason::Address, "%p = call $escape | %c = eq ptr %p, %null | FLAG"),
    (Reason::Address, "store ptr %s, %t | call $esp_write, %s, %1 | ret %0"),
    (Reason::Address, "%a = ptoi i64 %s | %x = div.u i64 %1, %a | ret %0"),
    (
        Reason::Address,
        "%a = ptoi i64 %s | %i = rem.u i64 %a, %4 | %p = index i64 %t, %i | store i64 %p, %0 | ret %0",
    ),
    (Reason::NanBits, "%r = bitcast i64 %nan | ret %r"),
    (Reason::NanBits, "%x = fcopysign f64 %zero, %nan | %r = bitcast i64 %x | ret %r"),
    (Reason::NanBits, "store f64 %s, %nan | %x = load f32 %s | %c = feq f32 %x, %x | FLAG"),
    (Reason::NanBits, "store f64 %s, %nan | %x = load i64 %s | call $esp_print_i64, %x | ret %0"),
    (Reason::HeapExhausted, "%n = neg i64 %1 | %p = halloc %n | ret %0"),
    (Reason::DeepStack, "%big = slot [5000000 x i8] | ret %0"),
    (Reason::UninitialisedInCall, "%x = load i64 %s | %y = call $same, %x | ret %0"),
];

#[test]
fn ordinary_uses_of_addresses_and_nans_stay_comparable() {
    for &(result, body) in COMPARABLE {
        for pointer_size in [4, 8] {
            let outcome = run(&body.replace("FLAG", FLAG), pointer_size);
            assert_eq!((outcome.ending, outcome.unspecified), (returned(result), None), "{body}");
        }
    }
}

#[test]
fn each_dependence_on_the_unspecified_is_noticed() {
    for &(reason, body) in NOT_COMPARABLE {
        for pointer_size in [4, 8] {
            let outcome = run(&body.replace("FLAG", FLAG), pointer_size);
            assert!(!matches!(outcome.ending, Ending::Failed(_)), "{body}: {outcome:?}");
            assert_eq!(outcome.unspecified.map(|why| why.reason), Some(reason), "{body}");
        }
    }
}

#[test]
fn the_place_is_where_the_dependence_first_matters() {
    let outcome = run("%a = ptoi i64 %s | call $esp_print_i64, %a | ret %a", 8);
    assert_eq!(outcome.unspecified.unwrap().loc.line, crate::line(2));
}

#[test]
fn a_narrow_pointer_outside_its_object_may_have_wrapped() {
    let body = "%p = index i64 %s, %32 | %a = ptoi i64 %p | %b = ptoi i64 %s | %r = sub i64 %a, %b | ret %r";
    assert!(run(body, 8).is_comparable());
    assert!(!run(body, 4).is_comparable());
}

#[test]
fn a_computed_nan_is_returned_as_any_nan() {
    let text = "func $f() -> (f32, f32) {\na:\n%x = ldf f32 #7fa00001\n%y = fadd f32 %x, %x\nret %x, %y\n}";
    let unit = esper_ir::parse(text, "nan.esp").unwrap();
    let outcome = run_f(&mut Vm::new(&unit, Limits::default()), &unit);
    let results = vec![Observed::Bits(0x7fa0_0001), Observed::AnyNan];
    assert_eq!((outcome.ending, outcome.unspecified), (Ending::Returned(results), None));
}
