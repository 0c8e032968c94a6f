//! Past each limit there is a diagnostic, even under a cap on memory, and no input needs much stack.

use crate::import::assemble;
use crate::shop::Shop;
use esper::ir::{Type, TypeDef, limits};
use esper::{Code, Unit};
use esper_gen::shapes;

const CAPPED: &str = "ulimit -v 1048576;";

fn main_of(body: &str) -> String {
    format!("func $main() -> i32 {{\nentry:\n{body}\n%status = ldi i32 0\nret %status\n}}\n")
}

#[track_caller]
fn expect_capped(command: &str, file: impl AsRef<[u8]>, parts: &[&str]) {
    let shop = Shop::new();
    shop.write("input", file);
    shop.expect_parts(&format!("{CAPPED} esper {command} input"), parts);
}

#[test]
fn a_huge_or_endless_file_is_refused_by_name() {
    let shop = Shop::new();
    for (script, name) in [
        ("truncate -s 100G huge.esp; esper check huge.esp", "'huge.esp'"),
        ("esper import /dev/zero", "'/dev/zero'"),
        ("yes | esper run -", "'<stdin>'"),
    ] {
        shop.expect_parts(&format!("{CAPPED} {script}"), &["parse.limit", name, "256 MiB", "[1]"]);
    }
}

#[test]
fn the_library_has_the_same_limit_on_each_kind_of_file() {
    for start in [b"    ", b"\x89esp", b"\0asm"] {
        let mut bytes = vec![0; limits::FILE_SIZE + 1];
        bytes[..4].copy_from_slice(start);
        assert_eq!(esper::from_bytes(&bytes, "huge").unwrap_err().codes(), [Code::ParseLimit]);
    }
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let errors = esper::parse(&"func $f(\n".repeat(5000), "flood.esp").unwrap_err();
    assert_eq!((errors.len(), errors[limits::ERRORS].code), (limits::ERRORS + 1, Code::ParseLimit));
    let shop = Shop::new();
    shop.write("a.esp", (0..500).map(|n| format!("global $g{n}: i8 = 0\n")).collect::<String>());
    shop.expect_parts("esper run a.esp a.esp", &["there are 399 more errors", "[1]"]);
    shop.expect_parts(
        &format!("{CAPPED} head -c 20000000 /dev/zero > line.esp; esper check line.esp"),
        &["parse.syntax", "line.esp:1:1", "[1]"],
    );
}

#[test]
fn types_frames_and_data_have_limits() {
    let aliases = (0..5000).map(|n| format!("type T{n} = T{}\n", n + 1));
    for (text, cause) in [
        (format!("type T = {}i8", "[1 x ".repeat(100_000)), "nest more than 256"),
        (aliases.collect(), "nest more than 256"),
        ("type T = [4294967296 x [4294967296 x i8]]".to_owned(), "larger than 1073741824"),
        (main_of("%a = slot [1073741824 x i8]\n%b = slot i8"), "slots take more"),
        ("global $g: { [300000000 x i8], i8 } = { zero, 1 }".to_owned(), "more than 256 MiB"),
    ] {
        expect_capped("check", text, &["build.limit", cause, "[1]"]);
    }
}

#[test]
fn a_type_cannot_double_until_it_is_too_long_to_print() {
    let mut types = Unit::new("doubling").decls.types;
    let double = |half, _| types.intern(TypeDef::Struct(vec![half; 2]));
    let refusal = (0..29).try_fold(Type::I8.into(), double).unwrap_err();
    assert!(refusal.code == Code::BuildLimit && refusal.message.contains("parts"), "{refusal}");
}

#[test]
fn a_small_file_cannot_stand_for_a_huge_unit() {
    let many = format!("func extern $many() -> ({})\n", ["i8"; 20_000].join(", "));
    let text = many + &main_of(&"call $many\n".repeat(20_000));
    expect_capped("check", text, &["parse.limit", "the limit for its size", "[1]"]);

    let wide = format!("(type $wide (func (result {})))", "i32 ".repeat(1000));
    let table = format!("call 0 i32.const 0 br_table {} 1", "0 ".repeat(60_000));
    for module in [
        format!("{wide} (func (type $wide) block (type $wide) {table} end)"),
        "(table 2000000 funcref)".to_owned(),
        "(table 1048576 funcref) (func) (elem func 0)".to_owned(),
        "(memory 20000)".to_owned(),
    ] {
        expect_capped("import", assemble(&module), &["import.limit", "[1]"]);
    }
}

#[test]
fn a_run_that_needs_more_memory_than_there_is_says_so() {
    let endless =
        |size| main_of(&format!("%n = ldi i64 {size}\nmore:\n%p = halloc %n\njmp more\nend:"));
    let globals = "global $g: [1073741824 x i8] = zero\n".to_owned() + &main_of("");
    let frame =
        main_of("%frame = slot [1073741824 x i8]\n%byte = ldi i8 0\nstore i8 %frame, %byte");
    for run in ["run", "run --unchecked"] {
        expect_capped(run, &globals, &["exec.memory_limit", "[1]"]);
        expect_capped(run, &frame, &["exec.memory_limit", "[1]"]);
        expect_capped(run, endless(1 << 30), &["rt.out_of_memory", "1073741824", "[132]"]);
        expect_capped(run, main_of("call $main"), &["exec.depth_limit", "100000", "[1]"]);
        let small = format!("{run} --memory-limit 1");
        expect_capped(&small, endless(0), &["rt.out_of_memory", "[132]"]);
    }
}

/// A lower cap is reached sooner.
#[test]
fn small_allocations_and_frames_that_fill_the_process_end_the_run() {
    let shop = Shop::new();
    shop.write(
        "heap.esp",
        main_of("%n = ldi i64 8\nmore:\n%p = halloc %n\nstore ptr %p, %p\njmp more\nend:"),
    );
    shop.write("calls.esp", main_of(&format!("call $main\n{}", "nop\n".repeat(1000))));
    for (run, code) in [
        ("heap.esp", "memory"),
        ("--unchecked heap.esp", "rt.out_of_memory"),
        ("calls.esp", "exec.memory_limit"),
        ("--unchecked --depth-limit 4000000000 calls.esp", "exec.memory_limit"),
    ] {
        let shown = shop.run(&format!("ulimit -v 150000; esper run {run}"));
        let has_ended = shown.ends_with("[1]") || shown.ends_with("[132]");
        assert!(has_ended && shown.contains(code), "{run}: {shown}");
    }
}

/// With this little stack, a recursion over 1,500 blocks or values would overflow it.
#[test]
fn no_command_recurses_over_its_input() {
    let shop = Shop::new();
    let mut units: Vec<Unit> =
        shapes::SHAPES.iter().map(|(_, body)| shapes::unit(&body(1500))).collect();
    for (number, unit) in units.iter_mut().enumerate() {
        unit.decls.rename(unit.decls.find("f").unwrap(), &format!("f{number}")).unwrap();
    }
    let calls: String = (0..units.len()).map(|number| format!("call $f{number}, %x\n")).collect();
    let text =
        esper::merge(units).unwrap().to_string() + &main_of(&format!("%x = ldi i64 0\n{calls}"));
    shop.write("large.esp", text);
    shop.make(
        "ulimit -s 256
         esper compile --emit=ir large.esp -o large.ir
         esper run large.ir; esper run --unchecked large.ir
         for kind in c llvm wasm exe; do esper compile --emit=$kind large.ir -o large.$kind; done
         esper compile -O2 -g --target arm64-linux large.ir -o large
         esper import large.wasm -o imported.esp",
    );
}

#[test]
fn the_deepest_type_needs_little_stack() {
    let shop = Shop::new();
    let nest = |core| format!("{}{core}{}", "{ ".repeat(256), " }".repeat(256));
    shop.write("deep.esp", format!("global $g: {} = {}\n{}", nest("ptr"), nest("$g"), main_of("")));
    shop.make(
        "ulimit -s 1024
         esper opt -O2 deep.esp | esper compile --emit=ir - -o deep.ir; esper run deep.ir
         for kind in c llvm wasm exe; do esper compile --emit=$kind deep.ir -o out; done",
    );
}
