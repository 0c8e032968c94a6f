//! What LLVM's and MinGW's tools make of our COFF and Mach-O objects.

use crate::foreign::ld64;
use crate::generated::program_of;
use crate::machine::{Machine, compile, settings};
use esper_gen::Config;
use esper_ir::{CodegenOptions, Format, OptLevel, Target};
use esper_native::{Stub, stub_object};
use esper_testing::has;
use object::{Object, ObjectSection, ObjectSymbol};
use std::collections::BTreeSet;

const TARGETS: [Target; 3] = [Target::X86_64Windows, Target::Arm64MacOs, Target::X86_64MacOs];
const MINGW_LD: &str = "x86_64-w64-mingw32-ld";

fn machines() -> impl Iterator<Item = Machine> {
    let tools = ["llvm-readobj-22", "lld-link-22", "ld64.lld-22", MINGW_LD];
    TARGETS.into_iter().filter(move |_| tools.into_iter().all(has)).map(Machine::new)
}

/// The command that links a library with LLVM's linker, and keeps only what `root` needs.
fn link(target: Target, root: &str) -> String {
    match target.format() {
        Format::Coff => format!("lld-link-22 /dll /noentry /opt:ref /export:{root} /out:linked"),
        _ => format!("{} -dylib -exported_symbol _{root} -o linked", ld64(target)),
    }
}

/// An object that defines all that the others lack.
fn stand_ins(target: Target, objects: &[Vec<u8>]) -> Vec<u8> {
    let files = objects.iter().map(|bytes| object::File::parse(&**bytes).unwrap());
    let missing: BTreeSet<&str> = files
        .flat_map(|file| {
            let symbols = file.symbols().filter(ObjectSymbol::is_undefined);
            symbols.map(|symbol| symbol.name().unwrap().trim_start_matches('_')).collect::<Vec<_>>()
        })
        .collect();
    let stubs: Vec<_> = missing.into_iter().map(|name| (name, Stub::AtomicStore)).collect();
    stub_object(target, &stubs).unwrap()
}

#[test]
fn generated_units_are_allocated_read_and_linked_without_complaint() {
    let units: Vec<_> = (0..24).map(|index| program_of(index, &Config::default()).unit).collect();
    for machine in machines() {
        let (target, settings) = (machine.target, settings(machine.target));
        let mut objects = Vec::new();
        for (unit, options) in units.iter().zip(settings.iter().cycle()) {
            let mut unit = unit.clone();
            if options.opt == OptLevel::O2 {
                esper_opt::optimize(&mut unit);
            }
            let options = CodegenOptions { debug_info: true, ..options.clone() };
            objects.push(esper_native::compile(&unit, &options).unwrap());
        }
        objects.push(stand_ins(target, &objects));
        let mut files = String::new();
        for (index, bytes) in objects.iter().enumerate() {
            machine.write(&format!("{index}.o"), bytes);
            files += &format!(" {index}.o");
        }
        machine.quietly(&format!("llvm-readobj-22 --file-headers -S -r -s {files}"));
        machine.quietly(&format!("llvm-objdump-22 -d -r {files}"));
        if target.format() == Format::Coff {
            let tables = machine.quietly(&format!("llvm-readobj-22 --unwind {files}"));
            assert!(tables.contains("Handler: esp_personality") && tables.contains("SAVE_XMM128"));
            machine.quietly(&format!("{MINGW_LD} --shared -e 0 --gc-sections {files} -o gnu"));
            machine.quietly(&format!("lld-link-22 /dll /noentry /debug:dwarf {files} /out:linked"));
            machine.quietly("llvm-dwarfdump-22 --verify linked");
        } else {
            machine.quietly(&format!("llvm-dwarfdump-22 --verify {files}"));
            machine.quietly(&format!("{} -dylib {files} -o linked", ld64(target)));
            let tables = machine.quietly("llvm-objdump-22 --unwind-info --dwarf=frames linked");
            assert!(tables.contains("LSDA Address") && tables.contains("Personality Address"));
        }
    }
}

const RUNTIME_USERS: &str = "func extern $esp_print_i64(i64)
    global const $printer: ptr = $esp_print_i64
    func $release(%p: ptr) {
    entry:
      free %p
      ret
    }
    func $guarded() {
    entry:
      invoke $idle to returned unwind pad
    returned:
      ret
    pad(%e: ptr, %code: i32, %data: i64):
      trap
    }
    func $idle() {
    entry:
      ret
    }";

#[test]
fn the_marker_lives_exactly_as_long_as_what_uses_the_runtime() {
    let runtime = "global const $esp_rt_abi_v1: [6 x i8] = x\"4d41524b4552\"
        global $esp_free: i64 = 0\nglobal $esp_print_i64: i64 = 0\nglobal $esp_personality: i64 = 0";
    for machine in machines() {
        let options = CodegenOptions::new(machine.target);
        machine.write("unit.o", compile(RUNTIME_USERS, &options));
        machine.write("runtime.o", compile(runtime, &options));
        for root in ["idle", "release", "guarded", "printer"] {
            machine.quietly(&(link(machine.target, root) + " unit.o runtime.o"));
            let linked = std::fs::read(machine.path("linked")).unwrap();
            let has_marker = linked.windows(6).any(|bytes| bytes == b"MARKER");
            assert_eq!(has_marker, root != "idle", "{root} on {}", machine.target);
        }
    }
}

#[test]
fn each_function_is_found_at_its_line() {
    for machine in machines() {
        let options = CodegenOptions { debug_info: true, ..CodegenOptions::new(machine.target) };
        let object = compile(RUNTIME_USERS, &options);
        machine.write("unit.o", &object);
        let (mut name, mut tool) = ("unit.o", "llvm-addr2line-22");
        if machine.target.format() == Format::Coff {
            machine.write("runtime.o", stand_ins(machine.target, &[object]));
            machine.quietly(&format!("{MINGW_LD} -e idle unit.o runtime.o -o linked.exe"));
            (name, tool) = ("linked.exe", "x86_64-w64-mingw32-addr2line");
        }
        let bytes = std::fs::read(machine.path(name)).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        for (function, line) in [("release", 3), ("guarded", 8)] {
            let mut symbols = file.symbols();
            let symbol = symbols.find(|symbol| symbol.name().unwrap().ends_with(function)).unwrap();
            let place = machine.quietly(&format!("{tool} -e {name} {:#x}", symbol.address()));
            assert!(place.trim().ends_with(&format!("test.esp:{line}")), "{function}: {place}");
        }
    }
}

#[test]
fn sections_and_relocations_may_outnumber_sixteen_bits() {
    const COUNT: usize = 66_000;
    let mut unit: String = (0..COUNT).map(|n| format!("global $g{n}: i32 = {n}\n")).collect();
    let pointers: Vec<_> = (0..COUNT).map(|n| format!("$g{n}")).collect();
    unit += &format!("global const $table: [{COUNT} x ptr] = [{}]", pointers.join(", "));
    for machine in machines().take(1) {
        machine.write("unit.o", compile(&unit, &CodegenOptions::new(machine.target)));
        machine.quietly(&(link(machine.target, "table") + " unit.o"));
        let bytes = std::fs::read(machine.path("linked")).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let read = |address: u64, size| {
            let mut found = file.sections().filter_map(|it| it.data_range(address, size).unwrap());
            found.next().unwrap().iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
        };
        let table = file.section_by_name(".rdata").unwrap().address();
        assert!((0..COUNT as u64).all(|n| read(read(table + 8 * n, 8), 4) == n));
    }
}
