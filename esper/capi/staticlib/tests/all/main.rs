//! Builds C programs against the library with `cc`, and runs them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

const SUITE: &str = "main.c units.c builder.c exec.c codegen.c misuse.c runtime.c threads.c";
const STRICT: &str = "-Wall -Wextra -Werror -pedantic";

/// Runs a script in an empty folder, and returns what it printed.
fn shell(script: &str) -> String {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("sh")
        .args(["-ec", &format!("exec 2>&1; {script}")])
        .current_dir(&folder)
        .env("ESPER", package.join("../.."))
        .env("TESTS", package.join("tests/c"))
        .env("LIBRARY", library())
        .env("ASAN_OPTIONS", "detect_leaks=1:handle_sigill=0")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{script}\n{printed}");
    printed
}

fn library() -> PathBuf {
    let path = std::env::current_exe().unwrap().with_file_name("../examples/libunder_test.a");
    assert!(path.exists(), "run `cargo test` without --test, so that it builds the library");
    path
}

/// The command that builds `./host`, with nothing but the library and `-lm`.
fn build(flags: &str, sources: &str) -> String {
    format!(r#"cc -std=c99 {STRICT} {flags} -I"$ESPER/include" {sources} "$LIBRARY" -lm -o host"#)
}

#[test]
fn the_suite_passes_plain_and_under_the_sanitizers() {
    for flags in ["-O1", "-g -fsanitize=address,undefined -fno-sanitize-recover=all"] {
        let script = format!(r#"cp "$TESTS"/* .; {}; ./host"#, build(flags, SUITE));
        assert_eq!(shell(&script), "passed\n");
    }
}

#[test]
fn the_suite_calls_all_that_the_headers_declare_and_the_library_exports() {
    let names = |script: &str, start: &str| -> BTreeSet<String> {
        let text = shell(script);
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with(start)).map(str::to_owned).collect()
    };
    let header = r#"cc -E -P "$ESPER/include/esper_exec.h""#;
    let suite = format!(r#"cp "$TESTS"/* .; cc -c -I"$ESPER/include" {SUITE}; nm -u *.o"#);
    let library = r#"nm -g --defined-only "$LIBRARY" 2>/dev/null | grep ' T esper_'"#;
    assert!(names(header, "esp").len() > 100);
    assert_eq!(names(header, "esp"), names(&suite, "esp"));
    assert_eq!(names(header, "esper_"), names(library, "esper_"));
}

#[test]
fn each_header_stands_alone_in_c99_and_in_cxx() {
    for header in ["esper.h", "esper_exec.h"] {
        let source = format!("#include \"{header}\"\nint main(void) {{ return !ESPER_ABI_OK(); }}");
        let compile = format!(r#"cc {STRICT} -I"$ESPER/include" -c host.c"#);
        let script = format!(
            "echo '{source}' > host.c; {compile} -std=c99; nm -u host.o
             if echo | cc -xc++ -E - > /dev/null || [ -n \"$CI\" ]; then
                 cc -xc++ -std=c++11 {}; nm -u host.o
             fi",
            compile.trim_start_matches("cc ")
        );
        let symbols = shell(&script);
        assert!(symbols.contains("U esper_abi_compatible") && !symbols.contains("_Z"), "{symbols}");
    }
}

#[test]
fn each_band_reaches_its_sink_with_its_place() {
    let printed = shell(&format!("{}; ./host", build("", r#""$TESTS/one_sink_per_band.c""#)));
    let expected = "\
compiler build.unknown_callee 203 12:5
compiler codegen.no_backend 400 0:0
compiler exec.no_entry 300 0:0
program rt.trace 501 0:0
program rt.trace 501 0:0
";
    assert_eq!(printed, expected);
}

#[test]
fn past_a_limit_the_host_gets_a_diagnostic_under_a_memory_cap() {
    let script = format!("{}; ulimit -v 1048576; ./host", build("", r#""$TESTS/limits.c""#));
    let expected = "text parse.limit\narchive parse.limit\nstream parse.limit\ntype build.limit\n\
        data build.limit\nframe build.limit\nstack exec.memory_limit\nheap rt.out_of_memory\n";
    assert_eq!(shell(&script), expected);
}

#[test]
fn the_example_front_end_runs_and_compiles_its_program() {
    let script = format!(
        r#"cp "$ESPER"/examples/c/* .; {}; cc -c panic.c
           ./host < countdown.calc || echo "status $?"
           ./host panic.o countdown < countdown.calc
           ./countdown || echo "status $?""#,
        build("", "calc.c")
    );
    assert_eq!(shell(&script), "4\n6\n12\npanic 5 at line 3\nstatus 5\n".repeat(2));
}

#[test]
fn the_manuals_example_runs() {
    let extract =
        r#"sed -n '/^```c$/,/^```$/p' "$ESPER/../docs/embedding.md" | grep -v '```' > host.c"#;
    assert_eq!(shell(&format!("{extract}; {}; ./host", build("", "host.c"))), "42\n");
}

#[test]
fn an_installed_library_is_found_through_pkg_config() {
    let script = r#"mkdir built; ln -s "$LIBRARY" built/libesper.a; touch built/esper built/esper-diff
        BUILT=built DESTDIR="$PWD/stage" "$ESPER/../scripts/install.sh" "$PWD/a prefix" > /dev/null
        mv "stage$PWD/a prefix" .; test -x "a prefix/bin/esper"
        if command -v pkg-config > /dev/null || [ -n "$CI" ]; then
            export PKG_CONFIG_PATH="$PWD/a prefix/lib/pkgconfig"
            eval cc '"$TESTS/one_sink_per_band.c"' "$(pkg-config --cflags --libs esper)"
        else
            echo "pkg-config is missing, so only the files are checked"
        fi
        grep Version "a prefix/lib/pkgconfig/esper.pc""#;
    assert!(shell(script).ends_with(concat!("Version: ", env!("CARGO_PKG_VERSION"), "\n")));
}
