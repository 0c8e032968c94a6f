//! `esper-diff strength`.

use super::Folder;
use serde_json::Value;

const QUICK: &str = "strength --seeds 1 --jobs 1 --lanes x64 --out out";

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap()
}

#[test]
fn a_campaign_finds_a_fault_in_the_very_unit_that_is_reported() {
    let folder = Folder::new();
    folder.run(&format!("{QUICK} --faults wide-count,unordered-less"), 0).says("always found");
    let hunt = &folder.json("out/strength.json")["hunts"][0];
    for fault in ["wide-count", "unordered-less"] {
        let units = named(&hunt["faults"], fault)["found"]["units"].as_u64().unwrap();
        let campaign =
            format!("fuzz --seed 1 --jobs 1 --lanes x64 --first --plant {fault} --out {fault}");
        folder.run(&format!("{campaign}.with --units {units}"), 1);
        if units > 1 {
            folder.run(&format!("{campaign}.without --units {}", units - 1), 0);
        }
    }
    assert!(folder.read("out/strength.md").contains("| wide-count | "));
}

#[test]
fn a_fault_that_is_not_found_is_a_lower_bound() {
    let folder = Folder::new();
    // The lane runs no pass, so the fault never fires.
    folder
        .run(&format!("{QUICK} --faults bare-shift --units 20"), 1)
        .says("> 20  ")
        .says("0 / 0 / 20");
    let score = &folder.json("out/strength.json")["faults"][0]["scores"][0];
    assert_eq!(score["cpu_seconds"]["is_lower_bound"], true);
}

#[test]
fn held_out_faults_are_left_out() {
    let folder = Folder::new();
    folder.run(&format!("{QUICK} --units 1"), 1);
    let report = folder.json("out/strength.json");
    let faults = report["faults"].as_array().unwrap();
    assert!(faults.len() > 40 && faults.iter().all(|fault| fault["is_held_out"] == false));
    folder.run(&format!("{QUICK} --faults compiler-hang"), 2).says("catalogued fault");
}

#[cfg(feature = "wasmtime")]
#[test]
fn a_peer_is_compared_on_what_it_can_express() {
    let folder = Folder::new();
    let options = "--generator wasm-smith,esper --faults wide-count,unordered-less,long-scale";
    let ran = super::finish(&mut folder.command(&format!("{QUICK} {options} --units 4")));
    ran.says("n/a").says("those it can express");
    let comparison = &folder.json("out/strength.json")["comparisons"][0];
    assert_eq!((&comparison["peer"], &comparison["faults"]), (&"wasm-smith".into(), &1.into()));
}
