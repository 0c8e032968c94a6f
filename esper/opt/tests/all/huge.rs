use esper_gen::shapes::{SHAPES, unit};
use esper_ir::{Op, Unit, verify};
use esper_vm::{Limits, Vm};

#[test]
fn huge_functions_need_little_stack_and_lose_their_slots() {
    let check = || {
        for (name, body) in SHAPES {
            let mut unit = unit(&body(5000));
            let f = unit.decls.find("f").unwrap();
            let ending = |unit: &Unit| Vm::new(unit, Limits::default()).run(f, &[0]).ending;
            let expected = ending(&unit);
            esper_opt::optimize(&mut unit);
            verify(&unit).unwrap();
            assert_eq!(ending(&unit), expected, "{name}");
            let function = unit.body(f).unwrap();
            assert!(!function.insts().any(|inst| matches!(function[inst], Op::Slot(_))), "{name}");
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(check).unwrap().join().unwrap();
}

/// Inlined without a limit, the last function would have 2^5000 instructions.
#[test]
fn a_long_chain_of_calls_needs_little_stack_and_grows_in_proportion() {
    let link = |i: usize| {
        let calls = format!("%y = call $f{i}, %x\n%z = call $f{i}, %y");
        format!("func $f{}(%x: i8) -> i8 {{\nb:\n{calls}\nret %z\n}}\n", i + 1)
    };
    let first = "func $f0(%x: i8) -> i8 {\nb:\n%y = mul i8 %x, %x\nret %y\n}";
    let text = (0..5000).rev().map(link).collect::<String>() + first;
    let mut unit = esper_ir::parse(&text, "chain.esp").unwrap();
    let before = unit.instruction_count();
    std::thread::scope(|scope| {
        let small = std::thread::Builder::new().stack_size(256 << 10);
        small.spawn_scoped(scope, || esper_opt::optimize(&mut unit)).unwrap();
    });
    verify(&unit).unwrap();
    assert!((before + 1..10 * before).contains(&unit.instruction_count()));
}
