//! What debuggers and other tools make of the output.

use crate::shop::Shop;
use esper_testing::has;

#[test]
fn gdb_finds_live_lines_and_no_dropped_ones() {
    let first = "int dead(int x) {\n  return x * 3;\n}\n__attribute__((weak)) int leaf(int x) {\n  return 0;\n}\n\
        int middle(int x) {\n  return leaf(x + 1) + 1;\n}\n";
    let second = "int middle(int), seen = 77;\nint leaf(int x) {\n  return x + seen;\n}\n\
        int main() {\n  return middle(4);\n}\n";
    if !has("gdb") {
        return;
    }
    let shop = Shop::host();
    for flags in ["-gdwarf-4", "-gdwarf-5"] {
        let objects =
            [&shop.compile("first.c", flags, first), &shop.compile("second.c", flags, second)];
        shop.save("program", &shop.link(&objects, &[]).unwrap().bytes);
        let script = [
            "break leaf",
            "run",
            "backtrace",
            "print seen",
            "info breakpoints",
            "info functions dead",
        ];
        let mut command = vec!["gdb", "-nx", "-batch", "program"];
        command.extend(script.into_iter().flat_map(|line| ["-ex", line]));
        let text = shop.tool(&command);
        for expected in
            ["leaf (x=5) at second.c:3", "middle (x=4) at first.c:8", "second.c:6", "$1 = 77"]
        {
            assert!(text.contains(expected), "'{expected}' is not in: {text}");
        }
        assert!(!text.contains("<MULTIPLE>") && !text.contains("int dead(int)"), "{text}");
    }
}

#[test]
fn a_stripped_program_still_runs() {
    let shop = Shop::host();
    for call in ["0", "getpid()"] {
        let source = format!(
            "int x = 4, y, *const p = &x, getpid(void); int main() {{ {call}; return *p + y; }}"
        );
        let main = shop.compile("main.c", "-g -fPIC", &source);
        shop.save("program", &shop.link(&[&main], &["c"]).unwrap().bytes);
        shop.tool(&["strip", "program", "-o", "stripped"]);
        assert_eq!(shop.run_saved("stripped").0, 4);
    }
}
