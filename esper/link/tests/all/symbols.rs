//! Which definition a name gets, and static executables.

use crate::shop::{Shop, assert_refused, defines, link};
use esper_ir::Code;
use esper_link::{Kind, Options};

#[test]
fn every_code_model_reaches_data_and_functions() {
    let main = "extern int table[], zero[]; extern const char text[]; int twice(int);
        int (*const through)(int) = twice; int *inside = &table[2];
        static short narrow = 3; static double wide = 4;
        int main() {
            int (*volatile direct)(int) = twice;
            switch (table[0]) { case 0: return 1; case 1: break; case 2: return zero[1];
                case 3: return table[3]; case 4: return text[0]; case 5: return twice(7); }
            narrow += zero[999]; wide += narrow;
            return through(*inside) + direct(text[1] - 'a') + (int)wide + (direct == through);
        }";
    let other = "int table[] = {1, 2, 10, 0}, zero[1000]; const char text[] = \"ad\";
        int twice(int x) { return 2 * x; }";
    for shop in Shop::compilers() {
        let other = shop.c(other);
        for flags in ["-O0 -fPIC", "-O2 -fpic -fno-plt", "-O2 -fno-pic", "-fno-pic -mcmodel=large"]
        {
            let linked = shop.link(&[&shop.compile("main.c", flags, main), &other], &[]).unwrap();
            assert!(!linked.is_dynamic);
            assert_eq!(shop.run(&linked).0, 34, "{} {flags}", shop.target);
        }
    }
}

#[test]
fn a_program_that_only_returns_is_small_and_reproducible() {
    for shop in Shop::targets() {
        let main = shop.c("int main() { return 0; }");
        let linked = shop.link(&[&main], &[]).unwrap();
        assert!(linked.bytes.len() < 2048, "{} bytes", linked.bytes.len());
        assert_eq!(shop.run(&linked).0, 0);
        assert_eq!(linked.bytes, shop.link(&[&main], &["c"]).unwrap().bytes);
    }
}

#[test]
fn strong_beats_common_beats_weak_in_any_order_and_private_stays_apart() {
    for shop in Shop::targets() {
        let weak = shop.c("__attribute__((weak)) int a = 1, b = 2, c = 4; static int own = 8;
            extern char big[]; int other(void);
            int main() { big[4000] = 1; return a + b + c + own + other(); }");
        let common = shop.compile("common.c", "-fcommon", "int a, b; char big[1]; int after;");
        let strong = "int a = 16; char big[4001]; static int own = 32; int after;
            __attribute__((visibility(\"hidden\"))) int other() { return own + after; }";
        let strong = shop.compile("strong.c", "-fcommon", strong);
        assert_eq!(shop.status(&[&weak, &common, &strong], &[]), 60);
        assert_eq!(shop.status(&[&strong, &common, &weak], &[]), 60);
    }
}

#[test]
fn a_missing_weak_symbol_is_null() {
    let source = "extern int data __attribute__((weak)); int code(void) __attribute__((weak));
        int *held = &data; int getpid(void);
        int main() { DYNAMIC; return code ? code() : &data || held ? 1 : 42; }";
    for shop in Shop::compilers() {
        for flags in ["-fPIC -DDYNAMIC=", "-fPIE -DDYNAMIC=getpid()", "-fno-pic -DDYNAMIC=getpid()"]
        {
            assert_eq!(shop.status(&[&shop.compile("main.c", flags, source)], &["c"]), 42);
        }
    }
}

#[test]
fn a_weak_reference_neither_hides_a_strong_one_nor_takes_a_member() {
    let shop = Shop::host();
    let weak = shop
        .c("int f(void) __attribute__((weak)); int g(void); int main() { return f ? 1 : g(); }");
    let strong = shop.c("int f(void); int g() { return f(); }");
    assert_refused(shop.link(&[&weak, &strong], &[]), Code::LinkUndefined, &["'f'", "'g' in 2.o"]);
    assert_refused(shop.link(&[&strong, &weak], &[]), Code::LinkUndefined, &["'f'", "'g' in 2.o"]);

    let archive = shop
        .archive("lib.a", &[&shop.c("int f() { return 9; }"), &shop.c("int g() { return 2; }")]);
    assert_eq!(shop.status(&[&weak, &archive], &[]), 2);
}

#[test]
fn members_are_taken_as_wanted_from_the_first_archive_wherever_it_stands() {
    for shop in Shop::targets() {
        let main = shop.c("int a(void); int main() { return a(); }");
        let a = shop.c("int b(void); int a() { return 1 + b(); }");
        let b = shop.c("int c(void); int b() { return 2 + c(); }");
        let c = shop.c("int c() { return 4; }");
        let late = shop.c("int c() { return 64; } int main() { return 0; }");
        let first = shop.archive("first.a", &[&c, &a]);
        shop.archive("libsecond.a", &[&late, &b]);
        assert_eq!(shop.status(&[&first, &main], &["second"]), 7);
    }
}

#[test]
fn a_duplicate_names_both_files_and_why_a_member_came() {
    let shop = Shop::host();
    let main = shop.c("int helper(void); int twice; int main() { return helper(); }");
    let archive = shop.archive("lib.a", &[&shop.c("int twice = 1; int helper() { return 0; }")]);
    let words = ["'twice'", "in 1.o", "lib.a(2.o), taken for 'helper'"];
    assert_refused(shop.link(&[&main, &archive], &[]), Code::LinkDuplicate, &words);
}

#[test]
fn one_copy_of_a_group_is_kept() {
    let shared = "inline int &counter() { static int count; return count; }
        template <class T> struct Box { static T value; virtual T get() { return value++; } };
        template <class T> T Box<T>::value = 20;";
    let first = format!(
        "{shared} int other(); int main() {{ Box<int> box; counter()++; box.get(); return other(); }}"
    );
    let second =
        format!("{shared} int other() {{ Box<int> box; return ++counter() + box.get(); }}");
    for shop in Shop::compilers().filter(Shop::has_cpp) {
        let first = shop.compile("first.cc", "-g -fno-rtti", &first);
        let second = shop.compile("second.cc", "-g -fno-rtti", &second);
        assert_eq!(shop.status(&[&first, &second], &[]), 23);
    }
}

#[test]
fn the_wrong_runtime_is_a_mismatch_under_any_prefix() {
    let shop = Shop::host();
    for prefix in ["esp_", "my_"] {
        let user = shop.c(&format!(
            "extern char {prefix}rt_abi_v1; int main() {{ return {prefix}rt_abi_v1; }}"
        ));
        let runtime = shop.c(&format!("char {prefix}rt_abi_v12;"));
        let archive = shop.archive(&format!("{prefix}.a"), &[&runtime]);
        let words = [&*user.name, "rt_abi_v1'", "rt_abi_v12'"];
        assert_refused(shop.link(&[&user, &runtime], &[]), Code::LinkAbiMismatch, &words);
        assert_refused(shop.link(&[&user, &archive], &[]), Code::LinkAbiMismatch, &words);
        assert_refused(shop.link(&[&user], &[]), Code::LinkUndefined, &["rt_abi_v1'"]);
    }
}

#[test]
fn a_missing_entry_is_named() {
    let shop = Shop::host();
    let result = link(&[&shop.c("int x;")], &Options::new(shop.target, Kind::Executable));
    assert_refused(result, Code::LinkUndefined, &["'_start'", "entry point"]);
}

#[test]
fn alignment_and_large_zeroed_memory_cost_no_space() {
    let source =
        "char first = 1; _Alignas(1 << 16) char page[1 << 28]; _Alignas(256) char data = 2;
        int main() { char *volatile p = page, *volatile d = &data; p[sizeof page - 1] = first;
            return (long)p % (1 << 16) + (long)d % 256 + p[0] + p[sizeof page - 1] + data; }";
    for shop in Shop::targets() {
        let linked = shop.link(&[&shop.c(source)], &[]).unwrap();
        assert!(linked.bytes.len() < 4096);
        assert_eq!(shop.run(&linked).0, 3);
    }
}

/// The C library's archive has indirect functions, thread-locals and sections with their own names.
#[test]
fn a_static_c_library_links_with_its_own_start_files() {
    let source = "int printf(const char *, ...); double strtod(const char *, char **);
        __thread int local = 5; int early; __attribute__((constructor)) void set() { early = 6; }
        int main() { printf(\"%d %d %.2f\\n\", local, early, strtod(\"1.5\", 0)); }";
    for shop in Shop::targets() {
        let main = shop.c(source);
        let names = [":crt1.o", ":crti.o", ":libc.a", ":libgcc.a", ":libgcc_eh.a", ":crtn.o"];
        let libraries = names.map(str::to_owned).to_vec();
        let options = Options { libraries, ..Options::new(shop.target, Kind::Executable) };
        let linked = link(&[&main], &options).unwrap();
        assert!(!linked.is_dynamic && defines(&linked, "printf"));
        assert_eq!(shop.run(&linked), (0, "5 6 1.50\n".to_owned()));
    }
}
