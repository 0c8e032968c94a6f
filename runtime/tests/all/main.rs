//! The runtime's IR, run in the checked VM. The facade's tests run it as machine code.

use esper_ir::{Target, Unit};
use esper_runtime::{Flavor, merge_wasm_flavor};
use esper_vm::{Ending, Limits, Observed, Vm};

const AREA: usize = 160;

/// Calls a function of memory.esp on offsets into a patterned area, which it returns.
fn call_on_area(unit: &Unit, name: &str, args: impl Fn(u64) -> [u64; 3]) -> (u64, Vec<u8>) {
    let mut vm = Vm::new(unit, Limits::default());
    let area = vm.host().allocate(AREA as u64).unwrap();
    vm.host().write(area, &pattern()).unwrap();
    let outcome = vm.run(unit.decls.find(name).unwrap(), &args(area));
    let Ending::Returned(results) = outcome.ending else { panic!("{name}: {:?}", outcome.ending) };
    let Observed::Bits(result) = results[0] else { panic!("{name} returned a NaN") };
    (result, vm.host().read(area, AREA as u64).unwrap().to_vec())
}

/// Repeats after 41 bytes, with one exception, so that comparisons find long equal runs.
fn pattern() -> Vec<u8> {
    (0..AREA).map(|index| if index == 70 { 255 } else { (index % 41 * 5) as u8 }).collect()
}

#[test]
fn memory_functions_agree_with_rust_at_every_length_and_overlap() {
    let unit = esper_ir::parse(include_str!("../../ir/memory.esp"), "memory.esp").unwrap();
    for length in 0..80 {
        for to in [0, 9, 33, 39, 40, 41, 47, 48, 73, 80] {
            let mut expected = pattern();
            expected.copy_within(40..40 + length, to);
            let args = |area| [area + to as u64, area + 40, length as u64];
            assert_eq!(call_on_area(&unit, "memmove", args).1, expected, "{length} to {to}");
        }
        let mut expected = pattern();
        expected[3..3 + length].fill(0xab);
        let args = |area| [area + 3, 0x1ab, length as u64];
        assert_eq!(call_on_area(&unit, "memset", args).1, expected, "{length}");

        for (left, right) in [(0, 41), (41, 0)] {
            let args = |area| [area + left as u64, area + right as u64, length as u64];
            let order = (call_on_area(&unit, "memcmp", args).0 as i32).cmp(&0);
            assert_eq!(order, pattern()[left..][..length].cmp(&pattern()[right..][..length]));
        }
    }
}

/// The lines after the first two are the examples in Microsoft's documentation.
#[test]
fn a_windows_command_line_is_split_as_c_would() {
    let unit = esper_ir::parse(include_str!("../../ir/command_line.esp"), "split.esp").unwrap();
    for (line, expected) in [
        (r#""C:\a b\"p  "" x	y "#, &[r"C:\a b\p", "", "x", "y"][..]),
        ("", &[""]),
        (r#"p "a b c" d e"#, &["p", "a b c", "d", "e"]),
        (r#"p "ab\"c" "\\" d"#, &["p", r#"ab"c"#, r"\", "d"]),
        (r#"p a\\\b d"e f"g h"#, &["p", r"a\\\b", "de fg", "h"]),
        (r#"p a\\\"b c d"#, &["p", r#"a\"b"#, "c", "d"]),
        (r#"p a\\\\"b c" d e"#, &["p", r"a\\b c", "d", "e"]),
        (r#"p a"b"" c d"#, &["p", r#"ab" c d"#]),
    ] {
        let mut vm = Vm::new(&unit, Limits::default());
        let size = line.len() as u64 + 1;
        let [text, argv] = [size, 8 * (size + 1)].map(|size| vm.host().allocate(size).unwrap());
        vm.host().write(text, format!("{line}\0").as_bytes()).unwrap();
        let outcome = vm.run(unit.decls.find("esp_rt_split_command").unwrap(), &[text, argv]);
        let argc = expected.len() as u64;
        assert!(
            matches!(&outcome.ending, Ending::Returned(it) if it[..] == [Observed::Bits(argc)])
        );
        for (index, word) in (0..).zip(expected) {
            let start = vm.host().read(argv + 8 * index, 8).unwrap().try_into().unwrap();
            let found =
                vm.host().read(u64::from_le_bytes(start), word.len() as u64 + 1).unwrap().to_vec();
            assert_eq!(found, format!("{word}\0").as_bytes(), "{line}");
        }
    }
}

#[test]
fn every_flavour_merges_into_a_unit_under_any_prefix() {
    for &flavor in Flavor::ALL {
        for prefix in ["esp_", "game_", "esp_game_"] {
            let text = include_str!("../../../corpus/examples/list.esp");
            let mut unit = esper_ir::parse(text, "list.esp").unwrap();
            unit.layout_for(Target::Wasm32);
            merge_wasm_flavor(&mut unit, flavor, prefix).unwrap();
            esper_ir::verify(&unit).unwrap();
            for name in [format!("{prefix}halloc"), format!("{prefix}write"), "_start".into()] {
                assert!(unit.body(unit.decls.find(&name).unwrap()).is_some(), "{flavor}: {name}");
            }
        }
    }
}
