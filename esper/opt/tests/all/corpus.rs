//! What each pass makes of its files in `corpus/passes`. The harness checks their runs.

use esper_ir::{Unit, verify};
use esper_opt::{PASSES, Trace, find, optimize, run_passes};
use std::collections::BTreeSet;
use std::path::Path;

fn cases() -> impl Iterator<Item = (String, Unit)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../corpus/passes");
    folder.read_dir().unwrap().map(|entry| {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let unit = esper_ir::parse(&std::fs::read_to_string(&path).unwrap(), &name);
        (name, unit.unwrap_or_else(|errors| panic!("{path:?}: {errors}")))
    })
}

#[test]
fn each_pass_on_the_files_named_after_it() {
    for (name, mut unit) in cases() {
        if let Some(pass) = PASSES.iter().find(|pass| name.starts_with(pass.name)) {
            pass.run(&mut unit, &mut Trace::default());
            verify(&unit).unwrap();
            insta::assert_snapshot!(name, unit);
        }
    }
}

/// The tables of `peephole` and `strength` have tests of their own, but for the rules about memory.
#[test]
fn every_rule_fires() {
    let mut trace = Trace::default();
    for (_, unit) in cases() {
        for pass in PASSES {
            pass.run(&mut unit.clone(), &mut trace);
        }
    }
    let fired: BTreeSet<_> = trace.fired().map(|(_, rule, _)| rule).collect();
    let untabled = PASSES.iter().filter(|pass| !["peephole", "strength"].contains(&pass.name));
    let memory = ["index_zero", "first_field", "empty_range", "move_onto_itself", "free_null"];
    let expected =
        untabled.flat_map(|pass| pass.rules()).chain(memory).chain(["object_is_not_null"]);
    assert_eq!(expected.filter(|rule| !fired.contains(rule)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_amount_of_fuel_leaves_a_valid_unit() {
    for (name, unit) in cases() {
        for fuel in 0.. {
            let (mut unit, mut trace) = (unit.clone(), Trace::with_fuel(fuel));
            let changed = run_passes(PASSES, &mut unit, &mut trace);
            verify(&unit).unwrap_or_else(|errors| panic!("{name} with fuel {fuel}: {errors}"));
            assert_eq!(changed, trace.last_rule().is_some());
            if trace.rewrites() < fuel {
                break;
            }
        }
    }
}

#[test]
fn places_and_names_survive() {
    let text = "source 0 \"a.src\"\nfunc $f(%x: i32) -> i32 {\nstart:\n  %ten = ldi i32 10 !0:1:1\n  \
                %tenth = div.u i32 %x, %ten !0:2:5\n  jmp end\nend:\n  ret %tenth !0:3:1\n}";
    let mut unit = esper_ir::parse(text, "places.esp").unwrap();
    optimize(&mut unit);
    insta::assert_snapshot!(unit);
}

#[test]
fn an_unknown_pass_gets_a_suggestion() {
    assert_eq!(find("dce").unwrap().name, "dce");
    assert!(find("mem2rag").unwrap_err().contains("'mem2reg'"));
}
