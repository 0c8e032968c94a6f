use crate::shop::{LIST, Shop};

#[test]
fn each_flavour_works_through_our_linker_and_through_cc() {
    for shop in Shop::each_target(&[]) {
        shop.make("$CC -c own_runtime.c -o own.o; $CC -O1 -c heap.c");
        for (flavor, cc_flags, own) in [
            ("traced", "", ""),
            ("libc", "", ""),
            ("freestanding", "-nostdlib -static", ""),
            ("wasm", "", ""),
            ("none", "", "own.o"),
        ] {
            let options = format!("--target $T --runtime={flavor}");
            shop.expect(
                &format!("esper compile {options} -O2 list.esp {own} -o p && $RUN ./p"),
                LIST,
            );
            shop.make(&format!("esper compile {options} --emit=obj list.esp -o list.o; esper runtime {options} -o rt.a"));
            shop.expect(&format!("$CC {cc_flags} list.o {own} rt.a -o p && $RUN ./p"), LIST);

            let counted = if matches!(flavor, "traced" | "none") { 3003 } else { 0 };
            let script = format!("esper link {options} heap.o {own} -o p && $RUN ./p");
            shop.expect(&script, &format!("{counted}\n{counted}\n[0]"));
        }
    }
}

#[test]
fn the_freestanding_flavour_stays_inside_the_hosts_arena() {
    let shop = Shop::new();
    shop.make("cc -c arena.c; esper link --runtime=freestanding arena.o -o p");
    shop.expect_parts(
        "./p",
        &["inside\n[stderr]\n[esper] rt.out_of_memory: cannot allocate 600 bytes\n"],
    );
}

#[test]
fn a_prefix_leaves_no_symbol_with_the_usual_one() {
    let shop = Shop::new();
    shop.make("esper runtime --runtime-prefix=game_ --no-libc -o rt.a");
    shop.expect("nm -g rt.a | grep -c ' esp_'", "0\n[1]");
    shop.make("esper compile --runtime-prefix=game_ --emit=c list.esp -o list.c");
    shop.expect("cc -nostdlib -static list.c rt.a -o p && ./p", LIST);
}

#[test]
fn the_memory_functions_never_displace_those_of_the_c_library() {
    for shop in Shop::each_target(&[]) {
        let defines_memmove = "nm --defined-only p | grep -c memmove";
        shop.make("esper compile --target $T --emit=obj move.esp -o move.o; esper runtime --target $T -o rt.a");
        for (link, count) in [
            ("esper link move.o -o p", "1\n[0]"),
            ("esper link --libc move.o -o p", "0\n[1]"),
            ("$CC move.o rt.a -o p", "0\n[1]"),
        ] {
            shop.expect(&format!("{link} && $RUN ./p"), "\u{1}\u{1}\u{2}\u{3}[0]");
            shop.expect(defines_memmove, count);
        }
    }
}

#[test]
fn printing_survives_a_full_non_blocking_pipe() {
    let shop = Shop::new();
    shop.make("cc -c flood.c; esper link flood.o -o flood");
    shop.expect("./flood | (sleep 0.1; wc -c)", "1000000\n[0]");
}

#[test]
fn an_uncaught_code_is_reported_after_every_pad_has_run() {
    for shop in Shop::each_target(&[]) {
        shop.make("esper runtime --target $T -o rt.a");
        for (code, status) in [(42, 42), (125, 125), (126, 1), (0, 1), (-7, 1)] {
            let text = include_str!("../../../corpus/unwinding/uncaught.esp");
            shop.write("u.esp", text.replace("ldi i32 42", &format!("ldi i32 {code}")));
            let expected =
                format!("1\n2\n[stderr]\n{}[{status}]", esper::runtime::uncaught_report(code));
            shop.expect("esper compile --target $T u.esp -o p && $RUN ./p", &expected);
            if code == 42 {
                shop.make("esper compile --target $T --emit=c u.esp -o u.c; $CC u.c rt.a -o p");
                shop.expect("$RUN ./p", &expected);
                shop.expect("grep -c _Unwind p", "0\n[1]");
            }
        }
    }
}

#[test]
fn each_thread_of_emitted_c_has_its_own_pending_exception() {
    let shop = Shop::new();
    shop.make("cc -c pending.c; esper link pending.o -o p; ./p");
}
