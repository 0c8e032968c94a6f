//! What the system's linker makes of our objects.

use crate::machine::{Machine, TARGETS, compile, expect_output, succeed};
use esper_ir::{Code, CodegenOptions, Target, Unit};
use esper_native::{Stub, stub_object};
use object::{Object, ObjectSection, ObjectSymbol};

pub const GLOBALS: &str = "
    global $count: i32 = 1
    global weak $setting: i32 = 10
    global private $own: i32 = 100
    global $rel.ro: i32 = 1000
    global const $table: [2 x ptr] = [$own, $total]
    func weak $hook() -> i32 {
    entry:
      %r = ldi i32 0
      ret %r
    }
    func $total() -> i32 {
    entry:
      %count = addr $count
      %a = load i32 %count
      %setting = addr $setting
      %b = load i32 %setting
      %table = addr $table
      %own = load ptr %table
      %c = load i32 %own
      %writable = addr $rel.ro
      store i32 %writable, %c
      %d = call $hook
      %ab = add i32 %a, %b
      %cd = add i32 %c, %d
      %r = add i32 %ab, %cd
      ret %r
    }";

const OVERRIDES: &str = r#"extern int count;
    int setting = 20, own = 5, total(void);
    int hook(void) { return 4000; }
    extern void *const table[2];
    int main() { count++; printf("%d %d", total(), table[1] == total); }"#;

#[test]
fn weak_symbols_yield_and_private_ones_hide() {
    expect_output(GLOBALS, OVERRIDES, "4122 1");
}

#[test]
fn an_object_links_into_a_shared_library() {
    for machine in Machine::all() {
        machine.write("unit.o", compile(GLOBALS, &CodegenOptions::new(machine.target)));
        machine.write("main.c", format!("#include <stdio.h>\n{OVERRIDES}"));
        succeed(machine.cc(&["-shared", "-Wl,-z,text", "unit.o", "-o", "libunit.so"]));
        assert_eq!(machine.run(&["main.c", "./libunit.so"]), "4122 1");
    }
}

#[test]
fn the_marker_is_needed_exactly_while_code_that_uses_the_runtime_is_live() {
    let unit = "func $release(%p: ptr) {\nentry:\nfree %p\nret\n}\nfunc $idle() {\nentry:\nret\n}";
    for machine in Machine::all() {
        let options =
            CodegenOptions { runtime_prefix: "my_".into(), ..CodegenOptions::new(machine.target) };
        machine.write("unit.o", compile(unit, &options));
        let link = |callee: &str| {
            let c =
                format!("void my_free() {{}} void {callee}(long); int main() {{ {callee}(0); }}");
            machine.write("main.c", c);
            machine.cc(&["-Wl,--gc-sections", "main.c", "unit.o"])
        };
        succeed(link("idle"));
        let refusal = link("release");
        assert!(!refusal.status.success());
        assert!(String::from_utf8_lossy(&refusal.stderr).contains("my_rt_abi_v1"));
    }
}

#[test]
fn a_symbol_finds_its_section_past_the_sixteen_bit_limit() {
    let unit: String = (0..66_000).map(|n| format!("global $g{n}: i32 = {n}\n")).collect();
    let bytes = compile(&unit, &CodegenOptions::new(Target::X86_64Linux));
    let file = object::File::parse(&*bytes).unwrap();
    let section = file.symbol_by_name("g65999").unwrap().section_index().unwrap();
    let section = file.section_by_index(section).unwrap();
    assert_eq!(section.name(), Ok(".data.g65999"));
    assert_eq!(section.data().unwrap(), 65_999u32.to_le_bytes());
}

#[test]
fn debug_information_changes_no_code() {
    for target in TARGETS {
        let plain = CodegenOptions::new(target);
        let debug = CodegenOptions { debug_info: true, ..plain.clone() };
        let [plain, debug] = [plain, debug].map(|options| compile(GLOBALS, &options));
        let [plain, debug] = [&plain, &debug].map(|bytes| object::File::parse(&**bytes).unwrap());
        let code = |file: &object::File| {
            file.section_by_name(".text.total").unwrap().data().unwrap().to_vec()
        };
        assert_eq!(code(&plain), code(&debug));
        assert!(plain.section_by_name(".debug_line").is_none());
        assert!(debug.section_by_name(".debug_line").is_some());
    }
}

#[test]
fn what_a_target_lacks_is_refused() {
    let error = esper_native::compile(&Unit::new("empty"), &CodegenOptions::new(Target::Wasm32));
    assert_eq!(error.unwrap_err().code, Code::CodegenUnsupported);
    let lacking = [
        (Target::X86_64Windows, Stub::Syscall),
        (Target::Arm64MacOs, Stub::Entry { callee: "begin" }),
    ];
    for (target, stub) in lacking {
        let error = stub_object(target, &[("stub", stub)]);
        assert_eq!(error.unwrap_err().code, Code::CodegenUnsupported);
    }
}
