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
