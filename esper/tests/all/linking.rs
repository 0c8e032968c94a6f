use crate::shop::{LIST, Shop};

#[test]
fn a_unit_calls_variadic_printf_and_its_output_stays_in_order() {
    for shop in Shop::each_target(&[]) {
        for libraries in ["", "-l c"] {
            let script =
                format!("esper compile --target $T printf.esp {libraries} -o p && $RUN ./p");
            shop.expect(&script, "-3 2.5\n7\n-3 2.5\n[0]");
        }
    }
}

#[test]
fn a_program_that_never_throws_is_static_and_small() {
    for shop in Shop::each_target(&[]) {
        shop.write(
            "zero.esp",
            "func $main() -> i32 {\nentry:\n  %zero = ldi i32 0\n  ret %zero\n}",
        );
        shop.make("esper compile --target $T zero.esp -o zero; $RUN ./zero; test $(wc -c < zero) -lt 2048");
        // Nothing reaches the functions of try_catch.esp.
        shop.make("esper compile --target $T list.esp try_catch.esp -o list");
        shop.expect("grep -c -e ld-linux -e _Unwind -e esp_enable_trace list", "0\n[1]");
        shop.expect("$RUN ./list", LIST);
    }
}

#[test]
fn a_shared_library_serves_our_programs_and_those_of_cc() {
    for shop in Shop::each_target(&[]) {
        shop.write(
            "user.c",
            "long safe_divide(long, long);\nint main(void) { return safe_divide(9, 0); }",
        );
        shop.make(
            "esper compile --target $T --emit=lib try_catch.esp -o libdivide.so
             $CC -c user.c; $CC user.o -L. -ldivide -Wl,-rpath,'$ORIGIN' -o theirs
             esper link user.o -L . -l divide --rpath '$ORIGIN' -o ours",
        );
        shop.expect("$RUN ./theirs", "-1\n[9]");
        shop.expect("$RUN ./ours", "-1\n[9]");
    }
}

#[test]
fn link_explains_why_a_symbol_is_kept() {
    let shop = Shop::new();
    shop.make("esper compile --emit=obj list.esp -o list.o");
    shop.expect_parts(
        "esper link list.o --why-live esp_rt_map -o list",
        &["main", "squares", "esp_halloc", "[0]"],
    );
    shop.expect("./list", LIST);
}

#[test]
fn an_object_for_another_runtime_does_not_link() {
    for shop in Shop::each_target(&[]) {
        shop.make(
            "esper compile --target $T --emit=obj list.esp -o list.o; esper runtime --target $T -o rt.a
             LC_ALL=C sed s/rt_abi_v1/rt_abi_v0/g list.o > old.o",
        );
        shop.expect_parts("esper link old.o -o old", &["link.abi_mismatch", "[1]"]);
        shop.expect_parts(
            "esper link list.o --runtime-prefix game_ -o old",
            &["'esp_rt_abi_v1' is not defined", "[1]"],
        );
        shop.expect_parts("$CC old.o rt.a -Wl,--gc-sections -o old", &["esp_rt_abi_v0", "[1]"]);
        shop.make("test ! -e old");
    }
}
