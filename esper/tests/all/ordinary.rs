//! Files as editors save them, names as people type them, and paths with anything in them.

use crate::shop::{LIST, Shop};
use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

#[test]
fn how_a_file_was_saved_changes_nothing() {
    let shop = Shop::new();
    let plain = std::fs::read_to_string(shop.path("list.esp")).unwrap();
    let printed = shop.run("esper opt list.esp");
    for ending in ["\r\n", "\r", " \t\n", " ; caf\u{e9} \u{2028}\u{65e5}\r"] {
        let text = plain.replace("  ", "\t").replace('\n', ending);
        shop.write("d\u{e9}j\u{e0} vu.esp", format!("\u{feff}{}", text.trim_end()));
        shop.expect("esper opt d*\\ vu.esp", &printed);
        shop.expect("esper run d*\\ vu.esp", LIST);
    }
}

#[test]
fn a_diagnostic_shows_its_line_whatever_the_lines_end_in() {
    let shop = Shop::new();
    let shown = ["\n", "\r\n", "\r"].map(|ending| {
        shop.write("a.esp", ["\u{feff}; one", "", "global $g: i8 = 300", "; four"].join(ending));
        shop.run("esper check a.esp")
    });
    assert!(shown[0].contains("3 | global $g: i8 = 300\n"), "{}", shown[0]);
    assert_eq!([&shown[1], &shown[2]], [&shown[0]; 2]);
}

#[test]
fn a_misspelt_option_comes_with_the_nearest_valid_one() {
    let shop = Shop::new();
    for (command, advice) in [
        ("opt --passes dce,mem2rge", "exists: 'mem2reg'"),
        ("compile -o x --target arm64-linx", "exists: 'arm64-linux'"),
        ("compile -o x --emit=lvm", "exists: 'llvm'"),
        ("compile -o x --runtime=freestandng", "exists: 'freestanding'"),
        ("compile -o x --features bmi2,popcount", "mean 'popcnt'"),
        ("run --entry sqaures", "mean '$squares'"),
    ] {
        shop.expect_parts(&format!("esper {command} list.esp"), &[advice]);
    }
}

#[test]
fn a_file_name_stays_text_in_c_llvm_and_dwarf() {
    let shop = Shop::new();
    let folder = OsStr::from_bytes(b"odd \"a\\b\n#error */ ??= %s%n \\u0041 \xc3\xa9 \xff ??/*");
    let folder = shop.path("").join(folder);
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::copy(shop.path("list.esp"), folder.join("list\r\\.esp")).unwrap();
    let shown = "a\\b\n#error */ ??= %s%n \\u0041 \u{e9} \u{fffd} ??/*";
    let mut builds = vec![
        "esper compile -g \"$1\" -o x",
        "esper compile -g --emit=c \"$1\" -o x.c; $CC -std=c99 -g -Werror=trigraphs x.c rt.a -o x",
    ];
    if shop.has("$LLC") {
        builds.push(
            "esper compile -g --emit=llvm \"$1\" | $LLC -filetype=obj -relocation-model=pic -o x.o
             $CC x.o rt.a -o x",
        );
    }
    shop.make("esper runtime -o rt.a");
    for build in builds {
        shop.expect(&format!("set -e; set -- odd*/*/*/list*; {build}; ./x"), LIST);
        let program = std::fs::read(shop.path("x")).unwrap();
        assert!(String::from_utf8_lossy(&program).contains(shown), "{build}");
    }
}
