use crate::shop::{LIST, Shop};

#[test]
fn run_exits_as_the_compiled_program_does() {
    let shop = Shop::new();
    let uncaught = "1\n2\n[stderr]\n[esper] rt.uncaught: uncaught exception with code 42\n[42]";
    shop.make("cp \"$PACKAGE/../corpus/unwinding/uncaught.esp\" .");
    for (file, expected) in [("list.esp", LIST), ("uncaught.esp", uncaught)] {
        shop.expect(&format!("esper run {file}"), expected);
        shop.expect(&format!("esper run -O2 - < {file}"), expected);
        shop.expect(&format!("esper compile {file} -o program && ./program"), expected);
    }
    shop.write("trap.esp", "func $main() -> i32 {\nentry:\n  trap\n}");
    shop.expect("esper run trap.esp", "[132]");
}

#[test]
fn a_main_of_another_signature_is_refused() {
    let shop = Shop::new();
    shop.write("wide.esp", "func $main() -> i64 {\n%r = ldi i64 3\nret %r\n}");
    shop.expect_parts("esper run wide.esp", &["exec.bad_arguments"]);
    shop.expect_parts("esper compile wide.esp -o x", &["codegen.unsupported", "wide.esp:1:6"]);
}

#[test]
fn a_programs_own_names_do_not_displace_the_systems() {
    let shop = Shop::new();
    let traps = ["_start", "malloc", "__libc_start_main"]
        .map(|name| format!("func ${name}() {{\ntrap\n}}\n"));
    shop.write("names.esp", traps.concat());
    shop.expect("esper compile --libc list.esp names.esp -o x && ./x", LIST);
}

#[test]
fn a_library_is_an_input_that_is_never_overwritten() {
    let shop = Shop::new();
    shop.make("esper runtime -o libq.a");
    shop.expect_parts(
        "esper compile list.esp -L . -l q -o libq.a",
        &["would replace the input", "[2]"],
    );
}

#[test]
fn run_takes_an_entry_and_arguments() {
    let shop = Shop::new();
    shop.expect("esper run list.esp --entry squares --arg 10", "385\n[0]");
    shop.expect("esper run try_catch.esp --entry '$safe_divide' --arg -12 --arg 4", "-1\n-3\n[0]");
    shop.expect("esper run echo.esp --arg -x --arg 'y z'", "-xy z[3]");
    shop.expect("esper compile echo.esp -o echo && ./echo -x 'y z'", "-xy z[3]");
    shop.expect_parts("esper run list.esp --entry squares", &["exec.bad_arguments", "[2]"]);
    shop.expect_parts("esper run list.esp --entry squares --arg 70000", &["70000", "i16", "[2]"]);
    shop.expect_parts("esper run list.esp --arg 1", &["exec.bad_arguments", "[2]"]);
    shop.expect_parts("esper run list.esp --entry absent", &["exec.no_entry", "[1]"]);
    shop.expect_parts("esper run list.esp --step-limit 50", &["exec.step_limit", "[1]"]);
    shop.expect("esper run --unchecked echo.esp --arg -x --arg 'y z'", "-xy z[3]");
    shop.expect_parts("esper run --unchecked list.esp --step-limit 50", &["exec.step_limit"]);
}

#[test]
fn opt_runs_only_the_passes_that_it_is_given() {
    let shop = Shop::new();
    shop.expect("esper opt list.esp | grep -c ' slot '", "2\n[0]");
    shop.expect("esper opt -O2 --passes dce list.esp | grep -c ' slot '", "2\n[0]");
    shop.expect("esper opt --passes mem2reg,dce list.esp | grep -c ' slot '", "0\n[1]");
    shop.expect("esper opt -O0 -O2 list.esp | esper run -", LIST);
}

#[test]
fn an_archive_stands_for_its_text() {
    let shop = Shop::new();
    shop.make("esper compile --emit=ir list.esp -o list.espa; esper check list.espa");
    shop.expect("esper run list.espa", LIST);
    let cut = "head -c 100 list.espa > cut.espa; esper check cut.espa";
    shop.expect_parts(cut, &["archive.corrupt", "cut.espa", "[1]"]);
}

#[test]
fn the_kind_of_output_follows_the_options() {
    let shop = Shop::new();
    shop.make("esper compile --target c list.esp > a.c; esper compile --emit=c list.esp -o b.c; cmp a.c b.c");
    shop.expect_parts(
        "esper compile --emit=llvm --target arm64-linux list.esp",
        &["aarch64", "[0]"],
    );
    shop.make("esper compile --emit=wasm list.esp -o a; esper compile --target wasm32 list.esp -o b; cmp a b");
    shop.expect("head -c 4 a | tail -c 3", "asm[0]");
    shop.expect_parts("esper compile --emit=glsl list.esp", &["codegen.no_backend", "[2]"]);
}

#[test]
fn a_command_that_makes_no_sense_says_why_and_exits_with_2() {
    let shop = Shop::new();
    for (arguments, explanation) in [
        ("compile list.esp", "-o"),
        ("compile list.esp -o list.esp", "would replace the input"),
        ("compile --emit=obj list.esp -l m -o x", "links nothing"),
        ("compile --emit=llvm --target c list.esp", "contradicts"),
        ("compile --target arm64-linus list.esp -o x", "'arm64-linux'"),
        ("compile --features bmi3 list.esp -o x", "did you mean 'bmi1'"),
        ("compile --runtime-prefix 'a b' list.esp -o x", "not a C identifier"),
        ("compile list.esp -o absent/x", "absent/x"),
        ("compile list.esp -l absent -o x", "link.no_library"),
        ("opt --passes mem2regs list.esp", "'mem2reg'"),
        ("check absent.esp list.esp", "absent.esp"),
        ("opt list.esp > /dev/full", "No space left"),
    ] {
        shop.expect_parts(&format!("esper {arguments}"), &[explanation, "[2]"]);
    }
}

#[test]
fn output_replaces_a_file_whole_or_not_at_all() {
    let shop = Shop::new();
    shop.make("mkdir out; echo old > out/file; ln -s file out/link");
    shop.expect_parts(
        "esper compile try_catch.esp -o out/file",
        &["link.undefined", "main", "[1]"],
    );
    let too_large = "trap '' XFSZ; ulimit -f 1; esper compile list.esp -o out/file";
    shop.expect_parts(too_large, &["cannot write 'out/file'", "[2]"]);
    shop.expect("cat out/file; ls -A out", "old\nfile\nlink\n[0]");
    shop.expect("esper compile list.esp -o out/link; test -L out/link && out/file", LIST);
}

#[test]
fn output_can_go_to_a_device_or_an_open_descriptor() {
    let shop = Shop::new();
    shop.make("esper compile list.esp -o /dev/null; test -c /dev/null");
    for name in ["/dev/stdout", "/dev/fd/1", "-"] {
        let script = format!("echo kept > log; esper opt list.esp -o {name} >> log; head -2 log");
        shop.expect(&script, "kept\nesper 1\n[0]");
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let shop = Shop::new();
    shop.expect("(esper run endless.esp; echo $? > status) | head -1; cat status", "7\n0\n[0]");
}

#[test]
fn every_command_has_examples_and_completes() {
    let shop = Shop::new();
    for command in ["", "check", "opt", "run", "compile", "runtime", "link", "completions"] {
        shop.expect_parts(&format!("esper {command} --help"), &["Examples:", "[0]"]);
    }
    shop.expect("esper --version", &format!("esper {}\n[0]", esper::VERSION));
    shop.expect_parts("esper completions bash", &["--why-live", "arm64-linux", "mem2reg", "[0]"]);
}
