//! WebAssembly as input, and the generators that make it.

use crate::{Folder, corpus, finish, gists, has};

const HALVE: &str = r#"(module
  (func (export "halve") (param i32) (result i32) (i32.shr_s (local.get 0) (i32.const 1))))
"#;

/// A module that the fault `unsigned-to-float` hits, but only in its memory.
const CONVERT: &str = r#"(module (memory (export "memory") 1)
  (func (export "convert") (param i64)
    (f64.store (i32.const 8) (f64.convert_i64_u (i64.xor (local.get 0) (i64.const -1))))))
"#;

#[test]
fn the_corpus_has_no_assertion_that_is_skipped() {
    let command = "run --lanes x64 --min-executed 100";
    finish(Folder::new().command(command).arg(corpus().join("wasm")))
        .expect_status(0)
        .says("(100.0%)");
}

#[test]
fn a_wrong_assertion_fails_with_its_line() {
    let folder = Folder::new();
    for assertion in [
        r#"(assert_return (invoke "halve" (i32.const -4)) (i32.const 2))"#,
        r#"(assert_trap (invoke "halve" (i32.const 0)) "divide")"#,
        r#"(assert_exhaustion (invoke "halve" (i32.const 0)) "stack")"#,
        r#"(assert_return (invoke "double" (i32.const 0)) (i32.const 0))"#,
        r#"(assert_return (invoke "halve" (i64.const 0)) (i32.const 0))"#,
        r#"(assert_invalid (module (func)) "nothing")"#,
    ] {
        folder.write("t.wast", format!("{HALVE}{assertion}"));
        folder.run("run t.wast --lanes x64", 1).says("FAILED t.wast\nline 3: ");
    }
    folder.write("t.wast", "(module (func)");
    folder.run("run t.wast --lanes x64", 1).says("t.wast:1:");
}

#[test]
fn assertions_that_need_another_feature_are_counted_with_the_reason() {
    let folder = Folder::new();
    let script = r#"(assert_return (invoke "halve" (i32.const -4)) (i32.const -2))
        (module (func (export "f") (result i32) (i32x4.extract_lane 0 (v128.const i32x4 1 2 3 4))))
        (assert_return (invoke "f") (i32.const 1))"#;
    folder.write("t.wast", format!("{HALVE}{script}"));
    folder.run("run t.wast --lanes x64 --out out", 0).says("needs SIMD").says("1 of 2 run");
    let assertions = &folder.json("out/summary.json")["assertions"]["t.wast"];
    assert_eq!(assertions["executed"], 1);
    let skipped = assertions["skipped"].as_object().unwrap();
    assert!(skipped.iter().all(|(why, count)| why.contains("SIMD") && count == 1));
    folder.run("run t.wast --lanes x64 --min-executed 95", 1).says("fewer than 95%");
}

#[test]
fn a_module_that_needs_another_feature_is_rejected() {
    let folder = Folder::new();
    folder.write("m.wat", "(module (memory 1 1 shared))");
    folder.run("run m.wat --lanes x64", 1).says("import.unsupported").says("threads");
}

#[test]
fn a_wrong_store_is_found_reduced_and_stored_with_its_module() {
    let (folder, lanes) = (Folder::new(), "--lanes x64 --plant unsigned-to-float");
    folder.write("m.wat", CONVERT);
    folder.run("run m.wat --lanes x64", 0);
    folder.run(&format!("run m.wat {lanes}"), 1).says("mismatch in x64");
    folder.run(&format!("reduce m.wat {lanes}"), 0).says("itof.u");
    folder.run(&format!("triage m.wat {lanes} --out out"), 1);
    let finding = folder.json("out/summary.json")["findings"][0]["folder"].clone();
    folder.run(&format!("run out/{}/original.wasm {lanes}", finding.as_str().unwrap()), 1);
}

#[test]
#[cfg(feature = "wasmtime")]
fn wasm_smith_finds_a_planted_fault_and_nothing_else() {
    let (folder, campaign) = (Folder::new(), "--generator wasm-smith --units 40 --lanes x64");
    folder.run(&format!("fuzz --seed 1 --out clean {campaign}"), 0);
    assert_eq!(folder.json("clean/summary.json")["lanes"]["x64"]["units"], 40);
    let findings = folder.findings(&format!("{campaign} --plant unsigned-to-float"));
    assert_eq!(gists(&findings), ["mismatch / x64 / itof.u"]);
    assert!(folder.details(&findings[0])["origin"].as_str().unwrap().ends_with("of wasm-smith"));
    let stored = format!("out/{}/original.wasm", findings[0]["folder"].as_str().unwrap());
    assert!(folder.path(&stored).exists());
}

#[test]
fn csmith_programs_print_what_wasmtime_says() {
    if !has("csmith") || !has("wasm-ld-22") {
        return;
    }
    let folder = Folder::new();
    folder.run("gen --generator csmith --seed 1", 0).says("; out: checksum = ");
    folder.run("fuzz --generator csmith --seed 1 --units 1 --lanes x64-opt --out out", 0);
    assert!(gists(folder.json("out/summary.json")["findings"].as_array().unwrap()).is_empty());
}
