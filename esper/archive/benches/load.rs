//! Loading an archive beside parsing the same unit's text. Both verify it.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use esper_archive::{deserialize, serialize};
use esper_gen::{Config, from_seed};
use esper_ir::{parse, verify};

fn load(criterion: &mut Criterion) {
    for (size, count) in [(200, 64), (20_000, 4)] {
        let config = Config { size, ..Config::default() };
        let texts: Vec<_> =
            (0..count).map(|it| from_seed(1, it, &config).unit.to_string()).collect();
        // A parsed unit has a name for each value and a place for each instruction.
        let units: Vec<_> = texts.iter().map(|text| parse(text, "unit.esp").unwrap()).collect();
        let archives: Vec<_> = units.iter().map(serialize).collect();
        let text_size: usize = texts.iter().map(String::len).sum();
        let archive_size: usize = archives.iter().map(Vec::len).sum();
        println!("{count} units: {text_size} bytes of text, {archive_size} bytes of archives");

        let mut group = criterion.benchmark_group("unit");
        let instructions = units.iter().map(|unit| unit.instruction_count() as u64).sum();
        group.throughput(Throughput::Elements(instructions));
        group.bench_function(BenchmarkId::new("parse", size), |bencher| {
            bencher.iter(|| texts.iter().filter(|text| parse(text, "unit.esp").is_ok()).count());
        });
        group.bench_function(BenchmarkId::new("deserialize", size), |bencher| {
            bencher.iter(|| archives.iter().filter(|bytes| deserialize(bytes).is_ok()).count());
        });
        group.bench_function(BenchmarkId::new("verify", size), |bencher| {
            bencher.iter(|| units.iter().filter(|unit| verify(unit).is_ok()).count());
        });
        group.bench_function(BenchmarkId::new("serialize", size), |bencher| {
            bencher.iter(|| units.iter().map(|unit| serialize(unit).len()).sum::<usize>());
        });
    }
}

criterion_group!(benches, load);
criterion_main!(benches);
