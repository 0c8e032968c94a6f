//! Passes that are Rust types, validated in this process.

use super::{Folder, corpus};
use esper::ir::{BinaryOp, Block, Function, Linkage, Op, Terminator, Type, UnaryOp, Unit};
use esper::opt::{self, Editor};
use esper_diff::validate::{Pass, Rejection, Report, Validation, Verdict};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

fn validation(pass: impl Pass) -> Validation {
    Validation::new(pass).lanes(&["x64"])
}

#[track_caller]
fn rejection(validation: Validation) -> Rejection {
    let report = validation.run().unwrap();
    assert_eq!(report.verdict, Verdict::Invalid, "{report}");
    report.rejection.unwrap()
}

fn functions(unit: &mut Unit) -> impl Iterator<Item = &mut Function> {
    unit.functions_mut().1.map(|(_, function)| function)
}

fn has_bitrev(unit: &mut Unit) -> bool {
    functions(unit).any(|f| f.insts().any(|inst| matches!(f[inst], Op::Unary(UnaryOp::Bitrev, _))))
}

#[test]
fn the_manual_shows_the_example_that_is_tested() {
    assert!(
        include_str!("../../../docs/validate.md").contains(include_str!("validate_example.rs"))
    );
}

#[test]
fn a_pass_that_only_opens_an_editor_is_not_exercised() {
    let idle = opt::Pass::per_function("idle", "does nothing", || vec!["unused"], |_| {});
    let report = validation(idle).units(200).run().unwrap();
    assert_eq!((report.verdict, report.changed), (Verdict::NotExercised, 0), "{report}");
    assert_eq!(report.never_fired, ["unused"]);
}

#[test]
fn another_order_and_other_names_are_no_change() {
    let rearranges = |unit: &mut Unit| {
        for function in functions(unit) {
            let mut order: Vec<Block> = function.blocks.keys().collect();
            order[1..].reverse();
            function.reorder_blocks(&order);
            function.clear_names();
        }
        for symbol in unit.decls.symbols().keys() {
            if unit.decls[symbol].linkage == Linkage::Private {
                unit.decls.rename(symbol, &unit.decls.unused_name("renamed")).unwrap();
            }
        }
        let text = unit.to_string();
        let mut parts: Vec<&str> = text.split("\nfunc ").collect();
        parts[1..].reverse();
        *unit = esper::parse(&parts.join("\nfunc "), "rearranged.esp").unwrap();
    };
    let report = validation(rearranges).units(200).run().unwrap();
    assert_eq!((report.verdict, report.changed), (Verdict::NotExercised, 0), "{report}");
}

fn commute_and_turn(editor: &mut Editor) {
    editor.rewrite_each(|editor, inst| match editor.function[inst] {
        Op::Binary(BinaryOp::Add, a, b) if editor.trace.allows("commute") => {
            editor.redefine(inst, Op::Binary(BinaryOp::Add, b, a))
        }
        Op::Binary(BinaryOp::Rotl, a, b) if editor.trace.allows("turn") => {
            editor.redefine(inst, Op::Binary(BinaryOp::Rotr, a, b))
        }
        _ => {}
    });
}

#[test]
fn a_wrong_rule_is_named_reduced_and_stored() {
    let pass = opt::Pass::per_function("turn", "", || vec!["commute", "turn"], commute_and_turn);
    let folder = Folder::new();
    let found = rejection(validation(pass).out(folder.path("out")));
    assert_eq!(found.rule.as_deref(), Some("turn"));
    assert!(found.before.contains("rotl") && found.before.lines().count() < 15, "{found}");
    assert!(found.after.unwrap().contains("rotr"));
    assert_eq!(folder.json("out/summary.json")["validation"]["verdict"], "invalid");
    let again = validation(pass).corpus(found.folder.unwrap().join("reduced.esp")).units(0);
    assert_eq!(rejection(again).problem, found.problem);
}

#[test]
fn a_pass_that_varies_only_at_times_keeps_its_reduction() {
    const PERIOD: usize = 10;
    for start in 0..PERIOD {
        let calls = AtomicUsize::new(start);
        let varies = move |unit: &mut Unit| {
            if has_bitrev(unit) && calls.fetch_add(1, Relaxed).is_multiple_of(PERIOD) {
                functions(unit).for_each(|f| _ = f.append(Block::ENTRY, Op::Nop, &[]));
            }
        };
        let found = rejection(validation(varies));
        assert_eq!(found.problem, "it gives two outputs for one input");
        assert!(found.before.lines().count() < 40, "from {start}: {found}");
    }
}

#[test]
fn a_panic_and_a_hang_each_get_their_verdict() {
    let panics = |unit: &mut Unit| assert!(!has_bitrev(unit), "no bitrev, please");
    let found = rejection(validation(panics));
    assert_eq!(found.problem, "it panics");
    assert!(found.details.contains("no bitrev, please"), "{found}");
    assert!(found.before.contains("bitrev") && found.before.lines().count() < 12, "{found}");

    // It ends in the end, so that its thread does not slow down the other tests.
    let spins = |unit: &mut Unit| {
        let end = thread_cpu_time() + Duration::from_secs(3);
        while has_bitrev(unit) && thread_cpu_time() < end {}
    };
    assert_eq!(rejection(validation(spins)).problem, "it hangs");
}

fn thread_cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap()
}

#[test]
fn a_pass_that_sleeps_for_ever_hangs_too() {
    let sleeps = |_: &mut Unit| loop {
        std::thread::park()
    };
    assert_eq!(rejection(validation(sleeps)).problem, "it hangs");
}

/// Splits the entry block, and does not tell the editor.
fn split_entry(editor: &mut Editor) {
    if editor.trace.allows("split") {
        let rest = editor.function.add_block(&[]);
        let jump = Terminator::Jump(rest.into());
        editor.function[rest].terminator =
            std::mem::replace(&mut editor.function[Block::ENTRY].terminator, jump);
    }
}

#[test]
fn a_stale_graph_shows_in_the_pipeline() {
    let found = rejection(validation(opt::Pass::per_function("split", "", Vec::new, split_entry)));
    assert!(found.problem.contains("its Editor"), "{}", found.problem);
    assert_eq!(found.place.unwrap().split(',').count(), 2);
}

#[test]
fn a_lost_endless_loop_shows_on_the_corpus() {
    let cuts_loops = |unit: &mut Unit| {
        for function in functions(unit) {
            for (block, data) in &mut function.blocks {
                if data.terminator == Terminator::Jump(block.into()) {
                    data.terminator = Terminator::Trap;
                }
            }
        }
    };
    let file = corpus().join("diagnostics/exec.step_limit.esp");
    let found = rejection(validation(cuts_loops).corpus(file).units(0));
    assert_eq!(found.problem, "an endless loop is lost");
}

/// It fires on about one unit in a hundred.
fn commute_rarely(unit: &mut Unit) {
    for function in functions(unit) {
        for inst in function.insts().collect::<Vec<_>>() {
            if let Op::Binary(BinaryOp::MulhS, a, b) = function[inst]
                && function.ty(a) == Type::I16
                && matches!(function[a], Op::Load(_))
            {
                function[inst] = Op::Binary(BinaryOp::MulhS, b, a);
            }
        }
    }
}

#[test]
fn units_lean_toward_the_pass_and_a_seed_repeats() {
    let run = |jobs: usize| -> Report {
        validation(commute_rarely).units(1100).jobs(jobs.try_into().unwrap()).run().unwrap()
    };
    let (one, two) = (run(1), run(2));
    one.assert_valid();
    let figures = |report: &Report| (report.changed, report.leaning, report.compared_runs);
    assert_eq!(figures(&one), figures(&two));

    let fires_unaided = |&index: &u64| {
        let mut unit = esper_gen::from_seed(1, index, &Default::default()).unit;
        let before = unit.to_string();
        commute_rarely(&mut unit);
        unit.to_string() != before
    };
    let unaided = (0..1100).filter(fires_unaided).count() as u64;
    assert!(one.changed > 4 * unaided, "{} against {unaided}", one.changed);
}
