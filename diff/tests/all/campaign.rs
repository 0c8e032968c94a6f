use crate::{Folder, finish, gists};

#[test]
fn a_campaign_is_clean_and_the_same_for_any_number_of_jobs() {
    let folder = Folder::new();
    let counts = |jobs: u32| {
        folder.run(&format!("fuzz --seed 7 --units 600 --lanes vm-opt,x64,x64-opt,text --jobs {jobs} --out {jobs}"), 0);
        let mut summary = folder.json(&format!("{jobs}/summary.json"));
        summary["lanes"]
            .as_object_mut()
            .unwrap()
            .values_mut()
            .for_each(|lane| drop(lane["cpu_seconds"].take()));
        (summary["lanes"].take(), summary["operations"].take())
    };
    let (lanes, operations) = counts(1);
    assert_eq!(lanes["x64-opt"]["units"], 600);
    assert!((1..600).contains(&lanes["text"]["units"].as_u64().unwrap()), "a slow lane samples");
    assert_eq!((lanes, operations), counts(3));
}

#[test]
fn a_generated_unit_meets_its_own_expectations() {
    let folder = Folder::new();
    let unit = folder.run("gen --seed 3 --size 500", 0).stdout;
    assert!(unit.lines().filter(|line| line.starts_with("; run: ")).count() >= 16);
    folder.write("unit.esp", &unit);
    folder.run("run unit.esp --lanes x64", 0).says("1 passed");
    assert_eq!(unit, folder.run("gen --seed 3 --size 500", 0).stdout);
}

#[test]
fn a_wrong_pass_is_blamed_with_its_rule() {
    let folder = Folder::new();
    let findings = folder.findings("--units 300 --lanes x64,x64-opt --plant signed-remainder");
    assert_eq!(gists(&findings), ["mismatch / strength / signed-remainder"]);
    assert_eq!(findings[0]["lanes"], serde_json::json!(["x64-opt"]));
    assert!(findings[0]["count"].as_u64().unwrap() > 1, "the campaign goes on");

    let finding = folder.details(&findings[0]);
    assert!(finding["reduced_instructions"].as_u64().unwrap() <= 10);
    let [before, after] =
        [0, 1].map(|side| finding["anatomy"]["guilty_rewrite"][side].as_str().unwrap());
    assert!(before.contains("rem.s") && after.contains("rem.u"));
    let repeat = finding["command"].as_str().unwrap().strip_prefix("esper-diff ").unwrap();
    folder.run(repeat, 1).says("--- expected");
}

#[test]
fn a_campaign_can_end_at_its_first_finding_or_after_some_cpu_time() {
    let folder = Folder::new();
    let findings =
        folder.findings("--first --time 1h -j1 --lanes x64-opt --plant signed-remainder");
    assert_eq!(gists(&findings), ["mismatch / strength / signed-remainder"]);
    let finding = folder.details(&findings[0]);
    assert_eq!(finding["reduced_instructions"], finding["original_instructions"]);

    folder.run("fuzz --seed 1 --cpu-time 300ms --lanes text --out timed", 0);
    assert!(folder.json("timed/summary.json")["cpu_seconds"].as_f64().unwrap() >= 0.3);
}

#[test]
fn crashes_and_hangs_are_reported_as_what_they_are() {
    let expected = [
        ("wild-load", "crash / x64 / "),
        ("endless-loop", "hang / x64 / "),
        ("ill-typed", "invalid-ir / peephole / ill-typed"),
        ("compiler-panic", "crash / peephole / compiler-panic"),
        ("compiler-abort", "crash / cf_opt / crash: the compiler died: killed by SIGABRT"),
        ("compiler-hang", "hang / dce / hang: the compiler does not finish"),
    ];
    for (fault, gist) in expected {
        let folder = Folder::new();
        let findings =
            folder.findings(&format!("--units 24 --size 150 --lanes x64-opt --plant {fault}"));
        assert!(
            gists(&findings).iter().all(|found| found.starts_with(gist)),
            "{fault}: {:?}",
            gists(&findings)
        );
        assert!(
            folder.details(&findings[0])["reduced_instructions"].as_u64().unwrap() <= 12,
            "{fault} is not reduced"
        );
        assert_eq!(
            folder.json("out/summary.json")["units"],
            24,
            "the campaign goes on after {fault}"
        );
    }
}

#[test]
fn the_vm_is_blamed_when_independent_lanes_outvote_it() {
    let findings = Folder::new()
        .findings("--units 64 --every-lane --lanes x64,c --plant narrow-shift@x64,narrow-shift@c");
    assert_eq!(gists(&findings), ["mismatch / vm / shr.s"]);
    assert_eq!(findings[0]["lanes"], serde_json::json!(["vm"]));
}

#[test]
fn without_outside_tools_the_built_in_lanes_still_run() {
    let folder = Folder::new();
    let bare = |arguments| finish(folder.command(arguments).env("PATH", ""));
    bare("fuzz --seed 1 --units 8 --out out")
        .expect_status(0)
        .says("gcc is missing (apt install gcc)");
    assert_eq!(folder.json("out/summary.json")["lanes"]["x64-opt"]["units"], 8);
    bare("fuzz --units 8 --lanes c").expect_status(2).says("cannot run c");
    bare("lanes").expect_status(0).says("apt install clang-22").says("apt install wine wine64");
}
