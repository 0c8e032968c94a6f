//! What the generator promises of every unit, and of units on average.

use arbitrary::Unstructured;
use esper_gen::{Config, Program, from_seed, generate, seed_bytes};
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Op, OverflowOp, Type, UnaryOp};
use esper_vm::{Ending, Limits, Outcome, Vm};
use std::collections::HashSet;

fn programs(count: u64, config: Config) -> impl Iterator<Item = Program> {
    (0..count).map(move |index| from_seed(1, index, &config))
}

/// The outcomes, none of which is a failure, and how many instructions executed.
fn run(program: &Program, pointer_size: u32) -> (Vec<Outcome>, usize) {
    let unit = &program.unit;
    if let Err(errors) = esper_ir::verify(unit) {
        panic!("{errors}\n{unit}");
    }
    let limits =
        Limits { steps: 20_000 + 20 * unit.instruction_count() as u64, ..Limits::default() };
    let mut vm = Vm::with_pointer_size(unit, limits, pointer_size);
    let outcomes = program.runs.iter().map(|run| {
        vm.reset();
        let outcome = vm.run(run.entry, &run.args);
        if let Ending::Failed(error) = &outcome.ending {
            panic!("{error} on {:?}\n{unit}", run.args);
        }
        vm.keep_coverage();
        outcome
    });
    (outcomes.collect(), vm.covered_instructions())
}

fn assert_sound(program: &Program) {
    assert!(program.runs.len() >= 16);
    for (wide, narrow) in run(program, 8).0.iter().zip(run(program, 4).0) {
        if wide.unspecified.is_none() {
            assert_eq!(
                (&wide.ending, &wide.output),
                (&narrow.ending, &narrow.output),
                "{}",
                program.unit
            );
        }
    }
}

#[test]
fn units_are_valid_and_defined_with_either_pointer_size() {
    programs(1500, Config::default()).for_each(|program| assert_sound(&program));
}

#[test]
fn any_bytes_give_a_sound_unit() {
    let mut rng = fastrand::Rng::with_seed(2);
    for round in 0..600 {
        // Short, and repeating one gene or a few, which nests one statement as deep as it goes.
        let genes: Vec<u8> = (0..rng.usize(1..=8)).map(|_| rng.u8(..)).collect();
        let bytes: Vec<u8> = genes.into_iter().cycle().take(round * 3).collect();
        let config = Config { size: [0, 0, 1, 300][round % 4], ..Config::default() };
        assert_sound(&generate(&mut Unstructured::new(&bytes), &config));
    }
}

#[test]
fn units_have_about_the_size_asked_for() {
    for (size, count) in [(500, 20), (2000, 20), (100_000, 1)] {
        for program in programs(count, Config { size, ..Config::default() }) {
            let actual = program.unit.instruction_count();
            assert!(actual > size * 3 / 4 && actual < size * 3 / 2 + 200, "{actual} for {size}");
            assert_sound(&program);
        }
    }
}

#[test]
fn most_code_runs_survives_and_is_comparable() {
    let (mut generated, mut executed, mut surviving) = (0, 0, 0);
    let (mut runs, mut returned, mut trapped, mut threw, mut discarded, mut steps) =
        (0, 0, 0, 0, 0, 0);
    for mut program in programs(1000, Config::default()) {
        let (outcomes, covered) = run(&program, 8);
        generated += program.unit.instruction_count();
        executed += covered;
        for outcome in outcomes {
            runs += 1;
            steps += outcome.steps as usize;
            returned += usize::from(matches!(outcome.ending, Ending::Returned(_)));
            trapped += usize::from(matches!(outcome.ending, Ending::Trapped));
            threw += usize::from(matches!(outcome.ending, Ending::Threw { .. }));
            discarded += usize::from(outcome.unspecified.is_some());
        }
        esper_opt::optimize(&mut program.unit);
        surviving += program.unit.instruction_count();
    }
    println!("{generated} instructions: {executed} executed, {surviving} left by -O2");
    println!(
        "{runs} runs, {steps} steps: {returned} returned, {trapped} trapped, {threw} threw, {discarded} discarded"
    );
    assert!(executed * 100 >= generated * 80);
    assert!(surviving * 2 >= generated);
    assert!(discarded * 50 < runs);
    assert!(returned * 100 >= runs * 85 && trapped * 100 >= runs && threw > 0);
    assert!(steps < runs * 1500);
}

#[test]
fn every_operation_appears_with_every_type() {
    let mut seen = HashSet::new();
    for program in programs(1000, Config::default()) {
        for (_, function) in program.unit.functions() {
            for inst in function.insts() {
                let operand = match function[inst] {
                    Op::Compare(_, a, _) | Op::Convert(_, a) | Op::Store(_, a) => {
                        Some(function.ty(a))
                    }
                    _ => function.result_type(inst),
                };
                seen.insert((function.op_name(inst), operand));
                seen.insert((function.op_name(inst), None));
            }
            seen.extend(function.blocks.values().map(|block| (block.terminator.name(), None)));
        }
    }
    let typed = (UnaryOp::ALL.iter().map(|op| (op.name(), op.operand_class().types())))
        .chain(BinaryOp::ALL.iter().map(|op| (op.name(), op.operand_class().types())))
        .chain(CompareOp::ALL.iter().map(|op| (op.name(), op.operand_class().types())))
        .chain(OverflowOp::ALL.iter().map(|op| (op.name(), op.operand_class().types())))
        .chain(["load", "store", "select", "copy"].map(|name| (name, &Type::ALL[..])));
    let mut wanted: Vec<_> =
        typed.flat_map(|(name, types)| types.iter().map(move |&ty| (name, Some(ty)))).collect();
    for op in ConvertOp::ALL {
        let sources =
            Type::ALL.into_iter().filter(|&from| Type::ALL.iter().any(|&to| op.converts(from, to)));
        wanted.extend(sources.map(|from| (op.name(), Some(from))));
    }
    let others = "ldi ldf addr sizeof nop slot field index memmove memset halloc free call call.ind \
                  catch jmp jmp.if switch ret trap unreachable invoke throw resume";
    wanted.extend(others.split_whitespace().map(|name| (name, None)));
    wanted.retain(|wanted| !seen.contains(wanted));
    assert_eq!(wanted, []);
}

#[test]
fn units_read_back_from_their_text() {
    for program in programs(300, Config::default()) {
        let text = program.unit.to_string();
        let unit = esper_ir::parse(&text, "generated.esp")
            .unwrap_or_else(|errors| panic!("{errors:?}\n{text}"));
        assert_eq!(unit.to_string(), text);
    }
}

#[test]
fn unwinding_follows_the_configuration() {
    let unwinding =
        |config| programs(300, config).filter(|program| program.unit.uses_unwinding()).count();
    assert_eq!(unwinding(Config { unwinding: false, ..Config::default() }), 0);
    assert!((70..140).contains(&unwinding(Config::default())));
    assert_eq!(unwinding(Config { always_unwind: true, ..Config::default() }), 300);
    programs(500, Config { always_unwind: true, ..Config::default() })
        .for_each(|program| assert_sound(&program));
}

#[test]
fn a_changed_byte_leaves_most_of_the_unit() {
    let operations = |bytes: &[u8]| {
        let unit = generate(&mut Unstructured::new(bytes), &Config::default()).unit;
        let bodies = unit.functions().map(|(_, function)| function);
        // In order of creation, which the order of blocks does not disturb.
        let names = bodies.flat_map(|function| {
            let mut insts: Vec<_> = function.insts().collect();
            insts.sort();
            insts.into_iter().map(|inst| function.op_name(inst))
        });
        names.collect::<Vec<_>>()
    };
    let mut rng = fastrand::Rng::with_seed(3);
    let mut kept: Vec<f32> = (0..200)
        .map(|index| {
            let mut bytes = seed_bytes(4, index, &Config::default());
            let mut u = Unstructured::new(&bytes);
            generate(&mut u, &Config::default());
            let (before, used) = (operations(&bytes), bytes.len() - u.len());
            bytes[rng.usize(..used)] ^= rng.u8(1..);
            similar::TextDiff::from_slices(&before, &operations(&bytes)).ratio()
        })
        .collect();
    kept.sort_by(f32::total_cmp);
    println!("share of operations kept: quartiles {} {} {}", kept[50], kept[100], kept[150]);
    assert!(kept[100] > 0.8);
}

#[test]
fn every_rule_of_every_pass_fires() {
    let (mut trace, mut rng) = (esper_opt::Trace::default(), fastrand::Rng::with_seed(5));
    for mut program in programs(3000, Config::default()) {
        // In the usual order, some rules leave nothing for others.
        let mut passes = esper_opt::pipeline();
        rng.shuffle(&mut passes);
        esper_opt::run_passes(passes, &mut program.unit, &mut trace);
    }
    let mut counts: Vec<_> = trace.fired().map(|(pass, rule, count)| (count, pass, rule)).collect();
    counts.sort_unstable();
    println!("the rarest rules: {:?}", &counts[..20]);
    let fired: HashSet<_> = counts.into_iter().map(|(_, pass, rule)| (pass, rule)).collect();
    let rules = esper_opt::PASSES
        .iter()
        .flat_map(|pass| pass.rules().into_iter().map(|rule| (pass.name, rule)));
    assert_eq!(rules.filter(|rule| !fired.contains(rule)).collect::<Vec<_>>(), []);
}
