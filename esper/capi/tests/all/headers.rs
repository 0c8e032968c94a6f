//! Generates the headers. After a change, run this with `UPDATE_HEADERS=1`.

use esper::ir::{Arch, BinaryOp, CompareOp, ConvertOp, Format, Linkage, Os, OverflowOp};
use esper::ir::{Severity, Type, UnaryOp};
use esper::{Backend, Code, Features, Flavor, Target};
use esper_capi::numbering::Numbered;
use std::path::Path;

const CORE: &[&str] = &[
    "version",
    "diag",
    "unit",
    "target",
    "passes",
    "codegen",
    "archive",
    "declare",
    "builder",
    "instructions",
    "terminators",
    "runtime",
];

const CORE_INTRODUCTION: &str = "\
/* The esper compiler back end: IR, parser, printer, builder, passes, code generation and runtime.
 *
 * Link with libesper.a and -lm. A function that fails reports why, and returns false, NULL or 0.
 * What concerns a unit goes to its sink, and the rest to the function's EsperDiagList; without
 * those, it goes to stderr. A null pointer or a number out of range is such a failure too. */";

const EXEC_INTRODUCTION: &str = "/* The esper VM: running a unit, and binding its externs. */";

fn constants<'a>(prefix: &str, rows: impl IntoIterator<Item = (&'a str, u64)>) -> String {
    let line = |(name, number): (&str, u64)| {
        format!("  {prefix}{} = {number},\n", name.to_uppercase().replace(['.', '-'], "_"))
    };
    format!("\nenum {{\n{}}};\n", rows.into_iter().map(line).collect::<String>())
}

/// `zero` names the number 0, if that means anything.
fn numbered<T: Numbered>(zero: Option<&str>) -> String {
    let rows = T::VALUES.iter().map(|value| (value.label(), value.number().into()));
    constants(T::PREFIX, zero.map(|name| (name, 0)).into_iter().chain(rows))
}

fn core_constants() -> String {
    let version = format!(
        "\n#define ESPER_VERSION_STRING \"{}\"\n#define ESPER_VERSION_NUMBER {}\n\n\
         // Whether this header fits the library that is linked.\n\
         #define ESPER_ABI_OK() esper_abi_compatible(ESPER_VERSION_NUMBER, sizeof(EsperConfig))\n",
        esper::VERSION,
        esper_capi::VERSION_NUMBER,
    );
    let codes = Code::ALL.iter().map(|code| (code.name(), code.number().into()));
    let severities = [("error", Severity::Error as u64), ("warning", Severity::Warning as u64)];
    let types = ["void"].into_iter().chain(Type::ALL.map(Type::name));
    [
        version,
        constants("ESP_D_", [("none", 0)].into_iter().chain(codes)),
        constants("ESP_DIAG_", severities),
        numbered::<Target>(Some("unknown")),
        numbered::<Arch>(Some("unknown")),
        numbered::<Os>(Some("unknown")),
        numbered::<Format>(Some("unknown")),
        constants("ESP_FEATURE_", Features::TABLE.iter().map(|row| (row.1, row.0.0))),
        numbered::<Backend>(Some("unknown")),
        numbered::<Flavor>(Some("default")),
        constants("ESP_TYPE_", types.zip(0..)),
        numbered::<Linkage>(None),
        numbered::<UnaryOp>(None),
        numbered::<BinaryOp>(None),
        numbered::<CompareOp>(None),
        numbered::<OverflowOp>(None),
        numbered::<ConvertOp>(None),
    ]
    .concat()
}

fn check(name: &str, introduction: &str, modules: &[&str], config: cbindgen::Config) {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config {
        language: cbindgen::Language::C,
        header: Some(introduction.to_owned()),
        autogen_warning: Some("// Generated from esper/capi/src. Do not edit.".to_owned()),
        include_guard: Some(name.to_uppercase().replace('.', "_")),
        no_includes: true,
        cpp_compat: true,
        usize_is_size_t: true,
        style: cbindgen::Style::Both,
        documentation_style: cbindgen::DocumentationStyle::C99,
        ..config
    };
    let mut generator = cbindgen::Builder::new().with_config(config);
    for module in modules {
        generator = generator.with_src(package.join(format!("src/{module}.rs")));
    }
    let mut text = Vec::new();
    generator.generate().unwrap().write(&mut text);
    // These wrappers only tell Rust what C's own types promise.
    let text = String::from_utf8(text)
        .unwrap()
        .replace("const CText *", "const char *const *")
        .replace("CText ", "const char *")
        .replace("CStream ", "FILE *");

    let path = package.join("../include").join(name);
    if std::env::var_os("UPDATE_HEADERS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == text;
    assert!(is_current, "{name} is out of date: run this test with UPDATE_HEADERS=1");
}

#[test]
fn esper_h_is_current() {
    let config = cbindgen::Config {
        sys_includes: ["stdbool.h", "stddef.h", "stdint.h", "stdio.h"].map(str::to_owned).into(),
        after_includes: Some(core_constants().trim_end().to_owned()),
        ..Default::default()
    };
    check("esper.h", CORE_INTRODUCTION, CORE, config);
}

#[test]
fn esper_exec_h_is_current() {
    let config = cbindgen::Config { includes: vec!["esper.h".to_owned()], ..Default::default() };
    check("esper_exec.h", EXEC_INTRODUCTION, &["exec", "host"], config);
}
