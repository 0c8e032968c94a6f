//! Programs for Windows, under Wine, and for macOS, under the harness's loader.

use crate::shop::{LIST, Shop};

const UNCAUGHT: &str = r#""$PACKAGE/../corpus/unwinding/uncaught.esp""#;

fn shops() -> impl Iterator<Item = Shop> {
    Shop::for_windows().into_iter().chain(Shop::for_macos())
}

fn after_uncaught() -> String {
    format!("1\n2\n[stderr]\n{}[42]", esper::runtime::uncaught_report(42))
}

#[test]
fn a_program_shows_what_it_does_on_linux() {
    for shop in shops() {
        let expect = |options: &str, run: &str, expected: &str| {
            shop.make(&format!("esper compile --target $T {options} -o p.exe"));
            shop.expect(run, expected);
        };
        for flavor in ["traced", "libc", "freestanding", "wasm"] {
            expect(&format!("--runtime={flavor} -O2 list.esp"), "$RUN ./p.exe", LIST);
        }
        expect("--runtime-prefix=game_ list.esp", "$RUN ./p.exe", LIST);
        expect(UNCAUGHT, "$RUN ./p.exe", &after_uncaught());
        expect("printf.esp", "$RUN ./p.exe", "-3 2.5\n7\n-3 2.5\n[0]");
        expect("echo.esp", r#"LC_ALL=C.UTF-8 $RUN ./p.exe 'a "b' '' 'c \' é"#, r#"a "bc \é[5]"#);
        expect("copy.esp", r"printf 'one\r\ntwo\032\n' | $RUN ./p.exe", "one\r\ntwo\x1a\n[0]");
        shop.expect(
            "{ yes | $RUN ./p.exe; echo $? >status; } | head -n 1; cat status",
            "y\n141\n[0]",
        );

        let diagnostics = r#""$PACKAGE"/../corpus/diagnostics"#;
        for (file, shown) in [("rt.trace", "rt.trace: free 0x"), ("rt.abort", "[esper] rt.abort: ")]
        {
            shop.make(&format!("esper compile --target $T {diagnostics}/{file}.esp -o p.exe"));
            shop.expect_parts("$RUN ./p.exe", &[shown]);
        }
        shop.expect_parts("$RUN ./p.exe", &["[132]"]);
    }
}

#[test]
fn a_program_keeps_its_own_functions_with_the_systems_names() {
    let own = ["write", "fflush", "WriteFile", "ExitProcess", "mainCRTStartup"];
    let own = own.map(|name| format!("func ${name}() {{\ntrap\n}}\n")).concat();
    for shop in shops() {
        shop.write("own.esp", &own);
        shop.expect("esper compile --target $T list.esp own.esp -o p.exe && $RUN ./p.exe", LIST);
    }
}

#[test]
fn a_library_is_found_by_the_name_of_its_file() {
    let main = "func extern $throwing()\nfunc extern $catching(ptr) -> i32\nfunc $main() -> i32 {\n\
                %f = addr $throwing\n%code = call $catching, %f\nret %code\n}";
    let windows = Shop::for_windows().map(|shop| (shop, "unit.dll", ""));
    let macos = Shop::for_macos().map(|shop| (shop, "libunit.dylib", "--rpath @executable_path"));
    for (shop, library, options) in windows.into_iter().chain(macos) {
        shop.write("main.esp", main);
        shop.make(&format!(
            "mkdir out; esper compile --target $T --emit=lib interop.esp -o out/{library}
             esper compile --target $T --emit=obj main.esp -o main.obj
             esper link main.obj out/{library} {options} -o out/p.exe"
        ));
        shop.expect("$RUN out/p.exe", "[5]");
    }
}

#[test]
fn a_mingw_program_loads_our_dll_and_calls_it() {
    let Some(shop) = Shop::for_windows() else { return };
    shop.make(
        "esper compile --target $T --emit=lib interop.esp -o first.dll; cp first.dll second.dll",
    );
    shop.expect("$CC load_dll.c -o p.exe && $RUN p.exe", "5 0[0]");
}

#[test]
fn mingw_links_the_runtime_with_our_objects_and_with_emitted_c() {
    let Some(shop) = Shop::for_windows() else { return };
    shop.make("esper runtime --target $T -o rt.a; esper runtime --target $T --no-libc -o bare.a");
    shop.make("esper runtime --target $T --runtime=none -o none.a");
    for (emit, file) in [("obj", "u.o"), ("c", "u.c")] {
        shop.make(&format!("esper compile --target $T --emit={emit} {UNCAUGHT} -o {file}"));
        shop.expect(&format!("$CC {file} rt.a -o p.exe && $RUN p.exe"), &after_uncaught());
    }
    shop.expect(
        "$CC -nostdlib -u mainCRTStartup u.o bare.a -lkernel32 -o p.exe && $RUN p.exe",
        &after_uncaught(),
    );
    shop.expect("$CC u.o own_runtime.c none.a -o p.exe && $RUN p.exe", &after_uncaught());
    shop.expect("$CC pending_windows.c rt.a -o p.exe && $RUN p.exe", "[0]");
}

#[test]
fn macos_has_no_runtime_without_its_c_library() {
    let script = "esper runtime --target arm64-macos --no-libc -o rt.a";
    Shop::new().expect_parts(script, &["codegen.unsupported", "libSystem", "[1]"]);
}

/// The loader is a witness only as far as it can refuse.
#[test]
fn the_loader_refuses_what_macos_would() {
    for shop in Shop::for_macos().filter(|shop| shop.has("clang-22")) {
        let is_arm64 = shop.run("echo $T").starts_with("arm64");
        let skewed = if is_arm64 { "sub sp, sp, 8\\n bl _puts" } else { "push %rax; call _puts" };
        let mut programs = vec![
            ("", format!("puts(\"\"); __asm__(\"{skewed}\")"), "not 16-aligned"),
            ("", "static void *const p = &p; *(void *volatile *)&p = 0".into(), "[139]"),
            ("", "int rand(void); rand()".into(), "symbol not found: _rand"),
            ("-fno-unwind-tables -fno-asynchronous-unwind-tables", "esp_throw(1, 2)".into(), "unw"),
        ];
        if is_arm64 {
            programs.push(("", "__asm__(\"mov x18, 0\")".into(), "written to x18"));
        }
        for (flags, code, complaint) in programs {
            let declarations = "int puts(const char *); void esp_throw(int, long);";
            shop.write("p.c", format!("{declarations} int main(void) {{ {code}; }}"));
            shop.make(&format!(
                "clang-22 --target=${{T%-*}}-apple-macosx11 {flags} -w -c p.c; esper link p.o -o p"
            ));
            shop.expect_parts("$RUN ./p", &[complaint]);
        }
    }
}
