use crate::{failure, machine, returned, run_f, unit};
use esper_fast_vm::FastVm;
use esper_ir::{Code, Target, Type, Unit};
use esper_vm::{Ending, Interrupt, Limits};

#[test]
fn globals_and_the_heap_last_until_a_reset() {
    let unit = unit(
        "global $count: i64 = 3
         func $f(%size: i64) -> i64 { | entry: | %leak = halloc %size | %p = addr $count
         %old = load i64 %p | %new = add i64 %old, %size | store i64 %p, %new | ret %old | }",
    );
    let mut vm = machine(&unit, Limits { memory: 3000, ..Limits::default() });
    for _ in 0..3 {
        assert_eq!(run_f(&mut vm, &unit, &[1000]).ending, returned(&[3]));
        assert_eq!(run_f(&mut vm, &unit, &[1000]).ending, returned(&[1003]));
        assert_eq!(run_f(&mut vm, &unit, &[1000]).ending, Ending::Trapped);
        assert_eq!(run_f(&mut vm, &unit, &[u64::MAX]).ending, Ending::Trapped);
        vm.reset();
    }
}

#[test]
fn a_binding_reaches_memory_and_gives_several_results() {
    let unit = unit(
        "global $five: i8 = 5 | func extern $host(ptr, ...) -> (i8, f64)
         func $f(%x: f64) -> (i8, f64, i64) { | entry: | %s = slot ptr | %p = addr $five
         store ptr %s, %p | %a, %b = call $host, %s, %x
         %q = load ptr %s | %c = load i64 %q | free %q | ret %a, %b, %c | }",
    );
    let mut vm = machine(&unit, Limits::default());
    vm.bind("host", |host, args, results| {
        assert_eq!((host.arg_types(), host.pointer_size()), (&[Type::Ptr, Type::F64][..], 8));
        let five = host.read_pointer(args[0])?;
        results.copy_from_slice(&[0x100 + u64::from(host.read(five, 1)?[0]), args[1]]);
        let fresh = host.allocate(8)?;
        host.write(fresh, &40_u64.to_le_bytes())?;
        host.write_pointer(args[0], fresh)
    });
    assert_eq!(run_f(&mut vm, &unit, &[77]).ending, returned(&[5, 77, 40]));
}

#[test]
fn a_binding_can_end_the_run_or_throw_and_the_output_stays() {
    let unit = unit(
        "func extern $host() | func extern $esp_print_i64(i64)
         func $f(%x: i64) -> i64 { | entry: | call $esp_print_i64, %x | %host = addr $host
         invoke.ind () %host to next unwind pad | next: | ret %x
         pad(%e: ptr, %code: i32, %data: i64): | catch %e | ret %data | }",
    );
    let after = |interrupt: Option<Interrupt>| {
        let mut vm = machine(&unit, Limits::default());
        if let Some(interrupt) = interrupt {
            vm.bind("host", move |_, _, _| Err(interrupt.clone()));
        }
        let outcome = run_f(&mut vm, &unit, &[12]);
        assert_eq!(outcome.output, b"12\n");
        outcome
    };
    assert_eq!(after(Some(Interrupt::Trap)).ending, Ending::Trapped);
    assert_eq!(after(Some(Interrupt::Throw { code: 1, data: 6 })).ending, returned(&[6]));
    assert_eq!(failure(&after(Some(Interrupt::stop("enough")))), Some((Code::ExecStopped, 7)));
    assert_eq!(failure(&after(None)), Some((Code::ExecUnboundExtern, 7)));
}

#[test]
fn what_it_cannot_run_is_refused() {
    let refusal = |unit: &Unit| {
        // SAFETY: nothing runs.
        let vm = unsafe { FastVm::new(unit, Limits { memory: 1000, ..Limits::default() }) };
        vm.err().map(|error| error.code)
    };
    assert_eq!(refusal(&unit("global extern $e: i64")), None);
    assert_eq!(
        refusal(&unit("global extern $e: i64 | global $p: ptr = $e")),
        Some(Code::ExecUnboundExtern)
    );
    assert_eq!(refusal(&unit("global $g: [1001 x i8] = zero")), Some(Code::ExecMemoryLimit));
    let mut narrow = unit("func $f() { | entry: | ret | }");
    let code = failure(&run_f(&mut machine(&narrow, Limits::default()), &narrow, &[1]));
    assert_eq!(code, Some((Code::ExecBadArguments, 0)));
    narrow.layout_for(Target::Wasm32);
    assert_eq!(refusal(&narrow), Some(Code::CodegenLayout));
}
