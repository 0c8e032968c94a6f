//! Objects of esper's own back end, linked with its runtime as a user would.

use crate::shop::{File, Shop, assert_refused, defines, parse};
use esper::{Backend, Flavor, Linker};
use esper_ir::{Code, Diagnostics, abi};
use esper_link::{Input, Kind, Linked, Options};
use object::{Object, ObjectSection};
use std::fmt::Write;

fn compile(shop: &Shop, name: &str, text: &str) -> File {
    let unit = esper::parse(text, name).unwrap();
    let bytes = esper::compile(&unit, Backend::Obj, &esper::Options::new(shop.target)).unwrap();
    File { name: name.to_owned(), bytes }
}

fn link_with(files: &[&File], options: &Options) -> Result<Linked, Diagnostics> {
    let inputs: Vec<Input> = files.iter().map(|file| file.input()).collect();
    Linker::new(options.target, Flavor::Traced, abi::PREFIX).link(&inputs, options)
}

fn link(shop: &Shop, files: &[&File]) -> Linked {
    link_with(files, &Options::new(shop.target, Kind::Executable)).unwrap()
}

fn section_size(linked: &Linked, name: &str) -> u64 {
    parse(linked).section_by_name(name).map_or(0, |section| section.size())
}

/// A `$main` that returns what `callee` does.
fn main_calling(callee: &str) -> String {
    format!("func $main() -> i32 {{\nentry:\n%status = call ${callee}\nret %status\n}}\n")
}

fn returning(name: &str, number: u32) -> String {
    format!("func {name}() -> i32 {{\nentry:\n%number = ldi i32 {number}\nret %number\n}}\n")
}

#[test]
fn a_program_that_only_returns_is_under_2_kib_and_has_no_heap() {
    for shop in Shop::targets() {
        let linked = link(&shop, &[&compile(&shop, "main.o", &returning("$main", 0))]);
        assert!(linked.bytes.len() < 2048, "{} bytes", linked.bytes.len());
        assert!(!linked.is_dynamic && !defines(&linked, abi::HALLOC));
        assert_eq!(shop.run(&linked), (0, String::new()));
    }
}

#[test]
fn a_table_is_linked_exactly_when_its_reader_is() {
    let runtime = "global weak const $views: ptr = null
        func $reader() -> i32 {
        entry:
          %views = addr $views
          %table = load ptr %views
          %null = ldi ptr null
          %is_null = eq ptr %table, %null
          jmp.if %is_null none some
        none:
          %one = ldi i32 1
          ret %one
        some:
          %view = load ptr %table
          %result = call.ind () -> i32 %view
          ret %result
        }\n"
    .to_owned()
        + &returning("$bystander", 2);
    let table =
        "global const $views: ptr = $rows\nglobal private const $rows: [1 x ptr] = [$view]\n"
            .to_owned()
            + &returning("private $view", 3);
    for shop in Shop::targets() {
        let (runtime, table) =
            (compile(&shop, "rt.o", &runtime), compile(&shop, "table.o", &table));
        let calling = |callee| {
            let text = format!("func extern ${callee}() -> i32\n{}", main_calling(callee));
            compile(&shop, "main.o", &text)
        };
        assert_eq!(shop.run(&link(&shop, &[&calling("reader"), &runtime])).0, 1);

        let unread = link(&shop, &[&calling("bystander"), &runtime, &table]);
        assert_eq!(shop.run(&unread).0, 2);
        assert_eq!(unread.bytes, link(&shop, &[&calling("bystander"), &runtime]).bytes);

        let why_live = vec!["view".to_owned()];
        let options = Options { why_live, ..Options::new(shop.target, Kind::Executable) };
        let read = link_with(&[&calling("reader"), &runtime, &table], &options).unwrap();
        assert_eq!(shop.run(&read).0, 3);
        let chain = "'view' in table.o is live\n  kept by 'rows' in table.o\n  \
            kept by 'views' in table.o\n  kept by 'reader' in rt.o\n  kept by 'main' in main.o";
        assert!(read.why_live[0].starts_with(chain), "{}", read.why_live[0]);
    }
}

#[test]
fn unwind_tables_and_the_unwinder_are_linked_exactly_with_their_functions() {
    let catching = |name: &str| {
        format!(
            "func ${name}() -> i32 {{
            entry:
              invoke $raise to done unwind pad
            done:
              trap
            pad(%exception: ptr, %code: i32, %data: i64):
              catch %exception
              ret %code
            }}\n"
        )
    };
    let raise =
        "func $raise() {\nentry:\n%code = ldi i32 7\n%data = ldi i64 0\nthrow %code, %data\n}\n";
    let (calm, used, unused) = (returning("$calm", 1), catching("used"), catching("unused"));
    for shop in Shop::targets() {
        let program = |parts: &[&str]| link(&shop, &[&compile(&shop, "main.o", &parts.concat())]);
        let tables = |linked: &Linked| {
            [".eh_frame", ".eh_frame_hdr", ".gcc_except_table"].map(|it| section_size(linked, it))
        };

        let dropped = program(&[raise, &unused, &calm, &main_calling("calm")]);
        assert!(!dropped.is_dynamic && !defines(&dropped, abi::PERSONALITY));
        assert_eq!(tables(&dropped), tables(&program(&[&calm, &main_calling("calm")])));
        assert_eq!(shop.run(&dropped).0, 1);

        let kept = program(&[raise, &unused, &used, &main_calling("used")]);
        assert!(kept.is_dynamic && defines(&kept, abi::PERSONALITY) && tables(&kept)[2] > 0);
        assert_eq!(tables(&kept), tables(&program(&[raise, &used, &main_calling("used")])));
        assert_eq!(shop.run(&kept).0, 7);
    }
}

/// The unwinder reads up to an empty record, so one must be there however few records survive.
#[test]
fn the_unwind_table_always_has_its_terminator() {
    let shop = Shop::host();
    let source = "__asm__(\".section .eh_frame, \\\"a\\\"\\n.globl frames\\nframes:\\n.text\");
        extern int frames[]; int main() { return frames[0] == 0 ? 5 : 6; }";
    let main = shop.compile("main.c", "-fno-asynchronous-unwind-tables -fno-unwind-tables", source);
    let linked = shop.link(&[&main], &[]).unwrap();
    assert_eq!((section_size(&linked, ".eh_frame"), shop.run(&linked).0), (4, 5));
}

#[test]
fn a_unit_uses_the_c_library_and_serves_a_c_program() {
    let library = r#"global extern $stdout: ptr
        global $counter: i32 = 1
        global private const $format: [4 x i8] = x"25640a00"
        func extern $fprintf(ptr, ptr, ...) -> i32
        func $report() -> i32 {
        entry:
          %stdout = addr $stdout
          %stream = load ptr %stdout
          %format = addr $format
          %counter = addr $counter
          %count = load i32 %counter
          %length = call $fprintf, %stream, %format, %count
          %size = ldi i64 8
          %memory = halloc %size
          free %memory
          ret %length
        }
        "#;
    let host =
        "extern int counter; int report(void); int main() { counter = 345; return report(); }";
    for shop in Shop::targets() {
        let main = compile(&shop, "main.o", &(library.to_owned() + &main_calling("report")));
        assert_eq!(shop.run(&link(&shop, &[&main])), (2, "1\n".to_owned()));

        let options = Options::new(shop.target, Kind::SharedLibrary);
        let library = link_with(&[&compile(&shop, "library.o", library)], &options).unwrap();
        assert!(defines(&library, abi::HALLOC) && !defines(&library, abi::PRINT_I64));
        shop.save("libunit.so", &library.bytes);
        shop.compile("host.c", "-fno-pic", host);
        shop.cc("-no-pie host.o -L. -lunit -Wl,-rpath,$ORIGIN -o host");
        assert_eq!(shop.run_saved("host"), (4, "345\n".to_owned()));
    }
}

#[test]
fn an_object_for_another_version_of_the_runtime_is_refused() {
    let text = "func $main() -> i32 {\nentry:\n%null = ldi ptr null\nfree %null\ntrap\n}";
    for shop in Shop::targets() {
        let mut old = compile(&shop, "old.o", text);
        let marker = abi::MARKER.as_bytes();
        while let Some(at) = old.bytes.windows(marker.len()).position(|window| window == marker) {
            old.bytes[at + marker.len() - 1] = b'0';
        }
        let result = link_with(&[&old], &Options::new(shop.target, Kind::Executable));
        assert_refused(result, Code::LinkAbiMismatch, &["old.o", abi::MARKER]);
    }
}

/// ELF numbers sections in 16 bits, and has an escape for more.
#[test]
fn an_object_may_have_more_than_65536_sections() {
    let mut text = String::new();
    for index in 0..35_000 {
        writeln!(text, "global $g{index}: ptr = $g{}", index + 1).unwrap();
        writeln!(text, "global $dead{index}: i8 = 1").unwrap();
    }
    text += "global $g35000: i64 = 42
        func $main() -> i32 {
        entry:
          %first = addr $g0
          %answer = ldi i64 42
          jmp next(%first)
        next(%link: ptr):
          %held = load i64 %link
          %following = load ptr %link
          %is_last = eq i64 %held, %answer
          jmp.if %is_last done next(%following)
        done:
          %status = trunc i32 %held
          ret %status
        }";
    let shop = Shop::host();
    let linked = link(&shop, &[&compile(&shop, "many.o", &text)]);
    assert_eq!((section_size(&linked, ".data"), shop.run(&linked).0), (35_001 * 8, 42));
}

#[test]
fn lines_survive_dead_stripping_on_windows_and_macos() {
    for shop in Shop::mingw().into_iter().chain(Shop::macos()) {
        let text = returning("$dead", 1) + &returning("$leaf", 7) + &main_calling("leaf");
        let mut options = esper::Options::new(shop.target);
        options.debug_info = true;
        let bytes = esper::compile(&esper::parse(&text, "a.esp").unwrap(), Backend::Obj, &options);
        let linked = link(&shop, &[&File { name: "a.esp".to_owned(), bytes: bytes.unwrap() }]);
        assert_eq!(shop.run(&linked), (7, String::new()));
        assert!(!defines(&linked, "dead") && !defines(&linked, "_dead"));

        let file = object::File::parse(&*linked.bytes).unwrap();
        let leaf = file.symbol_by_name("leaf").or(file.symbol_by_name("_leaf")).unwrap();
        let command = format!("llvm-symbolizer {:#x} --obj", object::ObjectSymbol::address(&leaf));
        let line = shop.inspect(&command, &linked.bytes);
        assert!(line.contains("a.esp:9"), "{line}");
        shop.inspect("llvm-objdump -d -p -t --dwarf=frames", &linked.bytes);
    }
}
