//! Dynamic executables and shared libraries.

use crate::shop::{File, Shop, assert_refused, defines, link, parse};
use esper_ir::Code;
use esper_link::{DeclaredLibrary, Kind, Linked, Options};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object, elf};

const POSITIONS: [&str; 3] = ["-O1 -fPIC", "-O1 -fPIE", "-O1 -fno-pic"];

fn assert_hardened(linked: &Linked) {
    let file = parse(linked);
    let segments = file.elf_program_headers();
    let is_open =
        |it: &elf::ProgramHeader64<LE>| it.p_flags(LE).contains(elf::PF_W.with(elf::PF_X));
    assert!(!segments.iter().any(is_open));
    assert!(segments.iter().any(|it| it.p_type(LE) == elf::PT_GNU_STACK));
    assert_eq!(segments.iter().any(|it| it.p_type(LE) == elf::PT_GNU_RELRO), linked.is_dynamic);
}

#[test]
fn a_program_uses_the_functions_and_data_of_the_c_library() {
    let source = r#"extern void *stdout; extern char **environ; double cos(double);
        int fprintf(void *, const char *, ...), puts(const char *), atexit(void (*)(void));
        int clearenv(void); char *getenv(const char *); void *dlsym(void *, const char *);
        static void last(void) { puts("exit"); }
        __attribute__((constructor)) static void c() { puts("c"); }
        __attribute__((constructor(300))) static void b() { puts("b"); }
        __attribute__((constructor(200))) static void a() { puts("a"); }
        __attribute__((destructor)) static void z() { puts("z"); }
        void *volatile held = puts; volatile double zero;
        int main() {
            atexit(last);
            fprintf(stdout, "%s %.1f %d", getenv("GREETING"), cos(zero), environ != 0);
            clearenv();
            fprintf(stdout, " %d %d %d\n", environ != 0, held == puts, dlsym(0, "puts") == puts);
            return 3;
        }"#;
    for shop in Shop::compilers() {
        for flags in POSITIONS {
            let linked = shop.link(&[&shop.compile("main.c", flags, source)], &["c", "m"]).unwrap();
            assert_hardened(&linked);
            let expected = "a\nb\nc\nhello 1.0 1 0 1 1\nexit\nz\n";
            assert_eq!(shop.run(&linked), (3, expected.to_owned()), "{} {flags}", shop.target);
            let is_movable = parse(&linked).elf_header().e_type(LE) == elf::ET_DYN;
            assert!(is_movable || flags.contains("no-pic"));
        }
    }
}

#[test]
fn constants_that_hold_addresses_cannot_be_written() {
    let source = "int x, getpid(void); int *const fixed = &x;
        int main() { DYNAMIC; int **volatile p = (int **)&fixed; *p = 0; return 0; }";
    let shop = Shop::host();
    for flags in ["-fPIC -DDYNAMIC=", "-fPIC -DDYNAMIC=getpid()"] {
        let linked = shop.link(&[&shop.compile("main.c", flags, source)], &["c"]).unwrap();
        assert_hardened(&linked);
        assert_eq!(shop.run(&linked).0, -1);
    }
}

#[test]
fn a_declared_library_is_needed_only_if_live_code_reaches_it() {
    let source = "int puts(const char *), getpid(void) __attribute__((weak));
        int talk() { return puts(\"flushed\"); } int main() { TALK; return getpid ? 2 : 1; }";
    for shop in Shop::targets() {
        let mut options = shop.options(&[]);
        options.declared[0].symbols.extend(["puts".to_owned(), "getpid".to_owned()]);
        let symbols = vec!["unused".to_owned()];
        options.declared.push(DeclaredLibrary { soname: "libabsent.so".to_owned(), symbols });
        for (flags, status, text) in [("-DTALK=", 1, ""), ("-DTALK=talk()", 2, "flushed\n")] {
            let linked =
                shop.link_with(&[&shop.compile("main.c", flags, source)], &options).unwrap();
            assert_eq!(linked.is_dynamic, status == 2);
            assert_eq!(defines(&linked, "_start_dynamic"), linked.is_dynamic);
            assert_eq!(shop.run(&linked), (status, text.to_owned()));
        }
    }
}

#[test]
fn work_for_start_up_makes_a_program_dynamic() {
    for shop in Shop::targets() {
        for source in [
            "int x; __attribute__((constructor)) void set() { x = 7; } int main() { return x; }",
            "__thread int x = 7; int main() { return x; }",
            "static int seven() { return 7; } static void *choose() { return seven; }
             int f(void) __attribute__((ifunc(\"choose\"))); int (*p)(void) = f;
             int main() { return p == f ? f() & p() : 0; }",
        ] {
            assert_eq!(shop.status(&[&shop.c(source)], &[]), 7, "{source}");
        }
    }
}

#[test]
fn default_libraries_are_read_when_a_symbol_is_missing() {
    let shop = Shop::host();
    let defaults = ["absent", "c", "gcc_s"].map(str::to_owned).to_vec();
    let options = Options { defaults, ..shop.options(&[]) };
    let main = shop.c(
        "int atoi(const char *); int main() { return ((__int128)1 << 70) / atoi(\"3\") & 127; }",
    );
    assert_eq!(shop.run(&shop.link_with(&[&main], &options).unwrap()).0, 85);
    assert_refused(
        shop.link(&[&main], &["absent"]),
        Code::LinkNoLibrary,
        &["libabsent.so", "/usr/lib"],
    );
}

#[test]
fn imports_are_tied_to_the_version_that_they_were_linked_against() {
    let shop = Shop::host();
    shop.save("versions", b"V1 { }; V2 { } V1;");
    let library = r#"int old() { return 1; } int new() { return 2; }
        __asm__(".symver old, f@V1"); __asm__(".symver new, f@@V2");"#;
    shop.compile("v.c", "-fPIC", library);
    shop.cc("-shared v.o -Wl,--version-script=versions -o libv.so");
    let main = shop.c(r#"int f(void), first(void); __asm__(".symver first, f@V1");
        int main() { return f() * 10 + first(); }"#);
    assert_eq!(shop.status(&[&main], &["v"]), 21);
    let result = shop.link(&[&shop.load("v.o")], &[]);
    assert_refused(result, Code::LinkUnsupported, &["v.o", "f@", "version"]);
}

const LIBRARY: &str = r#"int counter = 1, host(void), puts(const char *), atexit(void (*)(void));
    int *address = &counter; static int own = 2; int *const pointer = &own;
    __attribute__((visibility("hidden"))) int secret() { return *pointer; }
    __attribute__((visibility("hidden"))) int unused() { return 0; }
    __attribute__((weak)) int hook() { return 0; }
    int abs(int x) { return 100; }
    static void last(void) { puts("exit"); }
    __attribute__((constructor)) static void first() { puts("loaded"); atexit(last); }
    int step() { return ++counter + *address + secret() + hook() + host() + abs(1); }"#;

#[test]
fn our_library_links_with_cc_and_with_us() {
    let main =
        "extern int counter; int step(void); int host() { return 4; } int hook() { return 8; }
        int main() { counter = 10; return step() + counter; }";
    for shop in Shop::targets() {
        let object = shop.compile("library.c", "-fPIC -fno-builtin", LIBRARY);
        let library = shop.library("libours.so", &[&object], &["c"]);
        assert_hardened(&library);
        assert!(parse(&library).entry() == 0 && !defines(&library, "unused"));
        let expected = (147, "loaded\nexit\n".to_owned());
        for (flags, mode) in POSITIONS.into_iter().zip(["-pie", "-pie", "-no-pie"]) {
            let main = shop.compile("main.c", flags, main);
            assert_eq!(shop.run(&shop.link(&[&main], &["ours"]).unwrap()), expected);
            shop.cc(&format!("{mode} main.o -L. -lours -Wl,-rpath,$ORIGIN -o theirs"));
            assert_eq!(shop.run_saved("theirs"), expected);
        }
    }
}

#[test]
fn our_library_loads_with_dlopen() {
    let main = r#"void *dlopen(const char *, int), *dlsym(void *, const char *); int host() { return 4; }
        int main() { void *library = dlopen("./libours.so", 2);
            int (*step)(void) = dlsym(library, "step"), result = step();
            if (dlsym(library, "secret")) return 0;
            dlclose(library);
            return result; }"#;
    for shop in Shop::targets() {
        let object = shop.compile("library.c", "-fPIC -fno-builtin", LIBRARY);
        shop.library("libours.so", &[&object], &["c"]);
        shop.compile("main.c", "", main);
        shop.cc("main.o -rdynamic -ldl -o host");
        assert_eq!(shop.run_saved("host"), (110, "loaded\nexit\n".to_owned()));
    }
}

#[test]
fn code_that_cannot_move_is_refused_in_a_library() {
    for shop in Shop::targets() {
        let object = shop.compile("fixed.c", "-fno-pic", "int x; int *f() { return &x; }");
        let result = link(&[&object], &Options::new(shop.target, Kind::SharedLibrary));
        assert_refused(result, Code::LinkUnsupported, &["R_", "'x' from 'f' in fixed.o", "-fPIC"]);
    }
}

#[test]
fn thread_locals_work_in_every_model() {
    let library = "__thread int shared = 5; static __thread char own[3] = {1, 2, 3};
        static __thread _Alignas(64) long zero;
        int bump(int i) { long *volatile at = &zero; return ++shared + own[i]++ + zero++ + (long)at % 64; }";
    let main = "extern __thread int shared; static __thread int mine = 20; __thread _Alignas(32) char last;
        int bump(int), pthread_create(long *, void *, void *, void *), pthread_join(long, void *);
        long work() { bump(1); return bump(1) + shared + mine++ + last++; }
        int main() { long thread, theirs, ours = work();
            pthread_create(&thread, 0, work, 0); pthread_join(thread, &theirs); return ours + theirs; }";
    for shop in Shop::compilers() {
        let descriptors =
            if shop.target.name().starts_with("x86") { "-mtls-dialect=gnu2" } else { "" };
        for model in ["", "-ftls-model=initial-exec", descriptors] {
            let library = shop.compile("library.c", &format!("-O1 -fPIC {model}"), library);
            let position = if model.contains("exec") { "-fPIE" } else { "-fPIC" };
            let main = shop.compile("main.c", &format!("-O1 {position} {model}"), main);
            assert_eq!(shop.status(&[&main, &library], &["c"]), 76, "{} {model}", shop.target);
            shop.library("liblocal.so", &[&library], &["c"]);
            assert_eq!(shop.status(&[&main], &["local", "c"]), 76, "{} {model}", shop.target);
        }
    }
}

#[test]
fn exceptions_unwind_through_programs_and_libraries() {
    let shared = r#"extern "C" int puts(const char *);
        struct Note { const char *text; ~Note() { puts(text); } };
        struct Base { int code; virtual ~Base() {} }; struct Fault : Base {}; void fail(int);"#;
    let thrower = format!(
        r#"{shared} Note global{{"global"}};
        void fail(int code) {{ Note note{{"inner"}}; Fault fault; fault.code = code; throw fault; }}"#
    );
    let catcher = format!(
        r#"{shared} void missing(); void dead() {{ try {{ missing(); }} catch (long) {{}} }}
        int main() {{ try {{ Note note{{"outer"}}; fail(9); }} catch (Base &it) {{ return it.code; }} }}"#
    );
    let expected = (9, "inner\nouter\nglobal\n".to_owned());
    for shop in Shop::compilers().filter(Shop::has_cpp) {
        let thrower = shop.compile("thrower.cc", "-O1 -fPIC", &thrower);
        shop.library("libthrower.so", &[&thrower], &["stdc++", "gcc_s", "c"]);
        for flags in ["-O0 -fPIE", "-O2 -fno-pic"] {
            let catcher = shop.compile("catcher.cc", flags, &catcher);
            let together = shop.link(&[&catcher, &thrower], &["stdc++", "gcc_s", "c"]).unwrap();
            assert_eq!(shop.run(&together), expected, "{} {flags}", shop.target);
            let apart = shop.link(&[&catcher], &["thrower", "stdc++", "gcc_s", "c"]).unwrap();
            assert_eq!(shop.run(&apart), expected, "{} {flags}", shop.target);
        }
    }
}

#[test]
fn scripts_list_files_and_do_nothing_else() {
    let shop = Shop::host();
    let main = shop.c("int f(void); int main() { return f(); }");
    shop.archive("libreal.a", &[&shop.c("int f() { return 6; }")]);
    shop.save("libloop.so", b"/* GROUP ( not this ) */ INPUT(-lloop, AS_NEEDED ( libreal.a ) )");
    assert_eq!(shop.status(&[&main], &["loop"]), 6);

    let script = |text: &str| File { name: "script".to_owned(), bytes: text.into() };
    let result = shop.link(&[&main, &script("INPUT(libreal.a) ENTRY(f)")], &[]);
    assert_refused(result, Code::LinkUnsupported, &["script", "ENTRY"]);
    let result = shop.link(&[&main, &script("GROUP(libgone.a)")], &[]);
    assert_refused(result, Code::LinkNoLibrary, &["libgone.a", "wanted by script"]);
}
