//! Mach-O executables and dylibs from clang's objects: read by LLVM's tools, compared with lld's,
//! and run by the harness's loader.

use crate::shop::{File, Shop, assert_refused, defines};
use esper_ir::{Arch, Code};
use esper_link::Linked;
use object::{Object, ObjectSection, ObjectSymbol};
use std::collections::BTreeMap;

/// A part of libSystem, as an SDK describes it.
const SYSTEM: &str = "--- !tapi-tbd
tbd-version: 4
targets: [ x86_64-macos, arm64-macos ]
install-name: '/usr/lib/libSystem.B.dylib'
reexported-libraries:
  - targets: [ x86_64-macos, arm64-macos ]
    libraries: [ '/usr/lib/system/libinner.dylib' ]
exports:
  - targets: [ x86_64-macos, arm64-macos ]
    symbols: [ _puts, _abort, dyld_stub_binder, __tlv_bootstrap, __Unwind_Resume,
               ___stack_chk_fail, ___stack_chk_guard,
               ___gcc_personality_v0 ]
  - targets: [ arm64-macos ]
    symbols: [ _only_arm64 ]
--- !tapi-tbd
tbd-version: 4
targets: [ x86_64-macos, arm64-macos ]
install-name: '/usr/lib/system/libinner.dylib'
exports:
  - targets: [ x86_64-macos, arm64-macos ]
    symbols: [ _inner ]
...
";

fn check_with_llvm(shop: &Shop, linked: &Linked) -> String {
    shop.inspect("llvm-readobj --all", &linked.bytes);
    shop.inspect("llvm-strip -o stripped", &linked.bytes);
    let all =
        "-d --private-headers --rebase --bind --exports-trie --unwind-info --indirect-symbols";
    let text = shop.inspect(&format!("llvm-objdump --macho --dwarf=frames {all}"), &linked.bytes);
    assert!(
        !["(past end", "(not aligned", "Inconsistent", "(bad "].iter().any(|it| text.contains(it)),
        "{text}"
    );
    text
}

fn link_with_lld(shop: &Shop, arguments: &str) -> File {
    shop.save("libSystem.tbd", SYSTEM.as_bytes());
    let arch = if shop.target.arch() == Arch::Arm64 { "arm64" } else { "x86_64" };
    let command = format!(
        "ld64.lld-22 -arch {arch} -platform_version macos 12 12 -dead_strip -L. -lSystem -o theirs {arguments}"
    );
    shop.tool(&command.split(' ').collect::<Vec<_>>());
    shop.load("theirs")
}

fn address(bytes: &[u8], name: &str) -> u64 {
    object::File::parse(bytes).unwrap().symbol_by_name(name).unwrap().address()
}

#[test]
fn c_links_with_no_sdk() {
    let main = r#"int puts(const char *), chosen(void), common, order; extern int table[];
        extern int missing(void) __attribute__((weak_import));
        int (*print)(const char *) = puts; const char *const words[] = {"one", "two", "three"};
        static char small; static short pair[2]; static int wide; static double scale = 1.5;
        int dead() { return puts("unwanted"); }
        __attribute__((weak)) int chosen() { return 1; }
        __attribute__((noinline)) static void early() { small = 1; pair[1] = 2; wide = 3; scale *= 2.5; }
        __attribute__((noinline)) int pick(int it) {
            switch (it) { case 0: return chosen(); case 1: return puts("a"); case 2: return order * 3;
                case 3: return table[2]; case 4: return common - 9; default: return 0; }
        }
        int main(int count) {
            early(); print(words[count]);
            return pick(count + 2) + chosen() + (missing ? missing() : 0) + small + pair[1] + wide
                + (int)(scale * 4.25) + common + (print == puts);
        }"#;
    let other = "int common, table[] = {0, 0, 50}; int chosen() { common = 100; return 20; }";
    for shop in Shop::macos() {
        for flags in ["-O0 -fcommon", "-O2 -fcommon"] {
            let (main, other) =
                (shop.compile("main.c", flags, main), shop.compile("other.c", flags, other));
            let linked = shop.link(&[&main, &shop.archive("lib.a", &[&other])], &["m"]).unwrap();
            assert_eq!(shop.run(&linked), (50 + 20 + 6 + 15 + 100 + 1, "two\n".to_owned()));
            assert!(defines(&linked, "_pick") && !defines(&linked, "_dead"));
            assert!(!linked.bytes.windows(8).any(|it| it == b"unwanted"));
            let described = check_with_llvm(&shop, &linked);
            for word in ["LC_MAIN", "LC_UUID", "LC_BUILD_VERSION", "SG_READ_ONLY", " PIE"] {
                assert!(described.contains(word), "{word}");
            }
        }
    }
}

#[test]
fn the_signature_holds_the_hash_of_each_page() {
    for shop in Shop::macos() {
        let linked = shop
            .link(&[&shop.c("char big[9000] = {1}; int main() { return big[1]; }")], &[])
            .unwrap();
        let commands = shop.inspect("llvm-objdump --macho --private-headers", &linked.bytes);
        let offset = commands.split_once("LC_CODE_SIGNATURE").unwrap().1.split_whitespace().nth(3);
        let (signed, blob) = linked.bytes.split_at(offset.unwrap().parse().unwrap());
        let word =
            |of: &[u8], at: usize| u32::from_be_bytes(*of[at..].first_chunk().unwrap()) as usize;
        assert_eq!([0, 4, 8].map(|at| word(blob, at)), [0xfade_0cc0, blob.len(), 1]);
        let directory = &blob[word(blob, 16)..];
        let pages = signed.len().div_ceil(4096);
        let expected =
            [0xfade_0c02, directory.len(), 0x20400, 0x20002, 0, pages, signed.len(), 0x2002_000c];
        assert_eq!([0, 4, 8, 12, 24, 28, 32, 36].map(|at| word(directory, at)), expected);

        shop.save("signed", signed);
        let sums = shop.tool(&["split", "--bytes=4096", "--filter=sha256sum", "signed"]);
        let hex = |hash: &[u8]| {
            hash.iter().map(|byte| format!("{byte:02x}")).collect::<String>() + "  -\n"
        };
        assert_eq!(directory[word(directory, 16)..].chunks(32).map(hex).collect::<String>(), sums);
    }
}

#[test]
fn a_dylib_is_loaded_and_linked_against() {
    let many: String = (0..300).map(|it| format!("int value{it} = {it};")).collect();
    let source = format!(
        "{many} int *pointer = &value40, value; int next() {{ return ++*pointer; }}
        __attribute__((visibility(\"hidden\"))) int hidden() {{ return 0; }}"
    );
    for shop in Shop::macos() {
        let object = shop.c(&source);
        let mut options = shop.options(&[]);
        (options.kind, options.soname) =
            (esper_link::Kind::SharedLibrary, Some("@rpath/libours.dylib".into()));
        let ours = shop.link_with(&[&object], &options).unwrap();
        check_with_llvm(&shop, &ours);
        shop.save("libours.dylib", &ours.bytes);
        let theirs = link_with_lld(
            &shop,
            "-dylib -no_fixup_chains -install_name @rpath/libtheirs.dylib 1.o",
        );
        shop.save("libtheirs.dylib", &theirs.bytes);
        let exports = |bytes| {
            let trie = shop.inspect("llvm-objdump --macho --exports-trie", bytes);
            let mut names: Vec<_> = trie
                .split_whitespace()
                .filter(|it| it.starts_with('_'))
                .map(str::to_owned)
                .collect();
            names.sort();
            names
        };
        assert_eq!(exports(&ours.bytes), exports(&theirs.bytes));

        let main = shop
            .c("extern int value3, value40, value29[]; int next(void), *after = value29 + 1;
            int main() { next(); return value3 + value40 + *after; }");
        for library in ["ours", "theirs"] {
            assert_eq!(shop.status(&[&main], &[library]), 3 + 41 + 30, "{library}");
        }
        link_with_lld(&shop, "-no_fixup_chains -rpath @loader_path 2.o -lours");
        assert_eq!(shop.run_saved("theirs").0, 3 + 41 + 30);
    }
}

#[test]
fn a_text_stub_or_a_universal_file_offers_what_is_for_the_processor() {
    let shops: Vec<Shop> = Shop::macos().collect();
    for shop in &shops {
        shop.save("libSystem.tbd", SYSTEM.as_bytes());
        let main = shop.c("int inner(), only_arm64() __attribute__((weak_import));
            int main() { return inner() + only_arm64(); }");
        let binds = shop.inspect(
            "llvm-objdump --macho --bind",
            &shop.link(&[&main], &["System"]).unwrap().bytes,
        );
        assert!(binds.contains("libSystem        _inner\n"), "{binds}");
        assert_eq!(binds.contains("_only_arm64 (weak_import)"), shop.target.arch() == Arch::Arm64);
        assert_refused(
            shop.link(&[&main], &[]),
            Code::LinkUndefined,
            &["'_inner'", "'_main' in 1.o"],
        );
    }
    let [arm64, x86_64] = &shops[..] else { return };
    let [first, second] = [arm64, x86_64].map(|shop| shop.c("int main() { return 7; }"));
    assert_refused(arm64.link(&[&second], &[]), Code::LinkWrongTarget, &["x86_64-macos"]);
    arm64.save("other.o", &second.bytes);
    arm64.tool(&["llvm-lipo-22", "-create", &first.name, "other.o", "-output", "both.o"]);
    assert_eq!([arm64, x86_64].map(|shop| shop.status(&[&arm64.load("both.o")], &[])), [7, 7]);
}

/// For each function, its encoding without the place of its DWARF record, and whether it has pads.
fn unwinding(shop: &Shop, bytes: &[u8]) -> BTreeMap<String, (u32, bool)> {
    let text = shop.inspect("llvm-objdump --macho --unwind-info", bytes);
    let hex =
        |text: &str| u32::from_str_radix(&text.rsplit_once("0x").unwrap().1[..8], 16).unwrap();
    let rows =
        text.lines().filter_map(|line| line.split_once("function offset=")?.1.split_once(", "));
    let of = |kind| {
        rows.clone().filter(move |row| row.1.starts_with(kind)).map(|row| (hex(row.0), hex(row.1)))
    };
    let (encodings, pads): (BTreeMap<_, _>, BTreeMap<_, _>) =
        (of("encoding").collect(), of("LSDA").collect());
    let file = object::File::parse(bytes).unwrap();
    let functions = file.symbols().filter(|it| it.name().unwrap().starts_with("_f"));
    let describe = |symbol: object::Symbol| {
        let offset = symbol.address() as u32;
        let encoding = *encodings.range(..=offset).next_back().unwrap().1;
        let is_dwarf =
            encoding >> 24 & 0xf == if shop.target.arch() == Arch::Arm64 { 3 } else { 4 };
        let encoding = if is_dwarf { encoding & 0xf << 24 } else { encoding };
        (symbol.name().unwrap().to_owned(), (encoding, !is_dwarf && pads.contains_key(&offset)))
    };
    functions.map(describe).collect()
}

#[test]
fn each_function_unwinds_as_it_does_with_lld() {
    // More than a page of entries, of which some have pads and some need DWARF.
    let function = |it: usize| match it % 3 {
        0 => format!("void f{it}() {{ __attribute__((cleanup(end))) int x; f{}(); }}\n", it + 1),
        1 => format!("void f{it}() {{ f{}(); __asm__(\".cfi_escape 0\"); }}\n", it + 1),
        _ => format!("void f{it}() {{ volatile char x[{it}]; x[0] = 0; f{}(); }}\n", it + 1),
    };
    let chain: String = (0..600).rev().map(function).collect();
    let source = format!(
        "int puts(char *); void f600(); void end(int *x) {{ puts(\"\"); }} void fdead() {{ f600(); }}
        {chain} int main() {{ f0(); }} __asm__(\".globl _f600\\n_f600: ret\");"
    );
    for shop in Shop::macos() {
        let linked = shop.link(&[&shop.compile("a.c", "-fexceptions", &source)], &[]).unwrap();
        let ours = unwinding(&shop, &linked.bytes);
        assert_eq!(ours.len(), 601);
        assert_eq!(ours, unwinding(&shop, &link_with_lld(&shop, "a.o").bytes));
        let described = check_with_llvm(&shop, &linked);
        let record = format!("pc={:x}...", address(&linked.bytes, "_f1"));
        let line = described.lines().find(|line| line.contains(&record)).expect(&record);
        let entry = format!("offset={:#010x}, encoding=0x0", address(&linked.bytes, "_f1") as u32);
        assert_eq!(&described.split_once(&entry).unwrap().1[1..7], &line[2..8]);
    }
}

#[test]
fn a_thread_local_has_a_descriptor_with_its_offset() {
    for shop in Shop::macos() {
        let main = shop.c("__thread long first = 1, second = 2, zero; int main() { return first + second + zero; }");
        let linked = shop.link(&[&main], &[]).unwrap();
        let described = check_with_llvm(&shop, &linked);
        assert!(described.contains("MH_HAS_TLV_DESCRIPTORS"));
        assert_eq!(described.matches("libSystem        __tlv_bootstrap").count(), 3);
        let file = object::File::parse(&*linked.bytes).unwrap();
        let descriptors = file.section_by_name("__thread_vars").unwrap().data().unwrap();
        assert_eq!(descriptors.chunks(24).map(|it| it[16]).collect::<Vec<_>>(), [0, 8, 16]);
    }
}

#[test]
fn a_constructor_is_kept_and_listed() {
    for shop in Shop::macos() {
        let main =
            shop.c("int it; __attribute__((constructor)) void early() { it++; } int main() {}");
        let linked = shop.link(&[&main], &[]).unwrap();
        assert!(check_with_llvm(&shop, &linked).contains("S_MOD_INIT_FUNC_POINTERS"));
        let file = object::File::parse(&*linked.bytes).unwrap();
        let list = file.section_by_name("__mod_init_func").unwrap().data().unwrap();
        assert_eq!(list, address(&linked.bytes, "_early").to_le_bytes());
    }
}

#[test]
fn dsymutil_finds_the_lines_through_the_debug_map() {
    for shop in Shop::macos() {
        let mut main = shop.compile(
            "main.c",
            "-g",
            "int dead() { return 1; }\nint it;\nint main() { return it; }",
        );
        main.name = shop.path("main.o").display().to_string();
        let linked = shop.link(&[&main], &[]).unwrap();
        shop.inspect("dsymutil --flat -o lines", &linked.bytes);
        let command = format!("llvm-symbolizer {:#x} --obj", address(&linked.bytes, "_main"));
        let line = shop.inspect(&command, &shop.load("lines").bytes);
        assert!(line.contains("main.c:3"), "{line}");
    }
}

#[test]
fn what_cannot_work_on_macos_is_refused_by_name() {
    for shop in Shop::macos() {
        for (source, what) in [
            (".globl _main\n.p2align 3\n_main: .quad _main", "where the loader cannot write"),
            (".section __OWN,__own\n.long 0", "a segment of its own"),
            (".section __DATA,__objc_data\n.long 0", "Objective-C"),
            (".data\n.p2align 15\n.long 0", "an alignment above"),
        ] {
            let result = shop.link(&[&shop.compile("a.S", "", source)], &[]);
            assert_refused(result, Code::LinkUnsupported, &["a.o", what]);
        }
    }
}
