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

#[test]
fn a_long_invariant_is_not_copied_for_each_level_of_a_nest() {
    let each = |line: fn(usize) -> String| (0..500).map(line).collect::<String>();
    let opened = each(|i| format!("h{i}:\n"));
    let chain = each(|i| format!("%v{} = add i64 %v{i}, %one\n", i + 1));
    let closed = each(|i| format!("jmp.if %x h{} e{i}\ne{i}:\n", 499 - i));
    let product = "%product = mul i64 %v500, %x\nstore i64 %sum, %product\n";
    let mut unit = unit(&format!("%v0 = not i64 %x\n{opened}{chain}{product}{closed}"));
    let before = unit.instruction_count();
    esper_opt::find("licm").unwrap().run(&mut unit, &mut Default::default());
    assert!(unit.instruction_count() < 20 * before);
}

/// Each block of the path has every case in its frontier, which is too many to list.
#[test]
fn slots_become_values_where_frontiers_are_too_wide() {
    const N: usize = 300;
    let bump = |name: &str, i: usize| {
        format!(
            "{name}{i}:\n%{name}{i}a = load i64 %sum\n%{name}{i}b = add i64 %{name}{i}a, %seven\n\
             store i64 %sum, %{name}{i}b\n"
        )
    };
    let cases: Vec<String> = (0..N).map(|i| format!("{i}: c{i}")).collect();
    let switch = format!("switch i64 %case end [{}]\n", cases.join(", "));
    let path: String = (0..N).map(|i| bump("p", i)).collect();
    let ends: String = (0..N).map(|i| bump("c", i) + "jmp end\n").collect();
    let mut unit = unit(&format!(
        "%case = shr.u i64 %x, %one\n%odd = and i64 %x, %one\njmp.if %odd early p0\nearly:\n\
         {switch}{path}{switch}{ends}end:\n"
    ));
    let f = unit.decls.find("f").unwrap();
    let endings = |unit: &Unit| {
        [0, 1, 77, 78, 1000, 1001].map(|x| Vm::new(unit, Limits::default()).run(f, &[x]).ending)
    };
    let expected = endings(&unit);
    esper_opt::find("mem2reg").unwrap().run(&mut unit, &mut Default::default());
    verify(&unit).unwrap();
    assert_eq!(endings(&unit), expected);
    assert!(!unit.to_string().contains("load"));
}
