//! PE executables and DLLs from the objects of MinGW's gcc and of clang, run under Wine.

use crate::shop::{File, MINGW, Shop, assert_refused, defines, link};
use esper_ir::Code;
use esper_link::{Kind, Linked, Options};
use object::read::pe::PeFile64;
use object::{Object, ObjectSection, ObjectSymbol};

fn check_with_llvm(shop: &Shop, linked: &Linked) -> String {
    shop.inspect("llvm-objdump -d -p -t", &linked.bytes);
    let all = "--all --coff-imports --coff-exports --coff-basereloc --coff-tls-directory";
    shop.inspect(&format!("llvm-readobj {all}"), &linked.bytes)
}

#[test]
fn c_links_with_no_library_at_hand() {
    for shop in Shop::windows() {
        let main = "int printf(const char *, ...), fflush(void *), twice(int), common; double round(double);
            __declspec(dllimport) int atoi(const char *), local(void);
            extern int missing(void) __attribute__((weak)), order;
            __attribute__((weak)) int chosen() { return 1; } __attribute__((weak)) int only() { return 5; }
            int (*print)(const char *, ...) = printf; int dead() { return twice(1); }
            __attribute__((constructor(300))) void late() { order = order * 10 + 2; }
            __attribute__((section(\"list$a\"))) int first = 1;
            __attribute__((section(\"list$z\"))) int last = 3;
            __attribute__((noinline)) int deep(int at) { volatile char big[7 << 20]; big[at] = 9; return big[at]; }
            int main() {
                volatile double half = 2.5; int list = 0;
                for (int *volatile p = &first; p <= &last; p++) if (*p) list = list * 10 + *p;
                print(\"%d %d %d %d %d %d %d %d %d %d\", chosen(), only(), missing ? missing() : 0,
                    order, list, deep(0), (int)round(half), atoi(\"8\"), local(), print == printf);
                fflush(0);
                return common + 3;
            }";
        let other =
            "int common, order; int chosen() { return 2; } int twice(int x) { return 2 * x; }
            int local() { return 6; } __attribute__((section(\"list$m\"))) int middle = 2;
            __attribute__((constructor(200))) void early() { order = order * 10 + 1; common = 4; }";
        let main = shop.compile("main.c", "-O1 -g -fcommon", main);
        let other = shop.compile("other.c", "-g -fcommon -Wa,-mbig-obj", other);
        let linked = shop.link(&[&main, &other], &[]).unwrap();
        assert_eq!(shop.run(&linked), (7, "2 5 0 12 123 9 3 8 6 1".to_owned()));
        assert!(
            defines(&linked, "deep") && !defines(&linked, "dead") && !defines(&linked, "twice")
        );

        let described = check_with_llvm(&shop, &linked);
        for word in ["_DYNAMIC_BASE", "_HIGH_ENTROPY_VA", "_NX_COMPAT", "StackReserve: 8388608"] {
            assert!(described.contains(word), "{word}");
        }
        let image = PeFile64::parse(&*linked.bytes).unwrap();
        let address = image.symbol_by_name("local").unwrap().address();
        let line = shop.inspect(&format!("llvm-symbolizer {address:#x} --obj"), &linked.bytes);
        assert!(line.contains("other.c:2"), "{line}");
    }
}

#[test]
fn the_table_of_functions_is_sorted_and_lists_only_live_ones() {
    let Some(shop) = Shop::mingw() else { return };
    let source = "int puts(const char *); void dead() { puts(\"dead\"); }
        __attribute__((section(\"own\"))) void far() { puts(\"far\"); } int main() { far(); }";
    let linked = shop.link(&[&shop.c(source)], &[]).unwrap();
    let image = PeFile64::parse(&*linked.bytes).unwrap();
    let table = image.section_by_name(".pdata").unwrap().data().unwrap();
    let start = |entry: &[u8]| u64::from(u32::from_le_bytes(*entry.first_chunk().unwrap()));
    let address =
        |name| image.symbol_by_name(name).unwrap().address() - image.relative_address_base();
    let starts: Vec<u64> = table.chunks(12).map(start).collect();
    assert_eq!(starts, ["main", "mainCRTStartup", "far"].map(address));
}

const PLUGIN: &str =
    "int counter = 40, *pointer = &counter, started; static int hidden() { return 1; }
    __attribute__((constructor)) static void start() { started++; }
    int next() { return *pointer += hidden() * started; }";

#[test]
fn a_mingw_program_calls_a_dll_that_had_to_move() {
    let Some(shop) = Shop::mingw() else { return };
    let plugin = shop.c(PLUGIN);
    check_with_llvm(&shop, &shop.library("one.dll", &[&plugin], &[]));
    // Both ask for the same address, so one is relocated.
    shop.library("two.dll", &[&plugin], &[]);
    let host = "void *LoadLibraryA(const char *), *GetProcAddress(void *, const char *);
        __declspec(dllimport) int next(void), counter; int printf(const char *, ...);
        int main() {
            void *two = LoadLibraryA(\"two.dll\"); int (*other)() = GetProcAddress(two, \"next\");
            next(); next();
            printf(\"%d %d %d\", counter, other(), !GetProcAddress(two, \"hidden\"));
        }";
    shop.save("host.c", host.as_bytes());
    shop.cc("host.c one.dll -o host.exe");
    assert_eq!(shop.run_saved("host.exe"), (0, "42 41 1".to_owned()));
}

#[test]
fn a_dll_is_linked_against_itself_or_either_form_of_import_library() {
    let Some(shop) = Shop::mingw() else { return };
    shop.library("plugin.dll", &[&shop.c(PLUGIN)], &[]);
    // The exports are numbered in the order of their names.
    shop.save(
        "plugin.def",
        b"LIBRARY plugin.dll\nEXPORTS\nnext @2 NONAME\ncounter DATA\nstarted DATA\n",
    );
    shop.tool(&["llvm-dlltool-22", "-m", "i386:x86-64", "-d", "plugin.def", "-l", "short.lib"]);
    shop.tool(&[&MINGW.replace("gcc", "dlltool"), "-d", "plugin.def", "-l", "liblong.dll.a"]);
    let main = shop.c("extern int counter; __declspec(dllimport) int started; int next(void);
        int main() { next(); return counter + started; }");
    for library in ["plugin", "short", "long"] {
        assert_eq!(shop.status(&[&main], &[library]), 42, "{library}");
    }
    let holder = shop.c("extern int counter; int *held = &counter; int main() { return *held; }");
    assert_refused(
        shop.link(&[&holder], &["plugin"]),
        Code::LinkUnsupported,
        &["'counter' from 'held'"],
    );
}

#[test]
fn an_object_that_names_exports_has_no_others() {
    for shop in Shop::windows() {
        let named = shop.c("__declspec(dllexport) int shown = 1; int other = 2;");
        let linked = shop.library("a.dll", &[&named, &shop.c("int plain() { return 1; }")], &[]);
        let exports = shop.inspect("llvm-readobj --coff-exports", &linked.bytes);
        let names: Vec<_> =
            exports.lines().filter_map(|it| it.trim().strip_prefix("Name: ")).collect();
        assert_eq!(names, ["plain", "shown"]);
    }
}

#[test]
fn cpp_links_with_all_of_mingw() {
    for shop in Shop::windows().filter(Shop::has_cpp) {
        let shared = "extern \"C\" int printf(const char *, ...);
            inline int &once() { static int it; return it; } struct Guard { ~Guard() { once()++; } };";
        let thrower = format!("{shared} void fail() {{ Guard guard; throw 20; }}");
        let main = format!(
            "{shared} void fail(); struct Last {{ ~Last() {{ printf(\"end\"); }} }} last; thread_local int local = 3;
            int main() {{ try {{ Guard guard; fail(); }} catch (int it) {{ return it + once() + local++; }} }}"
        );
        let start = shop.tool(&[MINGW, "-print-file-name=crt2.o"]);
        let start = File { name: "crt2.o".to_owned(), bytes: std::fs::read(start.trim()).unwrap() };
        let files =
            [&start, &shop.compile("main.cc", "", &main), &shop.compile("fail.cc", "", &thrower)];
        let libraries = ["stdc++", "mingw32", "gcc", "gcc_eh", "mingwex", "msvcrt", "kernel32"];
        let mut options = shop.options(&libraries);
        options.libraries[0] = ":libstdc++.a".to_owned();
        let compiler = shop.tool(&[MINGW, "-print-file-name="]);
        options.search_paths.push(compiler.trim().into());
        let linked = link(&files, &options).unwrap();
        assert_eq!(shop.run(&linked), (25, "end".to_owned()));
        check_with_llvm(&shop, &linked);
    }
}

#[test]
fn what_cannot_work_on_windows_is_refused_by_name() {
    let Some(shop) = Shop::mingw() else { return };
    let unknown =
        shop.c("__declspec(dllimport) int NoSuchCall(); int main() { return NoSuchCall(); }");
    assert_refused(shop.link(&[&unknown], &[]), Code::LinkUndefined, &["'NoSuchCall'", "1.o"]);
    let options = Options { kind: Kind::SharedLibrary, ..shop.options(&[]) };
    assert_refused(link(&[&unknown], &options), Code::LinkUndefined, &["'NoSuchCall'"]);
    for (name, source, what) in [
        ("a.S", ".globl main\nmain: .long main", "IMAGE_REL_AMD64_ADDR32 against"),
        ("a.S", ".section .rsrc\n.long 0", "resources"),
        ("a.S", ".section .drectve\n.ascii \"-merge:a=b\"", "-merge:a=b"),
        ("a.c", "__attribute__((destructor)) int main() {}", ".dtors"),
    ] {
        let result = shop.link(&[&shop.compile(name, "", source)], &[]);
        assert_refused(result, Code::LinkUnsupported, &["a.o", what]);
    }
    let linux = Shop::host().c("int main() {}");
    assert_refused(shop.link(&[&linux], &[]), Code::LinkWrongTarget, &["an ELF file"]);
}

#[test]
fn the_system_libraries_export_each_name_that_the_linker_expects() {
    let Some(shop) = Shop::mingw() else { return };
    let names = esper_link::system_names(shop.target);
    let table: String = names.map(|name| format!(".quad __imp_{name}\n")).collect();
    let table =
        shop.compile("table.S", "", &format!(".data\n.globl table\ntable:\n{table}.quad 0"));
    // Wine gives a missing import an address that belongs to no module.
    let main = shop.c("extern void **table[]; void *RtlPcToFileHeader(void *, void **), *module;
        int main() { for (void ***it = table; *it; it++) if (!RtlPcToFileHeader(**it, &module)) return 1; return 0; }");
    let mut options = shop.options(&[]);
    (options.declared[0].soname, options.declared[0].symbols[0]) =
        ("ntdll.dll".into(), "RtlPcToFileHeader".into());
    assert_eq!(shop.run(&shop.link_with(&[&main, &table], &options).unwrap()).0, 0);
}
