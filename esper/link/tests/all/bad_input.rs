//! What cannot be linked gets a diagnostic: never a panic, a huge allocation or a wrong link.

use crate::shop::{File, MINGW, Shop, assert_refused, link};
use esper_ir::{Code, Os, Target};
use esper_link::{Kind, Options};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

struct Watched;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

/// An object, an archive and a shared library that between them use most of the format.
fn samples(shop: &Shop) -> [File; 3] {
    if shop.target.os() != Os::Linux {
        return portable_samples(shop);
    }
    let main = r#"extern "C" { int member(), imported(); extern int data; }
        inline int &once() { static int it; return it; } thread_local int local = 1; int zero[9];
        struct Guard { ~Guard() { local++; } } global; int (*pointer)() = imported;
        __attribute__((section("own"))) int named = 1;
        int main() { Guard guard; return member() + pointer() + once() + data + zero[1] + named; }"#;
    let library = "int data = 1; int imported() { return 2; }
        void __gxx_personality_v0() {} void _Unwind_Resume() {} void __cxa_atexit() {}";
    shop.compile("library.c", "-fPIC", library);
    shop.cc("-shared -nostdlib -s -Wl,--default-symver,-z,max-page-size=16,-z,norelro library.o -o library.so");
    let member =
        shop.compile("member.c", "-fcommon", "int common; int member() { return common; }");
    let main = shop.compile("main.cc", "-g1 -fPIE", main);
    [main, shop.archive("lib.a", &[&member]), shop.load("library.so")]
}

/// The same for Windows and macOS. The archive for Windows also has both forms of import.
fn portable_samples(shop: &Shop) -> [File; 3] {
    let main = r#"extern "C" { int member(), imported(), first(), second(), puts(const char *); extern int data; }
        inline int &once() { static int it; return it; } int zero[9], (*pointer)() = imported;
        struct Guard { ~Guard() { puts("text"); } }; __attribute__((weak)) double half = pointer() * 0.5;
        int main() { Guard guard; __asm__(".cfi_escape 0"); return member() + first() + second() + once() + data + zero[1]; }"#;
    let library = "int data = 1; int imported() { return 2; } void _Unwind_Resume() {}
        void __gxx_personality_v0() {} void __gxx_personality_seh0() {} void __cxa_begin_catch() {}
        void _ZSt9terminatev() {}";
    shop.library("library", &[&shop.c(library)], &[]);
    let member = "int common; int member() { return common; }";
    if shop.target.os() == Os::MacOs {
        let member = shop.compile(
            "member.c",
            "-fcommon",
            &format!("{member} int first() {{}} int second() {{}}"),
        );
        return [
            shop.compile("main.cc", "-g1", main),
            shop.archive("lib.a", &[&member]),
            shop.load("library"),
        ];
    }
    shop.save("long.def", b"LIBRARY long.dll\nEXPORTS\nfirst\n");
    shop.save("short.def", b"LIBRARY short.dll\nEXPORTS\nsecond\n");
    shop.tool(&[&MINGW.replace("gcc", "dlltool"), "-d", "long.def", "-l", "long.a"]);
    shop.tool(&["llvm-dlltool-22", "-m", "i386:x86-64", "-d", "short.def", "-l", "short.a"]);
    shop.compile("member.c", "-fcommon", member);
    shop.tool(&["llvm-ar-22", "qcsL", "--format=gnu", "lib.a", "member.o", "long.a", "short.a"]);
    let main = shop.compile("main.cc", "-g1", &main.replace(".cfi_escape 0", ""));
    [main, shop.load("lib.a"), shop.load("library")]
}

#[test]
fn a_truncated_file_is_refused_by_name() {
    let shops = [Shop::host()].into_iter().chain(Shop::mingw()).chain(Shop::macos().take(1));
    for shop in shops.filter(Shop::has_cpp) {
        let files = samples(&shop);
        let whole = shop.link(&files.each_ref(), &[]).unwrap();
        let is_linux = shop.target.os() == Os::Linux;
        for victim in 0..files.len() {
            let mut files = files.clone();
            let lengths =
                (0..files[victim].bytes.len()).rev().step_by(if is_linux { 1 } else { 7 });
            // The 8 bytes of an archive's signature are a whole, empty archive.
            for length in lengths.filter(|&length| length != 8) {
                files[victim].bytes.truncate(length);
                match shop.link(&files.each_ref(), &[]) {
                    // These files may end with padding, or with symbols that nothing needs.
                    Ok(linked) if !is_linux => {
                        assert!(linked.bytes == whole.bytes)
                    }
                    result => assert_refused(result, Code::LinkBadInput, &[&files[victim].name]),
                }
            }
        }
    }
}

#[test]
fn a_mutated_file_links_or_is_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    for shop in Shop::targets().chain(Shop::mingw()).chain(Shop::macos()).filter(Shop::has_cpp) {
        let files = samples(&shop);
        let mut options = Options { why_live: vec!["member".to_owned()], ..shop.options(&[]) };
        let (rounds, mut refused) = (if shop.target.os() == Os::Linux { 10_000 } else { 2_500 }, 0);
        LARGEST.set(0);
        for _ in 0..rounds {
            let mut files = files.clone();
            let bytes = &mut files[random.usize(..5).saturating_sub(2)].bytes;
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len() - 8);
                match random.u8(..4) {
                    0 => bytes[at] ^= 1 << random.u8(..8),
                    1 => bytes[at & !3] = random.u8(..40),
                    2 => bytes[at & !7..][..8]
                        .copy_from_slice(&(1u64 << random.u8(..64)).to_le_bytes()),
                    _ => bytes[at & !3..][..random.usize(1..=8)].fill(0xff),
                }
            }
            options.kind = if random.u8(..4) == 0 { Kind::SharedLibrary } else { Kind::Executable };
            if let Err(errors) = shop.link_with(&files.each_ref(), &options) {
                assert!(errors.iter().all(|it| it.code.name().starts_with("link.")), "{errors}");
                refused += 1;
            }
        }
        assert!((rounds / 10..rounds * 9 / 10).contains(&refused), "{refused} were refused");
        assert!(LARGEST.get() < 16 << 20, "{} bytes were allocated at once", LARGEST.get());
    }
}

#[test]
fn a_foreign_file_is_refused_as_what_it_is() {
    let shop = Shop::host();
    let refused = |bytes: &[u8], code, what| {
        let file = File { name: "input".to_owned(), bytes: bytes.to_vec() };
        assert_refused(shop.link(&[&file], &[]), code, &["input: ", what]);
    };
    refused(b"int main() {}", Code::LinkBadInput, "no object");
    refused(b"\0asm\x01\0\0\0", Code::LinkWrongTarget, "WebAssembly");
    refused(b"\xcf\xfa\xed\xfe", Code::LinkWrongTarget, "Mach-O");
    refused(b"\x7fELF\x01\x01", Code::LinkWrongTarget, "32-bit");
    let main = shop.c("int getpid(void); int main() { return getpid(); }");
    refused(&shop.link(&[&main], &["c"]).unwrap().bytes, Code::LinkBadInput, "an executable");
    for (flags, what) in [("rcT", "thin archive"), ("rcS", "without an index")] {
        shop.tool(&["ar", flags, flags, &main.name]);
        refused(&shop.load(flags).bytes, Code::LinkUnsupported, what);
    }
    if let Some(other) = Shop::arm64() {
        let object = other.c("int unwanted;");
        refused(&object.bytes, Code::LinkWrongTarget, "arm64-linux");
        refused(&other.archive("lib.a", &[&object]).bytes, Code::LinkWrongTarget, "arm64-linux");
    }
    let result = link(&[], &Options::new(Target::Wasm32, Kind::Executable));
    assert_refused(result, Code::LinkUnsupported, &["wasm32"]);
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let shop = Shop::host();
    for (name, flags, source, what) in [
        ("a.S", "", ".section .smc, \"awx\"\nnop", "writable code"),
        ("a.S", "", ".section .note.GNU-stack, \"x\"", "executable stack"),
        ("a.S", "", ".section .ctors, \"aw\"\n.quad 0", ".ctors"),
        ("a.c", "-flto", "int main() {}", "-flto"),
    ] {
        let result = shop.link(&[&shop.compile(name, flags, source)], &[]);
        assert_refused(result, Code::LinkUnsupported, &["a.o", what]);
    }
}

#[test]
fn a_reference_that_cannot_reach_is_refused_by_name() {
    for shop in Shop::targets() {
        let far = shop.compile("far.S", "", ".globl far\n.set far, 0x7000000000");
        let result =
            shop.link(&[&shop.c("int far(void); int main() { return far(); }"), &far], &[]);
        assert_refused(result, Code::LinkOutOfRange, &["R_", "'far' from 'main' in 1.o"]);
    }
}
