//! `-O2` on generated units and on huge functions, and the checked VM, all per instruction.

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use esper_gen::shapes;
use esper_gen::{Config, Program};
use esper_ir::Unit;
use esper_vm::{Limits, Vm};
use std::time::Duration;

fn generated() -> Vec<Program> {
    (0..200).map(|index| esper_gen::from_seed(1, index, &Config::default())).collect()
}

fn optimize(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("optimize");
    let mut measure = |name: &str, units: Vec<Unit>| {
        let instructions: usize = units.iter().map(Unit::instruction_count).sum();
        group.throughput(Throughput::Elements(instructions as u64));
        group.bench_function(name, |bencher| {
            let run = |units: &mut Vec<Unit>| units.iter_mut().for_each(esper_opt::optimize);
            bencher.iter_batched_ref(|| units.clone(), run, BatchSize::PerIteration);
        });
    };
    measure("generated", generated().into_iter().map(|program| program.unit).collect());
    for (name, body) in shapes::SHAPES {
        for size in [2_000, 20_000] {
            measure(&format!("{name}/{size}"), vec![shapes::unit(&body(size))]);
        }
    }
}

fn steps(program: &Program) -> u64 {
    let mut vm = Vm::new(&program.unit, Limits::default());
    let runs = program.runs.iter().map(|run| {
        vm.reset();
        vm.run(run.entry, &run.args).steps
    });
    runs.sum()
}

fn checked_vm(criterion: &mut Criterion) {
    let programs = generated();
    let run_all = || programs.iter().map(steps).sum();
    let mut group = criterion.benchmark_group("checked_vm");
    group.throughput(Throughput::Elements(run_all()));
    group.bench_function("generated", |bencher| bencher.iter(run_all));
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(500));
    targets = optimize, checked_vm
}
criterion_main!(benches);
