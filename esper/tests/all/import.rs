//! `esper import`, and what the units that it makes do.

use crate::shop::Shop;
use esper::{Code, Diagnostic, Exit, Limits, Runner, Scalar, Unit};
use wast::parser::{ParseBuffer, parse};

pub fn assemble(text: &str) -> Vec<u8> {
    parse::<wast::Wat>(&ParseBuffer::new(text).unwrap()).unwrap().encode().unwrap()
}

fn import(text: &str) -> Result<Unit, Diagnostic> {
    esper::import::import(&assemble(text), "test.wasm")
}

fn call(unit: &Unit, name: &str, argument: i32) -> Exit {
    Runner::new(unit, Limits::default()).unwrap().call(name, &[argument.into()]).unwrap()
}

fn returned(number: i32) -> Exit {
    Exit::Returned(vec![Scalar::I32(number)])
}

#[test]
fn a_command_has_arguments_streams_and_a_status() {
    for shop in Shop::each_target(&["$LLC"]) {
        shop.write("wasi.wasm", assemble(include_str!("../../../corpus/wasm/wasi.wat")));
        shop.make(
            "esper import wasi.wasm -o wasi.esp
             esper compile --target $T -O2 wasi.esp -o native
             esper runtime --target $T -o rt.a
             esper compile --target $T --emit=c wasi.esp -o wasi.c; $CC wasi.c rt.a -o c
             esper compile --target $T --emit=llvm wasi.esp -o wasi.ll
             $LLC -relocation-model=pic -filetype=obj wasi.ll; $CC wasi.o rt.a -o llvm",
        );
        let expect = |command: &str, name: &str| {
            let shown = format!("{name}\0one\0\0[stderr]\nsome input\n[130]");
            shop.expect(&format!("echo some input | {command}"), &shown);
        };
        for name in ["./native", "./c", "./llvm"] {
            expect(&format!("$RUN {name} one ''"), name);
        }
        // What esper emits as WebAssembly is a command that it can import again.
        shop.make("esper compile --emit=wasm wasi.esp -o again.wasm");
        for name in ["wasi.esp", "wasi.wasm", "again.wasm"] {
            expect(&format!("esper run {name} --arg one --arg ''"), name);
            expect(&format!("esper run --unchecked {name} --arg one --arg ''"), name);
        }
    }
}

#[test]
fn other_features_are_refused_by_name() {
    let cases = [
        ("(func (drop (v128.const i64x2 0 0)))", "SIMD"),
        ("(func (param v128))", "SIMD"),
        ("(memory 1 1 shared)", "threads"),
        ("(memory 1) (memory 1)", "multi-memory"),
        ("(memory i64 1)", "memory64"),
        ("(func (param externref))", "reference types"),
        ("(table 1 funcref) (table 1 funcref)", "reference types"),
        ("(func $f (return_call $f))", "tail calls"),
        ("(tag $t) (func (throw $t))", "exceptions"),
        ("(type (struct))", "garbage collection"),
        ("(global i32 (i32.add (i32.const 1) (i32.const 2)))", "extended constants"),
    ];
    for (fields, name) in cases {
        let error = import(&format!("(module {fields})")).unwrap_err();
        assert_eq!(error.code, Code::ImportUnsupported, "{error}");
        assert!(error.message.contains(name) && !error.message.contains(" and "), "{error}");
    }
}

#[test]
fn a_refusal_names_the_file_and_the_cause() {
    let shop = Shop::new();
    let refuses = |bytes: &[u8], parts: &[&str]| {
        shop.write("m.wasm", bytes);
        shop.expect_parts("esper import m.wasm -o m.esp", &[&["m.wasm", "[1]"], parts].concat());
        assert!(!shop.path("m.esp").exists());
    };
    refuses(&assemble(r#"(module (import "env" "f" (func)))"#), &["import.unresolved", "env.f"]);
    let misdeclared = r#"(module (import "wasi_snapshot_preview1" "fd_write" (func)))"#;
    refuses(&assemble(misdeclared), &["import.unresolved", "fd_write"]);
    refuses(&assemble("(module (memory 20000))"), &["import.limit", "20000 pages"]);
    refuses(&assemble("(module (func (result i32)))"), &["import.invalid", "type mismatch"]);
    refuses(b"(module)", &["import.invalid", "binary format"]);
}

#[test]
fn a_damaged_module_is_refused_or_gives_a_valid_unit() {
    let module = assemble(include_str!("../../../corpus/wasm/wasi.wat"));
    let mut accepted = 0;
    for position in 0..module.len() {
        for flipped in [1, 2, 0x0b, 0x80] {
            let mut damaged = module.clone();
            damaged[position] ^= flipped;
            match esper::import::import(&damaged, "damaged.wasm") {
                Ok(unit) => accepted += esper::verify(&unit).map(|()| 1).unwrap(),
                Err(error) => assert!(error.code.name().starts_with("import."), "{error}"),
            }
        }
    }
    assert!(accepted > 100);
}

#[test]
fn each_call_of_an_export_gets_a_fresh_instance() {
    let unit = import(
        r#"(module
             (memory 1) (data (i32.const 0) "\05") (global $g (mut i32) (i32.const 10))
             (func (export "bump") (export "free") (export "a-b") (export "a_b") (param i32) (result i32)
               (global.set $g (i32.add (global.get $g) (i32.const 10)))
               (i32.store (i32.const 0) (i32.add (i32.load (i32.const 0)) (memory.grow (i32.const 1))))
               (i32.div_u (i32.add (global.get $g) (i32.load (i32.const 0))) (local.get 0))))"#,
    );
    let unit = unit.unwrap();
    let mut runner = Runner::new(&unit, Limits::default()).unwrap();
    for name in ["bump", "export.free", "a_b"] {
        assert_eq!(runner.call(name, &[1.into()]).unwrap(), returned(26));
        assert_eq!(runner.call(name, &[0.into()]).unwrap(), Exit::Trapped);
    }
}

#[test]
fn accesses_share_a_check_and_dead_locals_get_no_parameter() {
    let unit = import(
        r#"(module (memory 1)
             (func $f (param $p i32) (local $dead i32)
               (i32.store offset=4 (local.get $p) (i32.load (local.get $p)))
               (if (i32.load offset=8 (local.get $p)) (then (local.set $dead (i32.const 1))))
               (i32.store8 offset=11 (local.get $p) (i32.load (i32.const 1024)))))"#,
    );
    let unit = unit.unwrap();
    let function = unit.body(unit.decls.find("func.f").unwrap()).unwrap();
    assert_eq!(function.insts().filter(|&inst| function.op_name(inst) == "gt.u").count(), 1);
    assert!(function.blocks.values().skip(1).all(|block| block.params.is_empty()));
}

/// Each of these would take the square of its size with a parameter for every local that changes.
#[test]
fn deep_and_wide_functions_stay_linear() {
    const N: usize = 5000;
    let each = |part: &dyn Fn(usize) -> String| (1..=N).map(part).collect::<String>();
    let add = |n| format!("local.get 0 local.get {n} i32.add local.set 0 ");
    let close = |n| format!("{} i32.const 0 local.tee {n} br_if 0 end ", add(n));
    let loops =
        each(&|n| format!("i32.const 1 local.set {n} loop ")) + &each(&|n| close(N + 1 - n));
    let cases = format!("block {} local.get 0 br_table 0 ", "block ".repeat(N))
        + &each(&|n| format!("{n} "))
        + &each(&|n| format!("end i32.const {n} local.set {n} {} br {} ", add(n), N - n))
        + "end";
    let diamonds =
        each(&|n| format!("local.get 0 if i32.const 2 local.set {n} end ")) + &each(&add);
    for (body, result) in [(loops, 7 + N), (cases, 7 + 8), (diamonds, 7 + 2 * N)] {
        let locals = "i32 ".repeat(N);
        let header = r#"(export "f") (param i32) (result i32)"#;
        let unit = import(&format!("(func {header} (local {locals}) {body} local.get 0)")).unwrap();
        let values: usize = unit.functions().map(|(_, function)| function.value_count()).sum();
        assert!(values < 5 * N, "{values} values");
        assert_eq!(call(&unit, "f", 7), returned(result as i32));
    }
}
