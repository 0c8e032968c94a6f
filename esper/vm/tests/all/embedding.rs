use crate::{failure, returned, run_f, unit};
use esper_ir::{Block, Code};
use esper_vm::{Ending, Interrupt, Limits, Vm};

#[test]
fn globals_last_until_a_reset() {
    let unit = unit(
        "%p = addr $h | %x = load i64 %p | %y = add i64 %x, %1 | store i64 %p, %y
         %leak = halloc %32 | ret %y",
    );
    let mut vm = Vm::new(&unit, Limits { memory: 1000, ..Limits::default() });
    for _ in 0..100 {
        assert_eq!(run_f(&mut vm, &unit).ending, returned(4));
        assert_eq!(run_f(&mut vm, &unit).ending, returned(5));
        vm.reset();
    }
}

#[test]
fn a_binding_reads_writes_and_allocates() {
    let unit = unit(
        "%p = addr $to_g | store ptr %s, %p | %x = call $host, %s
         %q = load ptr %s | %y = load i64 %q | free %q | %r = add i64 %x, %y | ret %r",
    );
    let mut vm = Vm::new(&unit, Limits::default());
    vm.bind("host", |host, args, results| {
        let to_g = host.read_pointer(args[0])?;
        let element = host.read_pointer(to_g)?;
        results[0] = host.read(element, 1)?[0].into();
        let fresh = host.allocate(8)?;
        host.write(fresh, &40_u64.to_le_bytes())?;
        host.write_pointer(args[0], fresh)
    });
    let outcome = run_f(&mut vm, &unit);
    assert_eq!((outcome.ending, outcome.unspecified, outcome.frees), (returned(42), None, 1));
}

#[test]
fn a_binding_can_end_the_run_or_throw() {
    let unit = unit(
        "invoke $host, %s to next unwind pad | next(%x: i64): | ret %x
         pad(%e: ptr, %c: i32, %d: i64): | catch %e | ret %d",
    );
    let ending_after = |interrupt: Interrupt| {
        let mut vm = Vm::new(&unit, Limits::default());
        vm.bind("host", move |_, _, _| Err(interrupt.clone()));
        run_f(&mut vm, &unit)
    };
    assert_eq!(ending_after(Interrupt::Trap).ending, Ending::Trapped);
    assert_eq!(ending_after(Interrupt::Throw { code: 1, data: 6 }).ending, returned(6));
    assert_eq!(failure(&ending_after(Interrupt::stop("enough"))), Some(Code::ExecStopped));

    let mut vm = Vm::new(&unit, Limits::default());
    vm.bind("host", |host, args, _| host.write(args[0], &[0; 33]));
    assert_eq!(failure(&run_f(&mut vm, &unit)), Some(Code::ExecOutOfBounds));
}

#[test]
fn limits_are_exact() {
    let unit = unit("ret %0");
    let with = |steps, memory| {
        failure(&run_f(&mut Vm::new(&unit, Limits { steps, memory, depth: 1 }), &unit))
    };
    assert_eq!(with(11, 1000), None);
    assert_eq!(with(10, 1000), Some(Code::ExecStepLimit));
    assert_eq!(with(0, 100), Some(Code::ExecMemoryLimit));
    assert_eq!(with(0, 8), Some(Code::ExecMemoryLimit));
}

#[test]
fn a_bad_entry_is_refused() {
    let unit = unit("ret %0");
    let mut vm = Vm::new(&unit, Limits::default());
    let mut code = |name| failure(&vm.run(unit.decls.find(name).unwrap(), &[]));
    assert_eq!(code("g"), Some(Code::ExecNoEntry));
    assert_eq!(code("host"), Some(Code::ExecNoEntry));
    assert_eq!(code("same"), Some(Code::ExecBadArguments));
}

#[test]
fn coverage_counts_kept_runs_up_to_where_they_stopped() {
    let unit = unit("%x = call $same, %0 | %y = div.u i64 %1, %x | nop | ret %y");
    let mut vm = Vm::new(&unit, Limits::default());
    run_f(&mut vm, &unit);
    assert_eq!(vm.covered_instructions(), 0);
    for _ in 0..2 {
        run_f(&mut vm, &unit);
        vm.keep_coverage();
        assert_eq!(vm.covered_in(unit.decls.find("f").unwrap(), Block::ENTRY), 12);
        assert_eq!(vm.covered_instructions(), 13);
    }
}

#[test]
fn a_large_switch_finds_its_case_or_its_default() {
    let cases: Vec<String> = (5..500).map(|case| format!("{case}: other")).collect();
    for (selector, result) in [("%4", 4), ("%1", 1), ("%8", 0)] {
        let unit = unit(&format!(
            "switch i64 {selector} done(%1) [{}, 4: done(%4)] | other: | ret %0 | done(%r: i64): | ret %r",
            cases.join(", ")
        ));
        assert_eq!(run_f(&mut Vm::new(&unit, Limits::default()), &unit).ending, returned(result));
    }
}
