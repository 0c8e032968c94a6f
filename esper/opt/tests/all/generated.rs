//! The passes against the checked VM, on generated units.

use esper_gen::{Config, Program};
use esper_ir::{Unit, verify};
use esper_opt::{PASSES, Trace, optimize, run_passes};
use esper_vm::{Limits, Outcome, Vm};

fn outcomes(unit: &Unit, program: &Program, pointer_size: u32) -> Vec<Outcome> {
    let limits = Limits { steps: 10_000_000, ..Limits::default() };
    let mut vm = Vm::with_pointer_size(unit, limits, pointer_size);
    let runs = program.runs.iter().map(|run| {
        vm.reset();
        vm.run(run.entry, &run.args)
    });
    runs.collect()
}

fn units() -> impl Iterator<Item = (u64, Program)> {
    let count = std::env::var("ESPER_OPT_UNITS").map_or(500, |count| count.parse().unwrap());
    (0..count).map(|index| (index, esper_gen::from_seed(1, index, &Config::default())))
}

#[test]
fn any_order_and_any_fuel_keep_a_unit_valid_and_its_runs_the_same() {
    for (index, program) in units() {
        let mut random = fastrand::Rng::with_seed(index);
        let pointer_size = if index % 4 == 0 { 4 } else { 8 };
        let expected = outcomes(&program.unit, &program, pointer_size);
        let shuffled = (0..random.usize(1..16)).map(|_| &PASSES[random.usize(..PASSES.len())]);
        for passes in [shuffled.collect(), esper_opt::pipeline()] {
            let mut fuel = None;
            for _ in 0..2 {
                let (mut unit, mut trace) = (program.unit.clone(), Trace::default());
                trace.fuel = fuel;
                run_passes(passes.iter().copied(), &mut unit, &mut trace);
                let context = format!("unit {index}, {passes:?}, fuel {fuel:?}");
                verify(&unit).unwrap_or_else(|errors| panic!("{context}: {errors}"));
                let actual = outcomes(&unit, &program, pointer_size);
                for ((run, expected), actual) in program.runs.iter().zip(&expected).zip(actual) {
                    let results = &unit.decls.signature(run.entry).results;
                    let is_kept = !expected.is_comparable() || expected.allows(&actual, results);
                    assert!(is_kept, "{context}: {expected:?} became {actual:?}");
                }
                for (pass, rule, _) in trace.fired() {
                    assert!(index > 20 || esper_opt::find(pass).unwrap().rules().contains(&rule));
                }
                fuel = Some(random.u64(..=trace.rewrites()));
            }
        }
    }
}

#[test]
fn optimize_is_the_pipeline_run_pass_by_pass() {
    for (_, Program { unit: mut whole, .. }) in units().take(100) {
        let mut stepped = whole.clone();
        optimize(&mut whole);
        for pass in esper_opt::pipeline() {
            let before = stepped.to_string();
            let changed = pass.run(&mut stepped, &mut Trace::default());
            assert!(changed || stepped.to_string() == before, "{pass:?} changed the unit silently");
        }
        assert_eq!(whole.to_string(), stepped.to_string());
    }
}
