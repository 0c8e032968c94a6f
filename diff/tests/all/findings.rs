//! Reducing, grouping, triage and promotion.

use crate::{Folder, SMALL, gists};

const FIVE: [(&str, &str); 5] = [
    ("signed-compare", "const_fold"),
    ("lost-case", "cf_opt"),
    ("lost-store", "dce"),
    ("narrow-shift", "x64"),
    ("unsigned-to-float", "x64"),
];

#[test]
fn five_bugs_at_once_are_told_apart_and_promoted() {
    let folder = Folder::new();
    let planted =
        format!("--lanes vm-opt,x64,x64-opt --plant {}", FIVE.map(|fault| fault.0).join(","));
    let findings = folder.findings(&format!("--units 3000 {planted}"));
    assert!((5..=7).contains(&findings.len()), "{:?}", gists(&findings));

    folder
        .run(&format!("triage out --promote --out triaged {planted}"), 1)
        .says("promoted to corpus/found/");
    let promoted = || {
        std::fs::read_dir(folder.path("corpus/found"))
            .unwrap()
            .map(|entry| entry.unwrap().file_name())
    };
    let mut caught = Vec::new();
    for name in promoted() {
        let run = format!("run corpus/found/{} --lanes vm-opt,x64,x64-opt", name.display());
        folder.run(&run, 0);
        let fails = |(fault, _): &(&str, &str)| {
            folder.command(&format!("{run} --plant {fault}")).output().unwrap().status.code()
                == Some(1)
        };
        let (fault, host) =
            FIVE.into_iter().find(fails).expect("a promoted case fails with its bug planted");
        assert!(
            name.to_string_lossy().starts_with(&format!("{host}-")),
            "{name:?} is not blamed on {host}"
        );
        caught.push(fault);
    }
    assert!(FIVE.iter().all(|(fault, _)| caught.contains(fault)), "{caught:?}");

    let count = promoted().count();
    folder.run(&format!("triage out --promote --out triaged {planted}"), 1).says("duplicate: ");
    assert_eq!(promoted().count(), count, "a finding is promoted once");
}

#[test]
fn ids_do_not_depend_on_the_seed() {
    let ids = |seed: u32| {
        let folder = Folder::new();
        folder.run(&format!("fuzz --seed {seed} --units 500 --lanes x64-opt --plant narrow-shift,signed-compare --out out"), 1);
        let findings = folder.json("out/summary.json")["findings"].as_array().unwrap().clone();
        findings
            .iter()
            .map(|finding| finding["id"].to_string())
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(ids(11), ids(12));
}

#[test]
fn a_known_finding_passes_and_is_reported_once_it_is_fixed() {
    let folder = Folder::new();
    let campaign = "--units 200 --lanes x64-opt";
    let finding = folder.findings(&format!("{campaign} --plant signed-remainder")).remove(0);
    let (id, file) = (
        finding["id"].as_str().unwrap(),
        format!("out/{}/reduced.esp", finding["folder"].as_str().unwrap()),
    );
    folder.write(
        "esper-diff.toml",
        format!("[[known]]\nid = \"{id}\"\nreason = \"being fixed\"\nfile = \"{file}\"\n"),
    );
    folder
        .run(&format!("fuzz --seed 2 {campaign} --plant signed-remainder"), 0)
        .says("being fixed");
    folder.run("triage out --lanes x64-opt --plant signed-remainder", 0).says("known: ");
    folder
        .run(&format!("fuzz --seed 2 {campaign}"), 0)
        .says(&format!("known finding {id} is fixed"));
}

#[test]
fn triage_says_what_each_input_is() {
    let folder = Folder::new();
    folder.write("inputs/a.esp", SMALL);
    folder.write("inputs/b.esp", SMALL.replace("(1, 3) == -4096", "(3, 1)"));
    folder.write("inputs/c.esp", SMALL.replace("shr.s", "shr.u").replace("-4096", "4096"));
    folder.write("inputs/d.esp", "; lane: gone\nfunc $main() {\nret\n}");
    folder.write("inputs/e.esp", "not a unit");
    folder.write("inputs/raw", [0u8; 3]);
    folder.write("inputs/notes.txt", "from last night");
    std::os::unix::fs::symlink("nowhere", folder.path("inputs/link.esp")).unwrap();
    (folder.run("triage inputs --lanes x64 --plant narrow-shift --out out", 1))
        .says("cannot be checked: inputs/notes.txt: it is neither")
        .says("cannot be checked: inputs/link.esp")
        .says("new: inputs/a.esp")
        .says("duplicate: inputs/b.esp")
        .says("fixed: inputs/c.esp")
        .says("cannot be checked: inputs/d.esp: it needs the lane gone")
        .says("cannot be checked: inputs/e.esp")
        .says(": inputs/raw")
        .says("2 inputs: ");
    assert_eq!(folder.json("out/summary.json")["inputs"].as_array().unwrap().len(), 8);
    assert!(folder.read("out/index.html").contains("<summary>4 cannot be checked"));

    folder.script(
        "cc.sh",
        "grep -q '>>' \"$2\" && ! [ -e used ] && touch used && exit 1\nexec cc \"$@\"",
    );
    folder.write("esper-diff.toml", "[lanes.mine]\nemit = \"c\"\ncommand = [\"./cc.sh\"]\n");
    folder.run("triage inputs/a.esp --lanes mine", 1).says("flaky: inputs/a.esp");
}

#[test]
fn triage_finds_every_bug_in_a_file_whatever_it_is_called() {
    let folder = Folder::new();
    let more = "func $g(%a: i64) -> f64 {\n%r = itof.u f64 %a\nret %r\n}\n; run: $g(-1)\n\
        func $h(%a: i8) -> i8 {\n%r = rotl i8 %a, %a\nret %r\n}\n; run: $h(1)\n";
    folder.write("unit.txt", format!("{SMALL}{more}"));
    let ran = folder.run(
        "triage unit.txt --lanes x64,c --plant narrow-shift,unsigned-to-float,narrow-rotate",
        1,
    );
    ran.says("x64 (shr.s)").says("x64 (itof.u)").says("c (rotl)").says("3 new");
}

#[test]
fn reduce_keeps_the_failure_or_the_users_condition() {
    let folder = Folder::new();
    let options = "--lanes x64 --plant unsigned-to-float";
    let finding = folder.findings(&format!("--units 16 --size 2000 {options}")).remove(0);
    let original = format!("out/{}/original.esp", finding["folder"].as_str().unwrap());
    folder.run(&format!("reduce {original} -o small.esp {options}"), 0);
    assert!(folder.read("small.esp").lines().filter(|line| line.starts_with("  ")).count() <= 10);
    folder.run(&format!("run small.esp {options}"), 1);
    folder.run("run small.esp --lanes x64", 0);
    folder.run("reduce small.esp --lanes x64", 2).says("no lane differs from the VM");

    let reduced = folder.run(&format!("reduce {original} --test 'grep -q itof.u'"), 0).stdout;
    assert!(
        reduced.contains("itof.u")
            && reduced.lines().filter(|line| line.starts_with("  ")).count() <= 10
    );
    folder.run("reduce small.esp --test false", 2).says("does not hold");
}
