use crate::{failure, machine, returned, run_f, unit};
use esper_ir::Code;
use esper_vm::{Limits, Vm};

const COUNTDOWN: &str = "func $f(%n: i64) -> i64 { | entry: | %room = slot [100 x i8]
    %one = ldi i64 1 | store i64 %room, %n | jmp.if %n deeper done
    deeper: | %less = sub i64 %n, %one | %inner = call $f, %less
    %own = load i64 %room | %sum = add i64 %inner, %own | ret %sum
    done: | ret %n | }";
const CALL_LINE: u32 = 9;

#[test]
fn steps_and_depth_end_where_the_checked_vm_ends_them() {
    let unit = unit(COUNTDOWN);
    let entry = unit.decls.find("f").unwrap();
    let by_steps = (1..50).map(|steps| Limits { steps, ..Limits::default() });
    for limits in by_steps.chain((0..6).map(|depth| Limits { depth, ..Limits::default() })) {
        let checked = Vm::new(&unit, limits).run(entry, &[3]);
        let fast = run_f(&mut machine(&unit, limits), &unit, &[3]);
        match failure(&checked) {
            Some((Code::ExecStepLimit, _)) => {
                assert_eq!(failure(&fast).unwrap().0, Code::ExecStepLimit)
            }
            _ => assert_eq!(fast.ending, checked.ending),
        }
    }
}

#[test]
fn the_stack_counts_against_the_memory_limit() {
    let unit = unit(COUNTDOWN);
    let mut vm = machine(&unit, Limits { memory: 10_000, ..Limits::default() });
    assert_eq!(failure(&run_f(&mut vm, &unit, &[100])), Some((Code::ExecMemoryLimit, CALL_LINE)));
    assert_eq!(run_f(&mut vm, &unit, &[10]).ending, returned(&[55]));
    let mut vm = machine(&unit, Limits { memory: 0, ..Limits::default() });
    assert_eq!(failure(&run_f(&mut vm, &unit, &[0])), Some((Code::ExecMemoryLimit, 0)));
}

/// In a debug build no handler's last call is a jump, so this shows that the pauses suffice.
#[test]
fn no_run_needs_much_of_the_hosts_stack() {
    let link = |n| format!("%v{} = clz i16 %v{n} | ", n + 1);
    let straight = format!(
        "func $f(%v0: i16) -> i16 {{ | entry: | {} ret %v20000 | }}",
        (0..20_000).map(link).collect::<String>()
    );
    let looping = "func $f(%n: i64) -> i64 { | entry: | %one = ldi i64 1 | jmp top(%n)
        top(%i: i64): | %less = sub i64 %i, %one | jmp.if %less top(%less) done | done: | ret %less | }";
    let cases = [(COUNTDOWN, 1_249_975_000), (looping, 0), (&straight, 12)];
    std::thread::scope(|scope| {
        for (text, expected) in cases {
            let unit = unit(text);
            let run = move || {
                let outcome = run_f(&mut machine(&unit, Limits::default()), &unit, &[49_999]);
                assert_eq!(outcome.ending, returned(&[expected]));
            };
            std::thread::Builder::new().stack_size(192 << 10).spawn_scoped(scope, run).unwrap();
        }
    });
}

/// So many values live across so many blocks that finding which can share slots is given up.
#[test]
fn a_function_too_tangled_to_coalesce_still_runs() {
    let each = |line: fn(usize) -> String, separator| {
        (0..1500).map(line).collect::<Vec<_>>().join(separator)
    };
    let text = format!(
        "func $f(%x: i64) -> i64 {{ | entry: | %v0 = copy i64 %x | {} | {} | jmp end({}) | end({}): | %s0 = copy i64 %x | {} | ret %s1500 | }}",
        each(|n| format!("%v{} = add i64 %v{n}, %x", n + 1), "|"),
        each(|n| format!("jmp.if %x a{n} b{n} | a{n}: | jmp b{n} | b{n}:"), "|"),
        each(|n| format!("%v{}", n + 1), ", "),
        each(|n| format!("%p{n}: i64"), ", "),
        each(|n| format!("%s{} = add i64 %s{n}, %p{n}", n + 1), "|"),
    );
    let unit = unit(&text);
    let outcome = run_f(&mut machine(&unit, Limits::default()), &unit, &[1]);
    assert_eq!(outcome.ending, returned(&[1501 * 1502 / 2]));
}
