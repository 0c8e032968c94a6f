//! Modules are valid and have the documented interface. The harness's lanes run them.

use crate::{LIST, TRY_CATCH, operations, parse};
use esper_ir::{Code, CodegenOptions, Diagnostic, Target};
use wasmparser::{Parser, Payload, Validator, WasmFeatures};

fn emit(text: &str) -> Result<Vec<u8>, Diagnostic> {
    let (unit, options) = parse(text, Target::Wasm32);
    esper_emit::wasm(&unit, &options)
}

/// The module, which needs nothing beyond WebAssembly 2.0.
fn valid(text: &str) -> Vec<u8> {
    let module = emit(text).unwrap();
    Validator::new_with_features(WasmFeatures::WASM2).validate_all(&module).unwrap();
    module
}

fn interface(module: &[u8]) -> Vec<String> {
    let mut names = Vec::new();
    for payload in Parser::new(0).parse_all(module) {
        match payload.unwrap() {
            Payload::ImportSection(imports) => {
                let imports = imports.into_imports().map(Result::unwrap);
                names.extend(imports.map(|import| format!("{}/{}", import.module, import.name)));
            }
            Payload::ExportSection(exports) => {
                names.extend(exports.into_iter().map(|export| export.unwrap().name.to_owned()));
            }
            _ => {}
        }
    }
    names
}

/// A function of `count` blocks, each of which passes a sum to two others.
fn graph(count: usize, targets: impl Fn(usize) -> [usize; 2]) -> String {
    let blocks = (0..count).map(|at| {
        let [yes, no] = targets(at);
        format!("b{at}(%x{at}: i32):\n%y{at} = add i32 %x{at}, %n\njmp.if %y{at} b{yes}(%y{at}) b{no}(%n)\n")
    });
    let blocks: String = blocks.collect();
    format!(
        "func $f(%n: i32) -> i32 {{\nentry:\njmp b0(%n)\n{blocks}b{count}(%r: i32):\nret %r\n}}"
    )
}

#[test]
fn only_a_unit_that_unwinds_needs_exceptions() {
    valid(&operations::program());
    valid(LIST);
    let module = emit(TRY_CATCH).unwrap();
    assert!(Validator::new_with_features(WasmFeatures::WASM2).validate_all(&module).is_err());
    let features = WasmFeatures::WASM2 | WasmFeatures::EXCEPTIONS;
    Validator::new_with_features(features).validate_all(&module).unwrap();
}

#[test]
fn generated_units_are_valid() {
    for index in 0..300 {
        let mut unit = esper_gen::from_seed(1, index, &Default::default()).unit;
        unit.layout_for(Target::Wasm32);
        let module = esper_emit::wasm(&unit, &CodegenOptions::new(Target::Wasm32)).unwrap();
        Validator::new().validate_all(&module).unwrap();
    }
}

#[test]
fn imports_and_exports_follow_the_convention() {
    let module = valid(
        "func extern $wasi.proc_exit(i32)\nfunc extern $log(ptr, ...)\nfunc extern $unused()
         func extern $wasm.memory.grow(i32) -> i32\nglobal extern $wasm.heap_base: i8
         global extern $outside: i32\nglobal $alias: ptr = $outside + 4
         func weak $esp_free(%p: ptr) {\nentry:\nret\n}
         func $memory(%n: i32, %size: i64) {\nentry:\n%old = call $wasm.memory.grow, %n
         %base = addr $wasm.heap_base\ncall $log, %base, %old, %size
         %p = halloc %size\nfree %p\ncall $wasi.proc_exit, %n\nret\n}",
    );
    let expected = "env/esp_halloc wasi_snapshot_preview1/proc_exit env/log env/outside \
                    memory esper:table esper:stack alias $memory";
    assert_eq!(interface(&module).join(" "), expected);
}

#[test]
fn deep_and_irreducible_graphs_stay_linear_in_size() {
    const COUNT: usize = 20_000;
    let nest = |at: usize| [at + 1, if at < COUNT / 2 { at + 1 } else { COUNT - 1 - at }];
    let tangle = |at: usize| [at + 1, (at * 7919 + 13) % COUNT];
    let ladder = |at: usize| [at ^ 1, (at + 2 + at % 2).min(COUNT)];
    for text in [graph(COUNT, nest), graph(COUNT, tangle), graph(COUNT, ladder)] {
        assert!(valid(&text).len() < COUNT * 64);
    }
}

#[test]
fn values_that_are_never_live_together_share_locals() {
    valid(&graph(60_000, |at| [at + 1, at + 1]));
}

#[test]
fn what_engines_would_reject_is_refused() {
    let refusal = |text: &str| emit(text).unwrap_err().code;
    let params: Vec<String> = (0..1001).map(|number| format!("%{number}: i32")).collect();
    assert_eq!(
        refusal(&format!("func $f({}) {{\nentry:\nret\n}}", params.join(", "))),
        Code::CodegenLimit
    );
    let huge: String =
        (0..4).map(|n| format!("global $g{n}: [1073741824 x i8] = zero\n")).collect();
    assert_eq!(refusal(&huge), Code::CodegenLimit);
    let sparse: String =
        (0..=100_000).map(|n| format!("global $g{n}: T = {{ 1, zero }}\n")).collect();
    assert_eq!(refusal(&(sparse + "type T = { i8, [300 x i8] }")), Code::CodegenLimit);
    let wrong = "func extern $esp_free(i64)\nfunc $f(%p: ptr) {\nentry:\nfree %p\nret\n}";
    assert_eq!(refusal(wrong), Code::CodegenUnsupported);

    let (unit, options) = parse(LIST, Target::X86_64Linux);
    assert_eq!(esper_emit::wasm(&unit, &options).unwrap_err().code, Code::CodegenLayout);
}
