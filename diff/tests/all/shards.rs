//! Campaigns in parts: `--shard`, `--resume`, `merge` and `--from`.

use crate::{Folder, SMALL, gists};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::Value;
use std::process::Stdio;
use std::time::Duration;

const CAMPAIGN: &str = "fuzz --seed 5 --units 1500 --size 60 --lanes x64-opt,text,merge \
    --plant signed-remainder,signed-compare --jobs 2";

/// What a campaign covered and found, without what depends on the clock.
fn coverage(folder: &Folder, out: &str) -> Value {
    let mut summary = folder.json(&format!("{out}/summary.json"));
    for key in ["cpu_seconds", "seconds", "jobs", "timeline", "shard"] {
        summary[key] = Value::Null;
    }
    let lanes = summary["lanes"].as_object_mut().unwrap();
    lanes.values_mut().for_each(|lane| drop(lane["cpu_seconds"].take()));
    summary["findings"].as_array_mut().unwrap().sort_by_key(|finding| finding["id"].to_string());
    summary
}

/// Starts a campaign in `out`, and sends it `signal` once its checkpoint has passed `is_far_enough`.
fn stop(
    folder: &Folder,
    arguments: &str,
    out: &str,
    signal: Signal,
    is_far_enough: impl Fn(&Value) -> bool,
) {
    let mut command = folder.command(&format!("{arguments} --out {out}"));
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let file = format!("{out}/campaign.json");
    let pid = Pid::from_child(&child);
    loop {
        // It is not reaped, and is looked at first: it may pass the mark and end at any moment.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let has_ended = waitid(WaitId::Pid(pid), peek).unwrap().is_some();
        if folder.path(&file).exists() && is_far_enough(&folder.json(&file)) {
            break;
        }
        assert!(!has_ended, "it ended before it could be stopped");
        std::thread::sleep(Duration::from_millis(1));
    }
    kill_process(pid, signal).unwrap();
    child.wait().unwrap();
}

fn has_units(checkpoint: &Value) -> bool {
    checkpoint["summary"]["units"] != 0
}

fn has_finding(checkpoint: &Value) -> bool {
    checkpoint["findings"][0].is_object()
}

#[test]
fn four_shards_make_up_one_campaign_even_if_they_are_stopped() {
    let folder = Folder::new();
    folder.run(&format!("{CAMPAIGN} --out whole"), 1);
    let shard = |index: u32| format!("{CAMPAIGN} --shard {index}/4");
    folder.run(&format!("{} --resume --out 1", shard(1)), 1);
    stop(&folder, &shard(2), "2", Signal::KILL, has_finding);
    stop(&folder, &shard(3), "3", Signal::TERM, has_units);
    stop(&folder, &shard(4), "4", Signal::KILL, has_units);
    folder.run(&format!("{} --resume --out 2", shard(2)), 1).says("resuming after");
    folder.run("fuzz --resume --out 3", 1);
    folder.run("fuzz --resume 4 --jobs 1", 1);
    folder.run("fuzz --resume 1", 1);

    folder.run("merge 1 2 3 4 --out merged", 1).says("2 new findings");
    assert_eq!(coverage(&folder, "merged"), coverage(&folder, "whole"));
    assert_eq!(std::fs::read_dir(folder.path("2/findings")).unwrap().count(), 2);

    let finding = &folder.json("merged/summary.json")["findings"][0];
    let place = format!("merged/{}", finding["folder"].as_str().unwrap());
    let details = folder.json(&format!("{place}/finding.json"));
    assert_eq!(details["count"], finding["count"]);
    let repeat = details["command"].as_str().unwrap().strip_prefix("esper-diff ").unwrap();
    folder.run(repeat, 1).says(&format!("FAILED {place}/reduced.esp"));
    folder.run(&format!("run {place}/original.esp --lanes vm"), 0);
}

#[test]
fn a_finding_whose_reduction_was_interrupted_is_reduced_on_resuming() {
    let folder = Folder::new();
    // The compiler refuses a unit with a shift, and interrupts the campaign while it reduces that.
    folder.script(
        "cc.sh",
        "grep -q '>>' \"$2\" || exec cc \"$@\"\n\
         echo >> calls\n[ $(wc -l < calls) = 4 ] && kill -INT $(cut -d ' ' -f 4 /proc/$PPID/stat)\n\
         echo 'error: no shifts' >&2; exit 1",
    );
    folder.write("esper-diff.toml", "[lanes.mine]\nemit = \"c\"\ncommand = [\"./cc.sh\"]\n");
    folder.write("in/small.esp", SMALL);
    folder.run("fuzz --from in --lanes mine --jobs 1 --out out", 1).says("fuzz --resume out");
    let finding = || folder.details(&folder.json("out/summary.json")["findings"][0]);
    let first = finding();
    folder.run("fuzz --resume out", 1).says("1 new finding;");
    let second = finding();
    assert_eq!((&second["folder"], &second["count"]), (&first["folder"], &Value::from(1)));
    assert!(second["reduced_instructions"].as_u64() < first["reduced_instructions"].as_u64());
}

#[test]
fn resuming_refuses_other_options_by_name() {
    let folder = Folder::new();
    let campaign = "fuzz --seed 1 --units 10 --lanes x64 --out out";
    folder.run(campaign, 0);
    let before = coverage(&folder, "out");
    (folder.run("fuzz --resume out --seed 2 --size 30 --lanes text --time 1m", 2))
        .says("its --seed is 1 (here: 2)")
        .says("its --size is not given (here: 30)")
        .says("its --lanes is x64 (here: text)")
        .says("its --time is not given (here: 1m)");
    folder.run(&format!("{campaign} --resume"), 0);
    assert_eq!(coverage(&folder, "out"), before);

    folder.run("fuzz --resume elsewhere", 2).says("no campaign to resume in elsewhere");
    folder.run("fuzz --resume", 2).says("needs the campaign's folder");
    folder.run("fuzz --shard 1/2", 2).says("--shard needs --seed");
    folder.run("fuzz --seed 1 --shard 0/2", 2).says("shards count from 1/N");
}

#[test]
fn merge_names_what_is_wrong_with_the_shards() {
    let folder = Folder::new();
    let shard = |index: u32| format!("fuzz --time 0s --lanes x64 --jobs 1 --shard {index}/4");
    for (index, seed, out) in [(1, 1, "a"), (1, 1, "again"), (2, 1, "b"), (3, 2, "other")] {
        folder.run(&format!("{} --seed {seed} --out {out}", shard(index)), 0);
    }
    folder.write("empty/.keep", "");
    (folder.run("merge other a again b empty --out merged", 2))
        .says("shard 1/4 is repeated: again")
        .says("shard 3/4 in other is foreign: its --seed is 2 (here: 1)")
        .says("shard 3/4 is missing")
        .says("shard 4/4 is missing")
        .says("empty is no shard");
    assert_eq!(folder.json("merged/summary.json")["units"], 4);
    for report in ["index.html", "summary.md", "annotations.txt"] {
        assert!(folder.read(&format!("merged/{report}")).contains("4 is missing"), "{report}");
    }

    stop(&folder, "fuzz --time 1h --seed 1 --lanes x64 --jobs 1", "long", Signal::KILL, has_units);
    folder.run("merge long --out merged", 2).says("shard 1/1 in long is unfinished");
    folder.run("merge a --out b", 2).says("--out is a campaign's own folder");
}

#[test]
fn a_fuzzers_corpus_goes_through_every_lane() {
    let folder = Folder::new();
    let bytes = |seed: u8| (0..300).map(|at: u32| (at * at) as u8 ^ seed).collect::<Vec<_>>();
    (0..20).for_each(|seed| folder.write(&format!("libfuzzer/{seed}"), bytes(seed)));
    folder.write("afl/default/queue/id:000000,time:0", bytes(0));
    folder.write("afl/default/queue/id:000001,src:000000", bytes(100));
    folder.write("afl/default/crashes/id:000000,sig:06", bytes(101));
    for state in ["fuzzer_setup", "plot_data", "crashes/README.txt", "queue/.state/x"] {
        folder.write(&format!("afl/default/{state}"), format!("{state} ").repeat(30));
    }
    let campaign = "fuzz --from libfuzzer --from afl --lanes x64,text --seed 1";
    folder.run(&format!("{campaign} --out out"), 0);
    assert_eq!(folder.json("out/summary.json")["lanes"]["text"]["units"], 22);
    folder.run(&format!("{campaign} --shard 1/2 --out 1"), 0);
    folder.run(&format!("{campaign} --shard 2/2 --out 2"), 0);
    folder.run("merge 1 2 --out merged", 0);
    assert_eq!(coverage(&folder, "merged"), coverage(&folder, "out"));

    folder.write("afl/default/queue/new", bytes(102));
    folder.run("fuzz --resume out", 2).says("its --from is 22 inputs");

    folder.write("cases/small.esp", SMALL);
    folder.write("cases/broken.esp", "func");
    let findings = folder.findings("--from cases --lanes x64 --plant narrow-shift");
    assert_eq!(gists(&findings), ["mismatch / x64 / shr.s"]);
    assert_eq!(folder.details(&findings[0])["origin"], "cases/small.esp");
    assert!(folder.json("out/summary.json")["skipped_files"]["cases/broken.esp"].is_string());
    folder.run("fuzz --from cases/broken.esp", 2).says("no input to run");
}
