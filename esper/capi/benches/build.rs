//! The same functions, built through the Rust API and through the C API.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use esper::ir::{BinaryOp, CompareOp, Edge, Linkage, Loc, Signature, Type};
use esper::{Builder, Unit};
use esper_capi::numbering::Numbered;
use esper_capi::*;
use std::ffi::CString;

const FUNCTIONS: usize = 100;
/// In each function. One is what a statement such as `if (x * n + y < 7) f(...)` might become.
const STEPS: u32 = 20;
const INSTRUCTIONS_IN_STEP: u64 = 9;
const ESP_TYPE_I64: EsperTypeRef = 4;

fn through_rust(names: &[CString]) -> Unit {
    let mut unit = Unit::new("bench");
    let source = unit.decls.add_source("bench.src");
    for name in names {
        let signature = Signature::new(&[Type::I64], &[Type::I64]);
        let name = name.to_str().unwrap();
        let symbol = unit.decls.declare_function(name, Linkage::Export, signature).unwrap();
        let mut b = Builder::new(&unit.decls, symbol);
        let (mut x, slot) = (b.params(b.block())[0], b.slot(Type::I64));
        for step in 0..STEPS {
            b.set_loc(Loc { source, line: step + 1, column: 1 });
            b.store(slot, x);
            let n = b.int(Type::I64, step.into());
            let product = b.binary(BinaryOp::Mul, x, n);
            let y = b.load(Type::I64, slot);
            let sum = b.binary(BinaryOp::Add, product, y);
            let is_less = b.compare(CompareOp::LtS, sum, n);
            let (call, join) = (b.new_block(&[]), b.new_block(&[Type::I64]));
            b.branch(is_less, call, Edge::new(join, &[sum]));
            b.switch_to(call);
            let result = b.call(&unit.decls, symbol, &[sum]);
            b.jump(join, &result);
            b.switch_to(join);
            x = b.params(join)[0];
        }
        b.ret(&[x]);
        b.finish(&mut unit).unwrap();
    }
    unit
}

fn through_c(names: &[CString]) -> Option<Box<EsperUnit>> {
    let mut unit = esper_unit_new(CText::new(c"bench"));
    let source = esper_unit_add_source(unit.as_deref_mut(), CText::new(c"bench.src"));
    let (mul, add, less) =
        (BinaryOp::Mul.number(), BinaryOp::Add.number(), CompareOp::LtS.number());
    let ty = ESP_TYPE_I64;
    for name in names.iter().map(|name| CText::new(name)) {
        // SAFETY: each list has as many items as its count says.
        unsafe {
            let mut builder = esper_build_begin(unit.as_deref_mut(), name, &ty, 1, &ty, 1);
            macro_rules! c {
                ($function:ident($($argument:expr),*)) => {
                    $function(builder.as_deref_mut(), $($argument),*)
                };
            }
            let (mut x, slot) = (c!(esper_build_param(0)), c!(esper_build_slot(ty)));
            for step in 0..STEPS {
                c!(esper_build_set_loc(source, step + 1, 1));
                c!(esper_build_store(slot, x));
                let n = c!(esper_build_int(ty, step.into()));
                let product = c!(esper_build_binary(mul, x, n));
                let y = c!(esper_build_load(ty, slot));
                let sum = c!(esper_build_binary(add, product, y));
                let is_less = c!(esper_build_compare(less, sum, n));
                let (call, join) = (c!(esper_build_block(&ty, 0)), c!(esper_build_block(&ty, 1)));
                let edge = |block, arg_count| EsperEdge { block, args: &sum, arg_count };
                c!(esper_build_branch(is_less, edge(call, 0), edge(join, 1)));
                c!(esper_build_set_block(call));
                let result = c!(esper_build_call(ty, name, &sum, 1));
                c!(esper_build_jump(join, &result, 1));
                c!(esper_build_set_block(join));
                x = c!(esper_build_block_param(join, 0));
            }
            c!(esper_build_ret(&x, 1));
            assert!(c!(esper_build_end()));
            esper_builder_free(builder);
        }
    }
    unit
}

fn build(criterion: &mut Criterion) {
    let names: Vec<_> =
        (0..FUNCTIONS).map(|n| CString::new(format!("function{n}")).unwrap()).collect();
    let mut group = criterion.benchmark_group("build");
    group.throughput(Throughput::Elements(
        FUNCTIONS as u64 * u64::from(STEPS) * INSTRUCTIONS_IN_STEP,
    ));
    group.bench_function("rust", |bencher| bencher.iter(|| through_rust(&names)));
    group.bench_function("c", |bencher| bencher.iter(|| through_c(&names)));
    group.finish();
}

criterion_group!(benches, build);
criterion_main!(benches);
