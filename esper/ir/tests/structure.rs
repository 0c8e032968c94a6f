use esper_ir::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::sync::{Arc, Mutex};

fn unit(text: &str) -> Unit {
    parse(text, "test.esp").unwrap()
}

#[test]
fn an_instruction_is_sixteen_bytes() {
    assert_eq!(size_of::<Op>(), 16);
}

#[test]
fn layout_follows_the_pointer_size() {
    let mut unit = unit("type T = { i8, ptr, i64, [3 x i16] }");
    let ty = unit.decls.types.find("T").unwrap();
    assert_eq!(
        unit.decls.types.layout(ty),
        &Layout { size: 32, align: 8, offsets: vec![0, 8, 16, 24] }
    );
    assert_eq!(unit.check_layout(Target::Wasm32).unwrap_err().code, Code::CodegenLayout);
    unit.layout_for(Target::Wasm32);
    assert_eq!(
        unit.decls.types.layout(ty),
        &Layout { size: 24, align: 8, offsets: vec![0, 4, 8, 16] }
    );
    assert_eq!(unit.decls.types.portable_size(ty), None);
}

#[test]
fn builder_mistakes_reach_the_sink_with_their_place() {
    let mut unit = Unit::new("test");
    let heard = Arc::new(Mutex::new(Vec::new()));
    let sink = heard.clone();
    unit.set_sink(Some(Arc::new(move |d: &Diagnostic| sink.lock().unwrap().push((d.code, d.loc)))));
    let loc = Loc { source: unit.decls.add_source("hello.src"), line: 12, column: 5 };
    let f = unit.decls.declare_function("f", Linkage::Export, Signature::default()).unwrap();
    let mut b = Builder::new(&unit.decls, f);
    b.set_loc(loc);
    let (narrow, wide) = (b.int(Type::I8, 1), b.int(Type::I64, 1));
    b.binary(BinaryOp::Add, narrow, wide);
    b.copy(Value::from_u32(99));
    b.ret(&[]);
    assert!(b.finish(&mut unit).is_err());
    assert_eq!(*heard.lock().unwrap(), [(Code::BuildTypeMismatch, loc), (Code::BuildScope, loc)]);
    assert!(unit.body(f).is_none());
}

#[test]
fn merging_resolves_externs_weak_and_private_symbols() {
    let first = "global weak $w: i8 = 1\nglobal private $p: i8 = 2\nglobal extern $e: ptr\nglobal $uses: ptr = $p";
    let second =
        "global $w: i8 = 3\nglobal $p: i8 = 4\nglobal $e: ptr = $w\nglobal private $uses: i8 = 5";
    let merged = merge([unit(first), unit(second)]).unwrap();
    verify(&merged).unwrap();
    let expected = "esper 1\n\nglobal $w: i8 = 3\nglobal private $p.4: i8 = 2\nglobal $e: ptr = $w\n\
        global $uses: ptr = $p.4\nglobal $p: i8 = 4\nglobal private $uses.5: i8 = 5\n";
    assert_eq!(merged.to_string(), expected);
}

#[test]
fn a_merged_extern_or_weak_global_is_const_only_if_every_unit_says_so() {
    let (reader, writer) = ("global extern const $x: i32", "global extern $x: i32");
    let (default, fixed) = ("global weak const $x: i32 = 1", "global const $x: i32 = 1");
    for (texts, expected) in [
        ([reader, writer], writer),
        ([writer, reader], writer),
        ([reader, reader], reader),
        ([default, reader], default),
        ([default, writer], "global weak $x: i32 = 1"),
        ([writer, default], "global weak $x: i32 = 1"),
        ([writer, fixed], fixed),
    ] {
        assert_eq!(merge(texts.map(unit)).unwrap().to_string(), format!("esper 1\n\n{expected}\n"));
    }
}

#[test]
fn merging_gives_no_private_symbol_a_reserved_name() {
    let merged = merge(["global private $llvm: i8 = 1"; 2].map(unit)).unwrap();
    assert!(merged.decls.find("llvm_1").is_some());
}

#[test]
fn merging_reports_every_conflict() {
    let first = "global $a: i8 = 1\nfunc extern $f(i32)\nglobal extern $g: i16\nglobal weak $t: [1 x i8] = zero";
    let second =
        "global $a: i8 = 1\nfunc extern $f(i64)\nglobal $g: i8 = 0\nglobal $t: [3 x i8] = zero";
    let errors = merge([unit(first), unit(second)]).unwrap_err();
    assert_eq!(errors.codes(), [Code::BuildMergeConflict; 3]);
}

/// The blocks that the entry reaches without passing `avoided`.
fn reached(successors: &[Vec<usize>], avoided: Option<usize>) -> Vec<bool> {
    let (mut seen, mut stack) = (vec![false; successors.len()], vec![0]);
    while let Some(block) = stack.pop() {
        if Some(block) != avoided && !std::mem::replace(&mut seen[block], true) {
            stack.extend(&successors[block]);
        }
    }
    seen
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn dominance_matches_its_definition(
        successors in prop::collection::vec(prop::collection::vec(1..12usize, 1..4), 12),
    ) {
        let block = |index: usize| Block::from_u32(index as u32);
        let mut function = Function::default();
        for targets in &successors {
            let added = function.add_block(&[]);
            let edges = targets.iter().map(|&target| block(target).into()).collect();
            function[added].terminator = Terminator::Switch { value: Value::from_u32(0), cases: vec![], edges };
        }
        let dominators = Dominators::new(&Cfg::new(&function));
        let reachable = reached(&successors, None);
        for a in 0..12 {
            let without = reached(&successors, Some(a));
            for b in 0..12 {
                prop_assert_eq!(dominators.dominates(block(a), block(b)), reachable[b] && !without[b]);
                let is_child = dominators.children(block(a)).any(|child| child == block(b));
                prop_assert_eq!(is_child, dominators.parent(block(b)) == Some(block(a)));
            }
        }
    }
}
